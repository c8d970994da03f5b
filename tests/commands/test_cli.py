import asyncio
import io
import json
import os
import socket
import subprocess
import sys

import pytest

from lab.processes import free_port
from proxy.commands.cli import main
from tests.agents import assistant, system, user, work


@pytest.fixture
def saved(tmp_path):
    messages = [system(), user("The task \x1b[2J\ud83d."), *work(30), *work(1, lines=2000, first=30)]
    (tmp_path / "request.json").write_text(
        json.dumps({"messages": messages, "max_tokens": 32000}), "utf-8-sig"
    )
    return str(tmp_path / "request.json")


def test_explain_shows_the_arithmetic_and_each_fate(saved, capsys):
    assert main(["explain", saved, "--window", "16k"]) == 0
    shown = capsys.readouterr().out
    assert "Trigger       12288  (16384 - 4096) x 1" in shown
    assert all(
        fate in shown for fate in (" whole ", " gone ", " shortened  newest ", "--- tool", "steps left out")
    )
    assert "\x1b" not in shown


def test_explain_prints_to_a_terminal_that_has_only_ascii(tmp_path, monkeypatch):
    (tmp_path / "request.json").write_text(json.dumps({"messages": [user("Café")]}))
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["explain", str(tmp_path / "request.json"), "--window", "4096"]) == 0
    terminal.seek(0)
    assert "Caf?" in terminal.read()


def test_explain_ends_quietly_when_nobody_reads_on(saved):
    closed, pipe = os.pipe()
    os.close(closed)
    command = [sys.executable, "-m", "proxy", "explain", saved, "--window", "16k"]
    ended = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    os.close(pipe)
    assert (ended.returncode, ended.stderr) == (1, b"")


async def test_explain_sends_images_as_a_proxy_that_has_just_started_does(tmp_path, capsys, serve, upstream):
    def image(number):
        return user([{"type": "image_url", "image_url": {"url": f"data:image/png;base64,{number}"}}])

    messages = [user("Look."), *(turn for n in range(8) for turn in (assistant("Next."), image(n)))]
    (saved := tmp_path / "images.json").write_text(json.dumps({"messages": messages}))
    await asyncio.to_thread(main, ["explain", str(saved), "--window", "4096", "--json"])
    upstream.as_llama(4096)
    await (await serve()).post("/v1/chat/completions", saved.read_bytes())
    assert json.loads(capsys.readouterr().out) == upstream.asked[0].json


def test_explain_prints_the_request_that_would_be_sent(saved, capsys):
    assert main(["explain", saved, "--window", "16384", "--json"]) == 0
    sent = json.loads(capsys.readouterr().out)
    assert len(sent["messages"]) < 20
    assert 4096 <= sent["max_tokens"] < 16384


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (
            ["serve", "--context-windw", "1"],
            "--context-windw: no such setting; did you mean --context-window?",
        ),
        (["explain", "a.json", "--context-window", "16k"], "--context-window: this command has no such"),
        (["doctor", "--mend-replies", "false"], "false: unexpected word"),
        (["explain", "missing", "--turn", "3"], "missing: No such file"),
        (["serve", "--port", "http"], "port: should be a valid integer"),
        (["serve", "--config", "missing.toml"], "config: cannot read missing.toml"),
        (["explain", "missing.json", "--window", "4096"], "missing.json: No such file"),
        (["explain", __file__, "--window", "4096"], "is not valid JSON"),
    ],
)
def test_a_mistake_stops_the_command_with_one_line(argv, message, capsys):
    assert main(argv) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_doctor_finds_a_recording_folder_that_cannot_be_made(capsys):
    upstream = f"http://127.0.0.1:{free_port()}"
    assert main(["doctor", "--upstream", upstream, "--record", f"{__file__}/turns"]) == 1
    assert "can't record in" in capsys.readouterr().out


def test_a_port_that_is_taken_is_named(capsys, monkeypatch):
    monkeypatch.setattr("proxy.status.logs.configure", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", "--port", str(taken.getsockname()[1])]) == 2
    assert "Address already in use" in capsys.readouterr().err
