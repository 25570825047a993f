"""`Solver`: integer values of variables at which some conditions hold.

It combines two methods. Splitting the variables' ranges and propagating the conditions copes with
products and floats, and visits points in order. The prover's search copes with unbounded ranges,
and can prove that there is no solution.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count, islice, takewhile
from math import inf, isqrt
from typing import NamedTuple, TypeAlias

from symshape.algebra.components import components
from symshape.algebra.errors import LimitError, UndecidedError
from symshape.algebra.expressions.functions import conjuncts
from symshape.algebra.expressions.intervals import StridedInterval
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Truth,
    Var,
    Variable,
    all_of,
    eq,
    negate,
    sort_key,
    variables_of,
)
from symshape.algebra.expressions.walking import Values, evaluate, parts_of
from symshape.algebra.facts import Facts
from symshape.algebra.prover.omega import Budget, GaveUp
from symshape.algebra.prover.ranges import Propagator, Ranges
from symshape.algebra.prover.search import Search

Point: TypeAlias = dict[Var, int]
# The values to try for a variable, best first, given its range and the values chosen before it.
Preference: TypeAlias = Callable[[Var, StridedInterval, Point], Iterable[int]]

# A box is one range for each variable. The effort of splitting is counted in boxes.
_QUICK_BOXES = 60  # enough for conditions that are monotone in each variable
_BOXES_PER_VARIABLE = 3  # added to those, since fixing one flag takes two boxes
_MAX_BOXES = 4000  # about a second
_LIMIT_PER_VARIABLE = 20  # boxes that `limited` allows on top of those
_PROOF_STEPS = 4000  # for one search by the prover
_STEPS_PER_BOX = 25  # This many steps of the prover take about as long as one box.
_TRIES_PER_VARIABLE = 1024  # values that `find` may test, on average over the variables
_SPARE_TRIES = 16_000  # on top of those, for backtracking
_TRIES_PER_BOX = 16  # Testing this many values takes about as long as one box.
_FEW_VARIABLES = 8  # Up to this many variables are fixed one at a time.
_WIDE = 16  # variables in one condition
_FARTHEST = 2**256  # Without a solution, propagation through a product can raise a bound for ever.
_FAR_BELOW = -(2**64)  # A variable that can be this low is taken to have no least value.
_ALWAYS_DEFINED = ("var", "sum", "ge", "eq", "ne")
_GAVE_UP = "the search for sizes gave up; give sizes or bounds to more of the dims"


class _Subproblem(NamedTuple):
    """Variables and their conditions, which share no variable with any other condition."""

    variables: list[Var]
    conditions: list[Truth]


class Solver:
    """Conditions on integer variables that lie in these ranges. A solver never changes.

    A condition counts as false where it is undefined, for example where it divides by zero.
    """

    def __init__(self, conditions: Iterable[Truth], ranges: Mapping[Var, StridedInterval]) -> None:
        parts = {part for condition in conditions for part in conjuncts(condition)}
        self._conditions = sorted(parts, key=sort_key)
        self._variables = list(ranges)
        self._propagator = Propagator(self._conditions)
        self._limit: Budget | None = None
        declared = Ranges()
        for variable, values in ranges.items():
            declared.declare(variable, values)
        narrowed = self._propagator.start(declared)
        self._box = narrowed or declared
        self.is_refuted = narrowed is None  # If False, there may still be no solution.
        members: list[Var | Truth] = [*self._variables, *self._conditions]
        self._components = [
            _Subproblem(
                [member for member in group if isinstance(member, Var)],
                [member for member in group if not isinstance(member, Var)],
            )
            for group in components(members, variables_of)
        ]

    @classmethod
    def from_facts(cls, facts: Facts, variables: Iterable[Var] = ()) -> Solver:
        """The solver for all that the facts state, over these variables and those of the facts."""
        _, conditions = facts.declared()
        used = {v for condition in conditions for v in variables_of(condition) if type(v) is Var}
        ordered = (*variables, *sorted(used, key=sort_key))
        return cls(conditions, {variable: facts.range_of(variable) for variable in ordered})

    def range_of(self, formula: Dim) -> StridedInterval:
        """A range that holds the formula's value at every solution."""
        return self._box.of(formula)

    def tied_to(self, variable: Var) -> list[Var]:
        """The variable, and all those that a chain of conditions links with it."""
        groups = (component.variables for component in self._components)
        return next((group for group in groups if variable in group), [variable])

    def lowest_corner(self) -> Point | None:
        """The point with each variable at the low end of its range, if that is a solution."""
        ranges = {variable: self.range_of(variable) for variable in self._variables}
        if self.is_refuted or any(values.low == -inf for values in ranges.values()):
            return None
        corner = {variable: values.first for variable, values in ranges.items()}
        known = corner.copy()
        return corner if all(evaluate(condition, known) for condition in self._conditions) else None

    def given(self, *conditions: Truth) -> Solver:
        """The solver with more conditions. It is cheap if each bounds one variable."""
        narrowed = self._narrowed(conditions)
        are_defined = all(part.op in _ALWAYS_DEFINED for part in parts_of(conditions))
        if narrowed.is_refuted or (are_defined and all(map(narrowed._box.decide, conditions))):
            return narrowed  # Its ranges say all that the conditions do.
        ranges = {variable: narrowed.range_of(variable) for variable in self._variables}
        solver = Solver([*self._conditions, *conditions], ranges)
        solver._limit = self._limit
        return solver

    def limited(self) -> Solver:
        """A copy that, with all solvers made from it, raises LimitError after some seconds' work.

        The work is counted in boxes and not in time, so the outcome is the same on every machine.
        """
        twin = copy.copy(self)
        twin._limit = Budget(_MAX_BOXES + _LIMIT_PER_VARIABLE * len(self._variables))
        return twin

    def is_satisfiable(self, reserve: Budget | None = None) -> bool:
        """Whether there is a solution. Raises UndecidedError if the search gives up.

        Searches that share a `reserve` take only that many steps together.
        """
        self._require_integers()
        reserve = reserve or Budget(_PROOF_STEPS + _MAX_BOXES * _STEPS_PER_BOX)
        with suppress(GaveUp):
            return self._least_by_splitting(Budget(1)) is not None
        with suppress(GaveUp), _budget_from(reserve, _PROOF_STEPS, 1) as budget:
            return self._search(budget=budget) is not None
        with suppress(GaveUp), _budget_from(reserve, _MAX_BOXES, _STEPS_PER_BOX) as budget:
            return self._least_by_splitting(budget) is not None
        raise UndecidedError(_GAVE_UP)

    def find(self, variables: Sequence[Var], near: Preference) -> Point | None:
        """Values for these variables, each the first that `near` offers and that can be completed.

        Other variables stay open, and a condition on them only has to be unrefuted. None means
        that nothing was found, which does not prove that there is no solution.
        """
        if self.is_refuted:
            return None
        place = {variable: index for index, variable in enumerate(variables)}

        def in_order(some: Iterable[Variable]) -> list[Var]:
            return sorted((v for v in some if type(v) is Var and v in place), key=place.__getitem__)

        def watched(condition: Truth) -> Iterable[Variable]:
            # A wide disjunction is costly to test, and says little until its last variables.
            used = variables_of(condition)
            is_wide = len(used) > _WIDE and isinstance(condition, Cond) and condition.op == "or"
            return in_order(used)[-2:] if is_wide else used

        solver = copy.copy(self)
        solver._propagator = Propagator(self._conditions, watched)
        point: Point = {}
        for component in self._components:
            own = in_order(component.variables)
            if not solver._restricted(component)._choose(own, near, point):
                return None
        return {variable: point[variable] for variable in variables}

    def neighbours(self, variable: Var, value: int) -> list[int]:
        """The closest solutions for a variable below and above a value, where they are found."""

        def closest(direction: int) -> Point | None:
            values = members_from(self.range_of(variable), value + direction, direction)
            candidates = list(islice(values, _TRIES_PER_VARIABLE))
            return self.find([variable], lambda *_: candidates)

        return [point[variable] for point in map(closest, (-1, 1)) if point is not None]

    def minimize(self, first: Sequence[Var] = ()) -> Point | None:
        """The least solution, or None if there is none. Raises UndecidedError if it gives up.

        Points are compared by the variables in `first`, and then in the order of the ranges. A
        variable without a least value gets its least non-negative one, or else its greatest.
        """
        self._require_integers()
        if self.is_refuted:
            return None
        point: Point = {}
        is_decided = True
        for variables, conditions in self._components:
            order = list(dict.fromkeys([*(v for v in first if v in variables), *variables]))
            try:
                least = self._restricted(_Subproblem(order, conditions))._least()
            except GaveUp:  # Another component may still show that there is no solution.
                is_decided = False
                continue
            if least is None:
                return None
            point |= least
        if not is_decided:
            raise UndecidedError(_GAVE_UP)
        return {variable: point[variable] for variable in self._variables}

    def enumerate(
        self,
        variable: Var,
        descending: bool = False,
        admits: Callable[[Solver], bool] = lambda _: True,
    ) -> Iterator[Solver]:
        """For each unrefuted value of a bounded variable, in order, the solver with that value.

        This is branch and bound: a whole range of values is skipped if `admits` rejects it.
        """
        if self.is_refuted or not admits(self):
            return
        values = self.range_of(variable)
        low, high = values.first, values.last
        if low == high:
            yield self
            return
        middle = (low + high) // 2 if low < 0 or high < 4 * low else isqrt(low * high)
        parts = [variable <= middle, variable > middle]
        if descending:
            parts.reverse()
        elif low < middle:  # The least value is usually a solution, so try it alone first.
            parts[:1] = [variable <= low, (variable > low) & (variable <= middle)]
        for part in parts:
            yield from self._narrowed(conjuncts(part)).enumerate(variable, descending, admits)

    def _narrowed(self, conditions: Iterable[Truth]) -> Solver:
        """A copy whose ranges these conditions have narrowed. It does not keep the conditions."""
        bounds = list(conditions)
        if self.is_refuted or not bounds:
            return self
        if self._limit is not None:
            self._limit.left -= 1
            if self._limit.left < 0:
                raise LimitError(_GAVE_UP)
        box = self._propagator.narrowed(self._box, *bounds)
        twin = copy.copy(self)
        twin._box, twin.is_refuted = box or self._box, box is None
        return twin

    def _restricted(self, component: _Subproblem) -> Solver:
        twin = copy.copy(self)
        (twin._variables, twin._conditions), twin._components = component, [component]
        return twin

    def _require_integers(self) -> None:
        variables = set(self._variables)
        for condition in self._conditions:
            if not variables_of(condition) <= variables:
                raise UndecidedError(f"cannot search for a float that meets {condition}")

    def _choose(self, variables: list[Var], near: Preference, point: Point) -> bool:
        """Add values for the variables of one component to a point. False if none are found."""
        # Propagation alone usually suffices. The second pass also asks the prover about each
        # choice, which rules out an early choice that would fail only many variables later.
        for reserve in (Budget(0), Budget(_MAX_BOXES * _STEPS_PER_BOX)):
            with suppress(GaveUp):
                return self._backtrack(variables, near, point, reserve)
            for variable in variables:
                point.pop(variable, None)
        return False

    def _backtrack(
        self, variables: list[Var], near: Preference, point: Point, reserve: Budget
    ) -> bool:
        tries = Budget(_SPARE_TRIES + _TRIES_PER_VARIABLE * len(variables))

        def choices(solver: Solver, variable: Var) -> Iterator[Solver]:
            values = solver.range_of(variable)
            for value in filter(values.has, near(variable, values, point.copy())):
                tries.spend(1)
                point[variable] = value
                if not self._is_broken_at(point, variable):
                    tries.spend(_TRIES_PER_BOX)
                    fixed = solver._narrowed([eq(variable, value)])
                    if not fixed.is_refuted and not fixed._is_disproven(reserve):
                        yield fixed
            point.pop(variable, None)

        stack: list[Iterator[Solver]] = [iter([self])]
        while stack:
            if (solver := next(stack[-1], None)) is None:
                stack.pop()
            elif len(stack) > len(variables):
                return True
            else:
                stack.append(choices(solver, variables[len(stack) - 1]))
        return False

    def _is_broken_at(self, point: Point, variable: Var) -> bool:
        """Whether a condition on a variable fails, whatever values the point still lacks."""
        known = point.copy()
        for condition in self._propagator.conditions_on(variable):
            holds = evaluate(condition, known)
            if holds is False or (holds is None and point.keys() >= variables_of(condition)):
                return True
        return False

    def _is_disproven(self, reserve: Budget) -> bool:
        if reserve.left > 0:
            with suppress(GaveUp), _budget_from(reserve, _PROOF_STEPS, 1) as budget:
                budget.spend(len(self._conditions))
                return self._search(budget=budget) is None
        return False

    def _least(self) -> Point | None:
        """The least solution of one component. Raises GaveUp."""
        with suppress(GaveUp):
            boxes = _QUICK_BOXES + _BOXES_PER_VARIABLE * len(self._variables)
            return self._least_by_splitting(Budget(boxes))
        with suppress(GaveUp):
            return self._least_by_proofs()
        return self._least_by_splitting(Budget(_MAX_BOXES))

    def _least_by_splitting(self, boxes: Budget) -> Point | None:
        """Test the lowest corner of the box. If it fails, split the box and try the lower part."""
        stack: list[tuple[Solver, Iterable[Truth]]] = [(self, ())]
        batch = len(self._variables) // 2 if len(self._variables) > _FEW_VARIABLES else 0
        while stack:
            boxes.spend(1)
            outer, choice = stack.pop()
            if (part := outer._narrowed(choice)).is_refuted:
                continue
            ranges = {variable: part.range_of(variable) for variable in self._variables}
            if any(abs(values.low) > _FARTHEST for values in ranges.values()):
                raise GaveUp
            if (corner := part.lowest_corner()) is not None:
                return corner
            undecided = [variable for variable, values in ranges.items() if values.step]
            # Most of many variables can stay at their least value, so try a batch there at once.
            while (batch := min(batch, len(undecided) // 2)) > 1:
                lows = [variable <= ranges[variable].first for variable in undecided[:batch]]
                if not (lowered := part._narrowed(lows)).is_refuted:
                    stack += [(part, _first_broken(lows, index)) for index in range(batch)]
                    stack.append((lowered, ()))
                    break
                batch //= 2
            else:
                if undecided:
                    variable = undecided[0]
                    middle = _split_point(ranges[variable])
                    stack += [(part, [variable > middle]), (part, [variable <= middle])]
        return None

    def _search(self, *more: Truth, budget: Budget | None = None) -> Point | None:
        """Any solution that also meets these conditions, by the prover's search. Raises GaveUp."""
        if (part := self._narrowed(more)).is_refuted:
            return None
        start: Values = {v: part.range_of(v).nearest(0) for v in self._variables}
        search = Search(part._box, start, lambda *_: [], budget or Budget(_PROOF_STEPS))
        try:
            goal = all_of((*self._conditions, *more))
        except LimitError:  # Together the conditions are too long for one formula.
            raise GaveUp from None
        found = search.run(goal, ())
        return None if found is None else {v: int(found[v]) for v in self._variables}

    def _least_by_proofs(self) -> Point | None:
        """Take any solution, and lower one variable after another as far as it goes."""
        point = self._search()
        fixed: list[Truth] = []
        for variable in self._variables:
            if point is not None:
                point = self._lowered(variable, point, fixed)
                fixed.append(eq(variable, point[variable]))
        return point

    def _lowered(self, variable: Var, point: Point, fixed: list[Truth]) -> Point:
        low = self.range_of(variable).low
        if low != -inf:
            return self._bisected(variable, 1, int(low), point, fixed)
        if self._search(*fixed, variable < _FAR_BELOW) is None:
            return self._bisected(variable, 1, _FAR_BELOW, point, fixed)
        if (natural := self._search(*fixed, variable >= 0)) is not None:
            return self._bisected(variable, 1, 0, natural, [*fixed, variable >= 0])
        return self._bisected(variable, -1, 0, point, fixed)

    def _bisected(
        self, variable: Var, sign: int, low: int, point: Point, fixed: list[Truth]
    ) -> Point:
        """The solution at which `sign*variable` is least, which is known to be at least `low`."""
        bound = sign * point[variable] - 1  # The first point is often the least already.
        while low < sign * point[variable]:
            lower = self._search(*fixed, sign * variable <= bound)
            if lower is None:
                low = bound + 1
            else:
                point = lower
            bound = (low + sign * point[variable]) // 2
        return point


def members_from(values: StridedInterval, start: int, direction: int) -> Iterator[int]:
    """The members of a range from `start` on: upward if `direction` is 1, downward if it is -1."""
    step = values.step or 1
    first = int(max(start, values.low) if direction > 0 else min(start, values.high))
    first += direction * (direction * (values.remainder - first) % step)
    return takewhile(values.has, count(first, direction * step))


def _split_point(values: StridedInterval) -> int:
    """Where to split a range. Small sizes are the likeliest, so the lower part is kept short."""
    low = values.first
    middle = low + 4 * abs(low) + 4
    return middle if values.high == inf else min(middle, (low + values.last) // 2)


def _first_broken(conditions: list[Truth], index: int) -> Iterator[Truth]:
    """Conditions which say that the one at this index is the first to fail."""
    yield from conditions[:index]
    yield negate(conditions[index])


@contextmanager
def _budget_from(reserve: Budget, most: int, price: int) -> Iterator[Budget]:
    """A budget of units that cost `price` steps each. The reserve pays for those that are used."""
    granted = min(most, max(reserve.left, 0) // price)
    budget = Budget(granted)
    try:
        yield budget
    finally:
        reserve.left -= (granted - max(budget.left, 0)) * price
