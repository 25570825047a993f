"""`GraphBuilder`: how a front end puts a model into an engine, with its branches and loops."""

from __future__ import annotations

import gc
import inspect
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import MappingProxyType
from typing import Self, TypeAlias, overload

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike, DTypeLike

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    LimitError,
    ShapeError,
    Truth,
    Var,
    Variable,
    text,
)
from symshape.api.declaring import ShapeLike, declare_tensor, read_type
from symshape.api.reasoning import condition_of
from symshape.api.symbol_engine import Audit, FormulaSymbol, SymbolEngine
from symshape.engine.core import statement
from symshape.engine.ir import subgraphs_of
from symshape.engine.ir.context import Context, InferenceResult, Node, Op, Subgraph, new_tuple
from symshape.engine.ir.fallbacks import DeclaredOp, DeclaredType, MissingOp
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import Rule, signature_of
from symshape.engine.ir.rule_op import RuleOp, Slot, map_arguments, sharing_key
from symshape.engine.ir.scope import Range, Requirement, facts_of
from symshape.engine.ir.types import MalformedError, TensorType, Value, dims_in, shape_text
from symshape.engine.messages import suggestions
from symshape.engine.specialize import GraphDef
from symshape.engine.trail import Mark
from symshape.pickling import unpicklable
from symshape.symbols import BoolSymbol, Operand, Symbol, workspace_of

_Names: TypeAlias = str | Sequence[str]
# What a node reads: a value's name, None for an absent one, or a list of such, as "concat" takes.
Inputs: TypeAlias = "Sequence[str | Inputs | None]"


