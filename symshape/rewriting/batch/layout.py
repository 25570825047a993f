"""How the operators that move and pick elements pass the batch on."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symshape.rewriting.batch.following import Follower, Pinned, Position
from symshape.rewriting.batch.operands import (
    Followed,
    all_at,
    axes_of,
    in_data,
    in_result,
)
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rules.noops import permutation
from symshape.rewriting.rules.slices import TO_THE_END


def _transpose(f: Follower, node: OnnxNode) -> Followed:
    axis, outer = in_data(f, node)
    order = permutation(f.editor.facts, node)
    if order is None:
        raise Pinned("its order of axes is not known")
    return node, Position(order.index(axis), outer)


def _reshaped(f: Follower, node: OnnxNode, data: str, position: Position) -> Followed:
    """A Reshape in a node's place, to the shape that its output had."""
    target = f.target(f.static_shape(node.outputs[0]), position.axis)
    return OnnxNode.make("Reshape", [data, target], node.outputs[0], node.proto.name), position


def _reshape(f: Follower, node: OnnxNode) -> Followed:
    in_data(f, node)
    position = f.after_reshape(node.inputs[0], f.static_shape(node.outputs[0]))
    return _reshaped(f, node, node.inputs[0], position)


def _squeeze(f: Follower, node: OnnxNode) -> Followed:
    shape = f.shape(node.inputs[0])
    given = axes_of(f, node, 1) or [
        i for i, n in enumerate(f.static_shape(node.inputs[0])) if n == 1
    ]
    axes = sorted(axis % len(shape) for axis in given)
    axis, outer = in_data(f, node, axes)
    position = Position(axis - sum(other < axis for other in axes), outer)
    if not axes:  # Left as it is, it would drop a batch of 1.
        return OnnxNode.make("Identity", node.inputs[:1], node.outputs[0]), position
    return f.editor.with_axes(
        "Squeeze", node.inputs[0], axes, node.outputs[0], node.proto.name
    ), position


def _unsqueeze(f: Follower, node: OnnxNode) -> Followed:
    axis, outer = in_data(f, node)
    rank = len(f.shape(node.outputs[0]))
    added = {other % rank for other in axes_of(f, node, 1)}
    return node, Position([i for i in range(rank) if i not in added][axis], outer)


def _expand(f: Follower, node: OnnxNode) -> Followed:
    own, position = in_data(f, node), in_result(f, node, 0)
    result = f.static_shape(node.outputs[0])
    if f.shape(node.inputs[0])[own.axis] != result[position.axis]:
        raise Pinned("it repeats the batch")
    result[position.axis] = 1
    return node.with_inputs([node.inputs[0], f.editor.integers(result)]), position


def _tile(f: Follower, node: OnnxNode) -> Followed:
    position = in_data(f, node)
    if f.integers(node.inputs[1])[position.axis] != 1:
        raise Pinned("it repeats the batch")
    return node, position


def _concat(f: Follower, node: OnnxNode) -> Followed:
    rank = len(f.shape(node.outputs[0]))
    positions = [f.positions[name] for name in node.inputs if name in f.positions]
    position = next((p for p in positions if p.axis != node.get_int("axis", 1) % rank), None)
    if position is None:
        raise Pinned("it works along the batch's axis")
    return node.with_inputs([f.brought_to(name, position) for name in node.inputs]), position


def _slice(f: Follower, node: OnnxNode) -> Followed:
    """A slice that takes all of the batch's axis is made to take it whatever its size."""
    position, shape = in_data(f, node), f.shape(node.inputs[0])
    if len(node.inputs) == 1:
        return node, in_data(
            f, node, axes_of(f, node, 3) or range(len(node.get_ints("starts") or ()))
        )
    axes = axes_of(f, node, 3) or range(f.static_shape(node.inputs[1])[0])
    if position.axis not in (axes := [axis % len(shape) for axis in axes]):
        return node, position
    index = axes.index(position.axis)
    starts, ends = f.integers(node.inputs[1]), f.integers(node.inputs[2])
    steps = f.integers(node.inputs[4]) if node.input(4) else [1] * len(axes)
    if steps[index] != 1 or f.shape(node.outputs[0])[position.axis] != shape[position.axis]:
        raise Pinned("it works along the batch's axis")
    starts[index], ends[index] = 0, TO_THE_END
    return node.with_inputs(
        [node.inputs[0], *map(f.editor.integers, (starts, ends, axes, steps))]
    ), position


def _pad(f: Follower, node: OnnxNode) -> Followed:
    pads = f.integers(node.inputs[1]) if node.input(1) else node.get_ints("pads") or []
    half = len(pads) // 2
    axes = axes_of(f, node, 3) or range(half)
    return node, in_data(
        f, node, [axis for i, axis in enumerate(axes) if pads[i] or pads[half + i]]
    )


