"""A run that is typed into an interactive shell, on a pseudo-terminal."""

import os
import re
import select
import shlex
import subprocess
import sys
import termios

from tests.support.desk import is_running, wait_for
from tests.support.proxy import PATIENCE

_LOGIN = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '--noediting', '-i'])"


class Terminal:
    def __init__(self, desk):
        self.descriptor, theirs = os.openpty()
        env = desk.env | {"PS1": "shell> "}
        self.shell = subprocess.Popen([sys.executable, "-c", _LOGIN], stdin=theirs, env=env, cwd=desk.home)
        os.close(theirs)
        self._unread = ""

    def type(self, keys, expected):
        """Give what was shown up to the pattern `expected`."""
        os.write(self.descriptor, keys.encode())
        while not (found := re.search(expected, self._unread, re.DOTALL)):
            assert select.select([self.descriptor], [], [], PATIENCE)[0], self._unread
            self._unread += os.read(self.descriptor, 1 << 16).decode()
        shown, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return shown

    def close(self):
        os.close(self.descriptor)
        self.shell.wait(PATIENCE)


def test_the_keys_of_the_terminal_belong_to_the_agent(desk):
    terminal = Terminal(desk)
    command = shlex.join(desk.command("--model", desk.model))
    try:
        terminal.type(f"{command}\n", r'"pid".*\}\}')
        terminal.type("foreground\n", "in front: True")

        terminal.type("\x03", "got SIGINT")
        assert "SIGINT" not in terminal.type("ask\n", f"I am {desk.llama_pid}")

        terminal.type("\x1a", "Stopped.*shell> ")
        terminal.type("fg\n", "small.gguf")
        terminal.type("ask\n", f"I am {desk.llama_pid}")

        terminal.type("crash\n", "ended by signal 9\r\n.*shell> ")  # in raw mode, there would be no \r
        terminal.type("echo code $?\n", "code 137")
        assert termios.tcgetattr(terminal.descriptor)[3] & termios.ECHO

        # In a pipeline the agent gets the terminal when it reads from it. Then the terminal is closed.
        agent = int(re.findall(r'"pid": (\d+)', terminal.type(f"{command} | cat\n", r'"pid".*\}\}'))[0])
        terminal.type("foreground\n", "in front: True")
    finally:
        terminal.close()
    wait_for(lambda: not is_running(agent) and not is_running(desk.llama_pid))
