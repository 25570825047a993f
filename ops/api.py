"""The functions that `symshape.ops` exports. Each applies a rule to symbols and tensors."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from symshape.algebra import ShapeError, UndecidedError
from symshape.engine.ir import Graph
from symshape.engine.ir.context import Context
from symshape.engine.ir.rule_op import map_arguments
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.conversions import Promotable, leaves, promote
from symshape.pickling import stored_as
from symshape.symbols import (
    BoolSymbol,
    IntSymbol,
    ListSymbol,
    StrSymbol,
    Symbol,
    Workspace,
    workspace_of,
)
from symshape.symbols.base import as_symbol
from symshape.symbols.numpy_dispatch import apply_index, operand
from symshape.symbols.tensor import Tensor
from symshape.symbols.workspace import EngineBase, workspace_for

Size: TypeAlias = int | IntSymbol
ShapeLike: TypeAlias = ListSymbol | Sequence[Size] | Size
Operand: TypeAlias = "Tensor | Symbol | ArrayLike | DTypeLike"


@stored_as("normalised slice")
class NormalisedSlice(NamedTuple):
    """What `slice.indices` gives, and the length. With a negative step, `stop` may be -1."""

    start: IntSymbol
    stop: IntSymbol
    step: IntSymbol
    length: IntSymbol


def _workspace(*values: object) -> Workspace:
    return workspace_of(values) or workspace_for(None)


def _apply(rule: str, *args: object) -> Any:
    return _workspace(*args).call(rule, *map_arguments(args, operand))


def _compute(rule: str, *args: object, index: bool = False) -> Any:
    """Apply a rule that returns a symbol.

    If all arguments are constants, the result is a constant that belongs to no engine.
    """
    found = workspace_of(args)
    workspace = found or Workspace()
    if index:
        result = apply_index(workspace, rule, *args)
    else:
        result = workspace.call(rule, *map_arguments(args, operand))
    return result if found else as_symbol(result.value)


def _size(size: SupportsIndex | Symbol) -> Size:
    if isinstance(size, Symbol):
        return size.as_(IntSymbol)
    if operator.index(size) < 0:
        raise ShapeError(f"a size cannot be negative, but one is {size}")
    return operator.index(size)


def _shape(shape: ShapeLike) -> ListSymbol | tuple[Size, ...]:
    if isinstance(shape, Tensor | str):
        raise TypeError(f"a shape is a sequence of sizes, such as tensor.shape, not {shape!r}")
    if isinstance(shape, ListSymbol) and shape.is_dyn_len:
        return shape
    return tuple(map(_size, shape if isinstance(shape, Iterable) else [shape]))


def addn(tensors: Sequence[Tensor]) -> Tensor:
    """Add tensors of equal shapes. They do not broadcast, but `()` and `(1,)` count as equal."""
    return cast(Tensor, _apply("addn", tensors))


# Broadcasting


def broadcast_shapes(*shapes: ShapeLike) -> ListSymbol:
    """The shape that all of these broadcast to."""
    return cast(ListSymbol, _compute("broadcast_shapes", *map(_shape, shapes)))


def broadcast_to(tensor: Tensor, shape: ShapeLike) -> Tensor:
    """Broadcast a tensor to exactly this shape."""
    return cast(Tensor, _apply("numpy::broadcast_to", tensor, _shape(shape)))


def broadcast_axes(shape: ShapeLike, target: ShapeLike) -> ListSymbol:
    """The axes of `target` to reduce in order to undo a broadcast from `shape`."""
    return cast(ListSymbol, _compute("broadcast_axes", _shape(shape), _shape(target)))


def tile_multiples(shape: ShapeLike, target: ShapeLike) -> ListSymbol:
    """The repeats with which `numpy.tile` broadcasts `shape` to `target`."""
    return cast(ListSymbol, _compute("tile_multiples", _shape(shape), _shape(target)))


def pad_with_ones(shape: ShapeLike, rank: Size) -> ListSymbol:
    """A shape with ones put in front until it has this rank."""
    return cast(ListSymbol, _compute("pad_with_ones", _shape(shape), _size(rank)))


# Indexing


def indexed_shape(shape: ShapeLike, index: object, value_shape: ShapeLike = ()) -> ListSymbol:
    """The shape of `x[index]`, which is that of the updates in `x[index] = value`.

    The value's shape must broadcast to it.
    """
    arguments = _shape(shape), index, _shape(value_shape)
    return cast(ListSymbol, _compute("indexed_shape", *arguments, index=True))


def updates_shape(shape: ShapeLike, coordinates: ShapeLike, batch_axes: int = 0) -> ListSymbol:
    """The shape that a gather by coordinates reads from `shape`, or that a scatter writes.

    `coordinates` is the shape of a tensor whose last axis holds one coordinate for each axis
    that is indexed. The first `batch_axes` axes are common to both.
    """
    arguments = _shape(shape), _shape(coordinates), batch_axes
    return cast(ListSymbol, _compute("updates_shape", *arguments))


def normalise_slice(index: slice, size: Size) -> NormalisedSlice:
    """A slice's `start`, `stop`, `step` and `length` on an axis of this size."""
    return NormalisedSlice(*_compute("slice_bounds", index, _size(size)))


