"""What `elbowroom report` says of the last day."""

import asyncio
import json
import re

import pytest

from proxy.commands.cli import main
from proxy.commands.report import fetch, layout, of_run
from proxy.status import event_log, request_events
from proxy.status import report as status_report
from proxy.status.event_log import DAY, Event, EventLog
from proxy.status.schema import EventKind
from tests.agents import step
from tests.status.seeing import once, rows, status, the_row
from tests.status.test_metrics import scrape
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import eventually, soon
from tests.support.wires import CHAT, CHAT_STREAM, Said, user, words

TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
CLOCK = r"\d\d:\d\d"


@pytest.fixture
def report(capsys):
    async def report(proxy, *flags):
        assert await asyncio.to_thread(main, ["report", "--url", proxy.url, *flags]) == 0
        return capsys.readouterr().out

    return report


async def story(proxy, number=1):
    return (await proxy.get(f"/elbowroom/report/{number}.json")).json()


async def test_trouble_comes_first_and_stays_after_the_next_success(wire, serve, upstream, report):
    proxy = await serve()
    await proxy.ask(wire, wire.work(1))
    upstream.will(*[acts.reject("No aardvark for sk-secret.", 429)] * 2)
    for _ in range(3):
        await proxy.ask(wire, wire.work(2))
    text = await report(proxy)

    heading, first, *_ = text.splitlines()
    assert heading.startswith("Trouble") and re.search(rf"{CLOCK}  python-httpx #1: Failed with 429", first)
    assert "rate limit" in first and "(2 times)" in first
    assert "2 turns" in text and "2 failed requests" in text and text.endswith("the model's answer.\n")
    assert not re.search("aardvark|secret|word|failing|Hello", text + await report(proxy, "--json"))


async def test_an_agent_that_finished_one_that_died_and_one_that_was_cut_off_differ(
    serve, upstream, monkeypatch
):
    proxy = await serve(mend_replies=False)
    replies = [acts.reply(), acts.reply("", calls=[("read", {})]), acts.reply(cut_off=True), acts.reply("")]
    for number, reply in enumerate(replies):
        upstream.will(reply)
        await proxy.ask(CHAT, [user(f"Task {number}")], tools=TOOLS, cap=4, stream=True)

    async def endings():
        found = (await proxy.get("/elbowroom/report.json")).json()["conversations"]
        return [(one["ending"]["text"], one["ending"]["is_trouble"]) for one in found]

    assert await endings() == [
        ("Ended with the model's answer.", False),
        ("The last reply called read, and no result has come.", False),
        ("Stopped after a reply that was cut off at the agent's own cap.", True),
        ("Stopped after a reply with no text and no call.", True),
    ]
    monkeypatch.setattr(status_report, "_RESULT_OVERDUE_SECONDS", 0)
    assert [is_trouble for _, is_trouble in await endings()] == [False, True, True, True]


async def test_empty_replies_are_counted_whether_or_not_they_are_mended(serve, upstream, report):
    proxy = await serve(mend_replies=True)
    upstream.will(acts.reply(""))
    await proxy.ask(CHAT, CHAT.work(1), tools=TOOLS)
    upstream.usually = acts.reply("")
    await proxy.ask(CHAT, CHAT.work(2), tools=TOOLS)

    text, series = await report(proxy), await scrape(proxy)
    assert re.match(rf"Trouble.*\n  {CLOCK}  python-httpx #1: Stopped after two empty replies.\n\n", text)
    assert "1 unusable reply, 1 mended reply" in text
    assert series["mendings_total", "empty", "default"] == 2
    assert series["unmended_replies_total", "empty", "default"] == 1
    assert series["unmended_replies_total", "loop", "default"] == 0


async def test_every_cut_of_the_day_is_listed_with_its_time(serve, upstream, report):
    upstream.as_llama(4096)
    proxy = await serve()
    for steps in range(20, 260, 20):
        await proxy.ask(CHAT, CHAT.work(steps))
    row = await the_row(proxy)
    assert len(re.findall(rf"{CLOCK}  Cut from", await report(proxy, "--all"))) == row["cut_count"] == 12
    assert "--all lists 2 earlier events" in await report(proxy)
    times = [turn["time"] for turn in row["turns"]]
    assert times == sorted(times) and times[-1] <= (await status(proxy))["time"]


