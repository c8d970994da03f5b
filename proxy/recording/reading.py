"""Finding turns in one conversation's recording. Every function here blocks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

from proxy.dialects.jsontree import Json
from proxy.errors import Failure
from proxy.recording.file_format import Unpacker, Unreadable
from proxy.recording.folder import files_in


def files(path: Path, turn: int | None = None) -> Iterator[Unpacker]:
    """Of a conversation's folder, or the one that is named. With a `turn`, only those that may hold it."""
    found = files_in(path) if path.is_dir() else [(path, 0)]
    for (file, first), following in zip_longest(found, [first for _, first in found[1:]]):
        if turn is None or first <= turn <= (following or turn):
            # The bound may have taken a file since it was listed.
            with suppress(FileNotFoundError), file.open("rb") as lines:
                yield Unpacker(lines)


def requests_of(path: Path, turn: int) -> list[Json]:
    """All that were made for this turn, in order. There are several if the first ones failed."""
    return [file.unpacked(each) for file in files(path, turn) for each in file.turns if each["turn"] == turn]


@contextmanager
def damage_noticed() -> Iterator[None]:
    """A file may have been edited in any way. Whatever that leads to in the block is raised as Unreadable."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, Failure) as error:
        raise Unreadable(f"it is damaged ({type(error).__name__})") from None
