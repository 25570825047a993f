"""What the adapters share: registration, and torch's ways of writing arguments."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from symshape.algebra import Dim, ShapeError
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Function, rule
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.reshape import with_shape

Ints: TypeAlias = "Dim | Sequence[Dim]"
Tensors: TypeAlias = Sequence[TensorType]
Weight: TypeAlias = TensorType | None  # or a bias, or running statistics: a layer may lack them


def adapter(names: str, namespace: str = "aten") -> Callable[[Function], Function]:
    """Register a function for each of these operators. `#` stands for each of 1, 2 and 3."""

    def register(function: Function) -> Function:
        for name in names.split():
            for spelled in {name.replace("#", digit) for digit in "123"}:
                rule(f"{namespace}::{spelled}")(function)
        return function

    return register


def each_rank(names: str, make: Callable[[int], Callable[..., object]]) -> None:
    """Register `make(n)` for each of these operators, with n from 1 to 3 in place of `#`."""
    for count in (1, 2, 3):
        adapter(names.replace("#", str(count)))(make(count))


def listed(ints: Ints) -> Sequence[Dim]:
    return ints if isinstance(ints, Sequence) else [ints]


def per_axis(ints: Ints, count: int) -> list[Dim]:
    """One number stands for all axes."""
    given = list(listed(ints))
    if len(given) not in (1, count):
        raise ShapeError(f"expected one number or {count}, got {given}")
    return given * count if len(given) == 1 else given


def axes_of(op: Context, x: TensorType, dims: Ints) -> list[int]:
    """A tensor of rank 0 accepts the axes 0 and -1, which then name nothing."""
    axes = op.axes(listed(dims), x.rank or 1)
    return axes if x.rank else []


def as_vector(x: TensorType) -> TensorType:
    """Many operators read a tensor of rank 0 as one of shape [1]."""
    return x if x.rank else with_shape(x, [1])


def batched(
    op: Context, x: TensorType, rank: int, apply: Callable[[TensorType], TensorType]
) -> TensorType:
    """Apply a rule for batches of this rank to an input that may lack the batch axis."""
    if len(op.ranked(x, rank - 1, rank)) == rank:
        return apply(x)
    result = apply(TensorType([1, *x.shape], x.dtype))
    return TensorType(result.shape[1:], result.dtype)


def chosen(dtype: DType | None, otherwise: DType | None) -> DType | None:
    """An operator's `dtype` argument, if it is given."""
    return otherwise if dtype is None else dtype


def with_indices(values: TensorType) -> list[TensorType]:
    return [values, values.like("int64")]
