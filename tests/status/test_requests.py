"""What the status page says of requests that wait, run and fail."""

import asyncio
import json

import pytest

from tests.status.seeing import once, rows, status, the_row
from tests.support import acts
from tests.support.acts import Gate
from tests.support.proxy import changes, eventually, soon
from tests.support.wires import CHAT, CHAT_STREAM, user, words


def counts(found):
    return [(route["running"], route["waiting"]) for route in found["upstreams"]]


@pytest.mark.parametrize("dry_run", [False, True])
async def test_of_three_requests_to_one_slot_one_runs(dry_run, serve, upstream):
    upstream.as_llama(4096)
    upstream.usually = acts.after(gate := Gate())
    proxy = await serve(dry_run=dry_run)
    answers = [proxy.begin(CHAT) for _ in range(3)]
    found = await once(
        lambda: status(proxy), lambda found: sum(bool(row["prompt"]) for row in found["conversations"]) == 3
    )
    gate.open()
    await asyncio.gather(*answers)
    assert counts(found) == [(1, 2)]
    assert sorted(row["state"] for row in found["conversations"]) == ["running", "waiting", "waiting"]
    assert counts(await status(proxy)) == [(0, 0)]


async def test_of_two_routes_to_one_server_only_its_own_shows_a_request(serve, upstream):
    upstream.as_llama(4096)
    proxy = await serve(routes={name: {"upstream": upstream.url, "models": [name]} for name in "ab"})
    await proxy.ask(CHAT, model="a")
    upstream.will(acts.after(gate := Gate()))
    answer = proxy.begin(CHAT, model="b")
    await soon(gate.reached.wait())
    found = await status(proxy)
    gate.open()
    await answer
    assert counts(found) == [(0, 0), (1, 0)]
    assert [route["models"][0]["claimed"] > 0 for route in found["upstreams"]] == [False, True]


@pytest.mark.parametrize(("dry_run", "steps"), [(False, 5), (False, 30), (True, 5), (True, 30)])
async def test_a_running_request_shows_what_was_sent(dry_run, steps, serve, upstream):
    upstream.as_llama(4096)
    upstream.unscripted = lambda request, usual=upstream.unscripted: (
        acts.reply() if request.kind else usual(request)
    )
    proxy = await serve(dry_run=dry_run)
    await proxy.ask(CHAT, CHAT.work(2))
    upstream.will(acts.after(gate := Gate()))
    answer = proxy.begin(CHAT, CHAT.work(steps))
    await soon(gate.reached.wait())
    row = await the_row(proxy)
    gate.open()
    await answer

    assert (row["state"], row["request"]["phase"]) == ("running", "sent")
    assert row["prompt"] == pytest.approx(upstream.asked[-1].tokens, rel=0.15)
    assert row["history"] > 0.8 * row["prompt"]
    assert row["cut_count"] == (steps == 30 and not dry_run)
    assert (await the_row(proxy))["prompt"] == upstream.asked[-1].tokens


async def test_a_summary_that_is_being_written_counts_as_running(serve, upstream):
    upstream.as_llama(4096)
    proxy = await serve(summarize=True)
    upstream.will(acts.after(gate := Gate()))
    answer = proxy.begin(CHAT, CHAT.work(14))
    await soon(gate.reached.wait())
    row = await the_row(proxy)
    gate.open()
    await answer
    assert (row["state"], row["request"]["phase"]) == ("running", "summarising")
    assert (await the_row(proxy))["cuts"][0]["summary"]


@pytest.mark.parametrize(
    ("code", "cause"), [(400, "refused the request"), (401, "the key"), (429, "rate limit"), (500, "failed")]
)
async def test_a_failure_shows_with_its_cause_until_a_request_succeeds(code, cause, wire, serve, upstream):
    proxy = await serve()
    upstream.usually = acts.reject("No aardvark for sk-secret.", code)
    for _ in range(2):
        assert (await proxy.ask(wire)).status_code == code
    row = await the_row(proxy)
    assert row["failure"].items() >= {"status": code, "error": "upstream_error", "count": 2}.items()
    assert cause in row["failure"]["cause"]
    assert row["turn_count"] == 0 and "aardvark" not in json.dumps(row)

    upstream.usually = acts.reply()
    await proxy.ask(wire)
    assert (await once(lambda: the_row(proxy), lambda row: row["state"] == "idle"))["failure"] is None


