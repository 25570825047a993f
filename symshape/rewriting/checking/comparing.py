"""Compares a simplified model's outputs with the original's in onnxruntime."""

from __future__ import annotations

import copy
import tempfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar, cast

import numpy as np
import onnx
from attrs import evolve, frozen
from numpy.typing import ArrayLike
from onnx import helper

import symshape as ss
from symshape.api.declaring import ShapeLike
from symshape.frontends.files import write_atomically
from symshape.frontends.onnx.inputs import defaults_to_feed
from symshape.frontends.onnx.storage import Source, save
from symshape.frontends.onnx.structure import clear_inner_sizes, graphs_of
from symshape.frontends.onnx.verification.feeding import InputGenerator, data_patterns
from symshape.frontends.onnx.verification.probes import Probes
from symshape.frontends.onnx.verification.running import Feeds, RunOutputs, Runtime, Session
from symshape.frontends.onnx.verification.sampling import Sample, request_of
from symshape.rewriting.analysis.effects import RANDOM
from symshape.rewriting.checking import outputs
from symshape.rewriting.cutting.selections import Cut
from symshape.rewriting.ir.value_info import declared_dims
from symshape.rewriting.simplifying import UserFacts

_BATCHES = 3  # A freed batch is run at this many legal multiples of the original batch size.
_MAX_COPIES = 64  # The largest multiple that is considered.
_NUDGES = 4  # How often the runtime's own rounding is measured. Each takes two runs.

_Value = TypeVar("_Value")


@frozen
class OutputComparison:
    """The outcome at one set of sizes.

    `skipped` says why the original did not run, and `difference` how the outputs differ. `remarks`
    qualify an agreement. `blank` names the outputs that have no element but NaN, and `unreached`
    the original's subgraphs that did not run.
    """

    sizes: dict[str, int]
    skipped: str = ""
    difference: str = ""
    remarks: tuple[str, ...] = ()
    blank: tuple[str, ...] = ()
    unreached: tuple[str, ...] = ()


def check(
    source: Source,
    simplified: onnx.ModelProto,
    inputs: Mapping[str, ShapeLike],
    stated: UserFacts,
    values: Mapping[str, ArrayLike],
    cut: Cut | None = None,
) -> Iterator[OutputComparison]:
    """Run both models on the same data, with onnxruntime's optimiser off and on.

    The sizes are legal for the original with these `inputs` and facts. `values` holds real inputs
    of the original, and the others are generated. A freed batch is compared item by item. A model
    that was cut is fed the original's inner tensors, and is compared with slices of them.
    """
    path = source.path
    assert path is not None
    inner = () if cut is None else cut.inner_starts
    inputs = {name: shape for name, shape in inputs.items() if name not in inner}
    defaults = defaults_to_feed(source.model, values)
    kept = {value.name for value in simplified.graph.input}
    overridden = {name: shape for name, shape in defaults.items() if name in kept}
    engine = ss.from_onnx(path, inputs={**overridden, **inputs}, assume=stated.on_original)
    generator, batch = InputGenerator(engine, {}, values), _Batch(simplified, stated.freed)
    multiples = [1]
    if stated.freed is not None:
        size = int(engine.tensors[batch.inputs[0]].shape[batch.first_axis])
        freed = ss.from_onnx(simplified, assume=stated.on_freed)
        legal = freed.legal_sizes(stated.freed, size, size * _MAX_COPIES)
        multiples = [n // size for n in legal if n % size == 0][:_BATCHES]
    with tempfile.TemporaryDirectory() as folder, Runtime() as runtime:
        draft = Path(folder, "simplified.onnx")
        if has_own_weights := source.weights.has_new_external_data(simplified):
            save(copy.deepcopy(simplified), source, draft)
        else:
            write_atomically(draft, source.weights.serialised(simplified))
        original = Session(path, path, _Seeded(bool(inputs), _fetched(cut)))
        sessions = original, Session(draft, draft if has_own_weights else path, _Seeded())
        program = ss.from_onnx(_only_inputs(simplified)).compile() if inner else None
        draws = any(_random_nodes(simplified))
        bodies = _bodies(source.model, engine)
        probes = Probes((*bodies.values(),), (), frozenset(x.name for x in engine.inputs))
        comparer = _Comparer(runtime, *sessions, kept, batch, draws, cut, program, bodies, probes)
        for sample in generator.with_edges(generator.samples()):
            for copies in multiples:
                yield comparer.run(generator, sample, copies)


def _fetched(cut: Cut | None) -> tuple[str, ...]:
    """The tensors that the original must give for a cut."""
    if cut is None:
        return ()
    return tuple(dict.fromkeys([*(selection.tensor for selection in cut.kept), *cut.inner_starts]))


def _bodies(model: onnx.ModelProto, engine: ss.SymbolEngine) -> dict[str, str]:
    """The path of each subgraph that may run, with a tensor that shows whether it did."""
    nodes = (node for graph in graphs_of(model) for node in graph.node)
    keys = {a.name for node in nodes for a in node.attribute if a.HasField("g")}
    found: dict[str, str] = {}
    for name, tensor in engine.inner_tensors.items() if keys else ():
        # A tensor's own name may hold slashes, so its subgraph's path ends at an attribute's name.
        parts = name.split("/")
        ends = [index for index, part in enumerate(parts[:-1], 1) if part in keys]
        if ends and tensor.made_by and tensor.dtype is not None:
            found.setdefault("/".join(parts[: ends[-1]]), name)
    return found


def _only_inputs(model: onnx.ModelProto) -> onnx.ModelProto:
    """A model without nodes, which has the same inputs and records the same facts."""
    bare = helper.make_model(helper.make_graph([], "inputs", model.graph.input, []))
    bare.metadata_props.extend(model.metadata_props)
    return bare


def _random_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    """The random nodes. A Dropout counts only if it has a `training_mode` input."""
    for node in (node for graph in graphs_of(model) for node in graph.node):
        if node.op_type in RANDOM and (node.op_type != "Dropout" or any(node.input[2:])):
            yield node


@frozen
class _Seeded:
    """Gives each random node a seed. `drops_sizes` is for inputs that the user declared anew.

    `fetched` names the tensors to give instead of the outputs.
    """

    drops_sizes: bool = False
    fetched: tuple[str, ...] = ()

    def apply_to(self, model: onnx.ModelProto) -> list[str]:
        if self.drops_sizes:
            clear_inner_sizes(model)
            del model.graph.value_info[:]
            for value in (*model.graph.input, *model.graph.output):
                for dim in value.type.tensor_type.shape.dim:
                    dim.ClearField("value")
        for node in _random_nodes(model):
            if not any(attribute.name == "seed" for attribute in node.attribute):
                seed = zlib.crc32(node.name.encode()) % 1000
                typed = seed if node.op_type == "Dropout" else float(seed)
                node.attribute.append(helper.make_attribute("seed", typed))
        own = [value.name for value in model.graph.output]
        model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in self.fetched if n not in own)
        return [*self.fetched] or own


