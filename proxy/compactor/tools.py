"""Choosing which tool descriptions to shorten, where the tools would crowd out the work.

The tools open the prompt, so any change to them costs a whole prefill. They change only at a cut, and after
the first time only when the conversation has taken up another tool.
"""

from collections.abc import Sequence

from proxy.compactor.cut import ToolLevels
from proxy.compactor.steps import typical_step
from proxy.history.timeline import Timeline

CROWDING = 0.28  # the share of the window above which a fixed part may be shortened
_AMPLE = 20_000  # tokens; with this much space for the history, no tool is shortened
_STEPS = 9  # typical steps that the space should hold, beside the first
_LEAST_SAVING = 0.04  # of the window


def choose(
    timeline: Timeline,
    sizes: Sequence[tuple[set[str], list[int]]],
    previous: ToolLevels,
    window: int,
    fixed: int,
    space: int,
) -> ToolLevels:
    """Choose how far to shorten each tool.

    `fixed` is the system prompt with the tools whole, and `space` is what that leaves for the history. Both
    are in tokens. `sizes` has each tool's names, and its weight at each level.
    """
    history = timeline.history
    callers = (index for index in timeline.indices if history.entries[index].calls)
    called = {part.tool for index in callers for part in history.parts(index)}
    used = [not names.isdisjoint(called) for names, _ in sizes]
    basis = hash((timeline.history.fingerprint.fixed, *used))
    if previous.basis == basis:
        return previous
    rate = fixed / max(history.fixed_weight, 1)
    # Unused tools are shortened to free the `wanted` weight, and used ones only to free the `needed`.
    needed = (window // 3 - space) / rate
    opening = min(sum(map(timeline.weight_of, timeline.steps[:1])), window // 8)
    wanted = max(fixed - window // 4, opening + _STEPS * typical_step(timeline) - space) / rate
    wanted = max(wanted, needed) if space < _AMPLE else 0
    stages = [
        (False, 1, wanted),
        (False, 2, wanted),
        (False, 3, needed),
        *((True, n, needed) for n in (1, 2, 3)),
    ]
    levels, saved = [0] * len(sizes), 0
    longest_first = sorted(range(len(sizes)), key=lambda number: -sizes[number][1][0])
    for is_used, level, goal in stages:
        for number in longest_first:
            weights = sizes[number][1]
            saving = weights[levels[number]] - weights[level]
            if used[number] == is_used and saved < min(goal, wanted) and saving > 0:
                saved, levels[number] = saved + saving, level
    is_worth_it = saved * rate >= _LEAST_SAVING * window or (needed > 0 and saved > 0)
    return ToolLevels(tuple(levels), history.tools.digest, basis) if is_worth_it else ToolLevels()
