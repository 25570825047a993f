"""Looking into the subgraphs that nodes ran: their tensors, and when each of them runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from attrs import field, frozen

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    Int,
    Truth,
    all_of,
    any_of,
    canonicalize,
    substitute,
)
from symshape.engine.ir.context import BodyRun, Context, InferenceResult, Node, Op, Subgraph
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.normalizing import is_long
from symshape.engine.ir.types import ConditionalType, Element, TensorType, Value, map_formulas


@frozen(eq=False)
class Closure:
    """A subgraph with the values that it captures: call it to infer its outputs."""

    body: Subgraph
    outer: Mapping[str, Value]

    def __call__(self, op: Context, *arguments: Value) -> list[Value]:
        return self.body.run(op, arguments, self.outer)


@frozen(eq=False, slots=False)
class Frame:
    """One run of a subgraph, with the conditions and facts of the enclosing runs included.

    `prefix + name` is the full name of one of its values, as in "if/then_branch/y". Frames of one
    subgraph have the same prefix: a loop that was unrolled has one for each trip.
    """

    run: BodyRun
    operator: str  # of the node that runs it
    prefix: str
    condition: Truth  # under which it runs
    facts: Sequence[Truth]  # what else holds in it, such as the range of a loop's index
    definitions: Mapping[Int, Dim]
    around: Frame | None = None
    _known: dict[Facts, Facts | None] = field(factory=dict, init=False)

    @property
    def body(self) -> Subgraph:
        return self.run.body

    @cached_property
    def values(self) -> dict[str, Value]:
        """Its inputs, constants and results by name, without the values that it captures."""
        body, found = self.body, self.run.values
        made = (name for node in body.nodes for name in node.outputs)
        own = {n: found[n] for n in (*body.inputs, *body.constants, *made) if n and n in found}
        if not self.definitions:
            return own
        return {name: map_formulas(value, self._defined) for name, value in own.items()}

    def _defined(self, formula: Element) -> Element:
        return substitute(formula, self.definitions)

    def inner(self, index: int) -> list[Frame]:
        """The frames of the body's node at this index."""
        return frames_of(self.body.nodes[index], self.run.results[index], self)

    def _facts_inside(self, outside: Facts) -> Facts | None:
        """The graph's facts with its own, or None if it cannot run."""
        if outside not in self._known:
            if self.around is None:
                facts, news = outside, self.facts
            elif (outer := self.around._facts_inside(outside)) is None:
                return None
            else:
                facts, news = outer, self.facts[len(self.around.facts) :]
            self._known[outside] = _extended(facts, [self.condition, *news])
        return self._known[outside]

    def simplified_values(self, outside: Facts) -> dict[str, Value]:
        """`values`, simplified under the graph's facts and its own. Empty if it cannot run."""
        facts = self._facts_inside(outside)
        if facts is None:
            return {}
        values = {
            n: v.under(facts) if isinstance(v, ConditionalType) else v
            for n, v in self.values.items()
        }
        tensors = [v for v in dict.fromkeys(values.values()) if isinstance(v, TensorType)]
        sizes = {size: None for t in tensors for size in t.dims or () if isinstance(size, Expr)}
        forms = canonicalize(facts, [size for size in sizes if not is_long(size)])

        def simplified(formula: Element) -> Element:
            if is_long(formula):  # The graph's facts cache its parts for all frames.
                return outside.simplify(formula)
            if isinstance(formula, Int) and formula in forms:
                return forms[formula]
            return facts.simplify(formula)

        types = {value: map_formulas(value, simplified) for value in dict.fromkeys(values.values())}
        return {name: types[value] for name, value in values.items()}


def _extended(facts: Facts, conditions: Iterable[Truth]) -> Facts | None:
    """A copy that knows the conditions too, or None if one of them cannot hold."""
    facts = facts.copy()
    for condition in conditions:
        verdict = facts.prove(condition)
        if verdict is False:
            return None
        if verdict is None:
            facts.add(condition)
    return facts


def shared_dims(
    shapes: Iterable[tuple[Dim | None, ...] | None],
) -> tuple[Dim | None, ...] | None:
    """The rank and the formulas that all these shapes have in common, with None for the rest."""
    distinct = set(shapes)
    ranked = [shape for shape in distinct if shape is not None]
    if len(ranked) < len(distinct) or len({*map(len, ranked)}) != 1:
        return None
    return tuple(sizes[0] if len({*sizes}) == 1 else None for sizes in zip(*ranked, strict=True))


def subgraphs_of(op: Op) -> dict[str, Subgraph]:
    """The subgraphs among an op's attributes, by name. A function's body is not an attribute."""
    return {name: value for name, value in op.attrs.items() if isinstance(value, Subgraph)}


