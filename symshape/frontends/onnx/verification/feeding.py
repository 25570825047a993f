"""The inputs on which a model is run: the user's own, and generated data for the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import product

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from symshape.algebra import (
    Dim,
    Facts,
    Int,
    ShapeError,
    Truth,
    UndecidedError,
    Var,
    eq,
    evaluate,
    ne,
    variables_of,
)
from symshape.analysis.access import workspace_of
from symshape.api.builder import GraphBuilder
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import all_frames
from symshape.engine.ir.types import DType, TensorType, Value
from symshape.engine.messages import suggestions
from symshape.engine.specialize import SpecializationKey
from symshape.frontends.onnx.verification.running import Array
from symshape.frontends.onnx.verification.sampling import Sample, Sampler, request_of
from symshape.ops.control.sequences import OptionalType, SequenceType

_ANY_SIZE = 2  # The size used for an unknown axis of a sequence's items.
# A float input with at most this many elements is usually a scale, so it gets values near 1.
_MAX_SETTINGS = 4
_MAX_EDGES = 8  # The most samples that are added with one dim at 0 or 1.
_MAX_ELEMENTS = 2**30  # of one generated input


@frozen
class DataPattern:
    """One way to generate data. Integer elements are drawn from `integers`."""

    integers: tuple[int, ...]

    def array(self, shape: Sequence[int], dtype: DType, random: np.random.Generator) -> Array:
        if dtype.kind == "O":
            return np.full(shape, "a", dtype)
        if dtype.kind in "biu":
            return np.asarray(random.choice(self.integers, shape)).astype(dtype)
        noise = random.normal(size=shape)
        if len(shape) <= 1 and math.prod(shape) <= _MAX_SETTINGS:
            noise = 1 + abs(noise) / 4 if len(self.integers) > 1 else np.ones(shape)
        return np.asarray(noise).astype(dtype)


def _branches(engine: SymbolEngine) -> Iterator[Truth]:
    """When each subgraph runs. A Scan's is left out, as onnxruntime fails if it makes no trip."""
    graph = workspace_of(engine).graph
    for _, frame in all_frames(graph.nodes, graph.results):
        if frame.operator != "Scan":
            yield frame.condition


def data_patterns(sample: Sample) -> list[DataPattern]:
    """The patterns to try in turn until the model runs.

    A mix of zeros and ones exercises a model best. All ones work as divisors, all zeros work as
    indices, and the largest dim works as a length.
    """
    longest = max(sample.values(), default=1)
    return [*map(DataPattern, dict.fromkeys([(0, 1), (1,), (0,), (longest,)]))]


