"""A server lives exactly as long as its block."""

import socket
import sys

import pytest

from lab.cache import LabError
from lab.processes import free_port, running


def test_a_server_stops_even_when_the_block_fails(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port)]

    with (
        pytest.raises(ZeroDivisionError),
        running(command, f"http://127.0.0.1:{port}", cwd=tmp_path) as server,
    ):
        assert "GET /" in server.log()
        raise ZeroDivisionError

    assert server.process.poll() is not None


def test_a_failed_start_shows_the_log_and_ignores_the_users_settings(monkeypatch):
    monkeypatch.setenv("ELBOWROOM_PORT", "1")
    command = [sys.executable, "-c", "import os; print('port', os.getenv('ELBOWROOM_PORT'))"]

    with pytest.raises(LabError, match="port None"), running(command, f"http://127.0.0.1:{free_port()}"):
        pass


def test_a_taken_port_is_not_offered():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        taken = listener.getsockname()[1]
        assert free_port(taken) != taken
