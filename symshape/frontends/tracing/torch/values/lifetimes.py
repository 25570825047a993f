"""`ReleaseTracker`: notes when the traced code, or autograd, lets go of each tensor."""

from __future__ import annotations

from collections import defaultdict

from symshape.api.builder import GraphBuilder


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
