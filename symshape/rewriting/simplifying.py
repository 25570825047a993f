"""Rounds of inference and rewriting, until one gains nothing."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx
from attrs import evolve, frozen

import symshape as ss
from symshape.api.builder import collector_paused
from symshape.api.declaring import ShapeLike
from symshape.frontends.facts import stated_facts
from symshape.frontends.onnx.metadata import record_facts, recorded_facts
from symshape.frontends.onnx.storage import Source
from symshape.rewriting.analysis.inference import new_engine
from symshape.rewriting.analysis.knowledge import Knowledge
from symshape.rewriting.analysis.onnx_inference import Inferred
from symshape.rewriting.assertions import asserted_facts, with_assertions, without_assertions
from symshape.rewriting.batch.freeing import (
    has_batch_named,
    size_held_by_constants,
    with_free_batch,
)
from symshape.rewriting.interface import (
    Premises,
    declared,
    dims_of,
    inputs_of,
    with_true_annotations,
)
from symshape.rewriting.ir.graph import Model
from symshape.rewriting.ir.reading import read_model
from symshape.rewriting.ir.writing import write_model
from symshape.rewriting.sweep import Round

_MAX_TRIALS = 8  # facts that are left out in turn; each trial simplifies the model once more


@frozen
class Stated:
    """The user's facts, by the model that they are about. `freed` names a batch that was freed."""

    on_original: Sequence[str]
    freed: str | None = None
    on_freed: Sequence[str] = ()


@frozen
class Simplified:
    """A model that no rewrite improves, what is known in its main graph, and what that rests on.

    `checked` are the facts that the written model checks at run time.
    """

    model: Model
    facts: Knowledge
    premises: Premises
    stated: Stated
    checked: Sequence[str]

    def proto(self) -> onnx.ModelProto:
        model = self.model
        if self.checked:
            model = with_assertions(model, self.checked, inputs_of(model))
        proto = write_model(model)
        record_facts(proto, self.premises.recorded)
        return proto


@collector_paused()
def simplify(
    source: Source,
    inputs: Mapping[str, ShapeLike] | None = None,
    assume: Iterable[str] | str = (),
    free_batch: str | None = None,
    unchecked: bool = False,
) -> Simplified:
    assumed = stated_facts(assume)
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs maps names to shapes, as {{'x': 'batch, 3'}} does, not {inputs!r}")
    if not all(isinstance(fact, str) for fact in assumed):
        raise TypeError(f"assume holds facts as text, such as 'seq >= 1', not {assume!r}")
    if not isinstance(free_batch, str | None):
        raise TypeError(f"free_batch is the name of the new dim, not {free_batch!r}")
    try:
        new_engine()  # This loads the rules, which tell what is dead.
        model = read_model(source.model, source.folder)
        asserted = asserted_facts(model)
        recorded = [*dict.fromkeys([*recorded_facts(source.model), *asserted])]
        earlier = Premises(recorded=recorded, relied_on=asserted)
        if not inputs:
            assumed = [fact for fact in assumed if fact not in recorded]
        original = Round(without_assertions(model)).without_dead()
        stated = _stated(original, inputs or {}, assumed, free_batch, earlier)
        model, premises = declared(original, inputs or {}, stated.on_original, earlier)
        if free_batch is not None and not has_batch_named(model.graph, free_batch):
            model = with_free_batch(*improved(model, premises, joins=False), free_batch)
            named = declared(original, inputs or {}, (), Premises())[0]
            earlier = _after_freeing(premises, stated, named, free_batch)
            model, premises = declared(model, {}, stated.on_freed, earlier)
            stated = evolve(stated, freed=free_batch)
        model, facts, relied_on = _still_loadable(original, model, premises)
    except ss.ShapeError as error:
        error.args = (source.about(error),)
        raise
    return Simplified(model, facts, premises, stated, () if unchecked else relied_on)


def _after_freeing(premises: Premises, stated: Stated, before: Model, batch: str) -> Premises:
    """Without the facts that fixed the batch. Following it may have relied on any of the others.

    Of a dim that an earlier run fixed, only the number is left, so it may have been the batch.
    """
    leading = {batch, *((dims_of(value) or [None])[0] for value in before.graph.inputs)}
    names = [size for size in leading if isinstance(size, str)]
    others = [f for f in stated.on_original if not any(_names(f, name) for name in names)]
    recorded = [fact for fact in premises.recorded if fact in premises.facts or fact in others]
    return Premises(recorded=recorded, relied_on=premises.facts)


