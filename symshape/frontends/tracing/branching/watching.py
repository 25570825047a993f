"""`Watch`: tells whether a statement has changed any object that existed before it."""

from __future__ import annotations

import gc
import sys
from collections.abc import Mapping, Sequence
from types import CodeType, FrameType, FunctionType, ModuleType

import numpy as np

from symshape.frontends.tracing.sites import is_installed, is_library_code, is_users

_MAX_OBJECTS = 100_000  # that one statement can reach
_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, range, CodeType})
_MAX_ARRAY_BYTES = 4096  # A larger NumPy array holds data, and not sizes.


class Watch:
    """Remembers the parts of each object that the roots lead to.

    Following every name in an installed package would reach too much. So the globals that one of
    its functions names are added only when that function is called, between `start` and `stop`.
    """

    def __init__(self, roots: list[object], frame: FrameType) -> None:
        """`frame` is that of the statement."""
        self._objects: dict[int, tuple[object, list[object]]] = {}
        self._globals: list[tuple[Mapping[str, object], Sequence[str], list[object]]] = []
        self._codes: set[int] = set()  # the `id` of each function's code that has been seen
        self._is_complete = True  # False if a change could go unseen
        self._is_started = False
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
        self._codes.add(id(frame.f_code))
        module = str(frame.f_globals.get("__name__"))
        if is_library_code(module) or _is_standard(module):
            return
        names, spaces = frame.f_code.co_names, [frame.f_globals]
        for space in spaces:
            values = [*map(space.get, names)]
            self._globals.append((space, names, values))
            self._add([*values])
            modules = (value for value in values if type(value) is ModuleType)
            named = [vars(module) for module in modules if not is_library_code(module.__name__)]
            spaces += [other for other in named if all(other is not seen for seen in spaces)]

    def _add(self, pending: list[object]) -> None:
        while pending and self._is_complete:
            owner = pending.pop()
            if type(owner) not in _IMMUTABLE and id(owner) not in self._objects:
                if hasattr(type(owner), "__next__") or len(self._objects) > _MAX_OBJECTS:
                    self._is_complete = False
                self._objects[id(owner)] = owner, (parts := _parts(owner))
                pending += parts


def _is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names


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
    if type(owner) is np.ndarray:
        return [owner.tobytes()] if owner.nbytes <= _MAX_ARRAY_BYTES else []
    return gc.get_referents(owner)


def _members(owner: object) -> list[object]:
    """The members of the user's own module or class, or the data of an installed class."""
    is_module = issubclass(type(owner), ModuleType)
    module = owner if is_module else sys.modules.get(owner.__module__)
    about = vars(module) if module else {}
    name, file = about.get("__name__", ""), about.get("__file__")
    if is_library_code(name) or _is_standard(name):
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
