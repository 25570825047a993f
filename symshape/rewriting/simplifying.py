"""The simplifier's driver: it alternates inference and rewriting until a round gains nothing."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import onnx
from attrs import evolve, frozen

import symshape as ss
from symshape.api.builder import collector_paused
from symshape.api.declaring import ShapeLike
from symshape.api.facts import stated_facts
from symshape.frontends.onnx.building import add_nearest_sizes
from symshape.frontends.onnx.metadata import condition_in, record_facts
from symshape.frontends.onnx.storage import Source
from symshape.frontends.onnx.weights import MAX_FILE_BYTES
from symshape.rewriting.analysis.effects import without_dead_nodes
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.analysis.inference import new_builder
from symshape.rewriting.analysis.onnx_inference import OnnxInference, stacks_in_function
from symshape.rewriting.assertions import earlier_premises, with_assertions, without_assertions
from symshape.rewriting.barriers import (
    with_branch_shapes_hidden,
    with_optimiser_barriers,
    with_scan_item_shapes,
)
from symshape.rewriting.batch.freeing import (
    has_batch_named,
    require_free_batch,
    size_held_by_constants,
    with_free_batch,
)
from symshape.rewriting.cutting.ends import (
    facts_on_starts,
    with_inputs,
    with_output_types,
    with_outputs,
)
from symshape.rewriting.cutting.pushing import with_slices
from symshape.rewriting.cutting.selections import Cut, listed, read_cut
from symshape.rewriting.declared_shapes import only_fixes_dims, with_true_annotations
from symshape.rewriting.interface import (
    Premises,
    apply_declarations,
    inputs_as_declared,
    inputs_of,
)
from symshape.rewriting.ir.constants import FIRST_INTEGER_CONSTANT
from symshape.rewriting.ir.graph import OnnxModel, OnnxNode
from symshape.rewriting.ir.inlining import with_functions_inlined
from symshape.rewriting.ir.reading import read_model
from symshape.rewriting.ir.value_info import declared_dims
from symshape.rewriting.ir.writing import write_model
from symshape.rewriting.preserving import Options
from symshape.rewriting.rules.views import lacks_axes
from symshape.rewriting.sweep import Round

_MAX_TRIALS = 8  # How many facts are tested for being needed. Each test simplifies the model again.
_MAX_HELD_WEIGHTS = MAX_FILE_BYTES - 2**27  # This leaves room in one file for the nodes.
# Runtimes and converters often lack these operators, so a form without them is better.
_AWKWARD = frozenset({"Loop", "ScatterND", "SplitToSequence", "SequenceAt", "ConcatFromSequence"})


@frozen
class UserFacts:
    """The user's facts, split into those about the original and those about a freed batch.

    `freed` is the name of the batch dim, if one was freed.
    """

    on_original: Sequence[str]
    freed: str | None = None
    on_freed: Sequence[str] = ()


@frozen
class Simplified:
    """A simplified model, the facts of its main graph, and the premises that those depend on.

    `checked` holds the facts that the written model checks at run time. `cut` is set if it has
    other inputs or outputs than the original.
    """

    model: OnnxModel
    facts: GraphFacts
    premises: Premises
    stated: UserFacts
    checked: Sequence[str]
    options: Options
    cut: Cut | None = None

    @property
    def fits_one_file(self) -> bool:
        """Whether a file can hold all weights but the external ones that are unchanged."""
        constants = (each for graph in self.model.graphs() for each in graph.constants.values())
        return sum(each.nbytes for each in constants if not each.stays_external) < _MAX_HELD_WEIGHTS

    def proto(self) -> onnx.ModelProto:
        """The model as an outline, whose large tensors `model.weights` can fill in or write."""
        model = self.model
        if self.checked:
            model = with_assertions(model, self.checked)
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
    *,
    fuse: bool = False,
    keep: Iterable[str] | str = (),
    start: Iterable[str] | str = (),
    moves_weights: bool = True,
) -> Simplified:
    """Without `moves_weights`, no new weight is computed from a large external one."""
    assumed = stated_facts(assume)
    if not isinstance(inputs, Mapping | None):
        raise TypeError(f"inputs maps names to shapes, as {{'x': 'batch, 3'}} does, not {inputs!r}")
    if not all(isinstance(fact, str) for fact in assumed):
        raise TypeError(f"assume holds facts as text, such as 'seq >= 1', not {assume!r}")
    if not isinstance(free_batch, str | None):
        raise TypeError(f"free_batch is the name of the new dim, not {free_batch!r}")
    keep, start = listed("keep", keep), listed("start", start)
    given = inputs or {}, assumed
    try:
        model = read_model(source)
        cut = read_cut(model.graph, keep, start) if keep or start else None
        follows_items = free_batch is not None or (cut is not None and cut.has_slices)
        # The barrier for a scan output depends on the shapes, which differ from call to call.
        may_need_barrier = bool(inputs or assumed) and stacks_in_function(model)
        if model.functions and (follows_items or may_need_barrier):
            model = read_model(with_functions_inlined(source))
        # Whoever fixes the dims may have a runtime that cannot compute sizes. Cutting and freeing
        # a batch cannot follow a Shape node either.
        folds = bool(inputs or assumed or cut) or free_batch is not None
        options = Options(fuses=fuse, moves_weights=moves_weights, folds_static_groups=folds)
        earlier = earlier_premises(model)
        if not inputs:
            assumed = [fact for fact in assumed if fact not in earlier.recorded]
        uncut = model = without_assertions(model)
        before_cut: list[str] = []
        if cut is not None:
            shapes = {
                name: shape
                for name, shape in (inputs or {}).items()
                if name not in cut.inner_starts
            }
            inputs = {name: shape for name, shape in (inputs or {}).items() if name not in shapes}
            before_cut = _facts_before_cut(model, cut, shapes, assumed, free_batch)
            assumed = [fact for fact in assumed if fact not in before_cut]
            cutting = evolve(options, rewrites_layout=free_batch is None)
            model, earlier = _cut_out(model, cut, shapes, before_cut, earlier, cutting)
        # Dead nodes go first, so that inference learns no constraints from them.
        original = without_dead_nodes(model)
        stated = _split_facts(original, inputs or {}, assumed, free_batch, earlier)
        model, premises = apply_declarations(original, inputs or {}, stated.on_original, earlier)
        if free_batch is not None and has_batch_named(model.graph, free_batch):
            others = [fact for fact in premises.facts if not _mentions(fact, free_batch)]
            require_free_batch(model, Premises(others), free_batch)
        elif free_batch is not None:
            model, _ = run_rounds(
                model, premises, evolve(options, rewrites_layout=False, fuses=False)
            )
            model = with_free_batch(model, premises, free_batch)
            named = apply_declarations(original, inputs or {}, (), Premises())[0]
            earlier = _after_freeing(premises, stated, named, free_batch)
            model, premises = apply_declarations(model, {}, stated.on_freed, earlier)
            stated = evolve(stated, freed=free_batch)
        uncut = original if cut is None else uncut
        model, facts, relied_on = _best_accepted(original, model, premises, options, uncut)
    except ss.ShapeError as error:
        error.args = (source.about(error),)
        add_nearest_sizes(error, source, *given)
        raise
    if cut is not None:  # The original may not have the dims that the later facts name.
        later = () if cut.inner_starts else stated.on_original
        stated = evolve(stated, on_original=[*before_cut, *later])
    return Simplified(model, facts, premises, stated, () if unchecked else relied_on, options, cut)


def _facts_before_cut(
    model: OnnxModel, cut: Cut, shapes: Mapping[str, ShapeLike], facts: list[str], batch: str | None
) -> list[str]:
    """The facts about the original inputs. The others name a dim of a new input, or a new batch."""
    facts = [fact for fact in facts if batch is None or not _mentions(fact, batch)]
    if not cut.inner_starts:
        return facts
    inputs = inputs_as_declared(apply_declarations(model, shapes, (), Premises())[0])
    return [fact for fact in facts if condition_in(inputs, fact) is not None]


def _cut_out(
    model: OnnxModel,
    cut: Cut,
    shapes: Mapping[str, ShapeLike],
    facts: Sequence[str],
    earlier: Premises,
    options: Options,
) -> tuple[OnnxModel, Premises]:
    """The part of a model between the cut's inputs and outputs, and the facts that it keeps."""
    original = model.graph
    model, premises = apply_declarations(with_outputs(model, cut.kept), shapes, facts, earlier)
    fixes, redefines_dims = model.graph.inputs != original.inputs, premises.redefines_dims
    if cut.starts or cut.has_slices:
        premises = evolve(premises, relied_on=premises.facts)
    if cut.starts:
        known = premises.infer(model, builder := new_builder())
        model = with_inputs(model, known, cut)
        kept = facts_on_starts(premises.facts, builder, known, inputs_of(model))
        premises = Premises(kept, kept, kept)
    if cut.has_slices:  # A slice moves further once sizes no longer come from inner tensors.
        model = _best_accepted(model, model, premises, options, model).model
        model = with_slices(model, premises, cut.kept)
    # The types of the outputs may rest only on facts that are checked.
    checked = [fact for fact in premises.facts if fact in premises.relied_on]
    known = evolve(premises, facts=checked).infer(model)
    known.constants = model.graph.constants
    model = with_output_types(model, known, cut.kept, original)
    model = with_true_annotations(model, known, fixes, redefines_dims)
    return model, Premises(recorded=premises.recorded, relied_on=premises.relied_on)


