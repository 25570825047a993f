"""`Dataflow`: a graph as a list of steps, each of which says how it reads earlier values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

from attrs import define

from symshape.algebra import Var, Variable
from symshape.analysis.regions.accesses import (
    OperandRead,
    Pattern,
    Patterns,
    data_variables,
    follows_from_sizes,
    plain,
    takes_opaque,
)
from symshape.engine.ir import (
    Dims,
    Graph,
    InferenceResult,
    Node,
    Op,
    Opaque,
    TensorType,
    Value,
    new_tuple,
)
from symshape.engine.ir.types import variables_in
from symshape.ops.regions.reads import Access, AxisRead
from symshape.ops.regions.registry import dialect_of

# Joins the parts of a name that the analysis makes up. No front end gives a value such a name.
_SEPARATOR = "\0"
_UNTRACED = "diagnostic"  # A trace adds this node for the inputs of an operator without a rule.
_OVERWRITTEN = "overwritten"  # NumPy code adds this node to a tensor whose view was written to.
_SAMPLE_SIZE = 96


class Step(NamedTuple):
    """How one value is computed. `sources` has a name for each of the pattern's operands.

    A node has a step for each output, and a fused operator one for each tensor inside it too.
    `needs` are values that decide a size or a number of the step, though the node does not take
    them as inputs. They count as read wholly.
    """

    name: str
    pattern: Pattern
    sources: Sequence[str]
    node: Node
    needs: Sequence[str] = ()


class _NodeSummary(NamedTuple):
    """What the nodes with one inference result share.

    `patterns` has the position and the pattern of each output that does not follow from sizes.
    `uses` are the data-dependent variables that the node depends on. `makes` has the position of
    each output that holds some, with those variables. An `Opaque` output is listed there with none.
    """

    op: Op
    patterns: Sequence[tuple[int, Pattern]]
    has_hidden_edges: bool = False
    uses: Iterable[Variable] = ()
    takes_opaque: bool = False
    makes: Sequence[tuple[int, Sequence[Variable]]] = ()


class Dataflow:
    """The steps of a graph in order, with functions inlined and writes in place made explicit.

    A value without a step is an input, a constant, or follows from the input dims alone.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.facts = graph, graph.facts
        self.values: dict[str, Value] = dict(graph.values)
        self.steps: list[Step] = []
        # The steps for traced operators without a rule. No edge leads from them to their results,
        # so every output counts as depending on them.
        self.untraced: list[str] = []
        self._patterns = Patterns(self.facts)
        self._summaries: dict[int, _NodeSummary] = {}
        self._has_data = any(v.role != "dim" for v in graph.variables.values())
        self._origins: dict[Variable, str] = {
            variable: name
            for name, value in graph.inputs.items()
            for variable in variables_in(value)
            if variable.role != "dim"
        }
        self._opaque: list[str] = []
        ops = {plain(op) for op in {node.op for node in graph.nodes}}
        self._gathers = {op for op in ops if op.name == "Gather"}
        self._kept: list[InferenceResult] = []  # Summaries go by `id`, so these must stay alive.
        has_writes = any(dialect_of(op).written(op) for op in ops)
        self._aliases = _AliasTracker(self) if has_writes else None
        self._add_nodes(zip(graph.nodes, graph.results, strict=True))

    def shape_of(self, name: str) -> Dims | None:
        return self._patterns.shape_of(self.values[name])

    @cached_property
    def sample_point(self) -> dict[Variable, int | float]:
        """An ordinary value for each variable, for when no request gives one."""
        return {v: self.nearest_value(v, _SAMPLE_SIZE) for v in self.graph.variables.values()}

    def nearest_value(self, variable: Variable, size: int) -> int:
        """The value within a variable's bounds that is nearest to a size."""
        low, high = self.facts.bounds(variable) if isinstance(variable, Var) else (1, 1)
        return int(min(max(low, size), high))

    def final(self, name: str) -> str:
        """The name of a value as it is after all writes to its memory."""
        return name if self._aliases is None else self._aliases.current(name)

    @property
    def overwritten_inputs(self) -> set[str]:
        return set() if self._aliases is None else self._aliases.writes.keys() & self.graph.inputs

    def ancestors(self, names: Iterable[str]) -> list[Step]:
        """The steps that make these values or that they depend on, in order."""
        wanted, found = {*names}, []
        for step in reversed(self.steps):
            if step.name in wanted:
                found.append(step)
                wanted.update(step.sources, step.needs)
        return found[::-1]

    def add(self, name: str, pattern: Pattern, inputs: Sequence[str], node: Node) -> Step:
        """Add a step for each tensor inside a fused operator, and return that of its result."""
        sources = []
        for operand in pattern.operands:
            source = operand.source
            if isinstance(source, int):
                sources.append(inputs[source])
            else:
                sources.append(inner := self.new_name(name))
                self.values[inner] = TensorType(source.shape, None)
                self.steps.append(self.add(inner, source, inputs, node))
        return new_tuple(Step, (name, pattern, sources, node, ()))

    def read_wholly(self, node: Node, inputs: Sequence[str], shape: Dims | None) -> str:
        """Add a step for a result that the graph has no name for, and return a name for it."""
        name, sources = self.new_name(node.title), [*filter(None, inputs)]
        operands = tuple(OperandRead(0, self.shape_of(source)) for source in sources)
        self.values[name] = TensorType(shape, None)
        self.steps.append(Step(name, Pattern(shape, operands, has_rule=False), sources, node))
        return name

    def new_name(self, stem: str) -> str:
        return f"{stem}{_SEPARATOR}{len(self.values)}"

    def _add_nodes(self, nodes: Iterable[tuple[Node, InferenceResult]]) -> None:
        """This loop sets the cost of the analysis, so an ordinary node takes a short path."""
        steps, summaries, aliases = self.steps, self._summaries, self._aliases
        for node, result in nodes:
            if result.runs and self._inline(node, result):
                continue
            if node.op in self._gathers:
                node, result = self._with_sources_of_indices(node, result)
            summary = summaries.get(id(result))
            if summary is None:
                summary = summaries[id(result)] = self._summarize(node, result)
            inputs = node.inputs if aliases is None else [*map(aliases.current, node.inputs)]
            count = len(steps)
            for position, pattern in summary.patterns:
                if position < len(node.outputs) and (name := node.outputs[position]):
                    steps.append(self.add(name, pattern, inputs, node))
            if summary.has_hidden_edges:
                self._add_hidden_edges(node, summary, inputs, count)
            if aliases is not None:
                aliases.note(node, summary.op, inputs, steps[count:])

    def _with_sources_of_indices(
        self, node: Node, result: InferenceResult
    ) -> tuple[Node, InferenceResult]:
        names = dialect_of(node.op).sources_of_indices(node, self.graph)
        if names:
            node = node._replace(inputs=[*node.inputs, *names])
            result = result._replace(inputs=[*result.inputs, *map(self.values.__getitem__, names)])
            self._kept.append(result)
        return node, result

    def _summarize(self, node: Node, result: InferenceResult) -> _NodeSummary:
        op, known = plain(node.op), [*map(follows_from_sizes, result.outputs)]
        is_special = op.name in (_UNTRACED, _OVERWRITTEN)
        if all(known):
            return _NodeSummary(op, (), is_special)
        patterns = self._patterns.of(node, op, result)
        uses = data_variables(op, result) if self._has_data else ()
        makes = []
        for position, value in enumerate(result.outputs):
            own = [v for v in variables_in(value) if v.role != "dim"] if self._has_data else []
            if own or isinstance(value, Opaque):
                makes.append((position, own))
        is_opaque = takes_opaque(op, result)
        unknown = [(i, pattern) for i, pattern in enumerate(patterns) if not known[i]]
        has_hidden_edges = bool(is_special or uses or makes or is_opaque)
        return _NodeSummary(op, unknown, has_hidden_edges, uses, is_opaque, makes)

    def _add_hidden_edges(
        self, node: Node, summary: _NodeSummary, inputs: Sequence[str], first: int
    ) -> None:
        """Make the steps from `first` on depend on values to which no edge of the graph leads.

        A formula can hold a number that came from a tensor's elements, such as that of `item()`.
        """
        needs = [self._origins[v] for v in summary.uses if v in self._origins]
        needs += self._opaque if summary.takes_opaque else ()
        if needs:
            self.steps[first:] = [step._replace(needs=needs) for step in self.steps[first:]]
        if summary.op.name == _OVERWRITTEN:
            self.steps[first:] = map(self._after_unseen_write, self.steps[first:])
        elif summary.op.name == _UNTRACED and inputs:
            self.untraced.append(self.read_wholly(node, inputs, None))
        for position, variables in summary.makes:
            if position < len(node.outputs) and (name := node.outputs[position]):
                self._opaque += [] if variables else [name]
                for variable in variables:
                    self._origins.setdefault(variable, name)

    def _after_unseen_write(self, step: Step) -> Step:
        """The write may have put anything anywhere, so the value reads all inputs wholly."""
        inputs = [*self.graph.inputs]
        operands = [OperandRead(0, self.shape_of(name)) for name in inputs]
        pattern = step.pattern._replace(operands=(*step.pattern.operands, *operands))
        return step._replace(pattern=pattern, sources=[*step.sources, *inputs])

    def _inline(self, node: Node, result: InferenceResult) -> bool:
        """If a node only runs one subgraph, add the steps of that in its place."""
        op = plain(node.op)
        inlined = dialect_of(op).inlined(op, result)
        if inlined is None:
            return False
        run, parameters = inlined
        names = dict.fromkeys([*parameters, ""], "")
        names.update(
            (own, given) for own, given in zip(parameters, node.inputs, strict=False) if own
        )
        for own, value in run.values.items():
            if own not in names:
                names[own] = self.new_name(own)
                self.values[names[own]] = value

        def renamed() -> Iterator[tuple[Node, InferenceResult]]:
            for inner, inferred in zip(run.body.nodes, run.results, strict=True):
                inputs, outputs = ([names[n] for n in own] for own in (inner.inputs, inner.outputs))
                yield Node(inner.op, inputs, outputs, f"{node.title}/{inner.title}"), inferred

        self._add_nodes(renamed())
        for name, own in zip(node.outputs, run.body.outputs, strict=False):
            if name and not follows_from_sizes(self.values[name]):
                shape, inner_shape = self.shape_of(name), self.shape_of(names[own])
                pattern = Pattern(shape, (_in_place(shape if shape == inner_shape else None),))
                self.steps.append(Step(name, pattern, [names[own]], node))
        return True


