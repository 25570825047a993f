"""The nodes that a sweep keeps as they are, although their values would allow a rewrite."""

from __future__ import annotations

from onnx import TensorProto, helper

from symshape.rewriting.editor import Editor
from symshape.rewriting.graph import FIRST_INTEGER_CONSTANT, GRADIENT, Graph, Node
from symshape.rewriting.knowledge import Knowledge, is_static
from symshape.rewriting.rules.fusions import before_quantising, fused_nodes, quantised_nodes


class Kept:
    """A kept node is not folded, merged or looked through, and its values get no new reader.

    Its inputs may still be replaced by equal values, and it goes if it is dead. `is_static_model`
    says that all inputs have fixed shapes.
    """

    def __init__(self, graph: Graph, editor: Editor, is_static_model: bool) -> None:
        self.quantised = before_quantising(graph)
        # Such a function could not hold a new constant, and Gradient reads the graph itself.
        self.is_everything = (
            editor.values.is_function and editor.opset < FIRST_INTEGER_CONSTANT
        ) or any(node.kind == GRADIENT for node in graph.nodes)
        facts = editor.facts
        fused = fused_nodes(graph, facts)
        if is_static_model:  # It is meant for a runtime that cannot compute sizes.
            fused = {node for node in fused if not _is_constant(facts, node)}
        named = {note.tensor_name for note in graph.notes} | _uncopyable_results(graph, facts)
        nodes = (x for x in graph.nodes if x.is_sharded or not named.isdisjoint(x.outputs))
        self._nodes = {*fused, *quantised_nodes(graph, self.quantised), *nodes}
        self.values = {name for node in self._nodes for name in node.outputs}

    def __contains__(self, node: Node) -> bool:
        return self.is_everything or node in self._nodes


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
