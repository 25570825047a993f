"""Inference: ops, the nodes that apply them, and the `Context` in which a rule runs.

These refer to each other, since the rule for a branch or a loop infers the nodes of its body.
"""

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
from typing import NamedTuple, TypeAlias, TypeVar, cast, overload

from attrs import field, frozen

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    GuardError,
    Int,
    LimitError,
    Number,
    Role,
    ShapeError,
    Truth,
    Variable,
    all_of,
    conjuncts,
    eq,
    implies,
    negate,
    select,
    text,
)
from symshape.algebra.expressions.nodes import as_condition
from symshape.engine.ir.normalizing import normalize, normalize_tensor
from symshape.engine.ir.scope import (
    ASSUMPTIONS,
    AssumptionKind,
    RequirementKind,
    Scope,
)
from symshape.engine.ir.types import (
    ConditionalType,
    DType,
    Element,
    MalformedError,
    Outputs,
    TensorType,
    Unknown,
    Value,
    shape_text,
)
from symshape.engine.messages import joined_with_and
from symshape.pickling import stored_as, unpicklable

MAX_NESTED_NODES = 25_000  # some seconds of inference; those found in the memo do not count
# A note of any other kind means that the node may have requirements that were not found.
HARMLESS_NOTES = frozenset({"conflict", "note"})

# What is wrong if a condition fails. With a function, the formulas are printed only on failure.
Message: TypeAlias = str | Callable[[], str]
# The result for each `(op, *input types)`. New facts never make one wrong, so it is kept.
Memo: TypeAlias = "dict[tuple[Op | Value, ...], InferenceResult]"
T = TypeVar("T")

# `new_tuple(Node, fields)` makes a named tuple in half the time that its constructor takes.
new_tuple = tuple.__new__
_NO_ATTRS: Mapping[str, object] = {}


class Op:
    """An operator with its attributes fixed. It is immutable, and the memo compares by identity."""

    __slots__ = ()

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def attrs(self) -> Mapping[str, object]:
        raise NotImplementedError

    @property
    def dialect(self) -> str:
        """The kind of model that it was read from: "onnx", "aten", or "" for neither."""
        return ""

    @property
    def is_trusted(self) -> bool:
        """Whether it never gives a negative size. Otherwise its output sizes are checked."""
        return True

    @property
    def hides_work(self) -> bool:
        """Whether it needs no rule, as it returns nothing, and yet may compute anything."""
        return False

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        """The output, or a list of several."""
        raise NotImplementedError

    def fallback(self, op: Context, *inputs: Value) -> Outputs:
        """What is still known of the outputs after `infer` raised `Unknown`."""
        raise NotImplementedError


@stored_as("step")
class Node(NamedTuple):
    """An op, and the names of the values that it reads and writes. "" names an absent value.

    A tuple, since `Graph.extend` unpacks one for each node of a model.
    """

    op: Op
    inputs: Sequence[str]
    outputs: Sequence[str]
    label: str = ""

    @property
    def title(self) -> str:
        """What messages call it: its label, or else its first output."""
        return self.label or next(iter(self.outputs), "")


class InferenceResult(NamedTuple):
    """What applying an op gave. All nodes that apply it to the same types share one."""

    outputs: Sequence[Value]
    needs: Sequence[Cond] = ()  # keys of the graph's `requirements`
    flops: Sequence[tuple[Dim, ...]] = ()  # products to add up
    notes: Sequence[tuple[str, str]] = ()  # (kind, message), see `Diagnostic`
    attrs: Mapping[str, object] = {}  # what the rule adds to `Operation.attrs`
    nested: Sequence[InferenceResult] = ()  # of all nodes in its subgraphs, trials included
    runs: Sequence[BodyRun] = ()  # the subgraphs that run when it does
    inputs: Sequence[Value] = ()  # the types that it was applied to
    returned: Outputs = None  # what the rule returned, unless that is a plain `TensorType`


