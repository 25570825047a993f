"""The undo log, which is the only way in which a change to an engine is taken back.

As in a SAT solver, each change records how to reverse it, and `rollback` runs those records from
the newest to the oldest. A failed operation, a failed model and `engine.scope()` all use it.
"""

from __future__ import annotations

import itertools
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

K = TypeVar("K")
V = TypeVar("V")

_revisions = itertools.count(1)  # shared, so that a graph can move from one trail to another


class Mark(NamedTuple):
    """A point to which a trail can return."""

    depth: int
    records: int
    revisions: int
    saved: set[tuple[int, str]]  # the attributes that were saved under the enclosing mark


class Trail:
    """Records changes while any mark is open, and numbers the states that they lead to.

    A *revision* identifies one state of a graph, and is never reused. A cache stores the revision
    that it was computed for, so it is valid again after a rollback to that state.
    """

    def __init__(self) -> None:
        self.depth = 0  # the number of open marks
        self._records: list[tuple[Callable[..., object], tuple[object, ...]]] = []
        self._saved: set[tuple[int, str]] = set()
        self._revisions = [0]  # those that have not been rolled back, in ascending order

    # Marks

    def mark(self) -> Mark:
        """Start recording. Each mark must be released, the newest first."""
        fields = self.depth, len(self._records), len(self._revisions), self._saved
        self.depth += 1
        self._saved = set()
        return tuple.__new__(Mark, fields)  # Each rule takes a mark, and this is twice as fast.

    def rollback(self, mark: Mark) -> None:
        """Reverse every change since the mark, which stays open."""
        records = self._records
        while len(records) > mark.records:
            undo, arguments = records.pop()
            undo(*arguments)
        del self._revisions[mark.revisions :]
        self._saved = set()

    def release(self, mark: Mark) -> None:
        """Close a mark and keep the changes. An enclosing mark can still roll them back."""
        self.depth, _, _, self._saved = mark
        if not self.depth:
            self._records.clear()

    @contextmanager
    def transaction(self) -> Iterator[Mark]:
        """Roll back the changes of a `with` block if it raises."""
        mark = self.mark()
        try:
            yield mark
        except BaseException:
            self.rollback(mark)
            raise
        finally:
            self.release(mark)

    # Changes

    def record(self, undo: Callable[..., object], *arguments: object) -> None:
        """Have a rollback call `undo(*arguments)`."""
        if self.depth:
            self._records.append((undo, arguments))

    def put(self, table: dict[K, V], key: K, value: V) -> None:
        """`table[key] = value`, reversibly."""
        if self.depth:
            if key in table:
                self._records.append((table.__setitem__, (key, table[key])))
            else:
                self._records.append((table.pop, (key, None)))
        table[key] = value

    def extend(self, items: list[V], new: Iterable[V]) -> None:
        """`items += new`, reversibly."""
        self.record(items.__delitem__, slice(len(items), None))
        items += new

    def save(self, owner: object, name: str) -> None:
        """Have a rollback restore an attribute. One record serves all changes under a mark."""
        if self.depth and (key := (id(owner), name)) not in self._saved:
            self._saved.add(key)
            self._records.append((setattr, (owner, name, getattr(owner, name))))

    # Revisions

    def new_revision(self) -> int:
        self._revisions.append(revision := next(_revisions))
        return revision

    def includes(self, revision: int) -> bool:
        """Whether the present state grew out of this one, which no rollback has undone."""
        return self._revisions[bisect_right(self._revisions, revision) - 1] == revision
