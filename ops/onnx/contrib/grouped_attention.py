"""onnxruntime's grouped-query attention, as its GenAI builder emits it."""

from __future__ import annotations

from onnx import TensorProto

from symshape.algebra import Dim, ceildiv, eq, maximum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.layers import attention, merge_heads
from symshape.ops.onnx.decoding import UNKNOWN, Input, at, dtype_of, microsoft, single
from symshape.ops.operands import (
    divided,
    require_broadcastable,
    require_count,
    require_shape,
    with_size,
)
from symshape.ops.values.ranges import value_range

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
    op.require((k is None) == (v is None), "key and value come together")
    op.require((past_key is None) == (past_value is None), "past_key and past_value come together")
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
    _require_rotary_caches(op, at(rest, 0), at(rest, 1), total, size)
    require_shape(op, positions := at(rest, 2), [batch, None], "position_ids")
    if positions is not None and positions.dims is not None:
        op.require(positions.shape[1] >= tokens, "position_ids must cover the tokens")
    bias = at(rest, 3)
    require_shape(op, bias, [None, None, tokens, None if padded else total], "the attention bias")
    require_broadcastable(
        op, bias, [batch, num_heads, *(bias.dims[2:] if bias and bias.dims else ())]
    )
    require_shape(op, at(rest, 4), [num_heads], "head_sink")
    op.require(tokens >= 1, "there must be a token to attend from")
    if not sliding_window_cache:
        op.require(total >= added, "total_sequence_length must count the new tokens")
    if not padded:
        is_prompt = eq(tokens, total)
        one_by_one = eq(batch, 1) | eq(tokens, 1) | is_prompt
        op.require(one_by_one, "several new tokens after a past need a batch of 1")
        if span := value_range(lengths):
            fits = (span.low >= 0) & (is_prompt | (span.low + 1 >= added))
            op.require_unless_empty(fits, [batch], "seqlens_k must count the new tokens, less one")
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
    if not sliding_window_cache and (span := value_range(lengths)):
        fits = span.high < present.shape[2]
        op.require_unless_empty(fits, [batch], "seqlens_k must lie inside the present cache")
    return [merge_heads(result), present, present, scores]


def _require_rotary_caches(op: Context, cos: Input, sin: Input, total: Dim, size: Dim) -> None:
    op.require((cos is None) == (sin is None), "cos_cache and sin_cache come together")
    if cos is not None and cos.dims is not None:
        rows, columns = op.ranked(cos, 2)
        require_shape(op, sin, cos.shape, "sin_cache")
        op.require(total <= rows, f"the rotary cache has only {rows} positions")
        op.require(2 * columns <= size, f"cannot rotate {2 * columns} elements of a head of {size}")


@microsoft("SparseAttention DynamicSparseAttention")
def sparse_attention(
    op: Context,
    q: TensorType,
    k: TensorType | None,
    v: TensorType | None,
    past_key: TensorType | None,
    past_value: TensorType | None,
    *_: Input,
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
    *_: Input,
    num_heads: int,
    kv_num_heads: int,
    v_head_size: int = 0,
) -> list[TensorType]:
    size = v_head_size or _grouped_head_size(op, q, k is None, num_heads, kv_num_heads)
    return [with_size(q, -1, num_heads * size), key_cache.like(), (value_cache or key_cache).like()]
