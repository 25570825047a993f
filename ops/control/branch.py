"""A choice between two branches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Int,
    LimitError,
    ShapeError,
    Truth,
    Var,
    all_of,
    any_of,
    as_dim,
    choose,
    conjuncts,
    eq,
    maximum,
    minimum,
    negate,
    parts_of,
    select,
    variables_of,
)
from symshape.algebra.expressions.nodes import size_of
from symshape.algebra.expressions.scalars import as_truth, where
from symshape.engine.ir import (
    ConditionalType,
    MalformedError,
    Op,
    Outputs,
    Subgraph,
    is_on_dims,
    is_on_inputs,
)
from symshape.engine.ir.context import Context, Trial
from symshape.engine.ir.normalizing import is_long
from symshape.engine.ir.registry import rule
from symshape.engine.ir.subgraphs import Closure
from symshape.engine.ir.types import Element, TensorType, Unknown, Value
from symshape.ops.control.sequences import (
    ItemRun,
    OptionalType,
    SequenceType,
    as_element,
    is_opaque,
    role_of,
    sequence_of,
)

# The most conditions on one node's inputs. Each doubles the cost of inferring the node.
MAX_CONDITIONS = 4
# The most constraints of each branch in the condition that one of the branches can run.
MAX_ALTERNATIVES = 8

Branch: TypeAlias = Callable[[Trial], Sequence[Value]]


class _InferredBranch(NamedTuple):
    """A branch that can run: the condition for taking it, its context, and its outputs."""

    taken: Truth
    inside: Trial
    outputs: Sequence[Value]


def truth_of(op: Context, value: Value) -> Truth:
    """The condition that a scalar, or a tensor of one element, stands for."""
    if not isinstance(value, TensorType):
        return as_truth(as_element(value))
    if value.dims is not None:
        op.require(eq(value.size, 1), "a condition must have one element")
    return as_truth(value.values[0]) if value.values else op.fresh_flag("condition")


def conditional(
    op: Context,
    condition: Truth,
    then: Callable[[Context], Sequence[Value]],
    otherwise: Callable[[Context], Sequence[Value]],
) -> list[Value]:
    """The outputs of `then` where the condition holds, and of `otherwise` elsewhere.

    A constraint of one branch applies only where that branch is taken. One that both branches have
    applies unconditionally. If a branch cannot run, not taking it becomes a constraint.
    """
    condition = op.simplify(condition)
    verdict = op.prove(condition)
    if verdict is not None:
        return list(then(op) if verdict else otherwise(op))
    outputs = _either(op, condition, then, otherwise)
    if any(isinstance(output, ConditionalType) and output.dims is None for output in outputs):
        op.note("unknown", f"the rank depends on {condition}; resolved at update")
    return outputs


@rule
def branch(
    op: Context,
    condition: Value,
    outer: Sequence[Value],
    then: Subgraph,
    otherwise: Subgraph,
    captured: Sequence[str],
) -> list[Value]:
    """The outputs of one of two subgraphs. `outer` holds the values that `captured` names."""
    around = dict(zip(captured, outer, strict=True))
    taken = truth_of(op, condition)
    return conditional(op, taken, Closure(then, around), Closure(otherwise, around))


def _either(
    op: Context, condition: Truth, then: Branch, otherwise: Branch, is_one_node: bool = False
) -> list[Value]:
    """Infer both branches and merge their outputs.

    With `is_one_node`, both branches are the same node on different inputs. One may then give more
    outputs than the other; those are optional outputs that the node does not name.
    """
    sides: list[_InferredBranch] = []
    failures: list[str] = []
    for taken, branch in ((condition, then), (negate(condition), otherwise)):
        if op.prove(taken) is False:  # The first branch may have made an assumption.
            continue
        inside = op.scratch(taken)
        try:
            sides.append(_InferredBranch(taken, inside, branch(inside)))
        except (LimitError, MalformedError):
            raise
        except ShapeError as error:
            failures.append(f"if {taken}: {error}")
            inside.forget_variables()
    if not sides:
        raise ShapeError("\n  ".join(["neither branch can run", *failures]))
    if len(sides) == 1:
        taken, inside, outputs = sides[0]
        op.require(taken, "".join(failures))
        inside.report_to(op, True)
        return list(outputs)
    first, second = sides
    if len(first.outputs) != len(second.outputs) and not is_one_node:
        counts = f"{len(first.outputs)} and {len(second.outputs)}"
        raise ShapeError(f"the branches give {counts} outputs")
    outright = _shared_constraints(op, first, second)
    for taken, inside, _ in sides:
        inside.report_to(op, taken, outright)
    merger = _Merger(op, condition, first.inside, second.inside)
    return list(map(merger.merge, first.outputs, second.outputs))


def _shared_constraints(op: Context, first: _InferredBranch, second: _InferredBranch) -> set[Truth]:
    """The constraints that hold in both branches, and so can be checked before the choice is known.

    For the remaining constraints, this requires that those of at least one branch hold.
    """
    outright: set[Truth] = set()
    alternatives: list[Truth] = []
    for side, other in ((first, second), (second, first)):
        own: list[Truth] = []
        stated = side.inside.learned("constraint")
        for part in (part for constraint in stated for part in conjuncts(constraint)):
            if not side.inside.made.isdisjoint(variables_of(part)):
                continue
            if other.inside.holds(part):
                outright.add(part)
            elif is_on_dims(part):
                own.append(part)
        alternatives.append(all_of(own[-MAX_ALTERNATIVES:]))
    if not is_on_dims(first.taken):  # A condition on dims selects the constraints by itself.
        op.require(any_of(alternatives), "no branch can run")
    return outright


class _BranchedType(ConditionalType):
    """A tensor with a type for each side of a condition. Its readers are inferred on both."""

    __slots__ = ()

    def follow(self, context: Context, op: Op, inputs: Sequence[Value]) -> Outputs:
        if len({*_conditions(inputs)}) > MAX_CONDITIONS:
            return op.infer(context, *map(_shared, inputs))

        def side(taken: bool) -> Branch:
            chosen = [_side_of(value, self.condition, taken) for value in inputs]
            return lambda inside: inside.apply(op, chosen, "then" if taken else "else")

        try:
            return _either(context, self.condition, side(True), side(False), is_one_node=True)
        except MalformedError:  # The node is invalid on one side, which a request need not take.
            raise Unknown from None


def _conditions(values: Iterable[Value]) -> Iterator[Cond]:
    for value in values:
        if isinstance(value, ConditionalType):
            yield value.condition
            yield from _conditions((value.then, value.otherwise))


def _side_of(value: Value, condition: Cond, taken: bool) -> Value:
    if isinstance(value, ConditionalType) and value.condition == condition:
        return value.then if taken else value.otherwise
    return value


def _shared(value: Value) -> Value:
    return value.like() if isinstance(value, ConditionalType) else value


def choice(condition: Truth, a: Element, b: Element) -> Element:
    """`a if condition else b`, in a form whose size does not double with each successive branch."""
    if isinstance(a, Int) and isinstance(b, Int):
        has_choices = any(part.op == "select" for part in parts_of([b]))
        if has_choices and size_of(a - b) < b.size // 2:  # Both add to an earlier choice.
            return b + select(condition, a - b, 0)
    # Nested conditionals that share an alternative are merged into one.
    for taken, inner, other in ((condition, a, b), (negate(condition), b, a)):
        if isinstance(inner, Int) and inner.op == "select":
            further, then, otherwise = inner.choice
            if otherwise == other:
                return where(all_of([taken, further]), then, other)
            if then == other:
                return where(all_of([taken, negate(further)]), otherwise, other)
    return where(condition, a, b)


class _Merger:
    """Merges the outputs of two branches, pair by pair."""

    def __init__(self, op: Context, condition: Truth, then: Trial, otherwise: Trial) -> None:
        self._op, self._condition = op, condition
        self._then, self._otherwise = then, otherwise
        self._made = then.made | otherwise.made
        self._sizes: dict[tuple[Dim, Dim], Dim] = {}

    def merge(self, a: Value, b: Value) -> Value:
        if a is b:
            return a
        match a, b:
            case TensorType(), TensorType():
                return self._tensor(a, b)
            case SequenceType(), SequenceType():
                return self._sequence(a, b)
            case OptionalType(), OptionalType():
                value = self.merge(a.value, b.value) if a.value and b.value else a.value or b.value
                return OptionalType(choose(self._condition, a.present, b.present), value)
            case int() | float() | Expr(), int() | float() | Expr():
                return self._scalar(a, b)
        self._retry()
        return TensorType(None, None)

    def _retry(self) -> None:
        """Merging lost information, so infer again at an update that decides the condition."""
        if isinstance(self._condition, Cond):
            self._op.retry_when_known([self._condition])

    def _tensor(self, a: TensorType, b: TensorType) -> TensorType:
        dtype = None if is_opaque(a) or is_opaque(b) else self._op.same_dtype([a, b])
        if a.dims is None or b.dims is None or a.rank != b.rank:
            ours, theirs = (t.open_rank if t.dims is None else t.rank for t in (a, b))
            if ours is None and theirs is None:
                return TensorType(None, dtype)
            rank = None if ours is None or theirs is None else self._integer(ours, theirs)
            return self._both_sides(TensorType(None, dtype, open_rank=rank), a, b)
        shape = map(self._size, a.dims, b.dims)
        if a.values is not None and b.values is not None and a.dims == b.dims:
            return TensorType(shape, dtype, map(self._scalar, a.values, b.values))
        shared = TensorType(shape, dtype, ranges=a.ranges if a.ranges == b.ranges else None)
        followed = all(
            side.values is not None or isinstance(side, ConditionalType) for side in (a, b)
        )
        return self._both_sides(shared, a, b) if followed else shared

    def _both_sides(self, shared: TensorType, a: TensorType, b: TensorType) -> TensorType:
        """Keep the type of each side, because `shared` cannot express all that is known of them."""
        self._retry()
        if not isinstance(self._condition, Cond) or len({*_conditions((a, b))}) >= MAX_CONDITIONS:
            return shared
        return _BranchedType(shared, self._condition, a, b)

    def _sequence(self, a: SequenceType, b: SequenceType) -> SequenceType:
        """The runs of both sequences. Those of the branch that is not taken have length 0."""
        runs = [
            *(ItemRun(self._integer(run.length, 0), *run[1:]) for run in a.runs),
            *(ItemRun(self._integer(0, run.length), *run[1:]) for run in b.runs),
        ]
        return a if a == b else sequence_of(self._op, runs, b.dtype if a.dtype is None else a.dtype)

    def _scalar(self, a: Element, b: Element) -> Element:
        if a != b and (is_long(a) or is_long(b)):
            return choice(self._condition, a, b)
        # Each formula is simplified under its own branch's facts, so one of them may be right for
        # both.
        if a == b or self._otherwise.simplify(a) == b:
            return a
        if self._then.simplify(b) == a:
            return b
        return self._op.simplify(choice(self._condition, a, b))

    def _integer(self, a: Dim, b: Dim) -> Dim:
        return as_dim(self._scalar(a, b))

    def _size(self, a: Dim, b: Dim) -> Dim:
        """Merge two sizes.

        The result is a new variable if the data decide the choice, or if a size holds a variable
        that was made inside a branch.
        """
        size = self._integer(a, b)
        variables = variables_of(size)
        made_inside = not self._made.isdisjoint(variables)
        flagged = any(v.boolean and v.role == "data" for v in variables)
        if isinstance(size, Var) or not (made_inside or flagged):
            return size
        if (a, b) not in self._sizes:
            most = size if made_inside else maximum(a, b)
            self._sizes[a, b] = self._op.fresh("size", 0, most, role_of([size]))
            self._op.require(self._sizes[a, b] >= minimum(a, b), kind="bound")
            if is_on_inputs(self._condition):
                self._retry()
        return self._sizes[a, b]
