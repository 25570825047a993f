"""Exact solutions of conditions in one variable.

With constant divisors and no products, a condition is piecewise linear along each residue class
of some period. So its solutions are a few runs in each class, found by walking from piece to piece.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from math import inf, lcm

from symshape.algebra.expressions.functions import PIECEWISE
from symshape.algebra.expressions.intervals import Bound, StridedInterval, spanning, union
from symshape.algebra.expressions.nodes import Dim, Expr, Scalar, Sum, Truth, Var
from symshape.algebra.expressions.walking import Values, evaluate, parts_of

_MAX_CLASSES = 512  # each residue class is walked, at some tens of microseconds
_LINEAR = PIECEWISE | {"var", "sum", "floordiv", "ge", "eq", "ne", "and", "or"}


class Solutions:
    """The allowed values of a variable that satisfy a condition.

    `runs` holds them all: the longest unbroken runs in each residue class of the period.
    """

    def __init__(self, var: Var, allowed: StridedInterval, period: int, condition: Truth) -> None:
        self.var, self.allowed, self.period = var, allowed, period
        parts = [part for part in parts_of([condition]) if part.op not in ("var", "sum")]
        starts = _first_period(allowed, period)
        self.runs = [run for start in starts for run in self._walk(condition, parts, start)]

    @classmethod
    def of(
        cls, condition: Truth, var: Var, allowed: StridedInterval, classes: int = _MAX_CLASSES
    ) -> Solutions | None:
        """The solutions, or None if the condition is not piecewise linear with a short period."""
        period = period_of(condition)
        step = allowed.step or 1
        if period is None or allowed.low == -inf or lcm(period, step) > step * classes:
            return None
        return cls(var, allowed, lcm(period, step), condition)

    def hull(self) -> StridedInterval:
        """The smallest strided interval that holds all the solutions."""
        return union(self.runs)

    def are_exactly(self, values: StridedInterval) -> bool:
        """Whether the solutions are exactly the members of this interval."""
        starts = _first_period(values, self.period)
        return {*self.runs} == {spanning(x, values.high, self.period, x) for x in starts}

    def _walk(self, condition: Truth, parts: list[Expr], at: int) -> Iterator[StridedInterval]:
        """The longest runs in the residue class of `at`, from there up."""
        period, high = self.period, self.allowed.high
        first = None
        while at <= high:
            here: Values = {self.var: at}
            if evaluate(condition, here):
                first = at if first is None else first
            elif first is not None:
                yield spanning(first, at - period, period, first)
                first = None
            steps = steady_steps(parts, here, {self.var: at + period})
            if steps == inf:
                break
            at += period * int(steps)
        if first is not None:
            yield spanning(first, high, period, first)


def _first_period(values: StridedInterval, period: int) -> range:
    end = int(min(values.first + period, values.high + 1))
    return range(values.first, end, values.step or 1)


def value_of(formula: Dim, point: Values) -> int:
    """The value of a formula that only divides by constants, at a point with all its variables."""
    value = evaluate(formula, point)
    assert value is not None
    return value


def steady_steps(parts: list[Expr], here: Values, next_: Values) -> Bound:
    """For how many steps from `here` to `next_` no comparison in these parts changes its sign.

    That far, every part stays linear.
    """
    steps: Bound = inf
    for part in parts:
        for a, b in _compared(part):
            gap = value_of(a, here) - value_of(b, here)
            slope = value_of(a, next_) - value_of(b, next_) - gap
            if slope and gap * slope <= 0:
                steps = min(steps, max(-(gap // slope), 1))
    return steps


def _compared(part: Expr) -> Iterator[tuple[Dim, Dim]]:
    if part.op in ("ge", "eq", "ne"):
        yield part.ints[0], 0
    elif part.op in ("min", "max", "broadcast"):
        yield from combinations((*part.dims, 1) if part.op == "broadcast" else part.dims, 2)


def period_of(value: Scalar) -> int | None:
    """A step of the variable that moves every dividend by a multiple of its divisor."""
    if not isinstance(value, Expr):
        return 1
    if value.op not in _LINEAR or (isinstance(value, Sum) and len(value.terms[0][0]) > 1):
        return None
    period = 1
    for arg in value.args:
        if isinstance(arg, Expr) and arg.op != "var":
            if (inner := period_of(arg)) is None:
                return None
            period = lcm(period, inner)
    scale = value.args[1] if value.op == "floordiv" else 1
    return scale * period if isinstance(scale, int) else None
