"""`Context`: the `op` that every rule receives, and its only way to the engine."""

from __future__ import annotations

import operator
from collections.abc import (
    Callable,
    Collection,
    Container,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
    Set,
)
from functools import partial
from typing import TYPE_CHECKING, TypeAlias, TypeVar, overload

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    GuardError,
    Role,
    ShapeError,
    Truth,
    Var,
    Variable,
    all_of,
    conjuncts,
    eq,
    implies,
    negate,
    select,
    text,
)
from symshape.algebra.expressions.nodes import Number, as_condition
from symshape.engine.ir.nodes import (
    ASSUMPTIONS,
    AssumptionKind,
    BodyRun,
    InferenceResult,
    Node,
    Op,
    Requirement,
    RequirementKind,
    Wiring,
    record,
)
from symshape.engine.ir.types import DType, Element, TensorType, Unknown, Value, shape_text
from symshape.pickling import unpicklable

if TYPE_CHECKING:
    from symshape.engine.ir.scope import Scope

# What is wrong if a condition fails. A function spares a hot rule the printing of its formulas.
Message: TypeAlias = str | Callable[[], str]
T = TypeVar("T")


@unpicklable
class Context:
    """Lets a rule ask what is known, state what it needs, and make new variables."""

    __slots__ = (
        "_scope",
        "assuming",
        "attrs",
        "flops",
        "inputs",
        "label",
        "needs",
        "nested",
        "notes",
        "runs",
        "wiring",
    )  # fmt: skip

    def __init__(
        self, scope: Scope, label: str, inputs: Sequence[object] = (), wiring: Wiring | None = None
    ) -> None:
        self._scope, self.label, self.inputs, self.wiring = scope, label, inputs, wiring
        self.assuming = bool(scope.graph.assuming)
        self.attrs: dict[str, object] = {}  # shown in `Operation.attrs`
        self.needs: list[Requirement] = []
        self.nested: list[InferenceResult] = []
        self.runs: list[BodyRun] = []
        self.flops: list[tuple[Dim, ...]] = []
        self.notes: list[tuple[str, str]] = []

    @property
    def scope(self) -> Scope:
        return self._scope

    # Asking

    def prove(self, condition: Truth) -> bool | None:
        """True if the condition always holds, False if it never does, else None."""
        return condition if type(condition) is bool else self._scope.facts.prove(condition)

    def holds(self, condition: Truth) -> bool:
        """Whether the condition is proven."""
        return condition if type(condition) is bool else self._scope.facts.holds(condition)

    def bounds(self, value: Dim) -> tuple[int | float, int | float]:
        """The best constant bounds known, with `-math.inf` and `math.inf` where there is none."""
        return self._scope.facts.bounds(value)

    def congruence(self, value: Dim) -> tuple[int, int]:
        """`(m, r)` such that `value % m == r` always holds; `(0, c)` for the constant `c`."""
        return self._scope.facts.congruence(value)

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """The result of `compute()`, which is kept under `key` until a new fact is learned."""
        cache = self._scope.facts.derived
        found: T | None = cache.get(key)
        if found is None:
            found = cache[key] = compute()
        return found

    @overload
    def simplify(self, value: Truth) -> Truth: ...  # type: ignore[overload-overlap]
    @overload
    def simplify(self, value: Dim) -> Dim: ...
    @overload
    def simplify(self, value: Number) -> Number: ...
    @overload
    def simplify(self, value: Element) -> Element: ...
    def simplify(self, value: Element) -> Element:
        """A formula's shortest spelling under the facts. Outputs get this unasked."""
        return self._scope.facts.simplify(value) if isinstance(value, Expr) else value

    @overload
    def constants(self, values: Iterable[Dim]) -> list[int]: ...
    @overload
    def constants(self, values: Iterable[Element]) -> Sequence[int | float]: ...
    def constants(self, values: Iterable[Element]) -> Sequence[Element]:
        """Numbers or bools that the rule cannot do without, such as those that decide a rank.

        If one is still a formula, the rule ends with unknown outputs, and runs again at update.
        """
        given = list(values)
        if {*map(type, given)} == {int}:
            return given
        simplified = [self.simplify(value) for value in given]
        undecided = [value for value in simplified if isinstance(value, Expr)]
        if undecided:
            self.retry_when_known(undecided)
            raise Unknown(f"depends on {', '.join(map(text, undecided))}; resolved at update")
        return simplified

    @overload
    def constant(self, value: Truth) -> bool: ...
    @overload
    def constant(self, value: Dim) -> int: ...
    @overload
    def constant(self, value: Element) -> int | float: ...
    def constant(self, value: Element) -> Element:
        """As `constants`, for one."""
        return self.constants([value])[0] if isinstance(value, Expr) else value

    def retry_when_known(self, values: Iterable[Expr]) -> None:
        """Go on, but run the rule again at an update that gives these formulas a value."""
        self._scope.graph.await_values(values)

    def values(self, tensor: TensorType) -> Sequence[Element] | None:
        """A tensor's elements, if known. If not, the rule runs again at an update that tells."""
        if tensor.values is None:
            self._scope.graph.want_contents()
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
        self,
        condition: Truth,
        message: Message = "",
        kind: RequirementKind = "constraint",
    ) -> None:
        """State what must hold for the operator to run; `message` says what is wrong if not."""
        if condition is True:
            return
        if not isinstance(condition, Cond):
            condition = as_condition(condition)
        verdict = self._scope.facts.prove(condition)
        if verdict is False:
            detail = f"{text(condition)} cannot hold" if isinstance(condition, Cond) else ""
            message = message() if callable(message) else message
            raise ShapeError(
                ": ".join(filter(None, (message, detail))) or "sizes do not fit",
                condition=text(condition) if detail else None,
            )
        if isinstance(condition, Cond):
            state = self._scope.restate if verdict else self._scope.learn
            self.needs += state(condition, kind)

    def guard(self, condition: Truth) -> None:
        """State a condition under which a traced program took its path.

        It held at the example, so no proof is tried: only the variables' ranges are asked.
        """
        verdict = (
            self._scope.facts.ranges.decide(condition) if isinstance(condition, Cond) else condition
        )
        if verdict is False:
            message = f"a guard of the trace is broken: {text(condition)} cannot hold"
            raise GuardError(message, condition=text(condition))
        if verdict is None and isinstance(condition, Cond):
            self.needs += self._scope.learn(condition, "guard")

    def require_unless_empty(
        self, condition: Truth, shape: Sequence[Dim], message: Message = ""
    ) -> None:
        """As `require`, for what a tensor of this shape needs only if it has an element."""
        condition = as_condition(condition)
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
        if not isinstance(condition, Cond):
            condition = as_condition(condition)
        if not isinstance(condition, Cond):
            return condition
        verdict = self._scope.facts.prove(condition)
        if verdict is not None:
            return verdict
        return self.assuming and self._scope.assume(condition, kind)

    def same(self, dims: Iterable[Dim], what: str = "dims") -> Dim:
        """Require that all are equal, and give that size."""
        first, *others = dims
        for other in others:
            if other is not first and other != first:
                self.require(eq(first, other), partial(_disagreement, what, first, other))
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
        dtype = None
        for tensor in tensors:
            if dtype is None:
                dtype = tensor.dtype
            elif tensor.dtype is not dtype and tensor.dtype is not None and tensor.dtype != dtype:
                names = sorted((str(dtype), str(tensor.dtype)))
                raise ShapeError(f"dtypes must agree, but are {' and '.join(names)}")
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
        index = axis if type(axis) is int else operator.index(self.constant(axis))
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
        variable = self._scope.fresh(self.label, hint, role, low if isinstance(low, int) else None)
        if high is not None and self._scope.parent is None:
            self._scope.graph.note_ceiling(variable, high)
        for bound in (low is None or variable >= low, high is None or variable <= high):
            self.require(bound, f"{hint} is out of its bounds", "bound")
        return variable

    def fresh_flag(self, hint: str, role: Role = "data") -> Truth:
        """A condition that tensor contents decide."""
        return self._scope.fresh(self.label, hint, role, 0, boolean=True) >= 1

    def unknown_dims(self, count: int, reason: str = "") -> list[Dim]:
        """Sizes that cannot be inferred. The reason becomes a `Diagnostic`."""
        if reason and count:
            self.note("unknown", reason)
        return [self.fresh("unknown", role="unknown") for _ in range(count)]

    # Subgraphs

    def given(self, condition: Truth) -> Context:
        """The context of a branch: it knows the condition, and what it needs holds only then."""
        branch = Context(self._scope.branch(as_condition(condition)), self.label)
        branch.needs, branch.notes, branch.nested = self.needs, self.notes, self.nested
        branch.assuming = self.assuming
        return branch

    def scratch(self, condition: Truth = True) -> Trial:
        """A context that knows the condition, and keeps what it needs and notes to itself."""
        trial = Trial(self._scope.branch(as_condition(condition), detached=True), self.label)
        trial.nested, trial.assuming = self.nested, self.assuming
        return trial

    def run(self, steps: Iterable[Node], values: dict[str, Value]) -> list[InferenceResult]:
        """Infer a subgraph, adding its nodes' outputs to `values`. Gives each node's call."""
        calls: list[InferenceResult] = []
        made: dict[str, tuple[Node, InferenceResult]] = {}
        for node in steps:
            op, inputs, outputs, _ = node
            arguments = [values[name] if name else None for name in inputs]
            wiring = record(Wiring, (inputs, made.get))
            call = self._scope.call(op, arguments, node.title, self.label, wiring)
            for name, output in zip(outputs, call.outputs, strict=False):
                values[name], made[name] = output, (node, call)
            calls.append(call)
            self.needs += call.needs
            self.flops += call.flops
            if call.notes:
                self.notes += [(kind, f"in {op.name}: {note}") for kind, note in call.notes]
        self.nested += calls
        return calls


