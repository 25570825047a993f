"""`Scope`: the facts in force on one path through a graph, and applying ops under them."""

from __future__ import annotations

import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, SupportsIndex

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    LimitError,
    Role,
    ShapeError,
    Truth,
    Var,
    Variable,
    conjuncts,
    implies,
    variables_of,
)
from symshape.algebra.expressions.nodes import linear_in
from symshape.engine.ir.context import Context
from symshape.engine.ir.nodes import (
    ASSUMPTIONS,
    AssumptionKind,
    ConditionalType,
    InferenceResult,
    Op,
    Requirement,
    RequirementKind,
    Wiring,
    describe,
    is_on_dims,
    record,
)
from symshape.engine.ir.types import (
    Composite,
    Dims,
    DType,
    Element,
    TensorType,
    Unknown,
    Value,
    ValueRange,
    is_small,
)

if TYPE_CHECKING:
    from symshape.engine.ir.graph import Graph

MAX_NESTED_CALLS = 25_000  # some seconds of inference; those that the memo recalls do not count
MAX_NAMED_ELEMENTS = 8  # unknown elements of a tensor up to this size each get a variable
# Parts of a formula that a branch respells. Each branch begins without a memory of spellings, so
# doing so for one that grows with every branch would take time far beyond the graph's size.
MAX_BRANCH_FORMULA = 120
MAX_CHOICE_DEPTH = 8  # likewise the levels of a choice, which grow with each branch around another
MAX_RANK = 64  # NumPy's own limit; a chain of gathers could double the rank at each node
MAX_SIZE_BITS = 1024  # far past any memory; a chain of tiles could square a size at each node

_ORDINARY_SIZES = 1 << 30  # below this, a static size needs no closer look
_NUMBERS = frozenset({int, float, bool})
_NO_ATTRS: Mapping[str, object] = {}


