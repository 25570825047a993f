"""`Tracking`: the part of the engine that only the rules in `ops/values/` need."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from symshape.algebra import Cond, Dim, Expr, Var
from symshape.engine.ir.context import Context


class Tracking:
    """What the built-in rules that follow tensor elements share from one node to the next."""

    def __init__(self, op: Context) -> None:
        self._op, self._scope, self._env = op, op._scope, op._scope.env

    @property
    def in_subgraph(self) -> bool:
        """Whether the rule runs inside a branch or a loop."""
        return self._scope.parent is not None

    def is_local(self, formula: Expr) -> bool:
        """Whether it has a variable of an enclosing branch or loop, which no request can give."""
        return self._scope.is_local(formula)

    @property
    def ceilings(self) -> Mapping[Dim, Dim]:
        """The upper bound of each data-dependent size that has one."""
        return self._env.ceilings

    @property
    def limits(self) -> list[Cond]:
        """The limits that have been assumed."""
        return [c for c, stated in self._env.requirements.items() if stated.kind == "limit"]

    @property
    def magnitudes(self) -> Mapping[Expr, int]:
        """The bound on the magnitude of each element that is taken not to overflow."""
        return self._env.magnitudes

    def note_magnitude(self, element: Expr, bound: int) -> None:
        """Have every update check that an element's magnitude is at most `bound`."""
        self._env.note_magnitude(element, bound)

    def check(self, condition: Cond) -> None:
        """Have every update check a constraint that the prover does not learn. Not in subgraphs."""
        self._env.record(condition, "constraint")
        self._op.needs.append(condition)

    def recall(self, key: Hashable, everywhere: bool = False) -> Dim | None:
        """What `remember` stored on this path, or with `everywhere` for the whole graph."""
        return (self._env.scope if everywhere else self._scope).remembered.get(key)

    def remember(self, key: Hashable, size: Dim, everywhere: bool = False) -> None:
        """Store a size for later nodes. Unlike `Context.cached`, it outlasts new facts."""
        self._env.note_change(("remembered", key, size))
        self._env.trail.put((self._env.scope if everywhere else self._scope).remembered, key, size)

    def prevent_memo(self) -> None:
        """Run this rule again for the next node, even if its inputs have the same types."""
        self._env.prevent_memo()

    def take_number(self, hint: str, size: Dim) -> None:
        """Use up the next name `<hint>_<n>`, as an alias of `size` if that is a variable."""
        numbered = self._env.unused_name(hint, numbered=True)
        if isinstance(size, Var):
            self._env.add_alias(numbered, size.name)
