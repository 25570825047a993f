"""A choice between two branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    LimitError,
    ShapeError,
    Truth,
    Var,
    choose,
    eq,
    maximum,
    minimum,
    negate,
    select,
    variables_of,
)
from symshape.algebra.expressions.operators import as_truth, where
from symshape.engine.ir.context import Context
from symshape.engine.ir.kernels import MalformedError
from symshape.engine.ir.types import TensorType
from symshape.ops.control.sequences import OptionalType, Run, SequenceType, is_opaque, sequence_of

Branch: TypeAlias = Callable[[Context], Sequence[Any]]


def truth_of(op: Context, value: Any) -> Truth:
    """The condition that a scalar, or a tensor of one element, stands for."""
    if not isinstance(value, TensorType):
        return as_truth(value)
    if value.dims is not None:
        op.require(eq(value.size, 1), "a condition has one element")
    return as_truth(value.values[0]) if value.values else op.fresh_flag("condition")


def conditional(op: Context, condition: Truth, then: Branch, otherwise: Branch) -> list[Any]:
    """The outputs of `then` where the condition holds, and of `otherwise` elsewhere.

    What a branch needs is needed only when it is taken. One that cannot run is never taken.
    """
    condition = op.simplify(condition)
    ran: list[tuple[Truth, Context, Sequence[Any]]] = []
    for taken, branch in ((condition, then), (negate(condition), otherwise)):
        verdict = op.prove(taken)  # asked anew, since the first branch may have taught it
        if verdict is None:
            inside = op.given(taken)
            try:
                ran.append((taken, inside, branch(inside)))
            except (LimitError, MalformedError):
                raise
            except ShapeError:
                op.require(negate(taken))
        elif verdict:
            return list(branch(op))
    if not ran:
        raise ShapeError("neither branch can run")
    for taken, inside, _ in ran:
        for factors in inside.flops:
            op.count_flops(select(taken, 1, 0), *factors)
    if len(ran) == 1:
        return list(ran[0][2])
    (_, left, first), (_, right, second) = ran
    if len(first) != len(second):
        raise ShapeError(f"the branches give {len(first)} and {len(second)} outputs")
    return list(map(_Merger(op, condition, left, right).merge, first, second))


class _Merger:
    """Makes one value of what each of two branches gives."""

    def __init__(self, op: Context, condition: Truth, then: Context, otherwise: Context) -> None:
        self._op, self._condition = op, condition
        self._then, self._otherwise = then, otherwise
        self._made = then.scope.made | otherwise.scope.made
        self._sizes: dict[tuple[Dim, Dim], Dim] = {}

    def merge(self, a: Any, b: Any) -> Any:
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
        """Something is lost in merging, so choose the branch at update."""
        if isinstance(self._condition, Cond):
            self._op.retry_when_known([self._condition])

    def _tensor(self, a: TensorType, b: TensorType) -> TensorType:
        dtype = None if is_opaque(a) or is_opaque(b) else self._op.same_dtype([a, b])
        if a.dims is None or b.dims is None or a.rank != b.rank:
            ranks = [t.open_rank if t.dims is None else t.rank for t in (a, b)]
            if ranks == [None, None]:
                return TensorType(None, dtype)
            self._op.note("unknown", f"the rank depends on {self._condition}; resolved at update")
            self._retry()
            return TensorType(
                None, dtype, open_rank=None if None in ranks else self._scalar(*ranks)
            )
        shape = map(self._size, a.dims, b.dims)
        if a.values is None or b.values is None or a.dims != b.dims:
            if a.values is not None and b.values is not None:
                self._retry()
            return TensorType(shape, dtype, spans=a.spans if a.spans == b.spans else None)
        return TensorType(shape, dtype, map(self._scalar, a.values, b.values))

    def _sequence(self, a: SequenceType, b: SequenceType) -> SequenceType:
        """The runs of both, where those of the branch not taken are empty."""
        runs = [
            *(Run(self._scalar(run.length, 0), *run[1:]) for run in a.runs),
            *(Run(self._scalar(0, run.length), *run[1:]) for run in b.runs),
        ]
        return a if a == b else sequence_of(self._op, runs, b.dtype if a.dtype is None else a.dtype)

    def _scalar(self, a: Any, b: Any) -> Any:
        # Each is spelled for its own branch, so one of the spellings may serve both.
        if a == b or self._otherwise.simplify(a) == b:
            return a
        if self._then.simplify(b) == a:
            return b
        return self._op.simplify(where(self._condition, a, b))

    def _size(self, a: Dim, b: Dim) -> Dim:
        """A choice that no shape outside the branches could settle gets a name of its own."""
        size: Dim = self._scalar(a, b)
        variables = variables_of(size)
        made_inside = not self._made.isdisjoint(variables)
        flagged = any(isinstance(v, Var) and v.boolean and v.role == "data" for v in variables)
        if isinstance(size, Var) or not (made_inside or flagged):
            return size
        if (a, b) not in self._sizes:
            self._sizes[a, b] = self._op.fresh("size", 0, size if made_inside else maximum(a, b))
            self._op.require(self._sizes[a, b] >= minimum(a, b), kind="bound")
            if all(v.role in ("dim", "value") for v in variables_of(self._condition)):
                self._retry()
        return self._sizes[a, b]
