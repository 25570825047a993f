"""torch.export programs in. torch is imported on first use."""

from __future__ import annotations

from typing import Any

from symshape.engine.engine import SymbolEngine


def from_torch(program: Any) -> SymbolEngine:
    raise NotImplementedError
