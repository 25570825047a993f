"""Rewrites that remove nodes which do nothing, and merge nodes of which one is enough."""

from __future__ import annotations

from onnx import helper

from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules.registry import rewrite


@rewrite("Identity")
def identity(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """Identity(x) = x."""
    return node.inputs[0]


@rewrite("Expand", "Tile", "Split")
def same_shape(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """Expand and Tile only repeat elements, and Split only drops some.

    If the shape is unchanged, the result is the input.
    """
    return node.inputs[0] if editor.facts.same_shape(node.inputs[0], node.outputs[0]) else None


@rewrite("Pad")
def no_padding(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """Pad(x, zeros) = x.

    An unchanged shape is not enough, since pads of 1 and -1 shift the elements.
    """
    pads = editor.argument(node, 1, "pads")
    return node.inputs[0] if pads and all(editor.facts.equal(n, 0) for n in pads) else None


@rewrite("Cast", "CastLike")
def same_dtype(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """A cast to the dtype that a tensor already has returns that tensor."""
    before, after = editor.facts.dtype(node.inputs[0]), editor.facts.dtype(node.outputs[0])
    return node.inputs[0] if before is not None and after is not None and before == after else None


@rewrite("CastLike")
def known_target_dtype(editor: RewriteEditor, node: OnnxNode) -> OnnxNode | None:
    """CastLike(x, y) = Cast(x) to the dtype of y."""
    dtype = editor.facts.dtype(node.inputs[1])
    if dtype is None:
        return None
    attributes = {**node.attributes, "to": helper.np_dtype_to_tensor_dtype(dtype)}
    return OnnxNode.make("Cast", node.inputs[:1], node.outputs[0], node.proto.name, **attributes)


def permutation(facts: GraphFacts, node: OnnxNode) -> list[int] | None:
    """A Transpose's order of axes, or None if it is unknown or invalid."""
    order = node.get_ints("perm")
    if order is None and (shape := facts.shape(node.inputs[0])) is not None:
        return [*range(len(shape))][::-1]
    return order if order is not None and sorted(order) == [*range(len(order))] else None


@rewrite("Transpose")
def unmoved_axes(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """A Transpose that only swaps axes of size 1 with each other returns its input."""
    order, shape = permutation(editor.facts, node), editor.facts.shape(node.inputs[0])
    if order is None:
        return None
    moved = [axis for position, axis in enumerate(order) if position != axis]
    if moved and (shape is None or not all(shape[axis] == 1 for axis in moved)):
        return None
    return node.inputs[0]


@rewrite("Transpose")
def joined_transposes(editor: RewriteEditor, node: OnnxNode) -> str | OnnxNode | None:
    """Transpose(Transpose(x, p), q) = Transpose(x, p[q])."""
    inner = editor.producers.get(node.inputs[0])
    if inner is None or inner.kind != "Transpose":
        return None
    first, second = permutation(editor.facts, inner), permutation(editor.facts, node)
    if not first or not second or len(first) != len(second):
        return None
    source, order = editor.current(inner.inputs[0]), [first[axis] for axis in second]
    joined = OnnxNode.make("Transpose", [source], node.outputs[0], node.proto.name, perm=order)
    return unmoved_axes(editor, joined) or joined


@rewrite("Concat")
def empty_parts(editor: RewriteEditor, node: OnnxNode) -> str | OnnxNode | None:
    """A part of length 0 adds nothing to a Concat, and a Concat of one part is that part."""
    facts, result = editor.facts, editor.facts.shape(node.outputs[0])
    if not result or len(node.inputs) == 1:
        return node.inputs[0] if len(node.inputs) == 1 else None
    axis = node.get_int("axis", 1) % len(result)
    empty = (*result[:axis], 0, *result[axis + 1 :])
    parts = [name for name in node.inputs if facts.shape(name) != empty]
    return node.with_inputs(parts) if 0 < len(parts) < len(node.inputs) else None


@rewrite("Dropout")
def inference_dropout(editor: RewriteEditor, node: OnnxNode) -> str | None:
    """Dropout(x) = x outside training mode."""
    is_off = not node.input(2) or editor.facts.elements(node.inputs[2]) == (False,)
    return node.inputs[0] if is_off else None
