"""If, Loop and Scan."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, any_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.subgraphs import Closure, MalformedError
from symshape.engine.ir.types import TensorType, Value
from symshape.ops.control.branch import conditional, truth_of
from symshape.ops.control.loop import loop, scan
from symshape.ops.control.loop_summary import Trip, is_endless
from symshape.ops.onnx.decoding import adapter, single


@adapter("If")
def if_(
    op: Context, cond: TensorType, *, then_branch: Closure, else_branch: Closure
) -> list[Value]:
    return conditional(op, truth_of(op, cond), then_branch, else_branch)


@adapter("Loop")
def loop_(
    op: Context,
    limit: TensorType | None = None,
    cond: TensorType | None = None,
    *state: Value,
    body: Closure,
    outputs: int,
) -> list[Value]:
    ranks = [*body.body.inputs.values(), None, None]  # A body may take its scalars as vectors.
    trips = single(op, limit)

    def trip(op: Context, index: Dim, carried: list[Value]) -> Trip:
        counter = TensorType([1] * (ranks[0] == 1), "int64", [index])
        flag = TensorType([1] * (ranks[1] == 1), "bool", [True])
        more, *results = body(op, counter, flag, *carried)
        proceed = truth_of(op, more)
        if cond is None and not is_endless(trips) and not op.holds(proceed):
            # The specification ignores the body's condition here, and runtimes obey it.
            proceed = any_of([proceed, op.fresh_flag("ignored")])
        return Trip(proceed, results[: len(carried)], results[len(carried) :])

    proceed = cond is None or truth_of(op, cond)
    results = loop(op, trip, state, trips, proceed)
    # A body that cannot run tells nothing about its items.
    return results + [TensorType(None, None)] * (len(body.body.outputs) - 1 - len(results))


@adapter("Scan", since=9)
def scan_(
    op: Context,
    *inputs: TensorType,
    body: Closure,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
) -> list[Value]:
    state, scanned = _divided(inputs, num_scan_inputs)
    for index, axis in enumerate(scan_input_axes):
        scanned[index] = _move_axis(op, scanned[index], axis, 0)
    results = scan(op, body, state, scanned)
    results += [TensorType(None, None)] * (len(body.body.outputs) - len(results))
    for index, axis in enumerate(scan_output_axes, len(state)):
        if results[index].dims is not None:
            results[index] = _move_axis(op, results[index], 0, axis)
    return results


@adapter("Scan")
def batched_scan(
    op: Context,
    lengths: TensorType | None,
    *inputs: TensorType,
    body: Closure,
    num_scan_inputs: int,
) -> list[Value]:
    batch = op.same((tensor.shape[0] for tensor in inputs), "the batch axes")
    rows = [TensorType(tensor.shape[1:], tensor.dtype) for tensor in inputs]
    results = scan(op, body, *_divided(rows, num_scan_inputs))
    return [TensorType([batch, *result.shape], result.dtype) for result in results]


def _divided(inputs: Sequence[TensorType], scanned: int) -> tuple[list[Value], list[TensorType]]:
    if not 0 < scanned <= len(inputs):
        raise MalformedError(f"num_scan_inputs is {scanned}, but there are {len(inputs)} inputs")
    return list(inputs[:-scanned]), list(inputs[-scanned:])


def _move_axis(op: Context, tensor: TensorType, source: int, target: int) -> TensorType:
    shape = list(tensor.shape)
    size = shape.pop(op.axis(source, tensor.rank))
    shape.insert(op.axis(target, tensor.rank), size)
    return TensorType(shape, tensor.dtype)
