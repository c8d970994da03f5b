"""A success after a guess proves nothing, and one bad item says nothing about its kind."""

import random

import pytest

from proxy.pipeline.decide import rejections
from proxy.pipeline.decide.decision import MAX_ATTEMPTS
from tests.support import acts
from tests.support.flawed import PIXEL, picture, text, tool
from tests.support.provider import NO_NUMBER, Provider, chat
from tests.support.proxy import changes, kinds
from tests.support.wires import CHAT, TEXT, assistant, user

PASSING = ["Provider returned error", "Upstream provider error", "Bad request (try again)"]
BAD_IMAGE = "You uploaded an unsupported image. Please make sure your image has one of the following formats."
BOUNDED = {"properties": {"id": {"type": "string", "maxLength": 8}}}
GO_ON = [assistant("I see."), user("Go on.")]


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(rejections, "_FIRST_DELAY", 0)


def shown(wire, *names, words="Look."):
    return user([text(wire, words), *(picture(wire, f"PIC-{name}-") for name in names)])


def seen(request):
    return {rest.partition("-")[0] for rest in request.prompt.split("PIC-")[1:]}


def refusing_bad_ones(message):
    return lambda request: acts.reject(message) if "PIC-bad" in request.prompt else acts.reply()


async def test_after_an_unexplained_error_the_request_is_sent_again_as_it_was(serve, upstream, wire):
    upstream.will(acts.reject(PASSING[0]))

    answer = await (await serve()).ask(wire, [shown(wire, "a"), user("Well?")], tools=[tool(wire, BOUNDED)])

    first, second = upstream.asked
    assert wire.text(answer) == TEXT
    assert first.body == second.body


@pytest.mark.parametrize("errors", range(1, 5))
async def test_passing_errors_take_nothing_from_any_later_request(serve, upstream, whole, errors):
    proxy, tools = await serve(), [tool(whole, BOUNDED)]
    upstream.will(*(acts.reject(PASSING[number % 3]) for number in range(errors)))
    history = [shown(whole, "a")]
    assert whole.text(await proxy.ask(whole, history, tools=tools)) == TEXT

    for later in ([*history, assistant("I see."), shown(whole, "c")], [shown(whole, "a", words="Another.")]):
        assert changes(await proxy.ask(whole, later, tools=tools)) == []


async def test_two_spells_of_errors_with_a_good_turn_between_them_teach_nothing(serve, upstream):
    proxy, history = await serve(), [shown(CHAT, "a")]
    for errors in (2, 0, 2, 0):
        upstream.will(*map(acts.reject, PASSING[:errors]))
        await proxy.ask(CHAT, history := [*history, *GO_ON])
        assert seen(upstream.asked[-1]) == (set() if errors else {"a"})


@pytest.mark.parametrize(
    "message",
    [
        BAD_IMAGE,
        PASSING[0],
        "Animated images are not supported.",
        "This model does not support images larger than 20 megapixels.",
        "The model could not process the image.",
        "Image format not supported by this model",
        "Image URL not allowed",
        "Invalid content type",
    ],
)
@pytest.mark.parametrize("place", [0, 4])
async def test_one_bad_image_costs_no_other(serve, upstream, message, place):
    upstream.usually, proxy = refusing_bad_ones(message), await serve()
    good = ["a", "b", "c", "d"]
    history = [shown(CHAT, *good[:place], "bad", *good[place:])]

    for new in "efg":
        answer = await proxy.ask(CHAT, history)
        assert seen(upstream.asked[-1]) == set(good)
        history, good = [*history, assistant("I see."), shown(CHAT, new)], [*good, new]

    assert changes(answer) == ["repair:media"]
    assert changes(await proxy.ask(CHAT, [shown(CHAT, "a", "mine", words="Another client's.")])) == []


@pytest.mark.parametrize("seed", range(8))
async def test_among_many_images_only_the_bad_ones_stay_out_in_the_end(serve, upstream, seed):
    rng = random.Random(seed)
    good = [f"good{number}" for number in range(rng.randrange(3, 24))]
    names = good + [f"bad{number}" for number in range(1 + seed % 2)]
    rng.shuffle(names)
    upstream.usually, proxy = refusing_bad_ones(rng.choice([BAD_IMAGE, PASSING[0]])), await serve()
    history = [shown(CHAT, *names)]

    for _ in range(14):
        upstream.received.clear()
        answer = await proxy.ask(CHAT, history := [*history, *GO_ON])
        assert CHAT.text(answer) == TEXT
        assert len(upstream.asked) <= MAX_ATTEMPTS

    assert seen(upstream.asked[-1]) == set(good)
    assert changes(answer) == ["repair:media"]


