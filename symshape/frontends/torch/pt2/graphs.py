"""Converts the JSON of a graph in a .pt2 file to an FX graph, which is read but never run.

The format is defined in torch's `_export/serde/schema.py`. A tagged union is an object with one
key, as in `{"as_int": 3}`.
"""

from __future__ import annotations

import ast
import operator
import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import TypeAlias

import sympy
import torch
from sympy.functions.elementary.piecewise import ExprCondPair
from torch._export.serde import serialize
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, Node
from torch.fx.node import Argument, Target
from torch.utils._sympy.functions import CleanDiv, FloorDiv, Mod, PythonMod

from symshape.algebra import ShapeError
from symshape.frontends.torch.programs import RecordedTensor
from symshape.ops.aten.decoding import UNKNOWN_FLOAT

Json: TypeAlias = "dict[str, Json] | list[Json] | str | int | float | None"

_POSITIONAL, _KEYWORD = 1, 2
_PACKAGES = ("torch", "_operator", "math")  # A graph may call functions of these packages.
_SYMBOLIC = ("as_sym_int", "as_sym_bool", "as_sym_float")
_CONSTANTS: dict[str, Callable[[Json], object]] = {
    "as_none": lambda _: None,
    "as_int": lambda number: integer(number),
    "as_float": lambda number: _real(number),
    "as_bool": bool,
    "as_string": str,
    "as_complex": lambda parts: complex(_real(fields(parts)["real"]), _real(fields(parts)["imag"])),
    "as_device": lambda device: torch.device(fields(device)["type"], fields(device).get("index")),
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE.__getitem__,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT.__getitem__,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT.__getitem__,
}
# For each kind of list, the kind of its items.
_LISTS = {
    "as_tensors": "as_tensor", "as_ints": "as_int", "as_floats": "as_float", "as_bools": "as_bool",
    "as_strings": "as_string", "as_sym_ints": "as_sym_int", "as_sym_bools": "as_sym_bool",
    "as_sym_floats": "as_sym_float", "as_optional_tensors": "as_optional_tensor",
    "as_nested_tensors": "as_tensors", "as_int_lists": "as_ints", "as_float_lists": "as_floats",
}  # fmt: skip

_MAX_DEGREE = 64  # as in our own formulas
_MAX_QUOTED = 80


# Typed access to JSON. `load` reports the errors that these raise as damage to the file.


def fields(value: Json, *keys: str) -> dict[str, Json]:
    """The object that these keys lead to."""
    if not isinstance(value, dict):
        raise TypeError(f"expected an object, not {type(value).__name__}")
    return fields(value[keys[0]], *keys[1:]) if keys else value


def items(value: Json) -> list[Json]:
    if not isinstance(value, list):
        raise TypeError(f"expected a list, not {type(value).__name__}")
    return value


def string(value: Json) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {type(value).__name__}")
    return value


def integer(value: Json) -> int:
    if not isinstance(value, int):
        raise TypeError(f"expected an integer, not {type(value).__name__}")
    return int(value)


def _real(value: Json) -> float:
    """Torch writes infinities and NaN as strings."""
    return float(value if isinstance(value, int | float) else string(value))


def tagged(union: Json) -> tuple[str, Json]:
    """The tag and the content of a tagged union."""
    ((kind, content),) = fields(union).items()
    return kind, content


# Graphs


def read_graph(source: dict[str, Json], specs: Sequence[Json] = ()) -> Graph:
    """`specs` are the input specs of the whole program, which name its constant inputs."""
    reader = _JsonGraphReader(source)
    for index, argument in enumerate(items(source["inputs"])):
        constant = fields(fields(specs[index]).get("constant_input", {})) if specs else {}
        reader.add_input(argument, string(constant.get("name") or f"arg{index}"))
    for node in items(source["nodes"]):
        reader.add_call(fields(node))
    results = items(source["outputs"])
    reader.graph.output(tuple(reader.argument(*tagged(result)) for result in results))
    return reader.graph


def example_sizes(source: dict[str, Json]) -> dict[sympy.Expr, int | None]:
    """The value that each symbolic size of a graph had for the example inputs."""
    sizes = [*fields(source, "sym_int_values").values()]
    for tensor in fields(source, "tensor_values").values():
        sizes += items(fields(tensor)["sizes"])
    hints = ((size, fields(fields(size).get("as_expr", {})).get("hint")) for size in sizes)
    return {_scalar(size): integer(tagged(hint)[1]) for size, hint in hints if hint}


