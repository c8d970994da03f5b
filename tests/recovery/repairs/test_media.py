"""Images that a provider won't take, and bodies that a gateway won't."""

import re
from itertools import pairwise

import pytest

from tests.support import acts
from tests.support.flawed import picture, text
from tests.support.proxy import changes
from tests.support.wires import CHAT, TASK, TEXT, assistant, user, words

UNSEEN = "You cannot see it"
NGINX = b"<html><head><title>413 Request Entity Too Large</title></head></html>"


def screens(wire, count, size=10, filler=0):
    history = [user(TASK)]
    for number in range(count):
        shown = [text(wire, f"Screen {number}"), picture(wire, f"PIC{number}-{'A' * size}")]
        history += [assistant(f"Clicked {number}. {words(filler)}"), user(shown)]
    return history


def refusing(is_flawed, message, status=400):
    return lambda request: acts.reject(message, status) if is_flawed(request) else acts.reply()


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (500, "image input is not supported - hint: you may need to provide the mmproj"),
        (400, "Invalid content type. image_url is only supported by certain models."),
        (400, "messages[2]: unknown variant `image_url`, expected `text` at line 1 column 300"),
        (400, "m is not a multimodal model"),
        (404, "No endpoints found that support image input"),
    ],
)
async def test_a_text_only_model_is_told_of_each_image(serve, upstream, whole, status, message):
    upstream.usually, proxy = (
        refusing(lambda request: "PIC" in request.prompt, message, status),
        await serve(),
    )

    first, other = await proxy.ask(whole, screens(whole, 2)), await proxy.ask(whole, screens(whole, 3)[2:])

    assert (changes(first), changes(other)) == (["repair:media", "replay:1"], ["repair:media"])
    assert upstream.asked[-1].prompt.count(UNSEEN) == 3


async def test_a_servers_own_failure_costs_no_image(serve, upstream):
    upstream.will(acts.reject("The image worker has crashed", 500))

    assert (await (await serve()).ask(CHAT, screens(CHAT, 1))).status_code == 500


async def test_images_that_are_refused_in_a_result_follow_it(serve, upstream, whole):
    history = [
        *screens(whole, 1),
        whole.call("abcdefghi", "{}"),
        whole.result("abcdefghi", [picture(whole, "SHOT")]),
    ]
    message = "Image URLs are only allowed for messages with role 'user', but this message has role 'tool'."
    upstream.usually = refusing(lambda request: "SHOT" in str(request.history[:5]), message)

    assert whole.text(await (await serve()).ask(whole, history)) == TEXT
    assert "PIC0" in upstream.asked[-1].prompt
    *_, answer, moved = upstream.asked[-1].history
    assert "It follows the results" in str(answer)
    assert (moved["role"], moved["content"]) == ("user", [picture(whole, "SHOT")])


@pytest.mark.parametrize(
    "message",
    [
        "At most 4 image(s) may be provided in one request.",
        "Too many images in request: 5, maximum allowed: 4.",
        "Exceeded the maximum number of images",
    ],
)
async def test_the_oldest_images_go_in_batches(serve, upstream, whole, message):
    upstream.usually, proxy = (
        refusing(lambda request: request.prompt.count("PIC") > 4, message),
        await serve(),
    )
    sent = []
    for count in range(1, 13):
        assert whole.text(await proxy.ask(whole, screens(whole, count))) == TEXT
        sent.append(upstream.asked[-1])
        assert f"PIC{count - 1}-" in sent[-1].prompt
        assert sent[-1].prompt.count("PIC") + sent[-1].prompt.count(UNSEEN) == count

    assert len(upstream.asked) == (13 if "4" in message else 14)  # a guessed limit must be needed twice
    if "4" in message:
        assert sum(new.history[: len(old.history)] != old.history for old, new in pairwise(sent)) == 4


async def test_dropping_old_images_does_not_lose_the_cut(serve, upstream):
    upstream.window, proxy = 4096, await serve()
    upstream.usually = refusing(lambda request: request.prompt.count("PIC") > 4, "At most 4 images")

    answers = [await proxy.ask(CHAT, screens(CHAT, count, filler=300)) for count in range(1, 26)]

    assert all(CHAT.text(answer) == TEXT for answer in answers)
    # A cut that was not found again would be made anew from the whole history.
    cut_from = [int(size) for size in re.findall(r"compact:(\d+)", str(list(map(changes, answers))))]
    assert len(cut_from) > 1
    assert max(cut_from) < 4096


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 8192 tokens. Your messages resulted in 60000 tokens.",
        "Input is too long.",
        "You uploaded an unsupported image. Please make sure your image is valid.",
        "messages.2.content.1.image.source.base64: image exceeds 5 MB maximum: 7340032 bytes > 5242880 bytes",
    ],
)
async def test_one_image_that_is_too_large_goes_and_the_others_stay(serve, upstream, whole, message):
    history = [user([text(whole, TASK), picture(whole, "SMALL"), picture(whole, "HUGE" * 20000)])]
    upstream.usually, proxy = refusing(lambda request: "HUGE" in request.prompt, message), await serve()

    first = await proxy.ask(whole, history)
    for _ in range(2):
        history = [*history, assistant("I see one."), user("Go on.")]
        later = await proxy.ask(whole, history)

    assert whole.text(first) == TEXT
    assert changes(later) == ["repair:media"]
    assert "SMALL" in upstream.asked[-1].prompt
    assert UNSEEN in upstream.asked[-1].prompt


def gateway(limit):
    return lambda request: acts.answer(NGINX, 413, "text/html") if len(request.body) > limit else acts.reply()


async def test_a_history_is_cut_to_pass_a_gateway(serve, upstream, wire):
    upstream.usually, proxy = gateway(30000), await serve()

    answers = [await proxy.ask(wire, wire.work(steps)) for steps in range(20, 50)]

    assert all(wire.text(answer) == TEXT for answer in answers)
    assert len(upstream.asked) == len(answers) + 2
    assert TASK in upstream.asked[-1].prompt


async def test_where_images_are_the_bulk_they_go_and_no_text_does(serve, upstream, whole):
    upstream.usually = gateway(50000)

    answer = await (await serve()).ask(whole, screens(whole, 8, size=10000))

    assert changes(answer) == ["repair:media", "replay:1"]
    assert "PIC7" in upstream.asked[-1].prompt


async def test_a_413_that_nothing_can_cure_is_passed_on(serve, upstream):
    upstream.usually = gateway(10)

    answer = await (await serve()).ask(CHAT)

    assert (answer.status_code, answer.content, len(upstream.asked)) == (413, NGINX, 1)
