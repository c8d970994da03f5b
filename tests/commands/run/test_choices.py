"""What a run makes of the words that a user types, before it starts anything."""

import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from proxy.commands.cli import main
from proxy.commands.connect.clients import AGENTS
from proxy.commands.connect.endpoint import ConnectError, Endpoint
from proxy.commands.connect.models import ListedModel
from proxy.commands.run import discovery
from proxy.commands.run.daemon_users import DaemonUsers
from proxy.commands.run.model import Model, llama_command
from proxy.commands.run.protocol import LINGER_MINUTES, DaemonState
from proxy.settings import Settings

AT = Endpoint("http://127.0.0.1:1/run/a-1", "sk-secret", (ListedModel("org/m:Q4", 16384, False, False),))


@pytest.fixture(autouse=True)
def at_the_desk(desk, monkeypatch):
    for name, value in desk.env.items():
        monkeypatch.setenv(name, value)
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "OPENCODE_CONFIG_CONTENT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(desk.home / "no policy"))
    monkeypatch.chdir(desk.home)


@pytest.fixture
def stranger():
    """Another program's port, and the keys that it was sent."""
    keys = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            keys.append(self.headers["authorization"])
            self.send_error(401)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,)).start()
        yield server.server_port, keys
        server.shutdown()


@pytest.mark.parametrize(
    ("typed", "flags"),
    [
        ("unsloth/Qwen3.5-4B-GGUF", "--hf-repo unsloth/Qwen3.5-4B-GGUF"),
        ("unsloth/Qwen3-GGUF:UD-Q4_K_XL", "--hf-repo unsloth/Qwen3-GGUF:UD-Q4_K_XL"),
        ("hf.co/org/repo:Q8_0", "--hf-repo org/repo:Q8_0"),
        ("https://huggingface.co/org/repo/tree/main", "--hf-repo org/repo"),
        ("https://huggingface.co/org/repo/blob/main/q4/m.gguf", "--hf-repo org/repo --hf-file q4/m.gguf"),
        *(
            (typed, None)
            for typed in ("models/typo.gguf", "./a/b", "~/a", "~nobody/m", "qwen3:8b", "x" * 300)
        ),
    ],
)
def test_what_is_no_file_may_be_a_name_on_hugging_face(typed, flags):
    model = Model.named(typed)
    assert (model and " ".join(model.flags)) == flags


def test_a_link_is_the_same_model_and_keeps_its_own_name(desk):
    (desk.home / "part-1.gguf").symlink_to(desk.model)
    linked = Model.named("part-1.gguf")
    assert linked == Model.named("~/my models/small.gguf")
    assert linked.flags == ("--model", f"{desk.home}/part-1.gguf")


def test_the_users_own_flags_and_variables_replace_the_recommended_ones(desk, monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_CTX_SIZE", "4096")
    command = llama_command(Model.named("org/repo"), None, "-np 2 --mmproj '~/my models/eyes.gguf'", 1)
    assert not {"--ctx-size", "--parallel"} & set(command)
    assert command[-4:] == ("-np", "2", "--mmproj", f"{desk.home}/my models/eyes.gguf")


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--model", "typo.gguf"], "typo.gguf is not a file, or a Hugging Face name"),
        (["--model", "my models"], "my models is not a file"),
        (["--model", "a/b", "--llama-args", "--port 1"], "--port is set by Elbowroom"),
        (["--model", "a/b", "--llama-args", "-c 8192", "--context-window", "8k"], "leave one of them out"),
        (["--model", "a/b", "--llama-args", "'"], "no closing quotation"),
        (["--model", "a/b", "--client-keys", "a=1,b=2"], "give the one that this agent is to use"),
        (["--yolo"], "the agent's own arguments go after --"),
    ],
)
def test_a_mistake_is_named_in_one_line(desk, capsys, words, expected):
    assert main(desk.words(*words)) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line


