"""`ScalarSymbol`, and the kinds that are not numbers."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from symshape.algebra import UndecidedError
from symshape.algebra.scalars import OPERATORS
from symshape.algebra.sympy_bridge import latex, to_sympy
from symshape.symbols.base import Symbol, as_symbol
from symshape.symbols.host import Pending, host_of


def apply(operator: str, *operands: Any) -> Any:
    """Build a scalar operation. On constants alone it needs no engine."""
    host = host_of(operands)
    if host is not None:
        return host.call(operator, *operands)
    return as_symbol(OPERATORS[operator](*(as_symbol(x)._formula() for x in operands)))


def binary(operator: str, reflected: bool = False) -> Callable[[Any, Any], Any]:
    def method(self: Any, other: Any) -> Any:
        if not _is_number(other):
            return NotImplemented
        return apply(operator, other, self) if reflected else apply(operator, self, other)

    return method


def _is_number(value: Any) -> bool:
    if isinstance(value, Symbol):
        return value._kind in ("int", "float", "bool")
    return isinstance(value, numbers.Real | np.bool_)


class ScalarSymbol(Symbol):
    """A symbol that holds one integer, bool, float or string."""

    __slots__ = ()
    __array_priority__ = 1  # NumPy scalars defer to our operators

    def __hash__(self) -> int:
        return hash((id(self._host), self._ref) if self._host else self._constant)

    def __eq__(self, other: object) -> Any:
        return apply("eq", self, other) if _is_number(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    def _equals(self, other: Symbol) -> bool:
        if not (_is_number(self) and _is_number(other)):
            return super()._equals(other)
        if (self._kind == "bool") != (other._kind == "bool"):
            return False
        host, mine, theirs = host_of((self, other)), self._formula(), other._formula()
        if mine is theirs:
            return True
        equal = OPERATORS["eq"](mine, theirs)
        return host.facts.holds(equal) if host else bool(equal)

    def _proven(self) -> Any:
        """The value if it is the same after every update."""
        if self.can_update:
            raise UndecidedError(
                f"{self} is not a constant; compute with the symbol itself, "
                "or read its .value after an update"
            )
        return self._settled()

    def to_sympy(self) -> Any:
        """The formula as a SymPy expression."""
        return to_sympy(self._settled())

    def _repr_latex_(self) -> str | None:
        return f"${latex(self._settled())}$" if _is_number(self) else None


class BoolSymbol(ScalarSymbol):
    """A condition. Combine with `& | ~`; `bool()` works only if it is proven either way."""

    __slots__ = ()
    _kind = "bool"

    __and__ = __rand__ = binary("and")
    __or__ = __ror__ = binary("or")
    __xor__ = __rxor__ = binary("xor")

    def __invert__(self) -> BoolSymbol:
        negation: BoolSymbol = apply("not", self)
        return negation

    def select(self, then: Any, otherwise: Any) -> Any:
        """The symbol for `then if self else otherwise`."""
        if self._host is None:
            return as_symbol(then if self._constant else otherwise)
        return apply("select", self, then, otherwise)

    def __bool__(self) -> bool:
        verdict = self._host.facts.prove(self._formula()) if self._host else self._constant
        if verdict is None:
            raise UndecidedError(
                f"{self} is not proven either way; use engine.prove(), engine.assume(), "
                ".select(a, b), & and | in place of `and` and `or`, or .value after an update"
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
        return host.call("same_data", self, other) if host else BoolSymbol(self.equals(other))

    def __add__(self, other: str | StrSymbol) -> StrSymbol:
        if not isinstance(other, str | StrSymbol):
            return NotImplemented
        host = host_of((self, other))
        return host.call("join", self, other) if host else StrSymbol(f"{self}{other}")

    def __radd__(self, other: str) -> StrSymbol:
        return StrSymbol(other) + self

    def __str__(self) -> str:
        value = self._settled()
        return super().__str__() if isinstance(value, Pending) else str(value)
