"""The graph that onnxruntime runs for one request, in which every size is a number."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from math import prod

import numpy as np
from attrs import define, evolve, field

from symshape.algebra import Scalar
from symshape.engine.ir import DType

FLOAT = np.dtype(np.float32)


@define(eq=False)
class RuntimeTensor:
    """A tensor, or a sequence of them. A size that the data decide is at its upper bound."""

    shape: tuple[int, ...] = ()
    dtype: DType = FLOAT
    nbytes: int = 0
    formulas: tuple[Hashable, ...] | None = None  # its dims, unless the data decide one
    elements: tuple[Scalar, ...] | None = None  # of a small tensor
    declared: tuple[int | str | None, ...] = ()  # its dims as the file annotates them
    is_constant: bool = False
    is_sequence: bool = False

    @property
    def size(self) -> int:
        return prod(self.shape)

    def like(
        self, shape: tuple[int, ...] | None = None, dtype: DType | None = None
    ) -> RuntimeTensor:
        """A new tensor with this one's contents, in another layout or precision."""
        shape, dtype = shape or self.shape, dtype or self.dtype
        nbytes = prod(shape) * dtype.itemsize
        return evolve(self, shape=shape, dtype=dtype, nbytes=nbytes, declared=())


ABSENT = RuntimeTensor(is_constant=True)  # an optional input that is left out


@define(eq=False)
class Kernel:
    """A node. Its inputs include the outer tensors that its `bodies` read."""

    name: str
    inputs: list[RuntimeTensor]
    outputs: list[RuntimeTensor]
    attrs: Mapping[str, object] = field(factory=dict)
    bodies: list[KernelGraph] = field(factory=list)

    def input(self, index: int) -> RuntimeTensor:
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    def integer(self, attribute: str, default: int) -> int:
        value = self.attrs.get(attribute)
        return value if isinstance(value, int) else default


@define(eq=False)
class KernelGraph:
    """A main graph or a subgraph.

    The kernels are in the order of their creation, which decides the order in which they run.
    """

    kernels: list[Kernel]
    inputs: list[RuntimeTensor]
    outputs: list[RuntimeTensor]
    runs: bool = True  # False for a branch that this request does not take.
    is_repeat: bool = False  # True for the later trips of a loop that was unrolled.

    def producers(self) -> dict[RuntimeTensor, Kernel]:
        return {tensor: kernel for kernel in self.kernels for tensor in kernel.outputs}

    def readers(self) -> dict[RuntimeTensor, list[Kernel | None]]:
        """The kernels that read each tensor. None stands for whoever reads the graph's outputs."""
        found: dict[RuntimeTensor, list[Kernel | None]] = defaultdict(list)
        for kernel in self.kernels:
            for tensor in kernel.inputs:
                found[tensor].append(kernel)
        for tensor in self.outputs:
            found[tensor].append(None)
        return found

    def in_execution_order(self) -> list[Kernel]:
        """onnxruntime's default order: depth first from the last kernels, the newest input first.

        It often keeps far more tensors alive than the order of the file does.
        """
        producers, age = self.producers(), {kernel: i for i, kernel in enumerate(self.kernels)}
        sources = {
            kernel: sorted({age[producers[t]] for t in kernel.inputs if t in producers})
            for kernel in self.kernels
        }
        read = {index for indices in sources.values() for index in indices}
        pending = [(kernel, False) for kernel in self.kernels if age[kernel] not in read]
        order: list[Kernel] = []
        seen: set[Kernel] = set()
        while pending:
            kernel, is_ready = pending.pop()
            if is_ready:
                order.append(kernel)
            elif kernel not in seen:
                seen.add(kernel)
                pending.append((kernel, True))
                pending += [(self.kernels[index], False) for index in sources[kernel]]
        return order

    def distinct_kernels(self) -> Iterator[Kernel]:
        """Its kernels and those of its subgraphs, each once however often it runs."""
        for kernel in self.kernels:
            yield kernel
            for body in kernel.bodies:
                if not body.is_repeat:
                    yield from body.distinct_kernels()
