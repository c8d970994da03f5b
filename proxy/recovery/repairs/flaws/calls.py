"""Tool calls: their ids, how many a turn may have, and the reasoning that some providers want beside them."""

import hashlib
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from itertools import groupby

from proxy.dialects import CHAT, MESSAGES, RESPONSES
from proxy.dialects.base import objects
from proxy.dialects.jsontree import Json, at, text_at
from proxy.dialects.request import Request
from proxy.history.view import Entry, Kind, Role
from proxy.recovery.repairs.flaws.items import blocks_of, each_item, map_items, reasoning_item, with_items
from proxy.recovery.repairs.flaws.turns import without_thinking

# Mistral's form is the strictest, and every other provider takes it.
_PLAIN_ID = re.compile("[A-Za-z0-9]{9}")
_ALPHABET = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
_THOUGHTS = frozenset({Kind.REASONING, Kind.SIGNED})


def unique_ids(request: Request) -> Request:
    """Give a new id to each call whose id an earlier call has."""
    return _renamed(request, lambda call_id, earlier: _plain_id(call_id, earlier) if earlier else call_id)


def plain_ids(request: Request) -> Request:
    """Give an id of nine letters and digits to each call that has another."""
    return _renamed(
        request,
        lambda call_id, earlier: call_id if _PLAIN_ID.fullmatch(call_id) else _plain_id(call_id, earlier),
    )


def _plain_id(call_id: str, earlier: int) -> str:
    """The same in every process, so that a restart of the proxy doesn't cost the cache."""
    digest = hashlib.sha256(f"{earlier}:{call_id}".encode(errors="replace")).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:9])


def _renamed(request: Request, name: Callable[[str, int], str]) -> Request:
    """`name` is given a call's id, and how many earlier calls have it. A result follows its call."""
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

    def rename(holder: Json, key: str, new_id: Callable[[str], str]) -> Json:
        old = text_at(holder, key)
        return holder if (new := new_id(old)) == old else holder | {key: new}

    def change(item: Json, entry: Entry) -> Json:
        if entry.role is not Role.ASSISTANT:
            in_this_turn.clear()
        if not (entry.calls or entry.results):
            return item
        new_id = of_call if entry.calls else of_result
        if request.dialect is RESPONSES:
            return rename(item, "call_id", new_id)
        if request.dialect is MESSAGES:
            kind, key = ("tool_use", "id") if entry.calls else ("tool_result", "tool_use_id")
            blocks = [
                rename(each, key, new_id) if at(each, "type") == kind else each for each in item["content"]
            ]
            return item | {"content": blocks}
        if entry.calls and item.get("tool_calls"):
            return item | {"tool_calls": [rename(call, "id", new_id) for call in item["tool_calls"]]}
        return rename(item, "tool_call_id", new_id) if item["role"] == "tool" else item

    return map_items(request, change)


def one_call_at_a_time(request: Request) -> Request:
    """Make each of a turn's calls a turn of its own, followed by its result."""
    grouped = groupby(each_item(request), lambda pair: (bool(pair[1].calls), pair[1].role))
    runs = deque(list(run) for _, run in grouped)
    items: list[Json] = []
    while runs:
        run = runs.popleft()
        asked = [call_id for _, entry in run for call_id in entry.calls]
        answered = [call_id for _, entry in runs[0] for call_id in entry.results] if runs else []
        calls = [call for item, _ in run for call in _calls_apart(request, item)] if len(asked) > 1 else []
        if len(calls) != len(asked) or len(asked) < 2 or sorted(asked) != sorted(answered):
            items += (item for item, _ in run)
            continue
        results, rest = _results_apart(request, runs.popleft())
        for call_id, call in zip(asked, calls, strict=True):
            items += [call, results.pop(position := answered.index(call_id))]
            del answered[position]
        if rest and request.dialect is MESSAGES:
            items[-1] = items[-1] | {"content": items[-1]["content"] + rest}
        else:
            items += rest
    return with_items(request, items)


def _calls_apart(request: Request, item: Json) -> list[Json]:
    """The first call keeps whatever else the assistant said."""
    if request.dialect is RESPONSES:
        return [item]
    if request.dialect is CHAT:
        bare = {"role": "assistant", "content": ""}
        calls = enumerate(objects(item.get("tool_calls")))
        return [(bare if number else item) | {"tool_calls": [call]} for number, call in calls]
    first, *others = (block for block in item["content"] if at(block, "type") == "tool_use")
    said = [block for block in item["content"] if at(block, "type") != "tool_use"]
    return [item | {"content": blocks} for blocks in ([*said, first], *([call] for call in others))]


def _results_apart(request: Request, run: list[tuple[Json, Entry]]) -> tuple[list[Json], list[Json]]:
    """An item for each result, and what came with the results."""
    if request.dialect is not MESSAGES:
        others = [item for item, entry in run if not entry.results]
        return [item for item, entry in run if entry.results], others
    blocks = [block for item, _ in run for block in item["content"]]
    results = [{"role": "user", "content": [block]} for block in blocks if at(block, "type") == "tool_result"]
    return results, [block for block in blocks if at(block, "type") != "tool_result"]


def reasoning_with_calls(request: Request) -> Request:
    """Give empty reasoning to each turn that has a call and no reasoning."""
    return _with_reasoning(request, "", lambda turn: any(entry.calls for entry in turn))


def reasoning_in_every_turn(request: Request) -> Request:
    """Give reasoning to every turn that has none: a space, since some providers take empty for missing."""
    return _with_reasoning(request, " ", lambda turn: True)


def _with_reasoning(request: Request, blank: str, needs_it: Callable[[list[Entry]], bool]) -> Request:
    def change(item: Json, entry: Entry) -> Json:
        if entry.role is not Role.ASSISTANT or not needs_it([entry]):
            return item
        if request.dialect is CHAT:
            thought = text_at(item, "reasoning_content") or text_at(item, "reasoning") or blank
            return item | {"reasoning_content": thought}
        thinking = {"type": "thinking", "thinking": blank}
        return item if entry.kinds & _THOUGHTS else item | {"content": [thinking, *blocks_of(request, item)]}

    if request.dialect is not RESPONSES:
        return map_items(request, change)
    items: list[Json] = []
    for role, run in groupby(each_item(request), lambda pair: pair[1].role):
        turn, entries = zip(*run, strict=True)
        has_reasoning = any(item.get("type") == "reasoning" for item in turn)
        if role is Role.ASSISTANT and needs_it(list(entries)) and not has_reasoning:
            items.append(reasoning_item(blank))
        items += turn
    return with_items(request, items)


def no_thinking_after_bare_call(request: Request) -> Request:
    """Anthropic wants a signed thinking block before the latest call, and a signature can't be supplied."""
    turns = (entry for entry in reversed(request.history.entries) if entry.role is Role.ASSISTANT)
    latest = next(turns, None)
    is_bare = latest is not None and bool(latest.calls) and not latest.kinds & _THOUGHTS
    is_thinking = at(request.body, "thinking", "type") not in (None, "disabled")
    return without_thinking(request) if is_bare and is_thinking else request
