"""Arithmetic on the terms of integer polynomials. It needs only that the atoms can be ordered.

A monomial is a sorted tuple of atoms. A polynomial is either a dict from monomials to
coefficients, or a tuple of such pairs in `term_order`. No coefficient in a tuple is 0.
"""

from __future__ import annotations

import operator
from bisect import insort
from math import gcd
from typing import Protocol, TypeAlias, TypeVar

from symshape.algebra.errors import LimitError

MAX_SIZE = 20_000  # the parts of one formula, counted as printed
MAX_DEGREE = 64  # NumPy's highest rank, so that the size of any array fits

Key: TypeAlias = tuple[int, str, object]  # a node's size, its operator, and its operands' keys


class Ordered(Protocol):
    key: Key


Atom = TypeVar("Atom", bound=Ordered)
MonomialOf: TypeAlias = tuple[Atom, ...]
TermsOf: TypeAlias = tuple[tuple[tuple[Atom, ...], int], ...]
PolynomialOf: TypeAlias = dict[tuple[Atom, ...], int]

key_of = operator.attrgetter("key")


def term_order(term: tuple[MonomialOf[Atom], int]) -> tuple[object, ...]:
    """The sort key that puts the highest degree first, and so the constant last."""
    monomial = term[0]
    if len(monomial) == 1:
        return -1, monomial[0].key
    return -len(monomial), *map(key_of, monomial)


def scaled(terms: TermsOf[Atom], scale: int) -> TermsOf[Atom]:
    """Multiply each coefficient by a scale, which must not be 0."""
    if len(terms) == 1:
        return ((terms[0][0], terms[0][1] * scale),)
    return tuple([(monomial, c * scale) for monomial, c in terms])


def merged(left: TermsOf[Atom], right: TermsOf[Atom], scale: int) -> TermsOf[Atom]:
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
            insort(terms, term, key=term_order)
        else:
            terms.append(term)
    return tuple(terms)


def content(terms: TermsOf[Atom]) -> int:
    """The greatest common divisor of the coefficients."""
    divisor = 0
    for _, coefficient in terms:
        divisor = gcd(divisor, coefficient)
        if divisor == 1:
            break
    return divisor


def times(left: MonomialOf[Atom], right: MonomialOf[Atom]) -> MonomialOf[Atom]:
    if not left or not right:
        return left or right
    if len(left) + len(right) > MAX_DEGREE:
        raise LimitError(f"a formula has a degree over {MAX_DEGREE}")
    if left[-1].key <= right[0].key:
        return left + right
    if right[-1].key <= left[0].key:
        return right + left
    return tuple(sorted(left + right, key=key_of))


def product(left: TermsOf[Atom], right: TermsOf[Atom]) -> PolynomialOf[Atom]:
    if len(left) * len(right) > MAX_SIZE:
        raise LimitError(f"a formula has over {MAX_SIZE} parts")
    result: PolynomialOf[Atom] = {}
    for a, p in left:
        for b, q in right:
            monomial = times(a, b)
            result[monomial] = result.get(monomial, 0) + p * q
    return result


def combine(a: PolynomialOf[Atom], p: int, b: PolynomialOf[Atom], q: int) -> PolynomialOf[Atom]:
    """`p*a + q*b`."""
    total = a.copy() if p == 1 else {monomial: p * c for monomial, c in a.items()}
    for monomial, c in b.items():
        if c := total.get(monomial, 0) + q * c:
            total[monomial] = c
        else:
            total.pop(monomial, None)
    return total


def without(monomial: MonomialOf[Atom], factor: MonomialOf[Atom]) -> MonomialOf[Atom] | None:
    """`monomial / factor`, or None if it does not divide."""
    # Both are sorted, so the factor's atoms come up in their own order.
    rest, found = [], 0
    for atom in monomial:
        if found < len(factor) and atom is factor[found]:
            found += 1
        else:
            rest.append(atom)
    return tuple(rest) if found == len(factor) else None


def common_factor(terms: TermsOf[Atom]) -> tuple[MonomialOf[Atom], int]:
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


def divided(dividend: TermsOf[Atom], by: TermsOf[Atom]) -> TermsOf[Atom] | None:
    """The quotient by long division, or None if a remainder is left."""
    lead, lead_coefficient = by[0]
    quotient: PolynomialOf[Atom] = {}
    if len(by) == 1:  # Dividing by one term keeps the order of the terms.
        for monomial, coefficient in dividend:
            factor = without(monomial, lead)
            if factor is None or coefficient % lead_coefficient:
                return None
            quotient[factor] = coefficient // lead_coefficient
        return tuple(quotient.items())
    rest = dict(dividend)
    while rest:
        monomial, coefficient = min(rest.items(), key=term_order)
        factor = without(monomial, lead)
        if factor is None or coefficient % lead_coefficient:
            return None
        quotient[factor] = scale = coefficient // lead_coefficient
        for other, c in by:
            target = times(factor, other)
            rest[target] = rest.get(target, 0) - scale * c
            if not rest[target]:
                del rest[target]
    return tuple(sorted(quotient.items(), key=term_order))
