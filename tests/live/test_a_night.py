"""A night's run on two real llama-servers and a fallback, as the page, report and recording tell it."""

import json
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import httpx
import pytest
from playwright.sync_api import expect

from lab.processes import elbowroom, free_port
from lab.puppet import puppet
from tests.agents import result, system, user
from tests.live.browsing import DIRECT, opened, row_of

KEYS = {"ann": "anns-secret", "bob": "bobs-secret"}
PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": PATH}}]
CALL = "<tool_call>\n<function=read>\n<parameter=path>\n{}\n</parameter>\n</function>\n</tool_call>"
CONFIG = """
client_keys = {{ ann = "anns-secret", bob = "bobs-secret" }}
record = {folder}
fallback_after = 0
[routes.local]
upstream = ["http://127.0.0.1:{first}", "http://127.0.0.1:{second}"]
models = ["*"]
fallback = "cloud"
fallback_model = "big"
[routes.cloud]
upstream = "http://127.0.0.1:{cloud}"
"""


def script(prompt):
    """The latest result says what the model does next."""
    wish = (re.findall(r"NEXT ([\w./]+)", prompt) or ["done"])[-1]
    return {"done": "Good.\n</think>\n\nIt is done.", "nothing": ""}.get(
        wish, f"Next.\n</think>\n\n{CALL.format(wish)}"
    )


@dataclass
class Night:
    ports: dict
    proxy: object = None
    servers: dict = field(default_factory=dict)
    stacks: dict = field(default_factory=dict)

    def start(self, name, window=4096):
        self.stacks[name] = stack = ExitStack()
        flags = ("-c", str(window), "-np", "1")
        self.servers[name] = stack.enter_context(puppet(script, "qwen3_8", *flags, port=self.ports[name]))

    def stop(self, name):
        self.stacks.pop(name).close()

    def host(self, name):
        return f"127.0.0.1:{self.ports[name]}"

    def post(self, path, body, key="ann"):
        headers = {"x-api-key": KEYS[key]}
        return httpx.post(self.proxy.url + path, json=body, headers=headers, timeout=60, **DIRECT)

    def visit(self, page, key="ann"):
        page.goto(f"http://anyone:{KEYS[key]}@127.0.0.1:{self.proxy.port}/elbowroom/")
        expect(page.get_by_role("status")).not_to_have_text("Connecting")

    def report(self):
        return command("report", "--url", self.proxy.url, "--key", KEYS["bob"])


@dataclass
class Agent:
    night: Night
    model: str
    key: str = "ann"
    has_clock: bool = False
    steps: list = field(default_factory=list)

    def turn(self, wish):
        """Give the last call its result, which makes the model do `wish` next."""
        clock = f"The time is 03:{len(self.steps):02}.\n" * self.has_clock
        task = user(
            f"{clock}The aardvark has to read the files of {self.model}, one by one. NEXT src/file0.py"
        )
        if calls := self.steps and self.steps[-1].get("tool_calls"):
            path = json.loads(calls[0]["function"]["arguments"])["path"]
            lines = "".join(f"line {number} of {path}\n" for number in range(30))
            self.steps.append(result(calls[0]["id"], f"{lines}NEXT {wish}"))
        body = {"model": self.model, "messages": [system(), task, *self.steps], "tools": TOOLS}
        answer = self.night.post("/v1/chat/completions", body, self.key).raise_for_status()
        self.steps.append(answer.json()["choices"][0]["message"])

    def reads(self, files):
        for number in range(files):
            self.turn(f"src/file{number}.py")


def command(*args):
    return subprocess.run(
        [sys.executable, "-m", "proxy", *args], capture_output=True, text=True, check=True
    ).stdout


@contextmanager
def a_night(folder):
    night = Night({name: free_port() for name in ("first", "second", "cloud")})
    (config := folder / "routes.toml").write_text(
        CONFIG.format(folder=json.dumps(f"{folder}/record"), **night.ports)
    )
    try:
        for name in night.ports:
            night.start(name)
        with elbowroom("--config", str(config)) as night.proxy:
            yield night
    finally:
        for name in list(night.stacks):
            night.stop(name)


@pytest.fixture
def night(browser, tmp_path):
    with a_night(tmp_path) as night:
        yield night


