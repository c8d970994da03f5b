"""Finding turns in one conversation's recording. Every function here blocks."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import zip_longest
from pathlib import Path

from proxy.errors import Failure
from proxy.recording.entry import Entry
from proxy.recording.file_format import Unpacker, Unreadable
from proxy.recording.folder import files_in


def files(path: Path, turn: int | None = None) -> Iterator[Unpacker]:
    """Open one file, or those of a conversation's folder. With `turn`, skip files that can't hold it."""
    found = files_in(path) if path.is_dir() else [(path, 0)]
    for (file, first), following in zip_longest(found, [first for _, first in found[1:]]):
        if turn is None or first <= turn <= (following or turn):
            # The recorder may have deleted the file since it was listed.
            with suppress(FileNotFoundError), file.open("rb") as lines:
                yield Unpacker(lines)


def entries(path: Path, turn: int | None = None) -> Iterator[Entry]:
    """Read the entries of one turn, or of all. A turn has several if its first requests failed."""
    for file in files(path, turn):
        for packed in file.turns:
            if turn is None or packed["turn"] == turn:
                yield Entry.from_json(file.unpacked(packed))


@contextmanager
def damage_as_unreadable() -> Iterator[None]:
    """Raise Unreadable for any error in the block that a damaged or edited file can cause."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, Failure) as error:
        raise Unreadable(f"it is damaged ({type(error).__name__})") from None
