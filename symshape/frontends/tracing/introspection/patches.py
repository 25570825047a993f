"""Temporary replacements for library functions and built-ins, so that they accept symbols."""

from __future__ import annotations

import dis
import functools
import importlib
import json
import sys
import threading
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import AbstractContextManager, contextmanager
from types import FunctionType, MethodType, ModuleType
from typing import TypeAlias

from symshape.engine.ir.rule_op import map_arguments
from symshape.frontends.tracing.introspection.bytecode import is_loading_a_callee
from symshape.frontends.tracing.introspection.sites import is_installed, is_traced_code, package_of

Function: TypeAlias = Callable[..., object]

# Patches and hooks affect the whole process, so only one run may be active at a time.
PATCH_LOCK = threading.RLock()
_READING_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")

Namespace: TypeAlias = dict[str, object]


@contextmanager
def _undone_by(undo: Callable[[list[Namespace]], None]) -> Iterator[None]:
    """Hold the lock, and call `undo` at the end with the globals of the modules loaded meanwhile.

    Their imports may have copied a replacement. If `undo` is interrupted, it is called again.
    """

    def finish() -> None:
        now = {} if sys.modules == before else sys.modules.copy()
        late = [module for name, module in now.items() if module is not before.get(name)]
        undo([vars(module) for module in late if type(module) is ModuleType])

    with PATCH_LOCK:
        before = sys.modules.copy()
        try:
            yield
        finally:
            try:
                finish()
            except BaseException:
                finish()
                raise


# Functions of other libraries


# A module or a class, the name of a function in it, and what makes a substitute from the original.
Patch: TypeAlias = tuple[object, str, Callable[[Function], Function]]


@contextmanager
def patched(patches: Iterable[Patch]) -> Iterator[None]:
    """Replace each of these functions. Other threads still get the originals."""
    applied: list[tuple[object, str, Function, Function, dict[int, Function]]] = []

    def undo(late: list[Namespace]) -> None:
        for owner, name, original, _, substitutes in reversed(applied):
            setattr(owner, name, original)
            substitutes.clear()  # Any reference to the stand-in that is left calls the original.
        originals = {id(choose): original for _, _, original, choose, _ in applied}
        for space in late:
            space.update({k: originals[id(x)] for k, x in [*space.items()] if id(x) in originals})

    with _undone_by(undo):
        for owner, name, make in patches:
            original = getattr(owner, name)
            choose, substitutes = _switch(owner, name, original)
            applied.append((owner, name, original, choose, substitutes))
            substitutes[threading.get_ident()] = make(original)
            setattr(owner, name, choose)
        yield


def replaced(
    owner: object, name: str, make: Callable[[Function], Function]
) -> AbstractContextManager[None]:
    """As `patched`, for one function."""
    return patched([(owner, name, make)])


@functools.lru_cache(maxsize=64)
def _switch(owner: object, name: str, original: Function) -> tuple[Function, dict[int, Function]]:
    """A stand-in for `owner.name`, and the table in which it looks up a thread's substitute."""
    substitutes: dict[int, Function] = {}

    @functools.wraps(original)
    def choose(*args: object, **kwargs: object) -> object:
        return substitutes.get(threading.get_ident(), original)(*args, **kwargs)

    return choose, substitutes


def if_any_argument(
    kinds: tuple[type, ...], substitute: Function
) -> Callable[[Function], Function]:
    """A `make` for `replaced`. It uses `substitute` only if an argument is of these kinds."""

    def make(original: Function) -> Function:
        def choose(*args: object, **kwargs: object) -> object:
            leaves: list[object] = []
            map_arguments((args, kwargs), leaves.append)
            is_symbolic = any(isinstance(leaf, kinds) for leaf in leaves)
            return (substitute if is_symbolic else original)(*args, **kwargs)

        return choose

    return make


