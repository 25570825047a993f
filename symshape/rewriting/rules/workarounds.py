"""Rewrites that save nothing, but avoid a shortcoming of onnxruntime or of ONNX's checker.

Each of those shows only once a size has become a constant. The sweep calls these directly.
"""

from __future__ import annotations

from onnx import TensorProto

from symshape.rewriting.editor import FIRST_SLICE_INPUTS, Editor
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rules.views import optimiser_breaks_target


def empty_top_k(editor: Editor, node: OnnxNode) -> list[OnnxNode] | None:
    """TopK with a count of 0 is an empty slice. ONNX's checker rejects a constant count of 0."""
    if len(node.outputs) != 2 or editor.facts.elements(node.input(1)) != (0,):
        return None
    zero, axes = editor.integers([0]), editor.integers([node.get_int("axis", -1)])
    values, indices = (name or editor.fresh_name("none") for name in node.outputs)
    return [
        OnnxNode.make("Slice", [node.inputs[0], zero, zero, axes], values, node.proto.name),
        OnnxNode.make("Cast", [values], indices, to=TensorProto.INT64),
    ]


def emptying_expand(editor: Editor, node: OnnxNode) -> OnnxNode | None:
    """An Expand that only changes sizes from 1 to 0 is a Slice.

    onnxruntime's optimiser would wrongly remove that Expand.
    """
    facts, (data, target) = editor.facts, node.inputs
    source, result = facts.shape(data), facts.shape(node.outputs[0])
    if target not in facts.constants or not source or not result or len(source) != len(result):
        return None
    axes = [axis for axis, size in enumerate(result) if not facts.equal(source[axis], size)]
    if not axes or any(result[axis] != 0 for axis in axes):
        return None
    zeros, output, name = [0] * len(axes), node.outputs[0], node.proto.name
    if editor.opset < FIRST_SLICE_INPUTS:
        return OnnxNode.make("Slice", [data], output, name, starts=zeros, ends=zeros, axes=axes)
    return OnnxNode.make("Slice", [data, *map(editor.integers, (zeros, zeros, axes))], output, name)


def with_hidden_target(editor: Editor, node: OnnxNode) -> OnnxNode:
    """Pass a Reshape's target through a Gather if onnxruntime's optimiser would break it.

    The optimiser changes only a target that comes directly from a Concat.
    """
    facts, producer = editor.facts, editor.producers.get(node.input(1))
    if producer is None or producer.kind != "Concat":
        return node
    sizes, result = facts.elements(node.inputs[1]), facts.shape(node.outputs[0])
    if sizes is None or result is None or len(sizes) != len(result):
        return node
    if not optimiser_breaks_target(facts, sizes, result):
        return node
    name = editor.fresh_name("size")
    editor.add(OnnxNode.make("Gather", [node.inputs[1], editor.integers(range(len(sizes)))], name))
    return node.with_inputs([node.inputs[0], editor.current(name)])


def with_leading_zeros(editor: Editor, node: OnnxNode) -> OnnxNode:
    """Make a Reshape with a constant target copy its first two sizes, even those that are fixed.

    A session fuses an attention only if the Reshapes of its heads copy the batch and the length.
    """
    target, source = editor.array(node.input(1)), editor.facts.shape(node.inputs[0])
    if target is None or source is None or node.get_int("allowzero"):
        return node
    sizes = target.tolist()
    for axis, size in enumerate(source[:2]):
        if sizes[axis : axis + 1] == [size]:
            sizes[axis] = 0
    return node.with_inputs([node.inputs[0], editor.integers(sizes)])
