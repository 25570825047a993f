"""`FxReader` turns the nodes of an FX graph into nodes of the engine."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Iterable

import torch
from torch import fx
from torch.fx.node import Argument

from symshape.algebra import ShapeError
from symshape.engine.ir import Node, Op
from symshape.engine.ir.registry import Registry
from symshape.engine.ir.rule_op import Slot
from symshape.engine.ir.subgraphs import Subgraph
from symshape.engine.ir.types import DType
from symshape.frontends.torch.calls import CallEncoder
from symshape.frontends.torch.dims import Dims
from symshape.frontends.torch.identity import Identities, surely_returns_input
from symshape.frontends.torch.programs import attribute
from symshape.frontends.torch.recorded import declared_op
from symshape.frontends.torch.schemas import dtype_of, plain, signature_of
from symshape.ops.aten.calls import AtenOp, Operator, Setting
from symshape.ops.conversions import leaves

# Operators that just run a subgraph, which is read in their place: where the subgraph stands among
# the arguments, and where its own begin.
_WRAPPERS = {
    "higher_order::wrap_with_set_grad_enabled": (1, 2),
    "higher_order::wrap_with_autocast": (4, 5),
    "higher_order::wrap": (0, 1),
    "higher_order::tag_activation_checkpoint": (0, 1),
    "higher_order::hints_wrapper": (0, 1),
    "higher_order::strict_mode": (0, 1),
    "higher_order::invoke_subgraph": (0, 2),
}


class FxReader:
    """With `dims`, an operator without a rule takes the types that export recorded."""

    def __init__(
        self, rules: Registry, setting: Setting, dims: Dims | None, autocast: DType | None = None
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
        self._identities = Identities()
        # Elements that were inferred are void once something writes to the same memory.
        self._bases: dict[str, str] = {}
        self._written: set[str] = set()

    def body(self, graph: fx.Graph) -> Subgraph:
        inputs = [node.name for node in graph.find_nodes(op="placeholder")]
        outer = self._nodes, self._bases, self._written, self._names, self._identities
        self._nodes, self._bases, self._written = [], {}, set()
        self._names, self._identities = {}, Identities()
        outputs = self._read(graph, inputs, "")
        body = Subgraph(dict.fromkeys(inputs), {}, self._nodes, outputs)
        self._nodes, self._bases, self._written, self._names, self._identities = outer
        return body

    def _read(self, graph: fx.Graph, inputs: Iterable[str], prefix: str) -> list[str]:
        """Append a graph's nodes, and give the names of its results."""
        names, arguments = self._names, iter(inputs)
        taken: set[fx.Node] = set()  # `getitem` nodes that name an output of the node before them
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
        """The op of one of our own operators, which stand for no node of the graph."""
        called = Operator(f"python::{name}", self._rules.find(f"python::{name}"))
        return AtenOp(called, args, {}, None, self._setting)

    def unread_guard(self, message: str, label: str) -> Node:
        """A node that only gives a diagnostic."""
        return Node(self._helper("unread_guard", message), (), (), label)

    def _call(self, node: fx.Node, prefix: str, taken: set[fx.Node]) -> None:
        """This sets the speed of a build."""
        names, signature = self._names, signature_of(node.target)
        label = names[node] = prefix + node.name
        outputs, count = [label], None
        if signature.several:
            outputs = self._outputs(node, prefix, taken)
            count = len(outputs)
            if signature.operator.name in _WRAPPERS:
                return self._inline(node, signature.operator.name, outputs)
        elif signature.void:
            outputs, count = [], 0

        op, sources = self._encoder.encode(
            node.target, node.args, node.kwargs, count, self._autocast
        )
        inputs = [names[source] for source in sources]
        chosen: Op = op
        if op.lacks_rule and self._dims and "val" in node.meta:
            chosen = declared_op(op, node, sources, self._dims.symbols)
        self._nodes.append(Node(chosen, inputs, outputs, label))

        if signature.operator.written:
            self._note_writes(node, signature.operator, outputs)
        elif signature.aliases and inputs:
            # `meshgrid` and its like give a view of each input, and all others views of the first.
            each = count and isinstance(node.args[0], list)
            viewed = inputs if each else inputs[:1] * len(outputs)
            self._bases.update(zip(outputs, map(self._base, viewed), strict=False))
        if signature.returns_input and inputs and outputs:
            self._identities.link(outputs[0], inputs[0], surely_returns_input(node))
            if signature.reshapes:
                self._rename_after_view(outputs[0])
        return None

    def _rename_after_view(self, view: str) -> None:
        """From here on, each node that holds the tensor which `view` changed stands for it."""
        renamed = dict.fromkeys(self._identities.reached(view, surely=True), view)
        # Only a node that is still to be read needs a value of its own.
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
        """The value that owns the memory of which this one may be a view."""
        return self._bases.get(name, name)

    def _note_writes(self, node: fx.Node, called: Operator, outputs: list[str]) -> None:
        given = dict(zip(called.positional, node.args, strict=False)) | node.kwargs
        targets = _flat(given.get(name) for name in called.written)
        self._written.update(self._base(self._names[t]) for t in targets if type(t) is fx.Node)
        self._written.update(outputs)

    def _outputs(self, node: fx.Node, prefix: str, taken: set[fx.Node]) -> list[str]:
        """Several results go by the names of the `getitem` nodes that read them."""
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
    """Every node but a subgraph is an input of the nodes that read it."""
    if type(argument) is fx.Node and (argument.op != "get_attr" or not _is_subgraph(argument)):
        return argument
    return None


def _as_key(constant: Argument) -> object:
    return constant if isinstance(constant, Hashable) else id(constant)


def _is_subgraph(node: fx.Node) -> bool:
    return node.op == "get_attr" and isinstance(attribute(node), fx.Graph)


def _flat(arguments: Iterable[Argument]) -> list[Argument]:
    """What nested lists and tuples hold. Keywords, which wrappers never pass on, are left out."""
    return [leaf for leaf in leaves(tuple(arguments)) if not isinstance(leaf, dict)]
