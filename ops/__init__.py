"""Shape rules, free of any dialect. The names exported here apply one to symbols and tensors."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from symshape.engine.registry import RULES
from symshape.symbols.host import host_for, host_of

# Importing a family registers its rules. The dialects load with their frontends.
for _family in pkgutil.iter_modules(__path__):
    if not _family.ispkg:
        importlib.import_module(f"{__name__}.{_family.name}")


def _operation(name: str) -> Callable[..., Any]:
    def build(*args: Any, **kwargs: Any) -> Any:
        host = host_of((*args, *kwargs.values())) or host_for(None)
        return host.call(name, *args, **kwargs)

    found = RULES.find(name)
    assert found is not None
    build.__name__ = build.__qualname__ = name
    build.__doc__ = found.function.__doc__
    return build


addn = _operation("addn")
broadcast_axes = _operation("broadcast_axes")
broadcast_shapes = _operation("broadcast_shapes")
broadcast_to = _operation("broadcast_to")
pad_with_ones = _operation("pad_with_ones")
tile_multiples = _operation("tile_multiples")

__all__ = [
    "addn", "broadcast_axes", "broadcast_shapes", "broadcast_to", "pad_with_ones", "tile_multiples",
]  # fmt: skip
