"""Table lookups whose indices depend on the data: what they ask of inputs, and when they overrun.

A lookup whose indices the sizes decide is a constraint already. For the others, the rules run once
more, with a pair of variables as the bounds of each integer input.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import NamedTuple

from symshape.algebra import (
    Dim,
    Expr,
    Facts,
    LimitError,
    ShapeError,
    Truth,
    Var,
    all_of,
    negate,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.constraints.minimize import minimize
from symshape.algebra.expressions.nodes import linear_in
from symshape.analysis.access import workspace_of
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import Context, Graph, InferenceResult, Node, TensorType, Unknown, Value
from symshape.engine.ir.context import each_output
from symshape.engine.ir.subgraphs import all_frames
from symshape.engine.ir.types import ValueRange
from symshape.ops.values.bounds import Lookup, between, bounds_of, collecting_lookups
from symshape.ops.values.overflow import integer_range

_UNBOUNDED = 2**31 - 1  # A constant bound this large only says that the elements fit their dtype.


class InputRange(NamedTuple):
    """The values of an input index a table at the node `label`, so they lie in `[low, end)`."""

    name: str
    low: Dim
    end: Dim
    label: str

    def __str__(self) -> str:
        return f"{text(self.low)} <= {self.name} < {text(self.end)}"


class Overrun(NamedTuple):
    """A lookup whose indices may leave an axis of this `size` where `condition` holds.

    The condition takes each input in `masks` to hold only 0 and 1.
    """

    label: str
    size: Dim
    condition: Truth
    masks: tuple[str, ...] = ()

    def __str__(self) -> str:
        risk = f"an index may leave an axis of size {text(self.size)}"
        if self.condition is True:
            return f"{risk}, since nothing is known to keep it inside"
        given = f", given 0 and 1 in {' and '.join(self.masks)}" if self.masks else ""
        return f"{risk} if {text(self.condition)}{given}"


class Lookups(NamedTuple):
    """What a graph's lookups need beyond its constraints."""

    input_ranges: list[InputRange]
    overruns: list[Overrun]
    weight_ranges: list[InputRange]  # as `input_ranges`, for stored indices that are never read


def find_lookups(engine: SymbolEngine) -> Lookups:
    """The range that each input must keep as an index, and the other lookups that may overrun."""
    analysis = _Analysis(workspace_of(engine).graph)
    for node, result in zip(analysis.graph.nodes, analysis.graph.results, strict=True):
        if result.runs and not _may_have_lookups(node, result):
            continue  # Inferring a subgraph again is costly.
        for lookup in analysis.visit(node):
            analysis.classify(lookup, node.title)
    ranges, inputs = analysis.ranges.values(), analysis.graph.inputs
    return Lookups(
        [found for found in ranges if found.name in inputs],
        analysis.overruns,
        [found for found in ranges if found.name not in inputs],
    )


def _is_integral(value: Value) -> bool:
    return isinstance(value, TensorType) and value.dtype is not None and value.dtype.kind in "biu"


def _is_exact(tensor: TensorType) -> bool:
    """Whether the sizes alone decide a tensor's elements, or its extremes."""
    if tensor.values is not None:
        return all(v.role == "dim" for element in tensor.values for v in variables_of(element))
    return tensor.ranges is not None and tensor.ranges[0].attained


def _needs_bounds(value: Value) -> bool:
    """Whether it is a tensor of integers or bools that depend on the data."""
    return isinstance(value, TensorType) and _is_integral(value) and not _is_exact(value)


def _may_be_index(value: Value) -> bool:
    """Whether it may be a tensor of integers whose elements are no formulas of the sizes."""
    if not isinstance(value, TensorType) or (value.values is not None and _is_exact(value)):
        return False
    return value.dtype is None or value.dtype.kind in "iu"


def _may_have_lookups(node: Node, result: InferenceResult) -> bool:
    """False if a node with subgraphs neither uses nor gives anything that could be an index."""
    inner = (value for _, frame in all_frames([node], [result]) for value in frame.values.values())
    values = chain(result.inputs, result.outputs, inner)
    return any(map(_needs_bounds, result.outputs)) or any(map(_may_be_index, values))


def _loosened(value: Value) -> Value:
    """A tensor with its extremes as mere bounds, which survive more operators."""
    if isinstance(value, TensorType) and value.ranges and value.ranges[0].attained:
        bounds = bounds_of(value)
        return TensorType(value.dims, value.dtype, ranges=bounds and between(*bounds[:2]))
    return value