async def test_a_read_of_what_a_cut_took_is_reported(serve, upstream):
    upstream.as_llama(4096)
    proxy, history = await serve(), CHAT.work(20)
    await proxy.ask(CHAT, history)
    assert "result 3 " not in upstream.asked[-1].prompt
    await proxy.ask(CHAT, history := CHAT.work(21))
    assert "read_again" not in (await story(proxy))["totals"]
    again = [
        CHAT.call("again0000", json.dumps({"path": "src/file3.py"})),
        CHAT.result("again0000", "Its text."),
    ]
    await proxy.ask(CHAT, history + again)
    assert (await story(proxy))["totals"]["read_again"] == 1


async def test_files_that_cannot_fit_together_are_trouble(serve, upstream, report):
    upstream.as_llama(4096)
    proxy, history = await serve(), [user("Do they agree?")]
    for number in range(9):
        lines = (f"zone_{number % 3}_limit_{line} = compute({line})" for line in range(900))
        history += step(number, "read", {"path": f"zone{number % 3}.py"}, "\n".join(lines))
        await proxy.ask(CHAT, history)
    text = await report(proxy)
    assert "do not fit the window together" in text.partition("\n\n")[0] and "zone" not in text


async def test_a_turn_on_the_fallback_and_the_outage_are_named(serve, upstream, cloud, report):
    local = {"upstream": upstream.url, "models": ["*"], "fallback": "cloud", "fallback_model": "big"}
    proxy = await serve(routes={"local": local, "cloud": {"upstream": cloud.url}}, fallback_after=0)
    await proxy.ask(CHAT, CHAT.work(1))
    await upstream.stop()
    await proxy.ask(CHAT, CHAT.work(2))
    row, text = await the_row(proxy), await report(proxy)
    assert (row["route"], row["server"]) == ("local", cloud.url)
    assert row["fallback"] == {"route": "cloud", "model": "big"}
    assert f"The fallback cloud answered, with big at {cloud.url}." in text
    assert f"The server at {upstream.url} is down" in text and f"big on cloud at {cloud.url}" in text

    await upstream.start()
    await once(lambda: status(proxy), lambda found: found["upstreams"][0]["servers"][0]["health"] == "up")
    await proxy.ask(CHAT, CHAT.work(3))
    text = await report(proxy)
    assert f"Moved from {cloud.url} to {upstream.url}." in text and "was down" in text
    assert (await the_row(proxy))["fallback"] is None


async def test_a_reply_that_is_paused_shows_so_and_is_counted(serve, upstream):
    upstream.as_llama(2048, slots=4)
    upstream.continues = True
    upstream.will(acts.interrupted(older := Gate()), acts.begun("abcde " * 1000, Gate()))
    proxy = await serve(kv_cache="shared")
    first = proxy.begin(CHAT_STREAM, [user(words(1000))])
    await soon(older.reached.wait())
    second = proxy.begin(CHAT_STREAM, [user(words(100))], cap=1000)
    await eventually(lambda: proxy.waiting)
    phases = [row["request"]["phase"] for row in await rows(proxy)]
    older.open()
    await asyncio.gather(first, second)
    await eventually(lambda: proxy.is_at_rest)
    assert (phases, (await story(proxy, 2))["summary"]) == (["sent", "paused"], "1 paused reply")


async def test_a_reply_that_waits_out_a_restart_is_trouble(serve, upstream, monkeypatch):
    monkeypatch.setattr(request_events, "_LEAST_HELD", 0.05)
    upstream.as_llama(2048)
    upstream.continues = True
    upstream.will(acts.begun("The start of a reply, ", gate := Gate()))
    proxy = await serve()
    answer = proxy.begin(CHAT_STREAM)
    await soon(gate.reached.wait())
    await upstream.stop()
    await once(lambda: the_row(proxy), lambda row: row["request"]["phase"] == "held")
    await asyncio.sleep(0.05)
    await upstream.start()
    assert CHAT_STREAM.text(await answer).startswith("The start")
    await eventually(lambda: proxy.is_at_rest)
    assert {event["kind"] for event in (await status(proxy))["trouble"]} == {"outage", "held", "resumed"}


async def test_an_agent_that_keeps_changing_its_system_prompt_gets_a_cure(serve, upstream, report, log):
    def uncached(request):
        body = CHAT.reply(Said(prompt=request.tokens))
        return acts.answer(body | {"usage": body["usage"] | {"prompt_tokens_details": {"cached_tokens": 0}}})

    proxy, upstream.usually = await serve(), uncached
    for turn in range(1, 6):
        system = {"role": "system", "content": f"It is 03:0{turn}. {words(600)}"}
        await proxy.post(CHAT.path, CHAT.body([system, *CHAT.work(turn)]))
    assert "The agent keeps changing its system prompt" in await report(proxy)
    assert ["keeps changing" in warning for warning in log.warnings] == [True]