def _disagreement(what: str, a: Dim, b: Dim) -> str:
    return f"{what} must agree, but are {a} and {b}"


class Trial(Context):
    """The context of a branch or of a loop's body, whose rule decides what becomes of its findings.

    Only its assumptions reach the operation unasked.
    """

    __slots__ = ()

    @property
    def made(self) -> Set[Variable]:
        """The variables made in it, so far and from now on."""
        return self._scope.made

    def learned(self, *kinds: RequirementKind) -> list[Cond]:
        """What was required or assumed in it beyond what it knew: all, or that of these kinds."""
        return [fact for fact, kind in self._scope.learned.items() if not kinds or kind in kinds]

    def apply(self, op: Op, inputs: Sequence[Value], label: str) -> Sequence[Value]:
        """Infer an op as a part of this operation, under a label that tells it apart."""
        call = self._scope.call(op, inputs, label, self.label)
        self.needs += call.needs
        self.flops += call.flops
        self.notes += call.notes
        self.nested += call.nested
        self.runs += call.runs
        self.attrs.update(call.attrs)
        return call.outputs

    def allow_limits_on(self, counters: Iterable[Dim]) -> None:
        """Let rules assume limits on these variables of a loop. The caller must vouch for them."""
        self._scope.counters = frozenset(c for c in counters if isinstance(c, Expr))

    def forget_variables(self) -> None:
        """Unlist the variables made in it, which have no one value that an update could give."""
        self._scope.graph.forget(self._scope.made)

    def report_to(self, op: Context, taken: Truth, outright: Container[Truth] = ()) -> None:
        """Make its findings those of `op`, for where it is `taken`. Some hold `outright`."""
        for fact, kind in self._scope.learned.items():
            # None of these follows from what `op` knows, or the trial would not have learned it.
            for part in () if kind in ASSUMPTIONS else conjuncts(fact):
                needed = part if part in outright else implies(taken, part)
                if isinstance(needed, Cond):
                    op.needs += op._scope.learn(needed, kind)
        share = () if taken is True else (select(taken, 1, 0),)
        op.flops += [(*share, *factors) for factors in self.flops]
        op.notes += self.notes
        facts = self.learned()
        op.runs += [
            run._replace(condition=all_of([taken, run.condition]), facts=[*facts, *run.facts])
            for run in self.runs
        ]


