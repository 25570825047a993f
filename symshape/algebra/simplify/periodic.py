"""Exact solutions of conditions in one variable.

With constant divisors and no products, a condition is piecewise linear along each residue class
of some period. So its solutions are a few runs in each class, found by walking from piece to piece.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations
from math import inf, lcm
from typing import Any

from symshape.algebra.expressions.conditions import all_of, any_of, eq, membership, ne
from symshape.algebra.expressions.nodes import Expr, Sum, Truth, Var
from symshape.algebra.expressions.piecewise import PIECEWISE
from symshape.algebra.expressions.progressions import Bound, Progression, spanning, union
from symshape.algebra.expressions.walking import evaluate, parts_of

_MAX_CLASSES = 512
_MAX_EXCEPTIONS = 2
_LINEAR = PIECEWISE | {"var", "sum", "floordiv", "ge", "eq", "ne", "and", "or"}


class Solutions:
    """The values of a variable, of those allowed, that satisfy a condition."""

    def __init__(self, var: Var, allowed: Progression, period: int, condition: Truth) -> None:
        self._var, self._allowed, self._period = var, allowed, period
        turning = [part for part in parts_of([condition]) if part.op not in ("var", "sum")]
        starts = range(allowed.low, min(allowed.low + period, allowed.high + 1), allowed.step or 1)
        self.runs = [run for start in starts for run in self._walk(condition, turning, start)]

    @classmethod
    def of(cls, condition: Truth, var: Var, allowed: Progression) -> Solutions | None:
        """None if the condition is not of this kind, or has too long a period."""
        period = period_of(condition)
        step = allowed.step or 1
        if period is None or allowed.low == -inf or lcm(period, step) > step * _MAX_CLASSES:
            return None
        return cls(var, allowed, lcm(period, step), condition)

    def hull(self) -> Progression:
        """The least progression that holds them all."""
        return union(self.runs)

    def fill(self, values: Progression) -> bool:
        """Whether they are exactly these."""
        starts = range(
            values.low, min(values.low + self._period, values.high + 1), values.step or 1
        )
        return {*self.runs} == {spanning(x, values.high, self._period, x) for x in starts}

    def description(self) -> Truth | None:
        """A plain condition with the same solutions, if there is one of a few common forms."""
        for guess in self._guesses():
            fits = self._period % (period_of(guess) or 1) == 0
            if fits and Solutions(self._var, self._allowed, self._period, guess).runs == self.runs:
                return guess
        return None

    def _guesses(self) -> Iterator[Truth]:
        var, period, hull = self._var, self._period, self.hull()
        ends = spanning(hull.low, hull.high)
        # A window in each period, as in (h + 7) % 32 <= 7.
        residues = {run.low % period for run in self.runs}
        firsts = [r for r in residues if (r - hull.step) % period not in residues]
        if len(firsts) == 1:
            window = (var + -firsts[0] % period) % period <= (len(residues) - 1) * hull.step
            yield all_of((membership(var, hull), window))
        # A progression and a few more sizes, as in h == 1 or h % 2 == 0.
        points = sorted(run.low for run in self.runs if not run.step)
        for count in range(1, min(_MAX_EXCEPTIONS, len(points), len(self.runs) - 1) + 1):
            rest = union(run for run in self.runs if run.step or run.low not in points[:count])
            spare = self._allowed.meet(rest._replace(low=-inf)) if rest.step else None
            body = rest._replace(low=-inf) if spare == rest else rest
            either = any_of([membership(var, body), *(eq(var, x) for x in points[:count])])
            yield all_of((membership(var, ends), either))
        # A progression but for a few sizes.
        ended = [run.high + period for run in self.runs if run.high < hull.high]
        holes = [hole for hole in ended if hole < hull.high]
        if len(holes) <= _MAX_EXCEPTIONS:
            yield all_of((membership(var, hull), *(ne(var, hole) for hole in holes)))

    def _walk(self, condition: Truth, turning: list[Expr], at: Bound) -> Iterator[Progression]:
        """The longest runs in the residue class of `at`, from there up."""
        period, high = self._period, self._allowed.high
        first = None
        while at <= high:
            here: dict[Any, Any] = {self._var: at}
            if evaluate(condition, here):
                first = at if first is None else first
            elif first is not None:
                yield spanning(first, at - period, period, first)
                first = None
            steps = _steady_steps(turning, here, {self._var: at + period})
            if steps == inf:
                break
            at += period * steps
        if first is not None:
            yield spanning(first, high, period, first)


def _steady_steps(turning: list[Expr], here: dict[Any, Any], next_: dict[Any, Any]) -> Bound:
    """For how many periods no comparison changes its sign, so that every part stays linear."""
    steps: Bound = inf
    for part in turning:
        for a, b in _compared(part):
            gap = evaluate(a, here) - evaluate(b, here)
            slope = evaluate(a, next_) - evaluate(b, next_) - gap
            if slope and gap * slope <= 0:
                steps = min(steps, max(-(gap // slope), 1))
    return steps


def _compared(part: Expr) -> Iterator[tuple[Any, Any]]:
    if part.op in ("ge", "eq", "ne"):
        yield part.args[0], 0
    elif part.op in ("min", "max", "broadcast"):
        yield from combinations((*part.args, 1) if part.op == "broadcast" else part.args, 2)


def period_of(value: Any) -> int | None:
    """A step of the variable that moves every dividend by a multiple of its divisor."""
    if not isinstance(value, Expr):
        return 1
    if value.op not in _LINEAR or (isinstance(value, Sum) and len(value.terms[0][0]) > 1):
        return None
    periods = [period_of(arg) for arg in value.args]
    scale = value.args[1] if value.op == "floordiv" else 1
    if None in periods or not isinstance(scale, int):
        return None
    return scale * lcm(*filter(None, periods))