class Scope:
    """The facts and the memo of one path: the whole graph's, or a branch's inside its parent.

    A branch knows all that its parent knew when it began, and its `condition`. What it learns
    holds in the parent where the condition does; a `detached` one tells only its assumptions.
    """

    def __init__(
        self,
        graph: Graph,
        facts: Facts,
        parent: Scope | None = None,
        condition: Truth = True,
        detached: bool = False,
    ) -> None:
        self.graph, self.facts, self.parent = graph, facts, parent
        self.condition, self.detached = condition, detached
        self.made: set[Variable] = set()  # by a branch, or by the branches inside it
        self.learned: dict[Cond, RequirementKind] = {}  # likewise
        # A loop's variables. Limits on them end here, for the loop to check on every trip.
        self.counters: frozenset[Expr] = frozenset()
        # More facts never make a result wrong, so the memo outlives them.
        self.memo: dict[tuple[Hashable, ...], InferenceResult] = {}

    def branch(self, condition: Truth, detached: bool = False) -> Scope:
        return Scope(self.graph, self.facts.given(condition), self, condition, detached)

    def learn(self, condition: Cond, kind: RequirementKind) -> list[Requirement]:
        """Take an undecided condition as a fact, here and in the scopes around."""
        self.facts.add(condition)
        if self.parent is None:
            implied = self._implied_for_dims(condition) if kind == "constraint" else ()
            return [self.graph.record(part, kind) for part in (condition, *implied)]
        self.learned.setdefault(condition, kind)
        if kind in ASSUMPTIONS:
            outer: Truth = condition if self.counters.isdisjoint(condition.variables) else True
        else:
            outer = True if self.detached else implies(self.condition, condition)
        if isinstance(outer, Cond) and not self.parent.facts.holds(outer):
            return self.parent.learn(outer, kind)
        return []

    def assume(self, condition: Cond, kind: AssumptionKind) -> bool:
        """Make an undecided assumption, if its kind is allowed and something can check it."""
        if kind not in self.graph.assuming:
            return False
        on_contents: set[Expr] = {v for v in condition.variables if v.role != "dim"}
        if on_contents and kind != "limit":
            return False  # Shapes are handed out before the contents are known.
        scope, on_counters = self, False
        while on_contents and scope.parent is not None:
            on_counters |= not on_contents.isdisjoint(scope.counters)
            on_contents -= scope.counters
            if not on_contents.isdisjoint(scope.made):
                return False  # No update can give a variable of a body.
            scope = scope.parent
        if on_contents and not on_counters:
            # A request may never give that size, so no formula that is free of it may rest on this.
            self.graph.record(condition, kind)
        else:
            self.learn(condition, kind)
        return True

    def is_local(self, formula: Expr) -> bool:
        """Whether it holds a variable of a branch or a loop around, which no request can give."""
        if self.parent is None:
            return False
        return not self.made.isdisjoint(formula.variables) or self.parent.is_local(formula)

    def restate(self, condition: Cond, kind: RequirementKind) -> list[Requirement]:
        """Note that one more operation needs a condition that is already proven."""
        graph = self.graph
        # The proof may rest on the data, which no update checks before that data exists.
        unchecked = graph.ceilings and kind == "constraint" and self.parent is None
        if condition in graph.requirements or (unchecked and is_on_dims(condition)):
            return [graph.record(condition, kind)]
        return []

    def _implied_for_dims(self, condition: Cond) -> Iterator[Cond]:
        """What a condition on data-dependent sizes needs of the dims, whatever the data.

        If `count <= n`, then `count >= k` needs `n >= k`.
        """
        for part in () if is_on_dims(condition) else conjuncts(condition):
            for slack in self._slacks(part):
                needed = self._at_ceilings(slack) >= 0
                if isinstance(needed, Cond) and is_on_dims(needed):
                    yield needed

    def _slacks(self, condition: Truth) -> list[Dim]:
        """Formulas that are not negative where a comparison holds."""
        if not isinstance(condition, Cond) or condition.op not in ("ge", "eq", "ne"):
            return []
        (value,) = condition.args
        if condition.op == "ne":
            return [value - 1] if self.facts.holds(value >= 0) else []
        return [value] if condition.op == "ge" else [value, -value]

    def _at_ceilings(self, formula: Dim) -> Dim:
        """An upper bound: each data-dependent size that adds to it is as large as it can be."""
        for variable, ceiling in reversed(self.graph.ceilings.items()):
            if not isinstance(variable, Var) or variable not in variables_of(formula):
                continue
            linear = linear_in(formula, variable)
            if linear is not None:
                factor, rest = linear
                formula = factor * ceiling + rest if factor > 0 else formula
        return formula

    def fresh(
        self, label: str, hint: str, role: Role, low: int | None, boolean: bool = False
    ) -> Dim:
        variable = self.graph.fresh(label, hint, role, low, boolean)
        scope: Scope | None = self
        while scope is not None and scope.parent is not None and isinstance(variable, Expr):
            scope.facts.declare(variable, low, 1 if boolean else None)
            scope.made.add(variable)
            scope = scope.parent
        return variable

    def call(
        self,
        op: Op,
        inputs: Sequence[Value],
        label: str,
        within: str = "",
        wiring: Wiring | None = None,
    ) -> InferenceResult:
        """Apply an op, or recall having done so. `within` is the label of the node around."""
        known = self.memo.get((op, *inputs))
        return known or self.infer(op, inputs, label, within, wiring)

    def infer(
        self,
        op: Op,
        inputs: Sequence[Value],
        label: str,
        within: str,
        wiring: Wiring | None,
    ) -> InferenceResult:
        """As `call`, for one that the memo does not hold."""
        graph = self.graph
        context = Context(self, f"{within}/{label}" if within else label, inputs, wiring)
        variables = graph.fresh_count
        try:
            try:
                if within and graph.count_nested_call() > MAX_NESTED_CALLS:
                    raise LimitError(f"over {MAX_NESTED_CALLS:,} nested nodes need inferring")
                fork = _first_fork(inputs) if graph.forks else None
                returned = fork.follow(context, op, inputs) if fork else op.infer(context, *inputs)
                if type(returned) is TensorType:
                    outputs = [self._adopt_tensor(context, returned, "data")]
                    returned = None
                else:
                    outputs = self._adopt_all(context, returned)
            except (Unknown, LimitError) as reason:
                if reason.args:
                    context.note(
                        "limit" if isinstance(reason, LimitError) else "unknown", str(reason)
                    )
                returned, outputs = None, self._adopt_all(context, op.fallback(context, *inputs))
            if not op.is_trusted:
                _require_sizes(context, outputs)
        except ShapeError as error:
            error.args = (f"{error}\n  in {describe(op, label, inputs)}",)
            raise
        # Calls are kept, and each empty list that they held would slow the garbage collector.
        call = record(InferenceResult, (
            outputs, context.needs or (), context.flops or (),
            context.notes or (), context.attrs or _NO_ATTRS,
            context.nested or (), context.runs or (), inputs, returned,
        ))  # fmt: skip
        if graph.fresh_count == variables:  # Equal types need not have equal contents.
            self.memo[op, *inputs] = call
        return call

    def _adopt_all(self, op: Context, result: Value) -> list[Value]:
        if isinstance(result, list):
            return [self.adopt(op, output) for output in result]
        return [self.adopt(op, result)]

    def adopt(self, op: Context, value: Value, role: Role = "data") -> Value:
        """A rule's output, simplified and interned."""
        if isinstance(value, ConditionalType):  # Its sides were adopted where they were made.
            self.graph.note_fork(value)
            return value
        if isinstance(value, TensorType):
            return self._adopt_tensor(op, value, role)
        if isinstance(value, Composite):
            return value.map(lambda part: self._adopt_part(op, part))
        if isinstance(value, tuple):
            return tuple([self.adopt(op, item) for item in value])
        return value

    def _adopt_part(self, op: Context, part: Value) -> Value:
        if isinstance(part, tuple):
            return tuple([self._adopt_part(op, item) for item in part])
        if isinstance(part, TensorType):
            # One type may describe many tensors there, so no variable can stand for an element.
            return self._adopt_tensor(op, part, None)
        return op.simplify(self.adopt(op, part))

    def _adopt_tensor(self, op: Context, tensor: TensorType, role: Role | None) -> TensorType:
        dims, dtype, values, ranges = tensor.dims, tensor.dtype, tensor.values, tensor.ranges
        # Most outputs are only a shape and a dtype, and have both in common with an earlier one.
        is_bare = values is None and not ranges and dims and dtype is not None
        if is_bare and (known := self.facts.derived.get((dims, dtype))):
            return known  # type: ignore[no-any-return]
        simplify = self.facts.simplify if self.parent is None else self._simplify_if_short
        if dims:
            if len(dims) > MAX_RANK:
                raise LimitError(f"a tensor has over {MAX_RANK} dims")
            sizes = []
            for size in dims:
                if type(size) is not int or not 0 <= size < _ORDINARY_SIZES:
                    size = simplify(size) if isinstance(size, Expr) else _static_size(size)
                sizes.append(size)
            dims = tuple(sizes)
        if values is None and ranges and dims is not None and is_small(dims):
            values = _elements_of(ranges, dims)
            ranges = ranges if values is None else None
        if values:
            if not _NUMBERS.issuperset(map(type, values)):
                values = tuple([simplify(v) if isinstance(v, Expr) else v for v in values])
        elif values is None and role and has_few_integers(dims, dtype):
            values, ranges = self._name_elements(op, TensorType(dims, dtype), role), None
        if ranges:
            ranges = tuple(
                [ValueRange(op.simplify(s.low), op.simplify(s.high), *s[2:]) for s in ranges]
            )
        adopted = self.graph.intern(dims, dtype, values, ranges, tensor.open_rank)
        if is_bare and role and values is None:
            self.facts.derived[tensor.dims, dtype] = adopted
        return adopted

    def _simplify_if_short(self, formula: Expr) -> Element:
        return formula if is_long(formula) else self.facts.simplify(formula)

    def _name_elements(self, op: Context, tensor: TensorType, role: Role) -> tuple[Element, ...]:
        """Variables for unknown elements, so that each use of one agrees with the others."""
        count = tensor.size
        assert isinstance(count, int)
        hints = ["value"] * count
        if role == "value":
            hints = [op.label] if count == 1 else [f"{op.label}_{i}" for i in range(count)]
        if tensor.dtype == bool:
            return tuple([op.fresh_flag(hint, role) for hint in hints])
        return tuple([op.fresh(hint, None, role=role) for hint in hints])


