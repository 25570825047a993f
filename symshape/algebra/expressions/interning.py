"""The weak table that makes equal nodes one object.

`weakref.WeakValueDictionary` would do the same job at twice the cost.
"""

from __future__ import annotations

import weakref
from _weakref import _remove_dead_weakref  # type: ignore[attr-defined]
from collections.abc import Callable
from typing import TypeVar

Interned = TypeVar("Interned")


class _Reference(weakref.ref[object]):
    """A weak reference that knows its key in the table."""

    __slots__ = ("key",)
    key: object


# This needs no lock, because `setdefault` and `_remove_dead_weakref` are each atomic.
living: dict[object, _Reference] = {}


def intern(new: Interned, key: object) -> Interned:
    """Enter a new node and return it, or return the equal node that another thread just entered."""
    reference = _Reference(new, _remove)
    reference.key = key
    while (first := living.setdefault(key, reference)) is not reference:
        if isinstance(existing := first(), type(new)):
            return existing
        _remove(first)  # That node has died, but its callback has not run yet.
    return new


def _remove(
    reference: _Reference,
    table: object = living,
    remove: Callable[[object, object], None] = _remove_dead_weakref,
) -> None:
    # These are default arguments because the last nodes die after the module's globals are gone.
    remove(table, reference.key)
