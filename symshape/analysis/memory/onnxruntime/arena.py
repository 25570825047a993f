"""onnxruntime's allocator, and its memory pattern, replayed on the steps of a few requests."""

from __future__ import annotations

from bisect import bisect_left, insort
from functools import cache

from symshape.analysis.memory.onnxruntime.planner import ArenaBuffer, KernelSchedule

_FIRST_REGION = 1 << 20
_GRANULE = 256  # The arena hands out multiples of this.
_INDEX_SHARE = 32  # A region has an index with eight bytes for each granule.
_MAX_WASTE = 128 << 20  # A free chunk is split if more than this would be left over.
_MAX_GROWTH = 1 << 30  # Regions double up to this size, unless one block needs more.
_PATTERN_ALIGNMENT = 64
_GROWTH_STEPS = 24  # A loop whose tensors grow is replayed at this many sizes.


def _rounded(nbytes: int, unit: int) -> int:
    return -(-nbytes // unit) * unit


class Arena:
    """A best-fit allocator over regions that double in size, and are never given back.

    Only the pages that were written to are resident, so each region counts up to the highest
    address that was ever in use.
    """

    def __init__(self, first_region: int) -> None:
        self._next_region = first_region
        self._starts: list[int] = []
        self._sizes: list[int] = []
        self._used: list[int] = []  # These three have an item for each region, the newest first.
        self._free: list[tuple[int, int]] = []  # the size and address of each free chunk, sorted
        self._free_at: dict[int, int] = {}  # each free chunk's size, by its address
        self._free_before: dict[int, int] = {}  # each free chunk's size, by its end
        self._taken: dict[int, int] = {}

    @property
    def resident_bytes(self) -> int:
        return sum(self._used) + sum(self._sizes) // _INDEX_SHARE

    def allocate(self, nbytes: int) -> int:
        nbytes = _rounded(nbytes or 1, _GRANULE)
        if not self._free or self._free[-1][0] < nbytes:
            self._extend(nbytes)
        size, address = self._free[bisect_left(self._free, (nbytes,))]
        self._unlist(address, size)
        if size >= 2 * nbytes or size - nbytes >= _MAX_WASTE:
            self._list(address + nbytes, size - nbytes)
            size = nbytes
        self._taken[address] = size
        region = bisect_left(self._starts, address + 1) - 1
        self._used[region] = max(self._used[region], address + nbytes - self._starts[region])
        return address

    def free(self, address: int) -> None:
        size = self._taken.pop(address)
        if after := self._free_at.get(address + size):
            self._unlist(address + size, after)
            size += after
        if before := self._free_before.get(address):
            address, size = address - before, size + before
            self._unlist(address, before)
        self._list(address, size)

    def fill_old_regions(self) -> None:
        """Count all but the newest region in full, as blocks of many sizes leave them."""
        self._used[1:] = self._sizes[1:]

    def _extend(self, nbytes: int) -> None:
        size = self._next_region
        while size < nbytes:
            size *= 2
        has_doubled = size > self._next_region
        self._next_region = size if has_doubled else min(2 * size, _MAX_GROWTH)
        # Linux maps each region below the last, which decides ties. A gap keeps them from merging.
        start = min(self._starts, default=0) - size - 1
        self._starts.insert(0, start)
        self._sizes.insert(0, size)
        self._used.insert(0, 0)
        self._list(start, size)

    def _list(self, address: int, size: int) -> None:
        insort(self._free, (size, address))
        self._free_at[address] = self._free_before[address + size] = size

    def _unlist(self, address: int, size: int) -> None:
        del self._free[bisect_left(self._free, (size, address))]
        del self._free_at[address], self._free_before[address + size]


def pattern_bytes(schedule: KernelSchedule) -> int:
    """The size of the one block in which later requests of the same shapes keep their tensors.

    Each buffer goes into the tightest gap at the time of its allocation, or else on top.
    """
    live: list[tuple[int, int]] = []  # the start and end of each buffer, sorted
    places: dict[ArenaBuffer, tuple[int, int]] = {}
    total = 0
    for step in schedule.steps:
        for buffer in step.allocated:
            if buffer.in_pattern and buffer.nbytes:
                size = _rounded(buffer.nbytes, _PATTERN_ALIGNMENT)
                floors, ceilings = [0, *(end for _, end in live)], [*(s for s, _ in live), total]
                gaps = [(b - a, a) for a, b in zip(floors, ceilings, strict=True) if b - a >= size]
                start = min(gaps)[1] if gaps else floors[-1]
                places[buffer] = start, start + size
                insort(live, places[buffer])
                total = max(total, start + size)
        for buffer in step.freed:
            if buffer in places:
                live.remove(places[buffer])
    return total


class Replay:
    """Serves requests of one size from a new arena, and reports what is resident afterwards."""

    def __init__(self, schedule: KernelSchedule) -> None:
        self._schedule, self._pattern_bytes = schedule, cache(pattern_bytes)

    def resident_bytes(self, scale: float = 1) -> tuple[int, int]:
        """The arena after the first request, and after those that use the memory pattern.

        Requests of `scale` times the size are replayed by scaling the regions the other way.
        """
        arena = Arena(_rounded(int(_FIRST_REGION / scale), _GRANULE))
        seen = set[tuple[KernelSchedule, int]]()
        totals = []
        for _ in range(3):
            for address in self._run(self._schedule, arena, seen, _GROWTH_STEPS):
                arena.free(address)
            totals.append(arena.resident_bytes * round(100 * scale) // 100)
        return totals[0], totals[-1]

    def _run(
        self,
        schedule: KernelSchedule,
        arena: Arena,
        seen: set[tuple[KernelSchedule, int]],
        stage: int,
    ) -> list[int]:
        """Run a graph at `stage / _GROWTH_STEPS` of its sizes. Returns its results' addresses."""

        def allocate(nbytes: int) -> int:
            return arena.allocate(nbytes * stage // _GROWTH_STEPS)

        has_pattern = (schedule, stage) in seen
        seen.add((schedule, stage))
        pattern = [allocate(self._pattern_bytes(schedule))] if has_pattern else []
        addresses: dict[ArenaBuffer, list[int]] = {}
        for allocated, workspace, allocates_last, _, bodies, freed in schedule.steps:
            blocks = [*map(allocate, workspace)] if allocates_last else []
            for buffer in allocated:
                if not (has_pattern and buffer.in_pattern):
                    addresses[buffer] = [*map(allocate, buffer.blocks)]
            if workspace or bodies:
                blocks = blocks or [*map(allocate, workspace)]
                for address in self._run_bodies(bodies, arena, seen, stage) + blocks:
                    arena.free(address)
            for buffer in freed:
                for address in addresses.pop(buffer, ()):
                    arena.free(address)
        for address in pattern:
            arena.free(address)
        return [address for blocks in addresses.values() for address in blocks]

    def _run_bodies(
        self,
        bodies: list[KernelSchedule],
        arena: Arena,
        seen: set[tuple[KernelSchedule, int]],
        stage: int,
    ) -> list[int]:
        """Each trip's results live until the next trip ends. Returns those of the last."""
        state: list[int] = []
        for body in bodies:
            earlier = range(1 if body.grows and stage == _GROWTH_STEPS else stage, stage)
            for trip in (*earlier, *[stage] * (1 + body.repeats)):
                previous, state = state, self._run(body, arena, seen, trip)
                for address in previous:
                    arena.free(address)
            if body.grows:
                arena.fill_old_regions()
        return state
