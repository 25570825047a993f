"""What ONNX's own shape inference makes of a model. The checker and onnxruntime both run it.

Rewriting lets it see more sizes, which can do harm. It may find fault with a branch that never
runs, or with an If before opset 11 whose branches differ in shape, and some of its rules are wrong.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import onnx

from symshape.rewriting.analysis.knowledge import Knowledge
from symshape.rewriting.interface import dims_of
from symshape.rewriting.ir.graph import Model
from symshape.rewriting.ir.reading import subgraphs
from symshape.rewriting.ir.writing import WeightlessWriter, write_model


class Inferred:
    """ONNX's inference on one model, run when it is first asked about."""

    def __init__(self, model: Model) -> None:
        self._model = model

    @functools.cached_property
    def _outcome(self) -> onnx.GraphProto | str:
        proto = write_model(self._model, WeightlessWriter)
        try:
            return onnx.shape_inference.infer_shapes(proto, check_type=True, strict_mode=True).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            return str(error).strip()

    @property
    def error(self) -> str | None:
        return self._outcome if isinstance(self._outcome, str) else None

    def is_worse_than(self, original: Inferred) -> bool:
        return self.error is not None and original.error is None

    def stacks_otherwise(self, other: Inferred, facts: Knowledge) -> bool:
        """Whether a Loop that may make no trip would give an empty tensor of another shape.

        onnxruntime takes that shape from this inference, with 0 for each size that is unknown.
        """
        ours = {
            item: shape
            for output, item, shape in self._stacks
            if not facts.holds((facts.shape(output) or (0,))[0] >= 1)
        }
        return bool(ours) and any(ours.get(item, s) != s for _, item, s in other._stacks)

    @functools.cached_property
    def _stacks(self) -> list[tuple[str, str, list[int]]]:
        nodes = (node for graph in self._model.graphs() for node in graph.nodes)
        if not any(node.kind == "Loop" for node in nodes) or isinstance(self._outcome, str):
            return []
        return [*_stacks_in(self._outcome)]


def _stacks_in(graph: onnx.GraphProto) -> Iterator[tuple[str, str, list[int]]]:
    """Each output that a Loop stacks, with the name and the inferred shape of one item."""
    for node in graph.node:
        for body in subgraphs(node):
            yield from _stacks_in(body)
            states = len(node.input) - 2
            items = body.output[1 + states :] if node.op_type == "Loop" else ()
            for output, item in zip(node.output[states:], items, strict=False):
                yield (
                    output,
                    item.name,
                    [n if isinstance(n, int) else 0 for n in dims_of(item) or ()],
                )
