"""`connect` against a small model list, with its output run by a real shell."""

import json
import os
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest
import yaml

from lab.processes import free_port
from proxy.commands.connect import CLIENTS, ConnectError, connect

AWKWARD_MODELS = ["org/Qwen3:Q4_K_M", "1.10", 'it\'s "$(touch made)" `touch made` \\n # é 🙂 $HOME']
AWKWARD_KEY = "!k'e\"y $(touch made) \\ #"
FILES = {
    "codex": ".codex/elbowroom.config.toml",
    "pi": ".pi/agent/extensions/elbowroom.js",
    "hermes-agent": ".hermes/profiles/elbowroom/config.yaml",
    "cline": ".cline/elbowroom.json",
    "continue": ".continue/assistants/elbowroom.yaml",
}


@dataclass
class Proxy:
    url: str = ""
    key: str | None = None
    status: int = 200
    body: bytes = b""

    def lists(self, *models: object) -> None:
        self.body = json.dumps({"object": "list", "data": models}).encode()


@pytest.fixture
def proxy() -> Iterator[Proxy]:
    state = Proxy()
    state.lists({"id": "small", "context_length": 32768}, {"id": "large", "context_length": 131072})

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            allowed = state.key is None or self.headers["Authorization"] == f"Bearer {state.key}"
            self.send_response(404 if self.path != "/v1/models" else state.status if allowed else 401)
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.005,)).start()
        yield state
        server.shutdown()


def apply(script: str, home: Path, **env: str) -> dict[str, str]:
    """Run `script` as `eval` would, and return the variables that a client then starts with."""
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    result = subprocess.run(
        ["sh", "-ec", 'eval "$1"; "$2" -Sc "$3"', "sh", script, sys.executable, show],
        env={"HOME": str(home), "PATH": os.defpath, **env},
        cwd=home,
        capture_output=True,
        check=True,
    )
    return dict(json.loads(result.stdout))


def as_read_by(client: str, env: dict[str, str], home: Path) -> tuple[str, str, str]:
    """The base URL, the key and the model, from where that client looks for them."""
    text = (home / FILES[client]).read_text() if client in FILES else ""
    match client:
        case "aider":
            model = env["AIDER_MODEL"].removeprefix("openai/")
            return env["AIDER_OPENAI_API_BASE"], env["AIDER_OPENAI_API_KEY"], model
        case "opencode":
            config = json.loads(env["OPENCODE_CONFIG_CONTENT"])
            name, _, model = config["model"].partition("/")
            provider = config["provider"][name]
            assert model in provider["models"]
            return provider["options"]["baseURL"], provider["options"]["apiKey"], model
        case "codex":
            config = tomllib.loads(text)
            provider = config["model_providers"][config["model_provider"]]
            return provider["base_url"], env[provider["env_key"]], config["model"]
        case "pi":
            provider = json.loads(text[text.index("{") : text.rindex("}") + 1])
            return provider["baseUrl"], env[provider["apiKey"].lstrip("$")], provider["models"][0]["id"]
        case "hermes-agent":
            section = yaml.safe_load(text)["model"]
            return section["base_url"], env[section["api_key"].strip("${}")], section["default"]
        case "claude-code":
            return env["ANTHROPIC_BASE_URL"] + "/v1", env["ANTHROPIC_AUTH_TOKEN"], env["ANTHROPIC_MODEL"]
        case "cline":
            config = json.loads(Path(env["CLINE_PROVIDER_SETTINGS_PATH"]).read_text())
            settings = config["providers"][config["lastUsedProvider"]]["settings"]
            return settings["baseUrl"], env["OPENAI_API_KEY"], settings["model"]
        case "continue":
            first = yaml.safe_load(text)["models"][0]
            return (
                first["apiBase"],
                env[first["apiKey"].strip("${ }").removeprefix("secrets.")],
                first["model"],
            )
        case "open-webui":
            return env["OPENAI_API_BASE_URL"], env["OPENAI_API_KEY"], env["DEFAULT_MODELS"]
        case "mini-swe-agent":
            model = env["MSWEA_MODEL_NAME"].removeprefix("openai/")
        case "openai-agents":
            model = env["OPENAI_DEFAULT_MODEL"]
        case _:
            model = env["OPENAI_MODEL"]
    return env["OPENAI_BASE_URL"], env["OPENAI_API_KEY"], model


