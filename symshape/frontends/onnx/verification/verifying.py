"""Compares an engine's shapes with those that onnxruntime computes."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from attrs import evolve, frozen
from numpy.typing import ArrayLike

from symshape.algebra import Dim, ShapeError, Var, Variable, variables_of
from symshape.analysis.access import Assignment, shape_at, workspace_of
from symshape.api.builder import GraphBuilder
from symshape.api.program import Program
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import all_frames
from symshape.engine.ir.types import TensorType, shape_text
from symshape.engine.update.specialization import ConcreteShape
from symshape.frontends.onnx.verification.feeding import InputGenerator, data_patterns
from symshape.frontends.onnx.verification.probes import ObservedShape, Probes
from symshape.frontends.onnx.verification.running import RunOutputs, Runtime, Session
from symshape.frontends.onnx.verification.sampling import Sample, request_of
from symshape.ops.control.sequences import OptionalType, SequenceType
from symshape.symbols.tensor import Tensor


@frozen
class ShapeComparison:
    """The outcome of one run. `agreed` and `unknown` count tensors.

    `failure` is onnxruntime's error, if any. `unreached` names the values that were not seen, and
    `cut_short` the loop bodies of which some trips were not seen to their end.
    """

    sizes: dict[str, int]
    agreed: int = 0
    unknown: int = 0
    mismatches: tuple[str, ...] = ()
    failure: str = ""
    unreached: tuple[str, ...] = ()
    cut_short: tuple[str, ...] = ()


def verify(
    path: Path,
    engine: SymbolEngine,
    given: Mapping[str, int],
    values: Mapping[str, ArrayLike] = MappingProxyType({}),
) -> Iterator[ShapeComparison]:
    """Run the model at several legal sizes. The dims in `given` keep their sizes.

    `values` holds inputs by name, each an array or one number for all its elements. The other
    inputs are generated.
    """
    graph, generator = GraphBuilder(engine), InputGenerator(engine, given, values)
    inner, indices = engine.inner_tensors, _trip_indices(engine)
    outer = [y for op in engine.operations for y in op.outputs if isinstance(y, Tensor)]
    types = {y.name: graph.values[y.name] for y in outer if y.dtype is not None}
    tensors = {name: tensor for name, tensor in types.items() if isinstance(tensor, TensorType)}
    made = (name for node in workspace_of(engine).graph.nodes for name in node.outputs)
    containers = [n for n in made if isinstance(graph.values.get(n), SequenceType | OptionalType)]
    computed = [
        *(y.name for y in outer),
        *containers,
        *(name for name in inner if inner[name].made_by),
    ]
    holders, sources = _holders(tensors), _sources(tensors)
    dims = {n: x.dims for n, x in inner.items()} | {n: x.dims for n, x in tensors.items()}
    probes = Probes(
        (*tensors, *(name for name in inner if inner[name].dtype is not None)),
        tuple({name: None for name, _ in holders.values()}),
        frozenset(graph.inputs),
    )
    with Runtime() as runtime:
        for sample in generator.samples(tensor.dims for tensor in inner.values() if tensor.dims):
            outputs = _first_run(runtime, Session(path, path, probes), generator, sample)
            request = request_of(sample)
            if isinstance(outputs, str):
                yield ShapeComparison(request, failure=outputs)
                continue
            observed, contents, cut_short = probes.read(outputs)
            real = {seen.name: seen.shape for seen in observed}
            elements = {v: contents[name][index] for v, (name, index) in holders.items()}
            decided = {name: real[name] for name in sources} | request_of(elements)
            counts = _decided_sizes(observed, dims)
            known: Assignment = dict([*counts.items(), *sample.items(), *elements.items()])
            inside = {
                seen: shape_at(inner[seen.name].dims, known | _on_trips(seen, indices))
                for seen in observed
                if seen.name in inner and generator.keeps_assumptions
            }
            found = _compare(
                generator.program, request | generator.whole, decided, inside, observed
            )
            unreached = tuple(name for name in computed if name not in real)
            yield evolve(found, sizes=request, unreached=unreached, cut_short=cut_short)


def _first_run(
    runtime: Runtime, session: Session, generator: InputGenerator, sample: Sample
) -> RunOutputs | str:
    """The outputs for the first data pattern that the model accepts, or else the first error."""
    refusals = []
    for pattern in data_patterns(sample):
        outputs = runtime.run(session, generator.feeds(sample, pattern))
        if not isinstance(outputs, str):
            return outputs
        refusals.append(outputs)
    return refusals[0]


def _trip_indices(engine: SymbolEngine) -> dict[str, list[Var]]:
    """The variables in each subgraph's first input, by path. In a Loop, that is the trip index."""
    graph = workspace_of(engine).graph
    found: dict[str, list[Var]] = defaultdict(list)
    for _, frame in all_frames(graph.nodes, graph.results):
        first = frame.run.values.get(next(iter(frame.body.inputs), ""))
        if isinstance(first, TensorType):
            found[frame.prefix] += [v for v in first.values or () if isinstance(v, Var)]
    return found


