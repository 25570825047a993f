"""The tree in which the page lists tensors: the model's own scopes, with repeats folded."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import groupby, pairwise
from typing import TypeAlias, TypedDict

from symshape.engine.messages import printable
from symshape.viewer.listing import Entry, Listing

Item: TypeAlias = "int | Group"  # A tensor is its position in the listing.
_Scope: TypeAlias = "dict[int | str, _Scope]"  # its tensors, and its inner scopes by name

_MAX_DEPTH = 24  # of scopes; deeper ones are listed flat
_SHORTEST_RUN = 12  # A repeat of fewer tensors is not folded.
_SHORTEST_GAP = 6  # tensors between two groups that are folded into one row
_SHORTEST_BLOCK = 4  # tensors in a repeated block that gets a group of its own
_LONGEST_BLOCK = 4096
_PERIODS_TRIED = 16  # at each position


class Group(TypedDict):
    """`repeats` says how a group of like parts is numbered, as in "0 to 11".

    A group without a name holds consecutive tensors that share no scope of their own.
    """

    name: str
    repeats: str
    items: list[Item]


def outline(listing: Listing, outputs: Iterable[str], scopes: Mapping[str, str]) -> list[Group]:
    """The sections of the table. `scopes` has the module of each node whose name has none."""
    tensors = [(i, entry) for i, entry in enumerate(listing.entries) if entry.type.sides]
    root: _Scope = {}
    for position, entry in tensors:
        if entry.role == "computed":
            scope = root
            for name in _scope_of(entry, listing, scopes):
                scope = scope.setdefault(name, {})
            scope[position] = {}
    grouper = _Grouper(listing)
    sections: dict[str, Sequence[Item]] = {
        "Inputs": grouper.folded([i for i, entry in tensors if entry.role == "input"]),
        "Outputs": grouper.folded(listing.positions_of(outputs)),
        "Computed": grouper.items_of(root, ""),
        "Constants": [i for i, entry in tensors if entry.role == "constant"],
    }
    return [
        Group(name=name, repeats="", items=[*items]) for name, items in sections.items() if items
    ]


def _scope_of(entry: Entry, listing: Listing, scopes: Mapping[str, str]) -> list[str]:
    """Exporters write a scope before a slash, in the tensor's name or else in its node's."""
    label = "" if entry.node is None else listing.nodes[entry.node].label
    path = entry.name.rpartition("/")[0] or scopes.get(label, "")
    if not path and " " not in label:  # A traced node's label ends in " at " and a file's path.
        path = label.rpartition("/")[0]
    names: list[str] = []
    for outer, scope in pairwise(["", *path.split("/")]):
        # Torch repeats a list's name in its items, as in "layer1/layer1.0".
        names += filter(None, scope.removeprefix(f"{outer}.").split("."))
    return names[:_MAX_DEPTH]


class _Grouper:
    """Turns scopes into groups, and folds the runs of tensors that repeat."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._letters: dict[Hashable, str] = {}

    def items_of(self, scope: _Scope, name: str) -> list[Item]:
        items: list[Item] = []
        for _, run in groupby(scope, type):
            keys = list(run)
            items += self.folded([key for key in keys if isinstance(key, int)])
            items += [self._group(key, scope[key], name) for key in keys if isinstance(key, str)]
        if all(isinstance(item, int) for item in items):
            return items
        # Long runs of tensors would hide the groups between them, so they are folded too.
        tidied: list[Item] = []
        for _, alike in groupby(items, type):
            parts = list(alike)
            tensors = [part for part in parts if isinstance(part, int)]
            tidied += [_run(tensors)] if len(tensors) >= _SHORTEST_GAP else parts
        return tidied

    def _group(self, name: str, scope: _Scope, outer: str) -> Group:
        """A group for a scope. A numbered scope, or an only child, takes its parent's name too."""
        if name.isdecimal() and outer:
            name = f"{outer.rpartition('.')[2]}.{name}"
        while len(scope) == 1 and isinstance(only := next(iter(scope)), str):
            name, scope = f"{name}.{only}", scope[only]
        inner = sorted((key for key in scope if isinstance(key, str)), key=lambda k: (len(k), k))
        is_list = len(inner) > 1 and all(map(str.isdecimal, inner))
        repeats = f"{inner[0]} to {inner[-1]}" if is_list else ""
        return Group(name=printable(name), repeats=repeats, items=self.items_of(scope, name))

    def folded(self, tensors: Sequence[int]) -> list[Item]:
        """These tensors, with a group for each run that repeats the same operators and types."""
        letters = "".join(map(self._letter, tensors))
        items: list[Item] = []
        start = 0
        while start < len(tensors):
            period, count = _longest_repeat(letters, start)
            run = tensors[start : start + period * count]
            items.append(self._repeat(run, period) if count > 1 else run[0])
            start += len(run)
        return items

    def _letter(self, position: int) -> str:
        """One character for each pair of an operator and a type, so that `str` can find repeats."""
        entry = self._listing.entries[position]
        operator = "" if entry.node is None else self._listing.nodes[entry.node].op.name
        return self._letters.setdefault((operator, entry.type), chr(len(self._letters)))

    def _repeat(self, run: Sequence[int], period: int) -> Group:
        if period < _SHORTEST_BLOCK:
            return _run(run)
        blocks: list[Item] = [
            Group(name=f"block {number}", repeats="", items=[*run[start : start + period]])
            for number, start in enumerate(range(0, len(run), period), 1)
        ]
        return Group(name="block", repeats=f"1 to {len(blocks)}", items=blocks)


def _run(tensors: Sequence[int]) -> Group:
    return Group(name="", repeats="", items=[*tensors])


def _longest_repeat(letters: str, start: int) -> tuple[int, int]:
    """The period and the count of the longest repeat that begins here, or (1, 1) for none."""
    best, covered = (1, 1), _SHORTEST_RUN - 1
    opening, end = letters[start : start + _SHORTEST_BLOCK], start
    for _ in range(_PERIODS_TRIED):
        end = letters.find(opening, end + 1, start + _LONGEST_BLOCK)
        if end < 0:
            break
        block, count = letters[start:end], 1
        while letters.startswith(block, start + count * len(block)):
            count += 1
        if count > 1 and count * len(block) > covered:
            best, covered = (len(block), count), count * len(block)
    return best
