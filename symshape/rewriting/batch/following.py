"""Tracks where the batch lies in each tensor of a static model, and builds nodes that resize it.

The invariant is that a tensor with a `Position` holds, for each item of the batch, what it would
hold in the static model. Any other tensor is the same for all items.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from symshape.rewriting.analysis.facts import Sizes
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxNode


class Pinned(Exception):
    """A node works only at the batch size of the export. The message says why."""


class Position(NamedTuple):
    """The batch is a factor of an axis, whose size is `outer * batch * inner` in that order."""

    axis: int
    outer: int = 1


class Follower:
    """Holds the positions found so far, and adds the nodes that spread a tensor over the batch."""

    def __init__(self, editor: Editor, size: int, inputs: Sequence[str]) -> None:
        self.editor, self.size = editor, size  # the batch size of the export
        self.positions = dict.fromkeys(inputs, Position(0))
        # Values downstream of a pinned node, whose position is unknown.
        self.lost: set[str] = set()
        self._batch = self.add("Gather", [self.add("Shape", inputs[:1]), editor.integers([0])])

    def add(self, kind: str, inputs: Sequence[str], **attributes: object) -> str:
        name = self.editor.fresh_name("batched")
        self.editor.add(OnnxNode.make(kind, inputs, name, "", **attributes))
        return name

    def shape(self, name: str) -> Sizes:
        shape = self.editor.facts.shape(name)
        if shape is None:
            raise Pinned(f"the rank of {name!r} is not known")
        return shape

    def static_shape(self, name: str) -> list[int]:
        shape = self.shape(name)
        sizes = [size for size in shape if isinstance(size, int) and size]
        if len(sizes) < len(shape):
            raise Pinned(f"{name!r} is empty, or has a size that is no constant")
        return sizes

    def integers(self, name: str) -> list[int]:
        """The elements of an argument, which must be constant."""
        array = self.editor.array(name)
        if array is None:
            raise Pinned(f"{name!r} is no constant")
        elements: list[int] = array.ravel().tolist()
        return elements

    def target(self, shape: Sequence[int], axis: int) -> str:
        """A Reshape's target that leaves the batch's axis open."""
        return self.editor.integers([*shape[:axis], -1, *shape[axis + 1 :]])

    def sizes(self, shape: Sequence[int], axis: int) -> str:
        """A shape of the export as a vector, with the batch's axis at its new size."""
        integers = self.editor.integers
        grown = self.add("Mul", [self._batch, integers([shape[axis] // self.size])])
        parts = [integers(shape[:axis]), grown, integers(shape[axis + 1 :])]
        return self.add("Concat", parts, axis=0)

    def brought_to(self, name: str, position: Position, rank: int | None = None) -> str:
        """An operand with the batch at a position. A `rank` above its own adds leading axes."""
        if name in self.lost:
            return name
        own = self.positions.get(name)
        added = 0 if rank is None else rank - len(self.shape(name))
        if own is not None and (own.axis + added, own.outer) == position:
            return name
        shape = [1] * added + self.static_shape(name)
        if position.axis >= len(shape) or shape[position.axis] % (position.outer * self.size):
            raise Pinned(f"{name!r} has no room for the batch on axis {position.axis}")
        if own is None:
            name = self._spread(name, shape, position)
        elif _before(shape[added:], own) != _before(shape, position):
            raise Pinned(f"its inputs have the batch on different axes, as {name!r} shows")
        return self.add("Reshape", [name, self.target(shape, position.axis)])

    def _spread(self, name: str, shape: list[int], position: Position) -> str:
        """A tensor that is the same for each item, repeated for as many as there are."""
        axis, outer = position
        before, after = shape[:axis], shape[axis + 1 :]
        inner = shape[axis] // outer // self.size
        if outer == inner == 1:
            single, where = [*before, 1, *after], axis
        else:
            single, where = [*before, outer, 1, inner, *after], axis + 1
        item = self.add(
            "Reshape", [self._one_item(name, shape, position), self.editor.integers(single)]
        )
        repeats = [self.size if index == where else 1 for index in range(len(single))]
        return self.add("Expand", [item, self.sizes(repeats, where)])

    def _one_item(self, name: str, shape: list[int], position: Position) -> str:
        """A tensor of the export holds the data of several items, which have to be alike."""
        editor, producer = self.editor, self.editor.producers.get(name)
        if self.size == 1:
            return name
        if (array := editor.array(name)) is not None:
            items = array.reshape(_before(shape, position), self.size, -1)
            if items.tobytes() != items[:, :1].repeat(self.size, 1).tobytes():
                raise Pinned(f"the constant {name!r} differs from item to item")
            return editor.add_constant(editor.fresh_name("item"), Constant.of(items[:, 0]))
        if producer is not None and producer.kind in ("Expand", "ConstantOfShape"):
            source = self.shape(producer.inputs[0]) if producer.kind == "Expand" else ()
            back = len(shape) - position.axis
            if len(source) < back or source[-back] == 1:
                sizes = [n // self.size if i == position.axis else n for i, n in enumerate(shape)]
                attributes = producer.attributes
                return self.add(
                    producer.kind, [*producer.inputs[:-1], editor.integers(sizes)], **attributes
                )
        raise Pinned(
            f"{name!r} is made for a batch of {self.size}, and may differ from item to item"
        )

    def after_reshape(self, name: str, result: Sequence[int]) -> Position:
        """Where the batch lands. With a batch of 1 there may be several right answers."""
        own = self.positions[name]
        before = _before(self.static_shape(name), own)
        found = [
            Position(axis, before // leading)
            for axis, size in enumerate(result)
            if before % (leading := math.prod(result[:axis])) == 0
            and size % (before // leading * self.size) == 0
        ]
        if not found:
            raise Pinned("it spreads the batch over several axes")
        # An axis of its own is likeliest to suit later nodes, and the last axis is least likely.
        return min(
            found,
            key=lambda at: (
                result[at.axis] != self.size,
                at.axis == len(result) - 1,
                at.axis != own.axis,
                at.outer,
            ),
        )


def _before(shape: Sequence[int], position: Position) -> int:
    """In row-major order, the number of blocks of which each holds a part of every item."""
    return math.prod(shape[: position.axis]) * position.outer
