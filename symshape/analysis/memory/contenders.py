"""The few steps at which the live peak can be, found from the sizes' coefficients alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import accumulate
from math import inf
from typing import TypeAlias

import numpy as np
from attrs import frozen
from numpy.typing import NDArray

from symshape.algebra import Dim, Facts, prod
from symshape.algebra.expressions.nodes import Monomial, split_constant
from symshape.analysis.memory.lifetimes import Lifetimes

# Comparing every step with every other is quadratic. Past this many coefficients in all, only
# neighbours are compared, and a few more steps stay in the running.
MAX_COEFFICIENTS = 20_000
_MIDWAY_REACH = 16  # rows to look back for the same step of the layer before

Row: TypeAlias = list[tuple[int, int]]  # (column, coefficient), for those that are not zero
Matrix: TypeAlias = NDArray[np.int64] | NDArray[np.object_]


@frozen
class Contenders:
    """Steps, in order, of which one has the most bytes live, whatever the sizes.

    Each is held as a change from the one before: how many more buffers of each size are live.
    So a graph with thousands of different sizes takes no room for every pair of step and size.
    """

    changes: Sequence[Counter[int]]

    def __len__(self) -> int:
        return len(self.changes)

    def peak(self, sizes: Sequence[int]) -> int:
        """The most that is live, with a number for each size."""
        steps = (sum(n * sizes[slot] for slot, n in change.items()) for change in self.changes)
        return max(accumulate(steps))


def find_contenders(
    lifetimes: Lifetimes, slots: Sequence[int], sizes: Sequence[Dim], facts: Facts
) -> Contenders:
    """`slots` gives each buffer's place in `sizes`, or -1."""
    events: list[list[tuple[int, int]]] = [[] for _ in range(lifetimes.steps + 1)]
    for slot, first, last in zip(
        slots, lifetimes.first.tolist(), lifetimes.last.tolist(), strict=True
    ):
        if slot >= 0:
            events[first].append((slot, 1))
            events[last + 1].append((slot, -1))
    rows, width = _coefficients(sizes, facts)
    steps = _above_their_neighbours(events[:-1], rows)
    if len(steps) * width <= MAX_COEFFICIENTS:
        live = _dense(_changes(events, steps), rows, width)
        kept = undominated(live)
        steps = [steps[kept[i]] for i in _corners(live[kept])]
    return Contenders(_changes(events, steps))


def _coefficients(sizes: Sequence[Dim], facts: Facts) -> tuple[list[Row], int]:
    """Each size as a row in which more in every column is more bytes, and the rows' width."""
    columns: dict[tuple[Monomial, int], int] = {((), 1): 0}
    least = cache(lambda monomial: facts.bounds(prod(monomial))[0])
    rows = []
    for size in sizes:
        terms, constant = split_constant(size)
        row = []
        for monomial, coefficient in terms:
            # A column counts a monomial's excess over its least value. Of one that has none, more
            # is neither better nor worse, so it gets a column of each sign.
            is_bounded = least(monomial) > -inf
            constant += coefficient * int(least(monomial)) if is_bounded else 0
            for sign in (1,) if is_bounded else (1, -1):
                row.append((columns.setdefault((monomial, sign), len(columns)), sign * coefficient))
        rows.append([*row, (0, constant)])
    return rows, len(columns)


class _Lead:
    """By how much one step exceeds another in each column: `gains` above 0, `losses` below."""

    __slots__ = ("gains", "losses")

    def __init__(self) -> None:
        self.gains: dict[int, int] = {}
        self.losses: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.gains) + len(self.losses)

    def add(self, row: Iterable[tuple[int, int]], times: int = 1) -> None:
        gains, losses = self.gains, self.losses
        for column, coefficient in row:
            total = (gains.pop(column, 0) or losses.pop(column, 0)) + times * coefficient
            if total > 0:
                gains[column] = total
            elif total < 0:
                losses[column] = total


def _above_their_neighbours(events: list[list[tuple[int, int]]], rows: list[Row]) -> list[int]:
    """One pass, which drops each step that the one kept before it, or a later one, covers."""
    kept: list[tuple[int, _Lead]] = []  # each with its lead over the one before it
    lead = _Lead()  # of the present step over the last one kept
    for step, changes in enumerate(events):
        for slot, count in changes:
            lead.add(rows[slot], count)
        if lead.gains or not kept:
            while kept and not lead.losses:
                smaller, lead = sorted((lead, kept.pop()[1]), key=len)
                lead.add((smaller.gains | smaller.losses).items())
            kept.append((step, lead))
            lead = _Lead()
    return [step for step, _ in kept]


def _changes(events: list[list[tuple[int, int]]], steps: list[int]) -> list[Counter[int]]:
    changes = []
    for previous, step in zip([-1, *steps], steps, strict=False):
        change: Counter[int] = Counter()
        for between in events[previous + 1 : step + 1]:
            for slot, count in between:
                change[slot] += count
        changes.append(Counter({slot: count for slot, count in change.items() if count}))
    return changes


def _dense(changes: list[Counter[int]], rows: list[Row], width: int) -> Matrix:
    totals, live = [], [0] * width
    for change in changes:
        for slot, count in change.items():
            for column, coefficient in rows[slot]:
                live[column] += count * coefficient
        totals.append(live.copy())
    return exact_matrix(totals)


def exact_matrix(rows: list[list[int]]) -> Matrix:
    """In machine integers if sums of its elements stay far from their limit."""
    largest = max((max(map(abs, row), default=0) for row in rows), default=0)
    return np.array(rows, np.int64) if largest < 2**44 else np.array(rows, np.object_)


def undominated(rows: Matrix) -> list[int]:
    """The rows that no other reaches in every column; of equal ones, the first."""
    left = np.argsort(-rows.sum(axis=1), kind="stable")
    kept = []
    while len(left):
        kept.append(int(left[0]))
        left = left[(rows[left] > rows[left[0]]).any(axis=1)]
    return sorted(kept)


def _corners(rows: Matrix) -> list[int]:
    """Layers repeat, so rows change by equal steps. One midway between two others never wins."""
    present = {tuple(row) for row in rows.tolist()}

    def is_midway(i: int) -> bool:
        mirrored = 2 * rows[i] - rows[max(i - _MIDWAY_REACH, 0) : i]
        return not present.isdisjoint(map(tuple, mirrored.tolist()))

    return [i for i in range(len(rows)) if not is_midway(i)]