def expand_index(
    shape: ShapeLike, index: object
) -> tuple[NormalisedSlice | IntSymbol | Tensor | EllipsisType | None, ...]:
    """An index with everything implicit written out, for a compiler to lower.

    Each slice, including the implied ones, is as `normalise_slice` gives it. An integer becomes an
    `IntSymbol` counted from the front, a sequence or a bool becomes a tensor, and None stays. An
    ellipsis stays only if nothing else separates two arrays, because separated arrays put their
    axes first in the result.
    """
    sizes = _shape(shape)
    ranks = [x.ndim for x in leaves(index) if isinstance(x, Tensor)]
    if isinstance(sizes, ListSymbol) or any(isinstance(rank, Symbol) for rank in ranks):
        raise UndecidedError("an index can only be expanded when the ranks are known")
    entries = _apply("expand_index", sizes, index)
    return tuple(
        NormalisedSlice(*e) if isinstance(e, ListSymbol) else ... if isinstance(e, StrSymbol) else e
        for e in (entries if isinstance(entries, tuple) else [entries])
    )


# Dtypes


def _type_of(value: Operand) -> Promotable:
    if isinstance(value, Symbol):
        return cast("Promotable", value._formula())
    return value.dtype if isinstance(value, Tensor) else value


def result_type(*operands: Operand) -> DType | None:
    """NumPy's common dtype of tensors, arrays, dtypes and scalars; None if one is undetermined.

    A symbol is weakly typed, like a Python scalar: it takes the precision of the other operands.
    """
    return promote(map(_type_of, operands))


def same_dtype(
    operands: Iterable[Operand], allowed: Iterable[DTypeLike] | None = None
) -> DType | None:
    """The dtype that all share, which must be in `allowed`. Undetermined dtypes are ignored."""
    types = [TensorType(None, result_type(operand)) for operand in operands]
    choices = None if allowed is None else [np.dtype(dtype) for dtype in allowed]
    return Context(Graph().scope, "").same_dtype(types, choices)


# Values


def to_bool(value: object) -> BoolSymbol:
    """Whether a scalar, or a tensor's only element, is not zero."""
    return cast(BoolSymbol, _compute("to_bool", value))


def to_int(value: object) -> IntSymbol:
    """A scalar, or a tensor's only element, rounded toward zero."""
    return cast(IntSymbol, _compute("to_int", value))


def to_list(tensor: object) -> ListSymbol:
    """A tensor's elements in row-major order."""
    return cast(ListSymbol, _compute("to_list", tensor))


def to_tensor(
    value: object, dtype: DTypeLike | None = None, *, engine: EngineBase | None = None
) -> Tensor:
    """A tensor made from a scalar, an array or nested sequences, by default in their own dtype.

    A constant is added to `engine`, or to the default engine if none is given.
    """
    workspace = _workspace(value) if engine is None else workspace_for(engine)
    return cast(Tensor, workspace.call("to_tensor", map_arguments(value, operand), dtype))


def tensors_of(value: object) -> list[Tensor | NDArray[np.generic]]:
    """The tensors and arrays in nested tuples, lists and dicts, depth first."""
    found: list[Tensor | NDArray[np.generic]] = []
    for leaf in leaves(value):
        if isinstance(leaf, dict):
            found += tensors_of(list(leaf.values()))
        elif isinstance(leaf, Tensor | np.ndarray):
            found.append(leaf)
    return found


def count_leaves(value: object) -> int:
    """How many values nested tuples, lists and list symbols hold. None is not counted."""
    if isinstance(value, ListSymbol | tuple | list):
        return sum(map(count_leaves, value))
    return int(value is not None)
