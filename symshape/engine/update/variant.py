"""`Variant`: one graph frozen for run time, with a generated function per kind of request."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from symshape.algebra import Cond, Scalar, ShapeError, Truth, Var, Variable, conjuncts
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import Dims, TensorType, shape_text
from symshape.engine.update.binding import Binding
from symshape.engine.update.caches import BoundedCache
from symshape.engine.update.summary import Check, Summary
from symshape.runtime.lowering import Routine
from symshape.runtime.python import function


class Entry(NamedTuple):
    """`run` takes the routine's parameters. It gives the distinct shapes, or None if the binding
    is illegal or needs another variant."""

    routine: Routine
    run: Callable[..., tuple[Any, ...] | None]


class Observation(NamedTuple):
    formula: Scalar
    number: float
    tensor: str = ""  # where it was read, unless a variable was named


class Variant:
    def __init__(self, graph: Graph, summary: Summary | None = None) -> None:
        summary = summary or Summary(graph)
        self.values = dict(graph.values)
        self.inputs = dict(graph.inputs)
        self.steps = list(graph.steps)
        self.calls = list(graph.calls)
        self.ranges = dict(graph.ranges)
        self.variables = dict(graph.variables)
        self.awaited = list(graph.awaited)
        self.assumptions: list[Check] = summary.assumptions
        self.checks: list[Check] = summary.checks
        self.wanted = _inputs_behind(graph, graph.wanting_contents)
        # Names map to types, and types to the few distinct shapes: nothing is done per tensor.
        shapes: dict[Dims | None, int] = {}
        self.slots: dict[TensorType, int] = {
            tensor: shapes.setdefault(summary.shape(tensor), len(shapes))
            for tensor in summary.tensor_types
        }
        self.shapes = tuple(shapes)
        self._entries: BoundedCache[tuple[Scalar, ...], Entry] = BoundedCache(64)

    def routine(self, observed: Sequence[Scalar]) -> Routine:
        parts = (part for check in self.checks for part in conjuncts(check.condition))
        return Routine(observed, [p for p in parts if isinstance(p, Cond) and p.op == "eq"])

    def entry(self, observed: tuple[Scalar, ...]) -> Entry:
        return self._entries.get(observed, self._compile)

    def _compile(self, observed: tuple[Scalar, ...]) -> Entry:
        routine = self.routine(observed)
        if any(map(routine.computes, self.awaited)):
            return Entry(routine, lambda *_: None)
        conditions = [
            *(condition for _, condition in self.range_conditions(routine)),
            *(condition for _, condition in routine.agreements),
            *(check.condition for check in (*self.assumptions, *self.checks)),
        ]
        checkable = [c for c in dict.fromkeys(conditions) if c is not True and routine.computes(c)]
        return Entry(routine, function(routine, checkable, self.shapes))

    def range_conditions(self, routine: Routine) -> list[tuple[Variable, Truth]]:
        """What is declared about each variable that the routine knows."""
        return [
            (variable, condition)
            for variable in (*routine.parameters, *routine.solved)
            if isinstance(variable, Var) and variable in self.ranges
            for condition in self.ranges[variable].conditions(variable)
            if condition is not True
        ]

    def declared(self, name: str) -> Any:
        """A value's type before any later fact merged its dims with others."""
        return self.inputs.get(name) or self.values[name]

    def observe(self, binding: Binding) -> list[Observation]:
        """The binding as formulas with their values. Repeats that agree are left out."""
        found = {(v, n): Observation(v, n) for v, n in binding.scalars.items()}
        for name, shape in binding.shapes.items():
            tensor = self.declared(name)
            if tensor.dims is None:
                continue
            if len(shape) != len(tensor.dims):
                raise ShapeError(
                    f"{name!r} has rank {len(tensor.dims)}, {shape_text(tensor.dims)}, "
                    f"but was given {shape_text(shape)}"
                )
            pairs = list(zip(tensor.dims, shape, strict=True))
            if tensor.values and name in binding.contents:
                pairs += zip(
                    map(_as_integer, tensor.values), binding.contents[name][1], strict=False
                )
            for pair in pairs:
                if pair[0] != pair[1]:
                    found.setdefault(pair, Observation(*pair, name))
        return list(found.values())


def _as_integer(element: Any) -> Any:
    """An unknown bool is carried as `flag >= 1`; what is observed is the flag."""
    return next(iter(element.variables)) if isinstance(element, Cond) else element


def _inputs_behind(graph: Graph, steps: set[int]) -> frozenset[str]:
    """The inputs without known elements that these steps depend on."""
    names: set[str] = set()
    for index in range(max(steps, default=-1), -1, -1):
        _, inputs, outputs, _ = graph.steps[index]
        if index in steps or not names.isdisjoint(outputs):
            names.update(n for n in inputs if getattr(graph.values[n], "values", None) is None)
    return frozenset(names.intersection(graph.inputs))
