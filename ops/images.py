"""Resizing, rearranging and sampling images of shape (batch, channels, *spatial)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from symshape.algebra import Dim, Scalar, eq, prod
from symshape.algebra.expressions.operators import arithmetic, float32, select_real
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import require_sizes
from symshape.ops.operands import axes_or_all, divided, require_shape
from symshape.ops.values.rounding import round_to_int
from symshape.ops.window import Window, positions

# Resizing


def _chosen(op: Context, tensor: TensorType, axes: Sequence[Dim] | None, count: int) -> list[int]:
    """The axes to resize, which must be as many as the sizes or scales."""
    chosen = axes_or_all(op, tensor, axes)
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
    """Multiply sizes by scales and round down.

    The precision matters: with the float32 nearest to 0.7, a size of 10 becomes 7 in single
    precision, but 6 in double precision.
    """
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
    """Scale `axes` by one factor, to fit inside `sizes` if `within`, or else to cover them."""
    chosen = _chosen(op, tensor, axes, len(sizes))
    before = [float32(tensor.shape[axis]) for axis in chosen]
    ratios = []
    for size, axis, old in zip(sizes, chosen, before, strict=True):
        filled = tensor.shape[axis] >= 1
        op.require(filled | eq(size, 0), "an empty axis can only be resized to 0")
        ratio = float32(arithmetic("fdiv", float32(size), old))
        ratios.append(ratio if op.assume(filled) else select_real(filled, ratio, 1.0))
    scale = reduce(lambda a, b: arithmetic("fmin" if within else "fmax", a, b), ratios)
    halves_up = (arithmetic("fadd", float32(arithmetic("fmul", scale, n)), 0.5) for n in before)
    return resize(op, tensor, [round_to_int(op, "floor", size) for size in halves_up], chosen)


# Rearranging and sampling


@rule
def depth_to_space(op: Context, tensor: TensorType, block: Dim) -> TensorType:
    """Spread channels over square blocks of pixels."""
    op.require(tensor.rank >= 3 and block >= 1, "expected rank 3 or more and a positive block size")
    *batch, channels, height, width = tensor.shape
    depth = divided(op, channels, block * block, "pixels of a block")
    return TensorType([*batch, depth, height * block, width * block], tensor.dtype)


@rule
def space_to_depth(op: Context, tensor: TensorType, block: Dim) -> TensorType:
    """Gather square blocks of pixels into channels."""
    op.require(tensor.rank >= 3, "the input needs channels, a height and a width")
    *batch, channels, height, width = tensor.shape
    sizes = [divided(op, size, block, "pixels of a block") for size in (height, width)]
    return TensorType([*batch, channels * block * block, *sizes], tensor.dtype)


@rule
def columns_to_image(
    op: Context, tensor: TensorType, sizes: Sequence[Dim], axes: Sequence[Window]
) -> TensorType:
    """Add up windows, given as (batch, channels * window, positions), into an image."""
    *batch, rows, columns = op.ranked(tensor, 2, 3)
    op.require(len(sizes) == len(axes), "the image and the window must have the same rank")
    require_sizes(op, sizes)
    channels = divided(op, rows, prod(window.kernel for window in axes), "pixels of a window")
    count = prod(positions(op, size, window) for size, window in zip(sizes, axes, strict=True))
    op.require(eq(columns, count), f"the image has {count} windows, not {columns}")
    return TensorType([*batch, channels, *sizes], tensor.dtype)


@rule
def grid_sample(op: Context, tensor: TensorType, grid: TensorType) -> TensorType:
    """Read an image at the points of a grid of shape (batch, *sizes, coordinates)."""
    op.require(tensor.rank >= 3, "the input needs a batch, channels and a spatial axis")
    batch, channels, *spatial = tensor.shape
    require_shape(op, grid, [batch, *[None] * len(spatial), len(spatial)], "the grid")
    return TensorType([batch, channels, *grid.shape[1:-1]], tensor.dtype)


@rule
def affine_grid(op: Context, matrices: TensorType, shape: Sequence[Dim]) -> TensorType:
    """The grid that samples an image of this shape under affine maps."""
    op.require(len(shape) in (4, 5), "the image must have two or three spatial axes")
    batch, _, *sizes = shape
    require_sizes(op, sizes)
    require_shape(op, matrices, [batch, len(sizes), len(sizes) + 1], "the matrices")
    return TensorType([batch, *sizes, len(sizes)], matrices.dtype)


@rule
def pool_regions(
    op: Context, tensor: TensorType, boxes: TensorType, sizes: Sequence[Dim]
) -> TensorType:
    """Pool each box, a row of `boxes`, to these sizes."""
    require_sizes(op, sizes)
    channels = op.ranked(tensor, len(sizes) + 2)[1]
    count = op.unknown_dims(1)[0] if boxes.dims is None else op.ranked(boxes, 2)[0]
    return TensorType([count, channels, *sizes], tensor.dtype)


@rule
def image_to_columns(op: Context, tensor: TensorType, axes: Sequence[Window]) -> TensorType:
    """From (batch, channels, *spatial) to (batch, channels * window, positions)."""
    batch, channels, *spatial = op.ranked(tensor, len(axes) + 2)
    count = prod(positions(op, size, window) for size, window in zip(spatial, axes, strict=True))
    return TensorType([batch, channels * prod(w.kernel for w in axes), count], tensor.dtype)