class _Batch:
    """The batch axis of each input and output of a model whose batch was freed."""

    def __init__(self, model: onnx.ModelProto, name: str | None) -> None:
        self.name = name
        self._axes = {
            value.name: axis
            for value in (*model.graph.input, *model.graph.output)
            for axis, size in enumerate(declared_dims(value) or ())
            if isinstance(size, str) and size.split("*")[-1] == name
        }
        self.inputs = [value.name for value in model.graph.input if value.name in self._axes]
        self.first_axis = self._axes[self.inputs[0]] if self.inputs else 0

    def joined(self, items: Sequence[Mapping[str, _Value]]) -> dict[str, _Value]:
        """Concatenate the inputs or the outputs of several runs along the batch axes."""
        whole = dict(items[0])
        for name in whole.keys() & self._axes.keys():
            parts = [np.asarray(item[name]) for item in items]
            whole[name] = cast(_Value, np.concatenate(parts, self._axes[name]))
        return whole


class _ReferenceRun(NamedTuple):
    """What the simplified model must give for these feeds."""

    feeds: Feeds
    outputs: RunOutputs


@frozen
class _Comparer:
    """Runs the original once for each item, and the simplified model once for all items."""

    runtime: Runtime
    original: Session
    simplified: Session
    inputs: Collection[str]  # Those of the simplified model.
    batch: _Batch
    draws: bool  # Whether the models draw random numbers.
    cut: Cut | None
    # If the model starts at inner tensors, this checks them against the user's shapes and facts.
    accepts: ss.Program | None
    bodies: Mapping[str, str]  # The original's subgraphs by path, each with one of its tensors.
    probes: Probes  # These record which of those tensors a run computes.

    def run(self, generator: InputGenerator, sample: Sample, copies: int) -> OutputComparison:
        sizes, refusals = request_of(sample), []
        for pattern in data_patterns(sample):
            made = [generator.feeds(sample, pattern, seed) for seed in range(copies)]
            varied = self._varied(made[0])
            items = [made[0] | {name: item[name] for name in varied} for item in made]
            wanted = self._expected(items, optimised=False)
            if isinstance(wanted, str) or outputs.is_all_nan(wanted.outputs):
                refusals.append(wanted if isinstance(wanted, str) else "it gives only NaN")
                continue
            if self.batch.name is not None:
                shape = np.shape(wanted.feeds[self.batch.inputs[0]])
                sizes = {self.batch.name: shape[self.batch.first_axis], **sizes}
            blank = tuple(name for name, x in wanted.outputs.items() if outputs.is_blank(x))
            found = self._compared(items, wanted)
            return evolve(found, sizes=sizes, blank=blank, unreached=self._unreached(items[0]))
        return OutputComparison(sizes, skipped=refusals[0])

    def _unreached(self, feeds: Feeds) -> tuple[str, ...]:
        """The original's subgraphs that these feeds are not seen to run."""
        if not self.bodies:
            return ()
        log = self.runtime.run(evolve(self.original, preparation=self.probes), feeds)
        shapes = [] if isinstance(log, str) else self.probes.read(log).shapes
        seen = {shape.name for shape in shapes}
        return tuple(path for path, name in self.bodies.items() if name not in seen)

    def _varied(self, feeds: Feeds) -> Iterable[str]:
        """The original's inputs that differ from item to item. Those that items share must not."""
        if self.cut is None or not self.cut.inner_starts:
            return [name for name in self.batch.inputs if name in feeds]
        return feeds if {*self.cut.starts} <= {*self.batch.inputs} else ()

    def _expected(self, items: Sequence[Feeds], optimised: bool) -> _ReferenceRun | str:
        session, runs = evolve(self.original, optimised=optimised), []
        for item in items:
            if isinstance(result := self.runtime.run(session, item, self.draws), str):
                return result
            try:
                runs.append(self._after_cut(item, result))
            except IndexError as error:
                return str(error)
        feeds, results = zip(*runs, strict=True)
        joined = _ReferenceRun(self.batch.joined(feeds), self.batch.joined(results))
        try:
            if self.accepts is not None:
                self.accepts({n: x for n, x in joined.feeds.items() if isinstance(x, np.ndarray)})
        except ss.ShapeError as error:
            return f"its inner tensors do not fit the new inputs: {str(error).splitlines()[0]}"
        return joined

    def _after_cut(self, feeds: Feeds, tensors: RunOutputs) -> _ReferenceRun:
        if self.cut is None:
            return _ReferenceRun(feeds, tensors)
        known = {**feeds, **cast(Feeds, tensors)} if self.cut.starts else feeds
        feeds = {name: known[name] for name in self.inputs if name in known}
        kept = {s.output: tensors[s.tensor] for s in self.cut.kept}
        for selection in (selection for selection in self.cut.kept if selection.index):
            kept[selection.output] = np.asarray(
                np.asarray(tensors[selection.tensor])[selection.index]
            )
        return _ReferenceRun(feeds, kept)

    def _compared(self, items: Sequence[Feeds], plain: _ReferenceRun) -> OutputComparison:
        """Run the simplified model and compare. `plain` is the original's unoptimised result."""
        expected, remarks = {False: plain}, []
        if isinstance(tuned := self._expected(items, optimised=True), str):
            remarks.append(f"with the optimiser off only, as the original fails with it: {tuned}")
        else:
            expected[True] = tuned
        # A batch draws its random numbers in another order than its items do one by one.
        has_elements = not self.draws or len(items) == 1
        if not has_elements:
            remarks.append("in shape only, as the elements are random")
        for optimised, (feeds, wanted) in expected.items():
            mode = f"with the optimiser {'on' if optimised else 'off'}"
            session = evolve(self.simplified, optimised=optimised)
            got = self.runtime.run(session, feeds, self.draws)
            if isinstance(got, str):
                return OutputComparison({}, difference=f"{mode}, the simplified model fails: {got}")
            noise = None
            for name in wanted:
                how = outputs.other_type(wanted[name], got[name])
                if not how and has_elements and outputs.other_elements(wanted[name], got[name]):
                    noise = noise or self._rounding(items, expected, optimised)
                    how = outputs.other_elements(wanted[name], got[name], noise[name])
                    remarks.append("within onnxruntime's own rounding")
                if how:
                    return OutputComparison({}, difference=f"{mode}, {name!r} {how}")
        return OutputComparison({}, remarks=tuple(dict.fromkeys(remarks)))

    def _rounding(
        self, items: Sequence[Feeds], expected: Mapping[bool, _ReferenceRun], optimised: bool
    ) -> dict[str, list[outputs.Errors]]:
        """Measure how much rounding alone changes each output of the original.

        It compares the optimiser's two modes, and also runs on slightly changed inputs.
        """
        middle = expected[optimised].outputs
        trials = [[expected[not optimised].outputs]] if len(expected) > 1 else []
        for seed in range(_NUDGES):
            moved = ([outputs.nudged(item, seed, sign) for item in items] for sign in (1, -1))
            ends = [self._expected(side, optimised) for side in moved]
            results = [end.outputs for end in ends if not isinstance(end, str)]
            if len(results) == len(ends):
                trials.append(results)
        found = {
            name: [outputs.rounding_in(middle[name], [end[name] for end in t]) for t in trials]
            for name in middle
        }
        return {name: [x for x in errors if x is not None] for name, errors in found.items()}
