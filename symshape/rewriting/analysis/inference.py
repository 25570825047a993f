"""Running the engine so that each of its formulas can carry a rewrite.

It makes no assumption, so its formulas hold at every legal size. It sees no annotation and no
weight, and some of its rules are made more cautious.
"""

from __future__ import annotations

import functools
from collections.abc import Collection, Mapping
from typing import TypeAlias

import onnx
from onnx import helper

import symshape as ss
from symshape.frontends.onnx.disputes import ShapeRule
from symshape.rewriting.ir.graph import FunctionKey, Graph, Model, Node, called
from symshape.rewriting.ir.writing import Outliner
from symshape.rewriting.rules.cautions import CAUTIONS

_OWN_DOMAIN = "symshape"  # of an operator that has no rule, and that only inference sees
# Subgraphs nested deeper count as unknown from outside. Each is also inferred by itself, and
# without this limit the work would grow with the square of the depth.
_MAX_DEPTH = 4

Bound: TypeAlias = Mapping[str, onnx.AttributeProto | None]  # None: no call sets the attribute


def new_engine() -> ss.SymbolEngine:
    engine = ss.SymbolEngine(assumptions=())
    for name, since, function in _cautious_rules():
        engine.rule(name, since=since)(function)
    return engine


def outline(model: Model, root: Graph, graph: Graph, bound: Bound) -> onnx.ModelProto:
    """A graph inside `root` as a model without weights, inputs or outputs."""
    opsets = model.opsets(root) | {_OWN_DOMAIN: 1}
    proto = onnx.ModelProto(ir_version=onnx.IR_VERSION)
    proto.graph.SetInParent()
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    writer = _Cutter(bound if root is not model.graph else None)
    for name, constant in graph.constants.items():
        writer.constant(constant, proto.graph.initializer.add(), name)
    writer.nodes(graph.nodes, proto.graph)
    for key in _reached(model, graph):
        Outliner().function(model.functions[key], proto.functions.add())
    return proto


def _reached(model: Model, graph: Graph) -> Collection[FunctionKey]:
    """The functions that a graph calls, at any remove."""
    found: dict[FunctionKey, None] = {}
    queue = [graph] if model.functions else []
    for caller in queue:
        for key in (called(node) for inner in caller.walk() for node in inner.nodes):
            if key in model.functions and key not in found:
                found[key] = None
                queue.append(model.functions[key])
    return found


class _Cutter(Outliner):
    """Writes an operator without a rule in the place of what cannot or need not be inferred.

    In a function's body, `bound` holds the attributes on which all calls agree.
    """

    def __init__(self, bound: Bound | None) -> None:
        super().__init__()
        self._bound, self._depth = bound, 0

    def nodes(self, nodes: list[Node], target: onnx.GraphProto | onnx.FunctionProto) -> None:
        self._depth += 1
        if self._bound is not None or self._depth > _MAX_DEPTH:
            nodes = [self._inferable(node) for node in nodes]
        super().nodes(nodes, target)
        self._depth -= 1

    def _inferable(self, node: Node) -> Node:
        references = {a.ref_attr_name for a in node.proto.attribute} - {""}
        bound = self._bound or {}
        if (node.bodies and self._depth > _MAX_DEPTH) or not references <= bound.keys():
            return _unknown(node.outputs)
        if not references:
            return node
        proto = onnx.NodeProto(op_type=node.proto.op_type, domain=node.proto.domain)
        proto.overload = node.proto.overload
        for attribute in node.proto.attribute:
            value = bound[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            if value is not None:
                proto.attribute.append(value)
                proto.attribute[-1].name = attribute.name
        return Node(node.kind, node.inputs, node.outputs, proto, node.bodies, node.sealed)


def _unknown(outputs: list[str]) -> Node:
    """A node of whose outputs nothing can be inferred."""
    proto = onnx.NodeProto(op_type="Unknown", domain=_OWN_DOMAIN)
    return Node(f"{_OWN_DOMAIN}::Unknown", [], outputs, proto)


@functools.cache
def _cautious_rules() -> list[tuple[str, int, ShapeRule]]:
    ss.from_onnx(helper.make_model(onnx.GraphProto(name="empty")))  # This loads ONNX's rules.
    wrappers = {name if "::" in name else f"ai.onnx::{name}": w for name, w in CAUTIONS.items()}
    return [(r.name, r.since, wrappers[r.name](r.function)) for r in ss.rules if r.name in wrappers]
