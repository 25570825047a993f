"""What is known about the variables, and what follows from it.

Every answer holds at each point where the facts are true and the formula asked about is defined.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import inf
from typing import Any

from symshape.algebra.errors import ShapeError
from symshape.algebra.expressions.conditions import conjuncts, membership, negate
from symshape.algebra.expressions.nodes import Cond, Dim, Expr, Truth, Var, variables_of
from symshape.algebra.expressions.progressions import Progression, spanning
from symshape.algebra.expressions.walking import rebuild, substitute
from symshape.algebra.prover.definitions import definition_from
from symshape.algebra.prover.omega import GaveUp
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.prover.witnesses import Relations, Witness
from symshape.algebra.simplify.closed_forms import folded
from symshape.algebra.simplify.simplifier import Simplifier

# Where the witnesses start: at large unrelated sizes, at the smallest, and at 1.
_STARTS = ((1000, 9000), (0, 0), (1, 0))
_MAX_REVISITS = 8


class Facts:
    """A growing set of conditions that hold. A variable is any integer until declared.

    Each is kept in the cheapest form that holds it: a variable's range, a definition that
    replaces a variable everywhere, or else a relation.
    """

    def __init__(self) -> None:
        self.version = 0  # changes whenever a fact is added
        self.ranges = Ranges()
        self._relations = Relations()
        self._definitions: dict[Var, Dim] = {}  # no formula here holds a defined variable
        self._stated: list[Truth | tuple[Var, Progression]] = []
        self._witnesses = [Witness(self.ranges, self._relations, *start) for start in _STARTS]
        self._verdicts: dict[Cond, bool] = {}  # these outlive new facts; the rest does not
        self._possible: set[tuple[Cond, bool]] = set()
        self._resolved: dict[Expr, Any] = {}
        self._simplified: dict[Expr, Any] = {}

    def copy(self) -> Facts:
        """An independent copy; cheap."""
        twin = Facts.__new__(Facts)
        twin.version, twin._stated = self.version, self._stated[:]
        twin.ranges, twin._relations = self.ranges.copy(), self._relations.copy()
        twin._definitions, twin._verdicts = self._definitions.copy(), self._verdicts.copy()
        twin._witnesses = [point.copy(twin.ranges, twin._relations) for point in self._witnesses]
        twin._possible, twin._resolved, twin._simplified = set(), {}, {}
        return twin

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
            return
        self._stated.append((var, values))
        self.ranges.declare(var, values)
        if not values.step:
            self._definitions[var] = values.low

    def add(self, condition: Truth) -> None:
        """Learn a condition. The caller has checked that `prove` does not refute it."""
        if condition is True:
            return
        self._stated.append(condition)
        self.version += 1
        queue: list[Truth] = [condition]
        while queue:
            fact = self._resolve(queue.pop())
            if isinstance(fact, Cond):
                queue += reversed(fact.args) if fact.op == "and" else self._learn(fact)
        self._verdicts.update((c, True) for c in conjuncts(condition) if isinstance(c, Cond))
        self._possible.clear()
        self._simplified.clear()

    def given(self, condition: Truth) -> Facts:
        """A copy that knows one more condition."""
        twin = self.copy()
        twin.add(condition)
        return twin

    def prove(self, condition: Truth) -> bool | None:
        """True if it always holds, False if it never does, else None."""
        if not isinstance(condition, Cond):
            return bool(condition)
        if self._always(condition, True):
            return True
        return False if self._always(condition, False) else None

    def holds(self, condition: Truth) -> bool:
        """`prove(condition) is True`, without trying to refute."""
        return self._always(condition, True) if isinstance(condition, Cond) else bool(condition)

    def simplify(self, value: Any) -> Any:
        """The shortest spelling found of an integer, real or condition, under these facts."""
        if not isinstance(value, Expr):
            return value
        found = self._simplified.get(value)
        if found is None:
            found = Simplifier(self, self._simplified).visit(self._resolve(value))
            self._simplified[value] = found
        return found

    def bounds(self, value: Dim) -> tuple[int | float, int | float]:
        """Constant bounds, with `-math.inf` and `math.inf` where there is none."""
        values = self.ranges.of(self._resolve(value))
        return values.low, values.high

    def congruence(self, value: Dim) -> tuple[int, int]:
        """`(m, r)` with `value % m == r`; `(0, c)` for a constant."""
        values = self.ranges.of(self._resolve(value))
        return values.step, values.remainder

    def samples(self, value: Any) -> Iterator[Any]:
        """The value at each of a few legal points, or None where that is not known."""
        value = self._resolve(value)
        for witness in self._witnesses:
            yield witness.value(value) if isinstance(value, Expr) else value

    def stated(self) -> list[Truth]:
        """Everything declared or added, as it was given."""
        return [membership(*item) if isinstance(item, tuple) else item for item in self._stated]

    def _resolve(self, value: Any) -> Any:
        """Put each definition for its variable."""
        definitions = self._definitions
        if not definitions or definitions.keys().isdisjoint(variables_of(value)):
            return value
        if value not in self._resolved:
            used = {var: definitions[var] for var in value.variables if var in definitions}
            self._resolved[value] = substitute(value, used)
        return self._resolved[value]

    def _always(self, condition: Cond, outcome: bool) -> bool:
        verdict = self._verdicts.get(condition)
        if verdict is None:
            if (condition, not outcome) in self._possible:
                return False
            claim = self._resolve(condition)
            verdict = self.ranges.decide(claim)
            if verdict is None:
                if self._may_be(claim, not outcome):
                    self._possible.add((condition, not outcome))
                    return False
                verdict = outcome
            self._verdicts[condition] = verdict
        return verdict is outcome

    def _may_be(self, claim: Cond, outcome: bool) -> bool:
        """False only if no legal point gives the claim this outcome."""
        for witness in self._witnesses:
            if witness.value(claim) is outcome:
                return True
        if any(witness.can_reach(claim, outcome) for witness in self._witnesses):
            return True
        plain = rebuild(claim, [folded(self.ranges, arg) for arg in claim.args])
        goal = plain if outcome else negate(plain)
        if not isinstance(goal, Cond):
            return goal
        large, *small = self._witnesses  # a search needs the fewest facts from a legal start
        start = next((w for w in (*small, large) if w.value(goal) is not None), small[0])
        try:
            return start.search(goal) is not None
        except GaveUp:
            return True

    def _learn(self, fact: Cond) -> list[Truth]:
        """Store one fact, and return those that must be learned as a result."""
        if self.ranges.decide(fact) or fact in self._relations:
            return []
        if fact.op == "or":
            live = [part for part in fact.args if self.ranges.decide(part) is not False]
            if len(live) == 1:
                return live
        if fact.op == "eq" and (definition := definition_from(fact.args[0])):
            return self._define(*definition)
        narrowed = self.ranges.narrow(fact)
        news: list[Var | Cond] = []
        if not self.ranges.decide(fact):
            self._relations.add(fact)
            self.ranges.remember(fact)
            news.append(fact)
        for other in self._relations.touching(narrowed)[-_MAX_REVISITS:]:
            if other is not fact:
                narrowed += self.ranges.narrow(other)
        for witness in self._witnesses:
            witness.news += (*narrowed, *news)
        pinned = [var for var in dict.fromkeys(narrowed) if not self.ranges.of(var).step]
        return [then for var in pinned for then in self._define(var, self.ranges.of(var).low)]

    def _define(self, var: Var, formula: Dim) -> list[Truth]:
        """Replace a variable. What was known of it must be learned again of the formula."""
        for other, known in self._definitions.items():
            if var in variables_of(known):
                self._definitions[other] = substitute(known, {var: formula})
        self._definitions[var] = formula
        self._resolved.clear()
        facts = self._relations.of(var)
        for fact in facts:
            self._relations.remove(fact)
        return [*facts, membership(formula, self.ranges.of(var))]
