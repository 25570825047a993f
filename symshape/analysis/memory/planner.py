"""`Planner`: which layouts to keep, and which of them serves a request."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from functools import cached_property

from symshape.analysis.memory.layouts import Layout
from symshape.analysis.memory.sizing import Sizing
from symshape.analysis.memory.stacking import TIGHT, Stacking
from symshape.analysis.region import Region
from symshape.engine.update.caches import BoundedCache

MAX_LAYOUTS = 16  # A request tries each of the named ones, and emitted source holds them all.
_TYPICAL_SIZES = (1, 16, 256)  # for source, where no sizes are named


class Planner:
    """Keeps a bounded few layouts for one sizing. A bucket is a power of two for each dim."""

    def __init__(self, sizing: Sizing, alignment: int) -> None:
        self.sizing, self._alignment = sizing, alignment
        self.named: list[Stacking] = []
        self._recent: deque[Stacking] = deque(maxlen=MAX_LAYOUTS)
        self._buckets: BoundedCache[tuple[int, ...], Stacking] = BoundedCache(4 * MAX_LAYOUTS)

    def plan(self, sizes: Sequence[int]) -> Stacking:
        return Stacking(self.sizing.lifetimes, self.sizing.slots, sizes[:-1], self._alignment)

    def at(self, numbers: Sequence[float]) -> Layout:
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
        region = Region(self.sizing.specialization, {})
        ranges = region.whole
        found: dict[tuple[int, ...], None] = {}
        for least in _TYPICAL_SIZES:
            ranges = region.preferring(ranges, region.open, least)
            point = region.smallest(ranges) or {}
            found[self.sizing.run(*[point.get(v, 1) for v in self.sizing.known])] = None
        return list(map(self.plan, found))
