"""The `elbowroom` command. Each subcommand imports only what it needs."""

import argparse
import os
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn, TypeAlias

from pydantic import PositiveInt, TypeAdapter

from proxy.dialects import DIALECTS
from proxy.errors import CommandError
from proxy.settings import Settings, load_settings
from proxy.settings.load import PREFIX, unknown
from proxy.settings.values import Window

_FLAGS = [name for name in Settings.model_fields if name != "routes"]

_Commands: TypeAlias = "argparse._SubParsersAction[_Parser]"
_Handler = Callable[[argparse.Namespace, Settings], int]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise CommandError(f"{message} (see {self.prog} --help)")


def main(argv: list[str] | None = None) -> int:
    try:
        ours, agent_arguments = _split(sys.argv[1:] if argv is None else argv)
        args, unknown_flags = _parser().parse_known_args(
            ours, argparse.Namespace(agent_arguments=agent_arguments)
        )
        if unknown_flags:
            flag = unknown_flags[0].partition("=")[0]
            hint = " (the agent's own arguments go after --)" if args.run is _run else ""
            if flag in map(_flag, _FLAGS):
                raise CommandError(f"{flag}: this command has no such option; see its --help")
            if not flag.startswith("-"):
                raise CommandError(f"{flag}: unexpected word; write a switch as --NAME or --no-NAME{hint}")
            raise CommandError(f"{flag}: {unknown(flag, map(_flag, _FLAGS))}{hint}")
        flags = {name: value for name, value in vars(args).items() if name in _FLAGS}
        status = int(args.run(args, load_settings(flags, args.config)))
        sys.stdout.flush()
        return status
    except CommandError as error:
        print(f"elbowroom: {error}", file=sys.stderr)
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
        # Python flushes stdout again as it exits, which would print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Split the arguments into our own and those that `run` passes to its agent."""
    if words[:1] != ["run"]:
        return words, []
    end = words.index("--") if "--" in words else len(words)
    ours = words[:end]
    if "--llama-args" in ours[:-1]:  # argparse would take a value such as `--mlock` for a flag of ours
        at = ours.index("--llama-args")
        ours[at : at + 2] = ["=".join(ours[at : at + 2])]
    return ours, words[end + 1 :]


def _run(args: argparse.Namespace, settings: Settings) -> int:
    if sys.platform == "win32":
        raise CommandError(
            "run needs Linux, macOS or WSL; here, use `elbowroom serve` and `elbowroom connect`"
        )
    from proxy.commands.run.command import Options, run

    options = Options(args.agent, args.agent_arguments, args.model, args.llama_args, args.url, args.key)
    return run(options, settings)


def _serve(args: argparse.Namespace, settings: Settings) -> int:
    from proxy.commands.serve import serve

    serve(settings)
    return 0


def _doctor(args: argparse.Namespace, settings: Settings) -> int:
    from proxy.commands.doctor import doctor

    return doctor(settings)


def _explain(args: argparse.Namespace, settings: Settings) -> int:
    from proxy.commands.explain import explain
    from proxy.commands.explain.recorded import Choice

    if (args.request or args.attempt) and not args.turn:
        raise CommandError("--request and --attempt need --turn N")
    choice = Choice(args.turn, args.request, args.attempt) if args.turn else None
    _print(explain(args.path, settings, args.window, args.api, as_json=args.json, choice=choice))
    return 0


def _report(args: argparse.Namespace, settings: Settings) -> int:
    from proxy.commands.report import as_json, fetch, layout

    key = args.key
    if not (key or args.url) and settings.client_keys:  # whoever can read the proxy's settings has its keys
        key = next(iter(settings.client_keys.values())).get_secret_value()
    report = fetch(args.url or settings.url, key)
    _print(as_json(report) if args.json else layout.full_text(report, all_events=args.all))
    return 0


def _print(text: str) -> None:
    """Print text, with a question mark for each character that the terminal's encoding lacks."""
    print(text.encode(sys.stdout.encoding, "replace").decode(sys.stdout.encoding))


