"""The strides of views, and of the operators that give a view if the strides allow one."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from symshape.algebra import Dim, clamp, eq, select
from symshape.engine.ir import Unknown
from symshape.engine.ir.types import from_front
from symshape.ops.aten.decoding import Ints, listed
from symshape.ops.aten.strides.calls import Call, Sharing, stride_rule
from symshape.ops.aten.strides.layout import (
    CONTIGUOUS,
    Layout,
    expanded,
    made_contiguous,
    reshaped,
    unsqueezed,
    viewed,
)

view = partial(stride_rule, sharing=Sharing.ALWAYS)
view_or_copy = partial(stride_rule, sharing=Sharing.BY_STRIDES)


def _axis(x: Layout, dim: int) -> int:
    return dim % max(x.rank, 1)


def _axes(x: Layout, dims: int | Sequence[int]) -> list[int]:
    return [_axis(x, dim) for dim in ([dims] if isinstance(dims, int) else dims)]


def _without(x: Layout, *axes: int) -> Layout:
    return x.taking([axis for axis in range(x.rank) if axis not in axes])


@view("""
    alias detach lift lift_fresh positive conj _conj _neg_view resolve_conj resolve_neg
    requires_grad_ pin_memory python::identity python::either
""")  # fmt: skip
def same(call: Call, x: Layout) -> Layout:
    return x


# Other shapes

view("view view_as _unsafe_view unflatten")(lambda call, x: viewed(call.case, x, call.shape))
view("unsqueeze")(lambda call, x, dim: unsqueezed(x, dim % call.result.rank))
view("expand expand_as broadcast_to")(lambda call, x: expanded(call.case, x, call.shape))
view("_reshape_alias")(lambda call, x, size, strides: x.strided(call.shape, strides))
view_or_copy("reshape reshape_as")(lambda call, x: reshaped(call.case, x, call.shape))
view_or_copy("flatten")(
    lambda call, x: x if x.rank == call.result.rank else reshaped(call.case, x, call.shape)
)
view_or_copy("ravel")(lambda call, x: viewed(call.case, made_contiguous(call.case, x), call.shape))


@view_or_copy("contiguous")
def contiguous(call: Call, x: Layout, *, memory_format: str | int) -> Layout:
    """The schema's default format is a number."""
    wanted = memory_format if isinstance(memory_format, str) else CONTIGUOUS
    return made_contiguous(call.case, x, wanted)


@view("squeeze")
def squeeze(call: Call, x: Layout, dim: int | Sequence[int] | None = None) -> Layout:
    if x.rank == call.result.rank:
        return x
    named = range(x.rank) if dim is None else _axes(x, dim)
    return _without(x, *(axis for axis in named if call.case.holds(eq(x.shape[axis], 1))))


@view("atleast_#d", "all")
def at_least(call: Call) -> list[Layout]:
    def extended(x: Layout, rank: int) -> Layout:
        if not x.rank:
            return viewed(call.case, x, (1,) * rank)
        if x.rank == 1 and rank > 1:
            x = unsqueezed(x, 0)
        return unsqueezed(x, 2) if x.rank < rank else x

    return [extended(x, made.rank) for x, made in zip(call.tensors, call.results, strict=False)]


@view("broadcast_tensors", "all")
def broadcast_tensors(call: Call) -> list[Layout]:
    return [expanded(call.case, x, call.shape) for x in call.tensors]


