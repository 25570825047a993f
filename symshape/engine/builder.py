"""`GraphBuilder`: how a front end puts a model into an engine."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Self, TypeAlias

import numpy as np
from attrs import evolve, frozen
from numpy.typing import ArrayLike, DTypeLike

from symshape.algebra import Cond, Expr, Facts, LimitError, ShapeError, Truth, Var, Variable
from symshape.engine.handles.declaring import ShapeLike, declare_tensor, read_type
from symshape.engine.ir.context import Context
from symshape.engine.ir.graph import Range
from symshape.engine.ir.kernels import DeclaredKernel, DeclaredType, MalformedError, Subgraph
from symshape.engine.ir.registry import BUILT_IN
from symshape.engine.ir.replay import Recipe
from symshape.engine.ir.rule_kernel import RuleKernel, Slot, map_arguments, sharing_key
from symshape.engine.ir.steps import Call, Kernel, Requirement, Step
from symshape.engine.ir.types import TensorType, Unknown, Value, shape_text
from symshape.engine.messages import suggestions
from symshape.engine.queries.claims import condition_of
from symshape.engine.symbol_engine import Audit, SymbolEngine
from symshape.symbols import BoolSymbol
from symshape.symbols.arithmetic import ON_SYMBOLS

_NAMED_OPERANDS = 6  # in an error; a concatenation may have hundreds

Names: TypeAlias = str | Sequence[str]
# What a node reads: a value's name, None for an absent one, or a list of such, as "concat" takes.
Inputs: TypeAlias = "Sequence[str | Inputs | None]"


@frozen(eq=False)
class MissingKernel(Kernel):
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


class _Nodes:
    """Turns nodes into steps. Nodes that are alike share a kernel, so the memo infers them once."""

    def __init__(self, engine: SymbolEngine, kernels: dict[Hashable, RuleKernel]) -> None:
        self.engine, self._kernels = engine, kernels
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
        kernel: Kernel
        shared = self._kernels.get(key)
        if shared is not None and shared.rule is self._find_rule(rule):  # It may be replaced.
            kernel = shared
        else:
            kernel = self._kernel(key, rule, layout, dict(attrs or {}), declared is not None)
        if declared is not None:
            if isinstance(declared, str) or len(declared) != len(made):
                raise TypeError(
                    f"declared is a list with a shape for each output, not {declared!r}"
                )
            kernel = DeclaredKernel(kernel, tuple(map(self._declared, declared)))
        self._add(tuple.__new__(Step, (kernel, names, made, label)))  # twice as fast as `Step`

    def _kernel(
        self, key: Hashable, rule: str, layout: object, attrs: dict[str, object], optional: bool
    ) -> Kernel:
        found = self.engine.rules.find(rule)
        if found is None and not optional:
            raise ShapeError(self.engine.rules.why_missing(rule))
        if found is None:
            return MissingKernel(rule, attrs)
        kernel = self._kernels[key] = RuleKernel(found, (*_slots(layout),), attrs, assuming=True)
        return kernel

    def _declared(self, shape: ShapeLike) -> DeclaredType:
        return read_type(self.engine._workspace, shape)

    def subgraph(self, inputs: Names = ()) -> SubgraphBuilder:
        """Begin the body of a branch or a loop. It may also read the values around it."""
        names = [inputs] if isinstance(inputs, str) else [*inputs]
        return SubgraphBuilder(self.engine, self._kernels, names)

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

    def _add(self, step: Step) -> None:
        raise NotImplementedError


class SubgraphBuilder(_Nodes):
    """Collects the nodes of a body, which are inferred when the branch or the loop is added."""

    def __init__(
        self, engine: SymbolEngine, kernels: dict[Hashable, RuleKernel], inputs: list[str]
    ) -> None:
        super().__init__(engine, kernels)
        self._inputs, self._defined = inputs, {"", *inputs}
        self._constants: dict[str, TensorType] = {}
        self._steps: list[Step] = []
        self._outputs: list[str] = []
        self._captured: dict[str, None] = {}

    def constant(self, name: str, value: ArrayLike | TensorType) -> None:
        """As `GraphBuilder.constant`."""
        self._define([name])
        self._constants[name] = value if isinstance(value, TensorType) else TensorType.of(value)

    def output(self, *names: str) -> None:
        """Mark the body's results, in order."""
        self._read(names)
        self._outputs += names

    def _add(self, step: Step) -> None:
        self._read(step.inputs)
        self._define(step.outputs)
        self._steps.append(step)

    def _read(self, names: Iterable[str]) -> None:
        self._captured.update((name, None) for name in names if name not in self._defined)

    def _define(self, names: Iterable[str]) -> None:
        for name in filter(None, names):
            if name in self._defined or name in self._captured:
                raise ShapeError(f"this subgraph already has a value named {name!r}")
            self._defined.add(name)

    def _finished(self) -> Subgraph:
        parts = dict(self._constants), self._steps[:], self._outputs[:], [*self._captured]
        return Subgraph(dict.fromkeys(self._inputs), *parts, size=len(self._steps))


