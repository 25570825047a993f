"""Symbolic upper bounds for formulas that contain data-dependent sizes."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterable, Iterator
from math import inf

from symshape.algebra import (
    Cond,
    Dim,
    Int,
    Scalar,
    Truth,
    Var,
    Variable,
    all_of,
    any_of,
    conjuncts,
    maximum,
    minimum,
    negate,
    prod,
    select,
    variables_of,
)
from symshape.algebra.expressions.functions import total
from symshape.algebra.expressions.nodes import Sum, linear_in
from symshape.engine.ir import facts_of
from symshape.engine.update.specialization import Specialization

BEYOND = 2**62  # No size is larger. Exporters write such a number for "no limit".
_MAX_DEPTH = 128  # bounds that wait for one another; each takes a few frames of Python's stack


class UpperBounds:
    """Bounds in terms of the `known` variables, valid for all that a specialization accepts."""

    def __init__(self, specialization: Specialization, known: Collection[Variable]) -> None:
        self._known = frozenset(known)
        # For each open variable, the formulas in it that are stated to be non-negative.
        self._nonnegative: dict[Variable, list[Dim]] = {}
        self._choices: list[Cond] = []  # disjunctions on open variables, which a branch may decide
        self._found: dict[Int, Dim | None] = {}
        self._pending: set[Int] = set()
        self._inner: dict[tuple[Truth, tuple[Truth, ...]], UpperBounds] = {}  # the cache of `given`
        # These hold only facts that each request is checked for, so none is about the data.
        self.facts = facts_of(specialization.ranges)
        # The facts that hold even where a data-dependent branch, entered by `given`, does not run.
        self._certain = self.facts
        for check in specialization.ordered_checks:
            # A limit says that a size fits a dtype, which is no bound on what the data can give.
            if check.kind != "limit" or self._is_known(check.condition):
                self._learn(check.condition)

    def given(self, condition: Truth, consequences: Iterable[Truth] = ()) -> UpperBounds:
        """The bounds inside a branch or loop that runs under a condition and states some facts."""
        key = condition, tuple(consequences)
        if key not in self._inner:
            self._inner[key] = self._entered(*key)
        return self._inner[key]

    def _entered(self, condition: Truth, consequences: Iterable[Truth]) -> UpperBounds:
        inside = copy.copy(self)
        inside.facts, inside._choices, inside._found, inside._inner = self.facts.copy(), [], {}, {}
        inside._nonnegative = {variable: [*rest] for variable, rest in self._nonnegative.items()}
        inside._learn(condition)
        if self._certain is self.facts:
            inside._certain = inside.facts if self._is_known(condition) else inside.facts.copy()
        for fact in consequences:
            inside._learn(fact)
        denied = {*map(negate, conjuncts(condition))}
        for choice in self._choices:
            inside._learn(any_of([option for option in choice.conds if option not in denied]))
        # Finding every bound again would walk the whole chain of sizes before the branch.
        before, after = self._nonnegative, inside._nonnegative
        affected = {v for v in after if len(after[v]) > len(before.get(v, ()))}
        affected |= variables_of(condition)
        for formula, bound in self._found.items():
            if bound is not None and affected.isdisjoint(formula.variables):
                inside._found[formula] = bound
        return inside

    def known_part(self, condition: Truth) -> Truth:
        """The conjuncts that mention only known variables. The condition implies them."""
        return all_of([part for part in conjuncts(condition) if self._is_known(part)])

    def _learn(self, condition: Truth) -> None:
        for fact in conjuncts(condition):
            if not isinstance(fact, Cond):
                continue
            if self._is_known(fact):
                if self.facts.ranges.decide(fact) is None:
                    self.facts.add(fact)
            elif fact.op in ("ge", "eq"):
                (tested,) = fact.ints
                for variable in fact.variables - self._known:
                    stated = self._nonnegative.setdefault(variable, [])
                    stated += [tested, -tested] if fact.op == "eq" else [tested]
            elif fact.op == "or":
                self._choices.append(fact)

    def _is_known(self, value: Scalar) -> bool:
        return variables_of(value) <= self._known

    def of_size(self, size: Dim) -> Dim | None:
        """A bound on a value that is never negative; None if it has none."""
        if self._is_known(size) and self._certain is self.facts:
            return size
        # Where a branch cannot run, a formula from inside it may well be negative.
        bound = self._upper(size)
        return None if bound is None else self._certain.simplify(maximum(bound, 0))

    def _upper(self, value: Dim) -> Dim | None:
        if not isinstance(value, Int) or self._is_known(value):
            return value
        if value in self._pending:  # Bounds may refer to each other.
            return None
        if value not in self._found:
            if len(self._pending) == _MAX_DEPTH:
                return None
            self._pending.add(value)
            high = self.facts.bounds(value)[1]
            found = [
                self._by_parts(value),
                *self._stated(value),
                None if high == inf else int(high),
            ]
            self._pending.remove(value)
            self._found[value] = self._least(found)
        return self._found[value]

    def _least(self, bounds: list[Dim | None]) -> Dim | None:
        existing = [b for b in bounds if b is not None and self.facts.bounds(b)[0] < BEYOND]
        return self.facts.simplify(minimum(*existing)) if existing else None

    def _stated(self, value: Int) -> Iterator[Dim | None]:
        """The upper bounds that the facts state directly, such as `n` from `count <= n`."""
        if isinstance(value, Sum):
            return
        variable = min(value.variables - self._known, key=lambda v: v.key)
        for tested in self._nonnegative.get(variable, ()):
            linear = linear_in(tested, value)  # rest - k*value >= 0
            if linear and linear[0] < 0 and (rest := self._upper(linear[1])) is not None:
                yield rest // -linear[0]

    def _by_parts(self, value: Int) -> Dim | None:
        op, args = value.op, value.dims
        if isinstance(value, Sum):
            terms = [t for term in value.terms if (t := self._of_term(*term)) is not None]
            return total(terms) if len(terms) == len(value.terms) else None
        if op == "min":
            return self._least([self._upper(arg) for arg in args])
        if op == "floordiv":
            top, bottom = self._upper(args[0]), self._lower(args[1])
            if top is None or bottom is None or self.facts.bounds(bottom)[0] < 1:
                return None
            return (top if self._is_known(args[1]) else maximum(top, 0)) // bottom
        if op not in ("max", "broadcast", "select"):
            return None
        found = self._of_arms(*value.choice) if op == "select" else [*map(self._upper, args)]
        bounds = [bound for bound in found if bound is not None]
        if len(bounds) < len(found):
            return None
        decided = op == "select" and self._is_known(args[0])
        return select(value.conds[0], *bounds) if decided else maximum(*bounds)

    def _of_arms(self, condition: Cond, then: Dim, otherwise: Dim) -> list[Dim | None]:
        """The bound of a size that a branch made, which holds only where that branch is taken."""
        bounds = [self._upper(then), self._upper(otherwise)]
        for index, (taken, arm) in enumerate([(condition, then), (negate(condition), otherwise)]):
            if bounds[index] is None and self.facts.prove(self.known_part(taken)) is not False:
                bounds[index] = self.given(taken)._upper(arm)
        return bounds

    def _of_term(self, monomial: tuple[Int, ...], coefficient: int) -> Dim | None:
        if all(map(self._is_known, monomial)):
            return coefficient * prod(monomial)
        if len(monomial) > 1 and any(self.facts.bounds(atom)[0] < 0 for atom in monomial):
            return None
        bounds = map(self._upper if coefficient > 0 else self._lower, monomial)
        factors = [bound for bound in bounds if bound is not None]
        return coefficient * prod(factors) if len(factors) == len(monomial) else None

    def _lower(self, value: Dim) -> Dim | None:
        if self._is_known(value):
            return value
        low = self.facts.bounds(value)[0]
        if low == -inf and isinstance(value, Var):  # A loop's index is not declared.
            stated = (linear_in(tested, value) for tested in self._nonnegative.get(value, ()))
            lows = [-(rest // k) for k, rest in filter(None, stated) if k > 0 and type(rest) is int]
            return max(lows, default=None)
        return None if low == -inf else int(low)
