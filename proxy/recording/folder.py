"""The recording's files: their names, their permissions and their size limit. Every function here blocks.

    FOLDER/20270101-221005-3-9f2c41d7/000001-turn-1.jsonl

Each conversation has a folder, named by when it began and by its id. A file is named by its number and its
first turn. The files that were written to longest ago are deleted first. No other file is ever deleted.
"""

import errno
import math
import os
import re
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from secrets import token_hex

from proxy.errors import SettingsError

_CONVERSATION = re.compile(r"\d{8}-\d{6}-\d+-[0-9a-f]{8}")
_FILE = re.compile(r"(\d{6,})-turn-(\d+)\.jsonl")
_BLOCK = 4096
_LIST_AGAIN_SECONDS = 60  # another proxy may record to the same folder, and the user may delete from it


class TooLarge(OSError):
    def __init__(self) -> None:
        super().__init__(errno.EFBIG, "one turn is larger than record_limit")


def name_for(conversation: int, began: float) -> str:
    return f"{datetime.fromtimestamp(began).astimezone():%Y%m%d-%H%M%S}-{conversation}-{token_hex(4)}"


def conversations_in(root: Path) -> list[Path]:
    """List the conversations' folders, the earliest first."""
    return sorted(
        path for path in root.iterdir() if _CONVERSATION.fullmatch(path.name) and not path.is_symlink()
    )


def files_in(conversation: Path) -> list[tuple[Path, int]]:
    """List a conversation's files in the order in which they were begun, each with its first turn."""
    found = []
    for path in conversation.iterdir():
        if name := _FILE.fullmatch(path.name):
            found.append((int(name[1]), int(name[2]), path))
    return [(path, first_turn) for _number, first_turn, path in sorted(found)]


class Folder:
    def __init__(self, root: Path, limit: int) -> None:
        self.root, self.limit = root.expanduser().absolute(), limit
        self._disk_sizes: dict[Path, int] = {}
        """What each file takes on disk. The one that was written to longest ago is first."""
        self._used = self._files_made = 0
        self._list_at = 0.0
        try:
            self.root.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise SettingsError(f"record: cannot make the folder {root}: {error.strerror}") from None
        if self.root.exists() and not os.access(self.root, os.W_OK | os.X_OK):
            raise SettingsError(f"record: cannot write to {root}")

    def create(self, conversation: str, turn: int, data: bytes) -> Path:
        self._files_made += 1
        path = self.root / conversation / f"{self._files_made:06}-turn-{turn}.jsonl"
        if _disk_size(len(data)) > self.limit:
            raise TooLarge
        self._make_room(path, len(data))
        self.root.mkdir(0o700, parents=True, exist_ok=True)
        path.parent.mkdir(0o700, exist_ok=True)
        try:
            self._write(path, os.O_CREAT | os.O_EXCL, 0, data)
        except OSError:
            self._delete(path)
            raise
        return path

    def append(self, path: Path, size: int, data: bytes) -> bool:
        """Append to a file of this `size`. Give False if it would grow too large, or has been changed."""
        if _disk_size(size + len(data)) > self.limit or not path.exists() or path.stat().st_size != size:
            return False
        self._make_room(path, size + len(data))
        self._write(path, os.O_APPEND, size, data)
        return True

    def _write(self, path: Path, flags: int, size: int, data: bytes) -> None:
        """Write `data`, and cut the file back to `size` if that fails, so that no half of a line is left."""
        try:
            with os.fdopen(os.open(path, os.O_WRONLY | flags, 0o600), "wb") as file:
                file.write(data)
        except OSError:
            with suppress(OSError):
                os.truncate(path, size)
            raise
        self._used += _disk_size(size + len(data)) - self._disk_sizes.pop(path, 0)
        self._disk_sizes[path] = _disk_size(size + len(data))

    def _make_room(self, path: Path, size: int) -> None:
        """Delete the oldest other files until this one can grow to `size`."""
        if time.monotonic() >= self._list_at:
            self._list()
        while self._used - self._disk_sizes.get(path, 0) + _disk_size(size) > self.limit:
            self._delete(next(other for other in self._disk_sizes if other != path))

    def _delete(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        self._used -= self._disk_sizes.pop(path, 0)
        with suppress(OSError):  # the folder still holds other files
            path.parent.rmdir()

    def _list(self) -> None:
        found = []
        for conversation in conversations_in(self.root) if self.root.exists() else ():
            with suppress(OSError):  # the folder is another user's, or has just been deleted
                found += [(path.lstat(), path) for path, _ in files_in(conversation)]
        found.sort(key=lambda each: each[0].st_mtime_ns)
        self._disk_sizes = {path: _disk_size(status.st_size) for status, path in found}
        self._used, self._list_at = sum(self._disk_sizes.values()), time.monotonic() + _LIST_AGAIN_SECONDS


def _disk_size(size: int) -> int:
    """Give the bytes that a file takes on disk: whole blocks, and one more block for its folder."""
    return (math.ceil(size / _BLOCK) + 1) * _BLOCK