@pytest.mark.parametrize("model", AWKWARD_MODELS)
@pytest.mark.parametrize("client", CLIENTS)
def test_the_url_key_and_model_arrive_as_text(proxy: Proxy, tmp_path: Path, client: str, model: str) -> None:
    proxy.key = AWKWARD_KEY
    proxy.lists({"id": model})

    env = apply(connect(client, proxy.url, key=AWKWARD_KEY, model=None), tmp_path)

    assert as_read_by(client, env, tmp_path) == (f"{proxy.url}/v1", AWKWARD_KEY, model)
    written = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert written == ([tmp_path / FILES[client]] if client in FILES else [])


@pytest.mark.parametrize("client", FILES)
def test_a_file_holds_no_key_and_is_never_overwritten(proxy: Proxy, tmp_path: Path, client: str) -> None:
    script = connect(client, proxy.url, key="sk-secret", model=None)
    apply(script, tmp_path)
    file = tmp_path / FILES[client]
    assert "sk-secret" not in file.read_text()

    file.write_text("the user's own")
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        apply(script, tmp_path)
    assert file.name in refusal.value.stderr.decode()
    assert file.read_text() == "the user's own"


def test_a_file_goes_to_the_folder_that_the_user_chose(proxy: Proxy, tmp_path: Path) -> None:
    apply(connect("codex", proxy.url, key=None, model=None), tmp_path, CODEX_HOME=f"{tmp_path}/my codex")
    assert (tmp_path / "my codex" / "elbowroom.config.toml").exists()


@pytest.mark.parametrize("client", CLIENTS)
def test_comments_are_safe_in_a_shell_that_runs_them(proxy: Proxy, client: str) -> None:
    proxy.lists({"id": "Capital"}, {"id": "other"})
    lines = connect(client, proxy.url, key=None, model=None).splitlines()
    assert not set("".join(line for line in lines if line.startswith("#"))) & set("'\"`$;&|<>()")


def test_the_first_model_is_the_default(proxy: Proxy) -> None:
    assert "OPENAI_MODEL=small" in connect("openai", proxy.url, key=None, model=None)
    assert "OPENAI_MODEL=large" in connect("openai", proxy.url, key=None, model="large")


@pytest.mark.parametrize(
    "worse",
    [
        {"id": "down", "status": {"value": "unavailable"}},
        {"id": "gone", "lifecycle": "retired"},
        {"id": "going", "lifecycle": "deprecated"},
        {"id": "nomic", "status": {"value": "loaded"}, "architecture": {"output_modalities": ["embeddings"]}},
        {"id": "text-embedding-3-small"},
        {"id": "${HOME}"},
    ],
    ids=lambda entry: entry["id"],
)
def test_the_default_is_a_model_that_can_answer(proxy: Proxy, worse: object) -> None:
    proxy.lists(worse, {"id": "resting", "status": {"value": "unloaded"}})
    assert "OPENAI_MODEL=resting" in connect("openai", proxy.url, key=None, model=None)


def test_a_loaded_model_comes_before_the_first(proxy: Proxy) -> None:
    proxy.lists({"id": "first"}, {"id": "loaded", "status": {"value": "loaded"}})
    assert "OPENAI_MODEL=loaded" in connect("openai", proxy.url, key=None, model=None)


@pytest.mark.parametrize("client", ["opencode", "pi", "continue"])
def test_every_model_is_offered_with_images_unless_it_takes_none(
    proxy: Proxy, tmp_path: Path, client: str
) -> None:
    proxy.lists(
        {"id": "blind", "architecture": {"input_modalities": ["text"]}},
        {"id": "sighted", "architecture": {"input_modalities": ["text", "image"]}},
        {"id": "unsaid"},
        {"id": "{file:notes}"},
    )
    env = apply(connect(client, proxy.url, key=None, model=None), tmp_path)

    text = (tmp_path / FILES[client]).read_text() if client in FILES else env["OPENCODE_CONFIG_CONTENT"]
    if client == "continue":
        offered = {m["model"]: "image_input" in m["capabilities"] for m in yaml.safe_load(text)["models"]}
    elif client == "pi":
        models = json.loads(text[text.index("{") : text.rindex("}") + 1])["models"]
        offered = {model["id"]: "image" in model["input"] for model in models}
    else:
        models = json.loads(text)["provider"]["elbowroom"]["models"]
        offered = {name: "image" in model["modalities"]["input"] for name, model in models.items()}
    assert offered == {"blind": False, "sighted": True, "unsaid": True}


