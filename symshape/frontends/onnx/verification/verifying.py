"""Comparing an engine's shapes with those that onnxruntime computes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from attrs import evolve, frozen
from numpy.typing import ArrayLike

from symshape.algebra import ShapeError, Var, Variable, variables_of
from symshape.analysis.access import Assignment, shape_at, workspace_of
from symshape.api.builder import GraphBuilder
from symshape.api.program import Program
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.nesting import all_frames
from symshape.engine.ir.types import TensorType, shape_text
from symshape.engine.update.function import ConcreteShape
from symshape.frontends.onnx.verification.feeding import Feeder, fillings
from symshape.frontends.onnx.verification.probes import Probes, Sighting
from symshape.frontends.onnx.verification.running import Outputs, Runtime, Session
from symshape.frontends.onnx.verification.sampling import Sample, request_of
from symshape.symbols.tensor import Tensor


@frozen
class Comparison:
    """The outcome of one run, in counts of tensors. `failure` is why onnxruntime did not run.

    `unreached` names the tensors, at any depth, that the run did not show.
    """

    sizes: dict[str, int]
    agreed: int = 0
    unknown: int = 0
    mismatches: tuple[str, ...] = ()
    failure: str = ""
    unreached: tuple[str, ...] = ()


def verify(
    path: Path,
    engine: SymbolEngine,
    given: Mapping[str, int],
    values: Mapping[str, ArrayLike] = MappingProxyType({}),
) -> Iterator[Comparison]:
    """Run the model at several legal sizes; the dims in `given` keep theirs.

    `values` holds inputs by name: an array, or one number for all elements. The rest are made up.
    """
    graph, feeder = GraphBuilder(engine), Feeder(engine, given, values)
    inner, indices = engine.inner_tensors, _trip_indices(engine)
    outer = [y for op in engine.operations for y in op.outputs if isinstance(y, Tensor)]
    types = {y.name: graph.values[y.name] for y in outer if y.dtype is not None}
    tensors = {name: tensor for name, tensor in types.items() if isinstance(tensor, TensorType)}
    computed = [*(y.name for y in outer), *(name for name in inner if inner[name].made_by)]
    holders, sources = _holders(tensors), _sources(tensors)
    probes = Probes(
        (*tensors, *(name for name in inner if inner[name].dtype is not None)),
        tuple({name: None for name, _ in holders.values()}),
        frozenset(graph.inputs),
    )
    with Runtime() as runtime:
        for sample in feeder.samples(tensor.dims for tensor in inner.values() if tensor.dims):
            outputs = _first_run(runtime, Session(path, path, probes), feeder, sample)
            request = request_of(sample)
            if isinstance(outputs, str):
                yield Comparison(request, failure=outputs)
                continue
            sightings, contents = probes.read(outputs)
            real = {seen.name: seen.shape for seen in sightings}
            elements = {v: contents[name][index] for v, (name, index) in holders.items()}
            decided = {name: real[name] for name in sources} | request_of(elements)
            known: Assignment = dict([*sample.items(), *elements.items()])
            inside = {
                seen: shape_at(inner[seen.name].dims, known | _on_trips(seen, indices))
                for seen in sightings
                if seen.name in inner
            }
            found = _compare(feeder.program, request | feeder.whole, decided, inside, sightings)
            unreached = tuple(name for name in computed if name not in real)
            yield evolve(found, sizes=request, unreached=unreached)


def _first_run(runtime: Runtime, session: Session, feeder: Feeder, sample: Sample) -> Outputs | str:
    """The outputs on the first made-up data that the model takes, or why it refused the first."""
    refusals = []
    for filling in fillings(sample):
        outputs = runtime.run(session, feeder.feeds(sample, filling))
        if not isinstance(outputs, str):
            return outputs
        refusals.append(outputs)
    return refusals[0]


def _trip_indices(engine: SymbolEngine) -> dict[str, list[Var]]:
    """By the path of a subgraph, the variables in its first input. A Loop's count its trips."""
    graph = workspace_of(engine).graph
    found: dict[str, list[Var]] = defaultdict(list)
    for _, frame in all_frames(graph.nodes, graph.calls):
        first = frame.run.values.get(next(iter(frame.body.inputs), ""))
        if isinstance(first, TensorType):
            found[frame.prefix] += [v for v in first.values or () if isinstance(v, Var)]
    return found


def _on_trips(seen: Sighting, indices: Mapping[str, Sequence[Var]]) -> Assignment:
    """The values of the variables that count the trips of the loops around a tensor."""
    return {variable: trip for body, trip in seen.trips for variable in indices.get(body, ())}


def _sources(tensors: Mapping[str, TensorType]) -> list[str]:
    """The tensors whose shapes first show each size that the data decides."""
    first: dict[Variable, str] = {}
    for name, tensor in tensors.items():
        for variable in (v for size in tensor.dims or () for v in variables_of(size)):
            if variable.role in ("data", "unknown"):
                first.setdefault(variable, name)
    return list(dict.fromkeys(first.values()))


def _holders(tensors: Mapping[str, TensorType]) -> dict[Var, tuple[str, int]]:
    """The tensor and the position of each element that the data decides and a size depends on."""
    sizes = {size for tensor in tensors.values() for size in tensor.dims or ()}
    needed = {variable for size in sizes for variable in variables_of(size)}
    found: dict[Var, tuple[str, int]] = {}
    for name, tensor in tensors.items():
        for index, element in enumerate(tensor.values or ()):
            if isinstance(element, Var) and element.role == "data" and element in needed:
                found.setdefault(element, (name, index))
    return found


def _compare(
    program: Program,
    given: Mapping[str, object],
    decided: Mapping[str, object],
    inside: Mapping[Sighting, ConcreteShape],
    real: Sequence[Sighting],
) -> Comparison:
    """The sizes that the data decided are passed in, so that what follows from them is checked."""

    def inferred(request: Mapping[str, object]) -> dict[Sighting, ConcreteShape]:
        shapes = dict(program(request).items())
        return {seen: inside.get(seen, shapes.get(seen.name)) for seen in real}

    said = inferred(given)
    mismatches = _mismatches(said)
    if decided and not mismatches:
        try:
            said = inferred({**given, **decided})
            mismatches = _mismatches(said)
        except ShapeError as error:
            cause = "; ".join(line.strip() for line in str(error).splitlines())
            mismatches = {"": f"the sizes that the data gave are refused: {cause}"}
    others = {seen.name for seen in real} - mismatches.keys()
    unknown = others & {seen.name for seen, shape in said.items() if shape is None or None in shape}
    return Comparison({}, len(others - unknown), len(unknown), tuple(mismatches.values()))


def _mismatches(said: Mapping[Sighting, ConcreteShape]) -> dict[str, str]:
    """For each tensor whose real shape contradicts the inferred one, the first time it does."""
    found: dict[str, str] = {}
    for (name, real, trips), shape in said.items():
        if shape is None or name in found:
            continue
        pairs = zip(shape, real, strict=False)
        if len(shape) != len(real) or any(size not in (None, other) for size, other in pairs):
            when = f" on trip {trips[-1][1]}" if trips else ""
            found[name] = (
                f"{name!r} is {shape_text(real)}{when}, but symshape says {shape_text(shape)}"
            )
    return found
