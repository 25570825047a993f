"""Padding, and cropping by negative amounts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from symshape.algebra import Dim, eq, maximum, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import Element, TensorType, is_small


@rule
def pad(
    op: Context,
    tensor: TensorType,
    amounts: Sequence[tuple[Dim, Dim]],
    axes: Sequence[Dim] | None = None,
    copies_edge: bool = False,
    fill: Element | None = None,
    reflects_once: bool = False,
) -> TensorType:
    """Add `(before, after)` to each of `axes`, by default to all.

    Padding that `copies_edge` needs an element to copy, and padding that `reflects_once` is
    shorter than the axis. Given `fill`, elements are followed.
    """
    chosen = op.axes(range(tensor.rank) if axes is None else axes, tensor.rank)
    op.require(len(amounts) == len(chosen), f"{len(amounts)} pairs of pads for {len(chosen)} axes")
    shape = list(tensor.shape)
    for axis, (before, after) in zip(chosen, amounts, strict=True):
        shape[axis] = size = shape[axis] + before + after
        op.require(size >= 0, f"the pads crop more than axis {axis} has")
        if copies_edge:
            op.require((tensor.shape[axis] >= 1) | eq(size, 0), "an empty axis has no edge to copy")
        if reflects_once:
            left = tensor.shape[axis] + minimum(before, 0) + minimum(after, 0)
            fits = (maximum(before, after) < left) | (maximum(before, after) <= 0)
            op.require(fits, f"axis {axis} is too short to reflect that far")
    result = TensorType(shape, tensor.dtype)
    return (
        result
        if fill is None or axes is not None
        else _with_elements(result, tensor, amounts, fill)
    )


def _with_elements(
    result: TensorType, tensor: TensorType, amounts: Sequence[tuple[Dim, Dim]], fill: Element
) -> TensorType:
    grows = all(isinstance(amount, int) and amount >= 0 for pair in amounts for amount in pair)
    if not (tensor.values and amounts and grows and is_small(result.shape)):
        return result
    padded = np.full(cast(tuple[int, ...], result.shape), fill, object)
    inside = (slice(a, a + size) for (a, _), size in zip(amounts, tensor.shape, strict=True))
    padded[tuple(inside)] = tensor.elements
    return TensorType.of(padded, tensor.dtype)
