"""The records that a graph is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, TypeAlias

from symshape.algebra import Cond, Dim, Facts, Truth
from symshape.engine.ir.types import Outputs, TensorType, Value, shape_text
from symshape.pickling import stored_as

if TYPE_CHECKING:
    from symshape.engine.ir.context import Context
    from symshape.engine.ir.subgraphs import Subgraph

# `record(Step, fields)` makes a named tuple in half the time that its constructor takes.
record = tuple.__new__


class Op:
    """An operator with its attributes fixed. It never changes: the memo goes by its identity."""

    __slots__ = ()

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def attrs(self) -> Mapping[str, object]:
        raise NotImplementedError

    @property
    def is_trusted(self) -> bool:
        """Whether it is known to give no negative size. The sizes of any other are checked."""
        return True

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        """The output, or a list of several."""
        raise NotImplementedError

    def fallback(self, op: Context, *inputs: Value) -> Outputs:
        """What can still be said after `infer` raised `Unknown`."""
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


# declared: a fact that the user stated.
# constraint: what an operator needs in order to run.
# bound: the range of a data-dependent size.
# guard: a condition under which a traced program took the path that was recorded.
# case: a legal extreme that the formulas leave out, such as a size of zero. No proof rests on it.
# limit: a size is small enough for float32, int32 or int64. Proofs may rest on it.
RequirementKind: TypeAlias = Literal["declared", "constraint", "bound", "guard", "case", "limit"]
AssumptionKind: TypeAlias = Literal["case", "limit"]
ASSUMPTIONS: tuple[AssumptionKind, ...] = ("case", "limit")


class Requirement(NamedTuple):
    """A condition to check at run time, and the index of the node that first stated it."""

    condition: Cond
    kind: RequirementKind
    node: int


class InferenceResult(NamedTuple):
    """What applying an op gave, shared by all nodes that apply it to the same types."""

    outputs: Sequence[Value]
    needs: Sequence[Requirement] = ()
    flops: Sequence[tuple[Dim, ...]] = ()  # products to add up
    notes: Sequence[tuple[str, str]] = ()  # (kind, message), see `Diagnostic`
    attrs: Mapping[str, object] = {}  # what the rule worked out, beside the op's own
    nested: Sequence[
        InferenceResult
    ] = ()  # all calls that it made in subgraphs, those of trials included
    runs: Sequence[BodyRun] = ()  # the subgraphs that run when it does
    inputs: Sequence[object] = ()  # the types that it was applied to
    returned: object = None  # the rule's result as it gave it, unless that is a plain `TensorType`


class BodyRun(NamedTuple):
    """A subgraph as one call inferred it. Its formulas hold only where `condition` does.

    One run may stand for all trips of a loop. Its formulas then have variables that differ from
    trip to trip: `definitions` gives those that have a formula in the trip's index.
    """

    body: Subgraph
    values: Mapping[str, Value]
    calls: Sequence[InferenceResult]  # one for each of the body's nodes
    condition: Truth = True
    facts: Sequence[Truth] = ()  # what else holds inside, such as the bounds of its variables
    definitions: Mapping[Dim, Dim] = {}


class Wiring(NamedTuple):
    """Where a node stands: the names of its inputs, and a way to find what made a name there."""

    inputs: Sequence[str]
    made_by: Callable[[str], tuple[Node, InferenceResult] | None]


class ConditionalType(TensorType):
    """A tensor that is `then` where `condition` holds, and `otherwise` elsewhere.

    As a `TensorType` it is what the two share, which may be no rank. An operation that reads it
    is inferred once for each side, so nothing is lost if the sides agree again later.
    """

    __slots__ = ("condition", "otherwise", "then")

    def __init__(
        self, shared: TensorType, condition: Cond, then: TensorType, otherwise: TensorType
    ) -> None:
        super().__init__(shared.dims, shared.dtype, shared.values, shared.ranges, shared.open_rank)
        self.condition, self.then, self.otherwise = condition, then, otherwise

    def follow(self, context: Context, op: Op, inputs: Sequence[Value]) -> Outputs:
        """The outputs of an op among whose inputs this is."""
        raise NotImplementedError

    def under(self, facts: Facts) -> TensorType:
        """The side that these facts leave, or else itself."""
        verdict = facts.prove(self.condition)
        if verdict is None:
            return self
        side = self.then if verdict else self.otherwise
        return side.under(facts) if isinstance(side, ConditionalType) else side


def is_on_dims(condition: Truth) -> bool:
    """Whether a request's sizes decide it, without any tensor's contents."""
    return not isinstance(condition, Cond) or all(v.role == "dim" for v in condition.variables)


def is_on_inputs(condition: Truth) -> bool:
    """Whether a request decides it: its sizes, its flags and its scalar inputs."""
    if not isinstance(condition, Cond):
        return True
    return all(variable.role in ("dim", "value") for variable in condition.variables)


def describe(op: Op, label: str, inputs: Sequence[Value]) -> str:
    """For errors: Concat 'join', whose inputs are [n, 3] and [n, 4]."""
    tensors = [value for value in inputs if isinstance(value, TensorType)]
    shapes = [shape_text(tensor.dims) for tensor in tensors[:6]] + ["more"] * (len(tensors) > 6)
    title = f"{op.name} {label!r}" if label else op.name
    if len(shapes) < 2:
        return f"{title}, whose input is {shapes[0]}" if shapes else title
    return f"{title}, whose inputs are {', '.join(shapes[:-1])} and {shapes[-1]}"
