"""Functions that create arrays. They are reached through `like=` or the array namespace."""

from __future__ import annotations

from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra.expressions.scalars import as_number
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops import creation
from symshape.ops.broadcast import broadcast_shapes, broadcast_together, open_grid, pad_with_ones
from symshape.ops.conversions import as_tensor, promote
from symshape.ops.elementwise import cast
from symshape.ops.numpy.decoding import (
    Array,
    Integer,
    Integers,
    NumpyFunction,
    Operand,
    adapter,
    adapter_table,
    elementwise_dtype,
    numpy_functions,
)
from symshape.ops.numpy.layout import broadcast_to, moveaxis
from symshape.ops.numpy.ufuncs import require_fits
from symshape.ops.reshape import with_shape
from symshape.symbols.numpy_dispatch import TUPLE, VIEW


@adapter()
def full(
    op: Context,
    shape: Integers,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: object = None,
) -> TensorType:
    fill = as_tensor(op, fill_value)
    if dtype is not None:
        require_fits(op, fill_value, np.dtype(dtype))
        fill = cast(op, fill, dtype)
    return broadcast_to(op, fill, shape)


@adapter()
def full_like(
    op: Context,
    a: Array,
    fill_value: Operand,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Integers | None = None,
    *,
    device: object = None,
) -> TensorType:
    sizes, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    return TensorType(sizes, None) if dtype is None else full(op, sizes, fill_value, dtype)


@adapter_table({"zeros": 0, "ones": 1, "empty": None})
def _filled(
    fill: int | None,
    op: Context,
    shape: Integers,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: object = None,
) -> TensorType:
    return full(op, shape, creation.scalar(fill), np.dtype(dtype))


@adapter_table({"zeros_like": 0, "ones_like": 1, "empty_like": None})
def _filled_like(
    fill: int | None,
    op: Context,
    a: Array,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: Integers | None = None,
    *,
    device: object = None,
) -> TensorType:
    return full_like(op, a, creation.scalar(fill), dtype, shape=shape)


@adapter("array")
@adapter("asarray", "asanyarray", "from_dlpack", tags=(VIEW,))
def asarray(
    op: Context,
    a: Array,
    dtype: DTypeLike | None = None,
    order: str | None = None,
    *,
    device: object = None,
    copy: bool | None = None,
    ndmin: int = 0,
) -> TensorType:
    if ndmin and a.rank < ndmin:
        a = with_shape(a, pad_with_ones(op, a.shape, ndmin))
    return a if dtype is None else cast(op, a, dtype)


@adapter(tags=(VIEW,))
def ascontiguousarray(op: Context, a: Array, dtype: DTypeLike | None = None) -> TensorType:
    return asarray(op, a, dtype, ndmin=1)


@adapter()
def arange(
    op: Context,
    start: Array | None = None,
    stop: Array | None = None,
    step: Array | None = None,
    dtype: DTypeLike | None = None,
    *,
    device: object = None,
) -> TensorType:
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange needs a stop value")
    bounds = [start or creation.scalar(0), stop, step or creation.scalar(1)]
    if any(bound.rank for bound in bounds):
        raise TypeError("the bounds and the step of arange must be scalars")
    own = promote([np.intp, *bounds])
    first, last, stride = (as_number(op.ints(bound)[0]) for bound in bounds)
    return cast(op, creation.arange(op, first, last, stride, own), own if dtype is None else dtype)


@adapter()
def linspace(
    op: Context,
    start: Operand,
    stop: Operand,
    num: Integer = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike | None = None,
    axis: Integer = 0,
    *,
    device: object = None,
) -> list[TensorType]:
    ends = broadcast_shapes(op, as_tensor(op, start).shape, as_tensor(op, stop).shape)
    exact = elementwise_dtype(partial(np.linspace, num=2), start, stop, sizes=[1])
    points = creation.full(op, [num, *ends], exact if dtype is None else dtype)
    samples = moveaxis(op, points, [0], [axis])
    return [samples, TensorType(ends, exact)] if retstep else [samples]


@adapter_table(numpy_functions("logspace geomspace"))
def _spaced(
    function: NumpyFunction,
    op: Context,
    start: Operand,
    stop: Operand,
    num: Integer = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    axis: Integer = 0,
    **base: object,
) -> TensorType:
    if any(isinstance(option, TensorType) for option in base.values()):
        raise TypeError("on symbolic tensors, the base of numpy.logspace must be a scalar")
    (points,) = linspace(op, start, stop, num, axis=axis)
    result = elementwise_dtype(partial(function, num=2, dtype=dtype), start, stop, sizes=[1])
    return TensorType(points.shape, result)


@adapter("eye", "tri")
def eye(
    op: Context,
    N: Integer,
    M: Integer | None = None,
    k: Integer = 0,
    dtype: DTypeLike | None = None,
    order: str = "C",
    *,
    device: object = None,
) -> TensorType:
    return creation.full(op, [N, N if M is None else M], np.dtype(dtype))


@adapter()
def identity(op: Context, n: Integer, dtype: DTypeLike | None = None) -> TensorType:
    return eye(op, n, dtype=dtype)


@adapter(tags=(TUPLE,))
def meshgrid(
    op: Context, *xi: object, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> list[TensorType]:
    grids = open_grid([as_tensor(op, coordinates) for coordinates in xi], indexing)
    return grids if sparse else broadcast_together(op, grids)
