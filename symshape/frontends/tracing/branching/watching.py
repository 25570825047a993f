"""`Watch`: tells whether a statement has changed any object that existed before it."""

from __future__ import annotations

import contextvars
import gc
import pickle
import random
import sys
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, ModuleType

import numpy as np

from symshape.frontends.tracing.introspection.sites import (
    is_installed,
    is_library_code,
    is_standard,
    is_traced_code,
    is_users,
)

_MAX_OBJECTS = 100_000  # that one statement can reach
_MAX_BYTES = 1 << 24  # of one NumPy array, which is copied and compared
_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, range, CodeType})
_COMPILED_CLASS = 1 << 8  # This flag of a class says that it is immutable, as those in C are.

# These standard modules change only their arguments, their caches and what is shown to people.
# Their objects hide nothing from the garbage collector that the code could change.
_STATELESS = frozenset({
    "abc", "bisect", "builtins", "cmath", "collections", "contextlib", "contextvars", "copy",
    "copyreg", "dataclasses", "datetime", "enum", "fractions", "frozen_importlib", "functools",
    "heapq", "importlib", "inspect", "itertools", "logging", "math", "numbers", "operator", "re",
    "string", "thread", "threading", "time", "types", "typing", "warnings", "weakref", "weakrefset",
})  # fmt: skip


class Watch:
    """Remembers the parts of each object that the roots lead to.

    Following every name in an installed package would reach too much. So the globals that one of
    its functions names are added only when that function is called, between `start` and `stop`.
    """

    def __init__(self, roots: list[object], frame: FrameType) -> None:
        """`frame` is that of the statement."""
        self._objects: dict[int, tuple[object, list[object]]] = {}
        self._globals: list[tuple[Mapping[str, object], Sequence[str], list[object]]] = []
        self._codes: dict[int, bool] = {}  # by the `id` of a function's code: is it watched?
        self._is_complete = True  # False if a change could go unseen
        self._is_started = False
        self._context = _context()
        self._add(roots)
        self._add_globals(frame)

    def start(self) -> None:
        self._previous, self._is_started = sys.gettrace(), True
        # A statement inside another one reports its calls to both.
        self._outer = getattr(self._previous, "__self__", None)
        sys.settrace(self._on_call)

    def stop(self) -> None:
        if self._is_started:
            self._is_started = False
            self._is_complete &= sys.gettrace() == self._on_call  # A debugger may have taken over.
            sys.settrace(self._previous)

    def knows(self, value: object) -> bool:
        return id(value) in self._objects

    def is_unchanged(self) -> bool:
        return (
            self._is_complete
            and _are_same(self._context, _context())
            and all(_are_same(parts, _parts(owner)) for owner, parts in self._objects.values())
            and all(_are_same(old, [*map(space.get, names)]) for space, names, old in self._globals)
        )

    def _on_call(self, frame: FrameType, event: str, argument: object) -> None:
        if id(frame.f_code) not in self._codes:
            self._add_globals(frame)
            if isinstance(self._outer, Watch):
                self._outer._on_call(frame, event, argument)

    def _add_globals(self, frame: FrameType) -> None:
        """Watch the globals that a function names, and those of the modules that it names."""
        code, module = frame.f_code, str(frame.f_globals.get("__name__"))
        is_watched = _has_state(module) or is_traced_code(module)
        if _has_state(module) and not (frame.f_back and self._codes.get(id(frame.f_back.f_code))):
            return  # Torch or the tracer has called it, for a purpose of its own.
        self._codes[id(code)] = is_watched
        if not is_watched:
            return
        self._is_complete &= "open" not in code.co_names  # A file cannot be watched.
        # A string may name an attribute too, as in a call of `setattr`.
        names = [*code.co_names, *(x for x in code.co_consts if type(x) is str)]
        spaces = [frame.f_globals]
        for space in spaces:
            values = [*map(space.get, names)]
            self._globals.append((space, names, values))
            owner = str(space.get("__name__"))
            if _has_state(owner) or not is_library_code(owner):
                self._add([*values])
                named = [vars(value) for value in values if type(value) is ModuleType]
                spaces += [other for other in named if all(other is not seen for seen in spaces)]

    def _add(self, pending: list[object]) -> None:
        while pending and self._is_complete:
            owner = pending.pop()
            if type(owner) not in _IMMUTABLE and id(owner) not in self._objects:
                if _hides_changes(owner) or len(self._objects) > _MAX_OBJECTS:
                    self._is_complete = False
                    return
                self._objects[id(owner)] = owner, (parts := _parts(owner))
                pending += parts


