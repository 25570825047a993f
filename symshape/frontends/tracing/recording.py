"""`Recording`: what one symbolic run of the traced code has produced."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple, Protocol, TypeAlias

from attrs import frozen

from symshape.algebra import Dim, Expr, Scalar, ShapeError, Truth, Variable
from symshape.analysis.access import workspace_of
from symshape.api.builder import GraphBuilder
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import Node, Op, Opaque, as_tensor_type
from symshape.engine.ir.types import TensorType, Value
from symshape.frontends.tracing.examples import Point, is_reachable_limit
from symshape.frontends.tracing.introspection.bytecode import caught_errors
from symshape.frontends.tracing.introspection.identities import Twins
from symshape.frontends.tracing.introspection.sites import Site, TraceError, current_site
from symshape.frontends.tracing.path import ExecutionPath

_CATCHING_ALL = frozenset({"Exception", "BaseException"})
# The errors that an array library raises for sizes that do not fit.
_CATCHING_SOME = frozenset({"RuntimeError", "IndexError", "ValueError"})

_name_of, _type_of = attrgetter("name"), attrgetter("type")

# Gives the number of elements of each of a module's parameters. Shared parameters have equal keys.
ParameterSizes: TypeAlias = Callable[[], Mapping[int, int]]


class NamedTensor(Protocol):
    """A tensor of the graph, as an input of a new node."""

    name: str
    type: TensorType


@frozen
class RecordedCall:
    """One call of a submodule, with the names of its output tensors and the nodes that it added.

    In a merge of several paths, it happens only where its `condition` holds.
    """

    name: str
    class_name: str
    parameter_sizes: ParameterSizes
    depth: int
    outputs: tuple[str, ...]
    nodes: Sequence[int]
    condition: Truth = True


@frozen
class OutputRef:
    """Replaces a tensor or a symbolic number in the result. A string is a tensor's name."""

    value: str | Scalar | Opaque


class ArrayState(NamedTuple):
    """What a join must know of an array on one path."""

    name: str
    type: TensorType
    has_usual_layout: bool  # that of a new array
    layout: Sequence[Dim]  # numbers such as strides, or none if they are not known
    handle: object  # for the tracer's own use


class Arrays(Protocol):
    """Lets the traced code go on with values that are merged from several paths.

    A tracer need not offer this. All paths are then followed to their ends before they are merged.
    """

    @property
    def state(self) -> Hashable:
        """Changes with each write to an array, and with each setting that affects results."""

    def describe(self, value: object) -> Scalar | ArrayState | None:
        """The formula of a symbolic integer or truth value, the state of an array, or else None."""

    def number(self, formula: Scalar) -> object:
        """The object that the code gets for a formula."""

    def join(
        self,
        name: str,
        sides: Sequence[ArrayState],
        layout: Sequence[Dim] | None,
        on_write: Callable[[], None] | None,
    ) -> object:
        """The array for a merged value of the graph. A `layout` of None is the usual one.

        `on_write` is to be called before any write to this array or to one of its `sides`.
        """

    def forget_undone(self) -> None:
        """Drop what is cached about nodes and facts, since some have been rolled back."""


class Invocation(NamedTuple):
    """A call of a submodule whose function has annotations, as `check_shapes` needs it."""

    name: str
    function: Callable[..., object]
    values: object  # `(args, kwargs, result)`, with an `OutputRef` for each tensor
    site: Site


class UnknownResult(Exception):
    """A rule could not infer a result's rank or dtype, so the traced code cannot get a tensor."""


class _RedoNode(Exception):
    """Undoes the newest node, which is added again once the `needed` formulas are decided."""

    def __init__(self, count: int, needed: Sequence[Expr], limits: Collection[Expr]) -> None:
        self.count, self.needed, self.limits = count, needed, limits


def new_builder() -> GraphBuilder:
    """A builder for one run.

    The traced code computes with the formulas that it is given, so they must hold at every legal
    size. Rules may therefore assume no special case away. They may assume a numeric limit, which
    `Recording.add_node` turns into a guard.
    """
    return GraphBuilder(SymbolEngine(assumptions=["limit"]))


