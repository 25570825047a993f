"""`StrideAnalysis`: answers questions about the layouts of a graph's tensors, for all sizes.

Torch's strides depend on comparisons of sizes, above all on which sizes are 1. A question is first
asked for all sizes at once. Where a comparison has no one outcome, the sizes are split into two
cases, and it is asked again in each. The answers are then joined into one formula.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar, cast

from symshape.algebra import (
    Cond,
    Dim,
    Facts,
    Truth,
    any_of,
    choose,
    maximum,
    negate,
    select,
    terms_of,
)
from symshape.engine.ir import Dims, Graph, Node, Slot, TensorType, Unknown, Value
from symshape.ops.aten.calls import AtenOp
from symshape.ops.aten.strides.calls import Call, Sharing, StrideRule
from symshape.ops.aten.strides.layout import Layout, allocated
from symshape.ops.aten.strides.rules import UNKNOWN, contiguity, rule_for, source_of

T = TypeVar("T")

MAX_CASES = 64  # for one question
# The prover's steps for all cases together: a few tenths of a second. They are renewed a few times.
_PROOF_STEPS = 20_000
_MAX_RENEWALS = 3


class Origin(NamedTuple):
    """The node that makes a tensor, and the node's stride rule."""

    node: Node
    rule: StrideRule
    position: int  # among the node's outputs

    @property
    def source(self) -> str:
        """The input whose storage the tensor shares, if the rule says that it shares one."""
        assert isinstance(self.node.op, AtenOp)
        return self.node.inputs[source_of(self.node.op, self.position)]

    @property
    def read(self) -> Sequence[str]:
        """The inputs whose strides the rule reads."""
        return self.node.inputs[: {"none": 0, "first": 1, "all": None}[self.rule.reads]]


class _Split(Exception):
    """A condition holds at some sizes of a case, and not at others."""

    def __init__(self, condition: Cond) -> None:
        self.condition = condition


class StrideAnalysis:
    """The graph may grow between questions. Its inputs and constants are contiguous.

    So are the tensors in `contiguous`, which have their storages to themselves.
    """

    def __init__(self, graph: Graph, contiguous: Container[str] = ()) -> None:
        self.graph, self._contiguous = graph, contiguous
        self._rules: dict[Hashable, StrideRule] = {}
        self._origins: dict[str, Origin | None] = {}
        self._contiguities: dict[Hashable, bool | Slot] = {}
        self._plain: dict[str, bool] = {}
        self._roots: dict[frozenset[Truth], SizeCase | None] = {}
        self._version, self._renewals = graph.facts.version, 0
        self.typical = TypicalCase(self)

    def origin(self, name: str) -> Origin | None:
        """None for an input or a constant."""
        if name not in self._origins:
            index = self.graph.producer(name)
            self._origins[name] = None
            if index is not None and name not in self._contiguous:
                node = self.graph.nodes[index]
                self._origins[name] = Origin(node, self.rule(node), node.outputs.index(name))
        return self._origins[name]

    def rule(self, node: Node) -> StrideRule:
        values = self.graph.values
        inputs = [values[name] for name in node.inputs]
        key = (node.op, *inputs)
        if key not in self._rules:
            results = [values[name] for name in node.outputs]
            self._rules[key] = rule_for(node.op, inputs, results) if results else UNKNOWN
        return self._rules[key]

    def is_plainly_contiguous(self, name: str) -> bool:
        """Whether the operators that made a tensor show it to be contiguous, without any strides.

        That settles nearly all the views of a usual model, at little cost.
        """
        graph, chain = self.graph, []
        while (verdict := self._plain.get(name)) is None:
            chain.append(name)
            if (index := graph.producer(name)) is None:
                verdict = True
                break
            node = graph.nodes[index]
            inputs = [graph.values[read] for read in node.inputs]
            if (key := (node.op, *inputs)) not in self._contiguities:
                result = graph.values[node.outputs[0]]
                self._contiguities[key] = contiguity(node.op, self.rule(node), inputs, result)
            if isinstance(found := self._contiguities[key], bool):
                verdict = found
                break
            name = node.inputs[found.index]
        self._plain.update(dict.fromkeys(chain, verdict))
        return verdict

    def condition(self, question: Callable[[SizeCase], Truth], filled: Dims = ()) -> Truth:
        """The condition under which the answer is true, given that no size in `filled` is 0.

        Raises Unknown if the question needs strides that are not known, or too much work.
        """

        def answer(case: SizeCase) -> Truth:
            found = question(case)
            verdict = case.facts.prove(found)
            return case.facts.simplify(found) if verdict is None else verdict

        root = self._root(filled)
        return True if root is None else _joined(root, answer, _choose)

    def amount(self, question: Callable[[SizeCase], Dim], filled: Dims = ()) -> Dim:
        """As `condition`, for a question whose answer is a number."""
        root = self._root(filled)
        return 0 if root is None else _joined(root, question, select)

    def _root(self, filled: Dims) -> SizeCase | None:
        facts = self.graph.facts
        if facts.version != self._version:
            self._roots, self._version = {}, facts.version
        conditions = frozenset(factor >= 1 for size in filled for factor in _factors(size)) - {True}
        root = self._roots.get(conditions)
        if root is not None and root.facts.is_exhausted and self._renewals < _MAX_RENEWALS:
            self._renewals += 1
            del self._roots[conditions]
        if conditions not in self._roots:
            narrowed = facts.rationed(_PROOF_STEPS).given_all(sorted(conditions, key=str))
            self._roots[conditions] = None if narrowed is None else SizeCase(self, narrowed)
        return self._roots[conditions]


