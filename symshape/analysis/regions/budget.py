"""Chooses the size of the pieces so that one piece's run fits a memory budget."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

from symshape.algebra import ShapeError, UndecidedError
from symshape.analysis.memory.plan import plan_memory
from symshape.analysis.memory.units import bytes_text, enough_text, parse_bytes
from symshape.analysis.regions.tiling import Point
from symshape.api.symbol_engine import SymbolEngine


class Budget:
    """An amount of memory for the runtime that a model is for."""

    def __init__(self, engine: SymbolEngine, dim: str, amount: int | str) -> None:
        self._memory = plan_memory(engine)
        fit = self._memory.largest(dim, amount)  # This refuses an amount that can never do.
        self._nbytes = parse_bytes(amount)
        if fit.size == 0 and not fit.unknown:
            raise ShapeError(
                f"no piece fits {bytes_text(self._nbytes)}; stopped by {fit.stopped_by}"
            )

    def __str__(self) -> str:
        return f"what fits {bytes_text(self._nbytes)}"

    def largest_size(self, longest: int, piece_of: Callable[[int], Point]) -> int:
        """The largest size, up to `longest`, whose piece fits. `piece_of` gives a piece's dims."""
        if self._need(piece_of(longest)) <= self._nbytes:
            return longest
        sizes = range(1, longest)
        size = bisect_left(sizes, True, key=lambda n: self._need(piece_of(n)) > self._nbytes)
        if not size:
            raise ShapeError(
                f"no piece of this request fits {bytes_text(self._nbytes)}: "
                f"the least that would do is {enough_text(self._need(piece_of(1)))}"
            )
        return size

    def _need(self, point: Point) -> int:
        usage = self._memory.usage({variable.name: size for variable, size in point.items()})
        for name, reason in usage.unknown.items():
            raise UndecidedError(f"the memory of a piece is unknown because of {name!r}: {reason}")
        return usage.total
