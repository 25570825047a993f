"""What is proven about the values of one graph."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

import symshape as ss
from symshape.algebra import Dim, Expr, Facts, Truth, eq
from symshape.rewriting.ir.graph import MAX_TRACKED, Array, Constant

# Dims, or a small tensor's elements. Those of a tensor of bools are conditions.
Sizes: TypeAlias = tuple[Dim, ...]
DType: TypeAlias = np.dtype[Any]


class Knowledge:
    """Shapes and elements by the value's name, as formulas that hold wherever the graph runs.

    Without an engine, only the constants are known. A False from any question means "not proven".
    """

    def __init__(self, engine: ss.SymbolEngine | None = None) -> None:
        view = None if engine is None else ss.GraphBuilder(engine)
        self.prover = Facts() if view is None else view.facts
        self.constants: Mapping[str, Constant] = {}
        self._values: dict[str, object] = {} if view is None else dict(view.values)
        self._simplified: dict[Sizes, Sizes] = {}

    def add_twin(self, name: str, known: str) -> None:
        """Note that a new value equals one that inference has seen."""
        if name not in self._values and known in self._values:
            self._values[name] = self._values[known]

    def add_view(self, name: str, source: str, shape: Sizes) -> None:
        """Note a new value that has another's elements in this shape."""
        self._values[name] = ss.TensorType(shape, self.dtype(source))

    def dtype(self, name: str) -> DType | None:
        holder = self.constants.get(name) or self._values.get(name)
        return holder.dtype if isinstance(holder, ss.TensorType | Constant) else None

    def shape(self, name: str) -> Sizes | None:
        if name in self.constants:
            return self.constants[name].dims
        tensor = self._values.get(name)
        if not isinstance(tensor, ss.TensorType) or tensor.dims is None:
            return None
        return self._settled(tensor.dims)

    def elements(self, name: str) -> Sizes | None:
        """Of a small tensor of integers or bools, in row-major order."""
        if (constant := self.constants.get(name)) is not None:
            is_listed = constant.dtype.kind in "biu" and math.prod(constant.dims) <= MAX_TRACKED
            array = constant.array if is_listed else None
            return None if array is None else tuple(array.ravel().tolist())
        tensor = self._values.get(name)
        if not isinstance(tensor, ss.TensorType) or tensor.values is None or tensor.dtype is None:
            return None
        return self._settled(tensor.values) if tensor.dtype.kind in "biu" else None

    def fill(self, name: str) -> Array | None:
        """The constant that a large tensor of integers or bools holds throughout, as a scalar."""
        tensor = self._values.get(name)
        if not isinstance(tensor, ss.TensorType) or not tensor.ranges or tensor.dtype is None:
            return None
        ends = {end for span in tensor.ranges for end in (span.low, span.high)}
        is_constant = tensor.dtype.kind in "biu" and len(ends) == 1 and is_static(ends)
        return np.array(ends.pop(), tensor.dtype) if is_constant else None

    def _settled(self, sizes: tuple[Any, ...]) -> Sizes:
        """Under all that the graph has taught, later nodes included."""
        if sizes not in self._simplified:
            if not any(isinstance(size, Expr) for size in sizes):
                return sizes
            self._simplified[sizes] = tuple(map(self.prover.simplify, sizes))
        return self._simplified[sizes]

    def holds(self, claim: Truth) -> bool:
        return self.prover.holds(claim)

    def equal(self, a: Dim, b: Dim) -> bool:
        return a == b or self.prover.holds(eq(a, b))

    def same_shape(self, first: str, second: str) -> bool:
        a, b = self.shape(first), self.shape(second)
        return a is not None and b is not None and len(a) == len(b) and all(map(self.equal, a, b))


def is_static(sizes: Iterable[object]) -> TypeGuard[Sequence[int]]:
    return not any(isinstance(size, Expr) for size in sizes)
