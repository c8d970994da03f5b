"""The clients: where each comes from, and how it runs offline and unattended.

Nothing here says where the model is. That comes from `elbowroom connect` alone.
"""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

PROMPT = "{prompt}"
_MCP_SERVER = str(Path(__file__).with_name("mcp_server.py"))


@dataclass(frozen=True)
class Client:
    name: str
    """The name by which `elbowroom connect` knows the client."""
    registry: Literal["npm", "pypi"]
    package: str
    version: str
    arguments: tuple[str, ...]
    """The arguments after the command that `connect` names, or after `python` for a library."""
    variables: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    """Configuration that keeps the client offline, by each file's path under the home folder."""
    needs_ripgrep: bool = False
    """Whether the lab must install ripgrep, which the client would otherwise try to download."""
    has_tools: bool = True
    """Whether the model can call tools. If not, the user types each command on stdin."""


_CODEX_OFFLINE = """\
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"

[features]
plugins = false
remote_plugin = false
apps = false
daemon_auto_start = false
daemon_updates = false
in_app_updates = false
model_catalog_lookup = false
"""

_HERMES_OFFLINE = """\
model_catalog:
  enabled: false
security:
  tirith_enabled: false
  allow_lazy_installs: false
"""

CLIENTS = (
    Client(
        "openai-agents",
        "pypi",
        "openai-agents",
        "0.30.0",
        (str(Path(__file__).with_name("reader_agent.py")), PROMPT),
    ),
    Client(
        "aider",
        "pypi",
        "aider-chat",
        "0.86.2",
        (
            *("--no-check-update", "--no-show-release-notes", "--no-analytics", "--disable-playwright"),
            *("--yes-always", "--no-gitignore", "--no-pretty", "--no-fancy-input", "--no-detect-urls"),
        ),
        # After an overflow aider opens a help page. The cache file stops its fetch of a model catalogue.
        {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "BROWSER": "true"},
        {".aider/caches/model_prices_and_context_window.json": '{"none": {}}'},
        has_tools=False,
    ),
    Client(
        "mini-swe-agent",
        "pypi",
        "mini-swe-agent",
        "2.4.6",
        ("--yolo", "--exit-immediately", "--task", PROMPT),
        {"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
    ),
    Client(
        "opencode",
        "npm",
        "opencode-ai",
        "1.19.5",
        ("run", PROMPT),
        {
            "OPENCODE_DISABLE_AUTOUPDATE": "1",
            "OPENCODE_DISABLE_MODELS_FETCH": "1",
            "OPENCODE_DISABLE_DEFAULT_PLUGINS": "1",
            "OPENCODE_DISABLE_LSP_DOWNLOAD": "1",
            "OPENCODE_PURE": "1",
            "npm_config_offline": "true",
        },
        needs_ripgrep=True,
    ),
    Client(
        "codex",
        "npm",
        "@openai/codex",
        "0.177.4",
        ("exec", PROMPT),
        files={".codex/config.toml": _CODEX_OFFLINE},
    ),
    Client(
        "qwen-code",
        "npm",
        "@qwen-code/qwen-code",
        "0.24.4",
        ("--prompt", PROMPT),
        {
            "QWEN_TELEMETRY_ENABLED": "false",
            "QWEN_USAGE_STATISTICS_ENABLED": "false",
            "QWEN_CODE_DISABLE_PRECONNECT": "1",
        },
        {".qwen/settings.json": '{"general": {"enableAutoUpdate": false}}'},
    ),
    Client(
        "pi",
        "npm",
        "@earendil-works/pi-coding-agent",
        "1.11.0",
        ("--print", PROMPT),
        {"PI_OFFLINE": "1", "PI_TELEMETRY": "0", "PI_SKIP_VERSION_CHECK": "1"},
    ),
    Client(
        "hermes-agent",
        "pypi",
        "hermes-agent",
        "0.19.0",
        ("chat", "--query", PROMPT),
        files={".hermes/profiles/elbowroom/config.yaml": _HERMES_OFFLINE},
    ),
    Client(
        "claude-code",
        "npm",
        "@anthropic-ai/claude-code",
        "2.1.358",
        ("--print", PROMPT),
        {
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "DISABLE_TELEMETRY": "1",
            "DISABLE_AUTOUPDATER": "1",
        },
    ),
)


def with_mcp_tools(claude_code: Client) -> Client:
    """Return Claude Code with 100 MCP tools. Tool search is off, since it would hide them from the prompt."""
    server = {"command": sys.executable, "args": [_MCP_SERVER]}
    return replace(
        claude_code,
        arguments=(*claude_code.arguments, "--mcp-config", json.dumps({"mcpServers": {"tracker": server}})),
        variables={**claude_code.variables, "ENABLE_TOOL_SEARCH": "false"},
    )


def with_all_tools(codex: Client, record: str) -> Client:
    """Return Codex with `apply_patch`, and with an MCP tool that writes to the file `record`.

    Codex offers `apply_patch` only to a model whose entry in its catalogue asks for it.
    """
    model = {
        "slug": "tagged.gguf",
        "display_name": "The scripted model",
        "base_instructions": "You are a coding agent. Work until the task is done.",
        "apply_patch_tool_type": "freeform",
        "shell_type": "unified_exec",
        "truncation_policy": {"mode": "tokens", "limit": 10000},
        "visibility": "list",
        "priority": 1,
        "supported_in_api": True,
        "support_verbosity": False,
        "supported_reasoning_levels": [],
        "experimental_supported_tools": [],
    }
    server = {
        "command": sys.executable,
        "args": [_MCP_SERVER, record],
        "default_tools_approval_mode": "approve",
    }
    settings = "".join(f"{name} = {json.dumps(value)}\n" for name, value in server.items())
    config = f'model_catalog_json = "models.json"\n{_CODEX_OFFLINE}\n[mcp_servers.tracker]\n{settings}'
    files = {".codex/config.toml": config, ".codex/models.json": json.dumps({"models": [model]})}
    return replace(codex, files=files)
