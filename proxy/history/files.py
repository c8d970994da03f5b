"""What a call does to a file, and telling when two paths name the same one."""

import posixpath
from dataclasses import dataclass
from enum import Enum, auto


class Verb(Enum):
    READ = auto()
    WRITE = auto()  # replaces the whole file with text that the model has written
    EDIT = auto()  # changes it in any other way


@dataclass(frozen=True, slots=True)
class Access:
    verb: Verb
    path: str
    span: str = ""
    """The arguments by which a read asks for a part of the file. Empty for a read of the whole file."""
    first_line: int | None = 1
    """The line at which a read starts, if that is known."""


def normal(path: str, folder: str = "") -> str:
    """Return one spelling for a path that was given in this folder."""
    path = path.strip().removeprefix("file://").replace("\\", "/")
    return posixpath.normpath(path if _is_absolute(path) else posixpath.join(folder, path))


def is_same(one: str, other: str) -> bool:
    """Return whether two paths may name the same file.

    The working folder is not known, so a relative path matches any absolute path that ends in it.
    """
    short, long = sorted((one, other), key=len)
    if _is_absolute(long) and not _is_absolute(short):
        return long.endswith("/" + short.replace("../", ""))
    return short == long or (short.startswith("~/") and long.endswith(short[1:]))


def keys_to_store(path: str) -> tuple[str, str]:
    """Return the keys under which to note a file. `keys_to_find` gives one of them for any of its spellings.

    A key holds the file's folder if that is known, since many files are called `__init__.py` or `index.ts`.
    """
    folder, name = _folder_and_name(path)
    return f"{folder}/{name}", name


def keys_to_find(path: str) -> tuple[str, ...]:
    folder, name = _folder_and_name(path)
    return (f"{folder}/{name}", f"/{name}") if folder else (name,)


def _folder_and_name(path: str) -> tuple[str, str]:
    """Return the last two parts of a path. The folder is empty if the path doesn't give its name."""
    *_, folder, name = f"/{path}".split("/")
    return "" if folder in ("~", "..") else folder, name


def _is_absolute(path: str) -> bool:
    return path.startswith(("/", "~", "$")) or path[1:3] == ":/"
