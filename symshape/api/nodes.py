"""Nodes, branches and loops as a front end writes them, turned into nodes."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeAlias

from attrs import frozen
from numpy.typing import ArrayLike

from symshape.algebra import ShapeError
from symshape.api.declaring import ShapeLike, read_type
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import Node, Op
from symshape.engine.ir.context import Context
from symshape.engine.ir.rule_op import RuleOp, Slot, map_arguments, sharing_key
from symshape.engine.ir.subgraphs import DeclaredOp, DeclaredType, Subgraph, signature_of
from symshape.engine.ir.types import TensorType, Unknown, Value
from symshape.pickling import stored_as, unpicklable
from symshape.symbols import Operand, Symbol
from symshape.symbols.host import host_of

Names: TypeAlias = str | Sequence[str]
# What a node reads: a value's name, None for an absent one, or a list of such, as "concat" takes.
Inputs: TypeAlias = "Sequence[str | Inputs | None]"


@stored_as("missing kernel")
@frozen(eq=False)
class MissingOp(Op):
    """A node for which there is no rule."""

    operator: str
    attributes: Mapping[str, object]

    @property
    def name(self) -> str:
        return self.operator

    @property
    def attrs(self) -> Mapping[str, object]:
        return self.attributes

    def infer(self, op: Context, *inputs: Value) -> Value:
        op.note("no rule", f"no rule for {self.operator}")
        raise Unknown

    def fallback(self, op: Context, *inputs: Value) -> Value:
        return TensorType(None, None)


class NodeWriter:
    """Turns nodes into nodes. Nodes that are alike share an op, so the memo infers them once."""

    def __init__(self, engine: SymbolEngine, ops: dict[Hashable, RuleOp]) -> None:
        self.engine, self._ops = engine, ops
        self._find_rule = engine.rules.find

    def node(
        self,
        rule: str,
        inputs: Inputs,
        outputs: Names,
        attrs: Mapping[str, object] | None = None,
        *,
        label: str = "",
        declared: Sequence[ShapeLike] | None = None,
    ) -> None:
        """Add a node: the rule gets the values named in `inputs` by position, and `attrs` by name.

        `declared` holds a shape for each output, such as `"float32[batch, 8]"`. It stands in, with
        a diagnostic, where the rule cannot infer the outputs or there is no such rule.
        """
        names: list[str] = []
        layout = _layout(inputs, names)
        made = (outputs,) if isinstance(outputs, str) else tuple(outputs)
        key = rule, layout, sharing_key(dict(attrs)) if attrs else None
        op: Op
        shared = self._ops.get(key)
        if shared is not None and shared.rule is self._find_rule(rule):  # It may be replaced.
            op = shared
        else:
            options = map_arguments(dict(attrs or {}), partial(self._attribute, names))
            op = self._op(rule, layout, options, declared is not None)
        if declared is not None:
            if isinstance(declared, str) or len(declared) != len(made):
                raise TypeError(
                    f"declared is a list with a shape for each output, not {declared!r}"
                )
            op = DeclaredOp(op, tuple(map(self._declared, declared)))
        self._add(tuple.__new__(Node, (op, names, made, label)))  # twice as fast as `Node`

    def _attribute(self, names: list[str], leaf: object) -> object:
        """A symbol among the attributes is one more input of the node, so its name is added."""
        workspace = self.engine._workspace
        if not isinstance(leaf, Operand):
            return workspace.operations.without_symbols(leaf)
        host_of((leaf,), workspace)
        if isinstance(leaf, Symbol) and leaf._host is None:
            parts = leaf._parts()
            if parts is None:
                return leaf._formula()
            return tuple(self._attribute(names, part) for part in parts)
        names.append(leaf._ref.name)
        return Slot(len(names) - 1, leaf._ref.path)

    def _op(self, rule: str, layout: object, attrs: dict[str, object], optional: bool) -> Op:
        found = self.engine.rules.find(rule)
        if found is None and not optional:
            raise ShapeError(self.engine.rules.why_missing(rule))
        if found is None:
            return MissingOp(rule, attrs)
        key = rule, layout, sharing_key(attrs) if attrs else None
        if key not in self._ops or self._ops[key].rule is not found:
            args = _slots(layout)
            # The inputs fill the parameters that `attrs` leaves, as after einsum's equation.
            for position, name in enumerate(signature_of(found.function).positional):
                if name in attrs and position < len(args):
                    args.insert(position, attrs.pop(name))
            self._ops[key] = RuleOp(found, tuple(args), attrs, assuming=True)
        return self._ops[key]

    def _declared(self, shape: ShapeLike) -> DeclaredType:
        return read_type(self.engine._workspace, shape)

    def subgraph(self, inputs: Names = ()) -> SubgraphBuilder:
        """Begin the body of a branch or a loop. It may also read the values around it."""
        names = [inputs] if isinstance(inputs, str) else [*inputs]
        return SubgraphBuilder(self.engine, self._ops, names)

    def branch(
        self,
        condition: str,
        then: SubgraphBuilder,
        otherwise: SubgraphBuilder,
        outputs: Names,
        *,
        label: str = "",
    ) -> None:
        """Add an `if` on a scalar, or a tensor of one element. Its bodies take no inputs.

        What a body needs in order to run is needed only where it is taken.
        """
        self._control("branch", [condition], {"then": then, "otherwise": otherwise}, outputs, label)

    def loop(
        self,
        body: SubgraphBuilder,
        trips: str,
        state: Sequence[str],
        outputs: Names,
        *,
        label: str = "",
    ) -> None:
        """Add a loop that runs `trips` times: the name of a scalar, or of a one-element tensor.

        The body takes the trip's index and then the state. It gives the next state, and then items
        to stack. The loop gives the last state, and then the stacks.
        """
        self._control("loop", [trips, state], {"body": body}, outputs, label)

    def _control(
        self,
        rule: str,
        inputs: Inputs,
        bodies: Mapping[str, SubgraphBuilder],
        outputs: Names,
        label: str,
    ) -> None:
        built = {name: body._finished() for name, body in bodies.items()}
        captured = tuple({name: None for body in built.values() for name in body.captured})
        self.node(rule, [*inputs, captured], outputs, {**built, "captured": captured}, label=label)

    def _add(self, node: Node) -> None:
        raise NotImplementedError


@unpicklable
class SubgraphBuilder(NodeWriter):
    """Collects the nodes of a body, which are inferred when the branch or the loop is added."""

    def __init__(
        self, engine: SymbolEngine, ops: dict[Hashable, RuleOp], inputs: list[str]
    ) -> None:
        super().__init__(engine, ops)
        self._inputs, self._defined = inputs, {"", *inputs}
        self._constants: dict[str, TensorType] = {}
        self._nodes: list[Node] = []
        self._outputs: list[str] = []
        self._captured: dict[str, None] = {}

    def constant(self, name: str, value: ArrayLike | TensorType) -> None:
        """As `GraphBuilder.constant`."""
        self._define([name])
        tensor = value if isinstance(value, TensorType) else TensorType.of(value)
        self._constants[name] = self.engine._workspace.operations.without_symbols(tensor)

    def output(self, *names: str) -> None:
        """Mark the body's results, in order."""
        self._read(names)
        self._outputs += names

    def _add(self, node: Node) -> None:
        self._read(node.inputs)
        self._define(node.outputs)
        self._nodes.append(node)

    def _read(self, names: Iterable[str]) -> None:
        self._captured.update((name, None) for name in names if name not in self._defined)

    def _define(self, names: Iterable[str]) -> None:
        for name in filter(None, names):
            if name in self._defined or name in self._captured:
                raise ShapeError(f"this subgraph already has a value named {name!r}")
            self._defined.add(name)

    def _finished(self) -> Subgraph:
        parts = dict(self._constants), self._nodes[:], self._outputs[:], [*self._captured]
        return Subgraph(dict.fromkeys(self._inputs), *parts, size=len(self._nodes))


def _layout(inputs: Inputs, names: list[str]) -> tuple[object, ...]:
    """How the inputs nest, with each one's position. Their names go to `names`."""
    if isinstance(inputs, str):
        raise TypeError(f"inputs is a list of names, not the string {inputs!r}")
    layout: list[object] = []
    for entry in inputs:
        if isinstance(entry, str):
            layout.append(len(names))
            names.append(entry)
        elif isinstance(entry, list | tuple):
            layout.append(_layout(entry, names))
        elif entry is None:
            layout.append(None)
        else:
            raise TypeError(f"inputs are names of values, not {entry!r}; pass that in attrs")
    return tuple(layout)


def _slots(layout: object) -> list[object]:
    return list(map_arguments(layout, lambda index: None if index is None else Slot(index)))