class _JsonGraphReader:
    """Adds nodes as torch's loader does, with the same names and `getitem` nodes."""

    def __init__(self, source: dict[str, Json]) -> None:
        self.graph = Graph()
        self._nodes: dict[str, Node] = {}
        self._recorded: dict[str, object] = {
            **{name: _tensor(fields(x)) for name, x in fields(source, "tensor_values").items()},
            **{name: _scalar(x) for name, x in fields(source, "sym_int_values").items()},
            **{name: _scalar(x) for name, x in fields(source, "sym_bool_values").items()},
            **dict.fromkeys(fields(source.get("sym_float_values", {})), UNKNOWN_FLOAT),
            **dict.fromkeys(fields(source.get("custom_obj_values", {}))),
        }

    def add_input(self, argument: Json, default_name: str) -> None:
        kind, content = tagged(argument)
        name = _name_of(kind, content)
        node = self.graph.placeholder(name or default_name)
        if name:
            self._define(name, node)
        else:
            node.meta["val"] = self.argument(kind, content)

    def add_call(self, source: dict[str, Json]) -> None:
        target = _target(string(source["target"]))
        args, kwargs = [], {}
        for entry in map(fields, items(source["inputs"])):
            value = self.argument(*tagged(entry["arg"]))
            if _is_positional(entry, target):
                args.append(value)
            else:
                kwargs[string(entry["name"])] = value
        if isinstance(target, OpOverload):
            for parameter in target._schema.arguments[len(args) :]:
                if not (parameter.has_default_value() or parameter.name in kwargs):
                    raise ValueError(f"a call of {target} lacks {parameter.name!r}")
        node = self.graph.create_node(
            "call_function", target, tuple(args), kwargs, source.get("name") or None
        )
        results = [tagged(result) for result in items(source["outputs"])]
        # A higher-order operator may give one tensor, or a tuple of one.
        is_wrapped = isinstance(target, HigherOrderOperator) and not source.get(
            "is_hop_single_tensor_return", True
        )
        if len(results) == 1 and not (is_wrapped and results[0][0] not in _LISTS):
            self._add_result(node, *results[0])
        elif results:
            self._add_items(node, results)

    def argument(self, kind: str, content: Json) -> Argument:
        if name := _name_of(kind, content):
            if name not in self._nodes:
                raise ValueError(f"{name!r} is read before any node defines it")
            return self._nodes[name]
        if kind in _CONSTANTS:
            return _CONSTANTS[kind](content)
        if kind in _LISTS:
            return [self.argument(_LISTS[kind], item) for item in items(content)]
        if kind in _SYMBOLIC or kind == "as_optional_tensor":
            return self.argument(*tagged(content))
        if kind == "as_string_to_argument":
            return {key: self.argument(*tagged(item)) for key, item in fields(content).items()}
        if kind == "as_operator":
            return _target(string(content))
        if kind == "as_graph":
            node = self.graph.create_node("get_attr", fields(content)["name"])
            node.meta["subgraph"] = read_graph(fields(content, "graph"))
            return node
        raise ValueError(f"an argument is of the unknown kind {kind!r}")

    def _add_result(self, node: Node, kind: str, content: Json) -> None:
        if name := _name_of(kind, content):
            self._define(name, node)
        elif kind in _LISTS:
            self._add_items(node, [(_LISTS[kind], item) for item in items(content)])
        else:
            node.meta["val"] = self.argument(kind, content)

    def _add_items(self, node: Node, results: list[tuple[str, Json]]) -> None:
        """A `getitem` node for each of several results."""
        recorded = []
        for index, (kind, content) in enumerate(results):
            name = _name_of(kind, content) or f"{node.name}_{index}_unnamed"
            item = self.graph.create_node(
                "call_function", operator.getitem, (node, index), {}, name
            )
            self._add_result(item, kind, content)
            recorded.append(item.meta["val"])
        node.meta["val"] = tuple(recorded)

    def _define(self, name: str, node: Node) -> None:
        if name in self._nodes:
            raise ValueError(f"two values are named {name!r}")
        self._nodes[name] = node
        node.name = name  # FX would change a name such as `input`.
        node.meta["val"] = self._recorded[name]


def _name_of(kind: str, content: Json) -> str | None:
    """The name of the value that an argument refers to, or None for a constant or a list."""
    if kind in ("as_tensor", "as_custom_obj"):
        return str(fields(content)["name"])
    is_named = kind in _SYMBOLIC and "as_name" in fields(content)
    return str(fields(content)["as_name"]) if is_named else None


def _tensor(meta: dict[str, Json]) -> RecordedTensor:
    shape = tuple(map(_scalar, items(meta["sizes"])))
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise ValueError(f"a tensor has the shape {list(shape)}")
    dtype = serialize.deserialize_scalar_type(meta["dtype"])
    strides = tuple(map(_scalar, items(meta["strides"])))
    return RecordedTensor(shape, strides, dtype, str(fields(meta, "device")["type"]))


def _scalar(value: Json) -> object:
    kind, content = tagged(value)
    if kind == "as_expr":
        return parse_formula(string(fields(content)["expr_str"]))
    return _CONSTANTS[kind](content)