class Recording:
    """The graph, the guards, the submodule calls and the result of one run. A tracer fills it in.

    The builder must already hold the inputs. `fixed` and `preferred` choose the example sizes, as
    for `ExecutionPath`.
    """

    def __init__(
        self, builder: GraphBuilder, fixed: Mapping[str, int], preferred: Mapping[str, int]
    ) -> None:
        self.builder, self.path = builder, ExecutionPath(builder, fixed, preferred)
        self._workspace = workspace_of(builder.engine)
        self.calls: list[RecordedCall] = []  # in the order in which they returned
        self.invocations: list[Invocation] | None = None  # A tracer fills this in if it is a list.
        self.result: object = None  # with an `OutputRef` for each tensor and symbolic number
        self.static_dims: Collection[Variable] = ()  # those that the library's own export fixes
        self.arrays: Arrays | None = None
        self.twins = Twins()  # A tracer that adds to these closes them at the end of the run.
        self.work_in_joins = 0  # in nodes, for the limit on an exploration
        self.examples: Sequence[Point] = ()  # one for each path, if several were merged
        self._first_nodes: list[int] = []  # for each running submodule
        self._output_counts: dict[Hashable, int] = {}  # by op and input types

    def type_of(self, name: str) -> TensorType:
        return as_tensor_type(self._workspace.graph.values[name])

    def forget_undone(self) -> None:
        """Called when nodes have been rolled back in the middle of a run."""
        self._output_counts.clear()
        if self.arrays is not None:
            self.arrays.forget_undone()

    # Submodules

    def enter_module(self, name: str) -> None:
        self.path.modules.append(name)
        self._first_nodes.append(self.builder.step_count)

    def leave_module(
        self, class_name: str, parameter_sizes: ParameterSizes, outputs: tuple[str, ...]
    ) -> None:
        """Record that the innermost running submodule has returned the tensors named `outputs`."""
        name = self.path.modules.pop()
        nodes = range(self._first_nodes.pop(), self.builder.step_count)
        depth = len(self._first_nodes)
        self.calls.append(RecordedCall(name, class_name, parameter_sizes, depth, outputs, nodes))

    # Nodes

    def add_node(
        self, op: Op, inputs: Sequence[NamedTensor], count: int | None, is_list: bool
    ) -> list[tuple[str, Value]]:
        """Add a node with `count` results, and return the name and the value of each.

        If `count` is None, the rule decides it. `is_list` says whether the op returns a list, even
        of one result. A size that the rule needs as a number is fixed by a guard.
        """
        key = (op, *map(_type_of, inputs))
        if (known_count := self._output_counts.get(key)) is not None:
            node = self._node(op, inputs, known_count, is_list)
            self.builder.extend([node])
        else:
            node = self._add_new_node(op, inputs, count, is_list)
            self._output_counts[key] = len(node.outputs)
        values = self._workspace.graph.values
        return [(name, values[name]) for name in node.outputs]

    def _node(self, op: Op, inputs: Sequence[NamedTensor], count: int, is_list: bool) -> Node:
        """A node that is named after the running submodule, and labelled with the current line."""
        graph, modules = self._workspace.graph, self.path.modules
        name, values = f"{op.name.rpartition('::')[2]}_{len(graph.nodes)}", graph.values
        if modules and modules[-1]:
            name = f"{modules[-1]}/{name}"
        while name in values or f"{name}.0" in values:  # A weight may already have this name.
            name += "_"
        is_single = count == 1 and not is_list
        outputs = [name] if is_single else [f"{name}.{index}" for index in range(count)]
        label = f"{name} at {current_site(skipped=3)!s}"
        return Node(op, [*map(_name_of, inputs)], outputs, label)

    def _add_new_node(
        self, op: Op, inputs: Sequence[NamedTensor], count: int | None, is_list: bool
    ) -> Node:
        """Add the first node with this op and these input types, retrying until it is complete."""
        builder, path = self.builder, self.path
        decided: set[Expr] = set()
        while True:
            node = self._node(op, inputs, count or 0, is_list)
            before = self._progress()
            try:
                with builder:
                    builder.extend([node])
                    self._check_newest_node(op, count, before, decided)
            except _RedoNode as redo:
                for formula in redo.needed:
                    path.decide(formula, is_limit=formula in redo.limits)
                decided.update(redo.needed)
                count = count if redo.needed else redo.count
            except ShapeError as error:
                if isinstance(error, TraceError):
                    raise
                caught = caught_errors()
                if caught & _CATCHING_SOME and not caught & _CATCHING_ALL:
                    path.refuse(f"the code may catch the library's error for this: {error}")
                error.args = (f"{error}{path.location()}",)
                raise
            else:
                return node

    def _progress(self) -> tuple[int, int]:
        """The numbers of awaited formulas and of requirements."""
        graph = self._workspace.graph
        return len(graph.awaited), len(graph.requirements)

    def _check_newest_node(
        self, op: Op, count: int | None, before: tuple[int, int], decided: set[Expr]
    ) -> None:
        """Raise unless the traced code can continue with the node's results.

        `before` is the `_progress` from before it was added.
        """
        inferred, (awaited, stated) = self.builder.calls[-1], before
        # A backward operator leaves open only the gradients that were not asked for.
        deciding = inferred.outputs if "_backward" in op.name else inferred.outputs[:1]
        is_unknown = bool(deciding) and all(
            isinstance(x, TensorType) and (x.dims is None or x.dtype is None) for x in deciding
        )
        if not is_unknown and count is not None and self._progress() == before:
            return
        new = itertools.islice(self.builder.awaited, awaited, None)
        needed = [f for f in new if f not in decided and (is_unknown or self.path.can_decide(f))]
        requirements = itertools.islice(self.builder.requirements.values(), stated, None)
        on_dims = [r for r in requirements if self.path.can_decide(r.condition)]
        # The results hold only within the limits that the rule assumed, so those become guards. So
        # do its constraints, if the code would catch the error and go on.
        is_caught = on_dims and caught_errors() & (_CATCHING_ALL | _CATCHING_SOME)
        needed += [
            r.condition
            for r in on_dims
            if r.condition not in decided
            and (is_reachable_limit(r) or (is_caught and r.kind == "constraint"))
        ][:1]
        if needed or (count is None and inferred.outputs):
            limits = [r.condition for r in on_dims if r.kind == "limit"]
            raise _RedoNode(len(inferred.outputs), needed, limits)
        if is_unknown or count is None:
            reasons = "".join(f": {message}" for _, message in inferred.notes[:1])
            raise UnknownResult(f"the rule for {op.name} cannot infer the result{reasons}")
