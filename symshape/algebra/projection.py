"""Quantifier elimination: can the variables that a request leaves open meet their conditions?

Formulas are simplified under all the facts. Given `0 <= i < n//4`, the length of `x[:4]` becomes 4,
which is wrong for `n = 3`. So a request that gives only `n` is legal only if some `i` exists.
`Projection` turns that question into a test on `n` alone.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise, product
from math import inf

from symshape.algebra.components import components
from symshape.algebra.errors import LimitError, UndecidedError
from symshape.algebra.expressions.functions import ceildiv, cofactor, conjuncts, membership
from symshape.algebra.expressions.intervals import StridedInterval
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Int,
    Truth,
    Var,
    Variable,
    all_of,
    any_of,
    linear_in,
    terms_of,
    variables_of,
)
from symshape.algebra.expressions.walking import Values, evaluate, parts_of, substitute
from symshape.algebra.prover.omega import Budget
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.solver import Solver

_MAX_CANDIDATES = 8  # for one variable; each is one more alternative in the generated test
_MAX_TEST_SIZE = 300  # A larger test would cost more than computing the shapes.
_MAX_GUESSES = 64  # combinations of values that are tried for the open floats
_USUAL_SIZES = (1, 2, 3, 8, 12, 32, 64, 224, 512, 1024, 16000)
_USUAL_POWERS = (1, -1, 2, -2, 4, -4, 8, -8, 16, -16)
_COMPARISONS = ("ge", "eq", "ne")


class Projection:
    """Some conditions, and a test on the known variables for whether the open ones can meet them.

    If `test` holds, the open variables have values that meet the conditions. If `is_exact` is set,
    the converse is true too. The test tries each open variable at the values where a comparison
    changes from false to true, because the least solution is always one of those.
    """

    def __init__(
        self,
        conditions: list[Cond],
        known: Container[Variable],
        range_of: Callable[[Var], StridedInterval],
    ) -> None:
        self.conditions = conditions
        variables = sorted({v for c in conditions for v in c.variables}, key=lambda v: v.serial)
        self.open = [variable for variable in variables if variable not in known]
        self._given = [variable for variable in variables if variable in known]
        self._open_ranges = {v: range_of(v) for v in self.open if isinstance(v, Var)}
        self._ranges = Ranges()
        for variable in variables:
            if isinstance(variable, Var):
                self._ranges.declare(variable, range_of(variable))
        self.is_exact = True
        self.test: Truth = False
        if not self._given:
            verdict = self._search({})
            self.test, self.is_exact = verdict is True, verdict is not None
            return
        try:
            self.test = self._eliminated()
        except LimitError:
            self.is_exact = False

    def exists(self, known: Values, reserve: Budget | None = None) -> bool | None:
        """Whether the conditions can be met with these known values; None if undecided."""
        verdict: bool | None = evaluate(self.test, known)
        if verdict or (verdict is False and self.is_exact):
            return verdict
        if not self._given:  # The constructor already ran this search, and it gave up.
            return None
        return self._search({variable: known[variable] for variable in self._given}, reserve)

    def _search(self, given: Values, reserve: Budget | None = None) -> bool | None:
        floats = [variable for variable in self.open if variable not in self._open_ranges]
        for guess in self._float_guesses(len(floats)):
            with suppress(UndecidedError, LimitError):
                values = given | dict(zip(floats, guess, strict=True))
                conditions = [substitute(condition, values) for condition in self.conditions]
                if self._holds_at_usual_sizes(conditions):
                    return True
                found = Solver(conditions, self._open_ranges).is_satisfiable(reserve)
                if found or not floats:
                    return found
        return None

    def _holds_at_usual_sizes(self, conditions: list[Truth]) -> bool:
        """Try common sizes first. Conditions can be too hard to search and yet usually hold."""
        for size in _USUAL_SIZES:
            point = {v: values.nearest(size) for v, values in self._open_ranges.items()}
            if all(evaluate(condition, point) for condition in conditions):
                return True
        return False

    def _float_guesses(self, count: int) -> Iterator[tuple[float, ...]]:
        """The solver cannot search floats, so try common values and those near the constants."""
        args = (arg for part in parts_of(self.conditions) for arg in part.args)
        constants = sorted({float(arg) for arg in args if isinstance(arg, float)})
        between = [(a + b) / 2 for a, b in pairwise(constants)]
        near = [x + offset for x in constants for offset in (0, 1, -1)]
        values = dict.fromkeys([1.0, *between, *near, *(2.0**k for k in _USUAL_POWERS)])
        return islice(product(values, repeat=count), _MAX_GUESSES)

    def _eliminated(self) -> Truth:
        if len(self._open_ranges) < len(self.open):
            self.is_exact = False  # A float is open.
            return False
        conditions: list[Truth] = [*self.conditions]
        remaining = list(self._open_ranges)
        while remaining:
            equations = [c for c in conditions if isinstance(c, Cond) and c.op == "eq"]
            equated = {v for equation in equations for v in equation.variables}
            defined = (v for v in remaining if v in equated and _definitions(equations, v))
            variable = next(defined, remaining[-1])
            remaining.remove(variable)
            own = [c for c in conditions if variable in variables_of(c)]
            conditions = [c for c in conditions if variable not in variables_of(c)]
            conditions += conjuncts(self._without(variable, own))
        return all_of(conditions)

    def _without(self, variable: Var, conditions: list[Truth]) -> Truth:
        needed = all_of([*conditions, membership(variable, self._ranges.of(variable))])
        options: list[Truth] = []
        for candidate in self._candidates(variable, conditions):
            options.append(self._pruned(substitute(needed, {variable: candidate})))
            if options[-1] is True:
                return True
        while isinstance(test := any_of(options), Cond) and test.size > _MAX_TEST_SIZE:
            self.is_exact = False
            options.remove(max(options, key=lambda o: o.size if isinstance(o, Cond) else 0))
        return test

    def _candidates(self, variable: Var, conditions: list[Truth]) -> list[Dim]:
        if definitions := _definitions(conditions, variable):
            return definitions[:1]
        low, high, step, remainder = self._ranges.of(variable)
        if high - 1 <= low:
            return [int(low), int(high)]
        found: list[Dim] = [0 if low == -inf else int(low)]
        is_exact = low != -inf or step == 1
        for comparison in _comparisons(all_of(conditions), variable):
            if comparison.op not in _COMPARISONS:
                is_exact = False
            elif linear := _linear(comparison.ints[0], variable):
                found += _turning_points(comparison.op, *linear, from_below=low != -inf)
            else:
                is_exact = False
                found += [1, *_roots(comparison.ints[0], variable)]
        if step > 1:
            found = [value + (remainder - value) % step for value in found]
        found = list(dict.fromkeys(found))
        self.is_exact &= is_exact and len(found) <= _MAX_CANDIDATES
        return found[:_MAX_CANDIDATES]

    def _pruned(self, condition: Truth) -> Truth:
        """The condition without the parts that the variables' ranges decide."""
        if isinstance(condition, Cond) and condition.op in ("and", "or"):
            join = all_of if condition.op == "and" else any_of
            return join(map(self._pruned, condition.conds))
        verdict = self._ranges.decide(condition)
        return condition if verdict is None else verdict


