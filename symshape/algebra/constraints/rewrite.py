"""Rewrite a condition as a simpler one that is equivalent under the facts."""

from __future__ import annotations

from collections.abc import Iterator

from symshape.algebra.expressions.functions import PIECEWISE, cases_of, cofactor, conjuncts, implies
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Int,
    Truth,
    all_of,
    any_of,
    eq,
    exact_quotient,
    from_terms,
    linear_in,
    ne,
    size_of,
    split_constant,
    terms_of,
)
from symshape.algebra.expressions.polynomials import common_factor
from symshape.algebra.expressions.walking import parts_of
from symshape.algebra.facts import Facts
from symshape.algebra.simplify.simplifier import always_defined

_MAX_DEPTH = 12  # rewrites of rewrites; only this limit guarantees that they end
_MAX_GUESSES = 8  # each takes two proofs
_MAX_CASES = 4  # operands of an atom whose cases are tried; listing the cases is quadratic


def rephrased(facts: Facts, original: Truth, depth: int = 0) -> Truth:
    """The plainest condition found that holds just where the original does, given the facts."""
    if facts.is_exhausted:
        return original
    condition: Truth = facts.simplify(original)
    if not isinstance(condition, Cond) or depth > _MAX_DEPTH:
        return condition
    if condition.op in ("and", "or"):
        join = all_of if condition.op == "and" else any_of
        if always_defined(facts, condition):
            condition = join(rephrased(facts, part, depth + 1) for part in condition.conds)
    elif condition.op in ("ge", "eq", "ne"):
        for rule in (_split_product, _split_extreme, _cancelled):
            if (plainer := rule(facts, condition.op, condition.ints[0])) is not None:
                return rephrased(facts, plainer, depth + 1)
    limit = size_of(condition)
    guesses = [x for x in _guesses(condition) if all(size_of(y) < limit for y in conjuncts(x))]
    for guess in guesses[:_MAX_GUESSES]:
        same = facts.holds(implies(guess, condition)) and facts.holds(implies(condition, guess))
        if same and always_defined(facts, condition):
            return all_of(rephrased(facts, part, depth + 1) for part in conjuncts(guess))
    return condition


def _split_product(facts: Facts, op: str, value: Int) -> Truth | None:
    """A product is non-zero iff every factor is. Without negative factors, `>= 1` splits too."""
    ((factors, scale), *others), constant = split_constant(value)
    if others or len(factors) < 2:
        return None
    if op == "ne" and not constant:
        return all_of(ne(factor, 0) for factor in factors)
    if (op, scale, constant) == ("ge", 1, -1) and all(facts.holds(x >= 0) for x in factors):
        return all_of(factor >= 1 for factor in factors)
    return None


def _split_extreme(facts: Facts, op: str, value: Int) -> Truth | None:
    """`min(a, b) >= c` iff both are, and `max(a, b) <= c` likewise."""
    for monomial, _ in terms_of(value) if op == "ge" else ():
        if len(monomial) == 1 and (parts := linear_in(value, atom := monomial[0])):
            scale, rest = parts
            alone = not any(part.op in PIECEWISE for part in parts_of([rest]))
            if alone and atom.op == ("min" if scale > 0 else "max"):
                return all_of(scale * arg + rest >= 0 for arg in atom.dims)
    if op == "ne" and value.op in ("min", "max") and facts.holds(value >= 0):
        return value >= 1
    return None


def _cancelled(facts: Facts, op: str, value: Int) -> Truth | None:
    """Divide by a factor that is not 0, or for an inequality by one that is positive."""
    for offset in (0, 1) if op == "ge" else (0,):  # f*x >= 1 iff x >= 1, as f*x >= 0 iff x >= 0
        for factor in _factors(value + offset):
            rest = exact_quotient(value + offset, factor)
            if not isinstance(rest, Int):
                continue
            if op == "ge" and facts.holds(factor > 0):
                return rest >= offset
            if op != "ge" and facts.holds(ne(factor, 0)):
                return eq(rest, 0) if op == "eq" else ne(rest, 0)
    return None


def _factors(value: Dim) -> Iterator[Int]:
    """Likely factors. If `value == f*g` and an atom is only in `g`, its cofactor holds `f`."""
    terms = terms_of(value)
    if len(terms[0][0]) < 2:
        return
    yield from common_factor(terms)[0]
    for atom in dict.fromkeys(atom for monomial, _ in terms for atom in monomial):
        multiple = cofactor(value, atom)
        shared, scale = common_factor(terms_of(multiple))
        sign = 1 if terms_of(multiple)[0][1] > 0 else -1
        factor = exact_quotient(multiple, from_terms([(shared, sign * scale)]))
        if isinstance(factor, Int):
            yield factor


def _guesses(condition: Truth) -> Iterator[Truth]:
    """Likely equivalent conditions: one case of an atom, or that all divisions are exact."""
    exact = []
    for part in parts_of([condition]):
        if isinstance(part, Int) and part.op in PIECEWISE and len(part.args) <= _MAX_CASES:
            yield from (case for case, _ in cases_of(part))
        elif part.op == "floordiv":
            exact.append(eq(part.dims[0] % part.dims[1], 0))
    if exact:
        yield all_of(exact)
