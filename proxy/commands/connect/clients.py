"""The table of clients. To add one, write its recipe, and its launch if it is an agent for the terminal."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from proxy.commands.connect import launches, recipes
from proxy.commands.connect.endpoint import ConnectError, Endpoint
from proxy.commands.connect.launches import Launch
from proxy.commands.connect.recipes import Recipe


@dataclass(frozen=True)
class Client:
    recipe: Callable[[Endpoint], Recipe]


@dataclass(frozen=True)
class Agent(Client):
    """A client that works in a terminal, and that `elbowroom run` can start."""

    launch: Callable[[Recipe, Endpoint, Path], Launch]
    program: str
    how_to_install: str
    fixed: int
    """The rough size of the agent's system prompt and tools, with the tool descriptions at their shortest."""


_NPM, _UV = "npm install -g", "uv tool install"

AGENTS: Mapping[str, Agent] = {
    "aider": Agent(recipes.aider, launches.aider, "aider", f"{_UV} --python 3.12 aider-chat", 300),
    "claude-code": Agent(
        recipes.claude_code, launches.claude_code, "claude", f"{_NPM} @anthropic-ai/claude-code", 5600
    ),
    "cline": Agent(recipes.cline, launches.cline, "cline", f"{_NPM} cline", 3700),
    "codex": Agent(recipes.codex, launches.codex, "codex", f"{_NPM} @openai/codex", 6200),
    "continue": Agent(recipes.continue_cli, launches.continue_cli, "cn", f"{_NPM} @continuedev/cli", 2200),
    "hermes-agent": Agent(recipes.hermes_agent, launches.hermes_agent, "hermes", f"{_UV} hermes-agent", 3700),
    "mini-swe-agent": Agent(
        recipes.mini_swe_agent, launches.mini_swe_agent, "mini", f"{_UV} mini-swe-agent", 1200
    ),
    "opencode": Agent(recipes.opencode, launches.opencode, "opencode", f"{_NPM} opencode-ai", 3300),
    "pi": Agent(recipes.pi, launches.pi, "pi", f"{_NPM} @earendil-works/pi-coding-agent", 1000),
    "qwen-code": Agent(recipes.qwen_code, launches.qwen_code, "qwen", f"{_NPM} @qwen-code/qwen-code", 6400),
}
CLIENTS: Mapping[str, Client] = {
    **AGENTS,
    "open-webui": Client(recipes.open_webui),
    "openai": Client(recipes.openai),
    "openai-agents": Client(recipes.openai_agents),
}
_ALIASES = {agent.program: name for name, agent in AGENTS.items()} | {
    "openai-sdk": "openai",
    "openwebui": "open-webui",
}


def client_called(typed: str, among: Collection[str] = CLIENTS) -> str:
    """Find a client's name in the table. The user may type its program, or any case and spacing."""
    name = "-".join(typed.lower().replace("_", " ").split())
    if (name := _ALIASES.get(name, name)) in among:
        return name
    if name in CLIENTS:
        raise ConnectError(f"{name} is not an agent for the terminal; use `elbowroom connect {name}`")
    raise ConnectError(f"unknown client {typed!r}; choose from {', '.join(among)}")
