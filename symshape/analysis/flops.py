"""Floating-point operations."""

from __future__ import annotations

from typing import Any

from symshape.engine.engine import SymbolEngine


def count_flops(engine: SymbolEngine) -> Any:
    raise NotImplementedError
