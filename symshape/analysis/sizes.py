"""Legal sizes as a deployment needs them: as ranges, and as whole input shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby
from math import isqrt
from typing import NamedTuple

from symshape.algebra import (
    Cond,
    LimitError,
    ShapeError,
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
from symshape.algebra.expressions.intervals import spanning
from symshape.algebra.prover.ranges import Propagator, Ranges
from symshape.analysis.access import Point, solve, workspace_of
from symshape.analysis.bounds import BEYOND
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import TensorType
from symshape.engine.update.specialization import Specialization

_MAX_STEPS = 4000  # of one search: a few seconds, and enough to halve five dims down to one size
_STEPS_PER_DIM = 20  # more, for a model with many dims

_SHORTEST_PATTERN = 4  # Fewer sizes, or stretches of them, are read faster when written out.


class _Group(NamedTuple):
    """Open dims and the conditions on them, which share nothing with the rest."""

    variables: list[Var]
    conditions: list[Cond]


class Region:
    """The legal points of one specialization, whose assumptions count as constraints.

    All dims that are not `fixed` are open, and so is `varied`, which the data may decide.
    """

    def __init__(
        self,
        specialization: Specialization,
        fixed: Mapping[Variable, int],
        varied: Var | None = None,
    ) -> None:
        self.fixed = dict(fixed)
        dims = [v for v in specialization.variables.values() if isinstance(v, Var)]
        self.open = [v for v in dims if (v.role == "dim" or v is varied) and v not in fixed]
        stated: list[tuple[Truth, str]] = [
            (condition, f"{text(condition)}, declared for {variable.name}")
            for variable in self.open
            for condition in specialization.ranges[variable].conditions(variable)
        ]
        if varied is not None and varied.role != "dim":
            stated.append((varied >= 0, "no size is negative"))
        tidy = [*specialization.assumptions, *specialization.checks]
        untidied = [check for check in specialization.ordered_checks if not check.sources]
        stated += [
            (check.condition, check.in_words(specialization.nodes)) for check in (*tidy, *untidied)
        ]
        parts = [(p, words) for c, words in stated for p in conjuncts(substitute(c, fixed))]
        self.is_empty = any(part is False for part, _ in parts)
        is_open = set(self.open).issuperset
        self.conditions: dict[Cond, str] = {
            part: words
            for part, words in parts
            if isinstance(part, Cond) and is_open(part.variables)
        }
        self._propagator = Propagator(self.conditions)
        self._unbounded = Ranges()
        for variable in self.open:
            self._unbounded.declare(variable, spanning(-BEYOND, BEYOND))
        # Ranges that hold every legal point, or None if there surely is none.
        self.whole = self.under(self.conditions)
        self.steps = 0

    def under(self, conditions: Iterable[Truth]) -> Ranges | None:
        """The ranges that these conditions leave, without the region's own."""
        return None if self.is_empty else Propagator(conditions).start(self._unbounded)

    def narrowed(self, ranges: Ranges | None, *more: Truth) -> Ranges | None:
        """What is left of a part of `whole` under these conditions; None if surely nothing."""
        self.steps += 1
        if self.steps > _MAX_STEPS + _STEPS_PER_DIM * len(self.open):
            raise LimitError("the search for legal sizes gave up; give sizes to more of the dims")
        return ranges and self._propagator.narrowed(ranges, *more)

    def preferring(
        self, ranges: Ranges | None, variables: Sequence[Var], least: int
    ) -> Ranges | None:
        """With each variable in turn at least this large, where that is legal."""
        raised = self.narrowed(ranges, *(variable >= least for variable in variables))
        if self.smallest(raised) is not None:
            return raised
        if ranges is None or len(variables) <= 1:
            return ranges
        middle = len(variables) // 2
        ranges = self.preferring(ranges, variables[:middle], least)
        return self.preferring(ranges, variables[middle:], least)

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

    def smallest(self, ranges: Ranges | None, order: Sequence[Var] = ()) -> Point | None:
        """The first legal point, with the variables compared in this order and then as declared."""
        if ranges is None:
            return None
        point = self.fixed | _lowest_corner(ranges, self.open)
        known = dict(point)
        for group in self._groups:
            if not all(evaluate(condition, known) for condition in group.conditions):
                first = [variable for variable in order if variable in group.variables]
                found = self._smallest_in(group, ranges, [*first, *group.variables])
                if found is None:
                    return None
                point |= found
        return point

    def _smallest_in(self, group: _Group, ranges: Ranges, order: list[Var]) -> Point | None:
        stack = [iter([ranges])]
        while stack:
            part = next(stack[-1], None)
            if part is None:
                stack.pop()
                continue
            corner = _lowest_corner(part, order)
            known = dict(corner)
            if all(evaluate(condition, known) for condition in group.conditions):
                return corner
            undecided = next((variable for variable in order if part.of(variable).step), None)
            if undecided is not None:
                stack.append(self.sizes(part, undecided))
        return None

    @cached_property
    def _groups(self) -> list[_Group]:
        members: list[Var | Cond] = [*self.open, *self.conditions]
        return [
            _Group(
                [v for v in group if isinstance(v, Var)], [c for c in group if isinstance(c, Cond)]
            )
            for group in components(members, variables_of)
        ]

    def tied_to(self, variable: Var) -> set[Var]:
        """The variable, and those that a chain of conditions links with it."""
        return next(({*g.variables} for g in self._groups if variable in g.variables), {variable})

    def obstacles(self, point: Point, variable: Var) -> list[str]:
        """In words, the conditions that leave no size above the variable's at this point."""
        above = variable > point[variable]
        tied = self.tied_to(variable)
        needed = [condition for condition in self.conditions if condition.variables <= tied]
        if self.under([above, *needed]) is None:
            for condition in needed.copy():
                rest = [other for other in needed if other is not condition]
                if self.under([above, *rest]) is None:
                    needed = rest
        else:
            known = point | {variable: point[variable] + 1}
            needed = [condition for condition in needed if not evaluate(condition, known)]
        return list({self.conditions[c]: None for c in needed if variable in c.variables})


