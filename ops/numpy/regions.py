"""The region rules of NumPy's functions. Each decodes its arguments and calls a shared family."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from symshape.algebra import maximum
from symshape.engine.ir import TensorType, Unknown
from symshape.ops.conversions import as_integer, as_tensor
from symshape.ops.numpy.decoding import as_integers
from symshape.ops.numpy.layout import pad_amounts
from symshape.ops.regions import computing, moving
from symshape.ops.regions.reads import (
    Access,
    AxisRead,
    Edge,
    RegionContext,
    Span,
    except_along,
    reshaped,
)
from symshape.ops.regions.registry import regions

numpy = partial(regions, prefix="numpy::")

_EDGES: dict[str, Edge] = {
    "constant": "skip", "edge": "edge", "reflect": "reflect", "symmetric": "symmetric",
    "wrap": "wrap",
}  # fmt: skip


def _arrays(op: RegionContext, arrays: object) -> list[TensorType]:
    if not isinstance(arrays, list | tuple):
        raise Unknown
    return [as_tensor(op, array) for array in arrays]


def _along(op: RegionContext, a: object, axis: object) -> tuple[TensorType, int]:
    """An array and its axis. If the axis is None, the array is flattened first."""
    x = as_tensor(op, a)
    if axis is None or not x.rank:
        return reshaped(x, [x.size]), 0
    return x, op.axis(as_integer(axis), x.rank)


# Elementwise functions, and those that make an array


def _elementwise(op: RegionContext, *args: object, **kwargs: object) -> Access:
    """A tensor inside a list is not an operand by itself, and so is read wholly."""
    return computing.broadcasting(op, [*args, *kwargs.values()])


_UFUNCS = (name for name, f in vars(np).items() if isinstance(f, np.ufunc) and not f.signature)
numpy(f"""
    {" ".join(_UFUNCS)} ufunc where clip isclose nan_to_num angle around fix i0 imag real round sinc
    iscomplex isneginf isposinf isreal astype copy array asarray asanyarray ascontiguousarray
""")(_elementwise)  # fmt: skip
numpy("store")(lambda op, out, result: computing.broadcasting(op, [out, result]))
numpy("tril triu")(computing.triangle)
numpy("size")(computing.shape_only)
numpy("zeros ones empty")(lambda op: computing.filled(op))
numpy("full")(lambda op, shape, fill_value: computing.filled(op, fill_value))
numpy("zeros_like ones_like empty_like")(lambda op, a: computing.filled(op, like=a))
numpy("full_like")(lambda op, a, fill_value: computing.filled(op, fill_value, like=a))
numpy("arange eye tri identity")(computing.positions)

# Along axes

numpy("""
    transpose swapaxes moveaxis rollaxis matrix_transpose linalg.matrix_transpose sum nansum prod
    nanprod min amin nanmin max amax nanmax all any mean nanmean std var nanstd nanvar median
    nanmedian quantile percentile nanquantile nanpercentile argmin argmax nanargmin nanargmax ptp
    count_nonzero average linalg.norm linalg.vector_norm linalg.matrix_norm
