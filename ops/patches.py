"""Cutting an image into the patches under a sliding window."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import prod
from symshape.engine.context import Context
from symshape.engine.registry import rule
from symshape.engine.types import TensorType
from symshape.ops.window import Window, positions


@rule
def image_to_columns(op: Context, tensor: TensorType, axes: Sequence[Window]) -> TensorType:
    """From (batch, channels, *spatial) to (batch, channels * window, positions)."""
    batch, channels, *spatial = op.ranked(tensor, len(axes) + 2)
    count = prod(positions(op, size, window) for size, window in zip(spatial, axes, strict=True))
    return TensorType([batch, channels * prod(w.kernel for w in axes), count], tensor.dtype)
