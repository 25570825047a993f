"""Runs a node's region rule, and checks and completes its answer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from symshape.algebra import Dim, Expr, Facts, LimitError, ShapeError, Variable, eq, variables_of
from symshape.engine.ir import (
    ConditionalType,
    Dims,
    InferenceResult,
    Node,
    Op,
    Opaque,
    TensorType,
    Unknown,
    Value,
)
from symshape.engine.ir.normalizing import is_long
from symshape.engine.ir.rule_op import leaves_of
from symshape.engine.ir.types import dims_in, variables_in
from symshape.ops.regions.reads import Access, AxisRead, Intermediate, Read, RegionContext, Span
from symshape.ops.regions.registry import dialect_of, find_rule


class OperandRead(NamedTuple):
    """How an output reads one value. Without `axes`, it reads all of it.

    The `source` is a position among the node's inputs, or a tensor inside a fused operator. An
    axis is an `int` only if its size equals that of the output's axis. A value that `is_size`
    matters only through the output's shape and the spans.
    """

    source: int | Pattern
    shape: Dims | None
    axes: tuple[AxisRead, ...] | None = None
    is_size: bool = False
    is_in_place: bool = False  # It has the output's shape, and is read at the same positions.


class Pattern(NamedTuple):
    """An `Access` that lists every value that is read. Nodes that are alike share their patterns.

    `numbers` are the symbolic arguments that enter into the output's elements, such as a scale.
    """

    shape: Dims | None
    operands: tuple[OperandRead, ...]
    access: Access = Access()
    numbers: tuple[Expr, ...] = ()
    has_rule: bool = True


class _NumberedInput(TensorType):
    """Graphs share equal types, so each input gets a copy that tells which one it is."""

    __slots__ = ("position",)
    position: int


class Patterns:
    """Makes the patterns of nodes under one graph's facts."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._context = facts, RegionContext(facts)
        self._shapes: dict[Dims | None, Dims | None] = {}

    def shape_of(self, value: Value) -> Dims | None:
        """A tensor's dims under all that the graph has learned. None for any other value."""
        dims = dims_in(value)
        if dims not in self._shapes:
            self._shapes[dims] = dims and tuple(map(self._facts.simplify, dims))
        return self._shapes[dims]

    def of(self, node: Node, op: Op, result: InferenceResult) -> list[Pattern]:
        """A pattern for each output."""
        dialect = dialect_of(op)
        is_stale = dialect.is_stale(op)
        inputs = [self._numbered(value, i, is_stale) for i, value in enumerate(result.inputs)]
        outputs = [self._numbered(value, -1, False) for value in result.outputs]
        formulas = _formulas_in(dialect.scalars(op, result.inputs))
        accesses = self._accesses(op, inputs, outputs)
        # An argument such as `x.shape[0]` is among the formulas, and reads no element of `x`.
        for position in dialect.measured(op):
            inputs[position] = None if dims_in(inputs[position]) is not None else inputs[position]
        patterns = []
        for index, output in enumerate(outputs):
            shape = dims_in(output)
            if index < len(accesses) and (shape is not None or not accesses[index].reads):
                patterns.append(self._complete(node, accesses[index], shape, inputs, formulas))
            else:
                access = Access(is_random=not accesses and self._may_be_random(node, op, result))
                unknown = self._complete(node, access, shape, inputs, formulas)
                patterns.append(unknown._replace(has_rule=False))
        return patterns

    def _numbered(self, value: Value, position: int, is_stale: bool) -> Value:
        """A copy of a tensor that knows its position. If `is_stale`, its elements are dropped."""
        if not isinstance(value, TensorType):
            return value
        shape = None if isinstance(value, ConditionalType) else self.shape_of(value)
        copy = _NumberedInput(shape, value.dtype)
        copy.position = position
        if not is_stale:
            copy.values, copy.ranges = value.values, value.ranges
        return copy

    def _accesses(self, op: Op, inputs: Sequence[Value], outputs: Sequence[Value]) -> list[Access]:
        """What the rule says about the first outputs. It is empty if there is no answer."""
        rule, context = find_rule(op), self._context
        if rule is None:
            return []
        context.operator, context.inputs, context.outputs = op, inputs, outputs
        try:
            answer = dialect_of(op).arguments(op, inputs).passed_to(rule, context)
        except (Unknown, LimitError):
            return []
        if isinstance(answer, Access):
            return [answer] * len(outputs)
        if isinstance(answer, Sequence) and not isinstance(answer, Read):
            accesses = [item for item in answer if isinstance(item, Access)]
            reads = [item for item in answer if isinstance(item, Read)]
            if len(accesses) == len(answer):
                return accesses
            if len(reads) == len(answer):
                return [Access(reads)] * len(outputs)
        raise TypeError(f"the region rule of {op.name} returned {answer!r}, not a list of Reads")

    def _may_be_random(self, node: Node, op: Op, result: InferenceResult) -> bool:
        """Whether an op without a region rule, or a node in its subgraphs, may draw numbers."""
        if not dialect_of(op).is_known(op):
            return True
        return any(
            pattern.access.is_random
            for run in result.runs
            for inner, inferred in zip(run.body.nodes, run.results, strict=True)
            for pattern in self.of(inner, plain(inner.op), inferred)
        )

    def _complete(
        self,
        node: Node,
        access: Access,
        shape: Dims | None,
        inputs: Sequence[Value],
        formulas: tuple[Expr, ...],
    ) -> Pattern:
        named = {x.position for x in access.unread if type(x) is _NumberedInput}
        pattern = self._pattern(node, access, shape, named)
        others = [
            OperandRead(position, dims_in(value), None, access.takes_sizes)
            for position, value in enumerate(inputs)
            if value is not None and position not in named
        ]
        numbers = pattern.numbers if access.takes_sizes else formulas
        return Pattern(shape, (*pattern.operands, *others), access, numbers)

    def _pattern(self, node: Node, access: Access, shape: Dims | None, named: set[int]) -> Pattern:
        """The pattern of the reads that an access names. Their positions are added to `named`."""
        operands, numbers = [], list[Expr]()
        for tensor, axes in access.reads:
            source: int | Pattern
            if type(tensor) is _NumberedInput:
                named.add(source := tensor.position)
                dims = tensor.dims
            elif type(tensor) is Intermediate:
                dims = self.shape_of(tensor)
                source = self._pattern(node, tensor.access, dims, named)
            else:  # a constant or a formula among the arguments
                numbers += _formulas_in(tensor)
                if not isinstance(tensor, TensorType):
                    continue
                source = Pattern(dims := tensor.dims, ())
            if axes is None or dims is None or shape is None:
                operands.append(OperandRead(source, dims))
            elif len(axes) == len(dims):
                entries = [self._entry(node, *pair, shape) for pair in zip(axes, dims, strict=True)]
                is_in_place = entries == [*range(len(shape))]
                operands.append(OperandRead(source, dims, tuple(entries), False, is_in_place))
            else:
                raise _bad_rule(node, f"gives {len(axes)} axes for an input of rank {len(dims)}")
        return Pattern(shape, tuple(operands), access, tuple(numbers))

    def _entry(self, node: Node, entry: AxisRead, size: Dim, shape: Dims) -> AxisRead:
        """Check one axis of a read, and make its broadcasting explicit."""
        axis = entry.axis if isinstance(entry, Span) else entry
        if axis is None:
            return entry
        if not isinstance(axis, int) or not 0 <= axis < len(shape):
            raise _bad_rule(node, f"names axis {axis!r} of an output of rank {len(shape)}")
        if isinstance(entry, Span):
            return entry
        wanted = shape[axis]
        if size is wanted or size == wanted:
            return axis
        if size == 1:
            return None
        is_equal = not is_long(wanted) and self._facts.holds(eq(size, wanted))
        return axis if is_equal else Span(axis, edge="edge")


