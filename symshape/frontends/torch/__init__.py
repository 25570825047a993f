"""`from_torch`: reads `torch.export` programs. Torch is imported on first use."""

from __future__ import annotations

import importlib.util
import os
from typing import TYPE_CHECKING

from symshape.algebra import ShapeError
from symshape.api.symbol_engine import SymbolEngine

if TYPE_CHECKING:
    from torch.export import ExportedProgram


def from_torch(
    program: ExportedProgram | str | os.PathLike[str],
    *,
    engine: SymbolEngine | None = None,
    use_meta: bool = True,
) -> SymbolEngine:
    """Infer every shape of an exported program, or of the one in a .pt2 file.

    Nothing in a file is run or imported. Pass an `engine` to use its own rules.
    An operator without a rule takes the shapes that export recorded, and is reported as "declared";
    with `use_meta=False`, its shapes are unknown.
    """
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            "reading torch.export programs needs torch: pip install torch", name="torch"
        )
    from torch.export import ExportedProgram

    from symshape.frontends.torch.programs import exported_graph
    from symshape.frontends.torch.reader import build

    if isinstance(program, ExportedProgram):
        return build(exported_graph(program), engine, use_meta)
    if not isinstance(program, str | os.PathLike):
        raise TypeError(
            "expected what torch.export.export returns, or the path of a .pt2 file, "
            f"not a {type(program).__name__}"
        )
    from symshape.frontends.torch.pt2.archive import load

    loaded = load(program)
    try:
        return build(loaded, engine, use_meta)
    except ShapeError:
        raise
    except Exception as error:  # A rule may fail on arguments that a real export never produces.
        cause = f"{type(error).__name__}: {error}"
        raise ShapeError(f"cannot infer {program}, which may be damaged: {cause}") from error
