"""What the launcher tells the user. It all goes to stderr, because stdout is the agent's."""

import shutil
import sys
import time
from contextlib import suppress

from proxy.commands.run.protocol import DaemonState
from proxy.names import printable

_ERASE_LINE = "\r\x1b[K"


def say(text: str) -> None:
    _write(f"elbowroom: {printable(text)}\n")


def exit_in_words(code: int) -> str:
    """Say how a process ended. A negative code is the number of the signal that ended it."""
    return f"was ended by signal {-code}" if code < 0 else f"exited with code {code}"


class Progress:
    """Shows the download and the load. A terminal gets one redrawn line, and a file a line for each 10%."""

    def __init__(self) -> None:
        self._began, self._shown = time.monotonic(), ""
        self._redraws = sys.stderr.isatty()

    def show(self, state: DaemonState) -> None:
        step = 1 if self._redraws else 10
        unfinished = [(name, percent) for name, percent in state.downloads.items() if percent < 100]
        downloads = ", ".join(f"{name} {percent - percent % step}%" for name, percent in unfinished)
        model = state.model.name if state.model else "the model"
        self.tell(f"downloading {downloads}" if downloads else f"loading {model}")

    def tell(self, line: str) -> None:
        if self._redraws:
            line = f"elbowroom: {printable(line)}, {time.monotonic() - self._began:.0f} s"
            _write(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1])
        elif line != self._shown:
            say(line)
        self._shown = line

    def close(self) -> None:
        if self._redraws and self._shown:
            _write(_ERASE_LINE)


def _write(text: str) -> None:
    with suppress(OSError):  # the terminal may have been closed, and the run must still clean up
        print(text, end="", file=sys.stderr, flush=True)
