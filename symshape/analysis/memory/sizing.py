"""`Sizing`: the buffers' bytes as formulas, for one variant and one set of known variables."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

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
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.types import TensorType
from symshape.engine.symbol_engine import SymbolEngine
from symshape.engine.update.binding import Binding
from symshape.engine.update.dispatcher import Dispatcher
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
        require_dims([dim for shape in variant.shapes for dim in shape or ()], known)
        values = [variant.values[name] for name in lifetimes.names]
        found = {value: self._bytes(value) for value in dict.fromkeys(values)}
        self.sizes = list({size: None for size in found.values() if not isinstance(size, str)})
        numbers: dict[Any, int] = {size: slot for slot, size in enumerate(self.sizes)}
        self.slots = [numbers.get(found[value], -1) for value in values]  # for each buffer
        for name, value in zip(lifetimes.names, values, strict=True):
            if isinstance(reason := found[value], str):
                self.unknown[name] = reason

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

    def _bytes(self, value: Any) -> Dim | str:
        """A formula, or the reason why there is none."""
        if not isinstance(value, TensorType):
            return "a sequence or another container"
        shape, bits = self.variant.shapes[self.variant.slots[value]], bits_of(value.dtype)
        if shape is None:
            return "its rank is unknown"
        if bits is None:
            return "its dtype is unknown" if value.dtype is None else "it holds strings"
        try:
            bounds: list[Any] = [self._bounds.of_size(dim) for dim in shape]
            if 0 in bounds:
                return 0
            if None in bounds:
                return f"{text(shape[bounds.index(None)])} has no upper bound"
            return bytes_of(bounds, bits)
        except LimitError:
            return "its formula is too long"


def workspace_of(engine: SymbolEngine) -> Workspace:
    if not isinstance(engine, SymbolEngine):
        raise TypeError(f"expected a SymbolEngine, as from_onnx gives, not {type(engine).__name__}")
    return engine._workspace


def require_dims(formulas: Sequence[Any], known: Sequence[Variable]) -> None:
    needed = {v for formula in formulas for v in variables_of(formula) if v.role == "dim"}
    if missing := sorted(variable.name for variable in needed.difference(known)):
        listed = " and ".join(filter(None, (", ".join(missing[:-1]), missing[-1])))
        raise ShapeError(f"give a size for {listed} too")


def solve(dispatcher: Dispatcher, given: Mapping[str, Any]) -> tuple[Variant, dict[Variable, Any]]:
    """The variant that serves a request, and the values that it gives to variables."""
    root = dispatcher.root
    solution = dispatcher.solve(Binding.read(given, root.variables, root.values, root.inputs))
    variant, known = solution.variant, solution.environment
    return variant, {v: known[v] for v in variant.variables.values() if v in known}
