"""Rewrites of floor divisions that ranges and divisibility allow."""

from __future__ import annotations

from math import gcd, lcm

from symshape.algebra.expressions.functions import cofactor
from symshape.algebra.expressions.intervals import single
from symshape.algebra.expressions.nodes import (
    Dim,
    Int,
    Sum,
    eq,
    exact_quotient,
    floordiv,
    from_terms,
    prod,
    size_of,
    split_constant,
    terms_of,
)
from symshape.algebra.expressions.polynomials import content
from symshape.algebra.prover.unnesting import unnested
from symshape.algebra.simplify.knowledge import Knowledge


def shorter_quotient(facts: Knowledge, atom: Int) -> Dim:
    """The atom `x//d`, or a shorter spelling of it."""
    x, d = atom.args
    merged = unnested(facts.ranges, atom)
    if merged is not None and size_of(merged) <= atom.size + 1:
        return merged
    if isinstance(d, int):
        for rewrite in (_without_small_terms, _with_plain_constant):
            if (shorter := rewrite(facts, x, d)) is not None:
                return shorter
        return atom
    # (a/b) // (c/e) == (a*e) // (b*c), where common factors cancel
    (a, b), (c, e) = _fraction(facts, x), _fraction(facts, d)
    if b == 1 and e == 1:
        return atom
    cancelled = floordiv(a * e, b * c)
    return cancelled if size_of(cancelled) < atom.size else atom


def _without_small_terms(facts: Knowledge, x: Dim, d: int) -> Dim | None:
    """`(g*y + z)//(g*e) == (y + z//g)//e`, which is shorter if `z//g` is a constant."""
    terms = terms_of(x)
    for g in sorted({gcd(c, d) for monomial, c in terms if monomial} - {1}, reverse=True):
        small = from_terms((monomial, c) for monomial, c in terms if c % g)
        carry = facts.ranges.of(small).over(single(g))
        if not carry.step:
            multiples = from_terms((monomial, c // g) for monomial, c in terms if c % g == 0)
            return floordiv(multiples + carry.remainder, d // g)
    return None


def _with_plain_constant(facts: Knowledge, x: Dim, d: int) -> Dim | None:
    """If `x % g` is known and `g` divides `d`, then `g` constants give the same quotient.

    Take a multiple of `d` if there is one among them, and otherwise the least.
    """
    values = facts.ranges.of(x)
    g = gcd(values.step, d)
    constant = split_constant(x)[1]
    least = constant - values.remainder % g
    best = least + -least % d if -least % d < g else least
    return None if best == constant else floordiv(x + (best - constant), d)


def _remainder(facts: Knowledge, atom: Int) -> int | None:
    """`x % d` of the atom `x//d`, if it is known."""
    x, d = atom.args
    if isinstance(d, int):
        values = facts.ranges.of(x).modulo(d)
        if not values.step:
            return values.remainder
        if len(atom.variables) == 1:  # then its range holds what is known
            return None
    remainder = x - d * atom
    return 0 if not any(facts.samples(remainder)) and facts.shows(eq(remainder, 0)) else None


def _fraction(facts: Knowledge, value: Dim) -> tuple[Dim, Dim]:
    """A numerator and a denominator, with each division whose remainder is known undone."""
    top: Dim = 0
    bottom: Dim = 1
    for monomial, c in terms_of(value):
        above: list[Dim] = [c]
        below: list[Dim] = []
        for atom in monomial:
            remainder = _remainder(facts, atom) if atom.op == "floordiv" else None
            above.append(atom if remainder is None else atom.args[0] - remainder)
            below.append(1 if remainder is None else atom.args[1])
        if (scale := exact_quotient(bottom, prod(below))) is not None:
            top += prod(above) * scale
        else:
            top, bottom = top * prod(below) + prod(above) * bottom, bottom * prod(below)
    return top, bottom


def multiplied_out(facts: Knowledge, value: Sum) -> Dim:
    """`g*(x//d) == (x - x % d)//(d/g)` for a `g` that divides `d`, if `x % d` is known."""
    for atom in value.args:
        if atom.op != "floordiv":
            continue
        x, d = atom.args
        if isinstance(d, int) and all(gcd(c, d) == 1 for monomial, c in value.terms if monomial):
            continue
        factor = cofactor(value, atom)
        for part in dict.fromkeys([factor, *(from_terms([term]) for term in terms_of(factor))]):
            g = gcd(content(terms_of(part)), d) if isinstance(d, int) else d
            if g == 1 or (scale := exact_quotient(part, g)) is None:
                continue
            if (remainder := _remainder(facts, atom)) is None:
                break
            shorter: Dim = value - part * atom + scale * floordiv(x - remainder, floordiv(d, g))
            if not remainder or size_of(shorter) <= value.size:
                return shorter
    return value


def trend(value: Sum) -> Dim | None:
    """The sum with its divisions not rounded and no constant, if that has integer coefficients."""
    quotients = {
        monomial[0]: c
        for monomial, c in value.terms
        if len(monomial) == 1 and monomial[0].op == "floordiv" and type(monomial[0].args[1]) is int
    }
    if len(quotients) < 2:
        return None
    scale = lcm(*(atom.args[1] for atom in quotients))
    scaled = value * scale
    for atom, c in quotients.items():
        x, d = atom.args
        scaled += c * (scale // d * x - scale * atom)
    return exact_quotient(from_terms(split_constant(scaled)[0]), scale)
