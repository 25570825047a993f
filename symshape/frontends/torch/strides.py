"""The strides that an exported program's inputs have, and those that its operators need."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from symshape.algebra import Dim, ShapeError, Truth, any_of, as_dim, negate, prod
from symshape.analysis.access import workspace_of
from symshape.api.builder import GraphBuilder
from symshape.engine.ir import Dims, Node, Op, Slot, Subgraph, as_tensor_type
from symshape.frontends.torch.inputs import formula_of
from symshape.frontends.torch.programs import RecordedTensor
from symshape.ops.aten.calls import AtenOp, Setting, helper_op
from symshape.ops.aten.strides.analysis import StrideAnalysis
from symshape.ops.aten.strides.checks import has_needs, needs_of
from symshape.ops.aten.strides.layout import Layout, is_dense
from symshape.ops.conversions import leaves


def layout_node(
    builder: GraphBuilder,
    name: str,
    example: RecordedTensor,
    symbols: Mapping[str, Dim],
    setting: Setting,
) -> Node | None:
    """A node that gives an input or a weight its recorded strides, or None if it is contiguous.

    An input with gaps or repeats gets unknown strides, since other sizes would not determine them.
    """
    shape = as_tensor_type(builder.values[name]).dims
    if shape is None or 0 in shape:
        return None
    strides: Dims | None
    try:
        strides = tuple(
            stride if isinstance(stride, int) else as_dim(formula_of(stride, symbols.__getitem__))
            for stride in example.strides
        )
    except (KeyError, ShapeError):
        strides = None
    if strides == tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))):
        return None
    if strides is not None and name in builder.inputs:
        typical = StrideAnalysis(workspace_of(builder.engine).graph).typical
        strides = strides if is_dense(typical, Layout(shape, None, strides)) else None
    op = helper_op(builder.engine.rules, setting, "python::strided", Slot(0), shape, strides, 0)
    return Node(op, [name], [f"{name}/strided"], f"{name}/strided")


def stride_checks(builder: GraphBuilder, setting: Setting) -> Iterator[Node]:
    """Nodes that state what the graph's views and writes need of strides, or that it is unknown."""
    analysis, rules = StrideAnalysis(workspace_of(builder.engine).graph), builder.engine.rules
    # The analysis sees the shapes of the usual sizes, so it says nothing about any others.
    edge_cases = [negate(r.condition) for r in builder.requirements.values() if r.kind == "case"]

    def unchecked(message: str, node: Node) -> Node:
        return Node(helper_op(rules, setting, "python::unchecked", message), (), (), node.label)

    def required(condition: Truth, name: str, message: str, node: Node) -> Node:
        op = helper_op(rules, setting, "aten::_assert_scalar", condition, message, name=name)
        return Node(op, (), (), node.label)

    for node in analysis.graph.nodes:
        if _has_needs_inside(node.op):
            yield unchecked("the strides inside its body are not known, nor checked", node)
        for condition, reason in needs_of(analysis, node) if has_needs(node.op) else ():
            if condition is not None and builder.facts.holds(condition):
                continue
            # Only the CPU's kernels are modelled, and others may lay out their results differently.
            if condition is None or setting.device != "cpu":
                yield unchecked(reason.doubt, node)
                continue
            yield required(any_of([condition, *edge_cases]), *reason, node)
            if edge_cases:
                yield unchecked(f"at the sizes that are assumed away, {reason.doubt}", node)


def _has_needs_inside(op: Op) -> bool:
    """Whether an operator such as `cond` has a body in which some node needs certain strides."""
    if not (isinstance(op, AtenOp) and op.name.startswith("higher_order::")):
        return False
    nodes = (node for body in leaves(op.args) if isinstance(body, Subgraph) for node in body.nodes)
    return any(has_needs(node.op) or _has_needs_inside(node.op) for node in nodes)
