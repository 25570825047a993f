"""Layers of neural networks: attention, normalisation and recurrence."""

from __future__ import annotations

from collections.abc import Sequence

from numpy.typing import DTypeLike

from symshape.algebra import Dim
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.concat import concat
from symshape.ops.operands import divided, require_broadcastable, require_shape, with_size

# Attention, on tensors of shape (batch, heads, tokens, head size)


def split_heads(op: Context, tensor: TensorType, heads: Dim) -> TensorType:
    """Split (batch, tokens, heads * head size) into heads. A tensor of rank 4 is split already."""
    batch, tokens, *rest = op.ranked(tensor, 3, 4)
    if len(rest) == 2:
        return tensor
    return TensorType([batch, heads, tokens, divided(op, rest[0], heads, "heads")], tensor.dtype)


def merge_heads(tensor: TensorType) -> TensorType:
    """The reverse of `split_heads`."""
    batch, heads, tokens, size = tensor.shape
    return TensorType([batch, tokens, heads * size], tensor.dtype)


def extend_cache(op: Context, past: TensorType | None, new: TensorType) -> TensorType:
    """The past tokens, if there are any, followed by the new ones."""
    if past is None:
        return new.like()
    if past.dims is None:
        return with_size(new, -2, new.shape[-2] + op.unknown_dims(1)[0])
    return concat(op, [new.like(), past.like()], -2)


@rule
def attention(
    op: Context, query: TensorType, key: TensorType, value: TensorType
) -> list[TensorType]:
    """The result and the scores. Several heads of the query may share one of key and value."""
    batch, heads, queries, size = op.ranked(query, 4)
    _, shared_heads, keys, _ = op.ranked(key, 4)
    require_shape(op, key, [batch, None, None, size], "the key, split into heads,")
    require_shape(op, value, [batch, shared_heads, keys, None], "the value, split into heads,")
    if heads != shared_heads:
        divided(op, heads, shared_heads, "groups of heads")
    op.count_flops(2, batch, heads, queries, keys, size + value.shape[3])
    return [with_size(query, 3, value.shape[3]), with_size(query, 3, keys)]


# Normalisation: the result has the shape of the input, and the weights must fit it


@rule
def layer_norm(
    op: Context,
    tensor: TensorType,
    axis: Dim = -1,
    weights: Sequence[TensorType | None] = (),
    statistic_dtype: DTypeLike | None = None,
) -> list[TensorType]:
    """Normalise over `axis` and all after it. Returns the result and the type of its statistics."""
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


# Recurrent layers


@rule
def recurrent(
    op: Context,
    tensor: TensorType,
    gates: int,
    hidden: Dim,
    directions: int = 1,
    states: Sequence[TensorType | None] = (),
    batch_first: bool = False,
) -> list[TensorType]:
    """One layer over (steps, batch, features). Returns the states of all steps and of the last.

    A state is (directions, batch, hidden). With `batch_first`, the batch is the first axis of the
    input, the states and the outputs.
    """
    steps, batch, features = op.ranked(tensor, 3)
    if batch_first:
        steps, batch = batch, steps
        state, every = [batch, directions, hidden], [batch, steps, directions, hidden]
    else:
        state, every = [directions, batch, hidden], [steps, directions, batch, hidden]
    for initial in states:
        require_shape(op, initial, state, "an initial state")
    op.count_flops(2, steps, batch, directions, gates * hidden, features + hidden)
    return [TensorType(every, tensor.dtype), TensorType(state, tensor.dtype)]
