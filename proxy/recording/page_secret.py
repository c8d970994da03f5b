"""The secret that opens a recording on the status page of a proxy that has no client keys.

Any program on the machine can call such a proxy. The secret is kept in a private file in the recording's
folder, so the page shows recorded text only to someone who could read the recording itself.
Every function here blocks.
"""

import os
import secrets
import sys
import tempfile
from pathlib import Path

FILE_NAME = "page-secret"

_SECRET_BYTES = 16


def ensure(folder: Path) -> None:
    """Write a new secret, unless the folder has one that can be trusted. Raises OSError."""
    if read(folder):
        return
    descriptor, temporary = tempfile.mkstemp(prefix=FILE_NAME, dir=folder)  # only its owner can read it
    try:
        with os.fdopen(descriptor, "w", encoding="ascii") as file:
            file.write(secrets.token_hex(_SECRET_BYTES) + "\n")
        Path(temporary).replace(folder / FILE_NAME)
    finally:
        Path(temporary).unlink(missing_ok=True)


def read(folder: Path) -> str | None:
    """Give the folder's secret, or None if it has none that only this user can know."""
    path = folder / FILE_NAME
    try:
        if path.is_symlink() or not path.is_file():
            return None
        with path.open(encoding="ascii") as file:
            secret = file.read().strip() if _is_private(os.fstat(file.fileno())) else ""
    except (OSError, UnicodeDecodeError):
        return None
    return secret if len(secret) >= 2 * _SECRET_BYTES else None


def matches(folder: Path, shown: str | None) -> bool:
    secret = read(folder)
    return bool(secret and shown and secrets.compare_digest(secret.encode(), shown.encode()))


def _is_private(status: os.stat_result) -> bool:
    if sys.platform == "win32":  # which has no such mode bits: there a file inherits its folder's permissions
        return True
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077
