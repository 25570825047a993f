"""How each operator passes the batch on. None may let one item affect another."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TypeAlias

import numpy as np

from symshape.rewriting.batch.following import Follower, Pinned, Position
from symshape.rewriting.graph import Node
from symshape.rewriting.rules.idle import permutation
from symshape.rewriting.rules.repeats import BROADCASTING
from symshape.rewriting.rules.slices import TO_THE_END

# The node for a free batch, and the position in all of its outputs or in each.
Followed: TypeAlias = tuple[Node, Position | list[Position]]

_POINTWISE = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Dropout
Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not
Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
ThresholdedRelu com.microsoft::Gelu com.microsoft::QuickGelu"""
_ALSO_BROADCASTING = "Pow PRelu Sum Mean BitShift BitwiseAnd BitwiseOr BitwiseXor"
_REDUCTIONS = """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
ReduceMin ReduceProd ReduceSum ReduceSumSquare"""
_ON_IMAGES = """AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace
GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool
MaxPool QLinearConv SpaceToDepth"""
# Operators that work along one axis, or on all from that one on, with its default.
_ON_ONE_AXIS = {"Split": 0, "TopK": -1, "LpNormalization": -1}
_ON_LAST_AXES = {
    "LayerNormalization": -1, "RMSNormalization": -1, "SimplifiedLayerNormalization": -1,
    "Trilu": -2, "com.microsoft::BiasGelu": -1, "com.microsoft::FastGelu": -1,
    "com.microsoft::MatMulNBits": -1,
}  # fmt: skip
# Operators with the batch on axis 0: the inputs that have it, and the outputs that have it.
_LEADING: dict[str, tuple[tuple[int, ...], int]] = {
    **dict.fromkeys(_ON_IMAGES.split(), ((0,), 1)),
    "GridSample": ((0, 1), 1),
    "com.microsoft::Attention": ((0, 3), 1),
    "com.microsoft::SkipLayerNormalization": ((0, 1), 4),
    "com.microsoft::SkipSimplifiedLayerNormalization": ((0, 1), 4),
    "com.microsoft::EmbedLayerNormalization": ((0, 1, 7, 8), 3),
}


def _only(f: Follower, node: Node, indices: Collection[int]) -> None:
    for index, name in enumerate(node.inputs):
        if name in f.positions and index not in indices:
            raise Pinned(f"its input {name!r} cannot differ from item to item")


def _data(f: Follower, node: Node, touched: Iterable[int] = ()) -> Position:
    """The position in the first input, which is on none of the axes that the operator works on."""
    _only(f, node, [0])
    position = f.positions[node.inputs[0]]
    if any(axis % len(f.shape(node.inputs[0])) == position.axis for axis in touched):
        raise Pinned("it works along the batch's axis")
    return position


def _axes(f: Follower, node: Node, index: int) -> list[int]:
    return f.integers(name) if (name := node.input(index)) else node.attribute("axes", [])


def _pointwise(f: Follower, node: Node) -> Followed:
    return node, _data(f, node)


def _quantised(f: Follower, node: Node) -> Followed:
    has_one_scale = all(size == 1 for size in f.shape(node.inputs[1]))
    if node.attribute("block_size"):
        raise Pinned("it has a scale for each block")
    return node, _data(f, node, [] if has_one_scale else [node.attribute("axis", 1)])


def _on_one_axis(f: Follower, node: Node) -> Followed:
    if node.kind == "CumSum":
        return node, _data(f, node, f.integers(node.inputs[1]))
    return node, _data(f, node, [node.attribute("axis", _ON_ONE_AXIS.get(node.kind, -1))])


def _on_last_axes(f: Follower, node: Node) -> Followed:
    rank = len(f.shape(node.inputs[0]))
    first = node.attribute("axis", _ON_LAST_AXES.get(node.kind, 1))
    return node, _data(f, node, range(first % rank, rank))


def _softmax(f: Follower, node: Node) -> Followed:
    return (_on_one_axis if f.editor.opset >= 13 else _on_last_axes)(f, node)


