"""`Context`: the `op` that every rule receives, and its only way to the engine."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Role,
    ShapeError,
    Truth,
    all_of,
    conjuncts,
    eq,
    implies,
    negate,
    text,
    variables_of,
)
from symshape.engine.ir.steps import AssumptionKind, Call, Requirement, RequirementKind, Step
from symshape.engine.ir.types import DType, TensorType, Unknown, shape_text

if TYPE_CHECKING:
    from symshape.engine.ir.scope import Scope


class Context:
    """Lets a rule ask what is known, state what it needs, and make new variables."""

    __slots__ = ("assuming", "attrs", "flops", "label", "needs", "nested", "notes", "scope")

    def __init__(self, scope: Scope, label: str) -> None:
        self.scope, self.label = scope, label
        self.assuming = bool(scope.graph.assuming)
        self.attrs: dict[str, Any] = {}  # shown in `Operation.attrs`
        self.needs: list[Requirement] = []
        self.nested: list[Call] = []
        self.flops: list[tuple[Dim, ...]] = []
        self.notes: list[tuple[str, str]] = []

    # Asking

    def prove(self, condition: Truth) -> bool | None:
        """True if the condition always holds, False if it never does, else None."""
        return self.scope.facts.prove(condition) if isinstance(condition, Cond) else bool(condition)

    def holds(self, condition: Truth) -> bool:
        """Whether the condition is proven."""
        return self.scope.facts.holds(condition) if isinstance(condition, Cond) else bool(condition)

    def simplify(self, value: Any) -> Any:
        """A formula's shortest spelling under the facts. Outputs get this unasked."""
        return self.scope.facts.simplify(value) if isinstance(value, Expr) else value

    def constants(self, values: Iterable[Any]) -> list[Any]:
        """Numbers or bools that the rule cannot do without, such as those that decide a rank.

        If one is still a formula, the rule ends with unknown outputs, and runs again at update.
        """
        simplified = [self.simplify(value) for value in values]
        undecided = [value for value in simplified if isinstance(value, Expr)]
        if undecided:
            self.retry_when_known(undecided)
            raise Unknown(f"depends on {', '.join(map(text, undecided))}; resolved at update")
        return simplified

    def constant(self, value: Any) -> Any:
        """As `constants`, for one."""
        return self.constants([value])[0] if isinstance(value, Expr) else value

    def retry_when_known(self, values: Iterable[Expr]) -> None:
        """Go on, but run the rule again at an update that gives these formulas a value."""
        self.scope.graph.await_values(values)

    def values(self, tensor: TensorType) -> Sequence[Any] | None:
        """A tensor's elements, if known. If not, the rule runs again at an update that tells."""
        if tensor.values is None:
            self.scope.graph.want_contents()
        return tensor.values

    def ints(self, tensor: TensorType) -> Sequence[Dim]:
        """The elements of a small tensor that the rule cannot do without."""
        if tensor.values is not None:
            return tensor.values
        self.values(tensor)
        self.constants(tensor.shape)
        raise Unknown(f"needs the elements of a tensor of shape {shape_text(tensor.dims)}")

    # Stating

    def require(
        self, condition: Truth, message: str = "", kind: RequirementKind = "constraint"
    ) -> None:
        """State what must hold for the operator to run; `message` says what is wrong if not."""
        if condition is True:
            return
        verdict = self.prove(condition)
        if verdict is False:
            detail = f"{text(condition)} cannot hold" if isinstance(condition, Cond) else ""
            raise ShapeError(": ".join(filter(None, (message, detail))) or "sizes do not fit")
        if verdict is None:
            self.needs += self.scope.learn(condition, kind)  # type: ignore[arg-type]
        elif isinstance(condition, Cond):
            self.needs += self.scope.restate(condition, kind)

    def require_unless_empty(
        self, condition: Truth, shape: Sequence[Dim], message: str = ""
    ) -> None:
        """As `require`, for what a tensor of this shape needs only if it has an element."""
        filled = all_of(size >= 1 for size in shape)
        # If only an empty tensor can run, that is no extreme to assume away.
        if self.holds(implies(filled, negate(condition))) or not all(
            map(self.assume, conjuncts(filled))
        ):
            condition = implies(filled, condition)
        self.require(condition, message)

    def assume(self, condition: Truth, kind: AssumptionKind = "case") -> bool:
        """Try to leave out a legal extreme, so that formulas stay short.

        A "case" is one such as a size of zero. A "limit" says that a size fits a dtype.
        If this returns False, the rule must cover that case itself.
        """
        verdict = self.prove(condition)
        if verdict is not None:
            return verdict
        if not self.assuming or kind not in self.scope.graph.assuming:
            return False
        # Only the inputs are known before the shapes are handed out, so only they can be checked.
        if any(v.role != "dim" for v in variables_of(condition)):
            return False
        self.scope.learn(condition, kind)  # type: ignore[arg-type]
        return True

    def same(self, dims: Iterable[Dim], what: str = "dims") -> Dim:
        """Require that all are equal, and give that size."""
        first, *others = dims
        for other in others:
            if other is not first and other != first:
                self.require(eq(first, other), f"{what} must agree, but are {first} and {other}")
                first = other if isinstance(other, int) else first
        return first

    def same_shape(self, shapes: Iterable[Sequence[Dim]]) -> list[Dim]:
        """Require that all are equal, and give that shape."""
        first, *others = shapes
        if any(len(other) != len(first) for other in others):
            raise ShapeError(f"ranks must agree: {', '.join(map(shape_text, [first, *others]))}")
        return [self.same(dims) for dims in zip(first, *others, strict=True)]

    def same_rank(self, tensors: Iterable[TensorType]) -> int:
        """The rank that all must share."""
        ranks = {tensor.rank for tensor in tensors}
        if len(ranks) != 1:
            raise ShapeError(f"ranks must agree, but are {sorted(ranks)}" if ranks else "no input")
        return ranks.pop()

    def same_dtype(
        self, tensors: Iterable[TensorType], allowed: Collection[DType] | None = None
    ) -> DType | None:
        """The dtype that all share, from the allowed ones. An undetermined dtype passes."""
        dtypes = {tensor.dtype for tensor in tensors if tensor.dtype is not None}
        if len(dtypes) > 1:
            raise ShapeError(f"dtypes must agree, but are {' and '.join(sorted(map(str, dtypes)))}")
        dtype = dtypes.pop() if dtypes else None
        if allowed is not None and dtype is not None and dtype not in allowed:
            raise ShapeError(f"dtype {dtype} is none of {', '.join(sorted(map(str, allowed)))}")
        return dtype

    def ranked(self, tensor: TensorType, *ranks: int) -> Sequence[Dim]:
        """The shape of a tensor that must have one of these ranks."""
        if tensor.rank not in ranks:
            wanted = " or ".join(map(str, ranks))
            raise ShapeError(f"expected rank {wanted}, got {shape_text(tensor.shape)}")
        return tensor.shape

    def axis(self, axis: Dim, rank: int) -> int:
        """An axis counted from the front."""
        index = operator.index(self.constant(axis))
        if not -rank <= index < rank:
            raise ShapeError(f"axis {index} is out of range for rank {rank}")
        return index % rank

    def axes(self, axes: Iterable[Dim], rank: int) -> list[int]:
        """As `axis`, for several that must differ."""
        indices = [self.axis(axis, rank) for axis in self.constants(axes)]
        if len(set(indices)) < len(indices):
            raise ShapeError(f"axes {indices} name one axis twice")
        return indices

    def count_flops(self, *factors: Dim) -> None:
        """Add the product of these to the operator's floating-point operations."""
        self.flops.append(factors)

    def note(self, kind: str, message: str) -> None:
        """Add a `Diagnostic`."""
        self.notes.append((kind, message))

    # New variables

    def fresh(
        self, hint: str, low: Dim | None = 0, high: Dim | None = None, role: Role = "data"
    ) -> Dim:
        """An integer that tensor contents decide, within these bounds."""
        if low is not None and high is not None and self.holds(eq(low, high)):
            return low
        variable = self.scope.fresh(self.label, hint, role, low if isinstance(low, int) else None)
        if high is not None and self.scope.parent is None:
            self.scope.graph.note_ceiling(variable, high)
        for bound in (low is None or variable >= low, high is None or variable <= high):
            self.require(bound, f"{hint} is out of its bounds", "bound")
        return variable

    def fresh_flag(self, hint: str, role: Role = "data") -> Truth:
        """A condition that tensor contents decide."""
        return self.scope.fresh(self.label, hint, role, 0, boolean=True) >= 1

    def unknown_dims(self, count: int, reason: str = "") -> list[Dim]:
        """Sizes that cannot be inferred. The reason becomes a `Diagnostic`."""
        if reason and count:
            self.note("unknown", reason)
        return [self.fresh("unknown", role="unknown") for _ in range(count)]

    # Subgraphs

    def given(self, condition: Truth) -> Context:
        """The context of a branch: it knows the condition, and what it needs holds only then."""
        branch = Context(self.scope.branch(condition), self.label)
        branch.needs, branch.notes, branch.nested = self.needs, self.notes, self.nested
        branch.assuming = self.assuming
        return branch

    def scratch(self) -> Context:
        """A context for a trial: what it needs and notes goes nowhere."""
        trial = Context(self.scope.branch(True, detached=True), self.label)
        trial.nested, trial.assuming = self.nested, self.assuming
        return trial

    def run(self, steps: Iterable[Step], values: dict[str, Any]) -> None:
        """Infer a subgraph, adding its steps' outputs to `values`."""
        for step in steps:
            kernel, arguments = (
                step.kernel,
                [values[name] if name else None for name in step.inputs],
            )
            call = self.scope.call(kernel, arguments, step.title, self.label)
            values.update(zip(step.outputs, call.outputs, strict=False))
            self.nested.append(call)
            self.needs += call.needs
            self.flops += call.flops
            self.notes += [(kind, f"in {kernel.name}: {message}") for kind, message in call.notes]
