"""Keeps the shapes that a model declares true when its inputs or its nodes change."""

from __future__ import annotations

from collections.abc import Sequence

import onnx
from attrs import evolve

from symshape.algebra import Dim, text, variables_of
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.analysis.onnx_inference import shapes_by_onnx
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel
from symshape.rewriting.ir.value_info import DeclaredSize, declared_dims, with_dims


def only_fixes_dims(old: Sequence[onnx.ValueInfoProto], new: Sequence[onnx.ValueInfoProto]) -> bool:
    """Whether the new inputs are a special case of the old ones, so that annotations stay true."""
    meanings: dict[int | str, DeclaredSize] = {}
    for before, after in zip(map(declared_dims, old), map(declared_dims, new), strict=True):
        if before is None:
            continue
        if after is None or len(before) != len(after):
            return False
        for a, b in zip(before, after, strict=True):
            is_fixed = isinstance(a, str) and isinstance(b, int)
            if a is not None and (meanings.setdefault(a, b) != b or not (a == b or is_fixed)):
                return False
    return True


def without_sizes(model: OnnxModel) -> OnnxModel:
    """Remove the sizes from all annotations, because they were written for other inputs.

    The main outputs keep their dim names. `with_true_annotations` fills in their sizes later.
    """

    def blank(value: onnx.ValueInfoProto, keeps_names: bool) -> onnx.ValueInfoProto:
        dims = declared_dims(value)
        kept = dims and [n if keeps_names and isinstance(n, str) else None for n in dims]
        return with_dims(value, kept)

    def cleared(graph: OnnxGraph) -> OnnxGraph:
        is_main = graph.source is model.graph.source
        return evolve(
            graph,
            inputs=graph.inputs if is_main else [blank(value, False) for value in graph.inputs],
            outputs=[blank(value, is_main) for value in graph.outputs],
            value_info={name: with_dims(value, None) for name, value in graph.value_info.items()},
        )

    return model.map_graphs(cleared)


def contradicts(dims: Sequence[DeclaredSize], shape: Sequence[Dim]) -> bool:
    pairs = zip(dims, shape, strict=False)
    differ = any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs)
    return differ or len(dims) != len(shape)


def with_true_annotations(
    model: OnnxModel, facts: GraphFacts, fixes: bool, redefines_dims: bool
) -> OnnxModel:
    """Update the main graph's annotations. With `fixes`, constant sizes become numbers.

    An annotation that inference contradicts is always corrected. It may have gone unnoticed while
    sizes were computed at run time, but ONNX's checker rejects it once they are constants. The
    checker would also reject a true size where ONNX's inference is wrong, as for some pools, so
    that size is left unknown.
    """

    def corrected(value: onnx.ValueInfoProto, name: str, is_output: bool) -> onnx.ValueInfoProto:
        dims = declared_dims(value)
        shape = facts.shape(name) if dims is not None or (fixes and is_output) else None
        numbers = [
            d.dim_value if d.HasField("dim_value") else None
            for d in value.type.tensor_type.shape.dim
        ]
        if shape is None or not (fixes or contradicts(numbers, shape)):
            return value
        old: Sequence[DeclaredSize]
        old = dims if dims is not None and len(dims) == len(shape) else [None] * len(shape)
        if redefines_dims:
            old = [
                text(n) if all(v.role == "dim" for v in variables_of(n)) else None for n in shape
            ]
        sizes = [n if isinstance(n, int) else kept for n, kept in zip(shape, old, strict=True)]
        for axis, size in enumerate((by_onnx.get(name) or ())[: len(sizes)]):
            if isinstance(size, int) and isinstance(sizes[axis], int) and size != sizes[axis]:
                sizes[axis] = old[axis] if isinstance(old[axis], str) else None
        return with_dims(value, sizes)

    graph, by_onnx = model.graph, shapes_by_onnx(model) if fixes else {}
    ends = zip(graph.outputs, graph.results, strict=True)
    outputs = [corrected(value, result, True) for value, result in ends]
    value_info = {name: corrected(value, name, False) for name, value in graph.value_info.items()}
    return evolve(model, graph=evolve(graph, outputs=outputs, value_info=value_info))
