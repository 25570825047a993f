"""Where formulas rest on the elements of a constant that a request may override."""

from __future__ import annotations

from attrs import evolve

from symshape.algebra import Cond, Var
from symshape.engine.ir import InferenceResult, Requirement
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.replay import GraphDef
from symshape.engine.ir.types import TensorType
from symshape.engine.update.checks import Check


def without_defaults(graph: Graph) -> GraphDef | None:
    """How to build the graph with those constants as inputs. None if there is no such constant."""
    opened = {name: graph.defaults[name].like() for name in _read_defaults(graph)}
    if not opened:
        return None
    definition = GraphDef.of(graph)
    constants = {name: value for name, value in definition.constants.items() if name not in opened}
    return evolve(definition, constants=constants, inputs=definition.inputs | opened)


def default_limits(graph: Graph) -> list[Check]:
    """The limit `<name>_is_default` for each such constant without which some node knows less."""
    definition = without_defaults(graph)
    if definition is None:
        return []
    waiting, limits = set(_read_defaults(graph)), []
    calls = zip(graph.nodes, graph.calls, definition.rebuilt().calls, strict=True)
    for index, (node, call, other) in enumerate(calls):
        names = [name for name in dict.fromkeys(node.inputs) if name in waiting]
        for name in names if names and _findings(call) != _findings(other) else ():
            waiting.remove(name)
            condition = Var(f"{name}_is_default", "value", boolean=True) >= 1
            assert isinstance(condition, Cond)
            limits.append(Check(condition, "limit", (Requirement(condition, "limit", index),)))
    return limits


def _read_defaults(graph: Graph) -> list[str]:
    stored = {name: graph.defaults[name] for name in graph.defaults if name in graph.constants}
    return [name for name, tensor in stored.items() if tensor.values or tensor.ranges]


def _findings(call: InferenceResult) -> object:
    outputs = [
        (x.dims, x.values, x.ranges) if isinstance(x, TensorType) else x for x in call.outputs
    ]
    return outputs, {need.condition for need in call.needs}
