"""`DeclaredKernel`: an operator without a rule, for which the program's own record stands in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from attrs import frozen

from symshape.algebra import Expr, Var, substitute
from symshape.engine.ir.context import Context
from symshape.engine.ir.rule_kernel import Slot
from symshape.engine.ir.steps import Kernel
from symshape.engine.ir.types import TensorType, map_formulas
from symshape.ops.aten.kernels import CallKernel


@frozen(eq=False)
class DeclaredKernel(Kernel):
    """A *hole* in the recorded result is a size that the data decide.

    It is the size of an input where its `Slot` says so, and otherwise a new variable.
    """

    call: CallKernel
    result: Any
    holes: Mapping[Var, Slot | None]

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.call.name

    @property
    def attrs(self) -> Mapping[str, Any]:  # type: ignore[override]
        return self.call.attrs

    def infer(self, op: Context, *inputs: Any) -> Any:
        op.note("declared", "there is no rule; the shapes are those that export recorded")
        sized = {dim for tensor in self._tensors() for dim in tensor.shape}
        filled = {
            hole: _read(inputs, slot) if slot else op.fresh("size", 0 if hole in sized else None)
            for hole, slot in self.holes.items()
        }
        result = map_formulas(
            self.result, lambda part: substitute(part, filled) if isinstance(part, Expr) else part
        )
        if self.call.outputs is None:
            return result
        return list(result) if isinstance(result, tuple) else [result]

    def _tensors(self) -> list[TensorType]:
        results = self.result if isinstance(self.result, tuple) else (self.result,)
        return [result for result in results if isinstance(result, TensorType)]

    def fallback(self, op: Context, *inputs: Any) -> Any:
        return self.call.fallback(op, *inputs)


def _read(inputs: tuple[Any, ...], slot: Slot) -> Any:
    value = inputs[slot.index]
    return value.shape[slot.path[1]] if slot.path else value