def is_long(value: object) -> bool:
    """Whether it is a formula that is too long to simplify again in each branch."""
    if not isinstance(value, Expr):
        return False
    is_deep_choice = value.op == "select" and value.depth > MAX_CHOICE_DEPTH
    return is_deep_choice or value.size > MAX_BRANCH_FORMULA


def _first_fork(inputs: Sequence[Value]) -> ConditionalType | None:
    return next((value for value in inputs if isinstance(value, ConditionalType)), None)


def _static_size(given: SupportsIndex) -> int:
    size = operator.index(given)
    if size < 0:
        raise ShapeError(f"a size cannot be negative, but one is {size}")
    if size.bit_length() > MAX_SIZE_BITS:
        raise LimitError(f"a size has over {MAX_SIZE_BITS} bits")
    return size


def _require_sizes(op: Context, outputs: Sequence[object]) -> None:
    for output in outputs:
        for size in (output.dims or ()) if isinstance(output, TensorType) else ():
            op.require(size >= 0, "a size cannot be negative")


def _elements_of(ranges: tuple[ValueRange, ...], dims: Dims) -> tuple[Element, ...] | None:
    """The elements of a small tensor that is uniform, or one ramp."""
    if len(ranges) > 1:
        return None
    span, count = ranges[0], math.prod(map(_static_size, dims))  # type: ignore[arg-type]
    if span.low == span.high:
        return (span.low,) * count
    if span.step is None or [dims[axis] for axis in span.axes] != [count]:
        return None
    first = span.low if span.step > 0 else span.high
    return tuple(first + span.step * index for index in range(count))


def has_few_integers(dims: Sequence[Dim] | None, dtype: DType | None) -> bool:
    """Whether a tensor looks like a size, a list of sizes, or a flag."""
    if dims is None or dtype is None:
        return False
    if dtype.kind != "b" and (dtype.kind != "i" or dtype.itemsize < 4):
        return False
    if len(dims) == 1:
        return isinstance(dims[0], int) and dims[0] <= MAX_NAMED_ELEMENTS
    return {*dims} <= {1}
