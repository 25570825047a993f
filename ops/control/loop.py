"""Inferring a loop: from a summary of all its trips, or by unrolling it where that tells more."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

from symshape.algebra import (
    Dim,
    LimitError,
    ShapeError,
    Truth,
    all_of,
    as_dim,
    eq,
    variables_of,
)
from symshape.engine.ir import MalformedError, Subgraph, as_tensor_type, is_on_inputs
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.subgraphs import Closure
from symshape.engine.ir.types import TensorType, Value
from symshape.ops.concat import stack
from symshape.ops.control.loop_summary import MAX_UNROLLED, LoopBody, LoopSummary, Trip

# The most passes over the bodies of a loop and its inner loops. They take about a second.
MAX_PASSES = 2048
MAX_DEPTH = 6  # The deepest nesting of loops. Each level takes a few passes over the next.

# For each loop being inferred, outermost first, the passes that are left.
_enclosing: ContextVar[tuple[Iterator[int], ...]] = ContextVar("loops", default=())


def loop(
    op: Context,
    body: LoopBody,
    state: Sequence[Value],
    trips: Dim | None = None,
    proceed: Truth = True,
) -> list[Value]:
    """The final state, then each of the body's items stacked over all trips.

    `body(op, index, state)` runs at most `trips` times, and not at all unless `proceed` holds.
    """
    with _with_pass_limit(body) as run:
        summary = LoopSummary.of(op, run, list(state), trips, proceed)
        outputs = summary.outputs()
        unrolled = _unroll(op, run, list(state), trips, proceed) if summary.is_lossy else None
        if unrolled is None:
            summary.report()
            return outputs
        # An unrolled loop with no trips has no items, so their types come from the summary.
        return unrolled + outputs[len(unrolled) :]


def scan(
    op: Context,
    body: Callable[..., Sequence[Value]],
    state: Sequence[Value],
    tensors: Sequence[TensorType],
) -> list[Value]:
    """Loop over the first axis of `tensors`. `body(op, *state, *slices)` gives state and items."""
    if any(tensor.dims == () for tensor in tensors):
        raise ShapeError("a scalar has no axis to scan")
    length = op.same((tensor.shape[0] for tensor in tensors), "the scanned axes")
    slices = [TensorType(tensor.shape[1:], tensor.dtype) for tensor in tensors]

    def step(op: Context, index: Dim, state: list[Value]) -> Trip:
        outputs = body(op, *state, *slices)
        return Trip(True, outputs[: len(state)], [*map(as_tensor_type, outputs[len(state) :])])

    return loop(op, step, state, length)


@rule("loop")
def subgraph_loop(
    op: Context,
    trips: Value,
    state: Sequence[Value],
    outer: Sequence[Value],
    body: Subgraph,
    captured: Sequence[str],
) -> list[Value]:
    """Run a subgraph `trips` times. Gives the final state, then its other outputs stacked."""
    closure = Closure(body, dict(zip(captured, outer, strict=True)))
    if len(body.outputs) < len(state):
        raise ShapeError(f"the body gives {len(body.outputs)} values for a state of {len(state)}")
    if isinstance(trips, TensorType):
        op.require(eq(trips.size, 1), "the number of trips must have one element")
        (trips,) = op.ints(trips)
    count = None if trips is None else as_dim(trips)

    def trip(inside: Context, index: Dim, current: list[Value]) -> Trip:
        results = closure(inside, index, *current)
        return Trip(True, results[: len(state)], [*map(as_tensor_type, results[len(state) :])])

    return loop(op, trip, state, count)


@contextmanager
def _with_pass_limit(body: LoopBody) -> Iterator[LoopBody]:
    """Limit the passes over a body. Nested loops multiply their passes, so they share one limit."""
    enclosing = _enclosing.get()
    if len(enclosing) == MAX_DEPTH:
        raise LimitError(f"loops are nested over {MAX_DEPTH} deep")
    allowance = enclosing[0] if enclosing else iter(range(MAX_PASSES))

    def run(op: Context, index: Dim, state: list[Value]) -> Trip:
        if next(allowance, None) is None:
            raise LimitError(f"nested loops need over {MAX_PASSES} passes over their bodies")
        trip = body(op, index, state)
        if len(trip.state) != len(state):
            raise MalformedError(f"the body carries {len(trip.state)} values, not {len(state)}")
        return trip

    token = _enclosing.set((*enclosing, allowance))
    try:
        yield run
    finally:
        _enclosing.reset(token)


def _unroll(
    op: Context, body: LoopBody, state: list[Value], trips: Dim | None, proceed: Truth
) -> list[Value] | None:
    """Infer the trips one by one. None if it is ever undecided whether another trip follows."""
    items: list[Sequence[TensorType]] = []
    flops, runs, notes = len(op.flops), len(op.runs), len(op.notes)
    for index in range(MAX_UNROLLED + 1):
        running = op.simplify(all_of([proceed, trips is None or index < trips]))
        verdict = op.prove(running)
        if verdict is None:
            if is_on_inputs(running):
                op.retry_when_known(variables_of(running))
            break
        if not verdict:
            stacked = [stack(op, column) for column in zip(*items, strict=True)]
            return [*state, *stacked]
        try:
            proceed, after, made = body(op, index, state)
        except LimitError:
            break
        state = list(after)
        items.append(made)
    # The summary will report these trips again. Their constraints are kept, since the trips do run.
    del op.flops[flops:], op.runs[runs:], op.notes[notes:]
    return None
