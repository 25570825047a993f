"""The memory that a CPU kernel takes for itself while it runs, and that no tensor shows.

These are oneDNN's kernels, those that copy a strided input, and those that keep tables.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence

from symshape.algebra import Dim, all_of, any_of, ceildiv, eq, maximum, minimum, prod, select
from symshape.engine.ir import Unknown
from symshape.engine.ir.registry import expand_names
from symshape.ops.aten.decoding import FLOAT32, FLOAT64
from symshape.ops.aten.strides.calls import Call
from symshape.ops.aten.strides.layout import CONTIGUOUS, Layout, suggested_format
from symshape.ops.aten.strides.temporaries import bytes_of, contiguous_copy, itemsize

SCRATCH: dict[str, Callable[..., Dim]] = {}  # by the name of the operator's shape rule

_THREADS = os.cpu_count() or 1
_MAX_NATIVE_ELEMENTS = 20480  # Torch gives oneDNN a single item only if it is larger.
_MAX_DIRECT_WIDTH = 14  # of a kernel whose gradient oneDNN computes without unfolding
_BOOKKEEPING_BYTES = 32 << 10  # a convolution's padded bias and other small buffers


def _register(names: str, function: Callable[..., Dim]) -> None:
    SCRATCH.update({f"aten::{name}": function for name in expand_names(names)})


def _is_channels_last(call: Call, x: Layout) -> bool:
    try:
        return suggested_format(call.case, x) != CONTIGUOUS
    except Unknown:
        return False


def _blocked(x: Layout, weight: Layout) -> Dim:
    """The copy of an image that oneDNN works on, with its channels in blocks of 8 or 16."""
    axis = x.rank - weight.rank + 1
    channels = x.shape[axis]
    padded = 8 if isinstance(channels, int) and channels <= 8 else 16 * ceildiv(channels, 16)
    return prod([*x.shape[:axis], padded, *x.shape[axis + 1 :]]) * itemsize(x)


def _unfolded(x: Layout, weight: Layout, windows: Layout) -> Dim:
    """One item's windows as the columns of a matrix, one for each position of `windows`."""
    positions = prod(windows.shape[windows.rank - weight.rank + 2 :])
    return positions * prod(weight.shape[1:]) * itemsize(x)


def _batch(x: Layout, weight: Layout) -> Dim:
    return x.shape[0] if x.rank == weight.rank else 1


def _natively(x: Layout, weight: Layout, windows: Layout, groups: Dim) -> Dim:
    """What torch's own kernel unfolds, where torch may use it instead of oneDNN's.

    That is so for a single small item, and for any dtype but float32, which not every CPU has.
    """
    columns, batch = _unfolded(x, weight, windows), _batch(x, weight)
    if x.dtype != FLOAT32:
        return batch * columns + (0 if groups == 1 else bytes_of(windows))
    is_small = prod(x.shape[x.rank - weight.rank + 1 :][:3]) <= _MAX_NATIVE_ELEMENTS
    is_narrow = weight.rank < 4 or any_of(size <= 3 for size in weight.shape[-2:])
    return select(all_of([eq(batch, 1), eq(groups, 1), is_small, is_narrow]), columns, 0)


def _gathered(
    x: Layout, weight: Layout, windows: Layout, stride: Dim | Sequence[Dim], groups: Dim
) -> Dim:
    """oneDNN's buffer in each thread, for a strided 1x1 kernel or groups that fill no blocks."""
    is_skipping = _exceeds_one(stride) and prod(weight.shape[2:]) == 1
    is_ragged = groups != 1 and weight.shape[1] != 1 and weight.shape[1] % 8 != 0
    return _THREADS * _unfolded(x, weight, windows) if is_skipping or is_ragged else 0


def _exceeds_one(steps: Dim | Sequence[Dim]) -> bool:
    return any(step != 1 for step in (steps if isinstance(steps, Sequence) else [steps]))


