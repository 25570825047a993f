"""What torch requires of strides: that a view exists, and that a write has one meaning."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from symshape.algebra import Truth, all_of, any_of, eq, negate, prod, total
from symshape.engine.ir import Dims, Node, Op, TensorType, Unknown
from symshape.engine.ir.registry import expand_names
from symshape.engine.ir.types import is_empty
from symshape.ops.aten.calls import AtenOp
from symshape.ops.aten.strides.analysis import SizeCase, StrideAnalysis
from symshape.ops.aten.strides.calls import Sharing
from symshape.ops.aten.strides.layout import (
    Layout,
    can_view,
    is_dense,
    merged_axes,
)
from symshape.ops.aten.strides.rules import (
    IN_PLACE,
    OUT,
    SAME,
    name_of,
    source_of,
)

CHECKED_VIEWS = expand_names("view view_as as_strided as_strided_ view_as_complex")

# Of the operators that write in place, these allow several elements at one address.
_ALLOWING_REPEATS = expand_names("""
    fill_ zero_ masked_fill_ index_put_ _index_put_impl_ index_fill_ embedding_renorm_
""")
# These allow no input to share memory with the target. The others allow the very same elements.
_ALLOWING_NO_OVERLAP = expand_names("""
    index_put_ _index_put_impl_ index_add_ index_copy_ index_reduce_ index_fill_ put_ scatter_
    scatter_add_ scatter_reduce_ cat
""")
# These do not compare their inputs with the target.
_ALLOWING_ANY_OVERLAP = expand_names("fill_ addmm_ addmv_ addbmm_ baddbmm_ mm bmm addmm matmul")


class Reason(NamedTuple):
    """Why torch may refuse a node: a name for the constraint, and a message."""

    name: str
    message: str

    @property
    def doubt(self) -> str:
        """The diagnostic for a node that cannot be checked."""
        return f"the strides are not known, so torch may say: {self.message}"


_NO_VIEW = Reason(
    "view_without_contiguous", "the strides allow no such view; use reshape, or contiguous first"
)
_OUTSIDE = Reason("view_inside_storage", "the view reaches outside the storage")
_MISALIGNED = Reason("view_as_other_dtype", "the strides allow no view with elements of this size")
_REPEATS = Reason(
    "write_without_repeats", "several elements of the target share a single memory location"
)
_OVERLAP = Reason("write_without_overlap", "an input overlaps the target in memory; clone it first")


class Need(NamedTuple):
    """A condition that a node needs, which is None if the strides are not known well enough."""

    condition: Truth | None
    reason: Reason


def has_needs(op: Op) -> bool:
    """Whether torch may refuse an op for its inputs' strides: it is a write, or a checked view."""
    return isinstance(op, AtenOp) and (bool(op.operator.written) or name_of(op) in CHECKED_VIEWS)


def needs_of(analysis: StrideAnalysis, node: Node) -> Iterator[Need]:
    """What a node that `has_needs` needs of its inputs' strides."""
    assert isinstance(node.op, AtenOp)
    name, values = name_of(node.op), analysis.graph.values
    if not node.outputs or not isinstance(result := values[node.outputs[0]], TensorType):
        return
    x = node.inputs[source_of(node.op, 0)]
    given = values[x]
    if not isinstance(given, TensorType) or given.dims is None or result.dims is None:
        return  # Whatever made the rank unknown has a diagnostic already.

    def need(question: Callable[[SizeCase], Truth], filled: Dims, reason: Reason) -> Need:
        try:
            return Need(any_of([is_empty(filled), analysis.condition(question, filled)]), reason)
        except Unknown:
            return Need(None, reason)

    if name.startswith("as_strided"):
        yield need(lambda case: _is_inside(case, node.outputs[0]), result.shape, _OUTSIDE)
    elif name in CHECKED_VIEWS and result.dtype != given.dtype:
        yield need(lambda case: _can_resize_elements(case.layout(x), result), (), _MISALIGNED)
    elif name in CHECKED_VIEWS:
        if not analysis.is_plainly_contiguous(x) and _merges(given.shape, result.shape):
            yield need(lambda case: can_view(case.layout(x), result.shape), given.shape, _NO_VIEW)
    elif analysis.rule(node) in (IN_PLACE, OUT):
        if name not in _ALLOWING_REPEATS and _may_be_a_view(analysis, x):
            yield need(lambda case: _has_no_repeats(case, node, x), given.shape, _REPEATS)
        for other in _possible_aliases(analysis, node, x):
            yield need(partial(_are_apart, name, x, other), given.shape, _OVERLAP)


