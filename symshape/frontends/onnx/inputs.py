"""A model's inputs, and what the names of their dims mean."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping

import onnx

from symshape.algebra import Dim, Int, ShapeError, Var, parse
from symshape.api.builder import GraphBuilder
from symshape.api.declaring import ShapeLike
from symshape.codegen.lowering import Schedule
from symshape.engine.ir.types import TensorType, Value
from symshape.engine.messages import suggestions
from symshape.frontends.onnx.annotations import Declared
from symshape.ops.control.sequences import ItemRun, OptionalType, SequenceType

# Words for "some size". Two dims that are both called so need not be equal.
_PLACEHOLDERS = {"?", "*", "_", "none", "null", "n/a", "unk", "unknown", "dynamic"}
_OPERATORS = frozenset("+-*/%(")
_NUMBER, _WORD = re.compile(r"\s*[-+]?[\d.]*\s*"), re.compile(r"[\w-]+")
FIRST_IR_WITH_DEFAULTS = 4  # Before it, every stored tensor had to be listed as an input.


def declare_values(
    builder: GraphBuilder,
    model: onnx.ModelProto,
    stored: Mapping[str, TensorType],
    overrides: Mapping[str, ShapeLike],
    facts: Iterable[str] = (),
) -> None:
    """Declare the stored tensors and the inputs. Those in `overrides` take their shapes from it.

    A stored tensor that is listed as an input is a default. Where it is declared with sizes that
    may vary, or one of the `facts` names it, it is an input like any other. Where not, formulas use
    it as it is stored, which the engine lists as a limit, and only a request that replaces it takes
    the general path: some exporters list every weight so.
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
    for name, tensor in stored.items():
        if name in weights:
            builder.constant(name, tensor)
    declare_inputs(builder, graph, overrides, weights)
    for value in defaults:
        builder.default(value.name, stored[value.name])


def _is_named(tensor: str, fact: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(tensor)}(_\d+)?(?!\w)", fact) is not None


def _may_vary(proto: onnx.TypeProto) -> bool:
    dims = Declared.of(proto).dims
    is_open = dims is None or not all(isinstance(size, int) for size in dims)
    return is_open and proto.HasField("tensor_type")


def _require_text(names: Iterable[object]) -> None:
    """Protobuf hands out bytes for a string that it cannot decode."""
    for name in names:
        if isinstance(name, bytes):
            raise ShapeError(f"the name {name!r} is not UTF-8; is the file damaged?")


def declare_inputs(
    builder: GraphBuilder,
    graph: onnx.GraphProto,
    overrides: Mapping[str, ShapeLike],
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

    types: dict[str, Declared] = {}
    distinct: dict[bytes, Declared] = {}  # The inputs of a decoder's cache are all alike.
    for name, proto in protos.items():
        if name not in overrides:
            if (key := proto.SerializeToString()) not in distinct:
                distinct[key] = _declared(proto)
            types[name] = distinct[key]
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
    """Turns declared types into formulas, so that one name is one size in all inputs.

    `formulas` holds the names that were read as expressions, such as `past + seq`.
    """

    def __init__(self, builder: GraphBuilder, types: Collection[Declared]) -> None:
        self._builder = builder
        _require_text(size for declared in types for size in declared.dims or ())
        uses = Counter(n for declared in types for n in declared.dims or () if isinstance(n, str))
        self._names = {name for name, count in uses.items() if _is_a_name(name, count)}
        self._solvable = _solvable(self._names, self._builder.variables.keys())
        self.formulas: dict[str, Dim] = {}

    def read(self, name: str, proto: onnx.TypeProto, declared: Declared) -> Value:
        match proto.WhichOneof("value"):
            case "optional_type":
                op = self._builder.context(name)
                value = self.read(name, proto.optional_type.elem_type, declared)
                return OptionalType(op.fresh_flag(f"{name}_present", "value"), value)
            case "sequence_type":
                # Items differ in size even where the model gives that size a name.
                dims, dtype = Declared.of(proto.sequence_type.elem_type)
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
    if _NUMBER.fullmatch(text):  # In a formula, it would read as a number.
        return False
    return uses == 1 or text.strip().lower() not in _PLACEHOLDERS


def formula_names(names: set[str]) -> Collection[str]:
    """Those among the names of a model's input dims that are read as formulas."""
    return _solvable(names, ()).keys()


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
    routine = Schedule([*plain.values(), *(f for f in formulas.values() if f is not None)])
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
    is_a_word = _WORD.fullmatch(name)  # `batch-size` and `dim-0` are no differences
    return None if is_a_word and any(v.name not in plain for v in formula.variables) else formula