def _resize(f: Follower, node: OnnxNode) -> Followed:
    position, rank = in_data(f, node), len(f.shape(node.inputs[0]))
    axes = [axis % rank for axis in node.get_ints("axes") or range(rank)]
    if position.axis not in axes:
        return node, position
    index, has_sizes = axes.index(position.axis), bool(node.input(3))
    is_plain = _keeps_positions(node)
    if is_plain and not has_sizes:
        scales = node.get_floats("scales") or f.integers(node.input(2) or node.input(1))
        if scales[index] == 1:
            return node, position
    if is_plain and has_sizes and node.get_string("keep_aspect_ratio_policy") in ("", "stretch"):
        sizes = f.integers(node.inputs[3])
        if sizes[index] == f.shape(node.inputs[0])[position.axis]:
            return node.with_inputs([*node.inputs[:3], f.sizes(sizes, index)]), position
    raise Pinned("it may resize the batch's axis")


def _keeps_positions(resize: OnnxNode) -> bool:
    """Whether a Resize leaves alone an axis whose size stays."""
    transformation = resize.get_string("coordinate_transformation_mode")
    if transformation == "tf_half_pixel_for_nn":  # Each position moves on by a half.
        rounds_down = resize.get_string("nearest_mode") in ("", "floor", "round_prefer_floor")
        return rounds_down and resize.get_string("mode") in ("", "nearest")
    return transformation != "tf_crop_and_resize"


def _gather(f: Follower, node: OnnxNode) -> Followed:
    data, indices = node.inputs
    along, count = node.get_int("axis", 0) % len(f.shape(data)), len(f.shape(indices))
    if data not in f.positions:
        axis, outer = f.positions[indices]
        return node, Position(along + axis, outer)
    axis, outer = position = in_data(f, node)
    if axis != along:
        return node, Position(axis if axis < along else axis + count - 1, outer)
    # Exporters index a flattened tensor, with indices that stay inside each item.
    shape = f.static_shape(data)
    each = shape[axis] // f.size
    if outer > 1 or each == 1 or not count:
        raise Pinned("it picks items out of the batch")
    if f.size > 1:
        indices = _of_one_item(f, indices, [each])
    apart = f.add("Reshape", [data, f.target([*shape[:axis], 1, each, *shape[axis + 1 :]], axis)])
    return _reshaped(f, node, f.add("Gather", [apart, indices], axis=axis + 1), position)


def _of_one_item(f: Follower, indices: str, stride: list[int]) -> str:
    """The first item's indices. Each later item must have the same, moved on by a stride."""
    shape = f.static_shape(indices)
    if shape[0] % f.size:
        raise Pinned("it picks items out of the batch")
    items = np.reshape(f.integers(indices), (f.size, -1, len(stride)))
    local = items - np.multiply.outer(range(f.size), stride)[:, None]
    if (local != local[0]).any() or local.min() < 0 or local[..., 0].max() >= stride[0]:
        raise Pinned("it picks items out of the batch")
    return f.editor.integers(local[0].reshape(-1, *shape[1:]))


def _gather_elements(f: Follower, node: OnnxNode) -> Followed:
    """Also ScatterElements. Each item has its own data and indices."""
    axis = next(f.positions[name].axis for name in node.inputs if name in f.positions)
    if axis == node.get_int("axis", 0) % len(f.shape(node.inputs[0])):
        raise Pinned("it works along the batch's axis")
    if len({f.shape(name)[axis] for name in node.inputs}) > 1:
        raise Pinned("it takes only a part of the batch")
    return all_at(f, node, dict.fromkeys(range(len(node.inputs)), axis))


def _gather_nd(f: Follower, node: OnnxNode) -> Followed:
    data, indices = node.inputs
    if node.get_int("batch_dims"):
        return all_at(f, node, {0: 0, 1: 0})
    depth, count = f.static_shape(indices)[-1], len(f.shape(indices)) - 1
    if data not in f.positions and f.positions[indices].axis < count:
        return node, f.positions[indices]
    axis, outer = in_data(f, node)
    if axis >= depth:
        return node, Position(axis - depth + count, outer)
    shape = f.static_shape(data)
    if (axis, outer) != (0, 1) or not count or f.editor.opset < 12:
        raise Pinned("it picks items out of the batch")
    # Indices that stay inside each item serve any batch, with `batch_dims`.
    each, repeats = shape[0] // f.size, [f.size] + [1] * (count + 1)
    if f.size > 1:
        indices = _of_one_item(f, indices, [each] + [0] * (depth - 1))
    apart = f.add("Reshape", [data, f.target([1, each, *shape[1:]], 0)])
    repeated = f.add("Expand", [indices, f.sizes(repeats, 0)])
    return _reshaped(f, node, f.add("GatherND", [apart, repeated], batch_dims=1), Position(0))


def _one_hot(f: Follower, node: OnnxNode) -> Followed:
    axis, outer = in_data(f, node)
    added = node.get_int("axis", -1) % len(f.shape(node.outputs[0]))
    return node, Position(axis + (added <= axis), outer)


RULES: dict[str, Callable[[Follower, OnnxNode], Followed]] = {
    "Transpose": _transpose, "Reshape": _reshape, "Flatten": _reshape, "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze, "Expand": _expand, "Tile": _tile, "Concat": _concat, "Slice": _slice,
    "Pad": _pad, "Resize": _resize, "Upsample": _resize, "Gather": _gather, "OneHot": _one_hot,
    "GatherElements": _gather_elements, "ScatterElements": _gather_elements, "GatherND": _gather_nd,
}  # fmt: skip
