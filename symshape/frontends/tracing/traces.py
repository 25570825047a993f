"""`trace`, and the `Trace` that it returns."""

from __future__ import annotations

import operator
import threading
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Literal

from attrs import frozen

from symshape.algebra import Expr, ShapeError, eq, text
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import Opaque
from symshape.engine.messages import suggestions
from symshape.frontends.tracing.branching.all_sizes import record_all_paths
from symshape.frontends.tracing.examples import allows, by_name, nearest
from symshape.frontends.tracing.introspection.sites import Site
from symshape.frontends.tracing.libraries import library_to_trace, new_tracer
from symshape.frontends.tracing.recording import OutputRef, Recording
from symshape.frontends.tracing.structures import (
    Arguments,
    Inputs,
    Traceable,
    make_printable,
    map_result,
    name_of,
)
from symshape.frontends.tracing.summary import TraceSummary, summarise
from symshape.frontends.tracing.tracer import Tracer, record_path
from symshape.frontends.tracing.verifying import verify
from symshape.pickling import unpicklable
from symshape.symbols.tensor import Tensor

# Each trace holds a whole graph, and code that fixes a size needs one trace per size.
MAX_CACHED_TRACES = 16


def trace(
    module: Traceable,
    inputs: Inputs,
    example: Mapping[str, int] | None = None,
    options: Mapping[str, object] | None = None,
    *,
    all_sizes: bool = False,
    grad: bool = False,
    library: Literal["torch", "jax"] | None = None,
) -> Trace:
    """Run a model or function of torch or JAX on symbolic sizes. Its weights are never read.

    `inputs` has a shape such as `"int64[batch, seq]"` for each tensor: a dict for keyword
    arguments or a tuple for positional ones, nested as the module expects. `options` are keyword
    arguments that are passed as they are. The sizes in `example` decide the branches that the
    prover cannot; any that are left out are chosen so that the module runs. `library` is
    needed only if neither the arguments nor the names that the code uses tell which it is.

    With `all_sizes`, both sides of those branches are followed, and merged into one trace.
    With `grad`, torch code runs with gradients on and may call `backward()`, which is traced too.
    """
    arguments = Arguments.read(module, inputs, options)
    tracer = new_tracer(library_to_trace(module, arguments, library), module, arguments, grad)
    return trace_with(tracer, example or {}, all_sizes)


def trace_with(tracer: Tracer, example: Mapping[str, int], all_sizes: bool = False) -> Trace:
    """Trace the code of any library."""
    first = record_path(tracer, _sizes(example), {})
    return Trace(tracer, record_all_paths(tracer, first) if all_sizes else first, _Cache(), first)