class GraphBuilder(_Nodes):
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
        self._ways_back.append(self._workspace.history.way_back())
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
        return len(self._graph.steps)

    @property
    def calls(self) -> Sequence[Call]:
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
        self._graph.add_input(name, value)

    def order_inputs(self, names: Sequence[str]) -> None:
        """Put the inputs that were declared last, which are these, into this order."""
        self._graph.order_inputs(names)

    def constant(self, name: str, value: ArrayLike | TensorType) -> None:
        """Add an array, a Python scalar, or the `TensorType` of a weight that is not at hand."""
        self._check_unused([name])
        is_array = isinstance(value, np.ndarray | np.generic | list)
        self._graph.add_constant(name, TensorType.of(value) if is_array else value)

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
        name = self._workspace.ref_of(condition_of(self._workspace, condition)).name
        with self._graph.atomic():
            self._workspace.derived.record([name], self._graph)
            kernel = RuleKernel(BUILT_IN[ON_SYMBOLS + "guard"], (Slot(0),), {})
            self.extend([Step(kernel, [name], [], source)])

    def audit(self, check: Audit) -> None:
        """Add a slow check of the finished engine, which runs only if `diagnostics` is read."""
        self.engine._audits.append(check)

    # Steps

    def extend(self, steps: Sequence[Step]) -> None:
        """Add many nodes at once, for a front end that makes kernels of its own.

        Nothing is checked that would cost time: an input that does not exist raises KeyError.
        """
        done = len(self._graph.steps)
        try:
            with collector_paused():
                return self._graph.extend(steps)
        except ShapeError as error:
            remaining = steps[len(self._graph.steps) - done :]
            self._drop_assumptions_or_raise(error, remaining[0])
        return self.extend(remaining)

    def _add(self, step: Step) -> None:
        graph = self._graph
        if not graph.values.keys().isdisjoint(step.outputs):
            self._check_unused(step.outputs)
        try:
            return graph.extend((step,))
        except KeyError:
            self._check_defined(step.inputs)
            raise
        except ShapeError as error:
            self._drop_assumptions_or_raise(error, step)
        return self._add(step)

    def _drop_assumptions_or_raise(self, error: ShapeError, failed: Step) -> None:
        """A failure may rest on an assumption, so the graph is first built again without any."""
        if isinstance(error, LimitError | MalformedError) or not self._graph.has_assumptions:
            self._name_operands(error, failed)
            raise error
        self._workspace.history.rebuild(evolve(Recipe.of(self._graph), assuming=frozenset()))

    def _check_defined(self, names: Iterable[str]) -> None:
        values = self._graph.values
        for name in names:
            if name not in values:
                raise ShapeError(f"no value is named {name!r}{suggestions(name, values)}") from None

    def _check_unused(self, names: Iterable[str]) -> None:
        for name in names:
            if name and name in self._graph.values:
                raise ShapeError(f"this engine already has a value named {name!r}")

    def _name_operands(self, error: ShapeError, step: Step) -> None:
        """Say which tensors the failing step read, and which steps made them."""
        graph, lines = self._graph, [str(error)]
        tensors = [n for n in step.inputs if isinstance(graph.values.get(n), TensorType)]
        for name in dict.fromkeys(tensors):
            if (index := graph.producer(name)) is not None:
                maker = graph.steps[index]
                shape = shape_text(graph.values[name].dims)
                lines.append(f"{name!r} is {shape}, from {maker.kernel.name} {maker.title!r}")
        error.args = ("\n  ".join(lines[: 1 + _NAMED_OPERANDS]),)
        vars(error)["operands"] = tensors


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
