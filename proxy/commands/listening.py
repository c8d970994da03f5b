"""Opening the proxy's listening socket, for `serve`, `run` and `doctor`."""

import errno
import socket

from proxy.errors import SettingsError


class CannotListen(SettingsError):
    def __init__(self, host: str, port: int, error: OSError) -> None:
        self.is_port_taken = error.errno == errno.EADDRINUSE
        self.reason = (error.strerror or "").partition(" (")[0]  # Python appends the address in brackets
        super().__init__(f"host, port: cannot listen on {host}:{port}: {self.reason}")


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise CannotListen(host, port, error) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # only uvloop sets this by itself
    return listener
