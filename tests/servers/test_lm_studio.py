"""Behind a mock of LM Studio."""

import pytest

from proxy.pipeline.decide import rejections
from proxy.upstream import discovery
from tests.servers.mocks import LMStudio
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import kinds, soon
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, user, words

OVERFLOWS = {
    "error": (CHAT, LMStudio.FULL),
    "event": (CHAT_STREAM, acts.stream(CHAT.error_event({"message": "Context size has been exceeded."}))),
    "no events": (CHAT_STREAM, acts.stream()),
    "empty stream": (CHAT_STREAM, acts.reply("", written=0)),
    "empty reply": (CHAT, acts.reply("", written=0)),
}


@pytest.fixture
async def studio(start):
    return await start(LMStudio)


async def test_the_model_that_was_asked_for_is_loaded_to_find_its_window(wire, studio, serve, log):
    proxy = await serve(upstream=studio.url)
    answer = await proxy.ask(wire, wire.work(30))
    assert (wire.text(answer), log.requests[0]["window"]) == (TEXT, 4096)
    assert "replay" not in kinds(answer) and list(studio.loaded) == ["m"]


@pytest.mark.parametrize("name", ["m", "any other name"])
async def test_a_loaded_model_is_followed_and_gets_no_request_of_ours(name, studio, serve, log, monkeypatch):
    monkeypatch.setitem(discovery._FRESH_SECONDS, "local", 0)
    proxy = await serve(upstream=studio.url)
    for window in (8192, 32768):
        studio.loaded["m"] = window
        await proxy.ask(CHAT, model=name)
    assert ([line["window"] for line in log.requests], len(studio.asked)) == ([8192, 32768], 2)


@pytest.mark.parametrize("form", OVERFLOWS)
async def test_an_overflow_is_compacted_and_not_sent_again(form, studio, serve):
    wire, studio.overflows_with = OVERFLOWS[form]
    studio.loaded["m"], studio.takes = 8192, 3000
    answer = await (await serve(upstream=studio.url)).ask(wire, wire.work(16))
    assert wire.text(answer) == TEXT
    first, second = studio.asked
    assert second.tokens < first.tokens


async def test_a_version_that_shows_no_window_is_still_read_rightly(studio, serve):
    studio.has_own_api = False
    answer = await (await serve(upstream=studio.url)).ask(CHAT, CHAT.work(22))
    assert (CHAT.text(answer), len(studio.asked)) == (TEXT, 2)


@pytest.mark.parametrize("form", ["error", "event", "no events"])
async def test_an_overflow_with_nothing_to_cut_is_an_error_at_once(form, studio, serve):
    wire, studio.overflows_with = OVERFLOWS[form]
    studio.loaded["m"] = 4096
    history = [{"role": "system", "content": words(5000)}, user("Go.")]
    answer = await (await serve(upstream=studio.url)).ask(wire, history)
    assert wire.error(answer) and len(studio.asked) == 1


@pytest.mark.parametrize("wire", [CHAT, CHAT_STREAM], ids=str)
async def test_an_empty_reply_to_a_prompt_that_fits_is_no_overflow(wire, studio, serve):
    studio.loaded["m"], studio.usually = 32768, acts.reply("", written=0)
    answer = await (await serve(upstream=studio.url, mend_replies=False)).ask(wire, wire.work(8))
    assert (wire.text(answer), len(studio.asked)) == ("", 1)


async def test_a_cache_that_filled_beside_another_request_is_waited_for(studio, serve, monkeypatch):
    monkeypatch.setattr(rejections, "_FIRST_DELAY", 0)
    studio.loaded["m"] = 32768
    studio.will(acts.after(gate := Gate(), LMStudio.FULL))
    proxy = await serve(upstream=studio.url)

    first = proxy.begin(CHAT, CHAT.work(8), cap=100)
    await soon(gate.reached.wait())
    await proxy.ask(CHAT, cap=100)
    gate.open()

    assert CHAT.text(await first) == TEXT
    assert studio.asked[0].body == studio.asked[2].body


async def test_the_doctor_loads_nothing(studio, examine):
    studio.loaded["m"] = 8192
    report = await examine(upstream=studio.url)
    assert "LM Studio answers" in report and "window is 8,192" in report
    assert "not checked: sighted." in report and list(studio.loaded) == ["m"]
