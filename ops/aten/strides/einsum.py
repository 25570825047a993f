"""The strides of `einsum`, which torch computes with views, a product and `bmm`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symshape.algebra import eq, prod
from symshape.engine.ir import Unknown
from symshape.ops.aten.strides.calls import Call, stride_rule
from symshape.ops.aten.strides.layout import (
    Case,
    Layout,
    allocated,
    elementwise,
    unsqueezed,
    viewed,
)
from symshape.ops.matmul import einsum_labels


class Product(NamedTuple):
    """An einsum's result, and each operand of its `bmm` with the shape that it is reshaped to."""

    result: Layout
    reshapes: Sequence[tuple[Layout, Layout]] = ()


def _aligned(call: Call, equation: str, tensors: Sequence[Layout]) -> list[Layout]:
    """Each operand with an axis for each label: those of the result, and then the summed ones."""
    terms, kept = einsum_labels(equation, [x.rank for x in tensors])
    others = {label for term in terms for label in term} - {*kept}
    # The axes of an ellipsis are numbered. They come before the letters, which come as they appear.
    order = [*kept, *sorted(label for label in others if isinstance(label, int))]
    order = list(dict.fromkeys([*order, *(label for term in terms for label in term)]))
    aligned = []
    for x, term in zip(tensors, terms, strict=True):
        if len({*term}) < len(term):
            raise Unknown
        labels = [*term, *(label for label in order if label not in term)]
        while x.rank < len(order):
            x = unsqueezed(x, x.rank)
        aligned.append(x.taking([*map(labels.index, order)]))
    return aligned


def _summed(case: Case, x: Layout, axes: Sequence[int]) -> Layout:
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(x.shape))
    return allocated(case, Layout(shape, x.dtype)) if axes else x


def product(call: Call, equation: str, tensors: Sequence[Layout]) -> Product:
    if len(tensors) > 2:
        raise Unknown  # The order of the products may be chosen by another library.
    case, rank = call.case, call.result.rank
    operands = _aligned(call, equation, tensors)
    if len(operands) == 1:
        return Product(operands[0] if operands[0].rank == rank else allocated(case, call.result))
    a, b = operands
    in_a, in_b = ({i for i, n in enumerate(x.shape) if not case.holds(eq(n, 1))} for x in (a, b))
    summed = [axis for axis in range(rank, a.rank) if axis in in_a & in_b]
    a = _summed(case, a, [axis for axis in in_a - in_b if axis >= rank])
    b = _summed(case, b, [axis for axis in in_b - in_a if axis >= rank])
    whole = Layout((*call.shape, *[1] * (a.rank - rank)), call.result.dtype)
    if not summed:
        made = elementwise(case, whole, [a, b])
        return Product(made if made.rank == rank else viewed(case, made, call.shape))
    batch = [axis for axis in range(rank) if axis in in_a & in_b]
    rows = [axis for axis in range(rank) if axis in in_a - in_b]
    columns = [axis for axis in range(a.rank) if axis not in (*batch, *rows, *summed)]
    if rows and columns and columns[-1] < rows[0]:
        a, b, rows, columns = b, a, columns, rows
    order = [*batch, *rows, *summed, *columns]
    made = allocated(case, Layout(tuple(whole.shape[axis] for axis in order), None))
    result = viewed(case, made.taking([*map(order.index, range(a.rank))]), call.shape)

    def as_matrices(x: Layout, *groups: list[int]) -> tuple[Layout, Layout]:
        shape = tuple(prod(x.shape[axis] for axis in group) for group in groups[:3])
        return x.taking([axis for group in groups for axis in group]), Layout(shape, x.dtype)

    left = as_matrices(a, batch, rows, summed, columns)
    return Product(result, [left, as_matrices(b, batch, summed, columns, rows)])


@stride_rule("einsum", "all")
def einsum(call: Call, equation: str, tensors: Sequence[Layout]) -> Layout:
    return product(call, equation, tensors).result
