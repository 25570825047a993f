"""`MemoryUsage`: all the memory that one size takes, by parts."""

from __future__ import annotations

from collections.abc import Mapping

from attrs import field, frozen

from symshape.analysis.memory.units import bytes_text
from symshape.pickling import unpicklable


@unpicklable
@frozen
class MemoryUsage:
    """The bytes that a model takes at one size in the plan's mode, made by `MemoryPlan.usage`.

    `parts` adds up to `total`. `savings` has the runtime's options that would lower the total, each
    with about how much, the best first. If `unknown` is not empty, the real need is higher.
    """

    parts: Mapping[str, int]
    unknown: Mapping[str, str]
    savings: Mapping[str, int] = field(factory=dict)

    @property
    def total(self) -> int:
        """The sum of the parts, which `MemoryPlan.largest` compares with a budget."""
        return sum(self.parts.values())

    def __str__(self) -> str:
        total = (
            f"unknown, over {bytes_text(self.total)}" if self.unknown else bytes_text(self.total)
        )
        parts = (f"{name}: {bytes_text(nbytes)}" for name, nbytes in self.parts.items())
        return "\n  ".join([total, *parts])
