"""Polynomials over atoms."""

from __future__ import annotations

import operator
from bisect import insort
from math import gcd
from typing import Any

from symshape.algebra.errors import LimitError

MAX_SIZE = 20_000
MAX_DEGREE = 64
key_of = operator.attrgetter("key")


def _term_order(term: tuple[Any, int]) -> tuple[object, ...]:
    monomial = term[0]
    if len(monomial) == 1:
        return -1, monomial[0].key
    return -len(monomial), *map(key_of, monomial)


def scaled(terms: Any, scale: int) -> Any:
    """Each coefficient times a scale that is not 0."""
    if len(terms) == 1:
        return ((terms[0][0], terms[0][1] * scale),)
    return tuple([(monomial, c * scale) for monomial, c in terms])


def merged(left: Any, right: Any, scale: int) -> Any:
    """The terms of `left + scale*right`, in order."""
    total, new = dict(left), []
    for monomial, c in right:
        if monomial not in total:
            new.append((monomial, scale * c))
        elif c := total[monomial] + scale * c:
            total[monomial] = c
        else:
            del total[monomial]
    terms = list(total.items())
    for term in new:
        if term[0]:
            insort(terms, term, key=_term_order)
        else:
            terms.append(term)
    return tuple(terms)


def content(terms: Any) -> int:
    """The greatest common divisor of the coefficients."""
    divisor = 0
    for _, coefficient in terms:
        divisor = gcd(divisor, coefficient)
        if divisor == 1:
            break
    return divisor


def times(left: Any, right: Any) -> Any:
    if not left or not right:
        return left or right
    if len(left) + len(right) > MAX_DEGREE:
        raise LimitError(f"a formula has a degree over {MAX_DEGREE}")
    if left[-1].key <= right[0].key:
        return left + right
    if right[-1].key <= left[0].key:
        return right + left
    return tuple(sorted(left + right, key=key_of))


def product(left: Any, right: Any) -> Any:
    if len(left) * len(right) > MAX_SIZE:
        raise LimitError(f"a formula has over {MAX_SIZE} parts")
    result: Any = {}
    for a, p in left:
        for b, q in right:
            monomial = times(a, b)
            result[monomial] = result.get(monomial, 0) + p * q
    return result


def combine(a: Any, p: int, b: Any, q: int) -> Any:
    """`p*a + q*b`."""
    total = a.copy() if p == 1 else {monomial: p * c for monomial, c in a.items()}
    for monomial, c in b.items():
        if c := total.get(monomial, 0) + q * c:
            total[monomial] = c
        else:
            total.pop(monomial, None)
    return total


def without(monomial: Any, factor: Any) -> Any | None:
    """`monomial / factor`, or None if it does not divide."""
    # Both are sorted, so the factor's atoms come up in their own order.
    rest, found = [], 0
    for atom in monomial:
        if found < len(factor) and atom is factor[found]:
            found += 1
        else:
            rest.append(atom)
    return tuple(rest) if found == len(factor) else None


def common_factor(terms: Any) -> tuple[Any, int]:
    """The largest term that divides all of these."""
    shared = terms[-1][0]
    for monomial, _ in terms[:-1]:
        kept = []
        for atom in shared:
            if (rest := without(monomial, (atom,))) is not None:
                monomial = rest
                kept.append(atom)
        shared = tuple(kept)
        if not shared:
            break
    return shared, content(terms)
