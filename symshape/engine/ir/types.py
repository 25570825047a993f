"""What rules read and return: the types of tensors, and of values built from them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypeGuard, overload

import numpy as np
from attrs import frozen
from numpy.typing import DTypeLike, NDArray

from symshape.algebra import (
    Cond,
    Dim,
    Int,
    Real,
    Scalar,
    ShapeError,
    Truth,
    Var,
    Variable,
    prod,
    text,
    variables_of,
)
from symshape.algebra.expressions.nodes import Sum
from symshape.pickling import Reduction, reduction, stored_as

MAX_ELEMENTS = 256  # Shape arithmetic uses far fewer; a larger tensor never carries its elements.
_DIM_TYPES = (int, Int)

DType: TypeAlias = np.dtype[Any]
Dims: TypeAlias = tuple[Dim, ...]
# What a node reads or writes. None is an absent value.
Value: TypeAlias = "TensorType | Scalar | str | Composite | Opaque | tuple[Value, ...] | None"
# What a rule returns: one value, or a list with a value for each output.
Outputs: TypeAlias = "Value | Sequence[Value]"
# One element of a small tensor: a formula or a constant of the kind that its dtype tells.
Element: TypeAlias = Scalar


Kind: TypeAlias = Literal["int", "bool", "float", "str", "list", "shape", "any"]


@stored_as("pending")
@frozen
class Opaque:
    """A value that no formula can stand for. It is known once an update has pinned it.

    A `fault` says why this update leaves it without one, as for an item past a list's end. That is
    an error only for whoever reads it, so that a look at an item binds no later update.
    """

    kind: Kind
    fault: str = ""
    # For a list whose possible items are known: each is an item if its condition holds.
    candidates: tuple[tuple[int, Truth], ...] = ()


class Ref(NamedTuple):
    """A value in a graph, or a part of one: `("x", ("shape", 0))` is the first dim of `x`."""

    name: str
    path: tuple[str | int, ...] = ()


KINDS: dict[type, Kind] = {
    bool: "bool", int: "int", float: "float", str: "str", tuple: "list",
    Var: "int", Sum: "int", Int: "int", Cond: "bool", Real: "float",
}  # fmt: skip


def kind_of(value: object) -> Kind:
    """The kind of symbol for plain data or a formula."""
    for cls in type(value).__mro__:
        if cls in KINDS:
            return KINDS[cls]
    if isinstance(value, Opaque):
        return value.kind
    raise TypeError(f"a symbol holds an int, bool, float, str or a list of them, not {value!r}")


class Unknown(Exception):
    """A rule cannot go on. The engine makes its outputs unknown, and reports a reason if given."""

    __module__ = "symshape"


@stored_as("span")
class ValueRange(NamedTuple):
    """The lowest and highest element of an integer tensor, both attained unless it is empty.

    The elements vary only along `axes`, counted from the end. With a `step` they vary along one
    axis, by that much from each to the next. A tensor of floats or bools has a range only if it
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
    `values` are a small tensor's elements in row-major order. `ranges` are a large integer
    tensor's extremes: one for all of it, or one for each position on its last axis.
    `open_rank` is a formula for a rank that varies with the dims.
    """

    # No attrs class: rules make one for each result, and freezing would double the cost.
    __slots__ = ("dims", "dtype", "open_rank", "ranges", "values")

    def __init__(
        self,
        shape: Iterable[Dim] | None,
        dtype: DTypeLike | None,
        values: Iterable[Element] | None = None,
        ranges: tuple[ValueRange, ...] | None = None,
        open_rank: Dim | None = None,
    ) -> None:
        self.dims = None if shape is None else tuple(shape)
        self.dtype: DType | None = None if dtype is None else np.dtype(dtype)
        self.values = None if values is None else tuple(values)
        self.ranges, self.open_rank = ranges, open_rank

    def __reduce__(self) -> Reduction:
        return reduction(
            "tensor type", self.dims, self.dtype, self.values, self.ranges, self.open_rank
        )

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
    def elements(self) -> NDArray[np.object_] | None:
        """`values` as an object array, on which NumPy's indexing and joining work; or None."""
        return None if self.values is None else element_array(self)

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


def element_array(tensor: TensorType) -> NDArray[np.object_]:
    """A tensor's elements as an object array. If they are unknown, this ends the rule."""
    if tensor.values is None or not are_ints(shape := tensor.shape):
        raise Unknown
    array = np.empty(len(tensor.values), object)
    array[:] = tensor.values
    return array.reshape(shape)


def integers_of(tensor: TensorType) -> Sequence[Dim] | None:
    """A tensor's elements, if they are known and are integers or integer formulas."""
    values = tensor.values
    return values if values is not None and are_dims(values) else None


def as_dim(value: object) -> Dim:
    """A value that must be an integer or an integer formula."""
    if not isinstance(value, _DIM_TYPES):
        raise ShapeError(f"expected an integer, got {value!r}")
    return value


def are_dims(values: Sequence[object]) -> TypeGuard[Sequence[Dim]]:
    """Whether each is an integer or an integer formula."""
    return all(map(isinstance, values, repeat(_DIM_TYPES)))


def are_ints(values: Sequence[object]) -> TypeGuard[Sequence[int]]:
    """Whether each is a constant integer."""
    return all(map(isinstance, values, repeat(int)))


def is_small(shape: Sequence[Dim]) -> TypeGuard[Sequence[int]]:
    """Whether a tensor of this shape may carry its elements. Such a shape is constant."""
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


@overload
def map_formulas(value: TensorType, function: Callable[[Element], Element]) -> TensorType: ...
@overload
def map_formulas(value: Dims, function: Callable[[Element], Element]) -> Dims: ...
@overload
def map_formulas(value: Value, function: Callable[[Element], Element]) -> Value: ...
def map_formulas(value: Value, function: Callable[[Element], Element]) -> Value:
    """A value of any kind with `function` applied to each scalar inside it."""
    if isinstance(value, TensorType):
        return TensorType(
            value.dims and map(function, value.dims),
            value.dtype,
            value.values and map(function, value.values),
            value.ranges
            and tuple(ValueRange(function(s.low), function(s.high), *s[2:]) for s in value.ranges),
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
