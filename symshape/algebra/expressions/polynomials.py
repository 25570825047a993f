"""Polynomials over atoms as dicts, the working form behind `Sum`."""

from __future__ import annotations

import operator
from bisect import insort
from collections.abc import Iterable
from math import gcd
from typing import TypeAlias

from symshape.algebra.errors import LimitError
from symshape.algebra.expressions.nodes import (
    MAX_SIZE,
    Dim,
    Int,
    Monomial,
    Sum,
    Terms,
    key_of,
    sum_node,
)

MAX_DEGREE = 64  # NumPy's highest rank, so that the size of any array fits

Polynomial: TypeAlias = "dict[Monomial, int]"


def terms_of(value: Dim) -> Terms:
    """The terms of any integer, highest degree first and the constant last."""
    if type(value) is Sum:
        return value.terms
    if isinstance(value, Int):
        return (((value,), 1),)
    constant = operator.index(value)
    return (((), constant),) if constant else ()


def from_terms(terms: Iterable[tuple[Monomial, int]]) -> Dim:
    """The integer with these terms, whose monomials are sorted and distinct."""
    kept = [term for term in terms if term[1]]
    if len(kept) > 1:
        kept.sort(key=_term_order)
    return from_sorted(tuple(kept))


def from_sorted(terms: Terms) -> Dim:
    """The integer with these terms, which are in order and not zero."""
    if len(terms) > 1:
        return sum_node(terms)
    if not terms:
        return 0
    monomial, coefficient = terms[0]
    if not monomial:
        return coefficient
    return monomial[0] if coefficient == 1 and len(monomial) == 1 else sum_node(terms)


def with_constant(terms: Terms, constant: int) -> Dim:
    """The inverse of `split_constant`."""
    if not terms:
        return constant
    return sum_node(terms + (((), constant),)) if constant else from_sorted(terms)  # noqa: RUF005


def _term_order(term: tuple[Monomial, int]) -> tuple[object, ...]:
    monomial = term[0]
    if len(monomial) == 1:
        return -1, monomial[0].key
    return -len(monomial), *map(key_of, monomial)


def split_constant(value: Dim) -> tuple[Terms, int]:
    """The terms that hold an atom, and the constant."""
    if type(value) is Sum:
        terms = value.terms
        monomial, coefficient = terms[-1]
        return (terms, 0) if monomial else (terms[:-1], coefficient)
    if isinstance(value, Int):
        return (((value,), 1),), 0
    return (), operator.index(value)


def is_linear(value: Dim) -> bool:
    """Whether it is a constant, a variable, or a sum of multiples of variables."""
    if type(value) is Sum:
        return value.depth == 1 and len(value.terms[0][0]) == 1
    return not isinstance(value, Int) or value.op == "var"


def scaled(terms: Terms, scale: int) -> Terms:
    """Each coefficient times a scale that is not 0."""
    if len(terms) == 1:
        return ((terms[0][0], terms[0][1] * scale),)
    return tuple([(monomial, c * scale) for monomial, c in terms])


def merged(left: Terms, right: Terms, scale: int) -> Terms:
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


def content(terms: Terms) -> int:
    """The greatest common divisor of the coefficients."""
    divisor = 0
    for _, coefficient in terms:
        divisor = gcd(divisor, coefficient)
        if divisor == 1:
            break
    return divisor


def times(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    if len(left) + len(right) > MAX_DEGREE:
        raise LimitError(f"a formula has a degree over {MAX_DEGREE}")
    if left[-1].key <= right[0].key:
        return left + right
    if right[-1].key <= left[0].key:
        return right + left
    return tuple(sorted(left + right, key=key_of))


def product(left: Terms, right: Terms) -> Polynomial:
    if len(left) * len(right) > MAX_SIZE:
        raise LimitError(f"a formula has over {MAX_SIZE} parts")
    result: Polynomial = {}
    for a, p in left:
        for b, q in right:
            monomial = times(a, b)
            result[monomial] = result.get(monomial, 0) + p * q
    return result


def combine(a: Polynomial, p: int, b: Polynomial, q: int) -> Polynomial:
    """`p*a + q*b`."""
    total = a.copy() if p == 1 else {monomial: p * c for monomial, c in a.items()}
    for monomial, c in b.items():
        if c := total.get(monomial, 0) + q * c:
            total[monomial] = c
        else:
            total.pop(monomial, None)
    return total


def without(monomial: Monomial, factor: Monomial) -> Monomial | None:
    """`monomial / factor`, or None if it does not divide."""
    # Both are sorted, so the factor's atoms come up in their own order.
    rest, found = [], 0
    for atom in monomial:
        if found < len(factor) and atom is factor[found]:
            found += 1
        else:
            rest.append(atom)
    return tuple(rest) if found == len(factor) else None


def common_factor(terms: Terms) -> tuple[Monomial, int]:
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


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial `q` with `q*divisor == dividend`, if there is one."""
    by = terms_of(divisor)
    lead, lead_coefficient = by[0]
    quotient: Polynomial = {}
    if len(by) == 1:  # Dividing by one term keeps the order of the terms.
        for monomial, coefficient in terms_of(dividend):
            factor = without(monomial, lead)
            if factor is None or coefficient % lead_coefficient:
                return None
            quotient[factor] = coefficient // lead_coefficient
        return from_sorted(tuple(quotient.items()))
    rest = dict(terms_of(dividend))
    while rest:
        monomial, coefficient = min(rest.items(), key=_term_order)
        factor = without(monomial, lead)
        if factor is None or coefficient % lead_coefficient:
            return None
        quotient[factor] = scale = coefficient // lead_coefficient
        for other, c in by:
            target = times(factor, other)
            rest[target] = rest.get(target, 0) - scale * c
            if not rest[target]:
                del rest[target]
    return from_terms(quotient.items())


def linear_in(value: Dim, atom: Int) -> tuple[int, Dim] | None:
    """`(k, rest)` with `value == k*atom + rest`, if the atom is a factor of no other term."""
    terms = dict(terms_of(value))
    coefficient = terms.pop((atom,), 0)
    if not coefficient or any(other is atom for monomial in terms for other in monomial):
        return None
    return coefficient, from_sorted(tuple(terms.items()))


def cofactor(value: Dim, atom: Int) -> Dim:
    """The `c` with `value == c*atom + rest`, where `atom` is a factor of no term of `rest`."""
    parts = ((without(monomial, (atom,)), c) for monomial, c in terms_of(value))
    return from_terms((monomial, c) for monomial, c in parts if monomial is not None)
