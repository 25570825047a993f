"""The ops of ONNX nodes, and the checks of a node against ONNX's schema for its operator."""

from __future__ import annotations

import difflib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from types import MappingProxyType
from typing import TYPE_CHECKING

from attrs import evolve

from symshape.algebra import ShapeError
from symshape.engine.ir import MalformedError, Node, Op, Outputs, Subgraph, signature_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import RULES, Rule
from symshape.engine.ir.subgraphs import Closure
from symshape.engine.ir.types import DType, TensorType, Unknown, Value
from symshape.engine.messages import suggestions
from symshape.ops.onnx import protos
from symshape.ops.onnx.caution import Caution
from symshape.ops.onnx.decoding import Attribute, Attributes, dtype_of, wrong_type
from symshape.pickling import stored_as

if TYPE_CHECKING:
    from onnx.defs import OpSchema

# The ONNX attribute type that an adapter's parameter takes, by the text of its annotation.
_ATTRIBUTE_TYPES = {
    "int": "INT", "TensorType | int": "INT", "float": "FLOAT", "str": "STRING",
    "TensorType": "TENSOR", "Input": "TENSOR", "Closure": "GRAPH",
    "Ints": "INTS", "Sequence[int]": "INTS",
    "Sequence[float]": "FLOATS", "Sequence[str]": "STRINGS",
}  # fmt: skip
_PYTHON_TYPES = {"INT": int, "FLOAT": float, "STRING": str, "TENSOR": TensorType}
_MIN_SIMILARITY = 0.7  # The names "axes" and "axis" have a similarity of 0.75.


@stored_as("onnx node")
class OnnxOp(Op):
    """An ONNX operator with its attributes.

    Its inputs are those of the ONNX node, followed by the outer values that the node's subgraphs
    read. `captured` has the names of those values.
    """

    name = ""
    dialect = "onnx"
    attrs: Attributes = MappingProxyType({})
    is_trusted = True
    caution = Caution.NONE

    def __init__(
        self,
        domain: str,
        name: str,
        opset: int,
        attrs: dict[str, Attribute],
        outputs: int,
        rule: Rule | str | None,
    ) -> None:
        self.domain, self.name, self.opset, self.outputs = domain, name, opset, outputs
        self.attrs = attrs
        self.rule = RULES.find(rule, opset) if isinstance(rule, str) else rule
        self.is_trusted = self.rule is None or self.rule.is_built_in
        self.bodies: dict[str, Subgraph] = {}
        self.captured: list[str] = []
        if Subgraph in map(type, attrs.values()):
            self.bodies = {key: value for key, value in attrs.items() if type(value) is Subgraph}
            self.captured = list({name: None for b in self.bodies.values() for name in b.captured})
        self._keywords: dict[str, Attribute] | None = None

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        if self.rule is None:
            op.note("no rule", f"no rule for {self.domain}::{self.name} of version {self.opset}")
            raise Unknown
        keywords = self._keywords
        if keywords is None:
            keywords = self._keywords = self._read_keywords(self.rule)
        if self.bodies:
            own = len(inputs) - len(self.captured)
            inputs, outer = inputs[:own], dict(zip(self.captured, inputs[own:], strict=True))
            subgraphs = {
                k: Closure(body, outer) for k, body in self.bodies.items() if k in keywords
            }
            keywords = keywords | subgraphs
        try:
            result = self.rule.function(op, *inputs, **keywords)
        except (ShapeError, Unknown):
            raise
        except Exception as error:
            raise MalformedError(
                self._fault(inputs) or f"the node cannot be read: {error}"
            ) from error
        count = len(result) if isinstance(result, list) else 1
        if count < self.outputs:
            raise MalformedError(
                f"the node names {self.outputs} outputs, but the operator has only {count}"
            )
        return result

    def _read_keywords(self, rule: Rule) -> dict[str, Attribute]:
        """The keyword arguments for the adapter. Raises if an attribute is invalid."""
        function, bound = rule.function, 0
        if isinstance(function, partial) and not function.keywords:  # `inspect` is slow on these.
            bound, function = len(function.args), function.func
        signature = signature_of(function)
        names = signature.positional[bound:] + signature.keyword_only
        omitted = frozenset(names).difference(self.attrs)
        for name, value in self.attrs.items():
            if name in names:
                annotation = str(signature.annotations.get(name)).removesuffix(" | None")
                kind = _ATTRIBUTE_TYPES.get(annotation)
                if kind and not _has_type(value, kind):
                    # A user's rule may accept more than its annotations say.
                    self._check_attributes(
                        wrong_type(name, kind, value) if rule.is_built_in else None
                    )
            elif not name or (isinstance(value, int | tuple) and _resembles(name, omitted)):
                self._check_attributes()
        given: dict[str, Attribute] = {**self.attrs, "outputs": self.outputs, "opset": self.opset}
        if "caution" in names and rule.is_built_in:
            given["caution"] = self.caution
        if signature.takes_any_keyword:
            return given
        return {name: given[name] for name in names if name in given}

    def _check_attributes(self, suspected_fault: str | None = None) -> None:
        """Raise if the schema rejects an attribute or, without a schema, if a fault is given."""
        schema = find_schema(self.domain, self.name, self.opset)
        if fault := attribute_fault(schema, self.attrs) if schema else suspected_fault:
            raise MalformedError(fault)

    def _fault(self, inputs: Sequence[Value]) -> str | None:
        schema = find_schema(self.domain, self.name, self.opset)
        if schema is None:
            return None
        return input_fault(schema, inputs) or attribute_fault(schema, self.attrs)

    def fallback(self, op: Context, *inputs: Value) -> list[TensorType]:
        schema = find_schema(self.domain, self.name, self.opset)
        return [
            TensorType(None, output_dtype(schema, index, inputs) if schema else None)
            for index in range(self.outputs)
        ]


