"""Computes sizes with as few nodes as possible.

A node that computes sizes is deferred until an operator on data needs its result. Then the planner
either adds that node, or rebuilds the result from its formula, using the shapes and sizes that the
new graph already has. It chooses whichever adds fewer nodes.

The search is by branch and bound. Its `limit` is the most nodes that a plan may add and still be of
use, so a search may miss the plans that add more.
"""

from __future__ import annotations

import functools
import math
import operator
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np
from attrs import evolve

from symshape.algebra import Dim, Int, Var, exact_quotient, maximum, minimum, prod, terms_of
from symshape.rewriting.analysis.facts import Sizes, is_static
from symshape.rewriting.editor import Editor
from symshape.rewriting.ir.graph import OnnxNode

# These limits on the search for one value keep the time linear in the size of the graph.
_MAX_DEFERRED = 128  # A value that needs more deferred nodes is computed at once.
_MAX_SOURCES = 6  # The tensors or vectors that are tried as the source of one size.
_MAX_PLANS = 400  # The plans that are made for the parts of one value.
_MAX_STEPS = 64  # The nodes of one plan, unless the caller has a lower limit.
_MAX_RUN = 8  # The consecutive elements that are taken from one source.
_MAX_RELATED = 8  # The recent sizes with the same variables that another may be derived from.

_ONE_NODE = (1, 0)  # The lowest possible cost of a value that does not exist yet.

_FIRST_MOD = 10  # The first opset that has Mod.
_INTEGER_MIN_AND_MAX = 12  # The first opset in which Min and Max take int64.

BinaryOp: TypeAlias = tuple[str, Dim, Dim]  # An ONNX operator and its two operands.
Contents: TypeAlias = "tuple[str, Sizes, Sizes]"  # A small tensor's dtype, shape and elements.


class Plan(NamedTuple):
    """A way to compute a value. Calling `build` adds its nodes and returns its name.

    `steps` has a key for each node that is still to be added, so that a node which two plans share
    is counted once. `inner` holds the steps that read the shape of something other than an input.
    """

    build: Callable[[], str]
    steps: frozenset[Hashable] = frozenset()
    inner: frozenset[Hashable] = frozenset()

    @property
    def cost(self) -> tuple[int, int]:
        return len(self.steps), len(self.inner)


def cheapest(plans: Iterable[Plan | None]) -> Plan | None:
    """The first plan with the lowest cost. The search stops at a plan that adds just one node."""
    best = None
    for plan in plans:
        if plan is not None and (best is None or plan.cost < best.cost):
            best = plan
            if best.cost <= _ONE_NODE:
                break
    return best


def limit_below(cost: tuple[int, int]) -> int:
    """The most nodes that a plan can add and still cost less than this."""
    steps, inner = cost
    return steps if inner else steps - 1


def _existing(name: str) -> Plan:
    return Plan(lambda: name)


def _extend_plan(
    parts: Sequence[Plan], step: Hashable, build: Callable[[], str], is_inner: bool = False
) -> Plan:
    steps = frozenset([step])
    inner = steps if is_inner else frozenset()
    for part in parts:
        steps, inner = steps | part.steps, inner | part.inner
    return Plan(build, steps, inner)


def _vector(elements: Sizes) -> Contents:
    return "int64", (len(elements),), elements


def _scalar(element: Dim) -> Contents:
    return "int64", (), (element,)


