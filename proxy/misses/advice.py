"""The llama-server flags that cure a cause of cache misses."""

from dataclasses import dataclass

from proxy.misses.miss import Cause


@dataclass(frozen=True, slots=True)
class Advice:
    cause: Cause
    sentence: str


_SENTENCES = {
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


def advice_for(cause: Cause) -> Advice | None:
    return Advice(cause, _SENTENCES[cause]) if cause in _SENTENCES else None