async def test_an_image_whose_data_is_not_of_its_type_is_suspected_first(serve, upstream, whole):
    upstream.usually = refusing_bad_ones(BAD_IMAGE)
    real = [picture(whole, PIXEL + "A" * 4 * number) for number in range(20)]

    answer = await (await serve()).ask(whole, [user([picture(whole, "PIC-bad"), *real])])

    assert changes(answer) == ["repair:media", "replay:1"]
    assert upstream.asked[-1].prompt.count(PIXEL) == 20


async def test_so_is_an_image_in_the_message_that_the_error_names(serve, upstream):
    upstream.usually = refusing_bad_ones("messages.2.content.1.image: Could not process image")
    history = [shown(CHAT, "a")]
    for name in ("bad", "b", "c"):
        history += [assistant("Next."), shown(CHAT, name)]

    assert changes(await (await serve()).ask(CHAT, history)) == ["repair:media", "replay:1"]


async def test_a_refusal_of_recordings_hides_no_image_and_no_file(serve, upstream):
    message = "audio input is not supported - hint: you may need to provide the mmproj"
    upstream.usually = lambda asked: (
        acts.reject(message, 500) if "input_audio" in asked.prompt else acts.reply()
    )
    sound = {"type": "input_audio", "input_audio": {"data": "PIC-sound-", "format": "wav"}}
    file = {"type": "file", "file": {"file_data": "PIC-file-"}}

    await (await serve()).ask(CHAT, [user([sound, file, picture(CHAT, "PIC-image-")])])

    assert seen(upstream.asked[-1]) == {"file", "image"}


async def test_a_text_only_model_that_never_says_why_answers_every_turn(serve, upstream):
    upstream.usually = lambda request: acts.reject(PASSING[0]) if seen(request) else acts.reply()
    proxy, history = await serve(), [user("Watch the screen."), user("Closely.")]
    for number in range(8):
        history += [assistant("Next."), shown(CHAT, f"left{number}", f"right{number}")]
        assert CHAT.text(await proxy.ask(CHAT, history, tools=[tool(CHAT, BOUNDED)])) == TEXT
        assert "maxLength" in upstream.asked[-1].prompt


async def test_one_pattern_that_is_refused_unnamed_loosens_no_other(serve, upstream):
    def tools(*patterns):
        return [tool(CHAT, {"properties": {f"p{at}": {"pattern": each} for at, each in enumerate(patterns)}})]

    refusal = acts.reject("Invalid schema: a regex has a look-ahead")
    upstream.usually = lambda request: refusal if '"pattern": "^(?!' in request.prompt else acts.reply()
    proxy = await serve()

    await proxy.ask(CHAT, tools=tools("^[a-z]+$", "^(?!-).+$"))

    assert upstream.asked[-1].prompt.count('"pattern"') == 1
    assert changes(await proxy.ask(CHAT, tools=tools("^[a-z]+$"))) == []


@pytest.mark.parametrize("error", [acts.reject(NO_NUMBER), acts.reject("Payload too large", 413)])
async def test_a_size_that_was_guessed_once_cuts_no_later_turn(serve, upstream, whole, error):
    upstream.will(error)
    proxy = await serve()

    first, second = [await proxy.ask(whole, chat("one", turns, 300)) for turns in (11, 12)]

    assert "compact" in kinds(first)
    assert changes(second) == []


async def test_a_passing_error_does_not_lower_a_cap(serve, upstream):
    upstream.usually, upstream.listed_window = Provider(16_384), 16_384
    upstream.will(acts.reject(PASSING[0]))
    proxy = await serve()

    for name in ("one", "one", "two"):
        await proxy.ask(CHAT, chat(name, 3, 1000), cap=32_000)

    assert upstream.asked[0].cap == upstream.asked[1].cap
    assert all(asked.cap >= upstream.asked[0].cap - 2000 for asked in upstream.asked)
