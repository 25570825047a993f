"""How classes say what `pickle` stores of them. `symshape.storage` reads it back.

A value is stored as a call `symshape._restore(tag, *fields)`. The file names none of our modules or
classes, so these can move and be renamed. A tag never changes.
"""

from __future__ import annotations

import copyreg
from collections.abc import Callable
from inspect import signature
from typing import NoReturn, TypeAlias, TypeVar

import symshape

Class = TypeVar("Class", bound=type)
Reduction: TypeAlias = tuple[Callable[..., object], tuple[object, ...]]


class _Format(int):
    """The format's number, which is stored as a tag of its own before any graph.

    An older release does not know that tag. So it asks for a newer symshape before it meets a field
    that it cannot read.
    """

    def __reduce__(self) -> Reduction:
        return reduction(f"format {self}")


FORMAT = _Format(3)
RECORDS: dict[str, type] = {}  # by tag; a class is added when its module is imported


def reduction(tag: str, *fields: object) -> Reduction:
    """What `__reduce__` returns for a value whose tag has a reader in `storage/restoring.py`."""
    return symshape._restore, (tag, *fields)


def stored_as(tag: str) -> Callable[[Class], Class]:
    """Store a class as its constructor's arguments, which must also be its attributes.

    The arguments are stored by name, so a new one needs a default, and a renamed one needs a row in
    `RENAMED_FIELDS` of `storage/restoring.py`.
    """

    def register(cls: Class) -> Class:
        names: tuple[str, ...] = ()

        def reduce(value: object) -> Reduction:
            nonlocal names
            names = names or tuple(signature(cls).parameters)
            return reduction(tag, names, *[getattr(value, name) for name in names])

        RECORDS[tag] = cls
        copyreg.pickle(cls, reduce)
        return cls

    return register


def unpicklable(cls: Class) -> Class:
    """Make `pickle` and `copy` refuse a class whose objects are views of an engine's internals."""

    def refuse(value: object) -> NoReturn:
        raise TypeError(
            f"a symshape.{cls.__name__} cannot be pickled or copied. Store the engine or the "
            f"program instead, and make the {cls.__name__} again after loading."
        )

    copyreg.pickle(cls, refuse)
    return cls
