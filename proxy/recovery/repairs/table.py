"""The list of all flaws. They are repaired in its order, and suspected in its order.

A repair may bring out a flaw further down the list, but never one further up. For example, a system message
that becomes the user's may then stand beside another message of the user's.
"""

from collections.abc import Collection

from proxy.dialects.request import Request
from proxy.recovery.repairs.flaw import Repair
from proxy.recovery.repairs.flaws import calls, content, media, schemas, turns
from proxy.recovery.repairs.flaws.checksum import BILLING_LINE
from proxy.recovery.repairs.flaws.damage import BROKEN_ARGUMENTS, BROKEN_TEXT, UNPAIRED_CALLS
from proxy.recovery.repairs.flaws.media import REFUSED_MEDIUM, TOO_MANY_IMAGES
from proxy.recovery.repairs.flaws.turns import MISPLACED_SYSTEM

# The pipeline asks for these flaws by name: with no refusal, or after a diagnosis of their own.
__all__ = [
    "BILLING_LINE",
    "BROKEN_ARGUMENTS",
    "BROKEN_TEXT",
    "MISPLACED_SYSTEM",
    "REFUSED_MEDIUM",
    "TOO_MANY_IMAGES",
    "UNPAIRED_CALLS",
]

FLAWS = (
    BILLING_LINE,
    BROKEN_TEXT,
    BROKEN_ARGUMENTS,
    # What a message holds
    content.UNTYPED_ITEMS,
    content.UNKNOWN_ITEMS,
    media.TEXT_DOCUMENTS,
    media.REFUSED_KINDS,
    media.IMAGES_ABOVE_STATED_LIMIT,
    TOO_MANY_IMAGES,
    REFUSED_MEDIUM,
    media.MEDIA_IN_RESULTS,
    content.UNKNOWN_PARTS,
    calls.UNSIGNED_THINKING,
    # Whose turn it is
    MISPLACED_SYSTEM,
    turns.SYSTEM_ROLE,
    turns.TWO_ASSISTANTS,
    content.EMPTY_MESSAGES,
    UNPAIRED_CALLS,
    turns.USER_AFTER_RESULT,
    turns.TWO_USERS,
    turns.NO_FIRST_USER,
    turns.PREFILL_WITH_THINKING,
    turns.PREFILL,
    # Calls
    calls.REPEATED_IDS,
    calls.PARALLEL_CALLS,
    calls.ILL_FORMED_IDS,
    calls.CALL_WITHOUT_REASONING,
    calls.TURN_WITHOUT_REASONING,
    calls.CALL_WITHOUT_SIGNATURE,
    # The form of content
    content.EMPTY_BLOCKS,
    content.EMPTY_TEXT_BESIDE_CALLS,
    content.CONTENT_NOT_A_STRING,
    # Schemas
    schemas.NESTED_DEFINITIONS,
    schemas.BROKEN_REFERENCES,
    schemas.UNANCHORED_PATTERNS,
    schemas.LARGE_BOUNDS,
    schemas.NAMED_CONSTRAINTS,
    schemas.SHORTHANDS,
    schemas.REFUSED_PATTERN,
    schemas.ANY_BOUNDS,
)


def repaired(request: Request, repairs: Collection[Repair]) -> tuple[Request, list[str]]:
    """Return the request with these repairs made, and the names of those that changed it."""
    names, wanted = [], {repair.flaw for repair in repairs}
    for flaw in (flaw for flaw in FLAWS if flaw in wanted):
        targets = {repair.target for repair in repairs if repair.flaw is flaw}
        changed = flaw.fix(request, targets) if flaw.targets else flaw.fix(request)
        if changed is not request:
            request = changed
            names.append(str(Repair(flaw)))
    return request, list(dict.fromkeys(names))
