"""`Sizing`: the buffers' bytes as formulas, for one variant and one set of known variables."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property

from symshape.algebra import (
    Dim,
    LimitError,
    ShapeError,
    Variable,
    maximum,
    text,
    variables_of,
)
from symshape.algebra.expressions.polynomials import from_terms
from symshape.analysis.memory.bounds import UpperBounds
from symshape.analysis.memory.contenders import find_contenders
from symshape.analysis.memory.lifetimes import Lifetimes, bits_of, bytes_of
from symshape.engine.ir.types import Dims, TensorType
from symshape.engine.update.variant import Variant
from symshape.runtime.lowering import Routine
from symshape.runtime.python import function


class Sizing:
    """`run` takes the `known` variables' values, and gives each of `sizes`, then the live peak.

    Other variables count at their upper bounds.
    """

    def __init__(self, variant: Variant, known: Sequence[Variable], lifetimes: Lifetimes) -> None:
        self.variant, self.known = variant, known
        self._bounds = UpperBounds(variant, known)
        self.facts = self._bounds.facts
        self.unknown = dict(lifetimes.unknown)
        require_dims(variant, [dim for shape in variant.shapes for dim in shape or ()], known)
        values, size_of = variant.values, cache(self._bytes)
        found = {name: size_of(values[name]) for name in lifetimes.names}
        for past, present in lifetimes.shared.items():
            found[past] = size_of(values[past], values[present])
        self.unknown |= {name: why for name, why in found.items() if isinstance(why, str)}
        self.sizes = list({size: None for size in found.values() if not isinstance(size, str)})
        numbers: dict[Dim | str, int] = {size: slot for slot, size in enumerate(self.sizes)}
        self.slots = [numbers.get(size, -1) for size in found.values()]  # for each buffer
        self.contenders = find_contenders(lifetimes, self.slots, self.sizes, self.facts)

    @cached_property
    def run(self) -> Callable[..., tuple[int, ...]]:
        routine = Routine(self.known)
        return function(routine, (), self.define_in(routine))

    def define_in(self, routine: Routine) -> tuple[Dim, ...]:
        """Teach a routine each size and the live peak, and give what stands for them there."""
        named = [routine.define(size) for size in self.sizes]
        live: list[Dim] = []
        for change in self.contenders.changes:
            added = from_terms(((named[slot],), count) for slot, count in change.items())
            live.append(routine.define(added + live[-1] if live else added))
        return (*named, maximum(*live))

    def _bytes(self, value: object, guest: object = None) -> Dim | str:
        """A formula, or the reason why there is none. The buffer must also hold the `guest`."""
        if not isinstance(value, TensorType):
            return "a sequence or another container"
        shape, bits = self._shape(value), bits_of(value.dtype)
        other = self._shape(guest) if isinstance(guest, TensorType) else shape
        if shape is None or other is None or len(shape) != len(other):
            return "its rank is unknown"
        if bits is None:
            return "its dtype is unknown" if value.dtype is None else "it holds strings"
        try:
            if guest is not None:
                shape = tuple(map(self.facts.simplify, map(maximum, shape, other)))
            bounds = [self._bounds.of_size(dim) for dim in shape]
            if 0 in bounds:
                return 0
            if None in bounds:
                return f"{text(shape[bounds.index(None)])} has no upper bound"
            return bytes_of([bound for bound in bounds if bound is not None], bits)
        except LimitError:
            return "its formula is too long"

    def _shape(self, tensor: TensorType) -> Dims | None:
        return self.variant.shapes[self.variant.slots[tensor]]


def require_dims(variant: Variant, formulas: Iterable[Dim], known: Sequence[Variable]) -> None:
    """Refuse to go on without the dims of these formulas, and of the cases that they rest on."""
    cases = [check.condition for check in variant.assumptions if check.kind == "case"]
    needed = {v for part in (*formulas, *cases) for v in variables_of(part) if v.role == "dim"}
    if missing := sorted(variable.name for variable in needed.difference(known)):
        listed = " and ".join(filter(None, (", ".join(missing[:-1]), missing[-1])))
        raise ShapeError(f"give a size for {listed} too")


def assuming(variant: Variant) -> str:
    """The end of a repr that shows formulas: the legal sizes that they leave out."""
    cases = [text(check.condition) for check in variant.assumptions if check.kind == "case"]
    return f", where {' and '.join(cases)}" if cases else ""
