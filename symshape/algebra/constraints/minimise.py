"""Constraints for people to read: solved, merged, and free of those that others imply."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf
from typing import TypeAlias

from symshape.algebra.constraints.rewrite import rephrased
from symshape.algebra.expressions.conditions import all_of, conjuncts, eq, membership, negate
from symshape.algebra.expressions.nodes import Cond, Truth, Var, size_of, sort_key, variables_of
from symshape.algebra.expressions.progressions import Progression
from symshape.algebra.facts import Facts
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.simplify.periodic import Solutions, period_of
from symshape.algebra.simplify.simplifier import always_defined

Sourced: TypeAlias = "dict[Truth, frozenset[int]]"  # conditions, with the indices they came from

_MAX_ROUNDS = 4


def tidy(base: Facts, conditions: Sequence[Truth]) -> list[tuple[Truth, frozenset[int]]]:
    """Plain conditions that together say what these do, each with the indices it came from.

    Every step swaps some conditions for others that are equivalent given those that stay.
    """
    current: Sourced = {}
    for index, condition in enumerate(conditions):
        _include(current, condition, frozenset((index,)))
    result = [item for group in _groups(current) for item in _tidy_group(base, group).items()]
    return sorted(result, key=lambda item: (size_of(item[0]) > 0, len(variables_of(item[0])) > 1))


def clashing(base: Facts, conditions: Sequence[Truth], new: Truth) -> list[int]:
    """The indices of a few conditions that refute `new`, none of which can be spared."""
    refuted = negate(new)

    def needed(facts: Facts, indices: range) -> list[int]:  # Junker's QuickXplain
        if facts.holds(refuted):
            return []
        if len(indices) <= 1:
            return list(indices)
        early, late = indices[: len(indices) // 2], indices[len(indices) // 2 :]
        kept = needed(facts.given(all_of(conditions[i] for i in early)), late)
        return needed(facts.given(all_of(conditions[i] for i in kept)), early) + kept

    return needed(base, range(len(conditions)))


def _include(into: Sourced, condition: Truth, sources: frozenset[int]) -> None:
    for part in conjuncts(condition):
        into[part] = into.get(part, sources) | sources


def _groups(conditions: Sourced) -> list[Sourced]:
    """Conditions that share no variable, even through others, are tidied apart."""
    leader: dict[object, object] = {}

    def find(key: object) -> object:
        while (above := leader.setdefault(key, key)) is not key:
            leader[key], key = leader[above], above
        return key

    for condition in conditions:
        for var in variables_of(condition):
            leader[find(var)] = find(condition)
    groups: dict[object, Sourced] = {}
    for condition, sources in conditions.items():
        groups.setdefault(find(condition), {})[condition] = sources
    return list(groups.values())


def _tidy_group(base: Facts, current: Sourced) -> Sourced:
    for _ in range(_MAX_ROUNDS):
        solved, others = _solve_singles(base, current)
        current = solved.copy()
        facts = _knowing(base, solved) if others else base
        waiting = sorted(others, key=sort_key)
        for condition in waiting:
            plainer = rephrased(facts, condition)
            _include(current, plainer, others[condition])
            if condition is not waiting[-1]:
                _learn(facts, [plainer])
        if False in current:
            return {False: current[False]}
        if current.keys() <= solved.keys() | others.keys():
            break
    kept: set[Truth] = set()
    for group in _groups(current):
        if group.keys() <= solved.keys():  # one variable's ends and step: none implies another
            kept.update(condition for condition in group if not base.holds(condition))
        else:
            kept.update(_independent(base, sorted(group, key=sort_key)))
    return {condition: sources for condition, sources in current.items() if condition in kept}


def _knowing(base: Facts, conditions: Iterable[Truth]) -> Facts:
    return _learn(base.copy(), conditions)


def _learn(facts: Facts, conditions: Iterable[Truth]) -> Facts:
    for condition in conditions:
        if always_defined(facts, condition):  # or `x//n >= 1` would oust its guard, `n >= 1`
            facts.add(condition)
    return facts


def _independent(facts: Facts, conditions: list[Truth]) -> list[Truth]:
    """Drop each that the facts and the others still kept imply, the last first."""
    if len(conditions) <= 1:
        return [condition for condition in conditions if not facts.holds(condition)]
    early, late = conditions[: len(conditions) // 2], conditions[len(conditions) // 2 :]
    late = _independent(_knowing(facts, early), late)
    return _independent(_knowing(facts, late) if late else facts, early) + late


def _solve_singles(base: Facts, conditions: Sourced) -> tuple[Sourced, Sourced]:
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
            _include(others, condition, sources)
        for condition, sources in solver.conditions():
            _include(solved, condition, sources)
    return solved, others


class _OneVariable:
    """The values left to a variable, and which conditions set its two ends and its step."""

    def __init__(self, base: Facts, var: Var) -> None:
        self._var = var
        self._start = self._allowed = Progression(*base.bounds(var), *base.congruence(var))
        self._low = self._high = self._step = frozenset[int]()

    def absorb(self, conditions: Sourced) -> Sourced:
        """Narrow the values, and return what that does not express."""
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
        described = True if solutions.fill(hull) else solutions.description()
        if described is None:
            return left
        self._narrow(hull, sources)
        return {described: sources}

    def _absorb(self, condition: Truth, sources: frozenset[int]) -> bool:
        values = self._outright(condition)
        if values is None:
            solutions = Solutions.of(condition, self._var, self._allowed)
            if solutions is None or not solutions.runs or not solutions.fill(solutions.hull()):
                return False
            values = solutions.hull()
        self._narrow(values, sources)
        return True

    def _outright(self, condition: Truth) -> Progression | None:
        """The values left, if ranges alone can tell: that needs no walk through a period."""
        ranges = Ranges()
        ranges.declare(self._var, self._allowed)
        if isinstance(condition, Cond) and ranges.decide(condition) is None:
            ranges.narrow(condition)
        exact = ranges.decide(condition) and period_of(condition) is not None
        return ranges.of(self._var) if exact else None

    def _narrow(self, values: Progression, sources: frozenset[int]) -> None:
        before, self._allowed = self._allowed, values
        if values.step != before.step:
            self._step |= sources
        stride = max(values.step, 1)  # an end that moved by less only followed the step
        if values.low > before.low and values.low - stride >= before.low:
            self._low = sources
        if values.high < before.high and values.high + stride <= before.high:
            self._high = sources

    def conditions(self) -> list[tuple[Truth, frozenset[int]]]:
        var, start, (low, high, step, remainder) = self._var, self._start, self._allowed
        everything = self._low | self._high | self._step
        if not step:
            return [(eq(var, low), everything)] if start.step else []
        lattice = Progression(-inf, inf, step, remainder)
        implied = start.meet(lattice) or start
        return [
            (low == implied.low or var >= low, self._low or everything),
            (high == implied.high or var <= high, self._high or everything),
            (step == start.step or membership(var, lattice), self._step),
        ]
