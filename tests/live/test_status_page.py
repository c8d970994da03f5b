"""The status page in a real Chromium, showing real traffic to a llama-server."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection

import httpx
import pytest
from playwright.sync_api import expect

from lab.llama import llama_server
from lab.processes import elbowroom, free_port
from tests.agents import assistant, step, system, user, work
from tests.live.browsing import DIRECT, opened, row_of, wait_for

TEXT = "The aardvark reads one more file and finds nothing in it. "
MARKUP = "<img src=x onerror=document.title='run'><b>" + "w" * 30
KEY = "client-secret"
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]


@pytest.fixture(scope="module")
def llama(browser):
    with llama_server("noise", "qwen2_5", "-c", "2048", "-np", "1", "--context-shift") as server:
        yield server


@pytest.fixture(scope="module")
def upstream(llama):
    return llama.url


@pytest.fixture(scope="module")
def proxy(upstream):
    with elbowroom("--upstream", upstream, "--client-keys", f"coder={KEY}") as proxy:
        yield proxy


def converse(proxy, turns, model="noise"):
    """Returns each turn's response."""
    messages, responses = [{"role": "system", "content": TEXT * 10}], []
    with httpx.Client(base_url=proxy.url, headers={"x-api-key": KEY}, trust_env=False, timeout=60) as client:
        for turn in range(turns):
            messages.append({"role": "user", "content": f"{turn}. {TEXT * 18}"})
            body = {"model": model, "messages": messages, "max_tokens": 4}
            responses.append(client.post("/v1/chat/completions", json=body).raise_for_status())
            messages.append(responses[-1].json()["choices"][0]["message"])
    return responses


def ask(proxy, messages, model="noise", key=KEY, **fields):
    body = {"model": model, "messages": messages, "max_tokens": 1} | fields
    headers = {"authorization": f"Bearer {key}"}
    return httpx.post(f"{proxy.url}/v1/chat/completions", json=body, headers=headers, timeout=60, **DIRECT)


def status(proxy):
    return httpx.get(f"{proxy.url}/elbowroom/status.json", headers={"x-api-key": KEY}, **DIRECT).json()


def under_way(proxy):
    requests = [row["request"] for row in status(proxy)["conversations"] if row["request"]]
    return sum(request["phase"] in ("sent", "queued") for request in requests)


@contextmanager
def occupied(llama):
    """The server's one slot writes a reply that never ends, for someone who does not use the proxy."""
    endless = {"prompt": "Go.", "ignore_eos": True, "stream": True}
    with httpx.stream("POST", f"{llama.url}/completion", json=endless, timeout=60, **DIRECT):
        yield


@contextmanager
def held(llama, proxy, requests, **fields):
    """The requests are under way until the block ends. Gives their futures."""
    with ThreadPoolExecutor(len(requests)) as pool, occupied(llama):
        answers = [pool.submit(ask, proxy, messages, **fields) for messages in requests]
        wait_for(lambda: under_way(proxy) == len(requests))
        yield answers


def history(steps, seed=0):
    return [system(), user("The task."), *work(steps, seed, lines=8)]


def visit(page, proxy):
    """A key in the URL answers the browser's prompt, and is the harder case for the page's own fetch."""
    page.goto(f"http://anyone:{KEY}@127.0.0.1:{proxy.port}/elbowroom")
    expect(page.get_by_role("status")).to_have_text("Live")


def test_it_follows_a_conversation_without_a_reload(page, proxy):
    visit(page, proxy)
    responses = converse(proxy, 12, model="followed")
    usages = [response.json()["usage"] for response in responses]
    compactions = sum("compact:" in response.headers.get("x-elbowroom-changes", "") for response in responses)
    cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    prompts = [usage["prompt_tokens"] for usage in usages]

    row = page.locator(".conversation", has_text="followed")
    expect(row).to_contain_text(f"12 turns, {compactions} cut")
    expect(row.get_by_role("heading")).to_contain_text("coder")
    expect(row).to_contain_text(f"{prompts[-1]:,} of 2,048 tokens")
    assert row.locator(".chart .compaction").count() == compactions > 0
    assert int(row.locator(".hits b").inner_text()[:-1]) == pytest.approx(
        100 * cached / sum(prompts), abs=0.5
    )
    whole, fixed, history = row.locator(".budget .bar, .bar .fixed, .bar .history").evaluate_all(
        "parts => parts.map(part => part.getBoundingClientRect().width)"
    )
    assert (fixed + history) / whole == pytest.approx(prompts[-1] / 2048, abs=0.01)
    expect(page.locator(".model", has_text="followed")).to_contain_text("2,048discovered")
    assert "aardvark" not in page.content() and KEY not in page.content()