@stored_as("subgraph")
@frozen(eq=False)
class Subgraph:
    """The body of a branch, a loop or a function. Its nodes are in an order in which they can run.

    `captured` names the outer values that it reads. If there are none, calling it infers its
    outputs.
    """

    inputs: dict[str, int | None]  # each with its declared rank
    constants: dict[str, TensorType]
    nodes: list[Node]
    outputs: list[str]
    captured: list[str] = field(factory=list)
    size: int = 0  # the number of nodes, with all functions expanded
    depth: int = 1

    def run(
        self, op: Context, arguments: Sequence[Value], outer: Mapping[str, Value]
    ) -> list[Value]:
        if len(arguments) != len(self.inputs):
            raise MalformedError(f"the body takes {len(self.inputs)} inputs, not {len(arguments)}")
        values = {**outer, **self.constants, **dict(zip(self.inputs, arguments, strict=True))}
        op.runs.append(BodyRun(self, values, op.run(self.nodes, values)))
        return [values[name] if name else None for name in self.outputs]

    def __call__(self, op: Context, *arguments: Value) -> list[Value]:
        return self.run(op, arguments, {})


class BodyRun(NamedTuple):
    """A subgraph as one node inferred it. Its formulas hold only where `condition` does.

    One run may stand for all trips of a loop. Its formulas then have variables that differ from
    trip to trip: `definitions` gives those that have a formula in the trip's index.
    """

    body: Subgraph
    values: Mapping[str, Value]
    results: Sequence[InferenceResult]  # one for each of the body's nodes
    condition: Truth = True
    facts: Sequence[Truth] = ()  # what else holds inside, such as the bounds of its variables
    definitions: Mapping[Int, Dim] = {}


class Wiring(NamedTuple):
    """A node's place in its graph: the names of its inputs, and a lookup of their producers."""

    inputs: Sequence[str]
    made_by: Callable[[str], tuple[Node, InferenceResult] | None]
    body: Hashable = None  # identifies the run of a subgraph whose names these are, if any


