"""A cache of bounded size."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(Generic[K, V]):
    """Keeps the entries that were used most recently. It is safe in threads.

    `peek` is a bare lookup for the fast path, and does not count as a use.
    """

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._entries: OrderedDict[K, V] = OrderedDict()
        self._lock = threading.RLock()
        self.peek = self._entries.get

    def get(self, key: K, make: Callable[[K], V]) -> V:
        try:  # Without the lock, so that a hit never waits for another thread's `make`.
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