@view("meshgrid", "all")
def meshgrid(call: Call, *, indexing: str = "ij") -> list[Layout]:
    axes = list(range(len(call.tensors)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    grids = []
    for axis, x in zip(axes, call.tensors, strict=True):
        shape = tuple(size if i == axis else 1 for i, size in enumerate(call.shape))
        grids.append(expanded(call.case, viewed(call.case, x, shape), call.shape))
    return grids


# Other orders of the axes

view("permute")(lambda call, x, dims: x.taking(dims))
view("t numpy_T matrix_H")(lambda call, x: x.taking(range(x.rank)[::-1]))


@view("transpose swapaxes swapdims")
def transpose(call: Call, x: Layout, first: int, second: int) -> Layout:
    swapped = {_axis(x, first): second, _axis(x, second): first}
    return x.taking([swapped.get(axis, axis) for axis in range(x.rank)])


view("mT mH adjoint")(lambda call, x: transpose(call, x, -2, -1))


@view("movedim moveaxis")
def movedim(
    call: Call, x: Layout, source: int | Sequence[int], destination: int | Sequence[int]
) -> Layout:
    moved = dict(zip(_axes(x, destination), _axes(x, source), strict=True))
    others = (axis for axis in range(x.rank) if axis not in moved.values())
    return x.taking([moved[axis] if axis in moved else next(others) for axis in range(x.rank)])


# Parts


@view("slice")
def slice_(call: Call, x: Layout, dim: int, start: Dim | None, end: object, step: Dim) -> Layout:
    size, strides = x.shape[dim], list(x.strides)
    strides[dim] *= step
    first = 0 if start is None or start == 0 else clamp(from_front(start, size), 0, size)
    return x.strided(call.shape, strides, first * x.strides[dim])


@view("narrow")
def narrow(call: Call, x: Layout, dim: int, start: Dim | Layout) -> Layout:
    if isinstance(start, Layout):
        raise Unknown
    return x.strided(call.shape, x.strides, from_front(start, x.shape[dim]) * x.strides[dim])


@view("select")
def select_(call: Call, x: Layout, dim: int, index: Dim) -> Layout:
    shift = from_front(index, x.shape[dim]) * x.strides[dim]
    return x.strided(call.shape, _without(x, _axis(x, dim)).strides, shift)


view("unbind")(lambda call, x, dim: [select_(call, x, dim, i) for i in range(len(call.results))])


@view("split split_with_sizes unsafe_split unsafe_split_with_sizes chunk unsafe_chunk")
def split(call: Call, x: Layout, sizes: object, dim: int) -> list[Layout]:
    starts = accumulate((piece.shape[dim] for piece in call.results), initial=0)
    pieces = zip(call.results, starts, strict=False)
    return [x.strided(piece.shape, x.strides, start * x.strides[dim]) for piece, start in pieces]


@view("tensor_split")
def tensor_split(call: Call, x: Layout, cuts: Ints | Layout, dim: int) -> list[Layout]:
    if isinstance(cuts, Layout):
        raise Unknown
    if not isinstance(cuts, Sequence):
        return split(call, x, cuts, dim)
    pieces = zip(call.results, [0, *cuts], strict=False)
    return [slice_(call._replace(results=[made]), x, dim, start, None, 1) for made, start in pieces]


view("vsplit")(lambda call, x, cuts: tensor_split(call, x, cuts, 0))
view("hsplit")(lambda call, x, cuts: tensor_split(call, x, cuts, min(x.rank - 1, 1)))
view("dsplit")(lambda call, x, cuts: tensor_split(call, x, cuts, 2))


@view("diagonal linalg_diagonal")
def diagonal(call: Call, x: Layout, *, offset: Dim, dim1: int, dim2: int) -> Layout:
    rows, columns = x.strides[dim1], x.strides[dim2]
    shift = select(offset >= 0, offset * columns, -offset * rows)
    others = _without(x, _axis(x, dim1), _axis(x, dim2)).strides
    return x.strided(call.shape, [*others, rows + columns], select(call.shape[-1] > 0, shift, 0))


@view("unfold")
def unfold(call: Call, x: Layout, dim: int, size: Dim, step: Dim) -> Layout:
    if not x.rank:
        return x.strided(call.shape, [1])
    strides = [*x.strides, x.strides[dim]]
    strides[_axis(x, dim)] *= step
    return x.strided(call.shape, strides)


@view("as_strided python::strided")
def as_strided(
    call: Call, x: Layout, size: object, strides: Ints | None, offset: Dim | None
) -> Layout:
    if strides is None or (offset is None and x.known_strides is None):
        raise Unknown
    return x.strided(call.shape, listed(strides), 0 if offset is None else offset - x.offset)


# Other dtypes


def _rescaled(call: Call, x: Layout) -> Layout:
    """The same bytes, counted in the result's elements."""
    if x.dtype is None or call.result.dtype is None:
        raise Unknown
    old, new = x.dtype.itemsize, call.result.dtype.itemsize
    strides = tuple(stride * old // new for stride in x.strides)
    return Layout(call.shape, call.result.dtype, strides, x.offset * old // new, is_view=True)


@view("view.dtype")
def view_dtype(call: Call, x: Layout) -> Layout:
    made = _rescaled(call, x)
    return made if x.shape == made.shape else made.strided(made.shape, [*made.strides[:-1], 1])


@view("view_as_real")
def view_as_real(call: Call, x: Layout) -> Layout:
    made = _rescaled(call, x)
    return made.strided(made.shape, [*made.strides, 1])


@view("view_as_complex")
def view_as_complex(call: Call, x: Layout) -> Layout:
    return _rescaled(call, _without(x, x.rank - 1))


view("real")(_rescaled)
view("imag")(lambda call, x: (part := _rescaled(call, x)).strided(part.shape, part.strides, 1))
