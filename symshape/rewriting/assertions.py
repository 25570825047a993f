"""Nodes that make a model fail on a request that breaks a fact which a rewrite relied on.

ONNX has no operator for that. So each fact gets a Gather, named after it, that picks 1 from a table
if the fact holds, and is out of range if not. The inputs are multiplied by that 1. Then the check
runs before the rest of the model, and no tool can take it for dead code.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import onnx
from attrs import evolve
from onnx import TensorProto

import symshape as ss
from symshape.algebra import Dim, Expr, Truth, Var, terms_of, variables_of
from symshape.frontends.onnx.metadata import condition_in
from symshape.ops.control.sequences import OptionalType, SequenceType
from symshape.rewriting.ir.graph import Constant, Graph, Model, Names, Node
from symshape.rewriting.ir.reading import named

_LABEL = "symshape requires "  # The name of a check is this, followed by the fact.
_STEM = "symshape_check"  # of the names of the values and nodes that are added
_GATE = f"{_STEM}_gate"  # of the nodes that pass a value on once the checks have run
_OLDEST_OPSET = 7  # Before it, runtimes have no arithmetic on integers.
_FIRST_INTEGER_LESS = 9  # the opset from which Less takes integers
_MAX_GATES = 4  # With more inputs, only the needed ones are copied: a decoder has dozens of caches.
_MULTIPLIED = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)


def is_assertion(name: str) -> bool:
    """Whether the node of this name was added to check facts."""
    return name.startswith((_LABEL, _STEM))


def asserted_facts(model: Model) -> list[str]:
    names = (node.proto.name for node in model.graph.nodes)
    return [name.removeprefix(_LABEL) for name in names if name.startswith(_LABEL)]


def without_assertions(model: Model) -> Model:
    """Nothing reads the checks any more, so they go with the other dead nodes."""
    graph = model.graph
    added = [node for node in graph.nodes if is_assertion(node.proto.name)]
    if not added:
        return model
    gates = {x.outputs[0]: x.inputs[0] for x in added if x.proto.name.startswith(_GATE)}
    made = {node.outputs[0] for node in added}
    value_info = {name: value for name, value in graph.value_info.items() if name not in made}
    return evolve(model, graph=_reading(evolve(graph, value_info=value_info), gates))


def with_assertions(model: Model, facts: Sequence[str], inputs: ss.GraphBuilder) -> Model:
    """`inputs` declares the model's inputs, and knows none of the facts."""
    graph, opset = model.graph, model.opsets(model.graph).get("", 0)
    checker = _Checker(graph, inputs, opset)
    ones = [*map(checker.check, facts)]
    one = functools.reduce(functools.partial(checker.node, "Mul"), ones)
    ends = [*zip(graph.outputs, graph.results, strict=True)]
    read = {name for node in graph.nodes for name in node.reads}
    read.update(result for output, result in ends if output.name != result)
    tensors = [v for v in graph.inputs if v.name in read and v.type.HasField("tensor_type")]
    tensors = [value for value in tensors if value.name not in graph.defaults]
    if len(tensors) > _MAX_GATES:
        tensors = [value for value in tensors if value.name in checker.sources] or tensors[:1]
    if tensors:
        graph = _reading(graph, {v.name: checker.gate(v.name, v, one) for v in tensors})
        # An input that is an output under its own name cannot pass through a node.
        pairs = zip(ends, graph.results, strict=True)
        graph = evolve(graph, results=[old if o.name == old else new for (o, old), new in pairs])
        nodes = [*checker.nodes, *graph.nodes]
    else:
        graph = _with_gated_output(graph, checker, one, model.names)
        nodes = [*graph.nodes, *checker.nodes]
    constants, value_info = graph.constants | checker.constants, graph.value_info | checker.types
    return evolve(
        model, graph=evolve(graph, nodes=nodes, constants=constants, value_info=value_info)
    )


def _with_gated_output(graph: Graph, checker: _Checker, one: str, names: Names) -> Graph:
    """For a model whose outputs no longer depend on any tensor that a request gives."""
    for index, output in enumerate(graph.outputs):
        if output.type.HasField("tensor_type") and output.name not in graph.given:
            if output.name in graph.defined:  # The gate needs that name.
                graph = _renamed(graph, output.name, names.fresh(f"{output.name}_unchecked"))
            results = [*graph.results]
            results[index] = checker.gate(results[index], output, one)
            return evolve(graph, results=results)
    return graph


