"""Real launchers and daemons, with stand-ins for the agent and llama-server."""

import os
import re
import signal
from pathlib import Path

import httpx

from lab.processes import elbowroom, free_port, running
from proxy.commands.run.protocol import PATH, DaemonState
from tests.support.desk import is_running, wait_for


def state_of(desk):
    answer = httpx.get(f"http://127.0.0.1:{desk.port}{PATH}", trust_env=False, verify=False)
    return DaemonState.model_validate_json(answer.content)


def test_a_run_from_start_to_end(desk):
    (desk.home / "proxy.py").write_text("raise SystemExit('the project of the user was imported')")
    options = ("--context-window", "16k", "--completion-reserve-tokens", "8192", "--llama-args", "--mlock")
    keys = {"ELBOWROOM_CLIENT_KEYS": "mini-swe-agent=its-key,other=another", "NO_PROXY": "intranet"}
    run = desk.start("--model", "~/my models/small.gguf", *options, "--", "--port", "a b", "--", **keys)

    agent = run.started()
    assert agent["arguments"] == ["--model", "openai/small.gguf", "--port", "a b", "--"]
    assert (agent["env"]["OPENAI_API_KEY"], agent["env"]["no_proxy"]) == ("its-key", "intranet,127.0.0.1")
    assert run.tell("ask") == f"I am {desk.llama_pid}."
    child = int(run.tell("spawn"))
    run.process.send_signal(signal.SIGUSR1)
    assert run.hear() == "got SIGUSR1"
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.hear() == "got SIGINT"
    assert run.tell("ask") == f"I am {desk.llama_pid}."

    assert run.end("exit 7\n") == 7
    assert not any(map(is_running, (agent["pid"], child, desk.llama_pid)))
    assert not any((desk.home / "tmp").iterdir())
    assert "completion_reserve_tokens is 8,192, but the reserve is 4,096" in run.said
    log = Path(run.said.partition("the log is ")[2].splitlines()[0])
    assert log.stat().st_mode & 0o777 == 0o600
    assert "--ctx-size 16384 --parallel 1 --slot-prompt-similarity 0.9 --jinja --mlock" in log.read_text()
    assert "its-key" not in log.read_text() + run.said


def test_two_agents_share_one_server_which_stops_with_the_last(desk):
    runs = [desk.start("--model", desk.model), desk.start("--model", "my models/../my models/small.gguf")]
    for run in runs:
        run.started()
    daemon, reply = state_of(desk).pid, f"I am {desk.llama_pid}."
    assert [run.tell("ask") for run in runs] == [reply, reply]
    founder, second = sorted(runs, key=lambda run: "sharing" in run.process.stderr.readline())

    (other_model := desk.home / "small.gguf").touch()
    refused = desk.start("--model", other_model)
    assert refused.end() == 2 and f"serves {desk.model}. Leave out --model" in refused.said

    assert founder.end("exit 0\n") == 0 and "keeps running for 1 other agent" in founder.said
    assert second.tell("ask") == reply
    own = Path(founder.said.partition("the whole report is ")[2].splitlines()[0]).read_text()
    assert len(set(re.findall(r"mini-swe-agent-\w+", own))) == 1
    assert re.findall(r": (\d+) turns? \(", founder.said) == ["1"]

    second.process.terminate()
    assert second.process.wait() == 128 + signal.SIGTERM
    assert not is_running(desk.llama_pid)
    wait_for(lambda: not is_running(daemon))


def test_a_server_that_dies_is_started_again_and_a_killed_launcher_leaves_nothing(desk):
    run = desk.start("--model", desk.model)
    agent, child, daemon, first = (
        run.started()["pid"],
        int(run.tell("spawn")),
        state_of(desk).pid,
        desk.llama_pid,
    )
    assert run.tell("ask") == f"I am {first}."

    os.kill(first, signal.SIGKILL)
    assert run.tell("ask") == f"I am {desk.llama_pid}." and desk.llama_pid != first

    os.killpg(run.process.pid, signal.SIGKILL)
    wait_for(lambda: not any(map(is_running, (agent, child, daemon, desk.llama_pid))))
    wait_for(lambda: not any((desk.home / "tmp").iterdir()))


def test_a_client_that_no_launcher_started_keeps_the_server_and_a_killed_host_does_not(desk):
    run = desk.start("--model", desk.model)
    run.started()
    daemon, url = state_of(desk).pid, f"http://127.0.0.1:{desk.port}/v1/chat/completions"
    body = {"model": "any", "messages": [{"role": "user", "content": "Hi"}]}
    try:
        assert httpx.post(url, json=body, trust_env=False, verify=False, timeout=30).status_code == 200
        assert run.end("exit 0\n") == 0 and f"`kill {daemon}` stops it" in run.said
        assert "it sent no request to the model" in run.said
        assert httpx.post(url, json=body, trust_env=False, verify=False, timeout=30).status_code == 200
    finally:
        os.kill(daemon, signal.SIGKILL)
    wait_for(lambda: not is_running(desk.llama_pid))


def test_a_server_that_fails_to_load_says_why(desk):
    desk.model.write_text("broken")
    run = desk.start("--model", desk.model)

    assert run.end() == 2
    assert "exited with code 1 before it was ready.\n  gguf_init: failed to read magic\n" in run.said
    assert "starting mini" not in run.said


def test_ctrl_c_during_the_load_stops_the_server(desk):
    desk.model.write_text("slow")
    run = desk.start("--model", desk.model)
    assert run.process.stderr.readline() == "elbowroom: loading small.gguf\n"
    wait_for(lambda: (written := desk.model.with_suffix(".pid")).exists() and written.read_text())

    os.killpg(run.process.pid, signal.SIGINT)

    assert run.end() == -signal.SIGINT and "Traceback" not in run.said
    assert not is_running(desk.llama_pid)


def test_a_proxy_that_serve_started_is_used_once_its_upstream_has_loaded_and_is_left_running(desk):
    desk.model.write_text("slow")
    port = str(free_port())
    llama = [desk.home / "bin/llama-server", "--model", desk.model, "--port", port, "--ctx-size", "8192"]
    with (
        running(llama, f"http://127.0.0.1:{port}/up"),
        elbowroom("--upstream", f"127.0.0.1:{port}", "--client-keys", "me=my-key") as served,
    ):
        desk.port = served.port
        keyless = desk.start()
        second = desk.start("--upstream", f"127.0.0.1:{port}", "--summarize", ELBOWROOM_KEY="my-key")
        said = [second.process.stderr.readline() for _ in range(3)]
        assert "not applied: summarize" in said[1] and "waiting for the upstream" in said[2]
        desk.model.write_text("")
        second.started()

        assert second.tell("ask") == f"I am {desk.llama_pid}."
        assert second.end("exit 0\n") == 0
        assert keyless.end() == 2 and "needs a client key" in keyless.said
        assert served.process.poll() is None and "agent=me/mini-swe-agent-" in served.log()