def _sizes(given: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(given, Mapping):
        raise TypeError(f'an example is sizes by name, such as {{"batch": 2}}, not {given!r}')
    for name, size in given.items():
        if isinstance(size, bool) or not hasattr(size, "__index__"):
            raise TypeError(f"the size of {name} must be an integer, not {size!r}")
        if size < 0:
            raise ShapeError(f"{name} = {size}, but a size cannot be negative")
    return {name: operator.index(size) for name, size in given.items()}


@frozen
class ModuleCall:
    """One call of a submodule, with the tensors that it returned. The root module is named "".

    The call happens where its `condition` holds, which is a Python expression over the dims' names.
    """

    name: str
    outputs: tuple[Tensor, ...]
    condition: str = "True"


@frozen(repr=False)
class Guard:
    """A condition under which the code took the traced path, and the line that tested it.

    The condition is a Python expression over the dims' names.
    """

    condition: str
    file: str
    line: int

    def __repr__(self) -> str:
        return f"{self.condition}, at {Site(self.file, self.line)}"


class _Cache:
    """The traces that `at` has made for one module, most recently used first."""

    def __init__(self) -> None:
        self.traces: deque[Trace] = deque(maxlen=MAX_CACHED_TRACES)
        self.lock = threading.RLock()


@unpicklable
class Trace:
    """The shapes of a module for all sizes that meet its constraints and this trace's `guards`."""

    def __init__(
        self, tracer: Tracer, recording: Recording, cache: _Cache, first: Recording
    ) -> None:
        """`first` is the example's own path, which is all of `recording` unless that is a merge."""
        self._tracer, self._recording, self._cache = tracer, recording, cache
        # The facts are copied, since the user may add more to the engine later.
        self._facts, self._example = recording.builder.facts.copy(), recording.path.example()
        self._first = first
        self._first_facts = self._facts if first is recording else first.builder.facts

    @property
    def engine(self) -> SymbolEngine:
        """The graph of operators, for constraints, `why`, `compile`, FLOPs and memory plans."""
        return self._recording.builder.engine

    @property
    def example(self) -> dict[str, int]:
        """The sizes that decided the guards."""
        return by_name(self._example)

    @cached_property
    def calls(self) -> list[ModuleCall]:
        """Each call of a submodule, in the order in which they returned."""
        tensors = self.engine.tensors
        return [
            ModuleCall(
                call.name, tuple(tensors[name] for name in call.outputs), text(call.condition)
            )
            for call in self._recording.calls
        ]

    @cached_property
    def outputs(self) -> Any:
        """What the module returned, with the engine's tensors and symbols in place of its own."""

        def handle(output: OutputRef) -> object:
            value = output.value
            if isinstance(value, str):
                return self.engine.tensors[value]
            if isinstance(value, Opaque):  # a float that depends on the data
                return None
            return self.engine.parse(text(value)) if isinstance(value, Expr) else value

        return map_result(self._recording.result, OutputRef, handle, self._keep_printable)

    def _keep_printable(self, record: object) -> None:
        """Replace an object's `__repr__` if it fails on symbolic tensors, or computes with them."""
        builder = self._recording.builder
        nodes = builder.step_count
        try:
            with builder:  # On an error, this undoes any nodes that printing has added.
                repr(record), str(record)
                if builder.step_count != nodes:
                    raise ShapeError("printing changes the graph")
        except Exception:
            make_printable(record)

    @cached_property
    def guards(self) -> list[Guard]:
        """The branches that the example decided. For sizes that break one, use `at`."""
        branches = self._recording.path.branches
        return [
            Guard(text(branch.condition), branch.site.file, branch.site.line) for branch in branches
        ]

    def at(self, /, **dims: int) -> Trace:
        """A trace that holds at these sizes: this one, one from the cache, or a new one.

        Raises ShapeError, or the module's own error, if the module cannot run there.
        """
        sizes, cache = _sizes(dims), self._cache
        if self._holds_at(sizes):
            return self
        with cache.lock:
            if self not in cache.traces:
                cache.traces.appendleft(self)
            found = next((other for other in cache.traces if other._holds_at(sizes)), None)
            if found is None:
                recording = record_path(self._tracer, sizes, self.example)
                found = Trace(self._tracer, recording, cache, recording)
            else:
                cache.traces.remove(found)
            cache.traces.appendleft(found)
            return found

    def _holds_at(self, sizes: Mapping[str, int]) -> bool:
        dims = self._recording.path.dims
        for name in sizes.keys() - dims.keys():
            raise ShapeError(f"no dim is named {name!r}{suggestions(name, dims)}")
        point = self._example | {dims[name]: size for name, size in sizes.items()}
        if len(sizes) == len(dims):
            return allows(self._facts.stated(), point)
        pins = [eq(dims[name], size) for name, size in sizes.items()]
        return nearest(self._facts, point, pins) is not None

    def verify(self, count: int = 4) -> list[dict[str, int]]:
        """Run the real module at up to `count` legal sizes, and return those sizes.

        Raises ShapeError if any submodule's outputs differ from this trace in shape or dtype. Sizes
        for which no valid data can be generated are skipped. It also raises if all sizes are
        skipped.
        """
        return verify(self._tracer, self._recording, self._facts, count)

    def dynamic_shapes(self) -> dict[str, Any] | tuple[Any, ...]:
        """The `dynamic_shapes=` for `torch.export.export`, laid out as the inputs and options.

        For JAX, the keyword arguments of `jax.export.symbolic_args_specs`.
        """
        return self._tracer.dynamic_shapes(self._first, self._first_facts)

    def summary(
        self, depth: int = 3, sizes: Mapping[str, int] | None = None, **dims: int
    ) -> TraceSummary:
        """A table of the submodules down to this depth, to print or to show in a notebook.

        Dims that are given, as in `summary(batch=4)`, are shown as numbers. A dim that is named
        `depth` or `sizes` goes into `sizes`.
        """
        given = _sizes({**(sizes or {}), **dims})
        if dims and "depth" in self._recording.path.dims and "depth" not in given:
            raise TypeError('this trace has a dim named "depth", so pass sizes={"depth": ...}')
        there, title = self.at(**given), name_of(self._tracer.function)
        return summarise(title, there._recording, there._first, depth, given)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        dims, count = (
            ", ".join(self._recording.path.dims) or "no dims",
            len(self._recording.path.branches),
        )
        guards = f"{count} guard" if count == 1 else f"{count} guards"
        return f"<Trace of {name_of(self._tracer.function)} over {dims}, with {guards}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
