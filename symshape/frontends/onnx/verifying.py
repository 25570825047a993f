"""Comparing an engine's shapes with those that onnxruntime computes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

import numpy as np
from attrs import evolve, frozen
from numpy.typing import ArrayLike

from symshape.algebra import Dim, Int, ShapeError, Var, Variable, eq, evaluate, variables_of
from symshape.analysis.access import Point, branches_of, shape_at
from symshape.engine.builder import GraphBuilder
from symshape.engine.handles.tensor import Tensor
from symshape.engine.ir.types import TensorType, shape_text
from symshape.engine.messages import suggestions
from symshape.engine.symbol_engine import SymbolEngine
from symshape.engine.update.entry import ConcreteShape
from symshape.engine.update.program import Program
from symshape.frontends.onnx.probes import Probes, RealShapes
from symshape.frontends.onnx.running import Array, Feed, Runtime
from symshape.frontends.onnx.sampling import Sample, Sampler, request_of
from symshape.ops.control.sequences import OptionalType, SequenceType

_ANY_SIZE = 2  # for an axis of a sequence's items that the model says nothing about


@frozen
class Comparison:
    """The outcome of one run, in counts of tensors. `failure` is why onnxruntime did not run."""

    sizes: dict[str, int]
    agreed: int = 0
    unknown: int = 0
    mismatches: tuple[str, ...] = ()
    failure: str = ""


def verify(
    path: Path,
    engine: SymbolEngine,
    given: Mapping[str, int],
    values: Mapping[str, ArrayLike] = MappingProxyType({}),
) -> Iterator[Comparison]:
    """Run the model at several legal sizes; the dims in `given` keep theirs.

    `values` holds inputs by name: an array, or one number for all elements. The rest are made up.
    """
    graph, program = GraphBuilder(engine), engine.compile()
    fed = {name: _array(graph, name, value) for name, value in values.items()}
    whole = {name: array for name, array in fed.items() if _is_whole(graph, name, array)}
    inner = {
        name: tensor for name, tensor in engine.inner_tensors.items() if tensor.dtype is not None
    }
    made = (y for op in engine.operations for y in op.outputs if isinstance(y, Tensor))
    types = {y.name: graph.values[y.name] for y in made if y.dtype is not None}
    tensors = {name: tensor for name, tensor in types.items() if isinstance(tensor, TensorType)}
    holders, sources = _holders(tensors), _sources(tensors)
    probes = Probes((*tensors, *inner), tuple({name: None for name, _ in holders.values()}))
    samples = _samples(graph, program, given, whole, [t.dims for t in inner.values() if t.dims])
    with Runtime(path, probes) as runtime:
        for sample in samples:
            seen, request = runtime.run(_feeds(graph, sample, fed, whole)), request_of(sample)
            if isinstance(seen, str):
                yield Comparison(request, failure=seen)
                continue
            elements = {v: seen.contents[name][index] for v, (name, index) in holders.items()}
            decided = {name: seen.shapes[name] for name in sources} | request_of(elements)
            known: Point = dict([*sample.items(), *elements.items()])
            inside = {n: shape_at(inner[n].dims, known) for n in seen.shapes if n in inner}
            found = _compare(program, {**request, **whole}, decided, inside, seen.shapes)
            yield evolve(found, sizes=request)


def _array(graph: GraphBuilder, name: str, value: ArrayLike) -> Array:
    """A value that the user gave, in the input's dtype."""
    tensors = {n: t for n, t in graph.inputs.items() if isinstance(t, TensorType)}
    if name not in tensors:
        raise ShapeError(f"the model has no input named {name!r}{suggestions(name, tensors)}")
    array, declared = np.asarray(value), tensors[name]
    if declared.dtype is None or declared.dtype.kind == "O":
        return array.astype(declared.dtype or array.dtype)
    cast = array.astype(declared.dtype) if array.dtype.kind in "biuf" else None
    if cast is None or (declared.dtype.kind in "biu" and not np.array_equal(cast, array)):
        raise ShapeError(f"{name!r} holds {declared.dtype}, which these values do not fit")
    if declared.values is not None and cast.ndim == 0:  # Its elements are variables.
        return np.full([evaluate(size, {}) for size in declared.shape], cast)
    return cast


