"""What fits a budget: how memory grows along one dim, over its legal sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from symshape.algebra import ShapeError, Var, Variable, eq, substitute
from symshape.algebra.prover.ranges import Ranges
from symshape.analysis.memory.bounds import BEYOND
from symshape.analysis.memory.region import Point, Region
from symshape.analysis.memory.sizing import Sizing
from symshape.analysis.memory.units import bytes_text


@frozen
class Fit:
    """The largest legal size of one dim within a budget, and what stops it.

    `size` is None if nothing stops it. `dims` has every dim's size there, and `nbytes` is the
    weights plus the live peak. What is in `unknown` is not counted, so less may really fit.
    """

    dim: str
    size: int | None
    dims: dict[str, int]
    nbytes: int
    stopped_by: str
    unknown: Mapping[str, str]

    def __str__(self) -> str:
        size = "has no limit" if self.size is None else f"= {self.size}"
        caveat = f", not counting {len(self.unknown)} of unknown size" if self.unknown else ""
        need = bytes_text(self.nbytes)
        return f"{self.dim} {size} and needs {need}{caveat}; stopped by {self.stopped_by}"


class Sweep:
    """One dim varies. Another without a size takes its smallest legal one, above 0 if it may."""

    def __init__(
        self, sizing: Sizing, variable: Var, fixed: Mapping[Variable, Any], weight_bytes: int
    ) -> None:
        self._sizing, self.variable, self._weight_bytes = sizing, variable, weight_bytes
        self._region = region = Region(sizing.variant, fixed)
        self._sizes = [substitute(size, fixed) for size in sizing.sizes]
        others = [other for other in region.open if other is not variable]
        ranges = region.narrowed(region.whole)
        ranges = ranges and region.preferring(ranges, others, 1)
        self.first = self._found(region.smallest(ranges, [variable]))
        # Those that nothing ties to it stay as they are, which makes the bounds tight.
        tied = region.tied_to(variable)
        held = [eq(other, self.first[other]) for other in others if other not in tied]
        self._followers = [other for other in others if other in tied]
        assert ranges is not None
        self._ranges = region.narrowed(ranges, *held) or ranges

    def _found(self, point: Point | None) -> Point:
        if point is None:
            raise ShapeError(f"no size of {self.variable.name} is legal with the other sizes given")
        return point

    def need(self, point: Point) -> int:
        peak: int = self._sizing.run(*[point[variable] for variable in self._sizing.known])[-1]
        return self._weight_bytes + peak

    def _least_need(self, ranges: Ranges) -> int:
        lows = [int(max(ranges.of(size).low, 0)) for size in self._sizes]
        return self._weight_bytes + self._sizing.contenders.peak(lows)

    def last(self, limit: int = BEYOND, budget: int | None = None) -> Point | None:
        """The point with the largest size up to a limit. Memory need not grow with the size."""
        region, variable = self._region, self.variable
        region.steps = 0
        ranges = region.narrowed(self._ranges, variable <= limit)

        def is_affordable(part: Ranges) -> bool:
            return budget is None or self._least_need(part) <= budget

        def may_fit(part: Ranges) -> bool:
            """Intervals miss how a dim that follows must grow, so each is halved as well."""
            found = (region.sizes(part, other, admits=is_affordable) for other in self._followers)
            return is_affordable(part) and all(next(sizes, None) is not None for sizes in found)

        for part in region.sizes(ranges, variable, descending=True, admits=may_fit):
            point = region.smallest(part)
            if point is not None and (budget is None or self.need(point) <= budget):
                return point
        return None

    def fit(self, budget: int) -> Fit:
        region, variable = self._region, self.variable
        point = self.last(budget=budget)
        if point is None:
            raise ShapeError(
                f"nothing fits {bytes_text(budget)}: the smallest legal size, "
                f"{self._cost(self.first)}, with {bytes_text(self._weight_bytes)} of weights"
            )
        size = point[variable]
        if size > BEYOND // 2:
            size, point, cause = None, self.first, "nothing"
        elif beyond := region.smallest(region.narrowed(self._ranges, variable > size), [variable]):
            cause = f"the budget: the next legal size, {self._cost(beyond)}"
        else:
            cause = " and ".join(region.obstacles(point, variable)) or "the other dims' sizes"
        dims = {dim.name: number for dim, number in point.items()}
        return Fit(variable.name, size, dims, self.need(point), cause, self._sizing.unknown)

    def _cost(self, point: Point) -> str:
        return f"{self.variable.name} = {point[self.variable]}, needs {self.need(point):,} bytes"
