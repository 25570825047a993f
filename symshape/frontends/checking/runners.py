"""Runs a function once for `check_shapes`: on the engine's own tensors, or through a tracer."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Protocol, TypeAlias

import numpy as np
from attrs import frozen

from symshape.algebra import Cond, Facts, Int, UndecidedError, parse, text
from symshape.api.builder import GraphBuilder
from symshape.frontends.checking.annotations import array_libraries
from symshape.frontends.tracing.examples import dims_of, is_reachable_limit
from symshape.frontends.tracing.introspection.patches import (
    if_any_argument,
    namespaces_of,
    replaced,
    shadowed_attributes,
    shadowed_everywhere,
    shadowed_globals,
    type_tests,
)
from symshape.frontends.tracing.introspection.sites import (
    Site,
    current_site,
    enter,
    package_of,
    profiled,
    site_of,
)
from symshape.frontends.tracing.libraries import libraries_used_by, new_tracer
from symshape.frontends.tracing.recording import Invocation, OutputRef, Recording
from symshape.frontends.tracing.structures import (
    Arguments,
    IntegerArgument,
    Traceable,
    code_of,
    map_result,
)
from symshape.frontends.tracing.tracer import ArraySpec, Tracer, record_once, with_sizes
from symshape.frontends.tracing.verifying import constant_fill
from symshape.symbols import BoolSymbol, FloatSymbol, IntSymbol, ListSymbol, Symbol
from symshape.symbols.tensor import Tensor

Shapes: TypeAlias = list[tuple[int, ...]]

_CONSTRUCTORS = (
    "zeros", "ones", "empty", "full", "eye", "identity", "tri", "arange", "linspace",
    "array", "asarray", "asanyarray", "ascontiguousarray",
)  # fmt: skip
# Python calls these methods when it needs a concrete value.
_CONVERSIONS = frozenset(
    {"__bool__", "__int__", "__index__", "__float__", "__hash__", "__len__", "__iter__"}
)
_TYPE_TESTS = type_tests(
    {IntSymbol: int, FloatSymbol: float, BoolSymbol: bool, ListSymbol: tuple, Tensor: np.ndarray}
)


@frozen
class CaseSplit:
    """A condition on the dims, as text, that the code tests and the facts do not decide."""

    condition: str
    site: Site | None


@frozen
class Outcome:
    """How a run ended: at an undecided branch, in an error, or with a result that holds types."""

    result: object = None
    split: CaseSplit | None = None
    error: Exception | None = None
    calls: Sequence[Invocation] = ()  # those of submodules, with types in place of arrays

    @property
    def site(self) -> Site | None:
        return None if self.error is None else site_of(self.error)


@frozen
class _ConcreteUse:
    """A formula whose concrete value the NumPy code needed, possibly to use it as a key."""

    text: str
    site: Site
    is_key: bool


class Runner(Protocol):
    """Runs one function as code for one array library."""

    library: str

    def declare_inputs(self, builder: GraphBuilder) -> None: ...

    def run(self, builder: GraphBuilder) -> Outcome:
        """Run on the builder's symbolic inputs."""

    def real_shapes(self, inputs: Mapping[str, ArraySpec], sizes: Mapping[str, int]) -> Shapes:
        """Run on real arrays, and return the shape of each array in the result."""


class _NumPyRunner:
    """NumPy code needs no tracer, since the engine's own tensors implement NumPy's protocols."""

    library = "NumPy"

    def __init__(self, function: Traceable, arguments: Arguments) -> None:
        self._function, self._arguments = function, arguments

    def declare_inputs(self, builder: GraphBuilder) -> None:
        def declare(name: str, entry: object) -> None:
            if isinstance(entry, IntegerArgument):
                entry.formula(builder)
            elif isinstance(entry, str):
                builder.input(name, entry)

        self._arguments.map(declare)

    def run(self, builder: GraphBuilder) -> Outcome:
        tensors = builder.engine.tensors
        if not tensors:
            raise TypeError('no input is a shape, such as "float32[batch, 8]"')

        def make_input(name: str, entry: object) -> object:
            if isinstance(entry, IntegerArgument):
                return builder.engine.parse(entry.source)
            return tensors[name] if isinstance(entry, str) else entry

        args, kwargs = self._arguments.as_call(self._arguments.map(make_input))
        before, result, error = builder.facts.copy(), None, None
        with (
            _numpy_on_symbols(next(iter(tensors.values()))),
            shadowed_globals(namespaces_of(code_of(self._function)), _TYPE_TESTS),
            shadowed_everywhere(_TYPE_TESTS),
            _concrete_uses() as uses,
        ):
            try:
                result = enter(self._function, *args, **kwargs)
            except Exception as raised:
                error = raised
        if key := next((use for use in uses if use.is_key), None):
            raise UndecidedError(
                f"cannot follow the size {key.text} as a key\n  at {key.site.quoted()}"
            )
        asked = [(parse(use.text, builder.variables.__getitem__), use.site) for use in uses]
        limits = [r.condition for r in builder.requirements.values() if is_reachable_limit(r)]
        split = _first_split(before, [*asked, *((f, None) for f in (*builder.awaited, *limits))])
        result = map_result(result, Tensor, lambda tensor: builder.values[tensor.name])
        return Outcome(result, split, error)

    def real_shapes(self, inputs: Mapping[str, ArraySpec], sizes: Mapping[str, int]) -> Shapes:
        random = np.random.default_rng(0)
        arrays = {
            name: np.array(random.random(shape), dtype) for name, (dtype, shape) in inputs.items()
        }
        args, kwargs = self._arguments.as_call(self._arguments.at(sizes).map(arrays.get))
        shapes: Shapes = []
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = enter(self._function, *args, **kwargs)
        map_result(result, (np.ndarray, np.generic), lambda x: shapes.append(np.asarray(x).shape))
        return shapes


