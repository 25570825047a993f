"""Normalisation and other layers of neural networks."""

from __future__ import annotations

from symshape.engine.context import Context
from symshape.engine.types import TensorType
from symshape.ops.onnx.decoding import adapter, dtype_of


@adapter("LayerNormalization")
def layer_normalization(
    op: Context, x: TensorType, *weights: TensorType, axis: int = -1, stash_type: int = 1
) -> list[TensorType]:
    axis = op.axis(axis, x.rank)
    statistic = TensorType([*x.shape[:axis], *[1] * (x.rank - axis)], dtype_of(stash_type))
    return [x.like(), statistic, statistic]


@adapter("InstanceNormalization")
def instance_normalization(op: Context, x: TensorType, *weights: TensorType) -> TensorType:
    return x.like()
