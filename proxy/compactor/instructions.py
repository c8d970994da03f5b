"""What the user said in the steps that are cut: word for word while it fits, and the latest first."""

import math
from bisect import bisect_left
from functools import cached_property
from itertools import accumulate

from proxy.compactor.clip import clipped
from proxy.history.thread import Thread
from proxy.history.view import Kind, Role
from proxy.history.voices import answers_command, is_instruction, is_paste

_BLOCKS = 3
_EXCERPT_CHARACTERS = 600
_LONGEST_GUESSED_TASK = 1000  # a model can say "OK" too, and what follows must not then be kept at any price


class Instructions:
    def __init__(self, thread: Thread) -> None:
        self._thread, self._history = thread, thread.history

    def quote(self, span: range, allowance: int, doubtful_allowance: int) -> list[str]:
        """The task and the user's latest words are quoted whatever the allowance.

        Prose that answers a command is as likely to be its output, so it comes after all that is sure.
        So do pasted logs and code, once there is no room for everything.
        """
        entries = self._thread.entries
        # Words that were said again are quoted once, where they were said last.
        latest = {entries[position].digest: position for position in self._spoken if position in span}
        lines = {position: self._line(position) for position in self._required if position in span}
        others = sorted((position for position in latest.values() if position not in lines), reverse=True)
        doubtful = [position for position in others if self._is_doubtful(position)]
        sure = [position for position in others if not self._is_doubtful(position)]
        spare = allowance - sum(map(self._history.weigh, lines.values()))
        if sum(map(self._weight, sure)) > spare:
            doubtful += [position for position in sure if is_paste(entries[position])]
            sure = [position for position in sure if not is_paste(entries[position])]

        spare = self._take(self._in_blocks(sure, spare, allowance // _BLOCKS), spare, lines)
        self._take(sorted(doubtful, reverse=True), min(spare, doubtful_allowance), lines)
        # The count comes last, so that the words before it stay in the server's cache.
        left_out = sum(position not in lines for position in others)
        gap = [f"({left_out} older user messages are left out.)"] if left_out else []
        return [lines[position] for position in sorted(lines)] + gap

    def _in_blocks(self, latest_first: list[int], allowance: int, block: int) -> list[int]:
        """Less the oldest, in blocks: if one went at each cut, none would stay in the server's cache."""
        whole = map(self._weight, reversed(latest_first))
        weights = [weight if weight <= allowance else _EXCERPT_CHARACTERS // 3 for weight in whole]
        excess = sum(weights) - allowance
        if excess <= 0 or not block:
            return latest_first
        to_drop = math.ceil(excess / block) * block
        dropped = bisect_left(list(accumulate(weights, initial=0)), to_drop)
        return latest_first[: max(len(latest_first) - dropped, 1)]

    def _take(self, positions: list[int], allowance: int, lines: dict[int, str]) -> int:
        for position in positions:
            # One long paste must not push out every instruction before it.
            fits = self._weight(position) <= allowance
            line = self._line(position, None if fits else _EXCERPT_CHARACTERS)
            if (weight := self._history.weigh(line) + 1) > allowance:
                break
            lines[position] = line
            allowance -= weight
        return allowance

    def _line(self, position: int, characters: int | None = None) -> str:
        index = self._thread.indices[position]
        speaker = "System" if self._history.entries[index].role is Role.SYSTEM else "User"
        if self._is_doubtful(position):
            speaker += " (or the command's output)"
        if any(part.kind is Kind.MEDIA for part in self._history.parts(index)):
            speaker += " (with an attachment that is no longer shown)"
        text = self._history.text(index).strip()
        return f"{speaker}: {clipped(text, characters) if characters else text}"

    def _weight(self, position: int) -> int:
        """Of its words alone."""
        entry = self._thread.entries[position]
        if entry.results or entry.unsure:
            return self._history.weigh(self._history.text(self._thread.indices[position]))
        return entry.weight

    def _is_doubtful(self, position: int) -> bool:
        return answers_command(self._history, self._thread.indices[position])

    @cached_property
    def _spoken(self) -> list[int]:
        return [at for at, index in enumerate(self._thread.indices) if is_instruction(self._history, index)]

    @cached_property
    def _required(self) -> set[int]:
        """The task, and the latest words by each reading of what counts as the user's."""
        entries = self._thread.entries
        possible = [at for at in self._spoken if entries[at].role is not Role.SYSTEM]
        sure = [at for at in possible if entries[at].role is Role.USER and not self._is_doubtful(at)]
        task = [at for at in sure if at == self._thread.task and entries[at].weight <= _LONGEST_GUESSED_TASK]
        return {*task, *sure[-1:], *possible[-1:]}
