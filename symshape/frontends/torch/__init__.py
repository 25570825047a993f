"""torch.export programs in. torch is imported on first use."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING

from symshape.engine.symbol_engine import SymbolEngine

if TYPE_CHECKING:
    from torch.export import ExportedProgram


def from_torch(
    program: ExportedProgram | str | os.PathLike[str],
    *,
    engine: SymbolEngine | None = None,
    use_meta: bool = True,
) -> SymbolEngine:
    """Infer every shape of an exported program, or of the one in a .pt2 file.

    Loading a file trusts it as `torch.export.load` does. Pass an `engine` to use its own rules.
    An operator without a rule takes the shapes that export recorded, and is reported as "declared";
    with `use_meta=False`, its shapes are unknown.
    """
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            "reading torch.export programs needs torch: pip install 'symshape[torch]'", name="torch"
        )
    from symshape.frontends.torch.archives import load
    from symshape.frontends.torch.building import build

    return build(load(program), engine, use_meta)
