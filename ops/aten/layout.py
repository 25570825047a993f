"""Views, and other operators that only move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, ShapeError, eq, ne
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType, Unknown
from symshape.ops import broadcast
from symshape.ops import reshape as rules
from symshape.ops.aten.decoding import Ints, adapter, axes_of, listed
from symshape.ops.aten.dtypes import to_complex, to_real

adapter("view reshape _unsafe_view _reshape_alias")(lambda op, x, size: rules.reshape(op, x, size))
adapter("view_as reshape_as")(lambda op, x, other: rules.reshape(op, x, other.shape))
adapter("flatten ravel")(rules.flatten)
adapter("unsqueeze")(lambda op, x, dim: rules.unsqueeze(op, x, [dim]))
adapter("permute t numpy_T matrix_H")(rules.transpose)
adapter("tile")(broadcast.tile)
adapter("expand_as")(lambda op, x, other: broadcast.broadcast_to(op, x, other.shape))


@adapter("unflatten")
def unflatten(op: Context, x: TensorType, dim: int, sizes: Sequence[Dim]) -> TensorType:
    axis = op.axis(dim, x.rank)
    parts = rules.reshape(op, TensorType([x.shape[axis]], x.dtype), sizes).shape
    return rules.with_shape(x, [*x.shape[:axis], *parts, *x.shape[axis + 1 :]])


@adapter("squeeze")
def squeeze(op: Context, x: TensorType, dim: Ints | None = None) -> TensorType:
    """An axis of another size stays. Export took dynamic sizes to be such, and so do we."""
    named = range(x.rank) if dim is None else axes_of(op, x, dim)
    ones = [axis for axis in named if not op.assume(ne(x.shape[axis], 1))]
    return rules.squeeze(op, x, [axis for axis in ones if op.constant(eq(x.shape[axis], 1))])


@adapter("transpose swapaxes swapdims mT mH adjoint")
def transpose(op: Context, x: TensorType, first: int = -2, second: int = -1) -> TensorType:
    if not x.rank:
        return x
    order = list(range(x.rank))
    a, b = op.axis(first, x.rank), op.axis(second, x.rank)
    order[a], order[b] = b, a
    return rules.transpose(op, x, order)


@adapter("movedim moveaxis")
def movedim(op: Context, x: TensorType, source: Ints, destination: Ints) -> TensorType:
    op.require(len(listed(source)) == len(listed(destination)), "each axis needs one destination")
    moves = dict(zip(axes_of(op, x, destination), axes_of(op, x, source), strict=True))
    others = (axis for axis in range(x.rank) if axis not in moves.values())
    return rules.transpose(op, x, [moves[i] if i in moves else next(others) for i in range(x.rank)])


adapter("rot90")(lambda op, x, k, dims: (transpose(op, x, *dims) if k % 2 else x).like())


@adapter("expand broadcast_to")
def expand(op: Context, x: TensorType, size: Sequence[Dim]) -> TensorType:
    kept = dict(enumerate(x.shape, len(size) - x.rank))
    shape = [kept.get(axis, -1) if wanted == -1 else wanted for axis, wanted in enumerate(size)]
    return broadcast.broadcast_to(op, x, shape)


@adapter("broadcast_tensors")
def broadcast_tensors(op: Context, tensors: Sequence[TensorType]) -> list[TensorType]:
    shape = broadcast.broadcast_shapes(op, *(tensor.shape for tensor in tensors))
    return [broadcast.broadcast_to(op, tensor, shape) for tensor in tensors]


@adapter("meshgrid")
def meshgrid(
    op: Context, tensors: Sequence[TensorType], *, indexing: str = "ij"
) -> list[TensorType]:
    shape = [tensor.size for tensor in tensors]
    if indexing == "xy":
        shape[:2] = shape[:2][::-1]
    return [TensorType(shape, tensor.dtype) for tensor in tensors]


@adapter("repeat")
def repeat(op: Context, x: TensorType, repeats: Sequence[Dim]) -> TensorType:
    op.require(len(repeats) >= x.rank, "there must be a repeat for each axis")
    return broadcast.tile(op, x, repeats)


def at_least(op: Context, x: TensorType, rank: int) -> TensorType:
    """As `torch.atleast_1d`, `atleast_2d` and `atleast_3d`."""
    if x.rank >= rank:
        return x
    leading = broadcast.pad_with_ones(op, x.shape, min(rank, 2))
    return rules.with_shape(x, (*leading, 1)[:rank])


def _at_least(rank: int) -> Callable[..., TensorType | list[TensorType]]:
    return lambda op, x: (
        at_least(op, x, rank) if isinstance(x, TensorType) else [at_least(op, t, rank) for t in x]
    )


for _rank in (1, 2, 3):
    adapter(f"atleast_{_rank}d")(_at_least(_rank))


@adapter("view.dtype")
def view_dtype(op: Context, x: TensorType, dtype: DType | None) -> TensorType:
    if x.dtype is None or dtype is None:
        raise Unknown
    if x.dtype.itemsize == dtype.itemsize:
        return x.like(dtype)
    if not x.rank:
        raise ShapeError("a tensor of rank 0 has no view with elements of another size")
    last = TensorType([x.shape[-1], x.dtype.itemsize], None)
    count, _ = rules.reshape(op, last, [-1, dtype.itemsize]).shape
    return TensorType([*x.shape[:-1], count], dtype)


adapter("view_as_real")(lambda op, x: TensorType([*x.shape, 2], to_real(x.dtype)))


@adapter("view_as_complex")
def view_as_complex(op: Context, x: TensorType) -> TensorType:
    op.same_shape([x.shape[-1:], [2]])
    return TensorType(x.shape[:-1], to_complex(x.dtype))