def writing_json(kind: type, value_of: Function) -> Patch:
    """Let `json` write each symbolic number of this kind as its value."""

    def plain(data: object) -> object:
        if isinstance(data, dict):
            return {key: plain(item) for key, item in data.items()}
        if isinstance(data, list | tuple):
            return [*map(plain, data)]
        return value_of(data) if isinstance(data, kind) else data

    def make(original: Function) -> Function:
        return lambda encoder, data, **options: original(encoder, plain(data), **options)

    return json.JSONEncoder, "iterencode", make


@contextmanager
def shadowed_attributes(module: ModuleType, substitutes: Mapping[str, Function]) -> Iterator[None]:
    """Make this thread's Python code, except symshape's, see these as attributes of the module.

    Compiled code still gets the originals. It would treat a substitute's result as a real array,
    and crash.
    """
    thread = threading.get_ident()
    with PATCH_LOCK:
        original = type(module)

        def read(self: ModuleType, name: str) -> object:
            if name in substitutes and threading.get_ident() == thread:
                frame = sys._getframe(1)
                instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
                if instruction in _READING_AN_ATTRIBUTE and package_of(frame) != "symshape":
                    return substitutes[name]
            return original.__getattribute__(self, name)

        try:
            module.__class__ = type(original.__name__, (original,), {"__getattribute__": read})
            yield
        finally:
            module.__class__ = original


# Built-in functions
#
# A symbolic object cannot override what `type` returns, and `len` must return a real `int`. So
# replacements are added to the globals of the traced code, where they shadow the built-ins. On any
# other object they behave like the built-ins, so other threads see no change.


def namespaces_of(roots: Iterable[object]) -> list[Namespace]:
    """The globals of these functions and classes, and of the user's modules that they refer to."""
    found = {id(namespace): namespace for root in roots for namespace in _namespaces(root)}
    waiting = [namespace for namespace in found.values() if _is_users(namespace)]
    while waiting:
        for value in list(waiting.pop().values()):
            for namespace in _namespaces(value):
                if id(namespace) not in found and _is_users(namespace):
                    found[id(namespace)] = namespace
                    waiting.append(namespace)
    return list(found.values())


def _namespaces(value: object) -> list[Namespace]:
    """The globals of the code that belongs to a function, a module or a class."""
    # `isinstance` would read `value.__class__`, which makes a lazy proxy load its target.
    if type(value) is MethodType:
        return _namespaces(value.__func__)
    if type(value) is FunctionType:
        found = [value.__globals__, *_namespaces(vars(value).get("__wrapped__"))]
    elif type(value) is ModuleType:
        found = [vars(value)]
    elif issubclass(type(value), type) and isinstance(value, type):
        names = [base.__module__ for base in value.__mro__]
        return [vars(sys.modules[n]) for n in names if n in sys.modules and is_traced_code(n)]
    else:
        return []
    return [namespace for namespace in found if is_traced_code(str(namespace.get("__name__")))]


def _is_users(namespace: Namespace) -> bool:
    return not is_installed(str(namespace.get("__file__"))) and "__builtins__" in namespace


