"""Builds an engine from an ONNX model."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter

from symshape.algebra import LimitError, ShapeError, UndecidedError
from symshape.api.builder import GraphBuilder, collector_paused
from symshape.api.declaring import ShapeLike
from symshape.api.facts import stated_facts
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import MalformedError, Node
from symshape.frontends.onnx.annotations import AnnotationAudit, Annotations
from symshape.frontends.onnx.inputs import declare_inputs, declare_values
from symshape.frontends.onnx.metadata import meanings_of, recorded_facts, restated
from symshape.frontends.onnx.reader import NodeReader, ReadContext, describe, sorted_nodes
from symshape.frontends.onnx.storage import Source
from symshape.frontends.onnx.structure import opsets_of, producers
from symshape.frontends.onnx.tensors import stored_types
from symshape.ops.onnx import protos


def build(
    source: Source,
    inputs: Mapping[str, ShapeLike] | None = None,
    assume: Iterable[str] | str = (),
    engine: SymbolEngine | None = None,
) -> SymbolEngine:
    """Infer a model's shapes. If it raises, an `engine` that was passed in is left unchanged."""
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs maps names to shapes, as {{'x': 'batch, 3'}} does, not {inputs!r}")
    facts = stated_facts(assume)
    try:
        return _built(source, inputs or {}, facts, engine)
    except ShapeError as error:
        if engine is None:
            add_nearest_sizes(error, source, inputs or {}, facts)
        raise


def add_nearest_sizes(
    error: ShapeError, source: Source, inputs: Mapping[str, ShapeLike], facts: Sequence[str]
) -> None:
    """If these shapes or facts fix illegal sizes, make the error name the nearest legal ones."""
    refusal = _refusal_of(source, inputs, facts) if inputs or facts else None
    if refusal is not None and refusal.nearest:
        broken, *_, advice = str(refusal).splitlines()
        error.args = (f"{error}\n  {broken}\n{advice}",)
        error.condition, error.nearest = refusal.condition, refusal.nearest


def _refusal_of(
    source: Source, inputs: Mapping[str, ShapeLike], facts: Sequence[str]
) -> ShapeError | None:
    """Build the model without the sizes that are fixed, and give it those as a request."""
    graph, stated = source.model.graph, GraphBuilder()
    try:
        declare_inputs(stated, graph.input, inputs, {x.name for x in graph.initializer} - {*inputs})
        stated.assume(*(fact for fact in facts if _is_readable(stated, fact)))
    except (ShapeError, TypeError):
        return None
    for shapes in (inputs, {}) if inputs and facts else ({},):
        with suppress(ShapeError, UndecidedError):
            engine = _built(source, shapes, [], None)
            meanings = meanings_of(GraphBuilder(engine), stated).items()
            sizes = {variable.name: stated.facts.simplify(new) for variable, new in meanings}
            try:
                engine.compile()({name: n for name, n in sizes.items() if isinstance(n, int)})
            except ShapeError as refusal:
                return refusal
            return None
    return None


def _built(
    source: Source, inputs: Mapping[str, ShapeLike], facts: list[str], engine: SymbolEngine | None
) -> SymbolEngine:
    loader = _ModelLoader(source, inputs, facts)
    while True:
        try:
            with collector_paused(), GraphBuilder(engine) as builder:
                loader.fill(builder)
        except ShapeError as error:
            if isinstance(error, LimitError | MalformedError) or not loader.distrust_annotations():
                error.args = (source.about(error),)
                raise
        else:
            return builder.engine


class _ModelLoader:
    """Adds a model to a builder.

    After a failure it can try again without the file's annotations.
    """

    def __init__(self, source: Source, inputs: Mapping[str, ShapeLike], facts: list[str]) -> None:
        self._source, self._inputs, self._facts = source, inputs, facts
        # The annotations hold only for the inputs that the file declares.
        self._trusts_annotations = not inputs
        self._used_annotations = False

    def distrust_annotations(self) -> bool:
        """Stop using the sizes that the file declares.

        Returns whether the last attempt used them.
        """
        mattered = self._used_annotations and self._trusts_annotations
        self._trusts_annotations = False
        return mattered

    def fill(self, builder: GraphBuilder) -> None:
        model, folder = self._source.model, self._source.folder
        functions = {(f.domain or "ai.onnx", f.name, f.overload): f for f in model.functions}
        context = ReadContext(builder.engine.rules, functions, folder)
        nodes = NodeReader(context, opsets_of(model)).nodes(model.graph)
        stored, recorded = stored_types(model.graph, nodes, folder), recorded_facts(model)
        texts = [fact for fact in (*recorded, *self._facts) if isinstance(fact, str)]
        declare_values(builder, model, stored, self._inputs, texts)
        if recorded:
            builder.assume(*filter(None, restated(recorded, model.graph.input, builder).values()))
        waiting = []
        for fact in self._facts:
            if _is_readable(builder, fact):
                builder.assume(fact)
            else:
                waiting.append(fact)

        # Read the nodes again, so that annotations replace the missing rules. They can be parsed
        # only now, since they name the input dims.
        if context.lacks_rules:
            context = ReadContext(
                context.rules, functions, folder, partial(self._annotations, builder)
            )
            nodes = NodeReader(context, opsets_of(model)).nodes(model.graph)
        _infer(builder, nodes)
        if waiting:
            builder.assume(*waiting)
        builder.output(*(value.name for value in model.graph.output))
        builder.audit(AnnotationAudit.of(model.graph))

    def _annotations(self, builder: GraphBuilder, declared: protos.GraphProto) -> Annotations:
        self._used_annotations = True
        dims = {name: v for name, v in builder.variables.items() if v.role == "dim"}
        return Annotations(declared, dims if self._trusts_annotations else None)


def _is_readable(builder: GraphBuilder, fact: object) -> bool:
    """Whether the fact's variables exist yet. A data-dependent size exists only after its node."""
    try:
        if isinstance(fact, str):
            builder.engine.parse(fact)
    except ShapeError:
        return False
    return True


def _check_defined(nodes: list[Node], given: Iterable[str]) -> None:
    defined = {"", *given, *(name for node in nodes for name in node.outputs)}
    for node in nodes:
        for name in node.inputs:
            if name not in defined:
                raise ShapeError(f"{describe(node)} reads {name!r}, which nothing defines")


def _infer(builder: GraphBuilder, nodes: list[Node]) -> None:
    """Add the nodes. Nearly all files are sorted and valid, so that is checked only on failure."""
    given, earlier = set(builder.values), builder.step_count
    try:
        try:
            builder.extend(nodes)
        except KeyError:
            rest = sorted_nodes(nodes[builder.step_count - earlier :], ())
            _check_defined(rest, builder.values)
            builder.extend(rest)
    except ShapeError:
        producers(nodes, given, describe)
        raise
    if len(builder.values) - len(given) != sum(map(len, map(attrgetter("outputs"), nodes))):
        producers(nodes, given, describe)