def with_caution(nodes: Sequence[Node], caution: Caution) -> list[Node]:
    """The same nodes with ops that have this level of caution, in subgraphs and functions too.

    A node is kept as it is if caution can make no difference to it.
    """

    @cache
    def cautious(op: Op) -> Op:
        if isinstance(op, FunctionOp):
            return FunctionOp(op.name, dict(op.attrs), cautious_body(op.body))
        if not isinstance(op, OnnxOp) or not (op.bodies or _takes_caution(op.rule)):
            return op
        attrs = {**op.attrs, **{name: cautious_body(body) for name, body in op.bodies.items()}}
        new = OnnxOp(op.domain, op.name, op.opset, attrs, op.outputs, op.rule)
        new.caution = caution
        return new

    def cautious_body(body: Subgraph) -> Subgraph:
        return evolve(body, nodes=cautious_nodes(body.nodes))

    def cautious_nodes(nodes: Sequence[Node]) -> list[Node]:
        return [n if (op := cautious(n.op)) is n.op else n._replace(op=op) for n in nodes]

    return cautious_nodes(nodes)


def _takes_caution(rule: Rule | None) -> bool:
    return rule is not None and "caution" in signature_of(rule.function).names


@stored_as("onnx function")
class FunctionOp(Op):
    """A call of an ONNX function. Its outputs are inferred from the function's body."""

    name = ""
    dialect = "onnx"
    attrs: Attributes = MappingProxyType({})

    def __init__(self, name: str, attrs: dict[str, Attribute], body: Subgraph) -> None:
        self.name, self.attrs, self.body = name, attrs, body

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        omitted = [None] * (len(self.body.inputs) - len(inputs))
        outputs = self.body.run(op, [*inputs, *omitted], {})
        # Each call in the body adds its records again, even if it was memoised. Merge the
        # duplicates, or their number would grow exponentially with the depth of the calls.
        op.needs[:], op.notes[:] = dict.fromkeys(op.needs), dict.fromkeys(op.notes)
        op.flops[:] = [(count, *factors) for factors, count in Counter(op.flops).items()]
        return outputs

    def fallback(self, op: Context, *inputs: Value) -> list[TensorType]:
        return [TensorType(None, None) for _ in self.body.outputs]