def _is_whole(graph: GraphBuilder, name: str, array: Array) -> bool:
    """Whether the array is the input itself, and not one number to fill it with."""
    return array.ndim > 0 or graph.inputs[name].dims in (None, ())


def _samples(
    graph: GraphBuilder,
    program: Program,
    given: Mapping[str, int],
    arrays: Mapping[str, Array],
    inner: Iterable[Sequence[Dim | None]],
) -> list[Sample]:
    program({**given, **arrays})
    facts = graph.facts.copy()
    for size, number in _settled_by(graph, given, arrays):
        if isinstance(size, Int) and facts.prove(eq(size, number)) is None:
            facts.add(eq(size, number))
    variables = [
        v for v in graph.variables.values() if isinstance(v, Var) and v.role in ("dim", "value")
    ]
    tensors = {value: None for value in graph.values.values() if isinstance(value, TensorType)}
    shapes = {tuple(map(graph.settled, tensor.dims)): None for tensor in tensors if tensor.dims}
    shapes |= {tuple(dim for dim in dims if dim is not None): None for dims in inner}
    return Sampler(facts, variables, program, shapes).samples(branches_of(graph.engine))


def _settled_by(
    graph: GraphBuilder, given: Mapping[str, int], arrays: Mapping[str, Array]
) -> Iterator[tuple[object, int]]:
    """The formulas to which the user's sizes and arrays give a value, each with that value."""
    yield from ((graph.variables.get(name), int(size)) for name, size in given.items())
    for name, array in arrays.items():
        declared = graph.inputs[name]
        yield from zip(declared.dims or (), array.shape, strict=False)
        for element, number in zip(declared.values or (), array.flat, strict=False):
            yield from ((variable, int(number)) for variable in variables_of(element))


def _feeds(
    graph: GraphBuilder, sample: Sample, fed: Mapping[str, Array], whole: Mapping[str, Array]
) -> dict[str, Feed]:
    """The user's whole arrays as they are, and the other inputs at the sample's sizes."""
    made_up = {
        name: _feed(name, declared, sample, fed.get(name))
        for name, declared in graph.inputs.items()
        if name not in whole and isinstance(declared, TensorType | SequenceType | OptionalType)
    }
    return made_up | {name: Feed(array.shape, array.dtype, array) for name, array in whole.items()}


def _feed(name: str, declared: object, sample: Sample, filler: Array | None) -> Feed:
    known = dict(sample)
    match declared:
        case OptionalType(value=value):
            return _feed(name, value, sample, filler)
        case SequenceType(dtype=dtype, runs=[run, *_]) if (
            dtype is not None and run.dims is not None
        ):
            shape = [_ANY_SIZE if size is None else evaluate(size, known) for size in run.dims]
            return Feed(tuple(shape), dtype, items=evaluate(declared.length, known))
        case TensorType(dtype=dtype, dims=dims) if dtype is not None and dims is not None:
            shape = [evaluate(size, known) for size in dims]
            if declared.values:
                elements = [evaluate(element, known) for element in declared.values]
                filler = np.array(elements, dtype).reshape(shape)
            return Feed(tuple(shape), dtype, filler)
    raise ShapeError(f"the model does not say what {name!r} is; give its shape with --input")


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
    inside: Mapping[str, ConcreteShape],
    real: RealShapes,
) -> Comparison:
    """The sizes that the data decided are passed in, so that what follows from them is checked."""
    shapes = dict(program(given).items(), **inside)
    mismatches = _mismatches(shapes, real)
    if decided and not mismatches:
        try:
            shapes = dict(program({**given, **decided}).items(), **inside)
            mismatches = _mismatches(shapes, real)
        except ShapeError as error:
            cause = "; ".join(line.strip() for line in str(error).splitlines())
            mismatches = {"": f"the sizes that the data gave are refused: {cause}"}
    others = [shapes.get(name) for name in real if name not in mismatches]
    unknown = sum(shape is None or None in shape for shape in others)
    return Comparison({}, len(others) - unknown, unknown, tuple(mismatches.values()))


def _mismatches(shapes: Mapping[str, ConcreteShape], real: RealShapes) -> dict[str, str]:
    return {
        name: f"{name!r} is {shape_text(shape)}, but symshape says {shape_text(said)}"
        for name, shape in real.items()
        if (said := shapes.get(name)) is not None
        if len(said) != len(shape)
        or any(a not in (None, b) for a, b in zip(said, shape, strict=True))
    }
