"""Layers that carry a state of fixed size between calls, and beam search and greedy search."""

from __future__ import annotations

from symshape.algebra import Dim, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.creation import full
from symshape.ops.onnx.decoding import UNKNOWN, Input, adapter, at, microsoft, single_int
from symshape.ops.operands import divided, require_count, require_shape, with_size


@adapter("LinearAttention")
@microsoft("LinearAttention")
def linear_attention(
    op: Context,
    query: TensorType,
    key: TensorType,
    value: TensorType,
    past: Input = None,
    *gates: Input,
    q_num_heads: int,
    kv_num_heads: int,
    v_num_heads: int = 0,
    state_window: int = 0,
) -> list[TensorType]:
    batch, tokens, width = op.ranked(query, 3)
    for operand in (key, value, *gates):
        require_shape(op, operand, [batch, tokens, None], "each of key, value and the gates")
    heads = v_num_heads or kv_num_heads
    key_size = divided(op, width, q_num_heads, "heads")
    key_heads = divided(op, key.shape[2], key_size, "elements of a head")
    divided(op, heads, key_heads, "heads of the key")
    value_size = divided(op, value.shape[2], heads, "heads")
    each = [heads, key_size, value_size]
    state = [state_window, batch, *each] if state_window else [batch, *each]
    require_shape(op, past, state, "the past state")
    read_heads = max(q_num_heads, heads)
    op.count_flops(2, batch, tokens, heads + read_heads, key_size, value_size)
    dtype = (past or query).dtype
    return [
        with_size(query, 2, read_heads * value_size),
        TensorType(state, dtype),
        TensorType([batch, tokens, *each], dtype),
    ]


@microsoft("LinearAttentionGate")
def linear_attention_gate(op: Context, decay: TensorType, *rest: Input) -> list[TensorType]:
    if decay.dims:
        for each_head in rest[:2]:
            require_count(op, each_head, decay.dims[-1], "each of dt_bias and decay_scale")
        require_shape(op, at(rest, 2), decay.dims, "b")
    return [decay.like(), decay.like()]


@microsoft("GatedDeltaNet")
def gated_delta_net(op: Context, *inputs: TensorType) -> list[TensorType]:
    query, value, starts, past = inputs[0], at(inputs, 2), at(inputs, 3), at(inputs, 6)
    tokens = query.shape[:-1] if value is None else value.shape[:-2]
    if past is not None:
        state = op.ranked(past, 4)
    else:
        *_, heads, value_size = op.ranked(value or UNKNOWN, 3, 4)
        batch = tokens[0] if starts is None else starts.size - 1
        state = [batch, heads, value_size, query.shape[-1]]
    if value is not None:
        for operand in (query, at(inputs, 1)):
            require_shape(op, operand, [*tokens, None, state[3]], "each of query and key")
    else:
        # The first input packs the query, the key and the value. The query and the key have equally
        # many heads, and that number divides the value's number of heads.
        rest = query.shape[-1] - state[1] * state[2]
        divided(op, state[1], divided(op, rest, 2 * state[3], "elements"), "heads of the query")
    op.count_flops(4, *tokens, *state[1:])
    return [
        TensorType([*tokens, *state[1:3]], query.dtype),
        TensorType(state, "float32"),
        TensorType(None, "float32"),
    ]


def _history(op: Context, weight: TensorType, channels: Dim, dilation: int) -> Dim:
    """The number of earlier positions that a depthwise causal convolution reads."""
    require_shape(op, weight, [channels, 1, None], "the weight")
    kernel = weight.shape[2]
    op.require((kernel >= 1) & (dilation >= 1), "the kernel and dilation must be positive")
    return (kernel - 1) * dilation


@adapter("CausalConvWithState")
@microsoft("CausalConvWithState")
def causal_conv(
    op: Context,
    x: TensorType,
    weight: TensorType,
    bias: Input = None,
    past: Input = None,
    *,
    ndim: int = 1,
    dilation: int = 1,
    channels_last: int = 0,
    input_channels: int = 0,
    state_channels_last: int = -1,
    state_length: int = 0,
    state_window: int = 0,
    state_update_capacity: int = 0,
) -> list[TensorType]:
    if ndim != 1:
        return [x.like(), TensorType(None, x.dtype) if past is None else past.like()]
    if input_channels:
        x = with_size(x, -1, input_channels)
    batch, length, *features = x.shape if channels_last and x.rank >= 3 else _channels_last(op, x)
    channels = prod(features)
    history = _history(op, weight, channels, dilation)
    history = state_length or history
    if state_channels_last < 0:
        state_channels_last = channels_last
    each = [history, *features] if state_channels_last else [channels, history]
    state = [state_window, batch, *each] if state_window else [batch, *each]
    require_shape(op, bias, [channels], "the bias")
    require_shape(op, past, state, "the past state")
    op.count_flops(2, batch, channels, length, weight.shape[2])
    updates = [batch, state_update_capacity, channels]
    return [x.like(), TensorType(state, x.dtype), TensorType(updates, x.dtype)]


def _channels_last(op: Context, x: TensorType) -> tuple[Dim, ...]:
    batch, channels, length = op.ranked(x, 3)
    return batch, length, channels


@microsoft("VarlenCausalConvWithState")
def packed_causal_conv(
    op: Context, *inputs: TensorType, state_update_capacity: int = 0
) -> list[TensorType]:
    x, weight, _, _, past = inputs[:5]
    batch, channels, _ = op.ranked(past, 3)
    require_shape(op, x, [None, channels], "the input")
    require_shape(op, weight, [channels, 1, None], "the weight")
    op.count_flops(2, *x.shape, op.ranked(weight, 3)[2])
    return [x.like(), past.like(), TensorType([batch, state_update_capacity, channels], x.dtype)]


@microsoft("NGramHashMapping")
def hash_ngrams(
    op: Context, ids: TensorType, *_: Input, max_ngram_size: int, n_head_per_ngram: int
) -> list[TensorType]:
    batch, tokens = op.ranked(ids, 2)
    history = max_ngram_size - 1
    hashes = full(op, [batch, tokens, history * n_head_per_ngram], ids.dtype)
    return [hashes, TensorType([batch, history], ids.dtype)]


@microsoft("NGramRepeatBlock")
def block_repeats(op: Context, ids: TensorType, scores: TensorType) -> TensorType:
    if ids.dims is not None:
        require_shape(op, scores, [op.ranked(ids, 2)[0], None], "the scores")
    return scores.like()


@microsoft("BeamSearch WhisperBeamSearch")
def beam_search(op: Context, prompt: TensorType, *inputs: TensorType) -> list[TensorType]:
    length, _, _, returned = inputs[:4]
    found = [op.ranked(prompt, 2, 3)[0], single_int(op, returned)]
    sequences = full(op, [*found, single_int(op, length)], "int32")
    return [sequences, TensorType(found, None), UNKNOWN, UNKNOWN, UNKNOWN]


@microsoft("GreedySearch Sampling")
def greedy_search(
    op: Context, prompt: TensorType, length: TensorType, *_: Input
) -> list[TensorType]:
    return [full(op, [op.ranked(prompt, 2)[0], single_int(op, length)], "int32"), UNKNOWN]
