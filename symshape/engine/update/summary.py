"""A graph as people read it: one spelling for each size, and tidy constraints."""

from __future__ import annotations

from functools import cached_property
from typing import TypeVar, cast

from symshape.algebra import Dim, Expr, Facts, canonicalize, implies, minimize
from symshape.engine.ir import Requirement, RequirementKind, is_on_dims, is_on_inputs
from symshape.engine.ir.graph import Graph, facts_of
from symshape.engine.ir.types import Dims, TensorType, Value, map_formulas
from symshape.engine.update.checks import Check

Formula = TypeVar("Formula")


class Summary:
    """A snapshot of a graph. No program needs it, so each part is worked out only when read.

    Its formulas and checks hold under its assumptions.
    """

    def __init__(self, graph: Graph) -> None:
        self.facts = graph.facts.copy()
        self.ranges = dict(graph.ranges)
        self.requirements = list(graph.requirements.values())
        distinct = dict.fromkeys(graph.values.values())
        self.tensor_types = [value for value in distinct if isinstance(value, TensorType)]

    @cached_property
    def _spellings(self) -> dict[Dim, Dim]:
        dims = {dim: None for tensor in self.tensor_types for dim in tensor.dims or ()}
        return canonicalize(self.facts, [dim for dim in dims if isinstance(dim, Expr)])

    def scalar(self, value: Formula) -> Formula:
        if not isinstance(value, Expr):
            return value
        spelled = self._spellings.get(cast(Dim, value))
        return cast(Formula, self.facts.simplify(value) if spelled is None else spelled)

    def shape(self, tensor: TensorType) -> Dims | None:
        return tensor.dims and tuple(map(self.scalar, tensor.dims))

    def value(self, value: Value) -> Value:
        return map_formulas(value, self.scalar)

    def _stated(self, *kinds: RequirementKind) -> list[Requirement]:
        return [stated for stated in self.requirements if stated.kind in kinds]

    def _tidy(self, stated: list[Requirement], given: list[Requirement]) -> list[Check]:
        if not stated:
            return []
        base = facts_of(self.ranges)
        for premise in given:
            base.add(premise.condition)
        return [
            Check(condition, stated[0].kind, tuple(stated[index] for index in sorted(sources)))
            for condition, sources in minimize(base, [each.condition for each in stated])
        ]

    @cached_property
    def assumptions(self) -> list[Check]:
        # A constraint may rest on an assumption, so none helps to drop one.
        return [*self._tidy(self._stated("case"), []), *self._tidy(self._stated("limit"), [])]

    @cached_property
    def guards(self) -> list[Check]:
        return [Check(guard.condition, "guard", (guard,)) for guard in self._stated("guard")]

    @cached_property
    def constraints(self) -> list[Check]:
        """Those that a request's dims, flags and scalar inputs decide."""
        stated = [each for each in self._stated("constraint") if is_on_inputs(each.condition)]
        on_dims = [each for each in stated if is_on_dims(each.condition)]
        on_values = [each for each in stated if not is_on_dims(each.condition)]
        premises = self._stated("declared", "case", "limit")
        # A request may leave a flag or the data open, so nothing about them drops one on the dims.
        about_dims = [each for each in premises if is_on_dims(each.condition)]
        return [*self._tidy(on_dims, about_dims), *self._tidy(on_values, [*premises, *on_dims])]

    @cached_property
    def checks(self) -> list[Check]:
        """All that a request must meet beside the assumptions and the variables' ranges."""
        on_data = [each for each in self._stated("constraint") if not is_on_inputs(each.condition)]
        return [
            *(Check(s.condition, s.kind, (s,)) for s in self._stated("declared", "guard")),
            *self.constraints,
            *(Check(s.condition, s.kind, (s,)) for s in [*self._stated("bound"), *on_data]),
        ]

    @cached_property
    def _declared(self) -> Facts:
        return facts_of(self.ranges)

    @cached_property
    def _constraints_by_source(self) -> dict[Requirement, list[Check]]:
        return _by_source(self.constraints)

    @cached_property
    def _assumptions_by_source(self) -> dict[Requirement, list[Check]]:
        return _by_source(self.assumptions)

    def plainest(self, check: Check) -> Check:
        """A tidy check that fails wherever this one does, or else this one."""
        if not check.sources or check.kind not in ("constraint", "case", "limit"):
            return check
        is_constraint = check.kind == "constraint"
        by_source = self._constraints_by_source if is_constraint else self._assumptions_by_source
        for tidied in by_source.get(check.sources[0], ()):
            is_same = tidied.condition is check.condition
            if is_same or self._declared.holds(implies(tidied.condition, check.condition)):
                return Check(tidied.condition, check.kind, check.sources)
        return check


def _by_source(checks: list[Check]) -> dict[Requirement, list[Check]]:
    found: dict[Requirement, list[Check]] = {}
    for check in checks:
        for source in check.sources:
            found.setdefault(source, []).append(check)
    return found
