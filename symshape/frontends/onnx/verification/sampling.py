"""Choosing legal sizes at which a wrong formula would show."""

from __future__ import annotations

import math
import random
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeAlias

from symshape.algebra import (
    Cond,
    Dim,
    Facts,
    Int,
    ShapeError,
    Truth,
    Var,
    all_of,
    eq,
    evaluate,
    negate,
    parts_of,
)
from symshape.api.program import Program
from symshape.engine.ir.types import Dims

PLAIN_RUNS = 4  # at growing sizes; a model without quotients or branches needs no more
MAX_RUNS = 12  # with those that are aimed at one branch or one formula
MAX_AIMS = 48  # tries at such runs, each of which asks the prover some dozens of times
MAX_ELEMENTS = 1 << 25  # of one tensor, unless the smallest legal sizes give more
_ATTEMPTS = 4  # at finding legal sizes for one run
_WIDE_STRIDE = 8  # Multiples of this or more grow fast, so fewer of them are skipped.
_CANDIDATES = 512  # sizes tried for one dim, on each side of the wanted one

Sample: TypeAlias = dict[Var, int]


class Sampler:
    """Finds samples: sizes for the dims, and values for the flags and the scalar inputs.

    Every sample meets the `facts`, and is one that `program` accepts.
    """

    def __init__(
        self,
        facts: Facts,
        variables: Sequence[Var],
        program: Program,
        shapes: Iterable[Dims],
    ) -> None:
        self._facts, self._variables, self._program = facts, variables, program
        self._draw, self._shapes = random.Random(0), list(shapes)
        self._found: list[Sample] = []

    def samples(self, branches: Iterable[Truth]) -> list[Sample]:
        """Ever larger sizes, and then those that take each branch and move each formula."""
        for scale in range(PLAIN_RUNS):
            self._add(self._facts, scale)
        for aim in islice(self._aims(branches), MAX_AIMS):
            if len(self._found) < MAX_RUNS and self._facts.prove(aim) is None:
                facts = self._facts.given(aim)
                if not self._add(facts, 1, aim):
                    self._add(facts, 0, aim)
        if not self._found:
            raise ShapeError("found no legal sizes to run the model at; give some with --set")
        return self._found

    def _aims(self, branches: Iterable[Truth]) -> Iterator[Truth]:
        """Conditions that no sample meets yet. Each is looked at only when its turn comes."""
        steerable = set(self._variables)
        sizes = {size: None for shape in self._shapes for size in shape if isinstance(size, Int)}
        parts = [part for part in parts_of(sizes) if part.variables <= steerable]
        choices = [*branches, *(part.args[0] for part in parts if part.op == "select")]
        for choice in dict.fromkeys(choices):
            if isinstance(choice, Cond) and choice.variables <= steerable:
                yield from filter(self._is_unmet, (choice, negate(choice)))
        # The last sizes are the coarsest: what moves them moves all before them.
        for size in reversed(sizes):
            seen = {evaluate(size, dict(sample)) for sample in self._found}
            if size.variables <= steerable and len(seen) == 1 and None not in seen:
                (value,) = seen
                yield from filter(self._is_unmet, (size >= value + 2, size > value))
        for part in parts:
            if part.op in ("min", "max"):
                for winner in part.args:
                    gaps = [winner - other for other in part.args if other != winner]
                    yield from filter(self._is_unmet, [_all_signed(gaps, part.op == "max")])

    def _is_unmet(self, aim: Truth) -> bool:
        return not any(evaluate(aim, dict(sample)) for sample in self._found)

    def _add(self, facts: Facts, scale: int, aim: Truth = True) -> bool:
        """Keep one more sample within these facts. False if none is found."""
        for _ in range(_ATTEMPTS):
            sample = self._sample(facts.copy(), scale)
            is_new = sample not in self._found and evaluate(aim, dict(sample))
            if is_new and (not self._found or self._is_small(sample)) and self._is_legal(sample):
                self._found.append(sample)
                return True
        return False

    def _sample(self, facts: Facts, scale: int) -> Sample:
        sample: Sample = {}
        for variable in self._variables:
            steps = self._draw.randint(2 * scale, 6 * scale)
            # Equal sizes would hide two dims that are mixed up, or a dim taken for a constant.
            used = {*sample.values(), *(earlier[variable] for earlier in self._found)}
            sample[variable] = size = _size_near(facts, variable, steps, used if scale else ())
            if facts.prove(eq(variable, size)) is None:
                facts.add(eq(variable, size))
        return sample

    def _is_small(self, sample: Sample) -> bool:
        known = dict(sample)
        counts = (math.prod(evaluate(size, known) or 1 for size in shape) for shape in self._shapes)
        return max(counts, default=0) <= MAX_ELEMENTS

    def _is_legal(self, sample: Sample) -> bool:
        try:
            self._program(request_of(sample))
        except ShapeError:
            return False
        return True


def request_of(sample: Sample) -> dict[str, int]:
    return {v.name: bool(size) if v.boolean else size for v, size in sample.items()}


def _all_signed(gaps: list[Dim], positive: bool) -> Truth:
    return all_of([gap > 0 if positive else gap < 0 for gap in gaps])


def _size_near(facts: Facts, variable: Var, steps: int, used: Container[int]) -> int:
    """A size that may be legal, about so many legal ones above the least; unused if any is."""
    (low, high), (stride, remainder) = facts.bounds(variable), facts.congruence(variable)
    if not stride:
        return remainder
    least = int(min(max(low, 1), high))
    least += (remainder - least) % stride
    if variable.boolean:
        return 1 - steps % 2
    wanted = least + stride * (steps // 4 if stride >= _WIDE_STRIDE else steps)
    wanted = int(min(wanted, high))
    above = range(wanted, int(min(high + 1, wanted + stride * _CANDIDATES)), stride)
    below = range(wanted, int(max(low - 1, wanted - stride * _CANDIDATES)), -stride)
    candidates = sorted((*above, *below), key=lambda size: size in used)
    return next((n for n in candidates if facts.prove(eq(variable, n)) is not False), least)
