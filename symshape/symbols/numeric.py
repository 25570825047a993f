"""`IntSymbol` and `FloatSymbol`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from symshape.algebra import ShapeError
from symshape.symbols.arithmetic import Arithmetic, apply, binary
from symshape.symbols.base import Data, Symbol
from symshape.symbols.host import StridedInterval
from symshape.symbols.scalars import ScalarSymbol
from symshape.symbols.signatures import FloatOperators, IntOperators, NumberOperators


class _NumberSymbol(NumberOperators, Arithmetic, ScalarSymbol[Data]):
    """What integers and floats share."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self._proven())

    def __float__(self) -> float:
        return float(self._proven())


class IntSymbol(IntOperators, _NumberSymbol[int]):
    """An integer, with Python's arithmetic. `/` gives a `FloatSymbol`, `<` a `BoolSymbol`."""

    __slots__ = ()
    _kind = "int"

    def __init__(
        self,
        value: object = None,
        *,
        name: str | None = None,
        min: float | None = None,
        max: float | None = None,
        divisor: int = 1,
        remainder: int = 0,
        engine: object = None,
    ) -> None:
        """A constant, or a variable with `min <= it <= max` and `it % divisor == remainder`."""
        low, high = self._bound(min, -math.inf), self._bound(max, math.inf)
        divisor, remainder = self._integer(divisor), self._integer(remainder)
        if not 0 <= remainder < divisor:
            raise ShapeError(f"need 0 <= remainder < divisor, not {remainder} and {divisor}")
        if value is None:
            self._declare(engine, name, (low, high, divisor, remainder))
            return
        super().__init__(value)
        n = self._constant
        if (low is not None and n < low) or (high is not None and n > high):
            raise ShapeError(f"{n} is outside min={low}, max={high}")
        if n % divisor != remainder:
            raise ShapeError(f"{n} % {divisor} is not {remainder}")

    @classmethod
    def _bound(cls, value: object, endless: float) -> int | None:
        is_open = value is None or (isinstance(value, float) and value == endless)
        return None if is_open else cls._integer(value)

    @classmethod
    def _integer(cls, value: object) -> int:
        if type(value) is int:
            return value
        if isinstance(value, Symbol) and value.can_update:
            raise TypeError(
                f"min, max, divisor and remainder are numbers, not {value}; "
                "relate two symbols with engine.assume, as in assume(a <= b)"
            )
        return int(cls._accept(value))

    if not TYPE_CHECKING:  # These would hide the declared types.
        __lshift__, __rlshift__ = binary("lshift", "int", "bool")
        __rshift__, __rrshift__ = binary("rshift", "int", "bool")
        __and__, __rand__ = binary("bitand", "int", "bool")
        __or__, __ror__ = binary("bitor", "int", "bool")
        __xor__, __rxor__ = binary("bitxor", "int", "bool")

    def __round__(self, digits: int | None = None) -> IntSymbol:
        if digits is None or digits >= 0:
            return self
        unit: int = 10**-digits
        # A half rounds up only from an odd multiple.
        return (self + (unit // 2 - 1) + self // unit % 2) // unit * unit

    def __invert__(self) -> IntSymbol:
        return -self - 1

    def __index__(self) -> int:
        return int(self._proven())

    def _progression(self) -> StridedInterval:
        if self._host is None:
            return self._constant, self._constant, 0, self._constant
        return self._host.cases.progression(self._ref)

    @property
    def min(self) -> int | float:
        """The best lower bound known, or `-math.inf`."""
        return self._progression()[0]

    @property
    def max(self) -> int | float:
        """The best upper bound known, or `math.inf`."""
        return self._progression()[1]

    @property
    def divisor(self) -> int:
        """With `remainder`: `self % divisor == remainder` always. It is 0 for a constant."""
        return self._progression()[2]

    @property
    def remainder(self) -> int:
        """See `divisor`."""
        return self._progression()[3]

    def _facts(self) -> list[str]:
        low, high, divisor, remainder = self._progression()
        facts = {"min": low, "max": high}
        if divisor > 1:
            facts["divisor"] = divisor
            if remainder:
                facts["remainder"] = remainder
        return [f"{name}={n}" for name, n in facts.items() if isinstance(n, int)]


class FloatSymbol(FloatOperators, _NumberSymbol[float]):
    """A double. `math.floor`, `math.ceil`, `math.trunc` and `round` give an `IntSymbol`."""

    __slots__ = ()
    _kind = "float"

    def __round__(self, digits: int | None = None) -> IntSymbol:
        rounded: IntSymbol = super().__round__(digits)
        return rounded

    def float32(self) -> FloatSymbol:
        """The nearest float32, as a cast would give."""
        rounded: FloatSymbol = apply("float32", self)
        return rounded