def _joined(
    root: SizeCase, question: Callable[[SizeCase], T], join: Callable[[Cond, T, T], T]
) -> T:
    """Ask in a case, or else in each of its two halves."""
    remaining = iter(range(MAX_CASES - 1))

    def answer(case: SizeCase) -> T:
        try:
            return question(case)
        except _Split as split:
            condition = split.condition
        if next(remaining, None) is None or case.facts.is_exhausted:
            raise Unknown
        then, otherwise = (answer(case.given(side)) for side in (condition, negate(condition)))
        return join(condition, then, otherwise)

    return answer(root)


def _choose(condition: Cond, then: Truth, otherwise: Truth) -> Truth:
    """As `choose`, but shorter where one side always holds."""
    if then is True:
        return any_of([condition, otherwise])
    if otherwise is True:
        return any_of([negate(condition), then])
    return choose(condition, then, otherwise)


def _factors(size: Dim) -> Iterable[Dim]:
    """Sizes that are positive exactly if this one is. The facts learn little from a product."""
    terms = terms_of(size)
    is_product = len(terms) == 1 and all(atom.op == "var" for atom in terms[0][0])
    return terms[0][0] if is_product and terms[0][1] > 0 else [size]


class SizeCase:
    """The sizes that meet some facts, and the layouts that tensors have at all of them."""

    def __init__(
        self, analysis: StrideAnalysis, facts: Facts, parent: SizeCase | None = None
    ) -> None:
        self.analysis, self.facts, self._parent = analysis, facts, parent
        self._layouts: dict[str, Layout] = {}
        self._answers: dict[Hashable, object] = {}  # by function, op and inputs, for equal layers
        self._narrower: dict[Truth, SizeCase] = {}

    def holds(self, condition: Truth) -> bool:
        if not isinstance(condition, Cond):
            return condition
        verdict = self.facts.prove(condition)
        if verdict is not None:
            return verdict
        shortest = self.facts.simplify(condition)
        raise _Split(shortest if isinstance(shortest, Cond) else condition)

    def at_least_1(self, size: Dim) -> Dim:
        if isinstance(size, int):
            return max(size, 1)
        return size if self.facts.holds(size >= 1) else maximum(size, 1)

    def simplify(self, formula: Dim) -> Dim:
        return self.facts.simplify(formula)

    def given(self, condition: Truth) -> SizeCase:
        if condition not in self._narrower:
            self._narrower[condition] = SizeCase(self.analysis, self.facts.given(condition), self)
        return self._narrower[condition]

    def layout(self, name: str) -> Layout:
        """A tensor's layout, after those of the tensors that it depends on."""
        pending, values = [name], self.analysis.graph.values
        while pending:
            last = pending[-1]
            if self._known(last) is not None:
                pending.pop()
            elif (origin := self.analysis.origin(last)) is None:
                self._layouts[last] = allocated(self, self._bare(values[last]))
            elif missing := [
                read
                for read in origin.read
                if isinstance(values[read], TensorType) and self._known(read) is None
            ]:
                pending += missing
            else:
                made = self._results(origin)
                self._layouts.update(zip(origin.node.outputs, made, strict=True))
        return self._layouts[name]

    def known_layout(self, name: str) -> Layout:
        """As `layout`, but it raises Unknown if the strides are not known."""
        if (layout := self.layout(name)).known_strides is None:
            raise Unknown
        return layout

    def storage(self, name: str) -> str:
        """The first tensor in this one's storage."""
        while (origin := self.analysis.origin(name)) and origin.rule.sharing is not Sharing.NEVER:
            if origin.rule.sharing is Sharing.BY_STRIDES and not self.known_layout(name).is_view:
                break
            name = origin.source
        return name

    def ask(self, function: Callable[..., T], node: Node) -> T:
        """Apply a function to a node's arguments, as a stride rule is."""
        return self._memoized(function, node, node.inputs, lambda call: call.apply(function))

    def _results(self, origin: Origin) -> list[Layout]:
        values = map(self.analysis.graph.values.get, origin.node.inputs)
        is_unranked = any(isinstance(x, TensorType) and x.dims is None for x in values)
        rule = origin.rule._replace(function=UNKNOWN.function) if is_unranked else origin.rule
        return self._memoized(rule.function, origin.node, origin.read, partial(_results, rule))

    def _memoized(
        self, function: Hashable, node: Node, read: Sequence[str], compute: Callable[[Call], T]
    ) -> T:
        values = self.analysis.graph.values
        layouts = [self.layout(name) for name in read if isinstance(values[name], TensorType)]
        key = (function, node.op, *layouts, *map(values.get, (*node.inputs, *node.outputs)))
        if key not in self._answers:
            self._answers[key] = compute(self._call(node, layouts))
        return cast("T", self._answers[key])

    def _call(self, node: Node, layouts: list[Layout]) -> Call:
        values, known = self.analysis.graph.values, iter(layouts)
        inputs = [
            next(known, self._bare(value))._replace(is_view=True)
            if isinstance(value, TensorType)
            else value
            for value in map(values.get, node.inputs)
        ]
        results = [self._bare(values[name]) for name in node.outputs]
        return Call(self, cast("AtenOp", node.op), inputs, results)

    def _bare(self, value: Value) -> Layout:
        """A layout without strides. A value that has no shape counts as a scalar."""
        if not isinstance(value, TensorType):
            return Layout((), None)
        return Layout(tuple(map(self.simplify, value.dims or ())), value.dtype)

    def _known(self, name: str) -> Layout | None:
        found = self._layouts.get(name)
        if found is None and self._parent and (found := self._parent._known(name)):
            found = self._layouts[name] = self._simplified(found)
        return found

    def _simplified(self, x: Layout) -> Layout:
        strides = x.known_strides and tuple(map(self.simplify, x.known_strides))
        return Layout(tuple(map(self.simplify, x.shape)), x.dtype, strides, x.offset, x.is_view)


