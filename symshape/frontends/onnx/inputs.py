"""Declares a model's inputs, and interprets the names of their dims."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

from symshape.algebra import Dim, Int, ShapeError, Var, as_dim, parse
from symshape.api.builder import GraphBuilder
from symshape.api.declaring import ShapeLike
from symshape.codegen.lowering import Schedule
from symshape.engine.ir.types import TensorType, Value, dims_in
from symshape.engine.messages import suggestions
from symshape.frontends.onnx.annotations import DeclaredTensor
from symshape.ops.control.sequences import ItemRun, OptionalType, SequenceType
from symshape.ops.onnx import protos

# Names that mean "any size". Two dims with such a name need not be equal.
_PLACEHOLDERS = {"?", "*", "_", "none", "null", "n/a", "unk", "unknown", "dynamic"}
_OPERATORS = frozenset("+-*/%(")
_NUMBER, _WORD = re.compile(r"\s*[-+]?[\d.]*\s*"), re.compile(r"[\w-]+")
FIRST_IR_WITH_DEFAULTS = 4  # Earlier IR versions list every initializer as an input.


def declare_values(
    builder: GraphBuilder,
    model: protos.ModelProto,
    stored: Mapping[str, TensorType],
    overrides: Mapping[str, ShapeLike],
    facts: Iterable[str] = (),
) -> None:
    """Declare the initializers and the inputs. `overrides` replaces the shapes of some inputs.

    An initializer that is also listed as an input is a default. It is treated as an ordinary input
    if it is declared with symbolic sizes, or if one of the `facts` names it. Otherwise formulas use
    the stored value, because some exporters list every weight as an input. The engine then records
    a limit, and a request that overrides the default is answered by a specialization.
    """
    graph = model.graph
    _require_text([*stored, *(value.name for value in graph.input)])
    defaults = [v for v in graph.input if v.name in stored and v.name not in overrides]
    is_deliberate = model.ir_version >= FIRST_IR_WITH_DEFAULTS
    varying = {value.name for value in defaults if is_deliberate and _may_vary(value.type)}
    varying.update(v.name for fact in facts for v in defaults if _is_named(v.name, fact))
    weights = stored.keys() - overrides.keys() - varying
    if taken := builder.values.keys() & stored.keys():
        raise ShapeError(f"the name of the weight {min(taken)!r} is empty or already taken")
    builder.constants({name: tensor for name, tensor in stored.items() if name in weights})
    declare_inputs(builder, graph.input, overrides, weights)
    for value in defaults:
        builder.default(value.name, stored[value.name])


def defaults_to_feed(model: protos.ModelProto, names: Collection[str]) -> dict[str, list[int]]:
    """The shapes of the defaults that a check overrides: the flags, and those with these names."""
    if model.ir_version < FIRST_IR_WITH_DEFAULTS:
        return {}
    inputs = {value.name for value in model.graph.input if not _may_vary(value.type)}
    defaults = [tensor for tensor in model.graph.initializer if tensor.name in inputs]
    flags = {x.name for x in defaults if x.data_type == x.BOOL and math.prod(x.dims) == 1}
    return {x.name: x.dims[:] for x in defaults if x.name in flags or x.name in names}


def _is_named(tensor: str, fact: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(tensor)}(_\d+)?(?!\w)", fact) is not None


def _may_vary(proto: protos.TypeProto) -> bool:
    dims = DeclaredTensor.of(proto).dims
    is_open = dims is None or not all(isinstance(size, int) for size in dims)
    return is_open and proto.HasField("tensor_type")


def _require_text(names: Iterable[object]) -> None:
    """Refuse names that are not UTF-8, for which protobuf returns bytes."""
    for name in names:
        if isinstance(name, bytes):
            raise ShapeError(f"the name {name!r} is not UTF-8; is the file damaged?")


def declare_inputs(
    builder: GraphBuilder,
    inputs: Iterable[protos.ValueInfoProto],
    overrides: Mapping[str, ShapeLike],
    weights: Collection[str] = (),
) -> None:
    """Declare the inputs, except for `weights`. `overrides` replaces the shapes of some."""
    given: dict[str, protos.TypeProto] = {}
    for value in inputs:
        name = value.name
        if name in given or not name or (name in builder.values and name not in weights):
            raise ShapeError(f"the name of the input {name!r} is empty or already taken")
        if name not in weights:
            given[name] = value.type
    for name, shape in overrides.items():
        if name not in given:
            raise ShapeError(f"the model has no input named {name!r}{suggestions(name, given)}")
        builder.input(name, shape, DeclaredTensor.of(given[name]).dtype)

    types: dict[str, DeclaredTensor] = {}
    # A decoder has many cache inputs of one type, which is parsed once.
    distinct: dict[bytes, DeclaredTensor] = {}
    for name, proto in given.items():
        if name not in overrides:
            if (key := proto.SerializeToString()) not in distinct:
                distinct[key] = _declared(proto)
            types[name] = distinct[key]
    reader = _InputReader(builder, types.values())
    for name, declared in types.items():
        builder.typed_input(name, reader.read(name, given[name], declared))
    builder.order_inputs([*given])
    for formula in reader.formulas.values():
        if not builder.facts.holds(formula >= 0):
            builder.assume(formula >= 0)


def _declared(proto: protos.TypeProto) -> DeclaredTensor:
    return DeclaredTensor.of(
        proto.optional_type.elem_type if proto.HasField("optional_type") else proto
    )


class _InputReader:
    """Turns declared types into formulas. A dim name stands for the same size in all inputs.

    `formulas` holds the names that were parsed as expressions, such as `past + seq`.
    """

    def __init__(self, builder: GraphBuilder, types: Collection[DeclaredTensor]) -> None:
        self._builder = builder
        _require_text(size for declared in types for size in declared.dims or ())
        uses = Counter(n for declared in types for n in declared.dims or () if isinstance(n, str))
        self._names = {name for name, count in uses.items() if _is_a_name(name, count)}
        self._solvable = _solvable(self._names, self._builder.variables.keys())
        self.formulas: dict[str, Dim] = {}

    def read(self, name: str, proto: protos.TypeProto, declared: DeclaredTensor) -> Value:
        match proto.WhichOneof("value"):
            case "optional_type":
                op = self._builder.context(name)
                value = self.read(name, proto.optional_type.elem_type, declared)
                return OptionalType(op.fresh_flag(f"{name}_present", "value"), value)
            case "sequence_type":
                # The items may differ in size, even on an axis that has a name.
                dims, dtype = DeclaredTensor.of(proto.sequence_type.elem_type)
                _require_text(dims or ())
                sizes = [size if isinstance(size, int) else None for size in dims or ()]
                fixed = None if dims is None else tuple(sizes)
                return SequenceType((ItemRun(self._unnamed(f"{name}_length"), fixed),), dtype)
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
            self.formulas[size] = as_dim(parse(size, self._named, self._solvable[size]))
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
    if _NUMBER.fullmatch(text):  # Inside a formula, this name would be parsed as a number.
        return False
    return uses == 1 or text.strip().lower() not in _PLACEHOLDERS


def formula_names(names: set[str]) -> Collection[str]:
    """The dim names that are parsed as formulas, out of all dim names of a model's inputs."""
    return _solvable(names, ()).keys()


