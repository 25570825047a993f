"""Solve conditions in one variable, and state the solutions as bounds, a step, or a short list."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import TypeAlias

from symshape.algebra.expressions.functions import conjuncts, membership
from symshape.algebra.expressions.intervals import StridedInterval, spanning, union
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Truth,
    Var,
    all_of,
    any_of,
    eq,
    ne,
    sort_key,
    variables_of,
)
from symshape.algebra.facts import Facts
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.simplify.periodic import Solutions, period_of

Sourced: TypeAlias = "dict[Truth, frozenset[int]]"  # conditions, with the indices they came from

_MAX_LISTED = 6  # sizes in a complete list; a longer one is hard to read
_MAX_EXCEPTIONS = 2  # sizes named beside a rule; with more, it no longer reads as a rule


def include(into: Sourced, condition: Truth, sources: frozenset[int]) -> None:
    for part in conjuncts(condition):
        into[part] = into.get(part, sources) | sources


def solve_singles(base: Facts, conditions: Sourced) -> tuple[Sourced, Sourced]:
    """Ranges and congruences from the conditions in one variable, and the other conditions."""
    by_variable: dict[Var, Sourced] = {}
    solved: Sourced = {}
    others: Sourced = {}
    for condition, sources in conditions.items():
        var, *more = variables_of(condition) or [None]
        if isinstance(var, Var) and not more:
            by_variable.setdefault(var, {})[condition] = sources
        else:
            others[condition] = sources
    for var, own in by_variable.items():
        solver = _OneVariable(base, var)
        for condition, sources in solver.absorb(own).items():
            include(others, condition, sources)
        for condition, sources in solver.conditions():
            include(solved, condition, sources)
    return solved, others


class _OneVariable:
    """The values left to a variable, and which conditions set its two ends and its step."""

    def __init__(self, base: Facts, var: Var) -> None:
        self._var = var
        self._start = self._allowed = base.range_of(var)
        self._low = self._high = self._step = frozenset[int]()

    def absorb(self, conditions: Sourced) -> Sourced:
        """Narrow the allowed values, and return the conditions that their range cannot express."""
        left = dict(sorted(conditions.items(), key=lambda item: sort_key(item[0])))
        before = None
        while left and before != self._allowed:
            before = self._allowed
            left = {c: sources for c, sources in left.items() if not self._absorb(c, sources)}
        sources = frozenset[int]().union(*left.values())
        solutions = Solutions.of(all_of(left), self._var, self._allowed) if left else None
        if solutions is None:
            return left
        if not solutions.runs:
            return {False: sources | self._low | self._high | self._step}
        hull = solutions.hull()
        described = True if solutions.are_exactly(hull) else _description(solutions)
        if described is None:
            return left
        if period_of(described) == 1 and described is not True:
            sources |= self._high  # A list also depends on the upper bound.
        self._narrow(hull, sources)
        return {described: sources}

    def _absorb(self, condition: Truth, sources: frozenset[int]) -> bool:
        values = self._by_ranges(condition)
        if values is None:
            solutions = Solutions.of(condition, self._var, self._allowed)
            if (
                solutions is None
                or not solutions.runs
                or not solutions.are_exactly(solutions.hull())
            ):
                return False
            values = solutions.hull()
        self._narrow(values, sources)
        return True

    def _by_ranges(self, condition: Truth) -> StridedInterval | None:
        """The values that a condition allows, if range analysis alone finds them exactly."""
        ranges = Ranges()
        ranges.declare(self._var, self._allowed)
        if isinstance(condition, Cond) and ranges.decide(condition) is None:
            ranges.narrow(condition)
        exact = ranges.decide(condition) and period_of(condition) is not None
        return ranges.of(self._var) if exact else None

    def _narrow(self, values: StridedInterval, sources: frozenset[int]) -> None:
        before, self._allowed = self._allowed, values
        if values.step != before.step:
            self._step |= sources
        stride = max(values.step, 1)  # An end that moved by less was only rounded to the new step.
        if values.low > before.low and values.low - stride >= before.low:
            self._low = sources
        if values.high < before.high and values.high + stride <= before.high:
            self._high = sources

    def conditions(self) -> list[tuple[Truth, frozenset[int]]]:
        var, start, allowed = self._var, self._start, self._allowed
        low, high, step, remainder = allowed
        everything = self._low | self._high | self._step
        if not step:
            flag = var >= 1 if low else var <= 0  # prints as `flag` or `not flag`
            pinned = flag if var.boolean and start[:2] == (0, 1) else eq(var, allowed.first)
            return [(pinned, everything)] if start.step else []
        if step > 1 and high == low + step and self._allowed != start:  # two sizes: name them
            return [(any_of((eq(var, allowed.first), eq(var, allowed.last))), everything)]
        lattice = StridedInterval(-inf, inf, step, remainder)
        implied = start.meet(lattice) or start
        return [
            (low == implied.low or var >= allowed.first, self._low or everything),
            (high == implied.high or var <= allowed.last, self._high or everything),
            (step == start.step or membership(var, lattice), self._step),
        ]


def _description(solutions: Solutions) -> Truth | None:
    """A plain condition with the same solutions, if there is one of a few common forms."""
    var, allowed, period = solutions.var, solutions.allowed, solutions.period
    for guess in _guesses(solutions):
        fits = period % (period_of(guess) or 1) == 0
        if fits and Solutions(var, allowed, period, guess).runs == solutions.runs:
            return guess
    return None


def _guesses(solutions: Solutions) -> Iterator[Truth]:
    var, period, runs, hull = solutions.var, solutions.period, solutions.runs, solutions.hull()
    if (listed := _listed(var, runs, _MAX_LISTED)) is not None:
        yield listed
    if (window := _window(var, runs, period)) is not None:
        yield all_of((membership(var, hull), window))
    # A strided interval without a few sizes.
    ended = [run.last + period for run in runs if run.high < hull.high]
    holes = [hole for hole in ended if hole < hull.high]
    but_for_holes = all_of((membership(var, hull), *(ne(var, hole) for hole in holes)))
    if len(holes) == 1:
        yield but_for_holes
    # A rule for all large sizes, and some small sizes: h <= 4 or (h + 3) % 32 <= 3.
    lasting = [run for run in runs if run.high >= hull.high - (period - 1)]
    early = [run for run in runs if run not in lasting]
    ends = membership(var, spanning(hull.low, hull.high))
    for rule in _rules(var, lasting, period) if early else ():
        for exceptions in _exceptions(var, early):
            yield all_of((ends, any_of((rule, exceptions))))
    if len(holes) <= _MAX_EXCEPTIONS:
        yield but_for_holes


def _listed(var: Var, runs: list[StridedInterval], most: int) -> Truth | None:
    """A condition that lists the sizes, if there are at most `most`."""
    if any(run.high >= run.low + most * (run.step or 1) for run in runs):
        return None
    sizes = [size for run in runs for size in range(run.first, run.last + 1, run.step or 1)]
    return any_of(eq(var, size) for size in sizes) if len(sizes) <= most else None


def _window(var: Var, runs: list[StridedInterval], period: int) -> Truth | None:
    """Residues that follow one another in each period, as in `(h + 7) % 32 <= 7`."""
    residues = {run.first % period for run in runs}
    step = union(runs).step or 1
    firsts = [r for r in residues if (r - step) % period not in residues]
    if len(firsts) != 1:
        return None
    position: Dim = (var + -firsts[0] % period) % period
    return position <= (len(residues) - 1) * step


def _rules(var: Var, runs: list[StridedInterval], period: int) -> Iterator[Truth]:
    """Conditions that may describe these runs: without a lower bound, and then with one."""
    hull = union(runs)
    window = _window(var, runs, period)
    for low in (-inf, hull.low):
        lattice = membership(var, hull._replace(low=low, high=inf) if hull.step else hull)
        yield lattice
        if window is not None:
            yield all_of((lattice, window))


def _exceptions(var: Var, runs: list[StridedInterval]) -> Iterator[Truth]:
    if (listed := _listed(var, runs, _MAX_EXCEPTIONS)) is not None:
        yield listed
    hull = union(runs)
    yield var <= hull.last
    yield membership(var, StridedInterval(hull.low, hull.high))
