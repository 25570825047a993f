"""Sums over the trips of a loop, such as that of the lengths of the chunks `x[4*i : 4*i + 4]`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations, islice

from symshape.algebra import (
    Dim,
    Int,
    Truth,
    eq,
    maximum,
    minimum,
    parts_of,
    substitute,
    variables_of,
)
from symshape.engine.ir.context import Context

MAX_GUESSES = 12  # each costs a proof; a slice's length gives about six
MAX_TERMS = 16  # a sum of so few is short enough to write out


def sum_below(op: Context, term: Dim, index: Dim, count: Dim, given: Truth = True) -> Dim | None:
    """The sum of `term` for `index` from 0 to `count - 1`, or None if no formula is found.

    `count` is not negative, and `given` holds of each term. A guess at the sum is proven by
    induction.
    """

    def at(formula: Dim, position: Dim) -> Dim:
        moved: Dim = substitute(formula, {index: position})
        return moved

    inside = op.scratch((index >= 0) & (index < count) & given)
    term = inside.simplify(term)
    first, step = at(term, 0), at(term, 1) - at(term, 0)
    if term == first + step * index:
        return first * count + step * (count * (count - 1) // 2)
    for guess in islice(_clamped_ramps(term, index), MAX_GUESSES):
        growth = inside.simplify(at(guess, index + 1)) - inside.simplify(guess)
        if inside.holds(eq(growth, term)) and op.holds(eq(at(guess, 0), 0)):
            total: Dim = op.simplify(at(guess, count))
            return total
    usual: Dim = op.scratch((index >= 0) & (index < count - 1)).simplify(term)
    if index not in variables_of(usual) and op.holds(count >= 1):  # Only the last term differs.
        return (count - 1) * usual + at(term, count - 1)
    if isinstance(count, int) and count <= MAX_TERMS:
        return sum(at(term, position) for position in range(count))
    return None


def _clamped_ramps(term: Dim, index: Dim) -> Iterator[Dim]:
    """Sums that grow by one stride a trip until they reach a total, as those of chunks do.

    Both show in the bounds that the term's `min` and `max` compare: `total - stride*index`.
    """
    seen: set[Dim] = set()
    for part in parts_of([term]):
        if not isinstance(part, Int) or part.op not in ("min", "max"):
            continue
        for a, b in combinations(part.args, 2):
            for margin in (a - b, b - a):
                start = substitute(margin, {index: 0})
                stride = start - substitute(margin, {index: 1})
                if stride == 0 or margin != start - stride * index:
                    continue
                for total in (start, start + stride):
                    guess = minimum(stride * index, maximum(total, 0))
                    if guess not in seen and (stride >= 1) is not False:
                        seen.add(guess)
                        yield guess
