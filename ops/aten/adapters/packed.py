"""Packed sequences, which hold the steps of a batch of unequal lengths in one axis."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

from symshape.algebra import Dim, ShapeError, implies, select, total
from symshape.engine.ir import Context, TensorType
from symshape.engine.ir.types import ValueRange, integers_of
from symshape.ops.aten.adapters.layers import count_layers
from symshape.ops.aten.decoding import Tensors, adapter
from symshape.ops.operands import require_shape, with_size


@adapter("_pack_padded_sequence")
def pack(op: Context, x: TensorType, lengths: TensorType, batch_first: bool) -> Tensors:
    """The steps of all sequences in one axis, and for each step the number that reach it."""
    if x.rank < 2:
        raise ShapeError(f"a padded batch has at least 2 axes, not {x.rank}")
    length, batch = x.shape[1::-1] if batch_first else x.shape[:2]
    require_shape(op, lengths, [batch], "the lengths")
    for size in x.shape:
        op.require(size >= 1, "an empty tensor cannot be packed")
    if known := integers_of(lengths):
        for longer, shorter in pairwise([length, *known, 1]):
            op.require(longer >= shorter, "the lengths must be sorted, positive and fit the input")
        steps, count = known[0], total(known)
    else:
        steps, count = op.fresh("steps", 1, length), op.fresh("packed", batch, batch * length)
    sizes = ValueRange(op.fresh("last_batch", 1, batch), batch, frozenset({-1}))
    return [
        TensorType([count, *x.shape[2:]], x.dtype),
        TensorType([steps], "int64", None, (sizes,)),
    ]


@adapter("_pad_packed_sequence")
def unpack(
    op: Context, data: TensorType, batch_sizes: TensorType, batch_first: bool, *, total_length: Dim
) -> Tensors:
    """The padded batch and its lengths. The first of the batch sizes is the largest."""
    (steps,) = op.ranked(batch_sizes, 1)
    if known := integers_of(batch_sizes):
        batch = known[0]
    elif batch_sizes.ranges and batch_sizes.ranges[0].attained:
        batch = batch_sizes.ranges[0].high
    else:
        batch = op.fresh("batch", 1, data.shape[0])
    op.require(implies(total_length > 0, total_length >= steps), "a sequence is too long")
    length = select(total_length > 0, total_length, steps)
    leading = [batch, length] if batch_first else [length, batch]
    return [TensorType([*leading, *data.shape[1:]], data.dtype), TensorType([batch], "int64")]


def _recurrent_layers(gates: int) -> Callable[..., Tensors]:
    def apply(
        op: Context,
        data: TensorType,
        batch_sizes: TensorType,
        hx: TensorType | Tensors,
        *,
        num_layers: int,
        bidirectional: bool,
    ) -> Tensors:
        """The work is that of one sequence which has the steps of all."""
        states, directions = [hx] if isinstance(hx, TensorType) else hx, 2 if bidirectional else 1
        steps, features = op.ranked(data, 2)
        for state in states:
            require_shape(op, state, [num_layers * directions, None, None], "an initial state")
        features = count_layers(op, steps, features, gates, states, num_layers, directions)
        return [with_size(data, 1, features), *(state.like() for state in states)]

    return apply


adapter("rnn_relu.data rnn_tanh.data")(_recurrent_layers(1))
adapter("gru.data")(_recurrent_layers(3))
adapter("lstm.data")(_recurrent_layers(4))