@lru_cache(maxsize=256)  # Each Conv of a model asks the same questions.
def _resembles(name: str, others: frozenset[str]) -> bool:
    """Whether an attribute looks like a misspelling of one of these parameters."""
    near = [other for other in others if _max_similarity(name, other) >= _MIN_SIMILARITY]
    return bool(near and difflib.get_close_matches(name, near, cutoff=_MIN_SIMILARITY))


def _max_similarity(a: str, b: str) -> float:
    """A cheap upper bound on difflib's similarity ratio: only shared letters can match."""
    shared = min(sum(map(a.__contains__, b)), sum(map(b.__contains__, a)))
    return 2 * shared / (len(a) + len(b))


# ONNX's schemas. Loading them takes longer than inferring most models, so they are read only when
# a node looks wrong or its rule gives up.


def find_schema(domain: str, name: str, opset: int) -> OpSchema | None:
    from onnx import defs

    try:
        return defs.get_schema(name, opset, "" if domain == "ai.onnx" else domain)
    except defs.SchemaError:
        return None


def output_dtype(schema: OpSchema, index: int, inputs: Sequence[Value]) -> DType | None:
    """An output's dtype, if the schema fixes it or ties it to the dtype of an input."""
    output = schema.outputs[min(index, len(schema.outputs) - 1)]
    if len(output.types) == 1 and (only := next(iter(output.types))).startswith("tensor("):
        return dtype_of(protos.TensorProto.DataType.Value(only[7:-1].upper()))
    for formal, actual in zip(schema.inputs, inputs, strict=False):
        linked = formal.type_str == output.type_str and output.is_homogeneous
        if linked and isinstance(actual, TensorType):
            return actual.dtype
    return None


def attribute_fault(schema: OpSchema, attrs: Mapping[str, object]) -> str | None:
    """What is wrong with a node's attributes, if anything."""
    formals = schema.attributes
    for name, value in attrs.items():
        if name not in formals:
            return f"{schema.name} has no attribute {name!r}{suggestions(name, formals)}"
        kind = str(formals[name].type).removeprefix("AttrType.")
        if not _has_type(value, kind):
            return wrong_type(name, kind, value)
    missing = [name for name, formal in formals.items() if formal.required and name not in attrs]
    return f"the attribute {missing[0]!r} is missing" if missing else None


def _has_type(value: object, kind: str) -> bool:
    """Whether an attribute's value has this ONNX type. All items of a list have the same type."""
    if kind.endswith("S"):
        return isinstance(value, tuple) and (not value or _has_type(value[0], kind[:-1]))
    if kind in _PYTHON_TYPES:
        return isinstance(value, _PYTHON_TYPES[kind])
    return not isinstance(value, int | float | str | tuple)


def input_fault(schema: OpSchema, inputs: Sequence[Value]) -> str | None:
    """What is wrong with a node's inputs, if anything."""
    if not schema.min_input <= len(inputs) <= schema.max_input:
        least, most = schema.min_input, schema.max_input
        wanted = f"at least {least}" if len(inputs) < least else f"at most {most}"
        return (
            f"the number of inputs must be {least if least == most else wanted}, not {len(inputs)}"
        )
    for index, actual in enumerate(inputs):
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        if actual is None and formal.option != schema.FormalParameterOption.Optional:
            return f"the input {formal.name!r} is missing"
        takes_tensors = all(kind.startswith("tensor") for kind in formal.types)
        if takes_tensors and not isinstance(actual, TensorType | None):
            return f"the input {formal.name!r} must be a tensor, not a {actual!r}"
    return None
