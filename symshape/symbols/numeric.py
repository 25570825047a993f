"""`IntSymbol` and `FloatSymbol`."""

from __future__ import annotations

import math
from typing import Any

from symshape.algebra import Facts, ShapeError
from symshape.symbols.host import host_for
from symshape.symbols.scalars import ScalarSymbol, apply, binary


class _NumberSymbol(ScalarSymbol):
    __slots__ = ()

    __add__, __radd__ = binary("add"), binary("add", reflected=True)
    __sub__, __rsub__ = binary("sub"), binary("sub", reflected=True)
    __mul__, __rmul__ = binary("mul"), binary("mul", reflected=True)
    __pow__, __rpow__ = binary("pow"), binary("pow", reflected=True)
    __truediv__, __rtruediv__ = binary("truediv"), binary("truediv", reflected=True)
    __lt__, __le__, __gt__, __ge__ = binary("lt"), binary("le"), binary("gt"), binary("ge")

    def __neg__(self) -> Any:
        return apply("neg", self)

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return apply("abs", self)

    def __floor__(self) -> Any:
        return apply("floor", self)

    def __ceil__(self) -> Any:
        return apply("ceil", self)

    def __trunc__(self) -> Any:
        return apply("trunc", self)

    def __round__(self) -> Any:
        return apply("round", self)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self._proven())

    def __float__(self) -> float:
        return float(self._proven())


class IntSymbol(_NumberSymbol):
    """An integer, with Python's arithmetic. `/` gives a `FloatSymbol`, `<` a `BoolSymbol`."""

    __slots__ = ()
    _kind = "int"

    def __init__(
        self,
        value: Any = None,
        *,
        name: str | None = None,
        min: int | None = None,
        max: int | None = None,
        divisor: int = 1,
        remainder: int = 0,
        engine: Any = None,
    ) -> None:
        """A constant, or a variable with `min <= it <= max` and `it % divisor == remainder`."""
        low, high = (None if bound is None else self._accept(bound) for bound in (min, max))
        divisor, remainder = self._accept(divisor), self._accept(remainder)
        if not 0 <= remainder < divisor:
            raise ShapeError(f"need 0 <= remainder < divisor, not {remainder} and {divisor}")
        if value is None:
            self._host = host_for(engine)
            self._ref = self._host.variable("int", name, (low, high, divisor, remainder))
            return
        super().__init__(value)
        n = self._constant
        if (low is not None and n < low) or (high is not None and n > high):
            raise ShapeError(f"{n} is outside min={low}, max={high}")
        if n % divisor != remainder:
            raise ShapeError(f"{n} % {divisor} is not {remainder}")

    __floordiv__, __rfloordiv__ = binary("floordiv"), binary("floordiv", reflected=True)
    __mod__, __rmod__ = binary("mod"), binary("mod", reflected=True)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __lshift__(self, bits: int) -> Any:
        return self * (1 << bits)

    def __rshift__(self, bits: int) -> Any:
        return self // (1 << bits)

    def __invert__(self) -> Any:
        return -1 - self

    def __index__(self) -> int:
        return int(self._proven())

    def _known(self) -> Facts:
        return self._host.facts if self._host else Facts()

    @property
    def min(self) -> int | float:
        """The best lower bound known, or `-math.inf`."""
        return self._known().bounds(self._settled())[0]

    @property
    def max(self) -> int | float:
        """The best upper bound known, or `math.inf`."""
        return self._known().bounds(self._settled())[1]

    @property
    def divisor(self) -> int:
        """With `remainder`: `self % divisor == remainder` always. It is 0 for a constant."""
        return self._known().congruence(self._settled())[0]

    @property
    def remainder(self) -> int:
        """See `divisor`."""
        return self._known().congruence(self._settled())[1]

    def _facts(self) -> list[str]:
        facts = {"min": self.min, "max": self.max}
        if self.divisor > 1:
            facts |= {"divisor": self.divisor, "remainder": self.remainder or math.inf}
        return [f"{name}={n}" for name, n in facts.items() if isinstance(n, int)]


class FloatSymbol(_NumberSymbol):
    """A double. `math.floor`, `math.ceil`, `math.trunc` and `round` give an `IntSymbol`."""

    __slots__ = ()
    _kind = "float"

    def float32(self) -> FloatSymbol:
        """The nearest float32, as a cast would give."""
        rounded: FloatSymbol = apply("float32", self)
        return rounded


def minimum(first: Any, *others: Any) -> Any:
    """The least of some symbols or numbers. Python's `min` would need to compare them now."""
    return apply("min", first, *others)


def maximum(first: Any, *others: Any) -> Any:
    """The greatest of some symbols or numbers."""
    return apply("max", first, *others)
