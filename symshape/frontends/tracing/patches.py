"""Functions of other libraries that are replaced while traced code runs."""

from __future__ import annotations

import dis
import functools
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import ModuleType
from typing import TypeAlias

from symshape.engine.ir.rule_op import map_arguments
from symshape.frontends.tracing.sites import package_of

Function: TypeAlias = Callable[..., object]

# Patches and hooks belong to the whole process, so runs take turns.
ONE_AT_A_TIME = threading.RLock()
_READING_AN_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM")


@contextmanager
def replaced(module: ModuleType, name: str, make: Callable[[Function], Function]) -> Iterator[None]:
    """Inside, `make(original)` stands in for a module's function, in this thread only."""
    with ONE_AT_A_TIME:
        original, threads = getattr(module, name), {threading.get_ident()}
        substitute = make(original)

        @functools.wraps(original)
        def choose(*args: object, **kwargs: object) -> object:
            return (substitute if threading.get_ident() in threads else original)(*args, **kwargs)

        setattr(module, name, choose)
        try:
            yield
        finally:
            setattr(module, name, original)
            threads.clear()  # A module that was imported meanwhile may have kept a reference.


def given_any(kinds: tuple[type, ...], substitute: Function) -> Callable[[Function], Function]:
    """For `replaced`: the substitute takes only the calls with an argument of these kinds."""

    def make(original: Function) -> Function:
        def choose(*args: object, **kwargs: object) -> object:
            leaves: list[object] = []
            map_arguments((args, kwargs), leaves.append)
            is_symbolic = any(isinstance(leaf, kinds) for leaf in leaves)
            return (substitute if is_symbolic else original)(*args, **kwargs)

        return choose

    return make


@contextmanager
def offered(module: ModuleType, substitutes: Mapping[str, Function]) -> Iterator[None]:
    """Inside, this thread's Python code, but for symshape's, reads these from the module.

    Compiled code still reads the originals: it would take a substitute's result for an array, and
    crash.
    """
    thread = threading.get_ident()
    with ONE_AT_A_TIME:
        original = type(module)

        def read(self: ModuleType, name: str) -> object:
            if name in substitutes and threading.get_ident() == thread:
                frame = sys._getframe(1)
                instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
                if instruction in _READING_AN_ATTRIBUTE and package_of(frame) != "symshape":
                    return substitutes[name]
            return original.__getattribute__(self, name)

        module.__class__ = type(original.__name__, (original,), {"__getattribute__": read})
        try:
            yield
        finally:
            module.__class__ = original
