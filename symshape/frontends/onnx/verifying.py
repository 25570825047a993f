"""Comparing an engine's shapes with those that onnxruntime computes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from types import MappingProxyType

import numpy as np
from attrs import evolve, frozen
from numpy.typing import ArrayLike

from symshape.algebra import Int, ShapeError, Truth, Var, Variable, eq, evaluate, variables_of
from symshape.algebra.expressions.operators import as_truth
from symshape.engine.builder import GraphBuilder
from symshape.engine.handles.tensor import Tensor
from symshape.engine.ir.types import TensorType, shape_text
from symshape.engine.messages import suggestions
from symshape.engine.symbol_engine import SymbolEngine
from symshape.engine.update.program import Program, Shapes
from symshape.frontends.onnx.running import Array, Feed, Probes, RealShapes, Runtime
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
    samples = _samples(graph, program, given, whole)
    made = (y for op in engine.operations for y in op.outputs if isinstance(y, Tensor))
    types = {tensor.name: graph.values[tensor.name] for tensor in made}
    tensors = {n: t for n, t in types.items() if isinstance(t, TensorType) and t.dtype is not None}
    holders = _holders(tensors)
    probes = Probes(tuple(tensors), tuple({name: None for name, _ in holders.values()}))
    with Runtime(path, probes) as runtime:
        for sample in samples:
            feeds = {
                name: Feed(whole[name].shape, whole[name].dtype, whole[name])
                if name in whole
                else _feed(name, declared, sample, fed.get(name))
                for name, declared in graph.inputs.items()
                if isinstance(declared, TensorType | SequenceType | OptionalType)
            }
            seen, request = runtime.run(feeds), request_of(sample)
            if isinstance(seen, str):
                yield Comparison(request, failure=seen)
                continue
            elements = {v: seen.contents[name][index] for v, (name, index) in holders.items()}
            decided = {n: seen.shapes[n] for n in _sources(tensors)} | request_of(elements)
            found = _compare(program, {**request, **whole}, seen.shapes, decided)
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
    graph: GraphBuilder, program: Program, given: Mapping[str, int], arrays: Mapping[str, Array]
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
    return Sampler(facts, variables, program, shapes).samples(_branches(graph))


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


def _branches(graph: GraphBuilder) -> Iterator[Truth]:
    """The condition of each If."""
    for operation in graph.engine.operations:
        if operation.name == "If" and (elements := graph.values[operation.inputs[0].name].values):
            yield as_truth(elements[0])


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
    program: Program, given: Mapping[str, object], real: RealShapes, decided: Mapping[str, object]
) -> Comparison:
    """The sizes that the data decided are passed in, so that what follows from them is checked."""
    shapes = program(given)
    mismatches = _mismatches(shapes, real)
    if decided and not mismatches:
        try:
            shapes = program({**given, **decided})
            mismatches = _mismatches(shapes, real)
        except ShapeError as error:
            mismatches = [f"the sizes that the data gave are refused: {error}"]
    unknown = sum(shape is None or None in shape for shape in map(shapes.get, real))
    return Comparison({}, len(real) - unknown - len(mismatches), unknown, tuple(mismatches))


def _mismatches(shapes: Shapes, real: RealShapes) -> list[str]:
    return [
        f"{name!r} is {shape_text(shape)}, but symshape says {shape_text(said)}"
        for name, shape in real.items()
        if (said := shapes.get(name)) is not None
        if len(said) != len(shape)
        or any(a not in (None, b) for a, b in zip(said, shape, strict=True))
    ]
