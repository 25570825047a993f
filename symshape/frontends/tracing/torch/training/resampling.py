"""`interpolate` above autograd. Torch's own C++ would fix the sizes to compute the result's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor
from torch.fx.node import Argument

from symshape.frontends.tracing.introspection.patches import Function, Patch
from symshape.frontends.tracing.torch import internals

_KERNELS = (
    "upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", "_upsample_nearest_exact1d",
    "_upsample_nearest_exact2d", "_upsample_nearest_exact3d",
    "upsample_linear1d", "upsample_bilinear2d", "upsample_bicubic2d", "upsample_trilinear3d",
    "_upsample_bilinear2d_aa", "_upsample_bicubic2d_aa",
)  # fmt: skip


def symbolic_resampling() -> list[Patch]:
    return [(internals.layer_bindings, name, partial(_resampler, name)) for name in _KERNELS]


def _resampler(name: str, original: Function) -> Function:
    def resample(x: Tensor, sizes: Sequence[int] | None, *settings: Argument) -> object:
        """The last setting holds the scale factors, which are given if `sizes` is not."""
        *others, scales = settings
        if sizes is None:
            sizes = [math.floor(n * scale) for n, scale in zip(x.shape[2:], scales, strict=True)]
        return getattr(torch.ops.aten, name).default(x, sizes, *others, *scales or ())

    return resample