@contextmanager
def _numpy_on_symbols(tensor: Tensor) -> Iterator[None]:
    """Make NumPy's array constructors and `math.sqrt` accept symbols.

    NumPy's own dispatch reaches us only for some functions, and only if an argument is an array.
    """
    ours, symbolic = tensor.__array_namespace__(), (Symbol, Tensor)
    makers = {
        name: if_any_argument(symbolic, getattr(ours, name))(getattr(np, name))
        for name in _CONSTRUCTORS
    }
    noise = if_any_argument(symbolic, lambda *shape: ours.empty(shape))
    draws = {name: noise(getattr(np.random, name)) for name in ("rand", "randn")}
    with (
        shadowed_attributes(np, makers),
        shadowed_attributes(np.random, draws),
        replaced(math, "sqrt", if_any_argument((Symbol,), _root)),
    ):
        yield


def _root(number: IntSymbol | FloatSymbol) -> object:
    if number < 0:
        raise ValueError("math domain error")
    return number**0.5


@contextmanager
def _concrete_uses() -> Iterator[list[_ConcreteUse]]:
    """Yield a list that collects each symbol whose concrete value the code needs in the block.

    Catching the symbol's own error would not be enough. The code may catch it first, and hashing a
    symbol raises none.
    """
    uses: list[_ConcreteUse] = []

    def watch(frame: FrameType, event: str, value: object) -> None:
        method, caller = frame.f_code.co_name, frame.f_back
        if event != "call" or method not in _CONVERSIONS or caller is None:
            return
        package = package_of(caller)
        if package == "symshape" and caller.f_code is not _root.__code__:
            return
        if method == "__hash__" and package == "einops":  # Its cache does not affect the result.
            return
        subject = frame.f_locals.get("self")
        if isinstance(subject, Tensor) and method in ("__len__", "__iter__") and subject.ndim:
            subject = subject.shape[0]
        symbols = subject if isinstance(subject, ListSymbol) and method == "__hash__" else [subject]
        uses.extend(
            _ConcreteUse(str(symbol), current_site(), is_key=method == "__hash__")
            for symbol in symbols
            if isinstance(symbol, BoolSymbol | IntSymbol) and symbol.can_update
        )

    with profiled(watch):
        yield uses


def _first_split(facts: Facts, wanted: Iterable[tuple[object, Site | None]]) -> CaseSplit | None:
    """Split on the first of these formulas that depends only on the dims.

    A condition is split into true and false, and an integer into its lowest value and the rest.
    """
    for formula, site in wanted:
        if isinstance(formula, Cond | Int) and all(v.role == "dim" for v in formula.variables):
            if isinstance(formula, Cond):
                if facts.prove(formula) is None:
                    return CaseSplit(text(formula), site)
            elif math.isfinite(least := facts.bounds(formula)[0]):
                return CaseSplit(f"{text(formula)} == {least}", site)
    return None


class _TracingRunner:
    """Traces the function at small sizes. The first guard of the trace is the case split."""

    def __init__(self, library: str, new_tracer: Callable[[], Tracer]) -> None:
        self.library, self._new_tracer = library, new_tracer

    def declare_inputs(self, builder: GraphBuilder) -> None:
        self._new_tracer().declare_inputs(builder)

    def run(self, builder: GraphBuilder) -> Outcome:
        small = dict.fromkeys(dims_of(builder), 2)

        def start() -> Recording:
            recording = Recording(builder, {}, small)
            recording.invocations = []
            return recording

        recording, failure = record_once(self._new_tracer(), builder, start)
        if branches := recording.path.branches:
            return Outcome(split=CaseSplit(text(branches[0].condition), branches[0].site))

        def resolve(output: OutputRef) -> object:
            return builder.values[output.value] if isinstance(output.value, str) else output.value

        calls = [
            call._replace(values=map_result(call.values, OutputRef, resolve))
            for call in recording.invocations or ()
        ]
        return Outcome(map_result(recording.result, OutputRef, resolve), error=failure, calls=calls)

    def real_shapes(self, inputs: Mapping[str, ArraySpec], sizes: Mapping[str, int]) -> Shapes:
        tracer = with_sizes(self._new_tracer(), sizes)
        if not tracer.has_weight_data():
            raise NotImplementedError("a real run needs weights that have data")
        # Ones are valid as tokens and as masks. An index into a table with one row must be 0.
        run = tracer.run_eagerly(inputs, constant_fill(1))
        error = run.error
        if isinstance(error, IndexError | RuntimeError):
            run = tracer.run_eagerly(inputs, constant_fill(0))
            if not isinstance(run.error, IndexError | RuntimeError):
                error = run.error
        if error is not None:
            raise error
        return [spec.shape for spec in run.outputs]


def runner_for(library: str, function: Traceable, arguments: Arguments) -> Runner:
    if library == "numpy":
        return _NumPyRunner(function, arguments)
    return _TracingRunner(library, lambda: new_tracer(library, function, arguments))


def libraries_for(function: Traceable, name: str | None) -> list[str]:
    """The libraries that the code may be written for. Torch is never imported just to try it."""
    if name not in (None, "numpy", "torch", "jax"):
        raise ValueError(f'library is "numpy", "torch", "jax" or None, not {name!r}')
    named = {name} if name else array_libraries(function) & {"numpy", "torch", "jax"}
    named = named or libraries_used_by(function)
    if "torch" in named:
        return ["torch"]
    if "jax" in named:
        return ["jax"]
    if "numpy" in named or "torch" not in sys.modules:
        return ["numpy"]
    return ["numpy", "torch"]
