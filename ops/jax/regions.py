"""The region rules of JAX's primitives. Each decodes its parameters and calls a shared family."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from symshape.algebra import Dim
from symshape.engine.ir import Op, TensorType, Unknown
from symshape.ops.jax.primitives import Axes
from symshape.ops.regions import computing, moving, sliding
from symshape.ops.regions.reads import Access, Read, RegionContext, Span, transposed
from symshape.ops.regions.registry import Dialect, find_rule, regions
from symshape.ops.window import Window

jax = partial(regions, prefix="jax::")


class _Jax(Dialect):
    def is_known(self, op: Op) -> bool:
        """Whether it has a region rule. Having shapes says nothing, as JAX gives those of all."""
        return find_rule(op) is not None


DIALECT = _Jax()

# Computing

jax(
    "abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp complex conj "
    "convert_element_type copy cos cosh digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt "
    "imag integer_pow is_finite le lgamma log log1p logistic lt max min mul name ne neg nextafter "
    "not or pow real reduce_precision rem round rsqrt select_n sharding_constraint shift_left "
    "shift_right_arithmetic shift_right_logical sign sin sinh sqrt square stop_gradient sub tan "
    "tanh xor"
)(computing.elementwise)
jax("iota")(computing.positions)
jax("random_bits")(computing.random)
jax("size")(lambda op: Access())
jax("top_k")(lambda op, x, *, axis: computing.across(op, x, [axis]))
jax("cumsum cumprod cummax cummin cumlogsumexp")(
    lambda op, x, *, axis, reverse: computing.running(op, x, axis, reverse=reverse)
)


@jax("reduce_sum reduce_prod reduce_max reduce_min reduce_and reduce_or reduce_xor argmax argmin")
def _reduce(op: RegionContext, x: TensorType, *, axes: Axes) -> Access:
    places = iter(range(op.rank))
    return Access([Read(x, [None if axis in axes else next(places) for axis in range(x.rank)])])


@jax("dot_general")
def _dot(
    op: RegionContext, a: TensorType, b: TensorType, *, dimension_numbers: Sequence[Sequence[Axes]]
) -> Access:
    """The output has the batch axes, then the other axes of `a`, then those of `b`."""
    summed_axes, batch_axes = dimension_numbers
    places, reads = iter(range(len(batch_axes[0]), op.rank)), []
    for x, summed, batch in zip((a, b), summed_axes, batch_axes, strict=True):
        fixed = dict.fromkeys(summed) | {axis: place for place, axis in enumerate(batch)}
        reads.append(Read(x, [fixed[i] if i in fixed else next(places) for i in range(x.rank)]))
    return Access(reads)


# Moving

jax("squeeze")(moving.reshape)
jax("tile")(moving.tile)
jax("split")(moving.split)
jax("unstack")(moving.unstack)
jax("rev")(lambda op, x, *, dimensions: moving.flip(op, x, dimensions))
jax("transpose")(lambda op, x, *, permutation: transposed(x, permutation).access)
jax("concatenate")(lambda op, *parts, dimension: moving.concat(op, parts, dimension))
jax("stack")(lambda op, *parts, axis: moving.stack(op, parts, axis))


@jax("reshape")
def _reshape(op: RegionContext, x: TensorType, *, dimensions: Axes | None) -> Access:
    return moving.reshape(op, x if dimensions is None else transposed(x, dimensions))


@jax("broadcast_in_dim")
def _broadcast(op: RegionContext, x: TensorType, *, broadcast_dimensions: Axes) -> Access:
    return Access([Read(x, broadcast_dimensions)], takes_sizes=True)


@jax("slice")
def _slice(
    op: RegionContext, x: TensorType, *, start_indices: Sequence[Dim], strides: Sequence[Dim] | None
) -> Access:
    pairs = zip(start_indices, strides or [1] * x.rank, strict=True)
    return moving.slices(op, x, range(x.rank), [slice(start, None, step) for start, step in pairs])


@jax("pad")
def _pad(
    op: RegionContext, x: TensorType, fill: TensorType, *, padding_config: Sequence[Sequence[Dim]]
) -> Access:
    if any(between != 0 for _, _, between in padding_config):
        raise Unknown
    return moving.pad(op, x, range(x.rank), [before for before, _, _ in padding_config], fill=fill)


@jax("gather")
def _gather(
    op: RegionContext, x: TensorType, indices: TensorType, *, dimension_numbers: Sequence[Axes]
) -> Access:
    """The indices are read in place, and may point anywhere in `x`."""
    offset_axes, *_, batch_axes = dimension_numbers
    places = [axis for axis in range(op.rank) if axis not in offset_axes]
    positional = [*offset_axes, *(places[axis] for axis in batch_axes)]
    return Access([Read(x), Read(indices, [*places, None])], positional=positional)


# Sliding


@jax("reduce_window_max reduce_window_min reduce_window_sum")
def _reduce_window(
    op: RegionContext,
    x: TensorType,
    *,
    window_dimensions: Sequence[Dim],
    window_strides: Sequence[Dim],
    window_dilation: Sequence[Dim],
    base_dilation: Sequence[Dim],
    padding: Sequence[Sequence[Dim]],
) -> Access:
    if any(factor != 1 for factor in base_dilation):
        raise Unknown
    return sliding.pool(
        op, x, _windows(window_dimensions, window_strides, window_dilation, padding)
    )


def _windows(
    kernel: Sequence[Dim],
    strides: Sequence[Dim],
    dilations: Sequence[Dim],
    padding: Sequence[Sequence[Dim]],
) -> list[Window]:
    columns = zip(kernel, strides, dilations, padding, strict=True)
    return [Window(size, stride, gap, pads[0], pads[1]) for size, stride, gap, pads in columns]


@jax("conv_general_dilated")
def _conv(
    op: RegionContext,
    x: TensorType,
    weight: TensorType,
    *,
    dimension_numbers: Sequence[Axes],
    window_strides: Sequence[Dim],
    padding: Sequence[Sequence[Dim]],
    lhs_dilation: Sequence[Dim],
    rhs_dilation: Sequence[Dim],
    feature_group_count: int,
    batch_group_count: int,
) -> Access:
    """Input and output must have one layout, with the channels either second or last."""
    layout, weight_layout, output_layout = map(list, dimension_numbers)
    is_last = layout == [0, x.rank - 1, *range(1, x.rank - 1)]
    if (
        layout != output_layout
        or batch_group_count != 1
        or not (is_last or layout == sorted(layout))
    ):
        raise Unknown
    filters = transposed(weight, weight_layout)
    windows = _windows(filters.shape[2:], window_strides, rhs_dilation, padding)
    access = sliding.conv(op, x, filters, windows, feature_group_count, channels_last=is_last)
    if all(factor == 1 for factor in lhs_dilation):
        return access
    # A transposed convolution spreads its input out, so that element `j` is at `j*factor`.
    first, *others = access.reads
    axes = list(first.axes or ())
    for axis, window, factor in zip(layout[2:], windows, lhs_dilation, strict=True):
        start, last = -window.before, window.reach - 1 - window.before
        axes[axis] = Span(axis, start + factor - 1, last, window.stride, factor, edge="skip")
    return access._replace(reads=[Read(x, axes), *others])
