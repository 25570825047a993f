"""Adds nodes that make a model fail on a request that breaks a fact which a rewrite relied on.

ONNX has no assert operator. Each fact therefore gets a Gather, named after the fact, that picks 1
from a table if the fact holds and has an index out of range otherwise. A *gate* multiplies each
input by that 1, so the check runs before the rest of the model and cannot be removed as dead code.
"""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np
import onnx
from attrs import evolve
from onnx import TensorProto

import symshape as ss
from symshape.algebra import (
    Dim,
    Expr,
    Truth,
    Var,
    all_of,
    as_dim,
    eq,
    negate,
    parts_of,
    prod,
    terms_of,
    text,
    variables_of,
)
from symshape.codegen.overflow import INT64_MAX
from symshape.engine.derived import undefined_when
from symshape.engine.ir.scope import facts_of
from symshape.engine.ir.types import variables_in
from symshape.frontends.onnx.metadata import condition_in, recorded_facts
from symshape.ops.control.sequences import OptionalType, SequenceType
from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.analysis.inference import new_builder
from symshape.rewriting.interface import Premises, cannot_restate, inputs_of
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import NameSupply, OnnxGraph, OnnxModel, OnnxNode
from symshape.rewriting.ir.value_info import with_name

_LABEL = "symshape requires "  # The name of a check is this, followed by the fact.
_STEM = "symshape_check"  # The prefix of all other added nodes and values.
_GATE = f"{_STEM}_gate"  # The prefix of the gates.
_OLDEST_OPSET = 7  # Before it, runtimes have no arithmetic on integers.
_FIRST_INTEGER_LESS = 9  # The first opset in which Less takes integers.
# If a model has more inputs, only those that the checks read get a gate. A gate may copy its input,
# and a decoder has dozens of caches.
_MAX_GATES = 4
_COMPARISONS = ("ge", "eq", "ne")
_MULTIPLIED = (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64)


def is_assertion(name: str) -> bool:
    """Whether the node of this name was added to check facts. A tool may have added a prefix."""
    return _LABEL in name or _STEM in name


def earlier_premises(model: OnnxModel) -> Premises:
    """The facts that a simplified model records. Those that it checks are the ones relied on.

    Another tool may have renamed or fixed the dims since, so a check's nodes say what its fact is.
    """
    checks = (x for x in model.graph.nodes if x.kind == "Gather" and _LABEL in x.proto.name)
    named = {check.proto.name.partition(_LABEL)[2]: check for check in checks}
    tested = {fact: _tested_by(model, check, fact) for fact, check in named.items()}
    facts = (tested.get(fact, fact) for fact in (*recorded_facts(model.source), *tested))
    recorded = [*dict.fromkeys(filter(None, facts))]
    return Premises(recorded=recorded, relied_on=[*filter(None, tested.values())])


def _tested_by(model: OnnxModel, check: OnnxNode, fact: str) -> str | None:
    """The fact that a check named after `fact` tests now, or None if that always holds.

    It is still `fact` if a new check of that would compute the same index.
    """
    graph, inputs, indices = model.graph, inputs_of(model), [check.inputs[1]]
    checker = _Checker(graph, inputs, model.opset(graph))
    with suppress(ss.ShapeError):
        checker.check(fact)
        indices.append(checker.nodes[-1].inputs[1])
    nodes, constants = [*graph.nodes, *checker.nodes], graph.constants | checker.constants
    graph = evolve(graph, nodes=nodes, constants=constants, results=indices)
    model = evolve(model, graph=graph.without_dead(lambda _: False))
    known = Premises().infer_by_specification(model, new_builder())
    old, *new = map(known.elements, indices)
    if new == [old] and not (old and is_static(old)):
        return fact
    holds = None if old is None else known.prover.simplify(eq(old[0], 0))
    if holds is False:
        raise ss.ShapeError(f"the model was simplified for {fact}, which its inputs now break")
    if holds is None or condition_in(inputs, text(holds)) is None:
        raise cannot_restate(fact)
    return None if holds is True else text(holds)


def without_assertions(model: OnnxModel) -> OnnxModel:
    """Bypass the gates. The checks then have no readers, and are removed with the dead nodes."""
    graph = model.graph
    added = [node for node in graph.nodes if is_assertion(node.proto.name)]
    if not added:
        return model
    gates = {x.outputs[0]: x.inputs[0] for x in added if _GATE in x.proto.name}
    made = {node.outputs[0] for node in added}
    value_info = {name: value for name, value in graph.value_info.items() if name not in made}
    return evolve(model, graph=evolve(graph, value_info=value_info).with_uses_replaced(gates))


def with_assertions(model: OnnxModel, facts: Sequence[str]) -> OnnxModel:
    """Add a check for each fact."""
    graph, opset = model.graph, model.opset(model.graph)
    checker = _Checker(graph, inputs_of(model), opset)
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
        graph = graph.with_uses_replaced({v.name: checker.gate(v.name, v, one) for v in tensors})
        # An input that is also an output of the same name cannot pass through a gate.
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


