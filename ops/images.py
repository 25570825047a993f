"""Rearranging and sampling images of shape (batch, channels, *spatial)."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, eq, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import require_sizes
from symshape.ops.operands import divided, require_shape
from symshape.ops.window import Window, positions


@rule
def depth_to_space(op: Context, tensor: TensorType, block: Dim) -> TensorType:
    """Spread channels over square blocks of pixels."""
    op.require(tensor.rank >= 3 and block >= 1, "this needs an image and a positive block size")
    *batch, channels, height, width = tensor.shape
    depth = divided(op, channels, block * block, "pixels of a block")
    return TensorType([*batch, depth, height * block, width * block], tensor.dtype)


@rule
def space_to_depth(op: Context, tensor: TensorType, block: Dim) -> TensorType:
    """Gather square blocks of pixels into channels."""
    op.require(tensor.rank >= 3, "this needs channels, a height and a width")
    *batch, channels, height, width = tensor.shape
    sizes = [divided(op, size, block, "pixels of a block") for size in (height, width)]
    return TensorType([*batch, channels * block * block, *sizes], tensor.dtype)


@rule
def columns_to_image(
    op: Context, tensor: TensorType, sizes: Sequence[Dim], axes: Sequence[Window]
) -> TensorType:
    """Add up windows, given as (batch, channels * window, positions), into an image."""
    *batch, rows, columns = op.ranked(tensor, 2, 3)
    op.require(len(sizes) == len(axes), "the image and the window must have one rank")
    require_sizes(op, sizes)
    channels = divided(op, rows, prod(window.kernel for window in axes), "pixels of a window")
    count = prod(positions(op, size, window) for size, window in zip(sizes, axes, strict=True))
    op.require(eq(columns, count), f"the image has {count} windows, not {columns}")
    return TensorType([*batch, channels, *sizes], tensor.dtype)


@rule
def grid_sample(op: Context, tensor: TensorType, grid: TensorType) -> TensorType:
    """Read an image at the points of a grid of shape (batch, *sizes, coordinates)."""
    op.require(tensor.rank >= 3, "this needs a batch, channels and a spatial axis")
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
