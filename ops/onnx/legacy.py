"""Operators as the first opsets defined them, where a later version changed their arguments."""

from __future__ import annotations

from symshape.algebra import ShapeError, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.broadcast import require_broadcasts_to, tile
from symshape.ops.concat import concat
from symshape.ops.elementwise import cast, elementwise
from symshape.ops.images import rescale
from symshape.ops.onnx.arithmetic import BINARY, COMPARISONS, VARIADIC
from symshape.ops.onnx.decoding import INT64, adapter, dtype_named, single
from symshape.ops.onnx.layout import pad_
from symshape.ops.reshape import with_shape
from symshape.ops.values.arithmetic import convert


def _aligned(op: Context, a: TensorType, b: TensorType, axis: int | None) -> TensorType:
    """`b`, with its first axis under `axis` of `a`; by default with the last axes together."""
    if op.holds(eq(b.size, 1)):
        return with_shape(b, ())
    trailing = 0 if axis is None else a.rank - op.axis(axis, a.rank) - b.rank
    if trailing < 0:
        raise ShapeError(f"from axis {axis} on, the first input has fewer axes than the second")
    aligned = with_shape(b, [*b.shape, *[1] * trailing])
    require_broadcasts_to(op, aligned.shape, a.shape)
    return aligned


def _register_binary(name: str, operator: str) -> None:
    @adapter(name)
    def apply(
        op: Context, a: TensorType, b: TensorType, *, broadcast: int = 0, axis: int | None = None
    ) -> TensorType:
        """Up to version 6 only the second input broadcasts, and only if asked to."""
        dtype = "bool" if name in COMPARISONS else op.same_dtype([a, b])
        if a.dims is None or b.dims is None:
            return a.like(dtype)
        if broadcast:
            b = _aligned(op, a, b, axis)
        else:
            op.same_shape([a.shape, b.shape])
        result = elementwise(op, operator, [a, b], dtype)
        return TensorType(a.shape, dtype, result.values)


def _register_variadic(name: str, operator: str) -> None:
    @adapter(name)
    def apply(op: Context, *tensors: TensorType) -> TensorType:
        """Up to version 7 nothing broadcasts."""
        shape = op.same_shape([tensor.shape for tensor in tensors])
        result = elementwise(op, operator, tensors, op.same_dtype(tensors))
        return TensorType(shape, result.dtype, result.values)


for _name, _operator in (BINARY | COMPARISONS | {"Pow": "pow_in_double"}).items():
    _register_binary(_name, _operator)
for _name, _operator in VARIADIC.items():
    _register_variadic(_name, _operator)


@adapter("PRelu")
def parametric_relu(op: Context, x: TensorType, slope: TensorType) -> TensorType:
    """Exporters gave one slope for each channel, and the schema does not say how they line up."""
    return x.like()


@adapter("Cast")
def cast_by_name(op: Context, x: TensorType, *, to: str) -> TensorType:
    return cast(op, x, dtype_named(to))


@adapter("Concat")
def concat_(op: Context, *tensors: TensorType, axis: int = 1) -> TensorType:
    return concat(op, tensors, axis)


@adapter("Pad")
def pad_by_paddings(
    op: Context, x: TensorType, *, paddings: tuple[int, ...], mode: str = "constant"
) -> TensorType:
    return pad_(op, x.like(), paddings, mode=mode)


@adapter("Tile")
def tile_one_axis(op: Context, x: TensorType, tiles: TensorType, axis: TensorType) -> TensorType:
    """Both numbers have the dtype of the data."""
    count, index = single(op, tiles), single(op, axis)
    if count is None or index is None:
        return TensorType(op.unknown_dims(x.rank, "tiles or axis is not known"), x.dtype)
    chosen = op.axis(convert(op, index, INT64), x.rank)
    return tile(op, x, [convert(op, count, INT64) if i == chosen else 1 for i in range(x.rank)])


@adapter("Upsample")
def upsample_image(
    op: Context, x: TensorType, *, height_scale: float, width_scale: float
) -> TensorType:
    op.ranked(x, 4)
    return rescale(op, x, [height_scale, width_scale], [2, 3])
