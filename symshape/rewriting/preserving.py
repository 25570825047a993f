"""What a sweep may change, and the nodes that it must leave even if a rewrite would be correct."""

from __future__ import annotations

from collections.abc import Sequence

from attrs import evolve, frozen
from onnx import TensorProto, helper

from symshape.frontends.onnx.weights import MAX_HELD_BYTES
from symshape.rewriting.analysis.bodies import CallSite
from symshape.rewriting.analysis.facts import GraphFacts, is_static
from symshape.rewriting.analysis.fusions import fused_nodes, position_lookups
from symshape.rewriting.analysis.quantisation import (
    before_quantising,
    quantised_nodes,
    requantised_values,
)
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.constants import FIRST_INTEGER_CONSTANT, Constant
from symshape.rewriting.ir.graph import GRADIENT, OnnxGraph, OnnxModel, OnnxNode


@frozen
class Options:
    """What a round may change."""

    rebuilds_sizes: bool = True  # Whether a size may be computed in a new way, from its formula.
    rewrites_layout: bool = True  # Whether views, transposes and gathers may be rewritten.
    rewrites_subgraphs: bool = True  # Whether subgraphs, and all that they depend on, may change.
    fuses: bool = False  # Whether rounding may change.
    moves_weights: bool = True  # Whether new weights may be computed from large external ones.
    # Whether a model with fixed input shapes also loses the sizes in the groups that are fused.
    folds_static_groups: bool = True

    def may_read(self, constant: Constant) -> bool:
        return self.moves_weights or constant.nbytes <= MAX_HELD_BYTES or not constant.is_external


class PreservedNodes:
    """The nodes of one graph that are not folded, merged or matched by a rewrite.

    Their outputs get no new readers, unless they are `shareable`. Their inputs may still be
    replaced by equal values, and they are removed if they are dead. `is_static_model` says that all
    inputs have fixed shapes.
    """

    def __init__(
        self, graph: OnnxGraph, editor: Editor, is_static_model: bool, options: Options
    ) -> None:
        rewrites_subgraphs = options.rewrites_subgraphs
        self.quantised = before_quantising(graph)
        is_differentiated = GRADIENT in graph.kinds
        self._untouched: set[OnnxNode] = set()
        is_spared_subgraph = editor.is_subgraph and not rewrites_subgraphs
        if editor.namespace.is_frozen or is_differentiated or is_spared_subgraph:
            self._untouched = set(graph.nodes)
        elif not rewrites_subgraphs:
            self._untouched = set(evolve(graph, results=[]).without_dead(_has_bodies).nodes)
        self._untouched |= _around_requantisations(graph)
        self._untouched.update(node for node in graph.nodes if node.is_barrier)
        facts = editor.facts
        fused, self.shareable = fused_nodes(graph, facts, strictly=options.fuses)
        if is_static_model and options.folds_static_groups:
            fused = {node for node in fused if not _is_constant(facts, node)}
        named = {each.tensor_name for each in graph.quantization}
        named |= _uncopyable_results(graph, facts)
        if "BatchNormalization" in graph.kinds:
            updating = [node for node in graph.nodes if node.overwritten]
            named.update(name for node in updating for name in (*node.overwritten, *node.outputs))
        nodes = (x for x in graph.nodes if x.is_sharded or not named.isdisjoint(x.outputs))
        others = {*quantised_nodes(graph, self.quantised), *nodes, *self._untouched}
        self.has_attention = any(node.kind == "Softmax" for node in fused)
        others.update(position_lookups(graph, facts) if self.has_attention else ())
        self._nodes = fused | others
        self.grouped = fused - others  # These are kept only as parts of groups that runtimes fuse.
        self._values = {name for node in self._nodes for name in node.outputs}

    def __contains__(self, node: object) -> bool:
        return node in self._nodes

    def computes(self, name: str) -> bool:
        """Whether a value is an output of one of these nodes."""
        return name in self._values

    def may_change_target(self, node: OnnxNode) -> bool:
        """Whether a preserved node is a Reshape or an Expand whose target may be rewritten."""
        if node.kind not in ("Reshape", "Expand"):
            return False
        return not (node in self._untouched or node.is_sharded or self.computes(node.input(1)))


def _around_requantisations(graph: OnnxGraph) -> set[OnnxNode]:
    """The readers of the requantised values, and everything that a node on such a path needs.

    Whether onnxruntime can remove that node depends on what it can infer about the node's inputs.
    """
    values = requantised_values(graph)
    if not values:
        return set()
    readers = {node for node in graph.nodes if not values.isdisjoint(node.reads)}
    on_path = {x for x in readers if x.kind != "DequantizeLinear" and x.outputs[0] in values}
    return readers.union(evolve(graph, results=[]).without_dead(on_path.__contains__).nodes)


def _has_bodies(node: OnnxNode) -> bool:
    return bool(node.bodies)


def _is_constant(facts: GraphFacts, node: OnnxNode) -> bool:
    elements = facts.elements(node.outputs[0])
    return elements is not None and is_static(elements)


def _uncopyable_results(graph: OnnxGraph, facts: GraphFacts) -> set[str]:
    """The results whose dtype is too new for Identity, which a replaced result may need."""
    return {
        name
        for output, name in zip(graph.outputs, graph.results, strict=True)
        if output.type.tensor_type.elem_type > TensorProto.BFLOAT16 or _has_new_dtype(facts, name)
    }


def _has_new_dtype(facts: GraphFacts, name: str) -> bool:
    """Whether it is one of the dtypes of 8 bits or fewer that came after bfloat16."""
    dtype = facts.dtype(name)
    return dtype is not None and helper.np_dtype_to_tensor_dtype(dtype) > TensorProto.BFLOAT16


def is_frozen_function(model: OnnxModel, body: OnnxGraph, calls: Sequence[CallSite]) -> bool:
    """Whether only dead nodes may be removed from a function.

    An old function cannot hold integer constants. And onnxruntime accepts an optional or a new
    dtype as an argument only if an operator in the function reads it.
    """
    return (
        model.opset(body) < FIRST_INTEGER_CONSTANT
        or any(_has_new_dtype(call.facts, name) for call in calls for name in call.node.inputs)
        or any(value.type.HasField("optional_type") for value in model.graph.inputs)
        or "Optional" in model.kinds
    )
