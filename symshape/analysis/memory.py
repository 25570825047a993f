"""Memory plans."""

from __future__ import annotations

from typing import Any

from symshape.engine.engine import SymbolEngine


def plan_memory(engine: SymbolEngine) -> Any:
    raise NotImplementedError
