"""Tracing a dim back through the operations that made it."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Any, NamedTuple

from symshape.algebra import ShapeError, text, variables_of
from symshape.engine.handles.workspace import Workspace
from symshape.engine.ir.types import TensorType, shape_text
from symshape.engine.messages import printable, suggestions
from symshape.symbols import Operand, Operation
from symshape.symbols.host import host_of

_REMEDIES = {
    "no rule": "register a rule for it with symshape.rule",
    "limit": "simplify the model's shape arithmetic, or fix a dim",
    "declared": "register a rule for it to infer the shape instead",
    "unknown": "give that value at update, or make it a constant",
}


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


class Story:
    """The links that lead to a dim, earliest first. Print it, or draw `to_dot()` with Graphviz."""

    def __init__(self, title: str, links: list[Link]) -> None:
        self.title, self.links = title, links

    def __str__(self) -> str:
        return "\n  ".join([self.title, *map(str, self.links)])

    __repr__ = __str__

    def to_dot(self) -> str:
        """The story in Graphviz's language."""
        lines = [
            "digraph why {",
            f"  label={_quoted(self.title)}; labelloc=t;",
            "  node [shape=box];",
        ]
        for index, link in enumerate(self.links):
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


class _Place(NamedTuple):
    """A formula as one value of the graph holds it. None stands for its unknown rank."""

    name: str
    formula: Any


def explain(workspace: Workspace, subject: Any) -> Story:
    name, axis = _locate(workspace, subject)
    tracer = _Tracer(workspace)
    value = workspace.graph.values[name]
    if not isinstance(value, TensorType):
        formula = workspace.formula(subject._ref) if isinstance(subject, Operand) else value
        return Story(tracer.spell(formula), tracer.links([_Place(name, formula)]))
    if value.dims is None:
        return Story(f"{name!r} has an unknown rank", tracer.links([_Place(name, None)]))
    if axis is None:
        title = f"{name!r} is {shape_text(workspace.state.summary.shape(value))}"
        dims = [*filter(variables_of, value.dims)] or value.dims
        return Story(title, tracer.links([_Place(name, dim) for dim in dims]))
    if not -value.rank <= axis < value.rank:
        raise ShapeError(f"{name!r} has rank {value.rank}, so it has no axis {axis}")
    title = f"axis {axis} of {name!r} is {tracer.spell(value.shape[axis])}"
    return Story(title, tracer.links([_Place(name, value.shape[axis])]))


def _locate(workspace: Workspace, subject: Any) -> tuple[str, int | None]:
    if isinstance(subject, Operand) and subject._host:
        host_of((subject,), workspace)
        match subject._ref.path:
            case ("shape", int(index)):
                return subject._ref.name, index
        return subject._ref.name, None
    if not isinstance(subject, str):
        raise TypeError(f"why takes a dim, a tensor or a tensor's name, not {subject!r}")
    values = workspace.graph.values
    if subject and subject in values:  # A name may itself end in ":0".
        return subject, None
    name, _, axis = subject.rpartition(":")
    numbered = axis.strip().removeprefix("-").isdecimal()
    if name and name in values and numbered:
        return name, int(axis)
    missing = name if name and numbered else subject
    tensors = [key for key, value in values.items() if isinstance(value, TensorType)]
    raise ShapeError(f"no tensor is named {missing!r}{suggestions(missing, tensors)}")


class _Tracer:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._graph = workspace, workspace.graph
        self._settle = workspace.state.summary.scalar

    def spell(self, formula: Any) -> str:
        return "an unknown rank" if formula is None else text(self._settle(formula))

    def _is_tensor(self, name: str) -> bool:
        return isinstance(self._graph.values[name], TensorType)

    def _formulas(self, name: str) -> list[Any]:
        value = self._graph.values[name]
        if not isinstance(value, TensorType):
            return list(value) if isinstance(value, tuple) else [value] * bool(name)
        return [None] if value.dims is None else [*value.dims, *(value.values or ())]

    def _candidates(self, index: int) -> Iterator[_Place]:
        for name in self._graph.steps[index][1]:
            yield from (_Place(name, formula) for formula in self._formulas(name))

    def _origin(self, place: _Place) -> _Place:
        """Go back past the operations that only hand the formula on."""
        wanted = self._settle(place.formula)
        while (index := self._graph.producer(place.name)) is not None:
            same = (c for c in self._candidates(index) if self._settle(c.formula) == wanted)
            earlier = next(same, None)
            if earlier is None:
                break
            place = earlier
        return _Place(place.name, wanted)

    def _sources(self, place: _Place, index: int) -> list[_Place]:
        wanted = variables_of(place.formula)
        related = (
            c for c in self._candidates(index) if wanted & variables_of(self._settle(c.formula))
        )
        return list({self._settle(c.formula): self._origin(c) for c in related}.values())

    def links(self, starts: list[_Place]) -> list[Link]:
        # Latest first, and each formula once: layers repeat, and their stories do too.
        found: dict[Any, tuple[_Place, int, list[_Place]]] = {}
        queue: list[tuple[int, int, _Place]] = []
        pushed = 0

        def push(places: list[_Place]) -> None:
            nonlocal pushed
            for place in places:
                index = self._graph.producer(place.name)
                heapq.heappush(queue, (1 if index is None else -index, pushed := pushed + 1, place))

        push([self._origin(start) for start in starts])
        seen: set[_Place] = set()
        while queue:
            order, _, place = heapq.heappop(queue)
            if place not in seen:
                seen.add(place)
                sources = self._sources(place, -order) if order <= 0 else []
                found[place.formula] = place, -order, sources  # The earliest maker stays.
                push(sources)
        return self._ordered(found, [self._settle(start.formula) for start in starts])

    def _ordered(self, found: dict[Any, Any], wanted: list[Any]) -> list[Link]:
        needed: dict[Any, None] = {}
        while wanted:
            if (formula := wanted.pop()) not in needed:
                needed[formula] = None
                wanted += [source.formula for source in found[formula][2]]
        order = sorted(needed, key=lambda formula: (found[formula][1], self.spell(formula)))
        positions = {formula: position for position, formula in enumerate(order)}
        return [
            Link(
                place.name if index >= 0 or self._is_tensor(place.name) else "",
                self.spell(place.formula),
                self._workspace.operation_at(index) if index >= 0 else None,
                self._detail(place, index, sources),
                tuple(positions[source.formula] for source in sources),
            )
            for place, index, sources in map(found.__getitem__, order)
        ]

    def _detail(self, place: _Place, index: int, sources: list[_Place]) -> str:
        if index < 0:
            if place.name in self._graph.constants:
                return ", a constant"
            remedy = "; declare its shape, or give it at update" if place.formula is None else ""
            return f", an input{remedy}"
        inherited = frozenset().union(*(variables_of(source.formula) for source in sources))
        new = variables_of(place.formula) - inherited
        notes = self._graph.calls[index].notes
        if notes and (place.formula is None or new):
            kind, message = notes[0]
            return f": {message}; to recover it, {_REMEDIES.get(kind, _REMEDIES['unknown'])}"
        if any(variable.role == "data" for variable in new):
            return ": the data decides it; update it once it is known"
        return f" of {' and '.join(self.spell(s.formula) for s in sources)}" if sources else ""
