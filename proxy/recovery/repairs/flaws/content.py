"""Flaws in content: empty messages and blocks, and items or parts of a kind that a server doesn't know."""

from typing import Any

from proxy.dialects.base import THINKING_BLOCKS, Dialect, is_text, left_out
from proxy.dialects.jsontree import Json, at, text_at
from proxy.dialects.request import Request
from proxy.history.view import Kind, Role
from proxy.recovery.diagnosis.evidence import wording
from proxy.recovery.repairs.flaw import Flaw, Guess
from proxy.recovery.repairs.flaws.items import each_item, is_message, map_items, with_items

NO_TEXT = "[This message has no text.]"
NO_OUTPUT = "[This result is empty.]"

OF_A_PART = r"(?:content|part|block|chunk)s?(?:\[\d*\])?[ ._]types?|'type' must|unknown variant"
ONLY_TEXT_RESULTS = r"(?:output|result)s? (?:of (?:a )?tool calls? )?(?:must|should|can) (?:only )?be ~ text"
_EMPTY = r"empty|blank|whitespace|at least (?:one|1) (?:part|item|char|block)"


def _fill_empty_messages(request: Request) -> Request:
    """Give a marker to each message or result that says nothing. Dropping it would upset the turns."""
    dialect, pairs, items = request.dialect, list(each_item(request)), []
    for index, (item, entry) in enumerate(pairs):
        following = pairs[index + 1][1].role if index + 1 < len(pairs) else None
        turn_goes_on = dialect.split_turns and entry.role is following is Role.ASSISTANT
        ends_a_past_turn = following is not None and not turn_goes_on
        if entry.results:
            items.append(dialect.map_results(item, _with_output))
        elif item.get("type") == "reasoning" and ends_a_past_turn:
            items += [item, dialect.message("assistant", NO_TEXT)]
        elif entry.calls or not is_message(item) or not _says_nothing(item.get("content")):
            items.append(item)
        elif entry.role is Role.USER or (entry.role is Role.ASSISTANT and ends_a_past_turn):
            thoughts = [block for block in dialect.blocks(item) if at(block, "type") in THINKING_BLOCKS]
            items.append(dialect.with_blocks(item, [*thoughts, dialect.text_block(item["role"], NO_TEXT)]))
        # Any other item is an empty system message, prefill or piece of a longer turn, and is dropped.
    return with_items(request, items)


EMPTY_MESSAGES = Flaw(
    "empty",
    _fill_empty_messages,
    says=wording(_EMPTY, r"content\W* or ~ tool.calls|following item"),
    guess=Guess.LOSSLESS,
)


def _with_output(result: Json, key: str) -> Json:
    return result | {key: NO_OUTPUT} if _says_nothing(result.get(key)) else result


def _says_nothing(content: Any) -> bool:
    if isinstance(content, list):
        return all(_is_blank(block) or at(block, "type") in THINKING_BLOCKS for block in content)
    return content is None or (isinstance(content, str) and not content.strip())


def _is_blank(block: Any) -> bool:
    return is_text(block) and not text_at(block, "text").strip()


def _content_key(item: Json) -> str | None:
    """Return the key under which a message or a function's output has its text or its blocks."""
    if item.get("type") == "function_call_output":
        return "output"
    return "content" if is_message(item) else None


def _drop_empty_blocks(request: Request) -> Request:
    """Remove each blank text block that stands beside something else."""

    def without_blanks(holder: Any, key: str = "content") -> Any:
        if not isinstance(blocks := at(holder, key), list):
            return holder
        kept = [without_blanks(block) for block in blocks if not _is_blank(block)]
        return holder | {key: kept or None} if kept or holder.get("tool_calls") else holder

    field = request.dialect.system_field
    if field and (body := without_blanks(request.body, field)) != request.body:
        request = request.with_body(body)
    return map_items(request, lambda item: without_blanks(item, _content_key(item) or "content"))


EMPTY_BLOCKS = Flaw("empty", _drop_empty_blocks, says=wording(_EMPTY), guess=Guess.LOSSLESS)


def _no_text_beside_calls(request: Request) -> Request:
    """Send null for an empty string beside calls, which some gateways would turn into an empty block."""

    def change(item: Json) -> Json:
        is_empty = item.get("tool_calls") and _says_nothing(item.get("content"))
        return item | {"content": None} if is_empty else item

    return map_items(request, change)


EMPTY_TEXT_BESIDE_CALLS = Flaw("empty", _no_text_beside_calls, says=wording(_EMPTY))


def _content_as_strings(request: Request) -> Request:
    """Write content that is all text, or null, as one string."""

    def change(item: Json) -> Json:
        key = _content_key(item)
        if not (key and isinstance(blocks := item.get(key) or [], list) and all(map(is_text, blocks))):
            return item
        return item | {key: "\n\n".join(text_at(block, "text") for block in blocks)}

    return map_items(request, change)


CONTENT_NOT_A_STRING = Flaw(
    "parts", _content_as_strings, says=wording(r"content ~ (?:string|null)|expected a string|concatenate")
)


def _common_parts(request: Request) -> Request:
    """Label text as its place requires, and leave a marker for a part that is not text or a medium."""

    def change(item: Json) -> Json:
        if (key := _content_key(item)) is None:
            return item
        return _with_common_parts(request.dialect, item, key, text_at(item, "role"))

    return map_items(request, change)


def _with_common_parts(dialect: Dialect, holder: Json, key: str, role: str) -> Json:
    def common(block: Any) -> Any:
        kind = text_at(block, "type")
        if isinstance(block, str) or kind == "refusal":
            return dialect.text_block(role, block if isinstance(block, str) else text_at(block, "refusal"))
        if is_text(block):
            return block | dialect.text_block(role, text_at(block, "text"))
        if kind in dialect.own_blocks:
            return _with_common_parts(dialect, block, "content", role)
        _, parts = dialect.read({"role": "user", "content": [block]})
        return block if parts[0].kind is Kind.MEDIA else dialect.text_block(role, left_out("A part", kind))

    return holder | {key: list(map(common, holder[key]))} if isinstance(holder.get(key), list) else holder


UNKNOWN_PARTS = Flaw(
    "parts",
    _common_parts,
    says=wording(ONLY_TEXT_RESULTS, r"'type' must be one of"),
    near=wording(OF_A_PART, r"(?:output|result) ~ text"),
    guess=Guess.LOSSY,
)


def _typed_items(request: Request) -> Request:
    """Add the `type` that a client may omit. llama-server needs it on the assistant's messages."""
    return map_items(request, request.dialect.with_type)


UNTYPED_ITEMS = Flaw("items", _typed_items, says=wording(r"\bitem\b"), guess=Guess.LOSSLESS)


def _common_items(request: Request) -> Request:
    """Write the items that only the API's maker reads as messages, function calls and their results."""
    if request.is_hosted:
        return request
    rewritten = (request.dialect.as_common_items(item, entry) for item, entry in each_item(request))
    return with_items(request, [item for items in rewritten for item in items])


UNKNOWN_ITEMS = Flaw(
    "items",
    _common_items,
    says=wording(r"type of 'item|item\['\w+'\] is|(?:unknown|unsupported) (?:input )?item type"),
    near=wording(r"\bitem\b ~ (?:type|content|summary)"),
    guess=Guess.LOSSY,
)
