"""Operators whose output sizes depend on the data."""

from __future__ import annotations

from symshape.algebra import maximum
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.gather import compress, nonzero, suppress_boxes, unique
from symshape.ops.onnx.decoding import Input, adapter, microsoft, one_of, single
from symshape.ops.operands import with_size

_CHANNELS = {"RGB": 3, "BGR": 3, "Grayscale": 1}


@adapter("NonZero")
def nonzero_(op: Context, x: TensorType) -> TensorType:
    return nonzero(op, x)


@adapter("Compress")
def compress_(
    op: Context, x: TensorType, condition: TensorType, *, axis: int | None = None
) -> TensorType:
    return compress(op, x, condition, axis)


@adapter("Unique")
def unique_(op: Context, x: TensorType, *, axis: int | None = None) -> list[TensorType]:
    distinct = unique(op, x, axis)
    each = TensorType([distinct.shape[axis or 0]], "int64")
    if x.dims is None:
        return [distinct, each, TensorType(op.unknown_dims(1), "int64"), each]
    inverse = TensorType([x.size if axis is None else x.shape[axis]], "int64")
    return [distinct, each, inverse, each]


@microsoft("Unique")
def unique_in_order(op: Context, x: TensorType) -> list[TensorType]:
    distinct = unique(op, x)
    return [distinct, x.like("int64"), distinct.like("int64")]


@adapter("NonMaxSuppression")
def non_max_suppression(
    op: Context, boxes: TensorType, scores: TensorType, limit: TensorType | None = None, *_: Input
) -> TensorType:
    return suppress_boxes(op, boxes, scores, 0 if limit is None else single(op, limit))


@adapter("ImageDecoder")
def decode_image(op: Context, stream: TensorType, *, pixel_format: str = "RGB") -> TensorType:
    channels = _CHANNELS[one_of("pixel_format", pixel_format, _CHANNELS)]
    return TensorType([op.fresh("height"), op.fresh("width"), channels], "uint8")


@adapter("StringSplit")
def split_strings(op: Context, x: TensorType, *, maxsplit: int = -1) -> list[TensorType]:
    parts = op.fresh("parts", 0, maxsplit + 1 if maxsplit >= 0 else None)
    return [TensorType([*x.shape, parts], x.dtype), x.like("int64")]


@adapter("StringNormalizer")
def normalise_strings(op: Context, x: TensorType, *, stopwords: tuple[str, ...] = ()) -> TensorType:
    *rows, count = op.ranked(x, 1, 2)
    op.same([1, *rows], "the rows of the input and 1")
    most = maximum(count, 1)  # Where no word is left, an empty string stands in.
    return with_size(x, -1, op.fresh("words", 1, most) if stopwords else most)


@microsoft("Tokenizer")
def tokenise(op: Context, x: TensorType) -> TensorType:
    return TensorType([*x.shape, op.fresh("tokens")], x.dtype)


@microsoft("DynamicTimeWarping")
def warping_path(op: Context, costs: TensorType) -> TensorType:
    rows, columns = op.ranked(costs, 2, 3)[-2:]
    return TensorType([2, op.fresh("steps", 0, rows + columns)], "int32")
