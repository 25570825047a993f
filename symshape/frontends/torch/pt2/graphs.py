"""The JSON of a graph in a .pt2 file as an FX graph, which is only ever read.

The format is torch's `_export/serde/schema.py`. A value that may be of several kinds is an object
with one key, as in `{"as_int": 3}`.
"""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import reduce
from typing import Any, TypeAlias

import torch
from torch._export.serde import serialize
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import Graph, Node
from torch.fx.node import Argument, Target

from symshape.algebra import ShapeError
from symshape.frontends.torch.programs import RecordedTensor
from symshape.frontends.torch.pt2.formulas import parse_formula
from symshape.ops.aten.dtypes import UNKNOWN_FLOAT

Json: TypeAlias = Any  # Whatever the file holds. `load` reports any surprise as damage.

_POSITIONAL, _KEYWORD = 1, 2
_PACKAGES = ("torch", "_operator", "math")  # whose plain functions a graph may call
_SYMBOLIC = ("as_sym_int", "as_sym_bool", "as_sym_float")
_CONSTANTS: dict[str, Callable[[Json], object]] = {
    "as_none": lambda _: None,
    "as_int": operator.index,
    "as_float": float,
    "as_bool": bool,
    "as_string": str,
    "as_complex": lambda parts: complex(float(parts["real"]), float(parts["imag"])),
    "as_device": lambda device: torch.device(device["type"], device.get("index")),
    "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE.__getitem__,
    "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT.__getitem__,
    "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT.__getitem__,
}
# The kind of the items of each kind of list
_LISTS = {
    "as_tensors": "as_tensor", "as_ints": "as_int", "as_floats": "as_float", "as_bools": "as_bool",
    "as_strings": "as_string", "as_sym_ints": "as_sym_int", "as_sym_bools": "as_sym_bool",
    "as_sym_floats": "as_sym_float", "as_optional_tensors": "as_optional_tensor",
    "as_nested_tensors": "as_tensors", "as_int_lists": "as_ints", "as_float_lists": "as_floats",
}  # fmt: skip


def tagged(union: Json) -> tuple[str, Json]:
    """The kind and the content of a value that may be of several kinds."""
    ((kind, content),) = union.items()
    return kind, content


def read_graph(source: Json, specs: Json = ()) -> Graph:
    """`specs` are the input specs of the whole program, which name its constant inputs."""
    reader = _GraphReader(source)
    for index, argument in enumerate(source["inputs"]):
        given = specs[index].get("constant_input", {}).get("name") if specs else None
        reader.add_input(argument, given or f"arg{index}")
    for node in source["nodes"]:
        reader.add_call(node)
    reader.graph.output(tuple(reader.argument(*tagged(result)) for result in source["outputs"]))
    return reader.graph


class _GraphReader:
    """Adds nodes as torch's loader does, with the same names and `getitem` nodes."""

    def __init__(self, source: Json) -> None:
        self.graph = Graph()
        self._nodes: dict[str, Node] = {}
        self._recorded: dict[str, object] = {
            **{name: _tensor(meta) for name, meta in source["tensor_values"].items()},
            **{name: _scalar(value) for name, value in source["sym_int_values"].items()},
            **{name: _scalar(value) for name, value in source["sym_bool_values"].items()},
            **dict.fromkeys(source.get("sym_float_values", ()), UNKNOWN_FLOAT),
            **dict.fromkeys(source.get("custom_obj_values", ())),
        }

    def add_input(self, argument: Json, default_name: str) -> None:
        kind, content = tagged(argument)
        name = _name_of(kind, content)
        node = self.graph.placeholder(name or default_name)
        if name:
            self._define(name, node)
        else:
            node.meta["val"] = self.argument(kind, content)

    def add_call(self, source: Json) -> None:
        target = _target(source["target"])
        args, kwargs = [], {}
        for entry in source["inputs"]:
            value = self.argument(*tagged(entry["arg"]))
            if _is_positional(entry, target):
                args.append(value)
            else:
                kwargs[entry["name"]] = value
        if isinstance(target, OpOverload):
            for parameter in target._schema.arguments[len(args) :]:
                if not (parameter.has_default_value() or parameter.name in kwargs):
                    raise ValueError(f"a call of {target} lacks {parameter.name!r}")
        node = self.graph.create_node(
            "call_function", target, tuple(args), kwargs, source.get("name") or None
        )
        results = [tagged(result) for result in source["outputs"]]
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
                raise ValueError(f"{name!r} is read, but no node before makes it")
            return self._nodes[name]
        if kind in _CONSTANTS:
            return _CONSTANTS[kind](content)
        if kind in _LISTS:
            return [self.argument(_LISTS[kind], item) for item in content]
        if kind in _SYMBOLIC or kind == "as_optional_tensor":
            return self.argument(*tagged(content))
        if kind == "as_string_to_argument":
            return {key: self.argument(*tagged(item)) for key, item in content.items()}
        if kind == "as_operator":
            return _target(content)
        if kind == "as_graph":
            node = self.graph.create_node("get_attr", content["name"])
            node.meta["subgraph"] = read_graph(content["graph"])
            return node
        raise ValueError(f"an argument is of the unknown kind {kind!r}")

    def _add_result(self, node: Node, kind: str, content: Json) -> None:
        if name := _name_of(kind, content):
            self._define(name, node)
        elif kind in _LISTS:
            self._add_items(node, [(_LISTS[kind], item) for item in content])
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
    """The name of the value that an argument refers to, if it is no constant or list."""
    if kind in ("as_tensor", "as_custom_obj"):
        return str(content["name"])
    return str(content["as_name"]) if kind in _SYMBOLIC and "as_name" in content else None


def _tensor(meta: Json) -> RecordedTensor:
    shape = tuple(map(_scalar, meta["sizes"]))
    if any(isinstance(size, int) and size < 0 for size in shape):
        raise ValueError(f"a tensor has the shape {list(shape)}")
    dtype = serialize.deserialize_scalar_type(meta["dtype"])
    return RecordedTensor(shape, dtype, str(meta["device"]["type"]))


def _scalar(value: Json) -> object:
    kind, content = tagged(value)
    return parse_formula(content["expr_str"]) if kind == "as_expr" else _CONSTANTS[kind](content)


def _is_positional(entry: Json, target: Target) -> bool:
    if entry.get("kind") in (_POSITIONAL, _KEYWORD):
        return bool(entry["kind"] == _POSITIONAL or not entry["name"])
    # Older files do not say.
    if isinstance(target, OpOverload):
        parameter = {p.name: p for p in target._schema.arguments}[entry["name"]]
        return not (parameter.has_default_value() or parameter.kwarg_only)
    return not (isinstance(target, HigherOrderOperator) and entry["name"])


def _target(name: str) -> Target:
    """An operator that torch knows, or a function of a module that is already imported."""
    module, _, function = name.rpartition(".")
    match name.split("."):
        case ["torch", "ops", *path]:
            found = reduce(lambda owner, part: getattr(owner, part, None), path, torch.ops)
            if isinstance(found, OpOverload | HigherOrderOperator):
                return found
        case [package, *_] if package in _PACKAGES and module in sys.modules:
            # `getattr` could make a module import another.
            if callable(found := vars(sys.modules[module]).get(function)):
                return found
    raise ShapeError(f"it uses {name!r}; first import the module that defines that operator")