def test_a_move_a_fallback_and_a_larger_window_all_show(page, night):
    agent, row = Agent(night, "mover"), page.locator(".conversation")
    night.visit(page)
    agent.reads(2)
    expect(row.locator(".who")).to_contain_text(f"mover on local{night.host('first')}")
    night.stop("first")
    agent.turn("a.py")
    expect(row.locator(".who")).to_contain_text(f"mover on local{night.host('second')}")
    night.stop("second")
    agent.turn("b.py")
    expect(row.locator(".who")).to_contain_text(f"big on cloud, the fallback{night.host('cloud')}")

    night.start("first", window=8192)
    expect(page.locator(".server", has_text=night.host("first"))).to_contain_text("8,192discovered")
    agent.turn("done")
    expect(row).to_contain_text(re.compile("mover on local.*of 8,192 tokens.*Ended with the model's answer"))
    expect(page.locator("#day")).to_contain_text("The fallback cloud answered, with big")
    expect(page.locator("#day")).to_contain_text(f"{night.host('first')} was down")
    expect(opened(row).locator(".happened")).to_contain_text(
        f"Moved from http://{night.host('first')} to http://{night.host('second')}."
    )
    assert f"{night.host('second')} is down" in night.report().partition("\n\n")[0]


def test_the_morning_shows_who_stopped_and_what_the_model_got(page, night):
    stopper, finisher = Agent(night, "stopper"), Agent(night, "finisher", "bob")
    stopper.reads(16)
    stopper.turn("nothing")
    last_prompt = night.servers["first"].prompts[-3]
    finisher.reads(2)
    finisher.turn("done")
    page.set_viewport_size({"width": 340, "height": 700})
    night.visit(page)
    expect(page.locator("#troubles li")).to_have_text(
        [re.compile(r"\d\d.*ann #1 Stopped after three empty replies")]
    )
    assert re.match(
        r"Trouble.*\n  .*\d\d:\d\d  ann #1: Stopped after three empty replies.\n\n", night.report()
    )
    row = opened(row_of(page, "stopper"))
    expect(row.locator(".happened")).to_contain_text("Cut from")
    assert "aardvark" not in page.content()

    row.locator(".happened li", has_text="empty replies").get_by_role("button", name="turn 17").click()
    for title in ("The prompt, in", "What stayed and what went"):
        row.get_by_text(title).click()
    got = re.findall(r"line 7 of (\S+)", last_prompt)
    expect(row.locator(".files .whole > span")).to_have_text(got)
    expect(row.locator(".files .gone").first).to_contain_text("src/file")
    assert re.findall(r"line 7 of (\S+)", row.locator(".prompt").inner_text()) == got
    explained = command(*shlex.split(row.locator(".got code").inner_text())[1:])
    assert re.findall(r"line 7 of (\S+)", explained.partition("What the model got")[2]) == got
    lines = "cells => cells.map(cell => { const text = new Range(); text.selectNodeContents(cell); return text.getClientRects().length })"  # noqa: E501
    assert set(row.locator("td.word").evaluate_all(lines)) == {1}
    assert page.evaluate("document.documentElement.scrollWidth") <= 340

    row.get_by_label("Turn").last.fill("1")
    page.keyboard.press("Enter")
    expect(row.locator(".prompt")).not_to_contain_text("line 7")
    row.get_by_role("button", name="Later").click()
    expect(row.locator(".files li")).to_have_text(["src/file0.py whole"])
    theirs = opened(row_of(page, "finisher"))
    theirs.get_by_text("The prompt and the reply of any turn").click()
    expect(theirs.locator(".got")).to_contain_text("Only the key that made this conversation")


def test_a_clock_in_the_first_message_is_one_conversation_with_a_cause_and_a_cure(page, night):
    Agent(night, "timed", has_clock=True).reads(7)
    night.visit(page)
    row = opened(page.locator(".conversation"))
    expect(row).to_contain_text("7 turns")
    expect(row.locator(".misses")).to_contain_text("The client changed or removed message 2.")
    expect(row.locator("> .notice")).to_contain_text("The agent keeps changing message 2")
    row.get_by_text("The prompt and the reply of any turn").click()
    expect(row.locator(".got pre")).to_have_text("- The time is 03:09.\n+ The time is 03:11.")
    assert night.proxy.log().count("The agent keeps changing") == 1


def test_with_no_keys_the_page_shows_text_once_its_link_has_the_secret(page, tmp_path):
    with (
        puppet(script, "qwen3_8", "-c", "4096") as server,
        elbowroom("--upstream", server.url, "--record", str(tmp_path)) as proxy,
    ):
        Agent(Night({}, proxy), "keyless").turn("done")
        page.goto(f"{proxy.url}/elbowroom/")
        row = opened(page.locator(".conversation"))
        row.get_by_text("The prompt and the reply of any turn").click()
        expect(row.locator(".got")).to_contain_text("Recorded text is private")

        secret = (tmp_path / "page-secret").read_text().strip()
        page.goto(f"{proxy.url}/elbowroom/#secret={secret}")
        row.get_by_text("The prompt, in").click()
        expect(row.locator(".prompt")).to_contain_text("aardvark")
        assert secret not in page.url + proxy.log() and "page-secret" in proxy.log()
