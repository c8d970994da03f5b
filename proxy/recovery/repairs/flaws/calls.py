"""Flaws in tool calls: their ids, how many a turn has, and the reasoning that some providers want."""

import hashlib
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from functools import partial
from itertools import groupby

from proxy.dialects.jsontree import Json, at
from proxy.dialects.request import Request
from proxy.history.view import Entry, Kind, Role
from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.repairs.flaw import Flaw, Guess
from proxy.recovery.repairs.flaws.items import each_item, with_items
from proxy.recovery.repairs.flaws.turns import without_thinking

# Mistral's form is the strictest, and every other provider takes it.
_PLAIN_ID = re.compile("[A-Za-z0-9]{9}")
_ALPHABET = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_THOUGHTS = frozenset({Kind.REASONING, Kind.SIGNED})

_CALL = r"(?:tool|call|function)"
_SAYS_REPEATED = wording(r"duplicat|unique|repeat|more than once|already (?:used|exists)")
_SAYS_NO_REASONING = wording(
    r"\b(?:reasoning|thinking) ~ (?:missing|required|passed back|must (?:be|have|include))",
    r"(?:missing|requires?|without|lacks?|expected) ~ (?:reasoning|thinking)",
)
_SAYS_NO_SIGNATURE = wording(r"signature|expected `thinking")


def _unique_ids(request: Request) -> Request:
    """Give a new id to each call whose id an earlier call has."""
    return _renamed(request, lambda call_id, earlier: _plain_id(call_id, earlier) if earlier else call_id)


REPEATED_IDS = Flaw("ids", _unique_ids, says=_SAYS_REPEATED, guess=Guess.LOSSLESS)


def _plain_ids(request: Request) -> Request:
    """Give an id of nine letters and digits to each call that has another."""
    return _renamed(
        request,
        lambda call_id, earlier: call_id if _PLAIN_ID.fullmatch(call_id) else _plain_id(call_id, earlier),
    )


ILL_FORMED_IDS = Flaw(
    "ids",
    _plain_ids,
    says=wording(rf"{_CALL} ~ (?:(?<![a-z])ids?\b|identifier)|toolUseId"),
    unless=_SAYS_REPEATED,
    guess=Guess.LOSSLESS,
)


def _plain_id(call_id: str, earlier: int) -> str:
    """Derive a new id from the old one. It is the same in every process, so a restart keeps the cache."""
    digest = hashlib.sha256(f"{earlier}:{call_id}".encode(errors="replace")).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:9])


def _renamed(request: Request, name: Callable[[str, int], str]) -> Request:
    """Give each call the id that `name` returns, and each result the new id of its call.

    `name` gets the call's old id, and the number of earlier calls that have that id.
    """
    uses: Counter[str] = Counter()
    # For each old id, its new ids in the latest turn that used it.
    latest: defaultdict[str, deque[str]] = defaultdict(deque)
    in_this_turn: set[str] = set()

    def of_call(call_id: str) -> str:
        if call_id not in in_this_turn:
            in_this_turn.add(call_id)
            latest[call_id].clear()
        latest[call_id].append(name(call_id, uses[call_id]))
        uses[call_id] += 1
        return latest[call_id][-1]

    def of_result(call_id: str) -> str:
        waiting = latest[call_id]
        return waiting.popleft() if len(waiting) > 1 else waiting[0] if waiting else call_id

    items = []
    for item, entry in each_item(request):
        if entry.role is not Role.ASSISTANT:
            in_this_turn.clear()
        has_ids = entry.calls or entry.results
        items.append(
            request.dialect.with_ids(item, of_call if entry.calls else of_result) if has_ids else item
        )
    return with_items(request, items)


