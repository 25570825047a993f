"""`Locality`: where one dim lies in each tensor, and which nodes are not local along it.

Suppose that the inputs are cut to a range of the dim, as for a piece. A tensor is *local* if it is
then a slice of the whole tensor along one axis, apart from a margin at each end. This module
proves that step by step. `tiling.py` works out the shifts and the margins for given sizes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from fractions import Fraction
from typing import NamedTuple, TypeAlias

from attrs import define

from symshape.algebra import (
    Dim,
    Expr,
    ShapeError,
    Truth,
    Values,
    Var,
    Variable,
    eq,
    evaluate,
    prod,
    variables_of,
)
from symshape.analysis.regions.accesses import OperandRead
from symshape.analysis.regions.boxes import quotient
from symshape.analysis.regions.dataflow import Dataflow, Step
from symshape.engine.ir import Dims, Node, TensorType
from symshape.engine.ir.normalizing import is_long
from symshape.engine.ir.types import variables_in
from symshape.ops.regions.reads import Span

# A size far beyond any clamp, and a multiple of the usual strides.
FAR = 2**20 * 3**4 * 5**3 * 7**2
_MAX_STRIDE = 2**16

IN_PLACE = Span(0)
_UNRELATED_SIZE = "has a size that does not follow {}"


@define(eq=False)
class Stage:
    """The tensors that have the same `size` along the dim and need the same part of each input.

    Most nodes work element by element along a dim, so a model has far fewer stages than tensors.
    Each of the `sources` comes with the span that is read of it. A stage without any is an input,
    or is the same at all positions, like a tensor of zeros.
    """

    size: Dim
    sources: tuple[tuple[Stage, Span], ...] = ()
    node: Node | None = None


class Place(NamedTuple):
    """The dim lies along `axis`, whose size is `outer` times the stage's size.

    `outer` is 1 unless a reshape has merged earlier axes into this one, as in `batch*frames`.
    """

    axis: int
    stage: Stage
    outer: Dim = 1


class Unplaced(Enum):
    """How a value that has no `Place` depends on the dim."""

    NOT_AT_ALL = "is the same in each piece"
    AS_NUMBER = "holds the size of the dim"
    ON_SEVERAL_AXES = "has the dim on several axes"


Placement: TypeAlias = Place | Unplaced


class Obstacle(NamedTuple):
    """A node that is not local. The reason completes a sentence that starts with the node."""

    node: Node
    reason: str

    def __str__(self) -> str:
        return f"{self.node.op.name} {self.node.title!r} {self.reason}"


class _NotLocal(Exception):
    """Its argument is the reason, in which `{}` stands for the dim."""


class _Transfer(NamedTuple):
    """Where a step has the dim, and the span that it reads of each operand that has a place."""

    axis: int
    outer: Dim
    size: Dim
    spans: Sequence[Span]


class Growth:
    """The slope of formulas in a dim, at large sizes and given values of the other variables."""

    def __init__(self, dim: Var, point: Mapping[Variable, int | float]) -> None:
        self._near: Values = {**point, dim: FAR}  # type: ignore[dict-item]
        self._far: Values = {**point, dim: 2 * FAR}  # type: ignore[dict-item]
        self._known: dict[Dim, Fraction | None] = {}

    def of(self, formula: Dim) -> Fraction | None:
        if formula not in self._known:
            near, far = evaluate(formula, self._near), evaluate(formula, self._far)
            slope = None if near is None or far is None else Fraction(far - near, FAR)
            self._known[formula] = slope and slope.limit_denominator(_MAX_STRIDE)
        return self._known[formula]

    def fault(self, size: Dim, sources: Iterable[tuple[Dim, Span]]) -> str | None:
        """Why a shift of the sources, which have these sizes, would not just shift the result."""
        rate = self.of(size)
        for source, span in sources:
            if any(self.of(number) != 0 for number in span.formulas if isinstance(number, Expr)):
                return "reads at positions that depend on the size of {}"
            step, divisor, block = (evaluate(number, self._near) or 0 for number in span[3:6])
            if not rate or rate * step * block != (self.of(source) or 0) * divisor:
                return _UNRELATED_SIZE
        return None if rate and rate > 0 else _UNRELATED_SIZE


class Locality:
    """The state of each value along one dim, and the obstacles among some steps.

    After an obstacle, the search goes on as if its result were an input. So the obstacles tell
    where a model can be cut for the rest of it to be local.
    """

    def __init__(self, flow: Dataflow, dim: Var, steps: Iterable[Step], name: str = "") -> None:
        self.flow, self.dim, self.name = flow, dim, name or dim.name
        self.obstacles: dict[str, Obstacle] = {}  # by the name of the step
        self.stages: list[Stage] = []  # each after its sources
        self.conditions: set[Truth] = set()  # under which the steps' kernels are sound
        self._growth = Growth(dim, flow.sample_point)
        self._states: dict[str, Placement] = {}
        self._known: dict[object, Stage] = {}
        self._transfers: dict[object, _Transfer | None] = {}
        for step in steps:
            try:
                self._states[step.name] = self._follow(step)
            except _NotLocal as reason:
                reasons = reason.args[0].replace("{}", self.name), step.pattern.access.remark
                obstacle = Obstacle(step.node, "; ".join(filter(None, reasons)))
                self.obstacles[step.name] = self._inherited(step) or obstacle
                self._states[step.name] = self._as_input(step.pattern.shape)

    def state(self, name: str) -> Placement:
        if name not in self._states:
            is_input = name in self.flow.graph.inputs
            self._states[name] = (
                self._as_input(self.flow.shape_of(name)) if is_input else self._without_place(name)
            )
        return self._states[name]

    def _mentions(self, formula: object) -> bool:
        return isinstance(formula, Expr) and self.dim in variables_of(
            self.flow.facts.simplify(formula)
        )

    def _axes_in(self, shape: Dims | None) -> list[int]:
        return [axis for axis, size in enumerate(shape or ()) if self.dim in variables_of(size)]

    def _without_place(self, name: str) -> Unplaced:
        value = self.flow.values[name]
        formulas = value.values or () if isinstance(value, TensorType) else variables_in(value)
        return Unplaced.AS_NUMBER if any(map(self._mentions, formulas)) else Unplaced.NOT_AT_ALL

    def _as_input(self, shape: Dims | None) -> Placement:
        axes = self._axes_in(shape)
        if shape is None or len(axes) != 1:
            return Unplaced.ON_SEVERAL_AXES if axes else Unplaced.NOT_AT_ALL
        size = shape[axes[0]]
        if ("input", size) not in self._known:
            self._known["input", size] = Stage(size)
            self.stages.append(self._known["input", size])
        return Place(axes[0], self._known["input", size])

    def _inherited(self, step: Step) -> Obstacle | None:
        """The obstacle that first put the dim on several axes of an operand, if there is one."""
        for source in step.sources:
            if source in self.obstacles and self.state(source) is Unplaced.ON_SEVERAL_AXES:
                return self.obstacles[source]
        return None

    def _follow(self, step: Step) -> Placement:
        """The state of a step's result. Raises `_NotLocal` if it has none."""
        key: list[object] = [id(step.pattern)]  # Repeated layers are checked only once.
        stages = []
        for source in step.sources:
            state = self._states.get(source) or self.state(source)
            if isinstance(state, Place):
                key += state.axis, state.outer, state.stage.size
                stages.append(state.stage)
            else:
                key.append(state.value)
        transfer = self._transfers.get(whole := tuple(key))
        if transfer is None and whole not in self._transfers:
            transfer = self._transfers[whole] = self._transfer(step)
            sizes = (stage.size for stage in stages)
            if transfer and (
                fault := self._growth.fault(transfer.size, zip(sizes, transfer.spans, strict=True))
            ):
                del self._transfers[whole]
                raise _NotLocal(fault)
        if transfer is None:
            return self._without_place(step.name)
        self.conditions.add(step.pattern.access.is_sound)
        return Place(transfer.axis, self._stage(transfer, stages, step.node), transfer.outer)

    def _transfer(self, step: Step) -> _Transfer | None:
        """None if the result has no axis with the dim."""
        pattern, access = step.pattern, step.pattern.access
        if access.is_random:
            raise _NotLocal(
                "gives other numbers in each run" if pattern.has_rule else "has no region rule"
            )
        axes = self._axes_in(pattern.shape)
        is_source = not any(isinstance(self.state(name), Place) for name in step.sources)
        if is_source and any(axis in access.positional for axis in axes):
            raise _NotLocal("depends on the position along {}")
        placed, fixed = self._split_operands(step)
        if not pattern.has_rule and (placed or axes):
            raise _NotLocal("has no region rule, so it may read all of {}")
        if placed and access.is_reshape:
            return self._reshaped(step, *placed[-1], axes)
        spans = [self._span_along(operand, place) for operand, place in placed]
        if len({span.axis for span in spans}) > 1:
            raise _NotLocal("pairs each position of {} with every other")
        if len(axes) > 1:
            raise _NotLocal("has several axes whose sizes depend on {}")
        axis = spans[0].axis if spans else axes[0] if axes else None
        if axis is not None and [axis] != axes:
            raise _NotLocal(_UNRELATED_SIZE)
        self._check_other_axes(step, axis, placed, fixed)
        if axis is None or pattern.shape is None:
            return None
        outers = {place.outer for _, place in placed} or {1}
        outer = outers.pop()
        spans = [span._replace(axis=0) for span in spans]
        if outers or (outer != 1 and any(span != IN_PLACE for span in spans)):
            raise _NotLocal("works along an axis in which {} is merged with another")
        size = quotient(self.flow.facts, pattern.shape[axis], outer)
        if size is None:
            raise _NotLocal(_UNRELATED_SIZE)
        return _Transfer(axis, outer, size, spans)

    def _split_operands(
        self, step: Step
    ) -> tuple[list[tuple[OperandRead, Place]], list[OperandRead]]:
        """The operands that have a place, and those that are the same in each piece."""
        placed, fixed = [], []
        is_number = any(map(self._mentions, step.pattern.numbers))
        for source, operand in zip(step.sources, step.pattern.operands, strict=True):
            state = self.state(source)
            if isinstance(state, Place):
                placed.append((operand, state))
            elif state is Unplaced.NOT_AT_ALL:
                fixed.append(operand)
            elif state is Unplaced.ON_SEVERAL_AXES:
                raise _NotLocal("reads a tensor that has {} on several axes")
            elif not operand.is_size:
                is_number = True
        if is_number:
            raise _NotLocal("computes with the size of {}")
        return placed, fixed

    def _span_along(self, operand: OperandRead, place: Place) -> Span:
        entry = None if operand.axes is None else operand.axes[place.axis]
        if entry is None:
            raise _NotLocal("reads all of {}")
        if isinstance(entry, int):
            return Span(entry)
        if entry.axis is None:
            raise _NotLocal("picks positions of {}")
        if entry.first is None or entry.last is None:
            side = "earlier" if entry.first is None else "later"
            raise _NotLocal(f"reads all {side} positions of {{}}")
        if entry.edge == "wrap":
            raise _NotLocal("wraps around the ends of {}")
        return entry

    def _check_other_axes(
        self,
        step: Step,
        axis: int | None,
        placed: list[tuple[OperandRead, Place]],
        fixed: list[OperandRead],
    ) -> None:
        """Check that a position along the dim matters only on the axes that hold the dim."""
        access = step.pattern.access
        if axis is not None and (axis in access.positional or access.is_reshape):
            raise _NotLocal("depends on the position along {}")
        pairs = [*((o, place.axis) for o, place in placed), *((o, None) for o in fixed)]
        for operand, own in pairs:
            for position, entry in enumerate(operand.axes or ()):
                if position == own or entry is None:
                    continue
                along = entry.axis if isinstance(entry, Span) else entry
                if along is not None and along == axis:
                    # A part that is joined to one end acts like padding.
                    if not (access.is_concat and placed and isinstance(entry, Span)):
                        size = (operand.shape or ())[position]
                        raise _NotLocal(self._pairing(size, [p.stage.size for _, p in placed]))
                elif isinstance(entry, Span) and any(map(self._mentions, entry.formulas)):
                    raise _NotLocal("reads at positions that depend on the size of {}")

    def _pairing(self, size: Dim, along: Sequence[Dim]) -> str:
        """Why an axis of this size, without the dim, cannot be paired with axes that have it."""
        if not along or not isinstance(size, Expr) or self._mentions(size):
            return "reads a table by the position along {}"
        if is_long(size) or is_long(along[0]):
            return "pairs {} with a size that may differ from it"
        if isinstance(size, Var) and along[0] is self.dim:
            return f"pairs {{}} with {size}; if the two are always equal, give them one name"
        return f"pairs {along[0]} with {size}; if the two are always equal, state that with assume"

    def _reshaped(
        self, step: Step, operand: OperandRead, place: Place, axes: list[int]
    ) -> _Transfer:
        """Follow the dim through a reshape.

        In row-major order, a tensor is a series of blocks that each run along the dim once. The
        reshape is local if it keeps those blocks.
        """
        before, after, facts = operand.shape, step.pattern.shape, self.flow.facts
        if operand is not step.pattern.operands[0] or before is None or after is None:
            raise _NotLocal("reads all of {}")
        if len(axes) != 1:
            raise _NotLocal("spreads {} over several axes")
        (axis,) = axes
        outer = quotient(facts, prod(before[: place.axis]) * place.outer, prod(after[:axis]))
        size = None if outer is None else quotient(facts, after[axis], outer)
        if outer is None or size is None:
            raise _NotLocal("spreads {} over several axes")
        old, new = prod(before[place.axis + 1 :]), prod(after[axis + 1 :])
        if old == new or facts.holds(eq(old, new)):
            span = IN_PLACE
        elif (width := quotient(facts, old, new)) is not None:
            span = Span(0, divisor=width)
        else:
            span = Span(0, 0, new - 1, new, old)
        return _Transfer(axis, outer, size, [span])

    def _stage(self, transfer: _Transfer, stages: Sequence[Stage], node: Node) -> Stage:
        sources = tuple(dict.fromkeys(zip(stages, transfer.spans, strict=True)))
        if len(sources) == 1 and sources[0][1] == IN_PLACE and stages[0].size == transfer.size:
            return stages[0]
        stage = self._known.get((transfer.size, sources))
        if stage is None:
            stage = self._known[transfer.size, sources] = Stage(transfer.size, sources, node)
            self.stages.append(stage)
        return stage


def refusal(dim: str, obstacles: Iterable[Obstacle]) -> ShapeError:
    """The error for a model that has these obstacles."""
    first, *others = dict.fromkeys(map(str, obstacles))
    lines = [f"pieces along {dim} would not give the result of the whole: {first}"]
    if others:
        count = (
            f"{len(others)} more nodes stand in the way, of which the last: " if others[1:] else ""
        )
        lines.append(f"  {count or 'and '}{others[-1]}")
    lines.append(
        "  `symshape regions MODEL` shows where to cut the model so that the rest is local"
    )
    return ShapeError("\n".join(lines))