def _on_trips(seen: ObservedShape, indices: Mapping[str, Sequence[Var]]) -> Assignment:
    """The values of the variables that count the trips of the loops around a tensor."""
    return {variable: trip for body, trip in seen.trips for variable in indices.get(body, ())}


def _decided_sizes(
    observed: Sequence[ObservedShape], dims: Mapping[str, Sequence[Dim | None] | None]
) -> dict[Var, int]:
    """The data-dependent sizes of a run, each from the first axis that has exactly that size.

    A tensor that had several shapes, on the trips of a loop, tells none.
    """
    times, found = Counter(seen.name for seen in observed), dict[Var, int]()
    for seen in (seen for seen in observed if times[seen.name] == 1):
        for size, number in zip(dims[seen.name] or (), seen.shape, strict=False):
            if isinstance(size, Var) and size.role == "data":
                found.setdefault(size, number)
    return found


def _sources(tensors: Mapping[str, TensorType]) -> list[str]:
    """For each data-dependent size, the first tensor whose shape contains it."""
    first: dict[Variable, str] = {}
    for name, tensor in tensors.items():
        for variable in (v for size in tensor.dims or () for v in variables_of(size)):
            if variable.role in ("data", "unknown"):
                first.setdefault(variable, name)
    return list(dict.fromkeys(first.values()))


def _holders(tensors: Mapping[str, TensorType]) -> dict[Var, tuple[str, int]]:
    """For each data-dependent element that some size uses, its tensor and its position there."""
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
    inside: Mapping[ObservedShape, ConcreteShape],
    real: Sequence[ObservedShape],
) -> ShapeComparison:
    """Compare the inferred shapes with the real ones.

    `decided` holds the real data-dependent sizes, so that the formulas that use them are checked
    too.
    """

    def inferred(request: Mapping[str, object]) -> dict[ObservedShape, ConcreteShape]:
        shapes = dict(program(request).items())
        return {seen: inside.get(seen, shapes.get(seen.name)) for seen in real}

    expected = inferred(given)
    mismatches = _mismatches(expected)
    if decided and not mismatches:
        try:
            expected = inferred({**given, **decided})
            mismatches = _mismatches(expected)
        except ShapeError as error:
            cause = "; ".join(line.strip() for line in str(error).splitlines())
            mismatches = {"": f"the sizes that the data gave are refused: {cause}"}
    others = {seen.name for seen in real} - mismatches.keys()
    unknown = others & {
        seen.name for seen, shape in expected.items() if shape is None or None in shape
    }
    return ShapeComparison({}, len(others - unknown), len(unknown), tuple(mismatches.values()))


def _mismatches(expected: Mapping[ObservedShape, ConcreteShape]) -> dict[str, str]:
    """For each tensor, a message on the first real shape that contradicts the inferred one."""
    found: dict[str, str] = {}
    for (name, real, trips), shape in expected.items():
        if shape is None or name in found:
            continue
        pairs = zip(shape, real, strict=False)
        if len(shape) != len(real) or any(size not in (None, other) for size, other in pairs):
            when = f" on trip {trips[-1][1]}" if trips else ""
            found[name] = (
                f"{name!r} is {shape_text(real)}{when}, but symshape says {shape_text(shape)}"
            )
    return found
