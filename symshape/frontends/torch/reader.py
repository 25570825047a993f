"""Builds an engine from an exported program, by converting each FX node to a node of the graph."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import sympy
import torch
from torch import fx
from torch.fx.node import Argument

from symshape.algebra import Dim, ShapeError, Var, as_dim
from symshape.algebra.components import reachable
from symshape.analysis.access import workspace_of
from symshape.api.builder import GraphBuilder
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import DeclaredOp, Node, Op, Subgraph
from symshape.engine.ir.registry import Registry
from symshape.engine.ir.rule_op import Slot
from symshape.engine.ir.subgraphs import nodes_inside
from symshape.engine.ir.types import DType, TensorType, Value
from symshape.frontends.torch.calls import CallEncoder
from symshape.frontends.torch.guards import state_guards
from symshape.frontends.torch.inputs import InputDims, formula_of
from symshape.frontends.torch.programs import (
    ExportedGraph,
    RecordedTensor,
    attribute,
    recorded_value,
)
from symshape.frontends.torch.schemas import DROPOUTS, dtype_of, operator_info, plain
from symshape.frontends.torch.strides import layout_node, stride_checks
from symshape.ops.aten.calls import AtenOp, Operator, Setting, helper_op
from symshape.ops.aten.decoding import UNKNOWN_FLOAT
from symshape.ops.conversions import leaves

# These operators only run a subgraph, so the subgraph is inlined. Each has the position of the
# subgraph among its arguments, and the position of the subgraph's first input.
_WRAPPERS = {
    "higher_order::wrap_with_set_grad_enabled": (1, 2),
    "higher_order::wrap_with_autocast": (4, 5),
    "higher_order::wrap": (0, 1),
    "higher_order::tag_activation_checkpoint": (0, 1),
    "higher_order::hints_wrapper": (0, 1),
    "higher_order::strict_mode": (0, 1),
    "higher_order::invoke_subgraph": (0, 2),
}
_ENTERING_VMAP, _LEAVING_VMAP = "::_vmap_increment_nesting", "::_vmap_decrement_nesting"


def build(program: ExportedGraph, engine: SymbolEngine | None, use_meta: bool) -> SymbolEngine:
    placeholders = program.graph.find_nodes(op="placeholder")
    examples = {node.name: recorded_value(node) for node in placeholders}
    with GraphBuilder(engine) as builder:
        if builder.engine.operations or builder.engine.outputs:
            raise ShapeError("this engine already holds operations; pass a new one")
        if taken := [name for name in examples if name in builder.values]:
            raise ShapeError(f"this engine already has a tensor named {taken[0]!r}")
        supplied = {name: x for name, x in examples.items() if name not in program.stored}
        dims = InputDims(builder, supplied, program)
        for name in examples:
            if name in supplied:
                builder.typed_input(name, dims.inputs[name])
            else:
                builder.constant(name, program.stored[name])
        builder.assume(*(limit for limit in dims.limits if not builder.facts.holds(limit)))
        tensors = (x for x in examples.values() if isinstance(x, RecordedTensor))
        device = next((x.device for x in tensors if x.device != "cpu"), "cpu")
        setting = Setting(device, np.dtype(dtype_of(torch.get_default_dtype())))
        reader = FxReader(builder.engine.rules, setting, dims if use_meta else None)
        layouts = {
            name: node
            for name, x in examples.items()
            if isinstance(x, RecordedTensor)
            and (node := layout_node(builder, name, x, dims.symbols, setting))
        }
        inputs = [layouts[name].outputs[0] if name in layouts else name for name in examples]
        body = reader.body(program.graph, inputs)
        builder.extend([*layouts.values(), *body.nodes])
        builder.extend([*stride_checks(builder, setting), *_vmap_notes(builder, setting)])
        # Guards come last, so that a condition which an operator also needs is reported as a
        # constraint.
        state_guards(builder, program, [*dims.inputs.values()], dims.example, setting)
        results = zip(body.outputs, program.is_user_output, strict=True)
        names = [name for name, is_users in results if is_users]
        builder.output(*(name for name in names if builder.values[name] is not None))
    return builder.engine


def _vmap_notes(builder: GraphBuilder, setting: Setting) -> Iterator[Node]:
    """Inside `vmap`, a rule counts the FLOPs of one item. These nodes make the total unknown."""
    graph, depth = workspace_of(builder.engine).graph, 0
    for node, result in zip(graph.nodes, graph.results, strict=True):
        depth += node.op.name.endswith(_ENTERING_VMAP) - node.op.name.endswith(_LEAVING_VMAP)
        inner = nodes_inside(node, result)
        if result.flops and (depth or any(step.op.name.endswith(_ENTERING_VMAP) for step in inner)):
            message = "inside vmap, only the FLOPs of one item are counted"
            op = helper_op(builder.engine.rules, setting, "python::uncounted", message)
            yield Node(op, (), (), node.label)


class FxReader:
    """Converts FX graphs. With `dims`, an operator without a rule gets its recorded types."""

    def __init__(
        self,
        rules: Registry,
        setting: Setting,
        dims: InputDims | None,
        autocast: DType | None = None,
    ) -> None:
        self._rules, self._setting, self._dims = rules, setting, dims
        self._encoder = CallEncoder(
            rules,
            setting,
            as_input=_as_input,
            as_constant=self._as_constant,
            as_key=_as_key,
            is_stale=self._is_stale,
        )
        self._names: dict[fx.Node, str] = {}
        self._nodes: list[Node] = []
        self._autocast = autocast  # the lower precision, inside a region of `torch.autocast`
        self._identities = _Identities()
        # A write invalidates the inferred elements of every value that shares the same memory.
        self._bases: dict[str, str] = {}
        self._written: set[str] = set()

    def body(self, graph: fx.Graph, inputs: Sequence[str] = ()) -> Subgraph:
        """`inputs` name the values of the placeholders, which by default keep their own names."""
        inputs = inputs or [node.name for node in graph.find_nodes(op="placeholder")]
        outer = self._nodes, self._bases, self._written, self._names, self._identities
        self._nodes, self._bases, self._written = [], {}, set()
        self._names, self._identities = {}, _Identities()
        outputs = self._read(graph, inputs, "")
        body = Subgraph(dict.fromkeys(inputs), {}, self._nodes, outputs)
        self._nodes, self._bases, self._written, self._names, self._identities = outer
        return body

    def _read(self, graph: fx.Graph, inputs: Iterable[str], prefix: str) -> list[str]:
        """Append a graph's nodes, and return the names of its results."""
        names, arguments = self._names, iter(inputs)
        taken: set[fx.Node] = set()  # `getitem` nodes that only name another node's output
        for node in graph.nodes:
            kind = node.op
            if kind == "placeholder":
                names[node] = next(arguments)
            elif kind == "call_function":
                if node not in taken:
                    self._call(node, prefix, taken)
            elif kind == "get_attr":
                if not _is_subgraph(node):
                    names[node] = self._named(attribute(node), prefix + node.name)
            elif kind == "output":
                results = enumerate(_flat(node.args))
                return [self._name(result, f"{prefix}output.{i}") for i, result in results]
            else:
                raise ShapeError(f"node {node.name!r} is a {kind}, which export does not emit")
        return []

    def _name(self, argument: Argument, default: str) -> str:
        if type(argument) is fx.Node:
            return self._names[argument]
        return "" if argument is None else self._named(argument, default)

    def _named(self, constant: object, name: str) -> str:
        op = self._helper("identity", plain(constant))
        self._nodes.append(Node(op, (), (name,), name))
        return name

    def _helper(self, name: str, *args: object) -> AtenOp:
        return helper_op(self._rules, self._setting, f"python::{name}", *args)

    def _call(self, node: fx.Node, prefix: str, taken: set[fx.Node]) -> None:
        """Convert one `call_function` node. This is the hot path of a build."""
        names, info = self._names, operator_info(node.target)
        label = names[node] = prefix + node.name
        outputs, count = [label], None
        if info.several:
            outputs = self._outputs(node, prefix, taken)
            count = len(outputs)
            if info.operator.name in _WRAPPERS:
                return self._inline(node, info.operator.name, outputs)
        elif info.void:
            outputs, count = [], 0

        op, sources = self._encoder.encode(
            node.target, node.args, node.kwargs, count, self._autocast
        )
        inputs = [names[source] for source in sources]
        chosen: Op = op
        if op.lacks_rule and self._dims and "val" in node.meta:
            chosen = _declared_op(op, node, sources, self._dims.symbols)
        self._nodes.append(Node(chosen, inputs, outputs, label))

        if info.operator.written:
            self._note_writes(node, info.operator, outputs)
        elif info.aliases and inputs:
            # Operators like `meshgrid` return a view of each input. Others return views of the
            # first.
            each = count and isinstance(node.args[0], list)
            viewed = inputs if each else inputs[:1] * len(outputs)
            self._bases.update(zip(outputs, map(self._base, viewed), strict=False))
        if info.returns_input and inputs and outputs:
            self._identities.link(outputs[0], inputs[0], _always_returns_input(node))
            if info.reshapes:
                self._rename_after_view(outputs[0])
        return None

    def _rename_after_view(self, view: str) -> None:
        """After an in-place view, make each FX node for the same tensor refer to the new value.

        A node that only may be the same tensor gets a value that allows both shapes.
        """
        renamed = dict.fromkeys(self._identities.reached(view, surely=True), view)
        # Only FX nodes that still have unread users need a new value.
        held = {
            name for node, name in self._names.items() if node.users.keys() - self._names.keys()
        }
        for name in sorted((self._identities.reached(view, surely=False) - renamed.keys()) & held):
            renamed[name] = new = f"{view}/{name}"
            op = self._helper("either", Slot(0), Slot(1))
            self._nodes.append(Node(op, [name, view], [new], new))
            self._identities.link(new, name, sure=True)
            self._bases[new] = self._base(name)
        self._names.update({node: renamed[n] for node, n in self._names.items() if n in renamed})

    def _base(self, name: str) -> str:
        """The value that this one may be a view of, or else itself."""
        return self._bases.get(name, name)

    def _note_writes(self, node: fx.Node, called: Operator, outputs: list[str]) -> None:
        given = called.by_name(node.args, node.kwargs)
        targets = _flat(given.get(name) for name in called.written)
        self._written.update(self._base(self._names[t]) for t in targets if type(t) is fx.Node)
        self._written.update(outputs)

    def _outputs(self, node: fx.Node, prefix: str, taken: set[fx.Node]) -> list[str]:
        """Name a node's several results after the `getitem` nodes that read them."""
        readers = {user: user.args[1] for user in node.users if user.target is operator.getitem}
        count = max(readers.values(), default=-1) + 1
        outputs = [f"{prefix}{node.name}.{index}" for index in range(count)]
        for user, index in reversed(readers.items()):
            outputs[index] = prefix + user.name
        self._names.update({user: outputs[index] for user, index in readers.items()})
        taken.update(readers)
        return outputs

    def _inline(self, node: fx.Node, wrapper: str, outputs: list[str]) -> None:
        position, first = _WRAPPERS[wrapper]
        label, outside = self._names[node], self._autocast
        if wrapper.endswith("autocast") and node.args[0] == self._setting.device:
            device, dtype, enabled = node.args[:3]
            self._autocast = (
                dtype_of(dtype or torch.get_autocast_dtype(device)) if enabled else None
            )
        arguments = enumerate(_flat(node.args[first:]))
        inputs = [self._name(argument, f"{label}/input.{i}") for i, argument in arguments]
        results = self._read(attribute(node.args[position]), inputs, f"{label}/")
        self._autocast = outside
        op = self._helper("identity", Slot(0))
        for result, output in zip(results, outputs, strict=False):
            self._nodes.append(Node(op, [result], [output], output))
            self._bases[output] = self._base(result)
            self._identities.link(output, result, sure=True)

    def _as_constant(self, argument: Argument) -> object:
        return self.body(attribute(argument)) if type(argument) is fx.Node else plain(argument)

    def _is_stale(self, sources: list[fx.Node]) -> bool:
        if not self._written:
            return False
        return any(self._base(self._names[node]) in self._written for node in sources)


