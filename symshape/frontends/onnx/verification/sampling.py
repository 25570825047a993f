"""Choose legal sizes at which running a model would expose a wrong formula."""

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
    evaluate,
    negate,
    parts_of,
)
from symshape.algebra.expressions.intervals import StridedInterval
from symshape.algebra.solver import Solver, members_from
from symshape.api.program import Program
from symshape.engine.ir.types import Dims

PLAIN_RUNS = 4  # runs at growing sizes, which suffice for a model without quotients or branches
MAX_RUNS = 12  # in all, counting the runs that aim at one branch or one formula
MAX_TARGETS = 48  # attempts at such runs; each takes a proof and a search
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
        """Samples of growing size, then some that take each branch and vary each formula."""
        solver = Solver.from_facts(self._facts, self._variables)
        for scale in range(PLAIN_RUNS):
            self._add(solver, scale)
        for aim in islice(self._targets(branches), MAX_TARGETS):
            if len(self._found) < MAX_RUNS and self._facts.prove(aim) is None:
                solver = Solver.from_facts(self._facts.given(aim), self._variables)
                if not self._add(solver, 1, aim):
                    self._add(solver, 0, aim)
        if not self._found:
            raise ShapeError("found no legal sizes to run the model at; give some with --set")
        return self._found

    def _targets(self, branches: Iterable[Truth]) -> Iterator[Truth]:
        """Conditions that no sample meets yet. Each is tested lazily, against all found by then."""
        steerable = set(self._variables)
        sizes = {size: None for shape in self._shapes for size in shape if isinstance(size, Int)}
        parts = [part for part in parts_of(sizes) if part.variables <= steerable]
        choices = [*branches, *(part.conds[0] for part in parts if part.op == "select")]
        for choice in dict.fromkeys(choices):
            if isinstance(choice, Cond) and choice.variables <= steerable:
                yield from self._unmet(choice, negate(choice))
        # The last sizes are downsampled the most, so a sample that varies them varies the rest.
        for size in reversed(sizes):
            seen = {evaluate(size, dict(sample)) for sample in self._found}
            value = seen.pop() if len(seen) == 1 else None
            if size.variables <= steerable and value is not None:
                yield from self._unmet(size >= value + 2, size > value)
        for part in parts:
            if part.op in ("min", "max"):
                for winner in part.dims:
                    gaps = [winner - other for other in part.dims if other != winner]
                    yield from self._unmet(_all_signed(gaps, part.op == "max"))

    def _unmet(self, *aims: Truth) -> Iterator[Truth]:
        return (aim for aim in aims if not any(evaluate(aim, dict(s)) for s in self._found))

    def _add(self, solver: Solver, scale: int, aim: Truth = True) -> bool:
        """Keep one more sample that the solver finds. False if it finds no new one."""
        for _ in range(_ATTEMPTS):
            sample = self._sample(solver, scale)
            if sample is None or sample in self._found or not evaluate(aim, dict(sample)):
                continue
            if (not self._found or self._is_small(sample)) and self._is_legal(sample):
                self._found.append(sample)
                return True
        return False

    def _sample(self, solver: Solver, scale: int) -> Sample | None:
        """Random legal sizes, which grow with the scale. At scale 0 they are the least above 0."""
        steps = {variable: self._draw.randint(2 * scale, 6 * scale) for variable in self._variables}

        def candidates(variable: Var, values: StridedInterval, chosen: Sample) -> Iterable[int]:
            # Equal sizes would hide two dims that are mixed up, or a dim taken for a constant.
            used = {*chosen.values(), *(earlier[variable] for earlier in self._found)}
            return _sizes_near(variable, values, steps[variable], used if scale else ())

        return solver.find(self._variables, near=candidates)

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


def _sizes_near(
    variable: Var, values: StridedInterval, steps: int, used: Container[int]
) -> Iterator[int]:
    """The sizes around the one that is `steps` legal sizes above the least; unused ones first."""
    if variable.boolean:
        yield from (1 - steps % 2, steps % 2)
        return
    skipped = steps // 4 if values.step >= _WIDE_STRIDE else steps
    wanted = values.nearest(values.nearest(1) + values.step * skipped)
    for is_used in (False, True):
        for start, direction in ((wanted, 1), (wanted - 1, -1)):
            sizes = islice(members_from(values, start, direction), _CANDIDATES)
            yield from (size for size in sizes if (size in used) is is_used)
