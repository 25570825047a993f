"""Connected components: which items are tied together by the keys that they share."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


def reachable(starts: Iterable[Key], neighbours: Callable[[Key], Iterable[Key]]) -> set[Key]:
    """The starts, and every key that a chain of neighbours leads to."""
    reached = set(starts)
    frontier = list(reached)
    while frontier:
        for key in neighbours(frontier.pop()):
            if key not in reached:
                reached.add(key)
                frontier.append(key)
    return reached


def components(
    items: Iterable[Item], keys_of: Callable[[Item], Iterable[Hashable]]
) -> list[list[Item]]:
    """The items in groups that share no key, even through other items.

    Groups and their members keep the order of `items`. An item without keys stands alone.
    """
    members = list(items)
    leaders = list(range(len(members)))  # a union-find forest over the items' positions

    def leader_of(position: int) -> int:
        while leaders[position] != position:
            leaders[position] = leaders[leaders[position]]
            position = leaders[position]
        return position

    first_with: dict[Hashable, int] = {}
    for position, item in enumerate(members):
        for key in keys_of(item):
            leaders[leader_of(position)] = leader_of(first_with.setdefault(key, position))
    groups: dict[int, list[Item]] = {}
    for position, item in enumerate(members):
        groups.setdefault(leader_of(position), []).append(item)
    return list(groups.values())
