"""The types of the symbols' operators, for type checkers alone. `arithmetic` has the work."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, overload

if TYPE_CHECKING:
    import numpy as np

    from symshape.symbols.dynamic import DynamicSymbol
    from symshape.symbols.numeric import FloatSymbol, IntSymbol
    from symshape.symbols.scalars import BoolSymbol

Integer: TypeAlias = "int | np.integer[Any] | IntSymbol | BoolSymbol"
Fraction: TypeAlias = "float | np.floating[Any] | FloatSymbol"


class NumberOperators:
    """Those whose results are of one kind for integers and floats."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __lt__(self, other: Integer | Fraction | DynamicSymbol) -> BoolSymbol: ...
        def __truediv__(self, other: Integer | Fraction) -> FloatSymbol: ...
        def __floor__(self) -> IntSymbol: ...

        __le__ = __gt__ = __ge__ = __lt__
        __rtruediv__ = __truediv__
        __ceil__ = __trunc__ = __floor__


class IntOperators:
    """For `+` and its like, the other operand decides the kind of the result."""

    __slots__ = ()

    if TYPE_CHECKING:

        @overload
        def __add__(self, other: Integer) -> IntSymbol: ...
        @overload
        def __add__(self, other: Fraction) -> FloatSymbol: ...
        @overload
        def __add__(self, other: DynamicSymbol) -> DynamicSymbol: ...
        def __add__(self, other: object) -> object: ...
        def __floordiv__(self, other: Integer) -> IntSymbol: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = __add__
        __rfloordiv__ = __mod__ = __rmod__ = __floordiv__
        __lshift__ = __rlshift__ = __rshift__ = __rrshift__ = __floordiv__
        __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __floordiv__


class FloatOperators:
    """Any number gives a float."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __add__(self, other: Integer | Fraction) -> FloatSymbol: ...

        __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __pow__ = __rpow__ = __add__


class BoolOperators:
    """Conditions combine only with conditions."""

    __slots__ = ()

    if TYPE_CHECKING:

        def __and__(self, other: bool | np.bool_ | BoolSymbol) -> BoolSymbol: ...

        __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __and__
