"""The status page in a real Chromium, showing real traffic to a llama-server."""

import os
import shutil

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from lab.llama import llama_server
from lab.processes import elbowroom, free_port

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TEXT = "The aardvark reads one more file and finds nothing in it. "
MARKUP = "<img src=x onerror=document.title='run'><b>" + "w" * 30
KEY = "client-secret"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no Chromium on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=QUIET) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def upstream(browser):
    with llama_server("noise", "qwen2_5", "-c", "2048", "-np", "1") as server:
        yield server.url


@pytest.fixture(scope="module")
def proxy(upstream):
    with elbowroom("--upstream", upstream, "--client-keys", f"coder={KEY}") as proxy:
        yield proxy


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield page
    assert errors == []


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
    expect(row).to_contain_text(f"12 turns, {compactions} compaction")
    expect(row.get_by_role("heading")).to_contain_text("coder")
    expect(row).to_contain_text(f"{prompts[-1]:,} of 2,048 tokens")
    assert row.locator(".chart .compaction").count() == compactions > 0
    assert int(row.locator(".hits b").inner_text()[:-1]) == pytest.approx(
        100 * cached / sum(prompts), abs=0.5
    )
    whole, fixed, history = row.locator(".bar, .bar .fixed, .bar .history").evaluate_all(
        "parts => parts.map(part => part.getBoundingClientRect().width)"
    )
    assert (fixed + history) / whole == pytest.approx(prompts[-1] / 2048, abs=0.01)
    expect(page.locator(".model", has_text="followed")).to_contain_text("2,048discovered")
    assert "aardvark" not in page.content() and KEY not in page.content()


def test_a_name_stays_text_and_fits_a_phone(page, proxy):
    converse(proxy, 1, model=MARKUP)
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, proxy)
    expect(page.get_by_text(MARKUP, exact=True)).to_have_count(2)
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
