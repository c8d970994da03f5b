"""The agent's process, run as a shell would run it.

The agent gets a process group of its own, and that group gets the terminal. Ctrl-C therefore reaches only the
agent, and only once. A signal to the launcher reaches the whole agent, even if its program is a wrapper.
"""

import os
import signal
import subprocess
import termios
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from proxy.commands.run.watchdog import Watchdog

ENDING_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
_FORWARDED_SIGNALS = (*ENDING_SIGNALS, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH)


Handler = Callable[[int, Any], object] | int | None


def handle(numbers: Iterable[int], handler: Handler) -> dict[int, Handler]:
    """Install a handler and give the old ones. A signal that is ignored, as under `nohup`, stays so."""
    heeded = [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]
    return {number: signal.signal(number, handler) for number in heeded}


@contextmanager
def handling(numbers: Iterable[int], handler: Handler) -> Iterator[None]:
    before = handle(numbers, handler)
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def run_agent(command: Sequence[str], env: Mapping[str, str], watchdog: Watchdog) -> int:
    """Run the agent, and give its exit code or minus the number of the signal that ended it.

    Signals do nothing afterwards, so that one Ctrl-C too many costs neither the report nor the exit code.
    """
    agent: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def pass_on(number: int, _: object = None) -> None:
        if agent is None:
            early.append(number)
        elif agent.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(agent.pid, number)
                if number in ENDING_SIGNALS:  # a suspended agent would not act on the signal
                    os.killpg(agent.pid, signal.SIGCONT)

    with _terminal() as terminal:
        handle([*_FORWARDED_SIGNALS, signal.SIGTSTP] if terminal else _FORWARDED_SIGNALS, pass_on)
        # Descriptors stay open for an argument such as `<(command)`. Our own are not inheritable.
        agent = subprocess.Popen(command, env=env, process_group=0, close_fds=False)
        watchdog.watch(agent.pid)
        for number in early:
            pass_on(number)
        status = terminal.wait_for(agent.pid) if terminal else os.waitpid(agent.pid, 0)[1]
        agent.returncode = os.waitstatus_to_exitcode(status)
    return agent.returncode


class _Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._own_group = descriptor, os.getpgrp()
        self._modes = termios.tcgetattr(descriptor) if self._is_foreground(self._own_group) else None

    def wait_for(self, agent: int) -> int:
        """Wait for the agent's end, and follow it through Ctrl-Z, `fg` and `bg`. Give its wait status."""
        # In a pipeline, another program may need the terminal. Then the agent gets it only if it asks.
        needs_terminal = os.isatty(0) and os.isatty(1)
        while True:
            if needs_terminal:
                self._hand_over(self._own_group, agent)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(agent, signal.SIGCONT)
            status = os.waitpid(agent, os.WUNTRACED)[1]
            if not os.WIFSTOPPED(status):
                break
            has_asked = os.WSTOPSIG(status) in (signal.SIGTTIN, signal.SIGTTOU)
            needs_terminal |= has_asked
            if not (has_asked and (self._is_foreground(self._own_group) or self._is_foreground(agent))):
                self._hand_over(agent, self._own_group)
                self._suspend()
        if self._hand_over(agent, self._own_group) and self._modes and os.WIFSIGNALED(status):
            with suppress(termios.error):  # the agent had no chance to leave raw mode
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._modes)
        return status

    def _suspend(self) -> None:
        """Stop the whole job, as Ctrl-Z would have, until the shell resumes it."""
        with handling([signal.SIGTSTP], signal.SIG_DFL):
            os.killpg(self._own_group, signal.SIGTSTP)
        time.sleep(0.05)  # a job that has lost its shell can't be stopped, and must not spin

    def _is_foreground(self, group: int) -> bool:
        with suppress(OSError):  # the terminal may have been closed
            return os.tcgetpgrp(self._descriptor) == group
        return False

    def _hand_over(self, holder: int, receiver: int) -> bool:
        """Hand the terminal over if `holder` has it, and say whether it did."""
        if not self._is_foreground(holder):
            return False
        with suppress(OSError), handling([signal.SIGTTOU], signal.SIG_IGN):
            os.tcsetpgrp(self._descriptor, receiver)
        return True


@contextmanager
def _terminal() -> Iterator[_Terminal | None]:
    try:
        descriptor = os.open(os.ctermid(), os.O_RDWR)
    except OSError:
        yield None
        return
    try:
        yield _Terminal(descriptor)
    finally:
        os.close(descriptor)
