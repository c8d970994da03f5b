"""Servers that restart, are busy, crash or are sick, and what becomes of their requests."""

import asyncio
from types import SimpleNamespace

import pytest

from proxy.upstream import backoff, checks, discovery, failover, health, probe
from tests.support import acts
from tests.support.acts import End, Gate
from tests.support.proxy import changes, eventually, kinds, posting, soon
from tests.support.upstream import Upstream
from tests.support.wires import CHAT, CHAT_STREAM, TEXT, assistant, user

pytestmark = pytest.mark.usefixtures("eager_checks")

LOADING = acts.reject("Loading model", 503, type="unavailable_error")
SICK = acts.reject("Compute error.", 500, type="server_error")


@pytest.fixture
async def fleet(upstream):
    servers = [upstream, Upstream(), Upstream(), Upstream()]
    for each in servers:
        each.as_llama(4096)
        await each.start()
    yield servers
    for each in servers[1:]:
        await each.stop()


@pytest.fixture
def with_cloud(upstream, cloud):
    local = {"upstream": upstream.url, "models": "*", "fallback": "cloud"}
    return {"local": local, "cloud": {"upstream": cloud.url, "api_key": "cloud-key"}}


def urls(servers):
    return [each.url for each in servers]


def first_server(proxy):
    return next(iter(proxy.server.router.routes.values())).servers[0]


async def until_held(proxy):
    await eventually(lambda: first_server(proxy).checks._held)


def turn(agent, number=0):
    later = [message for step in range(number) for message in (assistant(f"{agent} {step}"), user("Go on."))]
    return [user(f"Task {agent}"), *later]


def crashes_on(word, mock):
    """Has the server die of any request that holds the word."""
    usual = mock.unscripted

    def act(request):
        if word.encode() not in request.body:
            return usual
        mock.dying = asyncio.create_task(mock.stop())
        return [Gate()]

    mock.unscripted = act


async def test_a_request_outlasts_a_restart_and_fits_the_new_window(wire, upstream, serve, log):
    upstream.as_llama(16384)
    proxy = await serve()
    await proxy.ask(wire)
    await upstream.stop()

    answer = proxy.begin(wire, wire.work(30))
    await until_held(proxy)
    upstream.as_llama(4096)
    upstream.will(LOADING, LOADING, at="/health")
    await upstream.start()

    assert wire.text(await answer) == TEXT
    assert "compact" in kinds(await answer)
    assert (len(upstream.asked), log.requests[-1]["window"]) == (2, 4096)


@pytest.mark.parametrize("settings", [{}, {"api_key": "sk-paid-for"}], ids=["no key", "key"])
async def test_a_request_outlasts_a_restart_that_begins_under_it(settings, upstream, serve):
    upstream.window = 16384
    upstream.will([gate := Gate()])
    proxy = await serve(**settings)
    answer = proxy.begin(CHAT, CHAT.work(30))
    await soon(gate.reached.wait())
    await upstream.stop()
    await until_held(proxy)
    upstream.window = 4096
    await upstream.start()
    assert CHAT.text(await answer) == TEXT
    assert [asked.tokens < 4096 for asked in upstream.asked] == [False, True]


async def test_a_window_that_only_an_error_gave_does_not_outlast_a_restart(upstream, serve):
    upstream.window, upstream.shows_window = 4096, False
    proxy = await serve()
    assert "compact" in kinds(await proxy.ask(CHAT, CHAT.work(30)))
    await upstream.stop()
    answer = proxy.begin(CHAT, CHAT.work(31))
    await until_held(proxy)
    upstream.window = 16384
    await upstream.start()
    await answer
    assert upstream.asked[-1].history == CHAT.work(31)


@pytest.mark.parametrize("away", [LOADING, acts.answer(b"<html>", 502, "text/html")], ids=["loading", "502"])
async def test_a_request_waits_for_a_server_that_says_it_cannot_serve(away, upstream, serve):
    proxy = await serve()
    await proxy.ask(CHAT)
    upstream.unscripted = away
    answer = proxy.begin(CHAT)
    await until_held(proxy)
    del upstream.unscripted
    assert CHAT.text(await answer) == TEXT


async def test_a_request_waits_for_a_server_that_is_loading_for_the_first_time(upstream, serve):
    upstream.unscripted = LOADING
    proxy = await serve()
    answer = proxy.begin(CHAT)
    await until_held(proxy)
    del upstream.unscripted
    assert CHAT.text(await answer) == TEXT


