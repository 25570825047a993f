"""What is known about the variables, and what follows from it."""

from __future__ import annotations

from typing import Any

from symshape.algebra.expr import Dim, Truth, Var


class Facts:
    """A growing set of conditions that hold. A variable is any integer until declared."""

    version: int  # changes whenever a fact is added

    def copy(self) -> Facts:
        """An independent copy; cheap."""
        raise NotImplementedError

    def declare(
        self,
        var: Var,
        low: int | None = 0,
        high: int | None = None,
        divisor: int = 1,
        remainder: int = 0,
    ) -> None:
        """State a new variable's range and congruence. O(1). ShapeError if no integer fits."""
        raise NotImplementedError

    def add(self, condition: Truth) -> None:
        """Learn a condition. The caller has checked that `prove` does not refute it."""
        raise NotImplementedError

    def given(self, condition: Truth) -> Facts:
        """A copy that knows one more condition."""
        raise NotImplementedError

    def prove(self, condition: Truth) -> bool | None:
        """True if it always holds, False if it never does, else None."""
        raise NotImplementedError

    def holds(self, condition: Truth) -> bool:
        """`prove(condition) is True`, without trying to refute."""
        raise NotImplementedError

    def simplify(self, value: Any) -> Any:
        """The shortest spelling found of an integer, real or condition, under these facts."""
        raise NotImplementedError

    def bounds(self, value: Dim) -> tuple[int | float, int | float]:
        """Constant bounds, with `-math.inf` and `math.inf` where there is none."""
        raise NotImplementedError

    def congruence(self, value: Dim) -> tuple[int, int]:
        """`(m, r)` with `value % m == r`; `(0, c)` for a constant."""
        raise NotImplementedError
