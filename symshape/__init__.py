"""Symbolic shapes for tensor programs: formulas, legal sizes, and updates in microseconds."""

import ast
from importlib import import_module

from symshape.version import VERSION

# `__init__.pyi` lists the public names. A module is imported when one of its names is first used,
# so a program that reads no ONNX file does not wait for onnx to load.
with open(f"{__file__}i", encoding="utf-8") as _stub:
    _MODULES = {
        alias.name: statement.module
        for statement in ast.parse(_stub.read()).body
        if isinstance(statement, ast.ImportFrom)
        for alias in statement.names
    }

__version__ = VERSION
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> object:
    if name in ("algebra", "ops"):
        return import_module(f"symshape.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module 'symshape' has no attribute {name!r}")
    found = globals()[name] = getattr(import_module(_MODULES[name]), name)
    return found


def __dir__() -> list[str]:
    return __all__


def _restore(tag: str, *fields: object) -> object:
    """Rebuild a stored value. Pickles call this function by name, so it must not move."""
    return import_module("symshape.storage.restoring").restore(tag, *fields)
