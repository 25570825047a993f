"""Backward operators: a gradient has the type of what it belongs to."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.aten.decoding import adapter

adapter("""
    _adaptive_avg_pool#d_backward avg_pool#d_backward max_pool#d_with_indices_backward
    adaptive_max_pool#d_backward reflection_pad#d_backward replication_pad#d_backward
    _softmax_backward_data _log_softmax_backward_data
""")(lambda op, gradient, x: x.like())  # fmt: skip
adapter("select_backward slice_backward diagonal_backward")(
    lambda op, gradient, sizes: TensorType(sizes, gradient.dtype)
)
adapter("embedding_dense_backward")(
    lambda op, gradient, indices, rows: TensorType([rows, gradient.shape[-1]], gradient.dtype)
)


def _wanted(tensors: Sequence[TensorType | None], mask: Sequence[bool]) -> list[TensorType | None]:
    """A kernel may or may not give a gradient that was not asked for."""
    pairs = zip(tensors, mask, strict=True)
    return [
        tensor.like() if tensor and asked else TensorType(None, None) for tensor, asked in pairs
    ]


@adapter("convolution_backward")
def convolution_backward(
    op: Context, gradient: TensorType, x: TensorType, weight: TensorType, *, output_mask: Any
) -> list[TensorType | None]:
    return _wanted([x, weight, TensorType(gradient.shape[1:2], gradient.dtype)], output_mask)


@adapter("native_layer_norm_backward")
def layer_norm_backward(
    op: Context, gradient: TensorType, x: TensorType, *, weight: Any, bias: Any, output_mask: Any
) -> list[TensorType | None]:
    return _wanted([x, weight, bias], output_mask)


@adapter("native_group_norm_backward native_batch_norm_backward")
def channel_norm_backward(
    op: Context, gradient: TensorType, x: TensorType, *, weight: Any, output_mask: Any
) -> list[TensorType | None]:
    return _wanted([x, weight, weight], output_mask)
