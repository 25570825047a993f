"""The general path: run a graph's steps again with something pinned."""

from __future__ import annotations

from typing import Any

from attrs import frozen

from symshape.algebra import Cond, ShapeError, Var, Variable, eq, substitute
from symshape.engine.ir.context import Context
from symshape.engine.ir.graph import Graph, Range
from symshape.engine.ir.steps import Step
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
    made: dict[tuple[Any, ...], Var]
    inputs: dict[str, Any]
    constants: dict[str, Any]
    steps: list[Step]
    outputs: list[str] | None
    assuming: bool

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
        graph = Graph(self.assuming)
        graph.made = self.made  # shared, since pins may name a variable that a replay made
        graph.pinned, graph.outputs = dict(pins.values), self.outputs
        for variable in self.variables.values():
            graph.declare(variable, self.ranges.get(variable))  # type: ignore[arg-type]
        graph.constants = self.constants
        graph.values.update(self.constants)

        inputs = dict(self.inputs)
        for name, rank in pins.ranks:
            op = Context(graph.scope, name)
            dims = [op.fresh(f"{name}_dim{axis}", role="dim") for axis in range(rank)]
            inputs[name] = TensorType(dims, inputs[name].dtype)
        equalities = [eq(v, n) for v, n in graph.pinned.items() if v in graph.ranges]
        for condition in (*pins.conditions, *equalities):
            if graph.facts.prove(condition) is False:
                raise ShapeError(f"{condition} cannot hold")
            graph.facts.add(condition)

        contents = {name: value for name, _, value in pins.contents}
        for name, declared in inputs.items():
            graph.add_input(name, declared)
            if name in contents:
                graph.values[name] = _filled(graph, declared, contents[name])
            elif graph.pinned:
                pinned = map_formulas(graph.values[name], lambda f: substitute(f, graph.pinned))
                graph.values[name] = pinned
        graph.extend(self.steps)
        return graph


def _filled(graph: Graph, declared: Any, contents: Any) -> Any:
    if not isinstance(declared, TensorType):
        return contents
    shape: Dims = contents[0]
    return graph.intern(shape, declared.dtype, contents[1])
