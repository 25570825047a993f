"""What is known about the variables, and what follows from it.

Every answer holds at each point where the facts are true and the formula asked about is defined.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from math import inf
from typing import Any, TypeAlias, overload

from symshape.algebra.errors import ShapeError
from symshape.algebra.expressions.functions import conjuncts, is_linear, membership
from symshape.algebra.expressions.intervals import StridedInterval, spanning
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Expr,
    Int,
    Number,
    Scalar,
    Truth,
    Var,
    Variable,
    as_condition,
    negate,
    split_constant,
    terms_of,
    variables_of,
)
from symshape.algebra.expressions.walking import rebuild, substitute
from symshape.algebra.prover.omega import Budget, GaveUp
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.prover.witnesses import Relations, Witness
from symshape.algebra.simplify.divisions import folded
from symshape.algebra.simplify.periodic import Solutions
from symshape.algebra.simplify.simplifier import Simplifier

# The base and spread of each `Witness`, a sample point: large unrelated sizes, the smallest, and 1.
_STARTS = ((1000, 9000), (0, 0), (1, 0))
_DISTANT_START = (2**100, 2**32)
_MAX_REVISITS = 8  # older facts that are applied again after a new one; all would be quadratic
_MAX_LEARNED_CLASSES = 2  # solving a new fact for its variable walks through each residue class
_MAX_RELEARNED_SIZE = 300  # total size of the facts on a flag, which fixing the flag rewrites
_MAX_KEPT_COPIES = 16  # that `under` caches; each holds a copy of every table

_PROOF_STEPS = 4_000  # for one search: some tens of milliseconds
# Simplifying has one budget for all formulas, and each new formula adds a little to it. So
# its cost grows no faster than the graph, however hard the formulas are.
_RESERVE_STEPS = 20_000
_STEPS_EARNED = 50

Stated: TypeAlias = "Truth | tuple[Var, StridedInterval]"

# When two variables are equal, the one whose role ranks higher here is replaced.
_REPLACEMENT_RANK = {"dim": 0, "value": 1, "data": 2, "unknown": 3}


class Facts:
    """A growing set of conditions that hold. A variable is any integer until declared.

    Each is kept in the cheapest form that expresses it: a variable's range, a definition that
    replaces a variable everywhere, or else a relation.
    """

    def __init__(self) -> None:
        self.version = 0  # changes whenever a fact is added
        self.ranges = Ranges()
        self._relations = Relations()
        self._definitions: dict[Variable, Dim] = {}  # No formula here mentions a defined variable.
        self._used_in_definitions: frozenset[Variable] = frozenset()
        self._stated: list[Stated] = []
        self._witnesses = [Witness(self.ranges, self._relations, *start) for start in _STARTS]
        self._verdicts: dict[Cond, bool] = {}  # Proofs stay valid when facts are added.
        self._possible: set[tuple[Cond, bool]] = set()  # outcomes that no proof could rule out
        self._resolved: dict[Expr, Scalar] = {}
        self._simplified: dict[Expr, Scalar] = {}
        # A cache for what callers derive from these facts. Adding a fact empties it.
        self.derived: dict[Hashable, Any] = {}
        self._reserve = Budget(_RESERVE_STEPS)
        self._is_rationed = False  # whether every proof draws on the reserve

    def copy(self) -> Facts:
        """An independent copy. It is cheap, because no fact is processed again."""
        twin = Facts.__new__(Facts)
        twin.version, twin._stated = self.version, self._stated[:]
        twin.ranges, twin._relations = self.ranges.copy(), self._relations.copy()
        twin._definitions, twin._verdicts = self._definitions.copy(), self._verdicts.copy()
        twin._witnesses = [point.copy(twin.ranges, twin._relations) for point in self._witnesses]
        twin._possible, twin._resolved, twin._simplified, twin.derived = set(), {}, {}, {}
        twin._is_rationed, twin._used_in_definitions = self._is_rationed, self._used_in_definitions
        twin._reserve = self._reserve if self._is_rationed else Budget(self._reserve.left)
        return twin

    def rationed(self, steps: int) -> Facts:
        """A copy that shares one budget of steps among all its proofs and those of its copies."""
        twin = self.copy()
        twin._reserve, twin._is_rationed = Budget(steps), True
        twin._simplified = self._simplified.copy()
        return twin

    @property
    def is_exhausted(self) -> bool:
        """Whether the budget for optional proofs, such as the simplifier's, is spent."""
        return self._reserve.left <= 0

    def declare(
        self,
        var: Var,
        low: int | None = 0,
        high: int | None = None,
        divisor: int = 1,
        remainder: int = 0,
    ) -> None:
        """State a new variable's range and congruence. O(1). ShapeError if no integer fits."""
        if divisor < 1:
            raise ShapeError(f"the divisor of {var} must be positive, not {divisor}")
        ends = -inf if low is None else int(low), inf if high is None else int(high)
        values = spanning(*ends, int(divisor), int(remainder))
        if values.low > values.high:
            congruence = f" with {var} % {divisor} == {remainder % divisor}" if divisor > 1 else ""
            raise ShapeError(f"no integer {var} lies from {low} to {high}{congruence}")
        if self.ranges.knows(var) or var in self._definitions:
            self.add(membership(var, values))
        else:
            self._declare(var, values)

    def _declare(self, var: Var, values: StridedInterval) -> None:
        self._stated.append((var, values))
        self.derived.clear()
        self.ranges.declare(var, values)
        if not values.step:
            self._definitions[var] = values.first

    def add(self, condition: Truth) -> None:
        """Learn a condition. The caller has checked that `prove` does not refute it."""
        if condition is True:
            return
        condition = as_condition(condition)
        self._stated.append(condition)
        self.version += 1
        queue: list[Truth] = [condition]
        while queue:
            fact = self._resolve(queue.pop())
            if isinstance(fact, Cond):
                queue += reversed(fact.conds) if fact.op == "and" else self._learn(fact)
        for part in conjuncts(condition):
            if isinstance(part, Cond):
                self._verdicts[part] = True
        self._possible.clear()
        self._simplified.clear()
        self.derived.clear()

    def given(self, condition: Truth) -> Facts:
        """A copy that knows one more condition."""
        twin = self.copy()
        twin._reserve = self._reserve
        twin.add(condition)
        return twin

    def given_all(self, conditions: Iterable[Truth]) -> Facts | None:
        """A copy that also knows these conditions, or None if it refutes one of them."""
        twin = self.copy()
        for condition in conditions:
            if twin.holds(negate(condition)):
                return None
            twin.add(condition)
        return twin

    def under(self, condition: Truth) -> Facts:
        """As `given`, but the copy is cached and shared, so the caller must not add facts to it."""
        twins: dict[Truth, Facts] = self.derived.setdefault(Facts, {})
        twin = twins.get(condition)
        if twin is None:
            if len(twins) >= _MAX_KEPT_COPIES:
                twins.clear()
            twin = twins[condition] = self.given(condition)
        return twin

    def prove(self, condition: Truth) -> bool | None:
        """True if it always holds, False if it never does, else None."""
        if not isinstance(condition, Cond):
            condition = as_condition(condition)
            return self.prove(condition) if isinstance(condition, Cond) else condition
        if (verdict := self._verdicts.get(condition)) is not None:
            return verdict
        if self._always(condition, True, self._is_rationed):
            return True
        return False if self._always(condition, False, self._is_rationed) else None

    def holds(self, condition: Truth) -> bool:
        """`prove(condition) is True`, without trying to refute."""
        if not isinstance(condition, Cond):
            condition = as_condition(condition)
            return self.holds(condition) if isinstance(condition, Cond) else condition
        return self._always(condition, True, self._is_rationed)

    def shows(self, condition: Truth) -> bool:
        """As `holds`, for optional proofs: it gives False once their shared budget is spent."""
        return self._always(condition, True, True) if isinstance(condition, Cond) else condition

    @overload
    def simplify(self, value: Truth) -> Truth: ...  # type: ignore[overload-overlap]
    @overload
    def simplify(self, value: Dim) -> Dim: ...
    @overload
    def simplify(self, value: Number) -> Number: ...
    @overload
    def simplify(self, value: Scalar) -> Scalar: ...
    def simplify(self, value: Scalar) -> Scalar:
        """The shortest form found of an integer, real or condition, under these facts."""
        if not isinstance(value, Expr) or not (value.args or value in self._definitions):
            return value
        found = self._simplified.get(value)
        if found is None:
            if not self._is_rationed and self._reserve.left < _RESERVE_STEPS:
                self._reserve.left += _STEPS_EARNED
            found = Simplifier(self, self._simplified).visit(self._resolve(value))
            self._simplified[value] = found
        return found

    def is_related(self, value: Expr) -> bool:
        """Whether more is known about a formula's variables than each one's range."""
        return self._relations.mention(value.variables)

    def is_cheap_to_suppose(self, condition: Cond) -> bool:
        """Whether `under` is cheap for this condition, because few facts mention its variables."""
        facts = self._relations.touching(condition.variables)
        return sum(fact.size for fact in facts) <= _MAX_RELEARNED_SIZE

    def range_of(self, value: Dim) -> StridedInterval:
        """A range that holds the value at every legal point."""
        return self.ranges.of(self._resolve(value))

    def bounds(self, value: Dim) -> tuple[int | float, int | float]:
        """Constant bounds, with `-math.inf` and `math.inf` where there is none."""
        values = self.range_of(value)
        return values.low, values.high

    def congruence(self, value: Dim) -> tuple[int, int]:
        """`(m, r)` with `value % m == r`; `(0, c)` for a constant."""
        values = self.range_of(value)
        return values.step, values.remainder

    def samples(self, value: Dim) -> Iterator[int | None]:
        """The value at each of a few legal points, or None where that is not known."""
        value = self._resolve(value)
        for witness in self._witnesses:
            yield witness.value(value) if isinstance(value, Int) else value

    def is_met_nearby(self, condition: Cond) -> bool:
        """Whether it holds at a sample point, or after one variable of such a point has moved."""
        claim = self._resolve(condition)
        if not isinstance(claim, Cond):
            return claim
        return any(point.value(claim) or point.can_reach(claim, True) for point in self._witnesses)

    def distant_point(self) -> Witness:
        """A point with huge sizes. It tells apart formulas that agree at the usual samples."""
        witness = Witness(self.ranges, self._relations, *_DISTANT_START)
        witness.pending += self._relations
        return witness

    def declared(self) -> tuple[Facts, list[Truth]]:
        """The variables' declared ranges alone, and the conditions that were added to them."""
        bare = Facts()
        conditions: list[Truth] = []
        for item in self._stated:
            if isinstance(item, tuple):
                bare._declare(*item)
            else:
                conditions.append(item)
        return bare, conditions

    def stated(self) -> list[Truth]:
        """Everything declared or added, as it was given."""
        return [membership(*item) if isinstance(item, tuple) else item for item in self._stated]

    @overload
    def _resolve(self, value: Truth) -> Truth: ...  # type: ignore[overload-overlap]
    @overload
    def _resolve(self, value: Dim) -> Dim: ...
    @overload
    def _resolve(self, value: Scalar) -> Scalar: ...
    def _resolve(self, value: Scalar) -> Scalar:
        """Replace each defined variable by its definition."""
        definitions = self._definitions
        if not isinstance(value, Expr) or definitions.keys().isdisjoint(value.variables):
            return value
        if isinstance(value, Var):
            return definitions[value]
        if value not in self._resolved:
            self._resolved[value] = rebuild(value, [self._resolve(arg) for arg in value.args])
        return self._resolved[value]

    def _always(self, condition: Cond, outcome: bool, is_rationed: bool) -> bool:
        """Whether the condition is proven to have this outcome at every legal point."""
        verdict = self._verdicts.get(condition)
        if verdict is None:
            if (condition, not outcome) in self._possible:
                return False
            claim = self._resolve(condition)
            verdict = self.ranges.decide(claim)
            if not isinstance(claim, Cond):
                verdict = claim
            elif verdict is None and claim in self._relations:
                verdict = True
            elif verdict is None:
                steps = min(_PROOF_STEPS, self._reserve.left) if is_rationed else _PROOF_STEPS
                if steps <= 0:
                    return False
                budget = Budget(steps)
                is_possible = self._may_be(claim, not outcome, budget)
                if is_rationed:  # The witnesses take about a step for each part.
                    self._reserve.left -= steps - budget.left + claim.size
                if is_possible:
                    if budget.left >= 0 or steps == _PROOF_STEPS:  # more steps would not help
                        self._possible.add((condition, not outcome))
                    return False
                verdict = outcome
            self._verdicts[condition] = verdict
        return verdict is outcome

    def _may_be(self, claim: Cond, outcome: bool, budget: Budget) -> bool:
        """False only if no legal point gives the claim this outcome."""
        if claim.op == "ge" and is_linear(claim.ints[0]) and not self.is_related(claim):
            return True  # Its range is exact, and did not decide it.
        for witness in self._witnesses:
            if witness.value(claim) is outcome:
                return True
        if claim.op == ("and" if outcome else "or"):
            either = negate(claim) if outcome else claim
            if (
                isinstance(either, Cond)
                and either.op == "or"
                and self._holds_by_contradiction(either)
            ):
                return False
        if any(witness.can_reach(claim, outcome) for witness in self._witnesses):
            return True
        args = [folded(self.ranges, arg) if isinstance(arg, Int) else arg for arg in claim.args]
        plain = rebuild(claim, args)
        goal = plain if outcome else negate(plain)
        if not isinstance(goal, Cond):
            return goal
        large, *small = self._witnesses  # From a legal start, a search needs the fewest facts.
        start = next((w for w in (*small, large) if w.value(goal) is not None), small[0])
        try:
            return start.search(goal, budget) is not None
        except GaveUp:
            return True

    def _holds_by_contradiction(self, either: Cond) -> bool:
        """Whether ranges alone show a contradiction where no part of an `or` holds.

        That proves the many claims that make an exception for empty tensors: `n != 0 or n*m == 0`.
        """
        ranges = self.ranges.copy()
        for part in either.conds:
            denial = negate(part)
            if ranges.decide(denial) is False:
                return True
            if isinstance(denial, Cond):
                ranges.narrow(denial)
                ranges.remember(denial)
        facts = self._relations.touching(either.variables)[-_MAX_REVISITS:]
        return any(ranges.decide(fact) is False for fact in facts) or bool(ranges.decide(either))

    def _learn(self, fact: Cond) -> list[Truth]:
        """Store one fact, and return those that must be learned as a result."""
        if self.ranges.decide(fact) or fact in self._relations:
            return []
        if fact.op == "or":
            live: list[Truth] = [p for p in fact.conds if self.ranges.decide(p) is not False]
            if len(live) == 1:
                return live
            if (solved := self._solved(fact)) is not None:
                return [solved]
        if fact.op == "eq" and (definition := _definition_from(fact.ints[0])):
            return self._define(*definition)
        narrowed = self.ranges.narrow(fact)
        added: list[Var | Cond] = []
        if not self.ranges.decide(fact):
            self._relations.add(fact)
            self.ranges.remember(fact)
            added.append(fact)
        if self._relations.mention(narrowed):
            for other in self._relations.touching(narrowed)[-_MAX_REVISITS:]:
                if other is not fact:
                    narrowed += self.ranges.narrow(other)
        for witness in self._witnesses:
            witness.pending += (*narrowed, *added)
        pinned = [var for var in dict.fromkeys(narrowed) if not self.ranges.of(var).step]
        return [then for var in pinned for then in self._define(var, self.ranges.of(var).first)]

    def _solved(self, fact: Cond) -> Truth | None:
        """A range that is equivalent to a fact in one variable, if one is quick to find."""
        var, *others = fact.variables
        if others or not isinstance(var, Var):
            return None
        solutions = Solutions.of(fact, var, self.ranges.of(var), _MAX_LEARNED_CLASSES)
        if solutions is None or not solutions.runs or not solutions.are_exactly(solutions.hull()):
            return None
        return membership(var, solutions.hull())

    def _define(self, var: Var, formula: Dim) -> list[Truth]:
        """Replace a variable by a formula, and return the facts on it, to be learned again."""
        if var in self._used_in_definitions:
            for other, known in self._definitions.items():
                if var in variables_of(known):
                    self._definitions[other] = substitute(known, {var: formula})
        self._used_in_definitions |= variables_of(formula)
        self._definitions[var] = formula
        self._resolved.clear()
        return [*self._relations.pop(var), membership(formula, self.ranges.of(var))]


def _definition_from(zero: Int) -> tuple[Var, Dim] | None:
    """A variable and the formula to replace it by, given `zero == 0`."""
    lone = [(m[0], c) for m, c in terms_of(zero) if len(m) == 1 and abs(c) == 1]
    candidates = [(var, c) for var, c in lone if isinstance(var, Var)]
    candidates.sort(
        key=lambda pair: (_REPLACEMENT_RANK[pair[0].role], pair[0].serial), reverse=True
    )
    for var, sign in candidates:
        formula = var - sign * zero
        if _may_replace(var, formula):
            return var, formula
    return None


def _may_replace(var: Var, formula: Dim) -> bool:
    others = variables_of(formula)
    rank = _REPLACEMENT_RANK[var.role]
    if var in others or any(_REPLACEMENT_RANK[other.role] > rank for other in others):
        return False
    if var.boolean and others:
        return isinstance(formula, Var) and formula.boolean
    if rank and all(other.role != var.role for other in others):
        return True
    # Within one role, `total` may become `past + seq`, but `seq` not `total - past`, nor `h//2`.
    terms, _ = split_constant(formula)
    plain = all(c > 0 and all(atom.op == "var" for atom in monomial) for monomial, c in terms)
    return plain or var.role == "unknown"
