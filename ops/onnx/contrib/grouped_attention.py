"""onnxruntime's grouped-query attention and rotary embeddings, as its GenAI builder emits them."""

from __future__ import annotations

from typing import Any

from onnx import TensorProto

from symshape.algebra import Dim, ceildiv, eq, maximum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.attention import attention, merge_heads
from symshape.ops.gather import require_indices
from symshape.ops.onnx.decoding import UNKNOWN, at, dtype_of, microsoft, single
from symshape.ops.operands import (
    divided,
    require_count,
    require_shape,
    with_size,
)

_BFLOAT16 = dtype_of(TensorProto.BFLOAT16)


def _grouped_head_size(op: Context, q: TensorType, packed: bool, heads: int, shared: int) -> Dim:
    """A packed query holds the heads of key and value as well."""
    return divided(op, q.shape[-1], heads + 2 * shared if packed else heads, "heads")


@microsoft("GroupQueryAttention")
def group_query_attention(
    op: Context,
    q: TensorType,
    k: TensorType | None,
    v: TensorType | None,
    past_key: TensorType | None,
    past_value: TensorType | None,
    lengths: TensorType,
    total_length: TensorType,
    *rest: TensorType | None,
    num_heads: int,
    kv_num_heads: int,
    sliding_window_cache: int = 0,
    kv_cache_bit_width: int = 0,
) -> list[TensorType]:
    batch, tokens, _ = op.ranked(q, 3)
    size = _grouped_head_size(op, q, k is None, num_heads, kv_num_heads)
    added = tokens if k is None else op.ranked(k, 3)[1]
    for part in (k, v):
        require_shape(op, part, [batch, added, kv_num_heads * size], "each of key and value")
    shares_keys = past_key is not None and eq(added, 0)
    op.require(eq(added, tokens) | shares_keys, "query and key must have one length")
    require_count(op, lengths, batch, "seqlens_k")
    total = single(op, total_length)
    padded = at(rest, 9) is not None  # With query_seqlens, the total is only an upper bound.
    op.require(total >= 1, "total_sequence_length must be positive")
    key = TensorType([batch, kv_num_heads, total, size], q.dtype)
    result, scores = attention(op, TensorType([batch, num_heads, tokens, size], q.dtype), key, key)
    if (cos := at(rest, 0)) is not None and cos.dims:
        op.require(total <= cos.dims[0], f"the rotary cache has only {cos.dims[0]} positions")
    require_shape(
        op,
        at(rest, 3),
        [None, None, tokens, None if padded else total],
        "the attention bias",
    )
    if past_key is None:
        op.require(padded or eq(total, added), "total_sequence_length must count the tokens")
        return [merge_heads(result), key, key, scores]
    if past_key.dims is None:
        return [merge_heads(result), past_key, past_key, scores]
    held = op.ranked(past_key, 4)[2]
    stored = ceildiv(size, 2) if kv_cache_bit_width == 4 else size
    for past in (past_key, past_value):
        require_shape(op, past, [batch, kv_num_heads, held, stored], "each past")
    # A past that is long enough already is a buffer, which the present shares.
    if not (sliding_window_cache or padded):
        fits = eq(total, held + added) | (total <= held)
        op.require(fits, "total_sequence_length must count past and new tokens, or fit the past")
    present = with_size(past_key, 2, held if sliding_window_cache else maximum(held, total))
    return [merge_heads(result), present, present, scores]


@microsoft("SparseAttention DynamicSparseAttention")
def sparse_attention(
    op: Context,
    q: TensorType,
    k: TensorType | None,
    v: TensorType | None,
    past_key: TensorType | None,
    past_value: TensorType | None,
    *_: Any,
    num_heads: int,
    kv_num_heads: int,
    output_bf16: int = 0,
) -> list[TensorType]:
    size = _grouped_head_size(op, q, k is None, num_heads, kv_num_heads)
    result = with_size(q, -1, num_heads * size).like(_BFLOAT16 if output_bf16 else None)
    return [result, *((past or UNKNOWN).like() for past in (past_key, past_value))]


@microsoft("PagedAttention SparsePagedAttention")
def paged_attention(
    op: Context,
    q: TensorType,
    k: TensorType | None,
    v: TensorType | None,
    key_cache: TensorType,
    value_cache: TensorType | None,
    *_: Any,
    num_heads: int,
    kv_num_heads: int,
    v_head_size: int = 0,
) -> list[TensorType]:
    size = v_head_size or _grouped_head_size(op, q, k is None, num_heads, kv_num_heads)
    return [with_size(q, -1, num_heads * size), key_cache.like(), (value_cache or key_cache).like()]


@microsoft("RotaryEmbedding")
def rotary_embedding(
    op: Context,
    x: TensorType,
    positions: TensorType,
    cos: TensorType,
    sin: TensorType,
    *,
    is_packed_batching: int = 0,
) -> TensorType:
    batch, tokens = op.ranked(x, 3, 4)[0], x.shape[-2]
    if positions.dims is None or cos.dims is None:
        return x.like()
    rows = op.ranked(cos, 2)[0]
    require_shape(op, sin, cos.shape, "sin_cache")
    if positions.rank == 2:
        require_shape(op, positions, [batch, tokens], "position_ids")
        require_indices(op, positions, rows)
        needed = 0 if is_packed_batching else tokens
    else:  # One position, that of the first token.
        needed = single(op, positions) + tokens
    op.require(needed <= rows, f"the cache has only {rows} positions")
    return x.like()


@microsoft("GemmaRotaryEmbedding")
def gemma_rotary_embedding(op: Context, *inputs: TensorType) -> list[TensorType]:
    _, q, _, k, _ = inputs
    return [q.like(), k.like()]


@microsoft("RMSNormRotary")
def normalise_and_rotate(
    op: Context,
    x: TensorType,
    weight: TensorType,
    *_: Any,
    flatten_batch: int = 0,
    output_fp16: int = 0,
) -> list[TensorType]:
    batch, tokens, heads, _stride = op.ranked(x, 4)
    (width,) = op.ranked(weight, 1)
    rows = [1, batch * tokens] if flatten_batch else [batch, tokens]
    result = TensorType([*rows, heads * width], "float16" if output_fp16 else _BFLOAT16)
    return [result, TensorType([batch, tokens, heads, width], "float32")]
