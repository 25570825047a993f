"""`ExportedGraph`: the parts of an exported program that shapes depend on."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import TypeAlias

import sympy
import torch
from attrs import frozen
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Graph, GraphModule, Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from symshape.algebra import ShapeError, Var, from_sympy, parse
from symshape.engine.ir.types import TensorType
from symshape.frontends.torch.schemas import stored_type
from symshape.ops.aten.decoding import UNKNOWN_FLOAT

# The positions, keys and attribute names that lead to an input, starting from `(args, kwargs)`.
KeyPath: TypeAlias = tuple[Hashable, ...]


@frozen
class RecordedTensor:
    """A tensor's type as export recorded it. A dynamic size is a formula over torch's symbols."""

    shape: tuple[int | sympy.Expr, ...]
    strides: tuple[int | sympy.Expr, ...]
    dtype: torch.dtype
    device: str


@frozen
class ExportedGraph:
    """An exported program, whether it came from an `ExportedProgram` or from a .pt2 file."""

    graph: Graph
    stored: Mapping[str, TensorType]  # the placeholders that the user does not supply
    is_user_output: Sequence[bool]  # for each of the graph's results
    ranges: Mapping[str, tuple[int | None, int | None]]  # keyed by the text of a size's formula
    dim_names: Mapping[sympy.Symbol, str]  # for the symbols that stand for a named `Dim`
    example_sizes: Mapping[sympy.Expr, int | None]  # what each size was in the example inputs
    guards: Sequence[str]
    argument_names: Sequence[str]  # the parameters of `forward`
    input_paths: Mapping[int, KeyPath]  # by position among the user's inputs


def recorded_value(node: Node) -> object:
    """A node's result as export recorded it, with `RecordedTensor` and SymPy for torch's types."""

    def convert(value: object) -> object:
        if isinstance(value, torch.Tensor):
            strides = value.stride() if value.layout == torch.strided else ()
            return RecordedTensor(
                _sizes(value.shape), _sizes(strides), value.dtype, value.device.type
            )
        if isinstance(value, list | tuple):
            return tuple(map(convert, value))
        if isinstance(value, torch.SymInt | torch.SymBool):
            return value.node.expr
        return UNKNOWN_FLOAT if isinstance(value, torch.SymFloat) else value

    return convert(node.meta.get("val"))


def _sizes(sizes: Sequence[torch.SymInt]) -> tuple[int | sympy.Expr, ...]:
    return tuple([size if type(size) is int else size.node.expr for size in sizes])


def attribute(node: Node) -> Graph | torch.Tensor:
    """The subgraph or tensor that a `get_attr` node stands for."""
    if node.graph.owning_module is None:  # A graph from a .pt2 file has no module.
        return node.meta["subgraph"]
    value = attrgetter(node.target)(node.graph.owning_module)
    return value.graph if isinstance(value, GraphModule) else value


def exported_graph(exported: ExportedProgram) -> ExportedGraph:
    signature = exported.graph_signature
    placeholders = exported.graph.find_nodes(op="placeholder")
    stored, examples = {}, []
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            examples.append(node.meta.get("val"))
        else:  # Weights and buffers may change, so only constants are read.
            is_constant = spec.kind == InputKind.CONSTANT_TENSOR
            contents = exported.constants.get(spec.target) if is_constant else None
            stored[node.name] = stored_type(node.meta.get("val"), contents)
    sizes = (size for example in examples for size in getattr(example, "shape", [example]))
    dynamic = [size.node for size in sizes if isinstance(size, torch.SymInt)]
    call = exported.module_call_graph[0].signature if exported.module_call_graph else None
    user_kinds = (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT)
    return ExportedGraph(
        exported.graph,
        stored,
        [spec.kind in user_kinds for spec in signature.output_specs],
        {
            str(size): (_finite(bounds.lower), _finite(bounds.upper))
            for size, bounds in exported.range_constraints.items()
        },
        _dim_names(dynamic[0].shape_env) if dynamic else {},
        {size.expr: size.hint for size in dynamic},
        exported._guards_code,
        (call and call.forward_arg_names) or (),
        _input_paths(call.in_spec) if call and exported._guards_code else {},
    )


def _finite(bound: sympy.Basic) -> int | None:
    return int(bound) if isinstance(bound, sympy.Integer) else None


def _input_paths(spec: pytree.TreeSpec) -> dict[int, KeyPath]:
    try:
        leaves = pytree.tree_leaves_with_path(pytree.tree_unflatten(range(spec.num_leaves), spec))
    except Exception:  # A user's container may refuse to hold integers, or have no keys.
        return {}
    return {index: tuple(map(_key, path)) for path, index in leaves if isinstance(index, int)}


def _key(entry: pytree.KeyEntry) -> Hashable:
    match entry:
        case pytree.SequenceKey(key) | pytree.MappingKey(key) | pytree.GetAttrKey(key) if (
            isinstance(key, Hashable)
        ):
            return key
    return None


def _dim_names(shape_env: ShapeEnv) -> dict[sympy.Symbol, str]:
    """The name of each symbol that stands for a `Dim`."""
    debug_names = shape_env.source_name_to_debug_name
    names: dict[sympy.Symbol, str] = {}
    for symbol, sources in shape_env.var_to_sources.items() if debug_names else ():
        source = next((debug_names[s.name] for s in sources if s.name in debug_names), None)
        expr = shape_env.replace(symbol)
        if source is None or len(expr.free_symbols) != 1:
            continue
        # The debug name of a derived `Dim` is a formula, and its root is the only name in it.
        name = re.search(r"[^\W\d]\w*", source)
        if name and (expr.is_Symbol if source == name[0] else _is_same_formula(source, expr)):
            names.setdefault(next(iter(expr.free_symbols)), name[0])
    return names


def _is_same_formula(source: str, expr: sympy.Expr) -> bool:
    root = Var("root")
    try:
        return bool(parse(source, lambda _: root) == from_sympy(expr, lambda _: root))
    except ShapeError:
        return False
