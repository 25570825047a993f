"""The public functions that read ONNX models. They import onnx only when they are called."""

from __future__ import annotations

import copy
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from symshape.api.symbol_engine import SymbolEngine

if TYPE_CHECKING:
    import onnx

    from symshape.api.declaring import ShapeLike


def from_onnx(
    model: onnx.ModelProto | str | os.PathLike[str],
    *,
    inputs: Mapping[str, ShapeLike] | None = None,
    assume: Iterable[str] | str = (),
    engine: SymbolEngine | None = None,
) -> SymbolEngine:
    """Infer every shape of an ONNX model. Weights are not loaded, and the model is not changed.

    `inputs` replaces the declared shapes of inputs, by name, in any form that
    `SymbolEngine.tensor` takes.
    `assume` holds facts about the dims, such as `"seq <= 512"`. `engine` is an engine to build
    into, with its own rules and declared dims.
    """
    from symshape.frontends.onnx.building import build
    from symshape.frontends.onnx.storage import load, reporting_bad_names

    with reporting_bad_names(source := load(model)):
        return build(source, inputs, assume, engine)


def annotate_onnx(
    model: onnx.ModelProto | str | os.PathLike[str],
    *,
    inputs: Mapping[str, ShapeLike] | None = None,
    assume: Iterable[str] | str = (),
    engine: SymbolEngine | None = None,
) -> onnx.ModelProto:
    """A copy of the model with every shape's formulas in `value_info` and the outputs.

    The keywords are those of `from_onnx`.
    """
    from symshape.frontends.onnx.annotating import annotate
    from symshape.frontends.onnx.building import build
    from symshape.frontends.onnx.storage import load, reporting_bad_names

    with reporting_bad_names(source := load(model)):
        built = build(source, inputs, assume, engine)
        annotated = source.model if source.path else copy.deepcopy(source.model)
        annotate(annotated, built)
    return source.weights.fill(annotated)