def _one_call_at_a_time(request: Request) -> Request:
    """Make each of a turn's calls a turn of its own, followed by its result."""
    dialect, items = request.dialect, list[Json]()
    grouped = groupby(each_item(request), lambda pair: (bool(pair[1].calls), pair[1].role))
    runs = deque(list(run) for _, run in grouped)
    while runs:
        run = runs.popleft()
        asked = [call_id for _, entry in run for call_id in entry.calls]
        answered = [call_id for _, entry in runs[0] for call_id in entry.results] if runs else []
        calls = [call for item, _ in run for call in dialect.calls_apart(item)] if len(asked) > 1 else []
        if len(calls) != len(asked) or len(asked) < 2 or sorted(asked) != sorted(answered):
            items += (item for item, _ in run)
            continue
        answers = runs.popleft()
        results = [
            result for item, entry in answers if entry.results for result in dialect.results_apart(item)
        ]
        for call_id, call in zip(asked, calls, strict=True):
            position = answered.index(call_id)
            items += [call, results.pop(position)]
            del answered[position]
        for item, entry in answers:  # whatever came with the results follows the last of them
            if not entry.results:
                items.append(item)
            elif words := dialect.without_results(item, frozenset(entry.results)):
                items[-1] = dialect.joined(items[-1], words)
    return with_items(request, items)


PARALLEL_CALLS = Flaw(
    "calls",
    _one_call_at_a_time,
    says=wording(rf"(?:single|one|parallel|multiple) {_CALL}"),
    guess=Guess.LOSSLESS,
)


def _with_reasoning(request: Request, text: str, *, only_with_calls: bool) -> Request:
    """Give this text as reasoning to each turn of the assistant's that has none."""
    items: list[Json] = []
    for run in _turns(request):
        turn, entries = [item for item, _ in run], [entry for _, entry in run]
        is_meant = any(entry.calls for entry in entries) or not only_with_calls
        needs_it = entries[0].role is Role.ASSISTANT and is_meant
        items += request.dialect.with_reasoning(turn, text) if needs_it else turn
    return with_items(request, items)


def _turns(request: Request) -> list[list[tuple[Json, Entry]]]:
    if not request.dialect.split_turns:
        return [[pair] for pair in each_item(request)]
    return [list(run) for _, run in groupby(each_item(request), lambda pair: pair[1].role)]


CALL_WITHOUT_REASONING = Flaw(
    "reasoning",
    partial(_with_reasoning, text="", only_with_calls=True),
    says=_SAYS_NO_REASONING,
    unless=_SAYS_NO_SIGNATURE,
    may_come_from_a_cut=True,
)
# The text is a space, because some providers take empty reasoning for missing.
TURN_WITHOUT_REASONING = Flaw(
    "reasoning",
    partial(_with_reasoning, text=" ", only_with_calls=False),
    says=_SAYS_NO_REASONING,
    unless=_SAYS_NO_SIGNATURE,
    may_come_from_a_cut=True,
)


def _without_unsigned_thinking(request: Request) -> Request:
    """Leave out the thinking blocks that another server wrote, since Anthropic takes only its own."""

    def is_unsigned(block: object) -> bool:
        return at(block, "type") == "thinking" and not at(block, "signature")

    items: list[Json] = []
    for item, entry in each_item(request):
        blocks = item.get("content")
        if not (Kind.REASONING in entry.kinds and isinstance(blocks, list) and any(map(is_unsigned, blocks))):
            items.append(item)
        elif others := [block for block in blocks if not is_unsigned(block)]:
            items.append(item | {"content": others})
    return with_items(request, items)


UNSIGNED_THINKING = Flaw(
    "reasoning", _without_unsigned_thinking, says=wording(r"invalid ~ signature", r"signature ~ required")
)


def _no_thinking_after_bare_call(request: Request) -> Request:
    """Turn thinking off if the latest call has none. Anthropic would want it signed, which only it can do."""
    turns = (entry for entry in reversed(request.history.entries) if entry.role is Role.ASSISTANT)
    latest = next(turns, None)
    is_bare = latest is not None and bool(latest.calls) and not latest.kinds & _THOUGHTS
    is_thinking = at(request.body, "thinking", "type") not in (None, "disabled")
    return without_thinking(request) if is_bare and is_thinking else request


CALL_WITHOUT_SIGNATURE = Flaw(
    "reasoning", _no_thinking_after_bare_call, says=_SAYS_NO_REASONING, may_come_from_a_cut=True
)
