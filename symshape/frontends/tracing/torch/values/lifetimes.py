"""Notes when the traced code, or autograd, lets go of each tensor."""

from __future__ import annotations

import weakref
from collections import Counter, defaultdict

import torch

from symshape.api.builder import GraphBuilder

_WORKSPACE = 32  # bytes for each element, which covers a sort and any conversions


class ReleaseTracker:
    """Tensors go by their names in the graph. Several tensor objects may have one name."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.builder = builder
        self.holders: defaultdict[str, int] = defaultdict(int)
        self.released: dict[str, int] = {}  # how many nodes there were at the last release

    def held(self) -> list[str]:
        return [name for name, count in self.holders.items() if count]

    def last_nodes(self, labels: list[str]) -> dict[str, str]:
        """For each released tensor, the last node during which it was held, given their labels."""
        released = self.released.copy()  # A tensor may be deleted at any time.
        return {name: labels[n - 1] for name, n in released.items() if 0 < n <= len(labels)}


class Lease:
    """An object for a tensor to carry, so that it is deleted with the tensor."""

    __slots__ = ("_lifetimes", "_name")

    def __init__(self, lifetimes: ReleaseTracker, name: str) -> None:
        self._lifetimes, self._name = lifetimes, name
        lifetimes.holders[name] += 1

    def __del__(self) -> None:
        lifetimes = self._lifetimes
        lifetimes.holders[self._name] -= 1
        lifetimes.released[self._name] = lifetimes.builder.step_count


class FoldingMeter:
    """A bound on the bytes that the operators on constants take at once, as they really run."""

    def __init__(self) -> None:
        self.peak = self._live = 0
        self._holders: Counter[int] = Counter()  # by the address of a storage

    def add(self, results: list[torch.Tensor], elements: int) -> None:
        """Count a call's results while they live. Its largest tensor has so many `elements`."""
        for result in results:
            storage = result.untyped_storage()
            self._hold(storage.data_ptr(), storage.nbytes(), 1)
            weakref.finalize(result, self._hold, storage.data_ptr(), storage.nbytes(), -1)
        self.peak = max(self.peak, self._live + _WORKSPACE * elements)

    def _hold(self, address: int, nbytes: int, change: int) -> None:
        was_live = self._holders[address] > 0
        self._holders[address] += change
        self._live += nbytes * ((self._holders[address] > 0) - was_live)
