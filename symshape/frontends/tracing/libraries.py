"""Running a function once for `check_shapes`, on NumPy's symbolic arrays or on torch's."""

from __future__ import annotations

import math
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Protocol

import numpy as np
from attrs import frozen

from symshape.algebra import Cond, Int, UndecidedError, parse, text
from symshape.engine.builder import GraphBuilder
from symshape.engine.handles.tensor import Tensor
from symshape.frontends.tracing.annotations import array_libraries
from symshape.frontends.tracing.examples import dims_of
from symshape.frontends.tracing.patches import given_any, replaced
from symshape.frontends.tracing.sites import Site, enter, site_of
from symshape.frontends.tracing.structures import Arguments, Traced, map_result, referred_to
from symshape.symbols import BoolSymbol, IntSymbol, Symbol

_FROM_SIZES = ("zeros", "ones", "empty", "full", "eye", "identity", "tri", "arange", "linspace")


@frozen
class Branch:
    """A condition on the dims, as text, that the code asked about and the facts leave open."""

    condition: str
    site: Site | None


@frozen
class Outcome:
    """How a run ended: with types in place of its tensors, at a branch, or in an error."""

    result: object = None
    branch: Branch | None = None
    error: Exception | None = None

    @property
    def site(self) -> Site | None:
        return None if self.error is None else site_of(self.error)


class Library(Protocol):
    """An array library whose code can run on symbolic sizes."""

    def declare(self, builder: GraphBuilder, arguments: Arguments) -> None: ...
    def run(self, function: Traced, arguments: Arguments, builder: GraphBuilder) -> Outcome: ...


class _NumPy:
    """The engine's own tensors behave as NumPy's arrays."""

    def declare(self, builder: GraphBuilder, arguments: Arguments) -> None:
        arguments.map(lambda name, x: builder.input(name, x) if isinstance(x, str) else None)

    def run(self, function: Traced, arguments: Arguments, builder: GraphBuilder) -> Outcome:
        tensors = builder.engine.tensors
        inputs = arguments.map(lambda name, x: tensors[name] if isinstance(x, str) else x)
        args, kwargs = arguments.arranged(inputs)
        try:
            with _taking_symbols(next(iter(tensors.values()))):
                result = enter(function, *args, **kwargs)
        except Exception as error:
            branch = _split(builder, [*builder.awaited, *_asked(error, builder)], site_of(error))
            return Outcome(branch=branch, error=error)
        result = map_result(result, Tensor, lambda tensor: builder.values[tensor.name])
        return Outcome(result, _split(builder, builder.awaited, None))


@contextmanager
def _taking_symbols(tensor: Tensor) -> Iterator[None]:
    """NumPy hands us a call only if it has an array. Inside, a symbolic size is enough."""
    namespace = tensor.__array_namespace__()
    with ExitStack() as stack:
        for name in _FROM_SIZES:
            stack.enter_context(replaced(np, name, given_any((Symbol,), getattr(namespace, name))))
        stack.enter_context(replaced(math, "sqrt", given_any((Symbol,), lambda x: x**0.5)))
        yield


def _asked(error: Exception, builder: GraphBuilder) -> list[object]:
    """The formula that Python wanted a value of, if any: that of the symbol whose method raised."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    symbol = frame.f_locals.get("self")
    if isinstance(error, UndecidedError) and isinstance(symbol, BoolSymbol | IntSymbol):
        return [parse(str(symbol), builder.variables.__getitem__)]
    return []


def _split(builder: GraphBuilder, wanted: Iterable[object], site: Site | None) -> Branch | None:
    """A branch that tells more of the first formula that the dims decide."""
    for formula in wanted:
        if isinstance(formula, Cond | Int) and all(v.role == "dim" for v in formula.variables):
            if isinstance(formula, Cond):
                return Branch(text(formula), site)
            if math.isfinite(least := builder.facts.bounds(formula)[0]):
                return Branch(f"{text(formula)} == {least}", site)
    return None


class _Torch:
    """A trace at small sizes, whose first guard is the branch."""

    def __init__(self) -> None:
        self._hashing: set[Site] = set()

    def declare(self, builder: GraphBuilder, arguments: Arguments) -> None:
        from symshape.frontends.tracing.running.run import declare

        declare(builder, arguments)

    def run(self, function: Traced, arguments: Arguments, builder: GraphBuilder) -> Outcome:
        from symshape.frontends.tracing.running.run import Output, Run

        run, failure = Run(builder, {}, dict.fromkeys(dims_of(builder), 2)), None
        try:
            run.through(function, arguments, self._hashing)
        except Exception as error:
            failure = error
        if forks := run.path.forks:
            return Outcome(branch=Branch(text(forks[0].condition), forks[0].site))
        result = map_result(
            run.result, Output, lambda out: builder.values.get(out.value, out.value)
        )
        return Outcome(result, error=failure)


def libraries_for(function: Traced, name: str | None) -> list[Library]:
    """Those that the code may be written for. NumPy's code never makes us import torch."""
    if name not in (None, "numpy", "torch"):
        raise ValueError(f'library is "numpy", "torch" or None, not {name!r}')
    named = {name} if name else array_libraries(function) & {"numpy", "torch"}
    named = named or {p for value in referred_to(function).values() for p in _packages(value)}
    if "torch" in named:
        return [_Torch()]
    if "numpy" in named or "torch" not in sys.modules:
        return [_NumPy()]
    return [_NumPy(), _Torch()]


def _packages(value: object) -> set[str]:
    """Where a module, a function or an object's classes come from."""
    if isinstance(value, ModuleType):
        homes = [value.__name__]
    else:
        homes = [str(getattr(kind, "__module__", "")) for kind in (value, *type(value).__mro__)]
    return {home.partition(".")[0] for home in homes}