@unpicklable
class Context:
    """Lets a rule ask what is known, state what it needs, and make new variables."""

    __slots__ = (
        "_memo", "_scope", "assuming", "attrs", "flops", "inputs", "label", "needs", "nested",
        "notes", "runs", "wiring",
    )  # fmt: skip

    def __init__(
        self,
        scope: Scope,
        label: str,
        inputs: Sequence[Value] = (),
        wiring: Wiring | None = None,
        memo: Memo | None = None,
    ) -> None:
        self._scope, self.label, self.inputs, self.wiring = scope, label, inputs, wiring
        self._memo = {} if memo is None else memo
        self.assuming = bool(scope.env.assuming)
        # These collect the fields of the rule's `InferenceResult`.
        self.attrs: dict[str, object] = {}
        self.needs: list[Cond] = []
        self.nested: list[InferenceResult] = []
        self.runs: list[BodyRun] = []
        self.flops: list[tuple[Dim, ...]] = []
        self.notes: list[tuple[str, str]] = []

    # Queries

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
        """A formula's shortest form under the facts. A rule need not simplify its outputs."""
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
        """Continue, but run the rule again at an update that gives these formulas a value."""
        self._scope.env.await_values(values)

    def values(self, tensor: TensorType) -> Sequence[Element] | None:
        """A tensor's elements, if known. If not, the rule runs again once they are given."""
        if tensor.values is None:
            self._scope.env.want_contents()
        return tensor.values

    def ints(self, tensor: TensorType) -> Sequence[Dim]:
        """The elements of a small tensor that the rule cannot do without."""
        if tensor.values is not None:
            return cast("Sequence[Dim]", tensor.values)
        self.values(tensor)
        self.constants(tensor.shape)
        raise Unknown(f"needs the elements of a tensor of shape {shape_text(tensor.dims)}")

    # Requirements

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

        It held for the example sizes, so it is only checked against the ranges of the variables.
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
        """As `require`, but the condition need not hold if a tensor of this shape is empty."""
        condition = as_condition(condition)
        filled = all_of(size >= 1 for size in shape)
        # If the operator runs only on an empty tensor, that case must not be assumed away.
        needs_empty = self._may_assume("case") and self.holds(implies(filled, negate(condition)))
        if needs_empty or not all(map(self.assume, conjuncts(filled))):
            condition = implies(filled, condition)
        self.require(condition, message)

    def assume(self, condition: Truth, kind: AssumptionKind = "case") -> bool:
        """Try to assume a condition that rare legal sizes break, so that formulas stay short.

        A "case" leaves out a size such as zero. A "limit" says that a size fits a dtype.
        If this returns False, the rule must cover that case itself.
        """
        if not isinstance(condition, Cond):
            condition = as_condition(condition)
        if not isinstance(condition, Cond):
            return condition
        if not self._may_assume(kind):
            return self._scope.facts.holds(condition)
        verdict = self._scope.facts.prove(condition)
        return self._scope.assume(condition, kind) if verdict is None else verdict

    def _may_assume(self, kind: AssumptionKind) -> bool:
        return self.assuming and kind in self._scope.env.assuming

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
            self._scope.env.note_ceiling(variable, high)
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
        """A context that knows the condition, and does not pass on its requirements or notes."""
        trial = Trial(self._scope.branch(as_condition(condition), detached=True), self.label)
        trial.nested, trial.assuming = self.nested, self.assuming
        return trial

    def run(self, steps: Iterable[Node], values: dict[str, Value]) -> list[InferenceResult]:
        """Infer the nodes of a subgraph, add their outputs to `values`, and give their results."""
        results: list[InferenceResult] = []
        made: dict[str, tuple[Node, InferenceResult]] = {}
        for node in steps:
            op, inputs, outputs, _ = node
            arguments = [values[name] if name else None for name in inputs]
            wiring = new_tuple(Wiring, (inputs, made.get, made.get))
            result = self._infer(op, arguments, node.title, wiring)
            for name, output in zip(outputs, result.outputs, strict=False):
                values[name], made[name] = output, (node, result)
            results.append(result)
            if result.notes:
                self.notes += [(kind, f"in {op.name}: {note}") for kind, note in result.notes]
        self.nested += results
        return results

    def _infer(
        self, op: Op, inputs: Sequence[Value], label: str, wiring: Wiring | None = None
    ) -> InferenceResult:
        """Infer an op as a part of this one, which takes on its requirements and its FLOPs."""
        result = self._memo.get((op, *inputs)) or infer(
            self._scope, self._memo, op, inputs, label, self.label, wiring
        )
        self.needs += result.needs
        self.flops += result.flops
        return result


class Trial(Context):
    """The context of a branch or of a loop's body.

    Its assumptions always reach the operation. The rest does only through `report_to`.
    """

    __slots__ = ()

    @property
    def made(self) -> Set[Variable]:
        """The variables made in it. The set grows as more are made."""
        return self._scope.made

    def learned(self, *kinds: RequirementKind) -> list[Cond]:
        """The new facts that were required or assumed in it: all, or those of these kinds."""
        return [fact for fact, kind in self._scope.learned.items() if not kinds or kind in kinds]

    def apply(self, op: Op, inputs: Sequence[Value], label: str) -> Sequence[Value]:
        """Infer an op as a part of this operation. `label` distinguishes it from other parts."""
        result = self._infer(op, inputs, label)
        self.notes += result.notes
        self.nested += result.nested
        self.runs += result.runs
        self.attrs.update(result.attrs)
        return result.outputs

    def allow_limits_on(self, counters: Iterable[Dim]) -> None:
        """Let rules assume limits on these variables of a loop. The caller must check them."""
        self._scope.counters = frozenset(c for c in counters if isinstance(c, Expr))

    def forget_variables(self) -> None:
        """Remove the variables made in it from the graph, as they differ from trip to trip."""
        self._scope.env.forget(self._scope.made)

    def report_to(self, op: Context, taken: Truth, outright: Container[Truth] = ()) -> None:
        """Pass its results to `op`. Its facts are required only if `taken`, except `outright`."""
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


