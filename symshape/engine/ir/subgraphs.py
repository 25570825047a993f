"""What the ops of all front ends share: subgraphs, declared fallbacks and rules' signatures."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

from attrs import field, frozen

from symshape.algebra import Dim, ShapeError, Var, substitute
from symshape.engine.ir.context import Context
from symshape.engine.ir.nodes import BodyRun, Node, Op
from symshape.engine.ir.rule_op import Slot, part_of
from symshape.engine.ir.types import DType, TensorType, Value, map_formulas, shape_text
from symshape.pickling import stored_as


class MalformedError(ShapeError):
    """An operation that is wrong whatever the sizes, and so also in a branch that is not taken."""


@stored_as("subgraph")
@frozen(eq=False)
class Subgraph:
    """The body of a branch, a loop or a function. Its nodes are in an order in which they can run.

    `captured` names the values around it that it reads. Call one that captures none to infer its
    outputs.
    """

    inputs: dict[str, int | None]  # each with its declared rank
    constants: dict[str, TensorType]
    nodes: list[Node]
    outputs: list[str]
    captured: list[str] = field(factory=list)
    size: int = 0  # its nodes, with all functions expanded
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


@frozen(eq=False)
class Closure:
    """A subgraph with the values that it captures: call it to infer its outputs."""

    body: Subgraph
    outer: Mapping[str, Value]

    def __call__(self, op: Context, *arguments: Value) -> list[Value]:
        return self.body.run(op, arguments, self.outer)


@stored_as("declared type")
@frozen
class DeclaredType:
    """A tensor's type as a model declares it. None stands for a size or a rank that it omits."""

    dims: tuple[Dim | None, ...] | None
    dtype: DType | None

    def __str__(self) -> str:
        return f"{'?' if self.dtype is None else self.dtype}{shape_text(self.dims)}"


@stored_as("declared kernel")
@frozen(eq=False)
class DeclaredOp(Op):
    """An operator whose declared outputs stand in where its own op cannot infer them.

    A *hole* is a variable in the declaration for a size that the data decide. It is the size of an
    input where its `Slot` says so, and otherwise a new variable. With a `note`, the declaration
    stands in without asking the op, and the note is the one diagnostic.
    """

    plain: Op
    declared: tuple[DeclaredType | Value, ...]
    holes: Mapping[Var, Slot | None] = field(factory=dict)
    note: str = ""

    is_trusted = False

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def attrs(self) -> Mapping[str, object]:
        return self.plain.attrs

    def infer(self, op: Context, *inputs: Value) -> Value:
        if not self.note:
            return self.plain.infer(op, *inputs)
        op.note("declared", self.note)
        sizes = {dim for v in self.declared if isinstance(v, TensorType) for dim in v.dims or ()}
        filled = {
            hole: part_of(inputs[slot.index], slot.path)
            if slot
            else op.fresh("size", 0 if hole in sizes else None)
            for hole, slot in self.holes.items()
        }
        return [map_formulas(v, lambda part: substitute(part, filled)) for v in self.declared]

    def fallback(self, op: Context, *inputs: Value) -> Value:
        known = self.plain.fallback(op, *inputs)
        if self.note:
            return known
        inferred = known if isinstance(known, list) else [known] * len(self.declared)
        return [_standing_in(op, *pair) for pair in zip(self.declared, inferred, strict=False)]


def _standing_in(op: Context, declared: DeclaredType | Value, known: Value) -> Value:
    if not isinstance(declared, DeclaredType):
        return declared
    dtype = getattr(known, "dtype", None)
    dtype = declared.dtype if dtype is None else dtype
    if declared.dims is None:
        return TensorType(None, dtype)
    op.note("declared", f"the model's annotation {declared} stands in")
    return TensorType([op.unknown_dims(1)[0] if n is None else n for n in declared.dims], dtype)


@frozen
class Signature:
    """The parameters of a rule's function, without the leading `op`."""

    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    takes_any_count: bool
    takes_any_keyword: bool
    annotations: Mapping[str, object]

    @property
    def names(self) -> tuple[str, ...]:
        return self.positional + self.keyword_only


@lru_cache(maxsize=1024)  # above the number of rules that one model uses
def signature_of(function: Callable[..., object]) -> Signature:
    code = getattr(function, "__code__", None)
    if code is None or hasattr(function, "__wrapped__"):
        spec = inspect.getfullargspec(inspect.unwrap(function))
        names = tuple(spec.args[1:]), tuple(spec.kwonlyargs)
        return Signature(*names, bool(spec.varargs), bool(spec.varkw), spec.annotations)
    # The same, many times faster: a first build reads dozens of signatures.
    count = code.co_argcount
    return Signature(
        code.co_varnames[1:count],
        code.co_varnames[count : count + code.co_kwonlyargcount],
        bool(code.co_flags & inspect.CO_VARARGS),
        bool(code.co_flags & inspect.CO_VARKEYWORDS),
        function.__annotations__,
    )
