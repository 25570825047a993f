"""What onnxruntime's graph optimisers make of a graph, as far as that matters for memory."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

from symshape.analysis.memory.onnxruntime.conversions import (
    block_channels,
    move_channels_last,
    run_quantised,
    widen_float16,
)
from symshape.analysis.memory.onnxruntime.fusions import fuse
from symshape.analysis.memory.onnxruntime.graph import ABSENT, Kernel, KernelGraph, RuntimeTensor

_RANDOM = {
    "RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial",
    "Bernoulli", "Dropout",
}  # fmt: skip


def optimise(
    graph: KernelGraph, block: int, outer: Mapping[RuntimeTensor, RuntimeTensor] = {}
) -> list[RuntimeTensor]:
    """Rewrite a graph and its subgraphs in place. Returns the constants that this computes.

    `block` is the number of channels in a block of the NCHWc layout, or 1 if there is none.
    `outer` maps the tensors that the enclosing graphs have dropped to their replacements.
    """
    replacements = dict(outer)
    made = _simplify(graph, replacements)
    for kernel in graph.kernels:
        for body in kernel.bodies:
            inside = optimise(body, block, replacements)
            made += [] if body.is_repeat else inside
    run_quantised(graph)
    made += fuse(graph)
    move_channels_last(graph)
    if block > 1:
        made += block_channels(graph, block)
    return made + widen_float16(graph)


def _simplify(
    graph: KernelGraph, replacements: dict[RuntimeTensor, RuntimeTensor]
) -> list[RuntimeTensor]:
    """Drop kernels that do nothing, merge equal ones, and fold those that read only constants."""
    kept: list[Kernel] = []
    folded: list[RuntimeTensor] = []
    seen: dict[Hashable, Kernel] = {}
    outputs = set(graph.outputs)
    for kernel in graph.kernels:
        kernel.inputs = [replacements.get(tensor, tensor) for tensor in kernel.inputs]
        is_internal = outputs.isdisjoint(kernel.outputs)
        is_pure = not kernel.bodies and kernel.name not in _RANDOM
        if is_internal and _does_nothing(kernel):
            replacements[kernel.outputs[0]] = kernel.inputs[0]
        elif is_pure and _is_foldable(kernel):
            for tensor in kernel.outputs:
                tensor.is_constant = True
            folded += kernel.outputs if kernel.name != "Constant" else []
        elif (
            is_pure
            and is_internal
            and (twin := seen.setdefault(_key(kernel), kernel)) is not kernel
        ):
            replacements.update(zip(kernel.outputs, twin.outputs, strict=True))
        else:
            kept.append(kernel)
    graph.kernels = kept
    return folded


def _does_nothing(kernel: Kernel) -> bool:
    if len(kernel.outputs) != 1:
        return False
    if kernel.name == "Cast":
        return kernel.input(0).dtype == kernel.outputs[0].dtype
    if kernel.name == "Dropout":  # Its third input says whether it is training.
        return kernel.input(2) is ABSENT or kernel.input(2).elements == (False,)
    return kernel.name == "Identity"


def _is_foldable(kernel: Kernel) -> bool:
    if kernel.name == "Shape":
        dims = kernel.input(0).formulas
        return dims is not None and all(isinstance(dim, int) for dim in dims)
    # Quantised weights stay as they are, and are dequantised for each request.
    return kernel.name != "DequantizeLinear" and all(x.is_constant for x in kernel.inputs)


def _key(kernel: Kernel) -> Hashable:
    """Equal for kernels that compute the same. Small constants compare by their elements."""
    inputs = [
        (x.shape, x.dtype, x.elements) if x.is_constant and x.elements else x for x in kernel.inputs
    ]
    return kernel.name, len(kernel.outputs), *kernel.attrs.items(), *inputs