def _after_freeing(
    premises: Premises, stated: UserFacts, before: OnnxModel, batch: str
) -> Premises:
    """The premises without the facts that fixed the batch. All the others count as relied on.

    A fact from an earlier run whose dim is now a number is dropped too. That dim's name is gone, so
    it may have been the batch.
    """
    leading = {batch, *((declared_dims(value) or [None])[0] for value in before.graph.inputs)}
    names = [size for size in leading if isinstance(size, str)]
    others = [f for f in stated.on_original if not any(_mentions(f, name) for name in names)]
    recorded = [fact for fact in premises.recorded if fact in premises.facts or fact in others]
    return Premises(recorded=recorded, relied_on=premises.facts)


class _Candidate(NamedTuple):
    """A rewritten model, the facts of its main graph, and the user's facts that it relies on."""

    model: OnnxModel
    facts: GraphFacts
    relied_on: Sequence[str]


def _best_accepted(
    original: OnnxModel, start: OnnxModel, premises: Premises, options: Options, uncut: OnnxModel
) -> _Candidate:
    """Rewrite `start` as far as ONNX's own inference treats the result like the original.

    If the original is a part of a model, `uncut` is that model. Otherwise it is the original.
    """
    before, fixes = OnnxInference(uncut), start.graph.inputs != uncut.graph.inputs
    alike = original if only_fixes_dims(original.graph.inputs, start.graph.inputs) else start
    baseline = before if alike is uncut else OnnxInference(alike)
    for candidate in _candidates(start, premises, options, before, original):
        after = OnnxInference(candidate.model)
        if fixes and after.merges_branches and _objection(before, after):
            after = OnnxInference(with_branch_shapes_hidden(candidate.model, candidate.facts))
        if cause := _objection(before, after):
            continue
        if not (changed := after.changed_scan_items(baseline, candidate.facts)):
            return candidate._replace(model=after.model)
        if fixes and after.has_scan_item_ranks(changed):
            return candidate._replace(model=with_scan_item_shapes(after.model, changed))
        cause = (
            f"with these inputs, onnxruntime would stack {min(changed)!r} to another rank if "
            "its Loop made no trip; declare that output's rank in the Loop's body"
        )
    raise ss.ShapeError(cause)


