"""What the rules for a free batch share: finding it in a node's operands, and lining them up."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TypeAlias

from symshape.rewriting.batch.following import Follower, Pinned, Position
from symshape.rewriting.ir.graph import OnnxNode

# The node for a free batch, and the position in all of its outputs or in each.
Followed: TypeAlias = tuple[OnnxNode, Position | list[Position]]


def only_in(f: Follower, node: OnnxNode, indices: Collection[int]) -> None:
    """No other inputs than these have the batch."""
    for index, name in enumerate(node.inputs):
        if name in f.positions and index not in indices:
            raise Pinned(f"its input {name!r} cannot differ from item to item")


def in_data(f: Follower, node: OnnxNode, touched: Iterable[int] = ()) -> Position:
    """The position in the first input, which is on none of the axes that the operator works on."""
    only_in(f, node, [0])
    position = f.positions[node.inputs[0]]
    if any(axis % len(f.shape(node.inputs[0])) == position.axis for axis in touched):
        raise Pinned("it works along the batch's axis")
    return position


def axes_of(f: Follower, node: OnnxNode, index: int) -> list[int]:
    return f.integers(name) if (name := node.input(index)) else node.get_ints("axes") or []


def all_at(f: Follower, node: OnnxNode, axes: dict[int, int]) -> tuple[OnnxNode, Position]:
    """With the batch on a given axis of each of some inputs. The position is that of the first."""
    index = next(index for index in axes if node.input(index) in f.positions)
    own = f.positions[node.inputs[index]]
    if own.axis != axes[index] and f.size > 1:
        raise Pinned(f"it needs the batch on axis {axes[index]}, not {own.axis}")
    outer = own.outer if own.axis == axes[index] else 1
    inputs = [
        f.brought_to(name, Position(axes[i], outer)) if name and i in axes else name
        for i, name in enumerate(node.inputs)
    ]
    return node.with_inputs(inputs), Position(next(iter(axes.values())), outer)


def aligned(f: Follower, node: OnnxNode, indices: Collection[int], position: Position) -> OnnxNode:
    """With the batch where broadcasting needs it. An operand of size 1 there needs nothing."""
    result = f.shape(node.outputs[0])
    back, inputs = len(result) - position.axis, node.inputs[:]
    for index in indices:
        name = inputs[index]
        shape = f.shape(name)
        size = shape[-back] if len(shape) >= back else 1
        if name in f.positions and size != result[position.axis]:
            raise Pinned(f"it broadcasts the batch's axis of {name!r}")
        if name in f.positions or size != 1:
            inputs[index] = f.brought_to(name, position, len(result))
    return node.with_inputs(inputs)


def in_result(f: Follower, node: OnnxNode, index: int) -> Position:
    """Where broadcasting puts an operand's batch."""
    axis, outer = f.positions[node.inputs[index]]
    return Position(axis + len(f.shape(node.outputs[0])) - len(f.shape(node.inputs[index])), outer)
