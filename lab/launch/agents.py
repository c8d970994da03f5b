"""What each agent needs for one short task, and the configuration that its user is taken to have already.

That configuration names another model on another server, in the way that ranks highest short of the command
line. So an agent finishes only if `elbowroom run` has outranked it.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from lab.clients.catalogue import CLIENTS, PROMPT, Client
from lab.sdk import Call

ELSEWHERE = "http://127.0.0.1:9/v1"  # nothing listens there, in the namespace that the agents run in
COMMAND = "echo proof-$((6 * 7)) | tee proof.txt"
PROOF = "proof-42"


@dataclass(frozen=True)
class Agent:
    client: Client
    call: Call | None
    """The call that runs `COMMAND`. It is None for aider, which writes files from listings in a reply."""
    own_files: Mapping[str, str]
    """The user's own configuration, by each file's path under the home folder."""
    arguments: tuple[str, ...] = ()
    last_call: Call | None = field(default=None, kw_only=True)
    """The call that ends the task, for an agent that does not end on a reply with no call."""

    @property
    def files(self) -> dict[str, str]:
        """The user's configuration, with the catalogue's offline switches appended to it."""
        offline = {path.replace("profiles/elbowroom/", ""): text for path, text in self.client.files.items()}
        paths = {*offline, *self.own_files}
        return {path: self.own_files.get(path, "") + offline.get(path, "") for path in paths}


_KNOWN = {client.name: client for client in CLIENTS}
_CLINE = Client(
    "cline",
    "npm",
    "cline",
    "3.0.65",
    (PROMPT,),
    {"CLINE_NO_AUTO_UPDATE": "1"},
)
_CONTINUE = Client(
    "continue",
    "npm",
    "@continuedev/cli",
    "1.5.47",
    ("--print", PROMPT),
    {"CONTINUE_CLI_ENABLE_TELEMETRY": "0", "CONTINUE_METRICS_ENABLED": "0", "CONTINUE_CLI_AUTO_UPDATED": "1"},
)
_SHELL = {"command": COMMAND}

_AGENTS = (
    Agent(
        _KNOWN["aider"],
        None,
        {
            ".env": f"AIDER_MODEL=gpt-4o\nAIDER_OPENAI_API_BASE={ELSEWHERE}\n",
            ".aider.conf.yml": "model: o3\n",
        },
        ("--no-auto-commits", "--message", PROMPT),
    ),
    Agent(
        _KNOWN["claude-code"],
        Call("Bash", _SHELL),
        {
            ".claude/settings.json": json.dumps(
                {
                    "model": "theirs",
                    "env": {"ANTHROPIC_BASE_URL": ELSEWHERE, "ANTHROPIC_AUTH_TOKEN": "theirs"},
                }
            )
        },
        ("--allowedTools", "Bash"),
    ),
    Agent(
        _CLINE,
        Call("run_commands", {"commands": [COMMAND]}),
        {
            ".cline/data/settings/global-settings.json": '{"telemetryOptOut": true}',
            ".cline/data/settings/providers.json": json.dumps(
                {"version": 1, "lastUsedProvider": "anthropic", "providers": {}}
            ),
        },
    ),
    Agent(
        _KNOWN["codex"],
        Call("exec_command", {"cmd": COMMAND}),
        {
            ".codex/config.toml": 'model = "theirs"\nmodel_provider = "theirs"\n'
            f'model_providers.theirs = {{name = "theirs", base_url = "{ELSEWHERE}"}}\n'
        },
        # An override of the user's own must not displace ours.
        ("--sandbox", "danger-full-access", "--config", "hide_agent_reasoning=true"),
    ),
    Agent(
        _CONTINUE,
        Call("Bash", _SHELL),
        {
            ".continue/config.yaml": "name: Theirs\nversion: 1.0.0\nschema: v1\nmodels:\n"
            f"  - {{name: theirs, provider: openai, model: theirs, apiBase: '{ELSEWHERE}'}}\n"
        },
        ("--auto",),
    ),
    Agent(
        _KNOWN["hermes-agent"],
        Call("terminal", _SHELL),
        {".hermes/config.yaml": f"model:\n  provider: custom\n  default: theirs\n  base_url: {ELSEWHERE}\n"},
        ("--yolo",),
    ),
    Agent(
        _KNOWN["mini-swe-agent"],
        Call("bash", _SHELL),
        {".config/mini-swe-agent/.env": f"MSWEA_MODEL_NAME=openai/theirs\nOPENAI_API_BASE={ELSEWHERE}\n"},
        last_call=Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"}),
    ),
    Agent(
        _KNOWN["opencode"],
        Call("bash", _SHELL),
        {
            ".config/opencode/opencode.json": json.dumps(
                {
                    "$schema": "https://opencode.ai/config.json",
                    "model": "theirs/theirs",
                    "agent": {"build": {"model": "theirs/theirs"}},
                    "enabled_providers": ["theirs"],
                    "provider": {"theirs": {"options": {"baseURL": ELSEWHERE}, "models": {"theirs": {}}}},
                }
            )
        },
    ),
    Agent(
        _KNOWN["pi"],
        Call("bash", _SHELL),
        {
            ".pi/agent/settings.json": '{"defaultProvider": "elbowroom", "defaultModel": "theirs"}',
            # This is what `elbowroom connect pi` wrote for a proxy that has since gone.
            ".pi/agent/extensions/elbowroom.js": 'export default (pi) => pi.registerProvider("elbowroom", '
            + json.dumps({"baseUrl": ELSEWHERE, "apiKey": "unused", "api": "openai-completions"})
            + ");",
        },
    ),
    Agent(
        replace(_KNOWN["qwen-code"], files={}),
        Call("run_shell_command", _SHELL),
        {
            ".qwen/settings.json": json.dumps(
                {
                    "$version": 4,
                    "general": {"enableAutoUpdate": False},
                    "model": {"name": "theirs"},
                    "security": {
                        "auth": {"selectedType": "openai", "baseUrl": ELSEWHERE, "apiKey": "theirs"}
                    },
                }
            )
        },
        ("--yolo",),
    ),
)
AGENTS = {agent.client.name: agent for agent in _AGENTS}
