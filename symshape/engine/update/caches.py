"""A cache that lets go."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class BoundedCache(Generic[Key, Value]):
    """Keeps the entries that `get` gave last. Safe in threads.

    `peek` is a bare lookup for the fast path, and does not count as a use.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[Key, Value] = OrderedDict()
        self._lock = threading.RLock()
        self.peek = self._entries.get

    def get(self, key: Key, make: Callable[[Key], Value]) -> Value:
        try:  # Without the lock, so that a hit never waits for another thread's replay.
            self._entries.move_to_end(key)
            return self._entries[key]
        except KeyError:
            pass
        with self._lock:
            found = self.peek(key)
            if found is None:
                found = self._entries[key] = make(key)
                if len(self._entries) > self._capacity:
                    self._entries.popitem(last=False)
            return found
