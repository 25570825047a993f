"""Shape rules that are more cautious than the engine's own, since a rewrite must hold in a runtime.

They give a fresh variable where onnxruntime differs from the specification, where integer data may
overflow, and where an exact formula would be too long to use. They refuse nothing that onnxruntime
runs, because a branch in which a rule refuses is taken never to run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import frozen

import symshape as ss
from symshape.algebra import Dim, Expr, Int, Real, Var, eq, parts_of, variables_of
from symshape.engine.ir.types import Unknown

ShapeRule: TypeAlias = Callable[..., object]

# How the names of the variables begin that stand for a size after a cast.
ROUNDED, WRAPPED = "rounded", "wrapped"
_INT32_MAX = 2**31 - 1


@frozen
class _Call:
    """One application of a rule. `index` is that of the output in question."""

    op: ss.Context
    inputs: Sequence[ss.TensorType]
    attributes: Mapping[str, Any]
    index: int

    def opened(self, result: ss.TensorType, kept: int = 0) -> ss.TensorType:
        """With fresh variables for all dims but the first `kept`."""
        if result.dims is None:
            return result
        fresh = [self.op.fresh("size") for _ in result.dims[kept:]]
        return ss.TensorType([*result.dims[:kept], *fresh], result.dtype)


def _after(
    caution: Callable[[_Call, ss.TensorType], ss.TensorType],
) -> Callable[[ShapeRule], ShapeRule]:
    """Makes a wrapper that weakens each tensor that a rule gives."""

    def wrap(rule: ShapeRule) -> ShapeRule:
        @functools.wraps(rule)
        def cautious(op: ss.Context, *inputs: ss.TensorType, **attributes: object) -> object:
            found = rule(op, *inputs, **attributes)
            weaker = [
                caution(_Call(op, inputs, attributes, index), x)
                if isinstance(x, ss.TensorType)
                else x
                for index, x in enumerate(found if isinstance(found, list) else [found])
            ]
            return weaker if isinstance(found, list) else weaker[0]

        return cautious

    return wrap


def _is_rounded(value: object) -> bool:
    """Whether an integer comes out of float arithmetic.

    Such formulas grow with each layer, and no proof gets through them. They do not arise where the
    sizes are known to be small enough for floats to be exact.
    """
    return isinstance(value, Expr) and any(isinstance(part, Real) for part in parts_of([value]))


@_after
def _cast(call: _Call, result: ss.TensorType) -> ss.TensorType:
    if result.values is None or result.dtype is None or result.dtype.kind not in "iu":
        return result
    values = []
    for old, new in zip(call.inputs[0].values or (), result.values, strict=True):
        if isinstance(old, Int) and new is not old:
            values.append(call.op.fresh(WRAPPED, None))
        else:
            values.append(call.op.fresh(ROUNDED, None) if _is_rounded(new) else new)
    return ss.TensorType(result.dims, result.dtype, values)


@_after
def _arithmetic(call: _Call, result: ss.TensorType) -> ss.TensorType:
    """Formulas take no account of overflow. Sizes never come near it, but data may: a hash does."""
    variables = (v for element in result.values or () for v in variables_of(element))
    data = (v for v in variables if v.role != "dim" and isinstance(v, Var))
    return result if all(call.op.holds(v >= 0) for v in data) else result.like()


@_after
def _resize(call: _Call, result: ss.TensorType) -> ss.TensorType:
    """onnxruntime ignores the roi, and under an aspect policy the axes that count from the end."""
    given = call.attributes
    keeps_aspect = given.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    is_cropped = given.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if is_cropped or (keeps_aspect and min(given.get("axes") or [0]) < 0):
        return call.opened(result)
    if result.dims is None:
        return result

    def short(size: Dim) -> Dim:
        return call.op.fresh(ROUNDED, int(call.op.holds(size >= 1))) if _is_rounded(size) else size

    return ss.TensorType(map(short, result.dims), result.dtype)


@_after
def _pool(call: _Call, result: ss.TensorType) -> ss.TensorType:
    """onnxruntime applies `ceil_mode` under VALID, and ignores a dilation under SAME."""
    padding = call.attributes.get("auto_pad", "")
    rounds_up = padding == "VALID" and call.attributes.get("ceil_mode")
    is_dilated = "SAME" in padding and max(call.attributes.get("dilations") or [1]) > 1
    return call.opened(result, kept=1) if rounds_up or is_dilated else result


@_after
def _conv_transpose(call: _Call, result: ss.TensorType) -> ss.TensorType:
    """With SAME padding, onnxruntime gives less where the kernel is shorter than the stride."""
    if "SAME" not in call.attributes.get("auto_pad", ""):
        return result
    kernel, strides = call.inputs[1].dims, call.attributes.get("strides") or ()
    pairs = zip((kernel or ())[2:], strides, strict=False)
    is_long = kernel is not None and all(call.op.holds(size >= stride) for size, stride in pairs)
    return result if is_long else call.opened(result, kept=2)


@_after
def _slice(call: _Call, result: ss.TensorType) -> ss.TensorType:
    """Going backward to the largest integer gives nothing, but everything in onnxruntime."""
    if len(call.inputs) < 5 or call.inputs[4] is None:
        return result
    pairs = zip(call.inputs[2].values or (), call.inputs[4].values or (), strict=False)
    far = [end for end, step in pairs if not call.op.holds(step >= 1) and _may_be_huge(end)]
    return result if all(call.op.holds(end < _INT32_MAX) for end in far) else call.opened(result)


def _may_be_huge(end: Dim) -> bool:
    """A size never is, but a constant, an input's element or a choice between two ends may be."""
    if not isinstance(end, Expr):
        return True
    is_chosen = any(part.op == "select" for part in parts_of([end]))
    return is_chosen or any(variable.role == "value" for variable in variables_of(end))