class _Analysis:
    """Follows bounds through a graph, which it does not change."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self._scratch = graph, graph.copy()
        self.ranges: dict[tuple[str, Dim, Dim], InputRange] = {}
        self.overruns: list[Overrun] = []
        self._values = dict(graph.values)
        self._memo: dict[tuple[object, ...], tuple[list[Value], list[Lookup]]] = {}
        self._ends: dict[str, tuple[Var, Var]] = {}  # the bounds of each input and weight
        self._elements: dict[Var, ValueRange] = {}  # the bounds of elements that have a variable
        self._needs_bounds = cache(_needs_bounds)  # Many tensors share a type.
        for name in (*graph.inputs, *graph.constants):
            source = graph.values[name]
            if isinstance(source, TensorType) and self._needs_bounds(source):
                self._values[name] = self._bounded(source, self._declare(name, source))

    @property
    def _facts(self) -> Facts:
        return self._scratch.facts

    def _declare(self, name: str, source: TensorType) -> TensorType:
        """An input with a variable for each of its bounds. Bools need none."""
        if source.dtype == bool:
            return source.like()
        ends = self._ends[name] = Var(f"min({name})", "value"), Var(f"max({name})", "value")
        for end in ends:
            self._facts.declare(end, None)
        return TensorType(source.dims, source.dtype, ranges=between(*ends))

    def _bounded(self, recorded: TensorType, inferred: Value) -> TensorType:
        """The recorded tensor with the elements or bounds of `inferred`, or else of its dtype."""
        assert recorded.dtype is not None
        values, ranges = None, None
        if isinstance(inferred, TensorType):
            values, ranges = inferred.values, inferred.ranges
            if ranges and (bounds := bounds_of(inferred)):
                named = (v for v in recorded.values or () if isinstance(v, Var) and v.role != "dim")
                self._elements = dict.fromkeys(named, bounds) | self._elements
        if values is None and ranges is None:
            ranges = between(*((0, 1) if recorded.dtype == bool else integer_range(recorded.dtype)))
        return TensorType(recorded.dims, recorded.dtype, values, ranges)

    def visit(self, node: Node) -> Iterable[Lookup]:
        """Find bounds for a node's outputs, and give its lookups."""
        inputs = [self._values[name] for name in node.inputs]
        outputs, lookups = self._infer(node, inputs)
        for place, name in enumerate(node.outputs):
            recorded = self._values[name]
            if isinstance(recorded, TensorType) and self._needs_bounds(recorded):
                inferred = outputs[place] if place < len(outputs) else None
                if isinstance(inferred, TensorType) and not (inferred.values or inferred.ranges):
                    loose, _ = self._infer(node, [*map(_loosened, inputs)])
                    inferred = loose[place] if place < len(loose) else None
                self._values[name] = self._bounded(recorded, inferred)
        if len(lookups) < 2:
            return lookups
        # An adapter may note a lookup that the shared rule notes again, with fewer conditions.
        return {(lookup.bounds, lookup.size): lookup for lookup in reversed(lookups)}.values()

    def _infer(self, node: Node, inputs: Sequence[Value]) -> tuple[list[Value], list[Lookup]]:
        key = (node.op, *inputs)
        if key not in self._memo:
            outputs: list[Value] = []
            with collecting_lookups() as lookups, suppress(ShapeError, Unknown, LimitError):
                context = Context(self._scratch.scope, node.title, inputs)
                outputs = each_output(node.op.infer(context, *inputs))
            self._memo[key] = outputs, lookups
        return self._memo[key]

    def _at_extreme(self, formula: Dim, highest: bool) -> Dim:
        """A formula with each element's variable at the bound that makes it highest or lowest."""
        for element in variables_of(formula):
            if isinstance(element, Var) and (bounds := self._elements.get(element)):
                factor, rest = linear_in(formula, element) or (0, formula)
                formula = factor * (bounds.high if (factor > 0) == highest else bounds.low) + rest
        return formula

    def classify(self, lookup: Lookup, label: str) -> None:
        """List a lookup as an input's range or as an overrun, unless it is safe."""
        facts = self._facts.given_all(count >= 1 for count in lookup.counts)
        if facts is None:
            return
        if lookup.bounds is None:
            self.overruns.append(Overrun(label, lookup.size, True))
            return
        low = self._at_extreme(lookup.bounds.low, highest=False)
        high = self._at_extreme(lookup.bounds.high, highest=True)
        if lookup.bounds.attained and (low, high) == lookup.bounds[:2]:
            return  # It is a constraint.
        fits = all_of([low >= lookup.first, high < lookup.size])
        if (verdict := facts.prove(fits)) is True:
            return
        used = variables_of(low) | variables_of(high)
        sources = {name: ends for name, ends in self._ends.items() if used.intersection(ends)}
        as_masks: dict[Expr, Dim] = {
            e: bit for ends in sources.values() for bit, e in enumerate(ends)
        }
        least, most = substitute(low, as_masks), substitute(high, as_masks)
        if any(isinstance(end, int) and abs(end) >= _UNBOUNDED for end in (least, most)):
            self.overruns.append(Overrun(label, lookup.size, True))
        elif sources and used <= as_masks.keys() and verdict is None:
            # The indices are an input's own elements, at all sizes.
            for name, (lowest, highest) in sources.items():
                shift = high - highest
                if isinstance(shift, int) and low == lowest + shift:
                    found = InputRange(name, lookup.first - shift, lookup.size - shift, label)
                    self.ranges.setdefault(found[:3], found)
        else:
            risk = negate(all_of([least >= lookup.first, most < lookup.size]))
            if facts.prove(risk) is False:  # Other values than 0 and 1 may still overrun.
                risk = True
            plain = all_of(
                part for part, _ in minimize(facts.declared()[0], [facts.simplify(risk)])
            )
            self.overruns.append(Overrun(label, lookup.size, plain, (*sources,)))
