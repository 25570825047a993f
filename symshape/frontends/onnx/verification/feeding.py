"""The inputs on which a model is run: the user's own, and data that is made up for the rest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np
from attrs import frozen
from numpy.typing import ArrayLike

from symshape.algebra import Dim, Int, ShapeError, UndecidedError, Var, eq, evaluate, variables_of
from symshape.analysis.access import branches_of
from symshape.api.builder import GraphBuilder
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir.types import DType, TensorType
from symshape.engine.messages import suggestions
from symshape.frontends.onnx.verification.running import Array
from symshape.frontends.onnx.verification.sampling import Sample, Sampler, request_of
from symshape.ops.control.sequences import OptionalType, SequenceType

_ANY_SIZE = 2  # for an axis of a sequence's items that the model says nothing about
_MAX_SETTINGS = 4  # So few floats are likely speeds or scales, which have to be about 1.
_MAX_EDGES = 8  # samples with one dim at 0 or 1


@frozen
class Filling:
    """One way to make up data. The integers are drawn from `integers`."""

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


def fillings(sample: Sample) -> list[Filling]:
    """The ways to try, in turn, until the model runs.

    Mixed zeros and ones show the most. Ones suit divisors, zeros any index, and the last a length.
    """
    longest = max(sample.values(), default=1)
    return [*map(Filling, dict.fromkeys([(0, 1), (1,), (0,), (longest,)]))]


class Feeder:
    """Chooses the sizes at which to run a model, and makes its inputs at those.

    The dims in `given` keep their sizes. `values` holds inputs by name: an array, or one number for
    all elements. `whole` holds those of them that are the input itself, and so fix its dims.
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
            if array.ndim > 0 or graph.inputs[name].dims in (None, ())
        }
        with suppress(UndecidedError):  # This names an illegal size; the samples complete the rest.
            self.program({**given, **self.whole})
        self._facts = graph.facts.copy()
        for size, number in _settled_by(graph, given, self.whole):
            if isinstance(size, Int) and self._facts.prove(eq(size, number)) is None:
                self._facts.add(eq(size, number))

    def samples(self, inner: Iterable[Sequence[Dim | None]] = ()) -> list[Sample]:
        """Sizes that take each branch, and move each formula of the main graph and of `inner`."""
        graph = self._graph
        variables = [v for v in graph.variables.values() if isinstance(v, Var)]
        variables = [v for v in variables if v.role in ("dim", "value")]
        tensors = {value: None for value in graph.values.values() if isinstance(value, TensorType)}
        shapes = {tuple(map(graph.settled, tensor.dims)): None for tensor in tensors if tensor.dims}
        shapes |= {tuple(dim for dim in dims if dim is not None): None for dims in inner}
        sampler = Sampler(self._facts, variables, self.program, shapes)
        return sampler.samples(branches_of(graph.engine))

    def with_edges(self, samples: Sequence[Sample]) -> list[Sample]:
        """These samples, and then each dim at 0 and at 1 where that is legal."""
        base, found = samples[min(1, len(samples) - 1)], [*samples]
        for edge in (base | {variable: size} for size in (0, 1) for variable in base):
            if edge not in found and len(found) < len(samples) + _MAX_EDGES:
                with suppress(ShapeError):
                    self.program({**request_of(edge), **self.whole})
                    found.append(edge)
        return found

    def feeds(
        self, sample: Sample, filling: Filling, seed: int = 0
    ) -> dict[str, Array | list[Array]]:
        """The user's whole arrays as they are, and the other inputs at the sample's sizes."""
        random, known = np.random.default_rng(seed), dict(sample)

        def made_up(name: str, declared: object) -> Array | list[Array]:
            match declared:
                case OptionalType(value=value):
                    return made_up(name, value)
                case SequenceType(dtype=dtype, runs=[run, *_]) if (
                    dtype is not None and run.dims is not None
                ):
                    shape = [_ANY_SIZE if n is None else evaluate(n, known) for n in run.dims]
                    length = evaluate(declared.length, known)
                    return [filling.array(shape, dtype, random) for _ in range(length)]
                case TensorType(dtype=dtype, dims=dims) if dtype is not None and dims is not None:
                    shape = [evaluate(size, known) for size in dims]
                    elements = [evaluate(element, known) for element in declared.values or ()]
                    if elements and None not in elements:
                        return np.array(elements, dtype).reshape(shape)
                    if name in self._fed:
                        return np.full(shape, self._fed[name])
                    return filling.array(shape, dtype, random)
            raise ShapeError(
                f"the model does not say what {name!r} is; give its shape with --input"
            )

        return {
            name: self.whole[name] if name in self.whole else made_up(name, declared)
            for name, declared in self._graph.inputs.items()
            if isinstance(declared, TensorType | SequenceType | OptionalType)
            if not isinstance(declared, OptionalType) or evaluate(declared.present, known)
        }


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
