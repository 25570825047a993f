"""The store of the facts that ranges cannot hold."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import filterfalse

from symshape.algebra.components import reachable
from symshape.algebra.expressions.nodes import Cond, Variable
from symshape.algebra.expressions.polynomials import key_of


class Relations:
    """Conditions that hold. Each is filed under every one of its variables, oldest first."""

    __slots__ = ("_by_variable",)

    def __init__(self, by_variable: dict[Variable, tuple[Cond, ...]] | None = None) -> None:
        self._by_variable = by_variable or {}

    def copy(self) -> Relations:
        return Relations(self._by_variable.copy())

    def __contains__(self, fact: Cond) -> bool:
        return fact in self.of(next(iter(fact.variables)))

    def __iter__(self) -> Iterator[Cond]:
        return iter(self.touching(self._by_variable))

    def of(self, var: Variable) -> tuple[Cond, ...]:
        return self._by_variable.get(var, ())

    def mention(self, variables: Iterable[Variable]) -> bool:
        """Whether any fact holds one of these variables."""
        return any(map(self._by_variable.get, variables))

    def touching(self, variables: Iterable[Variable]) -> list[Cond]:
        """The facts that hold one of these variables."""
        facts: dict[Cond, None] = {}
        for var in sorted(variables, key=key_of):
            facts.update(dict.fromkeys(self.of(var)))
        return list(facts)

    def add(self, fact: Cond) -> None:
        for var in fact.variables:
            self._by_variable[var] = (*self._by_variable.get(var, ()), fact)

    def pop(self, var: Variable) -> tuple[Cond, ...]:
        """Remove the facts that hold a variable, and give them."""
        facts = self.of(var)
        gone = set(facts)
        for other in {other for fact in facts for other in fact.variables}:
            self._by_variable[other] = tuple(filterfalse(gone.__contains__, self.of(other)))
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
