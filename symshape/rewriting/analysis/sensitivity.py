"""Which floats must be right to the last bit, because something rounds or compares them later."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import TensorProto

from symshape.rewriting.ir.graph import FunctionKey, Graph, Model, Node, called

# A small change in a float that these read makes only a small change in what they give. Every other
# operator, known or not, is taken to round.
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


class Rounding:
    """Follows values backward from each operator that rounds, through subgraphs and functions."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._found: dict[tuple[Graph, bool], set[str]] = {}

    def sensitive(self, root: Graph) -> set[str]:
        """The values in the main graph or a function whose last bit may change an output by much.

        A function's results count among them, since any caller may round those.
        """
        return self._in_root(root, root is not self._model.graph)

    def _in_root(self, root: Graph, with_results: bool) -> set[str]:
        if (root, with_results) not in self._found:
            found = self._found[root, with_results] = set(root.results if with_results else ())
            self._follow(root, found)
        return self._found[root, with_results]

    def _follow(self, graph: Graph, found: set[str]) -> None:
        for node in reversed(graph.nodes):
            is_passed_on = not found.isdisjoint(node.outputs)
            for body in node.bodies.values():
                if is_passed_on or node.kind != "If":  # The next trip may round a loop's state.
                    found.update(body.results)
                self._follow(body, found)
            found.update(self._sensitive_inputs(node, is_passed_on))

    def _sensitive_inputs(self, node: Node, is_passed_on: bool) -> Iterable[str]:
        if called(node) in self._model.functions and "::" in node.kind:
            return self._arguments(node, called(node), is_passed_on)
        if node.kind in _READING_SHAPES:
            return ()
        if is_passed_on or node.sealed:
            return [*node.inputs, *node.sealed.values()]
        if node.kind in ("Resize", "Upsample"):  # The scales decide the sizes.
            return node.inputs[1:]
        return () if _is_continuous(node) else node.inputs

    def _arguments(self, node: Node, key: FunctionKey, is_passed_on: bool) -> list[str]:
        function = self._model.functions[key]
        inside = self._in_root(function, is_passed_on)
        pairs = zip(node.inputs, function.inputs, strict=False)
        return [argument for argument, parameter in pairs if parameter.name in inside]


def _is_continuous(node: Node) -> bool:
    if node.kind == "Cast" and not node.is_generic:
        return node.attribute("to") in (TensorProto.FLOAT, TensorProto.DOUBLE)
    if node.kind == "MaxPool":  # Its second output tells which element was the largest.
        return not any(node.outputs[1:])
    return node.kind in _CONTINUOUS
