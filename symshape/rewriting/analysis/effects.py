"""Which nodes may be merged with equal ones, and which may be removed if nothing reads them."""

from __future__ import annotations

from collections.abc import Iterable

import onnx

import symshape as ss
from symshape.rewriting.analysis.quantisation import (
    int8_constants,
    int8_operands,
    requantised_values,
)
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel, OnnxNode

# Two such nodes give different results for the same inputs. Dropout does so only in training mode.
RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"}
    | {"Multinomial", "Dropout"}
)
# A merged value reaches a graph output through an Identity. Before this opset, Identity accepts no
# optional, and before opset 14 no sequence, so the operators that create those are not merged.
FIRST_IDENTITY_OF_ANY_TYPE = 16
_CONTAINERS = frozenset(
    {"SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence"}
    | {"Optional"}
)


def is_known_operator(kind: str) -> bool:
    """Whether symshape has a rule for an operator, or the ONNX specification defines it."""
    if "::" in kind:
        return kind in ss.rules
    return onnx.defs.has(kind) or f"ai.onnx::{kind}" in ss.rules


class Effects:
    """Classifies the operators and functions of a model, and the `added` ones that rewrites use.

    `pure` holds the kinds of node whose outputs depend only on their inputs.
    """

    def __init__(self, model: OnnxModel, added: Iterable[str] = ()) -> None:
        functions = {kind for kind, _ in model.functions}
        kinds = model.kinds - functions
        known = {*filter(is_known_operator, kinds), *added} - functions
        # An operator of another domain may be random or hold state, even if it has a rule.
        self.pure = {kind for kind in known if "::" not in kind} - RANDOM
        if model.opset(model.graph) < FIRST_IDENTITY_OF_ANY_TYPE:
            self.pure -= _CONTAINERS
        self._unknown, self._int8 = kinds - known, int8_constants(model)
        impure: set[str] = set()  # Overloads share a kind, and one impure overload decides it.
        for (kind, _), body in reversed(model.functions.items()):
            inner = {node.kind for graph in body.walk() for node in graph.nodes}
            if not inner <= self.pure or kind in impure:
                impure.add(kind)
                self.pure.discard(kind)
            else:
                self.pure.add(kind)
            if inner & self._unknown:
                self._unknown.add(kind)

    def may_have_side_effects(self, node: OnnxNode) -> bool:
        """Whether the node is or contains an unknown operator. Such a node is never removed."""
        if not node.bodies or not self._unknown:
            return node.kind in self._unknown
        bodies = node.bodies.values()
        return any(self.may_have_side_effects(inner) for body in bodies for inner in body.nodes)

    def without_dead(self, graph: OnnxGraph) -> OnnxGraph:
        """Remove the nodes whose removal cannot change what onnxruntime computes or fuses."""
        requantised, deciding = requantised_values(graph), self._deciding_on_int8(graph)
        if not requantised and not deciding:
            return graph.without_dead(self.may_have_side_effects)
        return graph.without_dead(
            lambda node: (
                self.may_have_side_effects(node)
                or node in deciding
                or not requantised.isdisjoint(node.reads)
            )
        )

    def _deciding_on_int8(self, graph: OnnxGraph) -> set[OnnxNode]:
        """The barriers and unary nodes that may keep the operands of a fused operator int8."""
        operands = {name for names in int8_operands(graph, self._int8) for name in names}
        readers = [node for name in operands for node in graph.consumers.get(name, ())]
        readers += [node for x in readers for node in graph.consumers.get(x.outputs[0], ())]
        return {node for node in readers if node.is_barrier or len(node.reads) == 1}


def without_dead_nodes(model: OnnxModel) -> OnnxModel:
    return model.map_graphs(Effects(model).without_dead)
