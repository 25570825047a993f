"""Tracing a dim back through the operations that made it."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from attrs import frozen

from symshape.algebra import Expr, Scalar, ShapeError, text, variables_of
from symshape.algebra.components import reachable
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.legend import Legend
from symshape.engine.ir.subgraphs import InlinedGraph, all_frames
from symshape.engine.ir.types import TensorType, Value, shape_text
from symshape.engine.messages import printable, suggestions
from symshape.pickling import stored_as, unpicklable
from symshape.symbols import Operand, Operation, Workspace, workspace_of

_REMEDIES = {
    "no rule": "register a rule for it with symshape.rule",
    "limit": "simplify the model's shape arithmetic, or fix a dim",
    "declared": "register a rule for it to infer the shape instead",
    "unknown": "give that value at update, or make it a constant",
}


@stored_as("link")
class Link(NamedTuple):
    """One step of a story: `operation`, or an input, gives `tensor` a size that is `formula`."""

    tensor: str
    formula: str
    operation: Operation | None
    detail: str
    sources: tuple[int, ...]  # positions of earlier links

    def __str__(self) -> str:
        if self.operation:
            maker = f"{self.operation.name} {self.operation.label!r}"
        elif self.tensor:
            maker = repr(self.tensor)
        else:
            return f"{self.formula}  as declared"
        return f"{self.formula}  from {maker}{self.detail}"


@unpicklable
class Story:
    """The links that lead to a dim, earliest first. Print it, or draw `to_dot()` with Graphviz.

    `title` and `links` hold whole formulas. In print, long parts have names, which come last.
    """

    def __init__(
        self, title: str, links: list[Link], short: Story | None = None, names: Sequence[str] = ()
    ) -> None:
        self.title, self.links = title, links
        self._short, self._names = short or self, names

    def lines(self) -> list[str]:
        """The story as it prints."""
        where = ["where", *(f"  {name}" for name in self._names)] if self._names else []
        return [self._short.title, *(f"  {link}" for link in self._short.links), *where]

    def __str__(self) -> str:
        return "\n".join(self.lines())

    __repr__ = __str__

    def to_dot(self) -> str:
        """The story in Graphviz's language."""
        lines = [
            "digraph why {",
            f"  label={_quoted(self._short.title, *self._names)}; labelloc=t;",
            "  node [shape=box];",
        ]
        for index, link in enumerate(self._short.links):
            maker = (
                f"{link.operation.name} {link.operation.label}" if link.operation else link.tensor
            )
            style = "" if link.operation else ", style=rounded"
            lines.append(f"  n{index} [label={_quoted(maker, link.formula)}{style}];")
            lines += [f"  n{source} -> n{index};" for source in link.sources]
        return "\n".join([*lines, "}\n"])


def _quoted(*lines: str) -> str:
    shown = map(printable, lines)
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in shown)
    return '"' + "\\n".join(escaped) + '"'


class _Occurrence(NamedTuple):
    """A formula as one value of the graph holds it. None stands for its unknown rank."""

    name: str
    formula: Value


@frozen
class _FirstMaker:
    """The node that first makes a formula from its `sources`. `index` is -1 for an input."""

    place: _Occurrence
    index: int
    sources: list[_Occurrence]


def explain(workspace: Workspace, subject: object) -> Story:
    inner = _inner_names(workspace.graph) if isinstance(subject, str) else {}
    name, axis = _locate(workspace, subject, inner)
    walk = _Walk(workspace, name, None if name in workspace.graph.values else inner.get(name))
    value = walk.graph.values[name]
    if not isinstance(value, TensorType):
        formula = workspace.derived.formula(subject._ref) if isinstance(subject, Operand) else value
        return walk.story("", formula, [_Occurrence(name, formula)])
    if value.dims is None:
        return walk.story(f"{name!r} has ", None, [_Occurrence(name, None)])
    if axis is None:
        dims = [*filter(variables_of, value.dims)] or value.dims
        return walk.story(f"{name!r} is ", value, [_Occurrence(name, dim) for dim in dims])
    if not -value.rank <= axis < value.rank:
        raise ShapeError(f"{name!r} has rank {value.rank}, so it has no axis {axis}")
    dim = value.shape[axis]
    return walk.story(f"axis {axis} of {name!r} is ", dim, [_Occurrence(name, dim)])


