"""`Stacking`: a layout as an order in which buffers rest on each other.

Each buffer begins where the highest of the earlier ones that it meets in time ends. So no two
overlap, whatever their sizes; the sizes that it is planned at only choose the order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import or_
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from symshape.algebra import Dim, Var, ceildiv, maximum
from symshape.analysis.memory.lifetimes import Lifetimes
from symshape.codegen.lowering import Schedule
from symshape.codegen.module import Function
from symshape.codegen.python import function

TIGHT = 1.02  # an arena within this factor of the live peak is not worth another try
_MAX_TRIES = 16  # Later ones seldom gain anything.
_MAX_PLACEMENTS = 40_000  # over all tries after the first
_HUGE = 2**200  # Only the order comes from the floats, so their rounding does no harm.

Bytes: TypeAlias = NDArray[np.float64]  # for each buffer


class Stacking:
    """`run` takes the distinct sizes, and gives the distinct offsets and then the arena's size."""

    def __init__(
        self, lifetimes: Lifetimes, slots: Sequence[int], sizes: Sequence[int], alignment: int
    ) -> None:
        padded = [min(ceildiv(size, alignment) * alignment, _HUGE) for size in sizes]
        amounts = np.array([*padded, 0], float)[list(slots)]
        offsets = _tightest(lifetimes, amounts)

        levels = _Levels(len(sizes), alignment)
        skyline = [0] * lifetimes.steps  # the level that is reached at each step
        bases: dict[int, int] = {}
        self.slots = [-1] * len(slots)  # for each buffer, that of its offset
        firsts, ends = lifetimes.first.tolist(), (lifetimes.last + 1).tolist()
        for i in np.lexsort((amounts, offsets)).tolist():
            if slots[i] >= 0:
                base = levels.highest(set(skyline[firsts[i] : ends[i]]))
                skyline[firsts[i] : ends[i]] = [levels.above(base, slots[i])] * (
                    ends[i] - firsts[i]
                )
                self.slots[i] = bases.setdefault(base, len(bases))
        results = tuple(levels.formulas[level] for level in (*bases, levels.highest(set(skyline))))
        self.function = Function(levels.routine, (), results)
        self.run = function(levels.routine, (), results)


class _Levels:
    """Heights in the arena. Layers repeat, so many buffers share one, and it is worked out once."""

    def __init__(self, sizes: int, alignment: int) -> None:
        parameters = [Var(f"size{i}") for i in range(sizes)]
        self.routine = Schedule(parameters)
        self._padded = [self.routine.define(ceildiv(p, alignment) * alignment) for p in parameters]
        self.formulas: list[Dim] = [0]
        self._beneath = [0]  # for each level, as bits, those that never exceed it
        self._numbers: dict[object, int] = {}

    def above(self, base: int, slot: int) -> int:
        if (base, slot) not in self._numbers:
            self._add((base, slot), self.formulas[base] + self._padded[slot], [base])
        return self._numbers[base, slot]

    def highest(self, levels: set[int]) -> int:
        covered = reduce(or_, [self._beneath[level] for level in levels])
        rivals = frozenset([level for level in levels if not covered >> level & 1])
        if len(rivals) == 1:
            return min(rivals)
        if rivals not in self._numbers:
            self._add(rivals, maximum(*[self.formulas[level] for level in rivals]), [*rivals])
        return self._numbers[rivals]

    def _add(self, key: object, formula: Dim, parts: list[int]) -> None:
        self._numbers[key] = len(self.formulas)
        self.formulas.append(self.routine.define(formula))
        self._beneath.append(reduce(or_, [self._beneath[part] | 1 << part for part in parts]))


def _tightest(lifetimes: Lifetimes, amounts: Bytes) -> Bytes:
    """Offsets at these sizes: the best of a few greedy tries."""
    if not len(amounts):
        return amounts
    peak = lifetimes.live(amounts).max()
    best, least = amounts, np.inf
    for tried, offsets in enumerate(_tries(lifetimes, amounts, peak), 1):
        if (arena := (offsets + amounts).max()) < least:
            best, least = offsets, arena
        if least <= TIGHT * peak or tried == _MAX_TRIES or tried * len(amounts) > _MAX_PLACEMENTS:
            break
    return best


def _tries(lifetimes: Lifetimes, amounts: Bytes, peak: float) -> Iterator[Bytes]:
    """Largest first, then longest first, then again with what stuck out moved ahead."""
    lengths = lifetimes.last - lifetimes.first + 1
    offsets = _first_fit(lifetimes, amounts, np.lexsort((-lengths, -amounts)))
    yield offsets
    yield _first_fit(lifetimes, amounts, np.lexsort((-amounts, -lengths)))
    urgency = amounts.copy()
    while True:
        urgency[offsets + amounts > peak] *= 2.5
        offsets = _first_fit(lifetimes, amounts, np.lexsort((-lengths, -urgency)))
        yield offsets


def _first_fit(lifetimes: Lifetimes, amounts: Bytes, order: NDArray[np.intp]) -> Bytes:
    """Put each buffer in turn into the lowest gap among those that it meets in time."""
    first, last, sizes = lifetimes.first[order], lifetimes.last[order], amounts[order]
    starts, ends = np.zeros_like(sizes), sizes.copy()
    for i in sizes.nonzero()[0].tolist():
        (met,) = ((first[:i] <= last[i]) & (last[:i] >= first[i])).nonzero()
        if len(met):
            ceilings, floors = np.sort(starts[met]), np.sort(ends[met])
            if ceilings[0] < sizes[i]:
                # Between the k-th end and the next start after the k-th, nothing is in the way.
                (roomy,) = (ceilings[1:] - floors[:-1] >= sizes[i]).nonzero()
                starts[i] = floors[roomy[0] if len(roomy) else -1]
                ends[i] += starts[i]
    offsets: Bytes = np.empty_like(starts)
    offsets[order] = starts
    return offsets