def _with_gated_output(
    graph: OnnxGraph, checker: _Checker, one: str, names: NameSupply
) -> OnnxGraph:
    """Gate an output instead, for a model that no longer reads any input tensor."""
    for index, output in enumerate(graph.outputs):
        if output.type.HasField("tensor_type") and output.name not in graph.given:
            if output.name in graph.defined:  # The gate needs that name.
                graph = _renamed(graph, output.name, names.fresh(f"{output.name}_unchecked"))
            results = [*graph.results]
            results[index] = checker.gate(results[index], output, one)
            return evolve(graph, results=results)
    return graph


def _renamed(graph: OnnxGraph, old: str, new: str) -> OnnxGraph:
    def name_of(name: str) -> str:
        return new if name == old else name

    nodes = [
        evolve(x, outputs=[*map(name_of, x.outputs)], matches_proto=False) for x in graph.nodes
    ]
    constants = {name_of(name): constant for name, constant in graph.constants.items()}
    return evolve(graph, nodes=nodes, constants=constants).with_uses_replaced({old: new})


def _sides(difference: Dim) -> tuple[Dim, Dim]:
    """Two formulas that have this difference. Comparing them needs no subtraction.

    That would overflow for `k >= -1` where `k` is INT64_MAX, as the end of a Slice often is.
    """
    terms = [(prod(atoms), factor) for atoms, factor in terms_of(difference) if atoms]
    left = sum(term * factor for term, factor in terms if factor > 0)
    if isinstance(left, Expr):
        return left, left - difference
    right = sum(term * -factor for term, factor in terms)
    return difference + right, right


class _Unsupported(Exception):
    """A part of a fact cannot be computed with ONNX nodes."""


