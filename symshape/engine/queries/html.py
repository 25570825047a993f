"""An engine as HTML tables, for notebooks."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from symshape.engine.handles.tensor import Tensor
from symshape.engine.ir.types import shape_text
from symshape.symbols import ANY, Symbol

if TYPE_CHECKING:
    from symshape.engine.symbol_engine import SymbolEngine

MAX_ROWS = 40


def to_html(engine: SymbolEngine) -> str:
    """The dims, the constraints, and the tensors: of a large graph only its inputs and outputs."""
    tensors, dims, constraints = engine.tensors, engine.dims, engine.constraints
    shown = [*tensors.values()] if len(tensors) <= MAX_ROWS else [*engine.inputs, *engine.outputs]
    dim_rows = [
        (name, ", ".join(dim._facts()), _now(dim)) for name, dim in list(dims.items())[:MAX_ROWS]
    ]
    constraint_rows = [(c, c.operation.name, c.operation.label) for c in constraints[:MAX_ROWS]]
    tables = (
        _table(("Dim", "Facts", "Now"), dim_rows, len(dims)),
        _table(("Constraint", "Operator", "Label"), constraint_rows, len(constraints)),
        _table(("Tensor", "Dtype", "Shape", "Now"), [*map(_row, shown[:MAX_ROWS])], len(tensors)),
    )
    return "".join(tables) or escape(repr(engine))


def _row(tensor: Tensor) -> tuple[Any, ...]:
    shape = tensor.shape
    formulas = shape_text(None) if shape.is_dyn_len else shape
    return tensor.name, tensor.dtype or "?", formulas, _now(shape)


def _now(symbol: Symbol) -> str:
    value = symbol._peek()
    if isinstance(value, tuple):
        return f"[{', '.join('?' if item is ANY else str(item) for item in value)}]"
    return "" if value is ANY else str(value)


def _table(columns: Sequence[str], rows: Sequence[Sequence[Any]], total: int) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        opening = f'<{tag} style="text-align: left">'
        return f"<tr>{''.join(f'{opening}{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    lines = [line("td", row) for row in rows]
    if total > len(rows):
        lines.append(line("td", [f"and {total - len(rows)} more"]))
    if not lines:
        return ""
    return f"<table><thead>{line('th', columns)}</thead><tbody>{''.join(lines)}</tbody></table>"
