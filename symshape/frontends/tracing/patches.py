"""Functions of other libraries that are replaced while traced code runs."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager
from types import ModuleType
from typing import TypeAlias

from symshape.engine.ir.rule_kernel import map_arguments

Function: TypeAlias = Callable[..., object]

# Patches and hooks belong to the whole process, so runs take turns.
ONE_AT_A_TIME = threading.RLock()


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
def symbolic_len(namespace: dict[str, object]) -> Iterator[None]:
    """Inside, code with these globals gets an array's first size from `len`, even a formula."""

    def length(value: Sized) -> object:
        is_ours = type(value).__module__.startswith("symshape.")
        return value.shape[0] if is_ours and hasattr(value, "shape") else len(value)

    with ONE_AT_A_TIME:
        namespace.setdefault("len", length)
        try:
            yield
        finally:
            if namespace["len"] is length:
                del namespace["len"]
