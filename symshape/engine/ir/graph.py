"""`Graph`: named values, the nodes between them, and all that they have taught."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple, TypeAlias

from attrs import frozen

from symshape.algebra import Cond, Dim, Expr, Facts, Role, ShapeError, Truth, Var, Variable, eq
from symshape.engine.ir.context import Context
from symshape.engine.ir.names import Names
from symshape.engine.ir.nodes import (
    ASSUMPTIONS,
    AssumptionKind,
    ConditionalType,
    InferenceResult,
    Node,
    Op,
    Requirement,
    RequirementKind,
    Wiring,
    is_on_dims,
    record,
)
from symshape.engine.ir.scope import Scope
from symshape.engine.ir.types import Composite, Dims, DType, Element, TensorType, Value, ValueRange
from symshape.pickling import stored_as

# Where a rule made a variable: the node's label, the hint, the role, whether it is a flag, and
# how many such variables that node had made before.
Site: TypeAlias = tuple[str, str, Role, bool, int]


@stored_as("range")
@frozen
class Range:
    """What is declared about an integer variable. None stands for no bound."""

    low: int | None = 0
    high: int | None = None
    divisor: int = 1
    remainder: int = 0

    def __iter__(self) -> Iterator[int | None]:
        return iter((self.low, self.high, self.divisor, self.remainder))

    def declare(self, facts: Facts, variable: Var) -> None:
        facts.declare(variable, self.low, self.high, self.divisor, self.remainder)

    def conditions(self, variable: Var) -> list[Truth]:
        return [
            self.low is None or variable >= self.low,
            self.high is None or variable <= self.high,
            self.divisor == 1 or eq(variable % self.divisor, self.remainder),
        ]


def facts_of(ranges: Mapping[Var, Range]) -> Facts:
    facts = Facts()
    for variable, declared in ranges.items():
        declared.declare(facts, variable)
    return facts


class Mark(NamedTuple):
    """How long a graph's tables were at some moment. One is taken for each rule that runs."""

    requirements: int
    ranges: int
    variables: int
    awaited: int
    made: int
    ceilings: int
    magnitudes: int
    aliases: int
    defaults: int
    forks: int
    settled: int
    values: int
    inputs: int
    constants: int
    memo: int
    nodes: int


@frozen
class Checkpoint:
    """A moment to which a graph can return, even if it has been built anew since."""

    tables: dict[str, object]
    mark: Mark
    facts: Facts | None  # None: they are worked out again, if any was learned since


