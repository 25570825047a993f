"""Python's and NumPy's operators on symbols, and their like as functions."""

from __future__ import annotations

import math
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, overload

import numpy as np

from symshape.algebra import Expr
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.engine.ir import ON_SYMBOLS
from symshape.engine.scalars import on_constants
from symshape.symbols.base import Symbol, as_symbol
from symshape.symbols.host import Operand, host_of
from symshape.symbols.operation import Operation

if TYPE_CHECKING:
    from symshape.symbols.numeric import IntSymbol

_BOOLS, _INTEGERS = (bool, np.bool_), (int, np.integer)


def apply(name: str, *operands: object) -> Any:
    """Build a scalar operation. On constants alone it needs no engine."""
    host = host_of(operands)
    if host is not None:
        return Operation.build((host, ON_SYMBOLS + name), *operands).outputs[0]
    return as_symbol(on_constants(name, *(as_symbol(x)._formula() for x in operands)))


def is_number(value: object, kinds: tuple[str, ...] = ("int", "float", "bool", "any")) -> bool:
    if isinstance(value, Symbol):
        return value._kind in kinds
    if isinstance(value, _BOOLS):
        return "bool" in kinds
    if isinstance(value, _INTEGERS):
        return "int" in kinds
    return "float" in kinds and isinstance(value, numbers.Real)


# A method of which each kind of symbol declares the type; see `signatures`.
Method: TypeAlias = Any


def binary(name: str, *kinds: str) -> tuple[Method, Method]:
    """An operator's method and its reflected twin, for operands of these kinds or any number."""
    accepted, rule = kinds or ("int", "float", "bool", "any"), ON_SYMBOLS + name
    takes_ints = "int" in accepted

    def forward(self: Symbol, other: object) -> object:
        host = self._host
        # The usual operands need no search for their engine.
        if host is not None and takes_ints and (type(other) is int or type(other) is type(self)):
            return Operation.build((host, rule), self, other).outputs[0]
        return apply(name, self, other) if is_number(other, accepted) else NotImplemented

    def reflected(self: Symbol, other: object) -> object:
        if self._host is not None and takes_ints and type(other) is int:
            return Operation.build((self._host, rule), other, self).outputs[0]
        return apply(name, other, self) if is_number(other, accepted) else NotImplemented

    return forward, reflected


def _unary(name: str) -> Method:
    return lambda self: apply(name, self)


def _power(self: Symbol, exponent: object, modulus: object = None) -> object:
    if not is_number(exponent):
        return NotImplemented
    power = apply("pow", self, exponent)
    return power if modulus is None else power % modulus


class Arithmetic:
    """The operators of the symbols that may hold a number."""

    __slots__ = ()

    __add__, __radd__ = binary("add")
    __sub__, __rsub__ = binary("sub")
    __mul__, __rmul__ = binary("mul")
    __pow__: Method = _power
    __rpow__ = binary("pow")[1]
    __truediv__, __rtruediv__ = binary("truediv")
    __floordiv__, __rfloordiv__ = binary("floordiv")
    __mod__, __rmod__ = binary("mod")
    __lt__, __le__, __gt__, __ge__ = (binary(name)[0] for name in ("lt", "le", "gt", "ge"))
    __floor__, __ceil__, __trunc__ = map(_unary, ("floor", "ceil", "trunc"))

    def __divmod__(self, other: object) -> tuple[Self, Self]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[Self, Self]:
        return other // self, other % self

    def __neg__(self) -> Self:
        negated: Self = apply("neg", self)
        return negated

    def __pos__(self) -> Self:
        return self

    def __abs__(self) -> Self:
        magnitude: Self = apply("abs", self)
        return magnitude

    def __round__(self, digits: int | None = None) -> Any:
        if digits is not None:
            raise TypeError("only an IntSymbol rounds to digits; write round(x * 100) / 100")
        return apply("round", self)


def _polymorphic(name: str, *operands: object) -> Any:
    """A symbol if any operand is one; inside a rule, where dims are formulas, a formula."""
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
def minimum(first: object, *others: object) -> Any: ...
def minimum(first: object, *others: object) -> Any:
    """The least of some symbols, dims or numbers. Python's `min` would need to compare them now."""
    return _polymorphic("min", first, *others)


@overload
def maximum(first: IntSymbol, *others: IntSymbol | int) -> IntSymbol: ...
@overload
def maximum(first: int, second: IntSymbol, /, *others: IntSymbol | int) -> IntSymbol: ...
@overload
def maximum(first: object, *others: object) -> Any: ...
def maximum(first: object, *others: object) -> Any:
    """The greatest of some symbols, dims or numbers."""
    return _polymorphic("max", first, *others)


def equal(a: object, b: object) -> Any:
    """The condition that two dims are equal. In a rule, `==` only asks whether they look alike."""
    return _polymorphic("eq", a, b)


def negate(condition: object) -> Any:
    """The opposite of a condition, be it a symbol, a rule's condition or a bool."""
    return _polymorphic("not", condition)


def select(condition: object, then: object, otherwise: object) -> Any:
    """`then if condition else otherwise`, for a condition that need not be decided yet."""
    if any(isinstance(operand, Symbol) for operand in (condition, then, otherwise)):
        truth: Any = as_symbol(negate(negate(condition)))
        return truth.select(then, otherwise)
    return _polymorphic("select", condition, then, otherwise)


_UFUNCS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "divmod": divmod, "power": operator.pow, "negative": operator.neg, "absolute": abs,
    "minimum": minimum, "maximum": maximum, "equal": operator.eq, "not_equal": operator.ne,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt,
    "greater_equal": operator.ge, "bitwise_and": operator.and_, "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor, "left_shift": operator.lshift, "right_shift": operator.rshift,
    "ceil": math.ceil, "floor": math.floor, "trunc": math.trunc, "rint": round,
    "positive": operator.pos, "square": lambda x: x * x, "invert": operator.invert,
    "logical_not": negate, "logical_and": lambda a, b: ~(negate(a) | negate(b)),
    "logical_or": lambda a, b: ~(negate(a) & negate(b)),
}  # fmt: skip


def apply_ufunc(
    ufunc: np.ufunc, method: str, inputs: Sequence[object], keywords: dict[str, object]
) -> Any:
    """Python's operators and roundings keep giving symbols; the rest of NumPy gives tensors."""
    if any(isinstance(x, Operand) and not isinstance(x, Symbol) for x in inputs):
        return NotImplemented
    scalars = [x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
    is_call = method == "__call__"
    if is_call and not keywords and ufunc.__name__ in _UFUNCS and all(map(is_number, scalars)):
        return _UFUNCS[ufunc.__name__](*map(as_symbol, scalars))
    if not any(isinstance(x, Symbol) and x.can_update for x in inputs):
        values = [x.value if isinstance(x, Symbol) else x for x in inputs]
        return getattr(ufunc, method)(*values, **keywords)
    host = host_of(inputs)
    if host is None or not is_call:
        return NotImplemented
    return Operation.build((host, f"numpy::{ufunc.__name__}"), *inputs, **keywords).run()
