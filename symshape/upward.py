"""The two calls that go up the layers. Each finds its target by name, when it is made."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def workspace_of(engine: object) -> Any:
    """What the symbols of this engine talk to; for None, those of the default engine."""
    return import_module("symshape.api.default").workspace_of(engine)


def reduced(value: object) -> tuple[Any, ...]:
    """What `pickle` stores of an engine, a program or a handle."""
    found: tuple[Any, ...] = import_module("symshape.storage.saving").reduced(value)
    return found
