"""A bounded table that forgets its least recently used item first."""

from collections.abc import Callable, ValuesView
from typing import TypeVar

from cachetools import Cache, LRUCache

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class LRU(LRUCache[_Key, _Value]):
    def values(self) -> ValuesView[_Value]:
        """List the values without using them. Otherwise the status page would change what is forgotten."""
        return {key: Cache.__getitem__(self, key) for key in self}.values()

    def get_or_add(self, key: _Key, make: Callable[[], _Value]) -> _Value:
        try:
            return self[key]
        except KeyError:
            self[key] = value = make()
            return value
