"""Replays agent transcripts through Elbowroom, baselines and peers, and scores what each forwards.

Each contender's raw result is saved in --out. The table and the picture show everything in that folder, so
one contender can be run again alone.

FOLDER holds one JSON file for each transcript, in any subfolders. A file is one conversation in the form of a
chat completions request. `tools` may be left out, and other keys are ignored.

    {"messages": [
       {"role": "system", "content": "You are a coding agent."},
       {"role": "user", "content": "Fix the test."},
       {"role": "assistant", "content": null, "tool_calls": [{"id": "a", "type": "function",
         "function": {"name": "read", "arguments": "{\\"path\\": \\"test.py\\"}"}}]},
       {"role": "tool", "tool_call_id": "a", "content": "def test(): ..."},
       {"role": "assistant", "content": "I see the bug."}],
     "tools": [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]}

Each assistant message that follows another role is a turn. The messages before it are sent as a request, and
the message itself shows what the agent needed from them.

The published figures use twelve MIT-licensed transcripts from GitHub. The lab does not fetch or convert them.
Each entry below names a subfolder of FOLDER, its source, and how the source was converted.

claude-code: entireio/cli, branch entire/checkpoints/v1, commit 394f81fab87f
    94/de498254e2/0/full.jsonl is todos.json, 50/98e5414812/0/full.jsonl is tasks.json, and
    3c/bad94bdc0c/0/full.jsonl is plan.json. Reasoning is dropped. The recordings have no system prompt, so it
    is "You are a coding agent." They have no tool schemas either, so each tool has its name as its
    description, and an empty schema for each argument.

pi: badlogic/pi-mono, commit 83378aad7e74
    packages/coding-agent/test/fixtures/large-session.jsonl is large-session.json. Aborted turns are dropped,
    and reasoning is kept as `reasoning_content`. It has no system prompt or tools.

swe-gym-openhands: zhu-yiqi/agent-data-protocol, a copy of neulab/agent-data-protocol, commit df5b5adc3b61
    datasets/swe-gym_openhands_sampled_trajectories/sample_raw.json holds the five runs
    Project-MONAI__MONAI-3715, -5686 and -6849, getmoto__moto-6387 and python__mypy-15976. Each keeps its
    tools, and its messages keep only the keys in the example above.

swe-smith: SWE-bench/SWE-smith, commit cf2e649d1eb4
    The messages are the `history` of tests/test_logs/trajectories/*/*.traj, for pandas' pr_53652 and pr_53856
    and pydantic's pr_8316. Content parts are joined into one string, the first of `tool_call_ids` becomes
    `tool_call_id`, and other keys are dropped.

In the first two, people's names, addresses, home folders and package scopes were replaced. A conversion that
leaves them in has slightly different token counts, so its figures may differ a little.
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
    add("folder", type=Path, metavar="FOLDER", help="holds the transcripts, in the format above")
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
