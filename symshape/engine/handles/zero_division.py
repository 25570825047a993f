"""When a symbol divides by zero."""

from __future__ import annotations

from typing import Any

from symshape.algebra import Expr, Truth, all_of, any_of, choose, negate, parts_of
from symshape.algebra.expressions.operators import OPERATORS


def undefined_after(operator: str, operands: list[Any], parts: list[Truth], divisor: Any) -> Truth:
    """When an operator's result divides by zero, given in `parts` when each operand does."""
    if operator in ("select", "fselect"):
        parts = [parts[0], choose(operands[0], *parts[1:])]
    if isinstance(divisor, Expr) and divisor.op == "real":
        (divisor,) = divisor.args
    return any_of([*parts, isinstance(divisor, Expr) and OPERATORS["eq"](divisor, 0)])


def undefined_when(formula: Any) -> Truth:
    """For a formula that came whole, as from text. `and` and `or` guard as they do in Python."""
    found: dict[Any, Truth] = {}
    for node in parts_of([formula]):
        parts = [found.get(arg, False) for arg in node.args]
        divisor = node.args[1] if node.op in ("floordiv", "fdiv") else 1
        found[node] = undefined_after(node.op, list(node.args), parts, divisor)
        if node.op in ("and", "or"):
            guards = [arg for arg, part in zip(node.args, parts, strict=True) if part is False]
            found[node] &= all_of(guards if node.op == "and" else map(negate, guards))
    return found.get(formula, False)
