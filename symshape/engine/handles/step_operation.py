"""`StepOperation`: the `Operation` that users see of one step."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from symshape import upward
from symshape.engine.ir.rule_kernel import RuleKernel, Slot
from symshape.engine.ir.steps import Step
from symshape.symbols import Operation, Ref
from symshape.symbols.base import as_symbol

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace


class StepOperation(Operation):
    """The operation of one step, be it in the graph or derived."""

    def __init__(self, host: Workspace, step: Step, worked_out: Mapping[str, object]) -> None:
        self._host, self.step, self._worked_out = host, step, worked_out
        self.name, self.label = step.kernel.name, step.title

    @property
    def attrs(self) -> Mapping[str, Any]:
        return MappingProxyType({**self.step.kernel.attrs, **self._worked_out})

    @property
    def inputs(self) -> tuple[Any, ...]:
        kernel, names, wrap = self.step.kernel, self.step.inputs, self._host.wrap
        if not isinstance(kernel, RuleKernel):
            return tuple(wrap(Ref(name)) for name in names)
        return tuple(
            wrap(Ref(names[leaf.index], leaf.path)) if type(leaf) is Slot else as_symbol(leaf)
            for leaf in kernel.inputs_in((kernel.args, kernel.kwargs))
        )

    @property
    def outputs(self) -> tuple[Any, ...]:
        return tuple([self._host.wrap(Ref(name)) for name in self.step.outputs])

    def __reduce__(self) -> tuple[Any, ...]:
        return upward.reduced(self)

    def _repeated(self, inputs: tuple[object, ...]) -> Operation:
        return self._host.operations.repeat(self.step.kernel, inputs)