def loose_sizes(inputs: Iterable[Value]) -> list[Int]:
    """The inputs' sizes such as `past + 1`: formulas whose dims all have axes of their own."""
    sizes = {size: None for value in inputs for size in dims_in(value) or ()}
    formulas = (size for size in sizes if isinstance(size, Int) and not isinstance(size, Var))
    return [size for size in formulas if sizes.keys() >= size.variables]


def _solvable(names: set[str], declared: Collection[str]) -> dict[str, list[str]]:
    """The names that are formulas, with their variables, if the input sizes determine all those."""
    candidates = sorted(n for n in names if not _OPERATORS.isdisjoint(n) and n not in declared)
    if not candidates:
        return {}
    plain = {name: Var(name) for name in {*names, *declared}.difference(candidates)}
    variables = dict(plain)

    def lookup(name: str) -> Var:
        return variables.setdefault(name, Var(name))

    formulas = {name: _formula(name, lookup, plain) for name in candidates}
    schedule = Schedule([*plain.values(), *(f for f in formulas.values() if f is not None)])
    return {
        name: [variable.name for variable in formula.variables]
        for name, formula in formulas.items()
        if formula is not None and all(map(schedule.computes, formula.variables))
    }


def _formula(name: str, lookup: Callable[[str], Var], plain: Mapping[str, Var]) -> Int | None:
    try:
        formula = parse(name, lookup, plain)
    except ShapeError:
        return None
    if not isinstance(formula, Int):
        return None
    is_a_word = _WORD.fullmatch(name)  # `batch-size` and `dim-0` are names, not subtractions.
    return None if is_a_word and any(v.name not in plain for v in formula.variables) else formula