async def test_a_relayed_request_outlasts_a_restart_and_a_question_does_not_wait(upstream, serve):
    upstream.as_llama(4096)
    proxy = await serve()
    await proxy.ask(CHAT)
    await upstream.stop()
    answer = asyncio.create_task(proxy.post("/tokenize", {"content": "a"}))
    await until_held(proxy)
    assert [(await proxy.get(path)).status_code for path in ("/v1/models", "/props")] == [503, 503]
    await upstream.start()
    assert (await answer).json() == {"tokens": [0]}


async def test_a_held_request_gets_keep_alives_and_ends_when_its_client_leaves(upstream, serve):
    proxy = await serve(keep_alive_after=0.01)
    await proxy.ask(CHAT)
    await upstream.stop()
    line = await proxy.dial(posting(CHAT.path, CHAT_STREAM.body()))
    await line.until(b"data: ")
    line.leave()
    await eventually(lambda: proxy.is_at_rest and not first_server(proxy).checks._held)


async def test_a_held_request_is_answered_when_the_proxy_stops(upstream, serve):
    proxy = await serve()
    await proxy.ask(CHAT)
    await upstream.stop()
    answer = proxy.begin(CHAT)
    await until_held(proxy)
    proxy.server.router.close_queues()
    assert "shutting down" in CHAT.error(await answer)["message"]


async def test_the_wait_for_a_restart_is_bounded(upstream, serve):
    proxy = await serve(restart_timeout=0.05)
    await proxy.ask(CHAT)
    await upstream.stop()
    answer = await proxy.ask(CHAT)
    assert (answer.status_code, upstream.url in CHAT.error(answer)["message"]) == (503, True)


async def test_the_wait_is_bounded_for_a_server_that_passes_its_checks_and_is_never_ready(upstream, serve):
    upstream.usually = LOADING
    proxy = await serve(restart_timeout=0.05)
    assert (await proxy.ask(CHAT)).status_code == 503


async def test_a_server_that_was_never_reached_fails_at_once(upstream, serve):
    await upstream.stop()
    answer = await (await serve()).ask(CHAT)
    assert (answer.status_code, answer.headers["retry-after"]) == (503, "2")
    assert f"{upstream.url} is not answering" in CHAT.error(answer)["message"]


