"""Writing the raw text from which llama-server continues a draft.

The server continues a last assistant message. But it drops that message's calls, and reads the whole reply
again if thinking and text come in separate fields. So all that the model wrote goes into one field, with the
tags and the call markup of the model's own template. The server reveals those by rendering three tiny
conversations, so no template's syntax is written down here.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix

from pydantic_core import from_json

from proxy.dialects import CHAT
from proxy.dialects.events import Call, Content
from proxy.dialects.jsontree import Json
from proxy.reply.draft import Draft, Lead

# These words mark places in a rendered sample, and occur in no template.
_THOUGHT, _WORDS, _HERE = "Zq7Thought", "Zq7Words", "Zq7Here"
_KEY_ORDER = re.compile(r"Zq7Key\d{6}")
_SAMPLE_CALL = Call("", "tool", '{"argument": "value')
_STRING = re.compile(r'"(?P<text>(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\[^u])*+)(?P<end>"\s*:?|\\?\w{0,4}$)')
# The server keeps back what may be the start of a closing tag, and would send it again.
_UNSAFE_END = re.compile(r"(?:\s|<[^\s>]*|[\ud800-\udbff])*+$")
_TO_A_TOOL = r"\A\s+to\Z"  # gpt-oss begins a call with this, at the start of a reply
_FIRST_TAG = re.compile(r"<[^\s>]+>|\[\w+\]")


@dataclass(frozen=True, slots=True)
class Prefill:
    said: Content
    """The assistant's turn that ends the request. It has either thinking or text."""
    draft: Draft
    """The draft as the server gets it, which may end a little earlier than the original."""


@dataclass(frozen=True, slots=True)
class _Syntax:
    end_of_thought: str | None
    """What stands between thinking and text. None if the template has no thinking."""
    calls: str | None
    """The rendered calls, from the end of the thinking or the turn's start to where the last one stops."""

    @property
    def has_calls_apart(self) -> bool:
        """Whether a call is a message of its own, as with gpt-oss, and can't follow text."""
        return bool(
            self.end_of_thought and self.calls and not self.calls.startswith(self.end_of_thought.strip())
        )

    @property
    def markup(self) -> str:
        return (self.calls or "").removeprefix((self.end_of_thought or "").strip()).lstrip()

    @property
    def opening_tag(self) -> str:
        found = None if self.has_calls_apart else _FIRST_TAG.match(self.markup)
        return found[0] if found else ""


def samples(draft: Draft) -> list[Json]:
    """Return the chat requests that the server has to render for `prefill`."""
    calls = [
        _for_template(call, number) for number, call in enumerate(rewound(draft.calls) or [_SAMPLE_CALL])
    ]
    schema = {"type": "object", "properties": {}}
    tools = [
        {"type": "function", "function": {"name": name, "description": "", "parameters": schema}}
        for name in dict.fromkeys(call.name for call in calls)
    ]
    turns = [
        [],
        CHAT.turn(Content(_THOUGHT, _WORDS)),
        CHAT.turn(Content(_THOUGHT, calls=tuple(calls)), ["done"] * len(calls)),
    ]
    return [{"messages": [CHAT.message("user", "Go."), *turn], "tools": tools} for turn in turns]


def prefill(draft: Draft, rendered: Sequence[str]) -> Prefill | None:
    """Return the prefill, or None if the server can't continue this draft.

    `rendered` holds the prompt for each of `samples`, or an empty string where the server refused one.
    """
    if (syntax := _read_syntax(*rendered)) is None:
        return None
    calls = rewound(draft.calls) if syntax.calls else ()
    if (said := _raw(draft, syntax, has_calls=bool(calls))) is None:
        return None
    if calls:
        trigger = _TO_A_TOOL if syntax.has_calls_apart else re.escape(syntax.opening_tag)
        return Prefill(said, draft.resuming(calls, "", re.compile(trigger) if trigger else None))
    if draft.lead is Lead.START_OF_CALL:
        return Prefill(said, draft.resuming((), "", None))
    if draft.lead is Lead.END_OF_THOUGHT and not draft.text:
        closed = draft.resuming((), "", None)
        closed.start_of_thought = (syntax.end_of_thought or "").strip().replace("/", "")
        return Prefill(said, closed)
    tag = syntax.opening_tag if draft.text else (syntax.end_of_thought or "").strip()
    repeat = _start_of(tag, draft.text or draft.thinking)
    to_a_tool = re.compile(_TO_A_TOOL) if syntax.has_calls_apart else None
    return Prefill(said, draft.resuming((), repeat, to_a_tool))


