"""The memory that a CPU kernel takes for itself while it runs, and that no tensor shows.

Only the kernels that take much are listed: oneDNN's, and those that copy a strided input.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, ceildiv, maximum, prod
from symshape.engine.ir import Unknown
from symshape.ops.aten.decoding import FLOAT64
from symshape.ops.aten.strides.calls import Call, expand_names
from symshape.ops.aten.strides.layout import CONTIGUOUS, Layout, suggested_format
from symshape.ops.aten.strides.temporaries import bytes_of, contiguous_copy, itemsize

SCRATCH: dict[str, Callable[..., Dim]] = {}  # by the name of the operator's shape rule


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


def convolution(call: Call, x: Layout, weight: Layout, *, transposed: bool = False) -> Dim:
    """The input's copy is freed before the result is copied out of its blocks."""
    y, is_transposed = call.result, transposed or "transpose" in call.op.name
    if x.dtype == FLOAT64:  # Torch's own kernel unfolds every window.
        windows = x if is_transposed else y
        count = prod(windows.shape) // windows.shape[x.rank - weight.rank + 1]
        return count * prod(weight.shape[1:]) * itemsize(x)
    if _is_channels_last(call, x):
        return 2 * bytes_of(weight)
    source, target = _blocked(x, weight), _blocked(y, weight)
    if is_transposed:
        return source + target + 2 * bytes_of(weight)
    return maximum(source + target - bytes_of(y), target) + 2 * bytes_of(weight)


def convolution_backward(call: Call, gradient: Layout, x: Layout, weight: Layout) -> Dim:
    copies = 0 if _is_channels_last(call, x) else _blocked(x, weight)
    return copies + _blocked(gradient, weight) + 2 * bytes_of(weight)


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
_register("lstm.input", lstm)
_register("mkldnn_rnn_layer mkldnn_rnn_layer_backward", lstm_layer)
_register(
    "softmax log_softmax _softmax _log_softmax layer_norm native_layer_norm cross_entropy_loss",
    contiguous_copy,
)