def _as_input(argument: Argument) -> fx.Node | None:
    """Return the argument if it is an FX node that holds a value, and not a subgraph."""
    if type(argument) is fx.Node and (argument.op != "get_attr" or not _is_subgraph(argument)):
        return argument
    return None


def _as_key(constant: Argument) -> object:
    return constant if isinstance(constant, Hashable) else id(constant)


def _is_subgraph(node: fx.Node) -> bool:
    return node.op == "get_attr" and isinstance(attribute(node), fx.Graph)


def _flat(arguments: Iterable[Argument]) -> list[Argument]:
    """Flatten nested lists and tuples. Dicts are dropped, since no wrapper passes them on."""
    return [leaf for leaf in leaves(tuple(arguments)) if not isinstance(leaf, dict)]


# Values that are the same tensor object


def _always_returns_input(node: fx.Node) -> bool:
    """Whether a node always returns its input, as in-place operators and disabled dropouts do."""
    schema = node.target._schema
    if schema.name.removeprefix("aten::") not in DROPOUTS:
        return bool(schema.arguments[0].is_write)
    given = dict(zip(("input", "p", "train"), node.args, strict=False)) | node.kwargs
    return given["train"] is False or given["p"] == 0


class _Identities:
    """Links between the names of values that are, or may be, the same object."""

    def __init__(self) -> None:
        self._links: dict[str, list[tuple[str, bool]]] = defaultdict(list)

    def link(self, a: str, b: str, sure: bool) -> None:
        self._links[a].append((b, sure))
        self._links[b].append((a, sure))

    def reached(self, name: str, surely: bool) -> set[str]:
        """The names that are certainly the same object or, without `surely`, that may be."""
        links = self._links
        return reachable(
            [name], lambda a: [b for b, sure in links.get(a, ()) if sure or not surely]
        )


