"""The live peak: the few steps at which it can be, and its formula."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import permutations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symshape.algebra import Dim, Facts, maximum, prod
from symshape.algebra.polynomials import terms_of

MAX_PROOFS = 200  # after that many, a term stays even if another always exceeds it


def contenders(counts: NDArray[Any], sizes: Sequence[Dim], facts: Facts) -> NDArray[Any]:
    """The rows of `counts` that may give the most bytes. A row counts the buffers of each size."""
    counts = counts[_undominated(counts)]
    monomials = list({monomial: None for size in sizes for monomial, _ in terms_of(size)})
    polynomials = [dict(terms_of(size)) for size in sizes]
    columns = []
    for monomial in monomials:
        coefficients = np.array([terms.get(monomial, 0) for terms in polynomials], object)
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
    present = {tuple(row) for row in rows}

    def is_midway(i: int) -> bool:
        nearby = (j for j in range(max(i - 16, 0), i))
        return any(tuple(2 * rows[i] - rows[j]) in present for j in nearby)

    return [i for i in range(len(rows)) if not is_midway(i)]


def peak_formula(counts: NDArray[Any], sizes: Sequence[Dim], facts: Facts) -> Dim:
    """The maximum of the contenders, without those that are proven never to exceed another."""
    terms = list({weighted_sum(row, sizes): None for row in counts})
    samples = {term: list(facts.samples(term)) for term in terms}
    proofs = 0
    for low, high in permutations(sorted(terms, key=lambda term: samples[term][0] or 0), 2):
        if proofs == MAX_PROOFS:
            break
        if low in samples and high in samples and not _exceeds(samples[low], samples[high]):
            proofs += 1
            if facts.holds(high >= low):
                del samples[low]
    return maximum(*samples)


def _exceeds(these: list[Any], those: list[Any]) -> bool:
    return any(a is not None and b is not None and a > b for a, b in zip(these, those, strict=True))


def weighted_sum(counts: NDArray[Any], sizes: Sequence[Dim]) -> Dim:
    return sum(int(counts[i]) * sizes[i] for i in counts.nonzero()[0])
