"""The live peak: the few steps at which it can be, and its formula."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations_with_replacement, permutations
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symshape.algebra import Dim, Facts, Int, Var, prod, substitute
from symshape.algebra.expressions.polynomials import Polynomial, terms_of

# Past these efforts, a term stays even if it never is the largest.
MAX_PROOFS = 100
MAX_MIXED = 40


def contenders(counts: NDArray[Any], sizes: Sequence[Dim], facts: Facts) -> NDArray[Any]:
    """The rows of `counts` that may give the most bytes. A row counts the buffers of each size."""
    polynomials = [dict(terms_of(size)) for size in sizes]
    largest = max((abs(c) for terms in polynomials for c in terms.values()), default=0)
    dtype = np.int64 if largest < 2**36 else object
    columns = []
    for monomial in {monomial: None for terms in polynomials for monomial in terms}:
        coefficients = np.array([terms.get(monomial, 0) for terms in polynomials], dtype)
        used = coefficients.nonzero()[0]
        column = counts[:, used] @ coefficients[used]
        # More of a monomial is more bytes only if it cannot be negative.
        columns += [column] if facts.bounds(prod(monomial))[0] >= 0 else [column, -column]
    if not columns:
        return counts[:1]
    expanded = np.stack(columns, axis=1)
    kept = _undominated(expanded)
    return counts[[kept[i] for i in _corners(expanded[kept])]]


def _undominated(rows: NDArray[Any]) -> list[int]:
    """The rows that no other reaches in every column; of equal ones, the first."""
    left = np.argsort(-rows.sum(axis=1), kind="stable")
    kept = []
    while len(left):
        kept.append(int(left[0]))
        left = left[(rows[left] > rows[left[0]]).any(axis=1)]
    return sorted(kept)


def _corners(rows: NDArray[Any]) -> list[int]:
    """Layers repeat, so rows change by equal steps. One midway between two others never wins."""
    present = {tuple(row) for row in rows.tolist()}

    def is_midway(i: int) -> bool:
        mirrored = 2 * rows[i] - rows[max(i - 16, 0) : i]
        return not present.isdisjoint(map(tuple, mirrored.tolist()))

    return [i for i in range(len(rows)) if not is_midway(i)]


def peak_terms(counts: NDArray[Any], sizes: Sequence[Dim], facts: Facts) -> list[Dim]:
    """The contenders' bytes, without those that are proven never to exceed all the others."""
    terms = list({weighted_sum(row, sizes): None for row in counts})
    samples = {term: list(facts.samples(term)) for term in terms}
    terms.sort(key=lambda term: samples[term][0] or 0)
    kept = dict.fromkeys(_unmixed(terms, facts))
    proofs = 0
    for low, high in permutations(list(kept), 2):
        if low in kept and high in kept and not _exceeds(samples[low], samples[high]):
            if facts.holds(high >= low):
                del kept[low]
            if (proofs := proofs + 1) == MAX_PROOFS:
                break
    return list(reversed(kept))


def _exceeds(these: list[Any], those: list[Any]) -> bool:
    return any(a is not None and b is not None and a > b for a, b in zip(these, those, strict=True))


def _unmixed(terms: list[Dim], facts: Facts) -> list[Dim]:
    """Without the terms that lie under a weighted mean of two others.

    Each atom is written as its least value plus an excess, so that coefficients tell more.
    """
    atoms = {atom for term in terms for monomial, _ in terms_of(term) for atom in monomial}
    lows = {atom: facts.bounds(atom)[0] for atom in atoms}
    if -inf in lows.values():
        return terms
    shift: dict[Int, Dim] = {atom: Var("excess") + int(low) for atom, low in lows.items()}
    kept = {term: dict(terms_of(substitute(term, shift))) for term in terms}
    for term in terms:
        others = [kept[other] for other in reversed(kept) if other != term][:MAX_MIXED]
        if any(_is_under(kept[term], *pair) for pair in combinations_with_replacement(others, 2)):
            del kept[term]
    return list(kept)


def _is_under(term: Polynomial, one: Polynomial, other: Polynomial) -> bool:
    """Whether some `w` in [0, 1] gives `w*one + (1 - w)*other` coefficients as large as these."""
    least, most = Fraction(0), Fraction(1)
    for monomial in term | one | other:
        slope = one.get(monomial, 0) - other.get(monomial, 0)
        gap = term.get(monomial, 0) - other.get(monomial, 0)
        if gap > max(slope, 0):
            return False
        if gap > 0:
            least = max(least, Fraction(gap, slope))
        elif gap > slope:
            most = min(most, Fraction(gap, slope))
        if least > most:
            return False
    return True


def weighted_sum(counts: NDArray[Any], sizes: Sequence[Dim]) -> Dim:
    return sum(count * size for count, size in zip(counts.tolist(), sizes, strict=True) if count)
