"""The nodes that a sweep keeps as they are, although their values would allow a rewrite."""

from __future__ import annotations

from attrs import evolve
from onnx import TensorProto, helper

from symshape.rewriting.analysis.knowledge import Knowledge, is_static
from symshape.rewriting.editor import Editor
from symshape.rewriting.fusions import before_quantising, fused_nodes, quantised_nodes
from symshape.rewriting.ir.graph import FIRST_INTEGER_CONSTANT, GRADIENT, Graph, Node


class Kept:
    """A kept node is not folded, merged or looked through, and its values get no new reader.

    Its inputs may still be replaced by equal values, and it goes if it is dead. `is_static_model`
    says that all inputs have fixed shapes. With `spares_subgraphs`, those are kept too, and all
    that they depend on.
    """

    def __init__(
        self, graph: Graph, editor: Editor, is_static_model: bool, spares_subgraphs: bool
    ) -> None:
        self.quantised = before_quantising(graph)
        holds_no_integers = editor.values.is_function and editor.opset < FIRST_INTEGER_CONSTANT
        is_differentiated = any(node.kind == GRADIENT for node in graph.nodes)
        self._untouched: set[Node] = set()
        if holds_no_integers or is_differentiated or (spares_subgraphs and editor.is_inner):
            self._untouched = set(graph.nodes)
        elif spares_subgraphs:
            self._untouched = set(evolve(graph, results=[]).without_dead(_has_bodies).nodes)
        facts = editor.facts
        fused = fused_nodes(graph, facts)
        if is_static_model:  # It is meant for a runtime that cannot compute sizes.
            fused = {node for node in fused if not _is_constant(facts, node)}
        named = {note.tensor_name for note in graph.notes} | _uncopyable_results(graph, facts)
        nodes = (x for x in graph.nodes if x.is_sharded or not named.isdisjoint(x.outputs))
        self._nodes = {*fused, *quantised_nodes(graph, self.quantised), *nodes, *self._untouched}
        self._values = {name for node in self._nodes for name in node.outputs}

    def __contains__(self, node: Node) -> bool:
        return node in self._nodes

    def has_free_target(self, node: Node) -> bool:
        """Whether a kept node is a Reshape or an Expand whose target may be spelled otherwise."""
        is_fixed = node in self._untouched or node.is_sharded or node.input(1) in self._values
        return node.kind in ("Reshape", "Expand") and not is_fixed


def _has_bodies(node: Node) -> bool:
    return bool(node.bodies)


def _is_constant(facts: Knowledge, node: Node) -> bool:
    elements = facts.elements(node.outputs[0])
    return elements is not None and is_static(elements)


def _uncopyable_results(graph: Graph, facts: Knowledge) -> set[str]:
    """An output that equals another value needs an Identity, which lacks the newer dtypes."""

    def code(declared: int, name: str) -> int:
        dtype = facts.dtype(name)
        return declared if dtype is None else helper.np_dtype_to_tensor_dtype(dtype)

    return {
        name
        for output, name in zip(graph.outputs, graph.results, strict=True)
        if code(output.type.tensor_type.elem_type, name) > TensorProto.BFLOAT16
    }
