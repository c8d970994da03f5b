"""What stands between the agents and the servers. Each is started afresh for every job.

With no proxy, each agent is given one server, and the agents are spread evenly.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass

from lab import routers
from lab.bench.agents.jobs import Job
from lab.processes import elbowroom

Urls = Sequence[str]


@dataclass(frozen=True)
class Contender:
    title: str
    start: Callable[[Urls, Job], AbstractContextManager[Urls]]
    """Starts the contender in front of the servers' URLs, and yields the URLs that agents use."""
    fetch: Callable[[], object] = lambda: None
    compacts: bool = False
    routing_header: str | None = None
    """The header in which each agent must name itself, if the router needs one."""


@contextmanager
def _elbowroom(servers: Urls, job: Job) -> Iterator[Urls]:
    with elbowroom("--upstream", ",".join(servers)) as proxy:
        yield [proxy.url]


@contextmanager
def _default_smg(servers: Urls, job: Job) -> Iterator[Urls]:
    with routers.smg(servers, routers.CACHE_AWARE) as router:
        yield [router.url]


@contextmanager
def _tuned_smg(servers: Urls, job: Job) -> Iterator[Urls]:
    queue = ("--max-concurrent-requests", str(job.at_once)) if job.at_once else ()
    with routers.smg(servers, (*routers.BY_ROUTING_KEY, *queue)) as router:
        yield [router.url]


@contextmanager
def _vllm_router(servers: Urls, job: Job) -> Iterator[Urls]:
    with routers.vllm_router(servers) as router:
        yield [router.url]


CONTENDERS = {
    "direct": Contender("No proxy", lambda servers, job: nullcontext(servers)),
    "smg": Contender("SMG", _default_smg, routers.smg_program),
    "smg-tuned": Contender("SMG, tuned", _tuned_smg, routers.smg_program, routing_header="x-smg-routing-key"),
    "vllm-router": Contender("vllm-router", _vllm_router, routers.vllm_router_program),
    "elbowroom": Contender("Elbowroom", _elbowroom, compacts=True),
}
