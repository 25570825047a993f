"""The one call that goes up the layers. It finds its target by name, when it is made."""

from __future__ import annotations

from importlib import import_module
from typing import Any


def workspace_of(engine: object) -> Any:
    """What the symbols of this engine talk to; for None, those of the default engine."""
    return import_module("symshape.api.default").workspace_of(engine)
