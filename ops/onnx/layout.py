"""Operators that make, rearrange, join, index and filter tensors."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symshape.algebra import Dim, Expr, ShapeError, as_dim, eq, minimum, parts_of, variables_of
from symshape.algebra.expressions.scalars import is_real, where
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import (
    TensorType,
    Unknown,
    Value,
    element_array,
    integers_of,
    is_small,
)
from symshape.ops.broadcast import expand, tile
from symshape.ops.concat import concat, split, split_evenly
from symshape.ops.creation import arange, full, scalar, shape_tensor
from symshape.ops.gather import (
    compress,
    gather,
    gather_elements,
    gather_nd,
    nonzero,
    one_hot,
    scatter_elements,
    scatter_nd,
    unique,
)
from symshape.ops.onnx.caution import Caution, has_irregular_axes, with_unknown_sizes
from symshape.ops.onnx.decoding import (
    INT64,
    Attribute,
    Input,
    Ints,
    adapter,
    ints,
    microsoft,
    read_list,
    single,
)
from symshape.ops.operands import require_shape
from symshape.ops.reshape import as_matrix, reshape, squeeze, transpose, unsqueeze
from symshape.ops.slicing import pad, slice_axes
from symshape.ops.values.arithmetic import convert
from symshape.ops.values.masks import same_elements
from symshape.ops.values.overflow import list_limits_behind
from symshape.ops.values.rounding import round_to_int

_CONSTANT_DTYPES = {"int": "int64", "float": "float32", "string": "object"}


@adapter("Identity MemcpyFromHost MemcpyToHost")
def identity(op: Context, value: Value) -> Value:
    return same_elements(value, value) if isinstance(value, TensorType) else value


@adapter("Constant")
def constant(op: Context, *, outputs: int, opset: int, **attrs: Attribute) -> TensorType:
    if len(attrs) != 1:
        raise ShapeError(f"a Constant needs exactly one value attribute, but has {sorted(attrs)}")
    ((name, value),) = attrs.items()
    if isinstance(value, TensorType):
        return value
    dtype = _CONSTANT_DTYPES[name.removeprefix("value_").removesuffix("s")]
    shape = [len(value)] if isinstance(value, tuple) else []
    return TensorType(shape, dtype) if dtype == "object" else TensorType.of(np.array(value), dtype)


@adapter("ConstantOfShape")
def constant_of_shape(
    op: Context, shape: TensorType, *, value: TensorType | None = None
) -> TensorType:
    value = value or scalar(0.0, "float32")
    return full(op, ints(op, shape), value.dtype, value.values[0] if value.values else None)


@adapter("Range")
@microsoft("Range")
def range_(op: Context, start: TensorType, limit: TensorType, delta: Input = None) -> TensorType:
    delta = delta or scalar(1, start.dtype)
    dtype = op.same_dtype([start, limit, delta])
    first, stop, step = (single(op, end) for end in (start, limit, delta))
    if first is None or stop is None or step is None:
        return TensorType([op.fresh("range")], dtype)
    result = arange(op, first, stop, step, dtype)
    if dtype is not None and dtype.kind == "i":
        list_limits_behind(op, result.shape[0], [first, stop], dtype)
    return result


@adapter("Shape")
def shape_(op: Context, data: TensorType, *, start: int = 0, end: int | None = None) -> TensorType:
    return shape_tensor(op, data, slice(start, end))


@adapter("Size")
def size(op: Context, data: TensorType) -> TensorType:
    return scalar(None if data.dims is None else data.size)


@adapter("Reshape")
def reshape_(op: Context, data: TensorType, shape: Ints, *, allowzero: int = 0) -> TensorType:
    return reshape(op, data, ints(op, shape), copy_zeros=not allowzero, skip_zeros=bool(allowzero))


@adapter("Flatten")
def flatten(op: Context, x: TensorType, *, axis: int = 1) -> TensorType:
    return as_matrix(op, x, axis)


@adapter("Squeeze")
def squeeze_(
    op: Context, data: TensorType, axes: Ints | None = None, *, caution: Caution = Caution.NONE
) -> TensorType:
    chosen = ints(op, axes) or None
    if caution >= Caution.SIZES_AND_CHECKS and data.dims and has_irregular_axes(data, chosen):
        raise Unknown
    return squeeze(op, data, chosen)


@adapter("Unsqueeze")
def unsqueeze_(op: Context, data: TensorType, axes: Ints) -> TensorType:
    return unsqueeze(op, data, ints(op, axes))


@adapter("Transpose")
def transpose_(op: Context, data: TensorType, *, perm: Sequence[int] | None = None) -> TensorType:
    return transpose(op, data, perm)


@adapter("Expand")
def expand_(op: Context, x: TensorType, shape: TensorType) -> TensorType:
    return expand(op, x, ints(op, shape))


@adapter("Tile")
def tile_one_axis(op: Context, x: TensorType, tiles: TensorType, axis: TensorType) -> TensorType:
    """Before opset 6, Tile repeats one axis. `tiles` and `axis` have the dtype of `x`."""
    count, index = single(op, tiles), single(op, axis)
    if count is None or index is None:
        return TensorType(op.unknown_dims(x.rank, "tiles or axis is not known"), x.dtype)
    chosen = op.axis(as_dim(convert(op, index, INT64)), x.rank)
    repeats = as_dim(convert(op, count, INT64))
    return tile(op, x, [repeats if i == chosen else 1 for i in range(x.rank)])


@adapter("Tile", since=6)
def tile_(op: Context, x: TensorType, repeats: TensorType) -> TensorType:
    op.require(eq(repeats.size, x.rank), "there must be one repeat for each axis")
    return tile(op, x, ints(op, repeats))


@adapter("Concat")
def concat_with_default_axis(
    op: Context, *tensors: TensorType, axis: int = 1, caution: Caution = Caution.NONE
) -> TensorType:
    return concat_(op, *tensors, axis=axis, caution=caution)


@adapter("Concat", since=4)
def concat_(
    op: Context, *tensors: TensorType, axis: int, caution: Caution = Caution.NONE
) -> TensorType:
    if caution < Caution.SIZES_AND_CHECKS:
        return concat(op, tensors, axis)
    # onnxruntime does not check the other dims of an empty input.
    axis = op.axis(axis, op.same_rank(tensors))
    columns = [*zip(*(tensor.shape for tensor in tensors), strict=True)]
    unproven = [
        index
        for index, (first, *others) in enumerate(columns)
        if index != axis and not all(n is first or op.holds(eq(n, first)) for n in others)
    ]
    if not unproven or all(op.holds(size >= 1) for sizes in columns for size in sizes):
        return concat(op, tensors, axis)
    shape = [op.fresh("size") if i in unproven else sizes[0] for i, sizes in enumerate(columns)]
    shape[axis] = sum(columns[axis])
    return TensorType(shape, op.same_dtype(tensors))


@adapter("Split")
def split_(
    op: Context,
    x: TensorType,
    sizes: Input = None,
    *,
    outputs: int,
    axis: int = 0,
    num_outputs: int | None = None,
    **attrs: Attribute,
) -> list[TensorType]:
    given = read_list(attrs, "split", int) if sizes is None or sizes.dims == (0,) else sizes
    if not given:
        return split_evenly(op, x, num_outputs or outputs, axis, short_last=bool(num_outputs))
    return split(op, x, ints(op, given), axis)


@adapter("Slice DynamicSlice")
def slice_(
    op: Context,
    data: TensorType,
    starts: Ints,
    ends: Ints,
    axes: Ints | None = None,
    steps: Input = None,
    *,
    caution: Caution = Caution.NONE,
) -> TensorType:
    firsts, lasts = ints(op, starts), ints(op, ends)
    chosen, strides = ints(op, axes) or range(len(firsts)), ints(op, steps) or [1] * len(firsts)
    if not len(firsts) == len(lasts) == len(chosen) == len(strides):
        raise ShapeError("starts, ends, axes and steps must have the same length")
    result = slice_axes(op, data, chosen, [*map(slice, firsts, lasts, strides)], clamp_start=True)
    # A backward slice that ends at INT_MAX is empty, but onnxruntime runs it through index 0.
    ends_and_steps = zip(lasts, strides, strict=True) if caution else ()
    if any(not op.holds(step >= 1) and _may_be_int_max(op, end) for end, step in ends_and_steps):
        return with_unknown_sizes(op, result)
    return result


def _may_be_int_max(op: Context, end: Dim) -> bool:
    """A size is never that large, but a constant, an input's element or a conditional may be."""
    if isinstance(end, Expr):
        is_conditional = any(part.op == "select" for part in parts_of([end]))
        if not is_conditional and all(variable.role != "value" for variable in variables_of(end)):
            return False
    return not op.holds(end < 2**31 - 1)


