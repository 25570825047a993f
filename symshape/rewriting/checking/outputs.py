"""Whether two runs gave the same outputs, but for rounding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from symshape.frontends.onnx.verification.running import Array, Feeds, Output, Outputs

# Folding and another batch size may change the last bits of a float, and later nodes amplify that.
_RELATIVE, _ABSOLUTE = 1e-3, 1e-4
_HALF_PRECISION_SLACK = 20
_NUDGE = 2**-11  # enough to change how long sums round, and its square is below float32's precision
_NOISE_FACTOR = 4  # by which a difference may exceed the largest rounding that was measured
_MAX_EXCUSED = 0.1  # of an output's largest element; no larger difference counts as rounding

Errors = NDArray[np.float64]


def tensors_of(output: Output) -> Iterator[Array]:
    """Those in a sequence, and the values of a map as one."""
    if isinstance(output, list):
        for item in output:
            yield from tensors_of(item)
    elif output is not None:
        yield np.array([*output.values()]) if isinstance(output, dict) else output


def is_all_nan(outputs: Outputs) -> bool:
    """Whether there are floats, and all are NaN. Almost any two models agree on such outputs."""
    floats = [x for x in tensors_of([*outputs.values()]) if x.size and x.dtype.kind == "f"]
    return bool(floats) and all(np.isnan(x).all() for x in floats)


def other_type(wanted: Output, got: Output) -> str:
    """How an output differs in its dtype or shape. Empty if it does not."""
    old, new = ([f"{x.dtype}{[*x.shape]}" for x in tensors_of(side)] for side in (wanted, got))
    if len(old) != len(new):
        return f"has {len(new)} items, not {len(old)}"
    return next((f"is {b}, not {a}" for a, b in zip(old, new, strict=True) if a != b), "")


def other_elements(wanted: Output, got: Output, noise: Sequence[Errors] = ()) -> str:
    """How the elements of two outputs of one type differ. Empty if they do not.

    `noise` holds measurements of the runtime's own rounding in each element.
    """
    pairs = list(zip(tensors_of(wanted), tensors_of(got), strict=True))
    if all(np.array_equal(a, b) for a, b in pairs):
        return ""
    old, new = elements_of(wanted), elements_of(got)
    dtype = pairs[0][0].dtype
    rounding = np.nan_to_num(np.max(noise, axis=0), posinf=0) if noise else np.zeros_like(old)
    if dtype.kind != "f":  # An index may change only where the original's own does.
        differs = np.concatenate([np.ravel(a != b) for a, b in pairs])
        return "has other elements" if (differs & (rounding == 0)).any() else ""
    slack = _HALF_PRECISION_SLACK if dtype.itemsize < 4 else 1
    largest = abs(old[np.isfinite(old)]).max(initial=0)
    excused = _NOISE_FACTOR * np.maximum(rounding, np.median(rounding))
    tolerance = slack * _ABSOLUTE + np.minimum(excused, _MAX_EXCUSED * largest)
    far = ~np.isclose(new, old, slack * _RELATIVE, tolerance, equal_nan=True)
    return f"differs by up to {abs(new[far] - old[far]).max():.3g}" if far.any() else ""


def elements_of(output: Output) -> Errors:
    """All numbers in one vector. Each string counts as 0."""
    parts = [np.zeros(x.size) if x.dtype.kind in "OU" else x.ravel() for x in tensors_of(output)]
    return np.concatenate([np.zeros(0), *parts], dtype=np.float64)


def nudged(feeds: Feeds, seed: int, sign: int) -> Feeds:
    """With each float moved by a tiny random share of itself. The other `sign` moves it back."""
    random = np.random.default_rng(seed)

    def moved(x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        step = max(_NUDGE, 4 * np.spacing(np.ones((), x.dtype)).item())
        factors = 1 + sign * step * random.uniform(-1, 1, x.shape)
        return np.asarray(x.astype(np.float64) * factors).astype(x.dtype)

    return {n: [*map(moved, x)] if isinstance(x, list) else moved(x) for n, x in feeds.items()}


def rounding_in(middle: Output, ends: Sequence[Output]) -> Errors | None:
    """How far the outputs at both `ends` of a nudge are from lying on a line through the middle.

    The smooth part of the model's answer to the nudge cancels, and what remains is rounding.
    None if the nudge changed a shape.
    """
    if any(other_type(middle, end) for end in ends):
        return None
    with np.errstate(invalid="ignore"):
        bend: Errors = np.sum([elements_of(end) - elements_of(middle) for end in ends], axis=0)
    return abs(bend)
