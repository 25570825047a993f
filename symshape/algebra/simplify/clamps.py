"""Rewrites for nested clamps, which are `min`, `max` and `broadcast`.

A chain of slices, pads or pools nests clamps, and each level may contain the previous one twice, so
the formula doubles. Two rewrites keep such chains short. Neither needs a proof.
"""

from __future__ import annotations

from math import inf

from symshape.algebra.expressions.functions import total
from symshape.algebra.expressions.nodes import (
    Dim,
    Int,
    Sum,
    Terms,
    Var,
    exact_quotient,
    floordiv,
    from_sorted,
    maximum,
    minimum,
    prod,
    size_of,
    split_constant,
    terms_of,
)
from symshape.algebra.expressions.polynomials import content
from symshape.algebra.expressions.walking import parts_of, rebuild
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.simplify.periodic import steady_steps, value_of

CLAMPS = ("min", "max", "broadcast")

_MAX_PIECES = 64  # a formula with more bends has no short form as hinges
_CORE = Var("core")


def saturated(ranges: Ranges, value: Dim, cap: int) -> Dim:
    """A formula that equals `value` where that is below `cap`, and is at least `cap` elsewhere.

    It can therefore replace `value` in `min(value, cap)`: `min(n + min(n, 3), 3) == min(2*n, 3)`.
    """
    if not isinstance(value, Int) or not value.args or ranges.of(value).low < 0:
        return value
    if value.op in ("min", "max"):
        operands = [saturated(ranges, arg, cap) for arg in value.dims]
        if value.op == "max":
            return maximum(*operands)
        return minimum(*([arg for arg in operands if ranges.of(arg).low < cap] or [cap]))
    if value.op == "floordiv" and isinstance(d := value.dims[1], int):
        dividend = value.dims[0]
        terms, constant = split_constant(dividend)
        if cap == 1 and constant == d - 1 and ranges.of(from_sorted(terms)).low >= 0:
            return saturated(ranges, from_sorted(terms), 1)  # ceil(x/d) is 0 just where x is
        return floordiv(saturated(ranges, dividend, cap * d), d)
    return _saturated_sum(ranges, value, cap) if isinstance(value, Sum) else value


def _saturated_sum(ranges: Ranges, value: Sum, cap: int) -> Dim:
    """If no term is negative, each term can be saturated where it alone reaches the cap."""
    terms, constant = split_constant(value)
    room = cap - constant
    if room <= 0 or any(c < 0 for _, c in terms) or any(ranges.of(x).low < 0 for x in value.ints):
        return value
    parts: list[Dim] = [constant]
    for monomial, c in terms:
        enough = -(-room // c)
        parts.append(c * prod(saturated(ranges, atom, enough) for atom in monomial))
    terms, constant = split_constant(total(parts))
    room = cap - constant
    atoms = [atom for monomial, _ in terms for atom in monomial]
    if room <= 0 or any(c < 0 for _, c in terms) or any(ranges.of(x).low < 0 for x in atoms):
        return from_sorted(terms) + constant
    return from_sorted(tuple((monomial, min(c, room)) for monomial, c in terms)) + constant


def as_hinges(ranges: Ranges, value: Int) -> Dim | None:
    """Write a piecewise linear function as a line plus one *hinge*, a `min` or `max`, per bend.

    `max(n + max(n - 1, 0) - 1, 0)` is `2*max(n - 1, 0)`. All clamps must depend on one quantity,
    the *core*. Here it is `n`, but it may be any formula.
    """
    core = _innermost_clamped(value)
    if core is None or ranges.of(core).low == -inf:
        return None
    low = ranges.of(core).first
    formula = _in_terms_of(core, value, {})
    if not isinstance(formula, Int):
        return formula
    bends = _bends(formula, low, ranges.of(core).high)
    if bends is None:
        return None
    start, slope = _height(formula, low), _height(formula, low + 1) - _height(formula, low)
    line = start + slope * (core - low)
    # max(x - k, 0) == x - min(x, k), so each bend has two forms.
    upper = {at: change * maximum(core - at, 0) for at, change in bends.items()}
    lower = {at: change * (core - minimum(core, at)) for at, change in bends.items()}
    by_sign = [upper[at] if change > 0 else lower[at] for at, change in bends.items()]
    forms = (by_sign, lower.values(), upper.values())
    return min((total([line, *hinges]) for hinges in forms), key=size_of)


def _innermost_clamped(value: Int) -> Dim | None:
    """The operand of the innermost clamp, without its scale and its constant."""
    clamps = (part for part in parts_of([value]) if part.op in CLAMPS)
    first = next((clamp for clamp in clamps if clamp.variables == value.variables), None)
    if first is None:
        return None
    terms, _ = split_constant(first.dims[-1])
    scale = content(terms) if terms[0][1] > 0 else -content(terms)
    return from_sorted(tuple((monomial, c // scale) for monomial, c in terms))


def _in_terms_of(core: Dim, value: Dim, done: dict[Dim, Dim | None]) -> Dim | None:
    """The value with the core replaced by `_CORE`; None unless only clamps and sums are left."""
    if not isinstance(value, Int):
        return value
    if value in done:
        return done[value]
    result: Dim | None = None
    if value.op in CLAMPS and not _is_part_of(core, value):
        operands = [_in_terms_of(core, arg, done) for arg in value.dims]
        known = [operand for operand in operands if operand is not None]
        result = rebuild(value, known) if len(known) == len(operands) else None
    else:
        terms, constant = split_constant(value)
        parts: list[Dim] = [constant]
        rest: Terms = ()
        for monomial, c in terms:
            atom = monomial[0]
            is_clamp = len(monomial) == 1 and atom.op in CLAMPS and not _is_part_of(core, atom)
            if is_clamp and (inner := _in_terms_of(core, atom, done)) is not None:
                parts.append(c * inner)
            else:
                rest += ((monomial, c),)
        if isinstance(multiple := exact_quotient(from_sorted(rest), core), int):
            result = total([*parts, multiple * _CORE])
    done[value] = result
    return result


def _is_part_of(core: Dim, atom: Int) -> bool:
    return any(atom is factor for monomial, _ in terms_of(core) for factor in monomial)


def _height(formula: Int, at: int) -> int:
    return value_of(formula, {_CORE: at})


def _bends(formula: Int, low: int, high: int | float) -> dict[int, int] | None:
    """The points between the ends at which the slope changes, each with the change."""
    clamps = [part for part in parts_of([formula]) if part.op in CLAMPS]
    ends: list[int] = []
    at = low
    while at <= high and (steps := steady_steps(clamps, {_CORE: at}, {_CORE: at + 1})) != inf:
        at += int(steps)
        ends += at - 1, at
        if len(ends) > 2 * _MAX_PIECES:
            return None
    changes = {
        x: _height(formula, x + 1) - 2 * _height(formula, x) + _height(formula, x - 1)
        for x in dict.fromkeys(ends)
        if low < x < high
    }
    return {x: change for x, change in changes.items() if change}
