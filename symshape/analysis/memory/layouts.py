"""Where the buffers lie in the arena.

A `Stacking` is an order of the buffers, and is valid at every size. A `Layout` is a stacking at the
sizes of one request. The `Planner` keeps a few stackings and picks one for each request.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from symshape.algebra import Dim, Var, ceildiv, maximum
from symshape.analysis.memory.lifetimes import Lifetimes
from symshape.analysis.memory.sizing import Sizing
from symshape.analysis.memory.units import bytes_text
from symshape.analysis.sizes import LegalSizes
from symshape.codegen.lowering import Schedule
from symshape.codegen.module import Function
from symshape.codegen.python import function
from symshape.engine.caches import BoundedCache
from symshape.pickling import unpicklable

Item = TypeVar("Item")

MAX_LAYOUTS = 16  # A request tries each that the user asked for, and emitted source has them all.
_TYPICAL_SIZES = (1, 16, 256)  # for emitted source, if the user names no sizes

TIGHT = 1.02  # an arena within this factor of the live peak is not worth another try
_MAX_TRIES = 16  # orders of the buffers that are tried; more seldom gain anything
_MAX_PLACEMENTS = 40_000  # No new order is tried once this many buffers have been placed.
_HUGE = 2**200  # a cap that keeps floats finite; they only choose the order, so may be inexact

Bytes: TypeAlias = NDArray[np.float64]  # for each buffer


@unpicklable
class Layout:
    """One arena for one request, made by `MemoryPlan.at`. All amounts are bytes.

    `live_peak_bytes` is the most that is live at one step, without padding; no arena is smaller.
    Neither it nor `arena_bytes` counts what is in `unknown`.
    """

    __slots__ = ("_lifetimes", "_offsets", "_sizes", "_sizing", "_stacking")

    def __init__(self, sizing: Sizing, stacking: Stacking, sizes: Sequence[int]) -> None:
        self._lifetimes, self._sizing, self._stacking = sizing.lifetimes, sizing, stacking
        self._sizes, self._offsets = sizes, stacking.run(*sizes[:-1])

    @property
    def arena_bytes(self) -> int:
        """The size of the block that holds all the buffers."""
        return self._offsets[-1]

    @property
    def live_peak_bytes(self) -> int:
        """The most that is live at one step."""
        return self._sizes[-1]

    @property
    def offsets(self) -> Mapping[str, int]:
        """Where each tensor's buffer begins, by name."""
        return ByBuffer(self._lifetimes, self._stacking.slots, self._offsets)

    @property
    def sizes(self) -> Mapping[str, int]:
        """Each buffer's size without padding, by name."""
        return ByBuffer(self._lifetimes, self._sizing.slots, self._sizes)

    @property
    def unknown(self) -> Mapping[str, str]:
        """What needs memory but has no buffer, each with the reason."""
        return dict(self._sizing.unknown)

    @property
    def peak_step(self) -> int:
        """The index in `engine.operations` of the first step at which the most is live."""
        return self._lifetimes.step_at(self._peak_moment())

    def _peak_moment(self) -> int:
        amounts = np.array([*self._sizes[:-1], 0], object)[self._sizing.slots]
        return int(self._lifetimes.live(amounts).argmax())

    @property
    def peak_tensors(self) -> dict[str, int]:
        """The tensors that make up the live peak, with their sizes, largest first."""
        lifetimes, step, sizes = self._lifetimes, self._peak_moment(), self.sizes
        (live,) = ((lifetimes.first <= step) & (lifetimes.last >= step)).nonzero()
        names = [name for i in live if (name := lifetimes.names[i]) in sizes]
        return {name: sizes[name] for name in sorted(names, key=lambda name: -sizes[name])}

    def __repr__(self) -> str:
        arena, peak = bytes_text(self.arena_bytes), bytes_text(self.live_peak_bytes)
        caveat = f", without {len(self.unknown)} of unknown size" if self.unknown else ""
        return f"<Layout: arena {arena}, live peak {peak}{caveat}>"


class ByBuffer(Mapping[str, Item]):
    """An item for each buffer. A tensor that lies in another's buffer is found, but not listed."""

    def __init__(self, lifetimes: Lifetimes, slots: Sequence[int], values: Sequence[Item]) -> None:
        self._names, self._index = lifetimes.names, lifetimes.index
        self._slots, self._values = slots, values

    def __getitem__(self, name: str) -> Item:
        slot = self._slots[self._index[name]] if name in self._index else -1
        if slot < 0:
            raise KeyError(f"{name!r} has no buffer: it is a weight, of unknown size, or no tensor")
        return self._values[slot]

    def __iter__(self) -> Iterator[str]:
        return (name for name, slot in zip(self._names, self._slots, strict=True) if slot >= 0)

    def __len__(self) -> int:
        return len(self._slots) - self._slots.count(-1)

    def __repr__(self) -> str:
        return repr(dict(self)) if len(self) <= 12 else f"<{len(self)} buffers by name>"


