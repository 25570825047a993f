"""`NodeOperation`: the `Operation` that users see of one node."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from symshape.engine.ir import Node, Ref
from symshape.engine.ir.rule_op import RuleOp, Slot
from symshape.pickling import Reduction, reduction
from symshape.symbols import Operation
from symshape.symbols.base import as_symbol

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace


class NodeOperation(Operation):
    """The operation of one node, be it in the graph or derived."""

    def __init__(self, host: Workspace, node: Node, worked_out: Mapping[str, object]) -> None:
        self._host, self.node, self._worked_out = host, node, worked_out
        self.name, self.label = node.op.name, node.title

    @property
    def attrs(self) -> Mapping[str, Any]:
        return MappingProxyType({**self.node.op.attrs, **self._worked_out})

    @property
    def inputs(self) -> tuple[Any, ...]:
        op, names, wrap = self.node.op, self.node.inputs, self._host.wrap
        if not isinstance(op, RuleOp):
            return tuple(wrap(Ref(name)) for name in names)
        return tuple(
            wrap(Ref(names[leaf.index], leaf.path)) if type(leaf) is Slot else as_symbol(leaf)
            for leaf in op.inputs_in((op.args, op.kwargs))
        )

    @property
    def outputs(self) -> tuple[Any, ...]:
        return tuple([self._host.wrap(Ref(name)) for name in self.node.outputs])

    def __reduce__(self) -> Reduction:
        if self.label in self._host.derived.makers:
            return reduction("operation of", self.outputs[0])
        index = next(i for i, node in enumerate(self._host.graph.nodes) if node is self.node)
        return reduction("operation", self._host, index)

    def _repeated(self, inputs: tuple[object, ...]) -> Operation:
        return self._host.operations.repeat(self.node.op, inputs)
