"""Reading a body into a history, without reading any message twice.

Clients send the same messages again and again, so the entry for each is remembered under a hash of its JSON.
Entries hold no text. When they fill their memory, the least recently used is forgotten first.
"""

import marshal
import sys
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from proxy.dialects.base import Dialect, read_content
from proxy.dialects.jsontree import Json, WrongType, at, check_depth, json_text, optional, required, too_deep
from proxy.errors import TooLarge, invalid
from proxy.history.entry import entry_of
from proxy.history.view import Entry, History, Kind, Part, Role

MAX_ENTRIES = 200_000
_REMEMBERED_BYTES = 12 << 20
_ENTRY_BYTES = 350
_MARSHAL_VERSION = 2  # later versions write equal values differently, depending on who else holds them

_Read = Callable[[Any], tuple[Role, list[Part]]]


class Reader:
    def __init__(self, dialect: Dialect, weigh: Callable[[str], int]) -> None:
        self.dialect = dialect
        self._weigh = weigh
        self._memory = _Memory()

    def history(self, body: Json) -> History:
        """Return the body's history. Raises a Failure that names the first field of the wrong type."""
        dialect = self.dialect
        try:
            items = dialect.items(body)
            tools = optional(body.get("tools") or body.get("functions"), ("tools",), list)
            system = self._system(body)
        except WrongType as error:
            raise error.failure() from None
        if not items and not dialect.is_hosted(body):
            raise invalid(f"'{dialect.fields.history}' must not be empty.", dialect.fields.history)
        if len(items) > MAX_ENTRIES:
            raise TooLarge(f"The history holds over {MAX_ENTRIES:,} messages.")
        self._memory.make_room(len(items))
        return History(
            tools=self.tools_entry(tools or []),
            system=[self._fixed_entry([text], str) for text in system],
            entries=_discounting_summarised(self._history_entries(items)),
            parts=partial(self._parts, items, {}),
            weigh=self._weigh,
            split_turns=dialect.split_turns,
            system_texts=system,
        )

    def tools_entry(self, tools: list[Any]) -> Entry:
        return self._fixed_entry(tools, _tool_text)

    def _parts(self, items: list[Any], known: dict[int, list[Part]], index: int) -> list[Part]:
        """Return an entry's parts. They are cached in `known`, since applying a cut asks several times."""
        if index not in known:
            known[index] = self.dialect.read(items[index])[1]
        return known[index]

    def _system(self, body: Json) -> list[str]:
        name = self.dialect.system_field
        if name is None:
            return []
        check_depth(body.get(name))
        return [part.text for part in read_content(body.get(name), (name,))]

    def _history_entries(self, items: list[Any]) -> list[Entry]:
        keys = _keys(items)
        known = self._memory.recall(keys)
        return [entry or self._read_item(keys[index], items, index) for index, entry in enumerate(known)]

    def _read_item(self, key: int, items: list[Any], index: int) -> Entry:
        try:
            return self._remember(key, required(items[index], (), dict), self.dialect.read)
        except WrongType as error:
            raise error.failure(self.dialect.fields.history, index) from None

    def _fixed_entry(self, values: list[Any], text_of: Callable[[Any], str]) -> Entry:
        (key,) = _keys([tuple(values)])  # no JSON is a tuple, so no message can have this key
        key ^= hash(text_of)

        def read(values: list[Any]) -> tuple[Role, list[Part]]:
            return Role.SYSTEM, [Part(Kind.TEXT, text_of(value)) for value in values]

        return self._memory.recall([key])[0] or self._remember(key, values, read)

    def _remember(self, key: int, value: Any, read: _Read) -> Entry:
        check_depth(value)
        return self._memory.add(key, entry_of(*read(value), self._weigh))


class _Memory:
    """An LRU cache of entries that threads share. `cachetools` is too slow to look up every message."""

    def __init__(self) -> None:
        self._entries: OrderedDict[int, Entry] = OrderedDict()
        self._bytes, self._most_bytes = 0, _REMEMBERED_BYTES
        self._lock = threading.Lock()

    def recall(self, keys: list[int]) -> list[Entry | None]:
        with self._lock:
            found = list(map(self._entries.get, keys))
            for key in compress(keys, found):
                self._entries.move_to_end(key)
        return found

    def add(self, key: int, entry: Entry) -> Entry:
        with self._lock:
            if (kept := self._entries.setdefault(key, entry)) is entry:
                self._bytes += _size_of(entry)
        return kept

    def make_room(self, entries: int) -> None:
        """Evict entries before a history is read. A very long history raises the limit for a while."""
        with self._lock:
            usual = _REMEMBERED_BYTES if self._bytes > self._most_bytes else self._most_bytes
            self._most_bytes = max(usual, 2 * entries * _ENTRY_BYTES)
            while self._bytes > self._most_bytes:
                self._bytes -= _size_of(self._entries.popitem(last=False)[1])


def _size_of(entry: Entry) -> int:
    return _ENTRY_BYTES + sum(map(sys.getsizeof, entry.calls + entry.results))


def _tool_text(tool: Any) -> str:
    """Return a tool's text in the prompt. A deferred tool has none until a search has found it."""
    if at(tool, "defer_loading") is True:
        return ""
    if isinstance(members := at(tool, "tools"), list):  # a namespace
        tool = tool | {"tools": [member for member in members if at(member, "defer_loading") is not True]}
    return json_text(tool)


def _discounting_summarised(entries: list[Entry]) -> list[Entry]:
    """Give no weight to the entries before the provider's own compaction, since it does not read them."""
    ends = [index for index, entry in enumerate(entries) if entry.is_summary]
    if not ends:
        return entries
    ignored = [
        entry if entry.role is Role.SYSTEM else replace(entry, weight=0, unsure=0, media=())
        for entry in entries[: ends[-1]]
    ]
    return ignored + entries[ends[-1] :]


def _keys(values: list[Any]) -> list[int]:
    try:
        return [hash(marshal.dumps(value, _MARSHAL_VERSION)) for value in values]
    except ValueError:  # marshal refuses JSON only if it is nested too deeply
        raise too_deep() from None
