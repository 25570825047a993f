"""`Specialization`: a graph frozen for run time, with a function for each kind of request."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from symshape.algebra import Cond, Expr, Int, Scalar, ShapeError
from symshape.engine.ir import Ref
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.magnitudes import size_limits
from symshape.engine.ir.replay import Pins
from symshape.engine.ir.rule_op import part_of
from symshape.engine.ir.types import Dims, Element, TensorType, Value, shape_text
from symshape.engine.update.binding import Binding
from symshape.engine.update.caches import BoundedCache
from symshape.engine.update.checks import Check
from symshape.engine.update.function import CompiledFunction
from symshape.engine.update.summary import Summary

_MAX_ENTRIES = 64  # a caller has a few ways to ask; this only stops one who invents more


class Observation(NamedTuple):
    """A formula, and the number that a request gives it."""

    formula: Scalar
    number: float
    tensor: str = ""  # where it was read, unless a variable was named


class Specialization:
    """A graph's tables as they were, and the list of checks under which its formulas hold.

    Names map to types, and types to the `slots` of the few distinct shapes, so that a request does
    nothing per tensor.
    """

    def __init__(
        self,
        graph: Graph,
        summary: Summary | None = None,
        symbols: Sequence[Ref] = (),
        pins: Pins | None = None,
    ) -> None:
        self.summary = summary or Summary(graph)
        self.values = dict(graph.values)
        self.inputs = dict(graph.inputs)
        self.defaults = dict(graph.defaults)
        self.nodes = list(graph.nodes)
        self.calls = list(graph.calls)
        self.ranges = self.summary.ranges
        self.variables = dict(graph.variables)
        self.aliases = dict(graph.aliases)
        self.awaited = list(graph.awaited)
        self.wanted = _inputs_behind(graph, graph.wanting_contents)

        simplify, types = graph.facts.simplify, self.summary.tensor_types
        sizes = dict.fromkeys(chain.from_iterable([tensor.dims or () for tensor in types]))
        final = {size: simplify(size) for size in sizes}.__getitem__
        slots: dict[Dims | None, int] = {}
        self.slots: dict[TensorType, int] = {
            tensor: slots.setdefault(tensor.dims and tuple(map(final, tensor.dims)), len(slots))
            for tensor in types
        }
        self.formulas = tuple(slots)  # the dims in each slot
        self.symbols = tuple(simplify(_scalar_at(graph, ref)) for ref in symbols)
        self.ordered_checks = list(self._ordered_checks(graph, pins or Pins()))
        self._entries: BoundedCache[tuple[tuple[Scalar, ...], bool], CompiledFunction]
        self._entries = BoundedCache(_MAX_ENTRIES)

    def _ordered_checks(self, graph: Graph, pins: Pins) -> Iterator[Check]:
        yield from (Check(fact, "pin") for fact in pins.facts())
        # These name no node, so any requirement may rest on them.
        yield from (Check(limit, "limit") for limit in size_limits(graph))
        yield from (Check(s.condition, s.kind, (s,)) for s in self.summary.requirements)
        for dim in dict.fromkeys(chain.from_iterable(filter(None, self.formulas))):
            if isinstance(dim, Int) and graph.facts.bounds(dim)[0] < 0:
                yield Check(dim >= 0, "size")

    # For people, and for analyses whose results they read

    @cached_property
    def shapes(self) -> tuple[Dims | None, ...]:
        """As `formulas`, spelled as the engine prints them."""
        types = {slot: tensor for tensor, slot in self.slots.items()}
        return tuple(self.summary.shape(types[slot]) for slot in range(len(types)))

    @property
    def assumptions(self) -> list[Check]:
        return self.summary.assumptions

    @property
    def checks(self) -> list[Check]:
        """With `assumptions` and the ranges, these say what `ordered_checks` do, but tidily."""
        return self.summary.checks

    # Requests

    def entry(self, observed: tuple[Scalar, ...], within_cases: bool = False) -> CompiledFunction:
        return self._entries.get((observed, within_cases), lambda key: CompiledFunction(self, *key))

    def declared(self, name: str) -> Value:
        """A value's type before any later fact merged its dims with others."""
        declared = self.inputs.get(name)
        return self.values.get(name) if declared is None else declared

    @cached_property
    def respellings(self) -> dict[Scalar, list[Scalar]]:
        """For a declared size, the other formulas that facts have turned it into."""
        found: dict[Scalar, list[Scalar]] = {}
        pairs = [(tensor, tensor) for tensor in self.slots]
        pairs += [(t, self.values[n]) for n, t in self.inputs.items() if isinstance(t, TensorType)]
        for declared, tensor in pairs:
            sizes = zip(declared.dims or (), self.formulas[self.slots[tensor]] or (), strict=False)
            for size, final in sizes:
                if (
                    final is not size
                    and isinstance(size, Expr)
                    and final not in found.get(size, ())
                ):
                    found.setdefault(size, []).append(final)
        return found

    def observe(self, binding: Binding) -> list[Observation]:
        """The binding as formulas with their values. Repeats that agree are left out."""
        found: dict[tuple[Scalar, float], Observation] = {
            (variable, number): Observation(variable, number)
            for variable, number in binding.scalars.items()
        }
        for name, shape in binding.shapes.items():
            tensor = self.declared(name)
            if getattr(tensor, "dims", None) is None:
                continue
            if len(shape) != len(tensor.dims):
                raise ShapeError(
                    f"{name!r} has rank {len(tensor.dims)}, {shape_text(tensor.dims)}, "
                    f"but was given {shape_text(shape)}",
                    condition=f"{name}.ndim == {len(tensor.dims)}",
                )
            pairs: list[tuple[Scalar, float]] = list(zip(tensor.dims, shape, strict=True))
            if name in self.inputs and name in binding.contents and tensor.values:
                elements = binding.contents[name][1] or ()
                pairs += zip(map(_as_integer, tensor.values), elements, strict=False)
            for formula, number in pairs:
                if isinstance(formula, Expr) or formula != number:
                    number = int(number) if isinstance(number, bool) else number
                    found.setdefault((formula, number), Observation(formula, number, name))
        return list(found.values())


def _scalar_at(graph: Graph, ref: Ref) -> Scalar | None:
    """None if this graph has no formula for it, as where a rank is another or unknown."""
    try:
        value = part_of(graph.values[ref.name], ref.path)
    except (LookupError, TypeError):
        return None
    return value if isinstance(value, Expr | int | float) else None


def _as_integer(element: Element) -> Scalar:
    """An unknown bool is carried as `flag >= 1`; what is observed is the flag."""
    formula: Scalar = next(iter(element.variables)) if isinstance(element, Cond) else element
    return formula


def _inputs_behind(graph: Graph, nodes: set[int]) -> frozenset[str]:
    """The inputs without known elements that these nodes depend on."""
    names: set[str] = set()
    for index in range(max(nodes, default=-1), -1, -1):
        _, inputs, outputs, _ = graph.nodes[index]
        if index in nodes or not names.isdisjoint(outputs):
            names.update(n for n in inputs if getattr(graph.values[n], "values", None) is None)
    return frozenset(names.intersection(graph.inputs))
