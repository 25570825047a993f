"""The types of the symbols' operators, for type checkers alone. `arithmetic` has the work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, overload

if TYPE_CHECKING:
    import numpy as np

    from symshape.symbols.dynamic import DynamicSymbol
    from symshape.symbols.numeric import FloatSymbol, IntSymbol
    from symshape.symbols.scalars import BoolSymbol

Integer: TypeAlias = "int | np.integer[Any] | IntSymbol | BoolSymbol"
Fraction: TypeAlias = "float | np.floating[Any] | FloatSymbol"
Condition: TypeAlias = "bool | np.bool_ | BoolSymbol"


class OnInteger(Protocol):
    """`+` and its like on an integer: the other operand decides the kind of the result."""

    @overload
    def __call__(self, other: Integer, /) -> IntSymbol: ...
    @overload
    def __call__(self, other: Fraction, /) -> FloatSymbol: ...
    @overload
    def __call__(self, other: DynamicSymbol, /) -> DynamicSymbol: ...


class ToInteger(Protocol):
    """An operator that takes and gives only integers."""

    def __call__(self, other: Integer, /) -> IntSymbol: ...


class ToFloat(Protocol):
    """An operator that gives a float for any number."""

    def __call__(self, other: Integer | Fraction, /) -> FloatSymbol: ...


class Comparison(Protocol):
    """`<` and its like."""

    def __call__(self, other: Integer | Fraction | DynamicSymbol, /) -> BoolSymbol: ...


class Connective(Protocol):
    """`&`, `|` and `^` on conditions."""

    def __call__(self, other: Condition, /) -> BoolSymbol: ...
