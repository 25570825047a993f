"""Shape rules that are more cautious than the engine's own, since a rewrite must hold in a runtime.

They give a fresh variable where onnxruntime differs from the specification, where integer data may
overflow, and where an exact formula would be too long to use. They refuse nothing that onnxruntime
runs, because a branch in which a rule refuses is taken never to run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import symshape as ss
from symshape.algebra import Dim, Expr, Int, Real, Var, eq, parts_of, variables_of
from symshape.engine.ir.types import Unknown
from symshape.frontends.onnx.disputes import DISPUTED, RuleCall, ShapeRule, weakening

# How the names of the variables begin that stand for a size after a cast.
ROUNDED, WRAPPED = "rounded", "wrapped"


def _is_rounded(value: object) -> bool:
    """Whether an integer comes out of float arithmetic.

    Such formulas grow with each layer, and no proof gets through them. They do not arise where the
    sizes are known to be small enough for floats to be exact.
    """
    return isinstance(value, Expr) and any(isinstance(part, Real) for part in parts_of([value]))


@weakening
def _cast(call: RuleCall, result: ss.TensorType) -> ss.TensorType:
    if result.values is None or result.dtype is None or result.dtype.kind not in "iu":
        return result
    values = []
    for old, new in zip(call.inputs[0].values or (), result.values, strict=True):
        if isinstance(old, Int) and new is not old:
            values.append(call.op.fresh(WRAPPED, None))
        else:
            values.append(call.op.fresh(ROUNDED, None) if _is_rounded(new) else new)
    return ss.TensorType(result.dims, result.dtype, values)


@weakening
def _arithmetic(call: RuleCall, result: ss.TensorType) -> ss.TensorType:
    """Formulas take no account of overflow. Sizes never come near it, but data may: a hash does."""
    variables = (v for element in result.values or () for v in variables_of(element))
    data = (v for v in variables if v.role != "dim" and isinstance(v, Var))
    return result if all(call.op.holds(v >= 0) for v in data) else result.like()


@weakening
def _resize(call: RuleCall, result: ss.TensorType) -> ss.TensorType:
    if result.dims is None:
        return result

    def short(size: Dim) -> Dim:
        return call.op.fresh(ROUNDED, int(call.op.holds(size >= 1))) if _is_rounded(size) else size

    return ss.TensorType(map(short, result.dims), result.dtype)


@weakening
def _loop(call: RuleCall, result: ss.TensorType) -> ss.TensorType:
    """Without a trip, onnxruntime makes up the other dims of a scan output."""
    is_carried = call.index < len(call.inputs) - 2
    if is_carried or not result.dims or call.op.holds(result.dims[0] >= 1):
        return result
    return call.opened(result, kept=1)


@weakening
def _has_element(call: RuleCall, result: ss.TensorType) -> ss.TensorType:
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


def _laxer(
    applies: Callable[[RuleCall], object] = lambda _: True,
) -> Callable[[ShapeRule], ShapeRule]:
    """Makes a wrapper for an operator of which onnxruntime demands less than the specification.

    Where it `applies` and the rule's demands are not proven, nothing is known of the outputs.
    """

    def wrap(rule: ShapeRule) -> ShapeRule:
        @functools.wraps(rule)
        def cautious(op: ss.Context, *inputs: ss.TensorType, **attributes: object) -> object:
            if applies(RuleCall(op, inputs, attributes, 0)):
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


def _has_odd_axes(call: RuleCall) -> bool:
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
_LAX = ("DeformConv", "GroupNormalization", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")

# For each operator, what to wrap its rule in.
CAUTIONS: dict[str, Callable[[ShapeRule], ShapeRule]] = {
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("Add", "Sub", "Mul", "Pow", "ReduceSum", "ReduceProd"), _arithmetic),
    **DISPUTED,
    **dict.fromkeys(("Resize", "Upsample"), lambda rule: _resize(DISPUTED["Resize"](rule))),
    **dict.fromkeys(_LAX, _laxer()),
    **{f"Reduce{name}": _laxer(_has_odd_axes) for name in _REDUCTIONS},
    **dict.fromkeys(("ArgMax", "ArgMin"), _laxer(_has_odd_axes)),
    "Squeeze": _laxer(lambda call: call.inputs[0].dims and _has_odd_axes(call)),
    "GatherND": _laxer(lambda call: call.attributes.get("batch_dims")),
    "SplitToSequence": _split_to_sequence,
    "Loop": _loop,
    "OptionalHasElement": _has_element,
    "Concat": _concat,
}
