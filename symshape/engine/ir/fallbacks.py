"""Ops that stand in for a missing rule, with declared or with recorded outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import cast

from attrs import field, frozen

from symshape.algebra import Cond, Dim, Scalar, Var, substitute
from symshape.engine.ir.context import Context, Op, each_output
from symshape.engine.ir.rule_op import Slot
from symshape.engine.ir.scope import RequirementKind
from symshape.engine.ir.types import (
    DType,
    Outputs,
    TensorType,
    Unknown,
    Value,
    dtype_text,
    map_formulas,
    part_of,
    shape_text,
)
from symshape.pickling import stored_as


@stored_as("missing kernel")
@frozen(eq=False)
class MissingOp(Op):
    """An operator for which there is no rule."""

    operator: str
    attributes: Mapping[str, object]

    @property
    def name(self) -> str:
        return self.operator

    @property
    def attrs(self) -> Mapping[str, object]:
        return self.attributes

    def infer(self, op: Context, *inputs: Value) -> Value:
        op.note("no rule", f"no rule for {self.operator}")
        raise Unknown

    def fallback(self, op: Context, *inputs: Value) -> Value:
        return TensorType(None, None)


@stored_as("declared type")
@frozen
class DeclaredType:
    """A tensor's type as a model declares it. None stands for a size or a rank that it omits."""

    dims: tuple[Dim | None, ...] | None
    dtype: DType | None

    def __str__(self) -> str:
        return f"{dtype_text(self.dtype)}{shape_text(self.dims)}"


class WrappingOp(Op):
    """Adds stand-in outputs to the op `plain`, and has its name, attributes and dialect."""

    __slots__ = ()
    plain: Op

    @property
    def name(self) -> str:
        return self.plain.name

    @property
    def attrs(self) -> Mapping[str, object]:
        return self.plain.attrs

    @property
    def dialect(self) -> str:
        return self.plain.dialect


@stored_as("declared kernel")
@frozen(eq=False)
class DeclaredOp(WrappingOp):
    """An operator whose declared outputs stand in where its own op cannot infer them.

    A *hole* is a variable of the declaration that stands for a data-dependent size. It is filled
    with the size of an input if it has a `Slot`, and otherwise with a new variable. With a `note`,
    the declaration is used without running the op, and the note is the only diagnostic.
    """

    plain: Op
    declared: tuple[DeclaredType | Value, ...]
    holes: Mapping[Var, Slot | None] = field(factory=dict)
    note: str = ""

    is_trusted = False

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        if not self.note:
            return self.plain.infer(op, *inputs)
        op.note("declared", self.note)
        sizes = {dim for v in self.declared if isinstance(v, TensorType) for dim in v.dims or ()}
        filled = {
            hole: cast("Scalar", part_of(inputs[slot.index], slot.path))
            if slot
            else op.fresh("size", 0 if hole in sizes else None)
            for hole, slot in self.holes.items()
        }
        declared = cast("Sequence[Value]", self.declared)
        return [map_formulas(value, lambda part: substitute(part, filled)) for value in declared]

    def fallback(self, op: Context, *inputs: Value) -> Outputs:
        known = self.plain.fallback(op, *inputs)
        if self.note:
            return known
        inferred = known if isinstance(known, list) else each_output(known) * len(self.declared)
        return [
            _declared_or_known(op, *pair) for pair in zip(self.declared, inferred, strict=False)
        ]


def _declared_or_known(op: Context, declared: DeclaredType | Value, known: Value) -> Value:
    if not isinstance(declared, DeclaredType):
        return declared
    dtype = getattr(known, "dtype", None)
    dtype = declared.dtype if dtype is None else dtype
    if declared.dims is None:
        return TensorType(None, dtype)
    op.note("declared", f"the model's annotation {declared} stands in")
    return TensorType([op.unknown_dims(1)[0] if n is None else n for n in declared.dims], dtype)


@stored_as("remembered kernel")
@frozen(eq=False)
class RememberedOp(WrappingOp):
    """An op whose rule is missing. For the recorded inputs it gives the recorded outputs."""

    plain: Op
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    conditions: tuple[tuple[Cond, RequirementKind], ...]

    def infer(self, op: Context, *inputs: Value) -> Outputs:
        is_same = [_parts(op, x) for x in inputs] == [_parts(op, x) for x in self.inputs]
        assumed = ((c, kind) for c, kind in self.conditions if kind == "case" or kind == "limit")
        if not is_same or not all(op.assume(condition, kind) for condition, kind in assumed):
            return self.plain.infer(op, *inputs)
        for condition, kind in self.conditions:
            op.require(condition, kind=kind)
        return list(self.outputs)

    def fallback(self, op: Context, *inputs: Value) -> Outputs:
        return self.plain.fallback(op, *inputs)


def _parts(op: Context, value: Value) -> object:
    short = map_formulas(value, op.simplify)
    return (short.dims, str(short.dtype), short.values) if isinstance(short, TensorType) else short


def rule_of(op: Op) -> object:
    """The rule of an op of any dialect, or None."""
    return getattr(getattr(op, "operator", op), "rule", None)
