"""The table of flaws. Repairs are made in its order, and suspected in it.

A repair may bring out a flaw further down, as when a system message that becomes the user's stands beside
another of the user's, but never one further up. A flaw that may be guessed is found whatever it is called.
"""

from collections.abc import Callable, Collection
from functools import partial

from proxy.dialects.request import Request
from proxy.history import repair as histories
from proxy.history.view import Edit, History
from proxy.recovery.repairs import targets
from proxy.recovery.repairs import wordings as says
from proxy.recovery.repairs.flaw import Flaw, Guess, Repair
from proxy.recovery.repairs.flaws import calls, checksum, content, media, schemas, turns


def _editing(edits_for: Callable[[History], list[Edit] | None]) -> Callable[[Request], Request]:
    return lambda request: request.edited(edits) if (edits := edits_for(request.history)) else request


def _pair_calls(request: Request) -> Request:
    return request if request.is_hosted else _editing(histories.pair_calls)(request)


_lossless = partial(Flaw, guess=Guess.LOSSLESS)
_lossy = partial(Flaw, guess=Guess.LOSSY)
_schema = partial(Flaw, "schema", unless=says.ANSWER_SCHEMA, near=says.SCHEMA, guess=Guess.SCHEMA)

# The rows that are also called for by name: with no refusal, or after a diagnosis of their own.
BILLING_LINE = Flaw("checksum", checksum.blank_billing_line)
BROKEN_TEXT = Flaw("text", Request.with_whole_text)
BROKEN_ARGUMENTS = Flaw("arguments", _editing(histories.repair_arguments))
UNPAIRED_CALLS = _lossless("pairs", _pair_calls, says.ORDER)
MISPLACED_SYSTEM = _lossless("system", turns.one_system_message, says.SYSTEM)
SYSTEM_ROLE = Flaw("system", turns.no_system_message, says.NO_SYSTEM)
TWO_USERS = _lossless("turns", turns.join_users, says.TWO_USERS)
PARALLEL_CALLS = _lossless("calls", calls.one_call_at_a_time, says.PARALLEL)
MEDIA_IN_RESULTS = _lossless("media", media.media_after_results, says.TEXT_RESULTS, near=says.MEDIUM)
TEXT_DOCUMENTS = Flaw("media", media.documents_as_text)
REFUSED_KINDS = Flaw("media", media.without_kinds, says.NO_MEDIA, targets=targets.refused_kinds)
TOO_MANY_IMAGES = Flaw(
    "media",
    media.at_most_images,
    says.IMAGE_COUNT,
    says.IMAGE_SIZE,
    targets=targets.possible_limits,
    is_one_of_many=True,
)
REFUSED_MEDIUM = _lossy(
    "media",
    media.without_these,
    says.BAD_IMAGE,
    near=says.MEDIUM,
    targets=targets.likeliest_media,
    is_one_of_many=True,
)

FLAWS = (
    BILLING_LINE,
    BROKEN_TEXT,
    BROKEN_ARGUMENTS,
    # What a message holds
    _lossless("items", content.typed_items, says.ITEM),
    _lossy("items", content.common_items, says.UNKNOWN_ITEM, near=says.ODD_ITEM),
    TEXT_DOCUMENTS,
    REFUSED_KINDS,
    Flaw("media", media.at_most_images, says.IMAGE_COUNT, says.IMAGE_SIZE, targets=targets.stated_limit),
    TOO_MANY_IMAGES,
    REFUSED_MEDIUM,
    MEDIA_IN_RESULTS,
    _lossy("parts", content.common_parts, says.UNKNOWN_PART, near=says.ODD_PART),
    # Whose turn it is
    MISPLACED_SYSTEM,
    SYSTEM_ROLE,
    _lossless("turns", turns.join_assistants, says.TWO_ASSISTANTS),
    _lossless("empty", content.fill_empty_messages, says.EMPTY_MESSAGE),
    UNPAIRED_CALLS,
    _lossless("turns", turns.reply_after_results, says.USER_AFTER_RESULT),
    TWO_USERS,
    _lossless("turns", turns.user_first, says.NO_USER),
    Flaw("prefill", turns.prefill_without_thinking, says.THINKING_PREFILL),
    _lossless("prefill", turns.user_last, says.PREFILL),
    # Calls
    _lossless("ids", calls.unique_ids, says.REPEATED),
    PARALLEL_CALLS,
    _lossless("ids", calls.plain_ids, says.CALL_ID, unless=says.REPEATED),
    Flaw("reasoning", calls.reasoning_with_calls, says.REASONING, unless=says.SIGNED),
    Flaw("reasoning", calls.reasoning_in_every_turn, says.REASONING, unless=says.SIGNED),
    Flaw("reasoning", calls.no_thinking_after_bare_call, says.REASONING),
    # The form of content
    _lossless("empty", content.drop_empty_blocks, says.EMPTY),
    Flaw("empty", content.no_text_beside_calls, says.EMPTY),
    Flaw("parts", content.content_as_strings, says.NOT_A_STRING),
    # Schemas
    _schema(schemas.definitions_at_the_root, says.REFERENCE),
    _schema(schemas.without_broken_references, says.REFERENCE),
    _schema(schemas.without_unanchored_patterns, says.UNANCHORED),
    _schema(schemas.without_large_bounds, says.LARGE_BOUND),
    _schema(schemas.without_constraints, says.SCHEMA, targets=targets.named_constraints),
    _schema(schemas.spelled_out, says.UNKNOWN_SCHEMA),
    _schema(schemas.without_constraints, says.PATTERN, targets=targets.patterns, is_one_of_many=True),
    _schema(schemas.without_constraints, targets=targets.bounds),
)


def repaired(request: Request, repairs: Collection[Repair]) -> tuple[Request, list[str]]:
    """The request with these repairs, and the names of those that changed it."""
    names, wanted = [], {repair.flaw for repair in repairs}
    for flaw in (flaw for flaw in FLAWS if flaw in wanted):
        aims = [{repair.target for repair in repairs if repair.flaw is flaw}] if flaw.targets else []
        if (changed := flaw.fix(request, *aims)) is not request:
            request = changed
            names.append(str(Repair(flaw)))
    return request, list(dict.fromkeys(names))
