"""For an operator without a rule: the types that export recorded in `node.meta`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import sympy
from torch.fx import Node

from symshape.algebra import Dim, ShapeError, Var
from symshape.engine.ir.rule_op import Slot
from symshape.engine.ir.subgraphs import DeclaredOp
from symshape.engine.ir.types import TensorType, Value
from symshape.frontends.torch.dims import formula_of
from symshape.frontends.torch.programs import RecordedTensor, recorded_value
from symshape.frontends.torch.schemas import dtype_of
from symshape.ops.aten.calls import AtenOp
from symshape.ops.aten.dtypes import UNKNOWN_FLOAT


def declared_op(
    op: AtenOp, node: Node, inputs: Sequence[Node], known: Mapping[str, Dim]
) -> DeclaredOp:
    """`inputs` are the nodes that the node reads, and `known` the formulas of torch's symbols."""
    shown = {
        size.name: Slot(index, path)
        for index, source in enumerate(inputs)
        for path, size in _sizes(recorded_value(source))
        if isinstance(size, sympy.Symbol)
    }
    holes: dict[Var, Slot | None] = {}

    def hole(name: str) -> Var:
        holes[variable := Var(f"<{name}>", "unknown")] = shown.get(name)
        return variable

    def read(value: object) -> Value:
        if isinstance(value, RecordedTensor):
            return TensorType(map(read, value.shape), dtype_of(value.dtype))
        if isinstance(value, tuple):
            return tuple(map(read, value))
        if isinstance(value, sympy.Basic):
            try:
                return formula_of(value, lambda n: known[n] if n in known else hole(n))
            except ShapeError:
                number = hole(str(value))
                return number if isinstance(value, sympy.Expr) else number >= 1
        return value if value is UNKNOWN_FLOAT or isinstance(value, int | float) else None

    recorded = read(recorded_value(node))
    is_several = op.outputs is not None and isinstance(recorded, tuple)
    note = "there is no rule; the shapes are those that export recorded"
    return DeclaredOp(op, recorded if is_several else (recorded,), holes, note)


def _sizes(value: object) -> list[tuple[tuple[str | int, ...], object]]:
    if isinstance(value, RecordedTensor):
        return [(("shape", axis), size) for axis, size in enumerate(value.shape)]
    return [((), value)]
