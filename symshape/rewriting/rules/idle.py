"""Nodes that provably do nothing. Each rule gives the value that the node's output equals."""

from __future__ import annotations

from onnx import helper

from symshape.rewriting.analysis.knowledge import Sizes
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.graph import Node


def argument(editor: Editor, node: Node, index: int, attribute: str) -> Sizes | None:
    """What newer opsets take as an input, and older ones as an attribute. Empty if neither."""
    if name := node.input(index):
        return editor.facts.elements(name)
    return tuple(node.attribute(attribute, ()))


def identity(editor: Editor, node: Node) -> str | None:
    """Its output is its input."""
    return node.inputs[0]


def same_shape(editor: Editor, node: Node) -> str | None:
    """Expand and Tile only repeat elements, and Split only drops some. The shape shows that."""
    return node.inputs[0] if editor.facts.same_shape(node.inputs[0], node.outputs[0]) else None


def no_padding(editor: Editor, node: Node) -> str | None:
    """All amounts are 0. An unchanged shape is not enough, since 1 and -1 shift the elements."""
    pads = argument(editor, node, 1, "pads")
    return node.inputs[0] if pads and all(editor.facts.equal(n, 0) for n in pads) else None


def same_dtype(editor: Editor, node: Node) -> str | None:
    """A cast to the dtype that a tensor has changes no element."""
    before, after = editor.facts.dtype(node.inputs[0]), editor.facts.dtype(node.outputs[0])
    return node.inputs[0] if before is not None and after is not None and before == after else None


def known_target_dtype(editor: Editor, node: Node) -> Node | None:
    """CastLike reads only the dtype of its second input."""
    dtype = editor.facts.dtype(node.inputs[1])
    if dtype is None:
        return None
    to = helper.np_dtype_to_tensor_dtype(dtype)
    cast = Node.make("Cast", node.inputs[:1], node.outputs[0], node.proto.name, to=to)
    cast.proto.attribute.extend(node.proto.attribute)
    return cast


def permutation(editor: Editor, node: Node) -> list[int] | None:
    order: list[int] | None = node.attribute("perm")
    if order is None and (shape := editor.facts.shape(node.inputs[0])) is not None:
        return [*range(len(shape))][::-1]
    return order if order is not None and sorted(order) == [*range(len(order))] else None


def unmoved_axes(editor: Editor, node: Node) -> str | None:
    """A Transpose that moves only axes of size 1, and keeps the shape, moves no element."""
    order, shape = permutation(editor, node), editor.facts.shape(node.inputs[0])
    if order is None:
        return None
    moved = [axis for position, axis in enumerate(order) if position != axis]
    if moved and (shape is None or not all(shape[axis] == 1 for axis in moved)):
        return None
    return node.inputs[0]


def joined_transposes(editor: Editor, node: Node) -> str | Node | None:
    """Two permutations in a row are one."""
    inner = editor.makers.get(node.inputs[0])
    if inner is None or inner.kind != "Transpose":
        return None
    first, second = permutation(editor, inner), permutation(editor, node)
    if not first or not second or len(first) != len(second):
        return None
    source, order = editor.current(inner.inputs[0]), [first[axis] for axis in second]
    joined = Node.make("Transpose", [source], node.outputs[0], node.proto.name, perm=order)
    return unmoved_axes(editor, joined) or joined


def empty_parts(editor: Editor, node: Node) -> str | Node | None:
    """A part of length 0 adds nothing to a Concat, and a Concat of one part is that part."""
    facts, result = editor.facts, editor.facts.shape(node.outputs[0])
    if not result or len(node.inputs) == 1:
        return node.inputs[0] if len(node.inputs) == 1 else None
    axis = node.attribute("axis", 1) % len(result)
    empty = (*result[:axis], 0, *result[axis + 1 :])
    parts = [name for name in node.inputs if facts.shape(name) != empty]
    return node.reading(parts) if 0 < len(parts) < len(node.inputs) else None


def inference_dropout(editor: Editor, node: Node) -> str | None:
    """Outside training mode, Dropout drops nothing."""
    is_off = not node.input(2) or editor.facts.elements(node.inputs[2]) == (False,)
    return node.inputs[0] if is_off else None
