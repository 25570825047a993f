"""From a model to an engine."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from operator import itemgetter
from typing import Any

import onnx

import symshape.ops.onnx  # noqa: F401  (registers the adapters)
from symshape.algebra import LimitError, ShapeError
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.steps import ASSUMPTIONS, Step
from symshape.engine.symbol_engine import SymbolEngine
from symshape.frontends.onnx.annotations import Annotations, conflicts, snapshot
from symshape.frontends.onnx.inputs import declare_inputs
from symshape.frontends.onnx.ordering import in_order, producers
from symshape.frontends.onnx.reader import Library, NodeReader, opsets_of
from symshape.frontends.onnx.storage import Source
from symshape.frontends.onnx.tensors import stored_types
from symshape.ops.control.branch import MalformedError


def build(
    source: Source,
    inputs: Mapping[str, Any] | None = None,
    assume: Iterable[str] | str = (),
    engine: SymbolEngine | None = None,
) -> SymbolEngine:
    """If the model is refused, an engine that was passed in stays as it was."""
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs maps names to shapes, as {{'x': 'batch, 3'}} does, not {inputs!r}")
    if not isinstance(engine, SymbolEngine | None):
        raise TypeError(f"engine is a SymbolEngine, not {engine!r}")
    builder = _Builder(source, inputs or {}, [assume] if isinstance(assume, str) else [*assume])
    while True:
        target = SymbolEngine() if engine is None else engine
        try:
            with _collector_paused(), nullcontext() if engine is None else engine._graph.atomic():
                builder.fill(target)
        except ShapeError as error:
            if isinstance(error, LimitError | MalformedError) or not builder.take_less_on_trust():
                error.args = (source.about(error),)
                raise
        else:
            return target


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A build makes many objects and keeps them; looking for garbage would take a third longer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Builder:
    def __init__(self, source: Source, inputs: Mapping[str, Any], facts: list[str]) -> None:
        self._source, self._inputs, self._facts = source, inputs, facts
        self._assuming = True
        self._believing = not inputs  # The file's annotations were made for its own inputs.
        self._assumed = self._believed = False

    def take_less_on_trust(self) -> bool:
        """Give up something that the failure may rest on. False if there is nothing."""
        if self._assumed and self._assuming:
            self._assuming = False
        elif self._believed and self._believing:
            self._believing = False
        else:
            return False
        return True

    def fill(self, engine: SymbolEngine) -> None:
        model, graph = self._source.model, engine._graph
        for name, tensor in stored_types(model.graph, self._source.folder).items():
            if name in graph.values:
                raise ShapeError(f"the name of the weight {name!r} is empty or already taken")
            if name not in self._inputs:
                graph.add_constant(name, tensor)
        declare_inputs(engine, model.graph, self._inputs)
        if self._facts:
            engine.assume(*self._facts)

        functions = {(f.domain or "ai.onnx", f.name, f.overload): f for f in model.functions}
        annotations = partial(self._annotations, graph)
        library = Library(engine._workspace.rules, functions, self._source.folder, annotations)
        steps = NodeReader(library, opsets_of(model)).steps(model.graph)
        assuming, graph.assuming = graph.assuming, graph.assuming and self._assuming
        try:
            _infer(graph, steps)
        except ShapeError:
            self._assumed = any(need.kind in ASSUMPTIONS for need in graph.requirements.values())
            graph.assuming = assuming
            raise

        outputs = [value.name for value in model.graph.output]
        if missing := [name for name in outputs if graph.values.get(name) is None]:
            raise ShapeError(f"nothing defines the output {missing[0]!r}")
        graph.outputs = [*(graph.outputs or ()), *outputs]
        engine._audits.append(partial(conflicts, snapshot(model.graph)))

    def _annotations(self, graph: Graph, declared: onnx.GraphProto) -> Annotations:
        self._believed = True
        dims = {name: v for name, v in graph.variables.items() if v.role == "dim"}
        return Annotations(declared, dims if self._believing else None)


def _infer(graph: Graph, steps: list[Step]) -> None:
    """Nearly every file is sorted and names each value once, so neither is checked beforehand."""
    given, earlier = set(graph.values), len(graph.steps)
    try:
        try:
            graph.extend(steps)
        except KeyError:
            graph.extend(in_order(steps[len(graph.steps) - earlier :], graph.values))
    except ShapeError:
        producers(steps, given)
        raise
    if len(graph.values) - len(given) != sum(map(len, map(itemgetter(2), steps))):
        producers(steps, given)
