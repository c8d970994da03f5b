"""What docs/cache.md says of the flags in docker-compose.yml holds on a real server."""

from lab.bench.prompt_cache import Workload, tokens_reread
from lab.processes import ROOT

ALIKE = Workload("3 alike", agents=3, common=3500)
COMPOSE_FLAGS = "--parallel 1 --slot-prompt-similarity 0.9"


def test_agents_keep_their_cache_with_the_flags_that_compose_uses():
    assert COMPOSE_FLAGS in (ROOT / "docker-compose.yml").read_text()
    assert tokens_reread(ALIKE, ["-c", "8192", *COMPOSE_FLAGS.split()]) == 0


def test_agents_lose_their_cache_with_the_default_flags():
    assert tokens_reread(ALIKE, ["-c", "8192"]) > 1000
