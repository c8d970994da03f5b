"""Draws prompt size per turn against the window, as SVG: one panel per contender, for one transcript."""

from collections.abc import Iterator, Sequence
from html import escape
from itertools import groupby

from lab.bench.compaction.results import Replayed, Result, scores
from lab.bench.compaction.tap import reserve_for

WIDTH, LEFT, RIGHT = 900, 60, 70
HEADER, PANEL, PLOT, FOOTER = 40, 132, 96, 34
SPAN = WIDTH - LEFT - RIGHT
STYLE = """
text { font: 12px sans-serif; fill: #57606a }
.title { font-weight: bold; font-size: 13px; fill: #1f2328 }
.end { text-anchor: end } .middle { text-anchor: middle }
.plot { fill: #f6f8fa } .reserve { fill: #fff1c2 } .failed { fill: #f5b5b5 } .cramped { fill: #cf222e }
.window { stroke: #1f2328 } .prompt { fill: none; stroke: #0969da; stroke-width: 1.4; stroke-linejoin: round }
"""


def draw(results: Sequence[Result]) -> str:
    """Draw the longest transcript as each contender forwarded it."""
    setup = results[0].setup
    longest = [max(result.transcripts, key=lambda replayed: len(replayed.turns)) for result in results]
    bottom = HEADER + PANEL * len(results)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + FOOTER}" width="{WIDTH}">',
        f'<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>',
        _text(LEFT, 24, f"Prompt tokens per turn of {longest[0].transcript}", "title"),
        _text(LEFT + SPAN, 24, "red band: failed turns; red dot: cramped turn", "end"),
    ]
    for row, (result, replayed) in enumerate(zip(results, longest, strict=True)):
        parts.append(f'<g transform="translate({LEFT} {HEADER + PANEL * (row + 1) - PLOT})">')
        parts += [*_frame(result.title, replayed, setup.window), *_turns(replayed, setup.window), "</g>"]
    turns = len(longest[0].turns)
    for turn in range(0, turns, max(1, 10 ** len(str(turns // 5)) // 2)):
        parts.append(_text(LEFT + SPAN * turn / turns, bottom + 18, str(turn), "middle"))
    return "\n".join([*parts, _text(LEFT + SPAN + 6, bottom + 18, "turn"), "</svg>\n"])


def _frame(title: str, replayed: Replayed, window: int) -> Iterator[str]:
    reserve, score = reserve_for(window), scores([replayed])
    band = PLOT * reserve / window
    figures = ", ".join(f"{name} {score[name]}" for name in ("failed", "cramped", "prefill"))
    yield _text(0, -8, title, "title")
    yield _text(SPAN, -8, figures, "end")
    yield f'<rect class="plot" width="{SPAN}" height="{PLOT}"/>'
    yield f'<rect class="reserve" width="{SPAN}" height="{band:.1f}"/>'
    yield f'<line class="window" x2="{SPAN}"/>'
    yield _text(SPAN + 6, 4, "window")
    yield _text(SPAN + 6, band + 4, "reserve")
    for tokens, y in ((window, 0.0), (window - reserve, band), (0, PLOT)):
        yield _text(-6, y + 4, str(tokens), "end")


def _turns(replayed: Replayed, window: int) -> Iterator[str]:
    step = SPAN / len(replayed.turns)
    for failed, group in groupby(enumerate(replayed.turns), key=lambda pair: pair[1].tokens is None):
        run = [(step * index, PLOT * (1 - (turn.tokens or 0) / window), turn) for index, turn in group]
        if failed:
            yield f'<rect class="failed" x="{run[0][0]:.1f}" width="{step * len(run):.1f}" height="{PLOT}"/>'
            continue
        points = " ".join(f"{x + step / 2:.1f},{y:.1f}" for x, y, _ in run)
        yield f'<polyline class="prompt" points="{points}"/>'
        for x, y, turn in run:
            if turn.cramped:
                yield f'<circle class="cramped" cx="{x + step / 2:.1f}" cy="{y:.1f}" r="2.5"/>'


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text class="{style}" x="{x:.0f}" y="{y:.0f}">{escape(text)}</text>'
