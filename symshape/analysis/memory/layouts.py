"""`Layout`: where the buffers lie for one request."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np

from symshape.analysis.memory.lifetimes import Lifetimes
from symshape.analysis.memory.sizing import Sizing
from symshape.analysis.memory.stacking import Stacking
from symshape.analysis.memory.units import bytes_text

Item = TypeVar("Item")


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
        size: int = self._offsets[-1]
        return size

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
