"""Running a function once for `check_shapes`, on NumPy's symbolic arrays or on torch's."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from types import FrameType, ModuleType
from typing import Protocol, TypeAlias

import numpy as np
from attrs import frozen

from symshape.algebra import Cond, Facts, Int, UndecidedError, parse, text
from symshape.api.builder import GraphBuilder
from symshape.frontends.tracing.annotations import array_libraries
from symshape.frontends.tracing.examples import dims_of, is_near_limit
from symshape.frontends.tracing.namespaces import disguising, namespaces_of, shadowed
from symshape.frontends.tracing.patches import given_any, offered, replaced
from symshape.frontends.tracing.sites import (
    Site,
    current_site,
    enter,
    package_of,
    profiled,
    site_of,
)
from symshape.frontends.tracing.structures import (
    Arguments,
    Traced,
    code_of,
    map_result,
    referred_to,
)
from symshape.symbols import BoolSymbol, FloatSymbol, IntSymbol, ListSymbol, Symbol
from symshape.symbols.tensor import Tensor

Shapes: TypeAlias = list[tuple[int | None, ...]]
Arrays: TypeAlias = Mapping[str, tuple[str, tuple[int, ...]]]  # a dtype and a shape, by name

_MAKERS = (
    "zeros", "ones", "empty", "full", "eye", "identity", "tri", "arange", "linspace",
    "array", "asarray", "asanyarray", "ascontiguousarray",
)  # fmt: skip
_WANTING_A_VALUE = frozenset(
    {"__bool__", "__int__", "__index__", "__float__", "__hash__", "__len__", "__iter__"}
)
_DISGUISES = disguising(
    {IntSymbol: int, FloatSymbol: float, BoolSymbol: bool, ListSymbol: tuple, Tensor: np.ndarray}
)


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


@frozen
class _Question:
    """A formula whose value NumPy code wanted, or that it used as a key."""

    text: str
    site: Site
    is_key: bool


class Library(Protocol):
    """An array library whose code can run on symbolic sizes, and on real arrays."""

    name: str

    def declare(self, builder: GraphBuilder, arguments: Arguments) -> None: ...
    def run(self, function: Traced, arguments: Arguments, builder: GraphBuilder) -> Outcome: ...
    def real_shapes(self, function: Traced, arguments: Arguments, inputs: Arrays) -> Shapes: ...


class _NumPy:
    """The engine's own tensors behave as NumPy's arrays."""

    name = "NumPy"

    def declare(self, builder: GraphBuilder, arguments: Arguments) -> None:
        arguments.map(lambda name, x: builder.input(name, x) if isinstance(x, str) else None)

    def run(self, function: Traced, arguments: Arguments, builder: GraphBuilder) -> Outcome:
        tensors = builder.engine.tensors
        if not tensors:
            raise TypeError('no input is a shape, such as "float32[batch, 8]"')
        inputs = arguments.map(lambda name, x: tensors[name] if isinstance(x, str) else x)
        args, kwargs = arguments.arranged(inputs)
        before, result, error = builder.facts.copy(), None, None
        with (
            _taking_symbols(next(iter(tensors.values()))),
            shadowed(namespaces_of(code_of(function)), _DISGUISES),
            _questions() as questions,
        ):
            try:
                result = enter(function, *args, **kwargs)
            except Exception as raised:
                error = raised
        for question in filter(lambda question: question.is_key, questions):
            raise UndecidedError(
                f"cannot follow the size {question.text} as a key\n  at {question.site.quoted()}"
            )
        asked = [(parse(q.text, builder.variables.__getitem__), q.site) for q in questions]
        limits = [r.condition for r in builder.requirements.values() if is_near_limit(r)]
        branch = _split(before, [*asked, *((f, None) for f in (*builder.awaited, *limits))])
        result = map_result(result, Tensor, lambda tensor: builder.values[tensor.name])
        return Outcome(result, branch, error)

    def real_shapes(self, function: Traced, arguments: Arguments, inputs: Arrays) -> Shapes:
        random = np.random.default_rng(0)
        arrays = {
            name: np.array(random.random(shape), dtype) for name, (dtype, shape) in inputs.items()
        }
        args, kwargs = arguments.arranged(arguments.map(lambda name, x: arrays.get(name, x)))
        shapes: Shapes = []
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            result = enter(function, *args, **kwargs)
        map_result(result, (np.ndarray, np.generic), lambda x: shapes.append(np.asarray(x).shape))
        return shapes


@contextmanager
def _taking_symbols(tensor: Tensor) -> Iterator[None]:
    """NumPy hands us only some calls, and only those with an array. Inside, these come too."""
    ours, symbolic = tensor.__array_namespace__(), (Symbol, Tensor)
    makers = {name: given_any(symbolic, getattr(ours, name))(getattr(np, name)) for name in _MAKERS}
    noise = given_any(symbolic, lambda *shape: ours.empty(shape))
    draws = {name: noise(getattr(np.random, name)) for name in ("rand", "randn")}
    with (
        offered(np, makers),
        offered(np.random, draws),
        replaced(math, "sqrt", given_any((Symbol,), _root)),
    ):
        yield


def _root(number: IntSymbol | FloatSymbol) -> object:
    if number < 0:
        raise ValueError("math domain error")
    return number**0.5


@contextmanager
def _questions() -> Iterator[list[_Question]]:
    """Gives a list, which gets each symbol whose value the code wants inside the block.

    Waiting for the error would not do: the code may catch it, and using a key raises none.
    """
    questions: list[_Question] = []

    def watch(frame: FrameType, event: str, value: object) -> None:
        method, asker = frame.f_code.co_name, frame.f_back
        if event != "call" or method not in _WANTING_A_VALUE or asker is None:
            return
        package = package_of(asker)
        if package == "symshape" and asker.f_code is not _root.__code__:
            return
        if method == "__hash__" and package == "einops":  # Its cache changes no result.
            return
        subject = frame.f_locals.get("self")
        if isinstance(subject, Tensor) and method in ("__len__", "__iter__") and subject.ndim:
            subject = subject.shape[0]
        symbols = subject if isinstance(subject, ListSymbol) and method == "__hash__" else [subject]
        questions.extend(
            _Question(str(symbol), current_site(), is_key=method == "__hash__")
            for symbol in symbols
            if isinstance(symbol, BoolSymbol | IntSymbol) and symbol.can_update
        )

    with profiled(watch):
        yield questions


def _split(facts: Facts, wanted: Iterable[tuple[object, Site | None]]) -> Branch | None:
    """A branch that tells more of the first formula that the dims decide."""
    for formula, site in wanted:
        if isinstance(formula, Cond | Int) and all(v.role == "dim" for v in formula.variables):
            if isinstance(formula, Cond):
                if facts.prove(formula) is None:
                    return Branch(text(formula), site)
            elif math.isfinite(least := facts.bounds(formula)[0]):
                return Branch(f"{text(formula)} == {least}", site)
    return None


class _Torch:
    """A trace at small sizes, whose first guard is the branch."""

    name = "torch"

    def declare(self, builder: GraphBuilder, arguments: Arguments) -> None:
        from symshape.frontends.tracing.running.run import declare

        declare(builder, arguments)

    def run(self, function: Traced, arguments: Arguments, builder: GraphBuilder) -> Outcome:
        from symshape.frontends.tracing.running.run import Output, Run

        run, failure = Run(builder, {}, dict.fromkeys(dims_of(builder), 2)), None
        try:
            run.through(function, arguments, hashing=())
        except Exception as error:
            failure = error
        if forks := run.path.forks:
            return Outcome(branch=Branch(text(forks[0].condition), forks[0].site))
        result = map_result(
            run.result, Output, lambda out: builder.values.get(out.value, out.value)
        )
        return Outcome(result, error=failure)

    def real_shapes(self, function: Traced, arguments: Arguments, inputs: Arrays) -> Shapes:
        from symshape.frontends.tracing.running.modules import Modules
        from symshape.frontends.tracing.running.subject import Subject
        from symshape.frontends.tracing.verifying import really

        if any(weight.is_meta for weight in Modules(function).weights):
            raise NotImplementedError("weights on `meta` allow no real run")
        *_, (_, outputs) = really(Subject.of(function, arguments), inputs)
        return [shape for _, shape in outputs]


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
