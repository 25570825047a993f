"""`Steps`: adding a node so that Python gets results that it can go on with."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

from symshape.algebra import Expr, ShapeError
from symshape.engine.ir import Node
from symshape.engine.ir.types import TensorType, Value
from symshape.frontends.tracing.examples import is_near_limit
from symshape.frontends.tracing.path import Path
from symshape.frontends.tracing.running.tensors import Operand
from symshape.frontends.tracing.sites import TraceError, current_site
from symshape.ops.aten.calls import AtenOp


class UnknownResult(Exception):
    """The rule could not tell the rank or the dtype, without which torch has no tensor."""


class _Again(Exception):
    """Takes a node back, to add it anew with this many results once these formulas are decided."""

    def __init__(self, count: int, wanted: Sequence[Expr]) -> None:
        self.count, self.wanted = count, wanted


class Steps:
    """Names nodes after their submodule and line, and settles what their rules leave open."""

    def __init__(self, path: Path) -> None:
        self._path, self._builder = path, path.builder
        self._counts: dict[Hashable, int] = {}  # for the calls that have gone through before

    def add(
        self, op: AtenOp, operands: Sequence[Operand], count: int | None
    ) -> list[tuple[str, Value]]:
        """The name and the value of each result. With no `count`, the rule tells how many."""
        key = (op, *[operand.type for operand in operands])
        if key in self._counts:
            node = self._node(op, operands, self._counts[key])
            self._builder.extend([node])
        else:
            node = self._first_time(op, operands, count)
            self._counts[key] = len(node.outputs)
        values = self._builder.values
        return [(name, values[name]) for name in node.outputs]

    def _node(self, op: AtenOp, operands: Sequence[Operand], count: int) -> Node:
        name = f"{op.name.rpartition('::')[2]}_{self._builder.step_count}"
        if any(self._path.modules[-1:]):
            name = f"{self._path.modules[-1]}/{name}"
        while name in self._builder.values:  # An input or a weight may be named so.
            name += "_"
        is_single = op.outputs is None and count == 1
        outputs = [name] if is_single else [f"{name}.{index}" for index in range(count)]
        inputs = [operand.name for operand in operands]
        return Node(op, inputs, outputs, f"{name} at {current_site()}")

    def _first_time(self, op: AtenOp, operands: Sequence[Operand], count: int | None) -> Node:
        builder, path, decided = self._builder, self._path, set[Expr]()
        while True:
            node = self._node(op, operands, count or 0)
            awaited, stated = len(builder.awaited), len(builder.requirements)
            try:
                with builder:
                    builder.extend([node])
                    self._inspect(op, count, (awaited, stated), decided)
            except _Again as again:
                for formula in again.wanted:
                    path.decide(formula)
                decided.update(again.wanted)
                count = count if again.wanted else again.count
            except ShapeError as error:
                if not isinstance(error, TraceError):
                    error.args = (f"{error}{path.place()}",)
                raise
            else:
                return node

    def _inspect(
        self, op: AtenOp, count: int | None, before: tuple[int, int], decided: set[Expr]
    ) -> None:
        """Raise if the newest node must be taken back."""
        call, (awaited, stated) = self._builder.calls[-1], before
        first = next(iter(call.outputs), None)
        is_unknown = isinstance(first, TensorType) and (first.dims is None or first.dtype is None)
        new = itertools.islice(self._builder.awaited, awaited, None)
        wanted = [f for f in new if f not in decided and (is_unknown or self._path.can_decide(f))]
        # Python would go on with a formula that rests on a limit, so the limit must be a guard.
        requirements = itertools.islice(self._builder.requirements.values(), stated, None)
        wanted += [r.condition for r in requirements if is_near_limit(r)][:1]
        if wanted or (count is None and call.outputs):
            raise _Again(len(call.outputs), wanted)
        if is_unknown or count is None:
            reasons = "".join(f": {message}" for _, message in call.notes[:1])
            raise UnknownResult(f"the rule for {op.name} cannot tell the result{reasons}")