def _inner_names(graph: Graph) -> dict[str, int]:
    """The path of each tensor inside a subgraph, with the index of the node that it is under."""
    return {
        frame.prefix + name: index
        for index, frame in all_frames(graph.nodes, graph.results)
        for name, value in frame.values.items()
        if isinstance(value, TensorType)
    }


def _locate(
    workspace: Workspace, subject: object, inner: Collection[str]
) -> tuple[str, int | None]:
    if isinstance(subject, Operand) and subject._workspace:
        workspace_of((subject,), workspace)
        match subject._ref.path:
            case ("shape", int(index)):
                return subject._ref.name, index
        return subject._ref.name, None
    if not isinstance(subject, str):
        raise TypeError(f"why takes a dim, a tensor or a tensor's name, not {subject!r}")
    values = workspace.graph.values
    names = {*inner, *filter(None, values)}
    if subject in names:  # A name may itself end in ":0".
        return subject, None
    name, _, axis = subject.rpartition(":")
    numbered = axis.strip().removeprefix("-").isdecimal()
    if name in names and numbered:
        return name, int(axis)
    missing = name if name and numbered else subject
    ordered = [*workspace.graph.output_names(), *values]
    tensors = [key for key in ordered if isinstance(values[key], TensorType)]
    raise ShapeError(f"no tensor is named {missing!r}{suggestions(missing, [*tensors, *inner])}")


