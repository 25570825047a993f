"""`NodeIndex`: which node of a graph makes a value, and which nodes read it."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

from symshape.engine.ir.context import Node


class NodeIndex:
    """Finds nodes by the names of values. Each table is filled in when it is first needed.

    The tables hold *ranks* instead of positions: numbers that ascend along the list of nodes. A
    node that moves gets a rank between those of its new neighbours, and all others keep theirs.
    """

    def __init__(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        self._clear()

    def _clear(self) -> None:
        self._ranks: list[float] = []
        self._producers: dict[str, float] = {}
        self._users: defaultdict[str, list[float]] = defaultdict(list)  # each in ascending order
        self._with_users = 0  # the number of nodes that `_users` covers

    def producer(self, name: str) -> int | None:
        """The position of the node that makes a value."""
        if len(self._ranks) < len(self._nodes):
            self._rank_new_nodes()
        rank = self._producers.get(name)
        return None if rank is None else bisect_left(self._ranks, rank)

    def users(self, name: str) -> list[int]:
        """The positions of the nodes that read a value, in order."""
        self._list_new_users()
        return [bisect_left(self._ranks, rank) for rank in dict.fromkeys(self._users.get(name, ()))]

    def _rank_new_nodes(self) -> None:
        start = len(self._ranks)
        first = int(self._ranks[start - 1]) + 1 if start else 0
        ranks = range(first, first + len(self._nodes) - start)
        new = zip(ranks, self._nodes[start:], strict=True)
        self._producers.update({made: rank for rank, node in new for made in node.outputs if made})
        self._ranks[start:] = ranks

    def _list_new_users(self) -> None:
        self._rank_new_nodes()
        start, users = self._with_users, self._users
        for rank, node in zip(self._ranks[start:], self._nodes[start:], strict=True):
            for name in node.inputs:
                users[name].append(rank)
        self._with_users = len(self._nodes)

    def truncate(self, count: int) -> None:
        """Forget all nodes after the first `count`. Call this before they are removed."""
        for position in reversed(range(count, len(self._ranks))):
            self._remove(position)
        del self._ranks[count:]
        self._with_users = min(self._with_users, count)

    def hand_over(
        self, nodes: list[Node], edited: Mapping[int, Node], moved: Sequence[int], start: int
    ) -> NodeIndex:
        """The index for the nodes after an edit. It takes over the tables, and this one is reset.

        The nodes at the `edited` positions were exchanged, and those `moved` now begin at `start`.
        """
        successor = NodeIndex(nodes)
        self._list_new_users()
        ranks = self._ranks
        gap = self._ranks_before(start, len(moved)) if moved else []
        if gap is not None:
            for position in (*edited, *moved):
                self._remove(position)
            for position, node in edited.items():
                self._add(node, ranks[position])
            for position, rank in zip(moved, gap, strict=True):
                self._add(self._nodes[position], rank)
            for position in reversed(moved):
                del ranks[position]
            ranks[start:start] = gap
            successor._ranks, successor._producers = ranks, self._producers
            successor._users, successor._with_users = self._users, len(nodes)
        self._clear()
        return successor

    def _ranks_before(self, position: int, count: int) -> list[float] | None:
        """New ranks between a node and the one before it. None once floats are too coarse."""
        high = self._ranks[position]
        low = self._ranks[position - 1] if position else high - 1
        ranks = [low + (high - low) * step / (count + 1) for step in range(1, count + 1)]
        return ranks if all(a < b for a, b in pairwise([low, *ranks, high])) else None

    def _add(self, node: Node, rank: float) -> None:
        self._producers.update(dict.fromkeys(filter(None, node.outputs), rank))
        for name in node.inputs:
            insort(self._users[name], rank)

    def _remove(self, position: int) -> None:
        node = self._nodes[position]
        for name in node.outputs:
            self._producers.pop(name, None)
        for name in node.inputs if position < self._with_users else ():
            users = self._users[name]
            del users[bisect_left(users, self._ranks[position])]
