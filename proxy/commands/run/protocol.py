"""What a launcher and a host say to each other.

The launcher that starts a host writes a `Plan` to its input. From then on, any launcher can use `PATH`:
GET gives the `State`, POST holds the host until the connection closes, and DELETE gives the run's hold up
and answers with a `Parting`. A proxy that `elbowroom serve` started has no such path.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from proxy.commands.run.model import Model
from proxy.settings import Settings

PATH = "/elbowroom/host"
LINGER_MINUTES = 10
"""How long a host stays after the last request of a client that no launcher started."""


class State(BaseModel):
    pid: int = 0
    log: Path
    llama_log: Path | None = None
    model: Model | None = None
    """What the host's own llama-server runs."""
    choices: dict[str, str]
    """A digest of each option that it was started with, so that a later run can tell if its own differ."""
    phase: Literal["loading", "ready", "failed", "stopping"] = "loading"
    downloads: dict[str, int] = {}
    """The percentage of each file that llama-server has fetched."""
    failure: str = ""


class Parting(BaseModel):
    runs: int
    """How many others still hold the host."""
    has_guests: bool
    """Whether a client that no launcher started has used it lately."""


@dataclass(frozen=True)
class Plan:
    settings: Settings
    state: State
    llama_command: tuple[str, ...]
    """It is empty if the settings name the upstream."""
    listener: int
    """The descriptor of the proxy's socket, which the launcher has bound."""