class Tracking:
    """What the built-in rules that follow tensor elements share from one node to the next."""

    def __init__(self, op: Context) -> None:
        self._op, self._scope, self._env = op, op._scope, op._scope.graph

    @property
    def in_subgraph(self) -> bool:
        """Whether the rule runs inside a branch or a loop."""
        return self._scope.parent is not None

    def is_local(self, formula: Expr) -> bool:
        """Whether it has a variable of an enclosing branch or loop, which no request can give."""
        return self._scope.is_local(formula)

    @property
    def ceilings(self) -> Mapping[Dim, Dim]:
        """The upper bound of each data-dependent size that has one."""
        return self._env.ceilings

    @property
    def limits(self) -> list[Cond]:
        """The limits that have been assumed."""
        return [c for c, stated in self._env.requirements.items() if stated.kind == "limit"]

    @property
    def magnitudes(self) -> Mapping[Expr, int]:
        """The bound on the magnitude of each element that is taken not to overflow."""
        return self._env.magnitudes

    def note_magnitude(self, element: Expr, bound: int) -> None:
        """Have every update check that an element's magnitude is at most `bound`."""
        self._env.note_magnitude(element, bound)

    def check(self, condition: Cond) -> None:
        """Have every update check a constraint that the prover does not learn. Not in subgraphs."""
        self._op.needs.append(self._env.record(condition, "constraint"))

    def recall(self, key: Hashable, everywhere: bool = False) -> Dim | None:
        """What `remember` stored on this path, or with `everywhere` for the whole graph."""
        found = (self._env.scope if everywhere else self._scope).memo.get((key,))
        return None if found is None else found.outputs[0]

    def remember(self, key: Hashable, size: Dim, everywhere: bool = False) -> None:
        """Store a size for later nodes. Unlike `Context.cached`, it outlasts new facts."""
        (self._env.scope if everywhere else self._scope).memo[key,] = InferenceResult([size])

    def prevent_memo(self) -> None:
        """Run this rule again for the next node, even if its inputs have the same types."""
        self._env.prevent_recall()

    def take_number(self, hint: str, size: Dim) -> None:
        """Use up the next name `<hint>_<n>`. If `size` is a variable, that name becomes an alias."""
        numbered = self._env.unused_name(hint, numbered=True)
        if isinstance(size, Var):
            self._env.add_alias(numbered, size.name)
