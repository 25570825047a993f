"""The memory that a convolution's kernel takes for itself on the CPU.

Torch has three kinds of kernel. oneDNN's direct ones work on copies whose channels lie in blocks.
Where it has none, each thread unfolds the windows of one item for a matrix product. Torch's own
kernel unfolds the whole batch. Where the choice depends on the CPU, the larger need counts.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from symshape.algebra import Dim, Truth, all_of, any_of, ceildiv, eq, maximum, minimum, prod, select
from symshape.engine.ir import Unknown
from symshape.ops.aten.decoding import FLOAT32, FLOAT64, Ints, listed, per_axis
from symshape.ops.aten.strides.calls import Call
from symshape.ops.aten.strides.layout import CONTIGUOUS, Layout, suggested_format
from symshape.ops.aten.strides.temporaries import SINGLE, bytes_of, contiguous_copy, itemsize

THREADS = os.cpu_count() or 1

_MAX_NATIVE_ELEMENTS = 20480  # Torch gives oneDNN a single item only if it is larger.
_MAX_DIRECT_PADDING = 3  # A direct kernel pads only within its first few outputs.
_MAX_DIRECT_WIDTH = 7  # of a kernel whose gradient oneDNN computes without unfolding
_UNFOLDED_BLOCK = 2 << 20  # A forward pass may unfold as much at a time as a core's cache holds.
_MAX_BLOCKED_WEIGHT = 128 << 10  # It does so only if the weight fits in half of that cache.
_GATHERED_CHANNELS = 144  # The gradient of a strided 1x1 kernel gathers at least so many.
_MAX_PARTIAL_SUMS = 8 << 20  # bytes, for all threads' parts of a direct kernel's weight gradient
_SPREADING_BYTES = 64 << 10  # a thread's tables for a transposed kernel with a stride
_THREAD_BYTES, _TAP_BYTES = 16 << 10, 64  # a thread's small buffers, and its table of a window


def _in_blocks(channels: Dim) -> Dim:
    """The channels, padded to blocks of 8 or 16."""
    return 8 if isinstance(channels, int) and channels <= 8 else 16 * ceildiv(channels, 16)


def _exceeds_one(steps: Ints) -> bool:
    return any(step != 1 for step in listed(steps))


class _Convolution(NamedTuple):
    """A convolution from `x` to `y`, or its transpose."""

    call: Call
    x: Layout
    weight: Layout
    y: Layout
    stride: Ints
    padding: Ints | str
    dilation: Ints
    groups: Dim
    is_transposed: bool

    @property
    def kernel(self) -> Sequence[Dim]:
        return self.weight.shape[2:]

    @property
    def batch(self) -> Dim:
        return self.x.shape[0] if self.x.rank == self.weight.rank else 1

    @property
    def images(self) -> tuple[Layout, Layout]:
        """The image with one position for each window, and the one in which the windows lie."""
        return (self.x, self.y) if self.is_transposed else (self.y, self.x)

    @property
    def is_depthwise(self) -> bool:
        return self.groups != 1 and self.weight.shape[:2] == (self.groups, 1)

    @property
    def has_ragged_groups(self) -> bool:
        """Whether the channels of a group fill no whole blocks."""
        if self.is_depthwise:
            return len(self.kernel) == 3
        sizes = self.weight.shape[0] // self.groups, self.weight.shape[1]
        return self.groups != 1 and any(size % 8 != 0 for size in sizes)

    def is_channels_last(self, image: Layout) -> bool:
        try:
            return suggested_format(self.call.case, image) != CONTIGUOUS
        except Unknown:
            return False

    def dense_copy(self, image: Layout) -> Dim:
        return 0 if self.is_channels_last(image) else contiguous_copy(self.call, image)

    def blocked(self, image: Layout, items: Dim | None = None) -> Dim:
        """The copy that oneDNN works on, of the whole batch or of so many items."""
        channels, *sizes = image.shape[-len(self.kernel) - 1 :]
        count = self.batch if items is None else items
        return count * _in_blocks(channels) * prod(sizes) * itemsize(image)

    def blocked_weight(self) -> Dim:
        filters, depth = self.weight.shape[:2]
        if self.is_depthwise or self.has_ragged_groups:
            return _in_blocks(filters) * depth * prod(self.kernel) * itemsize(self.weight)
        return self.weight_by_groups()

    def weight_by_groups(self) -> Dim:
        """The weight with each group padded to whole blocks."""
        filters, depth = self.weight.shape[:2]
        padded = self.groups * _in_blocks(filters // self.groups) * _in_blocks(depth)
        return padded * prod(self.kernel) * itemsize(self.weight)

    def unfolded(self, axes: int = 3) -> Dim:
        """The windows of one item and one group as a matrix, along the last so many axes."""
        positions = prod(self.images[0].shape[-min(axes, len(self.kernel)) :])
        return positions * prod(self.weight.shape[1:]) * itemsize(self.x)

    def unfolded_in_blocks(self) -> Dim:
        """What a thread unfolds at a time in the forward pass, with the channels first."""
        if self.is_depthwise or _exceeds_one(self.dilation):
            return self.unfolded()
        is_light = bytes_of(self.weight) < _MAX_BLOCKED_WEIGHT
        return select(is_light, minimum(self.unfolded(), _UNFOLDED_BLOCK), self.unfolded())

    def reaches(self) -> list[Dim]:
        """Along each axis, the distance between a window's first and last element."""
        steps = per_axis(self.dilation, len(self.kernel))
        return [step * (size - 1) for step, size in zip(steps, self.kernel, strict=True)]

    def is_direct(self, spreads: bool) -> Truth:
        """Whether oneDNN has a direct kernel.

        A transposed convolution `spreads` each element over a window, as an input's gradient does.
        """
        if self.has_ragged_groups or (spreads and _exceeds_one(self.dilation)):
            return False
        reach = self.reaches()[-1]
        pad = ceildiv(reach, 2) if isinstance(self.padding, str) else listed(self.padding)[-1]
        overflow = (reach - pad) // listed(self.stride)[-1] if spreads else 0
        return maximum(pad, overflow) <= _MAX_DIRECT_PADDING

    def unfolding(self, is_direct: Truth, item: Dim, spreads: bool) -> Dim:
        """The buffers of oneDNN's threads. A strided 1x1 kernel gathers its input in any case."""
        if _exceeds_one(self.stride) and prod(self.kernel) == 1:
            small, large = self.images
            positions = prod(small.shape[-len(self.kernel) :])
            least = spreads * _GATHERED_CHANNELS * positions * itemsize(small)
            return THREADS * maximum(self.blocked(large, 1), least)
        # Threads share the buffer of a single item, unless they unfold it in blocks.
        is_single = all_of([eq(self.batch, 1), eq(self.groups, 1)])
        shared = maximum(item, THREADS * minimum(item, _UNFOLDED_BLOCK))
        return select(is_direct, 0, select(is_single, shared, THREADS * item))

    def spreading(self) -> Dim:
        """To spread an image out by the stride, each thread takes a padded copy of one item.

        It also takes some rows of the result.
        """
        if not _exceeds_one(self.stride):
            return 0
        (small, large), count = self.images, len(self.kernel)
        steps = per_axis(self.stride, count)
        axes = zip(small.shape[-count:], self.reaches(), steps, strict=True)
        positions = prod(size + 2 * (reach // step) for size, reach, step in axes)
        padded = _in_blocks(small.shape[-count - 1]) * positions
        rows = _in_blocks(large.shape[-count - 1]) * (steps[-1] + 1) * large.shape[-1]
        return THREADS * ((padded + rows) * max(itemsize(small), SINGLE) + _SPREADING_BYTES)

    def natively(self) -> Dim:
        """What torch's own kernel takes, where torch may use it instead of oneDNN's.

        That is so for a single small item, and for any dtype but float32, which not every CPU has.
        """
        x, count = self.x, len(self.kernel)
        columns = self.batch * self.unfolded() * (self.groups if count == 3 else 1)
        is_copied = self.is_transposed or self.groups != 1 or contiguous_copy(self.call, x) != 0
        total = columns + is_copied * (bytes_of(x) + bytes_of(self.y) + bytes_of(self.weight))
        if x.dtype != FLOAT32:
            return total
        is_small = prod(x.shape[-count - 1 :][:3]) <= _MAX_NATIVE_ELEMENTS
        is_narrow = count == 1 or any_of(size <= 3 for size in self.kernel[-2:])
        is_plain = all_of([eq(self.batch, 1), eq(self.groups, 1), is_small, is_narrow])
        is_pointwise = prod(self.kernel) == 1 and self.groups != 1  # with a single thread
        return select(any_of([is_plain, is_pointwise]), total, 0)

    def total(self, in_onednn: Dim) -> Dim:
        """The need of whichever kernel runs, on an input that is first made dense."""
        own = self.natively() if self.x.dtype == FLOAT64 else maximum(in_onednn, self.natively())
        tables = THREADS * (_THREAD_BYTES + _TAP_BYTES * prod(self.kernel))
        return own + self.dense_copy(self.x) + tables


def forward(
    call: Call,
    x: Layout,
    weight: Layout,
    *,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: Dim = 1,
    transposed: bool = False,
) -> Dim:
    """The input's copy is freed before the result is copied out of its blocks."""
    y, is_transposed = call.result, transposed or "transpose" in call.op.name
    conv = _Convolution(call, x, weight, y, stride, padding, dilation, groups, is_transposed)
    source, target = conv.blocked(x), conv.blocked(y)
    if is_transposed:
        copies, item = 2 * (source + target) + conv.spreading(), conv.unfolded()
    elif len(conv.kernel) == 3 or conv.has_ragged_groups:
        copies, item = maximum(source, target) + target, conv.unfolded(2)
    elif conv.is_channels_last(x):  # Each thread also transposes its item.
        copies, item = 0, conv.unfolded() + conv.blocked(x, 1)
    else:
        copies = maximum(source + target - bytes_of(y), target)
        item = conv.unfolded_in_blocks()
    weights = bytes_of(weight) + conv.blocked_weight()
    unfolding = conv.unfolding(conv.is_direct(is_transposed), item, is_transposed)
    need = conv.total(copies + weights + unfolding)
    if padding == "same" and any(size % 2 != 1 for size in conv.kernel):
        # The odd element of the padding is added to a copy.
        count = len(conv.kernel)
        need += prod(x.shape[:-count]) * prod(size + 1 for size in x.shape[-count:]) * itemsize(x)
    return need


def backward(
    call: Call,
    gradient: Layout,
    x: Layout,
    weight: Layout,
    *,
    stride: Ints,
    padding: Ints,
    dilation: Ints,
    groups: Dim,
    transposed: bool,
) -> Dim:
    """Some kernels give the input's gradient with its channels last, so it is copied once more."""
    conv = _Convolution(call, x, weight, gradient, stride, padding, dilation, groups, transposed)
    is_last = _exceeds_one(stride) or len(conv.kernel) == 3
    copies = conv.blocked(gradient) + (1 + is_last) * conv.blocked(x)
    weights = bytes_of(weight) + conv.blocked_weight()
    is_plain = len(conv.kernel) < 3 and not conv.is_depthwise and not _exceeds_one(dilation)
    is_direct = all_of([is_plain, conv.is_direct(False), conv.kernel[-1] <= _MAX_DIRECT_WIDTH])
    item = conv.unfolded(2) + 2 * weights
    if conv.is_channels_last(x):  # Each thread also transposes its item.
        copies += 0 if groups == 1 else conv.blocked(x)
        item += conv.unfolded() + conv.blocked(x, 1) + conv.blocked(gradient, 1)
    padded = conv.weight_by_groups()
    sums = bytes_of(weight) + padded + minimum(THREADS * padded, _MAX_PARTIAL_SUMS)
    spreading = 0 if transposed else conv.spreading()
    in_onednn = copies + sums + conv.unfolding(is_direct, item, True) + spreading
    return conv.total(in_onednn) + conv.dense_copy(gradient)
