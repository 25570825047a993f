"""`Tiling`: the bounds of the pieces along one dim, for one request.

A piece starts at a multiple of the *alignment*, the model's overall stride along the dim, so each
`Stage` is shifted by a whole number of elements. Each piece is checked at its own sizes: the model
must accept them, and every stage must hold all the positions that are read of it.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from symshape.algebra import Dim, Expr, ShapeError, Values, Variable, evaluate
from symshape.algebra.components import reachable
from symshape.analysis.regions.locality import FAR, Growth, Locality, Obstacle, Stage, refusal
from symshape.ops.regions.reads import Span

Point: TypeAlias = Mapping[Variable, int | float]
# For each stage, the start and stop of what is read. They lie outside it where padding is read.
Needs: TypeAlias = dict[Stage, tuple[int, int]]


class Tile(NamedTuple):
    """A piece takes the positions `start` to `stop` of the dim, and is there to compute the outputs
    that belong to the positions `first` to `last`. Both stops are excluded."""

    start: int
    stop: int
    first: int
    last: int


class Tiling:
    """The shifts and margins of a local model, at one value for each variable."""

    def __init__(
        self, locality: Locality, inputs: Iterable[Stage], outputs: Iterable[Stage], point: Point
    ) -> None:
        self._locality, self._point = locality, point
        self._inputs, self._outputs = [*dict.fromkeys(inputs)], [*dict.fromkeys(outputs)]
        self.length = int(point[locality.dim])
        used = reachable([*self._inputs, *self._outputs], lambda s: (read for read, _ in s.sources))
        self._stages = [stage for stage in locality.stages if stage in used]
        self._points: dict[int, Values] = {}
        self._verdicts: dict[int, bool] = {}
        growth = Growth(locality.dim, point)
        self.rates: dict[Stage, Fraction] = {}
        for stage in self._stages:
            if fault := growth.fault(stage.size, ((s.size, span) for s, span in stage.sources)):
                reason = fault.replace("{}", locality.name)
                if stage.node is None:
                    raise ShapeError(f"an input {reason}")
                raise refusal(locality.name, [Obstacle(stage.node, reason)])
            self.rates[stage] = growth.of(stage.size) or Fraction()
        self._offsets = {
            number: self._value(number, self.length)
            for stage in self._stages
            for _, span in stage.sources
            for number in span.formulas
            if isinstance(number, Expr)
        }
        shifts = [*self.rates.values()]
        for stage in self._stages:  # A shift must also be a whole number of a span's blocks.
            shifts += [self.rates[s] / self._number(span.block) for s, span in stage.sources]
        stride = locality.flow.facts.congruence(locality.dim)[0] or 1
        self.alignment = math.lcm(stride, *(shift.denominator for shift in shifts))

    # Values at a length of the dim

    def point_at(self, length: int) -> Values:
        """The variables' values if the dim has this size. `evaluate` adds its results to it."""
        if length not in self._points:
            dim, simplify = self._locality.dim, self._locality.flow.facts.simplify
            point: Values = {**self._point, dim: length}  # type: ignore[dict-item]
            for variable in self._point:  # A fact may have made another variable a formula in it.
                if variable is not dim and dim in getattr(simplify(variable), "variables", ()):
                    point[variable] = evaluate(simplify(variable), {**point}) or 0
            self._points[length] = point
        return self._points[length]

    def _value(self, formula: Dim, length: int) -> int:
        value = evaluate(formula, self.point_at(length))
        if value is None:
            raise ShapeError(f"the request does not decide {formula}, which pieces depend on")
        return value

    def _number(self, number: Dim | None) -> int:
        return self._offsets[number] if isinstance(number, Expr) else number or 0

    def size(self, stage: Stage, length: int | None = None) -> int:
        return self._value(stage.size, self.length if length is None else length)

    def shift(self, stage: Stage, position: int) -> int:
        """The position of a stage that belongs to an aligned position of the dim."""
        rate = self.rates[stage]
        return position * rate.numerator // rate.denominator

    def share(self, stage: Stage, first: int, last: int) -> tuple[int, int]:
        """The range of a stage that belongs to a range of the dim. The last one takes the rest."""
        size = self.size(stage)
        stop = size if last >= self.length else min(self.shift(stage, last), size)
        return min(self.shift(stage, first), size), stop

    def _behaves_like_whole(self, length: int) -> bool:
        """Whether the model takes this size, and has the same offsets there as for the whole."""
        if length not in self._verdicts:
            point, graph = self.point_at(length), self._locality.flow.graph
            ranges = (c for v, declared in graph.ranges.items() for c in declared.conditions(v))
            conditions = (*graph.requirements, *ranges, *self._locality.conditions)
            is_legal = all(evaluate(condition, point) is not False for condition in conditions)
            offsets = self._offsets.items()
            self._verdicts[length] = is_legal and all(evaluate(f, point) == n for f, n in offsets)
        return self._verdicts[length]

    # What a part of the outputs needs

    def needs(self, first: int, last: int) -> Needs:
        shares = {stage: self.share(stage, first, last) for stage in self._outputs}
        needs = {stage: share for stage, share in shares.items() if share[0] < share[1]}
        for stage in reversed(self._stages):
            if stage not in needs:
                continue
            start, stop = max(needs[stage][0], 0), min(needs[stage][1], self.size(stage))
            for source, span in stage.sources if start < stop else ():
                low, high = self._reach(span, start, stop, self.size(source))
                earlier = needs.get(source, (low, high))
                needs[source] = min(low, earlier[0]), max(high, earlier[1])
        return needs

    def _reach(self, span: Span, start: int, stop: int, size: int) -> tuple[int, int]:
        first, last, step, divisor, block = map(self._number, span[1:6])
        low = (step * start + first) // divisor * block
        high = ((step * (stop - 1) + last) // divisor + 1) * block
        if span.edge == "edge":
            return min(low, size - 1), max(high, 1)
        if span.edge in ("reflect", "symmetric"):
            mirrored = 2 * size - high - 1 if high > size else low, 1 - low if low < 0 else high
            return min(low, mirrored[0]), max(high, mirrored[1])
        return low, high

    def _serves(self, needs: Needs, start: int, stop: int) -> bool:
        """Whether this piece holds all that is needed, and pads where the whole does."""
        if not self._behaves_like_whole(stop - start):
            return False
        for stage in self._stages:
            size, shift = self.size(stage), self.shift(stage, start)
            end = shift + self.size(stage, stop - start)
            if stage in self._inputs and end > size:
                return False
            if stage in needs:
                low, high = needs[stage]
                if shift > max(low, 0) or (end != size if high > size else end < high):
                    return False
        return True

    @property
    def parameters(self) -> set[Variable]:
        """The variables other than the dim on which the spans depend."""
        return {v for number in self._offsets for v in number.variables} - {self._locality.dim}

    def context(self) -> tuple[int, int]:
        """How many positions of the dim are read before and after one stride in the middle."""
        first = self.length // 2 // self.alignment * self.alignment
        needs, left, right = self.needs(first, first + self.alignment), 0, 0
        for stage in needs.keys() & self._inputs:
            (low, high), rate = needs[stage], self.rates[stage]
            left = max(left, math.ceil(first - low / rate))
            right = max(right, math.ceil(high / rate - first - self.alignment))
        return left, right

    # The pieces

    def _least(self, needs: Needs) -> tuple[int, int]:
        """The bounds of the shortest piece that serves these needs. At worst it is the whole."""
        length, step = self.length, self.alignment
        latest = min(max(low, 0) / self.rates[stage] for stage, (low, _) in needs.items())
        start = min(math.floor(latest), length - 1) // step * step
        spare = min((self.size(s) - high) / self.rates[s] for s, (_, high) in needs.items())
        # Sizes are rounded, so a piece may end up to one alignment before the estimate.
        for stop in range(max(length - max(math.floor(spare), 0) - step, start + 1), length + 1):
            if self._serves(needs, start, stop):
                return start, stop
        while start > 0 and not self._serves(needs, start, length):
            start -= step
        return start, length

    def tiles(self, size: int, is_static: bool = False) -> list[Tile]:
        """Pieces that each compute the outputs of about `size` positions, in order."""
        size = max(size // self.alignment, 1) * self.alignment
        shares = [(first, first + size) for first in range(0, self.length, size)]
        wanted = [(share, needs) for share in shares if (needs := self.needs(*share))]
        bounds = [self._least(needs) for _, needs in wanted]
        if is_static and len(bounds) > 1:
            bounds = self._of_one_length(size, bounds, [needs for _, needs in wanted])
        if not bounds or (0, self.length) in bounds:
            return [Tile(0, self.length, 0, self.length)]
        tiles: list[Tile] = []
        for (start, stop), ((first, last), _) in zip(bounds, wanted, strict=True):
            if tiles and tiles[-1][:2] == (start, stop):
                first = tiles.pop().first
            tiles.append(Tile(start, stop, first, last))
        return tiles

    def _of_one_length(
        self, size: int, least: Sequence[tuple[int, int]], needs: Sequence[Needs]
    ) -> list[tuple[int, int]]:
        """Longer bounds that all have one length, which is the same for all long requests.

        The last piece starts at an aligned position too, so the length keeps the remainder.
        """
        step, whole = self.alignment, self.length
        left, right = self._lengthened().context()
        usual = -(-left // step) * step + size + right
        shortest = max(usual, *(stop - start for start, stop in least))
        for length in range(shortest + (whole - shortest) % step, whole, step):
            starts = [min(start, whole - length) for start, _ in least]
            if all(self._serves(n, at, at + length) for n, at in zip(needs, starts, strict=True)):
                return [(start, start + length) for start in starts]
        return [(0, whole)] * len(least)

    def _lengthened(self) -> Tiling:
        """The tiling of a very long request with the same remainder modulo the alignment."""
        length = self.length + FAR // self.alignment * self.alignment
        point = {**self._point, self._locality.dim: length}
        return Tiling(self._locality, self._inputs, self._outputs, point)
