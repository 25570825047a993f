"""`Region`: the legal sizes of some dims, searched in order by halving intervals."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from math import isqrt

from symshape.algebra import (
    Cond,
    LimitError,
    Truth,
    Var,
    Variable,
    conjuncts,
    evaluate,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.components import components
from symshape.algebra.expressions.progressions import spanning
from symshape.algebra.prover.ranges import Ranges
from symshape.analysis.access import Point
from symshape.analysis.bounds import BEYOND
from symshape.engine.update.variant import Variant

_MAX_STEPS = 4000  # of one search: a few seconds, and enough to halve five dims down to one size
_ROUNDS = 2  # of narrowing; a second lets each condition use what the others found


class Region:
    """The legal points of one variant, whose assumptions count as constraints.

    All dims that are not `fixed` are open, and so is `varied`, which the data may decide.
    """

    def __init__(
        self, variant: Variant, fixed: Mapping[Variable, int], varied: Var | None = None
    ) -> None:
        self.fixed = dict(fixed)
        dims = [v for v in variant.variables.values() if isinstance(v, Var)]
        self.open = [v for v in dims if (v.role == "dim" or v is varied) and v not in fixed]
        stated: list[tuple[Truth, str]] = [
            (condition, f"{text(condition)}, declared for {variable.name}")
            for variable in self.open
            for condition in variant.ranges[variable].conditions(variable)
        ]
        if varied is not None and varied.role != "dim":
            stated.append((varied >= 0, "no size is negative"))
        tidy = [*variant.assumptions, *variant.checks]
        untidied = [check for check in variant.ordered_checks if not check.sources]
        stated += [(check.condition, check.in_words(variant.steps)) for check in (*tidy, *untidied)]
        parts = [(p, words) for c, words in stated for p in conjuncts(substitute(c, fixed))]
        self.is_empty = any(part is False for part, _ in parts)
        self.conditions: dict[Cond, str] = {
            part: words
            for part, words in parts
            if isinstance(part, Cond) and part.variables <= {*self.open}
        }
        self.whole = Ranges()
        for variable in self.open:
            self.whole.declare(variable, spanning(-BEYOND, BEYOND))
        self.steps = 0

    def narrowed(
        self, ranges: Ranges, *more: Truth, conditions: Iterable[Cond] | None = None
    ) -> Ranges | None:
        """What is left of the ranges under the conditions and these; None if surely nothing."""
        self.steps += 1
        if self.steps > _MAX_STEPS:
            raise LimitError("the search for legal sizes gave up; give sizes to more of the dims")
        if self.is_empty:
            return None
        ranges = ranges.copy()
        needed = [*more, *(self.conditions if conditions is None else conditions)]
        for condition in needed * _ROUNDS:
            verdict = ranges.decide(condition)
            if verdict is False:
                return None
            if verdict is None and isinstance(condition, Cond):
                ranges.narrow(condition)
        return ranges

    def preferring(self, ranges: Ranges, variables: Iterable[Var], least: int) -> Ranges:
        """With each variable at least this large, where that is legal."""
        for variable in variables:
            raised = self.narrowed(ranges, variable >= least)
            if raised is not None and self.smallest(raised) is not None:
                ranges = raised
        return ranges

    def sizes(
        self,
        ranges: Ranges | None,
        variable: Var,
        descending: bool = False,
        admits: Callable[[Ranges], bool] = lambda _: True,
    ) -> Iterator[Ranges]:
        """The ranges with one size for the variable, for each size that cannot be ruled out."""
        if ranges is None or not admits(ranges):
            return
        low, high = (int(end) for end in ranges.of(variable)[:2])
        if low == high:
            yield ranges
            return
        middle = (low + high) // 2 if low < 0 or high < 4 * low else isqrt(low * high)
        halves = [variable <= middle, variable > middle]
        if not descending and low < middle:  # The lowest is usually legal.
            halves[:1] = [variable <= low, (variable > low) & (variable <= middle)]
        for half in reversed(halves) if descending else halves:
            part = self.narrowed(ranges, *conjuncts(half))
            yield from self.sizes(part, variable, descending, admits)

    def smallest(self, ranges: Ranges | None, order: Sequence[Var] | None = None) -> Point | None:
        """The first legal point, with the variables compared in this order."""
        if ranges is None:
            return None
        order = self.open if order is None else order
        undecided = next((v for v in (*order, *self.open) if ranges.of(v).step), None)
        if undecided is not None:
            points = (self.smallest(part, order) for part in self.sizes(ranges, undecided))
            return next((point for point in points if point is not None), None)
        point: Point = {variable: int(ranges.of(variable).low) for variable in self.open}
        known = dict(point)
        return self.fixed | point if all(evaluate(c, known) for c in self.conditions) else None

    def tied_to(self, variable: Var) -> set[Variable]:
        """The variable, and those that a chain of conditions links with it."""
        groups = components([variable, *self.conditions], variables_of)
        return {other for member in groups[0] for other in member.variables}

    def obstacles(self, point: Point, variable: Var) -> list[str]:
        """In words, the conditions that leave no size above the variable's at this point."""
        above = variable > point[variable]
        needed = list(self.conditions)
        if self.narrowed(self.whole, above) is None:
            for condition in self.conditions:
                rest = [other for other in needed if other is not condition]
                if self.narrowed(self.whole, above, conditions=rest) is None:
                    needed = rest
        else:
            known = point | {variable: point[variable] + 1}
            needed = [condition for condition in needed if not evaluate(condition, known)]
        return list({self.conditions[c]: None for c in needed if variable in c.variables})
