"""`GraphBuilder`: how a front end puts a model into an engine."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Self

import numpy as np
from attrs import evolve
from numpy.typing import ArrayLike, DTypeLike

from symshape.algebra import Cond, Expr, Facts, LimitError, ShapeError, Truth, Var, Variable, text
from symshape.api.claims import condition_of
from symshape.api.declaring import ShapeLike, declare_tensor
from symshape.api.nodes import NodeWriter
from symshape.api.symbol_engine import Audit, SymbolEngine
from symshape.engine.ir import ON_SYMBOLS, InferenceResult, Node, Requirement
from symshape.engine.ir.context import Context
from symshape.engine.ir.graph import Range
from symshape.engine.ir.registry import BUILT_IN
from symshape.engine.ir.replay import GraphDef
from symshape.engine.ir.rule_op import RuleOp, Slot
from symshape.engine.ir.subgraphs import MalformedError
from symshape.engine.ir.types import TensorType, Value, shape_text
from symshape.engine.messages import suggestions
from symshape.pickling import unpicklable
from symshape.symbols import BoolSymbol

_NAMED_OPERANDS = 6  # in an error; a concatenation may have hundreds


@unpicklable
class GraphBuilder(NodeWriter):
    """Builds a model into an engine, node by node, with values that go by name.

    Each node is inferred as it is added, and one that fails leaves no trace. Rules may make the
    assumptions that the engine allows; if a later node clashes with one, all are taken back. Use it
    in a `with` statement to add all of a model or nothing.
    """

    def __init__(self, engine: SymbolEngine | None = None) -> None:
        if not isinstance(engine, SymbolEngine | None):
            raise TypeError(f"engine is a SymbolEngine, not {engine!r}")
        super().__init__(SymbolEngine() if engine is None else engine, {})
        self._owns_engine = engine is None
        self._ways_back: list[Callable[[], None]] = []  # one for each open `with`
        self._workspace = self.engine._workspace
        self._graph = self._workspace.graph

    def __enter__(self) -> Self:
        self._ways_back.append(self._workspace.history.savepoint())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        go_back = self._ways_back.pop()
        if error is not None and not self._owns_engine:
            go_back()
        elif isinstance(error, ShapeError):
            vars(error)["engine"] = self.engine  # It holds the shapes up to the failure.

    # Looking

    @property
    def values(self) -> Mapping[str, Value]:
        """Each value by name, as rules see it: a `TensorType`, a formula or a constant."""
        return MappingProxyType(self._graph.values)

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
        return len(self._graph.nodes)

    @property
    def calls(self) -> Sequence[InferenceResult]:
        """What each node's rule gave, in order: its outputs, needs and FLOPs. Change nothing."""
        return self._graph.calls

    @property
    def requirements(self) -> Mapping[Cond, Requirement]:
        """Each condition that was stated, in order and untidied, with its kind and its node."""
        return MappingProxyType(self._graph.requirements)

    @property
    def awaited(self) -> Collection[Expr]:
        """The formulas that some rule could not do without as numbers, in order."""
        return self._graph.awaited.keys()

    @property
    def stated(self) -> list[Truth]:
        """What the user has declared or assumed, beyond that no size is negative."""
        return self._graph.stated()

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
        self._graph.add_input(name, self._workspace.operations.without_symbols(value))

    def order_inputs(self, names: Sequence[str]) -> None:
        """Put the inputs that were declared last, which are these, into this order."""
        self._graph.order_inputs(names)

    def constant(self, name: str, value: ArrayLike | TensorType) -> None:
        """Add an array, a Python scalar, or the `TensorType` of a weight that is not at hand."""
        self._check_unused([name])
        if isinstance(value, np.ndarray | np.generic | list):
            value = TensorType.of(value)
        self._graph.add_constant(name, self._workspace.operations.without_symbols(value))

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

    # Stating

    def assume(self, *facts: Truth | BoolSymbol | str) -> None:
        """State facts, as `SymbolEngine.assume` does. A formula's condition will do too."""
        with self._workspace.history.operation(can_undo=False):
            self.engine.assume(*facts)

    def guard(self, condition: Truth | BoolSymbol | str, source: str) -> None:
        """State a condition under which a traced program took this path, and where it asked.

        Outside it the model may run, but this graph has no answer.
        """
        truth = condition_of(self._workspace, condition)
        if isinstance(condition, BoolSymbol | str):
            # Only what the user has stated outlasts every rewrite of the graph.
            facts = self._graph.declared_facts()
            for fact in self._graph.stated():
                facts.add(fact)
            truth = min(truth, facts.simplify(truth), key=lambda spelling: len(text(spelling)))
        name = self._workspace.ref_of(truth).name
        with self._graph.atomic():
            self._workspace.derived.record([name], self._graph)
            op = RuleOp(BUILT_IN[ON_SYMBOLS + "guard"], (Slot(0),), {})
            self.extend([Node(op, [name], [], source)])

    def audit(self, check: Audit) -> None:
        """Add a slow check of the finished engine, which runs only if `diagnostics` is read."""
        self.engine._audits.append(check)

    # Steps

    def extend(self, steps: Sequence[Node]) -> None:
        """Add many nodes at once, for a front end that makes ops of its own.

        Nothing is checked that would cost time: an input that does not exist raises KeyError.
        """
        done = len(self._graph.nodes)
        try:
            with collector_paused():
                return self._graph.extend(steps)
        except ShapeError as error:
            remaining = steps[len(self._graph.nodes) - done :]
            self._drop_assumptions_or_raise(error, remaining[0])
        return self.extend(remaining)

    def _add(self, node: Node) -> None:
        graph = self._graph
        if not graph.values.keys().isdisjoint(node.outputs):
            self._check_unused(node.outputs)
        try:
            return graph.extend((node,))
        except KeyError:
            derived = self._workspace.derived
            if not derived.ancestry(node.inputs, graph.values):
                self._check_defined(node.inputs)
                raise
            with graph.atomic():  # It reads a symbol, which joins the graph only now.
                derived.record(node.inputs, graph)
                return self._add(node)
        except ShapeError as error:
            self._drop_assumptions_or_raise(error, node)
        return self._add(node)

    def _drop_assumptions_or_raise(self, error: ShapeError, failed: Node) -> None:
        """A failure may rest on an assumption, so the graph is first built again without any."""
        if isinstance(error, LimitError | MalformedError) or not self._graph.has_assumptions:
            self._name_operands(error, failed)
            raise error
        self._workspace.history.rebuild(evolve(GraphDef.of(self._graph), assuming=frozenset()))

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
                shape = shape_text(graph.values[name].dims)
                lines.append(f"{name!r} is {shape}, from {maker.op.name} {maker.title!r}")
        error.args = ("\n  ".join(lines[: 1 + _NAMED_OPERANDS]),)
        vars(error)["operands"] = tensors


@contextmanager
def collector_paused() -> Iterator[None]:
    """A build makes many objects and keeps them; looking for garbage would take a third longer."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
