"""A model's inputs, and what the names of their dims mean."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from typing import Any

import onnx

from symshape.algebra import Dim, Int, ShapeError, Var, parse
from symshape.engine.builder import GraphBuilder
from symshape.engine.ir.types import TensorType
from symshape.engine.messages import suggestions
from symshape.frontends.onnx.annotations import Declared
from symshape.ops.control.sequences import OptionalType, Run, SequenceType
from symshape.runtime.lowering import Routine

# Words for "some size". Two dims that are both called so need not be equal.
_PLACEHOLDERS = {"?", "*", "_", "none", "null", "n/a", "unk", "unknown", "dynamic"}
_OPERATORS = frozenset("+-*/%(")


def declare_inputs(
    builder: GraphBuilder,
    graph: onnx.GraphProto,
    overrides: Mapping[str, Any],
    weights: Collection[str],
) -> None:
    """Declare the inputs that are no weights. Those in `overrides` take their shapes from it."""
    protos: dict[str, onnx.TypeProto] = {}
    for value in graph.input:
        name = value.name
        if name in protos or not name or (name in builder.values and name not in weights):
            raise ShapeError(f"the name of the input {name!r} is empty or already taken")
        if name not in weights:
            protos[name] = value.type
    for name, shape in overrides.items():
        if name not in protos:
            raise ShapeError(f"the model has no input named {name!r}{suggestions(name, protos)}")
        builder.input(name, shape, Declared.of(protos[name]).dtype)

    types = {name: _declared(proto) for name, proto in protos.items() if name not in overrides}
    reader = _InputReader(builder, types.values())
    for name, declared in types.items():
        builder.typed_input(name, reader.read(name, protos[name], declared))
    builder.order_inputs([*protos])
    for formula in reader.formulas.values():
        if not builder.facts.holds(formula >= 0):
            builder.assume(formula >= 0)


def _declared(proto: onnx.TypeProto) -> Declared:
    return Declared.of(proto.optional_type.elem_type if proto.HasField("optional_type") else proto)


class _InputReader:
    def __init__(self, builder: GraphBuilder, types: Collection[Declared]) -> None:
        self._builder = builder
        uses = Counter(n for declared in types for n in declared.dims or () if isinstance(n, str))
        self._names = {name for name, count in uses.items() if _is_a_name(name, count)}
        self._solvable = _solvable(self._names, self._builder.variables.keys())
        self.formulas: dict[str, Dim] = {}

    def read(self, name: str, proto: onnx.TypeProto, declared: Declared) -> Any:
        match proto.WhichOneof("value"):
            case "optional_type":
                op = self._builder.context(name)
                value = self.read(name, proto.optional_type.elem_type, declared)
                return OptionalType(op.fresh_flag(f"{name}_present", "value"), value)
            case "sequence_type":
                # Items differ in size even where the model gives that size a name.
                dims, dtype = Declared.of(proto.sequence_type.elem_type)
                fixed = dims and tuple([size if isinstance(size, int) else None for size in dims])
                return SequenceType((Run(self._unnamed(f"{name}_length"), fixed),), dtype)
        if declared.dims is None:
            return TensorType(None, declared.dtype)
        shape = [self._dim(size, name, axis) for axis, size in enumerate(declared.dims)]
        return TensorType(shape, declared.dtype)

    def _dim(self, size: int | str | None, tensor: str, axis: int) -> Dim:
        if isinstance(size, int):
            return size
        if size is None or size not in self._names:
            return self._unnamed(f"{tensor}_dim{axis}")
        if size not in self._solvable:
            return self._named(size)
        if size not in self.formulas:
            self.formulas[size] = parse(size, self._named, self._solvable[size])
        return self.formulas[size]

    def _named(self, name: str) -> Dim:
        if name not in self._builder.variables:
            self._builder.dim(name)
        variable = self._builder.variables[name]
        if not isinstance(variable, Var) or variable.role != "dim":
            raise ShapeError(f"{name!r} names both a dim and something else")
        return variable

    def _unnamed(self, name: str) -> Dim:
        while name in self._names:
            name += "_"
        return self._named(name)


def _is_a_name(text: str, uses: int) -> bool:
    if text.isidentifier():
        return uses == 1 or text.lower() not in _PLACEHOLDERS
    if re.fullmatch(r"\s*[-+]?[\d.]*\s*", text):  # In a formula, it would read as a number.
        return False
    return uses == 1 or text.strip().lower() not in _PLACEHOLDERS


def _solvable(names: set[str], declared: Collection[str]) -> dict[str, list[str]]:
    """The names that are formulas whose variables the inputs' sizes give, with those variables."""
    candidates = sorted(n for n in names if not _OPERATORS.isdisjoint(n) and n not in declared)
    if not candidates:
        return {}
    plain = {name: Var(name) for name in {*names, *declared}.difference(candidates)}
    variables = dict(plain)

    def lookup(name: str) -> Var:
        return variables.setdefault(name, Var(name))

    formulas = {name: _formula(name, lookup, plain) for name in candidates}
    routine = Routine([*plain.values(), *(f for f in formulas.values() if f is not None)])
    return {
        name: [variable.name for variable in formula.variables]
        for name, formula in formulas.items()
        if formula is not None and all(map(routine.computes, formula.variables))
    }


def _formula(name: str, lookup: Callable[[str], Var], plain: Mapping[str, Var]) -> Int | None:
    try:
        formula = parse(name, lookup, plain)
    except ShapeError:
        return None
    if not isinstance(formula, Int):
        return None
    is_a_word = re.fullmatch(r"[\w-]+", name)  # `batch-size` and `dim-0` are no differences
    return None if is_a_word and any(v.name not in plain for v in formula.variables) else formula
