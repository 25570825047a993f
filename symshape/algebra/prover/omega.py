"""Integer solutions of linear systems, by Pugh's Omega test. Each monomial is one unknown."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import gcd
from typing import TypeAlias

from symshape.algebra.expressions.nodes import Monomial, Polynomial
from symshape.algebra.expressions.polynomials import combine

Model: TypeAlias = "dict[Monomial, int]"  # an unknown that is missing is 0, and `()` is 1
_Rows: TypeAlias = "dict[frozenset[tuple[Monomial, int]], Polynomial]"  # by left-hand side

_MAX_BITS = 4096  # Each elimination may double the digits, a cost that steps do not count.
_MAX_DEPTH = 100  # eliminations recurse, and must stay within Python's stack
_MAX_SPLINTERS = 40  # The number of planes to try grows with the size of the coefficients.


class GaveUp(Exception):
    """The search ran out of steps, or met something that it cannot split into cases."""


class Budget:
    """The steps that are left. Writing one row of a linear system costs about one step."""

    __slots__ = ("left",)

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise GaveUp


def value_at(row: Polynomial, model: Model) -> int:
    return sum([c * model.get(unknown, 0) for unknown, c in row.items()])


def tightened(row: Polynomial) -> Polynomial:
    """`row >= 0` with coprime coefficients: `g*x + c >= 0` iff `x + c//g >= 0`."""
    g = 0
    for unknown, c in row.items():
        if unknown and (g := gcd(g, c)) == 1:
            return row
    return {unknown: c // g for unknown, c in row.items()} if g > 1 else row


def solve(
    rows: Iterable[Polynomial], equations: Sequence[Polynomial], budget: Budget
) -> Model | None:
    """Integers that make every row `>= 0` and every equation `== 0`, or None if there are none.

    If an exact answer would take too many cases, the model may break some rows. None is a proof.
    """
    return _solve({}, rows, list(equations), budget, 0)


def _solve(
    rows: _Rows, new: Iterable[Polynomial], equations: list[Polynomial], budget: Budget, depth: int
) -> Model | None:
    if depth > _MAX_DEPTH:
        raise GaveUp
    for row in new:
        budget.spend(1)
        if not _insert(rows, row, equations):
            return None
    budget.spend(1 + len(rows) // 4)
    if equations:
        return _eliminate_equation(rows, equations, budget, depth + 1)
    return _eliminate_unknown(rows, budget, depth + 1) if rows else {(): 1}


def _insert(rows: _Rows, row: Polynomial, equations: list[Polynomial]) -> bool:
    """Add a row, keeping only the tightest of parallel ones. False on a contradiction."""
    row = tightened(row)
    constant = row.get((), 0)
    if constant.bit_length() > _MAX_BITS:
        raise GaveUp
    side = frozenset([term for term in row.items() if term[0]])
    if not side:
        return constant >= 0
    if side in rows and rows[side].get((), 0) <= constant:
        return True
    rows[side] = row
    opposite = rows.get(frozenset([(unknown, -c) for unknown, c in side]))
    if opposite is None:
        return True
    width = constant + opposite.get((), 0)
    if width == 0:
        equations.append(row)
    return width >= 0


def _eliminate_equation(
    rows: _Rows, equations: list[Polynomial], budget: Budget, depth: int
) -> Model | None:
    equation = equations.pop()
    g = gcd(*[c for unknown, c in equation.items() if unknown])
    constant = equation.get((), 0)
    if constant % g if g else constant:
        return None
    if not g:
        return _solve(rows, (), equations, budget, depth)
    x = min(filter(None, equation), key=lambda unknown: abs(equation[unknown]))
    # Replace x by x + shift. This is one step of Euclid's algorithm on the coefficients.
    shift = {unknown: -(c // equation[x]) for unknown, c in equation.items() if unknown != x}
    if abs(equation[x]) == g:
        change = {**shift, x: -1}
    else:
        change = shift
        equations.append(equation)
    equations = [combine(row, 1, change, row[x]) if x in row else row for row in equations]
    changed = [combine(row, 1, change, row[x]) for row in rows.values() if x in row]
    kept = {side: row for side, row in rows.items() if x not in row}
    model = _solve(kept, changed, equations, budget, depth)
    if model is not None:
        model[x] = model.get(x, 0) + value_at(shift, model)
    return model


def _eliminate_unknown(rows: _Rows, budget: Budget, depth: int) -> Model | None:
    x = _cheapest(rows)
    lower = [row for row in rows.values() if row.get(x, 0) > 0]
    upper = [row for row in rows.values() if row.get(x, 0) < 0]
    kept = {side: row for side, row in rows.items() if x not in row}

    def shadow(dark: bool) -> Model | None:
        # a*x >= l and b*x <= u need a*u - b*l >= 0: the real shadow. If the difference is at least
        # (a - 1)*(b - 1), an integer x exists: the dark shadow.
        pairs = (
            combine(combine(low, -up[x], up, low[x]), 1, {(): (low[x] - 1) * (up[x] + 1)}, 1)
            if dark
            else combine(low, -up[x], up, low[x])
            for low in lower
            for up in upper
        )
        return _solve(kept.copy(), pairs, [], budget, depth)

    close = shadow(dark=False)
    if close is None or _extend(close, x, lower, upper):
        return close
    if (model := shadow(dark=True)) is not None:
        _extend(model, x, lower, upper)
        return model
    # Any other solution lies on one of a few planes next to a bound.
    planes = min(_splinters(x, lower, upper), _splinters(x, upper, lower), key=_count)
    if _count(planes) > _MAX_SPLINTERS:
        return close
    for row, count in planes:
        for distance in range(count):
            plane = combine(row, 1, {(): distance}, -1)
            if (model := _solve(rows.copy(), (), [plane], budget, depth)) is not None:
                return model
    return None


def _cheapest(rows: _Rows) -> Monomial:
    """The next unknown to eliminate: one whose shadow is exact, and that makes the fewest rows."""
    tallies: dict[Monomial, list[int]] = {}  # lower and upper bounds, and their largest scales
    for row in rows.values():
        for unknown, c in row.items():
            if unknown:
                tally = tallies.get(unknown) or tallies.setdefault(unknown, [0, 0, 1, 1])
                tally[0 if c > 0 else 1] += 1
                if c > tally[2]:
                    tally[2] = c
                elif -c > tally[3]:
                    tally[3] = -c

    def cost(unknown: Monomial) -> tuple[int, int]:
        lower, upper, a, b = tallies[unknown]
        return min(a, b), lower * upper - lower - upper

    return min(tallies, key=cost)


def _extend(model: Model, x: Monomial, lower: list[Polynomial], upper: list[Polynomial]) -> bool:
    """Give `x` the value nearest 0 between its bounds. False if there is no integer between."""
    lows = [-(value_at(row, model) // row[x]) for row in lower]
    highs = [value_at(row, model) // -row[x] for row in upper]
    model[x] = value = max([min([0, *highs]), *lows])
    return all(value <= high for high in highs)


def _splinters(
    x: Monomial, side: list[Polynomial], other: list[Polynomial]
) -> list[tuple[Polynomial, int]]:
    b = max(abs(row[x]) for row in other)
    return [(row, (abs(row[x]) * (b - 1) - b) // b + 1) for row in side]


def _count(planes: list[tuple[Polynomial, int]]) -> int:
    return sum(count for _, count in planes)
