"""Slices that take everything, that can be joined, or whose ends can be constants."""

from __future__ import annotations

from onnx import TensorProto

from symshape.algebra import Dim
from symshape.rewriting.analysis.knowledge import is_static
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.graph import Node
from symshape.rewriting.rules.idle import argument, same_shape

TO_THE_END = 2**63 - 1


def whole_slice(editor: Editor, node: Node) -> str | None:
    """A slice that goes forward and keeps the shape takes every element. Backward, it reverses."""
    steps = argument(editor, node, 4, "steps")
    is_forward = steps is not None and all(editor.facts.holds(step >= 1) for step in steps)
    return same_shape(editor, node) if is_forward else None


def joined_slices(editor: Editor, node: Node) -> Node | None:
    """Slices along different axes do not affect each other, so one Slice can take both."""
    inner, shape = editor.makers.get(node.inputs[0]), editor.facts.shape(node.inputs[0])
    if (
        inner is None
        or inner.kind != "Slice"
        or not shape
        or not editor.is_last_use(node.inputs[0])
    ):
        return None
    first, second = (_constant_ranges(editor, each, len(shape)) for each in (inner, node))
    if not first or not second or not first.keys().isdisjoint(second):
        return None
    starts, ends, steps = zip(*first.values(), *second.values(), strict=True)
    arguments = map(editor.integers, (starts, ends, [*first, *second], steps))
    return node.reading([editor.current(inner.inputs[0]), *arguments])


def _constant_ranges(editor: Editor, node: Node, rank: int) -> dict[int, tuple[int, ...]] | None:
    """The start, end and step on each axis, if they are constant inputs."""
    arrays = [editor.array(editor.current(name)) for name in node.inputs[1:]]
    if len(arrays) < 2 or any(
        name and a is None for name, a in zip(node.inputs[1:], arrays, strict=True)
    ):
        return None
    lists: list[list[int]] = [[] if a is None else a.tolist() for a in arrays]
    starts, ends, axes, steps = [*lists, [], []][:4]
    ranges = zip(starts, ends, steps or [1] * len(starts), strict=True)
    return {
        axis % rank: each for axis, each in zip(axes or range(len(starts)), ranges, strict=True)
    }


def empty_top_k(editor: Editor, node: Node) -> list[Node] | None:
    """The top 0 are an empty slice. ONNX's checker refuses a TopK whose count is a constant 0."""
    if len(node.outputs) != 2 or editor.facts.elements(node.input(1)) != (0,):
        return None
    zero, axes = editor.integers([0]), editor.integers([node.attribute("axis", -1)])
    values, indices = (name or editor.values.names.fresh("none") for name in node.outputs)
    return [
        Node.make("Slice", [node.inputs[0], zero, zero, axes], values, node.proto.name),
        Node.make("Cast", [values], indices, to=TensorProto.INT64),
    ]


def constant_slice(editor: Editor, node: Node) -> Node | None:
    """Going forward, a position is clamped to the axis, and a negative one counts from its end.

    So a constant serves for one that lies at or past the end, or a fixed distance before it.
    """
    facts, shape = editor.facts, editor.facts.shape(node.inputs[0])
    if len(node.inputs) < 3 or shape is None or facts.dtype(node.inputs[1]) != "int64":
        return None
    if node.inputs[1] in facts.constants and node.inputs[2] in facts.constants:
        return None
    axes, steps = argument(editor, node, 3, "axes"), argument(editor, node, 4, "steps")
    if (
        axes is None
        or steps is None
        or not is_static(axes)
        or not is_static(steps)
        or min(steps, default=1) < 1
    ):
        return None

    def fixed(position: Dim, size: Dim) -> Dim:
        if isinstance(position, int):
            return position
        if facts.holds(position >= size):
            return TO_THE_END
        gap = facts.prover.simplify(position - size)
        return gap if isinstance(gap, int) and gap < 0 and facts.holds(position >= 0) else position

    inputs = node.inputs[:]
    for index in (1, 2):
        positions = facts.elements(inputs[index])
        if positions and not is_static(positions):
            sizes = [shape[axis] for axis in axes or range(len(positions))]
            if is_static(constants := [*map(fixed, positions, sizes)]):
                inputs[index] = editor.integers(constants)
    return node.reading(inputs) if inputs != node.inputs else None
