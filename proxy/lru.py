"""A bounded table that can be listed without changing who is forgotten first."""

from collections.abc import Callable, ValuesView
from typing import TypeVar

from cachetools import Cache, LRUCache

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class LRU(LRUCache[_Key, _Value]):
    def values(self) -> ValuesView[_Value]:
        """`cachetools` counts listing an item as using it, so the status page would change their order."""
        return {key: Cache.__getitem__(self, key) for key in self}.values()

    def get_or_add(self, key: _Key, make: Callable[[], _Value]) -> _Value:
        try:
            return self[key]
        except KeyError:
            self[key] = value = make()
            return value
