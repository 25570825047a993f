"""`Scope`: the facts in force on one path through a graph, and applying kernels under them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    LimitError,
    Role,
    ShapeError,
    Truth,
    Variable,
    conjuncts,
    implies,
    variables_of,
)
from symshape.algebra.expressions.polynomials import linear_in
from symshape.engine.ir.context import Context
from symshape.engine.ir.steps import (
    ASSUMPTIONS,
    Call,
    Kernel,
    Requirement,
    RequirementKind,
    describe,
    is_on_dims,
)
from symshape.engine.ir.types import Composite, Span, TensorType, Unknown, is_small

if TYPE_CHECKING:
    from symshape.engine.ir.graph import Graph

MAX_NESTED_CALLS = 25_000  # those that the memo recalls do not count
MAX_NAMED_ELEMENTS = 8  # unknown elements of a tensor up to this size each get a variable
MAX_RANK = 64  # NumPy's own limit; a chain of gathers could double the rank at each step
MAX_SIZE_BITS = 1024  # far past any memory; a chain of tiles could square a size at each step


class Scope:
    """The facts and the memo of one path. A branch's scope tells its parent what it needs."""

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
        self.learned: list[tuple[Cond, RequirementKind]] = []  # likewise
        # More facts never make a result wrong, so the memo outlives them.
        self.memo: dict[tuple[Any, ...], Call] = {}

    def branch(self, condition: Truth, detached: bool = False) -> Scope:
        return Scope(self.graph, self.facts.given(condition), self, condition, detached)

    def learn(self, condition: Cond, kind: RequirementKind) -> list[Requirement]:
        """Take an undecided condition as a fact, here and in the scopes around."""
        self.facts.add(condition)
        if self.parent is None:
            implied = self._whatever_the_data(condition) if kind == "constraint" else ()
            return [self.graph.record(part, kind) for part in (condition, *implied)]
        self.learned.append((condition, kind))
        if kind in ASSUMPTIONS:
            outer: Truth = condition
        else:
            outer = True if self.detached else implies(self.condition, condition)
        if isinstance(outer, Cond) and not self.parent.facts.holds(outer):
            return self.parent.learn(outer, kind)
        return []

    def restate(self, condition: Cond, kind: RequirementKind) -> list[Requirement]:
        """Note that one more operation needs a condition that is already proven."""
        graph = self.graph
        # The proof may rest on the data, which no update checks before that data exists.
        unchecked = graph.ceilings and kind == "constraint" and self.parent is None
        if condition in graph.requirements or (unchecked and is_on_dims(condition)):
            return [graph.record(condition, kind)]
        return []

    def _whatever_the_data(self, condition: Cond) -> Iterator[Cond]:
        """What a condition on data-dependent sizes needs of the dims: `k <= count <= n`."""
        for part in () if is_on_dims(condition) else conjuncts(condition):
            if not isinstance(part, Cond) or part.op not in ("ge", "eq", "ne"):
                continue
            (value,) = part.args
            slacks = {"ge": [value], "eq": [value, -value], "ne": [value - 1]}[part.op]
            for slack in slacks if part.op != "ne" or self.facts.holds(value >= 0) else ():
                for variable, ceiling in reversed(self.graph.ceilings.items()):
                    linear = linear_in(slack, variable) if variable in variables_of(slack) else None
                    if linear and linear[0] > 0:
                        slack = linear[0] * ceiling + linear[1]
                if isinstance(needed := slack >= 0, Cond) and is_on_dims(needed):
                    yield needed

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

    def call(self, kernel: Kernel, inputs: Sequence[Any], label: str, within: str = "") -> Call:
        """Apply a kernel, or recall having done so."""
        key = (kernel, *inputs)
        known = self.memo.get(key)
        if known is not None:
            return known
        op = Context(self, f"{within}/{label}" if within else label)
        variables = self.graph.fresh_count
        try:
            try:
                if within and self.graph.count_nested_call() > MAX_NESTED_CALLS:
                    raise LimitError(f"over {MAX_NESTED_CALLS:,} nested nodes need inferring")
                outputs = self._adopt_all(op, kernel.infer(op, *inputs))
            except (Unknown, LimitError) as reason:
                if reason.args:
                    op.note("limit" if isinstance(reason, LimitError) else "unknown", str(reason))
                outputs = self._adopt_all(op, kernel.fallback(op, *inputs))
            if not kernel.is_trusted:
                _require_sizes(op, outputs)
        except ShapeError as error:
            error.args = (f"{error}\n  in {describe(kernel, label, inputs)}",)
            raise
        call = Call(outputs, op.needs, op.flops, op.notes, op.attrs, op.nested)
        if self.graph.fresh_count == variables:  # equal types need not have equal contents
            self.memo[key] = call
        return call

    def _adopt_all(self, op: Context, result: Any) -> list[Any]:
        if isinstance(result, list):
            return [self.adopt(op, output) for output in result]
        return [self.adopt(op, result)]

    def adopt(self, op: Context, value: Any, role: Role = "data") -> Any:
        """A rule's output, simplified and interned."""
        if isinstance(value, TensorType):
            return self._adopt_tensor(op, value, role)
        if isinstance(value, Composite):
            return value.map(lambda part: self._adopt_part(op, part))
        if isinstance(value, tuple):
            return tuple([self.adopt(op, item) for item in value])
        return value

    def _adopt_part(self, op: Context, part: Any) -> Any:
        if isinstance(part, tuple):
            return tuple([self._adopt_part(op, item) for item in part])
        if isinstance(part, TensorType):  # It may stand for many tensors: name no element.
            return self._adopt_tensor(op, part, None)
        return op.simplify(self.adopt(op, part))

    def _adopt_tensor(self, op: Context, tensor: TensorType, role: Role | None) -> TensorType:
        simplify = self.facts.simplify
        dims, values, spans = tensor.dims, tensor.values, tensor.spans
        if dims:
            if len(dims) > MAX_RANK:
                raise LimitError(f"a tensor has over {MAX_RANK} dims")
            dims = tuple([simplify(d) if isinstance(d, Expr) else _static_size(d) for d in dims])
        if values is None and spans and dims is not None and is_small(dims):
            values = _elements_of(spans, dims)
            spans = spans if values is None else None
        if values:
            values = tuple([simplify(v) if isinstance(v, Expr) else v for v in values])
        elif values is None and role and has_few_integers(dims, tensor.dtype):
            values, spans = self._name_elements(op, TensorType(dims, tensor.dtype), role), None
        if spans:
            spans = tuple([Span(op.simplify(s.low), op.simplify(s.high), *s[2:]) for s in spans])
        return self.graph.intern(dims, tensor.dtype, values, spans, tensor.open_rank)

    def _name_elements(self, op: Context, tensor: TensorType, role: Role) -> tuple[Any, ...]:
        """Variables for unknown elements, so that each use of one agrees with the others."""
        count = tensor.size
        assert isinstance(count, int)
        hints = ["value"] * count
        if role == "value":
            hints = [op.label] if count == 1 else [f"{op.label}_{i}" for i in range(count)]
        if tensor.dtype == bool:
            return tuple([op.fresh_flag(hint, role) for hint in hints])
        return tuple([op.fresh(hint, None, role=role) for hint in hints])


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


def _elements_of(spans: tuple[Span, ...], dims: Any) -> tuple[Any, ...] | None:
    """The elements of a small tensor that is uniform, or one ramp."""
    (span, *columns), count = spans, math.prod(dims)
    if columns:
        return None
    if span.low == span.high:
        return (span.low,) * count
    if span.step is None or [dims[axis] for axis in span.axes] != [count]:
        return None
    first = span.low if span.step > 0 else span.high
    return tuple(first + span.step * index for index in range(count))


def has_few_integers(dims: Sequence[Dim] | None, dtype: Any) -> bool:
    """Whether a tensor looks like a size, a list of sizes, or a flag."""
    if dims is None or dtype is None or not (dtype.kind == "b" or dtype.str[1:] in ("i4", "i8")):
        return False
    if len(dims) == 1:
        return isinstance(dims[0], int) and dims[0] <= MAX_NAMED_ELEMENTS
    return all(dim == 1 for dim in dims)
