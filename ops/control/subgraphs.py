"""The rules behind a `GraphBuilder`'s branches and loops, and behind a node without a rule."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, ShapeError, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.subgraphs import Closure, Subgraph
from symshape.engine.ir.types import TensorType, Value
from symshape.ops.control import loop as loops
from symshape.ops.control.branch import conditional, truth_of


@rule
def branch(
    op: Context,
    condition: Value,
    outer: Sequence[Value],
    then: Subgraph,
    otherwise: Subgraph,
    captured: Sequence[str],
) -> list[Value]:
    """The outputs of one of two subgraphs. `outer` holds the values that `captured` names."""
    around = dict(zip(captured, outer, strict=True))
    taken = truth_of(op, condition)
    return conditional(op, taken, Closure(then, around), Closure(otherwise, around))


@rule
def loop(
    op: Context,
    trips: Value,
    state: Sequence[Value],
    outer: Sequence[Value],
    body: Subgraph,
    captured: Sequence[str],
) -> list[Value]:
    """The state after some trips through a subgraph, then its other results stacked."""
    closure = Closure(body, dict(zip(captured, outer, strict=True)))
    if len(body.outputs) < len(state):
        raise ShapeError(f"the body gives {len(body.outputs)} values for a state of {len(state)}")
    if isinstance(trips, TensorType):
        op.require(eq(trips.size, 1), "a number of trips has one element")
        (trips,) = op.ints(trips)

    def trip(inside: Context, index: Dim, current: list[Value]) -> loops.Trip:
        results = closure(inside, index, *current)
        return loops.Trip(True, results[: len(state)], results[len(state) :])

    return loops.loop(op, trip, state, trips)
