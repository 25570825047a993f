"""Generated code that unpacks a request into sizes, several times faster than a loop does.

Each function returns None unless the request consists of plain ints, or of tuples of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

Answer = TypeVar("Answer")
Unpacker: TypeAlias = Callable[[Iterable[object]], Answer | None]


def of_sizes(run: Callable[..., Answer | None], order: Sequence[int]) -> Unpacker[Answer]:
    """A function that passes a request's sizes to `run`, in this order."""
    given = [f"a{i}" for i in range(len(order))]
    return _compiled(run, [f"[{', '.join(given)}] = request"], [given[i] for i in order])


def of_shapes(
    run: Callable[..., Answer | None], ranks: Sequence[int], leaders: Sequence[int]
) -> Unpacker[Answer]:
    """A function that passes the leaders' sizes to `run`, if the other shapes equal theirs.

    `leaders` gives, for each input, the index of the first input with the same declared shape.
    """
    given = [f"s{i}" for i in range(len(ranks))]
    # From rank 2 on, a follower needs no type test: if it is an array, comparing it raises.
    typed = [given[i] for i, leader in enumerate(leaders) if leader == i or ranks[i] < 2]
    followers = [i for i, leader in enumerate(leaders) if leader != i]
    axes = {i: [f"a{i}_{axis}" for axis in range(ranks[i])] for i in dict.fromkeys(leaders)}
    alike = " and ".join([f"{given[i]} == {given[leaders[i]]}" for i in followers]) or "True"
    lines = [
        f"[{', '.join(given)}] = request",
        f"if not ({_all_are('tuple', typed)}): return None",
        "try:",
        f"    if not ({alike}): return None",
        *(f"    [{', '.join(names)}] = {given[i]}" for i, names in axes.items()),
        "except (TypeError, ValueError): return None",
    ]
    return _compiled(run, lines, [name for names in axes.values() for name in names])


def _all_are(kind: str, names: Iterable[str]) -> str:
    return " and ".join([f"type({name}) is {kind}" for name in names]) or "True"


def _compiled(
    run: Callable[..., Answer | None], lines: list[str], sizes: Sequence[str]
) -> Unpacker[Answer]:
    last = f"return run({', '.join(sizes)}) if {_all_are('int', sizes)} else None"
    defined: dict[str, Unpacker[Answer]] = {}
    exec("\n    ".join(["def unpack(request):", *lines, last]), {"run": run}, defined)
    return defined["unpack"]
