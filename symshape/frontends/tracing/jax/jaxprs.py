"""Turns a jaxpr into nodes of the graph. Calls are inlined, and loops and branches keep a body."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Container, Hashable, Mapping, Sequence
from functools import partial
from types import NoneType
from typing import NamedTuple

import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Var

from symshape.engine.ir import Node, Subgraph, TensorType
from symshape.engine.ir.rule_op import sharing_key
from symshape.frontends.tracing.introspection.sites import Site
from symshape.frontends.tracing.jax import internals
from symshape.frontends.tracing.jax.calls import JaxCall, type_of
from symshape.frontends.tracing.jax.numbers import SymbolicNumber, formula_of
from symshape.frontends.tracing.recording import Recording
from symshape.ops.jax.calls import JaxOp

# The primitives that only call a jaxpr, with the parameter that holds it.
_CALLS = {
    "jit": "jaxpr", "remat2": "jaxpr", "checkpoint": "jaxpr", "closed_call": "call_jaxpr",
    "call": "call_jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr",
    "custom_vmap_call": "call",
}  # fmt: skip
_CONVERTED = (SymbolicNumber, np.integer, ClosedJaxpr)


class _ScopedNode(NamedTuple):
    """A node, and the names of the scopes around it."""

    node: Node
    scopes: tuple[str, ...]


def record_jaxpr(recording: Recording, call: JaxCall, closed: ClosedJaxpr) -> list[str]:
    """Add the nodes of a call's jaxpr, and return the names of its outputs.

    The arrays that the function is given, and those that it refers to, count as its parameters.
    """
    builder = recording.builder
    reader = _JaxprReader(_Names(builder.values), {})
    arguments = [
        reader.converted(name, recording.type_of(name), type_of(variable.aval))
        for name, variable in zip(call.inputs, closed.jaxpr.invars, strict=True)
    ]
    outputs = reader.read(closed, arguments)
    for name, constant in reader.constants.items():
        builder.constant(name, constant)
    given = [name for name, entry in call.inputs.items() if not isinstance(entry, str)]
    sizes = {name: recording.type_of(name).size for name in (*given, *reader.arrays)}
    weights = {name: size for name, size in sizes.items() if isinstance(size, int)}
    recording.enter_module("")
    _record_scopes(recording, reader.steps, 0, {*outputs}, weights)
    recording.leave_module(call.title, partial(_parameters, weights, weights), tuple(outputs))
    builder.output(*outputs)
    return outputs


def _record_scopes(
    recording: Recording,
    steps: Sequence[_ScopedNode],
    depth: int,
    read_later: set[str],
    weights: Mapping[str, int],
) -> None:
    """Add the nodes, with a call of a submodule for each named scope. Flax names one per module."""
    groups = [
        list(group) for _, group in itertools.groupby(steps, lambda step: step.scopes[: depth + 1])
    ]
    reads = [{name for step in group for name in step.node.inputs} for group in groups]
    last_read = {name: index for index, names in enumerate(reads) for name in names}
    for index, group in enumerate(groups):
        scopes = group[0].scopes[: depth + 1]
        if len(scopes) == depth:
            recording.builder.extend([step.node for step in group])
            continue
        made = (name for step in group for name in step.node.outputs)
        outputs = [name for name in made if name in read_later or last_read.get(name, 0) > index]
        recording.enter_module(".".join(scopes))
        _record_scopes(recording, group, depth + 1, {*outputs}, weights)
        recording.leave_module("", partial(_parameters, weights, reads[index]), tuple(outputs))


def _parameters(weights: Mapping[str, int], names: Collection[str]) -> dict[int, int]:
    return {hash(name): weights[name] for name in names if name in weights}


class _Names:
    """Gives out names that no value of the graph has."""

    def __init__(self, taken: Container[str]) -> None:
        self._taken, self._serials = taken, itertools.count()

    def new(self, stem: str) -> str:
        names = (f"{stem}_{serial}" for serial in self._serials)
        return next(name for name in names if name not in self._taken)


class _JaxprReader:
    """Collects the nodes and the constants of the graph, or of one body."""

    def __init__(self, names: _Names, ops: dict[Hashable, JaxOp]) -> None:
        self._names, self._ops = names, ops
        self.steps: list[_ScopedNode] = []
        self.constants: dict[str, TensorType] = {}
        self.arrays: list[str] = []  # the constants that are not literals

    def read(
        self,
        jaxpr: Jaxpr | ClosedJaxpr,
        arguments: Sequence[str],
        scopes: tuple[str, ...] = (),
        caller: Site | None = None,
    ) -> list[str]:
        """Inline a jaxpr that is called inside these scopes, and return its outputs' names."""
        jaxpr = jaxpr.jaxpr if isinstance(jaxpr, ClosedJaxpr) else jaxpr
        names = dict(zip(jaxpr.invars, arguments, strict=True))
        for variable in jaxpr.constvars:
            names[variable] = self._constant("array", variable)
            self.arrays.append(names[variable])

        def name_of(atom: Var | Literal) -> str:
            return self._constant("literal", atom) if isinstance(atom, Literal) else names[atom]

        for equation in jaxpr.eqns:
            inputs = [name_of(atom) for atom in equation.invars]
            inside = scopes + internals.scopes_of(equation)
            site = internals.user_site_of(equation) or caller
            if parameter := _CALLS.get(equation.primitive.name):
                outputs = self.read(equation.params[parameter], inputs, inside, site)
            else:
                outputs = self._add(self._op(equation, site), inputs, inside, site)
            names.update(zip(equation.outvars, outputs, strict=True))
        return [name_of(atom) for atom in jaxpr.outvars]

    def converted(self, name: str, declared: TensorType, actual: TensorType) -> str:
        """An input as the function receives it. By default JAX narrows 64 bits to 32."""
        if declared.dtype == actual.dtype:
            return name
        return self._add(JaxOp("convert_element_type", {}, (actual,)), [name], (), None)[0]

    def _constant(self, stem: str, atom: Var | Literal) -> str:
        name = self._names.new(stem)
        self.constants[name] = type_of(atom.aval)
        return name

    def _add(
        self, op: JaxOp, inputs: list[str], scopes: tuple[str, ...], site: Site | None
    ) -> list[str]:
        name = self._names.new("/".join(filter(None, [".".join(scopes), op.primitive])))
        count = len(op.results)
        outputs = [name] if count == 1 else [f"{name}.{index}" for index in range(count)]
        label = f"{name} at {site}" if site else name
        self.steps.append(_ScopedNode(Node(op, inputs, outputs, label), scopes))
        return outputs

    def _op(self, equation: JaxprEqn, site: Site | None) -> JaxOp:
        """The op for an equation. Equal equations share one, so that the engine's memo finds it."""
        primitive = equation.primitive.name
        given = equation.params.items()
        params = {name: self._plain(value, site) for name, value in given if _is_plain(value)}
        results = tuple(type_of(variable.aval) for variable in equation.outvars)
        key = primitive, sharing_key(params), sharing_key([(x.dims, x.dtype) for x in results])
        return self._ops.setdefault(key, JaxOp(primitive, params, results))

    def _plain(self, value: object, site: Site | None) -> object:
        """A parameter without JAX's classes in it."""
        if isinstance(value, tuple | list):
            return tuple(self._plain(item, site) for item in value)
        if isinstance(value, ClosedJaxpr):
            return self._body(value, site)
        return formula_of(value) if isinstance(value, _CONVERTED) else value

    def _body(self, closed: ClosedJaxpr, site: Site | None) -> Subgraph:
        reader = _JaxprReader(self._names, self._ops)
        inputs = [self._names.new("input") for _ in closed.jaxpr.invars]
        outputs = reader.read(closed, inputs, (), site)
        nodes = [step.node for step in reader.steps]
        return Subgraph(dict.fromkeys(inputs), reader.constants, nodes, outputs, size=len(nodes))


def _is_plain(value: object) -> bool:
    """Whether a parameter can be stored without JAX, unlike a sharding or a callback."""
    if isinstance(value, tuple | list):
        return all(map(_is_plain, value))
    return type(value) in (int, float, bool, str, NoneType) or isinstance(value, _CONVERTED)
