"""The sizes on which onnxruntime and the specification differ, and rules that leave them open.

What is written into a model has to hold in a runtime, so it may rest on no such size.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from attrs import evolve, frozen

from symshape.algebra import Dim, Expr, parts_of, variables_of
from symshape.engine.ir.context import Context
from symshape.engine.ir import Node, Op
from symshape.engine.ir.subgraphs import Subgraph
from symshape.engine.ir.types import TensorType, Value
from symshape.ops.onnx.nodes import FunctionOp, OnnxOp

ShapeRule: TypeAlias = Callable[..., object]

_INT32_MAX = 2**31 - 1


@frozen
class RuleCall:
    """One application of a rule. `index` is that of the output in question."""

    op: Context
    inputs: Sequence[TensorType]
    attributes: Mapping[str, Any]
    index: int

    def opened(self, result: TensorType, kept: int = 0) -> TensorType:
        """With fresh variables for all dims but the first `kept`."""
        if result.dims is None:
            return result
        fresh = [self.op.fresh("size") for _ in result.dims[kept:]]
        return TensorType([*result.dims[:kept], *fresh], result.dtype)


def weakening(
    caution: Callable[[RuleCall, TensorType], TensorType],
) -> Callable[[ShapeRule], ShapeRule]:
    """Makes a wrapper that weakens each tensor that a rule gives."""

    def wrap(rule: ShapeRule) -> ShapeRule:
        @functools.wraps(rule)
        def cautious(op: Context, *inputs: TensorType, **attributes: object) -> object:
            found = rule(op, *inputs, **attributes)
            weaker = [
                caution(RuleCall(op, inputs, attributes, index), x)
                if isinstance(x, TensorType)
                else x
                for index, x in enumerate(found if isinstance(found, list) else [found])
            ]
            return weaker if isinstance(found, list) else weaker[0]

        return cautious

    return wrap


@weakening
def _resize(call: RuleCall, result: TensorType) -> TensorType:
    """onnxruntime ignores the roi, and under an aspect policy the axes that count from the end."""
    given = call.attributes
    keeps_aspect = given.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    is_cropped = given.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    if is_cropped or (keeps_aspect and min(given.get("axes") or [0]) < 0):
        return call.opened(result)
    return result


@weakening
def _pool(call: RuleCall, result: TensorType) -> TensorType:
    """onnxruntime applies `ceil_mode` under VALID, and ignores a dilation under SAME."""
    padding = call.attributes.get("auto_pad", "")
    rounds_up = padding == "VALID" and call.attributes.get("ceil_mode")
    is_dilated = "SAME" in padding and max(call.attributes.get("dilations") or [1]) > 1
    return call.opened(result, kept=1) if rounds_up or is_dilated else result


@weakening
def _conv_transpose(call: RuleCall, result: TensorType) -> TensorType:
    """With SAME padding, onnxruntime gives less where the op is shorter than the stride."""
    if "SAME" not in call.attributes.get("auto_pad", ""):
        return result
    op, strides = call.inputs[1].dims, call.attributes.get("strides") or ()
    pairs = zip((op or ())[2:], strides, strict=False)
    is_long = op is not None and all(call.op.holds(size >= stride) for size, stride in pairs)
    return result if is_long else call.opened(result, kept=2)


@weakening
def _slice(call: RuleCall, result: TensorType) -> TensorType:
    """Going backward to the largest integer gives nothing, but everything in onnxruntime."""
    if len(call.inputs) < 5 or call.inputs[4] is None:
        return result
    pairs = zip(call.inputs[2].values or (), call.inputs[4].values or (), strict=False)
    far = [end for end, node in pairs if not call.op.holds(node >= 1) and _may_be_huge(end)]
    return result if all(call.op.holds(end < _INT32_MAX) for end in far) else call.opened(result)


def _may_be_huge(end: Dim) -> bool:
    """A size never is, but a constant, an input's element or a choice between two ends may be."""
    if not isinstance(end, Expr):
        return True
    is_chosen = any(part.op == "select" for part in parts_of([end]))
    return is_chosen or any(variable.role == "value" for variable in variables_of(end))


@weakening
def _nonzero(call: RuleCall, result: TensorType) -> TensorType:
    """onnxruntime takes a scalar for a vector."""
    return call.opened(result) if call.inputs[0].dims == () else result


_POOLS = (
    "MaxPool", "AveragePool", "LpPool", "com.microsoft::MaxpoolWithMask",
    "com.microsoft::NhwcMaxPool", "com.microsoft::QLinearAveragePool",
    "com.microsoft.nchwc::AveragePool", "com.microsoft.nchwc::MaxPool",
)  # fmt: skip

# For each operator, what to wrap its rule in.
DISPUTED: dict[str, Callable[[ShapeRule], ShapeRule]] = {
    **dict.fromkeys(_POOLS, _pool),
    "ConvTranspose": _conv_transpose,
    "com.microsoft::ConvTransposeWithDynamicPads": _conv_transpose,
    "Resize": _resize,
    "Slice": _slice,
    "NonZero": _nonzero,
}


def without_disputes(nodes: Sequence[Node], values: Mapping[str, Value]) -> list[Node]:
    """The same nodes, with rules that leave those sizes open at any depth.

    `values` is what inference gave. A node that surely has no such size is returned as it is.
    """

    @functools.cache
    def opened_body(body: Subgraph) -> Subgraph:
        inner = [opened(node, body.constants) for node in body.nodes]
        return body if inner == body.nodes else evolve(body, nodes=inner)

    def opened(node: Node, known: Mapping[str, Value]) -> Node:
        old = node.op
        if isinstance(old, FunctionOp) and (body := opened_body(old.body)) is not old.body:
            return node._replace(op=FunctionOp(old.name, dict(old.attrs), body))
        if not isinstance(old, OnnxOp) or (rule := old.rule) is None:
            return node
        wrap = DISPUTED.get(rule.name.removeprefix("ai.onnx::"))
        bodies = {name: opened_body(body) for name, body in old.bodies.items()}
        if wrap is not None and _may_be_disputed(old, [known.get(name) for name in node.inputs]):
            rule = evolve(rule, function=wrap(rule.function))
        elif bodies == old.bodies:
            return node
        attrs = {**old.attrs, **bodies}
        new = OnnxOp(old.domain, old.name, old.opset, attrs, old.outputs, rule)
        return node._replace(op=new)

    return [opened(node, values) for node in nodes]


def _may_be_disputed(op: Op, inputs: Sequence[Value]) -> bool:
    """A quick look, which spares most models a second inference."""
    if op.name == "Slice":
        strides = [getattr(given, "values", None) or [None] for given in inputs[4:]]
        return not all(isinstance(n, int) and n >= 1 for given in strides for n in given)
    return (
        op.name == "NonZero"
        or op.attrs.get("auto_pad", "NOTSET") != "NOTSET"
        or op.attrs.get("keep_aspect_ratio_policy", "stretch") != "stretch"
        or op.attrs.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    )