def _still_loadable(
    original: Model, start: Model, premises: Premises
) -> tuple[Model, Knowledge, Sequence[str]]:
    """Rewrite `start` as far as ONNX's own inference accepts the result, if it does the original.

    First everything is rewritten, then only what no subgraph depends on, and at last nothing.
    """
    before, fixes = Inferred(original), start.graph.inputs != original.graph.inputs
    for spares_subgraphs in (False, True):
        model, facts, relied_on = _improved_on_few_facts(start, premises, spares_subgraphs)
        model = with_true_annotations(model, facts, fixes, premises.is_anew)
        after = Inferred(model)
        if not after.is_worse_than(before) and (fixes or not after.stacks_otherwise(before, facts)):
            return model, facts, relied_on
    after = Inferred(start)
    if after.is_worse_than(before):
        raise ss.ShapeError(
            f"ONNX's own shape inference refuses the model with these inputs: {after.error}"
        )
    facts = premises.infer(start)
    facts.constants = start.graph.constants
    return start, facts, [*premises.relied_on]


def _improved_on_few_facts(
    model: Model, premises: Premises, spares_subgraphs: bool
) -> tuple[Model, Knowledge, Sequence[str]]:
    """As `improved`, with the facts that the result relies on. One that gains nothing is unused."""
    best, knowledge = improved(model, premises, spares_subgraphs=spares_subgraphs)
    doubtful = [fact for fact in premises.facts if fact not in premises.relied_on]
    for fact in doubtful[:_MAX_TRIALS]:
        fewer = evolve(premises, facts=[other for other in premises.facts if other != fact])
        with suppress(ss.ShapeError):
            trial, known = improved(model, fewer, spares_subgraphs=spares_subgraphs)
            if _cost(trial) <= _cost(best):
                best, knowledge, premises = trial, known, fewer
    return best, knowledge, premises.facts


def _stated(
    model: Model,
    inputs: Mapping[str, ShapeLike],
    facts: list[str],
    batch: str | None,
    earlier: Premises,
) -> Stated:
    """A fact about a dim that has yet to be made can be stated only afterwards.

    A batch that is free in name only is first fixed at the size that the constants hold.
    """
    if batch is None:
        return Stated(facts)
    original = model
    model, premises = declared(original, inputs, (), Premises())  # Only the nodes' limits count.
    if has_batch_named(model.graph, batch):
        # The cautious rules would not see that a Concat with a constant pins the batch.
        known = Knowledge(premises.built(model, ss.SymbolEngine(assumptions=())))
        size = size_held_by_constants(model.graph, known, batch)
        with_facts, _ = declared(original, inputs, facts, earlier)
        if size is None or not has_batch_named(with_facts.graph, batch):
            return Stated(facts)
        others = [fact for fact in facts if not _names(fact, batch)]
        about_it = [fact for fact in facts if fact not in others]
        return Stated([*others, f"{batch} == {size}"], on_freed=about_it)
    if any(batch in (dims_of(value) or ()) for value in model.graph.inputs):
        return Stated(facts)
    later = [fact for fact in facts if _names(fact, batch)]
    return Stated([fact for fact in facts if fact not in later], on_freed=later)


def _names(fact: str, dim: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(dim)}(?!\w)", fact) is not None


def improved(
    model: Model, premises: Premises, joins: bool = True, spares_subgraphs: bool = False
) -> tuple[Model, Knowledge]:
    """A round counts only if it lowers the cost. So they end, and a second call does nothing."""
    new_round = functools.partial(Round, joins=joins, spares_subgraphs=spares_subgraphs)
    cost = _cost(model)
    while True:
        facts = premises.infer(model)
        rewritten = new_round(model).rewritten(facts)
        if (new_cost := _cost(rewritten)) > cost:  # Sizes were rebuilt one by one, and share less.
            rewritten = new_round(model, rebuilds=False).rewritten(facts)
            new_cost = _cost(rewritten)
        if new_cost >= cost:
            facts.constants = model.graph.constants
            return model, facts
        model, cost = rewritten, new_cost


class _Cost(NamedTuple):
    """What a round should lower, the most important first. It is the same once a model is saved."""

    nodes: int
    operands: int  # that are no constants
    inner_shapes: int  # read of anything but an input
    constants: int


def _cost(model: Model) -> _Cost:
    nodes, operands, inner = len(model.functions), 0, 0
    constants = {"", *(name for graph in model.graphs() for name in graph.constants)}
    for graph in model.graphs():
        inputs = {value.name for value in graph.inputs}
        copies = sum(result not in constants for result in graph.output_names()[1].values())
        nodes += len(graph.nodes) + copies
        operands += sum(name not in constants for x in graph.nodes for name in x.inputs) + copies
        inner += sum(x.kind == "Shape" and x.input(0) not in inputs for x in graph.nodes)
    return _Cost(nodes, operands, inner, sum(len(graph.constants) for graph in model.graphs()))