class Graph(Names):
    """Flat and name-based, so that a node costs one lookup and nothing recurses over its length.

    Only its own methods write its tables, and they only append. So undoing is cutting the tables
    to their earlier lengths, and any other change builds new tables (`become`).
    """

    def __init__(
        self,
        assuming: Collection[AssumptionKind] = ASSUMPTIONS,
        made: dict[Site, Var] | None = None,
        pinned: Mapping[Variable, float] | None = None,
    ) -> None:
        super().__init__(variable.name for variable in (made or {}).values())
        self.assuming = frozenset(assuming)  # the kinds of assumption that rules may make
        self.inputs: dict[str, Value] = {}  # as declared, whatever is learned later
        self.constants: dict[str, Value] = {}
        self.defaults: dict[str, TensorType] = {}  # what an input holds unless a request gives it
        self.outputs: list[str] | None = None  # None until some are marked
        self.nodes: list[Node] = []
        self.calls: list[InferenceResult] = []  # one for each node

        self.forks: dict[ConditionalType, None] = {}
        # The forks that facts have since decided, with the names that now hold one of their sides.
        self._settled: dict[ConditionalType, list[str]] = {}

        self.ranges: dict[Var, Range] = {}
        self.ceilings: dict[Dim, Dim] = {}  # the upper bounds of data-dependent sizes
        # Followed elements that were taken not to overflow, each with a bound on its magnitude.
        self.magnitudes: dict[Expr, int] = {}
        self.requirements: dict[Cond, Requirement] = {}
        self.scope = Scope(self, Facts())

        # What sends an update down the general path: formulas that a rule needs as constants,
        # and nodes that need a tensor's contents.
        self.awaited: dict[Expr, None] = {}
        self.wanting_contents: set[int] = set()

        # A replay makes the same variables as the first run did, or takes their pinned values.
        self.made = {} if made is None else made
        self.pinned = dict(pinned or {})
        self.fresh_count = 0
        self.nested_count = 0  # calls inferred inside subgraphs and functions
        self._ordinals: Counter[tuple[str, str, Role, bool]] = Counter()
        self._types: dict[object, TensorType] = {}  # by their parts, or by an equal type
        self._producers: dict[str, int] = {}
        self._indexed_nodes = 0

    @property
    def facts(self) -> Facts:
        return self.scope.facts

    # Variables and facts

    def declare(self, variable: Variable, declared: Range | None = None, name: str = "") -> None:
        if isinstance(variable, Var):
            declared = declared or Range()
            declared.declare(self.facts, variable)
            self.ranges[variable] = declared
        self.variables[name or variable.name] = variable

    def fresh(self, label: str, hint: str, role: Role, low: int | None, boolean: bool) -> Var | int:
        self.fresh_count += 1
        place = (label, hint, role, boolean)
        self._ordinals[place] += 1
        site = (*place, self._ordinals[place])
        if site not in self.made:
            self.made.setdefault(site, Var(self._name_for(label, hint, role), role, boolean))
        variable = self.made[site]
        self.declare(variable, Range(low, 1 if boolean else None))
        return int(self.pinned[variable]) if variable in self.pinned else variable

    def note_magnitude(self, element: Expr, bound: int) -> None:
        self.magnitudes[element] = min(bound, self.magnitudes.get(element, bound))

    def drop_unused_sites(self) -> None:
        """After a replay of fewer nodes: forget the variables that none of them made again."""
        self.made = {site: v for site, v in self.made.items() if v in self.ranges}

    def forget(self, local: Set[Variable]) -> None:
        """Drop a loop body's variables: they have no one value that an update could give."""
        for variable in local:
            self.variables.pop(variable.name, None)
        for formula in [f for f in self.awaited if not local.isdisjoint(f.variables)]:
            del self.awaited[formula]

    def record(self, condition: Cond, kind: RequirementKind) -> Requirement:
        stated = Requirement(condition, kind, len(self.nodes))
        return self.requirements.setdefault(condition, stated)

    def note_ceiling(self, size: Dim, ceiling: Dim) -> None:
        self.ceilings[size] = ceiling

    def await_values(self, formulas: Iterable[Expr]) -> None:
        self.awaited.update(dict.fromkeys(formulas))

    @contextmanager
    def awaiting_nothing(self) -> Iterator[None]:
        """For a trial: no update needs to give what its rules wait for."""
        count = len(self.awaited)
        try:
            yield
        finally:
            while len(self.awaited) > count:
                self.awaited.popitem()

    def want_contents(self) -> None:
        self.wanting_contents.add(len(self.nodes))
        self.prevent_recall()  # Each such node must be seen.

    def prevent_recall(self) -> None:
        """Keep the call that is being inferred out of the memo, as if it had made a variable."""
        self.fresh_count += 1

    def count_nested_call(self) -> int:
        self.nested_count += 1
        return self.nested_count

    def declared_facts(self) -> Facts:
        return facts_of(self.ranges)

    def stated(self) -> list[Truth]:
        """What the user has declared or assumed, beyond that no size is negative."""
        ranges = [
            condition
            for variable, declared in self.ranges.items()
            if variable.role == "dim" and not variable.boolean
            for condition in declared.conditions(variable)
            if isinstance(condition, Cond) and condition != (variable >= 0)
        ]
        return [*ranges, *(r.condition for r in self.requirements.values() if r.kind == "declared")]

    @property
    def has_assumptions(self) -> bool:
        return any(stated.kind in ASSUMPTIONS for stated in self.requirements.values())

    # Values

    def intern(
        self,
        dims: Dims | None,
        dtype: DType | None,
        values: tuple[Element, ...] | None = None,
        ranges: tuple[ValueRange, ...] | None = None,
        open_rank: Dim | None = None,
    ) -> TensorType:
        """The graph's one type with these parts, so that the memo can go by identity."""
        # NumPy takes None for float64, and Python takes -0.0 for 0.0.
        signs = repr(values) if values and dtype and dtype.kind == "f" and 0 in values else ""
        key = (dims, dtype is None, dtype, values, signs, ranges, open_rank)
        found = self._types.get(key)
        if found is None:
            found = self._types[key] = TensorType(dims, dtype, values, ranges, open_rank)
        return found

    def add_input(self, name: str, declared: Value) -> None:
        adopted = self.scope.adopt(Context(self.scope, name), declared, "value")
        if isinstance(declared, TensorType) and declared.values is None:
            declared = TensorType(declared.dims, declared.dtype, adopted.values)
        self.inputs[name], self.values[name] = declared, adopted

    def pin_input(self, name: str, value: Value) -> None:
        """In a replay, before any node: what one request makes of an input."""
        self.values[name] = value

    def order_inputs(self, names: Sequence[str]) -> None:
        """Put the newest inputs, which are these, into this order."""
        for name in names:
            self.inputs[name] = self.inputs.pop(name)

    def add_constant(self, name: str, value: Value) -> None:
        if isinstance(value, TensorType):
            given, value = value, self._types.get(value)  # Many weights come with one type.
            if value is None:
                value = self.intern(given.dims, given.dtype, given.values, given.ranges)
                self._types[given] = value
        self.constants[name] = self.values[name] = value

    def add_default(self, name: str, tensor: TensorType) -> None:
        self.defaults[name] = tensor

    def mark_outputs(self, names: Iterable[str], only: bool = False) -> None:
        self.outputs = [*names] if only else [*(self.outputs or ()), *names]

    # Steps

    def extend(self, nodes: Iterable[Node]) -> None:
        """Infer and append nodes whose inputs exist. This loop sets the speed of a build.

        A node that fails leaves no trace; those before it stay.
        """
        values, recall, tables = self.values, self.scope.memo.get, self._tables()
        lookup, add_node, add_call = values.__getitem__, self.nodes.append, self.calls.append
        key: tuple[Value, ...]
        for node in nodes:
            op, inputs, outputs, label = node
            count = len(inputs)  # The usual counts are spelled out, which halves the time.
            if count == 2:
                key = (op, values[inputs[0]], values[inputs[1]])
            elif count == 1:
                key = (op, values[inputs[0]])
            else:
                key = (op, *map(lookup, inputs)) if count else (op,)
            call = recall(key) or self._infer(op, key[1:], label or node.title, inputs, tables)
            results = call.outputs
            if len(outputs) == 1 and outputs[0] and results:
                values[outputs[0]] = results[0]
            else:
                if len(results) < len(outputs):
                    raise ShapeError(f"{op.name} {node.title!r} has only {len(results)} outputs")
                values.update(zip(outputs, results, strict=False))
                values[""] = None
            add_node(node)
            add_call(call)
        self._settle_forks()

    def apply(self, op: Op, inputs: Sequence[str]) -> Node:
        """Infer and append one node, and name its outputs."""
        stem = op.name.rpartition("::")[2]
        suffix = self._suffixes[stem]
        label = self._invented = self.unused_name(stem, numbered=True)
        try:
            arguments = [self.values[name] for name in inputs]
            known = self.scope.memo.get((op, *arguments))
            call = known or self._infer(op, arguments, label, inputs, self._tables())
        except BaseException:
            self._suffixes[stem] = suffix
            raise
        count = len(call.outputs)
        outputs = [label] if count == 1 else [f"{label}.{i}" for i in range(count)]
        self.append(node := Node(op, inputs, outputs, label), call)
        return node

    def append(self, node: Node, call: InferenceResult) -> None:
        """Add a node that has been inferred."""
        self.values.update(zip(node.outputs, call.outputs, strict=True))
        self.nodes.append(node)
        self.calls.append(call)
        self._settle_forks()

    def note_fork(self, fork: ConditionalType) -> None:
        self.forks[fork] = None

    def _settle_forks(self) -> None:
        """Where later nodes have ruled out one side of a fork, let its names hold the other."""
        if not self.forks:
            return
        sides = {fork: fork.under(self.facts) for fork in self.forks if fork not in self._settled}
        decided = {fork: side for fork, side in sides.items() if side is not fork}
        if not decided:
            return
        self._settled.update({fork: [] for fork in decided})
        for name, value in self.values.items():
            if isinstance(value, ConditionalType) and value in decided:
                self._settled[value].append(name)
                self.values[name] = decided[value]

    def _infer(
        self,
        op: Op,
        inputs: Sequence[Value],
        label: str,
        names: Sequence[str],
        tables: Iterable[Collection[object]],
    ) -> InferenceResult:
        lengths = [*map(len, tables)]  # a `Mark`, which only a failure needs
        try:
            wiring = record(Wiring, (names, self.made_by))
            return self.scope.infer(op, inputs, label, "", wiring)
        except BaseException as error:
            mark = Mark._make(lengths)
            stated = islice(self.requirements.values(), mark.requirements, None)
            assumed_a_case = any(requirement.kind == "case" for requirement in stated)
            self._cut(mark, None)
            if not (isinstance(error, ShapeError) and assumed_a_case and "case" in self.assuming):
                raise
        # It failed under a case of its own, so only the sizes that it left out can be legal.
        assuming, self.assuming = self.assuming, self.assuming - {"case"}
        try:
            return self._infer(op, inputs, label, names, tables)
        finally:
            self.assuming = assuming

    # Undoing

    def mark(self) -> Mark:
        return Mark._make(map(len, self._tables()))

    def effects(self) -> tuple[int, ...]:
        """Changes whenever a rule states something, waits for something or makes a variable."""
        return len(self.requirements), len(self.awaited), self.fresh_count

    def _tables(self) -> tuple[Collection[object], ...]:
        """In the order of `Mark`."""
        return (
            self.requirements, self.ranges, self.variables, self.awaited, self.made, self.ceilings,
            self.magnitudes, self.aliases, self.defaults, self.forks, self._settled,
            self.values, self.inputs, self.constants, self.scope.memo, self.nodes,
        )  # fmt: skip

    def checkpoint(self, copy_facts: bool = False) -> Checkpoint:
        """With `copy_facts`, returning is cheap whatever is learned; without, this call is."""
        saved = Checkpoint(dict(vars(self)), self.mark(), self.facts if copy_facts else None)
        self._suffixes = self._suffixes.copy()
        if copy_facts:
            self.scope.facts = self.facts.copy()
        return saved

    def restore(self, checkpoint: Checkpoint) -> None:
        vars(self).update(checkpoint.tables)
        self._cut(checkpoint.mark, checkpoint.facts)

    def _cut(self, mark: Mark, facts: Facts | None) -> None:
        learned = len(self.requirements) > mark.requirements or len(self.ranges) > mark.ranges
        while len(self.made) > mark.made:
            site, _ = self.made.popitem()
            self._ordinals[site[:-1]] -= 1
        while len(self._settled) > mark.settled:
            fork, names = self._settled.popitem()
            self.values.update(dict.fromkeys(names, fork))
        for table, length in zip(self._tables(), mark, strict=True):
            while isinstance(table, dict) and len(table) > length:
                table.popitem()
        for index in range(mark.nodes, len(self.nodes) + 1):
            self.wanting_contents.discard(index)
        for node in self.nodes[mark.nodes :]:
            for name in node.outputs:
                self._producers.pop(name, None)
        self._indexed_nodes = min(self._indexed_nodes, mark.nodes)
        del self.nodes[mark.nodes :], self.calls[mark.nodes :]
        if facts is not None:
            self.scope.facts = facts
        elif learned:
            self.scope.facts = self.declared_facts()
            for condition, kind, _ in self.requirements.values():
                if kind != "limit" or is_on_dims(condition):  # No request need check the others.
                    self.facts.add(condition)

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Undo what the block did if it raises."""
        checkpoint = self.checkpoint()
        try:
            yield
        except BaseException:
            self.restore(checkpoint)
            raise

    def become(self, other: Graph) -> None:
        """Take over the tables of a graph that nobody else uses. No name is handed out twice."""
        suffixes = self._suffixes | other._suffixes
        vars(self).update(vars(other))
        self.scope.graph, self._suffixes = self, suffixes

    def copy(self) -> Graph:
        """A graph that knows the same, and changes independently."""
        twin = Graph()
        vars(twin).update({name: copy.copy(table) for name, table in vars(self).items()})
        twin.scope = Scope(twin, self.facts.copy())
        twin.scope.memo.update(self.scope.memo)
        return twin

    # Structure

    def producer(self, name: str) -> int | None:
        """The index of the node that makes a value."""
        if (start := self._indexed_nodes) < len(self.nodes):
            new = enumerate(self.nodes[start:], start)
            self._producers.update({made: i for i, node in new for made in node.outputs if made})
            self._indexed_nodes = len(self.nodes)
        return self._producers.get(name)

    def made_by(self, name: str) -> tuple[Node, InferenceResult] | None:
        index = self.producer(name)
        return None if index is None else (self.nodes[index], self.calls[index])

    def output_names(self) -> list[str]:
        """The marked outputs; failing those, the tensors that no other comes from."""
        if self.outputs is not None:
            return self.outputs
        read = {
            name
            for node in self.nodes
            if any(isinstance(self.values[made], TensorType | Composite) for made in node.outputs)
            for name in node.inputs
        }
        made = (name for node in self.nodes for name in node.outputs)
        return [n for n in made if n not in read and isinstance(self.values[n], TensorType)]