""")(computing.by_kept_axes)  # fmt: skip
numpy("ufunc.reduce")(lambda op, ufunc, array: computing.by_kept_axes(op, array))
numpy("cumsum cumprod nancumsum nancumprod")(
    lambda op, a, axis=None: computing.running(op, *_along(op, a, axis))
)
numpy("ufunc.accumulate")(lambda op, ufunc, a, axis=0: computing.running(op, *_along(op, a, axis)))


def _across(op: RegionContext, a: object, axis: object = -1) -> Access:
    x, index = _along(op, a, axis)
    return computing.across(op, x, [index])


numpy("sort argsort")(_across)
numpy("fft.fft fft.ifft fft.rfft fft.irfft")(lambda op, a, n=None, axis=-1: _across(op, a, axis))


@numpy("diff")
def _diff(
    op: RegionContext, a: object, n: object = 1, axis: object = -1, *ends: object, **named: object
) -> Access:
    if any(end is not None for end in (*ends, *named.values())):
        raise Unknown
    return moving.differences(op, as_tensor(op, a), as_integer(n), as_integer(axis))


# Products

numpy("matmul linalg.matmul")(lambda op, a, b: computing.matmul(op, *_arrays(op, [a, b])))


@numpy("tensordot linalg.tensordot")
def _tensordot(op: RegionContext, a: object, b: object, axes: object = 2) -> Access:
    if isinstance(axes, list | tuple):
        left, right = (as_integers(op, named) for named in axes)
    else:
        count = op.constant(as_integer(axes))
        left, right = range(-count, 0), range(count)
    return computing.tensordot(op, as_tensor(op, a), as_tensor(op, b), left, right)


@numpy("dot")
def _dot(op: RegionContext, a: object, b: object) -> Access:
    x, y = _arrays(op, [a, b])
    return _tensordot(op, x, y, (-1, -min(y.rank, 2)) if x.rank and y.rank else 0)


@numpy("outer linalg.outer")
def _outer(op: RegionContext, a: object, b: object) -> Access:
    return _tensordot(op, _along(op, a, None)[0], _along(op, b, None)[0], 0)


@numpy("einsum")
def _einsum(op: RegionContext, equation: object, *operands: object) -> Access:
    if not isinstance(equation, str):
        raise Unknown
    return computing.einsum(op, equation, _arrays(op, operands))


def _convolution(default_mode: str) -> Callable[..., Access]:
    def rule(op: RegionContext, a: object, v: object, mode: str = default_mode) -> Access:
        signal, kernel = _arrays(op, [a, v])
        if not signal.rank or not kernel.rank:
            raise Unknown
        taps = kernel.shape[0]
        # NumPy swaps the operands if the kernel is the longer one. Only "full" is then the same.
        excess = 0 if mode == "full" else op.simplify(maximum(taps - signal.shape[0], 0))
        before = {"full": taps - 1, "same": taps // 2, "valid": 0}[mode]
        span = Span(0, -before - excess, taps - 1 - before + excess)
        return Access([except_along(signal, {0: span})])

    return rule


numpy("convolve")(_convolution("full"))
numpy("correlate")(_convolution("valid"))

# Moving elements

numpy("squeeze expand_dims")(moving.reshape)
numpy("broadcast_to")(moving.expand)
numpy("tile")(lambda op, a: moving.tile(op, as_tensor(op, a)))
numpy("flipud")(lambda op, m: moving.flip(op, m, [0]))
numpy("fliplr")(lambda op, m: moving.flip(op, m, [1]))
numpy("unstack")(lambda op, x, *, axis=0: moving.unstack(op, x, as_integer(axis)))
numpy("stack")(lambda op, arrays, axis=0: moving.stack(op, _arrays(op, arrays), as_integer(axis)))
numpy("split array_split")(
    lambda op, a, cuts, axis=0: moving.split(op, as_tensor(op, a), as_integer(axis))
)
numpy("hstack")(lambda op, arrays: moving.stack_in(op, _arrays(op, arrays), "h"))
numpy("vstack")(lambda op, arrays: moving.stack_in(op, _arrays(op, arrays), "v"))
numpy("dstack")(lambda op, arrays: moving.stack_in(op, _arrays(op, arrays), "d"))


@numpy("reshape")
def _reshape(op: RegionContext, a: object, shape: object = None, order: str = "C") -> Access:
    if order != "C":
        raise Unknown
    return moving.reshape(op, a)


@numpy("concatenate")
def _concatenate(op: RegionContext, arrays: object, axis: object = 0) -> Access:
    parts = [_along(op, array, axis) for array in _arrays(op, arrays)]
    return moving.concat(op, [x for x, _ in parts], parts[0][1])


numpy("ravel")(lambda op, a, order="C": _reshape(op, a, order=order))
numpy("append")(lambda op, arr, values, axis=None: _concatenate(op, [arr, values], axis))


@numpy("flip")
def _flip(op: RegionContext, m: object, axis: object = None) -> Access:
    x = as_tensor(op, m)
    return moving.flip(op, x, range(x.rank) if axis is None else as_integers(op, axis))


@numpy("roll")
def _roll(op: RegionContext, a: object, shift: object, axis: object = None) -> Access:
    x = as_tensor(op, a)
    axes = [0] * (x.rank == 1) if axis is None else as_integers(op, axis)
    return moving.roll(op, x, as_integers(op, shift), axes)


@numpy("repeat")
def _repeat(op: RegionContext, a: object, repeats: object, axis: object = None) -> Access:
    (x, index), counts = _along(op, a, axis), op.ints(as_tensor(op, repeats))
    if len(counts) != 1:
        raise Unknown
    return moving.repeat(op, x, counts[0], index)


@numpy("pad")
def _pad(
    op: RegionContext, array: object, pad_width: object, mode: str = "constant", **options: object
) -> Access:
    if mode not in _EDGES or options.get("reflect_type", "even") != "even":
        raise Unknown
    x = as_tensor(op, array)
    befores = [before for before, _ in pad_amounts(op, x, pad_width)]
    return moving.pad(op, x, range(x.rank), befores, _EDGES[mode], options.get("constant_values"))


@numpy("take")
def _take(
    op: RegionContext,
    a: object,
    indices: object,
    axis: object = None,
    out: None = None,
    mode: str = "raise",
) -> Access:
    if mode != "raise":
        raise Unknown
    x, index = _along(op, a, axis)
    return moving.gather(op, x, as_tensor(op, indices), index)


@numpy("take_along_axis")
def _take_along_axis(op: RegionContext, arr: object, indices: object, axis: object = -1) -> Access:
    x, index = _along(op, arr, axis)
    return moving.gather_elements(op, x, as_tensor(op, indices), index)


@numpy("lib.stride_tricks.sliding_window_view")
def _sliding_window_view(
    op: RegionContext, a: object, window_shape: object, axis: object = None
) -> Access:
    x = as_tensor(op, a)
    axes = range(x.rank) if axis is None else [op.axis(i, x.rank) for i in as_integers(op, axis)]
    if len({*axes}) < len(axes):
        raise Unknown
    pairs = zip(axes, as_integers(op, window_shape), strict=True)
    changes: dict[int, AxisRead] = {index: Span(index, 0, size - 1) for index, size in pairs}
    return Access([except_along(x, changes)])
