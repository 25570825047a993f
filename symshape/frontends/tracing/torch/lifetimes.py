"""`Lifetimes`: notes when the traced code, or autograd, lets go of each tensor."""

from __future__ import annotations

from symshape.api.builder import GraphBuilder


class Lifetimes:
    """Tensors go by their names in the graph. Several tensor objects may have one name."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._held: dict[int, str] = {}  # by the `id` of the lease
        self._released: dict[str, int] = {}  # how many nodes there were at the last release

    def lease(self, name: str) -> Lease:
        """An object for a tensor to carry, so that it is deleted with the tensor."""
        lease = Lease()
        lease.lifetimes, self._held[id(lease)] = self, name
        return lease

    def release(self, lease: Lease) -> None:
        self._released[self._held.pop(id(lease))] = self._builder.step_count

    def held(self) -> list[str]:
        return [*self._held.values()]

    def last_nodes(self, labels: list[str]) -> dict[str, str]:
        """For each released tensor, the last node during which it was held, given their labels."""
        released = self._released.copy()  # A tensor may be deleted at any time.
        return {name: labels[n - 1] for name, n in released.items() if 0 < n <= len(labels)}


class Lease:
    __slots__ = ("lifetimes",)

    lifetimes: Lifetimes

    def __del__(self) -> None:
        self.lifetimes.release(self)
