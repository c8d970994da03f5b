"""The folder in which runs leave their logs and reports."""

import os
import time
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from proxy.errors import CommandError

_DAYS_KEPT = 14


def new_log(name: str) -> Path:
    """Create an empty private file whose name is the time and `name`, and delete the expired ones."""
    folder = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "elbowroom").absolute()
    path = folder / f"{datetime.now():%Y-%m-%d-%H%M%S}-{name}"
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        path.touch(0o600)
    except OSError as error:
        reason = f"cannot write a log in {folder}: {error.strerror}; set XDG_STATE_HOME to another folder"
        raise CommandError(reason) from None
    for old in folder.glob("????-??-??-??????-*"):
        with suppress(OSError):
            if old.stat().st_mtime < time.time() - _DAYS_KEPT * 86400:
                old.unlink()
    return path
