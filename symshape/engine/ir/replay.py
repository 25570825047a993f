"""The general path: run a graph's steps again with something pinned."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

from attrs import evolve, frozen

from symshape.algebra import Cond, ShapeError, Var, Variable, eq, substitute
from symshape.engine.ir.context import Context
from symshape.engine.ir.graph import Graph, Range, Site
from symshape.engine.ir.steps import AssumptionKind, Step
from symshape.engine.ir.types import Dims, TensorType, map_formulas


@frozen
class Pins:
    """What a replay takes as given. Hashable: it is the key of the cache of variants."""

    ranks: tuple[tuple[str, int], ...] = ()
    contents: tuple[tuple[str, str, Any], ...] = ()  # input, repr (1 is not 1.0), and value
    conditions: tuple[Cond, ...] = ()
    values: tuple[tuple[Variable, float], ...] = ()


@frozen(eq=False)
class Recipe:
    """All that it takes to build a graph again. Later changes to the graph do not reach it."""

    variables: dict[str, Variable]
    ranges: dict[Var, Range]
    made: dict[Site, Var]
    inputs: dict[str, Any]
    constants: dict[str, Any]
    steps: list[Step]
    outputs: list[str] | None
    assuming: frozenset[AssumptionKind]

    @classmethod
    def of(cls, graph: Graph) -> Recipe:
        return cls(
            dict(graph.variables),
            dict(graph.ranges),
            dict(graph.made),
            dict(graph.inputs),
            dict(graph.constants),
            list(graph.steps),
            graph.outputs,
            graph.assuming,
        )

    def replay(self, pins: Pins) -> Graph:
        # `made` is shared, since pins may name a variable that an earlier replay made.
        graph = Graph(self.assuming, self.made, dict(pins.values))
        if self.outputs is not None:
            graph.mark_outputs(self.outputs)
        for name, variable in self.variables.items():
            graph.declare(variable, self.ranges.get(variable), name)  # type: ignore[arg-type]
        for name, constant in self.constants.items():
            graph.add_constant(name, constant)

        inputs = dict(self.inputs)
        for name, rank in pins.ranks:
            op = Context(graph.scope, name)
            dims = [op.fresh(f"{name}_dim{axis}", role="dim") for axis in range(rank)]
            inputs[name] = TensorType(dims, inputs[name].dtype)
        equalities = [
            eq(v, int(n))
            for v, n in graph.pinned.items()
            if isinstance(v, Var) and v in graph.ranges
        ]
        for condition in (*pins.conditions, *equalities):
            if graph.facts.prove(condition) is False:
                raise ShapeError(f"{condition} cannot hold")
            graph.facts.add(condition)

        contents = {name: value for name, _, value in pins.contents}
        for name, declared in inputs.items():
            graph.add_input(name, declared)
            if name in contents:
                graph.pin_input(name, _filled(graph, declared, contents[name]))
            elif graph.pinned:
                pinned = map_formulas(graph.values[name], lambda f: substitute(f, graph.pinned))
                graph.pin_input(name, pinned)
        graph.extend(self.steps)
        return graph

    def rebuilt(self) -> Graph:
        """A graph of its own, which has only the variables that these steps still make."""
        by_rules = {v for site, v in self.made.items() if site[0] not in self.inputs}
        graph = evolve(self, made=dict(self.made), variables=self._without(by_rules)).replay(Pins())
        graph.drop_unused_sites()
        return graph

    def _without(self, variables: Set[Variable]) -> dict[str, Variable]:
        return {name: v for name, v in self.variables.items() if v not in variables}


def _filled(graph: Graph, declared: Any, contents: Any) -> Any:
    if not isinstance(declared, TensorType):
        return contents
    shape: Dims = contents[0]
    return graph.intern(shape, declared.dtype, contents[1])
