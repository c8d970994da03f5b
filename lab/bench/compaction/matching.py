"""Tells whether a text is in a prompt, however it was quoted: escaped, re-indented or with line numbers."""

import re
from collections.abc import Sequence
from functools import lru_cache

from lab.bench.compaction.transcripts import text_of
from lab.wire import Json

MARGIN = re.compile(r"(?m)^ *\d+(?:→|\t| \| ?|[a-z]{2}\|)|^[+ ](?=.)")  # line numbers, or a patch's margin
RUN_WORDS = 8
LONG_TEXT_RUNS = 20


def unescaped(text: str) -> str:
    return re.sub(r"\\+n", "\n", text).replace("\\t", "\t").replace("\\", "")


@lru_cache(8192)
def squeezed(text: str) -> str:
    """Return the text without escapes, margins and white space."""
    return "".join(MARGIN.sub("", unescaped(text)).split())


@lru_cache(8192)
def runs(text: str) -> frozenset[int]:
    """Return a hash of each run of consecutive words in the text."""
    words = re.findall(r"\w+", MARGIN.sub("", unescaped(text)))
    return frozenset(hash(tuple(words[i : i + RUN_WORDS])) for i in range(len(words) - RUN_WORDS + 1))


class Forwarded:
    """The messages that reached the server."""

    def __init__(self, messages: Sequence[Json]) -> None:
        texts = [text_of(message) for message in messages]
        self.runs: set[int] = set().union(*map(runs, texts))
        self.squeezed = "\n".join(map(squeezed, texts))
        self._from_user = "\n".join(text_of(message) for message in messages if message["role"] == "user")

    def has_whole(self, text: str) -> bool:
        return squeezed(text) in self.squeezed

    def has_most_of(self, text: str) -> bool:
        """Return whether the prompt has the whole of a short text, or four fifths of a long one."""
        own = runs(text)
        return self.has_whole(text) or (len(own) >= LONG_TEXT_RUNS and len(own & self.runs) >= 0.8 * len(own))

    def has_typed(self, words: str) -> bool:
        """Return whether the prompt has these words of the user's.

        Words as short as "yes" occur everywhere, so they must stand alone in a user's message.
        """
        if len(words) >= 20:
            return self.has_whole(words)
        return bool(re.search(rf"(?m)(?:^|[:>] ?){re.escape(words)}\s*(?:<|$)", self._from_user))