@adapter("Pad")
def pad_by_paddings(
    op: Context, x: TensorType, *, paddings: Sequence[int], mode: str = "constant"
) -> TensorType:
    return pad_(op, x.like(), paddings, mode=mode)


@adapter("Pad", since=2)
@microsoft("Pad")
def pad_(
    op: Context,
    data: TensorType,
    pads: Ints,
    value: TensorType | float | None = None,
    axes: Input = None,
    *,
    mode: str = "constant",
) -> TensorType:
    amounts = ints(op, pads)
    half, odd = divmod(len(amounts), 2)
    op.require(not odd, "the number of pads must be even")
    fill = None
    if mode == "constant" and data.values is not None and data.dtype == "int64":
        fill = 0 if value is None else single(op, value)
    pairs = list(zip(amounts[:half], amounts[half:], strict=True))
    chosen = ints(op, axes)
    result = pad(op, data, pairs, chosen, mode != "constant", fill, reflects_once=mode == "reflect")
    if mode != "constant":  # Negative pads crop first, and must leave an element to copy.
        for axis, (before, after) in zip(chosen or range(data.rank), pairs, strict=True):
            cropped = op.simplify(minimum(before, 0) + minimum(after, 0))
            if cropped != 0:
                left = data.shape[op.axis(axis, data.rank)] + cropped
                op.require_unless_empty(left >= 1, data.shape, "the pads crop a whole axis")
    return result


