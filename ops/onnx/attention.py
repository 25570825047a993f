"""Attention, its position encodings and its caches."""

from __future__ import annotations

from symshape.algebra import Dim, ShapeError, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.gather import require_rows
from symshape.ops.layers import attention, extend_cache, merge_heads, split_heads
from symshape.ops.onnx.decoding import adapter
from symshape.ops.operands import require_broadcastable, require_shape, with_size
from symshape.ops.values.ranges import value_range


@adapter("Attention")
def attention_(
    op: Context,
    q: TensorType,
    k: TensorType,
    v: TensorType,
    mask: TensorType | None = None,
    past_key: TensorType | None = None,
    past_value: TensorType | None = None,
    lengths: TensorType | None = None,
    *,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
) -> list[TensorType]:
    key = extend_cache(op, past_key, split_heads(op, k, kv_num_heads))
    value = extend_cache(op, past_value, split_heads(op, v, kv_num_heads))
    result, scores = attention(op, split_heads(op, q, q_num_heads), key, value)
    if mask is not None and mask.dims:  # A short mask is padded.
        covered, keys = mask.dims[-1], scores.shape[-1]
        op.require((covered <= keys) | eq(covered, 1), f"the mask is longer than the {keys} keys")
        require_broadcastable(op, with_size(mask, -1, 1), scores.shape)
    require_shape(op, lengths, q.shape[:1], "nonpad_kv_seqlen")
    if lengths is not None and (span := value_range(lengths)):
        fits = (span.low >= 0) & (span.high <= scores.shape[-1])
        op.require_unless_empty(fits, lengths.shape, "nonpad_kv_seqlen must count keys")
    return [merge_heads(result) if q.rank == 3 else result, key, value, scores]


@adapter("FlexAttention", domain="ai.onnx.preview")
def flex_attention(op: Context, q: TensorType, k: TensorType, v: TensorType) -> TensorType:
    return attention(op, q, k, v)[0]


@adapter("RotaryEmbedding")
def rotary_embedding(
    op: Context,
    x: TensorType,
    cos: TensorType,
    sin: TensorType,
    positions: TensorType | None = None,
    *,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> TensorType:
    batch, _, tokens, size = split_heads(op, x, num_heads).shape
    rotated = rotary_embedding_dim or size
    op.require(rotated <= size, f"cannot rotate {rotated} elements of a head of {size}")
    rows: list[Dim | None] = [batch, tokens] if positions is None else [None]
    for cache in (cos, sin):
        require_shape(op, cache, [*rows, rotated // 2], "each cache")
    if cos.dims is not None:
        require_shape(op, sin, cos.shape, "sin_cache")
    if positions is not None and positions.dims is not None and cos.dims is not None:
        require_shape(op, positions, [batch, tokens], "position_ids")
        require_rows(op, positions, cos.shape[0])
    return x.like()


@adapter("TensorScatter")
def tensor_scatter(
    op: Context,
    cache: TensorType,
    update: TensorType,
    starts: TensorType | None = None,
    *,
    axis: int = -2,
) -> TensorType:
    axis = op.axis(axis, cache.rank)
    if axis == 0:
        raise ShapeError("axis 0 is the batch, not the sequence")
    shape = [None if i == axis else size for i, size in enumerate(cache.shape)]
    require_shape(op, update, shape, "the update")
    require_shape(op, starts, cache.shape[:1], "write_indices")
    if update.dims is not None:
        op.require(update.shape[axis] <= cache.shape[axis], "the update is longer than the cache")
    return cache.like()
