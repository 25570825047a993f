"""The size of each buffer in bytes, as a formula in the variables that a request gives."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import TypeAlias

from symshape.algebra import (
    Dim,
    LimitError,
    ShapeError,
    Variable,
    maximum,
    negate,
    select,
    text,
    variables_of,
)
from symshape.algebra.expressions.nodes import from_terms
from symshape.analysis.bounds import UpperBounds
from symshape.analysis.memory.lifetimes import Lifetimes, bits_of, bytes_of
from symshape.analysis.memory.peak import find_candidates
from symshape.codegen.lowering import Schedule
from symshape.codegen.python import function
from symshape.engine.ir import ConditionalType, Frame, Value
from symshape.engine.ir.types import Dims, TensorType
from symshape.engine.messages import joined_with_and
from symshape.engine.update.specialization import Specialization

Size: TypeAlias = "Dim | str"  # a formula for some bytes, or the reason why there is none

_CONTAINER = "a sequence or another container"
_NO_RANK = "its rank is unknown"


class Sizing:
    """The distinct byte `sizes` of the buffers. `slots` has each buffer's index in them, or -1.

    `run` takes the `known` variables' values, and gives each size, then the live peak. Other
    variables count at their upper bounds.
    """

    def __init__(
        self, specialization: Specialization, known: Sequence[Variable], lifetimes: Lifetimes
    ) -> None:
        self.specialization, self.known = specialization, known
        self._bounds = UpperBounds(specialization, known)
        self.facts = self._bounds.facts
        self.unknown = dict(lifetimes.unknown)
        require_dims(
            specialization, [dim for shape in specialization.formulas for dim in shape or ()], known
        )
        self.lifetimes, values, inner_values = (
            lifetimes,
            specialization.values,
            lifetimes.timeline.inner_values,
        )
        size_of, inside = cache(self._outer_bytes), cache(self._bytes_in)
        found: dict[str, Size] = {}
        for name in lifetimes.names:
            if name in lifetimes.types:
                found[name] = _bytes(
                    specialization.summary.value(lifetimes.types[name]), self._bounds
                )
            elif name in inner_values:
                own_name, frames = inner_values[name]
                found[name] = _largest([inside(frame).get(own_name, 0) for frame in frames])
            else:
                found[name] = size_of(values[name])
        for past, present in lifetimes.shared.items():
            found[past] = size_of(values[past], values[present])
        self.unknown |= {name: why for name, why in found.items() if isinstance(why, str)}
        self.sizes = list({size: None for size in found.values() if not isinstance(size, str)})
        numbers: dict[Size, int] = {size: slot for slot, size in enumerate(self.sizes)}
        self.slots = [numbers.get(size, -1) for size in found.values()]  # for each buffer
        self.candidates = find_candidates(lifetimes, self.slots, self.sizes, self.facts)

    @cached_property
    def run(self) -> Callable[..., tuple[int, ...]]:
        routine = Schedule(self.known)
        return function(routine, (), self.define_in(routine))

    def define_in(self, routine: Schedule) -> tuple[Dim, ...]:
        """Define each size and the live peak in a schedule, and return their variables there."""
        named = [routine.define(size) for size in self.sizes]
        live: list[Dim] = []
        for change in self.candidates.changes:
            added = from_terms(((named[slot],), count) for slot, count in change.items())
            live.append(routine.define(added + live[-1] if live else added))
        return (*named, maximum(*live))

    def _outer_bytes(self, value: Value, present: Value = None) -> Size:
        """The bytes of a main graph's value. A cache's buffer must also hold its `present`."""
        if isinstance(value, ConditionalType) and value.dims is None:
            return _bytes(value, self._bounds)
        if not isinstance(value, TensorType):
            return _CONTAINER
        shape = self._shape(value)
        if isinstance(present, TensorType):
            other = self._shape(present)
            if shape is None or other is None or len(shape) != len(other):
                return _NO_RANK
            shape = tuple(map(self.facts.simplify, map(maximum, shape, other)))
        return _bytes(TensorType(shape, value.dtype), self._bounds)

    def _shape(self, tensor: TensorType) -> Dims | None:
        return self.specialization.shapes[self.specialization.slots[tensor]]

    def _bytes_in(self, frame: Frame) -> dict[str, Size]:
        """The bytes of each value in one run of a subgraph. They are 0 where it does not run."""
        taken = self._bounds.known_part(frame.condition)
        if self.facts.prove(taken) is False:
            return {}
        bounds = self._bounds.given(frame.condition, frame.facts)
        switch = self.facts.simplify(select(taken, 1, 0))
        size_of = cache(lambda value: _times(switch, _bytes(value, bounds)))
        return {name: size_of(value) for name, value in frame.values.items()}


def _bytes(value: Value, bounds: UpperBounds) -> Size:
    if isinstance(value, ConditionalType) and value.dims is None:
        sides = [(value.condition, value.then), (negate(value.condition), value.otherwise)]
        sizes = [
            _times(select(bounds.known_part(taken), 1, 0), _bytes(side, bounds.given(taken)))
            for taken, side in sides
            if bounds.facts.prove(taken) is not False
        ]
        return _largest(sizes)
    if not isinstance(value, TensorType):
        return _CONTAINER if value is not None else 0
    if value.dims is None:
        return _NO_RANK
    if (bits := bits_of(value.dtype)) is None:
        return "its dtype is unknown" if value.dtype is None else "it holds strings"
    try:
        found = [bounds.of_size(dim) for dim in value.dims]
        if 0 in found:
            return 0
        if None in found:
            return f"{text(value.dims[found.index(None)])} has no upper bound"
        return bytes_of([bound for bound in found if bound is not None], bits)
    except LimitError:
        return "its formula is too long"


def _times(factor: Dim, size: Size) -> Size:
    return size if isinstance(size, str) else factor * size


def _largest(sizes: Sequence[Size]) -> Size:
    formulas: list[Dim] = []
    for size in sizes:
        if isinstance(size, str):
            return size
        formulas.append(size)
    return maximum(*formulas) if formulas else 0


def require_dims(
    specialization: Specialization, formulas: Iterable[Dim], known: Sequence[Variable]
) -> None:
    """Raise ShapeError unless all dims in these formulas and in the assumed cases are known."""
    cases = [
        check.condition for check in specialization.ordered_checks if check.kind in ("case", "pin")
    ]
    needed = {v for part in (*formulas, *cases) for v in variables_of(part) if v.role == "dim"}
    if missing := sorted(variable.name for variable in needed.difference(known)):
        raise ShapeError(f"give a size for {joined_with_and(missing)} too")


def assuming(specialization: Specialization) -> str:
    """The end of a repr that shows formulas, which states the cases that they assume."""
    cases = [text(check.condition) for check in specialization.assumptions if check.kind == "case"]
    return f", where {' and '.join(cases)}" if cases else ""
