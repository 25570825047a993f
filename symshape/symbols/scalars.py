"""`ScalarSymbol`, and the kinds that are not numbers."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from symshape.algebra import UndecidedError, latex, to_sympy
from symshape.codegen.c import c_expression
from symshape.codegen.tree import Term, tree_of
from symshape.symbols.arithmetic import apply, apply_ufunc, binary, is_number
from symshape.symbols.base import Data, Symbol, as_symbol
from symshape.symbols.exporting import HasFormula
from symshape.symbols.host import host_of
from symshape.symbols.signatures import BoolOperators

_NUMBERS = ("int", "float", "bool")


class ScalarSymbol(HasFormula[Data]):
    """A symbol that holds one integer, bool, float or string."""

    __slots__ = ()
    __hash__ = Symbol.__hash__

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: object
    ) -> Any:
        return apply_ufunc(ufunc, method, inputs, keywords)

    def __eq__(self, other: object) -> BoolSymbol:  # type: ignore[override]
        equal: BoolSymbol = (
            apply("eq", self, other) if is_number(other, _NUMBERS) else NotImplemented
        )
        return equal

    def __ne__(self, other: object) -> BoolSymbol:  # type: ignore[override]
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else ~equal

    @property
    def formula(self) -> Term:
        """The simplified formula as a tree, or the plain constant."""
        return tree_of(self._exact())

    def to_c(self) -> str:
        """One C99 expression with Python's semantics, over `int64_t` and `double` variables.

        Raises LimitError if a step may overflow within the variables' ranges.
        """
        bounds: dict[str, tuple[float, float]] = {}
        for variable, symbol in zip(self._variables(), self.free_symbols, strict=True):
            if symbol._kind == "int" and symbol._host:
                bounds[variable.name] = symbol._host.cases.progression(symbol._ref)[:2]
            else:
                bounds[variable.name] = (0, 1) if symbol._kind == "bool" else (-inf, inf)
        return c_expression(self._exact(), self._holds, bounds)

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
        if not self.can_update:
            return self._settled()
        if self._host and self._host.comes_from_iteration(self._ref):
            return self.value
        raise UndecidedError(
            f"{self} is not a constant, so it cannot stand where Python needs a number, as in "
            "range(); compute with the symbol itself, or read its .value after an update. "
            "To make a tensor beside x, write np.ones((n, n), like=x), or call any function of "
            "x.__array_namespace__()"
        )

    def to_sympy(self) -> Any:
        """The formula as a SymPy expression. `from_sympy` is the way back."""
        if not is_number(self):
            raise TypeError(f"SymPy has no counterpart of {self!r}")
        return to_sympy(self._settled())

    def _repr_latex_(self) -> str | None:
        return f"${latex(self._settled())}$" if is_number(self) else None


class BoolSymbol(BoolOperators, ScalarSymbol[bool]):
    """A condition. Combine with `& | ~`; `bool()` works only if it is proven either way."""

    __slots__ = ()
    _kind = "bool"

    if not TYPE_CHECKING:  # These would hide the declared types.
        __and__, __rand__ = binary("and", "bool")
        __or__, __ror__ = binary("or", "bool")
        __xor__, __rxor__ = binary("xor", "bool")

    def __invert__(self) -> BoolSymbol:
        negation: BoolSymbol = apply("not", self)
        return negation

    def select(self, then: object, otherwise: object) -> Any:
        """The symbol for `then if self else otherwise`."""
        if self._host is None:
            return as_symbol(then if self._constant else otherwise)
        return apply("select", self, as_symbol(then), as_symbol(otherwise))

    def __bool__(self) -> bool:
        verdict = self._host.cases.prove(self) if self._host else self._constant
        if verdict is None and self._host and self._host.comes_from_iteration(self._ref):
            return self.value
        if verdict is None:
            raise UndecidedError(
                f"{self} is not proven either way; use ss.select for `if`, & and | for `and` and "
                "`or`, ss.minimum and ss.maximum for min and max, engine.prove() or "
                "engine.assume(), or .value after an update"
            )
        return bool(verdict)


class StrSymbol(ScalarSymbol[str]):
    """A string, such as a data layout. `+` joins, and `==` gives a `BoolSymbol`."""

    __slots__ = ()
    _kind = "str"
    __hash__ = ScalarSymbol.__hash__

    def __eq__(self, other: object) -> BoolSymbol:  # type: ignore[override]
        if not isinstance(other, str | StrSymbol):
            return NotImplemented
        if host_of((self, other)) is None:
            return BoolSymbol(self.equals(other))
        equal: BoolSymbol = apply("same_data", self, other)
        return equal

    def __add__(self, other: str | StrSymbol) -> StrSymbol:
        if not isinstance(other, str | StrSymbol):
            return NotImplemented
        host = host_of((self, other))
        return apply("join", self, other) if host else StrSymbol(f"{self}{other}")

    def __radd__(self, other: str) -> StrSymbol:
        return StrSymbol(other) + self if isinstance(other, str) else NotImplemented

    def __bool__(self) -> bool:
        return bool(self != "")
