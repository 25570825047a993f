"""Replaces the calls of a model's local functions by their bodies."""

from __future__ import annotations

import onnx.inliner
from attrs import evolve

from symshape.frontends.onnx.storage import Source


def with_functions_inlined(source: Source) -> Source:
    """Inline the functions that take inputs, so that slices and batches can be followed into them.

    A function that imports another opset than the model's stays a call.
    """
    calls = [
        (function.domain, function.name) for function in source.model.functions if function.input
    ]
    if not calls:
        return source
    return evolve(source, model=onnx.inliner.inline_selected_functions(source.model, calls))
