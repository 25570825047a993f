"""Runs the engine on an editable graph, in a way that makes every formula safe to rewrite with.

The engine makes no assumptions here, so its formulas hold at every legal size. It sees neither
annotations nor weights, and the rules leave open whatever onnxruntime does differently.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from attrs import field, frozen
from onnx import AttributeProto

import symshape as ss
from symshape.algebra import Dim, Expr, Int, Real, Var, parts_of, variables_of
from symshape.analysis.access import workspace_of
from symshape.engine.ir import Node, Op, Outputs, Subgraph, new_tuple
from symshape.engine.ir.registry import Rule
from symshape.engine.ir.types import Element, Value
from symshape.frontends.onnx import reader
from symshape.frontends.onnx.tensors import (
    floats_deciding_sizes,
    is_read_for_inference,
    stored_type,
)
from symshape.ops.onnx.caution import Caution
from symshape.ops.onnx.decoding import Attribute
from symshape.ops.onnx.nodes import OnnxOp
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel, OnnxNode, kind_of

# The outputs of control flow that is nested deeper than this count as unknown. Each subgraph is
# also inferred on its own, so without a limit the work would grow with the square of the depth.
_MAX_DEPTH = 4

# The prefixes of the variables that stand for a size after float rounding or integer wrap-around.
ROUNDED, WRAPPED = "rounded", "wrapped"


@frozen
class Root:
    """The main graph or the function that contains the graph being inferred.

    For a function, `attributes` holds those on which all its calls agree. None means that no call
    sets the attribute.
    """

    model: OnnxModel
    graph: OnnxGraph
    attributes: Mapping[str, AttributeProto | None] = field(factory=dict)

    @property
    def is_function(self) -> bool:
        return self.graph is not self.model.graph


def new_builder() -> ss.GraphBuilder:
    return ss.GraphBuilder(ss.SymbolEngine(assumptions=()))


def infer(
    builder: ss.GraphBuilder,
    root: Root,
    graph: OnnxGraph,
    caution: Caution = Caution.SIZES_AND_CHECKS,
) -> GraphFacts:
    """Add a graph's constants and nodes to a builder that holds its inputs and captured values.

    Raises ShapeError if the graph cannot run.
    """
    model = root.model
    functions = {(f.domain or "ai.onnx", f.name, f.overload): f for f in model.source.functions}
    context = reader.ReadContext(builder.engine.rules, functions, make_op=partial(_new_op, caution))
    bound = {name: value for name, value in root.attributes.items() if value is not None}
    translator = _Translator(
        model, caution, context, model.opsets(root.graph), bound if root.is_function else None
    )
    nodes = translator.translate(graph, root)
    if functions:
        reader.size_and_depth(nodes)  # This refuses calls that expand to too many nodes.
    stored, known = _stored_types(graph, nodes), builder.values
    builder.constants({name: tensor for name, tensor in stored.items() if name not in known})
    builder.extend(nodes)
    return GraphFacts(builder, _loop_inputs(nodes, builder))


class RepeatedInference:
    """Infers several versions of one main graph, each in a copy of an engine that has its inputs.

    Each version learns its facts anew, and gets the same result as it would in a new engine. But
    while it has learned the same as an earlier version, it takes over that one's results.
    """

    def __init__(self, inputs: ss.SymbolEngine) -> None:
        workspace_of(inputs).graph.share_results_with_copies()
        self._inputs = inputs
        self._by_history: dict[int, GraphFacts] = {}

    def infer(self, model: OnnxModel) -> GraphFacts:
        engine = self._inputs.fork()
        facts = infer(ss.GraphBuilder(engine), Root(model, model.graph), model.graph)
        facts.share_answers(self._by_history.setdefault(workspace_of(engine).graph.history, facts))
        return facts


def _loop_inputs(nodes: Sequence[Node], builder: ss.GraphBuilder) -> dict[str, list[Value]]:
    """For each input of a loop's body, its type in each run of the body that the engine recorded.

    The engine records either one run that covers all trips, or one run for each trip.
    """
    found: dict[str, list[Value]] = {}
    for node, call in zip(reversed(nodes), reversed(builder.calls), strict=False):
        if call.runs and isinstance(node.op, OnnxOp) and node.op.name in ("Loop", "Scan"):
            for run in call.runs:
                for name in run.body.inputs:
                    found.setdefault(name, []).append(run.values[name])
    return found


class _Translator(reader.NodeReader):
    """Turns editable nodes into the engine's nodes. The base class decodes their attributes."""

    def __init__(
        self,
        model: OnnxModel,
        caution: Caution,
        context: reader.ReadContext,
        opsets: Mapping[str, int],
        bound: Mapping[str, AttributeProto] | None,
    ) -> None:
        super().__init__(context, opsets, bound)
        self._model, self._caution = model, caution
        self._decoded = model.decoded_ops.setdefault((caution, *opsets.items()), {})

    def translate(self, graph: OnnxGraph, root: Root | None) -> list[Node]:
        """`root` contains the graph. It is None inside a function that is read for one call."""
        nodes, recall = [], self._decoded.get
        for node in graph.nodes:
            op, inputs = recall((node.signature, len(node.outputs))), node.inputs
            if op is None or node.bodies:
                op, inputs = self._op_and_inputs(node, root)
            nodes.append(new_tuple(Node, (op, inputs, node.outputs, node.proto.name)))
        return nodes

    def _op_and_inputs(self, node: OnnxNode, root: Root | None) -> tuple[Op, list[str]]:
        references = {attribute.ref_attr_name for attribute in node.proto.attribute} - {""}
        if root is not None:
            is_too_deep = node.bodies and len(self._context.nesting) >= _MAX_DEPTH
            if is_too_deep or (root.is_function and not references <= root.attributes.keys()):
                return OnnxOp("symshape", "Unknown", 1, {}, len(node.outputs), None), []
        bodies = {}
        for name, body in node.bodies.items():
            with self._context.inside(None):
                bodies[name] = self._subgraph(body, root)
        op = self.op_of(node.proto, bodies)
        if not isinstance(op, OnnxOp):
            return op, node.inputs
        if not op.bodies and not references:
            self._decoded[node.signature, len(node.outputs)] = op
        return op, [*node.inputs, *(node.opaque_reads.get(name, name) for name in op.captured)]

    def _function_body(
        self,
        key: reader.FunctionKey,
        opsets: Mapping[str, int],
        bound: Mapping[str, AttributeProto],
    ) -> Subgraph:
        domain, name, overload = key
        body = self._model.functions[kind_of(domain, name), overload]
        translator = _Translator(self._model, self._caution, self._context, opsets, bound)
        return translator._subgraph(body, None)

    def _subgraph(self, graph: OnnxGraph, root: Root | None) -> Subgraph:
        nodes = self.translate(graph, root)
        constants = _stored_types(graph, nodes)
        inputs = {v.name: reader.declared_rank(v) for v in graph.inputs if v.name not in constants}
        size, depth = reader.size_and_depth(nodes)
        return Subgraph(inputs, constants, nodes, graph.results, graph.captured, size, depth)