@adapter("Gather")
def gather_(op: Context, data: TensorType, indices: TensorType, *, axis: int = 0) -> TensorType:
    return gather(op, data, indices, axis)


@adapter("GatherElements")
def gather_elements_(
    op: Context, data: TensorType, indices: TensorType, *, axis: int = 0
) -> TensorType:
    return gather_elements(op, data, indices, axis)


@adapter("GatherND")
@microsoft("GatherND")
def gather_nd_(
    op: Context,
    data: TensorType,
    indices: TensorType,
    *,
    batch_dims: int = 0,
    caution: Caution = Caution.NONE,
) -> TensorType:
    # onnxruntime also accepts indices whose batch is a multiple of the data's.
    if batch_dims and caution >= Caution.SIZES_AND_CHECKS:
        batches = zip(data.shape[:batch_dims], indices.shape, strict=False)
        if not all(op.holds(eq(a, b)) for a, b in batches):
            raise Unknown
    return gather_nd(op, data, indices, batch_dims)


@adapter("Scatter ScatterElements")
def scatter_elements_(
    op: Context,
    data: TensorType,
    indices: TensorType,
    updates: TensorType,
    *,
    axis: int = 0,
    reduction: str = "none",
) -> TensorType:
    return scatter_elements(op, data, indices, updates, axis, reduction)


@adapter("ScatterND")
def scatter_nd_(
    op: Context,
    data: TensorType,
    indices: TensorType,
    updates: TensorType,
    *,
    reduction: str = "none",
) -> TensorType:
    return scatter_nd(op, data, indices, updates, reduction)


@adapter("OneHot")
def one_hot_(
    op: Context,
    indices: TensorType,
    depth: TensorType,
    values: TensorType,
    *,
    opset: int,
    axis: int = -1,
) -> TensorType:
    """The elements are tracked, because exporters use OneHot to build the repeats of a Tile."""
    given = single(op, depth)
    if given is None:
        classes = op.fresh("depth")
    else:
        classes = as_dim(round_to_int(op, "trunc", given) if is_real(given) else given)
    result = one_hot(op, indices, classes, axis, values.dtype)
    positions = integers_of(indices)
    if not (positions and values.values and len(values.values) == 2 and is_small(result.shape)):
        return result
    # Before opset 11 a negative index sets no element, but onnxruntime counts it from the end.
    if opset < 11 and not all(op.holds(index >= 0) for index in positions):
        return result
    (off, on), count = values.values, op.constant(classes)
    marks = [
        where(eq(index, position) | eq(index, position - count), on, off)
        for index in positions
        for position in range(count)
    ]
    rows = np.array(marks, object).reshape(*element_array(indices).shape, count)
    return TensorType(result.shape, result.dtype, np.moveaxis(rows, -1, axis).ravel().tolist())


@adapter("ReverseSequence")
def reverse_sequence(
    op: Context, x: TensorType, lengths: TensorType, *, batch_axis: int = 1, time_axis: int = 0
) -> TensorType:
    batch_axis, _ = op.axes([batch_axis, time_axis], x.rank)
    require_shape(op, lengths, [x.shape[batch_axis]], "sequence_lens")
    return x.like()


@adapter("Trilu")
@microsoft("Trilu")
def trilu(op: Context, x: TensorType, k: Input = None) -> TensorType:
    op.require(x.rank >= 2, "the input must be a matrix, or a batch of them")
    return x.like()


# Selections whose sizes depend on the data


@adapter("NonZero")
def nonzero_(op: Context, x: TensorType, *, caution: Caution = Caution.NONE) -> TensorType:
    result = nonzero(op, x)
    # onnxruntime treats a scalar as a vector.
    return with_unknown_sizes(op, result) if caution and x.dims == () else result


@adapter("Compress")
def compress_(
    op: Context, x: TensorType, condition: TensorType, *, axis: int | None = None
) -> TensorType:
    return compress(op, x, condition, axis)


@adapter("Unique")
def unique_(op: Context, x: TensorType, *, axis: int | None = None) -> list[TensorType]:
    distinct = unique(op, x, axis)
    each = TensorType([distinct.shape[axis or 0]], "int64")
    if x.dims is None:
        return [distinct, each, TensorType(op.unknown_dims(1), "int64"), each]
    inverse = TensorType([x.size if axis is None else x.shape[axis]], "int64")
    return [distinct, each, inverse, each]


@microsoft("Unique")
def unique_in_order(op: Context, x: TensorType) -> list[TensorType]:
    distinct = unique(op, x)
    return [distinct, x.like("int64"), distinct.like("int64")]
