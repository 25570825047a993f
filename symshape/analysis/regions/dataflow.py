"""`Dataflow`: a graph as a list of steps, each of which says how it reads earlier values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from attrs import define

from symshape.algebra import Variable
from symshape.analysis.regions.accesses import (
    Operand,
    Pattern,
    Patterns,
    data_variables,
    follows_from_sizes,
    plain,
    takes_opaque,
)
from symshape.engine.ir import Dims, Graph, InferenceResult, Node, Op, Opaque, TensorType, Value
from symshape.engine.ir.types import variables_in
from symshape.ops.regions.reads import Access, AxisRead
from symshape.ops.regions.registry import dialect_of

# Joins the parts of a name that the analysis makes up. No front end gives a value such a name.
_SEPARATOR = "\0"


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


class _Outline(NamedTuple):
    """What nodes with one inference result share. An output that sizes decide has no pattern."""

    op: Op
    patterns: Sequence[Pattern | None]
    variables: Iterable[Variable] = ()
    takes_opaque: bool = False


class Dataflow:
    """The steps of a graph in order, with functions inlined and writes in place made explicit.

    A value without a step is an input, a constant, or follows from the input dims alone.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self.facts = graph, graph.facts
        self.values: dict[str, Value] = dict(graph.values)
        self.steps: list[Step] = []
        # The steps for traced code without a rule, whose results the graph does not link to it.
        self.escaped: list[str] = []
        self._patterns = Patterns(self.facts)
        self._outlines: dict[int, _Outline] = {}
        self._has_data = any(v.role != "dim" for v in graph.variables.values())
        self._origins: dict[Variable, str] = {
            variable: name
            for name, value in graph.inputs.items()
            for variable in variables_in(value)
            if variable.role != "dim"
        }
        self._opaque: list[str] = []
        ops = {plain(op) for op in {node.op for node in graph.nodes}}
        has_writes = any(dialect_of(type(op)).written(op) for op in ops)
        self._memory = _Memory(self) if has_writes else None
        self._add_nodes(zip(graph.nodes, graph.results, strict=True))

    def shape_of(self, name: str) -> Dims | None:
        return self._patterns.shape_of(self.values[name])

    def final(self, name: str) -> str:
        """The name of a value as it is after all writes to its memory."""
        return name if self._memory is None else self._memory.current(name)

    @property
    def overwritten_inputs(self) -> set[str]:
        return set() if self._memory is None else self._memory.writes.keys() & self.graph.inputs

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
        for source, *_ in pattern.operands:
            if isinstance(source, Pattern):
                inner = self.new_name(name)
                self.values[inner] = TensorType(source.shape, None)
                self.steps.append(self.add(inner, source, inputs, node))
                sources.append(inner)
            else:
                sources.append(inputs[source])
        return Step(name, pattern, sources, node)

    def read_wholly(self, node: Node, inputs: Sequence[str], shape: Dims | None) -> str:
        """Add a step for a result that the graph has no name for, and return a name for it."""
        name, sources = self.new_name(node.title), [*filter(None, inputs)]
        operands = tuple(Operand(0, self.shape_of(source)) for source in sources)
        self.values[name] = TensorType(shape, None)
        self.steps.append(Step(name, Pattern(shape, operands, has_rule=False), sources, node))
        return name

    def new_name(self, stem: str) -> str:
        return f"{stem}{_SEPARATOR}{len(self.values)}"

    def _add_nodes(self, nodes: Iterable[tuple[Node, InferenceResult]]) -> None:
        for node, result in nodes:
            if result.runs and self._inline(node, result):
                continue
            outline = self._outlines.get(id(result))
            if outline is None:
                outline = self._outlines[id(result)] = self._outline(node, result)
            inputs = node.inputs
            if self._memory is not None:
                inputs = [*map(self._memory.current, inputs)]
            count = len(self.steps)
            for name, pattern in zip(node.outputs, outline.patterns, strict=False):
                if pattern is not None and name:
                    self.steps.append(self.add(name, pattern, inputs, node))
            if result.notes and outline.op.name == "diagnostic":
                self.escaped += [self.read_wholly(node, inputs, None)] if inputs else []
            elif outline.op.name == "overwritten":  # NumPy code has written to a view of it.
                self.steps[count:] = [self._after_unseen_write(step) for step in self.steps[count:]]
            if len(self.steps) > count and (self._has_data or self._opaque or result.returned):
                self._link_numbers(node, outline, count)
            if self._memory is not None:
                self._memory.note(node, outline.op, inputs, self.steps[count:])

    def _outline(self, node: Node, result: InferenceResult) -> _Outline:
        op, known = plain(node.op), [*map(follows_from_sizes, result.outputs)]
        if all(known):
            return _Outline(op, ())
        patterns = self._patterns.of(node, op, result)
        return _Outline(
            op,
            [None if is_known else p for is_known, p in zip(known, patterns, strict=True)],
            data_variables(op, result) if self._has_data else (),
            takes_opaque(op),
        )

    def _after_unseen_write(self, step: Step) -> Step:
        """The write may have put anything anywhere, so the value reads all inputs wholly."""
        inputs = [*self.graph.inputs]
        operands = [Operand(0, self.shape_of(name)) for name in inputs]
        pattern = step.pattern._replace(operands=(*step.pattern.operands, *operands))
        return step._replace(pattern=pattern, sources=[*step.sources, *inputs])

    def _link_numbers(self, node: Node, outline: _Outline, first: int) -> None:
        """Make the newest steps depend on the values that their data-dependent numbers came from.

        A formula can hold such a number without any edge of the graph leading to its origin.
        """
        needs = [self._origins[v] for v in outline.variables if v in self._origins]
        needs += self._opaque if outline.takes_opaque else ()
        made = self.steps[first:]
        if needs:
            self.steps[first:] = [step._replace(needs=needs) for step in made]
        for step in made:
            value = self.values[step.name]
            if isinstance(value, Opaque):
                self._opaque.append(step.name)
            elif self._has_data:
                for variable in variables_in(value):
                    if variable.role != "dim":
                        self._origins.setdefault(variable, step.name)

    def _inline(self, node: Node, result: InferenceResult) -> bool:
        """If a node only runs one subgraph, add the steps of that in its place."""
        op = plain(node.op)
        inlined = dialect_of(type(op)).inlined(op, result)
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