async def test_a_failure_keeps_its_status_after_keep_alives_have_sent_200(serve, upstream):
    proxy = await serve(keep_alive_after=0.01)
    upstream.will(acts.after(gate := Gate(), acts.reject("Slow down.", 429)))
    async with proxy.http.stream("POST", CHAT.path, json=CHAT_STREAM.body()) as answer:
        gate.open()
        await answer.aread()
    assert (answer.status_code, (await the_row(proxy))["failure"]["status"]) == (200, 429)


async def test_our_own_refusal_shows_in_its_own_words(serve, upstream):
    upstream.as_llama(4096)
    proxy = await serve()
    await proxy.ask(CHAT, [{"role": "system", "content": words(5000)}, user("Go.")])
    failure = (await the_row(proxy))["failure"]
    assert (failure["status"], failure["error"]) == (400, "context_length_exceeded")
    assert "4096 tokens" in failure["cause"]


async def test_requests_that_get_no_conversation_show_too(serve):
    proxy, key = await serve(client_keys="coder=right-secret"), {"x-api-key": "right-secret"}
    for _ in range(3):
        await proxy.ask(CHAT, headers={"x-api-key": "wrong-secret", "user-agent": "pi/1"})
    await proxy.post(CHAT.path, b"{aardvark", key)
    found = await status(proxy, key)
    refusals = {(each["agent"], each["status"], each["count"]) for each in found["refusals"]}
    assert refusals == {("pi", 401, 3), ("coder", 400, 1)}
    assert "secret" not in json.dumps(found) and "aardvark" not in json.dumps(found)


async def test_a_replay_is_one_turn(serve, upstream):
    upstream.as_llama(4096)
    proxy = await serve()
    upstream.will(acts.cut_off(4096))
    assert "replay:1" in changes(await proxy.ask(CHAT, CHAT.work(12)))
    row = await the_row(proxy)
    assert (row["turn_count"], [turn["prompt"] for turn in row["turns"]]) == (1, [upstream.asked[1].tokens])


async def test_ago_counts_from_the_end_of_a_request(serve, upstream):
    proxy = await serve()
    upstream.will(acts.after(gate := Gate()))
    answer = proxy.begin(CHAT)
    began = (await status(proxy))["time"]
    await once(lambda: rows(proxy), lambda found: found and found[0]["request"]["seconds"] >= 1)
    gate.open()
    await answer
    await eventually(lambda: proxy.is_at_rest)
    found = await status(proxy)
    assert found["conversations"][0]["seconds_ago"] < found["time"] - began


async def test_one_shot_requests_leave_an_agent_on_the_page(serve):
    proxy = await serve()
    for steps in (1, 2):
        await proxy.ask(CHAT, CHAT.work(steps))
    await proxy.ask(CHAT, [user("Begin.")], tools=[{"type": "function", "function": {"name": "read"}}])
    for number in range(55):
        await proxy.ask(CHAT, [user(f"A title for {number}")])
    assert [row["id"] for row in await rows(proxy) if not row["one_shot"]] == [1, 2]


async def test_plain_completions_count_as_running_and_waiting(serve, upstream):
    upstream.as_llama(4096)
    proxy = await serve()
    upstream.will(*[[gate := Gate(), *acts.answer({})], acts.answer({})], at="/v1/completions")
    answers = asyncio.gather(*(proxy.post("/v1/completions", {"model": "m", "prompt": "Go."}) for _ in "ab"))
    await eventually(lambda: proxy.waiting)
    found = await status(proxy)
    gate.open()
    await answers
    assert counts(found) == [(1, 1)] and found["upstreams"][0]["models"][0]["claimed"] > 0
    assert counts(await status(proxy)) == [(0, 0)]


async def test_long_names_that_differ_only_at_their_ends_look_different(serve):
    proxy = await serve()
    for size in ("Q4", "Q8"):
        await proxy.ask(CHAT, model=f"{'/models' * 40}/qwen-{size}.gguf")
    names = [row["model"] for row in await rows(proxy)]
    assert [name[-7:] for name in names] == ["Q4.gguf", "Q8.gguf"]
    assert all("…" in name and len(name) <= 120 for name in names)
