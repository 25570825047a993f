"""Decides whether two runs gave the same outputs, allowing for rounding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from symshape.frontends.onnx.verification.running import Array, Feeds, RunOutput, RunOutputs

# Folding and another batch size may change the last bits of a float, and later nodes amplify that.
# For an output whose elements are all below 1, the absolute tolerance shrinks with the largest.
_RELATIVE, _ABSOLUTE = 1e-3, 1e-4
_HALF_PRECISION_SLACK = 20
# This relative change alters how long sums round, and its square is below float32's precision.
_NUDGE = 2**-11
_NOISE_FACTOR = 4  # A difference may be this many times the largest measured rounding error.
# A difference above this fraction of an output's largest element is never rounding.
_MAX_EXCUSED = 0.1

Errors = NDArray[np.float64]


def tensors_of(output: RunOutput) -> Iterator[Array]:
    """The tensors in an output. A sequence gives its items, and a map gives its values as one."""
    if isinstance(output, list):
        for item in output:
            yield from tensors_of(item)
    elif output is not None:
        yield np.array([*output.values()]) if isinstance(output, dict) else output


def is_all_nan(outputs: RunOutputs) -> bool:
    """Whether there are floats, and all are NaN. Almost any two models agree on such outputs."""
    floats = [x for x in tensors_of([*outputs.values()]) if x.size and x.dtype.kind == "f"]
    return bool(floats) and all(np.isnan(x).all() for x in floats)


def is_blank(output: RunOutput) -> bool:
    """Whether an output has no element but NaN, so that only its shape can be compared."""
    return all(np.isnan(x).all() if x.dtype.kind == "f" else not x.size for x in tensors_of(output))


def other_type(wanted: RunOutput, got: RunOutput) -> str:
    """Describe how an output differs in dtype or shape, or return "" if it does not."""
    old, new = ([f"{x.dtype}{[*x.shape]}" for x in tensors_of(side)] for side in (wanted, got))
    if len(old) != len(new):
        return f"has {len(new)} items, not {len(old)}"
    return next((f"is {b}, not {a}" for a, b in zip(old, new, strict=True) if a != b), "")


def other_elements(wanted: RunOutput, got: RunOutput, noise: Sequence[Errors] = ()) -> str:
    """Describe how the elements of two outputs of one type differ, or return "" if they agree.

    `noise` holds measurements of the runtime's own rounding error in each element.
    """
    pairs = list(zip(tensors_of(wanted), tensors_of(got), strict=True))
    if all(np.array_equal(a, b) for a, b in pairs):
        return ""
    old, new = elements_of(wanted), elements_of(got)
    dtype = pairs[0][0].dtype
    rounding = np.nan_to_num(np.max(noise, axis=0), posinf=0) if noise else np.zeros_like(old)
    # An integer may differ only where rounding changes it in the original too.
    if dtype.kind != "f":
        differs = np.concatenate([np.ravel(a != b) for a, b in pairs])
        return "has other elements" if (differs & (rounding == 0)).any() else ""
    slack = _HALF_PRECISION_SLACK if dtype.itemsize < 4 else 1
    largest = abs(old[np.isfinite(old)]).max(initial=0)
    excused = _NOISE_FACTOR * np.maximum(rounding, np.median(rounding))
    least, most = slack * _ABSOLUTE * min(largest, 1), max(_MAX_EXCUSED * largest, _ABSOLUTE)
    tolerance = least + np.minimum(excused, most)
    far = ~np.isclose(new, old, slack * _RELATIVE, tolerance, equal_nan=True)
    return f"differs by up to {abs(new[far] - old[far]).max():.3g}" if far.any() else ""


def elements_of(output: RunOutput) -> Errors:
    """All numbers in one vector. Each string counts as 0."""
    parts = [np.zeros(x.size) if x.dtype.kind in "OU" else x.ravel() for x in tensors_of(output)]
    return np.concatenate([np.zeros(0), *parts], dtype=np.float64)


def nudged(feeds: Feeds, seed: int, sign: int) -> Feeds:
    """Change each float by a tiny random fraction.

    The opposite `sign` gives the opposite change.
    """
    random = np.random.default_rng(seed)

    def moved(x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        step = max(_NUDGE, 4 * np.spacing(np.ones((), x.dtype)).item())
        factors = 1 + sign * step * random.uniform(-1, 1, x.shape)
        return np.asarray(x.astype(np.float64) * factors).astype(x.dtype)

    return {n: [*map(moved, x)] if isinstance(x, list) else moved(x) for n, x in feeds.items()}


def rounding_in(middle: RunOutput, ends: Sequence[RunOutput]) -> Errors | None:
    """Measure rounding error as the second difference of the outputs across a nudge.

    `ends` are the outputs for the two signs. The model's linear response cancels between them, so
    what remains is rounding. Returns None if the nudge changed a shape.
    """
    if any(other_type(middle, end) for end in ends):
        return None
    with np.errstate(invalid="ignore"):
        bend: Errors = np.sum([elements_of(end) - elements_of(middle) for end in ends], axis=0)
    return abs(bend)
