"""A request in any dialect. Each edit gives a new request that shares all untouched JSON with the old one."""

import json
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from proxy.dialects.base import Dialect
from proxy.dialects.jsontree import Json, WrongType, at, check_depth, count_at, encode, optional, parse, put
from proxy.dialects.reader import Reader
from proxy.history.arguments import LONE_SURROGATE, REPLACEMENT
from proxy.history.timeline import Timeline
from proxy.history.view import Change, Edit, History, Kind, NewMessage, NewResult, Role
from proxy.param_filter import Rule, apply_rules

_LEAST_CAP = 16  # the Responses API refuses less
_ANSWER_SHAPE = (
    *("stream", "stream_options", "n", "stop", "stop_sequences", "tool_choice"),
    *("response_format", "text", "output_format", "output_config", "grammar", "json_schema"),
)


@dataclass(frozen=True)
class Envelope:
    """A parsed request whose history has not been read yet, because its route chooses the `Reader`."""

    dialect: Dialect
    body: Json
    raw: bytes

    @classmethod
    def open(cls, dialect: Dialect, raw: bytes) -> "Envelope":
        body = parse(raw)
        try:
            optional(body.get("model"), ("model",), str)
            optional(body.get("stream"), ("stream",), bool)
            for name in dialect.fields.caps:
                _number(body, name)
        except WrongType as error:
            raise error.failure() from None
        check_depth([value for name, value in body.items() if name not in (dialect.fields.history, "tools")])
        return cls(dialect, body, raw)

    @property
    def model(self) -> str:
        return self.body.get("model") or ""

    def read(self, reader: Reader) -> "Request":
        # Servers take plain UTF-8 only, so a body with a byte order mark is written anew.
        plain = self.raw.lstrip()[:1] == b"{" and b"\0" not in self.raw[:4]
        return Request(reader, self.body, Timeline(reader.history(self.body)), self.raw if plain else None)


