"""The two simple policies that a compactor has to beat: a sliding window, and masking old tool output.

Both are made as good as such a simple policy can be. They count exactly, keep the system prompt and the first
user message, drop whole steps, and cut only when the prompt overflows. A cut then goes deep and stays, so the
server's cache serves the turns between cuts.
"""

from bisect import bisect_left
from collections.abc import Callable

from lab.bench.compaction.transcripts import text_of
from lab.wire import Json

TITLES = {"sliding": "sliding window", "masking": "masking old output"}
FULL_AFTER_A_CUT = 0.5
UNMASKED_RESULTS = 3
MASK = "[Old output removed.]"


class Baseline:
    """Fits the growing requests of one conversation to `limit` tokens."""

    def __init__(self, name: str, limit: int, count: Callable[[Json], int]) -> None:
        self._masks = name == "masking"
        self._limit = limit
        self._count = count
        self._first_kept = 0
        self._first_unmasked = 0
        self._first_unclipped = 0

    def fit(self, request: Json) -> Json:
        if self._count(fitted := self._from(self._first_kept, request)) <= self._limit:
            return fitted
        messages = request["messages"]
        self._first_unclipped = len(messages)
        if self._masks:
            results = [index for index, message in enumerate(messages) if message["role"] == "tool"]
            self._first_unmasked = min(results[-UNMASKED_RESULTS:], default=0)
        # Masking alone cannot fit a long conversation, so it too drops the oldest steps when it must.
        steps = [i for i in range(self._first_kept, len(messages)) if messages[i]["role"] != "tool"]
        target = self._limit * FULL_AFTER_A_CUT
        first = bisect_left(steps[:-1], True, key=lambda at: self._count(self._from(at, request)) <= target)
        self._first_kept = steps[first]
        return self._from(self._first_kept, request)

    def _from(self, first_kept: int, request: Json) -> Json:
        messages = request["messages"]
        task = next((index for index, message in enumerate(messages) if message["role"] == "user"), 0)
        kept = [
            self._shortened(i, message) for i, message in enumerate(messages) if i <= task or i >= first_kept
        ]
        return request | {"messages": kept}

    def _shortened(self, index: int, message: Json) -> Json:
        if message["role"] == "tool" and index < self._first_unmasked:
            return message | {"content": MASK}
        # A cut takes the middle out of a message that is over a third of the limit, at 3 characters a token.
        text, end = text_of(message.get("content")), self._limit // 2
        if message["role"] != "system" and index < self._first_unclipped and len(text) > 2 * end:
            return message | {"content": f"{text[:end]}\n[...]\n{text[-end:]}"}
        return message