def test_a_very_long_list_leaves_the_shell_able_to_start_programs(proxy: Proxy, tmp_path: Path) -> None:
    proxy.lists(*({"id": f"some-vendor/a-model-with-a-long-name-{number}"} for number in range(3000)))
    last = "some-vendor/a-model-with-a-long-name-2999"
    env = apply(connect("opencode", proxy.url, key=None, model=last), tmp_path)
    assert as_read_by("opencode", env, tmp_path)[2] == last


def test_hermes_is_told_a_window_on_which_it_starts(proxy: Proxy) -> None:
    assert "context_length: 262144" in connect("hermes-agent", proxy.url, key=None, model="small")
    assert "context_length: 131072" in connect("hermes-agent", proxy.url, key=None, model="large")


@pytest.mark.parametrize("form", ["{}/", "{}/v1", " {}/v1/ "])
def test_everyday_forms_of_the_url(proxy: Proxy, form: str) -> None:
    expected = connect("pi", proxy.url, key=None, model=None)
    for url in (proxy.url, proxy.url.removeprefix("http://")):
        assert connect("pi", form.format(url), key=None, model=None) == expected


@pytest.mark.parametrize("name", ["claude", "Claude Code", "claude_code"])
def test_everyday_names_of_a_client(proxy: Proxy, name: str) -> None:
    assert "ANTHROPIC_BASE_URL" in connect(name, proxy.url, key=None, model=None)


def test_a_web_proxy_is_not_used_for_loopback(proxy: Proxy, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    assert connect("openai", proxy.url, key=None, model=None)


def reason(url: str, client: str = "pi", key: str | None = None, model: str | None = None) -> str:
    with pytest.raises(ConnectError) as error:
        connect(client, url, key=key, model=model)
    assert "\n" not in str(error.value)
    return str(error.value)


def test_an_unknown_client_or_model_gets_the_choices(proxy: Proxy) -> None:
    assert ", ".join(CLIENTS) in reason(proxy.url, client="emacs")
    assert "'small', 'large'" in reason(proxy.url, model="medium")


def test_a_proxy_that_is_not_running() -> None:
    assert "elbowroom serve" in reason(f"http://127.0.0.1:{free_port()}")


@pytest.mark.parametrize("url", ["", "ftp://127.0.0.1", "http://127.0.0.1:port", "http://[::1"])
def test_a_malformed_url(url: str) -> None:
    assert "is not a URL" in reason(url)


def test_a_key_that_is_missing_or_wrong_is_not_echoed(proxy: Proxy) -> None:
    proxy.key = "right"
    assert "needs a key" in reason(proxy.url)
    assert "refused the key" in reason(proxy.url, key="sk-wrong")
    for key in ("sk-wrong", "sk-wrong\nline", "sk-wrong-é"):
        assert "sk-wrong" not in reason(proxy.url, key=key)


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (503, b"", "upstream is not ready"),
        (404, b"", "answered 404"),
        (200, b"<html>", "JSON"),
        (200, b"[]", "lists no models"),
        (200, b'{"data": [7, {"id": null}]}', "lists no models"),
    ],
)
def test_an_answer_that_is_no_model_list(proxy: Proxy, status: int, body: bytes, expected: str) -> None:
    proxy.status, proxy.body = status, body
    assert expected in reason(proxy.url)


@pytest.mark.parametrize("model", ["a\nEOF\ntouch made", "\x1b[2J", "\ud83d", "${HOME}", "{file:notes}"])
def test_a_model_name_that_cannot_stay_text_is_refused(proxy: Proxy, model: str) -> None:
    proxy.lists({"id": model})
    assert "as text" in reason(proxy.url)
