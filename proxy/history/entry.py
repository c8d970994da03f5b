"""Summing up an entry's parts in the few facts that each request needs."""

from collections.abc import Callable, Sequence
from functools import cache

from proxy.history import arguments, attachments
from proxy.history.view import CALLS, UNCOUNTED_MEDIUM, Entry, Kind, Part, Role

# The tokens that a typical template adds around an entry and its parts. Calibration corrects them.
ENTRY_FRAME = 5
_FRAMES = {Kind.CALL: 28, Kind.FREEFORM_CALL: 28, Kind.RESULT: 10}
_SEALED_CHARACTERS_PER_TOKEN = 6

_UNSURE = (Kind.REASONING, Kind.SIGNED, Kind.MEDIA, Kind.SEALED, Kind.STATE)


def entry_of(role: Role, parts: Sequence[Part], weigh: Callable[[str], int]) -> Entry:
    spellings = [arguments.canonical(part.text) if part.kind is Kind.CALL else part.text for part in parts]
    said = [
        (part.kind, part.tool, spelling or part.text) for part, spelling in zip(parts, spellings, strict=True)
    ]
    weights = [_weight(part, weigh) for part in parts]
    text = "\n".join(part.text for part in parts if part.kind is Kind.TEXT)
    return Entry(
        role=role,
        digest=hash((role, *(fact for fact in said if fact != (Kind.TEXT, "", "")))),
        weight=ENTRY_FRAME + sum(weights),
        unsure=sum(weight for part, weight in zip(parts, weights, strict=True) if part.kind in _UNSURE),
        media=tuple(hash(part.text) for part in parts if part.kind is Kind.MEDIA),
        kinds=_shared(frozenset(part.kind for part in parts)),
        is_summary=any(part.kind is Kind.SUMMARY for part in parts),
        has_files=role is Role.USER and attachments.has_files(text),
        is_acknowledgement=role is Role.ASSISTANT and attachments.is_acknowledgement(text),
        calls=tuple(part.call_id for part in parts if part.kind in CALLS),
        results=tuple(part.call_id for part in parts if part.kind is Kind.RESULT and not part.continues),
        broken_arguments=any(
            part.kind is Kind.CALL and not arguments.is_whole(spelling)
            for part, spelling in zip(parts, spellings, strict=True)
        ),
        broken_text=any(
            not part.text.isascii() and arguments.LONE_SURROGATE.search(part.text) for part in parts
        ),
    )


@cache
def _shared(kinds: frozenset[Kind]) -> frozenset[Kind]:
    """Return one shared set for all entries with these kinds, since entries are kept by the thousand."""
    return kinds


def _weight(part: Part, weigh: Callable[[str], int]) -> int:
    if part.kind is Kind.MEDIA:
        return UNCOUNTED_MEDIUM
    if part.kind in (Kind.SEALED, Kind.STATE):
        return len(part.text) // _SEALED_CHARACTERS_PER_TOKEN
    return _FRAMES.get(part.kind, 0) + weigh(part.text)