async def test_a_hang_up_is_trouble_only_if_nothing_follows(serve, upstream):
    proxy = await serve()
    upstream.will(acts.after(gate := Gate()))
    asking = proxy.begin(CHAT)
    await soon(gate.reached.wait())
    assert (await the_row(proxy))["ending"] is None
    asking.cancel()
    await eventually(lambda: proxy.is_at_rest)
    assert [event["kind"] for event in (await status(proxy))["trouble"]] == ["hung_up"]
    await proxy.ask(CHAT)
    assert ((await status(proxy))["trouble"], (await story(proxy))["totals"]) == ([], {"hung_up": 1})


async def test_a_request_that_is_given_up_after_its_retry_was_answered_is_not_the_ending(serve, upstream):
    proxy = await serve()
    await proxy.ask(CHAT, CHAT.work(1))
    upstream.will(acts.after(gate := Gate()))
    first = proxy.begin(CHAT, CHAT.work(2))
    await soon(gate.reached.wait())
    await proxy.ask(CHAT, CHAT.work(2))
    first.cancel()
    await eventually(lambda: proxy.is_at_rest)
    assert (await story(proxy))["ending"]["kind"] == "answered"


async def test_the_cap_is_trouble_for_an_agent_with_no_tools_but_not_for_a_title(serve, upstream):
    proxy, upstream.usually = await serve(), acts.reply(cut_off=True)
    await proxy.ask(CHAT, CHAT.work(1), cap=4)
    assert (await status(proxy))["trouble"] == [] and "own cap" in (await story(proxy))["ending"]["text"]
    await proxy.ask(CHAT, CHAT.work(2), cap=4)
    assert [event["kind"] for event in (await status(proxy))["trouble"]] == ["unmended"]


async def test_a_run_gets_its_own_lines_and_no_control_codes(serve, upstream):
    proxy = await serve()
    upstream.will(acts.reject("No.", 401), acts.reply("", calls=[("read\x1b[2J", {})]))
    await proxy.post(f"/run/pi-1{CHAT.path}", CHAT.body(tools=TOOLS))
    await proxy.post(f"/run/pi-2{CHAT.path}", CHAT.body(tools=TOOLS))
    whole = await asyncio.to_thread(fetch, proxy.url, None)
    first, second, third = [layout.brief_lines(of_run(whole, f"pi-{n}")) for n in (1, 2, 3)]
    assert "Stopped after a request failed with 401" in first[0] and "1 failed request" in first[1]
    assert len(second) == 1 and "1 turn" in second[0] and "called read?[2J" in second[0]
    assert third == []


async def test_the_command_reads_any_name_and_prints_the_proxys_json(serve, report):
    proxy = await serve()
    await proxy.post(CHAT.path, CHAT.body() | {"model": "half \ud83d"})
    await eventually(lambda: proxy.is_at_rest)
    assert "half ? on default" in await report(proxy)
    assert json.loads(await report(proxy, "--json"))["conversations"] == [await story(proxy)]


async def test_the_command_says_what_it_needs(serve, report, capsys):
    proxy = await serve(client_keys="coder=right-secret")
    assert await asyncio.to_thread(main, ["report", "--url", proxy.url]) == 2
    assert "needs a key" in capsys.readouterr().err
    assert await report(proxy, "--key", "right-secret") == "No request has come in the last day.\n"
    await proxy.ask(CHAT, headers={"user-agent": "pi/1"})
    assert "pi: Refused with 401" in await report(proxy, "--key", "right-secret")


def at(time, kind=EventKind.CUT, text="", **fields):
    return Event(kind, text, time=time, last_time=time, **fields)


def test_no_number_of_cuts_pushes_out_trouble_but_a_day_does(monkeypatch):
    monkeypatch.setattr(event_log, "now", lambda: clock)
    kept, clock = EventLog(), 10 * DAY
    kept.add(failure := at(clock, EventKind.FAILED, is_trouble=True))
    for number in range(2000):
        kept.add(at(clock := clock + 30, subject=str(number)))
    assert kept.trouble == [failure] and len(kept.events) < 2000 and not kept.is_complete
    clock += DAY + 1
    assert kept.events == [] and kept.is_complete


def test_waits_that_follow_each_other_are_one_event(monkeypatch):
    monkeypatch.setattr(event_log, "now", lambda: 2000)
    kept = EventLog()
    for time in (0, 200, 400, 2000):
        kept.add(at(time, EventKind.QUEUED, seconds=40))
    assert [(each.time, each.last_time, each.count, each.seconds) for each in kept.events] == [
        (0, 400, 3, 120),
        (2000, 2000, 1, 40),
    ]
