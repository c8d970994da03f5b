"""Finds where a prompt first differs from the previous one, and whether the client or Elbowroom changed it.

Only what was sent to the server counts as a change, since a repair may have undone the client's edit. Places
in the prompt are estimates: the messages' weights, scaled to the server's count of the whole.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from proxy.cache_misses.miss import Cause
from proxy.cache_misses.trace import Trace
from proxy.history.view import Entry, History, Kind, Role


@dataclass(frozen=True, slots=True)
class Change:
    cause: Cause
    end: int
    """The tokens up to the end of the first message that differs."""
    message: int | None = None
    """That message's number in the client's request, if the client changed it."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """How a prompt relates to the previous one. Sizes are in tokens."""

    shared: int
    """The start that both prompts have, which the server could have had from its cache."""
    added: int
    """The messages at the end that the client had not sent before."""
    change: Change | None = None
    """The first difference, or None if the prompt starts with the previous one."""
    settled: int | None = None
    """The messages that the chat template will leave alone, or None if it has no reason to rewrite any.

    Templates treat the user's last question in a special way. Qwen's keep only the reasoning that follows it,
    and Mistral's put the system prompt before it. Both rewrite the prompt from there when that ends.
    """
    drops_reasoning: bool = False
    """Whether reasoning follows that question, which the template may now leave out."""


def compare(before: Trace, now: Trace, client: History, sent: History) -> Comparison:
    messages, weight = sent.entries[sent.start :], sent.weight - sent.unsure_weight

    def tokens_before(position: int) -> int:
        """Estimate where a message begins. Reasoning and media are left out, as a server may drop them."""
        later = sum(entry.weight - entry.unsure for entry in messages[position:])
        return now.tokens * (weight - later) // max(weight, 1)

    fixed, common = tokens_before(0), before.sent.messages_shared_with(now.sent)
    cause = _change_to_fixed_part(before, now)
    if not cause and common == len(before.sent.messages):
        first_new, shared, change = common, min(before.tokens, now.tokens), None
        added = now.tokens - shared
    else:
        first_new = max(len(messages) - _count_new(before, now.client.messages), 0)
        added = now.tokens - tokens_before(first_new)
        if cause:  # nothing counts as shared, since either the tools or the system prompt may come first
            return Comparison(0, added, Change(cause, fixed))
        cause, position = _change_to_messages(before, now, common)
        number = None if position is None else client.start + position + 1
        shared, change = tokens_before(common), Change(cause, tokens_before(common + 1), number)
    question = _superseded_question(messages, first_new)
    if question is None or question >= common:
        return Comparison(shared, added, change)
    has_reasoning = any(entry.kinds & {Kind.REASONING, Kind.SIGNED} for entry in messages[question:common])
    return Comparison(shared, added, change, tokens_before(question) - fixed, has_reasoning)


def _superseded_question(messages: Sequence[Entry], first_new: int) -> int | None:
    """The position of the user's previous words, if this turn is the first to answer or to follow them."""
    question = next((at for at in reversed(range(first_new)) if _has_users_words(messages[at])), None)
    is_superseded = question == first_new - 1 or any(map(_has_users_words, messages[first_new:]))
    return question if is_superseded else None


def _has_users_words(entry: Entry) -> bool:
    return entry.role is Role.USER or (entry.role is Role.TOOL and Kind.TEXT in entry.kinds)


def _count_new(before: Trace, asked: Sequence[int]) -> int:
    """Count the messages at the end that the client had not sent before."""
    known = set(before.client.messages)
    unknown = sum(1 for _ in takewhile(lambda digest: digest not in known, reversed(asked)))
    return max(unknown, len(asked) - len(before.client.messages))


def _change_to_fixed_part(before: Trace, now: Trace) -> Cause | None:
    if before.sent.system != now.sent.system:
        return Cause.SYSTEM_PROMPT if before.client.system != now.client.system else _our_change(before, now)
    if before.sent.tools == now.sent.tools:
        return None
    if before.client.tools != now.client.tools:
        return Cause.TOOLS
    if before.shaping.tool_levels != now.shaping.tool_levels:
        return Cause.SHORTER_TOOLS
    return _our_change(before, now)


def _change_to_messages(before: Trace, now: Trace, common: int) -> tuple[Cause, int | None]:
    """Return the cause, and the position of the changed message if the client changed one."""
    old, asked = before.client.messages, now.client.messages
    parted = before.client.messages_shared_with(now.client)
    if parted == len(old):
        return Cause.CUT if before.shaping.cut != now.shaping.cut else _our_change(before, now), None
    # The client's first edit may lie in what is cut, so look for the message that the server found changed.
    for position, digest in enumerate(old):
        is_edited = position >= len(asked) or asked[position] != digest
        if is_edited and digest == before.sent.messages[common]:
            return Cause.MESSAGE, position
    return (Cause.CUT, None) if now.shaping.cut_at > before.shaping.cut_at else (Cause.MESSAGE, parted)


def _our_change(before: Trace, now: Trace) -> Cause:
    """The cause of a change that neither the client nor a cut has made."""
    return Cause.REPAIR if before.shaping.is_repaired or now.shaping.is_repaired else Cause.UNKNOWN
