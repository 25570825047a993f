"""A graph's values in one list, with those of its subgraphs, each with the node that makes it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple, TypeAlias

from symshape.algebra import Dim, Expr, Scalar, Truth, all_of, negate
from symshape.analysis.access import condition_of, workspace_of
from symshape.analysis.memory.lifetimes import bits_of
from symshape.api.symbol_engine import SymbolEngine
from symshape.engine.ir import ConditionalType, Frame, Node, all_frames
from symshape.engine.ir.rule_op import is_on_symbols
from symshape.engine.ir.types import DType, SparseType, TensorType, Value, are_ints

Role: TypeAlias = Literal["input", "constant", "computed"]

_MAX_ELEMENTS = 8  # that are shown of a tensor; one with more is unlikely to hold a shape


class ShapeCase(NamedTuple):
    """The dims that a tensor has where a condition holds. None is an unknown rank or size."""

    condition: Truth
    dims: tuple[Dim | None, ...] | None


class ShownType(NamedTuple):
    """What the page shows of a value.

    A tensor has a shape for each of its `sides`, and exists only where one of their conditions
    holds. A value that is no tensor has no sides. `elements` are the sizes that a value holds. They
    are left out unless one is a formula, so that the page holds no weights.
    """

    dtype: str
    bits: int | None
    sides: tuple[ShapeCase, ...]
    elements: tuple[Scalar, ...] = ()

    @property
    def is_static(self) -> bool:
        return all(dims is not None and are_ints(dims) for _, dims in self.sides)


class Entry(NamedTuple):
    """A value, and the position in `Listing.nodes` of the node that makes it.

    What is computed from constants alone counts as a constant.
    """

    name: str
    type: ShownType
    node: int | None
    role: Role


class Listing:
    """`entries` and `nodes` are in graph order. A subgraph's come before the node that runs it.

    A value inside a subgraph is named by its path. The node that runs a subgraph also has that
    subgraph's results among its inputs, so that one can walk into it.
    """

    def __init__(self, engine: SymbolEngine) -> None:
        root = workspace_of(engine).state.dispatcher.root
        self._summary, self._inner = root.summary, engine.inner_tensors
        self.entries: list[Entry] = []
        self.nodes: list[Node] = []
        self.positions: dict[str, int] = {}  # of the entries, by name
        self.steps: dict[int, int] = {}  # the position in `nodes` of a node of the main graph

        shown = cache(self._shown)
        frames: dict[int, dict[str, Frame]] = defaultdict(dict)
        for step, frame in all_frames(root.nodes, root.results):
            frames[step].setdefault(frame.prefix, frame)  # A loop's first trip stands for all.
        steps = _steps_on_tensors(root.nodes)
        read = {name for step in steps for name in root.nodes[step].inputs}
        for name in root.inputs:
            if name in read or shown(root.values[name]).sides:
                self._add(Entry(name, shown(root.values[name]), None, "input"))
        for name in root.graph.constants:
            self._add(Entry(name, shown(root.values[name]), None, "constant"))
        for step in steps:
            node = root.nodes[step]
            if step in frames:
                node = self._add_subgraphs(node, None, [*frames[step].values()])
            self.steps[step] = len(self.nodes)
            self._add_node(node, [shown(root.values[name]) for name in node.outputs])

    def positions_of(self, names: Iterable[str]) -> list[int]:
        """The distinct positions of those of these values that are listed."""
        return [self.positions[name] for name in dict.fromkeys(names) if name in self.positions]

    def _add(self, entry: Entry) -> None:
        if entry.name and entry.name not in self.positions:
            self.positions[entry.name] = len(self.entries)
            self.entries.append(entry)

    def _add_node(self, node: Node, types: Sequence[ShownType]) -> None:
        sources = [self.entries[position] for position in self.positions_of(node.inputs)]
        is_folded = bool(sources) and all(source.role == "constant" for source in sources)
        for name, shown in zip(node.outputs, types, strict=True):
            is_constant = node.op.name == "Constant" or (is_folded and shown.is_static)
            self._add(
                Entry(name, shown, len(self.nodes), "constant" if is_constant else "computed")
            )
        self.nodes.append(node)

    def _add_subgraphs(self, node: Node, around: Frame | None, frames: list[Frame]) -> Node:
        """List what a node runs, and return the node with their results as further inputs."""
        start = f"{around.prefix if around else ''}{node.title}/"
        results: list[str] = []
        for frame in (f for f in frames if f.around is around and f.prefix.startswith(start)):
            body = frame.body
            for name in (*body.inputs, *body.constants):
                path = frame.prefix + name
                role: Role = "constant" if name in body.constants else "computed"
                self._add(Entry(path, self._shown_inner(path), None, role))
            for position, inner in enumerate(body.nodes):
                inner = inner._replace(inputs=[_path(frame, name) for name in inner.inputs])
                if frame.run.results[position].runs:
                    inner = self._add_subgraphs(inner, frame, frames)
                paths = [_path(frame, name) for name in inner.outputs]
                types = [self._shown_inner(path) for path in paths]
                self._add_node(inner._replace(outputs=paths, label=inner.title), types)
            results += [_path(frame, name) for name in body.outputs]
        return node._replace(inputs=[*results, *node.inputs])

    def _shown_inner(self, path: str) -> ShownType:
        if (tensor := self._inner.get(path)) is None:
            return ShownType("value", None, ())
        side = ShapeCase(condition_of(tensor), tensor.dims)
        return ShownType(_dtype_text(tensor.dtype), bits_of(tensor.dtype), (side,))

    def _shown(self, value: Value) -> ShownType:
        if isinstance(value, TensorType):
            sides, elements = tuple(self._sides(value, True)), self._elements(value.values or ())
            return ShownType(_dtype_text(value.dtype), bits_of(value.dtype), sides, elements)
        if isinstance(value, SparseType):
            return ShownType(
                f"sparse {_dtype_text(value.dtype)}", None, (ShapeCase(True, value.dims),)
            )
        items = value if isinstance(value, tuple) else (value,)
        return ShownType("value", None, (), self._elements(items))

    def _sides(self, tensor: TensorType, condition: Truth) -> Iterator[ShapeCase]:
        if isinstance(tensor, ConditionalType) and tensor.dims is None:
            yield from self._sides(tensor.then, all_of([condition, tensor.condition]))
            yield from self._sides(tensor.otherwise, all_of([condition, negate(tensor.condition)]))
        else:
            yield ShapeCase(condition, self._summary.shape(tensor))

    def _elements(self, items: Sequence[Value]) -> tuple[Scalar, ...]:
        scalars = [item for item in items if isinstance(item, Expr | int | float)]
        has_formula = any(isinstance(item, Expr) for item in scalars)
        if has_formula and len(scalars) == len(items) <= _MAX_ELEMENTS:
            return tuple(map(self._summary.scalar, scalars))
        return ()


def _steps_on_tensors(nodes: Sequence[Node]) -> list[int]:
    """The nodes' positions, without facts, guards and the arithmetic that only they read."""
    steps, read = [], set[str]()
    for step, node in reversed([*enumerate(nodes)]):
        if not is_on_symbols(node.op) or not read.isdisjoint(node.outputs):
            steps.append(step)
            read.update(node.inputs)
    return steps[::-1]


def _path(frame: Frame | None, name: str) -> str:
    """The full name of a value that a subgraph reads or writes."""
    while frame is not None and name not in frame.values:
        frame = frame.around
    return name if frame is None else frame.prefix + name


def _dtype_text(dtype: DType | None) -> str:
    return "?" if dtype is None else str(dtype)
