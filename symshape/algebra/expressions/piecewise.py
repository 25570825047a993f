"""What atoms mean, case by case."""

from __future__ import annotations

from collections.abc import Iterable

from symshape.algebra.expressions.conditions import all_of, any_of, eq, ne, negate
from symshape.algebra.expressions.nodes import Dim, Int, Truth

PIECEWISE = frozenset(("min", "max", "broadcast", "select"))


def cases_of(atom: Int) -> Iterable[tuple[Truth, Dim]]:
    """Conditions of which one always holds, each with the value that the atom then has."""
    args = atom.args
    if atom.op == "select":
        return [(args[0], args[1]), (negate(args[0]), args[2])]
    if atom.op == "floordiv":
        x, d = args
        remainder = x - d * atom
        return [
            (all_of((d > 0, remainder >= 0, remainder < d)), atom),
            (all_of((d < 0, remainder <= 0, remainder > d)), atom),
            (eq(d, 0), 0),  # undefined, so any value does, as long as it is always the same
        ]
    return ((all_of(_beats(atom.op, a, b) for b in args if b is not a), a) for a in args)


def _beats(op: str, a: Dim, b: Dim) -> Truth:
    if op == "broadcast":
        return any_of((eq(b, 1), all_of((ne(a, 1), a >= b))))
    return a <= b if op == "min" else a >= b