def _leading(f: Follower, node: Node) -> Followed:
    indices, outputs = _LEADING[node.kind]
    _only(f, node, indices)
    if any(node.outputs[outputs:]) or node.attribute("training_mode"):
        raise Pinned("it gives indices, statistics or a cache of the whole batch")
    shapes = [f.shape(name) for index in indices if (name := node.input(index))]
    if len({shape if "Skip" in node.kind else shape[:1] for shape in shapes}) > 1:
        raise Pinned("its inputs do not all begin with the batch")
    return _all_at(f, node, dict.fromkeys(indices, 0))


def _all_at(f: Follower, node: Node, axes: dict[int, int]) -> tuple[Node, Position]:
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
    return node.reading(inputs), Position(next(iter(axes.values())), outer)


def _aligned(f: Follower, node: Node, indices: Collection[int], position: Position) -> Node:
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
    return node.reading(inputs)


def _in_result(f: Follower, node: Node, index: int) -> Position:
    """Where broadcasting puts an operand's batch."""
    axis, outer = f.positions[node.inputs[index]]
    return Position(axis + len(f.shape(node.outputs[0])) - len(f.shape(node.inputs[index])), outer)


def _broadcasting(f: Follower, node: Node) -> Followed:
    indices = range(len(node.inputs))
    position = min(_in_result(f, node, i) for i in indices if node.inputs[i] in f.positions)
    return _aligned(f, node, indices, position), position


def _matmul(f: Follower, node: Node) -> Followed:
    pair = (0, 3 if node.kind == "QLinearMatMul" else 1)
    _only(f, node, pair)
    others = (f.shape(name) for i, name in enumerate(node.inputs) if name and i not in pair)
    left, right = (node.inputs[index] for index in pair)
    if min(len(f.shape(left)), len(f.shape(right))) < 2:
        if node.kind == "MatMul" and len(f.shape(right)) == 1:
            return node, _data(f, node, [-1])
        raise Pinned("it multiplies a vector")
    rank = len(f.shape(node.outputs[0]))
    position = min(_in_result(f, node, i) for i in pair if node.inputs[i] in f.positions)
    if any(
        len(shape) > 1 or (position.axis >= rank - 2 and right in f.positions) for shape in others
    ):
        raise Pinned("it has scales or zero points for each row")
    if position.axis < rank - 2:
        return _aligned(f, node, pair, position), position
    if (right if position.axis == rank - 2 else left) in f.positions:
        raise Pinned("it sums over the batch, or pairs its items")
    return node, position


def _gemm(f: Follower, node: Node) -> Followed:
    _only(f, node, [0, 2])
    rows = node.attribute("transA", 0)
    position = f.positions.get(node.inputs[0])
    if position is None or position.axis != rows:
        raise Pinned("it sums over the batch")
    position = Position(0, position.outer)
    return _aligned(f, node, [2] if node.input(2) else [], position), position


def _einsum(f: Follower, node: Node) -> Followed:
    operands, arrow, result = node.attribute("equation").decode().replace(" ", "").partition("->")
    terms = operands.split(",")
    if not arrow or "." in operands:
        raise Pinned("its equation does not spell out every axis")
    index = next(i for i, name in enumerate(node.inputs) if name in f.positions)
    letter = terms[index][f.positions[node.inputs[index]].axis]
    axes = {i: term.index(letter) for i, term in enumerate(terms) if letter in term}
    _only(f, node, axes)
    if letter not in result or any(term.count(letter) > 1 for term in terms):
        raise Pinned("it sums over the batch")
    if len({f.shape(node.inputs[i])[axis] for i, axis in axes.items()}) > 1:
        raise Pinned("it broadcasts the batch's axis")
    node, position = _all_at(f, node, axes)
    return node, Position(result.index(letter), position.outer)


def _attention(f: Follower, node: Node) -> Followed:
    """ONNX's own. Its mask broadcasts against [batch, heads, queries, keys]."""
    _only(f, node, range(7))
    axes = dict.fromkeys((0, 1, 2, 4, 5, 6), 0)
    mask = f.shape(node.inputs[3]) if node.input(3) else ()
    if len(mask) == 4 and (mask[0] != 1 or node.inputs[3] in f.positions):
        axes[3] = 0
    _only(f, node, axes)
    return _all_at(f, node, axes)


def _rotary(f: Follower, node: Node) -> Followed:
    axes = dict.fromkeys((0, 3) if node.input(3) else (0, 1, 2), 0)
    _only(f, node, axes)
    return _all_at(f, node, axes)


