"""`GraphFacts`: what is proven about the values of one graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TypeAlias, TypeGuard, TypeVar, TypeVarTuple, cast

import numpy as np

import symshape as ss
from symshape.algebra import Dim, Facts, LimitError, Truth, eq
from symshape.engine.ir.types import DType, Value
from symshape.rewriting.ir.constants import Array, Constant

# A shape, or the elements of a small tensor. Those of a tensor of bools are conditions.
Sizes: TypeAlias = tuple[Dim, ...]
_NUMBERS = frozenset({int, bool})
_Sizes = TypeVarTuple("_Sizes")
_Answer = TypeVar("_Answer")


class GraphFacts:
    """Shapes and elements by the value's name, as formulas that hold whenever the graph runs.

    Without a builder, only the constants are known. A False answer always means "not proven".
    `loop_inputs` holds the types that the engine found for the inputs of each loop's body.
    """

    def __init__(
        self,
        builder: ss.GraphBuilder | None = None,
        loop_inputs: Mapping[str, Sequence[Value]] | None = None,
    ) -> None:
        self.prover = Facts() if builder is None else builder.facts
        self.loop_inputs = loop_inputs or {}
        self.constants: Mapping[str, Constant] = {}
        self._values: dict[str, Value] = {} if builder is None else dict(builder.values)
        # These go by type, since far fewer types than values are distinct.
        self._shapes: dict[Value, Sizes | None] = {}
        self._elements: dict[Value, Sizes | None] = {}
        self._answers: dict[Hashable, object] = {}

    def share_answers(self, other: GraphFacts) -> None:
        """Use the caches of another graph that has learned exactly the same."""
        self._shapes, self._elements, self._answers = other._shapes, other._elements, other._answers

    def add_alias(self, name: str, known: str) -> None:
        """Record that a new value equals one that inference has seen."""
        if name not in self._values and known in self._values:
            self._values[name] = self._values[known]

    def add_view(self, name: str, source: str, shape: Sizes | None) -> None:
        """Record a new value that has the dtype of `source`, and this shape."""
        self._values.setdefault(name, ss.TensorType(shape, self.dtype(source)))

    def dtype(self, name: str) -> DType | None:
        holder = self.constants.get(name) or self._values.get(name)
        return holder.dtype if isinstance(holder, (ss.TensorType, Constant)) else None

    def shape(self, name: str) -> Sizes | None:
        if name in self.constants:
            return self.constants[name].dims
        if (tensor := self._values.get(name)) not in self._shapes:
            dims = tensor.dims if isinstance(tensor, ss.TensorType) else None
            self._shapes[tensor] = dims and self.simplified(dims)
        return self._shapes[tensor]

    def elements(self, name: str) -> Sizes | None:
        """The elements of a small tensor of integers or bools, in row-major order."""
        if name in self.constants:
            return self.constants[name].elements
        if (tensor := self._values.get(name)) not in self._elements:
            self._elements[tensor] = self._elements_of(tensor)
        return self._elements[tensor]

    def _elements_of(self, tensor: Value) -> Sizes | None:
        if not isinstance(tensor, ss.TensorType) or tensor.values is None or tensor.dtype is None:
            return None
        return self.simplified(cast("Sizes", tensor.values)) if tensor.dtype.kind in "biu" else None

    def fill(self, name: str) -> Array | None:
        """The one constant that fills a large tensor of integers or bools, as a scalar."""
        tensor = self._values.get(name)
        if not isinstance(tensor, ss.TensorType) or not tensor.ranges or tensor.dtype is None:
            return None
        ends = {end for each in tensor.ranges for end in (each.low, each.high)}
        is_constant = tensor.dtype.kind in "biu" and len(ends) == 1 and is_static(ends)
        return np.array(ends.pop(), tensor.dtype) if is_constant else None

    def simplified(self, sizes: Sizes) -> Sizes:
        """Simplify formulas under all facts of the graph, including those from later nodes."""
        return tuple(map(self.prover.simplify, sizes))

    def holds(self, claim: Truth) -> bool:
        return self.prover.holds(claim)

    def equal(self, a: Dim, b: Dim) -> bool:
        return a is b or self.cached(_are_equal, a, b)

    def is_positive(self, size: Dim) -> bool:
        return size >= 1 if isinstance(size, int) else self.cached(_is_positive, size)

    def cached(
        self, question: Callable[[GraphFacts, *_Sizes], _Answer], *sizes: *_Sizes
    ) -> _Answer:
        """`question(self, *sizes)`, asked only once. The same sizes recur in every layer."""
        if (key := (question, sizes)) not in self._answers:
            self._answers[key] = question(self, *sizes)
        return cast("_Answer", self._answers[key])

    def same_shape(self, first: str, second: str) -> bool:
        a, b = self.shape(first), self.shape(second)
        return a is not None and b is not None and len(a) == len(b) and all(map(self.equal, a, b))


def _are_equal(facts: GraphFacts, a: Dim, b: Dim) -> bool:
    try:
        return a == b or facts.holds(eq(a, b))
    except LimitError:  # Their difference is too long a formula.
        return False


def _is_positive(facts: GraphFacts, size: Dim) -> bool:
    return facts.holds(size >= 1)


def is_static(sizes: Iterable[object]) -> TypeGuard[Sequence[int]]:
    """Whether all are numbers, not formulas."""
    return _NUMBERS.issuperset(map(type, sizes))
