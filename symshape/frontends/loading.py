"""The ways in. Each loads its framework on first use, so that `import symshape` stays light."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from symshape.engine.engine import SymbolEngine

if TYPE_CHECKING:
    import onnx


def from_onnx(
    model: onnx.ModelProto | str | os.PathLike[str], *, inputs=None, assume=()
) -> SymbolEngine:
    """Infer every shape of an ONNX model. Weights are not loaded, and the model is not changed."""
    from symshape.frontends.onnx.building import build, load

    return build(load(model))


def annotate_onnx(model: onnx.ModelProto | str | os.PathLike[str]) -> onnx.ModelProto:
    """A copy of the model with every shape's formulas in `value_info` and the outputs."""
    from symshape.frontends.onnx.annotating import annotated
    from symshape.frontends.onnx.building import build, load

    loaded = load(model)
    return annotated(loaded, build(loaded))
