"""Tells which array library some code is written for, and makes that library's tracer."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from types import FunctionType, ModuleType

from symshape.frontends.tracing.structures import Arguments, Traceable, body_of, referred_to
from symshape.frontends.tracing.tracer import Tracer

_LIBRARIES = {"numpy": "numpy", "torch": "torch", "jax": "jax", "jaxlib": "jax", "flax": "jax"}


def new_tracer(
    library: str, function: Traceable, arguments: Arguments, grad: bool = False
) -> Tracer:
    """The tracer for "torch" or "jax". The library is first imported here."""
    if library == "jax":
        if grad:
            raise ValueError("grad=True is for torch; in JAX, trace a function that calls jax.grad")
        from symshape.frontends.tracing.jax.tracer import JaxTracer

        return JaxTracer(function, arguments)
    from symshape.frontends.tracing.torch.tracer import TorchTracer

    return TorchTracer(function, arguments, grad)


def library_to_trace(function: Traceable, arguments: Arguments, name: str | None) -> str:
    """The library of the arguments or the code, or else of its file. The default is torch."""
    if name not in (None, "torch", "jax"):
        raise ValueError(f'library is "torch", "jax" or None, not {name!r}')
    if name is not None:
        return name
    evidence = _evidence(function, arguments)
    return next((one for found in evidence for one in ("torch", "jax") if one in found), "torch")


def _evidence(function: Traceable, arguments: Arguments) -> Iterator[set[str]]:
    """The libraries that each source suggests, starting with the most reliable one."""
    yield libraries_used_by(function)
    body = body_of(function)
    hints = getattr(body, "__annotations__", {}).values()
    yield libraries_of([*arguments.leaves(), *(getattr(x, "array_type", x) for x in hints)])
    yield libraries_of(getattr(body, "__globals__", {}).values())


def libraries_used_by(function: Traceable) -> set[str]:
    """The libraries of the values that a function refers to, and JAX if that has wrapped it."""
    found = libraries_of(referred_to(function).values())
    while isinstance(function, partial):
        function = function.func
    # A function such as `jax.grad(f)` has the name and the module of `f`.
    if isinstance(function, FunctionType):
        found |= {"jax"} & _in_packages([function.__globals__.get("__name__")])
    return found


def libraries_of(values: Iterable[object]) -> set[str]:
    """The libraries that define these modules, functions and classes, or these objects' classes."""
    modules: list[object] = []
    for value in list(values):
        if issubclass(type(value), ModuleType):
            modules.append(vars(value).get("__name__"))
        elif callable(value):
            modules.append(getattr(value, "__module__", None))
        modules += [kind.__module__ for kind in type(value).__mro__]
    return _in_packages(modules)


def _in_packages(modules: Iterable[object]) -> set[str]:
    packages = {str(module).partition(".")[0] for module in modules}
    return {library for package, library in _LIBRARIES.items() if package in packages}