def _recurrent(f: Follower, node: Node) -> Followed:
    axis = 0 if node.attribute("layout") else 1
    axes = {0: axis, 4: 0, 5: axis, 6: axis}
    _only(f, node, axes)
    node, position = _all_at(f, node, axes)
    return node, [position._replace(axis=2 * axis), position, position]


def _reduction(f: Follower, node: Node) -> Followed:
    rank = len(f.shape(node.inputs[0]))
    axes = [node.attribute("axis", 0)] if node.kind.startswith("Arg") else _axes(f, node, 1)
    axes = axes or ([] if node.attribute("noop_with_empty_axes") else [*range(rank)])
    axis, outer = _data(f, node, axes)
    dropped = 0 if node.attribute("keepdims", 1) else sum(other % rank < axis for other in axes)
    return node, Position(axis - dropped, outer)


def _transpose(f: Follower, node: Node) -> Followed:
    axis, outer = _data(f, node)
    order = permutation(f.editor, node)
    if order is None:
        raise Pinned("its order of axes is not known")
    return node, Position(order.index(axis), outer)


def _reshaped(f: Follower, node: Node, data: str, position: Position) -> Followed:
    """A Reshape in a node's place, to the shape that its output had."""
    target = f.target(f.static_shape(node.outputs[0]), position.axis)
    return Node.make("Reshape", [data, target], node.outputs[0], node.proto.name), position


def _reshape(f: Follower, node: Node) -> Followed:
    _data(f, node)
    position = f.after_reshape(node.inputs[0], f.static_shape(node.outputs[0]))
    return _reshaped(f, node, node.inputs[0], position)


def _squeeze(f: Follower, node: Node) -> Followed:
    shape = f.shape(node.inputs[0])
    given = _axes(f, node, 1) or [i for i, n in enumerate(f.static_shape(node.inputs[0])) if n == 1]
    axes = sorted(axis % len(shape) for axis in given)
    axis, outer = _data(f, node, axes)
    position = Position(axis - sum(other < axis for other in axes), outer)
    if not axes:  # Left as it is, it would drop a batch of 1.
        return Node.make("Identity", node.inputs[:1], node.outputs[0]), position
    return f.editor.with_axes(
        "Squeeze", node.inputs[0], axes, node.outputs[0], node.proto.name
    ), position


def _unsqueeze(f: Follower, node: Node) -> Followed:
    axis, outer = _data(f, node)
    rank = len(f.shape(node.outputs[0]))
    added = {other % rank for other in _axes(f, node, 1)}
    return node, Position([i for i in range(rank) if i not in added][axis], outer)


def _expand(f: Follower, node: Node) -> Followed:
    own, position = _data(f, node), _in_result(f, node, 0)
    result = f.static_shape(node.outputs[0])
    if f.shape(node.inputs[0])[own.axis] != result[position.axis]:
        raise Pinned("it repeats the batch")
    result[position.axis] = 1
    return node.reading([node.inputs[0], f.editor.integers(result)]), position


def _tile(f: Follower, node: Node) -> Followed:
    position = _data(f, node)
    if f.integers(node.inputs[1])[position.axis] != 1:
        raise Pinned("it repeats the batch")
    return node, position


def _concat(f: Follower, node: Node) -> Followed:
    rank = len(f.shape(node.outputs[0]))
    positions = [f.positions[name] for name in node.inputs if name in f.positions]
    position = next((p for p in positions if p.axis != node.attribute("axis", 1) % rank), None)
    if position is None:
        raise Pinned("it works along the batch's axis")
    return node.reading([f.brought_to(name, position) for name in node.inputs]), position


def _slice(f: Follower, node: Node) -> Followed:
    """A slice that takes all of the batch's axis is made to take it whatever its size."""
    position, shape = _data(f, node), f.shape(node.inputs[0])
    if len(node.inputs) == 1:
        return node, _data(f, node, _axes(f, node, 3) or range(len(node.attribute("starts"))))
    axes = _axes(f, node, 3) or range(f.static_shape(node.inputs[1])[0])
    if position.axis not in (axes := [axis % len(shape) for axis in axes]):
        return node, position
    index = axes.index(position.axis)
    starts, ends = f.integers(node.inputs[1]), f.integers(node.inputs[2])
    steps = f.integers(node.inputs[4]) if node.input(4) else [1] * len(axes)
    if steps[index] != 1 or f.shape(node.outputs[0])[position.axis] != shape[position.axis]:
        raise Pinned("it works along the batch's axis")
    starts[index], ends[index] = 0, TO_THE_END
    return node.reading(
        [node.inputs[0], *map(f.editor.integers, (starts, ends, axes, steps))]
    ), position