def convolution(
    call: Call,
    x: Layout,
    weight: Layout,
    *,
    stride: Dim | Sequence[Dim] = 1,
    groups: Dim = 1,
    transposed: bool = False,
) -> Dim:
    """The input's copy is freed before the result is copied out of its blocks."""
    y, is_transposed = call.result, transposed or "transpose" in call.op.name
    windows = x if is_transposed else y
    native = _natively(x, weight, windows, groups)
    if x.dtype == FLOAT64:
        return native
    if _is_channels_last(call, x):
        copies: Dim = 0
    else:
        source, target = _blocked(x, weight), _blocked(y, weight)
        if is_transposed:
            copies = target + maximum(source, target)
        else:
            copies = maximum(source + target - bytes_of(y), target)
    copies += 2 * bytes_of(weight) + _gathered(x, weight, windows, stride, groups)
    return maximum(copies, native) + _BOOKKEEPING_BYTES


def convolution_backward(
    call: Call,
    gradient: Layout,
    x: Layout,
    weight: Layout,
    *,
    stride: Sequence[Dim],
    dilation: Sequence[Dim],
    groups: Dim,
    transposed: bool,
) -> Dim:
    """Where oneDNN has no direct kernel, each of its threads unfolds one item."""
    windows = x if transposed else gradient
    copies = 0 if _is_channels_last(call, x) else _blocked(x, weight)
    copies += _blocked(gradient, weight) + 2 * bytes_of(weight)
    copies += _gathered(x, weight, windows, stride, groups)
    unfolds = _exceeds_one(dilation) or weight.shape[-1] > _MAX_DIRECT_WIDTH
    items = select(unfolds, minimum(_batch(x, weight), _THREADS), 0)
    copies += items * _unfolded(x, weight, windows)
    return maximum(copies, _natively(x, weight, windows, groups)) + _BOOKKEEPING_BYTES


def normalisation(call: Call, x: Layout) -> Dim:
    """A few statistics for each channel of each item."""
    return 4 * prod(x.shape[:2]) * itemsize(x)


def interpolation(call: Call, x: Layout) -> Dim:
    """Tables with an index and a weight for each of up to four taps, along each axis."""
    return 4 * 16 * sum(call.shape[2:])


def _lstm(x: Layout, cell: Layout, features: Dim) -> Dim:
    """One layer's states before and after each step, the gates of one step, and packed weights."""
    batch, hidden = cell.shape[-2:]
    states = 2 * (prod(x.shape[:2]) + batch) * (maximum(features, hidden) + 16 + hidden)
    return (states + 4 * hidden * (batch + 2 * (features + hidden))) * itemsize(x)


def lstm(call: Call, x: Layout, states: Sequence[Layout], *, num_layers: int) -> Dim:
    widest = maximum(x.shape[2], call.shape[2]) if num_layers > 1 else x.shape[2]
    return _lstm(x, states[1], widest)


def lstm_layer(call: Call, x: Layout, *, hx_: Layout) -> Dim:
    """In training, the gates of all steps are needed."""
    return _lstm(x, hx_, x.shape[2]) + 4 * prod(x.shape[:2]) * hx_.shape[-1] * itemsize(x)


def fused_attention(call: Call, query: Layout, key: Layout, value: Layout, mask: object) -> Dim:
    """The kernel of `nn.MultiheadAttention` in evaluation holds all scores, twice with a mask."""
    return (1 if mask is None else 2) * prod(query.shape[:-1]) * key.shape[-2] * itemsize(query)


_register("conv#d conv_transpose#d convolution _convolution", convolution)
_register("convolution_backward", convolution_backward)
_register("batch_norm native_batch_norm group_norm native_group_norm", normalisation)
_register("upsample_nearest#d upsample_linear1d upsample_bilinear2d", interpolation)
_register("upsample_bicubic2d upsample_trilinear3d", interpolation)
_register("lstm.input", lstm)
_register("mkldnn_rnn_layer mkldnn_rnn_layer_backward", lstm_layer)
_register(
    "softmax log_softmax _softmax _log_softmax layer_norm native_layer_norm cross_entropy_loss",
    contiguous_copy,
)