def _results(rule: StrideRule, call: Call) -> list[Layout]:
    """The layout of each result. It lacks strides if the rule cannot tell them."""
    try:
        found = [] if rule.function is UNKNOWN.function else call.apply(rule.function)
    except Unknown:
        found = []
    made = dict(enumerate([found] if isinstance(found, Layout) else found))
    return [
        x._replace(shape=result.shape, dtype=result.dtype)
        if (x := made.get(position)) is not None and x.rank == result.rank
        else result._replace(is_view=rule.sharing is Sharing.ALWAYS)
        for position, result in enumerate(call.results)
    ]


class TypicalCase(SizeCase):
    """The case of sizes that are large and unrelated, as far as the graph's facts allow.

    It needs no proofs. Its strides are plain products, which may be wrong for sizes of 0 and 1.
    """

    def __init__(self, analysis: StrideAnalysis) -> None:
        super().__init__(analysis, analysis.graph.facts)

    def holds(self, condition: Truth) -> bool:
        if not isinstance(condition, Cond):
            return condition
        return next(self.analysis.graph.facts.samples(select(condition, 1, 0))) == 1

    def at_least_1(self, size: Dim) -> Dim:
        return max(size, 1) if isinstance(size, int) else size

    def simplify(self, formula: Dim) -> Dim:
        return formula
