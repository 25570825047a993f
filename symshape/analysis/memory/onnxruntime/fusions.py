"""The groups of nodes that onnxruntime fuses into one kernel on the CPU.

A fusion that is missing here only makes the estimate higher, so the table has only those that
happen whatever onnxruntime knows of the shapes.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

from symshape.analysis.memory.onnxruntime.graph import (
    ABSENT,
    FLOAT,
    Kernel,
    KernelGraph,
    RuntimeTensor,
)


class Match(NamedTuple):
    """The kernels of a pattern, its root first, and the tensor for each name in it."""

    kernels: tuple[Kernel, ...]
    names: Mapping[str, RuntimeTensor]


class Fusion(NamedTuple):
    """A pattern, written as nested calls of operators, and the kernel that replaces it.

    In a pattern, `c` is any constant, `s` is any constant scalar, and `w` is the constant weight.
    Another name is any tensor, the same one wherever it appears. Further inputs may follow. Add and
    Mul match in either order, and `(A | B)(x)` matches either operator.
    """

    pattern: str
    name: str
    applies: Callable[[Match], bool] = lambda _: True
    rewrites_weight: bool = False


def _is_per_channel(match: Match) -> bool:
    factor, weight = match.names["b"], match.names["w"]
    spatial = (1,) * (len(weight.shape) - 2)
    return factor.is_constant and factor.shape[-1 - len(spatial) :] == (*weight.shape[:1], *spatial)


def _pads_with_zeros(match: Match) -> bool:
    pad = match.kernels[-1]
    pads = pad.input(1).elements or ()
    is_spatial = bool(pads) and not any((*pads[:2], *pads[len(pads) // 2 :][:2]))
    is_zero = pad.attrs.get("mode", "constant") == "constant" and not any(
        pad.input(2).elements or ()
    )
    return is_spatial and is_zero and match.kernels[0].attrs.get("auto_pad", "NOTSET") == "NOTSET"


def _swaps_the_last_axes(match: Match) -> bool:
    rank = len(match.names["y"].shape)
    swapped = (*range(rank - 2), rank - 1, rank - 2)
    return _is_float(match) and match.kernels[1].attrs.get("perm") == swapped


def _is_float(match: Match) -> bool:
    return match.names["x"].dtype == FLOAT


def _has_a_bias(match: Match) -> bool:
    return match.names["b"].is_constant and len(match.names["b"].shape) == 1


def _is_a_dense_layer(match: Match) -> bool:
    return _has_a_bias(match) and len(match.names["x"].shape) == 2


def _is_over_the_last_axis(match: Match) -> bool:
    last = (-1,), (len(match.names["x"].shape) - 1,)
    means = (kernel for kernel in match.kernels if kernel.name == "ReduceMean")
    return all(mean.attrs.get("axes", mean.input(1).elements) in last for mean in means)


_ERF = "Add(Erf(Div(x, s)), s)"
_TANH = "Add(Tanh(Mul(Add(x, Mul(Pow(x, s), s)), s)), s)"
_CENTRED = "Sub(x, ReduceMean(x))"
_ROOT_MEAN_SQUARE = "Sqrt(Add(ReduceMean(Pow({}, s)), s))"
_ACTIVATION = "(Relu | Sigmoid | Tanh | LeakyRelu | HardSigmoid)"

# In the order in which onnxruntime applies them.
FUSIONS = (
    Fusion("Mul(x, Div(s, y))", "Div", lambda match: match.kernels[1].input(0).elements == (1,)),
    Fusion("Conv(Pad(x, c), w)", "Conv", _pads_with_zeros),
    Fusion("Add(Conv(x, w), b)", "Conv", _is_per_channel),
    Fusion("BatchNormalization(Conv(x, w), c, c, c, c)", "Conv", rewrites_weight=True),
    Fusion("Mul(Conv(x, w), b)", "Conv", _is_per_channel, rewrites_weight=True),
    Fusion("Add(MatMul(x, w), b)", "Gemm", _is_a_dense_layer),
    Fusion(f"Mul(Mul(x, {_ERF}), s)", "Gelu"),
    Fusion(f"Mul(Mul(x, s), {_ERF})", "Gelu"),
    Fusion(
        f"Add(Mul(Div({_CENTRED}, {_ROOT_MEAN_SQUARE.format(_CENTRED)}), c), c)",
        "LayerNormalization",
        _is_over_the_last_axis,
    ),
    Fusion("Mul(Cast(MatMulInteger(x, w)), Mul(y, c))", "MatMulIntegerToFloat"),
    Fusion("Add(MatMulIntegerToFloat(x, w), b)", "MatMulIntegerToFloat", _has_a_bias),
    Fusion("MatMulIntegerToFloat(DynamicQuantizeLinear(x), w)", "DynamicQuantizeMatMul"),
    Fusion(f"{_ACTIVATION}(Conv(x, w))", "FusedConv", _is_float),
    Fusion("Clip(Conv(x, w), c, c)", "FusedConv", _is_float),
    Fusion(f"{_ACTIVATION}(Gemm(x, w))", "FusedGemm", _is_float),
    Fusion(
        f"Mul(Div(x, {_ROOT_MEAN_SQUARE.format('x')}), c)",
        "SimplifiedLayerNormalization",
        _is_over_the_last_axis,
    ),
    Fusion(f"Mul(Mul(x, s), {_TANH})", "FastGelu"),
    Fusion("Mul(x, Sigmoid(Mul(x, s)))", "QuickGelu"),
    Fusion("Mul(x, Sigmoid(x))", "QuickGelu"),
    Fusion("(Gelu | FastGelu)(Add(x, b))", "BiasGelu", _has_a_bias),
    Fusion("(Mul | Div)(MatMul(x, y), s)", "MatMul", _is_float),
    Fusion("MatMul((Mul | Div)(x, s), y)", "MatMul", _is_float),
    Fusion("MatMul(x, (Mul | Div)(y, s))", "MatMul", _is_float),
    Fusion("MatMul(x, Transpose(y))", "MatMul", _swaps_the_last_axes),
)


class _PatternNode(NamedTuple):
    operators: frozenset[str]
    operands: tuple[_Pattern, ...]


_Pattern: TypeAlias = _PatternNode | str


@cache
def _parsed(pattern: str) -> _Pattern:
    def convert(node: ast.expr) -> _Pattern:
        if not isinstance(node, ast.Call):
            return ast.unparse(node)
        return _PatternNode(
            frozenset(ast.unparse(node.func).split(" | ")), (*map(convert, node.args),)
        )

    return convert(ast.parse(pattern, mode="eval").body)


def fuse(graph: KernelGraph) -> list[RuntimeTensor]:
    """Apply each fusion in turn. Returns the weights that were computed anew."""
    fuser = _Fuser(graph)
    for fusion in FUSIONS:
        fuser.apply(fusion)
    graph.kernels = list(fuser.kernels)
    return fuser.new_weights


class _Fuser:
    def __init__(self, graph: KernelGraph) -> None:
        self.kernels = dict.fromkeys(graph.kernels)
        self.new_weights: list[RuntimeTensor] = []
        self._producers, self._readers = graph.producers(), graph.readers()

    def apply(self, fusion: Fusion) -> None:
        pattern = _parsed(fusion.pattern)
        assert isinstance(pattern, _PatternNode)
        for root in [k for k in self.kernels if k.name in pattern.operators and k.outputs]:
            for match in self._matches(pattern, root.outputs[0], Match((), {})):
                if self._is_self_contained(match) and fusion.applies(match):
                    self._replace(match, fusion)
                    break

    def _matches(self, pattern: _Pattern, tensor: RuntimeTensor, found: Match) -> Iterator[Match]:
        if isinstance(pattern, _PatternNode):
            kernel = self._producers.get(tensor)
            if kernel is not None and kernel.name in pattern.operators:
                found = Match((*found.kernels, kernel), found.names)
                yield from self._all_match(pattern.operands, kernel.inputs, found)
                if kernel.name in ("Add", "Mul"):
                    yield from self._all_match(pattern.operands, kernel.inputs[::-1], found)
        elif pattern in ("c", "s"):
            if tensor.is_constant and (pattern == "c" or tensor.size == 1):
                yield found
        elif found.names.get(pattern, tensor) is tensor and (pattern != "w" or tensor.is_constant):
            yield Match(found.kernels, {**found.names, pattern: tensor})

    def _all_match(
        self, patterns: tuple[_Pattern, ...], tensors: list[RuntimeTensor], found: Match
    ) -> Iterator[Match]:
        if not patterns:
            yield found
            return
        for match in self._matches(patterns[0], tensors[0] if tensors else ABSENT, found):
            yield from self._all_match(patterns[1:], tensors[1:], match)

    def _is_self_contained(self, match: Match) -> bool:
        """Whether nothing outside the group reads a tensor from inside it."""
        inside = (tensor for kernel in match.kernels[1:] for tensor in kernel.outputs)
        return all(reader in match.kernels for t in inside for reader in self._readers[t])

    def _replace(self, match: Match, fusion: Fusion) -> None:
        kernels, names = dict.fromkeys(match.kernels), dict(match.names)
        inside = {tensor for kernel in kernels for tensor in kernel.outputs}
        others = [t for k in kernels for t in k.inputs if t not in inside and not t.is_constant]
        if fusion.rewrites_weight:
            names["w"] = names["w"].like()
            self.new_weights.append(names["w"])
        attrs = {key: value for k in kernels if k.name != "Pad" for key, value in k.attrs.items()}
        inputs = [*names.values(), *(t for t in others if t not in names.values())]
        fused = Kernel(fusion.name, inputs, match.kernels[0].outputs, attrs)
        for kernel in kernels:
            del self.kernels[kernel]
            for tensor in kernel.inputs:
                self._readers[tensor].remove(kernel)
        for tensor in inside:
            del self._producers[tensor]
        self.kernels[fused] = None
        self._producers |= dict.fromkeys(fused.outputs, fused)
        for tensor in inputs:
            self._readers[tensor].append(fused)