@lru_cache(maxsize=256)
def _merges(shape: Dims, view: Dims) -> bool:
    return bool(merged_axes(shape, view))


# Views


def _is_inside(case: SizeCase, name: str) -> Truth:
    view, base = case.layout(name), case.storage(name)
    whole = case.analysis.graph.values[base]
    assert isinstance(whole, TensorType)
    if base in case.analysis.graph.constants or whole.dtype != view.dtype:
        return True  # The storage's size is not known.
    last = total((size - 1) * stride for size, stride in zip(view.shape, view.strides, strict=True))
    fits = view.offset + last < prod(whole.shape)
    return all_of([fits, view.offset >= 0, *(stride >= 0 for stride in view.strides)])


def _can_resize_elements(x: Layout, result: TensorType) -> Truth:
    if x.dtype is None or result.dtype is None:
        raise Unknown
    if x.dtype.itemsize == result.dtype.itemsize:
        return True
    factor = max(result.dtype.itemsize // x.dtype.itemsize, 1)
    *outer, last = x.strides
    return all_of([eq(last, 1), *(eq(stride % factor, 0) for stride in (*outer, x.offset))])


# Writes


def _may_be_a_view(analysis: StrideAnalysis, name: str) -> bool:
    """A tensor that has its storage to itself is dense."""
    while (origin := analysis.origin(name)) and origin.rule in (SAME, IN_PLACE):
        name = origin.source
    return origin is not None and origin.rule.sharing is not Sharing.NEVER


def _has_no_repeats(case: SizeCase, node: Node, target: str) -> Truth:
    """Torch only looks for a stride of 0. It skips a copy from a tensor to itself."""
    x = case.layout(target)
    axes = zip(x.shape, x.strides, strict=True)
    no_repeats = negate(any_of(all_of([size > 1, eq(stride, 0)]) for size, stride in axes))
    if node.op.name == "aten::copy_" and len(node.inputs) > 1:
        source = node.inputs[1]
        if case.storage(source) == case.storage(target):
            return any_of([no_repeats, _are_same(x, case.layout(source))])
    return no_repeats


def _possible_aliases(analysis: StrideAnalysis, node: Node, target: str) -> list[str]:
    """The node's other inputs that lie in the target's storage at some sizes."""
    assert isinstance(node.op, AtenOp)

    def root(name: str) -> str:
        while (origin := analysis.origin(name)) and origin.rule.sharing is not Sharing.NEVER:
            name = origin.source
        return name

    if name_of(node.op) in _ALLOWING_ANY_OVERLAP:
        return []
    position = source_of(node.op, 0)
    others = [name for i, name in enumerate(node.inputs) if i != position]
    return [name for name in others if root(name) == root(target)]


def _are_same(a: Layout, b: Layout) -> Truth:
    pairs = zip((a.offset, *a.shape, *a.strides), (b.offset, *b.shape, *b.strides), strict=False)
    return a.rank == b.rank and all_of(eq(*pair) for pair in pairs)


def _are_apart(operator: str, target: str, other: str, case: SizeCase) -> Truth:
    """Torch compares only dense tensors, which each fill one interval of their storage."""
    a, b = case.known_layout(target), case.known_layout(other)
    if case.storage(target) != case.storage(other):
        return True
    if not (is_dense(case, a) and is_dense(case, b)):
        return True
    if a.dtype is None or b.dtype is None:
        raise Unknown
    a_start, b_start = a.offset * a.dtype.itemsize, b.offset * b.dtype.itemsize
    a_end = a_start + prod(a.shape) * a.dtype.itemsize
    b_end = b_start + prod(b.shape) * b.dtype.itemsize
    apart = any_of([is_empty(b.shape), a_end <= b_start, b_end <= a_start])
    if operator in _ALLOWING_NO_OVERLAP or a.rank != b.rank:
        return apart
    same = [eq(a_start, b_start), eq(a_end, b_end), *map(eq, a.strides, b.strides)]
    return any_of([apart, all_of(same)])