def _is_positional(entry: dict[str, Json], target: Target) -> bool:
    if entry.get("kind") in (_POSITIONAL, _KEYWORD):
        return bool(entry["kind"] == _POSITIONAL or not entry["name"])
    # Older files do not record how an argument was passed.
    if isinstance(target, OpOverload):
        parameter = {p.name: p for p in target._schema.arguments}[entry["name"]]
        return not (parameter.has_default_value() or parameter.kwarg_only)
    return not (isinstance(target, HigherOrderOperator) and entry["name"])


def _target(name: str) -> Target:
    """An operator that torch knows, or a function of a module that is already imported."""
    module, _, function = name.rpartition(".")
    match name.split("."):
        case ["torch", "ops", *path] if len(path) <= 3:  # a namespace, a name and an overload
            found = reduce(lambda owner, part: getattr(owner, part, None), path, torch.ops)
            if isinstance(found, OpOverload | HigherOrderOperator):
                return found
        case [package, *_] if package in _PACKAGES and module in sys.modules:
            # `getattr` is avoided, since a module's `__getattr__` could import another module.
            if callable(found := vars(sys.modules[module]).get(function)):
                return found
    raise ShapeError(f"it uses {name!r}; first import the module that defines that operator")


# Formulas
#
# A symbolic size is a SymPy expression written as Python source. It is parsed, and never run.


def _unknown(name: str, *operands: sympy.Basic) -> sympy.Expr:
    """A function that has no formula of ours. The prefix avoids a clash with SymPy's own names."""
    return sympy.Function(f"torch.{name}")(*operands)


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    """Keep a power only if SymPy will leave it unevaluated, since `9**9**9` would never finish."""
    is_kept = not (base.is_number or base.is_Mul or base.is_Pow)
    if is_kept and exponent.is_Integer and abs(exponent) <= _MAX_DEGREE:
        return base**exponent
    return _unknown("Pow", base, exponent)


_FUNCTIONS = {
    function.__name__: function
    for function in (
        sympy.Integer, sympy.Rational, sympy.Add, sympy.Mul, sympy.Abs,
        sympy.floor, sympy.ceiling, sympy.Eq, sympy.Ne, sympy.Lt, sympy.Le, sympy.Gt, sympy.Ge,
        sympy.And, sympy.Or, sympy.Not, sympy.Xor, sympy.ITE, sympy.Piecewise, ExprCondPair,
        FloorDiv, CleanDiv, Mod, PythonMod,
    )
} | {"Pow": _power, "Eq": sympy.Eq, "Ne": sympy.Ne}  # fmt: skip
# SymPy would compare each pair of operands.
_FUNCTIONS |= {f.__name__: partial(f, evaluate=False) for f in (sympy.Max, sympy.Min)}
_OPERATORS = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: FloorDiv, ast.Pow: _power, ast.BitAnd: sympy.And, ast.BitOr: sympy.Or,
    ast.Lt: sympy.Lt, ast.LtE: sympy.Le, ast.Gt: sympy.Gt, ast.GtE: sympy.Ge,
    ast.USub: operator.neg, ast.Invert: sympy.Not,
}  # fmt: skip


@lru_cache(maxsize=1024)
def parse_formula(text: str) -> sympy.Basic:
    """Torch writes `Mul(Integer(2), Symbol('s0'))`, and its older versions wrote `2*s0`."""
    try:
        return _read(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError, TypeError, KeyError) as error:
        raise ValueError(f"{text[:_MAX_QUOTED]!r} is not a formula") from error


def _read(node: ast.expr) -> sympy.Basic:
    """SymPy runs any string that it is given as an operand, so strings are only used as names."""
    match node:
        case ast.Constant(bool(truth)):
            return sympy.true if truth else sympy.false
        case ast.Constant(int(integer)):
            return sympy.Integer(integer)
        case ast.Name("true" | "false" as word):
            return sympy.true if word == "true" else sympy.false
        case ast.Constant(float(number)):
            return sympy.Float(number)
        case ast.Call(ast.Name("Float"), [ast.Constant(str(digits))]):
            return sympy.Float(float(digits))
        case ast.Name(name) | ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]) if (
            name.isidentifier()
        ):
            return sympy.Symbol(name, integer=True)
        case ast.Call(ast.Name(name), arguments) if name in _FUNCTIONS:
            return _FUNCTIONS[name](*map(_read, arguments))
        case ast.Call(ast.Name(name), arguments):
            return _unknown(name, *map(_read, arguments))
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_read(left), _read(right))
        case ast.Compare(left, [relation], [right]):
            return _OPERATORS[type(relation)](_read(left), _read(right))
        case ast.UnaryOp(prefix, operand):
            return _OPERATORS[type(prefix)](_read(operand))
    raise ValueError(f"a formula cannot contain {type(node).__name__}")