def _pad(f: Follower, node: Node) -> Followed:
    pads = f.integers(node.inputs[1]) if node.input(1) else node.attribute("pads")
    half = len(pads) // 2
    axes = _axes(f, node, 3) or range(half)
    return node, _data(f, node, [axis for i, axis in enumerate(axes) if pads[i] or pads[half + i]])


def _resize(f: Follower, node: Node) -> Followed:
    position, rank = _data(f, node), len(f.shape(node.inputs[0]))
    axes = [axis % rank for axis in node.attribute("axes", range(rank))]
    if position.axis not in axes:
        return node, position
    index, has_sizes = axes.index(position.axis), bool(node.input(3))
    is_plain = node.attribute("coordinate_transformation_mode") != b"tf_crop_and_resize"
    if is_plain and not has_sizes and f.integers(node.input(2) or node.input(1))[index] == 1:
        return node, position
    if is_plain and has_sizes and node.attribute("keep_aspect_ratio_policy") in (None, b"stretch"):
        sizes = f.integers(node.inputs[3])
        if sizes[index] == f.shape(node.inputs[0])[position.axis]:
            return node.reading([*node.inputs[:3], f.sizes(sizes, index)]), position
    raise Pinned("it may resize the batch's axis")


def _gather(f: Follower, node: Node) -> Followed:
    data, indices = node.inputs
    along, count = node.attribute("axis", 0) % len(f.shape(data)), len(f.shape(indices))
    if data not in f.positions:
        axis, outer = f.positions[indices]
        return node, Position(along + axis, outer)
    axis, outer = position = _data(f, node)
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


def _gather_elements(f: Follower, node: Node) -> Followed:
    """Also ScatterElements. Each item has its own data and indices."""
    axis = next(f.positions[name].axis for name in node.inputs if name in f.positions)
    if axis == node.attribute("axis", 0) % len(f.shape(node.inputs[0])):
        raise Pinned("it works along the batch's axis")
    if len({f.shape(name)[axis] for name in node.inputs}) > 1:
        raise Pinned("it takes only a part of the batch")
    return _all_at(f, node, dict.fromkeys(range(len(node.inputs)), axis))


def _gather_nd(f: Follower, node: Node) -> Followed:
    data, indices = node.inputs
    if node.attribute("batch_dims"):
        return _all_at(f, node, {0: 0, 1: 0})
    depth, count = f.static_shape(indices)[-1], len(f.shape(indices)) - 1
    if data not in f.positions and f.positions[indices].axis < count:
        return node, f.positions[indices]
    axis, outer = _data(f, node)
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


def _one_hot(f: Follower, node: Node) -> Followed:
    axis, outer = _data(f, node)
    added = node.attribute("axis", -1) % len(f.shape(node.outputs[0]))
    return node, Position(axis + (added <= axis), outer)


RULES: dict[str, Callable[[Follower, Node], Followed]] = {
    **dict.fromkeys(_POINTWISE.split(), _pointwise),
    **dict.fromkeys([*BROADCASTING, *_ALSO_BROADCASTING.split()], _broadcasting),
    **dict.fromkeys(_REDUCTIONS.split(), _reduction),
    **dict.fromkeys([*_ON_ONE_AXIS, "CumSum"], _on_one_axis),
    **dict.fromkeys(_ON_LAST_AXES, _on_last_axes),
    **dict.fromkeys(_LEADING, _leading),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), _softmax),
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantised),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul"), _matmul),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrent),
    "Gemm": _gemm, "Einsum": _einsum, "Attention": _attention, "RotaryEmbedding": _rotary,
    "Transpose": _transpose, "Reshape": _reshape, "Flatten": _reshape, "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze, "Expand": _expand, "Tile": _tile, "Concat": _concat, "Slice": _slice,
    "Pad": _pad, "Resize": _resize, "Upsample": _resize, "Gather": _gather, "OneHot": _one_hot,
    "GatherElements": _gather_elements, "ScatterElements": _gather_elements, "GatherND": _gather_nd,
}  # fmt: skip
