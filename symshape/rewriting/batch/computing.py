"""How the operators that compute pass the batch on. None may let one item affect another."""

from __future__ import annotations

from collections.abc import Callable

from symshape.rewriting.batch.following import Follower, Pinned, Position
from symshape.rewriting.batch.operands import (
    Followed,
    aligned,
    all_at,
    axes_of,
    in_data,
    in_result,
    only_in,
)
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rules.repeats import BROADCASTING

_POINTWISE = """Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Dropout
Elu Erf Exp Floor Gelu HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not
Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Swish Tan Tanh
ThresholdedRelu com.microsoft::Gelu com.microsoft::QuickGelu Bernoulli RandomNormalLike
RandomUniformLike"""
_ALSO_BROADCASTING = "Pow PRelu Sum Mean BitShift BitwiseAnd BitwiseOr BitwiseXor"
_REDUCTIONS = """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean
ReduceMin ReduceProd ReduceSum ReduceSumSquare"""
_ON_IMAGES = """AveragePool BatchNormalization Conv ConvInteger ConvTranspose DepthToSpace
GlobalAveragePool GlobalLpPool GlobalMaxPool GroupNormalization InstanceNormalization LRN LpPool
MaxPool QLinearConv SpaceToDepth"""
# Operators that work along one axis, or on all from that one on, with its default.
_ON_ONE_AXIS = {"Split": 0, "TopK": -1, "LpNormalization": -1, "Multinomial": -1}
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


def _pointwise(f: Follower, node: OnnxNode) -> Followed:
    return node, in_data(f, node)


def _quantised(f: Follower, node: OnnxNode) -> Followed:
    has_one_scale = all(size == 1 for size in f.shape(node.inputs[1]))
    if node.get_int("block_size"):
        raise Pinned("it has a scale for each block")
    return node, in_data(f, node, [] if has_one_scale else [node.get_int("axis", 1)])


def _on_one_axis(f: Follower, node: OnnxNode) -> Followed:
    if node.kind == "CumSum":
        return node, in_data(f, node, f.integers(node.inputs[1]))
    return node, in_data(f, node, [node.get_int("axis", _ON_ONE_AXIS.get(node.kind, -1))])


def _on_last_axes(f: Follower, node: OnnxNode) -> Followed:
    rank = len(f.shape(node.inputs[0]))
    first = node.get_int("axis", _ON_LAST_AXES.get(node.kind, 1))
    if node.kind.endswith("Normalization"):
        axes = rank - first % rank
        if any(
            size != 1 for name in filter(None, node.inputs[1:]) for size in f.shape(name)[:-axes]
        ):
            raise Pinned("its scale or bias may differ from item to item")
    return node, in_data(f, node, range(first % rank, rank))


def _softmax(f: Follower, node: OnnxNode) -> Followed:
    return (_on_one_axis if f.editor.opset >= 13 else _on_last_axes)(f, node)


def _leading(f: Follower, node: OnnxNode) -> Followed:
    indices, outputs = _LEADING[node.kind]
    if node.kind == "com.microsoft::Attention":
        indices += _attention_extras(f, node)
    only_in(f, node, indices)
    if any(node.outputs[outputs:]) or node.get_int("training_mode"):
        raise Pinned("it gives indices, statistics or a cache of the whole batch")
    shapes = [f.shape(name) for index in indices if (name := node.input(index))]
    if len({shape if "Skip" in node.kind else shape[:1] for shape in shapes}) > 1:
        raise Pinned("its inputs do not all begin with the batch")
    return all_at(f, node, dict.fromkeys(indices, 0))


def _attention_extras(f: Follower, node: OnnxNode) -> tuple[int, ...]:
    """The index of the bias of onnxruntime's Attention, unless one row of it serves all items."""
    if node.input(4):
        raise Pinned("it reads a cache of the whole batch")
    bias = node.input(5)
    return (5,) if bias and (bias in f.positions or f.shape(bias)[0] != 1) else ()


def _broadcasting(f: Follower, node: OnnxNode) -> Followed:
    if node.kind == "PRelu" and node.inputs[0] not in f.positions:
        raise Pinned("its slope has the batch, and its data do not")
    indices = range(len(node.inputs))
    position = min(in_result(f, node, i) for i in indices if node.inputs[i] in f.positions)
    return aligned(f, node, indices, position), position


