"""An engine as HTML tables, for notebooks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from html import escape

from symshape.api.reports import Constraint
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.types import ANY, dtype_text
from symshape.symbols import Symbol, Tensor
from symshape.symbols.tensor import dims_of

MAX_ROWS = 40  # of one table: about a screen of a notebook


def to_html(
    dims: Mapping[str, Symbol],
    constraints: Sequence[Constraint],
    tensors: Mapping[str, Tensor],
    ends: Sequence[Tensor],
) -> str:
    """Tables of an engine's contents. Of many tensors, only the `ends` of the graph are shown."""
    shown = [*tensors.values()] if len(tensors) <= MAX_ROWS else ends
    dim_rows = [
        (name, ", ".join(dim._known_bounds()), _now(dim))
        for name, dim in list(dims.items())[:MAX_ROWS]
    ]
    shapes = {tensor.name: dims_of(tensor) for tensor in shown[:MAX_ROWS]}
    conditions = {c: c._check.condition for c in constraints[:MAX_ROWS]}
    legend = Legend(shapes.values(), conditions.values(), dims)
    constraint_rows = [
        (legend.formula(formula) if legend.lines() else c, c.operation.name, c.operation.label)
        for c, formula in conditions.items()
    ]
    tensor_rows = [
        (name, dtype_text(tensors[name].dtype), legend.shape(shape), _now(tensors[name].shape))
        for name, shape in shapes.items()
    ]
    tables = (
        _table(("Dim", "Facts", "Now"), dim_rows, len(dims)),
        _table(("Constraint", "Operator", "Label"), constraint_rows, len(constraints)),
        _table(("Tensor", "Dtype", "Shape", "Now"), tensor_rows, len(tensors)),
        _table(("Where",), [(line,) for line in legend.lines()], 0),
    )
    return "".join(tables)


def _now(symbol: Symbol) -> str:
    value = symbol._peek()
    if isinstance(value, tuple):
        return f"[{', '.join('?' if item is ANY else str(item) for item in value)}]"
    return "" if value is ANY else str(value)


def _table(columns: Sequence[str], rows: Sequence[Sequence[object]], total: int) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        opening = f'<{tag} style="text-align: left">'
        return f"<tr>{''.join(f'{opening}{escape(str(cell))}</{tag}>' for cell in cells)}</tr>"

    lines = [line("td", row) for row in rows]
    if total > len(rows):
        lines.append(line("td", [f"and {total - len(rows)} more"]))
    if not lines:
        return ""
    return f"<table><thead>{line('th', columns)}</thead><tbody>{''.join(lines)}</tbody></table>"
