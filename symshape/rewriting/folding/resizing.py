"""Evaluates Resize on a constant, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from symshape.rewriting.ir.constants import MAX_CONSTANT_BYTES, Array
from symshape.rewriting.ir.graph import OnnxNode

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_MARGIN = 1e-3  # A runtime may compute a position with an error of up to this much.


def interpolates(node: OnnxNode) -> bool:
    """Whether the node is a Resize that does arithmetic on the elements."""
    return node.kind == "Resize" and node.get_string("mode", "nearest") != "nearest"


def resize(
    node: OnnxNode, x: Array, roi: Array | None, scales: Array | None, sizes: Array | None = None
) -> Array:
    """Raises ValueError for the rarer options, and wherever runtimes may differ."""
    is_stretched = node.get_string("keep_aspect_ratio_policy", "stretch") == "stretch"
    if not is_stretched or node.get_int("antialias") or node.get_int("exclude_outside"):
        raise ValueError("an option is not supported")
    axes = node.get_ints("axes") or range(x.ndim)
    old = np.array([x.shape[axis] for axis in axes])
    if sizes is not None and sizes.size:
        new, factors = sizes, sizes / old
    elif scales is not None and np.array_equal(scales * old, np.rint(scales * old)):
        new, factors = (scales * old).astype("i8"), scales.astype("f8")
    else:
        raise ValueError("the sizes depend on rounding")
    if (
        not x.size
        or min(new) < 1
        or x.size * math.prod(np.maximum(factors, 1)) > MAX_CONSTANT_BYTES
    ):
        raise ValueError("the tensor is empty or too large")
    if interpolates(node) and x.dtype.kind != "f":
        raise ValueError("runtimes round interpolated integers in their own ways")
    result = x
    for axis, size, factor in zip(axes, new.tolist(), factors.tolist(), strict=True):
        if size != x.shape[axis]:
            at = _positions(node, x.shape[axis], size, factor)
            along = _interpolated if interpolates(node) else _nearest
            result = np.moveaxis(along(node, np.moveaxis(result, axis, -1), at, factor), -1, axis)
    return result.astype(x.dtype)


def _positions(node: OnnxNode, old: int, new: int, factor: float) -> Array:
    """For each index of the result, its position on the axis of the input."""
    mode, index = node.get_string("coordinate_transformation_mode", "half_pixel"), np.arange(new)
    if mode == "asymmetric":
        return index / factor
    if mode == "align_corners":
        return index * (old - 1) / max(new - 1, 1)
    if mode == "half_pixel" or (mode == "pytorch_half_pixel" and new > 1):
        return (index + 0.5) / factor - 0.5
    raise ValueError("the transformation is not supported")


def _nearest(node: OnnxNode, x: Array, at: Array, factor: float) -> Array:
    """A position on the border between two elements is refused, unless float32 gets it exactly."""
    rounded = _ROUNDINGS[node.get_string("nearest_mode", "round_prefer_floor")]
    is_exact = float(np.float32(factor)) == factor and x.shape[-1] * len(at) < 2**22
    close = rounded(at - _MARGIN) != rounded(at + _MARGIN)
    if (close & (at > 0) & ~(is_exact & (at * 2 == np.rint(at * 2)))).any():
        raise ValueError("the choice of an element depends on rounding")
    return x[..., np.clip(rounded(at), 0, x.shape[-1] - 1).astype("i8")]


def _interpolated(node: OnnxNode, x: Array, at: Array, factor: float) -> Array:
    is_cubic, a = node.get_string("mode") == "cubic", node.get_float("cubic_coeff_a", -0.75)
    neighbours = np.floor(at).astype("i8")[:, None] + ([-1, 0, 1, 2] if is_cubic else [0, 1])
    d = abs(neighbours - at[:, None])
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4)
    weights = np.where(d <= 1, near, far) if is_cubic else 1 - d
    return np.asarray((x[..., np.clip(neighbours, 0, x.shape[-1] - 1)] * weights).sum(-1))
