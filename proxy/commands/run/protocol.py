"""What a launcher and a daemon send each other.

The launcher that starts a daemon writes a `DaemonConfig` to its input. After that, any launcher can use
`PATH`:

    GET      gives the `DaemonState`
    POST     acquires a lease, which lasts until the connection closes
    DELETE   releases the run's lease, and gives the `RemainingUsers`

A proxy that `elbowroom serve` started has no such path.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from proxy.commands.run.model import Model
from proxy.settings import Settings

PATH = "/elbowroom/host"
LINGER_MINUTES = 10
"""How long a daemon stays after the last request of a client that no launcher started."""


class DaemonState(BaseModel):
    pid: int = 0
    log: Path
    llama_log: Path | None = None
    model: Model | None = None
    """The model of the daemon's own llama-server, if it has one."""
    option_digests: dict[str, str]
    """A digest of each option that the daemon started with, so that a later run can compare its own."""
    phase: Literal["loading", "ready", "failed", "stopping"] = "loading"
    downloads: dict[str, int] = {}
    """The percentage of each file that llama-server has fetched."""
    failure: str = ""


class RemainingUsers(BaseModel):
    runs: int
    """How many other runs still have a lease."""
    has_other_clients: bool
    """Whether a client that no launcher started has used the daemon lately."""


@dataclass(frozen=True)
class DaemonConfig:
    settings: Settings
    state: DaemonState
    llama_command: tuple[str, ...]
    """llama-server's command line. It is empty if the settings name an upstream."""
    listener: int
    """The descriptor of the proxy's socket, which the launcher has bound."""
