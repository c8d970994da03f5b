"""`uv run -m lab launch`: start each real agent with `elbowroom run`, from a wheel of this checkout.

Each run starts a real llama-server with a scripted model, which has the agent run one command. The user's own
configuration points elsewhere. The command exits with 1 unless every agent does the task and exits with 0,
that configuration is unchanged, and no process or temporary file of the run is left.

The agents run in a network namespace that has only loopback.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from lab import llama
from lab.bench.overhead.table import table
from lab.cache import cache_dir, uv
from lab.clients.catalogue import PROMPT
from lab.clients.install import install
from lab.clients.workplace import environment
from lab.launch.agents import AGENTS, PROOF, Agent
from lab.launch.hub import hub
from lab.markup import MARKUPS, Turn
from lab.processes import ISOLATED, ROOT, loopback_only, scratch_folder
from lab.puppet import Script, prepare, scripted

_TEMPLATE = "qwen3_8"
_REPOSITORY, _QUANTISATION = "lab/Scripted-GGUF", "Q4_K_M"
_TASK = "Write the proof to proof.txt."
_TIMEOUT = 400


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    agents = [AGENTS[name] for name in args.agents]
    for agent in agents:
        install(agent.client)
    prepare(_TEMPLATE)
    elbowroom = cache_dir() / "wheel" / "bin" / "elbowroom"
    if not os.environ.get(ISOLATED):
        _install_wheel(elbowroom.parent.parent)
    loopback_only("launch", *argv)

    rows = []
    with (
        scratch_folder(args.keep) as scratch,
        hub(_REPOSITORY, {f"scripted-{_QUANTISATION}.gguf": llama.model_path("tagged")}) as hub_url,
    ):
        for agent in agents:
            print(f"lab: running {agent.client.name}", file=sys.stderr, flush=True)
            model = f"{_REPOSITORY}:{_QUANTISATION}" if args.download else "~/my models/scripted.gguf"
            command = [str(elbowroom), "run", agent.client.name, "--model", model]
            env = {"HF_ENDPOINT": hub_url, "ELBOWROOM_CONTEXT_WINDOW": args.window}
            env |= {"ELBOWROOM_CLIENT_KEYS": "me=a-client-key"} if args.key else {}
            faults = list(_faults(agent, command, env, scratch / agent.client.name))
            rows.append([f"{agent.client.name} {agent.client.version}", "; ".join(faults) or "none"])
    print(table(["Agent", "Faults"], rows))
    return int(any(faults != "none" for _, faults in rows))


def _install_wheel(venv: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        uv("build", "--quiet", "--wheel", "--out-dir", folder, ROOT)
        uv("venv", "--quiet", "--allow-existing", "--no-project", "--python", sys.executable, venv)
        wheel = next(Path(folder).glob("*.whl"))
        uv("pip", "install", "--quiet", "--reinstall-package", "elbowroom", "--python", venv, wheel)


def _faults(agent: Agent, command: list[str], env: dict[str, str], folder: Path) -> Iterator[str]:
    """Run one agent on the task, and describe each thing that went wrong."""
    home, project, temporary = _lay_out(agent, folder)
    env = environment(agent.client, home, temporary) | env
    env["PATH"] = f"{folder}{os.pathsep}{env['PATH']}"  # The scripted llama-server is put in this folder.
    arguments = [_TASK if each == PROMPT else each for each in (*agent.client.arguments, *agent.arguments)]
    flags = shlex.join(["--chat-template-file", str(llama.template_path(_TEMPLATE)), "-fa", "on", "-t", "1"])
    with scripted(_script(agent)) as variables, (folder / "output.txt").open("w") as output:
        _put_llama_server(folder, variables)
        code = subprocess.run(
            ["timeout", str(_TIMEOUT), *command, "--llama-args", flags, "--", *arguments],
            cwd=project,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            check=False,
        ).returncode
    said = (folder / "output.txt").read_text(errors="replace")
    if code:
        yield f"it exited with {code}, after printing {said[-300:]!r}"
    if not (proof := project / "proof.txt").exists() or PROOF not in proof.read_text():
        yield "the task is not done"
    if "the whole report is" not in said:
        yield "the run ended with no report"
    for path, text in agent.files.items():
        if (home / path).read_text() != text:
            yield f"{path} was changed"
    if left := _programs_with(f"HOME={home}"):
        yield f"{', '.join(left)} still ran"
    if any(temporary.glob("elbowroom-*")):
        yield "a temporary folder was left"


def _lay_out(agent: Agent, folder: Path) -> tuple[Path, Path, Path]:
    home, project, temporary = folder / "home", folder / "project", folder / "tmp"
    for each in (home / "my models", project, temporary):
        each.mkdir(parents=True)
    subprocess.run(["git", "init", "--quiet", project], check=True)
    shutil.copy(llama.model_path("tagged"), home / "my models" / "scripted.gguf")
    for path, text in agent.files.items():
        (home / path).parent.mkdir(parents=True, exist_ok=True)
        (home / path).write_text(text)
    return home, project, temporary


def _put_llama_server(folder: Path, variables: dict[str, str]) -> None:
    """Put a `llama-server` in the folder that runs the real one with these variables.

    The wrapper keeps them out of the agent's environment.
    """
    words = ["env", *(f"{name}={value}" for name, value in variables.items()), str(llama.server_binary())]
    (folder / "llama-server").write_text(f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n')
    (folder / "llama-server").chmod(0o755)


def _script(agent: Agent) -> Script:
    markup = MARKUPS[_TEMPLATE]

    def script(prompt: str) -> str:
        conversation, begun = markup.split(prompt)
        if agent.call is None:
            turn = Turn("I write it.", f"proof.txt\n```\n{PROOF}\n```")
        elif f'"{agent.call.name}"' not in conversation:  # a request for a title, which has no tools
            turn = Turn("A title.", "The proof")
        elif PROOF not in conversation:
            turn = Turn("I run it.", calls=[agent.call])
        else:
            turn = Turn("It worked.", "The proof is written.", [agent.last_call] if agent.last_call else [])
        return markup.go_on(begun, turn)

    return script


def _programs_with(variable: str) -> list[str]:
    """Return the names of the running programs that have this variable in their environment."""
    names = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if variable.encode() in (process / "environ").read_bytes().split(b"\0"):
                names.append(f"{(process / 'comm').read_text().strip()} ({process.name})")
    return names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab launch", description=__doc__)
    parser.add_argument("--agents", nargs="+", choices=AGENTS, default=list(AGENTS), help="default: all")
    parser.add_argument("--window", default="16k", help="default: 16k")
    parser.add_argument("--key", action="store_true", help="have the proxy ask for a client key")
    parser.add_argument("--download", action="store_true", help="name the model as on Hugging Face")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep files and logs in a new folder")
    return parser
