"""What rules read and return: the types of tensors, and of values built from them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from itertools import repeat
from typing import Any, Literal, NamedTuple, Self, TypeAlias, TypeGuard, cast, overload

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike, DTypeLike, NDArray

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    Int,
    Real,
    Scalar,
    ShapeError,
    Truth,
    Var,
    Variable,
    any_of,
    eq,
    prod,
    select,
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
Path: TypeAlias = tuple[str | int, ...]  # leads from a value to one of its parts
Kind: TypeAlias = Literal["int", "bool", "float", "str", "list", "shape", "any"]


@stored_as("pending")
@frozen
class Opaque:
    """A value that has no formula, such as a string or a list of unknown length.

    A specialization knows it once an update has given what it depends on. `fault` says why it has
    no value even then, as for an item past the end of a list. That is an error only when the value
    is read, so looking at an item does not restrict later updates.
    """

    kind: Kind
    fault: str = ""
    # For a list whose possible items are known: each is an item if its condition holds.
    candidates: tuple[tuple[int, Truth], ...] = ()


class Ref(NamedTuple):
    """A value in a graph, or a part of one: `("x", ("shape", 0))` is the first dim of `x`."""

    name: str
    path: Path = ()

    def item(self, key: str | int) -> Ref:
        """A part of this value."""
        return Ref(self.name, (*self.path, key))


class NoValue(enum.Enum):
    """What `Symbol.to_value` gives for a value that is not known yet."""

    ANY = "ANY"

    def __repr__(self) -> str:
        return "ANY"

    __str__ = __repr__

    def __reduce_ex__(self, protocol: object) -> Reduction:
        return reduction("any")


ANY = NoValue.ANY


class ArrayContents(NamedTuple):
    """An array that a request gives. `elements` is None if it has too many to follow."""

    shape: tuple[int, ...]
    elements: tuple[int | float, ...] | None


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


def is_formula(value: object) -> bool:
    """Whether it is a formula, a number or a tuple of them, without any "unknown" variable.

    Such a variable only stands in for a result that has no formula, such as `2**n`.
    """
    if isinstance(value, tuple):
        return all(map(is_formula, value))
    stands_in = any(variable.role == "unknown" for variable in variables_of(value))
    return isinstance(value, Expr | int | float) and not stands_in


def formula_of(variable: Variable) -> Scalar:
    """A variable as a value. A bool is stored as an integer that is 0 or 1."""
    return variable >= 1 if isinstance(variable, Var) and variable.boolean else variable


class Unknown(Exception):
    """Raised by a rule that cannot continue. Its outputs become unknown; a message is reported."""

    __module__ = "symshape"


class MalformedError(ShapeError):
    """An operation is invalid at all sizes. This is an error even in a branch that is not taken."""


@stored_as("span")
class ValueRange(NamedTuple):
    """The lowest and highest element of an integer tensor, both attained unless it is empty.

    The elements vary only along `axes`, counted from the end. With a `step` they vary along one
    axis, by that much from each to the next. A tensor of floats or bools has a range only if it
    holds one constant throughout.

    If the ends are not `attained`, they are only bounds, and `axes` and `step` say nothing.
    """

    low: Dim
    high: Dim
    axes: frozenset[int] = frozenset()
    step: int | None = None
    attained: bool = True


class TensorType:
    """What is known about a tensor. Never changed once made: graphs share types by identity.

    `shape` holds integers and formulas. Reading it for a tensor of unknown rank ends the rule and
    leaves its outputs unknown, so rules need no check; `dims` is the same, or None.
    `values` are a small tensor's elements in row-major order. `ranges` are a large integer
    tensor's extremes: one for all of it, or one for each position on its last axis.
    `open_rank` is a formula for a rank that varies with the dims.
    """

    # This is not a frozen attrs class, which would take twice as long to create.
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
        return f"{dtype_text(self.dtype)}{shape_text(self.dims)}"

    @classmethod
    def of(cls, array: ArrayLike, dtype: DTypeLike | None = None) -> TensorType:
        """The type of a constant array, or of an object array of formulas with this dtype."""
        data = np.asarray(array)
        small = data.size <= MAX_ELEMENTS and data.dtype.kind in "biufO"
        values = data.ravel().tolist() if small else None
        return cls(data.shape, data.dtype if dtype is None else dtype, values)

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


class ConditionalType(TensorType):
    """A tensor whose type is `then` where `condition` holds, and `otherwise` elsewhere.

    Read as a `TensorType`, it has what the two share, which may not even be a rank. An op that
    reads it is inferred once for each side, so nothing is lost if the sides agree again later.
    """

    __slots__ = ("condition", "otherwise", "then")

    # `follow(context, op, inputs)` infers an op that has this among its inputs. It needs the rule
    # for branches, so the subclass in `ops/control/branch.py` defines it.
    follow: Callable[..., Outputs]

    def __init__(
        self, shared: TensorType, condition: Cond, then: TensorType, otherwise: TensorType
    ) -> None:
        super().__init__(shared.dims, shared.dtype, shared.values, shared.ranges, shared.open_rank)
        self.condition, self.then, self.otherwise = condition, then, otherwise

    def under(self, facts: Facts) -> TensorType:
        """The side that these facts select, or itself if they do not decide its condition."""
        verdict = facts.prove(self.condition)
        if verdict is None:
            return self
        side = self.then if verdict else self.otherwise
        return side.under(facts) if isinstance(side, ConditionalType) else side


class Composite:
    """A hashable value with types and formulas inside it, such as a sequence of tensors."""

    __slots__ = ()

    def map(self, function: Callable[[Value], Value]) -> Self:
        """A copy with `function` applied to each type, formula, or tuple of them."""
        raise NotImplementedError


@stored_as("sparse type")
@frozen(repr=False)
class SparseType(Composite):
    """What rules know about a sparse tensor.

    `parts` are `(indptr, indices, values)` for CSR, and `(indices, values)` for COO.
    """

    layout: Literal["csr", "coo"]
    parts: tuple[TensorType, ...]
    dims: Dims

    @property
    def nnz(self) -> Dim:
        return self.parts[-1].shape[0]

    @property
    def dtype(self) -> DType | None:
        return self.parts[-1].dtype

    def map(self, function: Callable[[Value], Value]) -> SparseType:
        parts = cast(tuple[TensorType, ...], function(self.parts))
        return SparseType(self.layout, parts, cast(Dims, function(self.dims)))

    def __repr__(self) -> str:
        return f"{dtype_text(self.dtype)}{shape_text(self.dims)}, nnz={text(self.nnz)}"


def dims_in(value: Value) -> Dims | None:
    """The dims of a dense or a sparse tensor. None for an unknown rank, or for any other value."""
    return value.dims if isinstance(value, TensorType | SparseType) else None


def part_of(value: Value, path: Path) -> Value:
    """The part of a value that a `Ref`'s path leads to. Raises LookupError if there is none."""
    for key in path:
        if isinstance(key, int) and isinstance(value, tuple):
            value = value[key]
        elif key == "shape" and isinstance(value, (TensorType, SparseType)):
            value = Opaque("shape") if value.dims is None else value.dims
        elif key == "values" and isinstance(value, TensorType):
            value = value.values
        elif key == "nnz" and isinstance(value, SparseType):
            value = value.nnz
        else:
            raise MissingPart(f"{value!r} has no part named {key!r}")
    return value