def frames_of(node: Node, result: InferenceResult, around: Frame | None = None) -> list[Frame]:
    """The subgraphs that a node runs itself. `around` is the frame that the node is in."""
    if not result.runs:
        return []
    bodies = list(dict.fromkeys(run.body for run in result.runs))
    folders = {body: f"{index}/" if len(bodies) > 1 else "" for index, body in enumerate(bodies)}
    folders |= {body: f"{name}/" for name, body in subgraphs_of(node.op).items()}
    frames = []
    for run in result.runs:
        outer = around.definitions if around else {}
        definitions = {**outer, **{v: substitute(f, outer) for v, f in run.definitions.items()}}
        condition = substitute(run.condition, definitions)
        facts = [substitute(fact, definitions) for fact in run.facts] if definitions else run.facts
        prefix = f"{node.title}/{folders[run.body]}"
        if around is not None:
            prefix, facts = around.prefix + prefix, [*around.facts, *facts]
            condition = all_of([around.condition, condition])
        frames.append(Frame(run, node.op.name, prefix, condition, facts, definitions, around))
    return frames


def all_frames(
    nodes: Sequence[Node], results: Sequence[InferenceResult]
) -> Iterator[tuple[int, Frame]]:
    """Every frame at any depth, outer ones first, with the index of the node that it is under."""
    for index, result in enumerate(results):
        pending = frames_of(nodes[index], result)[::-1] if result.runs else []
        while pending:
            frame = pending.pop()
            yield index, frame
            nesting = [i for i, inner in enumerate(frame.run.results) if inner.runs]
            pending += reversed([inner for i in nesting for inner in frame.inner(i)])


def nodes_inside(node: Node, result: InferenceResult) -> list[Node]:
    """The nodes of the subgraphs that a node runs, at any depth."""
    return [inner for _, frame in all_frames([node], [result]) for inner in frame.body.nodes]


def branch_conditions(results: Sequence[InferenceResult]) -> list[Cond]:
    """The condition of each branch and loop, without those of the enclosing ones."""
    found: dict[Cond, None] = {}
    seen: set[int] = set()
    pending = [result for result in reversed(results) if result.runs]
    while pending:
        result = pending.pop()
        if id(result) not in seen:
            seen.add(id(result))
            for run in result.runs:
                if isinstance(run.condition, Cond):
                    found[run.condition] = None
                pending += [inner for inner in run.results if inner.runs]
    return [*found]


def read_conditions(
    nodes: Sequence[Node], results: Sequence[InferenceResult], outputs: Sequence[str]
) -> dict[str, Truth]:
    """For each value that only subgraphs read, the condition under which one of them does."""
    reads = _reads(nodes, results, outputs)
    return {name: condition for name, condition in reads.items() if condition is not True}


def _reads(
    nodes: Sequence[Node], results: Sequence[InferenceResult], outputs: Sequence[str]
) -> dict[str, Truth]:
    conditions: dict[str, list[Truth]] = defaultdict(list)
    always = set(outputs)
    for node, result in zip(nodes, results, strict=True):
        if not result.runs:
            always.update(node.inputs)
            continue
        captured = {name for body in subgraphs_of(node.op).values() for name in body.captured}
        for name, count in Counter(node.inputs).items():
            if count > 1 or name not in captured:  # It is an input of the node itself.
                always.add(name)
            else:
                conditions[name].append(False)
        for run in result.runs:
            inside = _reads(run.body.nodes, run.results, run.body.outputs) if captured else {}
            for name in captured.intersection(run.body.captured):
                conditions[name].append(all_of([run.condition, inside[name]]))
    return {name: any_of(parts) for name, parts in conditions.items()} | dict.fromkeys(always, True)


class InlinedGraph:
    """A graph up to the node at the index `opened`, followed by the nodes of that one's subgraphs.

    The inner nodes start at `outer_count`, and their values are named by their paths.
    """

    def __init__(self, graph: Graph, opened: int | None = None) -> None:
        self.values, self.constants = dict(graph.values), set(graph.constants)
        self.nodes: list[tuple[Node, InferenceResult]] = [
            *zip(graph.nodes, graph.results, strict=True)
        ][:opened]
        self.outer_count, self.opened = len(self.nodes), opened
        if opened is not None:
            node = graph.nodes[opened]
            self.nodes += self._inside(node, frames_of(node, graph.results[opened]), {})
        self.producers = {
            name: index for index, (node, _) in enumerate(self.nodes) for name in node.outputs
        }

    def _inside(
        self, node: Node, frames: list[Frame], outer: Mapping[str, str]
    ) -> Iterator[tuple[Node, InferenceResult]]:
        # In an unrolled loop, the first trip stands for all.
        for frame in reversed({frame.prefix: frame for frame in reversed(frames)}.values()):
            own = {name: frame.prefix + name for name in frame.values}
            self.values.update((own[name], value) for name, value in frame.values.items())
            self.constants.update(own[name] for name in frame.body.constants)
            names = {**outer, **own}
            if not subgraphs_of(node.op):  # A function's inputs are its arguments.
                names |= dict(zip(frame.body.inputs, node.inputs, strict=False))
            for index, inner in enumerate(frame.body.nodes):
                inputs, outputs = ([names.get(n, n) for n in part] for part in inner[1:3])
                renamed = Node(inner.op, inputs, outputs, inner.title)
                yield from self._inside(renamed, frame.inner(index), names)
                yield renamed, frame.run.results[index]
