"""Where the batch lies in each tensor of a static model, and nodes that move it within a tensor.

A tensor with a `Position` holds, for each item of the batch, what it would hold in the static
model. Any other tensor is the same for all items.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from symshape.rewriting.analysis.facts import Sizes
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.constants import Array, Constant
from symshape.rewriting.ir.graph import OnnxNode


class Pinned(Exception):
    """A node works only at the batch size of the export. The message says why."""


class Position(NamedTuple):
    """The batch is a factor of an axis, whose size is `outer * batch * inner` in that order.

    A scalar becomes a vector with one element for each item.
    """

    axis: int
    outer: int = 1


class BatchLayout:
    """`size` is the batch size of the export, and `axes` holds the batch axis of some inputs."""

    def __init__(self, editor: Editor, size: int, axes: Mapping[str, int]) -> None:
        self.editor, self.size = editor, size
        self.positions = {name: Position(axis) for name, axis in axes.items()}
        name, axis = next(iter(axes.items()))
        shape = editor.compute("Shape", [name])
        self._batch = editor.compute("Gather", [shape, editor.integers([axis])])

    def shape(self, name: str) -> Sizes:
        shape = self.editor.facts.shape(name)
        if shape is None:
            raise Pinned(f"the rank of {name!r} is not known")
        return shape

    def static_shape(self, name: str) -> list[int]:
        shape = self.shape(name)
        sizes = [size for size in shape if isinstance(size, int) and size]
        if len(sizes) < len(shape):
            raise Pinned(f"{name!r} is empty, or has a size that is not a constant")
        return sizes

    def array(self, name: str) -> Array:
        """The data of an argument, which must be a constant."""
        constant = self.editor.namespace.constants.get(name)
        if constant is None or (array := constant.read()) is None:
            raise Pinned(f"{name!r} is not a constant")
        return array

    def axes(self, node: OnnxNode, index: int, rank: int) -> list[int]:
        """The axes that an input or the attribute `axes` lists. A Slice has default ones."""
        given = self.array(name).ravel().tolist() if (name := node.input(index)) else None
        axes = node.get_ints("axes") if given is None else given
        if axes is None and node.kind == "Slice":
            starts = node.get_ints("starts")
            axes = [*range(self.static_shape(node.inputs[1])[0] if starts is None else len(starts))]
        return [axis % rank for axis in axes or ()]

    def has_own_axis(self, name: str) -> bool:
        """Whether the batch shares its axis with nothing else."""
        return self.shape(name)[self.positions[name].axis :][:1] == (self.size,)

    def sizes(self, shape: Sequence[int], axis: int) -> str:
        """A shape of the export as a vector, with the batch's axis at its new size."""
        editor = self.editor
        grown = editor.compute("Mul", [self._batch, editor.integers([shape[axis] // self.size])])
        parts = [editor.integers(shape[:axis]), grown, editor.integers(shape[axis + 1 :])]
        return editor.compute("Concat", parts, axis=0)

    def reshaped(self, name: str, shape: Sequence[int], axis: int) -> str:
        """A value in a shape of the export, of which one axis grows with the batch."""
        target = self.editor.integers([*shape[:axis], -1, *shape[axis + 1 :]])
        return self.editor.compute("Reshape", [name, target])

    def after_reshape(self, name: str, result: Sequence[int]) -> Position:
        """Where a reshape puts the batch. With a batch of 1, there may be several right answers."""
        own = self.positions[name]
        blocks = blocks_before(self.static_shape(name), own)
        found = [
            Position(axis, blocks // leading)
            for axis, size in enumerate(result or [1])
            if blocks % (leading := math.prod(result[:axis])) == 0
            and size % (blocks // leading * self.size) == 0
        ]
        if not found:
            raise Pinned("it spreads the batch over several axes")

        # An axis of its own is likeliest to suit later nodes, and the last axis is least likely.
        def drawbacks(at: Position) -> tuple[int, ...]:
            is_merged, is_last = self.size not in result[at.axis :][:1], at.axis == len(result) - 1
            return is_merged, is_last, at.axis != own.axis, at.outer

        return min(found, key=drawbacks)

    def brought_to(self, name: str, position: Position, rank: int = 1) -> str:
        """An operand with the batch at a position. It gains leading axes until it has this rank."""
        own, added = self.positions.get(name), max(rank - len(self.shape(name)), 0)
        if own == position and not added:
            return name
        shape = [1] * added + self.static_shape(name)
        if shape[position.axis] % (position.outer * self.size):
            raise Pinned(f"{name!r} has no room for the batch on axis {position.axis}")
        if own is None:
            name = self._repeated(name, shape, position)
        elif blocks_before(shape[added:], own) != blocks_before(shape, position):
            raise Pinned(f"its inputs have the batch on different axes, as {name!r} shows")
        return self.reshaped(name, shape, position.axis)

    def stacked(self, name: str, position: Position, last: bool = False) -> str:
        """The items of an operand along a new first or `last` axis.

        `position` is where the batch lies in the operand, or would lie if it had one.
        """
        shape = self.static_shape(name)
        item = [n // self.size if axis == position.axis else n for axis, n in enumerate(shape)]
        blocks = blocks_before(shape, position)
        view = self.reshaped(
            self.brought_to(name, position), [blocks, 1, math.prod(item) // blocks], 1
        )
        if last or blocks > 1:
            view = self.editor.compute("Transpose", [view], perm=[0, 2, 1] if last else [1, 0, 2])
        return (
            self.reshaped(view, [*item, 1], len(item))
            if last
            else self.reshaped(view, [1, *item], 0)
        )

    def unstacked(
        self, name: str, shape: Sequence[int], position: Position, last: bool = False
    ) -> str:
        """The reverse of `stacked`, for a result that had this shape in the export."""
        blocks = blocks_before(shape, position)
        if last or blocks > 1:
            sizes = [blocks, math.prod(shape) // self.size // blocks]
            view = (
                self.reshaped(name, [*sizes, 1], 2) if last else self.reshaped(name, [1, *sizes], 0)
            )
            name = self.editor.compute("Transpose", [view], perm=[0, 2, 1] if last else [1, 0, 2])
        return self.reshaped(name, shape, position.axis)

    def _repeated(self, name: str, shape: list[int], position: Position) -> str:
        """A tensor that is the same for each item, repeated for as many items as there are."""
        editor, (axis, outer) = self.editor, position
        before, after = shape[:axis], shape[axis + 1 :]
        inner = shape[axis] // outer // self.size
        if outer == inner == 1:
            single, where = [*before, 1, *after], axis
        else:
            single, where = [*before, outer, 1, inner, *after], axis + 1
        item = editor.compute(
            "Reshape", [self._one_item(name, shape, position), editor.integers(single)]
        )
        repeats = [self.size if index == where else 1 for index in range(len(single))]
        return editor.compute("Expand", [item, self.sizes(repeats, where)])

    def _one_item(self, name: str, shape: list[int], position: Position) -> str:
        """A tensor of the export holds the data of several items, which have to be equal."""
        editor, producer = self.editor, self.editor.producers.get(name)
        if self.size == 1:
            return name
        if (array := editor.array(name)) is not None:
            items = array.reshape(blocks_before(shape, position), self.size, -1)
            if items.tobytes() != items[:, :1].repeat(self.size, 1).tobytes():
                raise Pinned(f"the constant {name!r} differs from item to item")
            return editor.add_constant(editor.fresh_name("item"), Constant.of(items[:, 0]))
        if producer is not None and producer.kind in ("Expand", "ConstantOfShape"):
            source = self.shape(producer.inputs[0]) if producer.kind == "Expand" else ()
            back = len(shape) - position.axis
            if len(source) < back or source[-back] == 1:
                sizes = [n // self.size if i == position.axis else n for i, n in enumerate(shape)]
                inputs = [*producer.inputs[:-1], editor.integers(sizes)]
                return editor.compute(producer.kind, inputs, **producer.attributes)
        raise Pinned(
            f"{name!r} is made for a batch of {self.size}, and may differ from item to item"
        )


def blocks_before(shape: Sequence[int], position: Position) -> int:
    """In row-major order, the number of blocks of which each holds a part of every item."""
    return math.prod(shape[: position.axis]) * position.outer
