"""From a model to an engine."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from operator import attrgetter

import onnx

from symshape.algebra import LimitError, ShapeError
from symshape.api.builder import GraphBuilder, collector_paused
from symshape.api.declaring import ShapeLike
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import Node
from symshape.engine.ir.subgraphs import MalformedError
from symshape.frontends.facts import stated_facts
from symshape.frontends.onnx.annotations import AnnotationAudit, Annotations
from symshape.frontends.onnx.inputs import declare_values
from symshape.frontends.onnx.metadata import recorded_facts, restated
from symshape.frontends.onnx.reader import Library, NodeReader, opsets_of
from symshape.frontends.onnx.storage import Source
from symshape.frontends.onnx.structure import in_order, producers
from symshape.frontends.onnx.tensors import stored_types


def build(
    source: Source,
    inputs: Mapping[str, ShapeLike] | None = None,
    assume: Iterable[str] | str = (),
    engine: SymbolEngine | None = None,
) -> SymbolEngine:
    """If the model is refused, an engine that was passed in stays as it was."""
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs maps names to shapes, as {{'x': 'batch, 3'}} does, not {inputs!r}")
    facts = stated_facts(assume)
    reading = _Reading(source, inputs or {}, facts)
    while True:
        try:
            with collector_paused(), GraphBuilder(engine) as builder:
                reading.fill(builder)
        except ShapeError as error:
            if isinstance(error, LimitError | MalformedError) or not reading.distrust_annotations():
                error.args = (source.about(error),)
                raise
        else:
            return builder.engine


class _Reading:
    """One model with the user's options, which can be read again with less trust in the file."""

    def __init__(self, source: Source, inputs: Mapping[str, ShapeLike], facts: list[str]) -> None:
        self._source, self._inputs, self._facts = source, inputs, facts
        self._believing = not inputs  # The file's annotations were made for its own inputs.
        self._believed = False

    def distrust_annotations(self) -> bool:
        """Stop believing the sizes that the file declares. False if no failure can rest on them."""
        mattered = self._believed and self._believing
        self._believing = False
        return mattered

    def fill(self, builder: GraphBuilder) -> None:
        model, folder = self._source.model, self._source.folder
        functions = {(f.domain or "ai.onnx", f.name, f.overload): f for f in model.functions}
        library = Library(builder.engine.rules, functions, folder)
        nodes = NodeReader(library, opsets_of(model)).nodes(model.graph)
        stored, recorded = stored_types(model.graph, nodes, folder), recorded_facts(model)
        declare_values(builder, model, stored, self._inputs, recorded)
        if recorded:
            builder.assume(*filter(None, restated(recorded, model.graph, builder).values()))
        waiting = []
        for fact in self._facts:
            if _is_readable(builder, fact):
                builder.assume(fact)
            else:
                waiting.append(fact)

        if library.lacks_rules:  # Annotations stand in, which could not be read without the dims.
            library = Library(library.rules, functions, folder, partial(self._annotations, builder))
            nodes = NodeReader(library, opsets_of(model)).nodes(model.graph)
        _infer(builder, nodes)
        builder.assume(*waiting)
        builder.output(*(value.name for value in model.graph.output))
        builder.audit(AnnotationAudit.of(model.graph))

    def _annotations(self, builder: GraphBuilder, declared: onnx.GraphProto) -> Annotations:
        self._believed = True
        dims = {name: v for name, v in builder.variables.items() if v.role == "dim"}
        return Annotations(declared, dims if self._believing else None)


def _is_readable(builder: GraphBuilder, fact: object) -> bool:
    """Whether it can be stated yet. A fact about a data-dependent size must wait for its node."""
    try:
        if isinstance(fact, str):
            builder.engine.parse(fact)
    except ShapeError:
        return False
    return True


def _infer(builder: GraphBuilder, nodes: list[Node]) -> None:
    """Nearly every file is sorted and names each value once, so neither is checked beforehand."""
    given, earlier = set(builder.values), builder.step_count
    try:
        try:
            builder.extend(nodes)
        except KeyError:
            builder.extend(in_order(nodes[builder.step_count - earlier :], builder.values))
    except ShapeError:
        producers(nodes, given)
        raise
    if len(builder.values) - len(given) != sum(map(len, map(attrgetter("outputs"), nodes))):
        producers(nodes, given)
