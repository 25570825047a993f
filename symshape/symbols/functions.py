"""`minimum`, `select` and the other functions that take symbols, formulas and numbers alike."""

from __future__ import annotations

from typing import Any, TypeVar, cast, overload

import numpy as np

from symshape.algebra import (
    Dim,
    Expr,
    Scalar,
    Truth,
    is_dim,
)
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.symbols.base import (
    Symbol,
    apply,
    as_symbol,
    is_number,
)
from symshape.symbols.scalars import (
    BoolSymbol,
    ConditionLike,
    FloatLike,
    FloatSymbol,
    IntLike,
    IntSymbol,
)

S = TypeVar("S", bound=Symbol)


def _polymorphic(name: str, *operands: object) -> Any:
    """Gives a symbol if any operand is one. Otherwise, as inside a rule, gives a formula."""
    for operand in operands:
        if not is_number(operand) and not isinstance(operand, Expr):
            raise TypeError(f"expected a number or a symbol that holds one, not {operand!r}")
    if any(isinstance(operand, Symbol) for operand in operands):
        return apply(name, *operands)
    return OPERATORS[name](*(x.item() if isinstance(x, np.generic) else x for x in operands))


@overload
def minimum(first: IntSymbol, *others: IntSymbol | int) -> IntSymbol: ...
@overload
def minimum(first: int, second: IntSymbol, /, *others: IntSymbol | int) -> IntSymbol: ...
@overload
def minimum(first: Dim, *others: Dim) -> Dim: ...
@overload
def minimum(first: object, *others: object) -> Any: ...
def minimum(first: object, *others: object) -> object:
    """The least of some symbols, dims or numbers. Python's `min` would need to compare them now."""
    return _polymorphic("min", first, *others)


@overload
def maximum(first: IntSymbol, *others: IntSymbol | int) -> IntSymbol: ...
@overload
def maximum(first: int, second: IntSymbol, /, *others: IntSymbol | int) -> IntSymbol: ...
@overload
def maximum(first: Dim, *others: Dim) -> Dim: ...
@overload
def maximum(first: object, *others: object) -> Any: ...
def maximum(first: object, *others: object) -> object:
    """The greatest of some symbols, dims or numbers."""
    return _polymorphic("max", first, *others)


@overload
def ceildiv(a: int, b: int) -> int: ...
@overload
def ceildiv(a: IntSymbol, b: IntSymbol | int) -> IntSymbol: ...
@overload
def ceildiv(a: int, b: IntSymbol) -> IntSymbol: ...
@overload
def ceildiv(a: Dim, b: Dim) -> Dim: ...
def ceildiv(a: object, b: object) -> object:
    """`a / b` rounded up, exactly and for either sign: how many tiles of size `b` cover `a`."""
    for operand in (a, b):
        if not is_number(operand, ("int", "any")) and not is_dim(operand):
            raise TypeError(f"ceildiv takes integers, not {operand!r}")
    return _polymorphic("neg", _polymorphic("floordiv", _polymorphic("neg", a), b))


@overload
def equal(a: Symbol, b: object) -> BoolSymbol: ...
@overload
def equal(a: Scalar, b: Symbol) -> BoolSymbol: ...
@overload
def equal(a: Scalar, b: Scalar) -> Truth: ...
def equal(a: object, b: object) -> object:
    """The condition that two dims are equal. In a rule, `==` only compares their forms."""
    return _polymorphic("eq", a, b)


@overload
def negate(condition: Symbol) -> BoolSymbol: ...
@overload
def negate(condition: Scalar | np.generic) -> Truth: ...
def negate(condition: object) -> object:
    """The opposite of a condition, which may be a symbol, a rule's condition or a bool."""
    return _polymorphic("not", condition)


@overload
def select(condition: Symbol, then: ConditionLike, otherwise: ConditionLike) -> BoolSymbol: ...  # type: ignore[overload-overlap]
@overload
def select(condition: Symbol, then: IntLike, otherwise: IntLike) -> IntSymbol: ...  # type: ignore[overload-overlap]
@overload
def select(
    condition: Symbol, then: IntLike | FloatLike, otherwise: IntLike | FloatLike
) -> FloatSymbol: ...
@overload
def select(condition: Symbol, then: object, otherwise: object) -> Symbol: ...
@overload
def select(condition: Truth, then: Dim, otherwise: Dim) -> Dim: ...
@overload
def select(condition: Truth, then: S, otherwise: S | int) -> S: ...
@overload
def select(condition: Truth, then: Scalar, otherwise: Scalar) -> Scalar: ...
def select(condition: object, then: object, otherwise: object) -> object:
    """`then if condition else otherwise`, for a condition that need not be decided yet."""
    if any(isinstance(operand, Symbol) for operand in (condition, then, otherwise)):
        truth = cast(BoolSymbol, as_symbol(_polymorphic("not", _polymorphic("not", condition))))
        return truth.select(then, otherwise)
    return _polymorphic("select", condition, then, otherwise)
