"""`Part`: a range of positions along one axis of a tensor, with formulas as its ends."""

from __future__ import annotations

import functools
from typing import NamedTuple

from symshape.algebra import Dim, Values, Var, evaluate, maximum, minimum, variables_of
from symshape.rewriting.analysis.facts import GraphFacts, Sizes
from symshape.rewriting.rules.slices import TO_THE_END

_FAR = 2**20 * 3**2 * 5 * 7  # At this size, no slice that is worth moving is clamped.


class Part(NamedTuple):
    """The positions from `start` to `stop`, where `0 <= start <= stop <= size` at every legal size.

    The axis holds `outer` runs of `size` positions, and the part is taken from each. That is how a
    slice of the tokens looks after they have been merged with the batch.
    """

    axis: int
    size: Dim
    start: Dim
    stop: Dim
    outer: Dim = 1


class Parts:
    """Arithmetic on parts, under the facts of one graph."""

    def __init__(self, facts: GraphFacts) -> None:
        self._facts = facts
        self.as_constant = functools.cache(self._as_constant)

    def simplify(self, formula: Dim) -> Dim:
        return self._facts.simplified((formula,))[0]

    def clamped(self, part: Part, start: Dim, stop: Dim) -> Part:
        """The part of the same axis that lies between two positions, which may be outside of it."""
        first, last = (self.simplify(minimum(maximum(end, 0), part.size)) for end in (start, stop))
        return part._replace(start=first, stop=self.simplify(maximum(first, last)))

    def of_slice(self, axis: int, size: Dim, start: int, stop: int) -> Part:
        """What a Slice takes. A negative position counts from the end."""
        ends = (size if at == TO_THE_END else size + at if at < 0 else at for at in (start, stop))
        return self.clamped(Part(axis, size, 0, size), *ends)

    def length(self, part: Part) -> Dim:
        return self.simplify(part.stop - part.start)

    def shape(self, part: Part, whole: Sizes) -> Sizes:
        """The shape of a part of a tensor."""
        return (*whole[: part.axis], part.outer * self.length(part), *whole[part.axis + 1 :])

    def share(self, part: Part) -> float:
        """How much of its axis a part holds once that axis is long."""
        length, size = self._when_long(self.length(part), part.size)
        return length / size if size else 1

    def widened(self, part: Part) -> Part:
        """A part that holds this one, and that is empty only if its axis is.

        Many operators fail on an empty tensor, so no node is given one that it did not get before.
        """
        if self._facts.holds(part.start < part.stop):
            return part
        start = self.simplify(maximum(minimum(part.start, part.size - 1), 0))
        return self.clamped(part, start, maximum(part.stop, start + 1))

    def hull(self, a: Part | None, b: Part | None) -> Part | None:
        """The least part that holds both. None stands for the whole tensor."""
        if a is None or b is None or (a.axis, a.size, a.outer) != (b.axis, b.size, b.outer):
            return None
        return a if a == b else self.clamped(a, minimum(a.start, b.start), maximum(a.stop, b.stop))

    def _as_constant(self, position: Dim, size: Dim) -> int | None:
        """The argument of a Slice that means this position of an axis at every legal size."""
        if isinstance(position, int):
            return position
        if self._facts.equal(position, size):
            return TO_THE_END
        at, end = self._when_long(position, size)
        if self._facts.equal(position, minimum(at, size)):
            return at
        is_from_end = at < end and self._facts.equal(position, maximum(size + at - end, 0))
        return at - end if is_from_end else None

    def _when_long(self, first: Dim, second: Dim) -> tuple[int, int]:
        """The values of two formulas where each dim is large."""
        point: Values = {}
        for variable in variables_of(first) | variables_of(second):
            high = self._facts.prover.bounds(variable)[1] if isinstance(variable, Var) else 1
            point[variable] = int(min(high, _FAR))
        return evaluate(first, point) or 0, evaluate(second, point) or 0