def _context() -> list[object]:
    """The values of the context variables, in which NumPy and others keep their settings."""
    variables = sorted(contextvars.copy_context().items(), key=lambda item: id(item[0]))
    return [value for _, value in variables]


def _has_state(module: str) -> bool:
    """Whether it is a module of NumPy or of the standard library that may keep some state."""
    package = module.partition(".")[0]
    return package == "numpy" or (is_standard(package) and package.lstrip("_") not in _STATELESS)


def _hides_changes(owner: object) -> bool:
    """Whether using an object may change something that its `_parts` do not show."""
    kind = type(owner)
    if hasattr(kind, "__next__"):
        return True
    if issubclass(kind, np.ndarray) and isinstance(owner, np.ndarray):
        return owner.nbytes > _MAX_BYTES
    if type(owner) is BuiltinFunctionType:
        modules = [owner.__self__.__name__] if type(owner.__self__) is ModuleType else []
    elif issubclass(kind, random.Random):
        modules = []
    else:
        modules = [base.__module__ for base in kind.__mro__ if base.__flags__ & _COMPILED_CLASS]
    return any(is_standard(module) and _has_state(module) for module in modules)


def _parts(owner: object) -> list[object]:
    """What an object refers to. The globals and the methods of installed code are left out."""
    kind = type(owner)
    if type(owner) is FunctionType:
        names = owner.__code__.co_names if is_users(owner.__code__) else ()
        return [*(owner.__closure__ or ()), owner.__defaults__, *map(owner.__globals__.get, names)]
    if issubclass(kind, type | ModuleType):
        return _members(owner)
    if str(kind.__module__).partition(".")[0] in ("symshape", "logging"):
        return []
    if issubclass(kind, np.ndarray) and isinstance(owner, np.ndarray):
        items = [*owner.flat] if owner.dtype == object else [owner.tobytes()]
        return [*owner.shape, *items]
    if issubclass(kind, bytearray | memoryview) and isinstance(owner, bytearray | memoryview):
        return [bytes(owner)]
    if issubclass(kind, random.Random) and isinstance(owner, random.Random):
        return [str(random.Random.getstate(owner)), *gc.get_referents(owner)]
    if type(owner) is contextvars.ContextVar:
        return [owner.get(None)]
    if str(kind.__module__).startswith("numpy.random"):
        return [pickle.dumps(owner)]
    return gc.get_referents(owner)


def _members(owner: object) -> list[object]:
    """The members of the user's own module or class, or the data of an installed class."""
    is_module = issubclass(type(owner), ModuleType)
    module = owner if is_module else sys.modules.get(owner.__module__)
    about = vars(module) if module else {}
    name, file = about.get("__name__", ""), about.get("__file__")
    if not is_traced_code(name):
        return []
    members, bases = vars(owner).items(), () if is_module else getattr(owner, "__bases__", ())
    if name == "__main__" or (file and not is_installed(file)):
        return [*bases, *(x for key, x in members if not key.startswith("__") or callable(x))]
    if is_module:
        return []
    data = [x for key, x in members if not key.startswith(("__", "_abc")) and _is_data(x)]
    return [*bases, *data]


def _is_data(member: object) -> bool:
    return not callable(member) and not hasattr(type(member), "__get__")


def _are_same(before: Sequence[object], after: Sequence[object]) -> bool:
    pairs = zip(before, after, strict=False)
    return len(before) == len(after) and all(
        a is b or (type(a) is type(b) and type(a) in _IMMUTABLE and a == b) for a, b in pairs
    )