@dataclass(frozen=True)
class Request:
    reader: Reader
    body: Json
    timeline: Timeline
    raw: bytes | None = None
    """The client's own bytes, for as long as none of its fields has been changed."""

    @property
    def history(self) -> History:
        return self.timeline.history

    @property
    def dialect(self) -> Dialect:
        return self.reader.dialect

    @property
    def streams(self) -> bool:
        return bool(self.body.get("stream"))

    @property
    def model(self) -> str:
        return self.body.get("model") or ""

    @property
    def reports_usage(self) -> bool:
        return self.dialect.asking_for_usage(self.body) is self.body or not self.streams

    @property
    def choices(self) -> int:
        return count_at(self.body, "n_cmpl") or count_at(self.body, "n") or 1

    @property
    def is_hosted(self) -> bool:
        return self.dialect.is_hosted(self.body)

    @cached_property
    def cap(self) -> int | None:
        caps = (_number(self.body, name) for name in self.dialect.fields.caps)
        return next((cap for cap in caps if cap > 0), None)

    @property
    def wants_no_reply(self) -> bool:
        """Whether the cap is zero, which has the upstream read the prompt into its cache and stop."""
        caps = [self.body.get(name) for name in self.dialect.fields.caps]
        return {cap for cap in caps if cap is not None and not isinstance(cap, bool)} in ({0}, {"0"})

    @property
    def asks_to_be_stored(self) -> bool:
        return self.body.get("store") is True

    @property
    def wants_the_servers_own_reply(self) -> bool:
        """Whether the reply is stored as the server wrote it, or comes with each token's probability."""
        has_probabilities = any(self.body.get(name) for name in ("logprobs", "top_logprobs", "n_probs"))
        return has_probabilities or self.asks_to_be_stored or bool(self.body.get("background"))

    @property
    def is_begun_by_client(self) -> bool:
        entries = self.history.entries
        return bool(entries) and entries[-1].role is Role.ASSISTANT

    @property
    def has_answer_format(self) -> bool:
        """Whether a grammar or a schema shapes the answer."""
        body = self.body
        formats = (
            body.get("response_format"),
            at(body, "text", "format"),
            at(body, "output_config", "format"),
        )
        has_grammar = any(body.get(name) for name in ("grammar", "json_schema", "output_format"))
        return has_grammar or any(at(each, "type") not in (None, "text") for each in formats)

    @property
    def has_stop_sequences(self) -> bool:
        return bool(self.body.get("stop") or self.body.get("stop_sequences"))

    @property
    def wants_thinking_as_text(self) -> bool:
        """Whether llama-server is to leave the thinking in the reply's text, with its tags."""
        return self.body.get("reasoning_format") == "none"

    @property
    def template_options(self) -> Json:
        """The fields that change how llama-server's template writes a turn."""
        return {
            name: self.body[name]
            for name in ("chat_template_kwargs", "reasoning_format")
            if name in self.body
        }

    def encode(self) -> bytes:
        return self.raw or encode(self.body)

    def for_model(self, model: str) -> "Request":
        return self._with_fields(self.body | {"model": model})

    def capped(self, limit: int, *, is_for_llama: bool = False, is_exact: bool = False) -> "Request":
        """Lower each cap field to the limit, or set one if there is none. No cap is ever increased.

        Without `is_exact`, a limit below the lowest cap that every API takes is raised to that cap.
        """
        if self.wants_no_reply:
            return self
        limit = max(limit, 1 if is_exact else _LEAST_CAP)
        caps = {name: _number(self.body, name) for name in self.dialect.fields.caps if name in self.body}
        # To llama-server a negative cap means no end, whatever the other fields say.
        lowered = {name: min(limit, self.cap or limit) for name, cap in caps.items() if cap < 0}
        lowered |= {name: limit for name, cap in caps.items() if cap > limit}
        if self.cap is None:
            lowered = dict.fromkeys(caps or [self.dialect.cap_field], limit)
        if not lowered:
            return self
        return self._with_fields(
            self.dialect.fit_to_cap(self.body | lowered, limit, is_for_llama=is_for_llama)
        )

    def thinking_at_most(self, tokens: int) -> "Request":
        return self._with_fields(self.body | self.dialect.thinking_budget(tokens))

    def streamed(self) -> "Request":
        return self._with_fields(self.body | {"stream": True})

    def followed_by(self, items: Sequence[Json], *, is_in_call: bool = False) -> "Request":
        """Return the request with these items after its history.

        `is_in_call` says that they end inside a call. `tool_choice` then goes, or it would force a second
        one.
        """
        body = self.body | {self.dialect.fields.history: [*self.dialect.items(self.body), *items]}
        if is_in_call:
            body.pop("tool_choice", None)
        return self.with_body(body)

    def asking_for_usage(self) -> "Request":
        return self._with_fields(self.dialect.asking_for_usage(self.body)) if self.streams else self

    def filtered(self, rules: Iterable[Rule]) -> tuple["Request", tuple[Rule, ...]]:
        """Return the request with these rules applied, and the rules that changed it."""
        body, applied = apply_rules(self.body, rules)
        counted = (self.dialect.fields.history, "tools", self.dialect.system_field or "")
        if all(body.get(name) is self.body.get(name) for name in counted):
            return self._with_fields(body), applied
        return self.with_body(body), applied

    def weighing_media(self, media_weight: Callable[[int], int]) -> "Request":
        """Return the request with these weights for its images and files. Its edits keep the weights."""
        history = self.history
        return (
            replace(self, timeline=Timeline(history.weighing_media(media_weight))) if history.media else self
        )

    def with_whole_text(self) -> "Request":
        """Replace each half of a character that a client has cut in two."""
        if not any(entry.broken_text for entry in self.history.everything):
            return self
        text = json.dumps(self.body, ensure_ascii=False)
        return self.with_body(json.loads(LONE_SURROGATE.sub(REPLACEMENT, text)))

    def edited(self, edits: Sequence[Edit]) -> "Request":
        """Return the request with the history that these edits make."""
        dialect, old = self.dialect, self.dialect.items(self.body)
        items: list[Json] = []
        for edit in edits:
            match edit:
                case int():
                    items.append(old[edit])
                case Change():
                    if item := self._changed(old[edit.index], edit):
                        items.append(item)
                case NewMessage():
                    items.append(dialect.message("user", edit.text))
                case NewResult():
                    dialect.add_result(items, old[edit.caller], edit.call_id, edit.text)
        return self.with_body(self.body | {dialect.fields.history: items})

    def only_last(self, entries: int) -> "Request":
        """Return a request of only the last entries, after a user message, with no system prompt or tools."""
        dialect = self.dialect
        items = dialect.items(self.body)
        body = {
            "model": self.model,
            dialect.fields.history: [dialect.message("user", "Go."), *items[len(items) - entries :]],
        }
        return self.with_body(body | self.template_options)

    def with_question(self, pause: str, question: str, cap: int) -> "Request":
        """Return this prompt followed by the assistant's `pause`, and a question to answer in plain text."""
        dialect = self.dialect
        dropped = (*_ANSWER_SHAPE, *dialect.fields.caps)
        body = {name: value for name, value in self.body.items() if name not in dropped}
        asked = [dialect.message("assistant", pause), dialect.message("user", question)]
        body[dialect.fields.history] = [*dialect.items(self.body), *asked]
        if body.get("tools"):  # the tools stay, since they are at the start of the cached prompt
            body["tool_choice"] = dialect.no_tools
        return self.with_body(body).capped(cap)

    def _changed(self, item: Json, change: Change) -> Json | None:
        parts = self.history.parts(change.index)
        for number, text in sorted(change.texts.items(), reverse=True):  # a removal moves the later blocks
            kind, path = parts[number].kind, parts[number].path
            if path is not None and text is None:
                item = put(item, path[:2], None)  # the whole call, and not only its arguments
            elif path is not None:
                in_place = {"type": self.dialect.text_type, "text": text} if kind is Kind.MEDIA else text
                item = put(item, path, None if kind is Kind.SIGNED else in_place)
        if item.get("content") == [] and all(part.kind is Kind.SIGNED for part in parts):
            return None
        if change.suffix:
            item = self.dialect.with_words(item, change.suffix)
        return self.dialect.without_results(item, change.without_results) if change.without_results else item

    def _with_fields(self, body: Json) -> "Request":
        """Return the request with other top-level fields, and the same history."""
        if body is self.body:
            return self
        added = {name: value for name, value in body.items() if name not in self.body}
        only_adds = all(name in body and body[name] is value for name, value in self.body.items())
        if self.raw and added and only_adds:  # this spares writing a long history out again
            return replace(self, body=body, raw=self.raw.rstrip()[:-1] + b"," + encode(added)[1:])
        return replace(self, body=body, raw=None)

    def with_body(self, body: Json) -> "Request":
        """Return a request for this body, whose history is read anew."""
        history = self.reader.history(body)
        if self.history.media:
            history = history.weighing_media(self.history.media_weight)
        return Request(self.reader, body, Timeline(history))


def _number(body: Json, name: str) -> int:
    """Return a cap field's value, or zero if it has none."""
    value: Any = body.get(name)
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        return int(value)  # some servers accept a number in a string
    if value is None or isinstance(value, bool):
        return 0
    if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
        return int(value)
    raise WrongType((name,), value, (int,))
