"""`ScalarSymbol`, and the kinds that are not numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from symshape.algebra import UndecidedError, latex, to_sympy
from symshape.symbols.arithmetic import apply, apply_ufunc, binary, is_number
from symshape.symbols.base import Symbol, as_symbol
from symshape.symbols.host import host_of

_NUMBERS = ("int", "float", "bool")


class ScalarSymbol(Symbol):
    """A symbol that holds one integer, bool, float or string."""

    __slots__ = ()
    __hash__ = Symbol.__hash__

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        return apply_ufunc(ufunc, method, inputs, keywords)

    def __eq__(self, other: object) -> Any:
        return apply("eq", self, other) if is_number(other, _NUMBERS) else NotImplemented

    def _equals(self, other: Symbol) -> bool:
        if not (is_number(self, _NUMBERS) and is_number(other, _NUMBERS)):
            return super()._equals(other)
        if (self._kind == "bool") != (other._kind == "bool"):
            return False
        host = host_of((self, other))
        if host is None:
            return bool(self._constant == other._constant)
        return super()._equals(other) or host.cases.are_equal(self, other)

    def _proven(self) -> Any:
        """The value if it is the same after every update."""
        if self.can_update:
            raise UndecidedError(
                f"{self} is not a constant, so it cannot stand where Python needs a number, as in "
                "range(); compute with the symbol itself, or read its .value after an update"
            )
        return self._settled()

    def to_sympy(self) -> Any:
        """The formula as a SymPy expression. `from_sympy` is the way back."""
        if not is_number(self):
            raise TypeError(f"SymPy has no counterpart of {self!r}")
        return to_sympy(self._settled())

    def _repr_latex_(self) -> str | None:
        return f"${latex(self._settled())}$" if is_number(self) else None


class BoolSymbol(ScalarSymbol):
    """A condition. Combine with `& | ~`; `bool()` works only if it is proven either way."""

    __slots__ = ()
    _kind = "bool"

    __and__, __rand__ = binary("and", "bool")
    __or__, __ror__ = binary("or", "bool")
    __xor__, __rxor__ = binary("xor", "bool")

    def __invert__(self) -> BoolSymbol:
        negation: BoolSymbol = apply("not", self)
        return negation

    def select(self, then: Any, otherwise: Any) -> Any:
        """The symbol for `then if self else otherwise`."""
        if self._host is None:
            return as_symbol(then if self._constant else otherwise)
        return apply("select", self, as_symbol(then), as_symbol(otherwise))

    def __bool__(self) -> bool:
        verdict = self._host.cases.prove(self) if self._host else self._constant
        if verdict is None:
            raise UndecidedError(
                f"{self} is not proven either way; use ss.select for `if`, & and | for `and` and "
                "`or`, ss.minimum and ss.maximum for min and max, engine.prove() or "
                "engine.assume(), or .value after an update"
            )
        return bool(verdict)


class StrSymbol(ScalarSymbol):
    """A string, such as a data layout. `+` joins, and `==` gives a `BoolSymbol`."""

    __slots__ = ()
    _kind = "str"
    __hash__ = ScalarSymbol.__hash__

    def __eq__(self, other: object) -> Any:
        if not isinstance(other, str | StrSymbol):
            return NotImplemented
        host = host_of((self, other))
        return apply("same_data", self, other) if host else BoolSymbol(self.equals(other))

    def __add__(self, other: str | StrSymbol) -> StrSymbol:
        if not isinstance(other, str | StrSymbol):
            return NotImplemented
        host = host_of((self, other))
        return apply("join", self, other) if host else StrSymbol(f"{self}{other}")

    def __radd__(self, other: str) -> StrSymbol:
        return StrSymbol(other) + self if isinstance(other, str) else NotImplemented

    def __bool__(self) -> bool:
        return bool(self != "")