def _renamed(graph: Graph, old: str, new: str) -> Graph:
    def name_of(name: str) -> str:
        return new if name == old else name

    nodes = [evolve(x, outputs=[*map(name_of, x.outputs)], is_as_proto=False) for x in graph.nodes]
    constants = {name_of(name): constant for name, constant in graph.constants.items()}
    return _reading(evolve(graph, nodes=nodes, constants=constants), {old: new})


def _reading(graph: Graph, others: Mapping[str, str]) -> Graph:
    """The graph with other values in the place of some that it reads, in its subgraphs too."""

    def moved(node: Node) -> Node:
        node = node.reading([others.get(name, name) for name in node.inputs])
        if not node.bodies and not node.sealed:
            return node
        bodies = {key: _reading(body, others) for key, body in node.bodies.items()}
        sealed = {old: others.get(name, name) for old, name in node.sealed.items()}
        return evolve(node, bodies=bodies, sealed=sealed)

    results = [others.get(name, name) for name in graph.results]
    return evolve(graph, nodes=[*map(moved, graph.nodes)], results=results)


class _Unsupported(Exception):
    """A part of a fact has no nodes that compute it."""


class _Checker:
    """Computes formulas on int64 and bool scalars, with operators that every opset has."""

    def __init__(self, graph: Graph, inputs: ss.GraphBuilder, opset: int) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Constant] = {}
        self.types: dict[str, onnx.ValueInfoProto] = {}
        self.sources: set[str] = set()  # the inputs that the checks read
        self._inputs, self._opset = inputs, opset
        self._made: dict[object, str] = {}
        self._names = Names()
        self._names.taken |= graph.defined
        # A request may give any shape for an input that only a branch not taken would read.
        always = {name for node in graph.nodes for name in node.inputs} | {*graph.results}
        ever = {name for node in graph.nodes for name in node.reads}
        self._order = sorted(
            inputs.inputs, key=lambda n: (n in graph.defaults, n not in always, n not in ever)
        )

    def check(self, fact: str) -> str:
        """A scalar that is 1, or else a failure."""
        try:
            condition = condition_in(self._inputs, fact)
            if condition is None or self._opset < _OLDEST_OPSET:
                raise _Unsupported
            index = self._integer(self._is_broken(condition))
        except (_Unsupported, OverflowError):
            raise ss.ShapeError(
                f"a rewrite relies on {fact}, but nodes of opset {self._opset} cannot check that; "
                "state it in int64 arithmetic on the inputs, or leave it unchecked (--unchecked)"
            ) from None
        output = self._names.fresh(_STEM)
        self.nodes.append(Node.make("Gather", [self._constant([1]), index], output, _LABEL + fact))
        return output

    def gate(self, name: str, declared: onnx.ValueInfoProto, one: str) -> str:
        """A value equal to this one, which waits for the checks."""
        code, output = declared.type.tensor_type.elem_type, self._names.fresh(_GATE)
        if code in _MULTIPLIED:
            kind = "Mul"
            operand = one if code == TensorProto.INT64 else self.node("Cast", one, to=code)
        else:  # Runtimes cannot multiply every type, nor infer the shape of this Reshape.
            kind, operand = "Reshape", self.node("Mul", self.node("Shape", name), one)
            self.types[output] = named(declared, output)
        self.nodes.append(Node.make(kind, [name, operand], output, output))
        return output

    def node(self, kind: str, *inputs: str, **attributes: int) -> str:
        key = kind, inputs, *attributes.items()
        if key not in self._made:
            output = self._made[key] = self._names.fresh(_STEM)
            self.nodes.append(Node.make(kind, inputs, output, output, **attributes))
        return self._made[key]

    def _constant(self, data: int | list[int]) -> str:
        key = repr(data)
        if key not in self._made:
            name = self._made[key] = self._names.fresh(_STEM)
            self.constants[name] = Constant(None, np.array(data, "int64"))
        return self._made[key]

    def _integer(self, name: str) -> str:
        return self.node("Cast", name, to=TensorProto.INT64)

    def _is_zero(self, name: str) -> str:
        return self.node("Equal", name, self._constant(0))

    def _is_negative(self, name: str) -> str:
        operands = [name, self._constant(0)]
        if self._opset < _FIRST_INTEGER_LESS:
            operands = [self.node("Cast", operand, to=TensorProto.FLOAT) for operand in operands]
        return self.node("Less", *operands)

    def _chosen(self, condition: str, then: str, otherwise: str) -> str:
        gap = self.node("Sub", then, otherwise)
        return self.node("Add", otherwise, self.node("Mul", self._integer(condition), gap))

    def _is_broken(self, condition: Truth) -> str:
        if not isinstance(condition, Expr):
            return self._is_zero(self._constant(int(condition)))
        if condition.op in ("and", "or"):
            join = functools.partial(self.node, "Or" if condition.op == "and" else "And")
            return functools.reduce(join, map(self._is_broken, condition.args))
        if condition.op not in ("ge", "eq", "ne"):
            raise _Unsupported
        value = self._number(condition.args[0])
        if condition.op == "ge":
            return self._is_negative(value)
        is_zero = self._is_zero(value)
        return is_zero if condition.op == "ne" else self.node("Not", is_zero)

    def _number(self, formula: Dim) -> str:
        if not isinstance(formula, Expr):
            return self._constant(formula)
        if isinstance(formula, Var):
            return self._variable(formula)
        if formula.op == "sum":
            return functools.reduce(functools.partial(self.node, "Add"), self._terms(formula))
        if formula.op == "select":
            condition, then, otherwise = formula.args
            return self._chosen(self._is_broken(condition), *map(self._number, (otherwise, then)))
        if formula.op not in ("floordiv", "min", "max", "broadcast"):
            raise _Unsupported
        pair = functools.partial(self._pair, formula.op)
        return functools.reduce(pair, map(self._number, formula.args))

    def _terms(self, formula: Dim) -> Iterator[str]:
        for atoms, coefficient in terms_of(formula):
            factors: list[Dim] = [*atoms] if atoms and coefficient == 1 else [*atoms, coefficient]
            yield functools.reduce(functools.partial(self.node, "Mul"), map(self._number, factors))

    def _pair(self, op: str, a: str, b: str) -> str:
        if op == "broadcast":
            return self._chosen(self._is_zero(self.node("Sub", a, self._constant(1))), b, a)
        if op != "floordiv":
            is_less = self._is_negative(self.node("Sub", a, b))
            return self._chosen(is_less, a, b) if op == "min" else self._chosen(is_less, b, a)
        if b not in self.constants:  # Dividing by zero may kill the runtime.
            b = self.node("Add", b, self._integer(self._is_zero(b)))
        quotient = self.node("Div", a, b)  # It rounds towards zero.
        rest = self.node("Sub", a, self.node("Mul", quotient, b))
        was_rounded_up = self._is_negative(self.node("Mul", rest, b))
        return self.node("Sub", quotient, self._integer(was_rounded_up))

    def _variable(self, variable: Var) -> str:
        """Its value, from the first input that has it."""
        for name in self._order:
            if (found := self._read(variable, name)) is not None:
                self.sources.add(name)
                return found
        raise _Unsupported

    def _read(self, variable: Var, name: str) -> str | None:
        value = self._inputs.inputs[name]
        if isinstance(value, OptionalType) and variable in variables_of(value.present):
            return self._integer(self.node("OptionalHasElement", name))
        if isinstance(value, SequenceType) and variable is value.length:
            return self.node("SequenceLength", name)
        if not isinstance(value, ss.TensorType):
            return None
        for axis, size in enumerate(value.dims or ()):
            if size is variable:
                return self.node("Gather", self.node("Shape", name), self._constant(axis))
        for index, element in enumerate(value.values or ()):
            if variable in variables_of(element):
                found = name if value.dtype == "int64" else self._integer(name)
                for _ in value.shape:  # Elements have names in a vector, or if there is only one.
                    found = self.node("Gather", found, self._constant(index))
                return found
        return None
