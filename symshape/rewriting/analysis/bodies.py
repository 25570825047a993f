"""Infers the facts that hold inside a subgraph or a function.

Each body is inferred in an engine of its own, so that what it requires does not leak out. The
values that enter it are declared with what holds of them at every call, or on every trip of a loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress

import onnx
from attrs import evolve, frozen

import symshape as ss
from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Int,
    Truth,
    Var,
    Variable,
    negate,
    substitute,
    variables_of,
)
from symshape.engine.ir import shared_dims
from symshape.engine.ir.normalizing import MAX_BRANCH_FORMULA
from symshape.engine.ir.types import DType, Value
from symshape.rewriting.analysis.facts import GraphFacts, Sizes
from symshape.rewriting.analysis.inference import Root, infer, new_builder
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel, OnnxNode


@frozen
class _Argument:
    """What is known of a value whenever it enters a body.

    Each size is a formula of the outer graph, None if it is unknown, or some other key. Equal keys
    stand for equal sizes.
    """

    dtype: DType | None = None
    shape: tuple[Hashable, ...] | None = None
    elements: Sizes | None = None
    constant: Constant | None = None

    @classmethod
    def of(cls, facts: GraphFacts, name: str) -> _Argument:
        constant = facts.constants.get(name)
        return cls(facts.dtype(name), facts.shape(name), facts.elements(name), constant)


def facts_in_subgraph(
    root: Root, outer: GraphFacts, node: OnnxNode, body: OnnxGraph, current: Callable[[str], str]
) -> GraphFacts:
    """The facts inside a body of If, Loop, Scan or SequenceMap.

    `current` maps the name of an outer value to the value that has replaced it.
    """
    if node.has_attribute_refs:
        return GraphFacts()
    arguments = {name: _Argument.of(outer, current(name)) for name in body.captured}
    for index, value in enumerate(body.inputs):
        # After the first trip, a Loop's condition has whatever shape the body gave it.
        if (node.kind, index) != ("Loop", 1):
            arguments[value.name] = _on_every_trip(outer, outer.loop_inputs.get(value.name, ()))
    condition: object = (outer.elements(node.input(0)) or [None])[0]
    if node.kind != "If" or not isinstance(condition, Cond):
        return _infer_body(root, outer, body, arguments)
    is_then = body is node.bodies.get("then_branch")
    return _infer_body(root, outer, body, arguments, condition if is_then else negate(condition))


def _on_every_trip(outer: GraphFacts, types: Sequence[Value]) -> _Argument:
    """The dtype and sizes that are common to the types which the engine found for a loop input."""
    tensors = [tensor for tensor in types if isinstance(tensor, ss.TensorType)]
    if len(tensors) < len(types) or len({str(tensor.dtype) for tensor in tensors}) != 1:
        return _Argument()
    shapes = (tensor.dims and outer.simplified(tensor.dims) for tensor in tensors)
    return _Argument(tensors[0].dtype, shared_dims(shapes))


@frozen
class CallSite:
    """A node that calls a function, and the facts of the graph that it is in."""

    node: OnnxNode
    facts: GraphFacts


def facts_in_function(
    model: OnnxModel, function: OnnxGraph, calls: Sequence[CallSite]
) -> tuple[Root, GraphFacts]:
    """The attributes and the facts that hold inside a function at all of these calls."""
    root, arguments = Root(model, function, _agreed_attributes(function, calls)), {}
    for index, value in enumerate(function.inputs):
        given = [(call.facts, call.node.input(index)) for call in calls]
        if not all(name for _, name in given):
            return root, GraphFacts()  # An operator may behave differently without this input.
        arguments[value.name] = _at_every_call([_Argument.of(*each) for each in given])
    return root, _infer_body(root, GraphFacts(), function, arguments)


def _agreed_attributes(
    function: OnnxGraph, calls: Sequence[CallSite]
) -> dict[str, onnx.AttributeProto | None]:
    assert isinstance(function.source, onnx.FunctionProto)
    defaults = dict.fromkeys(function.source.attribute) | {
        attribute.name: attribute for attribute in function.source.attribute_proto
    }
    first, *others = (defaults | {a.name: a for a in call.node.proto.attribute} for call in calls)
    return {
        name: value
        for name, value in first.items()
        if not (value is not None and value.ref_attr_name)
        and all(other.get(name) == value for other in others)
    }


def _at_every_call(arguments: Sequence[_Argument]) -> _Argument:
    """Merge what the calls pass for one parameter.

    A size's key is the tuple of its formulas at all calls. Two sizes then have the same key exactly
    if they are equal at each call.
    """
    first = arguments[0]
    keys = {argument.constant and argument.constant.key for argument in arguments}
    if len(keys) == 1 and None not in keys:
        return first
    if len({str(argument.dtype) for argument in arguments}) > 1:
        first = evolve(first, dtype=None)
    shapes = [argument.shape for argument in arguments if argument.shape is not None]
    if len(shapes) < len(arguments) or len({*map(len, shapes)}) > 1:
        return _Argument(first.dtype)
    columns = zip(*shapes, strict=True)
    sizes = [c[0] if isinstance(c[0], int) and len({*c}) == 1 else c for c in columns]
    return _Argument(first.dtype, tuple(sizes))


def _infer_body(
    root: Root,
    outer: GraphFacts,
    body: OnnxGraph,
    arguments: Mapping[str, _Argument],
    premise: Truth = True,
) -> GraphFacts:
    with suppress(ss.ShapeError):  # A body that cannot run on these values is never entered.
        declarer = _ArgumentDeclarer(outer)
        for name in dict.fromkeys([*body.given, *body.captured]):
            declarer.add(name, arguments.get(name, _Argument()))
        declarer.assume(premise)
        return infer(declarer.builder, root, body)
    return GraphFacts()


class _ArgumentDeclarer:
    """Declares arguments in a new engine. Each outer variable becomes a dim with the same range."""

    def __init__(self, outer: GraphFacts) -> None:
        self.builder, self._outer = new_builder(), outer.prover
        self._dims: dict[Hashable, Dim] = {}

    def add(self, name: str, argument: _Argument) -> None:
        constant = argument.constant
        if constant is not None and constant.key is not None and constant.array is not None:
            self.builder.constant(name, constant.array)
            return
        shape = None if argument.shape is None else [*map(self._size, argument.shape)]
        values = None
        if argument.elements and all(map(_has_only_integers, argument.elements)):
            values = [substitute(each, self._inner_dims(each)) for each in argument.elements]
        self.builder.typed_input(name, ss.TensorType(shape, argument.dtype, values))

    def assume(self, premise: Truth) -> None:
        if premise is not True and _has_only_integers(premise):
            inner = substitute(premise, self._inner_dims(premise))
            if not self.builder.facts.holds(inner):
                self.builder.assume(inner)

    def _size(self, size: Hashable) -> Dim:
        if isinstance(size, int):
            return size
        if isinstance(size, Int) and size.size > MAX_BRANCH_FORMULA:
            # Such a formula grows with each If in a chain, so a new dim stands for it.
            if size not in self._dims:
                self._dims[size] = self.builder.dim("size", int(self._outer.holds(size >= 1)))
        elif isinstance(size, Int) and _has_only_integers(size):
            if size not in self._dims and size.args:
                self.assume(size >= int(self._outer.holds(size >= 1)))
            self._dims[size] = substitute(size, self._inner_dims(size))
        elif size is None or size not in self._dims:
            self._dims[size] = self.builder.dim("size")
        return self._dims[size]

    def _inner_dims(self, formula: Expr | int) -> dict[Variable, Dim]:
        """The dim that stands for each outer variable in a formula. Missing ones are declared."""
        variables = sorted(variables_of(formula), key=lambda variable: variable.serial)
        for variable in variables:
            if isinstance(variable, Var) and variable not in self._dims:
                ends = [int(n) if math.isfinite(n) else None for n in self._outer.bounds(variable)]
                divisor, remainder = self._outer.congruence(variable)
                steps = (divisor, remainder) if divisor else (1, 0)
                self._dims[variable] = self.builder.dim(variable.name, ends[0], ends[1], *steps)
        return {variable: self._dims[variable] for variable in variables}


def _has_only_integers(formula: Dim | Truth) -> bool:
    """Whether a formula is free of float variables."""
    return all(isinstance(variable, Var) for variable in variables_of(formula))
