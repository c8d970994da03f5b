"""Replays agent transcripts through Elbowroom, baselines and peers, and scores what each forwards.

Each contender's raw result is saved in --out. The table and the picture show everything in that folder, so
one contender can be run again alone.
"""

import argparse
import sys
from pathlib import Path

import httpx

from lab.bench.compaction import results, transcripts
from lab.bench.compaction.contenders import TITLES, isolate_peers, serving
from lab.bench.compaction.picture import draw
from lab.bench.compaction.replay import Script, replay, script
from lab.bench.compaction.results import Result, Setup
from lab.bench.compaction.tap import Model, real_model, tapping
from lab.bench.overhead.table import table
from lab.cache import LabError, cache_dir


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
    if unknown := set(args.held_out) - set(setup.transcripts):
        raise LabError(f"--held-out takes some of these, not {min(unknown)}: {', '.join(setup.transcripts)}")
    out = args.out or cache_dir() / "compaction" / setup.slug()
    out.mkdir(parents=True, exist_ok=True)
    results.load(out, [name for name in TITLES if name not in args.run], setup)  # fail now, not at the end

    isolate_peers(args.run, setup.template, "bench", "compaction", *argv)
    if args.run:
        _measure(args.run, setup, args.folder, out)
    _report(setup, args.held_out, out)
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
    add("--held-out", nargs="+", default=[], metavar="NAME", help="paths in the folder, also reported apart")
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
    with real_model(setup.template, setup.window) as model:
        scripts = [_script(transcripts.read(folder, name), setup, model) for name in setup.transcripts]
        for contender in contenders:
            results.save(out, contender, _contest(contender, scripts, setup, model))


def _script(recorded: transcripts.Transcript, setup: Setup, model: Model) -> Script:
    sent = transcripts.with_output_as_user(recorded) if setup.output_as_user else recorded
    if setup.system_tokens:
        sent = transcripts.with_longer_system_prompt(
            sent, setup.system_tokens, lambda text: len(model.tokenize(text))
        )
    try:
        return script(recorded, sent, model, setup.cap)
    except httpx.HTTPStatusError as error:
        raise LabError(f"the template refuses {recorded.name}: {error.response.text}") from error


def _contest(contender: str, scripts: list[Script], setup: Setup, model: Model) -> Result:
    replayed = []
    with tapping(model) as tap, serving(contender, tap) as conversation:
        for each in scripts:
            replayed.append(replay(each, tap, conversation()))
            figures = ", ".join(f"{name} {value}" for name, value in results.scores(replayed[-1:]).items())
            print(f"{contender}: {each.name}: {figures}", file=sys.stderr, flush=True)
    return Result(title=TITLES[contender], setup=setup, transcripts=replayed)


def _report(setup: Setup, held_out: list[str], out: Path) -> None:
    if not (saved := results.load(out, list(TITLES), setup)):
        raise LabError(f"{out} holds no results yet")
    groups = {setup.describe().capitalize(): setup.transcripts}
    if held_out:
        groups["Without the held-out transcripts"] = [n for n in setup.transcripts if n not in held_out]
        groups[f"Held out: {', '.join(held_out)}"] = held_out
    report = "\n".join(f"{heading}\n\n{_table(saved, names)}\n" for heading, names in groups.items())
    (out / "table.md").write_text(report, encoding="utf-8")
    (out / "prompts.svg").write_text(draw(saved), encoding="utf-8")
    print(report)
    print(f"Picture: {out / 'prompts.svg'}")


def _table(saved: list[Result], names: list[str]) -> str:
    """Return each contender's scores over the transcripts of these names."""
    scores = [results.scores([each for each in one.transcripts if each.transcript in names]) for one in saved]
    rows = ([result.title, *figures.values()] for result, figures in zip(saved, scores, strict=True))
    return table(["", *scores[0]], rows)