def _in_place(shape: Dims | None) -> Operand:
    """An operand that is read at the output's own positions."""
    return Operand(0, shape, None if shape is None else tuple(range(len(shape))))


# Writes in place


class _View(NamedTuple):
    """A tensor lies in the memory of `base`. For each of its axes, `axes` has the axis of the base
    with the same positions, or None."""

    base: str
    axes: Sequence[int | None]


@define
class _Version:
    """The newest value of a tensor, and how many writes to each base that value includes."""

    name: str
    seen: dict[str, int]


class _Memory:
    """Tracks which tensors may share memory, so that a write to one reaches the readers of all."""

    _CONSTANTS = _SEPARATOR  # The graph does not say which constants share memory, so all may.

    def __init__(self, flow: Dataflow) -> None:
        self._flow = flow
        self._views: dict[str, list[_View]] = {}
        self._versions: dict[str, _Version] = {}
        # For each base: the value that each write left, where that lies, and the node.
        self.writes: dict[str, list[tuple[str, _View, Node]]] = {}

    def _views_of(self, name: str) -> list[_View]:
        if name not in self._views:
            rank = len(self._flow.shape_of(name) or ())
            is_constant = name in self._flow.graph.constants
            view = (
                _View(self._CONSTANTS, [None] * rank) if is_constant else _View(name, range(rank))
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
                update = Operand(1, flow.shape_of(written), tuple(shared) or None)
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
        dialect, flow = dialect_of(type(op)), self._flow
        targets = dialect.written(op)
        for name in filter(None, node.outputs):
            step = next((step for step in steps if step.name == name), None)
            views = [
                _View(view.base, [None if i is None else view.axes[i] for i in kept])
                for position in targets or dialect.viewed(op, len(inputs))
                for kept in [self._kept_axes(name, node.inputs[position], step, position)]
                for view in self._views_of(node.inputs[position])
            ]
            if views:
                self._views[name] = [*{view.base: view for view in views}.values()]
                if len(self._views[name]) < len(views):  # It is one of several views of a base.
                    self._views[name] = [
                        _View(v.base, [None] * len(v.axes)) for v in self._views[name]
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
