"""Integer points at which some conditions hold.

Two methods make up for each other. The prover's search copes with unbounded ranges and proves that
there is no point. Halving intervals copes with products and floats, and finds the least first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from math import inf
from typing import TypeAlias

from symshape.algebra import (
    Cond,
    LimitError,
    Truth,
    UndecidedError,
    Var,
    all_of,
    conjuncts,
    eq,
    evaluate,
    negate,
    variables_of,
)
from symshape.algebra.components import components
from symshape.algebra.expressions.intervals import StridedInterval
from symshape.algebra.expressions.nodes import sort_key
from symshape.algebra.prover.omega import Budget, GaveUp
from symshape.algebra.prover.ranges import Propagator, Ranges
from symshape.algebra.prover.search import Search

Point: TypeAlias = dict[Var, int]

_QUICK_BOXES = 60  # enough for what is monotone in each variable
_FEW_VARIABLES = 8  # up to so many are settled one at a time
_BOXES_PER_VARIABLE = 3  # more, as settling a flag takes two
_MAX_BOXES = 4000  # about a second
_PROOF_STEPS = 4000  # as for one of the prover's own searches
_STEPS_PER_BOX = 25  # of the prover, which take about as long as narrowing one box
_FARTHEST = 2**256  # where there is no point, narrowing a product can square its bound for ever
_FAR_BELOW = -(2**64)  # a variable that may be this low is taken to have no least value


class Problem:
    """Conditions on integer variables with these ranges. Where one is undefined, it fails."""

    def __init__(self, conditions: Iterable[Truth], ranges: Mapping[Var, StridedInterval]) -> None:
        parts = {part for condition in conditions for part in conjuncts(condition)}
        self._conditions = sorted(parts, key=sort_key)
        self._variables = list(ranges)
        self._propagator = Propagator(self._conditions)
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
        point: Point = {}
        doubt: UndecidedError | None = None
        for part in self._independent_parts():
            try:
                least = part._least_point()
            except UndecidedError as error:  # Another part may still show that there is no point.
                doubt = error
                continue
            if least is None:
                return None
            point |= least
        if doubt is not None:
            raise doubt
        return {variable: point[variable] for variable in self._variables}

    def _independent_parts(self) -> Iterator[Problem]:
        """Problems that share no variable, so that no choice in one is tried again for another."""
        members: list[Var | Truth] = [*self._variables, *self._conditions]
        for group in components(members, variables_of):
            ranges = {v: self._box.of(v) for v in group if isinstance(v, Var)}
            yield Problem([c for c in group if not isinstance(c, Var)], ranges)

    def _least_point(self) -> Point | None:
        with suppress(GaveUp):
            return self._halving(Budget(_QUICK_BOXES + _BOXES_PER_VARIABLE * len(self._variables)))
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

    def _holds(self, point: Point) -> bool:
        known = dict(point)
        return all(evaluate(condition, known) for condition in self._conditions)

    def _halving(self, budget: Budget) -> Point | None:
        if (whole := self._propagator.start(self._box)) is None:
            return None
        stack: list[tuple[Ranges, Iterable[Truth]]] = [(whole, ())]
        stride = len(self._variables) // 2 if len(self._variables) > _FEW_VARIABLES else 0
        while stack:
            budget.spend(1)
            outer, choice = stack.pop()
            if (box := self._propagator.narrowed(outer, *choice)) is None:
                continue
            corner = {variable: box.of(variable).low for variable in self._variables}
            if any(abs(low) > _FARTHEST for low in corner.values()):
                raise GaveUp
            if self._holds(corner):
                return corner
            undecided = [variable for variable in self._variables if box.of(variable).step]
            # Of many variables, most can stay at their least, so many are tried there at once.
            while (stride := min(stride, len(undecided) // 2)) > 1:
                lows = [variable <= corner[variable] for variable in undecided[:stride]]
                if (lowered := self._propagator.narrowed(box, *lows)) is not None:
                    stack += [(box, _first_broken(lows, index)) for index in range(stride)]
                    stack.append((lowered, ()))
                    break
                stride //= 2
            else:
                if undecided:
                    stack += [(box, [half]) for half in _halves(undecided[0], box)]
        return None

    def _search(self, *more: Truth, budget: Budget | None = None) -> Point | None:
        if (box := self._propagator.start(self._box, *more)) is None:
            return None
        start = {variable: box.of(variable).nearest(0) for variable in self._variables}
        search = Search(box, start, lambda *_: [], budget or Budget(_PROOF_STEPS))
        try:
            goal = all_of((*self._conditions, *more))
        except LimitError:  # Together they are too long for one formula.
            raise GaveUp from None
        found = search.run(goal, ())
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


def _halves(variable: Var, box: Ranges) -> tuple[Truth, Truth]:
    """The upper and the lower part of a variable's range."""
    low, high, _, _ = box.of(variable)
    middle = low + 4 * abs(low) + 4  # Small sizes are likelier, and come first.
    middle = middle if high == inf else min(middle, (low + high) // 2)
    return variable > middle, variable <= middle


def _first_broken(conditions: list[Truth], index: int) -> Iterator[Truth]:
    """That the condition at this index is the first that fails."""
    yield from conditions[:index]
    yield negate(conditions[index])


@contextmanager
def _drawn(reserve: Budget, most: int, price: int) -> Iterator[Budget]:
    """A budget of units that cost `price` steps each. The reserve pays for those that are used."""
    granted = min(most, max(reserve.left, 0) // price)
    budget = Budget(granted)
    try:
        yield budget
    finally:
        reserve.left -= (granted - max(budget.left, 0)) * price
