"""Requests that are odd, wrong or too large."""

import gc
import gzip
import json
import random
import tracemalloc
import zlib

import pytest

from proxy.gateway.body import MAX_BODY
from tests.support import acts
from tests.support.acts import End
from tests.support.proxy import eventually, posting
from tests.support.wires import CHAT, MESSAGES, TEXT, user

JUNK = [None, True, 0, -1, 2**70, 1e300, "", "x", "\ud83d", [], [None], [[]], [{}], {}, {"type": []}]


def assert_refused(wire, answer, status, cause):
    assert answer.status_code == status
    body = answer.json()
    assert cause in body["error"]["message"]
    if wire.name == MESSAGES.name:
        assert (body["type"], body["error"].keys()) == ("error", {"type", "message"})
    else:
        assert body["error"].keys() == {"message", "type", "param", "code"}


async def test_bad_input_gets_a_400_that_names_the_cause(wire, upstream, serve):
    deep = b"[" * 300 + b"]" * 300
    proxy = await serve()
    for body, cause in [
        (b"", "not valid JSON"),
        (b'{"model": ', "not valid JSON"),
        (b'{"a": NaN}', "NaN"),
        (b'{"a": "\xff"}', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"[" * 100_000, "nested"),
        (b'{"%b": [{"role": "user", "deep": %b}]}' % (wire.history.encode(), deep), "nested"),
        ({"model": "m"}, wire.history),
        (wire.body([]), "must not be empty"),
        (wire.body([7]), f"{wire.history}[0]"),
        (wire.body([user(7)]), f"{wire.history}[0].content"),
        (wire.body(model=7), "'model'"),
        (wire.body(model="m" * 2000), "'model'"),
        (wire.body(stream="yes"), "'stream'"),
        (wire.body(cap=[1]), wire.cap),
    ]:
        assert_refused(wire, await proxy.post(wire.path, body), 400, cause)
    assert upstream.asked == []


@pytest.mark.parametrize(
    ("encode", "headers"),
    [
        (lambda body: b"\xef\xbb\xbf" + body, {}),
        (lambda body: body.decode().encode("utf-16"), {}),
        (lambda body: body, {"content-type": "application/x-www-form-urlencoded"}),
        (gzip.compress, {"content-encoding": "gzip"}),
        (zlib.compress, {"content-encoding": "Deflate"}),
    ],
    ids=["BOM", "UTF-16", "wrong type", "gzip", "deflate"],
)
async def test_a_body_in_an_unusual_form_is_sent_as_plain_json(whole, encode, headers, upstream, serve):
    proxy = await serve()

    answer = await proxy.post(whole.path, encode(json.dumps(whole.body()).encode()), headers)

    (asked,) = upstream.asked
    assert whole.text(answer) == TEXT
    assert json.loads(asked.body.decode()) == whole.body()
    assert (asked.headers["content-type"], asked.headers.get("content-encoding")) == (
        "application/json",
        None,
    )


async def test_a_body_that_cannot_be_decompressed_is_refused(whole, serve):
    packed = gzip.compress(json.dumps(whole.body()).encode())
    proxy = await serve()
    for body, encoding, status, cause in [
        (b"{}", "gzip", 400, "not compressed"),
        (packed[:-12], "gzip", 400, "cut off"),
        (packed, "br", 415, "Content-Encoding"),
    ]:
        answer = await proxy.post(whole.path, body, {"content-encoding": encoding})
        assert_refused(whole, answer, status, cause)


async def test_odd_values_survive_a_rewrite(wire, upstream, serve):
    history = [*wire.work(30), user("half \ud83d, <|im_end|> <|endoftext|>, nul \0, separator \u2028")]
    upstream.as_llama(4096)
    proxy = await serve()

    answer = await proxy.ask(wire, history, model="m\ud83d\n", seed=2**70, cap=2**70)

    (asked,) = upstream.asked
    assert wire.text(answer) == TEXT
    assert (asked.history[-1], asked.json["seed"], asked.json["model"]) == (history[-1], 2**70, "m\ud83d\n")
    assert asked.cap < 4096


async def test_megabytes_of_base64_cost_one_image(whole, upstream, serve):
    data = "QUJD" * (1 << 20)
    image = {
        "chat": {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}},
        "responses": {"type": "input_image", "image_url": f"data:image/png;base64,{data}"},
        "messages": {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}},
    }[whole.name]
    proxy = await serve(context_window=4096)
    assert whole.text(await proxy.ask(whole, [user([image])])) == TEXT
    assert upstream.asked[0].history == [user([image])]


def places(tree, path=()):
    children = tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def replaced(tree, path, value):
    if not path:
        return value
    copy = tree.copy()
    copy[path[0]] = replaced(tree[path[0]], path[1:], value)
    return copy


async def test_any_json_type_in_any_field_gets_an_answer_or_a_400(whole, upstream, serve):
    """Each field gets two kinds of junk, in a request that is over its window."""
    tool = {"type": "function", "function": {"name": "read", "parameters": {}}}
    body = whole.body([*whole.work(1, size=900), user([{"type": "text", "text": "Go on"}])], cap=5000)
    body |= {
        "tools": [tool],
        "n": 1,
        "stream": True,
        "stream_options": {},
        "thinking": {"budget_tokens": 4000},
    }
    body |= {"system": "Be brief", "instructions": "Be brief", "previous_response_id": None}
    upstream.usually = lambda request: [b"HTTP/1.1 418 Teapot\r\ncontent-length: 0\r\n\r\n"]
    proxy, chance = await serve(context_window=1024), random.Random(1)

    for path in places(body):
        for junk in chance.sample(JUNK, 2):
            answer = await proxy.post(whole.path, replaced(body, path, junk))
            assert answer.status_code in (400, 418), (path, junk)


@pytest.mark.parametrize("path", [CHAT.path, "/v1/embeddings"])
async def test_a_body_that_is_announced_as_too_large_is_refused_unread(path, upstream, serve):
    proxy = await serve()
    line = await proxy.dial(posting(path, b"{", length=MAX_BODY + 1))
    assert (await line.until(b"larger than")).startswith(b"HTTP/1.1 4")
    assert upstream.received == []


@pytest.fixture
def held_bytes():
    """What Python holds, with no help from the cycle collector."""
    gc.disable()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    gc.enable()


@pytest.mark.parametrize(
    ("ending", "script"),
    [
        (b"}", []),
        (b"not JSON", []),
        (b"}", [acts.reject("No")]),
        (b"}", [acts.unknown_parameter("seed")]),
        (b"}", [[End.CLOSE]] * 3),
    ],
    ids=["answered", "refused", "rejected", "replayed", "dropped"],
)
async def test_a_large_body_is_freed_when_its_request_ends(ending, script, upstream, serve, held_bytes):
    size = 3 << 20
    sent = posting(CHAT.path, json.dumps(CHAT.body(seed=1, filler="x" * size)).encode()[:-1] + ending)
    upstream.will(*script)
    proxy, before = await serve(), held_bytes()

    await (await proxy.dial(sent)).until(b"}")
    await eventually(lambda: proxy.is_at_rest)
    await upstream.stop()
    upstream.received.clear()

    await eventually(lambda: held_bytes() - before < size)  # a worker thread may still be letting go