def test_a_client_that_is_refused_again_and_again_waits_longer_each_time(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(health, "time", clock)
    state, waits = health.Health("http://server", lambda: None), []
    for pause in (0, 0, 0, 0, 0, 100):
        clock.now += pause
        waits.append(state.retry_after())
        clock.now += waits[-1]
    assert waits == [2, 4, 8, 16, 30, 2]


async def test_a_short_restart_sends_nothing_to_the_fallback(with_cloud, upstream, cloud, serve):
    proxy = await serve(routes=with_cloud, fallback_after=600)
    await proxy.ask(CHAT)
    await upstream.stop()
    answer = proxy.begin(CHAT)
    await until_held(proxy)
    await upstream.start()
    assert (CHAT.text(await answer), cloud.received) == (TEXT, [])


async def test_a_long_outage_leads_to_the_fallback(with_cloud, upstream, serve):
    proxy = await serve(routes=with_cloud, fallback_after=0.05, restart_timeout=0)
    await proxy.ask(CHAT)
    await upstream.stop()
    assert "fallback:cloud" in changes(await proxy.ask(CHAT))


async def test_a_server_that_is_too_busy_to_answer_keeps_its_request(
    with_cloud, upstream, cloud, serve, monkeypatch
):
    monkeypatch.setattr(checks, "HUNG_AFTER_SECONDS", 0.001)
    upstream.will(acts.after(gate := Gate()))
    proxy = await serve(routes=with_cloud, fallback_after=0)
    answer = proxy.begin(CHAT)
    await soon(gate.reached.wait())
    upstream.unscripted = [Gate()]
    await first_server(proxy).checks.check()
    await asyncio.sleep(0.05)
    gate.open()
    assert (CHAT.text(await answer), cloud.received) == (TEXT, [])
    await upstream.stop()


async def test_a_server_that_answers_one_request_at_a_time_is_asked_once_and_keeps_it(
    upstream, second, serve, monkeypatch
):
    monkeypatch.setattr(checks, "HUNG_AFTER_SECONDS", 0.001)
    gate = Gate()

    def work(_):
        upstream.received.clear()
        upstream.unscripted = [Gate()]
        return acts.after(gate)

    upstream.will(work)
    answer = (await serve(upstream=urls([upstream, second]))).begin(CHAT)
    await eventually(lambda: gate.reached.is_set() and upstream.busy == 2)
    await asyncio.sleep(0.05)
    assert len(upstream.received) <= 1
    gate.open()
    assert (CHAT.text(await answer), second.asked) == (TEXT, [])


async def test_a_server_of_no_known_kind_that_falls_silent_loses_its_request_to_a_peer(
    upstream, second, serve, monkeypatch
):
    upstream.will([gate := Gate()])
    proxy = await serve(upstream=urls([upstream, second]))
    answer = proxy.begin(CHAT)
    await eventually(lambda: gate.reached.is_set() and first_server(proxy).checks._answers_while_busy)
    monkeypatch.setattr(checks, "HUNG_AFTER_SECONDS", 0.01)
    upstream.unscripted = [Gate()]
    assert (CHAT.text(await answer), len(second.asked)) == (TEXT, 1)


async def test_a_server_that_runs_into_answer_timeout_does_not_lead_to_the_fallback(
    with_cloud, upstream, cloud, serve
):
    upstream.will([Gate()])
    proxy = await serve(routes=with_cloud, fallback_after=0, answer_timeout=0.05)
    assert ((await proxy.ask(CHAT)).status_code, cloud.received) == (504, [])


async def test_a_server_of_no_known_kind_is_asked_nothing_while_it_writes(upstream, serve, monkeypatch):
    monkeypatch.setitem(discovery._FRESH_SECONDS, "unknown", 0)
    upstream.will(acts.interrupted(gate := Gate()))
    proxy = await serve()
    answer = proxy.begin(CHAT_STREAM)
    await soon(gate.reached.wait())
    upstream.received.clear()
    for _ in range(3):
        await asyncio.sleep(0.005)
        await proxy.get("/elbowroom/status.json")
    await proxy.ask(CHAT, model="another")
    gate.open()
    assert CHAT_STREAM.text(await answer) == TEXT
    assert [request.path for request in upstream.received] == [CHAT.path]


async def test_a_gateway_that_fails_only_paths_that_it_lacks_is_up(upstream, serve):
    upstream.will(acts.reject("No route", 502), at="/props")
    gateway = first_server(await serve())
    await gateway.checks.check()
    await eventually(lambda: gateway.health.since)
    assert gateway.health.is_up


async def test_a_model_list_that_was_slow_is_not_asked_for_beside_a_request(upstream, serve, monkeypatch):
    monkeypatch.setattr(backoff, "_FIRST_SECONDS", 1e-9)

    def slow(_):
        monkeypatch.setattr(probe, "ASK_SECONDS", 0.001)
        return acts.reject("Not found", 404)

    upstream.will(slow, at="/props")
    upstream.will([Gate()], at="/v1/models")
    proxy = await serve()
    await proxy.ask(CHAT)
    monkeypatch.setattr(probe, "ASK_SECONDS", 600)
    upstream.received.clear()
    await proxy.ask(CHAT)
    paths = [request.path for request in upstream.received]
    assert "/v1/models" in paths and paths[-1] == CHAT.path


async def test_servers_that_were_dead_before_are_not_held_against_a_request(fleet, serve):
    proxy = await serve(upstream=urls(fleet))
    for agent in "abcd":
        await proxy.ask(CHAT, turn(agent))
    await asyncio.gather(*(each.stop() for each in fleet[:3]))
    assert CHAT.text(await proxy.ask(CHAT, turn("a", 1))) == TEXT


async def test_a_request_does_not_keep_crashing_a_lone_server_that_is_restarted(upstream, serve):
    crashes_on("poison", upstream)
    proxy = await serve()
    answer = proxy.begin(CHAT, [user("poison")])
    await until_held(proxy)
    await upstream.start()
    assert ((await answer).status_code, len(upstream.asked)) == (502, 2)


async def test_a_request_that_has_only_queued_is_not_blamed_for_a_crash(upstream, serve):
    upstream.as_llama(4096)
    upstream.will([gate := Gate()])
    proxy = await serve()
    running = proxy.begin(CHAT, turn("a"))
    await soon(gate.reached.wait())
    queued = [proxy.begin(CHAT, turn("b")), asyncio.create_task(proxy.post("/completion", {"prompt": "c"}))]
    await eventually(lambda: proxy.waiting == 2)

    await upstream.stop()
    await eventually(lambda: len(first_server(proxy).checks._held) == 3)
    assert list(first_server(proxy).crashed_under) == [1]  # the conversation that was running
    await upstream.start()
    await asyncio.gather(running, *queued)


async def test_we_hang_up_on_a_llama_server_that_has_stopped_listening(upstream, serve):
    """It answers no request that waits there, and does not exit until their connections have closed."""
    upstream.as_llama(4096, slots=2)
    upstream.will([gate := Gate()])
    proxy = await serve()
    first = proxy.begin(CHAT_STREAM, turn("a"))
    await soon(gate.reached.wait())
    upstream.stop_listening()
    second = proxy.begin(CHAT_STREAM, turn("b"))

    await soon(gate.abandoned.wait())
    await upstream.start()
    assert CHAT_STREAM.text(await first) == CHAT_STREAM.text(await second) == TEXT


async def test_a_reply_that_still_grows_is_left_with_a_server_that_has_stopped_listening(
    upstream, serve, monkeypatch
):
    """A gateway in front of the server may finish its replies before it exits."""
    monkeypatch.setattr(failover, "CHECK_EVERY_SECONDS", 3600)  # the silence that counts as a stall
    upstream.as_llama(4096, slots=2)
    upstream.continues = True
    upstream.will(acts.interrupted(gate := Gate()))
    proxy = await serve(kv_cache="split", restart_timeout=0)
    first = proxy.begin(CHAT_STREAM, turn("a"))
    await soon(gate.reached.wait())
    upstream.stop_listening()
    assert (await proxy.ask(CHAT_STREAM, turn("b"))).status_code == 503
    await asyncio.sleep(10 * checks.CHECK_EVERY_SECONDS)

    gate.open()
    assert CHAT_STREAM.text(await first) == TEXT


async def test_a_clients_retries_of_a_request_that_crashes_servers_spare_the_rest(fleet, serve):
    for each in fleet:
        crashes_on("poison", each)
    proxy = await serve(upstream=urls(fleet))
    for _ in range(3):
        assert CHAT.error(await proxy.ask(CHAT, [user("poison")]))["code"] == "upstream_crashed"
    assert sum(bool(each.asked) for each in fleet) == 2


@pytest.mark.parametrize("fault", [SICK, [End.RESET], acts.answer(b"nonsense")], ids=["500", "reset", "junk"])
async def test_a_sick_server_fails_no_request_and_is_passed_over(fault, upstream, second, serve, log):
    upstream.as_llama(4096)
    upstream.usually = fault
    proxy = await serve(upstream=urls([upstream, second]))
    assert CHAT.text(await proxy.ask(CHAT, turn("a"))) == TEXT
    upstream.received.clear()
    assert [CHAT.text(await proxy.ask(CHAT, turn(agent))) for agent in "bcd"] == [TEXT] * 3
    assert upstream.asked == []
    assert "fails a request that another server answers" in log.warnings[0]


async def test_an_agent_leaves_a_server_that_breaks_off_each_reply(upstream, second, serve):
    upstream.as_llama(4096)
    upstream.usually = acts.interrupted(End.CLOSE)
    proxy = await serve(upstream=urls([upstream, second]))
    answers = [await proxy.ask(CHAT_STREAM, turn("a", 1), n=2) for _ in range(3)]  # these can't be continued
    assert [CHAT_STREAM.error(answer) is None for answer in answers] == [False, False, True]


async def test_one_error_does_not_cost_a_conversation_its_cache(upstream, second, serve):
    upstream.as_llama(4096)
    upstream.will(SICK)
    proxy = await serve(upstream=urls([upstream, second]))
    assert (CHAT.text(await proxy.ask(CHAT)), second.asked) == (TEXT, [])


async def test_a_request_that_fails_everywhere_tries_two_servers_and_discredits_none(fleet, serve):
    for each in fleet:
        each.usually = SICK
    proxy = await serve(upstream=urls(fleet))
    assert (await proxy.ask(CHAT)).status_code == 500
    assert sum(bool(each.asked) for each in fleet) == 2
    assert all(each.health.is_up for each in proxy.server.router.routes["default"].servers)


async def test_a_server_that_is_passed_over_comes_before_the_fallback(
    with_cloud, upstream, second, cloud, serve
):
    with_cloud["local"]["upstream"] = urls([upstream, second])
    upstream.usually = SICK
    proxy = await serve(routes=with_cloud, fallback_after=0)
    await proxy.ask(CHAT)
    upstream.usually = acts.reply()
    await second.stop()
    assert (CHAT.text(await proxy.ask(CHAT)), cloud.received) == (TEXT, [])
    assert first_server(proxy).health.is_up


def test_a_router_that_passes_its_checks_and_fails_each_request_has_one_outage(log):
    state = health.Health("http://router", lambda: None)
    state.mark_replied()
    for _ in range(3):
        state.mark_down("can reach none of its workers")
        state.mark_up()
    assert (len(state.outages), len(log.warnings)) == (1, 1)


def test_the_wait_for_a_restart_begins_anew_when_the_server_starts_to_load(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now, time=lambda: clock.now)
    monkeypatch.setattr(health, "time", clock)
    state = health.Health("http://server", lambda: None)
    state.mark_replied()
    state.mark_down(health.REFUSES)
    clock.now = 3600
    state.mark_down(health.LOADING)
    assert state.away_since == 3600
