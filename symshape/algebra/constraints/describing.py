"""Plain conditions for the solutions of a condition in one variable."""

from __future__ import annotations

from collections.abc import Iterator
from math import inf

from symshape.algebra.expressions.functions import membership
from symshape.algebra.expressions.intervals import StridedInterval, spanning, union
from symshape.algebra.expressions.nodes import Dim, Truth, Var, all_of, any_of, eq, ne
from symshape.algebra.simplify.periodic import Solutions, period_of

_MAX_LISTED = 6  # sizes in a list that says all; a longer one is not taken in at a glance
_MAX_EXCEPTIONS = 2  # sizes named beside a rule; with more, it no longer reads as a rule


def description(solutions: Solutions) -> Truth | None:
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
    # A progression but for a few sizes.
    ended = [run.high + period for run in runs if run.high < hull.high]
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
    """Each size by name, if there are so few."""
    if any(run.high >= run.low + most * (run.step or 1) for run in runs):
        return None
    sizes = [size for run in runs for size in range(run.low, run.high + 1, run.step or 1)]
    return any_of(eq(var, size) for size in sizes) if len(sizes) <= most else None


def _window(var: Var, runs: list[StridedInterval], period: int) -> Truth | None:
    """Residues that follow one another in each period, as in `(h + 7) % 32 <= 7`."""
    residues = {run.low % period for run in runs}
    step = union(runs).step or 1
    firsts = [r for r in residues if (r - step) % period not in residues]
    if len(firsts) != 1:
        return None
    position: Dim = (var + -firsts[0] % period) % period
    return position <= (len(residues) - 1) * step


def _rules(var: Var, runs: list[StridedInterval], period: int) -> Iterator[Truth]:
    """What runs that go on to the end may have in common; without a lower end if that will do."""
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
    low, high, _, _ = union(runs)
    yield var <= high
    yield membership(var, StridedInterval(low, high))