class SizePlanner:
    """Holds the deferred nodes, and an index of the values from which each size can be read.

    It reads only the shapes of inputs and of the `measured` tensors, whose shapes the old graph
    reads. A new reader of any other tensor could stop a runtime from fusing the nodes around it.
    """

    def __init__(self, editor: Editor, measured: Collection[str], rebuilds: bool) -> None:
        self._editor, self._facts, self._measured = editor, editor.facts, measured
        self._rebuilds = rebuilds and editor.opset >= 7
        self._deferred: dict[str, OnnxNode] = {}
        self._depth: dict[str, int] = {}  # An upper bound on the deferred nodes that a value needs.
        # The first value with these contents, computed or deferred.
        self._first: dict[Contents, str] = {}
        self._computed: dict[Contents, str] = {}
        self._vectors: dict[Dim, list[tuple[str, Sizes]]] = defaultdict(list)
        self._tensors: dict[Dim, list[tuple[str, Sizes]]] = defaultdict(list)
        self._known: set[Int] = set()
        self._checksums = {0}  # Those of the known sizes, and that of every constant.
        self._related: dict[Hashable, deque[Int]] = defaultdict(lambda: deque(maxlen=_MAX_RELATED))
        self._by_shape: dict[Sizes, str] = {}
        self._inputs: set[str] = set()
        self._indexed = 0
        # The same sizes recur in every layer.
        self._checksum, self._remainder = functools.cache(_checksum), functools.cache(operator.mod)
        self._quotient = functools.cache(_quotient)
        self._from_parts = functools.cache(lambda size: _from_parts(size, editor))
        # These are valid until a node is added. A search is stored with its limit.
        self._plans: dict[str, Plan] = {}
        self._searches: dict[Contents, tuple[Plan | None, int]] = {}

    # What the sweep reports

    def add_input(self, name: str) -> None:
        """Allow plans to read the shape and the elements of a value that enters the graph."""
        self._inputs.add(name)
        self.add_computed(name)
        self._index(name)

    def _contents(self, name: str) -> Contents | None:
        elements = self._facts.elements(name)
        if elements is None:
            return None
        dtype, shape = self._facts.dtype(name), self._facts.shape(name)
        assert dtype is not None and shape is not None
        return "int64" if dtype == np.int64 else dtype.name, shape, elements

    def add_computed(self, name: str) -> None:
        """Allow plans to read the elements of a value that the new graph now computes."""
        if (contents := self._contents(name)) is not None:
            self._register(name, contents)

    def _register(self, name: str, contents: Contents) -> None:
        self._first.setdefault(contents, name)
        if self._computed.setdefault(contents, name) != name or not (elements := contents[2]):
            return
        if contents == _vector(elements):
            self._list_under(self._vectors, name, elements)
        elif contents == _scalar(elements[0]) and isinstance(elements[0], Int):
            self._add_known(elements[0])

    def defer(self, node: OnnxNode) -> None:
        """Hold a node back until it is required, or replace it by an earlier equal value."""
        (name,) = node.outputs
        contents = self._contents(name)
        if contents is not None and self._first.setdefault(contents, name) != name:
            self._editor.replace(name, self._editor.current(self._first[contents]))
            return
        self._deferred[name] = node
        self._editor.record_producer(node)
        self._depth[name] = 1 + sum(self._depth[n] for n in node.inputs if n in self._deferred)
        if self._depth[name] > _MAX_DEFERRED or (contents and self._is_origin(node, contents)):
            self.require(name)

    def _is_origin(self, node: OnnxNode, contents: Contents) -> bool:
        """Whether a node introduces a variable that no shape holds, and so cannot be rebuilt."""
        if node.kind in ("Shape", "Size") or any(map(self._facts.elements, node.inputs)):
            return False
        return any(isinstance(size, Var) for size in contents[2])

    def require(self, name: str) -> str:
        """Add the nodes that a value still needs, and return its name in the new graph."""
        name = self._editor.current(name)
        return self.build(self.plan(name)) if name in self._deferred else name

    def require_inputs(self, node: OnnxNode) -> OnnxNode:
        """Add the deferred nodes that this one needs, and make it read their results."""
        node = self._editor.updated(node)
        if not self._deferred.keys().isdisjoint(node.inputs):
            node = node.with_inputs([*map(self.require, node.inputs)])
        if not node.opaque_reads:
            return node
        reads = {old: self.require(name) for old, name in node.opaque_reads.items()}
        return evolve(node, opaque_reads=reads)

    def _has_deferred(self, names: Iterable[str]) -> bool:
        return not self._deferred.keys().isdisjoint(map(self._editor.current, names))

    def build(self, plan: Plan) -> str:
        self.forget_plans()
        return plan.build()

    def forget_plans(self) -> None:
        """Drop the cached plans. A newly added node may allow cheaper ones."""
        self._plans.clear()
        self._searches.clear()

    # Planning

    def plan(self, name: str) -> Plan:
        """The cheapest plan for a value of the old graph."""
        name = self._editor.current(name)
        if name not in self._deferred:
            return _existing(name)
        found = self._plans.get(name)
        if found is None:
            found = self._plans[name] = self._kept_or_rebuilt(name, self._deferred[name])
        return found

    def _kept_or_rebuilt(self, name: str, node: OnnxNode) -> Plan:
        editor, contents = self._editor, self._contents(name)

        def finish(new: str) -> str:
            self._deferred.pop(name, None)
            editor.replace(name, new)
            return new

        def rebuild() -> str:
            assert rebuilt is not None
            return finish(rebuilt.build())

        def keep() -> str:
            if name not in self._deferred:
                return editor.current(name)
            if contents in self._computed:
                return finish(self._computed[contents])
            editor.add(node.with_inputs([part.build() for part in parts]))
            del self._deferred[name]
            self.add_computed(kept := editor.current(name))
            return kept

        needs_more = self._has_deferred(node.inputs)
        rebuilt = self._from_formula(contents, int(needs_more))
        if rebuilt is not None and rebuilt.cost <= (needs_more, 0):
            return rebuilt._replace(build=rebuild)
        parts = [self.plan(source) for source in node.inputs]
        is_inner = node.kind in ("Shape", "Size") and node.inputs[0] not in self._inputs
        kept = _extend_plan(parts, contents or name, keep, is_inner)
        rebuilt = self._from_formula(contents, limit_below(kept.cost))
        if rebuilt is None or kept.cost <= rebuilt.cost:
            return kept
        return rebuilt._replace(build=rebuild)

    def _from_formula(self, contents: Contents | None, limit: int) -> Plan | None:
        if contents is None:
            return None
        if contents in self._computed:
            return _existing(self._computed[contents])
        if contents == _vector(elements := contents[2]):
            return self.vector(elements, limit)
        return self._element(elements[0], 0, limit) if contents == _scalar(elements[0]) else None

    def vector(self, elements: Sizes, limit: int = _MAX_STEPS) -> Plan | None:
        """The cheapest plan for an int64 vector with these elements."""
        if len(elements) == 1:
            return self._element(elements[0], 1, limit)
        return self._cached_plan(_vector(elements), self._concatenated, limit)

    def _element(self, size: Dim, rank: int, limit: int) -> Plan | None:
        return self._cached_plan(_vector((size,)) if rank else _scalar(size), self._single, limit)

    def _cached_plan(
        self,
        contents: Contents,
        search: Callable[[Contents, int], Iterable[Plan | None]],
        limit: int,
    ) -> Plan | None:
        _, shape, elements = contents
        if is_static(elements):
            fits = not elements or -(2**63) <= min(elements) <= max(elements) < 2**63
            return self._constant(elements if shape else elements[0]) if fits else None
        if contents in self._computed:
            return _existing(self._computed[contents])
        best, searched = self._searches.get(contents, (None, 0))
        limit = min(limit, _MAX_STEPS if best is None else limit_below(best.cost))
        if limit > searched and self._rebuilds and len(self._searches) <= _MAX_PLANS:
            best = best or cheapest(self._from_one_source(contents))
            # This entry ends the recursion if the search needs the value again.
            self._searches[contents] = best, limit
            best = cheapest(chain([best], search(contents, limit)))
            self._searches[contents] = best, limit
        return best

    def _constant(self, data: int | Sequence[int]) -> Plan:
        return Plan(lambda: self._editor.integers(data))

    def _step(
        self, contents: Contents, kind: str, parts: Sequence[Plan], **attributes: int
    ) -> Plan:
        """A plan that ends in one new node, whose output has these contents."""
        editor = self._editor

        def build() -> str:
            if contents not in self._computed:
                inputs = [part.build() for part in parts]
                name = editor.fresh_name("size")
                if kind == "Unsqueeze":
                    editor.add(editor.with_axes(kind, inputs[0], [0], name))
                else:
                    editor.add(OnnxNode.make(kind, inputs, name, "", **attributes))
                self._register(editor.current(name), contents)
            return self._computed[contents]

        return _extend_plan(
            parts, contents, build, kind == "Shape" and parts[0].build() not in self._inputs
        )

    def _from_one_source(self, contents: Contents) -> Iterator[Plan]:
        """The plans that pick all elements out of one vector, or out of one tensor's shape."""
        _, shape, elements = contents
        self._index_new_nodes()
        symbolic = next(size for size in elements if not isinstance(size, int))
        if shape and elements in self._by_shape:
            yield self._step(contents, "Shape", [_existing(self._by_shape[elements])])
        are_all_in = set(elements).issubset
        for name, sizes in self._vectors.get(symbolic, ()):
            if are_all_in(sizes):
                yield self._picked(contents, _existing(name), sizes)
        for name, sizes in self._tensors.get(symbolic, ()):
            if not are_all_in(sizes):
                continue
            start, tensor = sizes.index(elements[0]), _existing(name)
            end = start + len(elements)
            if shape and self._editor.opset >= 15 and sizes[start:end] == elements:
                yield self._step(contents, "Shape", [tensor], start=start, end=end)
            elif _vector(sizes) != contents:
                yield self._picked(contents, self._step(_vector(sizes), "Shape", [tensor]), sizes)

    def _concatenated(self, contents: Contents, limit: int) -> Iterator[Plan]:
        """The plans that concatenate runs of elements. Dynamic programming finds the best runs."""
        elements = contents[2]
        best: dict[int, tuple[Plan, list[Plan]]] = {0: (_existing(""), [])}
        for end in range(1, len(elements) + 1):
            for start in self._starts(elements, end):
                if start in best and (run := self._run(elements[start:end], limit - 1)):
                    before, runs = best[start]
                    total = Plan(run.build, before.steps | run.steps, before.inner | run.inner)
                    if end not in best or total.cost < best[end][0].cost:
                        best[end] = total, [*runs, run]
        if len(elements) in best:
            yield self._step(contents, "Concat", best[len(elements)][1], axis=0)
        if limit > 1:
            yield from self._extended(contents)

    def _extended(self, contents: Contents) -> Iterator[Plan]:
        """If one vector holds all the formulas, append the constants to it and gather from that."""
        elements = contents[2]
        constants = tuple(dict.fromkeys(size for size in elements if isinstance(size, int)))
        symbolic = [size for size in elements if not isinstance(size, int)]
        for name, sizes in self._vectors.get(symbolic[0], ()) if len(symbolic) > 1 else ():
            pool, tail = (*sizes, *constants), self.vector(constants)
            if tail and pool != elements and set(symbolic).issubset(sizes):
                joined = self._step(_vector(pool), "Concat", [_existing(name), tail], axis=0)
                yield self._picked(contents, joined, pool)

    def _picked(self, contents: Contents, source: Plan, sizes: Sizes) -> Plan:
        positions = [sizes.index(size) for size in contents[2]]
        indices = self._constant(positions if contents[1] else positions[0])
        return self._step(contents, "Gather", [source, indices])

    @staticmethod
    def _starts(elements: Sizes, end: int) -> range:
        """The starts of the runs that end at `end`, longest first, excluding the whole vector."""
        return range(max(end - _MAX_RUN, int(end == len(elements))), end)

    def _run(self, elements: Sizes, limit: int) -> Plan | None:
        if len(elements) == 1:
            return self._element(elements[0], 1, limit)
        contents, has_constant_start = _vector(elements), isinstance(elements[0], int)
        if contents in self._computed or (has_constant_start and is_static(elements)):
            return self.vector(elements)
        if not limit or has_constant_start or isinstance(elements[-1], int):
            return None  # A constant at either end is free as a run of its own.
        return cheapest(self._from_one_source(contents))

    def _single(self, contents: Contents, limit: int) -> Iterator[Plan | None]:
        """The plans that compute one size, as a scalar or as a vector of length 1."""
        _, shape, (size,) = contents
        assert isinstance(size, Int)
        if shape and _scalar(size) in self._computed:
            yield self._step(contents, "Unsqueeze", [_existing(self._computed[_scalar(size)])])
            return
        # The result is a vector if either operand is.
        ranks = [(1, 1), (1, 0), (0, 1)] if shape else [(0, 0)]
        for kind, left, right in self._operations(size):
            for i, j in ranks:
                a = self._element(left, i, limit - 1)
                if a and (b := self._element(right, j, limit - 1)):
                    yield (plan := self._step(contents, kind, [a, b]))
                    if (limit := min(limit, limit_below(plan.cost))) < 1:
                        return

    def _operations(self, size: Int) -> Iterator[BinaryOp]:
        """The ways to write a formula as one operator on available sizes, or on its own parts."""
        if size.op == "sum":
            groups = dict.fromkeys([size.variables, *(atom.variables for atom in size.ints)])
            divisors = _divisors(size) if self._editor.opset >= _FIRST_MOD else ()
            for other in (other for group in groups for other in self._related.get(group, ())):
                if other is not size:
                    yield from self._from_other(size, other, divisors)
        if (parts := self._from_parts(size)) is not None:
            yield parts

    def _from_other(self, size: Int, other: Int, divisors: Iterable[int]) -> Iterator[BinaryOp]:
        """The ways in which a size follows from another one."""
        a, b, known = self._checksum(size), self._checksum(other), self._checksums
        if a - b in known and self._is_available(gap := size - other):
            yield "Add", other, gap
        elif b - a in known and self._is_available(gap := other - size):
            yield "Sub", other, gap
        elif a + b in known and self._is_available(total := size + other):
            yield "Sub", total, other
        if (factor := self._quotient(size, other)) is not None:
            yield "Mul", other, factor
        for divisor in divisors:  # The result of Mod has the divisor's sign, as in a formula.
            if (rest := self._remainder(other, divisor)) is size:
                yield "Mod", other, divisor
            elif self._checksum(rest) == -a and isinstance(whole := size + rest, int):
                yield "Sub", whole, rest

    def _is_available(self, size: Dim) -> bool:
        return isinstance(size, int) or size in self._known

    # Sources

    def _index_new_nodes(self) -> None:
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
                self._add_known(size)

    def _add_known(self, size: Int) -> None:
        if size not in self._known:
            self._known.add(size)
            self._checksums.add(self._checksum(size))
            self._related[size.variables].append(size)