class Planner:
    """Keeps a bounded number of stackings. Requests whose dims have equal bit lengths share one."""

    def __init__(self, sizing: Sizing, alignment: int) -> None:
        self.sizing, self._alignment = sizing, alignment
        self.named: list[Stacking] = []  # for the sizes that the user gave `plan_memory`
        self._recent: deque[Stacking] = deque(maxlen=MAX_LAYOUTS)
        self._buckets: BoundedCache[tuple[int, ...], Stacking] = BoundedCache(4 * MAX_LAYOUTS)

    def plan(self, sizes: Sequence[int]) -> Stacking:
        return Stacking(self.sizing.lifetimes, self.sizing.slots, sizes[:-1], self._alignment)

    def at(self, numbers: Sequence[int | float]) -> Layout:
        sizing = self.sizing
        sizes = sizing.run(*numbers)
        if self.named:
            layouts = [Layout(sizing, stacking, sizes) for stacking in self.named]
            return min(layouts, key=lambda layout: layout.arena_bytes)
        bucket = tuple([int(number).bit_length() for number in numbers])
        return Layout(sizing, self._buckets.get(bucket, lambda _: self._for(sizes)), sizes)

    def _for(self, sizes: Sequence[int]) -> Stacking:
        for stacking in reversed(self._recent):
            if stacking.run(*sizes[:-1])[-1] // TIGHT <= sizes[-1]:
                return stacking
        self._recent.append(self.plan(sizes))
        return self._recent[-1]

    @cached_property
    def typical(self) -> list[Stacking]:
        """Layouts for small, middling and large legal sizes."""
        sizes = LegalSizes(self.sizing.specialization, {})
        solver = sizes.solver
        found: dict[tuple[int, ...], None] = {}
        for least in _TYPICAL_SIZES:
            solver = sizes.preferring(solver, sizes.open, least)
            point = sizes.least(solver) or {}
            numbers = [point.get(v, 1) if isinstance(v, Var) else 1 for v in self.sizing.known]
            found[self.sizing.run(*numbers)] = None
        return list(map(self.plan, found))


class Stacking:
    """An order in which buffers lie on top of each other.

    Each buffer begins at the highest end of the earlier buffers whose lifetimes overlap its own. So
    no two collide, whatever their sizes. The sizes that are given here only choose the order.
    `run` takes the distinct sizes, and gives the distinct offsets and then the arena's size.
    """

    def __init__(
        self, lifetimes: Lifetimes, slots: Sequence[int], sizes: Sequence[int], alignment: int
    ) -> None:
        padded = [min(ceildiv(size, alignment) * alignment, _HUGE) for size in sizes]
        amounts = np.array([*padded, 0], float)[list(slots)]
        offsets = _tightest(lifetimes, amounts)

        levels = _Levels(len(sizes), alignment)
        skyline = [0] * lifetimes.steps  # the level that is reached at each step
        bases: dict[int, int] = {}
        self.slots = [-1] * len(slots)  # for each buffer, the index of its offset in the result
        firsts, ends = lifetimes.first.tolist(), (lifetimes.last + 1).tolist()
        for i in np.lexsort((amounts, offsets)).tolist():
            if slots[i] >= 0:
                base = levels.highest(set(skyline[firsts[i] : ends[i]]))
                skyline[firsts[i] : ends[i]] = [levels.above(base, slots[i])] * (
                    ends[i] - firsts[i]
                )
                self.slots[i] = bases.setdefault(base, len(bases))
        results = tuple(levels.formulas[level] for level in (*bases, levels.highest(set(skyline))))
        self.function, self._results = Function(levels.schedule, (), results), results

    @cached_property
    def run(self) -> Callable[..., tuple[int, ...]]:
        return function(self.function.schedule, (), self._results)


class _Levels:
    """Heights in the arena. Layers repeat, so many buffers share one, and it is worked out once."""

    def __init__(self, sizes: int, alignment: int) -> None:
        parameters = [Var(f"size{i}") for i in range(sizes)]
        self.schedule = Schedule(parameters)
        self._padded = [self.schedule.define(ceildiv(p, alignment) * alignment) for p in parameters]
        self.formulas: list[Dim] = [0]
        self._beneath = [0]  # for each level, a bit set of the levels that never exceed it
        self._numbers: dict[tuple[int, int] | frozenset[int], int] = {}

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

    def _add(self, key: tuple[int, int] | frozenset[int], formula: Dim, parts: list[int]) -> None:
        self._numbers[key] = len(self.formulas)
        self.formulas.append(self.schedule.define(formula))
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
    """The offsets for ever more orders of the buffers.

    The first order is by size, and the second by lifetime. Each later one moves forward the buffers
    that ended above the live peak.
    """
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
    """Put each buffer in turn into the lowest gap among the buffers that are live with it."""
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
