"""`Sizing`: the buffers' bytes as formulas, for one variant and one set of known variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symshape.algebra import (
    Dim,
    LimitError,
    ShapeError,
    Variable,
    maximum,
    text,
    variables_of,
)
from symshape.analysis.memory.bounds import UpperBounds
from symshape.analysis.memory.lifetimes import Lifetimes, bits_of, bytes_of
from symshape.analysis.memory.peak import contenders, weighted_sum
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

        each = np.equal.outer(self.slots, np.arange(len(self.sizes))).astype(np.int32)
        self.contenders = contenders(lifetimes.live(each), self.sizes, self.facts)
        self.routine = Routine(known)
        named = [self.routine.define(size) for size in self.sizes]
        terms = [self.routine.define(weighted_sum(row, named)) for row in self.contenders]
        self.results = (*named, maximum(*terms))
        self.run = function(self.routine, (), self.results)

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
