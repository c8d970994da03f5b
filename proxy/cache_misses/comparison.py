"""Where a prompt parts from the one before it, and who made it do so.

What was sent decides whether there is a change, since a repair may have undone the client's. Places in the
prompt are estimates: the messages' weights, scaled to the server's count of the whole.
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


@dataclass(frozen=True, slots=True)
class Comparison:
    """Sizes are in tokens."""

    shared: int
    """What the server could have had from its cache."""
    added: int
    change: Change | None = None
    """None if the prompt starts with the one before it."""
    fixed: int = 0
    last_question: int | None = None
    """Where the user's last words of the prompt before begin, if those are shared and this turn has ended
    their special place: it answers them, or the user speaks again."""
    has_reasoning: bool = False
    """In the shared part, after those words."""


def compare(before: Trace, now: Trace, client: History, sent: History) -> Comparison:
    messages, weight = sent.entries[sent.start :], sent.weight - sent.unsure_weight

    def tokens_before(position: int) -> int:
        """Reasoning and media are left out, as the server may not count them."""
        later = sum(entry.weight - entry.unsure for entry in messages[position:])
        return now.tokens * (weight - later) // max(weight, 1)

    fixed, common = tokens_before(0), before.sent.messages_shared_with(now.sent)
    cause = _change_to_fixed_part(before, now)
    if not cause and common == len(before.sent.messages):
        old, shared, change = common, min(before.tokens, now.tokens), None
        added = now.tokens - shared
    else:
        asked = now.client.messages
        old = max(len(messages) - _count_new(before, asked), 0)
        added = now.tokens - tokens_before(old)
        if cause:  # templates differ in whether the tools or the system prompt come first
            return Comparison(0, added, Change(cause, fixed), fixed)
        cause, position = _change_to_messages(before, now, common)
        number = None if position is None else client.start + position + 1
        shared, change = tokens_before(common), Change(cause, tokens_before(common + 1), number)
    question = next((at for at in reversed(range(old)) if _has_users_words(messages[at])), None)
    is_superseded = question == old - 1 or any(map(_has_users_words, messages[old:]))
    if question is None or question >= common or not is_superseded:
        return Comparison(shared, added, change, fixed)
    has_reasoning = any(entry.kinds & {Kind.REASONING, Kind.SIGNED} for entry in messages[question:common])
    return Comparison(shared, added, change, fixed, tokens_before(question), has_reasoning)


def _has_users_words(entry: Entry) -> bool:
    return entry.role is Role.USER or (entry.role is Role.TOOL and Kind.TEXT in entry.kinds)


def _count_new(before: Trace, asked: Sequence[int]) -> int:
    """The messages at the end that the client had not sent before."""
    known = set(before.client.messages)
    unknown = sum(1 for _ in takewhile(lambda digest: digest not in known, reversed(asked)))
    return max(unknown, len(asked) - len(before.client.messages))


def _change_to_fixed_part(before: Trace, now: Trace) -> Cause | None:
    if before.sent.system != now.sent.system:
        return Cause.SYSTEM_PROMPT if before.client.system != now.client.system else _ours(before, now)
    if before.sent.tools == now.sent.tools:
        return None
    if before.client.tools != now.client.tools:
        return Cause.TOOLS
    return (
        Cause.SHORTER_TOOLS if before.shaping.tool_levels != now.shaping.tool_levels else _ours(before, now)
    )


def _change_to_messages(before: Trace, now: Trace, common: int) -> tuple[Cause, int | None]:
    """The cause, and the position of the client's message if that is it."""
    old, asked, was, has = before.client.messages, now.client.messages, before.shaping, now.shaping
    parted = before.client.messages_shared_with(now.client)
    if parted == len(old):
        return Cause.CUT if was.cut != has.cut else _ours(before, now), None
    # The client's first edit may lie in what is cut, so look for the message that the server found changed.
    for position, digest in enumerate(old):
        is_edited = position >= len(asked) or asked[position] != digest
        if is_edited and digest == before.sent.messages[common]:
            return Cause.MESSAGE, position
    return (Cause.CUT, None) if has.cut_at > was.cut_at else (Cause.MESSAGE, parted)


def _ours(before: Trace, now: Trace) -> Cause:
    return Cause.REPAIR if before.shaping.is_repaired or now.shaping.is_repaired else Cause.UNKNOWN