def projections_of(
    conditions: Iterable[Cond],
    known: Container[Variable],
    range_of: Callable[[Var], StridedInterval],
) -> list[Projection]:
    """One projection for each group of conditions that shares no open variable with another."""
    groups = components(conditions, lambda c: [v for v in c.variables if v not in known])
    return [Projection(group, known, range_of) for group in groups]


def _linear(value: Dim, variable: Var) -> tuple[int, Dim] | None:
    """`(k, rest)` with `value == k*variable + rest`, where the rest is free of the variable."""
    linear = linear_in(value, variable)
    return linear if linear and variable not in variables_of(linear[1]) else None


def _definitions(conditions: Iterable[Truth], variable: Var) -> list[Dim]:
    """The only value that a variable can have, by each equation that is linear in it."""
    equations = (c.ints[0] for c in conditions if isinstance(c, Cond) and c.op == "eq")
    linears = (_linear(zero, variable) for zero in equations if variable in zero.variables)
    return [-rest // scale for scale, rest in filter(None, linears)]


def _comparisons(condition: Truth, variable: Var) -> Iterator[Cond]:
    if isinstance(condition, Cond) and variable in condition.variables:
        if condition.op not in ("and", "or"):
            yield condition
        else:
            for part in condition.conds:
                yield from _comparisons(part, variable)


def _turning_points(op: str, scale: int, rest: Dim, from_below: bool) -> list[Dim]:
    """Where `scale*x + rest <op> 0` becomes true as x rises, or as an unbounded x falls."""
    root = -rest // scale
    if op == "eq":
        return [root]
    if op == "ne":
        return [root + 1] if from_below else [root + 1, root - 1]
    if scale > 0:
        return [ceildiv(-rest, scale)]
    return [] if from_below else [root]


def _roots(value: Dim, variable: Var) -> Iterator[Dim]:
    """Guesses at where a formula that is not linear in the variable is zero."""
    if not isinstance(value, Int):
        return
    for atom in dict.fromkeys(atom for monomial, _ in terms_of(value) for atom in monomial):
        if variable not in atom.variables:
            continue
        scale = cofactor(value, atom)
        rest = value - scale * atom
        if variable in variables_of(scale) | variables_of(rest):
            continue
        target = -(rest // scale)
        if atom is variable:
            yield target
        elif atom.op == "floordiv" and variable not in variables_of(atom.dims[1]):
            yield from _roots(atom.dims[0] - target * atom.dims[1], variable)
        else:
            for operand in atom.args:
                if isinstance(operand, Int):
                    yield from _roots(operand - target, variable)
