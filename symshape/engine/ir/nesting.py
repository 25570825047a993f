"""Looking into the subgraphs that nodes ran: their tensors, and when each of them runs."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from attrs import field, frozen

from symshape.algebra import Cond, Dim, Expr, Facts, Truth, all_of, any_of, canonicalize, substitute
from symshape.engine.ir.nodes import BodyRun, ConditionalType, InferenceResult, Node, Op
from symshape.engine.ir.scope import is_long
from symshape.engine.ir.subgraphs import Subgraph
from symshape.engine.ir.types import Element, TensorType, Value, map_formulas


@frozen(eq=False, slots=False)
class Frame:
    """One run of a subgraph, with all that the runs around it add.

    `prefix + name` is the full name of one of its values, as in "if/then_branch/y". Frames of one
    subgraph have the same prefix: a loop that was followed trip by trip has one for each trip.
    """

    run: BodyRun
    prefix: str
    condition: Truth  # under which it runs
    facts: Sequence[Truth]  # what else holds in it, such as the range of a loop's index
    definitions: Mapping[Dim, Dim]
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
        return frames_of(self.body.nodes[index], self.run.calls[index], self)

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

    def settled(self, outside: Facts) -> dict[str, Value]:
        """`values`, spelled under the graph's facts and its own. Nothing, if it cannot run."""
        facts = self._facts_inside(outside)
        if facts is None:
            return {}
        values = {
            n: v.under(facts) if isinstance(v, ConditionalType) else v
            for n, v in self.values.items()
        }
        tensors = [v for v in dict.fromkeys(values.values()) if isinstance(v, TensorType)]
        sizes = {size: None for t in tensors for size in t.dims or () if isinstance(size, Expr)}
        spellings = canonicalize(facts, [size for size in sizes if not is_long(size)])

        def spelled(formula: Element) -> Element:
            if is_long(formula):  # All frames share the work on its parts.
                return outside.simplify(formula)
            known = isinstance(formula, Expr) and formula in spellings
            return spellings[formula] if known else facts.simplify(formula)

        types = {value: map_formulas(value, spelled) for value in dict.fromkeys(values.values())}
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
    """The rank and the sizes that all of these spell alike, with None for the rest."""
    distinct = set(shapes)
    ranked = [shape for shape in distinct if shape is not None]
    if len(ranked) < len(distinct) or len({*map(len, ranked)}) != 1:
        return None
    return tuple(sizes[0] if len({*sizes}) == 1 else None for sizes in zip(*ranked, strict=True))


def subgraphs_of(op: Op) -> dict[str, Subgraph]:
    """Those among its attributes, by name. A function's body is none of them."""
    return {name: value for name, value in op.attrs.items() if isinstance(value, Subgraph)}


def frames_of(node: Node, call: InferenceResult, around: Frame | None = None) -> list[Frame]:
    """The subgraphs that a node runs itself. `around` is the frame that the node is in."""
    if not call.runs:
        return []
    bodies = list(dict.fromkeys(run.body for run in call.runs))
    folders = {body: f"{index}/" if len(bodies) > 1 else "" for index, body in enumerate(bodies)}
    folders |= {body: f"{name}/" for name, body in subgraphs_of(node.op).items()}
    frames = []
    for run in call.runs:
        outer = around.definitions if around else {}
        definitions = {**outer, **{v: substitute(f, outer) for v, f in run.definitions.items()}}
        condition = substitute(run.condition, definitions)
        facts = [substitute(fact, definitions) for fact in run.facts] if definitions else run.facts
        prefix = f"{node.title}/{folders[run.body]}"
        if around is not None:
            prefix, facts = around.prefix + prefix, [*around.facts, *facts]
            condition = all_of([around.condition, condition])
        frames.append(Frame(run, prefix, condition, facts, definitions, around))
    return frames


def all_frames(
    nodes: Sequence[Node], calls: Sequence[InferenceResult]
) -> Iterator[tuple[int, Frame]]:
    """Every frame at any depth, outer ones first, with the index of the node that it is under."""
    for index, call in enumerate(calls):
        pending = frames_of(nodes[index], call)[::-1]
        while pending:
            frame = pending.pop()
            yield index, frame
            nesting = [i for i, inner in enumerate(frame.run.calls) if inner.runs]
            pending += reversed([inner for i in nesting for inner in frame.inner(i)])


def branch_conditions(calls: Sequence[InferenceResult]) -> list[Cond]:
    """The condition of each branch and loop, without those of the ones around it."""
    found: dict[Cond, None] = {}
    seen: set[int] = set()
    pending = [call for call in reversed(calls) if call.runs]
    while pending:
        call = pending.pop()
        if id(call) not in seen:
            seen.add(id(call))
            for run in call.runs:
                if isinstance(run.condition, Cond):
                    found[run.condition] = None
                pending += [inner for inner in run.calls if inner.runs]
    return [*found]


def read_conditions(
    nodes: Sequence[Node], calls: Sequence[InferenceResult], outputs: Sequence[str]
) -> dict[str, Truth]:
    """For each value that only subgraphs read, the condition under which one of them does."""
    reads = _reads(nodes, calls, outputs)
    return {name: condition for name, condition in reads.items() if condition is not True}


def _reads(
    nodes: Sequence[Node], calls: Sequence[InferenceResult], outputs: Sequence[str]
) -> dict[str, Truth]:
    conditions: dict[str, list[Truth]] = defaultdict(list)
    always = set(outputs)
    for node, call in zip(nodes, calls, strict=True):
        if not call.runs:
            always.update(node.inputs)
            continue
        captured = {name for body in subgraphs_of(node.op).values() for name in body.captured}
        for name, count in Counter(node.inputs).items():
            if count > 1 or name not in captured:  # It is an input of the node itself.
                always.add(name)
            else:
                conditions[name].append(False)
        for run in call.runs:
            inside = _reads(run.body.nodes, run.calls, run.body.outputs) if captured else {}
            for name in captured.intersection(run.body.captured):
                conditions[name].append(all_of([run.condition, inside[name]]))
    return {name: any_of(parts) for name, parts in conditions.items()} | dict.fromkeys(always, True)
