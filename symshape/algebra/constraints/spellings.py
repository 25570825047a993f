"""One spelling for each size of a model."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from symshape.algebra.expressions.conditions import eq
from symshape.algebra.expressions.nodes import Dim, Int, Sum, sort_key
from symshape.algebra.expressions.walking import rebuild
from symshape.algebra.facts import Facts
from symshape.algebra.simplify.simplifier import always_defined

_MAX_RIVALS = 8


def unify(facts: Facts, dims: Iterable[Dim]) -> dict[Dim, Dim]:
    """Each dim's final spelling: the shortest among those that are provably equal to it."""
    simplified = {dim: facts.simplify(dim) for dim in dict.fromkeys(dims)}
    # Factors first: products of equal factors then agree with no proof at all.
    sums = [dim for dim in simplified.values() if isinstance(dim, Sum)]
    atoms = _shortest(facts, [atom for dim in sums for atom in dim.args])
    rebuilt = {dim: rebuild(dim, [atoms[atom] for atom in dim.args]) for dim in sums}
    simplified = {dim: rebuilt.get(short, short) for dim, short in simplified.items()}
    final = _shortest(facts, simplified.values())
    return {dim: final.get(short, short) for dim, short in simplified.items()}


def _shortest(facts: Facts, dims: Iterable[Dim]) -> dict[Dim, Dim]:
    spellings: dict[int | None, list[Int]] = {}  # by value at one legal point
    final: dict[Dim, Dim] = {}
    for dim in sorted({dim for dim in dims if isinstance(dim, Int)}, key=sort_key):
        rivals = spellings.setdefault(next(facts.samples(dim)), [])
        tried = rivals[: _MAX_RIVALS * bool(dim.args)]  # Equal variables are one already.
        candidates = (r for r in tried if not _only_coincide(facts, dim, r))
        equal = (rival for rival in candidates if facts.holds(eq(dim, rival)))
        final[dim] = next((rival for rival in equal if always_defined(facts, rival)), dim)
        if final[dim] is dim:
            rivals.append(dim)
    return final


def _only_coincide(facts: Facts, a: Int, b: Int) -> bool:
    """Whether these are products whose factors pair up by value, yet were not proven equal.

    They merely coincide at the sample, and refuting that for products takes long.
    """
    if not (isinstance(a, Sum) and isinstance(b, Sum)) or len(a.terms[0][0]) < 2:
        return False
    values = [Counter(next(facts.samples(atom)) for atom in dim.args) for dim in (a, b)]
    return values[0] == values[1] and set(a.args) != set(b.args)
