"""Replays agent transcripts through Elbowroom, no proxy and its peers, and scores what each forwards.

Each contender's raw result is saved in --out. The table and the picture show everything in that folder, so
one contender can be run again alone.
"""

import argparse
import sys
from pathlib import Path

import httpx

from lab.bench.compaction import results, transcripts
from lab.bench.compaction.contenders import PEERS, TITLES, serving
from lab.bench.compaction.picture import draw
from lab.bench.compaction.replay import Script, replay, script
from lab.bench.compaction.results import Result, Setup
from lab.bench.compaction.tap import Model, tapping
from lab.cache import LabError, cache_dir
from lab.llama import llama_server, model_path, server_binary, template_path
from lab.processes import loopback_only

MODEL = "noise"


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    setup = Setup(
        window=args.window,
        template=args.template,
        cap=args.cap,
        system_tokens=args.system_tokens,
        output_as_user=args.output_as_user,
        transcripts=transcripts.find(args.folder, args.only),
    )
    out = args.out or cache_dir() / "compaction" / setup.slug()
    out.mkdir(parents=True, exist_ok=True)
    results.load(out, [name for name in TITLES if name not in args.run], setup)  # fail now, not at the end

    if peers := [PEERS[name] for name in args.run if name in PEERS]:
        server_binary(), model_path(MODEL), template_path(setup.template)
        for peer in peers:
            peer.install()
        loopback_only("bench", "compaction", *argv)
    if args.run:
        _measure(args.run, setup, args.folder, out)
    _report(setup, out)
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="lab bench compaction",
        description=__doc__,
        epilog=results.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("folder", type=Path, help="holds the transcripts: JSON files with `messages` and perhaps `tools`")
    add("--only", nargs="+", default=[], metavar="SUBFOLDER", help="names or patterns, such as pi 'swe-*'")
    add("--window", type=int, default=16384, help="in tokens (default 16384)")
    add("--template", default="qwen3_8", help="the chat template (default qwen3_8)")
    add("--cap", type=int, help="send this max_tokens, as most agents do")
    add("--system-tokens", type=int, default=0, metavar="N", help="lengthen the system prompt by about N")
    add("--output-as-user", action="store_true", help="calls as fenced text, and output as user messages")
    add(
        "--run",
        nargs="*",
        choices=TITLES,
        default=list(TITLES),
        metavar="CONTENDER",
        help=f"any of {', '.join(TITLES)} (default all); with no name, only report what --out holds",
    )
    add("--out", type=Path, help="the folder for results (default: one per setup, in the lab's cache)")
    return parser


def _measure(contenders: list[str], setup: Setup, folder: Path, out: Path) -> None:
    with (
        llama_server(MODEL, setup.template, "-c", str(setup.window), "-np", "1") as server,
        _client(server.url) as llama,
    ):
        model = Model(llama)
        if model.window != setup.window:
            raise LabError(f"llama-server rounds that window; use --window {model.window}")
        scripts = [_script(transcripts.read(folder, name), setup, model) for name in setup.transcripts]
        for contender in contenders:
            results.save(out, contender, _contest(contender, scripts, setup, model))


def _script(transcript: transcripts.Transcript, setup: Setup, model: Model) -> Script:
    if setup.output_as_user:
        transcript = transcripts.with_output_as_user(transcript)
    if setup.system_tokens:
        transcript = transcripts.with_longer_system_prompt(
            transcript, setup.system_tokens, lambda text: len(model.tokenize(text))
        )
    try:
        return script(transcript, model, setup.cap)
    except httpx.HTTPStatusError as error:
        raise LabError(f"the template refuses {transcript.name}: {error.response.text}") from error


def _contest(contender: str, scripts: list[Script], setup: Setup, model: Model) -> Result:
    replayed = []
    with tapping(model) as tap, serving(contender, tap.url, setup.window) as url, _client(url) as proxy:
        for each in scripts:
            replayed.append(replay(each, tap, proxy))
            figures = ", ".join(f"{name} {value}" for name, value in results.scores(replayed[-1:]).items())
            print(f"{contender}: {each.name}: {figures}", file=sys.stderr, flush=True)
    return Result(title=TITLES[contender], setup=setup, transcripts=replayed)


def _client(url: str) -> httpx.Client:
    # A reused connection may be one that the server is closing, which would count as a failed turn.
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(base_url=url, timeout=300, limits=limits, trust_env=False)


def _report(setup: Setup, out: Path) -> None:
    if not (saved := results.load(out, list(TITLES), setup)):
        raise LabError(f"{out} holds no results yet")
    table = results.table({result.title: result.transcripts for result in saved})
    report = f"{setup.describe().capitalize()}\n\n{table}\n"
    (out / "table.md").write_text(report, encoding="utf-8")
    (out / "prompts.svg").write_text(draw(saved), encoding="utf-8")
    print(report)
    print(f"Picture: {out / 'prompts.svg'}")
