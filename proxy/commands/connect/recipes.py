"""What each client needs in order to talk to the proxy.

A recipe sets variables where the client reads them, and otherwise adds a file of its own beside the
user's configuration. No client is told a small window: one that knows it compacts by itself, which costs
a model call and the prompt cache.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field

from proxy.commands.connect.endpoint import Endpoint
from proxy.commands.connect.models import ListedModel

# hermes-agent refuses a window below the least one, so in that case it is told the roomy one.
_HERMES_LEAST_WINDOW, _HERMES_ROOMY_WINDOW = 64_000, 262_144
# pi requires an extension to give both limits. These are pi's defaults for a model in models.json.
_PI_LIMITS = {"contextWindow": 128_000, "maxTokens": 16_384}


@dataclass(frozen=True)
class File:
    folder: str
    """A shell expression, such as `$HOME/.pi`."""
    name: str
    text: str
    named_by: str | None = None
    """The variable that tells the client where the file is."""


@dataclass(frozen=True)
class Recipe:
    variables: Mapping[str, str] = field(default_factory=dict)
    file: File | None = None
    command: str | None = None
    """The command that starts the client. A library has none."""
    notes: tuple[str, ...] = ()


def openai(at: Endpoint) -> Recipe:
    return Recipe(
        {"OPENAI_BASE_URL": at.base_url, "OPENAI_API_KEY": at.token, "OPENAI_MODEL": at.model},
        notes=("The SDK reads the URL and the key. Pass the value of OPENAI_MODEL as the model.",),
    )


def openai_agents(at: Endpoint) -> Recipe:
    notes = ["Tracing is off because it would send each prompt, and this key, to OpenAI."]
    if at.model != at.model.lower():
        notes.append("The SDK lower-cases its default model. If the name is refused, set it on the Agent.")
    variables = {
        "OPENAI_BASE_URL": at.base_url,
        "OPENAI_API_KEY": at.token,
        "OPENAI_DEFAULT_MODEL": at.model,
        "OPENAI_AGENTS_DISABLE_TRACING": "1",
    }
    return Recipe(variables, notes=tuple(notes))


def aider(at: Endpoint) -> Recipe:
    variables = {
        "AIDER_OPENAI_API_BASE": at.base_url,
        "AIDER_OPENAI_API_KEY": at.token,
        "AIDER_MODEL": f"openai/{at.model}",
        "AIDER_SHOW_MODEL_WARNINGS": "false",
    }
    return Recipe(variables, command="aider")


def mini_swe_agent(at: Endpoint) -> Recipe:
    variables = {
        "OPENAI_BASE_URL": at.base_url,
        "OPENAI_API_KEY": at.token,
        "MSWEA_MODEL_NAME": f"openai/{at.model}",
        "MSWEA_CONFIGURED": "true",
        # Otherwise a model with no known price ends the run.
        "MSWEA_COST_TRACKING": "ignore_errors",
    }
    return Recipe(variables, command="mini")


def opencode(at: Endpoint) -> Recipe:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": at.base_url, "apiKey": at.token},
        "models": {model.name: _opencode_model(model) for model in at.models},
    }
    model = f"elbowroom/{at.model}"
    config = {"model": model, "small_model": model, "provider": {"elbowroom": provider}}
    return Recipe({"OPENCODE_CONFIG_CONTENT": json.dumps(config, ensure_ascii=False)}, command="opencode")


def _opencode_model(model: ListedModel) -> dict[str, object]:
    return {"attachment": model.takes_images, "modalities": {"input": _inputs(model), "output": ["text"]}}


def codex(at: Endpoint) -> Recipe:
    provider = {"name": "Elbowroom", "base_url": at.base_url, "wire_api": "responses"}
    if at.key:
        provider["env_key"] = "ELBOWROOM_KEY"
    # Each line stands alone, so that it can also be given on the command line.
    lines = [f"model = {_json(at.model)}", 'model_provider = "elbowroom"']
    lines += [f"model_providers.elbowroom.{name} = {_json(value)}" for name, value in provider.items()]
    file = File("${CODEX_HOME:-$HOME/.codex}", "elbowroom.config.toml", "\n".join(lines))
    return Recipe(_key_variable(at), file, "codex --profile elbowroom")


def qwen_code(at: Endpoint) -> Recipe:
    return Recipe(openai(at).variables, command="qwen --auth-type openai")


def pi(at: Endpoint) -> Recipe:
    models = [
        {
            "id": model.name,
            # The command below finds the chosen one by this name, which is safe in a comment.
            "name": "elbowroom" if model.name == at.model else model.name,
            "input": _inputs(model),
            "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
            **_PI_LIMITS,
        }
        for model in at.models
    ]
    provider = {
        "baseUrl": at.base_url,
        "apiKey": "$ELBOWROOM_KEY" if at.key else at.token,
        "api": "openai-completions",
        "models": models,
    }
    # An extension, because models.json is a single file that holds the user's other providers too.
    text = f'export default (pi) => pi.registerProvider("elbowroom", {_json(provider)});'
    file = File("${PI_CODING_AGENT_DIR:-$HOME/.pi/agent}/extensions", "elbowroom.js", text)
    return Recipe(_key_variable(at), file, "pi --provider elbowroom --model elbowroom")


def hermes_agent(at: Endpoint) -> Recipe:
    lines = [
        "model:",
        "  provider: custom",
        f"  default: {_json(at.model)}",
        f"  base_url: {_json(at.base_url)}",
        f"  api_key: {'${ELBOWROOM_KEY}' if at.key else at.token}",
    ]
    window = at.window if (at.window or 0) >= _HERMES_LEAST_WINDOW else _HERMES_ROOMY_WINDOW
    lines.append(f"  context_length: {window}")
    file = File("${HERMES_HOME:-$HOME/.hermes}/profiles/elbowroom", "config.yaml", "\n".join(lines))
    return Recipe(_key_variable(at), file, "hermes --profile elbowroom")


def claude_code(at: Endpoint) -> Recipe:
    variables = {
        "ANTHROPIC_BASE_URL": at.root,
        # A key may be passed on to the upstream, and Anthropic reads its own from another header.
        "ANTHROPIC_API_KEY" if at.key and at.models[0].is_anthropic else "ANTHROPIC_AUTH_TOKEN": at.token,
        "ANTHROPIC_MODEL": at.model,
        # Subagents and side requests ask for a model by its tier.
        **{f"ANTHROPIC_DEFAULT_{tier}_MODEL": at.model for tier in ("OPUS", "SONNET", "HAIKU")},
    }
    return Recipe(variables, command="claude")


def cline(at: Endpoint) -> Recipe:
    name = "openai-compatible"
    capabilities = ["streaming", "tools", "vision"] if at.models[0].takes_images else ["streaming", "tools"]
    settings = {"provider": name, "baseUrl": at.base_url, "model": at.model, "capabilities": capabilities}
    provider = {"settings": settings, "updatedAt": "1970-01-01T00:00:00.000Z"}
    config = {"version": 1, "lastUsedProvider": name, "providers": {name: provider}}
    # A file of its own, because `cline auth` would replace the user's provider and write the key to disk.
    file = File("$HOME/.cline", "elbowroom.json", _json(config), named_by="CLINE_PROVIDER_SETTINGS_PATH")
    note = "In the editor extension, choose the provider OpenAI Compatible and enter the same three values."
    return Recipe({"OPENAI_API_KEY": at.token}, file, "cline", (note,))


def continue_cli(at: Endpoint) -> Recipe:
    lines = ["name: Elbowroom", "version: 1.0.0", "schema: v1", "models:"]
    for model in at.models:
        lines += [
            f"  - name: {_json(model.name)}",
            "    provider: openai",
            f"    model: {_json(model.name)}",
            f"    apiBase: {_json(at.base_url)}",
            f"    apiKey: {'${{ secrets.ELBOWROOM_KEY }}' if at.key else at.token}",
            f"    capabilities: [tool_use{', image_input' if model.takes_images else ''}]",
        ]
    file = File("$HOME/.continue/assistants", "elbowroom.yaml", "\n".join(lines))
    notes = ("The editor extension reads ELBOWROOM_KEY from ~/.continue/.env.",) if at.key else ()
    return Recipe(_key_variable(at), file, "cn --config ~/.continue/assistants/elbowroom.yaml", notes)


def open_webui(at: Endpoint) -> Recipe:
    variables = {"OPENAI_API_BASE_URL": at.base_url, "OPENAI_API_KEY": at.token, "DEFAULT_MODELS": at.model}
    note = "Open WebUI reads these at its first start. Later, add the connection in its admin settings."
    # By default it listens on every address, and on llama-server's port.
    return Recipe(variables, command="open-webui serve --host 127.0.0.1 --port 3000", notes=(note,))


def _inputs(model: ListedModel) -> list[str]:
    return ["text", "image"] if model.takes_images else ["text"]


def _key_variable(at: Endpoint) -> dict[str, str]:
    """Put the key in a variable, which a file can name without the key being written to disk."""
    return {"ELBOWROOM_KEY": at.key} if at.key else {}


def _json(value: object) -> str:
    """Write JSON that is also valid TOML or YAML for printable text, which rules out surrogate escapes."""
    return json.dumps(value, indent=2, ensure_ascii=False)
