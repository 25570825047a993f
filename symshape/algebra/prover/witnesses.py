"""Witnesses are sample points that satisfy the facts. A counterexample is cheaper than any search.

A witness only shows that a claim cannot be proven, suggests what to prove, or gives a search its
start. So a witness that is not legal can cost a proof, but can never make a verdict wrong.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from itertools import filterfalse
from math import inf
from typing import overload
from zlib import crc32

from symshape.algebra.components import reachable
from symshape.algebra.expressions.nodes import Cond, Expr, Int, Var, Variable, sort_key
from symshape.algebra.expressions.polynomials import key_of
from symshape.algebra.expressions.walking import Values, evaluate
from symshape.algebra.prover.omega import Budget, GaveUp
from symshape.algebra.prover.ranges import Ranges
from symshape.algebra.prover.search import Search

_REPAIR_STEPS = 500  # A point that stays illegal only costs speed, so little effort is spent.
_MAX_PENDING_COPIED = 4  # With more, catching up once is cheaper than doing so in every copy.
_MAX_MOVED = 4  # variables tried for one move; each try evaluates all the facts on it
_MAX_NEWEST_FIRST = 32  # broken facts; more are repaired in the order of their statement
_FACTS_TO_BEGIN_WITH = 8  # A search adds the other facts when a model breaks them.
_STRIDE = 5040  # Every small divisor divides it, so a step this long shows a quotient's slope.
_FAR = _STRIDE << 64  # a size so large that formulas still differ after dozens of halvings


class Relations:
    """The facts that ranges cannot express, indexed by each of their variables, oldest first."""

    __slots__ = ("_by_variable", "_unshared")

    def __init__(self, by_variable: dict[Variable, list[Cond]] | None = None) -> None:
        self._by_variable = by_variable or {}
        self._unshared: set[Variable] = set()  # No copy holds their lists, so those may grow.

    def copy(self) -> Relations:
        self._unshared = set()
        return Relations(self._by_variable.copy())

    def __contains__(self, fact: Cond) -> bool:
        return fact in self.of(next(iter(fact.variables)))

    def __iter__(self) -> Iterator[Cond]:
        return iter(self.touching(self._by_variable))

    def of(self, var: Variable) -> Sequence[Cond]:
        return self._by_variable.get(var, ())

    def mention(self, variables: Iterable[Variable]) -> bool:
        """Whether any fact mentions one of these variables."""
        return any(map(self._by_variable.get, variables))

    def touching(self, variables: Iterable[Variable]) -> list[Cond]:
        """The facts that mention one of these variables."""
        facts: dict[Cond, None] = {}
        for var in sorted(variables, key=key_of):
            facts.update(dict.fromkeys(self.of(var)))
        return list(facts)

    def add(self, fact: Cond) -> None:
        for var in fact.variables - self._unshared:
            self._by_variable[var] = list(self.of(var))
        self._unshared |= fact.variables
        for var in fact.variables:
            self._by_variable[var].append(fact)

    def pop(self, var: Variable) -> Sequence[Cond]:
        """Remove and return the facts that mention a variable."""
        facts = self.of(var)
        gone = set(facts)
        for other in {other for fact in facts for other in fact.variables}:
            self._by_variable[other] = list(filterfalse(gone.__contains__, self.of(other)))
        return facts

    def connected(self, variables: Iterable[Variable]) -> set[Variable]:
        """These variables, and all that a chain of facts ties to them."""
        seen: set[Cond] = set()

        def neighbours(var: Variable) -> Iterator[Variable]:
            for fact in self.of(var):
                if fact not in seen:
                    seen.add(fact)
                    yield from fact.variables

        return reachable(variables, neighbours)


class Witness:
    """A point that moves to satisfy new facts. It does so lazily, when a value is next asked for.

    Variables start from `base` to `base + spread`, or as near as their ranges allow.
    """

    def __init__(self, ranges: Ranges, relations: Relations, base: int, spread: int) -> None:
        self._ranges, self._relations = ranges, relations
        self._base, self._spread = base, spread
        self._values: Values = {}
        self._known: Values = {}  # the values, and those of formulas met since the last move
        self._unmet: list[Cond] = []  # facts that no move could satisfy
        self._tainted: set[Variable] = set()  # Tied to those facts, so their values are unusable.
        self.pending: list[Var | Cond] = []  # narrowed variables and new facts, not yet checked

    def copy(self, ranges: Ranges, relations: Relations) -> Witness:
        if len(self.pending) > _MAX_PENDING_COPIED:
            self._catch_up()
        twin = Witness(ranges, relations, self._base, self._spread)
        twin._values, twin._known = self._values.copy(), self._values.copy()
        twin._unmet, twin._tainted, twin.pending = self._unmet[:], self._tainted, self.pending[:]
        return twin

    @overload
    def value(self, expr: Int) -> int | None: ...
    @overload
    def value(self, expr: Cond) -> bool | None: ...
    def value(self, expr: Int | Cond) -> int | float | None:
        """The value at this point; None if it is undefined or the point is not legal."""
        if self.pending:
            self._catch_up()
        if self._tainted and not self._tainted.isdisjoint(expr.variables):
            return None
        return self._evaluate(expr)

    def can_reach(self, condition: Cond, outcome: bool) -> bool:
        """Whether moving one variable gives a legal point where the condition has this outcome."""
        return self.value(condition) is not None and self._nudged(condition, outcome) is not None

    def search(self, goal: Cond, budget: Budget) -> Values | None:
        """A legal point where the goal holds, or None if there is none. Raises `GaveUp`."""
        self._catch_up()
        self._evaluate(goal)  # gives each of its variables a value to start from
        return self._search(goal, budget)

    def _evaluate(self, expr: Expr) -> int | float | None:
        if not self._values.keys() >= expr.variables:
            for var in expr.variables.difference(self._values):
                self._values[var] = self._known[var] = self._start(var)
        return evaluate(expr, self._known)

    def _start(self, var: Variable) -> int | float:
        start = self._base + crc32(var.name.encode(errors="replace")) % (self._spread + 1)
        if not isinstance(var, Var):
            return start + 0.5
        allowed = self._ranges.of(var)
        if self._spread and start > allowed.high and allowed.low != -inf:
            # Stay well inside, to leave room for sums.
            quarter = (allowed.last - allowed.first) // 4
            start = allowed.first + quarter + start % (quarter + 1)
        return allowed.nearest(start)

    def _move(self, values: Values) -> None:
        self._values, self._known = values, values.copy()

    def _catch_up(self) -> None:
        pending, self.pending = self.pending, []
        facts = [item for item in pending if isinstance(item, Cond) and item in self._relations]
        for var in [item for item in pending if isinstance(item, Var) and item in self._values]:
            if not self._ranges.of(var).has(int(self._values[var])):
                self._move(self._values | {var: self._start(var)})
                facts += self._relations.of(var)
        broken = [fact for fact in facts if not self._evaluate(fact)]
        waiting = set(broken)
        # Repairing the newest often repairs the others too. But each move is checked against the
        # facts that were repaired before it, and newer facts tend to have more variables.
        for fact in reversed(broken) if len(broken) <= _MAX_NEWEST_FIRST else broken:
            waiting.discard(fact)
            if not self._evaluate(fact) and not self._repair(fact, waiting):
                self._unmet.append(fact)
        if self._unmet:
            unmet = dict.fromkeys(self._unmet)
            self._unmet = [f for f in unmet if f in self._relations and not self._evaluate(f)]
            self._tainted = self._relations.connected(v for f in self._unmet for v in f.variables)

    def _repair(self, fact: Cond, waiting: Set[Cond]) -> bool:
        """Move to where a fact holds. The facts that are `waiting` for repair may stay broken."""
        values = self._nudged(fact, True, waiting)
        if values is None and self._tainted.isdisjoint(fact.variables):
            try:
                values = self._search(fact, Budget(_REPAIR_STEPS))
            except GaveUp:
                return False
        if values is not None:
            self._move(values)
        return values is not None

    def _search(self, goal: Cond, budget: Budget) -> Values | None:
        unmet = [] if self._tainted.isdisjoint(goal.variables) else self._unmet

        def broken(point: Values, moved: Iterable[Var]) -> list[Cond]:
            known = point.copy()
            facts = self._relations.touching(v for v in moved if point[v] != self._values.get(v))
            return [fact for fact in (*facts, *unmet) if not evaluate(fact, known)]

        # Disjunctions multiply the cases, so they wait until a model breaks them.
        near = [fact for fact in self._relations.touching(goal.variables) if fact.op != "or"]
        near = sorted((fact for fact in near if fact.variables <= goal.variables), key=sort_key)
        search = Search(self._ranges, self._values, broken, budget)
        return search.run(goal, near[:_FACTS_TO_BEGIN_WITH])

    def _nudged(
        self, condition: Cond, outcome: bool, waiting: Set[Cond] = frozenset()
    ) -> Values | None:
        """Change one variable so that the condition has this outcome and no fact becomes false."""
        movable = [var for var in condition.variables if type(var) is Var]
        movable.sort(key=lambda var: (len(self._relations.of(var)), -var.serial))
        if len(movable) > _MAX_MOVED and condition.op in ("ge", "eq", "ne"):
            # A variable that occurs in few atoms is the least likely to cancel out.
            atoms = [atom for atom in condition.ints[0].args if isinstance(atom, Expr)]
            movable.sort(key=lambda var: sum([var in atom.variables for atom in atoms]))
        here: Values = {var: self._values[var] for var in condition.variables}
        for var in movable[:_MAX_MOVED]:
            allowed, tried = self._ranges.of(var), {here[var]}
            for target in self._targets(condition, var, here):
                value = allowed.nearest(target)
                if value in tried:
                    continue
                tried.add(value)
                if evaluate(condition, here | {var: value}) is outcome:
                    known = self._values | {var: value}
                    facts = (fact for fact in self._relations.of(var) if fact not in waiting)
                    if all(evaluate(fact, known) or not self._evaluate(fact) for fact in facts):
                        return self._values | {var: value}
        return None

    def _targets(self, condition: Cond, var: Var, here: Values) -> Iterator[int]:
        """Values to try for a variable: near the condition's roots, and near its current value."""
        if condition.op in ("and", "or"):
            for part in condition.conds:
                if var in part.variables:
                    yield from self._targets(part, var, here)
            return
        now, step = int(here[var]), self._ranges.of(var).step
        if condition.op in ("ge", "eq", "ne"):
            height = evaluate(condition.ints[0], self._known)
            further = evaluate(condition.ints[0], here | {var: now + _STRIDE})
            if height is not None and further is not None and further != height:
                root = now - height * _STRIDE // (further - height)
                # At the root two sizes are equal, which a point of unrelated sizes should avoid.
                avoids_root = self._spread and condition.op == "ge"
                beside = root + 1, root - step
                yield from (*beside, root) if avoids_root else (root, *beside)
            elif height is not None:  # The slope is zero, so the formula may be a remainder.
                yield from (now - height, now + height)
        yield from (now + 1, now - step, 1, now + _STRIDE - now % _STRIDE, _FAR)
