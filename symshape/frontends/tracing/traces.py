"""`trace`, and the `Trace` that it gives."""

from __future__ import annotations

import operator
import threading
from collections import deque
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from attrs import frozen

from symshape.algebra import Expr, ShapeError, eq, text
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import Opaque
from symshape.engine.messages import suggestions
from symshape.frontends.tracing.examples import allows, by_name, nearest
from symshape.frontends.tracing.sites import Site
from symshape.frontends.tracing.structures import (
    Arguments,
    Inputs,
    Traced,
    make_printable,
    map_result,
    name_of,
)
from symshape.pickling import unpicklable
from symshape.symbols.tensor import Tensor

if TYPE_CHECKING:
    from symshape.frontends.tracing.running.run import Run
    from symshape.frontends.tracing.running.subject import Subject
    from symshape.frontends.tracing.summary import Summary

MAX_CACHED_TRACES = 16  # each holds a whole graph, and a size that is fixed makes one per size


def trace(
    module: Traced,
    inputs: Inputs,
    example: Mapping[str, int] | None = None,
    options: Mapping[str, object] | None = None,
) -> Trace:
    """Run a torch module or function on symbolic sizes. Its weights are never read.

    `inputs` has a shape such as `"int64[batch, seq]"` for each tensor: a dict for keyword
    arguments or a tuple for positional ones, nested as the module expects. `options` are keyword
    arguments that are passed as they are. The sizes in `example` decide the branches that the
    prover cannot; any that are left out are chosen so that the module runs.
    """
    from symshape.frontends.tracing.running.subject import Subject

    subject = Subject.of(module, Arguments.read(module, inputs, options))
    return Trace(subject, subject.run(_sizes(example or {}), {}), _Cache())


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
    """One call of a submodule, with the tensors that it gave. The module's own name is ""."""

    name: str
    outputs: tuple[Tensor, ...]


@frozen(repr=False)
class Guard:
    """A condition under which the code took the traced path, and the line that asked.

    The condition is a Python expression over the dims' names.
    """

    condition: str
    file: str
    line: int

    def __repr__(self) -> str:
        return f"{self.condition}, at {Site(self.file, self.line)}"


class _Cache:
    """The traces that `at` has made for one module, the last used first."""

    def __init__(self) -> None:
        self.traces: deque[Trace] = deque(maxlen=MAX_CACHED_TRACES)
        self.lock = threading.RLock()


@unpicklable
class Trace:
    """The shapes of a module for all sizes that meet its constraints and this trace's `guards`."""

    def __init__(self, subject: Subject, run: Run, cache: _Cache) -> None:
        self._subject, self._run, self._cache = subject, run, cache
        # As they are now: the user may go on to state facts of their own in the engine.
        self._facts, self._example = run.path.builder.facts.copy(), run.path.example

    @property
    def engine(self) -> SymbolEngine:
        """The graph of operators, for constraints, `why`, `compile`, FLOPs and memory plans."""
        return self._run.path.builder.engine

    @property
    def example(self) -> dict[str, int]:
        """The sizes that decided the guards."""
        return by_name(self._example)

    @cached_property
    def calls(self) -> list[ModuleCall]:
        """Each call of a submodule, in the order in which they returned."""
        tensors = self.engine.tensors
        return [
            ModuleCall(visit.name, tuple(tensors[name] for name in visit.outputs))
            for visit in self._run.visits
        ]

    @cached_property
    def outputs(self) -> Any:
        """What the module returned, with the engine's tensors and symbols in place of torch's."""
        from symshape.frontends.tracing.running.run import Output

        def handle(output: Output) -> object:
            value = output.value
            if isinstance(value, str):
                return self.engine.tensors[value]
            if isinstance(value, Opaque):  # a float that the data decide
                return None
            return self.engine.parse(text(value)) if isinstance(value, Expr) else value

        return map_result(self._run.result, Output, handle, self._keep_printable)

    def _keep_printable(self, record: object) -> None:
        """An object's own way to print may call torch's methods, or compute, on what it holds."""
        builder = self._run.path.builder
        nodes = builder.step_count
        try:
            with builder:  # An error takes back any operations that printing has added.
                repr(record), str(record)
                if builder.step_count != nodes:
                    raise ShapeError("printing changes the graph")
        except Exception:
            make_printable(record)

    @cached_property
    def guards(self) -> list[Guard]:
        """The branches that the example decided. Outside them, `at` gives another trace."""
        forks = self._run.path.forks
        return [Guard(text(fork.condition), fork.site.file, fork.site.line) for fork in forks]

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
                found = Trace(self._subject, self._subject.run(sizes, self.example), cache)
            else:
                cache.traces.remove(found)
            cache.traces.appendleft(found)
            return found

    def _holds_at(self, sizes: Mapping[str, int]) -> bool:
        dims = self._run.path.dims
        for name in sizes.keys() - dims.keys():
            raise ShapeError(f"no dim is named {name!r}{suggestions(name, dims)}")
        point = self._example | {dims[name]: size for name, size in sizes.items()}
        if len(sizes) == len(dims):
            return allows(self._facts.stated(), point)
        pins = [eq(dims[name], size) for name, size in sizes.items()]
        return nearest(self._facts, point, pins) is not None

    def verify(self, count: int = 4) -> list[dict[str, int]]:
        """Run the real module at up to `count` legal sizes, and give those sizes.

        Raises ShapeError if any submodule's outputs differ from this trace in shape or dtype.
        Sizes for which no suitable data can be made up are passed over, and it raises if all are.
        """
        from symshape.frontends.tracing.verifying import verify

        return verify(self._subject, self._run, self._facts, count)

    def dynamic_shapes(self) -> dict[str, Any] | tuple[Any, ...]:
        """The `dynamic_shapes=` for `torch.export.export`, laid out as the inputs and options."""
        from symshape.frontends.tracing.exporting import dynamic_shapes

        return dynamic_shapes(self._subject, self._run, self._facts)

    def summary(self, depth: int = 3) -> Summary:
        """A table of the submodules down to this depth, to print or to show in a notebook."""
        from symshape.frontends.tracing.summary import summarise

        return summarise(name_of(self._subject.function), self._run, depth)

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        dims, count = ", ".join(self._run.path.dims) or "no dims", len(self._run.path.forks)
        guards = f"{count} guard" if count == 1 else f"{count} guards"
        return f"<Trace of {name_of(self._subject.function)} over {dims}, with {guards}>"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
