"""Region rules of the operators that compute: elementwise ones, reductions, products and layers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symshape.algebra import Dim
from symshape.engine.ir import TensorType, Unknown
from symshape.ops.matmul import einsum_labels
from symshape.ops.regions.reads import (
    Access,
    AxisRead,
    Intermediate,
    Read,
    RegionContext,
    Span,
    aligned,
    except_along,
    leading,
    rank_of,
    reshaped,
    transposed,
)
from symshape.ops.regions.registry import regions

# Elementwise operators, and those that make a tensor


@regions("elementwise cast clip addn named einops::match")
def elementwise(op: RegionContext) -> Access:
    """Each element reads the same position of every input, after broadcasting."""
    return broadcasting(op, op.tensors)


def broadcasting(op: RegionContext, operands: Iterable[object]) -> Access:
    axes = range(op.rank)
    return Access([aligned(operand, axes) for operand in operands])


def first_elementwise(op: RegionContext, x: TensorType) -> Access:
    """Elementwise in the first input. The others are parameters, such as a scale."""
    return broadcasting(op, [x])


def converted(op: RegionContext, x: TensorType) -> Access:
    """A cast. Any other input only supplies a dtype."""
    return broadcasting(op, [x])._replace(unread=op.tensors)


def triangle(op: RegionContext, x: TensorType) -> Access:
    """Keeps the elements on one side of a diagonal."""
    return broadcasting(op, [x])._replace(positional=range(op.rank)[-2:])


def random(op: RegionContext) -> Access:
    return Access(is_random=True)


def random_like(op: RegionContext) -> Access:
    """Random numbers in the shape of an input."""
    return Access(unread=op.tensors, is_random=True)


@regions("shape_tensor")
def shape_only(op: RegionContext) -> Access:
    """Reads no element, provided that the rank is known."""
    return Access(unread=[tensor for tensor in op.tensors if tensor.dims is not None])


def filled(op: RegionContext, fill: object = None, like: object = None) -> Access:
    """One value throughout. Of `like`, only the shape and the dtype matter."""
    return Access([aligned(fill, range(op.rank))], unread=[like], takes_sizes=True)


regions("full")(lambda op, shape, dtype, fill=None: filled(op, fill))


@regions("arange")
def positions(op: RegionContext) -> Access:
    """Each element is computed from its position, as in a range or an identity matrix."""
    return Access(positional=range(op.rank))


# Along axes


@regions("reduce transpose swap_axes move_axes")
def by_kept_axes(op: RegionContext, x: object) -> Access:
    """A reduction or a transposition: a kept axis is read in place, and any other wholly."""
    if not isinstance(x, TensorType) or not any(x is tensor for tensor in op.inputs):
        raise Unknown
    return Access([Read(x, op.kept_axes(x))])


def across(op: RegionContext, x: TensorType, axes: Iterable[Dim]) -> Access:
    """Mixes the elements along these axes, as a softmax or a sort does."""
    mixed = [op.axis(axis, x.rank) for axis in axes] if x.rank else []
    return Access([except_along(x, dict.fromkeys(mixed))], positional=mixed)


regions("along_axis")(lambda op, x, axis: across(op, x, [axis]))
regions("top_k")(lambda op, x, k, axis=-1: across(op, x, [axis]))


@regions("cumsum")
def running(
    op: RegionContext, x: TensorType, axis: Dim, exclusive: bool = False, reverse: bool = False
) -> Access:
    """A running total: each element reads those before it or, in `reverse`, those after it."""
    if not x.rank:
        return Access()
    index, gap = op.axis(axis, x.rank), int(exclusive)
    first, last = (gap, None) if reverse else (None, -gap)
    span = Span(index, first, last, edge="skip" if exclusive else "clip")
    return Access([except_along(x, {index: span})])


def halves(op: RegionContext, x: TensorType, axis: int = -1) -> Access:
    """Combines the two halves of an axis elementwise, as a gated activation does."""
    index = op.axis(axis, x.rank)
    starts = 0, op.shape[index]
    return Access([except_along(x, {index: Span(index, at, at)}) for at in starts])


# Products


@regions("matmul")
def matmul(op: RegionContext, a: object, b: object) -> Access:
    """Reads rows of `a` and columns of `b`."""
    if not isinstance(a, TensorType) or not isinstance(b, TensorType):
        raise Unknown
    has_rows, has_columns = a.rank > 1, b.rank > 1
    batch = range(op.rank - has_rows - has_columns)
    rows = [*batch, len(batch), None] if has_rows else [None]
    columns = [*batch, None, op.rank - 1] if has_columns else [None]
    return Access([aligned(a, rows), aligned(b, columns)])


@regions("gemm")
def gemm(
    op: RegionContext,
    a: TensorType,
    b: TensorType,
    addend: object = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Access:
    """A matrix product plus an addend that broadcasts to it."""
    product = matmul(op, _swapped(a) if transpose_a else a, _swapped(b) if transpose_b else b)
    return plus(op, product, addend)


def _swapped(x: TensorType) -> TensorType:
    return transposed(x, [*range(x.rank - 2), x.rank - 1, x.rank - 2]) if x.rank > 1 else x


def plus(op: RegionContext, access: Access, *addends: object) -> Access:
    """Also read these operands elementwise, as a fused bias or residual is read."""
    return access._replace(reads=[*access.reads, *broadcasting(op, addends).reads])


def rowwise(op: RegionContext, x: TensorType) -> Access:
    """Each vector along the last axis is mapped by itself, as by a matrix of packed weights."""
    return across(op, x, [-1])


@regions("einsum")
def einsum(op: RegionContext, equation: str, tensors: Sequence[TensorType]) -> Access:
    """An axis whose label is in the output is read in place, and a summed one wholly."""
    terms, output = einsum_labels(equation, [x.rank for x in tensors])
    places = {label: axis for axis, label in enumerate(output)}
    pairs = zip(tensors, terms, strict=True)
    return Access([Read(x, [places.get(label) for label in term]) for x, term in pairs])


@regions("tensordot")
def tensordot(
    op: RegionContext, a: TensorType, b: TensorType, axes_a: Sequence[Dim], axes_b: Sequence[Dim]
) -> Access:
    places = iter(range(op.rank))
    reads = []
    for x, axes in ((a, axes_a), (b, axes_b)):
        summed = op.axes(axes, x.rank)
        reads.append(Read(x, [None if i in summed else next(places) for i in range(x.rank)]))
    return Access(reads)


# Normalisation


@regions("layer_norm")
def layer_norm(
    op: RegionContext, x: TensorType, axis: Dim = -1, weights: Sequence[object] = ()
) -> list[Access]:
    """Normalises over `axis` and all after it. The outputs are the result and its statistics."""
    statistic = across(op, x, range(op.axis(axis, x.rank), x.rank))
    return [plus(op, statistic, *weights), statistic, statistic]


def channel_norm(
    op: RegionContext,
    x: TensorType,
    weights: Iterable[object],
    over: Iterable[int] = (),
    groups: Dim | None = None,
    axis: int = 1,
) -> Access:
    """Has a weight for each channel, and takes statistics `over` some axes and within `groups`."""
    if x.rank < 2:
        raise Unknown
    changes: dict[int, AxisRead] = dict.fromkeys(over)
    if groups is not None:
        size = op.simplify(x.shape[axis] // groups)
        changes[axis] = grouped(axis, size, size)
    fitting = [w for w in weights if isinstance(w, TensorType) and w.dims == (x.shape[axis],)]
    return Access([except_along(x, changes), *(Read(weight, [axis]) for weight in fitting)])


def grouped(axis: int, outputs: Dim, inputs: Dim) -> AxisRead:
    """Each run of `outputs` positions reads the matching run of `inputs` positions."""
    return axis if outputs == inputs == 1 else Span(axis, divisor=outputs, block=inputs)


# Attention and recurrence


def split_heads(op: RegionContext, x: TensorType, heads: Dim) -> TensorType:
    """From (batch, tokens, heads * size) to (batch, heads, tokens, size), if it is not yet."""
    if x.rank == 4:
        return x
    batch, tokens, width = op.ranked(x, 3)
    parts = reshaped(x, [batch, tokens, heads, op.simplify(width // heads)])
    return transposed(parts, [0, 2, 1, 3])


def merge_heads(op: RegionContext, heads: Intermediate) -> Access:
    """The access of the first output, which holds these heads either apart or side by side."""
    if op.rank == heads.rank:
        return heads.access
    return reshaped(transposed(heads, [0, 2, 1, 3]), op.shape).access._replace(takes_sizes=False)


def attention(
    op: RegionContext,
    query: TensorType,
    key: TensorType,
    value: TensorType,
    masks: Iterable[object] = (),
    lookahead: Dim | None = None,
    shape: Sequence[Dim] | None = None,
) -> Intermediate:
    """Attention over (..., heads, tokens, size). With a `lookahead`, query `i` is causal: it sees
    the keys up to `i + lookahead`."""
    shape = [*query.shape[:-1], value.shape[-1]] if shape is None else shape
    *batch, tokens, size = range(len(shape))
    seen = None if lookahead is None else Span(tokens, None, lookahead)
    reads = [aligned(query, [*batch, tokens, None])]
    for shared, last in ((key, None), (value, size)):
        heads: list[AxisRead] = [*batch]
        if shared.rank > 2 and shared.shape[-3] not in (1, shape[-3]):
            # A head serves a group of query heads. The formula also covers a size that may be 1.
            heads[-1] = grouped(batch[-1], op.simplify(shape[-3] // shared.shape[-3]), 1)
        reads.append(aligned(shared, [*heads, seen, last]))
    reads += [aligned(mask, [*batch, tokens, seen]) for mask in masks]
    return Intermediate(shape, Access(reads, positional=[] if seen is None else [tokens]))


def recurrent(
    x: TensorType,
    batch: tuple[int, int],
    steps: int | None,
    states: Iterable[tuple[object, int]],
    direction: str = "forward",
) -> Access:
    """One output of a recurrent layer. It reads its own item, up to its own step.

    `batch` is the batch axis of `x` and of the output. `steps` is the output's axis of steps, if it
    has one. Each of the `states` comes with its batch axis.
    """
    (own, items), seen = batch, None
    if steps is not None and direction != "bidirectional":
        seen = Span(steps, None, 0) if direction == "forward" else Span(steps, 0, None)
    reads = [leading(x, *((seen, items) if own else (items, seen)))]
    reads += [leading(state, *[None] * axis, items) for state, axis in states if rank_of(state)]
    return Access(reads, positional=[] if steps is None else [steps])


def itemwise(op: RegionContext, *operands: object) -> Access:
    """Each item along the first axis is computed by itself, from that item of these operands."""
    return Access([leading(x, 0) for x in operands], positional=range(1, op.rank))