class _Checker:
    """Computes formulas on int64 and bool scalars, with operators that every opset has."""

    def __init__(self, graph: OnnxGraph, inputs: ss.GraphBuilder, opset: int) -> None:
        self.nodes: list[OnnxNode] = []
        self.constants: dict[str, Constant] = {}
        self.types: dict[str, onnx.ValueInfoProto] = {}
        self.sources: set[str] = set()  # The inputs that the checks read.
        self._inputs, self._opset = inputs, opset
        self._made: dict[Hashable, str] = {}
        self._names = NameSupply(graph.defined)
        # Prefer inputs that are always read. One that only a branch reads may have any shape when
        # that branch is not taken.
        always = {name for node in graph.nodes for name in node.inputs} | {*graph.results}
        ever = {name for node in graph.nodes for name in node.reads}
        self._order = sorted(
            inputs.inputs, key=lambda n: (n in graph.defaults, n not in always, n not in ever)
        )

    def check(self, fact: str) -> str:
        """Add nodes that give the scalar 1 if the fact holds, and fail otherwise."""
        try:
            condition = condition_in(self._inputs, fact)
            if condition is None or self._opset < _OLDEST_OPSET:
                raise _Unsupported
            is_defined = negate(undefined_when(condition))  # Dividing by zero breaks a fact.
            condition = all_of([is_defined, condition])
            index = self._integer(self._is_any_broken([condition, *self._limits(condition)]))
        except (_Unsupported, OverflowError):
            raise ss.ShapeError(
                f"a rewrite relies on {fact}, but nodes of opset {self._opset} cannot check that; "
                "state it in int64 arithmetic on the inputs, or leave it unchecked (--unchecked)"
            ) from None
        output = self._names.fresh(_STEM)
        self.nodes.append(
            OnnxNode.make("Gather", [self._constant([1]), index], output, _LABEL + fact)
        )
        return output

    def _limits(self, condition: Truth) -> list[Truth]:
        """Bounds on the variables under which the check's arithmetic on scalar inputs fits int64.

        Sizes alone cannot be that large, since their tensors would not fit in memory.
        """
        comparisons = (part for part in parts_of([condition]) if part.op in _COMPARISONS)
        steps: list[Dim] = []
        for part in parts_of(side for each in comparisons for side in _sides(each.ints[0])):
            if part.op in ("sum", "floordiv") and any(v.role == "value" for v in part.variables):
                # Rounding a quotient down takes a product that is less than the divisor's square.
                steps.append(as_dim(part) if part.op == "sum" else part.dims[1] * part.dims[1])
        variables = [v for v in variables_in(tuple(steps)) if isinstance(v, Var)]
        for bits in range(62, 0, -1):
            limits = [end for v in variables for end in (v >= -(2**bits), v <= 2**bits)]
            facts = facts_of({}, limits)
            if all(max(map(abs, facts.bounds(step))) <= INT64_MAX for step in steps):
                return [limit for limit in limits if not self._inputs.facts.holds(limit)]
        raise _Unsupported

    def gate(self, name: str, declared: onnx.ValueInfoProto, one: str) -> str:
        """Add a copy of a value that can be computed only after the checks."""
        code, output = declared.type.tensor_type.elem_type, self._names.fresh(_GATE)
        if code in _MULTIPLIED:
            kind = "Mul"
            operand = one if code == TensorProto.INT64 else self.node("Cast", one, to=code)
        else:  # Mul lacks this type. Runtimes cannot infer this Reshape's shape, so it is declared.
            kind, operand = "Reshape", self.node("Mul", self.node("Shape", name), one)
            self.types[output] = with_name(declared, output)
        self.nodes.append(OnnxNode.make(kind, [name, operand], output, output))
        return output

    def node(self, kind: str, *inputs: str, **attributes: int) -> str:
        key = kind, inputs, *attributes.items()
        if key not in self._made:
            output = self._made[key] = self._names.fresh(_STEM)
            self.nodes.append(OnnxNode.make(kind, inputs, output, output, **attributes))
        return self._made[key]

    def _constant(self, data: int | list[int]) -> str:
        key = repr(data)
        if key not in self._made:
            name = self._made[key] = self._names.fresh(_STEM)
            self.constants[name] = Constant.of(np.array(data, "int64"))
        return self._made[key]

    def _integer(self, name: str) -> str:
        return self.node("Cast", name, to=TensorProto.INT64)

    def _is_zero(self, name: str) -> str:
        return self.node("Equal", name, self._constant(0))

    def _is_less(self, left: str, right: str) -> str:
        if self._opset >= _FIRST_INTEGER_LESS:
            return self.node("Less", left, right)
        operands = self.node("Sub", left, right), self._constant(0)
        return self.node("Less", *(self.node("Cast", x, to=TensorProto.FLOAT) for x in operands))

    def _chosen(self, condition: str, then: str, otherwise: str) -> str:
        gap = self.node("Sub", then, otherwise)
        return self.node("Add", otherwise, self.node("Mul", self._integer(condition), gap))

    def _is_any_broken(self, conditions: Iterable[Truth]) -> str:
        broken = map(self._is_broken, conditions)
        return functools.reduce(functools.partial(self.node, "Or"), broken)

    def _is_broken(self, condition: Truth) -> str:
        if not isinstance(condition, Expr):
            return self._is_zero(self._constant(int(condition)))
        if condition.op == "and":
            return self._is_any_broken(condition.conds)
        if condition.op == "or":
            broken = map(self._is_broken, condition.conds)
            return functools.reduce(functools.partial(self.node, "And"), broken)
        if condition.op not in _COMPARISONS:
            raise _Unsupported
        sides = [*map(self._number, _sides(condition.ints[0]))]
        if condition.op == "ge":
            return self._is_less(*sides)
        is_equal = self.node("Equal", *sides)
        return is_equal if condition.op == "ne" else self.node("Not", is_equal)

    def _number(self, formula: Dim) -> str:
        if not isinstance(formula, Expr):
            return self._constant(formula)
        if isinstance(formula, Var):
            return self._variable(formula)
        if formula.op == "sum":
            return functools.reduce(functools.partial(self.node, "Add"), self._terms(formula))
        if formula.op == "select":
            condition, then, otherwise = formula.choice
            return self._chosen(self._is_broken(condition), *map(self._number, (otherwise, then)))
        if formula.op not in ("floordiv", "min", "max", "broadcast"):
            raise _Unsupported
        pair = functools.partial(self._pair, formula.op)
        return functools.reduce(pair, map(self._number, formula.dims))

    def _terms(self, formula: Dim) -> Iterator[str]:
        for atoms, coefficient in terms_of(formula):
            factors: list[Dim] = [*atoms] if atoms and coefficient == 1 else [*atoms, coefficient]
            yield functools.reduce(functools.partial(self.node, "Mul"), map(self._number, factors))

    def _pair(self, op: str, a: str, b: str) -> str:
        if op == "broadcast":
            return self._chosen(self.node("Equal", a, self._constant(1)), b, a)
        if op != "floordiv":
            is_less = self._is_less(a, b)
            return self._chosen(is_less, a, b) if op == "min" else self._chosen(is_less, b, a)
        if b not in self.constants:  # Dividing by zero may kill the runtime.
            b = self.node("Add", b, self._integer(self._is_zero(b)))
        quotient = self.node("Div", a, b)  # It rounds towards zero.
        rest = self.node("Sub", a, self.node("Mul", quotient, b))
        was_rounded_up = self._is_less(self.node("Mul", rest, b), self._constant(0))
        return self.node("Sub", quotient, self._integer(was_rounded_up))

    def _variable(self, variable: Var) -> str:
        """Read a variable's value from the first input that holds it."""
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
                # A tensor with named elements is a vector, or has only one element.
                for _ in value.shape:
                    found = self.node("Gather", found, self._constant(index))
                return found
        return None