class InputGenerator:
    """Chooses the sizes at which to run a model, and generates its inputs at those sizes.

    The dims in `given` keep their sizes. `values` holds the user's inputs by name, each an array or
    one number for all its elements. `whole` holds those that are complete arrays, and so fix dims.
    """

    def __init__(
        self, engine: SymbolEngine, given: Mapping[str, int], values: Mapping[str, ArrayLike]
    ) -> None:
        self._graph = graph = GraphBuilder(engine)
        self.program = engine.compile()
        self._fed = {name: _array(graph, name, value) for name, value in values.items()}
        self.whole = {
            name: array
            for name, array in self._fed.items()
            if array.ndim > 0 or not _input_type(graph, name).dims
        }
        # This raises for an illegal size. Missing sizes are sampled later.
        with suppress(UndecidedError):
            self.program({**given, **self.whole})
        fixed = _fixed_by(graph, given, self.whole)
        wanted = [eq(size, number) for size, number in fixed if isinstance(size, Int)]
        facts = graph.facts.given_all(wanted)
        # If the user's sizes break an assumption, as a size of 0 may, the formulas do not apply.
        self.keeps_assumptions = facts is not None
        self._facts = facts if facts is not None else _facts_without_cases(engine, wanted)

    def samples(self, inner: Iterable[Sequence[Dim | None]] = ()) -> list[Sample]:
        """Sizes that take each branch, and vary each formula of the main graph and of `inner`."""
        graph = self._graph
        variables = [v for v in graph.variables.values() if isinstance(v, Var)]
        variables = [v for v in variables if v.role in ("dim", "value")]
        tensors = {value: None for value in graph.values.values() if isinstance(value, TensorType)}
        settled = (graph.settled(tensor) for tensor in tensors)
        shapes = {t.dims: None for t in settled if isinstance(t, TensorType) and t.dims}
        shapes |= {tuple(dim for dim in dims if dim is not None): None for dims in inner}
        sampler = Sampler(self._facts, variables, self.program, shapes)
        return sampler.samples(_branches(graph.engine))

    def with_edges(self, samples: Sequence[Sample]) -> list[Sample]:
        """These samples, and then each dim at 0 and at 1 where that is legal."""
        base, found = samples[min(1, len(samples) - 1)], [*samples]
        for size, variable in product((0, 1), base):
            edge, is_fixed = base | {variable: size}, self._facts.holds(ne(variable, size))
            if edge not in found and len(found) < len(samples) + _MAX_EDGES and not is_fixed:
                with suppress(ShapeError):
                    self.program({**request_of(edge), **self.whole})
                    found.append(edge)
        return found

    def feeds(
        self, sample: Sample, pattern: DataPattern, seed: int = 0
    ) -> dict[str, Array | list[Array]]:
        """The user's complete arrays, and generated data for the other inputs at the sample's
        sizes.
        """
        random, known = np.random.default_rng(seed), dict(sample)

        def generate(name: str, declared: Value) -> Array | list[Array]:
            match declared:
                case OptionalType(value=value):
                    return generate(name, value)
                case SequenceType(dtype=dtype, runs=[run, *_]) if (
                    dtype is not None and run.dims is not None
                ):
                    shape = [_ANY_SIZE if n is None else _size(n, sample) for n in run.dims]
                    length = _size(declared.length, sample)
                    return [pattern.array(shape, dtype, random) for _ in range(length)]
                case TensorType(dtype=dtype, dims=dims) if dtype is not None and dims is not None:
                    shape = [_size(size, sample) for size in dims]
                    if math.prod(shape) > _MAX_ELEMENTS:
                        raise ShapeError(
                            f"cannot make up {name!r} of shape {shape}, which has over "
                            f"{_MAX_ELEMENTS:,} elements; give smaller sizes with --set"
                        )
                    elements = [evaluate(element, known) for element in declared.values or ()]
                    if elements and None not in elements:
                        return np.array(elements, dtype).reshape(shape)
                    if name in self._fed:
                        return np.full(shape, self._fed[name])
                    return pattern.array(shape, dtype, random)
            raise ShapeError(
                f"the model declares no shape or no dtype for {name!r}; give its shape with --input"
            )

        return {
            name: self.whole[name] if name in self.whole else generate(name, declared)
            for name, declared in self._graph.inputs.items()
            if isinstance(declared, TensorType | SequenceType | OptionalType)
            if not isinstance(declared, OptionalType) or evaluate(declared.present, known)
        }


def _facts_without_cases(engine: SymbolEngine, wanted: Sequence[Truth]) -> Facts:
    """What the model needs under these conditions, if nothing is assumed about its sizes."""
    key = SpecializationKey(assumes_cases=False).given(*wanted)
    specialization = workspace_of(engine).state.dispatcher.specialization(key)
    if isinstance(specialization, ShapeError):
        raise specialization
    return specialization.graph.facts


def _size(dim: Dim, sample: Sample) -> int:
    size = evaluate(dim, dict(sample))
    if size is None:
        raise ShapeError(f"cannot choose a size for the input dim {dim}; give one with --set")
    return size


def _input_type(graph: GraphBuilder, name: str) -> TensorType:
    tensors = {n: t for n, t in graph.inputs.items() if isinstance(t, TensorType)}
    if name not in tensors:
        raise ShapeError(f"the model has no input named {name!r}{suggestions(name, tensors)}")
    return tensors[name]


def _array(graph: GraphBuilder, name: str, value: ArrayLike) -> Array:
    """Convert a value that the user gave to the input's dtype."""
    array, declared = np.asarray(value), _input_type(graph, name)
    if declared.dtype is None or declared.dtype.kind == "O":
        return array.astype(declared.dtype or array.dtype)
    cast = array.astype(declared.dtype) if array.dtype.kind in "biuf" else None
    if cast is None or (declared.dtype.kind in "biu" and not np.array_equal(cast, array)):
        raise ShapeError(f"{name!r} holds {declared.dtype}, which these values do not fit")
    if declared.values is not None and cast.ndim == 0:  # Its elements are variables.
        return np.full([_size(size, {}) for size in declared.shape], cast)
    return cast


def _fixed_by(
    graph: GraphBuilder, given: Mapping[str, int], arrays: Mapping[str, Array]
) -> Iterator[tuple[Value, int]]:
    """The formulas that the user's sizes and arrays determine, each with its value."""
    yield from ((graph.variables.get(name), int(size)) for name, size in given.items())
    for name, array in arrays.items():
        declared = _input_type(graph, name)
        yield from zip(declared.dims or (), array.shape, strict=False)
        for element, number in zip(declared.values or (), array.flat, strict=False):
            yield from ((variable, int(number)) for variable in variables_of(element))
