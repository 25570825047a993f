"""Generated code that takes a request apart, several times faster than a loop over it would.

Each function gives None for a request that is not in its plainest form: ints, or tuples of them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

Generated: TypeAlias = Callable[..., tuple[Any, ...] | None]
Unpacker: TypeAlias = Callable[[Iterable[object]], tuple[Any, ...] | None]


def of_sizes(run: Generated, order: Sequence[int]) -> Unpacker:
    """Passes sizes to `run` in this order."""
    given = [f"a{i}" for i in range(len(order))]
    return _compiled(run, [f"[{', '.join(given)}] = request"], [given[i] for i in order])


def of_shapes(run: Generated, ranks: Sequence[int], leaders: Sequence[int]) -> Unpacker:
    """Passes the leaders' sizes to `run`, if each other shape equals that of its leader."""
    given = [f"s{i}" for i in range(len(ranks))]
    # An array that is compared with a longer tuple has no truth value, so it cannot slip through.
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


def _compiled(run: Generated, lines: list[str], sizes: Sequence[str]) -> Unpacker:
    last = f"return run({', '.join(sizes)}) if {_all_are('int', sizes)} else None"
    defined: dict[str, Unpacker] = {"run": run}
    exec("\n    ".join(["def unpack(request):", *lines, last]), defined)
    return defined["unpack"]
