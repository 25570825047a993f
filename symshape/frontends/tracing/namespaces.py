"""Stand-ins for `type`, `isinstance` and `len`, which no object can answer for itself.

They are put among the globals of the traced code, where they hide the built-in ones. On all that
is not symbolic they answer as those do, so other threads see no change.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import TypeAlias

from symshape.frontends.tracing.patches import ONE_AT_A_TIME
from symshape.frontends.tracing.sites import is_installed, is_machinery

Namespace: TypeAlias = dict[str, object]


def namespaces_of(roots: Iterable[object]) -> list[Namespace]:
    """The globals of these functions and classes, and of the user's files that those refer to."""
    found = {id(namespace): namespace for root in roots for namespace in _homes(root)}
    waiting = [namespace for namespace in found.values() if _is_users(namespace)]
    while waiting:
        for value in list(waiting.pop().values()):
            for namespace in _homes(value):
                if id(namespace) not in found and _is_users(namespace):
                    found[id(namespace)] = namespace
                    waiting.append(namespace)
    return list(found.values())


def _homes(value: object) -> list[Namespace]:
    kind = type(value)  # `isinstance` would wake a lazy proxy.
    if kind is MethodType:
        return _homes(getattr(value, "__func__", None))
    if kind is FunctionType:
        homes = [value.__globals__, *_homes(vars(value).get("__wrapped__"))]  # type: ignore[attr-defined]
    elif kind is ModuleType:
        homes = [vars(value)]
    elif issubclass(kind, type):
        modules = (sys.modules.get(base.__module__) for base in value.__mro__)  # type: ignore[attr-defined]
        homes = [vars(module) for module in modules if module is not None]
    else:
        return []
    return [home for home in homes if not is_machinery(str(home.get("__name__")))]


def _is_users(namespace: Namespace) -> bool:
    return not is_installed(str(namespace.get("__file__"))) and "__builtins__" in namespace


@contextmanager
def shadowed(namespaces: Iterable[Namespace], names: Mapping[str, object]) -> Iterator[None]:
    """Inside, each namespace has these names, but for those that it defines itself."""
    with ONE_AT_A_TIME:
        added = [(space, name) for space in namespaces for name in names if name not in space]
        for namespace, name in added:
            namespace[name] = names[name]
        try:
            yield
        finally:
            for namespace, name in added:
                if namespace.get(name) is names[name]:
                    del namespace[name]


def disguising(real_classes: Mapping[type, type]) -> dict[str, object]:
    """A `type` and an `isinstance` that take each symbolic class for the real one."""

    class Asking(type):
        """Makes the stand-in for `type` callable as that is, and lets it have its instances."""

        def __call__(cls, /, *args: object, **kwargs: object) -> object:
            if cls is not Type:  # a metaclass that the code has derived meanwhile
                return super().__call__(*args, **kwargs)
            if len(args) != 1:
                return type(*args, **kwargs)
            kind = type(args[0])
            return Type if kind is type else real_classes.get(kind, kind)

        def __instancecheck__(cls, value: object) -> bool:
            return type.__instancecheck__(type if cls is Type else cls, value)

        def __subclasscheck__(cls, other: type) -> bool:
            return type.__subclasscheck__(type if cls is Type else cls, other)

    class Type(type, metaclass=Asking):
        """A class, since code also uses `type` in annotations and as a base."""

        def __class_getitem__(cls, item: object) -> object:
            return type[item]

    def is_instance(value: object, kinds: type | tuple[type, ...], /) -> bool:
        real = real_classes.get(type(value))
        return isinstance(value, kinds) if real is None else issubclass(real, kinds)

    return {"type": Type, "isinstance": is_instance}


def _length(value: Sized, /) -> object:
    is_ours = type(value).__module__.startswith("symshape.")
    shape: Sequence[object] = getattr(value, "shape", ()) if is_ours else ()
    return shape[0] if len(shape) else len(value)


# The built-in `len` must give an `int`. This gives an array's first size, even a formula.
SYMBOLIC_LEN: dict[str, Callable[[Sized], object]] = {"len": _length}