def _matmul(f: Follower, node: OnnxNode) -> Followed:
    pair = (0, 3 if node.kind == "QLinearMatMul" else 1)
    only_in(f, node, pair)
    left, right = (node.inputs[index] for index in pair)
    if min(len(f.shape(left)), len(f.shape(right))) < 2:
        if node.kind == "MatMul" and len(f.shape(right)) == 1:
            return node, in_data(f, node, [-1])
        raise Pinned("it multiplies a vector")
    rank = len(f.shape(node.outputs[0]))
    position = min(in_result(f, node, i) for i in pair if node.inputs[i] in f.positions)
    # Scales and zero points may only vary along the columns of a right operand that stays the same.
    columns = () if right in f.positions else (3,) if node.kind == "MatMulInteger" else (4, 5)
    for index, name in enumerate(node.inputs):
        if (
            name
            and index not in pair
            and any(size != 1 for size in f.shape(name)[: -1 if index in columns else None])
        ):
            raise Pinned(f"{name!r} varies from row to row")
    if position.axis < rank - 2:
        return aligned(f, node, pair, position), position
    if (right if position.axis == rank - 2 else left) in f.positions:
        raise Pinned("it sums over the batch, or pairs its items")
    return node, position


def _gemm(f: Follower, node: OnnxNode) -> Followed:
    only_in(f, node, [0, 2])
    position = f.positions.get(node.inputs[0])
    last = len(f.shape(node.inputs[0])) - 1  # Since opset 29, the rank need not be 2.
    summed = last - 1 if node.get_int("transA") and last else last
    if position is None or position.axis == summed:
        raise Pinned("it sums over the batch")
    position = Position(min(position.axis, last - 1), position.outer)
    return aligned(f, node, [2] if node.input(2) else [], position), position


def _einsum(f: Follower, node: OnnxNode) -> Followed:
    operands, arrow, result = node.get_string("equation").replace(" ", "").partition("->")
    terms = operands.split(",")
    if not arrow or "." in operands:
        raise Pinned("its equation does not name every axis")
    index = next(i for i, name in enumerate(node.inputs) if name in f.positions)
    letter = terms[index][f.positions[node.inputs[index]].axis]
    axes = {i: term.index(letter) for i, term in enumerate(terms) if letter in term}
    only_in(f, node, axes)
    if letter not in result or any(term.count(letter) > 1 for term in terms):
        raise Pinned("it sums over the batch")
    if len({f.shape(node.inputs[i])[axis] for i, axis in axes.items()}) > 1:
        raise Pinned("it broadcasts the batch's axis")
    node, position = all_at(f, node, axes)
    return node, Position(result.index(letter), position.outer)


def _attention(f: Follower, node: OnnxNode) -> Followed:
    """ONNX's own. Its mask broadcasts against [batch, heads, queries, keys]."""
    only_in(f, node, range(7))
    axes = dict.fromkeys((0, 1, 2, 4, 5, 6), 0)
    mask = f.shape(node.inputs[3]) if node.input(3) else ()
    if len(mask) == 4 and (mask[0] != 1 or node.inputs[3] in f.positions):
        axes[3] = 0
    only_in(f, node, axes)
    return all_at(f, node, axes)


def _rotary(f: Follower, node: OnnxNode) -> Followed:
    axes = dict.fromkeys((0, 3) if node.input(3) else (0, 1, 2), 0)
    only_in(f, node, axes)
    return all_at(f, node, axes)


def _recurrent(f: Follower, node: OnnxNode) -> Followed:
    axis = 0 if node.get_int("layout") else 1
    axes = {0: axis, 4: 0, 5: axis, 6: axis}
    only_in(f, node, axes)
    node, position = all_at(f, node, axes)
    return node, [position._replace(axis=2 * axis), position, position]


def _reduction(f: Follower, node: OnnxNode) -> Followed:
    rank = len(f.shape(node.inputs[0]))
    axes = [node.get_int("axis", 0)] if node.kind.startswith("Arg") else axes_of(f, node, 1)
    axes = axes or ([] if node.get_int("noop_with_empty_axes") else [*range(rank)])
    axis, outer = in_data(f, node, axes)
    dropped = 0 if node.get_int("keepdims", 1) else sum(other % rank < axis for other in axes)
    return node, Position(axis - dropped, outer)


RULES: dict[str, Callable[[Follower, OnnxNode], Followed]] = {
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
}  # fmt: skip
