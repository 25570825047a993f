"""Integer points at which some conditions hold.

Two methods make up for each other. The prover's search copes with unbounded ranges and proves that
there is no point. Halving intervals copes with products and floats, and finds the least first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from math import inf
from typing import TypeAlias

from symshape.algebra import Cond, Truth, UndecidedError, Var, all_of, conjuncts, eq, evaluate
from symshape.algebra.expressions.progressions import Progression
from symshape.algebra.prover.omega import Budget, GaveUp
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.prover.search import Search

Point: TypeAlias = dict[Var, int]

_QUICK_BOXES = 60  # enough for what is monotone in each variable
_MAX_BOXES = 4000  # about a second
_PROOF_STEPS = 4000  # as for one of the prover's own searches
_STEPS_PER_BOX = 25  # of the prover, which take about as long as narrowing one box
_NARROWING_ROUNDS = 2  # a second lets each condition use what the others found
_FARTHEST = 2**256  # where there is no point, narrowing a product can square its bound for ever
_FAR_BELOW = -(2**64)  # a variable that may be this low is taken to have no least value


class Problem:
    """Conditions on integer variables with these ranges. Where one is undefined, it fails."""

    def __init__(self, conditions: Iterable[Truth], ranges: Mapping[Var, Progression]) -> None:
        self._conditions = conjuncts(all_of(conditions))
        self._variables = list(ranges)
        self._box = Ranges()
        for variable, values in ranges.items():
            self._box.declare(variable, values)
        for condition in self._conditions:
            if isinstance(condition, Cond) and not ranges.keys() >= condition.variables:
                raise UndecidedError(f"cannot search for a float that meets {condition}")

    def any_point(self, reserve: Budget | None = None) -> Point | None:
        """A point, or None if there is none. Raises UndecidedError.

        Many searches that share one `reserve` take only that many steps together.
        """
        reserve = reserve or Budget(_PROOF_STEPS + _MAX_BOXES * _STEPS_PER_BOX)
        with suppress(GaveUp):
            return self._halving(Budget(1))
        with suppress(GaveUp), _drawn(reserve, _PROOF_STEPS, 1) as budget:
            return self._search(budget=budget)
        with _drawn(reserve, _MAX_BOXES, _STEPS_PER_BOX) as budget:
            return self._patiently(budget)

    def least_point(self) -> Point | None:
        """The first point, with the variables compared in the order of the ranges.

        A variable without a least value gets the least one that is not negative, or else its
        greatest. Raises UndecidedError.
        """
        with suppress(GaveUp):
            return self._halving(Budget(_QUICK_BOXES))
        with suppress(GaveUp):
            return self._descending()
        return self._patiently(Budget(_MAX_BOXES))

    def _patiently(self, budget: Budget) -> Point | None:
        try:
            return self._halving(budget)
        except GaveUp:
            raise UndecidedError(
                "the search for sizes gave up; give sizes or bounds to more of the dims"
            ) from None

    def _narrowed(self, box: Ranges, more: Sequence[Truth] = ()) -> Ranges | None:
        box = box.copy()
        for condition in (*more, *self._conditions) * _NARROWING_ROUNDS:
            verdict = box.decide(condition)
            if verdict is False:
                return None
            if verdict is None and isinstance(condition, Cond):
                box.narrow(condition)
        return box

    def _holds(self, point: Point) -> bool:
        known = dict(point)
        return all(evaluate(condition, known) for condition in self._conditions)

    def _halving(self, budget: Budget) -> Point | None:
        stack: list[tuple[Ranges, Truth]] = [(self._box, True)]
        while stack:
            budget.spend(1)
            outer, half = stack.pop()
            if (box := self._narrowed(outer, [half])) is None:
                continue
            corner = {variable: box.of(variable).low for variable in self._variables}
            if any(abs(low) > _FARTHEST for low in corner.values()):
                raise GaveUp
            if self._holds(corner):
                return corner
            variable = next((v for v in self._variables if box.of(v).step), None)
            if variable is not None:
                low, high, _, _ = box.of(variable)
                middle = low + 4 * abs(low) + 4  # Small sizes are likelier, and come first.
                middle = middle if high == inf else min(middle, (low + high) // 2)
                stack += [(box, variable > middle), (box, variable <= middle)]
        return None

    def _search(self, *more: Truth, budget: Budget | None = None) -> Point | None:
        if (box := self._narrowed(self._box, more)) is None:
            return None
        start = {variable: box.of(variable).nearest(0) for variable in self._variables}
        search = Search(box, start, lambda *_: [], budget or Budget(_PROOF_STEPS))
        found = search.run(all_of((*self._conditions, *more)), ())
        return None if found is None else {v: found[v] for v in self._variables}

    def _descending(self) -> Point | None:
        point = self._search()
        settled: list[Truth] = []
        for variable in self._variables:
            if point is not None:
                point = self._least_in(variable, point, settled)
                settled.append(eq(variable, point[variable]))
        return point

    def _least_in(self, variable: Var, point: Point, settled: list[Truth]) -> Point:
        low = self._box.of(variable).low
        if low != -inf:
            return self._bisected(variable, 1, low, point, settled)
        lowest = self._search(*settled, variable < _FAR_BELOW)
        if lowest is None:
            return self._bisected(variable, 1, _FAR_BELOW, point, settled)
        if (natural := self._search(*settled, variable >= 0)) is not None:
            return self._bisected(variable, 1, 0, natural, [*settled, variable >= 0])
        return self._bisected(variable, -1, 0, point, settled)

    def _bisected(
        self, variable: Var, sign: int, low: int, point: Point, settled: list[Truth]
    ) -> Point:
        """The point at which `sign*variable` is least. It is known to be at least `low`."""
        bound = sign * point[variable] - 1  # The first point is often the least already.
        while low < sign * point[variable]:
            lower = self._search(*settled, sign * variable <= bound)
            if lower is None:
                low = bound + 1
            else:
                point = lower
            bound = (low + sign * point[variable]) // 2
        return point


@contextmanager
def _drawn(reserve: Budget, most: int, price: int) -> Iterator[Budget]:
    """A budget of units that cost `price` steps each. The reserve pays for those that are used."""
    granted = min(most, max(reserve.left, 0) // price)
    budget = Budget(granted)
    try:
        yield budget
    finally:
        reserve.left -= (granted - max(budget.left, 0)) * price
