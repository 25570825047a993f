"""What onnxruntime knows of each tensor's shape before a request arrives.

It reuses a buffer only between tensors whose shapes it knows to be equal. It knows the file's
annotations and what ONNX's own inference finds, which carries a dim's name along but does no
arithmetic on it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator
from itertools import zip_longest
from typing import TypeAlias

from symshape.analysis.memory.onnxruntime.graph import Kernel, KernelGraph, RuntimeTensor

Labels: TypeAlias = tuple[Hashable, ...]  # for each axis a number, a name, or None if it is unknown

_BROADCASTING = {
    "Add", "Sub", "Mul", "Div", "Pow", "Mod", "Where", "And", "Or", "Xor", "Equal", "Less",
    "Greater", "LessOrEqual", "GreaterOrEqual", "Max", "Min", "Sum", "Mean",
}  # fmt: skip
_PRODUCTS = {"MatMul", "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"}
_WINDOWS = {"Conv", "FusedConv", "NchwcConv", "ConvTranspose", "MaxPool", "AveragePool"}
_SIZED_BY_INPUTS = {"Expand", "Slice", "Tile", "Pad"}


class ShapeLabels:
    """The labels of the tensors of a graph and its subgraphs.

    onnxruntime makes the target of some Reshape nodes constant, which lets names pass through them.
    `simplifies_reshapes` says whether to take that as true of all that allow it, or of none.
    """

    def __init__(self, graph: KernelGraph, simplifies_reshapes: bool) -> None:
        self._simplifies_reshapes = simplifies_reshapes
        self.of: dict[RuntimeTensor, Labels] = {
            x: tuple(dim if isinstance(dim, int) else str(dim) for dim in x.formulas)
            for x in graph.inputs
            if x.formulas
        }
        self._add(graph)

    def _add(self, graph: KernelGraph) -> None:
        for kernel in graph.in_execution_order():
            for body in kernel.bodies:
                self._add(body)
            for tensor in kernel.outputs:
                if not tensor.is_sequence:
                    self.of[tensor] = tuple(self._merged(kernel, tensor))

    def _merged(self, kernel: Kernel, tensor: RuntimeTensor) -> Iterator[Hashable]:
        for axis, size in enumerate(tensor.shape):
            formula = tensor.formulas[axis] if tensor.formulas else None
            if isinstance(formula, int):
                yield size
            elif len(tensor.declared) == len(tensor.shape) and tensor.declared[axis] is not None:
                yield tensor.declared[axis]
            else:
                yield None if formula is None else self._inferred(kernel, tensor, axis, formula)

    def _labels(self, tensor: RuntimeTensor) -> Labels:
        return (
            tensor.shape if tensor.is_constant else self.of.get(tensor, (None,) * len(tensor.shape))
        )

    def _inferred(
        self, kernel: Kernel, result: RuntimeTensor, axis: int, formula: Hashable
    ) -> Hashable:
        name, from_end = kernel.name, axis - len(result.shape)
        if name in _PRODUCTS and from_end >= -2:
            return self._aligned([kernel.input(from_end + 2)], from_end)
        if name in _BROADCASTING or name in _PRODUCTS:
            return self._aligned(kernel.inputs, from_end)
        is_computed = not all(tensor.is_constant for tensor in kernel.inputs[1:])
        if name == "Reshape":
            source, target = kernel.input(0), kernel.input(1).elements or ()
            is_kept = (source.formulas or ())[axis : axis + 1] == (formula,)
            is_copied = (
                self._simplifies_reshapes if is_computed else target[axis : axis + 1] == (0,)
            )
            return self._labels(source)[axis] if is_kept and is_copied else None
        is_lost = (name in _WINDOWS and axis > 0) or (name in _SIZED_BY_INPUTS and is_computed)
        if is_lost or name in ("Resize", "Upsample") or kernel.bodies:
            return None
        pairs = (zip_longest(x.formulas or (), self._labels(x)) for x in kernel.inputs)
        return next(
            (label for pair in pairs for dim, label in pair if label and dim is formula), None
        )

    def _aligned(self, tensors: Iterable[RuntimeTensor], from_end: int) -> Hashable:
        """The one label that these tensors broadcast to on an axis, if there is one."""
        labels = {self._labels(x)[from_end] for x in tensors if len(x.shape) >= -from_end} - {1}
        return labels.pop() if len(labels) == 1 else None