class _Walk:
    """Walks back from one value, through a graph that also holds the arithmetic behind it."""

    def __init__(self, workspace: Workspace, name: str, opened: int | None) -> None:
        whole = workspace.graph_with([name]) if opened is None else workspace.graph
        self._workspace, self.graph = workspace, InlinedGraph(whole, opened)
        self._summary = workspace.state.summary

    def _canonical(self, formula: Value) -> Value:
        return self._summary.scalar(formula) if isinstance(formula, Expr) else formula

    def story(self, opening: str, subject: Value, starts: list[_Occurrence]) -> Story:
        """Its title is the opening and then the subject: a formula, or a tensor's shape."""
        origins = self._ordered(self._trace(starts), starts)
        shape = self._summary.shape(subject) if isinstance(subject, TensorType) else None
        made = [origin.place.formula for origin in origins]
        read = [source.formula for origin in origins for source in origin.sources]
        legend = Legend([shape], [*made, *read], self._workspace.graph.variables)
        if shape is None:
            formula = self._canonical(subject)
            title, short_title = _described(formula), _described(formula, legend.formula)
        else:
            title, short_title = shape_text(shape), legend.shape(shape)
        short = Story(opening + short_title, self._links(origins, legend.formula))
        return Story(opening + title, self._links(origins, text), short, legend.lines())

    def _is_tensor(self, name: str) -> bool:
        return isinstance(self.graph.values[name], TensorType)

    def _formulas(self, name: str) -> Sequence[Value]:
        value = self.graph.values[name]
        if isinstance(value, TensorType):
            return [None] if value.dims is None else [*value.dims, *(value.values or ())]
        return value if isinstance(value, tuple) else [value]

    def _candidates(self, index: int) -> Iterator[_Occurrence]:
        for name in filter(None, self.graph.nodes[index][0].inputs):
            yield from (_Occurrence(name, formula) for formula in self._formulas(name))

    def _first_occurrence(self, place: _Occurrence) -> _Occurrence:
        """Go back past the operations that pass the formula on unchanged."""
        wanted = self._canonical(place.formula)
        while (index := self.graph.producers.get(place.name)) is not None:
            same = (c for c in self._candidates(index) if self._canonical(c.formula) == wanted)
            earlier = next(same, None)
            if earlier is None:
                break
            place = earlier
        return _Occurrence(place.name, wanted)

    def _sources(self, place: _Occurrence, index: int) -> list[_Occurrence]:
        wanted = variables_of(place.formula)
        related = (
            c for c in self._candidates(index) if wanted & variables_of(self._canonical(c.formula))
        )
        return list(
            {self._canonical(c.formula): self._first_occurrence(c) for c in related}.values()
        )

    def _trace(self, starts: list[_Occurrence]) -> dict[Value, _FirstMaker]:
        """Find where each formula is first made, walking from the latest node to the earliest."""
        found: dict[Value, _FirstMaker] = {}
        queue: list[tuple[int, int, _Occurrence]] = []
        seen: set[_Occurrence] = set()

        def push(places: Iterable[_Occurrence]) -> None:
            for place in places:
                if place not in seen:
                    seen.add(place)
                    index = self.graph.producers.get(place.name)
                    heapq.heappush(queue, (1 if index is None else -index, len(seen), place))

        push(map(self._first_occurrence, starts))
        while queue:
            order, _, place = heapq.heappop(queue)
            sources = self._sources(place, -order) if order <= 0 else []
            found[place.formula] = _FirstMaker(place, -order, sources)  # The earliest maker stays.
            push(sources)
        return found

    def _ordered(
        self, found: dict[Value, _FirstMaker], starts: list[_Occurrence]
    ) -> list[_FirstMaker]:
        needed = reachable(
            [self._canonical(start.formula) for start in starts],
            lambda formula: [source.formula for source in found[formula].sources],
        )
        return [found[f] for f in sorted(needed, key=lambda f: (found[f].index, _described(f)))]

    def _links(self, origins: list[_FirstMaker], show: Callable[[Scalar], str]) -> list[Link]:
        positions = {origin.place.formula: position for position, origin in enumerate(origins)}
        links = []
        for origin in origins:
            (name, formula), is_made = origin.place, origin.index >= 0
            link = Link(
                name if is_made or self._is_tensor(name) else "",
                _described(formula, show),
                self._maker(origin),
                self._inner_node(origin.index) + self._detail(origin, show),
                tuple(positions[source.formula] for source in origin.sources),
            )
            links.append(link)
        return links

    def _maker(self, origin: _FirstMaker) -> Operation | None:
        """The operation of the main graph that makes a formula, itself or in a subgraph."""
        if self.graph.opened is not None and origin.index >= self.graph.outer_count:
            return self._workspace.operation_at(self.graph.opened)
        return self._workspace.operation_making(origin.place.name) if origin.index >= 0 else None

    def _inner_node(self, index: int) -> str:
        if index < self.graph.outer_count:
            return ""
        node, _ = self.graph.nodes[index]
        return f", by its {node.op.name} {node.title!r}"

    def _detail(self, origin: _FirstMaker, show: Callable[[Scalar], str]) -> str:
        place, sources = origin.place, [source.formula for source in origin.sources]
        if origin.index < 0:
            if place.name in self.graph.constants:
                return ", a constant"
            remedy = "; declare its shape, or give it at update" if place.formula is None else ""
            return f", an input{remedy}"
        new = variables_of(place.formula).difference(*map(variables_of, sources))
        notes = self.graph.nodes[origin.index][1].notes
        if notes and (place.formula is None or new):
            kind, message = notes[0]
            return f": {message}; to recover it, {_REMEDIES.get(kind, _REMEDIES['unknown'])}"
        if any(variable.role == "data" for variable in new):
            return ": the data decides it; update it once it is known"
        return f" of {' and '.join(_described(x, show) for x in sources)}" if sources else ""


def _described(formula: Value, show: Callable[[Scalar], str] = text) -> str:
    if isinstance(formula, Expr | int | float):
        return show(formula)
    return "an unknown rank" if formula is None else str(formula)