def _raw(draft: Draft, syntax: _Syntax, *, has_calls: bool) -> Content | None:
    """Return the draft as one field in the template's syntax, or None if it can't be written so."""
    thinking, text, end = draft.thinking, draft.text, syntax.end_of_thought
    if has_calls and syntax.has_calls_apart:
        return Content(thinking + (syntax.calls or ""))
    if draft.needs_call and text and syntax.has_calls_apart:
        return None  # no call can follow that text
    if has_calls:
        text += syntax.markup
    elif draft.lead is Lead.START_OF_CALL:
        if not syntax.opening_tag:
            return None
        text += syntax.opening_tag
    if end is None or not thinking:
        return Content(text=text) if text else None
    if not text and draft.lead is not Lead.END_OF_THOUGHT:
        return Content(thinking)
    if not text and syntax.has_calls_apart:
        # Stop where text and a call begin to differ, so that the model chooses between them.
        end = commonprefix([end, syntax.calls or ""])  # noqa: RUF071
    # Any white space before the closing tag has come as a part of the thinking.
    return Content(thinking + (end.lstrip() if thinking[-1].isspace() else end) + text)


def rewound(calls: Sequence[Call]) -> tuple[Call, ...]:
    """Return the calls up to the last point inside a string from which the server continues exactly.

    The client has seen none of them, so the model may write the little that follows that point again.
    """
    for number in reversed(range(len(calls))):
        arguments = calls[number].arguments
        for string in reversed(list(_STRING.finditer(arguments))):
            if string["end"].endswith(":"):
                continue  # it is a key
            value = json.loads(f'"{string["text"]}"', strict=False)
            if value := value[: _safe_end(value)]:
                start = arguments[: string.start()] + json.dumps(value, ensure_ascii=False)[:-1]
                if _HERE in json.dumps(_closed(start)):
                    return (*calls[:number], replace(calls[number], arguments=start))
    return ()


def _safe_end(value: str) -> int:
    """Return the value's length without its unsafe end. Short searches keep a run of spaces linear."""
    end = len(value)
    while end and (unsafe := _UNSAFE_END.search(value, max(end - 64, 0), end)) and unsafe[0]:
        end = unsafe.start()
    return end


def _closed(arguments: str) -> object:
    """Parse arguments that stop inside a string, with a mark at that place. The result is never run."""
    try:
        return from_json(arguments + _HERE, allow_partial="trailing-strings")
    except (ValueError, TypeError):
        return None


def _for_template(call: Call, number: int) -> Call:
    try:
        arguments = json.loads(call.arguments or "{}")
    except ValueError:
        arguments = _closed(call.arguments)
    # Mistral's templates insist on an id of nine characters.
    return Call(f"call{number:05}", call.name, json.dumps(_in_fixed_order(arguments), ensure_ascii=False))


def _in_fixed_order(value: object) -> object:
    """Prefix each key with its position, since Gemma's template would otherwise reorder the keys."""
    if isinstance(value, dict):
        return {f"Zq7Key{at:06}{key}": _in_fixed_order(item) for at, (key, item) in enumerate(value.items())}
    return list(map(_in_fixed_order, value)) if isinstance(value, list) else value


def _read_syntax(bare: str, with_words: str, with_calls: str) -> _Syntax | None:
    if not with_words.endswith(_WORDS):
        return None  # as with --no-prefill-assistant, or a build that is too old
    _, thinks, end_of_thought = with_words.removesuffix(_WORDS).rpartition(_THOUGHT)
    calls, is_rendered, _ = with_calls.rpartition(_HERE)
    if _THOUGHT in calls:
        calls = calls.partition(_THOUGHT)[2]
    elif bare and calls.startswith(bare):  # the template drops thinking from a history, or has none
        tag = end_of_thought.strip() if thinks else ""
        calls = tag + calls.removeprefix(bare).split(tag, 1)[-1] if tag else calls.removeprefix(bare)
    else:
        is_rendered = ""
    return _Syntax(
        end_of_thought if thinks else None, _KEY_ORDER.sub("", calls).lstrip() if is_rendered else None
    )


def _start_of(tag: str, words: str) -> str:
    """Return the end of the words that may be the start of this tag."""
    return next((tag[:size] for size in range(len(tag) - 1, 0, -1) if words.endswith(tag[:size])), "")
