"""One spelling for each size of a model."""

from __future__ import annotations

from collections.abc import Iterable

from symshape.algebra.conditions import eq
from symshape.algebra.expr import Dim, Int, sort_key
from symshape.algebra.facts import Facts
from symshape.algebra.simplifier import always_defined

_MAX_RIVALS = 8


def unify(facts: Facts, dims: Iterable[Dim]) -> dict[Dim, Dim]:
    """Each dim's final spelling: the shortest among those that are provably equal to it."""
    simplified = {dim: facts.simplify(dim) for dim in dict.fromkeys(dims)}
    formulas = sorted({dim for dim in simplified.values() if isinstance(dim, Int)}, key=sort_key)
    spellings: dict[int | None, list[Int]] = {}  # by value at one legal point
    final: dict[Dim, Dim] = {}
    for dim in formulas:
        rivals = spellings.setdefault(next(facts.samples(dim)), [])
        equal = (rival for rival in rivals[:_MAX_RIVALS] if facts.holds(eq(dim, rival)))
        final[dim] = next((rival for rival in equal if always_defined(facts, rival)), dim)
        if final[dim] is dim:
            rivals.append(dim)
    return {dim: final.get(short, short) for dim, short in simplified.items()}