def infer(
    scope: Scope,
    memo: Memo,
    op: Op,
    inputs: Sequence[Value],
    label: str,
    within: str = "",
    wiring: Wiring | None = None,
) -> InferenceResult:
    """Run an op's rule, normalize its outputs, and store the result in the memo.

    `within` is the label of the enclosing node, if this one is in a subgraph.
    """
    env, path = scope.env, f"{within}/{label}" if within else label
    context, barrier = Context(scope, path, inputs, wiring, memo), env.memo_barrier
    outputs: list[Value]
    try:
        try:
            if within:
                env.nested_count += 1
                if env.nested_count > MAX_NESTED_NODES:
                    raise LimitError(f"over {MAX_NESTED_NODES:,} nested nodes need inferring")
            split = _first_conditional(inputs) if env.conditionals else None
            returned = split.follow(context, op, inputs) if split else op.infer(context, *inputs)
            if type(returned) is TensorType:
                outputs, returned = [normalize_tensor(scope, path, returned, "data")], None
            elif isinstance(returned, TensorType):
                outputs = [normalize(scope, path, returned)]
            else:
                outputs = [normalize(scope, path, output) for output in each_output(returned)]
        except (Unknown, LimitError) as reason:
            if reason.args:
                context.note("limit" if isinstance(reason, LimitError) else "unknown", str(reason))
            known, returned = op.fallback(context, *inputs), None
            outputs = [normalize(scope, path, output) for output in each_output(known)]
        if not op.is_trusted:
            _require_sizes(context, outputs)
    except ShapeError as error:
        error.args = (f"{error}\n  in {describe(op, label, inputs)}",)
        raise
    # Results are kept, and each empty list in them would slow the garbage collector.
    result = new_tuple(InferenceResult, (
        outputs, context.needs or (), context.flops or (),
        context.notes or (), context.attrs or _NO_ATTRS,
        context.nested or (), context.runs or (), inputs, returned,
    ))  # fmt: skip
    if env.memo_barrier == barrier:  # It made no variable, which would stand for one tensor's data.
        key = (op, *inputs)
        memo[key] = result
        if scope.parent is None:  # The memo of a branch is dropped with the branch.
            env.trail.record(memo.pop, key, None)
    return result


def each_output(returned: Outputs) -> list[Value]:
    """What a rule returned, as a list with one value for each output."""
    return returned if isinstance(returned, list) else [cast("Value", returned)]


def _first_conditional(inputs: Sequence[Value]) -> ConditionalType | None:
    return next((value for value in inputs if isinstance(value, ConditionalType)), None)


def _require_sizes(op: Context, outputs: Sequence[Value]) -> None:
    for output in outputs:
        for size in (output.dims or ()) if isinstance(output, TensorType) else ():
            op.require(size >= 0, "a size cannot be negative")


def _disagreement(what: str, a: Dim, b: Dim) -> str:
    return f"{what} must agree, but are {a} and {b}"


def describe(op: Op, label: str, inputs: Sequence[Value]) -> str:
    """For errors: Concat 'join', whose inputs are [n, 3] and [n, 4]."""
    tensors = [value for value in inputs if isinstance(value, TensorType)]
    shapes = [shape_text(tensor.dims) for tensor in tensors[:6]] + ["more"] * (len(tensors) > 6)
    title = f"{op.name} {label!r}" if label else op.name
    if len(shapes) < 2:
        return f"{title}, whose input is {shapes[0]}" if shapes else title
    return f"{title}, whose inputs are {joined_with_and(shapes)}"
