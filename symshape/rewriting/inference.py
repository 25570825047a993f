"""Running the engine so that each of its formulas can carry a rewrite.

It makes no assumption, so its formulas hold at every legal size. It sees no annotation. Some of its
rules are made more cautious here: they give a fresh variable where runtimes disagree with the
specification, and where an exact formula would be too long to use.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

import onnx
from onnx import helper

import symshape as ss
from symshape.algebra import Dim, Expr, Int, Real, Var, eq, parts_of, variables_of
from symshape.rewriting.graph import FunctionKey, Graph, Model, Node, called
from symshape.rewriting.writing import Outliner

_OWN_DOMAIN = "symshape"  # of an operator that has no rule, and that only inference sees
# Subgraphs nested deeper count as unknown from outside. Each is also inferred by itself, and
# without this limit the work would grow with the square of the depth.
_MAX_DEPTH = 4
_INT32_MAX = 2**31 - 1

Bound: TypeAlias = Mapping[str, onnx.AttributeProto | None]  # None: no call sets the attribute
Caution: TypeAlias = Callable[..., Any]  # (op, result, inputs, attributes) to a weaker result


def new_engine() -> ss.SymbolEngine:
    engine = ss.SymbolEngine(assumptions=())
    for name, since, function in _cautious_rules():
        engine.rule(name, since=since)(function)
    return engine


def outline(model: Model, root: Graph, graph: Graph, bound: Bound) -> onnx.ModelProto:
    """A graph inside `root` as a model without weights, inputs or outputs."""
    opsets = model.opsets(root) | {_OWN_DOMAIN: 1}
    proto = onnx.ModelProto(ir_version=onnx.IR_VERSION)
    proto.opset_import.extend(helper.make_opsetid(*entry) for entry in opsets.items())
    writer = _Cutter(bound if root is not model.graph else None)
    for name, constant in graph.constants.items():
        writer.constant(constant, proto.graph.initializer.add(), name)
    writer.nodes(graph.nodes, proto.graph)
    for key in _reached(model, graph):
        Outliner().function(model.functions[key], proto.functions.add())
    return proto


def _reached(model: Model, graph: Graph) -> Collection[FunctionKey]:
    """The functions that a graph calls, at any remove."""
    found: dict[FunctionKey, None] = {}
    queue = [graph] if model.functions else []
    for caller in queue:
        for key in (called(node) for inner in caller.walk() for node in inner.nodes):
            if key in model.functions and key not in found:
                found[key] = None
                queue.append(model.functions[key])
    return found


class _Cutter(Outliner):
    """Writes an operator without a rule in the place of what cannot or need not be inferred.

    In a function's body, `bound` holds the attributes on which all calls agree.
    """

    def __init__(self, bound: Bound | None) -> None:
        super().__init__()
        self._bound, self._depth = bound, 0

    def nodes(self, nodes: list[Node], target: onnx.GraphProto | onnx.FunctionProto) -> None:
        self._depth += 1
        if self._bound is not None or self._depth > _MAX_DEPTH:
            nodes = [self._inferable(node) for node in nodes]
        super().nodes(nodes, target)
        self._depth -= 1

    def _inferable(self, node: Node) -> Node:
        references = {a.ref_attr_name for a in node.proto.attribute} - {""}
        bound = self._bound or {}
        if (node.bodies and self._depth > _MAX_DEPTH) or not references <= bound.keys():
            return _unknown(node.outputs)
        if not references:
            return node
        proto = onnx.NodeProto(op_type=node.proto.op_type, domain=node.proto.domain)
        proto.overload = node.proto.overload
        for attribute in node.proto.attribute:
            value = bound[attribute.ref_attr_name] if attribute.ref_attr_name else attribute
            if value is not None:
                proto.attribute.append(value)
                proto.attribute[-1].name = attribute.name
        return Node(node.kind, node.inputs, node.outputs, proto, node.bodies, node.sealed)


def _unknown(outputs: list[str]) -> Node:
    """A node of whose outputs nothing can be inferred."""
    proto = onnx.NodeProto(op_type="Unknown", domain=_OWN_DOMAIN)
    return Node(f"{_OWN_DOMAIN}::Unknown", [], outputs, proto)


@functools.cache
def _cautious_rules() -> list[tuple[str, int, Callable[..., Any]]]:
    ss.from_onnx(helper.make_model(onnx.GraphProto(name="empty")))  # This loads ONNX's rules.
    wrappers = {name: functools.partial(_with_caution, c) for name, c in _CAUTIONS.items()}
    by_rule = {f"ai.onnx::{name}": w for name, w in (wrappers | {"Concat": _concat}).items()}
    return [(r.name, r.since, by_rule[r.name](r.function)) for r in ss.rules if r.name in by_rule]


def _concat(function: Callable[..., ss.TensorType]) -> Callable[..., ss.TensorType]:
    """onnxruntime lets an empty part have any other dims, so none is taken to agree unproven."""

    @functools.wraps(function)
    def cautious(op: ss.Context, *parts: ss.TensorType, axis: int) -> ss.TensorType:
        rank = op.same_rank(parts)
        columns = [*zip(*(part.shape for part in parts), strict=True)]
        along = op.axis(axis, rank)
        differ = [
            index != along and not all(n is first or op.holds(eq(n, first)) for n in others)
            for index, (first, *others) in enumerate(columns)
        ]
        if not any(differ) or all(op.holds(size >= 1) for sizes in columns for size in sizes):
            return function(op, *parts, axis=axis)
        shape = [
            op.fresh("size") if d else sizes[0] for d, sizes in zip(differ, columns, strict=True)
        ]
        shape[along] = sum(columns[along])
        return ss.TensorType(shape, op.same_dtype(parts))

    return cautious


def _with_caution(caution: Caution, function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def cautious(op: ss.Context, *inputs: object, **attributes: object) -> object:
        return caution(op, function(op, *inputs, **attributes), inputs, attributes)

    return cautious


def _opened(op: ss.Context, result: Any, kept: int = 0) -> Any:
    """With fresh variables for all dims but the first `kept`."""
    if isinstance(result, list):
        return [_opened(op, tensor, kept) for tensor in result]
    if not isinstance(result, ss.TensorType) or result.dims is None:
        return result
    dims = [*result.dims[:kept], *(op.fresh("size") for _ in result.dims[kept:])]
    return ss.TensorType(dims, result.dtype)


def _short(op: ss.Context, value: Dim) -> Dim:
    """A variable in the place of an integer that comes out of float arithmetic.

    Such formulas grow with each layer, and no proof gets through them. They do not arise where the
    sizes are known to be small enough for floats to be exact.
    """
    if isinstance(value, Expr) and any(isinstance(part, Real) for part in parts_of([value])):
        return op.fresh("rounded", None)
    return value


def _cast(op: ss.Context, result: Any, inputs: Any, attributes: Any) -> Any:
    """An integer that may wrap around gets a variable too."""
    if result.values is None or result.dtype is None or result.dtype.kind not in "iu":
        return result
    values = [
        op.fresh("wrapped", None) if isinstance(old, Int) and new is not old else _short(op, new)
        for old, new in zip(inputs[0].values, result.values, strict=True)
    ]
    return ss.TensorType(result.dims, result.dtype, values)


def _arithmetic(op: ss.Context, result: Any, inputs: Any, attributes: Any) -> Any:
    """Formulas take no account of overflow. Sizes never come near it, but data may: a hash does."""
    variables = (v for element in result.values or () for v in variables_of(element))
    on_data = any(
        v.role != "dim" and isinstance(v, Var) and not op.holds(v >= 0) for v in variables
    )
    return result.like() if on_data else result


def _resize(op: ss.Context, result: Any, inputs: Any, attributes: Any) -> Any:
    if attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        return _opened(op, result)
    if result.dims is None:
        return result
    dims = [_short(op, size) for size in result.dims]
    for short, exact in zip(dims, result.dims, strict=True):
        if short is not exact:
            op.require(short >= int(op.holds(exact >= 1)), kind="bound")
    return ss.TensorType(dims, result.dtype)


def _pool(op: ss.Context, result: Any, inputs: Any, attributes: Any) -> Any:
    padding = attributes.get("auto_pad", "")
    is_dilated = max(attributes.get("dilations") or [1]) > 1
    disputed = (
        attributes.get("ceil_mode") if padding == "VALID" else "SAME" in padding and is_dilated
    )
    return _opened(op, result, kept=2) if disputed else result


def _conv_transpose(op: ss.Context, result: Any, inputs: Any, attributes: Any) -> Any:
    """With SAME padding, onnxruntime gives less where the kernel is shorter than the stride."""
    if "SAME" not in attributes.get("auto_pad", "") or inputs[1].dims is None:
        return result
    pairs = zip(inputs[1].dims[2:], attributes.get("strides") or (), strict=False)
    return result if all(op.holds(k >= stride) for k, stride in pairs) else _opened(op, result, 2)


def _slice(op: ss.Context, result: Any, inputs: Any, attributes: Any) -> Any:
    """Going backward to the largest integer gives nothing, but everything in onnxruntime."""
    if len(inputs) < 5 or inputs[4] is None:
        return result
    pairs = zip(inputs[2].values or (), inputs[4].values or (), strict=False)
    far = [step for end, step in pairs if isinstance(end, int) and end >= _INT32_MAX]
    return result if all(op.holds(step >= 1) for step in far) else _opened(op, result)


def _nonzero(op: ss.Context, result: Any, inputs: Any, attributes: Any) -> Any:
    return _opened(op, result) if inputs[0].dims == () else result


def _loop(op: ss.Context, results: Any, inputs: Any, attributes: Any) -> Any:
    """Without a trip, onnxruntime makes up the other dims of a scan output."""
    carried = max(len(inputs) - 2, 0)
    scanned = [
        x if not getattr(x, "dims", None) or op.holds(x.dims[0] >= 1) else _opened(op, x, kept=1)
        for x in results[carried:]
    ]
    return [*results[:carried], *scanned]


def _has_element(op: ss.Context, result: Any, inputs: Any, attributes: Any) -> Any:
    """A value that enters a subgraph may be an optional, though it is not declared as one."""
    return result.like()


_CAUTIONS: dict[str, Caution] = {
    "Cast": _cast, "CastLike": _cast, "Resize": _resize, "Upsample": _resize, "MaxPool": _pool,
    "AveragePool": _pool, "LpPool": _pool, "ConvTranspose": _conv_transpose, "Slice": _slice,
    **dict.fromkeys(("Add", "Sub", "Mul", "Pow", "ReduceSum", "ReduceProd"), _arithmetic),
    "NonZero": _nonzero, "Loop": _loop, "OptionalHasElement": _has_element,
}  # fmt: skip
