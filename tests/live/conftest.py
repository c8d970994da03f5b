"""A scripted llama-server with a proxy in front of it, and a real Chromium for the status page."""

import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from lab.bench.replies.cases import WINDOW
from lab.puppet import puppet

BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
HURRY = "const wait = setTimeout; window.setTimeout = (then, ms) => wait(then, Math.min(ms, 100));"

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def server():
    with puppet(str, "qwen3_8", "-c", str(WINDOW), "-np", "1") as server:
        yield server


@pytest.fixture
async def proxy(server, serve):
    return await serve(upstream=server.url)


@pytest.fixture(scope="module")
def browser():
    if not (path := next(filter(None, map(shutil.which, BROWSERS)), None)):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("there is no Chromium on PATH")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=QUIET) as browser,
    ):
        yield browser


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_context(has_touch=True) as context:
        page = context.new_page()
        page.add_init_script(HURRY)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        yield page
    assert errors == []
