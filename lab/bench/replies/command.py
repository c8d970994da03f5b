"""`uv run -m lab bench replies`: run faulty tasks and good replies through each contender.

Every contender has its default settings. Only Elbowroom's Responses streams are read with the SDK's strict
helper, which raises on llama-server's own. forge has no Responses API, and runs in a network namespace that
has only loopback. The command exits with 1 if Elbowroom leaves a task undone or changes a good reply.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from lab import sdk
from lab.bench.overhead.table import table
from lab.bench.replies.cases import ALL, FAULTY, GOOD, WINDOW, Case
from lab.bench.replies.trial import Trial, Verdict, Way
from lab.processes import elbowroom, free_port, loopback_only, pypi_environment, running
from lab.puppet import prepare, puppet

FORGE_VERSION = "0.10.0"
TITLES = {"none": "No proxy", "forge": f"forge {FORGE_VERSION}", "elbowroom": "Elbowroom"}

Verdicts = defaultdict[tuple[str, str], list[Verdict]]
"""The verdicts of all runs, by the names of the case and of the contender."""


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    prepare(*args.templates)
    if "forge" in args.run:
        _forge_python()
        loopback_only("bench", "replies", *argv)
    ways = [Way(api, not args.whole) for api in args.api]
    faulty, good = ([case for case in cases if args.only in case.name.lower()] for cases in (FAULTY, GOOD))
    verdicts: Verdicts = defaultdict(list)
    for template in args.templates:
        print(f"lab: running the cases of {template}", file=sys.stderr, flush=True)
        cases = [case for case in faulty + good if template in case.templates]
        with puppet(lambda prompt: "", template, "-c", str(WINDOW), "-np", "1") as server:
            for name in args.run:
                with _serving(name, server.url) as url:
                    trial = Trial(server, template, url, strict=name == "elbowroom")
                    for case, way in product(cases, ways):
                        verdict = (trial.task if case in faulty else trial.good_reply)(case, way)
                        verdicts[case.name, name].append(verdict)
                        if verdict.fault and (args.explain or name == "elbowroom"):
                            print(
                                f"lab: {name}: {case.name} ({template}, {way}): {verdict.fault}",
                                file=sys.stderr,
                            )
    print(f"\n{_table('Faulty tasks finished', faulty, args.run, verdicts, counts_faults=False)}")
    print(f"\n{_table('Good replies changed', good, args.run, verdicts, counts_faults=True)}")
    ours = [each for (_, name), found in verdicts.items() if name == "elbowroom" for each in found]
    return int(any(each.fault for each in ours))


def _table(
    title: str, cases: Sequence[Case], contenders: Sequence[str], verdicts: Verdicts, *, counts_faults: bool
) -> str:
    def share(found: Sequence[Verdict]) -> str:
        return f"{sum(bool(each.fault) == counts_faults for each in found)} of {len(found)}"

    names = [name for name in dict.fromkeys(case.name for case in cases) if verdicts[name, contenders[0]]]
    totals = [[each for name in names for each in verdicts[name, contender]] for contender in contenders]
    rows = [[name, *(share(verdicts[name, contender]) for contender in contenders)] for name in names]
    rows.append(["**All**", *map(share, totals)])
    rows.append(["Tokens written", *(f"{sum(each.written for each in found):,}" for found in totals)])
    return table([title, *(TITLES[contender] for contender in contenders)], rows)


@contextmanager
def _serving(contender: str, upstream: str) -> Iterator[str]:
    if contender == "elbowroom":
        with elbowroom("--upstream", upstream) as proxy:
            yield proxy.url
    elif contender == "forge":
        port = free_port()
        flags = ("--backend-url", upstream, "--host", "127.0.0.1", "--port", str(port))
        ready = f"http://127.0.0.1:{port}/forge/health"
        with (
            tempfile.TemporaryDirectory() as home,
            running([_forge_python(), "-m", "forge.proxy", *flags], ready, env={"HOME": home}) as proxy,
        ):
            yield proxy.url
    else:
        yield upstream


def _forge_python() -> Path:
    return pypi_environment("forge", f"forge-guardrails=={FORGE_VERSION}", python="3.12") / "python"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="lab bench replies", description=__doc__)
    parser.add_argument("--run", nargs="+", choices=TITLES, default=list(TITLES), help="default: all")
    parser.add_argument("--templates", nargs="+", choices=ALL, default=ALL, help="default: all")
    parser.add_argument("--api", nargs="+", choices=sdk.APIS, default=["chat"], help="default: chat")
    parser.add_argument("--whole", action="store_true", help="ask for replies that are not streamed")
    parser.add_argument("--only", type=str.lower, default="", metavar="WORDS", help="of the cases' names")
    parser.add_argument("--explain", action="store_true", help="say why the peers fail, as for Elbowroom")
    return parser
