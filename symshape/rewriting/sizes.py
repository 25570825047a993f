"""Computing sizes with the fewest nodes.

A node that computes sizes is put off until an operator on data needs its result. Then it is either
kept, or its result is rebuilt from the formula, out of the shapes and sizes that are already there.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

from symshape.algebra import Dim, Int, Var
from symshape.rewriting.analysis.knowledge import Sizes, is_static
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.graph import Node
from symshape.rewriting.rules.arithmetic import Operation, from_other, from_parts

# These bound the search for one value, so that the time stays linear in the graph.
_MAX_PUT_OFF = 128  # nodes behind one value; more are computed without waiting for a reader
_MAX_SOURCES = 6  # tensors or vectors that are tried for one size
_MAX_PLANS = 400  # for the parts of one value
_MAX_RUN = 8  # elements that are taken from one source at once
_MAX_KIN = 8  # the latest sizes in the same variables, from which another may follow

_ONE_NODE = (1, 0)  # the least cost of a value that is not there yet

Contents: TypeAlias = "tuple[str, Sizes, Sizes]"  # a small tensor's dtype, shape and elements


class Plan(NamedTuple):
    """A way to a value. `build` adds its nodes and gives its name.

    `steps` has a key for each node still to add, so that plans count what they share once.
    `inner` are those among them that read the shape of something other than an input.
    """

    build: Callable[[], str]
    steps: frozenset[Hashable] = frozenset()
    inner: frozenset[Hashable] = frozenset()

    @property
    def cost(self) -> tuple[int, int]:
        return len(self.steps), len(self.inner)


def cheapest(plans: Iterable[Plan | None]) -> Plan | None:
    """The first of those that cost least. They all add a node, so one that adds no more ends it."""
    best = None
    for plan in plans:
        if plan is not None and (best is None or plan.cost < best.cost):
            best = plan
            if best.cost <= _ONE_NODE:
                break
    return best


def _existing(name: str) -> Plan:
    return Plan(lambda: name)


def _after(
    parts: Sequence[Plan], step: Hashable, build: Callable[[], str], is_inner: bool = False
) -> Plan:
    steps = frozenset([step]).union(*(part.steps for part in parts))
    inner = frozenset([step] if is_inner else []).union(*(part.inner for part in parts))
    return Plan(build, steps, inner)


def _vector(elements: Sizes) -> Contents:
    return "l", (len(elements),), elements


def _scalar(element: Dim) -> Contents:
    return "l", (), (element,)


class SizePlanner:
    """Holds the nodes that are put off, and an index of where each size can be had.

    It reads the shapes of the `inputs`, and of the `measured` tensors, whose shapes the old graph
    reads. A new reader of any other tensor could stop a runtime from fusing the nodes around it.
    """

    def __init__(
        self, editor: Editor, inputs: Sequence[str], measured: Collection[str], rebuilds: bool
    ) -> None:
        self._editor, self._facts, self._measured = editor, editor.facts, measured
        self._rebuilds = rebuilds and editor.opset >= 7
        self._waiting: dict[str, Node] = {}
        self._behind: dict[str, int] = {}  # how many waiting nodes a value needs, at most
        self._first: dict[Contents, str] = {}  # whether it is computed or waits
        self._computed: dict[Contents, str] = {}
        self._vectors: dict[Dim, list[tuple[str, Sizes]]] = defaultdict(list)
        self._tensors: dict[Dim, list[tuple[str, Sizes]]] = defaultdict(list)
        self._known: set[Int] = set()
        self._kin: dict[Hashable, deque[Int]] = defaultdict(lambda: deque(maxlen=_MAX_KIN))
        self._by_shape: dict[Sizes, str] = {}
        self._inputs, self._indexed = set(inputs), 0
        self._plans: dict[Hashable, Plan | None] = {}  # valid until a node is added
        for name in inputs:
            self.note(name)
            self._index(name)

    # Following the sweep

    def _contents(self, name: str) -> Contents | None:
        elements = self._facts.elements(name)
        if elements is None:
            return None
        dtype, shape = self._facts.dtype(name), self._facts.shape(name)
        assert dtype is not None and shape is not None
        return "l" if dtype == "int64" else dtype.name, shape, elements

    def note(self, name: str) -> None:
        """Make use of a value that is now computed."""
        if (contents := self._contents(name)) is not None:
            self._register(name, contents)

    def _register(self, name: str, contents: Contents) -> None:
        self._first.setdefault(contents, name)
        if self._computed.setdefault(contents, name) != name or not (elements := contents[2]):
            return
        if contents == _vector(elements):
            self._list_under(self._vectors, name, elements)
        elif contents == _scalar(elements[0]) and isinstance(elements[0], Int):
            self._meet(elements[0])

    def put_off(self, node: Node) -> None:
        """Each distinct size is computed once: an earlier value with these elements stands in."""
        (name,) = node.outputs
        contents = self._contents(name)
        if contents is not None and self._first.setdefault(contents, name) != name:
            self._editor.replace(name, self._editor.current(self._first[contents]))
            return
        self._waiting[name] = node
        self._editor.note_maker(node)
        self._behind[name] = 1 + sum(self._behind[n] for n in node.inputs if n in self._waiting)
        if self._behind[name] > _MAX_PUT_OFF or (contents and self._is_origin(node, contents)):
            self.require(name)

    def _is_origin(self, node: Node, contents: Contents) -> bool:
        """Whether a node brings in a variable that no shape has. Others can only come from it."""
        if node.kind in ("Shape", "Size") or any(map(self._facts.elements, node.inputs)):
            return False
        return any(isinstance(size, Var) for size in contents[2])

    def require(self, name: str) -> str:
        """The name of this value, after adding the nodes that it still needs."""
        name = self._editor.current(name)
        return self.build(self.plan(name)) if name in self._waiting else name

    def build(self, plan: Plan) -> str:
        self._plans.clear()
        return plan.build()

    def forget_plans(self) -> None:
        """To be called when there are new sources."""
        self._plans.clear()

    # Planning

    def plan(self, name: str) -> Plan:
        """The cheapest way to a value of the old graph."""
        name = self._editor.current(name)
        if name not in self._waiting:
            return _existing(name)
        found = self._plans.get(name)
        if found is None:
            found = self._plans[name] = self._kept_or_rebuilt(name, self._waiting[name])
        return found

    def _kept_or_rebuilt(self, name: str, node: Node) -> Plan:
        editor, contents = self._editor, self._contents(name)
        rebuilt = None if contents is None else self._from_formula(contents)

        def settle(new: str) -> str:
            self._waiting.pop(name, None)
            editor.replace(name, new)
            return new

        def rebuild() -> str:
            assert rebuilt is not None
            return settle(rebuilt.build())

        def keep() -> str:
            if name not in self._waiting:
                return editor.current(name)
            if contents in self._computed:
                return settle(self._computed[contents])
            editor.add(node.reading([part.build() for part in parts]))
            del self._waiting[name]
            self.note(kept := editor.current(name))
            return kept

        needs_more = any(editor.current(source) in self._waiting for source in node.inputs)
        if rebuilt is not None and rebuilt.cost <= (needs_more, 0):
            return rebuilt._replace(build=rebuild)
        parts = [self.plan(source) for source in node.inputs]
        is_inner = node.kind in ("Shape", "Size") and node.inputs[0] not in self._inputs
        kept = _after(parts, contents or name, keep, is_inner)
        return (
            kept
            if rebuilt is None or kept.cost <= rebuilt.cost
            else rebuilt._replace(build=rebuild)
        )

    def _from_formula(self, contents: Contents) -> Plan | None:
        if contents in self._computed:
            return _existing(self._computed[contents])
        if contents == _vector(elements := contents[2]):
            return self.vector(elements)
        return self._element(elements[0], 0) if contents == _scalar(elements[0]) else None

    def vector(self, elements: Sizes) -> Plan | None:
        """The cheapest way to an int64 vector with these elements."""
        if len(elements) == 1:
            return self._element(elements[0], 1)
        return self._recalled(_vector(elements), self._joined)

    def _element(self, size: Dim, rank: int) -> Plan | None:
        return self._recalled(_vector((size,)) if rank else _scalar(size), self._single)

    def _recalled(
        self, contents: Contents, search: Callable[[Contents], Iterable[Plan | None]]
    ) -> Plan | None:
        _, shape, elements = contents
        if is_static(elements):
            fits = all(-(2**63) <= size < 2**63 for size in elements)
            return self._constant(elements if shape else elements[0]) if fits else None
        if contents in self._computed:
            return _existing(self._computed[contents])
        if contents not in self._plans:
            if not self._rebuilds or len(self._plans) > _MAX_PLANS:
                return None
            taken = cheapest(self._taken(contents))
            self._plans[contents] = taken  # The search may come back to this value.
            self._plans[contents] = cheapest(chain([taken], search(contents)))
        return self._plans[contents]

    def _constant(self, data: int | Sequence[int]) -> Plan:
        return Plan(lambda: self._editor.integers(data))

    def _step(
        self, contents: Contents, kind: str, parts: Sequence[Plan], **attributes: int
    ) -> Plan:
        """One new node, which gives these contents."""
        editor = self._editor

        def build() -> str:
            if contents not in self._computed:
                inputs = [part.build() for part in parts]
                name = editor.values.names.fresh("size")
                if kind == "Unsqueeze":
                    editor.add(editor.with_axes(kind, inputs[0], [0], name))
                else:
                    editor.add(Node.make(kind, inputs, name, "", **attributes))
                self._register(editor.current(name), contents)
            return self._computed[contents]

        return _after(
            parts, contents, build, kind == "Shape" and parts[0].build() not in self._inputs
        )

    def _taken(self, contents: Contents) -> Iterator[Plan]:
        """The ways to pick all elements out of one vector, or out of one tensor's shape."""
        _, shape, elements = contents
        self._catch_up()
        symbolic = next(size for size in elements if not isinstance(size, int))
        if shape and elements in self._by_shape:
            yield self._step(contents, "Shape", [_existing(self._by_shape[elements])])
        for name, sizes in self._vectors.get(symbolic, ()):
            if all(size in sizes for size in elements):
                yield self._picked(contents, _existing(name), sizes)
        for name, sizes in self._tensors.get(symbolic, ()):
            if not all(size in sizes for size in elements):
                continue
            start, tensor = sizes.index(elements[0]), _existing(name)
            end = start + len(elements)
            if shape and self._editor.opset >= 15 and sizes[start:end] == elements:
                yield self._step(contents, "Shape", [tensor], start=start, end=end)
            elif _vector(sizes) != contents:
                yield self._picked(contents, self._step(_vector(sizes), "Shape", [tensor]), sizes)

    def _joined(self, contents: Contents) -> Iterator[Plan]:
        """A Concat of the cheapest runs of elements."""
        elements = contents[2]
        best: dict[int, tuple[Plan, list[Plan]]] = {0: (_existing(""), [])}
        for end in range(1, len(elements) + 1):
            for start in self._starts(elements, end):
                if start in best and (run := self._run(elements[start:end])) is not None:
                    before, runs = best[start]
                    total = Plan(run.build, before.steps | run.steps, before.inner | run.inner)
                    if end not in best or total.cost < best[end][0].cost:
                        best[end] = total, [*runs, run]
        if len(elements) in best:
            yield self._step(contents, "Concat", best[len(elements)][1], axis=0)
        yield from self._extended(contents)

    def _extended(self, contents: Contents) -> Iterator[Plan]:
        """Where one vector holds all sizes, append the constants to it and pick from that."""
        elements = contents[2]
        constants = tuple(dict.fromkeys(size for size in elements if isinstance(size, int)))
        symbolic = [size for size in elements if not isinstance(size, int)]
        for name, sizes in self._vectors.get(symbolic[0], ()) if len(symbolic) > 1 else ():
            pool, tail = (*sizes, *constants), self.vector(constants)
            if tail and pool != elements and all(size in sizes for size in symbolic):
                joined = self._step(_vector(pool), "Concat", [_existing(name), tail], axis=0)
                yield self._picked(contents, joined, pool)

    def _picked(self, contents: Contents, source: Plan, sizes: Sizes) -> Plan:
        positions = [sizes.index(size) for size in contents[2]]
        indices = self._constant(positions if contents[1] else positions[0])
        return self._step(contents, "Gather", [source, indices])

    @staticmethod
    def _starts(elements: Sizes, end: int) -> range:
        """Of the runs that end here, the longest first. The whole vector is no run."""
        return range(max(end - _MAX_RUN, int(end == len(elements))), end)

    def _run(self, elements: Sizes) -> Plan | None:
        if len(elements) == 1:
            return self._element(elements[0], 1)
        if is_static(elements) or _vector(elements) in self._computed:
            return self.vector(elements)
        if isinstance(elements[0], int) or isinstance(elements[-1], int):
            return None  # A constant at either end costs nothing by itself.
        return cheapest(self._taken(_vector(elements)))

    def _single(self, contents: Contents) -> Iterator[Plan | None]:
        """The ways to compute one size, as a scalar or as a vector of one."""
        _, shape, (size,) = contents
        assert isinstance(size, Int)
        if shape and _scalar(size) in self._computed:
            yield self._step(contents, "Unsqueeze", [_existing(self._computed[_scalar(size)])])
            return
        # One operand that is a vector makes the result one.
        ranks = [(1, 1), (1, 0), (0, 1)] if shape else [(0, 0)]
        for kind, left, right in self._operations(size):
            for a, b in ((self._element(left, i), self._element(right, j)) for i, j in ranks):
                yield self._step(contents, kind, [a, b]) if a and b else None

    def _operations(self, size: Int) -> Iterator[Operation]:
        """The ways to write a formula as one operator, on the sizes at hand or on its parts."""
        if size.op == "sum":
            groups = dict.fromkeys([size.variables, *(atom.variables for atom in size.args)])
            for other in (other for group in groups for other in self._kin.get(group, ())):
                yield from from_other(size, other, self._is_at_hand, self._editor.opset)
        yield from from_parts(size, self._facts, self._editor.opset)

    def _is_at_hand(self, size: Dim) -> bool:
        return isinstance(size, int) or size in self._known

    # Sources

    def _catch_up(self) -> None:
        nodes = self._editor.nodes
        for node in nodes[self._indexed :]:
            for name in node.outputs:
                if name in self._measured:
                    self._index(name)
        self._indexed = len(nodes)

    def _index(self, name: str) -> None:
        shape = self._facts.shape(name)
        if shape and shape not in self._by_shape:
            self._by_shape[shape] = name
            self._list_under(self._tensors, name, shape)

    def _list_under(
        self, index: dict[Dim, list[tuple[str, Sizes]]], name: str, sizes: Sizes
    ) -> None:
        for size in dict.fromkeys(sizes):
            if isinstance(size, Int) and len(index[size]) < _MAX_SOURCES:
                index[size].append((name, sizes))
                self._meet(size)

    def _meet(self, size: Int) -> None:
        if size not in self._known:
            self._known.add(size)
            self._kin[size.variables].append(size)
