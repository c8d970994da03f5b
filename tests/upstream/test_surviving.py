"""A reply whose server dies in the middle of it."""

import json
import re

import pytest

from proxy.upstream import checks
from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import eventually, kinds, soon
from tests.support.wires import CHAT, CHAT_STREAM, Said

pytestmark = pytest.mark.usefixtures("eager_checks")


@pytest.fixture(autouse=True)
def servers(upstream, second):
    for each in (upstream, second):
        each.as_llama(4096)
        each.continues, each.usually = True, acts.reply("and ended")


async def dying(upstream, proxy, wire, **fields):
    """A request whose server has died after the first word."""
    upstream.will(acts.begun("Begun ", gate := Gate()))
    asking = proxy.begin(wire, **fields)
    await soon(gate.reached.wait())
    await proxy.get("/health")  # a round trip, in which the word is read
    await upstream.stop()
    return asking


@pytest.mark.parametrize("mends", [True, False])
async def test_another_server_finishes_it(mends, streamed, upstream, second, serve):
    proxy = await serve(upstream=[upstream.url, second.url], mend_replies=mends)
    answer = await (await dying(upstream, proxy, streamed))
    assert streamed.text(answer) == "Begun and ended"
    assert "Begun " in json.dumps(second.asked[0].history[-1])
    assert "mend" not in kinds(answer)


async def test_the_same_server_finishes_it_after_its_restart(wire, upstream, serve, log):
    proxy = await serve()
    asking = await dying(upstream, proxy, wire)
    await eventually(lambda: "is not answering" in log.text)
    await upstream.start()
    assert wire.text(await asking) == "Begun and ended"


async def test_what_was_written_counts_against_the_clients_cap(upstream, second, serve):
    proxy = await serve(upstream=[upstream.url, second.url])
    await (await dying(upstream, proxy, CHAT_STREAM, cap=5))
    assert second.asked[0].cap == 3  # this server counts a token on each side of the space


async def test_it_leaves_a_server_that_breaks_off_each_time(upstream, second, serve):
    upstream.usually = acts.begun("Begun ", End.CLOSE)
    proxy = await serve(upstream=[upstream.url, second.url])
    text = CHAT_STREAM.text(await proxy.ask(CHAT_STREAM))
    assert text == "Begun " * len(upstream.asked) + "and ended"


async def test_a_server_that_cannot_go_on_does_not_begin_it_again(upstream, second, serve):
    second.continues = False
    proxy = await serve(upstream=[upstream.url, second.url])
    assert CHAT_STREAM.error(await (await dying(upstream, proxy, CHAT_STREAM)))
    assert not second.asked


async def test_it_ends_in_an_error_if_no_server_comes_back(upstream, serve):
    proxy = await serve(restart_timeout=0)
    assert CHAT_STREAM.error(await (await dying(upstream, proxy, CHAT_STREAM)))


@pytest.mark.parametrize(
    ("wire", "model", "text"),
    [(CHAT_STREAM, "m", "Begun and ended"), (CHAT_STREAM, "other", None), (CHAT, "other", "and ended")],
    ids=["the same model goes on", "another adds nothing to what was seen", "another begins anew"],
)
async def test_a_fallback(wire, model, text, upstream, second, serve):
    second.models = [model]
    local = {"upstream": upstream.url, "models": "*", "fallback": "spare"}
    proxy = await serve(routes={"local": local, "spare": {"upstream": second.url}}, fallback_after=0)
    answer = await (await dying(upstream, proxy, wire))
    assert (None if wire.error(answer) else wire.text(answer)) == text
    assert len(second.asked) == bool(text)


async def test_a_reply_that_lacked_only_its_ending_gets_it(streamed, upstream, second, serve):
    def only_the_ending(request):
        events = request.wire.events(Said("", prompt=request.tokens), request.json)
        has_block = re.compile(rb"content_block|content_part|output_item|output_text\.")
        return acts.stream(*(event for event in events if not has_block.search(event)))

    second.usually = only_the_ending
    proxy = await serve(upstream=[upstream.url, second.url])
    assert streamed.text(await (await dying(upstream, proxy, streamed))) == "Begun "


async def test_another_server_finishes_it_when_its_own_freezes(upstream, second, serve, monkeypatch):
    monkeypatch.setattr(checks, "HUNG_AFTER_SECONDS", 0.05)
    upstream.will(acts.begun("Begun ", gate := Gate()))
    proxy = await serve(upstream=[upstream.url, second.url])
    asking = proxy.begin(CHAT_STREAM)
    await soon(gate.reached.wait())
    monkeypatch.setattr(proxy.server.router.routes["default"].servers[1].checks, "_keep_watch", lambda: None)
    monkeypatch.setattr(upstream, "unscripted", lambda _: [Gate()])
    assert CHAT_STREAM.text(await asking) == "Begun and ended"