def _objection(before: OnnxInference, after: OnnxInference) -> str | None:
    """What goes wrong in ONNX's inference on a rewritten model, but not on its original."""
    if after.error is not None and before.error is None:
        return f"ONNX's own shape inference refuses the model with these inputs: {after.error}"
    if after.one_sided_sizes - before.one_sided_sizes and before.error is None:
        return "with these inputs, ONNX would infer the shape of an If from only one branch"
    return None


def _candidates(
    start: OnnxModel,
    premises: Premises,
    options: Options,
    before: OnnxInference,
    original: OnnxModel,
) -> Iterator[_Candidate]:
    """First rewrite everything, then only what no subgraph depends on, and finally nothing."""
    fixes = start.graph.inputs != original.graph.inputs
    for allowed in (options, evolve(options, rewrites_subgraphs=False)):
        model, facts, relied_on = _with_fewest_facts(start, premises, allowed)
        while guarded := with_optimiser_barriers(model, facts, before):
            model, facts = run_rounds(guarded, evolve(premises, facts=relied_on), allowed)
        model = with_true_annotations(model, facts, fixes, premises.redefines_dims)
        yield _Candidate(model, facts, relied_on)
    facts = premises.infer(start)
    guarded = with_optimiser_barriers(start, facts, before)
    yield _Candidate(guarded or start, facts, [*premises.relied_on])


def _with_fewest_facts(model: OnnxModel, premises: Premises, options: Options) -> _Candidate:
    """Run the rounds, and drop each fact without which the result is just as good."""
    best, facts = run_rounds(model, premises, options)
    optional = [fact for fact in premises.facts if fact not in premises.relied_on]
    for fact in optional[:_MAX_TRIALS]:
        fewer = evolve(premises, facts=[other for other in premises.facts if other != fact])
        with suppress(ss.ShapeError):
            trial, trial_facts = run_rounds(model, fewer, options)
            if _cost(trial) <= _cost(best):
                best, facts, premises = trial, trial_facts, fewer
    return _Candidate(best, facts, premises.facts)


