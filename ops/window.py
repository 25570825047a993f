"""Sliding windows: convolutions and pools, on tensors of shape (batch, channels, *spatial)."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numpy.typing import DTypeLike

from symshape.algebra import Dim, ShapeError, Truth, ceildiv, eq, maximum, minimum
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import rule
from symshape.engine.ir.types import TensorType
from symshape.pickling import stored_as


@stored_as("window")
class Window(NamedTuple):
    """How a window moves along one axis. `same` pads to ceil(size/stride) positions."""

    kernel: Dim
    stride: Dim = 1
    dilation: Dim = 1
    before: Dim = 0
    after: Dim = 0
    same: bool = False

    @property
    def reach(self) -> Dim:
        """How many elements the window covers, including the gaps of its dilation."""
        return self.dilation * (self.kernel - 1) + 1

    def slack(self, size: Dim) -> Dim:
        """How far the window can move."""
        return size + (self.before + self.after - self.reach)


def windows(
    op: Context,
    kernel: Sequence[Dim],
    strides: Sequence[Dim] | None = None,
    dilations: Sequence[Dim] | None = None,
    pads: Sequence[Dim] | None = None,
    same: bool = False,
) -> list[Window]:
    """A window for each axis. `pads` lists all the starts, then all the ends."""
    count = len(kernel)
    strides, dilations, pads = (
        strides or [1] * count,
        dilations or [1] * count,
        pads or [0] * 2 * count,
    )
    if (len(strides), len(dilations), len(pads)) != (count, count, 2 * count):
        raise ShapeError(f"strides, dilations and pads must fit a kernel of {count} axes")
    for positive in dict.fromkeys((*kernel, *strides, *dilations)):
        op.require(positive >= 1, "kernel sizes, strides and dilations must be positive")
    columns = zip(kernel, strides, dilations, pads[:count], pads[count:], strict=True)
    return [Window(*column, same) for column in columns]


def _spatial(op: Context, tensor: TensorType, axes: Sequence[Window]) -> list[tuple[Dim, Window]]:
    return list(zip(op.ranked(tensor, len(axes) + 2)[2:], axes, strict=True))


def positions(op: Context, size: Dim, window: Window) -> Dim:
    """How many positions a window has along an axis. The window must fit at least once."""
    if window.same:
        op.require(size >= 1, "a window does not fit an empty axis")
        return ceildiv(size, window.stride)
    margin = window.slack(0)

    def fits_and_count() -> tuple[Truth, Dim]:
        slack = size + margin
        return slack >= 0, slack // window.stride + 1

    # Many layers share a size, a margin and a stride, so the formulas are cached.
    fits, count = op.cached((positions, size, margin, window.stride), fits_and_count)
    op.require(fits, lambda: f"a window of {window.reach} does not fit an axis of size {size}")
    return count


@rule
def conv(
    op: Context,
    tensor: TensorType,
    weight: TensorType,
    axes: Sequence[Window],
    groups: Dim = 1,
    bias: TensorType | None = None,
    dtype: DTypeLike | None = None,
) -> TensorType:
    """A convolution. The weight is (output channels, input channels of a group, *kernel)."""
    sizes = [positions(op, size, window) for size, window in _spatial(op, tensor, axes)]
    filters, depth, *kernel = op.ranked(weight, tensor.rank)
    op.same_shape([kernel, [window.kernel for window in axes]])
    op.same([tensor.shape[1], depth * groups], "the channels of input and weight")
    _require_groups(op, filters, groups, "filters")
    if bias is not None:
        op.same_shape([bias.shape, [filters]])
    op.count_flops(2, tensor.shape[0], filters, depth, *kernel, *sizes)
    return TensorType([tensor.shape[0], filters, *sizes], tensor.dtype if dtype is None else dtype)


def _require_groups(op: Context, channels: Dim, groups: Dim, what: str) -> None:
    message = f"{groups} groups do not divide the {what}"
    op.require(groups > 0, message)
    op.require(eq(channels % groups, 0), message)


@rule
def conv_transpose(
    op: Context,
    tensor: TensorType,
    weight: TensorType,
    axes: Sequence[Window],
    groups: Dim = 1,
    output_padding: Sequence[Dim] | None = None,
    sizes: Sequence[Dim] | None = None,
) -> TensorType:
    """A transposed convolution.

    The weight is (input channels, output channels of a group, *kernel).
    """
    channels, filters, *kernel = op.ranked(weight, tensor.rank)
    op.same_shape([kernel, [window.kernel for window in axes]])
    op.same([tensor.shape[1], channels], "the channels of input and weight")
    _require_groups(op, channels, groups, "input")
    if sizes is None:
        extras = output_padding or [0] * len(axes)
        op.require(len(extras) == len(axes), "the output padding must fit the kernel")
        sizes = [
            n * w.stride if w.same else w.stride * (n - 1) + extra + w.reach - w.before - w.after
            for (n, w), extra in zip(_spatial(op, tensor, axes), extras, strict=True)
        ]
    for size in sizes:
        op.require(size >= 1, "the padding leaves no output")
    op.count_flops(2, *tensor.shape, filters, *kernel)
    return TensorType([tensor.shape[0], filters * groups, *sizes], tensor.dtype)


@rule
def pool(
    op: Context,
    tensor: TensorType,
    axes: Sequence[Window],
    ceil_mode: bool = False,
    overhang: bool = False,
) -> TensorType:
    """Pooling with a sliding window.

    With `overhang`, the window may be wider than its axis. The division by the stride then rounds
    toward zero, as in onnxruntime.
    """
    sizes = []
    require_filled(op, tensor)
    for size, window in _spatial(op, tensor, axes):
        count = _pooled(op, size, window, ceil_mode, overhang)
        op.require(count >= (0 if overhang else 1), f"the window is too wide for size {size}")
        sizes.append(count)
    return TensorType([*tensor.shape[:2], *sizes], tensor.dtype)


def require_filled(op: Context, tensor: TensorType) -> None:
    """Require that a pool's input has no empty axis, unless its batch is empty."""
    for size in tensor.shape[1:]:
        if not op.holds(size >= 1):
            no_batch = False if op.assume(tensor.shape[0] >= 1) else eq(tensor.shape[0], 0)
            op.require((size >= 1) | no_batch, "only the batch of a pool's input may be empty")


def _pooled(op: Context, size: Dim, window: Window, ceil_mode: bool, overhang: bool) -> Dim:
    slack, stride = window.slack(size), window.stride
    if window.same:
        return ceildiv(size, stride)
    if ceil_mode:  # No window starts in the padding at the end.
        return ceildiv(minimum(slack + stride, size + window.before), stride)
    if not overhang or op.holds(slack >= 0):
        return slack // stride + 1
    return maximum(slack // stride + 1, minimum(ceildiv(slack, stride) + 1, 1))


@rule
def pool_to(op: Context, tensor: TensorType, sizes: Sequence[Dim]) -> TensorType:
    """Adaptive pooling: the last axes get these sizes, whatever their own sizes are."""
    op.require(tensor.rank > len(sizes), f"the input needs more than {len(sizes)} axes")
    return TensorType([*tensor.shape[: tensor.rank - len(sizes)], *sizes], tensor.dtype)