@pytest.mark.parametrize(
    ("program", "advice"), [("mini", "uv tool install mini-swe-agent"), ("llama-server", "brew install")]
)
def test_a_missing_program_comes_with_the_way_to_get_it(desk, capsys, monkeypatch, program, advice):
    monkeypatch.setenv("PATH", f"{desk.home}/bin")
    (desk.home / "bin" / program).unlink()
    assert main(desk.words("--model", desk.model)) == 2
    assert advice in capsys.readouterr().err


def test_a_library_cannot_be_run(capsys):
    assert main(["run", "openai-agents"]) == 2
    assert "elbowroom connect openai-agents" in capsys.readouterr().err


def test_a_port_that_the_user_chose_must_be_free_and_its_owner_gets_no_key(desk, stranger, capsys):
    desk.port, keys = stranger
    assert main(desk.words("--model", desk.model, "--key", "sk-secret")) == 2
    assert f"another program is using port {desk.port}" in capsys.readouterr().err
    assert set(keys) == {None}


def test_a_busy_default_port_is_passed_over(desk, stranger, monkeypatch):
    monkeypatch.setattr(discovery, "_ports", lambda _: [stranger[0], desk.port])
    with discovery.find(discovery.ProxyNeeds(Settings(), None, "org/repo")) as listener:
        assert isinstance(listener, socket.socket) and listener.getsockname()[1] == desk.port


async def test_a_guest_counts_while_its_request_runs_and_for_a_while_after(desk):
    now, seen = [0.0], []
    users = DaemonUsers(DaemonState(log=desk.home, option_digests={}), lambda: now[0])

    async def slow_reply(*_):
        now[0] += 1e6
        seen.append(users.are_gone)

    for method, run in (("GET", None), ("POST", "pi-1"), ("POST", None)):
        await users.middleware(slow_reply)({"method": method, "path": "/v1/x", "run": run}, None, None)
    assert seen == [True, True, False] and not users.are_gone
    now[0] += 60 * LINGER_MINUTES
    assert users.are_gone


def launch_of(name, folder):
    return AGENTS[name].launch(AGENTS[name].recipe(AT), AT, folder)


@pytest.mark.parametrize("name", AGENTS)
def test_an_agent_gets_the_url_and_model_in_its_own_folder_and_no_key_in_its_arguments(desk, name):
    launch = launch_of(name, desk.home / "tmp")
    told = " ".join([*launch.with_arguments([]), *launch.variables.values(), *launch.files.values()])
    assert AT.root in told and AT.model in told and AT.key in told
    assert AT.key not in " ".join(launch.with_arguments([]))
    assert all(path.parent == desk.home / "tmp" for path in launch.files)


@pytest.mark.parametrize("theirs", [["--model", "x"], ["-m", "x"], ["--model=x"]])
def test_qwen_code_does_not_get_an_option_twice(desk, theirs):
    arguments = launch_of("qwen-code", desk.home).with_arguments(theirs)
    assert arguments == ["--auth-type", "openai", "--openai-base-url", AT.base_url, *theirs]


def test_opencode_keeps_what_the_user_has_in_its_variable(desk, monkeypatch):
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"theme": "mine", "model": "a/b", "provider": {"a": {}}}')
    config = json.loads(launch_of("opencode", desk.home).variables["OPENCODE_CONFIG_CONTENT"])
    assert (config["theme"], config["model"]) == ("mine", "elbowroom/org/m:Q4")
    assert list(config["provider"]) == ["a", "elbowroom"] and "enabled_providers" not in config

    (desk.home / "opencode.jsonc").write_text('{"enabled_providers": ["a"]} // only this one')
    config = json.loads(launch_of("opencode", desk.home).variables["OPENCODE_CONFIG_CONTENT"])
    assert "elbowroom" in config["enabled_providers"]


def test_the_policy_of_an_administrator_is_not_replaced(desk, monkeypatch):
    monkeypatch.setenv("HERMES_MANAGED_DIR", str(desk.home))
    with pytest.raises(ConnectError, match="is managed by"):
        launch_of("hermes-agent", desk.home / "tmp")
