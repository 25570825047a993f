"""What rules read and return: the types of tensors, and of values built from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, Scalar, Variable, prod, text, variables_of
from symshape.symbols import Opaque

MAX_ELEMENTS = 256  # Shape arithmetic uses far fewer; a larger tensor never carries its elements.

DType: TypeAlias = np.dtype[Any]
Dims: TypeAlias = tuple[Dim, ...]
# What a node reads or writes. None is an absent value.
Value: TypeAlias = "TensorType | Scalar | str | Composite | Opaque | tuple[Value, ...] | None"
# One element of a small tensor: a formula or a constant of the kind that its dtype tells.
Element: TypeAlias = Scalar


class Unknown(Exception):
    """A rule cannot go on. The engine makes its outputs unknown, and reports a reason if given."""


class ValueRange(NamedTuple):
    """The lowest and highest element of an integer tensor, both attained unless it is empty.

    The elements vary only along `axes`, counted from the end. With a `step` they vary along one
    axis, by that much from each to the next. A tensor of floats or bools has a span only if it
    holds one constant throughout.
    """

    low: Dim
    high: Dim
    axes: frozenset[int] = frozenset()
    step: int | None = None


class TensorType:
    """What is known about a tensor. Never changed once made: graphs share types by identity.

    `shape` holds integers and formulas. Reading it for a tensor of unknown rank ends the rule and
    leaves its outputs unknown, so rules need no check; `dims` is the same, or None.
    `values` are a small tensor's elements in row-major order. `spans` are a large integer
    tensor's extremes: one for all of it, or one for each position on its last axis.
    `open_rank` is a formula for a rank that varies with the dims.
    """

    # No attrs class: rules make one for each result, and freezing would double the cost.
    __slots__ = ("dims", "dtype", "open_rank", "spans", "values")

    def __init__(
        self,
        shape: Iterable[Dim] | None,
        dtype: DTypeLike | None,
        values: Iterable[Element] | None = None,
        spans: tuple[ValueRange, ...] | None = None,
        open_rank: Dim | None = None,
    ) -> None:
        self.dims = None if shape is None else tuple(shape)
        self.dtype: DType | None = None if dtype is None else np.dtype(dtype)
        self.values = None if values is None else tuple(values)
        self.spans, self.open_rank = spans, open_rank

    def __reduce__(self) -> tuple[Any, ...]:
        return TensorType, (self.dims, self.dtype, self.values, self.spans, self.open_rank)

    def __repr__(self) -> str:
        return f"{'?' if self.dtype is None else self.dtype}{shape_text(self.dims)}"

    @classmethod
    def of(cls, array: Any, dtype: DTypeLike | None = None) -> TensorType:
        """The type of a constant array, or of an object array of formulas with this dtype."""
        array = np.asarray(array)
        small = array.size <= MAX_ELEMENTS and array.dtype.kind in "biufO"
        values = array.ravel().tolist() if small else None
        return cls(array.shape, array.dtype if dtype is None else dtype, values)

    @property
    def shape(self) -> Dims:
        """The dims. If the rank is unknown, reading this ends the rule."""
        if self.dims is None:
            raise Unknown
        return self.dims

    @property
    def rank(self) -> int:
        """The number of dims."""
        if self.dims is None:
            raise Unknown
        return len(self.dims)

    @property
    def size(self) -> Dim:
        """The number of elements."""
        return prod(self.shape)

    @property
    def elements(self) -> Any:
        """`values` as an object array, on which NumPy's indexing and joining work; or None."""
        if self.values is None:
            return None
        array: Any = np.empty(len(self.values), object)
        array[:] = self.values
        return array.reshape(self.shape)

    def like(self, dtype: DTypeLike | None = None) -> TensorType:
        """A tensor of this shape, known or not, with other contents."""
        dtype = self.dtype if dtype is None else dtype
        return TensorType(self.dims, dtype, open_rank=self.open_rank)


class Composite:
    """A hashable value with types and formulas inside it, such as a sequence of tensors."""

    __slots__ = ()

    def map(self, function: Callable[[Value], Value]) -> Self:
        """A copy with `function` applied to each type, formula, or tuple of them."""
        raise NotImplementedError


def is_small(shape: Iterable[Dim]) -> bool:
    """Whether a tensor of this shape may carry its elements."""
    count = 1
    for dim in shape:
        if not isinstance(dim, int) or dim > MAX_ELEMENTS:
            return False
        count *= dim
    return count <= MAX_ELEMENTS


def shape_text(dims: Iterable[Dim | None] | None) -> str:
    if dims is None:
        return "[...]"
    return f"[{', '.join('?' if dim is None else text(dim) for dim in dims)}]"


def map_formulas(value: Value, function: Callable[[Element], Element]) -> Value:
    """A value of any kind with `function` applied to each scalar inside it."""
    if isinstance(value, TensorType):
        return TensorType(
            value.dims and map(function, value.dims),
            value.dtype,
            value.values and map(function, value.values),
            value.spans
            and tuple(ValueRange(function(s.low), function(s.high), *s[2:]) for s in value.spans),
            None if value.open_rank is None else function(value.open_rank),
        )
    if isinstance(value, Composite):
        return value.map(lambda part: map_formulas(part, function))
    if isinstance(value, tuple):
        return tuple(map_formulas(item, function) for item in value)
    return function(value)


def variables_in(value: Value) -> list[Variable]:
    """Those of a formula, a type or a tuple of them, in the order of their making."""
    found: set[Variable] = set()

    def collect(formula: Element) -> Element:
        found.update(variables_of(formula))
        return formula

    map_formulas(value, collect)
    return sorted(found, key=lambda variable: variable.serial)
