"""Views, and other operators that only move elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, ShapeError, eq, ne
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType, Unknown
from symshape.ops import broadcast
from symshape.ops import reshape as rules
from symshape.ops.aten.decoding import Ints, adapter, as_vector, axes_of, each_rank, listed
from symshape.ops.aten.dtypes import to_complex, to_real

adapter("view reshape _unsafe_view _reshape_alias _reshape_copy")(
    lambda op, x, size: rules.reshape(op, x, size)
)
adapter("view_as reshape_as")(lambda op, x, other: rules.reshape(op, x, other.shape))
adapter("flatten ravel")(rules.flatten)
adapter("unsqueeze")(lambda op, x, dim: rules.unsqueeze(op, x, [dim]))
adapter("permute numpy_T")(rules.transpose)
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


@adapter("transpose swapaxes swapdims")
def transpose(op: Context, x: TensorType, first: int, second: int) -> TensorType:
    swapped = rules.swap_axes(op, as_vector(x), first, second)
    return swapped if x.rank else x


@adapter("movedim moveaxis")
def movedim(op: Context, x: TensorType, source: Ints, destination: Ints) -> TensorType:
    moved = rules.move_axes(op, as_vector(x), listed(source), listed(destination))
    return moved if x.rank else x


adapter("mT mH adjoint")(lambda op, x: rules.swap_axes(op, x, -2, -1) if x.rank else x)
adapter("rot90")(rules.rot90)


@adapter("t matrix_H")
def transpose_matrix(op: Context, x: TensorType) -> TensorType:
    op.ranked(x, 0, 1, 2)
    return rules.transpose(op, x)


@adapter("expand broadcast_to")
def expand(op: Context, x: TensorType, size: Sequence[Dim]) -> TensorType:
    kept = dict(enumerate(x.shape, len(size) - x.rank))
    shape = [kept.get(axis, -1) if wanted == -1 else wanted for axis, wanted in enumerate(size)]
    return broadcast.broadcast_to(op, x, shape)


adapter("broadcast_tensors")(broadcast.broadcast_together)


@adapter("meshgrid")
def meshgrid(
    op: Context, tensors: Sequence[TensorType], *, indexing: str = "ij"
) -> list[TensorType]:
    for tensor in tensors:
        op.ranked(tensor, 0, 1)
    return broadcast.broadcast_together(op, broadcast.open_grid(tensors, indexing))


@adapter("repeat")
def repeat(op: Context, x: TensorType, repeats: Sequence[Dim]) -> TensorType:
    op.require(len(repeats) >= x.rank, "there must be a repeat for each axis")
    return broadcast.tile(op, x, repeats)


def _at_least(rank: int) -> Callable[..., TensorType | list[TensorType]]:
    def apply(op: Context, x: TensorType | Sequence[TensorType]) -> TensorType | list[TensorType]:
        if isinstance(x, TensorType):
            return rules.at_least(op, x, rank)
        return [rules.at_least(op, tensor, rank) for tensor in x]

    return apply


each_rank("atleast_#d", _at_least)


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