class _CalledName(str):
    """A key of a namespace that Python's lookups find only where the code calls that name."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return str.__eq__(self, other) is True and is_loading_a_callee(sys._getframe(1))


def called(name: str) -> str:
    """A name for `shadowed_globals` that shadows only calls.

    Then `int(size)` gets the replacement, while `dtype=int` and `kind is int` get the real class.
    """
    return _CalledName(name)


@contextmanager
def shadowed_globals(
    namespaces: Sequence[Namespace], names: Mapping[str, object]
) -> Iterator[None]:
    """Temporarily add these names to each namespace that does not already define them."""
    added: dict[str, list[Namespace]] = {}

    def undo(late: list[Namespace]) -> None:
        for name, spaces in added.items():
            for space in (*spaces, *late):
                if space.get(name) is names[name]:
                    del space[name]

    with _undone_by(undo):
        for name, value in names.items():
            plain = name[:]  # The slice of a `called` name is plain text.
            added[name] = [each for each in namespaces if plain not in each and name not in each]
            for space in added[name]:
                space[name] = value
        yield


@contextmanager
def shadowed_everywhere(names: Mapping[str, object]) -> Iterator[None]:
    """As `shadowed_globals`, in every module that is loaded, or that this thread loads meanwhile.

    The array libraries and Python's own library are left out.
    """

    def shadowing(load: Function) -> Function:
        def load_and_shadow(spec: object) -> object:
            module = load(spec)
            for space in _open_namespaces([module]):
                space.update({name: value for name, value in names.items() if name not in space})
            return module

        return load_and_shadow

    with (
        shadowed_globals(_open_namespaces([*sys.modules.values()]), names),
        replaced(importlib._bootstrap, "_load_unlocked", shadowing),
    ):
        yield


def _open_namespaces(modules: Iterable[object]) -> list[Namespace]:
    # Reading from a subclass of `ModuleType` could make a lazy module load its contents.
    plain = [module for module in modules if type(module) is ModuleType]
    return [*filter(None, map(_namespace_if_open, plain))]


@functools.lru_cache(maxsize=1 << 15)  # Each trace asks this of every loaded module.
def _namespace_if_open(module: ModuleType) -> Namespace | None:
    return vars(module) if is_traced_code(str(vars(module).get("__name__"))) else None


def type_tests(real_classes: Mapping[type, type]) -> dict[str, object]:
    """Replacements for `type` and `isinstance` that treat each symbolic class as its real one."""

    class TypeMeta(type):
        """Makes calls of `Type`, and instance and subclass checks on it, behave as for `type`."""

        def __call__(cls, /, *args: object, **kwargs: object) -> object:
            if cls is not Type:  # a metaclass that the traced code derived from `Type`
                return super().__call__(*args, **kwargs)
            if len(args) == 3 and isinstance(members := args[2], dict):
                caller = sys._getframe(1).f_globals.get("__name__")
                args = (*args[:2], {"__module__": caller, **members})
            if len(args) != 1:
                return type(*args, **kwargs)
            kind = type(args[0])
            return Type if kind is type else real_classes.get(kind, kind)

        def __eq__(cls, other: object) -> bool:
            return cls is other or (cls is Type and other is type)

        def __hash__(cls) -> int:
            return hash(type) if cls is Type else id(cls)

        def __instancecheck__(cls, value: object) -> bool:
            return type.__instancecheck__(type if cls is Type else cls, value)

        def __subclasscheck__(cls, other: type) -> bool:
            return type.__subclasscheck__(type if cls is Type else cls, other)

    class Type(type, metaclass=TypeMeta):
        """Replaces `type`. It must be a class, since code uses it in annotations and as a base."""

        def __class_getitem__(cls, item: object) -> object:
            return type[item]

    def is_instance(value: object, kinds: type | tuple[type, ...], /) -> bool:
        real = real_classes.get(type(value))
        if real is None or issubclass(type(value), real):  # A subclass passes the real test.
            return isinstance(value, kinds)
        return issubclass(real, kinds)

    return {"type": Type, "isinstance": is_instance}


class Conversion:
    """Stands for `int` or `float` where the code calls it. `symbolic` converts these `kinds`."""

    def __init__(self, builtin: type, kinds: Container[type], symbolic: Function) -> None:
        self._builtin, self._kinds, self._symbolic = builtin, kinds, symbolic

    def __call__(self, *args: object, **kwargs: object) -> object:
        is_symbolic = len(args) == 1 and type(args[0]) in self._kinds
        # Python insists that `__int__` and `__float__` return real numbers.
        if not is_symbolic or sys._getframe(1).f_code.co_name in ("__int__", "__float__"):
            return self._builtin(*args, **kwargs)
        return self._symbolic(args[0])

    def __getattr__(self, name: str) -> object:
        return getattr(self._builtin, name)


def _length(value: Sized, /) -> object:
    is_traced = type(value).__module__.startswith(("symshape.", "jax."))
    shape: Sequence[object] = getattr(value, "shape", ()) if is_traced else ()
    return shape[0] if len(shape) else len(value)


# A `len` that returns the first size of a symbolic array, even if that is a formula.
SYMBOLIC_LEN: dict[str, Callable[[Sized], object]] = {"len": _length}