def _connect(args: argparse.Namespace, settings: Settings) -> int:
    from proxy.commands.connect import connect

    print(connect(args.client, args.url or settings.url, key=args.key, model=args.model))
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="elbowroom", description="Keeps coding agents alive on a small context window.")
    parser.add_argument("--version", action="version", version=f"elbowroom {version('elbowroom')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    _add_run(commands)
    _add_command(commands, "serve", _serve, "run the proxy", _FLAGS)
    _add_command(commands, "doctor", _doctor, "check the settings and each upstream", _FLAGS)
    _add_explain(commands)
    _add_connect(commands)
    _add_report(commands)
    return parser


def _add_command(
    commands: _Commands, name: str, run: _Handler, purpose: str, settings: list[str]
) -> argparse.ArgumentParser:
    parser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
    parser.add_argument("--config", type=Path, metavar="FILE", help="a TOML file of settings")
    parser.set_defaults(run=run)
    for setting in settings:
        _add_setting(parser, setting)
    return parser


def _add_run(commands: _Commands) -> None:
    run = _add_command(commands, "run", _run, "start llama-server, the proxy and an agent", [])
    run.usage = "%(prog)s AGENT [--model MODEL] [OPTIONS] [-- THE AGENT'S ARGUMENTS]"
    run.add_argument("agent", metavar="AGENT", help="such as opencode, pi, codex or claude")
    run.add_argument("--model", help="a GGUF file, a Hugging Face name, or a model of --upstream")
    run.add_argument("--llama-args", default="", metavar="FLAGS", help='more flags, such as "-ngl 20 -fa on"')
    _add_address(run)
    for setting in _FLAGS:
        _add_setting(run, setting)


def _add_explain(commands: _Commands) -> None:
    budget = ["completion_reserve_tokens", "compaction_threshold", "max_output_tokens", "tokenizer"]
    purpose = "show what the model got in a recorded turn, or would get"
    explain = _add_command(commands, "explain", _explain, purpose, budget)
    explain.add_argument("path", type=Path, metavar="PATH", help="a recording's folder, or a request's JSON")
    explain.add_argument("--turn", type=ordinal, metavar="N", help="the recorded turn to show")
    explain.add_argument("--request", type=ordinal, metavar="N", help="if the agent sent it more than once")
    explain.add_argument("--attempt", type=ordinal, metavar="N", help="if it was forwarded more than once")
    explain.add_argument("--window", type=window, metavar="N", help="such as 16384 or 16k")
    explain.add_argument(
        "--api", choices=[dialect.name for dialect in DIALECTS], help="if the body doesn't show it"
    )
    explain.add_argument("--json", action="store_true", help="print the forwarded request itself")


def _add_connect(commands: _Commands) -> None:
    purpose = "print the configuration that points a client at the proxy"
    connect = _add_command(commands, "connect", _connect, purpose, ["port"])
    connect.add_argument("client", metavar="CLIENT", help="such as opencode, codex or aider")
    _add_address(connect)
    connect.add_argument("--model", help="the model to use, if there are several")


def _add_report(commands: _Commands) -> None:
    purpose = "say what happened to each conversation in the last day"
    report = _add_command(commands, "report", _report, purpose, ["port"])
    _add_address(report)
    report.add_argument("--all", action="store_true", help="list every event, and not only the latest")
    report.add_argument("--json", action="store_true", help="print the report as JSON")


def _add_address(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--url", help="where the proxy is running")
    parser.add_argument(
        "--key", default=os.environ.get(f"{PREFIX}KEY"), help=f"a client key (or {PREFIX}KEY)"
    )


def _add_setting(parser: argparse.ArgumentParser, name: str) -> None:
    field = Settings.model_fields[name]
    is_switch = field.annotation is bool or name in ("forward_authorization", "mend_replies")
    shown = ",".join(field.default) if isinstance(field.default, tuple) else field.default
    default = f" (default: {shown})" if shown and not is_switch else ""
    kind: dict[str, Any] = {"action": argparse.BooleanOptionalAction} if is_switch else {"metavar": "VALUE"}
    if name == "upstream":
        kind["action"] = "append"
    parser.add_argument(_flag(name), default=argparse.SUPPRESS, help=f"{field.description}{default}", **kind)


# argparse puts the names of these two functions in its messages, as in "invalid window value".
def window(text: str) -> int:
    return int(TypeAdapter(Window).validate_python(text))


def ordinal(text: str) -> int:
    return TypeAdapter(PositiveInt).validate_python(text)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
