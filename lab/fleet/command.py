"""Runs four agents on two real llama-servers, and checks where their requests go, also when one fails.

The exit code is 1 if a scenario does not end as docs/servers.md says.
"""

import argparse

from lab import llama, routers
from lab.cache import LabError
from lab.fleet.scenarios import SCENARIOS
from lab.processes import loopback_only


def main(argv: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="lab fleet", description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS), help=", ".join(SCENARIOS))
    names = parser.parse_args(argv).scenarios
    if unknown := [name for name in names if name not in SCENARIOS]:
        raise LabError(f"no scenario is called {unknown[0]!r}; choose from {', '.join(SCENARIOS)}")
    _fetch(names)
    loopback_only("fleet", *argv)

    print("| Scenario | Split at first | At the end | Moves | Cuts | Read again | Failed | As promised |")
    print("|---|---|---|---:|---:|---:|---:|---|")
    all_held = True
    for name in names:
        run, held = SCENARIOS[name]()
        splits = ["+".join(map(str, run.split(turn))) for turn in (0, -1)]
        cells = [*splits, run.moves, run.named("compact"), f"{run.read_again:.1%}", run.failed]
        print(f"| `{name}` |", " | ".join(map(str, cells)), "| yes |" if held else "| NO |", flush=True)
        all_held &= held
    return int(not all_held)


def _fetch(names: list[str]) -> None:
    llama.fetch("noise", "qwen2_5")
    if any(name.startswith("smg") for name in names):
        routers.smg_program()
    if any(name.startswith("nginx") for name in names):
        routers.nginx_program()
