"""onnxruntime's attention operators."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, ShapeError, ceildiv, eq, maximum, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.creation import full
from symshape.ops.layers import attention, extend_cache, merge_heads, split_heads
from symshape.ops.matmul import matmul
from symshape.ops.onnx.decoding import UNKNOWN, Input, at, dtype_of, microsoft, single_int
from symshape.ops.onnx.protos import TensorProto
from symshape.ops.operands import (
    divided,
    require_broadcastable,
    require_count,
    require_shape,
    with_size,
)
from symshape.ops.values.ranges import value_range


def _projected(
    op: Context, x: TensorType, weights: TensorType, sizes: Sequence[Dim]
) -> list[TensorType]:
    """Project `x` to the query, key and value. `weights` holds the three matrices side by side."""
    merged = matmul(op, x, TensorType(op.ranked(weights, 2), None))
    if sizes and len(sizes) != 3:
        raise ShapeError(f"qkv_hidden_sizes has {len(sizes)} entries, not 3")
    widths = sizes or [divided(op, merged.shape[-1], 3, "projections")] * 3
    op.same([sum(widths), merged.shape[-1]], "the columns of the weights and the hidden sizes")
    return [with_size(merged, -1, width) for width in widths]


def _require_mask(op: Context, mask: Input, scores: TensorType) -> None:
    """Check a mask, which holds sequence lengths, a flag per key, or a flag per query and key."""
    if mask is None or mask.dims is None:
        return
    batch, _, queries, keys = scores.shape
    if mask.rank == 1:
        size = mask.shape[0]
        forms = eq(size, batch) | eq(size, 2 * batch) | eq(size, 3 * batch + 2)
        op.require(forms, f"a mask of {size} lengths does not fit a batch of {batch}")
    elif mask.rank == 2:
        rows, columns = mask.shape
        blank = eq(columns, 1) & (eq(rows, 1) | eq(rows, batch))
        each_key = eq(rows, batch) & eq(columns, keys)
        op.require(each_key | blank, lambda: f"the mask must be [{batch}, {keys}]")
    elif mask.rank == 3:
        require_shape(op, mask, [batch, queries, keys], "the mask")
    else:  # The mask is a square for the longest sequence, and only a corner of it is read.
        side = op.ranked(mask, 4)[-1]
        require_shape(op, mask, [batch, 1, side, side], "the mask")
        op.require(side >= keys, f"the mask is shorter than the {keys} keys")


def _require_key_padding(op: Context, mask: Input, scores: TensorType) -> None:
    """Check the mask of MultiHeadAttention, which accepts fewer shapes than that of Attention."""
    if mask is None or mask.dims is None:
        return
    batch, _, queries, keys = scores.shape
    size = op.ranked(mask, 1, 2, 3)[0]
    if mask.rank == 1:
        forms = eq(size, batch) | eq(size, 3 * batch + 2)
        op.require(forms, f"a mask of {size} lengths does not fit a batch of {batch}")
    else:
        require_shape(
            op, mask, [batch, keys] if mask.rank == 2 else [batch, queries, keys], "the mask"
        )


def _require_bias(op: Context, bias: Input, scores: TensorType) -> None:
    require_shape(op, bias, [None, None, *scores.shape[2:]], "the attention bias")
    require_broadcastable(op, bias, scores.shape)


@microsoft("Attention DecoderMaskedSelfAttention")
def self_attention(
    op: Context,
    x: TensorType,
    weights: TensorType,
    bias: Input = None,
    mask: Input = None,
    past: Input = None,
    score_bias: Input = None,
    past_length: Input = None,
    *_: Input,
    num_heads: int,
    qkv_hidden_sizes: Sequence[int] = (),
    past_present_share_buffer: int = 0,
) -> list[TensorType]:
    op.ranked(x, 3)
    parts = _projected(op, x, weights, qkv_hidden_sizes)
    query, key, value = (split_heads(op, part, num_heads) for part in parts)
    batch, _heads, tokens, size = key.shape
    require_shape(op, bias, weights.shape[1:], "the bias")
    require_shape(op, past, [2, batch, num_heads, None, size], "the past")
    if past is not None:
        op.require(score_bias is None, "there cannot be both a past and an attention bias")
        op.same([size, value.shape[3]], "with a past, the head sizes of key and value")
    present = extend_cache(op, past, TensorType([2, *key.shape], x.dtype))
    keys = present.shape[3]
    if past_present_share_buffer and past is not None:
        present, keys = past.like(), _cached_length(op, past_length, tokens, past.shape[3])
    result, scores = attention(op, query, with_size(key, 2, keys), with_size(value, 2, keys))
    if not past_present_share_buffer:
        _require_mask(op, mask, scores)
        _require_bias(op, score_bias, scores)
    return [merge_heads(result), present]


def _cached_length(op: Context, past_length: Input, tokens: Dim, capacity: Dim) -> Dim:
    """The number of tokens in a cache after `tokens` more have been written into it in place."""
    if past_length is None:
        return capacity
    before = single_int(op, past_length)
    op.require(
        (before >= 0) & (before + tokens <= capacity), "the cache has no room for the tokens"
    )
    return before + tokens


@microsoft("QAttention")
def quantised_attention(
    op: Context, *inputs: TensorType, num_heads: int, past_present_share_buffer: int = 0
) -> list[TensorType]:
    x, weights, bias = inputs[:3]
    return self_attention(
        op,
        x.like(bias.dtype),
        weights,
        mask=at(inputs, 5),
        past=at(inputs, 8),
        num_heads=num_heads,
        past_present_share_buffer=past_present_share_buffer,
    )


def _unpacked(op: Context, packed: TensorType, count: int, heads: int) -> list[TensorType]:
    """Split an input that packs `count` of the query, key and value into one tensor.

    Its shape is (batch, tokens, heads, count, head size). The last three axes may be merged.
    """
    batch, tokens, *rest = op.ranked(packed, 3, 5)
    if packed.rank == 5:
        require_shape(op, packed, [None, None, heads, count, None], "a packed input")
    size = rest[-1] if packed.rank == 5 else divided(op, rest[0], count * heads, "heads")
    return [TensorType([batch, heads, tokens, size], packed.dtype)] * count


@microsoft("MultiHeadAttention")
def multi_head_attention(
    op: Context,
    q: TensorType,
    k: Input = None,
    v: Input = None,
    bias: Input = None,
    mask: Input = None,
    score_bias: Input = None,
    past_key: Input = None,
    past_value: Input = None,
    past_length: Input = None,
    beams: Input = None,
    *,
    num_heads: int,
) -> list[TensorType]:
    if k is None:
        query, key, value = _unpacked(op, q, 3, num_heads)
    elif v is None:
        query, key, value = split_heads(op, q, num_heads), *_unpacked(op, k, 2, num_heads)
    else:
        query, key, value = (split_heads(op, part, num_heads) for part in (q, k, v))
    batch, _, added, size = key.shape
    # The value's head size may differ from the key's only if the value has rank 3 and has no past.
    value_size = None if past_value is None and (v is None or v.rank == 3) else size
    require_shape(op, key, [None, num_heads, None, None], "the key, split into heads,")
    require_shape(op, value, [None, num_heads, added, value_size], "the value, split into heads,")
    require_shape(op, bias, [num_heads * (2 * size + value.shape[3])], "the bias")
    presents = [extend_cache(op, past_key, key), extend_cache(op, past_value, value)]
    key, value = presents
    if past_length is not None and past_key is not None and past_value is not None:
        require_shape(op, past_value, past_key.shape, "past_value")
        require_shape(op, beams, [None, None, past_key.shape[2]], "cache_indirection")
        if beams is not None and beams.dims is not None:
            op.same([batch, prod(beams.shape[:2])], "the batch and the beams of cache_indirection")
        keys = _cached_length(op, past_length, added, past_key.shape[2])
        presents = [past_key.like(), past_value.like()]
        key, value = with_size(key, 2, keys), with_size(value, 2, keys)
    result, scores = attention(op, query, key, value)
    if past_length is None:
        _require_key_padding(op, mask, scores)
        _require_bias(op, score_bias, scores)
    return [merge_heads(result), *presents, TensorType(scores.shape, None)]


@microsoft("DecoderMaskedMultiHeadAttention")
def decoder_step_attention(op: Context, *inputs: TensorType, num_heads: int) -> list[TensorType]:
    k, v, _, _, past_key, past_value, length = (at(inputs, i) for i in range(1, 8))
    return multi_head_attention(
        op, inputs[0], k, v, None, None, None, past_key, past_value, length, num_heads=num_heads
    )


@microsoft("PackedAttention")
def packed_attention(
    op: Context, x: TensorType, weights: TensorType, *_: Input, qkv_hidden_sizes: Sequence[int] = ()
) -> TensorType:
    return _projected(op, x, weights, qkv_hidden_sizes)[2]


@microsoft("PackedMultiHeadAttention")
def packed_multi_head_attention(
    op: Context, q: TensorType, k: Input, v: Input, *_: Input
) -> TensorType:
    if v is not None:
        return TensorType([q.shape[0], op.ranked(v, 2)[1]], q.dtype)
    tokens, heads, _parts, size = op.ranked(q, 4)
    return TensorType([tokens, heads * size], q.dtype)


@microsoft("RemovePadding")
def remove_padding(op: Context, x: TensorType, lengths: TensorType) -> list[TensorType]:
    batch, tokens, width = op.ranked(x, 3)
    require_shape(op, lengths, [batch], "sequence_token_count")
    packed = TensorType([op.fresh("tokens", 0, batch * tokens), width], x.dtype)
    return [packed, *(TensorType(shape, "int32") for shape in ([batch, tokens], [batch + 1], [1]))]


@microsoft("RestorePadding")
def restore_padding(op: Context, x: TensorType, offsets: TensorType) -> TensorType:
    return TensorType([*op.ranked(offsets, 2), op.ranked(x, 2)[1]], x.dtype)


@microsoft("RelativePositionBias")
def relative_position_bias(
    op: Context, table: TensorType, queries: TensorType, keys: TensorType
) -> TensorType:
    return full(
        op, [1, op.ranked(table, 2)[1], single_int(op, queries), single_int(op, keys)], table.dtype
    )


@microsoft("GatedRelativePositionBias")
def gated_position_bias(op: Context, *inputs: TensorType, num_heads: int) -> TensorType:
    batch, tokens = op.ranked(at(inputs, 6) or inputs[0], 2, 3)[:2]
    return TensorType([batch, num_heads, tokens, tokens], inputs[0].dtype)


# Grouped-query attention, as onnxruntime's GenAI builder emits it


def _grouped_head_size(op: Context, q: TensorType, packed: bool, heads: int, shared: int) -> Dim:
    """The size of a head. A packed query also holds the `shared` heads of the key and the value."""
    return divided(op, q.shape[-1], heads + 2 * shared if packed else heads, "heads")


@microsoft("GroupQueryAttention")
def group_query_attention(
    op: Context,
    q: TensorType,
    k: Input,
    v: Input,
    past_key: Input,
    past_value: Input,
    lengths: TensorType,
    total_length: TensorType,
    *rest: Input,
    num_heads: int,
    kv_num_heads: int,
    sliding_window_cache: int = 0,
    kv_cache_bit_width: int = 0,
) -> list[TensorType]:
    batch, tokens, _ = op.ranked(q, 3)
    op.require((k is None) == (v is None), "key and value must be given together")
    op.require(
        (past_key is None) == (past_value is None), "past_key and past_value must be given together"
    )
    size = _grouped_head_size(op, q, k is None, num_heads, kv_num_heads)
    added = tokens if k is None else op.ranked(k, 3)[1]
    for part in (k, v):
        require_shape(op, part, [batch, added, kv_num_heads * size], "each of key and value")
    shares_keys = past_key is not None and eq(added, 0)
    op.require(eq(added, tokens) | shares_keys, "query and key must have the same length")
    require_count(op, lengths, batch, "seqlens_k")
    total = single_int(op, total_length)
    padded = at(rest, 9) is not None  # With query_seqlens, the total is only an upper bound.
    op.require(total >= 1, "total_sequence_length must be positive")
    key = TensorType([batch, kv_num_heads, total, size], q.dtype)
    result, scores = attention(op, TensorType([batch, num_heads, tokens, size], q.dtype), key, key)
    _require_rotary_caches(op, at(rest, 0), at(rest, 1), total, size)
    require_shape(op, positions := at(rest, 2), [batch, None], "position_ids")
    if positions is not None and positions.dims is not None:
        op.require(positions.shape[1] >= tokens, "position_ids needs a position for each token")
    bias = at(rest, 3)
    require_shape(op, bias, [None, None, tokens, None if padded else total], "the attention bias")
    require_broadcastable(
        op, bias, [batch, num_heads, *(bias.dims[2:] if bias and bias.dims else ())]
    )
    require_shape(op, at(rest, 4), [num_heads], "head_sink")
    op.require(tokens >= 1, "the query needs at least one token")
    if not sliding_window_cache:
        op.require(total >= added, "total_sequence_length is less than the number of new tokens")
    if not padded:
        is_prompt = eq(tokens, total)
        one_by_one = eq(batch, 1) | eq(tokens, 1) | is_prompt
        op.require(one_by_one, "the batch must be 1 when several tokens are added to a past")
        if bounds := value_range(lengths):
            fits = (bounds.low >= 0) & (is_prompt | (bounds.low + 1 >= added))
            op.require_unless_empty(
                fits, [batch], "seqlens_k + 1 must be positive and include the new tokens"
            )
    if past_key is None:
        op.require(
            padded or eq(total, added),
            "without a past, total_sequence_length must equal the number of tokens",
        )
        return [merge_heads(result), key, key, scores]
    if past_key.dims is None:
        return [merge_heads(result), past_key, past_key, scores]
    held = op.ranked(past_key, 4)[2]
    stored = ceildiv(size, 2) if kv_cache_bit_width == 4 else size
    for past in (past_key, past_value):
        require_shape(op, past, [batch, kv_num_heads, held, stored], "each past")
    # A past that already has room for all tokens is a preallocated buffer, and the present cache
    # has the same shape.
    if not (sliding_window_cache or padded):
        fits = eq(total, held + added) | (total <= held)
        op.require(fits, "total_sequence_length must be past plus new tokens, or at most the past")
    present = with_size(past_key, 2, held if sliding_window_cache else maximum(held, total))
    if not sliding_window_cache and (bounds := value_range(lengths)):
        fits = bounds.high < present.shape[2]
        op.require_unless_empty(fits, [batch], "seqlens_k must lie inside the present cache")
    return [merge_heads(result), present, present, scores]


def _require_rotary_caches(op: Context, cos: Input, sin: Input, total: Dim, size: Dim) -> None:
    op.require((cos is None) == (sin is None), "cos_cache and sin_cache must be given together")
    if cos is not None and cos.dims is not None:
        rows, columns = op.ranked(cos, 2)
        require_shape(op, sin, cos.shape, "sin_cache")
        op.require(total <= rows, f"the rotary cache has only {rows} positions")
        op.require(2 * columns <= size, f"cannot rotate {2 * columns} elements of a head of {size}")


@microsoft("SparseAttention DynamicSparseAttention")
def sparse_attention(
    op: Context,
    q: TensorType,
    k: Input,
    v: Input,
    past_key: Input,
    past_value: Input,
    *_: Input,
    num_heads: int,
    kv_num_heads: int,
    output_bf16: int = 0,
) -> list[TensorType]:
    size = _grouped_head_size(op, q, k is None, num_heads, kv_num_heads)
    result = with_size(q, -1, num_heads * size).like(
        dtype_of(TensorProto.BFLOAT16) if output_bf16 else None
    )
    return [result, *((past or UNKNOWN).like() for past in (past_key, past_value))]


@microsoft("PagedAttention SparsePagedAttention")
def paged_attention(
    op: Context,
    q: TensorType,
    k: Input,
    v: Input,
    key_cache: TensorType,
    value_cache: Input,
    *_: Input,
    num_heads: int,
    kv_num_heads: int,
    v_head_size: int = 0,
) -> list[TensorType]:
    size = v_head_size or _grouped_head_size(op, q, k is None, num_heads, kv_num_heads)
    return [with_size(q, -1, num_heads * size), key_cache.like(), (value_cache or key_cache).like()]
