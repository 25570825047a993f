"""Region rules of ONNX's attention operators and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from symshape.engine.ir import TensorType
from symshape.ops.onnx.decoding import (
    Attributes,
    Input,
    at,
    read_int,
)
from symshape.ops.onnx.regions.dialect import microsoft, standard
from symshape.ops.regions import computing, moving
from symshape.ops.regions.reads import (
    Access,
    Intermediate,
    RegionContext,
    Span,
    except_along,
    leading,
)


@standard("RNN GRU LSTM")
def _recurrent(
    op: RegionContext, x: TensorType, *rest: Input, direction: str = "forward", layout: int = 0
) -> list[Access]:
    batch = 0 if layout else 1
    states = [(at(rest, 3), 0), (at(rest, 4), batch), (at(rest, 5), batch)]
    every = computing.recurrent(x, (batch, 0 if layout else 2), 1 - batch, states, direction)
    last = computing.recurrent(x, (batch, batch), None, states)
    return [every, last, last]


def _cached(op: RegionContext, past: Input, new: TensorType) -> Intermediate:
    """The past tokens, if there are any, followed by the new ones."""
    parts = [new] if past is None else [past, new]
    batch, heads, _, size = new.shape
    tokens = sum(part.shape[2] for part in parts)
    return Intermediate([batch, heads, tokens, size], moving.concat(op, parts, 2))


def _attention(
    op: RegionContext,
    parts: Sequence[TensorType],
    heads: Sequence[int],
    pasts: Sequence[Input],
    masks: Sequence[Input],
    is_causal: bool,
) -> list[Access]:
    """The accesses of the result and of the two caches. `parts` are the query, key and value."""
    query, key, value = map(partial(computing.split_heads, op), parts, heads)
    caches = [_cached(op, past, new) for past, new in zip(pasts, (key, value), strict=True)]
    lookahead = caches[0].shape[2] - key.shape[2] if is_causal else None
    result = computing.attention(op, query, caches[0], caches[1], masks, lookahead)
    # Each cache reads only its own past and its new tokens.
    return [
        computing.merge_heads(op, result),
        *(cache.access._replace(unread=[*parts, *pasts, *masks]) for cache in caches),
    ]


@standard("Attention")
def _standard_attention(
    op: RegionContext,
    *inputs: TensorType,
    q_num_heads: int = 0,
    kv_num_heads: int = 0,
    is_causal: int = 0,
) -> list[Access]:
    heads, pasts = [q_num_heads, kv_num_heads, kv_num_heads], [at(inputs, 4), at(inputs, 5)]
    lengths = at(inputs, 6)  # With these, the causal mask is aligned with each item's last key.
    is_aligned = bool(is_causal) and lengths is None
    result, *caches = _attention(op, inputs[:3], heads, pasts, [at(inputs, 3)], is_aligned)
    if lengths is not None:
        own = Intermediate(op.shape, result)
        result = Access([except_along(own, {}), leading(lengths, 0)], positional=[op.rank - 2])
    return [result, *caches]


def _item_mask(op: RegionContext, mask: Input) -> Input:
    """The mask, if it has a row for each item. One that packs several lengths gives None."""
    return mask if mask is not None and mask.shape[:1] == op.shape[:1] else None


@microsoft("MultiHeadAttention")
def _multi_head_attention(
    op: RegionContext, *inputs: TensorType, num_heads: int, unidirectional: int = 0
) -> list[Access]:
    mask, bias, *pasts = (at(inputs, index) for index in range(4, 8))
    if at(inputs, 2) is None or at(inputs, 8) is not None:  # packed inputs, or a shared buffer
        items = [*inputs[:3], _item_mask(op, mask), bias, *pasts] if len(inputs) < 10 else []
        return [computing.itemwise(op, *items)] if items else []
    result, *caches = _attention(op, inputs[:3], [num_heads] * 3, pasts, [bias], False)
    if unidirectional and inputs[0].shape[1] == inputs[1].shape[-2]:
        result = _attention(op, inputs[:3], [num_heads] * 3, pasts, [bias], True)[0]
    own = except_along(Intermediate(op.shape, result), {})
    masks = [leading(rows, 0, *[1] * (rows.rank == 3)) for rows in [_item_mask(op, mask)] if rows]
    return [Access([own, *masks], positional=[1] if unidirectional else []), *caches]


def _self_attention(
    op: RegionContext, x: TensorType, mask: Input, past: Input, bias: Input, attrs: Attributes
) -> list[Access]:
    """Attention with its projections fused in. The cache is (2, batch, heads, tokens, size)."""
    tokens = Span(1, None, 0) if read_int(attrs, "unidirectional") else None
    others = [leading(_item_mask(op, mask), 0), leading(past, None, 0), leading(bias, 0)]
    present = Access([leading(x, 1), leading(past, 0, 1, 2)], [mask, bias], positional=[3])
    return [Access([leading(x, 0, tokens), *others], positional=[1]), present]


microsoft("Attention")(
    lambda op, x, *rest, **attrs: _self_attention(
        op, x, at(rest, 2), at(rest, 3), at(rest, 4), attrs
    )
)
microsoft("QAttention")(
    lambda op, x, *rest, **attrs: _self_attention(op, x, at(rest, 4), at(rest, 7), None, attrs)
)


@microsoft("GroupQueryAttention")
def _group_query_attention(op: RegionContext, *inputs: TensorType, causal: int = 1) -> list[Access]:
    query, key, value, *pasts = (at(inputs, index) for index in range(5))
    seen = Span(1, None, 0) if causal else None
    items = [leading(at(inputs, index), 0) for index in (3, 4, 5, 9, 10)]
    tokens = [leading(query, 0, 1 if key else seen), leading(key, 0, seen), leading(value, 0, seen)]
    fresh = [leading(x, 0) for x in (query, key, value)]
    cache = Access([*fresh, *items], positional=[1, 2, 3])
    return [Access([*tokens, *items], positional=[1]), *[cache] * len(pasts)]


def _rotary(x: TensorType, positions: Input, tables: Sequence[TensorType]) -> Access:
    """Rotates pairs within a head. Without a position for each token, its index is its position."""
    tokens = x.rank - 2
    reads = [except_along(x, {x.rank - 1: None})]
    if positions is None:
        return Access([*reads, *(leading(table, 0, tokens) for table in tables)])
    if positions.rank == 2:
        return Access([*reads, leading(positions, 0, tokens)])
    return Access(reads, positional=[tokens])


standard("RotaryEmbedding")(lambda op, x, cos, sin, ids=None: _rotary(x, ids, [cos, sin]))
microsoft("RotaryEmbedding")(lambda op, x, ids: _rotary(x, ids, []))


@microsoft("EmbedLayerNormalization")
def _embed_layer_norm(op: RegionContext, *inputs: Input) -> list[Access]:
    mask, positions = at(inputs, 7), at(inputs, 8)
    ids = [inputs[0], inputs[1], positions]
    tokens = Access([leading(x, 0, 1) for x in ids], [mask], [] if positions else [1])
    return [tokens, Access([leading(mask, 0)], unread=inputs), tokens]
