"""A formula as one ONNX operator on two simpler ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

from symshape.algebra import Dim, Int, exact_quotient, maximum, minimum, prod, terms_of
from symshape.rewriting.analysis.knowledge import Knowledge

Operation: TypeAlias = tuple[str, Dim, Dim]

_FIRST_MOD = 10  # the opset that has it
_INTEGER_MIN_AND_MAX = 12  # the first opset in which they take int64


def from_other(
    size: Int, other: Int, is_at_hand: Callable[[Dim], bool], opset: int
) -> Iterator[Operation]:
    """As a sum, a difference, a product or a remainder with another size."""
    if other is size:
        return
    if is_at_hand(gap := size - other):
        yield "Add", other, gap
    elif is_at_hand(-gap):
        yield "Sub", other, -gap
    elif is_at_hand(total := size + other):
        yield "Sub", total, other
    if (factor := exact_quotient(size, other)) is not None:
        yield "Mul", other, factor
    if opset >= _FIRST_MOD:  # Its result has the divisor's sign, as in a formula.
        quotients = (n for atoms, n in terms_of(size) if [a.op for a in atoms] == ["floordiv"])
        for divisor in {abs(n) for n in quotients} - {1}:
            if (rest := other % divisor) is size:
                yield "Mod", other, divisor
            elif isinstance(total := size + rest, int):
                yield "Sub", total, rest


def from_parts(size: Int, facts: Knowledge, opset: int) -> Iterator[Operation]:
    """Nothing for a variable, a conditional or a broadcast."""
    if size.op == "sum":
        yield _polynomial(size)
    elif size.op == "floordiv":
        dividend, divisor = size.args
        if facts.holds(dividend >= 0) and facts.holds(divisor >= 1):  # Div rounds towards zero.
            yield "Div", dividend, divisor
    elif size.op in ("min", "max") and opset >= _INTEGER_MIN_AND_MAX:
        first, *rest = size.args
        yield size.op.capitalize(), first, (minimum if size.op == "min" else maximum)(*rest)


def _polynomial(size: Int) -> Operation:
    """A common factor is taken out, or else the last term is split off."""
    terms = terms_of(size)
    atoms, coefficient = terms[-1]
    if len(terms) == 1:
        if coefficient != 1:
            return "Mul", prod(atoms), coefficient
        return "Mul", prod(atoms[:-1]), atoms[-1]
    common = math.gcd(*(factor for _, factor in terms))
    factors: list[Dim] = [*atoms, common] if common > 1 else [*atoms]
    for factor in factors:
        if (rest := exact_quotient(size, factor)) is not None:
            return "Mul", rest, factor
    last = coefficient * prod(atoms)
    if coefficient < 0:
        return "Sub", size - last, -last
    if all(factor < 0 for _, factor in terms[:-1]):
        return "Sub", last, last - size
    return "Add", size - last, last