def _lowest_corner(ranges: Ranges, variables: Iterable[Var]) -> Point:
    return {variable: int(ranges.of(variable).low) for variable in variables}


def ranges_text(sizes: Sequence[int]) -> Iterator[str]:
    """Ascending sizes in few words, as "1 2 3", "4 to 64 step 4" or "29 to 32, ..., every 32"."""
    runs = (list(run) for _, run in groupby(enumerate(sizes), lambda pair: pair[1] - pair[0]))
    stretches = [range(run[0][1], run[-1][1] + 1) for run in runs]
    loose: list[str] = []
    start = 0
    while start < len(stretches):
        count = _pattern_length(stretches, start)
        first, last = stretches[start], stretches[start + count - 1]
        start += count
        if count == 1 and len(first) < _SHORTEST_PATTERN:
            loose += map(str, first)
            continue
        if loose:
            yield " ".join(loose)
            loose = []
        step = (last[0] - first[0]) // max(count - 1, 1)
        if count == 1:
            yield f"{first[0]} to {first[-1]}"
        elif len(first) == 1:
            yield f"{first[0]} to {last[0]} step {step}"
        else:
            yield f"{first[0]} to {first[-1]}, and so every {step} up to {last[0]} to {last[-1]}"
    if loose:
        yield " ".join(loose)


def _pattern_length(stretches: list[range], start: int) -> int:
    """How many stretches from here on are equally long and equally far apart; 1 if too few."""
    end = start + 1
    while end < len(stretches) and len(stretches[end]) == len(stretches[start]):
        step = stretches[end][0] - stretches[end - 1][0]
        if step != stretches[start + 1][0] - stretches[start][0]:
            break
        end += 1
    return end - start if end - start >= _SHORTEST_PATTERN else 1


def least_inputs(engine: SymbolEngine, given: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
    """What a TensorRT profile lists at these sizes: the shape of each input with a dynamic dim,
    and the elements of each *shape tensor*, an input of integers that decide a size.

    A size that is not given takes its smallest legal value, above 0 where it may.
    """
    dispatcher = workspace_of(engine).state.dispatcher
    shape_tensors = _shape_tensors(dispatcher.root)
    specialization, fixed = solve(dispatcher, given)
    for name in shape_tensors:
        for element in specialization.inputs[name].values:
            if isinstance(element, Var) and element not in fixed:
                fixed[element] = _least_point(Region(specialization, fixed, element), given)[
                    element
                ]
    point = fixed | _least_point(Region(specialization, fixed), given)
    shapes = {}
    for name, tensor in specialization.inputs.items():
        if isinstance(tensor, TensorType):
            if tensor.dims is None:
                raise ShapeError(f"{name!r} has no declared rank; give its shape with --input")
            if name in shape_tensors or not all(isinstance(dim, int) for dim in tensor.dims):
                sizes = tensor.values if name in shape_tensors else tensor.dims
                shapes[name] = tuple(evaluate(size, dict(point)) for size in sizes or ())
    return shapes


def _least_point(region: Region, given: Mapping[str, int]) -> Point:
    ranges = region.narrowed(region.whole)
    point = region.smallest(ranges and region.preferring(ranges, region.open, 1))
    if point is None:
        raise ShapeError(f"found no legal sizes for the other dims at {dict(given)}")
    return point


def _shape_tensors(specialization: Specialization) -> list[str]:
    """The inputs of integers on whose elements some tensor's shape depends."""
    sizes = [
        *(size for dims in specialization.formulas for size in dims or ()),
        *specialization.awaited,
    ]
    used = {variable for size in sizes for variable in variables_of(size)}
    return [
        name
        for name, tensor in specialization.inputs.items()
        if isinstance(tensor, TensorType) and not used.isdisjoint(tensor.values or ())
    ]
