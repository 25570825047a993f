"""Recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.ops.operands import require_shape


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
    """One layer over (steps, batch, features). Gives the states of all steps, and of the last.

    A state is (directions, batch, hidden). With `batch_first`, the batch leads everywhere.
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
