"""A cache that lets go."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(Generic[Key, Value]):
    """Keeps the newest entries. Safe in threads, and empty once pickled."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: dict[Key, Value] = {}
        self._lock = threading.RLock()
        self.peek = self._entries.get

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundedCache, (self._capacity,)

    def get(self, key: Key, make: Callable[[Key], Value]) -> Value:
        found = self.peek(key)
        if found is None:
            with self._lock:
                found = self.peek(key)
                if found is None:
                    found = self._entries[key] = make(key)
                    if len(self._entries) > self._capacity:
                        del self._entries[next(iter(self._entries))]
        return found
