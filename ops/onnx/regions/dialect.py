"""What the region analysis must know of ONNX's nodes, and the decorators for their rules."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from symshape.engine.ir import Graph, InferenceResult, Node, Op, TensorType, Value
from symshape.engine.ir.context import BodyRun
from symshape.ops.onnx.nodes import FunctionOp, OnnxOp
from symshape.ops.regions.registry import Dialect, NodeArguments, regions

standard = partial(regions, prefix="ai.onnx::")
microsoft = partial(regions, prefix="com.microsoft::")


class OnnxDialect(Dialect):
    def rule_name(self, op: Op) -> str:
        return f"{op.domain}::{op.name}" if isinstance(op, OnnxOp) else ""

    def arguments(self, op: Op, inputs: Sequence[Value]) -> NodeArguments:
        assert isinstance(op, OnnxOp)
        return NodeArguments(inputs, {**op.attrs, "opset": op.opset, "outputs": op.outputs})

    def is_known(self, op: Op) -> bool:
        return isinstance(op, FunctionOp) or super().is_known(op)

    def inlined(self, op: Op, result: InferenceResult) -> tuple[BodyRun, Sequence[str]] | None:
        """A function is inlined, and so is an If whose condition is proven."""
        if len(result.runs) != 1 or result.runs[0].condition is not True:
            return None
        run = result.runs[0]
        if isinstance(op, FunctionOp):
            return run, [*run.body.inputs]
        if isinstance(op, OnnxOp) and self.rule_name(op) == "ai.onnx::If":
            return run, ["", *op.captured]
        return None

    def sources_of_indices(self, node: Node, graph: Graph) -> Sequence[str]:
        """The rows, columns and width of indices that are computed as `columns + rows*width`.

        That is how TorchScript exports `x[rows, columns]`, as in the masks of transformers.
        """
        indices = graph.values.get(node.inputs[-1])
        if not isinstance(indices, TensorType) or not indices.ranges:
            return ()
        total = graph.made_by(node.inputs[-1])
        if total is None or self.rule_name(total[0].op) != "ai.onnx::Add":
            return ()
        columns, scaled = total[0].inputs
        product = graph.made_by(scaled)
        if product is None or self.rule_name(product[0].op) != "ai.onnx::Mul":
            return ()
        rows, width = product[0].inputs
        return rows, columns, width
