"""The benchmark's rows. Sizes are in tokens, and pauses in seconds."""

from dataclasses import dataclass

from lab.bench.agents.pace import READ_PER_SECOND

DEFAULT_SLOTS: tuple[str, ...] = ()
ONE_SLOT = ("-np", "1", "-sps", "0.9")


@dataclass(frozen=True)
class Job:
    agents: int
    turns: int
    servers: int = 1
    window: int = 8192
    flags: tuple[str, ...] = DEFAULT_SLOTS
    system: int = 2100
    task: int = 900
    step: int = 300
    """What each turn adds, on average."""
    pause: float = 0
    """Between an agent's turns, on average."""
    reply: int | None = None
    """The average length of a reply, which is then fixed by a cap. Otherwise it ends at a stop word."""
    read_per_second: int = READ_PER_SECOND
    are_alike: bool = False
    """Whether the agents have the same system prompt."""
    is_simulated: bool = False
    at_once: int | None = None
    """The most requests that the cache is sure to hold, for a router that is tuned to the job."""

    @property
    def slots(self) -> int:
        return int(self.flags[self.flags.index("-np") + 1]) if "-np" in self.flags else 4


JOBS = {
    "unrelated": Job(agents=3, turns=6, window=16384),
    "alike": Job(agents=3, turns=6, window=16384, are_alike=True),
    "alike-pausing": Job(agents=3, turns=5, window=16384, pause=2, are_alike=True),
    "crowded": Job(agents=4, turns=5, at_once=1),
    "crowded-pausing": Job(agents=4, turns=4, pause=2, at_once=1),
    "no-saved-prompts": Job(agents=3, turns=5, flags=(*ONE_SLOT, "--cache-ram", "0")),
    "cuts-pausing": Job(agents=2, turns=7, flags=ONE_SLOT, step=900, pause=2, are_alike=True),
    "long-replies": Job(agents=3, turns=2, system=1000, task=500, reply=700, at_once=2),
    "long-prompts": Job(agents=3, turns=10, window=32768, flags=ONE_SLOT, system=8000, task=2000),
    "slow-prefill": Job(
        agents=3, turns=4, system=700, task=150, step=100, read_per_second=300, are_alike=True
    ),
    "two-alike": Job(agents=6, turns=7, servers=2, flags=ONE_SLOT, are_alike=True),
    "two-pausing": Job(agents=6, turns=5, servers=2, window=16384, pause=2),
    "two-cuts": Job(agents=4, turns=9, servers=2, flags=ONE_SLOT, step=900),
    "simulated": Job(256, turns=4, servers=16, flags=ONE_SLOT, pause=2, are_alike=True, is_simulated=True),
}
