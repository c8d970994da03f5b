"""`elbowroom doctor` against real llama-servers, and a stand-in for a cloud provider."""

import os
from dataclasses import dataclass

import httpx
import pytest

from lab.llama import llama_server, model_path, server_binary, tokenizer_path
from lab.processes import elbowroom, free_port, running
from proxy.commands.cli import main
from tests.status.provider import Provider, serving

KEY = "sk-right-secret"
CATALOGUE = [
    {"id": "acme/large", "context_length": 200000, "supported_parameters": ["tools"]},
    {"id": "acme/small", "context_length": 128000, "supported_parameters": ["seed"]},
    {"id": "other/tiny", "context_length": 2048},
]


@dataclass
class Report:
    code: int
    text: str
    """On one line, since where it wraps is of no account."""

    def __contains__(self, words):
        return words in self.text


@pytest.fixture
def doctor(capsys, monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.upper().startswith("ELBOWROOM_")]:
        monkeypatch.delenv(name)

    def run(*flags, config=""):
        (tmp_path / "settings.toml").write_text(config)
        code = main(
            ["doctor", "--config", str(tmp_path / "settings.toml"), "--port", str(free_port()), *flags]
        )
        output = "".join(capsys.readouterr())
        assert "secret" not in output
        return Report(code, " ".join(output.split()))

    return run


@pytest.fixture(scope="module")
def locked():
    """Four slots of 16384 tokens, behind a key."""
    with llama_server("noise", "qwen2_5", "-c", "65536", "-np", "4", "--api-key", KEY, "--metrics") as server:
        yield server.url


@pytest.fixture
def cloud():
    with serving(Provider(KEY, CATALOGUE)) as provider:
        yield provider
    assert all(body == {} for _, _, body in provider.seen), "a request could have been paid for"


def test_what_a_template_leaves_out_is_named(doctor):
    with llama_server("noise", "mistral_nemo", "-c", "16384", "-np", "1") as server:
        report = doctor("--upstream", server.url)
    assert report.code == 0
    assert "would leave out: the system prompt after a tool's result" in report
    assert "leaves out what the model said in a turn in which it also made a call" in report
    assert "such as web_search, do nothing" in report


def test_a_sound_server(doctor, locked):
    report = doctor("--upstream", locked, "--api-key", KEY, "--tokenizer", str(tokenizer_path()))
    assert report.code == 0
    for words in (
        "accepts the key",
        "window is 16,384 tokens",
        "takes tools",
        "json loads",
        "Nothing to fix",
    ):
        assert words in report
    assert "too small" not in report
    assert "finds out whether they share one KV cache" in report
    metrics = httpx.get(f"{locked}/metrics", headers={"authorization": f"Bearer {KEY}"}, trust_env=False)
    assert "llamacpp:prompt_tokens_total 0\n" in metrics.text


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        ((), 0, "each agent's own is passed on"),
        (("--client-keys", "pi=client-secret"), 1, "needs a key, and this route has none"),
        (("--api-key", "wrong-secret"), 1, "refuses the key"),
        (("--api-key", KEY, "--kv-cache", "split"), 0, "4 slots and a split KV cache, as configured"),
        (("--api-key", KEY, "--context-window", "64k"), 1, "set it to 16384 or less"),
        (("--api-key", KEY, "--context-window", "8k"), 0, "8,192 tokens, as configured"),
        (("--api-key", KEY), 0, "room left: aider 11,900, pi 11,200,"),
        (("--api-key", KEY, "--context-window", "12k"), 0, "too small for claude-code, codex and qwen-code."),
        (("--api-key", KEY, "--completion-reserve-tokens", "8k"), 0, "is 8,192, but the reserve is 4,096"),
        (("--api-key", KEY, "--aliases", "gpt=anything"), 0, "Nothing to fix"),
        (("--api-key", KEY, "--tokenizer", "missing.json"), 1, "cannot load 'missing.json'"),
    ],
)
def test_settings_against_the_server(doctor, locked, flags, code, words):
    report = doctor("--upstream", locked, *flags)
    assert (report.code, words in report) == (code, True), report.text


