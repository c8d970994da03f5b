"""Judges a working day: each line of working state that a client sent must reach the model.

A line is checked from the first request that holds it. The day's last request must still hold every line. If
one is missing there, either the client's summary lost it or the step that writes it never worked.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from lab.bench.compaction.transcripts import text_of
from lab.clients.day import story
from lab.clients.servers import Exchange
from lab.wire import Json

_LINES = [line for lines in story.WORKING_STATE.values() for line in lines]


def lines_in(request: Json) -> list[str]:
    text = text_of(request)
    return [line for line in _LINES if line in text]


def lost(sent: Json, prompt: Json) -> Iterator[str]:
    """Yield the pieces of working state that `sent` holds and `prompt` lacks, in whole or in part."""
    yield from _pieces(set(lines_in(sent)) - set(lines_in(prompt)))
    # A finished task may go. If it stays without the reply that finished it, it looks open again.
    kept = text_of(prompt)
    if story.OLD_TASK in kept and story.OLD_TASK_DONE not in kept and story.OLD_TASK_DONE in text_of(sent):
        yield "the end of the finished task"


def faults(exchanges: Sequence[Exchange], prompts: Sequence[Json]) -> list[str]:
    """Describe what went wrong in the day. Requests have the numbers of the files that they are saved in."""
    requests = [json.loads(each.request) for each in exchanges]
    losses = defaultdict(list)
    for number, (exchange, sent, prompt) in enumerate(zip(exchanges, requests, prompts, strict=True), 1):
        if not exchange.failed:
            for piece in lost(sent, prompt):
                losses[piece].append(number)
    found = [f"{len(at)} prompts lack {piece}: {_ranges(at)}" for piece, at in losses.items()]
    last = requests[-1] if requests else {}
    found += [
        f"the client ended the day without {piece}" for piece in _pieces(set(_LINES) - set(lines_in(last)))
    ]
    if requests and len(exchanges[-1].request) > max(len(each.request) for each in exchanges) / 2:
        found.append("the client did not compact its history")
    return found


def _pieces(lines: set[str]) -> list[str]:
    return [piece for piece, its_lines in story.WORKING_STATE.items() if lines.intersection(its_lines)]


def _ranges(numbers: list[int]) -> str:
    firsts = [number for number in numbers if number - 1 not in numbers]
    lasts = [number for number in numbers if number + 1 not in numbers]
    return ", ".join(f"{a}-{b}" if a < b else str(a) for a, b in zip(firsts, lasts, strict=True))