def _split_facts(
    model: OnnxModel,
    inputs: Mapping[str, ShapeLike],
    facts: list[str],
    batch: str | None,
    earlier: Premises,
) -> UserFacts:
    """Separate the facts that name the new batch dim, which can be stated only after freeing it.

    If the model already names its batch but holds one size in its constants, a fact is added that
    first fixes the batch at that size.
    """
    if batch is None:
        return UserFacts(facts)
    original = model
    # The facts are left out, so that only the nodes constrain the batch.
    model, premises = apply_declarations(original, inputs, (), Premises())
    if has_batch_named(model.graph, batch):
        # The simplifier's own inference would miss that a Concat with a constant fixes the batch.
        known = premises.infer_by_specification(model, new_builder())
        size = size_held_by_constants(model.graph, known, batch)
        with_facts, _ = apply_declarations(original, inputs, facts, earlier)
        if size is None or not has_batch_named(with_facts.graph, batch):
            return UserFacts(facts)
        others = [fact for fact in facts if not _mentions(fact, batch)]
        about_it = [fact for fact in facts if fact not in others]
        return UserFacts([*others, f"{batch} == {size}"], on_freed=about_it)
    if any(batch in (declared_dims(value) or ()) for value in model.graph.inputs):
        return UserFacts(facts)
    later = [fact for fact in facts if _mentions(fact, batch)]
    return UserFacts([fact for fact in facts if fact not in later], on_freed=later)


def _mentions(fact: str, dim: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(dim)}(?!\w)", fact) is not None


def run_rounds(
    model: OnnxModel, premises: Premises, options: Options
) -> tuple[OnnxModel, GraphFacts]:
    """Rewrite until a round no longer lowers the cost.

    That last round is discarded, so simplifying the result again changes nothing.
    """
    cost, infer = _cost(model), premises.inference_for(model)
    while True:
        facts = infer(model)
        rewritten = Round(model, options).run(facts)
        # Sizes are rebuilt one at a time, so together they may share fewer nodes than before.
        if (new_cost := _cost(rewritten)) > cost:
            rewritten = Round(model, evolve(options, rebuilds_sizes=False)).run(facts)
            new_cost = _cost(rewritten)
        if new_cost >= cost:
            facts.constants = model.graph.constants
            return model, facts
        model, cost = rewritten, new_cost


class _Cost(NamedTuple):
    """What a round must lower, most important first.

    Saving and loading a model does not change it.
    """

    nodes: int  # A ScatterND or a Loop also counts as the nodes that may replace it.
    awkward: int  # The nodes of those kinds, and each Squeeze without axes.
    operands: int  # The node inputs that are not constants.
    inner_shapes: int  # The Shape nodes that read something other than a graph input.
    constants: int


def _cost(model: OnnxModel) -> _Cost:
    nodes, awkward, operands, inner = len(model.functions), 0, 0, 0
    constants = {name: c for graph in model.graphs() for name, c in graph.constants.items()}
    opset = model.opset(model.graph) or FIRST_INTEGER_CONSTANT
    for graph in model.graphs():
        inputs = {value.name for value in graph.inputs}
        copied = graph.output_names()[1].values()
        identities = [n for n in copied if n not in constants or not constants[n].can_repeat(opset)]
        read = identities + [name for node in graph.nodes for name in node.inputs if name]
        nodes += len(graph.nodes) + len(identities)
        unwanted = [x for x in graph.nodes if x.kind in _AWKWARD]
        unwanted += [x for x in graph.nodes if x.kind == "Squeeze" and lacks_axes(x)]
        nodes += sum(_extra_nodes(node, constants) for node in unwanted)
        awkward += len(unwanted)
        operands += len(read) - sum(map(constants.__contains__, read))
        inner += sum(x.kind == "Shape" and x.input(0) not in inputs for x in graph.nodes)
    stored = sum(len(graph.constants) for graph in model.graphs())
    return _Cost(nodes, awkward, operands, inner, stored)


def _extra_nodes(node: OnnxNode, constants: Container[str]) -> int:
    """A ScatterND at computed indices may become four nodes, and a scan output an Unsqueeze."""
    if node.kind == "Loop":
        return max(len(node.outputs) - len(node.inputs[2:]) - 1, 0)
    return 3 if node.kind == "ScatterND" and node.input(1) not in constants else 0