def _stored_types(graph: OnnxGraph, nodes: Sequence[Node]) -> dict[str, ss.TensorType]:
    """The types of a graph's constants and defaults, with the elements that inference needs."""
    types = {name: _type_of(constant, False) for name, constant in graph.constants.items()}
    types |= {n: _type_of(graph.constants[n], True) for n in floats_deciding_sizes(types, nodes)}
    return types | {name: stored_type(tensor) for name, tensor in graph.defaults.items()}


def _type_of(constant: Constant, any_floats: bool) -> ss.TensorType:
    is_read = is_read_for_inference(constant.code, constant.dims, any_floats)
    array = constant.array if is_read else None
    elements = None if array is None else array.ravel().tolist()
    return ss.TensorType(constant.dims, constant.dtype, elements)


# Results that rewrites should not use, although the rules infer them correctly


def _new_op(
    caution: Caution,
    domain: str,
    name: str,
    opset: int,
    attrs: dict[str, Attribute],
    outputs: int,
    rule: Rule | None,
) -> OnnxOp:
    is_coarse = caution and kind_of(domain, name) in _COARSENINGS
    op = (_CoarseOp if is_coarse else OnnxOp)(domain, name, opset, attrs, outputs, rule)
    op.caution = caution
    return op


class _CoarseOp(OnnxOp):
    """An op that replaces some of its rule's formulas by fresh variables."""

    def infer(self, op: ss.Context, *inputs: Value) -> Outputs:
        result = super().infer(op, *inputs)
        if not isinstance(result, ss.TensorType):
            return result
        return _COARSENINGS[self.name](op, inputs[0] if inputs else None, result)


def _is_rounded(value: Element) -> bool:
    """Whether an integer formula contains float arithmetic.

    Such formulas grow with each layer, and the prover can conclude nothing from them. They do not
    arise if the sizes are known to be small enough for floats to be exact.
    """
    return isinstance(value, Expr) and any(isinstance(part, Real) for part in parts_of([value]))


def _after_cast(op: ss.Context, source: Value, result: ss.TensorType) -> ss.TensorType:
    """Name each integer that was rounded from a float, or that may have wrapped around."""
    if result.values is None or result.dtype is None or result.dtype.kind not in "iu":
        return result
    assert isinstance(source, ss.TensorType)
    values: list[Element] = []
    for old, new in zip(source.values or (), result.values, strict=True):
        if isinstance(old, Int) and new is not old:
            values.append(op.fresh(WRAPPED, None))
        else:
            values.append(op.fresh(ROUNDED, None) if _is_rounded(new) else new)
    return ss.TensorType(result.dims, result.dtype, values)


def _after_resize(op: ss.Context, source: Value, result: ss.TensorType) -> ss.TensorType:
    """Name each size that was rounded from a float."""

    def named(size: Dim) -> Dim:
        return op.fresh(ROUNDED, int(op.holds(size >= 1))) if _is_rounded(size) else size

    return result if result.dims is None else ss.TensorType(map(named, result.dims), result.dtype)


def _after_arithmetic(op: ss.Context, source: Value, result: ss.TensorType) -> ss.TensorType:
    """Drop elements that may overflow. Sizes never do, but data may, as when it is hashed."""
    variables = (v for element in result.values or () for v in variables_of(element))
    data = (v for v in variables if v.role != "dim" and isinstance(v, Var))
    return result if all(op.holds(v >= 0) for v in data) else result.like()


def _after_has_element(op: ss.Context, source: Value, result: ss.TensorType) -> ss.TensorType:
    """Drop the answer, since an optional that enters a subgraph is declared there as a tensor."""
    return result.like()


_Coarsening: TypeAlias = Callable[[ss.Context, Value, ss.TensorType], ss.TensorType]
_COARSENINGS: dict[str, _Coarsening] = {
    **dict.fromkeys(("Cast", "CastLike"), _after_cast),
    **dict.fromkeys(("Resize", "Upsample"), _after_resize),
    **dict.fromkeys(("Add", "Sub", "Mul", "Pow", "ReduceSum", "ReduceProd"), _after_arithmetic),
    "OptionalHasElement": _after_has_element,
}
