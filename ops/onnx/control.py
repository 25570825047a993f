"""Control flow, sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from symshape.algebra import Dim, any_of, select
from symshape.engine.ir import MalformedError, as_tensor_type
from symshape.engine.ir.context import Context
from symshape.engine.ir.subgraphs import Closure
from symshape.engine.ir.types import TensorType, Unknown, Value
from symshape.ops.control.branch import conditional, truth_of
from symshape.ops.control.loop import loop, scan
from symshape.ops.control.loop_summary import Trip, is_endless
from symshape.ops.control.sequences import (
    OptionalType,
    SequenceType,
    as_sequence,
    chunks,
    construct,
    erase,
    insert,
    is_opaque,
    item_at,
    join,
    parts,
    unstack,
)
from symshape.ops.creation import scalar
from symshape.ops.onnx.caution import Caution, unknown_unless
from symshape.ops.onnx.decoding import Input, adapter, dtype_of, single_int
from symshape.ops.reshape import move_axes


@adapter("If")
def if_(
    op: Context, cond: TensorType, *, then_branch: Closure, else_branch: Closure
) -> list[Value]:
    return conditional(op, truth_of(op, cond), then_branch, else_branch)


@adapter("Loop")
def loop_(
    op: Context,
    limit: Input = None,
    cond: Input = None,
    *state: Value,
    body: Closure,
    outputs: int,
    caution: Caution = Caution.NONE,
) -> list[Value]:
    # The body may declare its counter and its condition as vectors of one element.
    ranks = [*body.body.inputs.values(), None, None]
    trips = single_int(op, limit)

    def trip(op: Context, index: Dim, carried: list[Value]) -> Trip:
        counter = TensorType([1] * (ranks[0] == 1), "int64", [index])
        flag = TensorType([1] * (ranks[1] == 1), "bool", [True])
        more, *results = body(op, counter, flag, *carried)
        proceed = truth_of(op, more)
        if cond is None and not is_endless(trips) and not op.holds(proceed):
            # The specification says to ignore the body's condition here, but runtimes stop on it.
            # So the loop may either stop or go on.
            proceed = any_of([proceed, op.fresh_flag("ignored")])
        return Trip(
            proceed, results[: len(carried)], [*map(as_tensor_type, results[len(carried) :])]
        )

    proceed = cond is None or truth_of(op, cond)
    results = loop(op, trip, state, trips, proceed)
    if caution:
        results[len(state) :] = [_scan_output(op, y, caution) for y in results[len(state) :]]
    # If the body cannot run, the types of its scan outputs are unknown.
    return results + [TensorType(None, None)] * (len(body.body.outputs) - 1 - len(results))


def _scan_output(op: Context, stacked: Value, caution: Caution) -> Value:
    """The type of a Loop's stacked output, as onnxruntime gives it.

    If the loop makes no trip, onnxruntime gives 0 for each dim of an item that ONNX's inference
    does not know. An annotated model declares the constant dims, so there only the symbolic ones
    become 0.
    """
    if not isinstance(stacked, TensorType) or not stacked.dims or op.holds(stacked.dims[0] >= 1):
        return stacked
    trips, *item = stacked.dims
    if caution == Caution.SIZES:
        sizes = [n if isinstance(n, int) else select(trips >= 1, n, 0) for n in item]
    else:
        sizes = [op.fresh("size") for _ in item]
    return TensorType([trips, *sizes], stacked.dtype)


@adapter("Scan", since=9)
def scan_(
    op: Context,
    *inputs: TensorType,
    body: Closure,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
) -> list[Value]:
    state, scanned = _split_inputs(inputs, num_scan_inputs)
    for index, axis in enumerate(scan_input_axes):
        scanned[index] = move_axes(op, scanned[index].like(), [axis], [0])
    results = scan(op, body, state, scanned)
    results += [TensorType(None, None)] * (len(body.body.outputs) - len(results))
    for index, axis in enumerate(scan_output_axes, len(state)):
        if (stacked := as_tensor_type(results[index])).dims is not None:
            results[index] = move_axes(op, stacked.like(), [0], [axis])
    return results


@adapter("Scan")
def batched_scan(
    op: Context, lengths: Input, *inputs: TensorType, body: Closure, num_scan_inputs: int
) -> list[Value]:
    """In opset 8, every input and output of Scan has a leading batch axis."""
    batch = op.same((tensor.shape[0] for tensor in inputs), "the batch axes")
    rows = [TensorType(tensor.shape[1:], tensor.dtype) for tensor in inputs]
    results = map(as_tensor_type, scan(op, body, *_split_inputs(rows, num_scan_inputs)))
    return [TensorType([batch, *result.shape], result.dtype) for result in results]


def _split_inputs(
    inputs: Sequence[TensorType], scanned: int
) -> tuple[list[Value], list[TensorType]]:
    """Split the inputs of a Scan into its initial state and the tensors that it scans."""
    if not 0 < scanned <= len(inputs):
        raise MalformedError(f"num_scan_inputs is {scanned}, but there are {len(inputs)} inputs")
    return list(inputs[:-scanned]), list(inputs[-scanned:])


# Sequences and optionals


@adapter("SequenceEmpty")
def sequence_empty(op: Context, *, dtype: int = 0) -> SequenceType:
    return SequenceType((), dtype_of(dtype, np.dtype("float32")))


@adapter("SequenceConstruct")
def sequence_construct(op: Context, *tensors: TensorType) -> SequenceType:
    return construct(op, tensors)


@adapter("SequenceLength")
def sequence_length(op: Context, sequence: Value) -> TensorType:
    return scalar(op.fresh("length") if is_opaque(sequence) else as_sequence(sequence).length)


@adapter("SequenceAt")
def sequence_at(op: Context, sequence: Value, position: TensorType) -> TensorType:
    return item_at(op, as_sequence(sequence), single_int(op, position))


@adapter("SequenceInsert")
def sequence_insert(
    op: Context, sequence: Value, tensor: TensorType, position: Input = None
) -> SequenceType:
    return insert(op, as_sequence(sequence), tensor, single_int(op, position))


@adapter("SequenceErase")
def sequence_erase(op: Context, sequence: Value, position: Input = None) -> SequenceType:
    return erase(op, as_sequence(sequence), -1 if position is None else single_int(op, position))


@adapter("ConcatFromSequence")
def concat_from_sequence(
    op: Context, sequence: Value, *, axis: int, new_axis: int = 0, caution: Caution = Caution.NONE
) -> TensorType:
    items = as_sequence(sequence)
    # onnxruntime does not check the other dims of an empty item.
    if caution >= Caution.SIZES_AND_CHECKS and (shared := items.shared_dims):
        others = [n for i, n in enumerate(shared) if new_axis or i != op.axis(axis, len(shared))]
        sizes = (size for run in items.runs for size in run.dims or ())
        may_differ = any(size is None for size in others)
        if may_differ and not all(size is not None and op.holds(size >= 1) for size in sizes):
            rank = len(shared) + bool(new_axis)
            return TensorType([op.fresh("size") for _ in range(rank)], items.dtype)
    return join(op, items, axis, bool(new_axis))


@adapter("SplitToSequence")
def split_to_sequence(
    op: Context,
    x: TensorType,
    sizes: Input = None,
    *,
    axis: int = 0,
    keepdims: int = 1,
    caution: Caution = Caution.NONE,
) -> SequenceType:
    if sizes is None:
        return chunks(op, x, 1, axis) if keepdims else unstack(op, x, axis)
    unknown_unless(len(sizes.dims or ()) <= 1 and sizes.dims != (0,), caution)
    if op.ranked(sizes, 0, 1):
        return parts(op, x, sizes, axis)
    if not keepdims:  # torch exports `unbind` this way.
        if caution:
            raise Unknown
        op.note("note", "keepdims=0 is ignored, as specified, but onnxruntime drops the axis")
    return chunks(op, x, single_int(op, sizes), axis)


@adapter("SequenceMap")
def sequence_map(op: Context, first: Value, *others: Value, body: Closure) -> list[Value]:
    inputs = [as_sequence(first), *others]
    lengths = (value.length for value in inputs if isinstance(value, SequenceType))

    def trip(op: Context, index: Dim, results: list[Value]) -> Trip:
        items = [item_at(op, x, index) if isinstance(x, SequenceType) else x for x in inputs]
        pairs = zip(results, body(op, *items), strict=True)
        return Trip(
            True, [insert(op, as_sequence(result), as_tensor_type(item)) for result, item in pairs]
        )

    empty = [SequenceType((), None) for _ in body.body.outputs]
    return loop(op, trip, empty, op.same(lengths, "the sequences' lengths"))


@adapter("Optional")
def optional(op: Context, value: Value = None) -> OptionalType:
    return OptionalType(value is not None, value)


@adapter("OptionalHasElement")
def optional_has_element(op: Context, value: Value = None) -> TensorType:
    if isinstance(value, OptionalType):
        return scalar(value.present, "bool")
    return scalar(None if is_opaque(value) else value is not None, "bool")


@adapter("OptionalGetElement")
def optional_get_element(op: Context, value: Value) -> Value:
    if not isinstance(value, OptionalType):
        return value
    op.require(value.present, "the optional is empty")
    return value.value
