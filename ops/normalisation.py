"""Normalisation: the shape stays, and the weights must fit it."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from symshape.algebra import Dim
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.operands import require_broadcastable, require_shape


@rule
def layer_norm(
    op: Context,
    tensor: TensorType,
    axis: Dim = -1,
    weights: Sequence[TensorType | None] = (),
    statistic_dtype: DTypeLike | None = None,
) -> list[TensorType]:
    """Normalise over `axis` and all after it. Gives the result, and the type of each statistic."""
    first = op.axis(axis, tensor.rank)
    for weight in weights:
        require_broadcastable(op, weight, tensor.shape)
    statistic = [*tensor.shape[:first], *[1] * (tensor.rank - first)]
    return [tensor.like(), TensorType(statistic, statistic_dtype)]


@rule
def channel_norm(
    op: Context, tensor: TensorType, weights: Sequence[TensorType | None] = (), axis: int = 1
) -> TensorType:
    """Batch, instance or group normalisation: each weight has one element for each channel."""
    channels = tensor.shape[op.axis(axis, tensor.rank)]
    for weight in weights:
        require_shape(op, weight, [channels], "a weight for each channel")
    return tensor.like()
