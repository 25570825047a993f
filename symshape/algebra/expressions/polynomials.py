"""Polynomials over atoms as dicts, the working form behind `Sum`."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from math import gcd
from typing import Any, TypeAlias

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

MAX_DEGREE = 64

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
    if len(terms) < 2:
        monomial, coefficient = terms[0] if terms else ((), 0)
        if not monomial:
            return coefficient
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return sum_node(terms)


def with_constant(terms: Terms, constant: int) -> Dim:
    """The inverse of `split_constant`."""
    return from_sorted((*terms, ((), constant)) if constant else terms)


def _term_order(term: tuple[Monomial, int]) -> tuple[Any, ...]:
    return -len(term[0]), *map(key_of, term[0])


def split_constant(value: Dim) -> tuple[Terms, int]:
    terms = terms_of(value)
    return (terms[:-1], terms[-1][1]) if terms and not terms[-1][0] else (terms, 0)


def content(terms: Terms) -> int:
    """The greatest common divisor of the coefficients."""
    return gcd(*[coefficient for _, coefficient in terms])


def times(left: Monomial, right: Monomial) -> Monomial:
    if not left or not right:
        return left or right
    if len(left) + len(right) > MAX_DEGREE:
        raise LimitError(f"a formula has a degree over {MAX_DEGREE}")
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
    rest = list(monomial)
    for atom in factor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def common_factor(terms: Terms) -> tuple[Monomial, int]:
    """The largest term that divides all of these."""
    shared = terms[0][0]
    for monomial, _ in terms[1:]:
        available, kept = list(monomial), []
        for atom in shared:
            if atom in available:
                available.remove(atom)
                kept.append(atom)
        shared = tuple(kept)
    return shared, content(terms)


def exact_quotient(dividend: Dim, divisor: Dim) -> Dim | None:
    """The polynomial `q` with `q*divisor == dividend`, if there is one."""
    by = terms_of(divisor)
    lead, lead_coefficient = by[0]
    rest = dict(terms_of(dividend))
    quotient: Polynomial = {}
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
    if not coefficient or any(atom in monomial for monomial in terms):
        return None
    return coefficient, from_terms(terms.items())


def cofactor(value: Dim, atom: Int) -> Dim:
    """The `c` with `value == c*atom + rest`, where `atom` is a factor of no term of `rest`."""
    parts = ((without(monomial, (atom,)), c) for monomial, c in terms_of(value))
    return from_terms((monomial, c) for monomial, c in parts if monomial is not None)
