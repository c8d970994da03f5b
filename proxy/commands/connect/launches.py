"""How each agent is given its recipe for one run only.

The user's own configuration stays in force and is never written to. That configuration may name another model
or server, so each launch passes the recipe in a way that takes precedence over it.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from proxy.commands.connect.endpoint import ConnectError, Endpoint
from proxy.commands.connect.recipes import File, Recipe

_HERMES_POLICY = "/etc/hermes"


@dataclass(frozen=True)
class Launch:
    variables: Mapping[str, str]
    arguments: tuple[str, ...] = ()
    """Arguments that go before the user's own."""
    files: Mapping[Path, str] = field(default_factory=dict)
    """The text of each file to write in the run's private temporary folder."""
    defaults: Mapping[tuple[str, ...], str] = field(default_factory=dict)
    """Options to add unless the user gave them, for an agent that fails on a repeated option.

    Each key lists the spellings of one option.
    """

    def with_arguments(self, theirs: Sequence[str]) -> list[str]:
        given = {word.partition("=")[0] for word in theirs}
        unset = [(names[0], value) for names, value in self.defaults.items() if given.isdisjoint(names)]
        return [*self.arguments, *chain(*unset), *theirs]


def aider(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    """Use arguments, because a `.env` file takes precedence over the variables."""
    return Launch(recipe.variables, ("--model", f"openai/{at.model}", "--openai-api-base", at.base_url))


def claude_code(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    """Use a settings file, because the `env` in the user's settings takes precedence over the variables."""
    no_cloud = {f"CLAUDE_CODE_USE_{cloud}": "" for cloud in ("BEDROCK", "VERTEX", "FOUNDRY")}
    variables = {"ANTHROPIC_API_KEY": "", "ANTHROPIC_AUTH_TOKEN": "", **no_cloud, **recipe.variables}
    path = folder / "settings.json"
    return Launch(variables, ("--settings", str(path)), {path: json.dumps({"env": variables})})


def cline(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    """Turn off Cline's daemon, which would outlive the run and keep another run's variables."""
    path = folder / (file := _file(recipe)).name
    variables = {**recipe.variables, str(file.named_by): str(path), "CLINE_SESSION_BACKEND_MODE": "local"}
    return Launch(variables, files={path: file.text})


def codex(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    overrides = (line.replace(" = ", "=", 1) for line in _file(recipe).text.splitlines())
    return Launch(recipe.variables, tuple(word for each in overrides for word in ("--config", each)))


def continue_cli(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    path = folder / (file := _file(recipe)).name
    return Launch(recipe.variables, ("--config", str(path)), {path: file.text})


def hermes_agent(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    """Use a managed folder, which overlays the user's settings. A profile would hide skills and memory."""
    if (policy := Path(os.environ.get("HERMES_MANAGED_DIR") or _HERMES_POLICY)).is_dir():
        raise ConnectError(
            f"hermes-agent is managed by {policy}, which a run would replace; use `elbowroom connect hermes`"
        )
    file = _file(recipe)
    variables = {**recipe.variables, "HERMES_MANAGED_DIR": str(folder)}
    return Launch(variables, files={folder / file.name: file.text})


def mini_swe_agent(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    """Use an argument, because a model in the configuration file takes precedence over the variable."""
    return Launch(recipe.variables, ("--model", f"openai/{at.model}"))


def opencode(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    name = "OPENCODE_CONFIG_CONTENT"
    ours = json.loads(recipe.variables[name])
    # A model that the user has set for one of its two main agents outranks the general one.
    ours["agent"] = {agent: {"model": ours["model"]} for agent in ("build", "plan")}
    try:
        theirs = dict(json.loads(os.environ.get(name) or "{}"))
    except (ValueError, TypeError):
        raise ConnectError(f"{name} is not a JSON object, so nothing can be added to it") from None
    config = _merged(theirs, ours)
    # A list of the only providers to use would leave ours out.
    if "enabled_providers" in theirs or any(b'"enabled_providers"' in text for text in _opencode_files()):
        config["enabled_providers"] = list(config["provider"])
    return Launch({name: json.dumps(config, ensure_ascii=False)})


def _merged(theirs: Any, ours: Any) -> Any:
    if not (isinstance(theirs, dict) and isinstance(ours, dict)):
        return ours
    return theirs | {name: _merged(theirs.get(name), value) for name, value in ours.items()}


def _opencode_files() -> Iterator[bytes]:
    """Yield the contents of each configuration file that opencode would read."""
    own = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "opencode")
    projects = [each / inner for each in (Path.cwd(), *Path.cwd().parents) for inner in ("", ".opencode")]
    folders = [own, Path(os.environ.get("OPENCODE_CONFIG_DIR") or own), *projects]
    paths = [each / f"opencode.{kind}" for each in folders for kind in ("json", "jsonc")]
    for path in (*paths, own / "config.json", Path(os.environ.get("OPENCODE_CONFIG", ""))):
        if os.access(path, os.R_OK) and path.is_file():
            yield path.read_bytes()


def pi(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    """Give the provider another name, or the extension that `connect` installs would replace it."""
    path = folder / (file := _file(recipe)).name
    text = file.text.replace('registerProvider("elbowroom"', 'registerProvider("elbowroom-run"', 1)
    arguments = ("--extension", str(path), "--provider", "elbowroom-run", "--model", "elbowroom")
    return Launch(recipe.variables, arguments, {path: text})


def qwen_code(recipe: Recipe, at: Endpoint, folder: Path) -> Launch:
    defaults = {("--auth-type",): "openai", ("--openai-base-url",): at.base_url, ("--model", "-m"): at.model}
    return Launch(recipe.variables, defaults=defaults)


def _file(recipe: Recipe) -> File:
    assert recipe.file
    return recipe.file
