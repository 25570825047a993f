"""Finds the values in which a tiny change could change an output by much.

A rewrite may change the last bits of a float, or the sign of a zero, only in the other values.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import NamedTuple

from onnx import TensorProto

from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel, OnnxNode

# A small change in a float input of these operators makes only a small change in their outputs.
# Every other operator, known or not, is assumed to round or compare its inputs.
_CONTINUOUS = frozenset({
    "Abs", "Add", "Atan", "Attention", "AveragePool", "BatchNormalization", "Celu", "Clip",
    "Concat", "Conv", "ConvTranspose", "Cos", "Cosh", "CumSum", "DepthToSpace", "DequantizeLinear",
    "DFT", "Div", "Dropout", "Einsum", "Elu", "Erf", "Exp", "Expand", "Flatten", "Gather",
    "GatherElements", "GatherND", "Gelu", "Gemm", "GlobalAveragePool", "GlobalMaxPool",
    "GroupNormalization", "GRU", "HardSigmoid", "HardSwish", "Identity", "InstanceNormalization",
    "LayerNormalization", "LeakyRelu", "Log", "LogSoftmax", "LpNormalization", "LSTM", "MatMul",
    "Max", "Mean", "Min", "Mish", "Mul", "Neg", "Pad", "Pow", "PRelu", "Reciprocal", "ReduceL1",
    "ReduceL2", "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd",
    "ReduceSum", "ReduceSumSquare", "Relu", "Reshape", "RMSNormalization", "RNN", "RotaryEmbedding",
    "ScatterElements", "ScatterND", "Selu", "Sigmoid", "SimplifiedLayerNormalization", "Sin",
    "Sinh", "Slice", "Softmax", "Softplus", "Softsign", "SpaceToDepth", "Split", "Sqrt", "Squeeze",
    "STFT", "Sub", "Sum", "Swish", "Tanh", "Tile", "Transpose", "Trilu", "Unsqueeze", "Where",
})  # fmt: skip
_READING_SHAPES = frozenset({"Shape", "Size"})
# These give the same result for 0.0 and -0.0.
_IGNORING_ZERO_SIGNS = _READING_SHAPES | {
    "Abs", "Cos", "Equal", "Exp", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Log",
    "Sigmoid", "Softmax",
}  # fmt: skip


class Sensitivity:
    """A backward dataflow analysis, through subgraphs and functions.

    `amplified` gives the inputs of a node that are sensitive in any case. All other inputs of a
    node are sensitive if one of its outputs is, unless its operator is `absorbing`. `in_outputs`
    makes the model's outputs sensitive.
    """

    def __init__(
        self,
        model: OnnxModel,
        amplified: Callable[[OnnxNode], Iterable[str]],
        absorbing: Container[str],
        in_outputs: bool = False,
    ) -> None:
        self._in_outputs = in_outputs
        self._model, self._amplified, self._absorbing = model, amplified, absorbing
        self._found: dict[tuple[OnnxGraph, bool], set[str]] = {}

    @classmethod
    def to_rounding(cls, model: OnnxModel) -> Sensitivity:
        """Finds the floats that must be right to the last bit."""
        return cls(model, _rounded_inputs, _READING_SHAPES)

    @classmethod
    def to_zero_signs(cls, model: OnnxModel, in_outputs: bool) -> Sensitivity:
        """Finds the floats in which 0.0 and -0.0 may lead to different numbers, as in `1 / x`.

        With `in_outputs`, the sign of a zero in an output counts as such a difference.
        """
        return cls(model, _inputs_with_sign_read, _IGNORING_ZERO_SIGNS, in_outputs)

    def in_root(self, root: OnnxGraph) -> set[str]:
        """The sensitive values in the main graph or a function, and in its subgraphs.

        A function's results are always sensitive, since some caller may amplify a change in them.
        """
        return self._in_root(root, self._in_outputs or root is not self._model.graph)

    def _in_root(self, root: OnnxGraph, with_results: bool) -> set[str]:
        if (root, with_results) not in self._found:
            found = self._found[root, with_results] = set(root.results if with_results else ())
            self._follow(root, found)
        return self._found[root, with_results]

    def _follow(self, graph: OnnxGraph, found: set[str]) -> None:
        for node in reversed(graph.nodes):
            is_sensitive = not found.isdisjoint(node.outputs)
            for body in node.bodies.values():
                # A loop's results are also the inputs of its next trip.
                if is_sensitive or node.kind != "If":
                    found.update(body.results)
                self._follow(body, found)
            found.update(self._sensitive_inputs(node, is_sensitive))

    def _sensitive_inputs(self, node: OnnxNode, is_sensitive: bool) -> Iterable[str]:
        if "::" in node.kind and (function := self._model.functions.get(node.function_key)):
            inside = self._in_root(function, is_sensitive)
            pairs = zip(node.inputs, function.inputs, strict=False)
            return [argument for argument, parameter in pairs if parameter.name in inside]
        if node.kind in self._absorbing:
            return ()
        if is_sensitive or node.bodies or node.opaque_reads:
            return [*node.inputs, *node.opaque_reads.values()]
        return self._amplified(node)


class Sensitivities(NamedTuple):
    """Both analyses of a model, for the values in its main graph or in one function."""

    rounding: Sensitivity
    zero_signs: Sensitivity
    root: OnnxGraph

    def to_rounding(self, name: str) -> bool:
        """Whether the last bits of a value may change an output by much."""
        return name in self.rounding.in_root(self.root)

    def to_zero_signs(self, name: str) -> bool:
        """Whether -0.0 in place of 0.0 in a value may change an output."""
        return name in self.zero_signs.in_root(self.root)


def _rounded_inputs(node: OnnxNode) -> Iterable[str]:
    if node.kind in ("Resize", "Upsample"):  # The scales decide the sizes.
        return node.inputs[1:]
    if node.kind == "Cast":
        is_continuous = node.get_int("to") in (TensorProto.FLOAT, TensorProto.DOUBLE)
    elif node.kind == "MaxPool":  # Its second output tells which element was the largest.
        is_continuous = not any(node.outputs[1:])
    else:
        is_continuous = node.kind in _CONTINUOUS
    return () if is_continuous else node.inputs


def _inputs_with_sign_read(node: OnnxNode) -> Iterable[str]:
    """A division by zero, a bit pattern and a text all show the sign. So may a custom operator."""
    if node.kind == "Div":
        return node.inputs[1:]
    if node.kind == "Cast":
        may_print = node.has_attribute_refs or node.get_int("to") == TensorProto.STRING
        return node.inputs if may_print else ()
    reads_sign = node.kind in ("Reciprocal", "Pow", "BitCast", "CastLike") or "::" in node.kind
    return node.inputs if reads_sign else ()