class NodeWriter:
    """The base of both builders. Equal nodes share an op, so that the memo finds them."""

    def __init__(self, engine: SymbolEngine, ops: dict[Hashable, RuleOp]) -> None:
        self.engine, self._ops = engine, ops
        self._find_rule = engine.rules.find

    def node(
        self,
        rule: str,
        inputs: Inputs,
        outputs: _Names,
        attrs: Mapping[str, object] | None = None,
        *,
        label: str = "",
        declared: Sequence[ShapeLike | TensorType] | None = None,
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
        try:
            self._add(new_tuple(Node, (op, names, made, label)))
        except (TypeError, AttributeError) as error:
            found = self._find_rule(rule)
            # In a user's own rule, or in a body, the traceback says more.
            if found is None or not found.is_built_in or subgraphs_of(op):
                raise
            raise TypeError(_misuse(found, inputs, attrs, error)) from error

    def _attribute(self, names: list[str], leaf: object) -> object:
        """A symbol among the attributes is one more input of the node, so its name is added."""
        workspace = self.engine._workspace
        if not isinstance(leaf, Operand):
            return workspace.without_symbols(leaf)
        workspace_of((leaf,), workspace)
        if isinstance(leaf, Symbol) and leaf._workspace is None:
            parts = leaf._parts()
            if parts is None:
                return leaf._declarable()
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
            # An attribute may come before the inputs, as einsum's equation does.
            for position, name in enumerate(signature_of(found.function).positional):
                if name in attrs and position < len(args):
                    args.insert(position, attrs.pop(name))
            self._ops[key] = RuleOp(found, tuple(args), attrs, assuming=True)
        return self._ops[key]

    def _declared(self, shape: ShapeLike | TensorType) -> DeclaredType:
        return read_type(self.engine._workspace, shape)

    def subgraph(self, inputs: _Names = ()) -> SubgraphBuilder:
        """Begin the body of a branch or a loop. It may also read the values around it."""
        names = [inputs] if isinstance(inputs, str) else [*inputs]
        return SubgraphBuilder(self.engine, self._ops, names)

    def branch(
        self,
        condition: str,
        then: SubgraphBuilder,
        otherwise: SubgraphBuilder,
        outputs: _Names,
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
        outputs: _Names,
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
        outputs: _Names,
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
        self._constants[name] = self.engine._workspace.without_symbols(tensor)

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
    """The nested inputs with each name replaced by its position. `names` collects the names."""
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


def _misuse(
    rule: Rule, inputs: Inputs, attrs: Mapping[str, object] | None, error: Exception
) -> str:
    """The message for arguments that a rule cannot take."""
    signature = inspect.signature(rule.function)
    _, *parameters = signature.parameters.values()
    wanted = ", ".join(map(str, parameters)).replace("'", "")
    given = f"the inputs {inputs!r}" + (f" and the attrs {[*attrs]}" if attrs else "")
    hint = "; a sequence of tensors is one inner list of names" * ("Sequence[TensorType" in wanted)
    return f"{rule.name} cannot take {given}: {error}\n  it takes ({wanted}){hint}"


def _slots(layout: object) -> list[object]:
    return list(map_arguments(layout, lambda index: None if index is None else Slot(index)))


_NAMED_OPERANDS = 6  # in an error; a concatenation may have hundreds


@unpicklable
class GraphBuilder(NodeWriter):
    """Builds a model into an engine, node by node, and refers to values by name.

    Each node is inferred as it is added, and one that fails leaves no trace. Rules may make the
    assumptions that the engine allows; if a later node clashes with one, all are taken back. Use it
    in a `with` statement to add all of a model or nothing.
    """

    def __init__(self, engine: SymbolEngine | None = None) -> None:
        if not isinstance(engine, SymbolEngine | None):
            raise TypeError(f"engine is a SymbolEngine, not {engine!r}")
        super().__init__(SymbolEngine() if engine is None else engine, {})
        self._owns_engine = engine is None
        self._marks: list[Mark] = []  # one for each open `with`
        self._workspace = self.engine._workspace

    @property
    def _graph(self) -> Graph:
        return self._workspace.graph

    def __enter__(self) -> Self:
        self._marks.append(self._workspace.trail.mark())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        trail, mark = self._workspace.trail, self._marks.pop()
        if error is not None and not self._owns_engine:
            trail.rollback(mark)
        elif isinstance(error, ShapeError):
            vars(error)["engine"] = self.engine  # It holds the shapes up to the failure.
        trail.release(mark)

    # Inspecting

    @property
    def values(self) -> Mapping[str, Value]:
        """Each value by name, as rules see it: a `TensorType`, a formula or a constant."""
        return MappingProxyType(self._workspace.graph.values)

    @property
    def variables(self) -> Mapping[str, Variable]:
        """Each variable by name, as formulas hold it."""
        return MappingProxyType(self._graph.variables)

    @property
    def facts(self) -> Facts:
        """All that is known of the variables, assumptions included. Ask it, but add nothing."""
        return self._graph.facts

    @property
    def inputs(self) -> Mapping[str, Value]:
        """Each input as it was declared, whatever has been learned since."""
        return MappingProxyType(self._graph.inputs)

    @property
    def step_count(self) -> int:
        """How many nodes the engine holds."""
        return len(self._workspace.graph.nodes)

    @property
    def calls(self) -> Sequence[InferenceResult]:
        """What each node's rule gave, in order: its outputs, needs and FLOPs. Change nothing."""
        return self._graph.results

    @property
    def requirements(self) -> Mapping[Cond, Requirement]:
        """Each condition in order, before any is minimized, with its kind and node."""
        return MappingProxyType(self._graph.requirements)

    @property
    def awaited(self) -> Collection[Expr]:
        """The formulas whose values some rule needed in order to run, in order."""
        return self._graph.awaited.keys()

    @property
    def stated(self) -> list[Truth]:
        """What the user has declared or assumed, except that sizes are not negative."""
        return self._graph.stated()

    @overload
    def settled(self, value: TensorType) -> TensorType: ...
    @overload
    def settled(self, value: Dim) -> Dim: ...
    @overload
    def settled(self, value: Value) -> Value: ...
    def settled(self, value: Value) -> Value:
        """A type or a formula as the engine prints it: under all the facts and assumptions."""
        return self._workspace.state.summary.value(value)

    def context(self, label: str) -> Context:
        """What a rule gets as `op`, for making the variables of an input."""
        return Context(self._graph.scope, label)

    # Declaring

    def dim(
        self,
        name: str,
        min: int | None = 0,
        max: int | None = None,
        divisor: int = 1,
        remainder: int = 0,
    ) -> Var:
        """Declare a size, and give it as a formula. A name that is taken gets a number."""
        if not isinstance(name, str) or not name:
            raise TypeError(f"a dim's name is a string that is not empty, not {name!r}")
        variable = Var(self._graph.unused_name(name))
        self._graph.declare(variable, Range(min, max, divisor, remainder))
        return variable

    def input(self, name: str, shape: ShapeLike, dtype: DTypeLike | None = "float32") -> None:
        """Declare a tensor that a request supplies, as `SymbolEngine.tensor` does."""
        declare_tensor(self._workspace, name, shape, dtype)

    def typed_input(self, name: str, value: Value) -> None:
        """Declare an input as rules see it: a `TensorType`, or a scalar's formula."""
        self._check_unused([name])
        self._graph.add_input(name, self._workspace.without_symbols(value))

    def order_inputs(self, names: Sequence[str]) -> None:
        """Put the inputs that were declared last, which are these, into this order."""
        self._graph.order_inputs(names)

    def constant(self, name: str, value: ArrayLike | TensorType) -> None:
        """Add an array, a Python scalar, or the `TensorType` of a weight that is not loaded."""
        self._check_unused([name])
        if isinstance(value, np.ndarray | np.generic | list):
            value = TensorType.of(value)
        self._graph.add_constants({name: self._workspace.without_symbols(value)})

    def constants(self, types: Mapping[str, TensorType]) -> None:
        """Add many weights at once, which is faster."""
        graph, distinct = self._graph, {id(tensor): tensor for tensor in types.values()}
        if any(isinstance(n, Operand) for x in distinct.values() for n in x.dims or ()):
            types = {name: self._workspace.without_symbols(x) for name, x in types.items()}
        if not graph.values.keys().isdisjoint(types):
            self._check_unused(types)
        graph.add_constants(types)

    def default(self, name: str, value: TensorType) -> None:
        """Say what an input or a constant holds unless a request gives it other contents."""
        if not isinstance(self._graph.values.get(name), TensorType):
            raise ShapeError(f"no tensor is named {name!r}; declare it before its default")
        self._graph.add_default(name, value)

    def output(self, *names: str) -> None:
        """Mark the model's results, in order."""
        for name in names:
            if self._graph.values.get(name) is None:
                raise ShapeError(f"nothing defines the output {name!r}")
        self._graph.mark_outputs(names)

    # Facts and guards

    def assume(self, *facts: Truth | FormulaSymbol | str) -> None:
        """State facts, as `SymbolEngine.assume` does. A formula's condition will do too."""
        with self._workspace.operation(can_undo=False):
            self.engine.assume(*facts)

    def guard(self, condition: Truth | BoolSymbol | str, source: str) -> None:
        """State a condition under which a traced program took this path, and its source line.

        The model may run at sizes that break it, but this graph does not describe them.
        """
        truth = condition_of(self._workspace, self._workspace.without_symbols(condition))
        if isinstance(condition, BoolSymbol | str):
            # Simplify only with the user's own facts, since an edit may remove any other.
            facts = facts_of(self._graph.ranges, self._graph.stated())
            truth = min(truth, facts.simplify(truth), key=lambda form: len(text(form)))
        name = self._workspace.derived.ref_of(truth).name
        with self._workspace.trail.transaction():
            self._workspace.derived.record([name], self._graph)
            self.extend([Node(statement("guard"), [name], [], source)])

    def audit(self, check: Audit) -> None:
        """Add a slow check of the finished engine, which runs only if `diagnostics` is read."""
        self.engine._audits.append(check)

    # Nodes

    def extend(self, steps: Sequence[Node]) -> None:
        """Add many nodes at once, for a front end that makes ops of its own.

        Nothing is checked that would cost time: an input that does not exist raises KeyError.
        """
        graph = self._workspace.graph
        done = len(graph.nodes)
        try:
            if len(steps) == 1:  # as from a tracer, for which pausing would cost more than it saves
                return graph.extend(steps)
            with collector_paused():
                return graph.extend(steps)
        except ShapeError as error:
            remaining = steps[len(self._graph.nodes) - done :]
            self._drop_assumptions_or_raise(error, remaining[0])
        return self.extend(remaining)

    def _add(self, node: Node) -> None:
        graph = self._workspace.graph
        if not graph.values.keys().isdisjoint(node.outputs):
            self._check_unused(node.outputs)
        try:
            return graph.extend((node,))
        except KeyError:
            derived = self._workspace.derived
            if not derived.ancestry(node.inputs, graph.values):
                self._check_defined(node.inputs)
                raise
            # It reads a symbol, which joins the graph only now.
            with self._workspace.trail.transaction():
                derived.record(node.inputs, graph)
                return self._add(node)
        except ShapeError as error:
            self._drop_assumptions_or_raise(error, node)
        return self._add(node)

    def _drop_assumptions_or_raise(self, error: ShapeError, failed: Node) -> None:
        """A failure may be caused by an assumption, so first rebuild the graph without any."""
        if isinstance(error, LimitError | MalformedError) or not self._graph.has_assumptions:
            self._name_operands(error, failed)
            raise error
        self._workspace.rebuild(evolve(GraphDef.of(self._graph), assuming=frozenset()))

    def _check_defined(self, names: Iterable[str]) -> None:
        values = self._graph.values
        for name in names:
            if name not in values:
                raise ShapeError(f"no value is named {name!r}{suggestions(name, values)}") from None

    def _check_unused(self, names: Iterable[str]) -> None:
        for name in names:
            if name and name in self._graph.values:
                raise ShapeError(f"this engine already has a value named {name!r}")

    def _name_operands(self, error: ShapeError, node: Node) -> None:
        """Say which tensors the failing node read, and which nodes made them."""
        graph, lines = self._graph, [str(error)]
        tensors = [n for n in node.inputs if isinstance(graph.values.get(n), TensorType)]
        for name in dict.fromkeys(tensors):
            if (index := graph.producer(name)) is not None:
                maker = graph.nodes[index]
                shape = shape_text(dims_in(graph.values[name]))
                lines.append(f"{name!r} is {shape}, from {maker.op.name} {maker.title!r}")
        error.args = ("\n  ".join(lines[: 1 + _NAMED_OPERANDS]),)
        vars(error)["operands"] = tensors


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which would make a build take a third longer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