@pytest.mark.parametrize(
    ("template", "flag", "words"),
    [
        ("gemma3", "--jinja", "template has no tool calls"),
        ("mistral_medium_3_5", "--jinja", "fails to render a call"),
        ("qwen2_5", "--no-jinja", "with --jinja"),
    ],
)
def test_a_server_that_takes_no_tools(doctor, template, flag, words):
    with llama_server("noise", template, "-c", "32768", "-np", "1", flag) as server:
        report = doctor("--upstream", server.url)
    assert report.code == 1
    assert words in report and "1 slot" in report


def test_a_router_is_made_to_load_nothing(doctor, tmp_path):
    for name in ("awake", "resting"):
        (tmp_path / f"{name}.gguf").symlink_to(model_path("noise"))
    port = str(free_port())
    command = [
        server_binary(),
        "--offline",
        "--models-dir",
        tmp_path,
        "-c",
        "4096",
        "-t",
        "1",
        "--port",
        port,
    ]
    with (
        running(
            command, f"http://127.0.0.1:{port}/health", env={"LLAMA_CACHE": str(tmp_path / "cache")}
        ) as router,
        httpx.Client(base_url=router.url, trust_env=False, timeout=60) as client,
    ):
        client.get("/props?model=awake").raise_for_status()
        report = doctor("--upstream", router.url, "--aliases", "gpt=restin")
        states = {entry["id"]: entry["status"]["value"] for entry in client.get("/v1/models").json()["data"]}
    assert states == {"awake": "loaded", "resting": "unloaded"}
    assert "awake: The window is 4,096" in report and "not checked: resting" in report
    assert "no model called restin. Did you mean resting?" in report


def test_a_server_that_is_not_there(doctor):
    report = doctor("--upstream", f"127.0.0.1:{free_port()}")
    assert report.code == 1 and "is not answering" in report


@pytest.mark.parametrize(("status", "words"), [(503, "still loading"), (301, "redirects"), (404, "HTTP 404")])
def test_a_server_that_is_of_no_use(doctor, cloud, status, words):
    cloud.fixed_status = status
    report = doctor("--upstream", cloud.url)
    assert report.code == 1 and words in report


@pytest.mark.parametrize(("has_public_list", "refusal"), [(False, 401), (True, 401), (False, 400)])
def test_a_providers_key(doctor, cloud, has_public_list, refusal):
    cloud.has_public_list, cloud.refusal = has_public_list, refusal
    assert "accepts the key" in doctor("--upstream", f"{cloud.url}/v1?token=secret", "--api-key", KEY)
    assert "refuses the key" in doctor("--upstream", cloud.url, "--api-key", "wrong-secret")


def test_a_route_is_held_against_the_providers_list(doctor, cloud):
    report = doctor(
        config=f"""
        [routes.cloud]
        upstream = "{cloud.url}"
        api_key = "{KEY}"
        models = ["acme/*", "acne/*"]
        aliases = {{ big = "acme/larg", fast = "acme/large:nitro" }}
        """
    )
    assert report.code == 1 and "1 thing to fix" in report
    assert "no model called acme/larg. Did you mean acme/large?" in report
    assert "matches acne/*" in report and "no tool calls for acme/small" in report
    assert "128,000 to 200,000 tokens" in report and "too small" not in report


def test_a_window_that_nobody_knows(doctor, cloud):
    cloud.models = [{"id": "plain\x1b[2J"}]
    report = doctor("--upstream", cloud.url, "--api-key", KEY)
    assert report.code == 0 and "no window for plain?[2J" in report and "Set context_window" in report


def test_a_port_that_another_program_has(doctor, cloud):
    report = doctor("--upstream", cloud.url, "--port", cloud.url.rpartition(":")[2])
    assert report.code == 1 and "Another program is listening" in report and "own address" in report


@pytest.mark.parametrize("flags", [(), ("--client-keys", "pi=client-secret")])
def test_a_port_that_elbowroom_has(doctor, cloud, flags):
    with elbowroom("--upstream", cloud.url, *flags) as proxy:
        report = doctor("--upstream", cloud.url, "--port", str(proxy.port))
    assert report.code == 0 and "already running" in report


def test_listening_beyond_loopback(doctor, cloud):
    report = doctor("--upstream", cloud.url, "--host", "0.0.0.0")
    assert report.code == 0 and "anyone who can reach the port" in report
    report = doctor("--upstream", cloud.url, "--host", "0.0.0.0", "--api-key", KEY)
    assert report.code == 2 and "client_keys" in report
