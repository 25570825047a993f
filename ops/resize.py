"""Resampling to other sizes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from symshape.algebra import Dim, Scalar, eq
from symshape.algebra.expressions.reals import arithmetic, float32, select_real
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import require_sizes
from symshape.ops.values.rounding import round_to_int


def _chosen(op: Context, tensor: TensorType, axes: Sequence[Dim] | None, count: int) -> list[int]:
    chosen = op.axes(range(tensor.rank) if axes is None else axes, tensor.rank)
    op.require(count == len(chosen), f"{count} sizes or scales for {len(chosen)} axes")
    return chosen


@rule
def resize(
    op: Context, tensor: TensorType, sizes: Sequence[Dim], axes: Sequence[Dim] | None = None
) -> TensorType:
    """Give `axes`, by default all, these sizes."""
    require_sizes(op, sizes)
    resized = dict(zip(_chosen(op, tensor, axes, len(sizes)), sizes, strict=True))
    return TensorType([resized.get(i, size) for i, size in enumerate(tensor.shape)], tensor.dtype)


@rule
def rescale(
    op: Context,
    tensor: TensorType,
    scales: Sequence[Scalar],
    axes: Sequence[Dim] | None = None,
    single_precision: bool = True,
) -> TensorType:
    """Multiply sizes by scales and round down. The precision matters: 10 by 0.7 gives 7 or 6."""
    shape = list(tensor.shape)
    for axis, scale in zip(_chosen(op, tensor, axes, len(scales)), scales, strict=True):
        op.require(not isinstance(scale, int | float) or scale > 0, "scales must be positive")
        if scale == 1:
            continue
        size = float32(shape[axis]) if single_precision else shape[axis]
        product = arithmetic("fmul", size, scale)
        shape[axis] = round_to_int(op, "trunc", float32(product) if single_precision else product)
    require_sizes(op, shape)
    return TensorType(shape, tensor.dtype)


@rule
def resize_keeping_aspect(
    op: Context, tensor: TensorType, sizes: Sequence[Dim], axes: Sequence[Dim] | None, within: bool
) -> TensorType:
    """Scale `axes` alike, so that they fit `within` these sizes, or else cover them."""
    chosen = _chosen(op, tensor, axes, len(sizes))
    before = [float32(tensor.shape[axis]) for axis in chosen]
    ratios = []
    for size, axis, old in zip(sizes, chosen, before, strict=True):
        filled = tensor.shape[axis] >= 1
        op.require(filled | eq(size, 0), "no scale fills an empty axis")
        ratio = float32(arithmetic("fdiv", float32(size), old))
        ratios.append(ratio if op.assume(filled) else select_real(filled, ratio, 1.0))
    scale = reduce(lambda a, b: arithmetic("fmin" if within else "fmax", a, b), ratios)
    halves_up = (arithmetic("fadd", float32(arithmetic("fmul", scale, n)), 0.5) for n in before)
    return resize(op, tensor, [round_to_int(op, "floor", size) for size in halves_up], chosen)
