"""Tensors made from sizes."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, as_dim, maximum
from symshape.engine.ir import Opaque
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType
from symshape.ops import creation
from symshape.ops.aten.adapters.pointwise import as_tensor
from symshape.ops.aten.decoding import (
    INT32,
    INT64,
    Number,
    adapter,
    chosen,
    default_float,
    is_float,
    of_scalar,
    promote,
    result_type,
    to_float,
)
from symshape.ops.broadcast import require_sizes
from symshape.ops.linalg import lower_triangle
from symshape.ops.reduce import reorder
from symshape.ops.values.bounds import between, positions_in


def _filled(op: Context, shape: Sequence[Dim], dtype: DType | None, fill: object) -> TensorType:
    # A float is tracked only in a tensor of one element, where it may be a size that is later
    # rounded.
    wanted = fill is not None and not (is_float(dtype) and any(size != 1 for size in shape))
    known = as_tensor(op, fill, dtype).values if wanted else None
    return creation.full(op, shape, dtype, known[0] if known else None)


def _from_size(fill: int | None) -> Callable[..., TensorType]:
    return lambda op, *, size, dtype=None: _filled(
        op, size, chosen(dtype, default_float.get()), fill
    )


def _from_tensor(fill: int | None) -> Callable[..., TensorType]:
    def make(
        op: Context,
        x: TensorType,
        *,
        size: Sequence[Dim] | None = None,
        fill_value: object = fill,
        dtype: DType | None = None,
    ) -> TensorType:
        return _filled(op, x.shape if size is None else size, chosen(dtype, x.dtype), fill_value)

    return make


adapter("empty empty_strided empty_permuted rand randn normal.float_float")(_from_size(None))
adapter("zeros _efficientzerotensor")(_from_size(0))
adapter("ones")(_from_size(1))
adapter("""
    empty_like rand_like randn_like randint_like full_like new_empty new_empty_strided new_full
    resize as_strided
""")(_from_tensor(None))  # fmt: skip
adapter("zeros_like new_zeros")(_from_tensor(0))
adapter("ones_like new_ones")(_from_tensor(1))
adapter("resize_as")(lambda op, x, other: TensorType(other.dims, x.dtype))


@adapter("randint")
def randint(
    op: Context, *, low: Dim = 0, high: Dim, size: Sequence[Dim], dtype: DType | None
) -> TensorType:
    op.require(low < high, f"there is no integer from {low} up to {high}")
    drawn = creation.full(op, size, chosen(dtype, default_float.get()))
    return TensorType(
        drawn.shape, drawn.dtype, ranges=between(low, high - 1) if dtype in (INT64, INT32) else None
    )


@adapter("randperm")
def randperm(op: Context, length: Dim, *, dtype: DType | None) -> TensorType:
    op.require(length >= 0, "a size cannot be negative")
    return reorder(op, arange(op, end=length, dtype=chosen(dtype, default_float.get())))


@adapter("full")
def full(op: Context, size: Sequence[Dim], fill: object, *, dtype: DType | None) -> TensorType:
    return _filled(op, size, chosen(dtype, of_scalar(fill)), fill)


@adapter("scalar_tensor")
def scalar_tensor(op: Context, value: object, *, dtype: DType | None) -> TensorType:
    return as_tensor(op, value, chosen(dtype, default_float.get()))


@adapter("arange")
def arange(
    op: Context, *, start: Number = 0, end: Number, step: Number = 1, dtype: DType | None
) -> TensorType:
    limits = (start, end, step)
    dtype = chosen(dtype, promote(result_type(limits), INT64))
    if isinstance(start, Opaque) or isinstance(end, Opaque) or isinstance(step, Opaque):
        return TensorType([op.fresh("arange")], dtype)
    # Whole floats give the same length on every device.
    if dtype is not None and dtype.kind in "iu":
        start, end, step = (
            int(x) if isinstance(x, float) and x.is_integer() else x for x in (start, end, step)
        )
        limits = (start, end, step)
    if result_type(limits) != INT64 and dtype is not None and dtype.kind in "iu":
        reason = "the length of an integer range with fractional limits depends on the device"
        return TensorType(op.unknown_dims(1, reason), dtype)
    if result_type(limits) == INT64:
        op.require(
            (as_dim(end) - as_dim(start)) * as_dim(step) >= 0, "the step leads away from the end"
        )
    counted = creation.arange(op, start, end, step, dtype)
    return counted if dtype in ("int32", "int64") else counted.like()


@adapter("linspace logspace")
def linspace(
    op: Context, start: object, end: object, steps: Dim, *, dtype: DType | None = None
) -> TensorType:
    numbers = [limit for limit in (start, end) if not isinstance(limit, TensorType)]
    return creation.full(op, [steps], chosen(dtype, result_type([*numbers, 0.0])))


@adapter("""
    hann_window hamming_window blackman_window bartlett_window kaiser_window fft_fftfreq
""")  # fmt: skip
def vector(op: Context, length: Dim, *, dtype: DType | None) -> TensorType:
    return creation.full(op, [length], chosen(dtype, to_float(INT64)))


adapter("fft_rfftfreq")(lambda op, n, *, dtype: vector(op, n // 2 + 1, dtype=dtype))


@adapter("eye")
def eye(op: Context, n: Dim, m: Dim | None = None, *, dtype: DType | None) -> TensorType:
    return creation.full(op, [n, n if m is None else m], chosen(dtype, default_float.get()))


@adapter("tril_indices")
def tril_indices(
    op: Context, rows: Dim, columns: Dim, offset: Dim, *, dtype: DType | None
) -> TensorType:
    require_sizes(op, [rows, columns])
    pairs = TensorType([2, lower_triangle(rows, columns, offset)], chosen(dtype, INT64))
    return positions_in(maximum(rows, columns), pairs)


@adapter("triu_indices")
def triu_indices(
    op: Context, rows: Dim, columns: Dim, offset: Dim, *, dtype: DType | None
) -> TensorType:
    return tril_indices(op, columns, rows, -offset, dtype=dtype)
