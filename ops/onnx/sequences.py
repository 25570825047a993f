"""Operators on sequences and optionals."""

from __future__ import annotations

import numpy as np

from symshape.algebra import Dim
from symshape.engine.ir.context import Context
from symshape.engine.ir.subgraphs import Closure
from symshape.engine.ir.types import TensorType, Value
from symshape.ops.control.loop import loop
from symshape.ops.control.loop_summary import Trip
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
from symshape.ops.onnx.decoding import adapter, dtype_of, single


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
    return item_at(op, as_sequence(sequence), single(op, position))


@adapter("SequenceInsert")
def sequence_insert(
    op: Context, sequence: Value, tensor: TensorType, position: TensorType | None = None
) -> SequenceType:
    return insert(op, as_sequence(sequence), tensor, single(op, position))


@adapter("SequenceErase")
def sequence_erase(
    op: Context, sequence: Value, position: TensorType | None = None
) -> SequenceType:
    return erase(op, as_sequence(sequence), -1 if position is None else single(op, position))


@adapter("ConcatFromSequence")
def concat_from_sequence(
    op: Context, sequence: Value, *, axis: int, new_axis: int = 0
) -> TensorType:
    return join(op, as_sequence(sequence), axis, bool(new_axis))


@adapter("SplitToSequence")
def split_to_sequence(
    op: Context, x: TensorType, sizes: TensorType | None = None, *, axis: int = 0, keepdims: int = 1
) -> SequenceType:
    if sizes is None:
        return chunks(op, x, 1, axis) if keepdims else unstack(op, x, axis)
    if op.ranked(sizes, 0, 1):
        return parts(op, x, sizes, axis)
    if not keepdims:  # as torch exports `unbind`
        op.note("note", "keepdims=0 is ignored, as specified, but onnxruntime drops the axis")
    return chunks(op, x, single(op, sizes), axis)


@adapter("SequenceMap")
def sequence_map(op: Context, first: Value, *others: Value, body: Closure) -> list[Value]:
    inputs = [as_sequence(first), *others]
    lengths = (value.length for value in inputs if isinstance(value, SequenceType))

    def trip(op: Context, index: Dim, results: list[Value]) -> Trip:
        items = [item_at(op, x, index) if isinstance(x, SequenceType) else x for x in inputs]
        pairs = zip(results, body(op, *items), strict=True)
        return Trip(True, [insert(op, as_sequence(result), item) for result, item in pairs])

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
