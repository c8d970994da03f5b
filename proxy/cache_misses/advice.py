"""The cure for each cause of cache misses: a flag of llama-server's, or a change to the agent."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from proxy.cache_misses.miss import CHANGES_BY_CLIENT, Cause, Miss

MISSES_BEFORE_ADVICE = 3
_LATEST_TURNS = 10


@dataclass(frozen=True, slots=True)
class Advice:
    cause: Cause
    sentence: str


_FOR_SERVERS = {
    Cause.OTHER_AGENT: (
        "Agents keep pushing each other out of the cache. Start llama-server with -np 1 -sps 0.9, and a "
        "--cache-ram that holds all their prompts."
    ),
    Cause.REWIND: (
        "The model keeps going back to an early checkpoint. Start llama-server with --swa-full for a "
        "sliding-window model. For a hybrid one use --checkpoint-min-step 1024, or "
        "--checkpoint-every-n-tokens 1024 on a build that has that flag."
    ),
    Cause.TEMPLATE: (
        "The chat template keeps rewriting earlier turns. If it has preserve_thinking, as Qwen 3.6's does, "
        """start llama-server with --chat-template-kwargs '{"preserve_thinking":true}'."""
    ),
    Cause.SLEEP: "The server keeps sleeping between turns. Raise --sleep-idle-seconds, or leave it out.",
}
_FOR_AGENTS = (
    "The agent keeps changing {what}, so all that follows is read again. No flag of the server's cures that. "
    "Turn off the agent's setting or plugin that makes the change, such as a clock or a list of files, or "
    "move that text to the newest message. With --record, each turn shows the line that changed."
)


def advice_for_agent(turns: Iterable[Sequence[Miss]]) -> Advice | None:
    """Advise an agent that keeps changing one thing. `turns` has each turn's misses, the latest first."""
    misses = chain.from_iterable(islice(turns, _LATEST_TURNS))
    changes = Counter((miss.cause, miss.message) for miss in misses if miss.cause in CHANGES_BY_CLIENT)
    for (cause, message), count in changes.most_common(1):
        if count >= MISSES_BEFORE_ADVICE:
            return Advice(cause, _FOR_AGENTS.format(what=CHANGES_BY_CLIENT[cause].format(message=message)))
    return None


def advice_for_server(cause: Cause) -> Advice | None:
    return Advice(cause, _FOR_SERVERS[cause]) if cause in _FOR_SERVERS else None