def _in_place(shape: Dims | None) -> OperandRead:
    """An operand that is read at the output's own positions."""
    return OperandRead(0, shape, None if shape is None else tuple(range(len(shape))))


# Writes in place


class _Alias(NamedTuple):
    """A tensor lies in the memory of `base`. For each of its axes, `axes` has the axis of the base
    with the same positions, or None."""

    base: str
    axes: Sequence[int | None]


@define
class _Version:
    """The newest value of a tensor, and how many writes to each base that value includes."""

    name: str
    seen: dict[str, int]


class _AliasTracker:
    """Tracks which tensors may share memory, so that a write to one reaches the readers of all."""

    _CONSTANTS = _SEPARATOR  # The graph does not say which constants share memory, so all may.

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._views: dict[str, list[_Alias]] = {}
        self._versions: dict[str, _Version] = {}
        # For each base: the value that each write left, where that lies, and the node.
        self.writes: dict[str, list[tuple[str, _Alias, Node]]] = {}

    def _views_of(self, name: str) -> list[_Alias]:
        if name not in self._views:
            rank = len(self._flow.shape_of(name) or ())
            is_constant = name in self._flow.graph.constants
            view = (
                _Alias(self._CONSTANTS, [None] * rank) if is_constant else _Alias(name, range(rank))
            )
            self._views[name] = [view]
        return self._views[name]

    def current(self, name: str) -> str:
        """The name of a tensor's value now. If it has missed writes, a step merges them in."""
        if not name or not self.writes:
            return name
        flow, version = self._flow, self._versions.setdefault(name, _Version(name, {}))
        for view in self._views_of(name):
            writes = self.writes.get(view.base, ())
            for written, place, node in writes[version.seen.get(view.base, 0) :]:
                shape, merged = flow.shape_of(name), flow.new_name(name)
                shared: list[AxisRead] = [
                    view.axes.index(axis) if axis is not None and axis in view.axes else None
                    for axis in place.axes
                ]
                update = OperandRead(1, flow.shape_of(written), tuple(shared) or None)
                others = [axis for axis in range(len(view.axes)) if axis not in shared]
                # A write to a buffer of the model lasts into its next run.
                access = Access(positional=others, is_random=view.base == self._CONSTANTS)
                pattern = Pattern(shape, (_in_place(shape), update), access)
                flow.values[merged] = TensorType(shape, None)
                flow.steps.append(Step(merged, pattern, [version.name, written], node))
                version.name = merged
            version.seen[view.base] = len(writes)
        return version.name

    def note(self, node: Node, op: Op, inputs: Sequence[str], steps: Sequence[Step]) -> None:
        """Record the views that a node makes and the writes that it does."""
        dialect, flow = dialect_of(op), self._flow
        targets = dialect.written(op)
        for name in filter(None, node.outputs):
            step = next((step for step in steps if step.name == name), None)
            views = [
                _Alias(view.base, [None if i is None else view.axes[i] for i in kept])
                for position in targets or dialect.viewed(op, len(inputs))
                for kept in [self._kept_axes(name, node.inputs[position], step, position)]
                for view in self._views_of(node.inputs[position])
            ]
            if views:
                self._views[name] = [*{view.base: view for view in views}.values()]
                if len(self._views[name]) < len(views):  # It is one of several views of a base.
                    self._views[name] = [
                        _Alias(v.base, [None] * len(v.axes)) for v in self._views[name]
                    ]
        for position in targets:
            target = node.inputs[position]
            is_result = len(targets) == 1 and dialect.returns_target(op)
            written = (
                node.outputs[0]
                if is_result
                else flow.read_wholly(node, inputs, flow.shape_of(target))
            )
            for view in self._views_of(written if is_result else target):
                self.writes.setdefault(view.base, []).append((written, view, node))
        for name in filter(None, node.outputs):
            seen = {view.base: len(self.writes.get(view.base, ())) for view in self._views_of(name)}
            self._versions[name] = _Version(name, seen)

    def _kept_axes(
        self, name: str, source: str, step: Step | None, position: int
    ) -> list[int | None]:
        """For each axis of a view, the axis of its source that has the same positions, or None."""
        shape, before = self._flow.shape_of(name) or (), self._flow.shape_of(source) or ()
        if step is not None and step.pattern.access.is_reshape:
            # Only the leading axes that a reshape leaves alone are certain to stay in place.
            same = [*takewhile(lambda pair: pair[0] == pair[1], zip(shape, before, strict=False))]
            return [*range(len(same)), *[None] * (len(shape) - len(same))]
        operands = () if step is None else step.pattern.operands
        axes = next((o.axes for o in operands if o.source == position), None) or ()
        places = {entry: axis for axis, entry in enumerate(axes) if isinstance(entry, int)}
        return [places.get(axis) for axis in range(len(shape))]