# Operators without a rule


def _declared_op(
    op: AtenOp, node: fx.Node, inputs: Sequence[fx.Node], known: Mapping[str, Dim]
) -> DeclaredOp:
    """An op whose outputs are the types that export recorded in `node.meta`.

    `inputs` are the FX nodes that `node` reads, and `known` has the formulas for torch's symbols.
    Any other symbol becomes a hole in the `DeclaredOp`.
    """
    shown = {
        size.name: Slot(index, path)
        for index, source in enumerate(inputs)
        for path, size in _sizes(recorded_value(source))
        if isinstance(size, sympy.Symbol)
    }
    holes: dict[Var, Slot | None] = {}

    def hole(name: str) -> Var:
        holes[variable := Var(f"<{name}>", "unknown")] = shown.get(name)
        return variable

    def read(value: object) -> Value:
        if isinstance(value, RecordedTensor):
            return TensorType((as_dim(read(size)) for size in value.shape), dtype_of(value.dtype))
        if isinstance(value, tuple):
            return tuple(map(read, value))
        if isinstance(value, sympy.Basic):
            try:
                return formula_of(value, lambda n: known[n] if n in known else hole(n))
            except ShapeError:
                number = hole(str(value))
                return number if isinstance(value, sympy.Expr) else number >= 1
        return value if value is UNKNOWN_FLOAT or isinstance(value, int | float) else None

    recorded = read(recorded_value(node))
    outputs = recorded if op.outputs is not None and isinstance(recorded, tuple) else (recorded,)
    note = "there is no rule; the shapes are those that export recorded"
    return DeclaredOp(op, outputs, holes, note)


def _sizes(value: object) -> list[tuple[tuple[str | int, ...], object]]:
    if isinstance(value, RecordedTensor):
        return [(("shape", axis), size) for axis, size in enumerate(value.shape)]
    return [((), value)]