def plain(op: Op) -> Op:
    """The op itself, without the declared or remembered outputs that a front end put around it."""
    inner: Op | None = getattr(op, "plain", None)
    return op if inner is None else plain(inner)


def _bad_rule(node: Node, fault: str) -> ShapeError:
    return ShapeError(f"the region rule of {node.op.name} {node.title!r} {fault}")


def _formulas_in(arguments: object) -> tuple[Expr, ...]:
    found: list[Expr] = []
    for leaf in leaves_of(arguments):
        elements = leaf.values or () if isinstance(leaf, TensorType) else [leaf]
        found += [element for element in elements if isinstance(element, Expr)]
    return tuple(found)


def data_variables(op: Op, result: InferenceResult) -> set[Variable]:
    """The data-dependent variables in a node's sizes, ranges of indices and scalar arguments.

    Through these, the node depends on tensors that are not among its inputs.
    """
    found = {
        v for f in _formulas_in(dialect_of(op).scalars(op, result.inputs)) for v in f.variables
    }
    for value in (*result.inputs, *result.outputs):
        if isinstance(value, TensorType):
            ends = [end for extremes in value.ranges or () for end in extremes[:2]]
            found.update(*map(variables_of, (*(value.dims or ()), *ends)))
    return {variable for variable in found if variable.role != "dim"}


def takes_opaque(op: Op, result: InferenceResult) -> bool:
    """Whether one of its arguments is a number that has no formula."""
    return any(
        isinstance(leaf, Opaque) for leaf in leaves_of(dialect_of(op).scalars(op, result.inputs))
    )


def follows_from_sizes(value: Value) -> bool:
    """Whether the input dims alone decide a value, as they do the result of Shape."""
    if isinstance(value, TensorType):
        if value.values is None:
            return False
    elif isinstance(value, tuple):
        return all(map(follows_from_sizes, value))
    elif not isinstance(value, Expr | int | float | str | None):
        return False
    return all(variable.role == "dim" for variable in variables_in(value))