class MissingPart(ShapeError, LookupError):
    """A value does not have the part that a path names, as when its rank has become unknown."""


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


def as_tensor_type(value: object) -> TensorType:
    """A value that must be a tensor."""
    if not isinstance(value, TensorType):
        raise MalformedError(f"expected a tensor, got {value!r}")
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


def dtype_text(dtype: DType | None) -> str:
    return "?" if dtype is None else str(dtype)


def is_empty(shape: Iterable[Dim]) -> Truth:
    """The condition that a tensor of this shape has no element."""
    return any_of(eq(size, 0) for size in shape)


def from_front(index: Dim, size: Dim) -> Dim:
    """An index counted from the front of its axis. A negative one counts from the end."""
    return select(index < 0, index + size, index)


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
        on_dim = cast(Callable[[Dim], Dim], function)  # It keeps each scalar's kind.
        return TensorType(
            value.dims and map(on_dim, value.dims),
            value.dtype,
            value.values and map(function, value.values),
            value.ranges
            and tuple(ValueRange(on_dim(r.low), on_dim(r.high), *r[2:]) for r in value.ranges),
            None if value.open_rank is None else on_dim(value.open_rank),
        )
    if isinstance(value, Composite):
        return value.map(lambda part: map_formulas(part, function))
    if isinstance(value, tuple):
        return tuple(map_formulas(item, function) for item in value)
    return function(value) if isinstance(value, (Expr, int, float)) else value


def variables_in(value: Value) -> list[Variable]:
    """The variables of a formula, a type or a tuple of them, oldest first."""
    found: set[Variable] = set()

    def collect(formula: Element) -> Element:
        found.update(variables_of(formula))
        return formula

    map_formulas(value, collect)
    return sorted(found, key=lambda variable: variable.serial)
