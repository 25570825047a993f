"""The kernels that onnxruntime runs in another layout or precision than the model states."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from symshape.analysis.memory.onnxruntime.graph import FLOAT, Kernel, KernelGraph, RuntimeTensor

_ELEMENTWISE_IN_BLOCKS = {
    "Relu", "Sigmoid", "Tanh", "HardSigmoid", "Gelu", "QuickGelu", "BatchNormalization",
}  # fmt: skip
_CHANNEL_ALIGNMENT = 4  # Channels are reordered into blocks only if this divides their number.
# These only move elements, so they run on any dtype.
_ON_FLOAT16 = {
    "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Transpose", "Gather", "Slice", "Split",
    "Concat", "Expand", "Cast", "Shape", "If", "Loop", "Scan",
}  # fmt: skip
_QUANTISED = {
    "Conv": "QLinearConv", "MatMul": "QLinearMatMul", "Gemm": "QLinearMatMul", "Add": "QLinearAdd",
    "Mul": "QLinearMul", "Concat": "QLinearConcat", "Sigmoid": "QLinearSigmoid",
    "LeakyRelu": "QLinearLeakyRelu", "AveragePool": "QLinearAveragePool",
    "GlobalAveragePool": "QLinearGlobalAveragePool", "MaxPool": "MaxPool",
}  # fmt: skip


class _Converter:
    """Gives tensors a second form, and adds the kernels that convert between the two."""

    def __init__(
        self, graph: KernelGraph, convert: Callable[[RuntimeTensor], RuntimeTensor]
    ) -> None:
        self._graph, self._convert = graph, convert
        # The tensors that are made in the second form.
        self.results: dict[RuntimeTensor, RuntimeTensor] = {}
        self._operands: dict[RuntimeTensor, RuntimeTensor] = {}
        self.new_weights: list[RuntimeTensor] = []

    def read(
        self, tensor: RuntimeTensor, convert: Callable[[RuntimeTensor], RuntimeTensor] | None = None
    ) -> RuntimeTensor:
        if tensor in self.results:
            return self.results[tensor]
        if tensor not in self._operands:
            converted = self._operands[tensor] = (convert or self._convert)(tensor)
            if tensor.is_constant:
                self.new_weights.append(converted)
            else:
                self._graph.kernels.append(Kernel("Convert", [tensor], [converted]))
        return self._operands[tensor]

    def write(self, tensor: RuntimeTensor) -> RuntimeTensor:
        self.results[tensor] = self._convert(tensor)
        return self.results[tensor]

    def convert_back(self) -> None:
        """Restore the first form of each result that something still reads in that form."""
        readers = self._graph.readers()
        for tensor, converted in self.results.items():
            if tensor in readers:
                self._graph.kernels.append(Kernel("Convert", [converted], [tensor]))


def block_channels(graph: KernelGraph, block: int) -> list[RuntimeTensor]:
    """Run 2-D convolutions and their neighbours in the NCHWc layout, which pads the channels.

    Returns the reordered weights.
    """

    def padded(count: int) -> int:
        return -(-count // block) * block

    def blocked(x: RuntimeTensor) -> RuntimeTensor:
        return x.like((x.shape[0], padded(x.shape[1]), *x.shape[2:]))

    def reordered(weight: RuntimeTensor) -> RuntimeTensor:
        filters, channels, *window = weight.shape
        return weight.like(
            (padded(filters), channels if channels < block else padded(channels), *window)
        )

    converter, replaced = _Converter(graph, blocked), dict[Kernel, None]()
    for kernel in graph.in_execution_order():
        x, *others = *kernel.inputs, *kernel.outputs
        if len(kernel.outputs) != 1 or not all(map(_is_image, (x, others[-1]))):
            continue
        if kernel.name in ("Conv", "FusedConv") and _has_a_blocked_form(kernel, block):
            is_direct = kernel.integer("group", 1) == 1 and x.shape[1] < block
            kernel.name, replaced[kernel] = "NchwcConv", None
            kernel.inputs = [
                x if is_direct else converter.read(x),
                converter.read(others[0], reordered),
            ]
        elif kernel.name in ("MaxPool", "AveragePool") and x.shape[1] % block == 0:
            kernel.inputs, replaced[kernel] = [converter.read(x)], None
        elif x in converter.results and _stays_blocked(kernel, converter.results, block):
            kernel.inputs = [converter.results.get(tensor, tensor) for tensor in kernel.inputs]
        else:
            continue
        kernel.outputs = [converter.write(kernel.outputs[0])]
    graph.kernels = [*(kernel for kernel in graph.kernels if kernel not in replaced), *replaced]
    converter.convert_back()
    return converter.new_weights


def _is_image(tensor: RuntimeTensor) -> bool:
    return len(tensor.shape) == 4 and tensor.dtype == FLOAT


def _has_a_blocked_form(conv: Kernel, block: int) -> bool:
    weight, groups = conv.input(1), conv.integer("group", 1)
    if not _is_image(weight) or not all(tensor.is_constant for tensor in conv.inputs[1:]):
        return False
    filters, channels = weight.shape[:2]
    if groups == 1:
        return channels < block or channels % _CHANNEL_ALIGNMENT == 0
    if channels == 1 and filters == groups:
        return filters % _CHANNEL_ALIGNMENT == 0
    return channels % block == 0 and filters % (groups * block) == 0


def _stays_blocked(kernel: Kernel, blocked: dict[RuntimeTensor, RuntimeTensor], block: int) -> bool:
    """Whether a kernel whose first input is in blocks runs on it as it is."""
    inputs = kernel.inputs
    if kernel.name in _ELEMENTWISE_IN_BLOCKS or kernel.name.startswith("Global"):
        return True
    if kernel.name in ("Resize", "Upsample"):
        return all(tensor.is_constant for tensor in inputs[1:])
    if not all(tensor in blocked for tensor in inputs):
        return False
    if kernel.name == "Concat":
        return kernel.integer("axis", 0) == 1 and all(x.shape[1] % block == 0 for x in inputs)
    return kernel.name in ("Add", "Sum", "Mul") and len({x.shape for x in inputs}) == 1


def move_channels_last(graph: KernelGraph) -> None:
    """Run quantised convolutions, and the quantised kernels after them, in the NHWC layout."""
    converter = _Converter(graph, RuntimeTensor.like)
    for kernel in graph.in_execution_order():
        follows = kernel.name in _QUANTISED.values() and kernel.inputs[0] in converter.results
        if kernel.name == "QLinearConv" or follows:
            kernel.inputs = [x if x.is_constant else converter.read(x) for x in kernel.inputs]
            kernel.outputs = [*map(converter.write, kernel.outputs)]
    converter.convert_back()


def widen_float16(graph: KernelGraph) -> list[RuntimeTensor]:
    """Compute in float32, since the CPU has few kernels for float16. Returns the cast weights."""
    converter = _Converter(graph, lambda tensor: tensor.like(dtype=FLOAT))
    for kernel in graph.in_execution_order():
        if kernel.name in _ON_FLOAT16:
            continue
        kernel.inputs = [converter.read(x) if x.dtype == np.float16 else x for x in kernel.inputs]
        kernel.outputs = [
            converter.write(y) if y.dtype == np.float16 else y for y in kernel.outputs
        ]
    converter.convert_back()
    return converter.new_weights


def run_quantised(graph: KernelGraph) -> None:
    """Run a kernel on integers where it stands between DequantizeLinear and QuantizeLinear."""
    producers, readers = graph.producers(), graph.readers()

    def is_unsigned(quantised: RuntimeTensor, real: RuntimeTensor) -> bool:
        """Signed activations are made unsigned, but only where they have one reader."""
        is_private = len(readers[quantised]) == len(readers[real]) == 1
        return quantised.dtype == np.uint8 or (quantised.dtype == np.int8 and is_private)

    def source(tensor: RuntimeTensor) -> RuntimeTensor | None:
        kernel = producers.get(tensor)
        if kernel is None or kernel.name != "DequantizeLinear":
            return None
        codes = kernel.inputs[0]
        return codes if codes.is_constant or is_unsigned(codes, tensor) else None

    def target(tensor: RuntimeTensor) -> Kernel | None:
        quantise, *more = readers[tensor] or [None]
        if more or quantise is None or quantise.name != "QuantizeLinear":
            return None
        (result,) = quantise.outputs
        restored = (reader.outputs[0] if reader else result for reader in readers[result])
        return quantise if all(is_unsigned(result, real) for real in restored) else None

    removed = set()
    for kernel in graph.kernels:
        if kernel.name in _QUANTISED and (quantise := target(kernel.outputs[0])):
            inputs = [found for tensor in kernel.inputs if (found := source(tensor))]
            if len(inputs) == len(kernel.inputs):
                kernel.name, kernel.inputs = _QUANTISED[kernel.name], inputs
                kernel.outputs = quantise.outputs
                removed.add(quantise)
    if removed:
        graph.kernels = [kernel for kernel in graph.kernels if kernel not in removed]
        read = graph.readers()
        graph.kernels = [
            k for k in graph.kernels if k.name != "DequantizeLinear" or k.outputs[0] in read
        ]