@_after
def _nonzero(call: _Call, result: ss.TensorType) -> ss.TensorType:
    """onnxruntime takes a scalar for a vector."""
    return call.opened(result) if call.inputs[0].dims == () else result


@_after
def _loop(call: _Call, result: ss.TensorType) -> ss.TensorType:
    """Without a trip, onnxruntime makes up the other dims of a scan output."""
    is_carried = call.index < len(call.inputs) - 2
    if is_carried or not result.dims or call.op.holds(result.dims[0] >= 1):
        return result
    return call.opened(result, kept=1)


@_after
def _has_element(call: _Call, result: ss.TensorType) -> ss.TensorType:
    """A value that enters a subgraph may be an optional, though it is not declared as one."""
    return result.like()


def _concat(rule: ShapeRule) -> ShapeRule:
    """onnxruntime lets an empty part have any other dims, so none is taken to agree unproven."""

    @functools.wraps(rule)
    def cautious(op: ss.Context, *parts: ss.TensorType, axis: int) -> object:
        rank = op.same_rank(parts)
        columns = [*zip(*(part.shape for part in parts), strict=True)]
        along = op.axis(axis, rank)
        differ = [
            index != along and not all(n is first or op.holds(eq(n, first)) for n in others)
            for index, (first, *others) in enumerate(columns)
        ]
        if not any(differ) or all(op.holds(size >= 1) for sizes in columns for size in sizes):
            return rule(op, *parts, axis=axis)
        shape = [
            op.fresh("size") if d else sizes[0] for d, sizes in zip(differ, columns, strict=True)
        ]
        shape[along] = sum(columns[along])
        return ss.TensorType(shape, op.same_dtype(parts))

    return cautious


def _laxer(applies: Callable[[_Call], object] = lambda _: True) -> Callable[[ShapeRule], ShapeRule]:
    """Makes a wrapper for an operator of which onnxruntime demands less than the specification.

    Where it `applies` and the rule's demands are not proven, nothing is known of the outputs.
    """

    def wrap(rule: ShapeRule) -> ShapeRule:
        @functools.wraps(rule)
        def cautious(op: ss.Context, *inputs: ss.TensorType, **attributes: object) -> object:
            if applies(_Call(op, inputs, attributes, 0)):
                trial = op.scratch()
                try:
                    rule(trial, *inputs, **attributes)
                except ss.ShapeError:
                    raise Unknown from None
                if trial.learned("constraint"):
                    raise Unknown
            return rule(op, *inputs, **attributes)

        return cautious

    return wrap


def _has_odd_axes(call: _Call) -> bool:
    """Whether it names an axis twice, or an axis of a scalar."""
    x, given = (*call.inputs, None)[:2]
    axes = call.attributes.get("axes") or (given.values if given is not None else None) or ()
    if x is None or x.dims is None:
        return False
    return not x.dims or len({axis % x.rank for axis in axes}) < len(axes)


def _split_to_sequence(rule: ShapeRule) -> ShapeRule:
    """With a scalar split, onnxruntime obeys `keepdims`, which the specification ignores."""

    @functools.wraps(rule)
    def cautious(op: ss.Context, *inputs: ss.TensorType | None, **attributes: object) -> object:
        split = (*inputs, None)[1]
        if split is not None and not split.dims and not attributes.get("keepdims", 1):
            raise Unknown
        return rule(op, *inputs, **attributes)

    return cautious


_REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
_POOLS = (
    "MaxPool", "AveragePool", "LpPool", "com.microsoft::MaxpoolWithMask",
    "com.microsoft::NhwcMaxPool", "com.microsoft::QLinearAveragePool",
    "com.microsoft.nchwc::AveragePool", "com.microsoft.nchwc::MaxPool",
)  # fmt: skip
_LAX = ("DeformConv", "GroupNormalization", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")

# For each operator, what to wrap its rule in.
CAUTIONS: dict[str, Callable[[ShapeRule], ShapeRule]] = {
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("Add", "Sub", "Mul", "Pow", "ReduceSum", "ReduceProd"), _arithmetic),
    **dict.fromkeys(("Resize", "Upsample"), _resize),
    **dict.fromkeys(_POOLS, _pool),
    **dict.fromkeys(
        ("ConvTranspose", "com.microsoft::ConvTransposeWithDynamicPads"), _conv_transpose
    ),
    **dict.fromkeys(_LAX, _laxer()),
    **{f"Reduce{name}": _laxer(_has_odd_axes) for name in _REDUCTIONS},
    **dict.fromkeys(("ArgMax", "ArgMin"), _laxer(_has_odd_axes)),
    "Squeeze": _laxer(lambda call: call.inputs[0].dims and _has_odd_axes(call)),
    "GatherND": _laxer(lambda call: call.attributes.get("batch_dims")),
    "SplitToSequence": _split_to_sequence,
    "Slice": _slice,
    "NonZero": _nonzero,
    "Loop": _loop,
    "OptionalHasElement": _has_element,
    "Concat": _concat,
}
