"""The end of a build: formulas simplified under all that was learned, and tidy constraints."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from symshape.algebra import Expr, Truth, tidy, unify
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.steps import Requirement, RequirementKind, is_on_dims
from symshape.engine.ir.types import Dims, TensorType, map_formulas


class Check(NamedTuple):
    """A condition that a binding must meet, and the needs that it stands for."""

    condition: Truth
    kind: RequirementKind
    sources: tuple[Requirement, ...]


class Summary:
    """A view of a graph that holds until it learns more. Each part is worked out on first use."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    @cached_property
    def tensor_types(self) -> list[TensorType]:
        distinct = dict.fromkeys(self._graph.values.values())
        return [value for value in distinct if isinstance(value, TensorType)]

    @cached_property
    def _spellings(self) -> dict[Any, Any]:
        dims = {dim: None for tensor in self.tensor_types for dim in tensor.dims or ()}
        return unify(self._graph.facts, [dim for dim in dims if isinstance(dim, Expr)])

    def scalar(self, value: Any) -> Any:
        if not isinstance(value, Expr):
            return value
        spelled = self._spellings.get(value)
        return self._graph.facts.simplify(value) if spelled is None else spelled

    def shape(self, tensor: TensorType) -> Dims | None:
        return tensor.dims and tuple(map(self.scalar, tensor.dims))

    def value(self, value: Any) -> Any:
        return map_formulas(value, self.scalar)

    def _needs(self, *kinds: RequirementKind) -> list[Requirement]:
        return [need for need in self._graph.requirements.values() if need.kind in kinds]

    def _tidy(self, needs: list[Requirement], given: list[Requirement]) -> list[Check]:
        if not needs:
            return []
        base = self._graph.declared_facts()
        for need in given:
            base.add(need.condition)
        return [
            Check(condition, needs[0].kind, tuple(needs[index] for index in sorted(sources)))
            for condition, sources in tidy(base, [need.condition for need in needs])
        ]

    @cached_property
    def assumptions(self) -> list[Check]:
        # A constraint may rest on an assumption, so none helps to drop one.
        return [*self._tidy(self._needs("case"), []), *self._tidy(self._needs("limit"), [])]

    @cached_property
    def checks(self) -> list[Check]:
        """All else that a binding must meet, given the variables' ranges and the assumptions."""
        stated = self._needs("declared", "guard")
        on_dims: list[Requirement] = []
        on_contents: list[Requirement] = []
        for need in self._needs("constraint"):
            (on_dims if is_on_dims(need.condition) else on_contents).append(need)
        return [
            *(Check(need.condition, need.kind, (need,)) for need in stated),
            *self._tidy(on_dims, [*stated, *self._needs("case", "limit")]),
            *(Check(n.condition, n.kind, (n,)) for n in [*self._needs("bound"), *on_contents]),
        ]