def test_a_name_stays_text_and_fits_a_phone(page, proxy):
    calls = [message for number in range(12) for message in step(number, MARKUP, {}, f"{number} {TEXT * 12}")]
    ask(proxy, [user("Go."), *calls], model=MARKUP).raise_for_status()
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, proxy)
    expect(page.get_by_text(MARKUP, exact=True)).to_have_count(2)
    row = opened(row_of(page, "onerror"))
    row.get_by_text("By role and tool").click()
    row.get_by_text("Each message").click()
    expect(row.locator(".map")).to_contain_text(f"calls {MARKUP[:40]}")
    assert page.locator("main img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 340


def test_it_follows_the_colour_scheme(page, proxy):
    visit(page, proxy)
    red = "+getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0]"
    assert page.evaluate(red) > 200
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(red) < 50


def test_the_browsers_prompt_takes_a_client_key(browser, proxy):
    with browser.new_context(http_credentials={"username": "", "password": "wrong"}) as context:
        assert context.new_page().goto(f"{proxy.url}/elbowroom/").status == 401
    with browser.new_context(http_credentials={"username": "", "password": KEY}) as context:
        page, asked = context.new_page(), []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(f"{proxy.url}/elbowroom/")
        expect(page.get_by_role("status")).to_have_text("Live")
    assert all(url.startswith(f"{proxy.url}/elbowroom/") for url in asked)


def test_it_says_when_the_proxy_is_gone_and_picks_up_again(page, upstream):
    port = free_port()
    with elbowroom("--upstream", upstream, port=port) as proxy:
        converse(proxy, 1)
        page.goto(f"{proxy.url}/elbowroom/")
        expect(page.locator(".conversation")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("Elbowroom is not answering")
    expect(page.locator(".conversation")).to_be_visible()

    with elbowroom("--upstream", upstream, port=port) as proxy:
        expect(page.get_by_text("No conversations yet")).to_be_visible()
        expect(page.get_by_text(f"OPENAI_BASE_URL={proxy.url}/v1")).to_be_visible()
        expect(page.get_by_role("alert")).to_be_hidden()


def test_what_a_key_has_shown_goes_when_the_key_is_revoked(page, upstream):
    port = free_port()
    with elbowroom("--upstream", upstream, "--client-keys", f"coder={KEY}", port=port) as proxy:
        converse(proxy, 1, model="revoked")
        visit(page, proxy)
        expect(page.locator(".conversation")).to_be_visible()
    with elbowroom("--upstream", upstream, "--client-keys", "coder=another-secret", port=port):
        expect(page.get_by_role("alert")).to_contain_text("The key is no longer accepted")
        assert "revoked" not in page.content() and upstream not in page.content()


def test_a_plain_completion_runs_and_the_wait_behind_it_is_no_running_time(page, llama, proxy):
    def state():
        return row_of(page, "patient").locator(".who .state")

    visit(page, proxy)
    endless = {"model": "noise", "prompt": "Go.", "ignore_eos": True, "stream": True}
    body = json.dumps({"model": "patient", "messages": history(1), "tools": TOOLS, "max_tokens": 1})
    with closing(HTTPConnection("127.0.0.1", proxy.port)) as patient, ExitStack() as direct:
        with closing(HTTPConnection("127.0.0.1", proxy.port)) as plain:
            direct.enter_context(occupied(llama))
            plain.request("POST", "/v1/completions", json.dumps(endless), {"x-api-key": KEY})
            expect(page.locator(".upstream")).to_contain_text("1 running, 0 waiting")
            patient.request("POST", "/v1/chat/completions", body, {"x-api-key": KEY})
            expect(state()).to_have_text(re.compile(r"waiting in the queue, ([2-9]|\d\d) s"))
        expect(state()).to_have_text(re.compile(r"running, \d+ s, after waiting ([1-9]|\d\d) s"))
        direct.close()
        assert patient.getresponse().status == 200


def test_a_server_sleeps_while_it_is_watched_then_stops_and_comes_back(page):
    def server():
        return llama_server("noise", "qwen2_5", "-c", "2048", "--sleep-idle-seconds", "1", port=port)

    def is_asleep():
        return httpx.get(f"{url}/props", **DIRECT).json()["is_sleeping"]

    def last_checked():
        return status(proxy)["upstreams"][0]["servers"][0]["last_known"]

    url = f"http://127.0.0.1:{(port := free_port())}"
    with elbowroom("--upstream", url, "--restart-timeout", "0") as proxy:
        with server() as first:
            ask(proxy, history(1)).raise_for_status()
            visit(page, proxy)
            wait_for(is_asleep)
            asleep_at = time.time()
            wait_for(lambda: last_checked() > asleep_at + 0.1)
            assert is_asleep() and "exiting sleeping state" not in first.log()
        assert ask(proxy, history(2)).status_code == 503
        expect(page.get_by_role("status")).to_have_text("1 server down")
        expect(page.get_by_role("alert")).to_contain_text(f"{url} is not answering. It has been down since")
        expect(page.locator(".server")).to_contain_text("down since")
        expect(page.locator(".conversation")).to_contain_text("Failed with 503")
        with server():
            expect(page.get_by_role("status")).to_have_text("Live")
            expect(page.locator(".server")).to_contain_text("up since")


def test_three_agents_with_one_task_take_turns_on_one_slot(page, llama, proxy):
    visit(page, proxy)
    with held(llama, proxy, [history(0)] * 3, model="triplet", tools=TOOLS):
        expect(page.locator(".upstream")).to_contain_text("1 running, 2 waiting")
        expect(row_of(page, "triplet").locator(".state.running")).to_have_count(1)
        expect(row_of(page, "triplet").locator(".state.waiting")).to_have_count(2)
    for seed in range(3):
        ask(proxy, history(1, seed), "triplet", tools=TOOLS).raise_for_status()
    for number in range(55):
        ask(proxy, [user(f"A title for {number}")]).raise_for_status()
    expect(page.locator(".one-shots > summary")).to_contain_text(re.compile(r"\d\d one-shot requests"))
    expect(row_of(page, "triplet")).to_contain_text(["2 turns"] * 3)


def test_one_row_keeps_the_cut_through_a_retry_a_rewind_and_a_new_tool(page, llama, proxy):
    visit(page, proxy)
    ask(proxy, history(1), "rewound").raise_for_status()
    body = json.dumps({"model": "rewound", "messages": history(16), "stream": True, "max_tokens": 1})
    with occupied(llama), closing(HTTPConnection("127.0.0.1", proxy.port)) as interrupted:
        interrupted.request("POST", "/v1/chat/completions", body, {"x-api-key": KEY})
        wait_for(lambda: under_way(proxy))
        before, after = map(int, re.findall(r"cut from (\d+) to (\d+) tokens;", proxy.log())[-1])
        interrupted.close()
        wait_for(lambda: not under_way(proxy))
    row = opened(row_of(page, "rewound"))
    expect(row).to_contain_text("Interrupted")
    expect(row.locator(".cut > summary")).to_contain_text("not used yet")
    expect(row.locator(".badge")).to_have_count(0)

    another_way = [*history(16), assistant("Another way."), user("Go on.")]
    requests = [(history(16), {}), (history(18), {}), (another_way, {}), (another_way, {"tools": TOOLS})]
    for turns, (messages, fields) in enumerate(requests, 2):
        ask(proxy, messages, "rewound", **fields).raise_for_status()
        expect(row).to_contain_text(f"{turns} turns, 1 cut")
        expect(row.locator(".cut > summary")).to_contain_text(
            re.compile(f"{before:,} → {after:,} tokens.*in force")
        )
    expect(row.locator(".map .whole").nth(1)).to_contain_text("user")
    expect(row.locator(".map .gone").first).to_contain_text("calls read")
    expect(row.locator(".got")).to_contain_text("--record FOLDER")
    expect(row.locator(".misses tbody tr").first).to_contain_text("The client changed its tools.")
    assert "module_" not in page.content()


def test_two_routes_to_one_server_show_their_own_requests_and_failures(page, llama, tmp_path):
    routes = [f'[routes.{name}]\nupstream = "{llama.url}"\nmodels = ["{name}"]' for name in ("left", "right")]
    (config := tmp_path / "routes.toml").write_text("\n".join(["max_queue = 1", *routes]))
    with elbowroom("--config", str(config)) as proxy:
        visit(page, proxy)
        assert ask(proxy, history(1), "left", tool_choice="sometimes").status_code == 400
        expect(row_of(page, "left")).to_contain_text(re.compile("failed just now.*Failed with 400"))
        assert ask(proxy, history(1), "left", tools=[{"type": "function"}]).status_code == 500
        expect(row_of(page, "left")).to_contain_text("Failed with 500")
        ask(proxy, history(1), "left").raise_for_status()
        expect(row_of(page, "left")).not_to_contain_text("Failed")

        with held(llama, proxy, [history(1, seed) for seed in (1, 2)], model="right"):
            cards = page.locator(".upstream .title")
            expect(cards).to_have_text(["left0 running, 0 waiting", "right1 running, 1 waiting"])
            assert ask(proxy, history(1, 3), "right").status_code == 429
            expect(row_of(page, "right").filter(has_text="Failed with 429")).to_contain_text(
                "Too many requests"
            )


@pytest.mark.parametrize("mode", ["--no-dry-run", "--dry-run"])
def test_a_running_request_shows_what_was_sent(mode, page, llama):
    with elbowroom("--upstream", llama.url, mode) as proxy:
        visit(page, proxy)
        for steps in (1, 2):
            ask(proxy, history(steps)).raise_for_status()
        with held(llama, proxy, [history(7)]) as [answer]:
            [shown] = [row["prompt"] for row in status(proxy)["conversations"]]
            expect(page.locator(".conversation")).to_contain_text(re.compile(f"running.*{shown:,} of 2,048"))
        assert shown == pytest.approx(answer.result().json()["usage"]["prompt_tokens"], rel=0.1)


def test_a_visit_to_the_metrics_keeps_the_key(page, proxy):
    assert (
        page.request.get(f"{proxy.url}/elbowroom/", headers={"accept": "text/html"}).text().count("password")
    )
    visit(page, proxy)
    page.get_by_role("link", name="Metrics").click()
    expect(page.locator("body")).to_contain_text("elbowroom_running_requests")
    page.evaluate(
        "fetch(location.origin + '/favicon.ico').then(icon => icon.status)"
    )  # as a browser with a window does
    assert page.goto(f"{proxy.url}/elbowroom/").ok
    expect(page.get_by_role("status")).to_have_text("Live")


def test_keys_and_touch_reach_a_turn_and_a_refresh_disturbs_nothing(page, proxy):
    sizes = [ask(proxy, history(steps), "reached").json()["usage"]["prompt_tokens"] for steps in (1, 2, 16)]
    visit(page, proxy)
    row = row_of(page, "reached")
    chart, readout, summary = (
        row.get_by_role("slider"),
        row.locator(".readout"),
        row.locator(".details > summary"),
    )

    chart.tap(position={"x": 2, "y": 50})
    expect(readout).to_be_visible()
    expect(readout).to_contain_text(f"Turn 1: {sizes[0]:,} tokens")
    page.keyboard.press("ArrowRight")
    expect(readout).to_contain_text(f"Turn 2: {sizes[1]:,} tokens")
    assert readout.bounding_box()["y"] + readout.bounding_box()["height"] <= summary.bounding_box()["y"]
    page.keyboard.press("Escape")
    expect(readout).to_be_hidden()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(row.locator(".map")).to_be_visible()
    row.locator(".who bdi").first.evaluate("name => getSelection().selectAllChildren(name)")

    ask(proxy, history(32), "reached").raise_for_status()
    expect(row).to_contain_text("4 turns, 2 cuts")
    expect(summary).to_be_focused()
    expect(row.locator(".map")).to_have_count(2)
    assert page.evaluate("getSelection().toString()") == "coder"
    page.get_by_role("link", name="Terms").tap()
    expect(page.get_by_text("kept free for the reply")).to_be_visible()


def test_it_draws_a_prefills_progress(page, proxy):
    """The build that the tests run has no progress in its slots."""
    ask(proxy, history(1), tools=TOOLS).raise_for_status()
    found = status(proxy)
    request = {
        "phase": "sent",
        "seconds": 3,
        "waited": 0,
        "prefill": {"total": 8000, "read": 2000, "cached": 500},
    }
    found["conversations"] = [found["conversations"][0] | {"state": "running", "request": request}]
    page.route("**/status.json", lambda route: route.fulfill(json=found))
    visit(page, proxy)
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "25")
    expect(page.locator(".prefill")).to_contain_text("2,000 of about 8,000 tokens")


def test_it_draws_a_flags_advice(page, proxy):
    found = status(proxy)
    found["upstreams"][0]["servers"][0]["advice"] = [{"cause": "sleep", "text": "Raise a flag."}]
    page.route("**/status.json", lambda route: route.fulfill(json=found))
    visit(page, proxy)
    expect(page.locator(".server .notice")).to_have_text("Raise a flag.")