# Writing a formula as one operator on two simpler formulas


def _checksum(size: Dim) -> int:
    """A number that ignores the constant term, and adds up as the formulas do.

    It tells that a sum or a difference is not a known size, for less than it costs to build that.
    """
    return sum(coefficient * hash(atoms) for atoms, coefficient in terms_of(size) if atoms)


def _quotient(size: Int, other: Int) -> Dim | None:
    """`exact_quotient` of a sum. It needs no division if the sum lacks an atom of `other`."""
    atoms = other.args if other.op == "sum" else [other]
    return exact_quotient(size, other) if set(atoms).issubset(size.args) else None


def _divisors(size: Int) -> set[int]:
    """Each `n` for which the formula may hold `x % n`, which is stored as `x - n*(x//n)`."""
    terms = terms_of(size)
    return {abs(n) for atoms, n in terms if len(atoms) == 1 and atoms[0].op == "floordiv"} - {1}


def _from_parts(size: Int, editor: Editor) -> BinaryOp | None:
    """Split a formula at its outermost operator. A conditional or a broadcast cannot be split."""
    if size.op == "sum":
        return _polynomial(size)
    if size.op == "floordiv":
        (dividend, divisor), holds = size.dims, editor.facts.holds
        if holds(dividend >= 0) and holds(divisor >= 1):  # Div rounds towards zero.
            return "Div", dividend, divisor
    elif size.op in ("min", "max") and editor.opset >= _INTEGER_MIN_AND_MAX:
        first, *rest = size.dims
        return size.op.capitalize(), first, (minimum if size.op == "min" else maximum)(*rest)
    return None


def _polynomial(size: Int) -> BinaryOp:
    """Take out a common factor, or else split off the last term."""
    terms = terms_of(size)
    atoms, coefficient = terms[-1]
    if len(terms) == 1:
        if coefficient != 1:
            return "Mul", prod(atoms), coefficient
        return "Mul", prod(atoms[:-1]), atoms[-1]
    common = math.gcd(*(factor for _, factor in terms))
    factors: list[Dim] = [*atoms, common] if common > 1 else [*atoms]
    for factor in factors:
        if (rest := exact_quotient(size, factor)) is not None:
            return "Mul", rest, factor
    last = coefficient * prod(atoms)
    if coefficient < 0:
        return "Sub", size - last, -last
    if all(factor < 0 for _, factor in terms[:-1]):
        return "Sub", last, last - size
    return "Add", size - last, last
