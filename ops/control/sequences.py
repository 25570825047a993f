"""Sequences of tensors, whose length may be a formula, and values that may be absent."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, combinations, islice
from typing import NamedTuple, Self, TypeGuard

from attrs import evolve, frozen

from symshape.algebra import (
    Dim,
    Expr,
    Int,
    Role,
    ShapeError,
    Truth,
    Var,
    as_dim,
    clamp,
    eq,
    implies,
    maximum,
    minimum,
    parts_of,
    select,
    substitute,
    variables_of,
)
from symshape.algebra.expressions.scalars import as_truth
from symshape.engine.ir import shared_dims
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import (
    Composite,
    DType,
    Element,
    TensorType,
    Unknown,
    Value,
    from_front,
    shape_text,
)
from symshape.ops.concat import concat, split, stack
from symshape.ops.values.ranges import value_range
from symshape.pickling import stored_as

MAX_RUNS = 1024  # With more runs, a sequence keeps only what all its items share.
MAX_CHOICES = 16  # An item that may come from more runs keeps only the sizes that they share.

# An item's position in its run. This variable occurs only in the formulas of runs.
POSITION = Var("position", "unknown")
# Stands for a size in a run that does not depend on the data, but for which we have no formula.
UNFOLLOWED = Var("unfollowed", "unknown")


@stored_as("run")
class ItemRun(NamedTuple):
    """Consecutive items of a sequence that share their formulas.

    A size is None if it may depend on the data.
    """

    length: Dim
    dims: tuple[Dim | None, ...] | None
    values: tuple[Element, ...] | None = None

    @classmethod
    def of(cls, tensor: TensorType) -> ItemRun:
        return cls(1, tensor.dims, tensor.values)

    @property
    def is_uniform(self) -> bool:
        """Whether its known sizes and elements are the same for all its items."""
        return not any(map(_varies, (*(self.dims or ()), *(self.values or ()))))

    def at(self, position: Dim) -> ItemRun:
        """The run with `position` substituted for `POSITION`."""
        if self.is_uniform:
            return self
        return self.map(lambda part: substitute(as_element(part), {POSITION: position}))

    def map(self, function: Callable[[Value], Value]) -> ItemRun:
        """A copy with `function` applied to each formula."""
        dims = self.dims and tuple([n if n is None else as_dim(function(n)) for n in self.dims])
        values = self.values and tuple([as_element(function(value)) for value in self.values])
        return ItemRun(as_dim(function(self.length)), dims, values)


def _varies(formula: Element | None) -> bool:
    return not variables_of(formula).isdisjoint((POSITION, UNFOLLOWED))


@stored_as("sequence type")
@frozen
class SequenceType(Composite):
    """What is known about a sequence of tensors."""

    runs: tuple[ItemRun, ...]
    dtype: DType | None

    @property
    def length(self) -> Dim:
        return sum(run.length for run in self.runs)

    @property
    def shared_dims(self) -> tuple[Dim | None, ...] | None:
        """The sizes that all items have, with None for the others."""
        dims = shared_dims(run.dims for run in self.runs)
        return dims and tuple([size if _is_known(size) else None for size in dims])

    def map(self, function: Callable[[Value], Value]) -> Self:
        return evolve(self, runs=tuple([run.map(function) for run in self.runs]))

    def __repr__(self) -> str:
        runs = ", ".join(f"({run.length}) * {shape_text(run.dims)}" for run in self.runs)
        return f"sequence of {self.dtype}: {runs or 'empty'}"


@stored_as("optional type")
@frozen
class OptionalType(Composite):
    """A tensor or a sequence that exists only where `present` holds."""

    present: Truth
    value: Value

    def map(self, function: Callable[[Value], Value]) -> Self:
        present = as_truth(as_element(function(self.present)))
        return evolve(self, present=present, value=function(self.value))


def sequence_of(op: Context, runs: Iterable[ItemRun], dtype: DType | None) -> SequenceType:
    """A sequence of these runs, with empty runs dropped and equal neighbours merged."""
    kept: list[ItemRun] = []
    for run in runs:
        length = op.simplify(run.length)
        if length == 0:
            continue
        if kept and kept[-1][1:] == run[1:] and run.is_uniform:
            length = op.simplify(length + kept.pop().length)
        kept.append(ItemRun(length, *run[1:]))
    return SequenceType(tuple(kept) if len(kept) <= MAX_RUNS else (blend(op, kept),), dtype)


def blend(op: Context, runs: Sequence[ItemRun]) -> ItemRun:
    """Merge runs into one, which keeps only the sizes and elements that they all share."""

    def shared(sizes: Sequence[Dim | None]) -> Dim | None:
        known = [size for size in sizes if size is not None]
        if len(known) < len(sizes):
            return None
        first, *others = known
        if not any(map(_varies, known)) and all(op.holds(eq(first, other)) for other in others):
            return first
        return None if role_of(known) == "data" else UNFOLLOWED

    length = sum(run.length for run in runs)
    shapes = {run.dims: None for run in runs if run.dims is not None}
    if len({*map(len, shapes)}) != 1 or any(run.dims is None for run in runs):
        return ItemRun(length, None)
    is_one_item = len({run[1:] for run in runs}) == 1 and runs[0].is_uniform
    dims = tuple(map(shared, zip(*shapes, strict=True)))
    return ItemRun(length, dims, runs[0].values if is_one_item else None)


def construct(op: Context, tensors: Sequence[TensorType]) -> SequenceType:
    return sequence_of(op, map(ItemRun.of, tensors), op.same_dtype(tensors))


def item_at(op: Context, sequence: SequenceType, index: Dim) -> TensorType:
    position = _position(op, index, sequence.length, sequence.length - 1)
    ends = accumulate(run.length for run in sequence.runs)
    choices = [
        (position < end, run.at(position - (end - run.length)))
        for run, end in zip(sequence.runs, ends, strict=True)
        if op.prove((position >= end - run.length) & (position < end)) is not False
    ]
    if not choices:
        raise ShapeError(f"a sequence of {sequence.length} has no position {index}")
    shared = blend(op, [run for _, run in choices])
    if shared.dims is None:
        if all(run.dims is not None for _, run in choices):
            op.retry_when_known(before for before, _ in choices if isinstance(before, Expr))
        return TensorType(None, sequence.dtype)
    shape = [
        size if _is_known(size) else _chosen(op, choices, axis)
        for axis, size in enumerate(shared.dims)
    ]
    return TensorType(shape, sequence.dtype, shared.values)


def _is_known(size: Dim | None) -> TypeGuard[Dim]:
    return size is not None and not _varies(size)


def _chosen(op: Context, choices: Sequence[tuple[Truth, ItemRun]], axis: int) -> Dim:
    """The size on `axis` of the first run whose condition holds, or else of the last run."""
    sizes = [run.dims[axis] if run.dims else None for _, run in choices]
    known = [size for size in sizes if _is_known(size)]
    if len(known) < len(sizes) or len(sizes) > MAX_CHOICES:
        return _some_size(op, [*sizes, *(condition for condition, _ in choices)])
    chosen = known.pop()
    for (condition, _), size in reversed(list(zip(choices, known, strict=False))):
        chosen = select(condition, size, chosen)
    return chosen


def _some_size(op: Context, deciding: Sequence[Element | None]) -> Dim:
    """A new variable for a size that depends on these formulas but has no formula itself."""
    if role_of(deciding) == "data":
        return op.fresh("size")
    return op.unknown_dims(1, "no formula covers all items of the sequence")[0]


def insert(
    op: Context, sequence: SequenceType, tensor: TensorType, index: Dim | None = None
) -> SequenceType:
    """A sequence with one more item, before the one at `index` or else at the end."""
    dtype = op.same_dtype([tensor, TensorType(None, sequence.dtype)])
    if index is None:
        return sequence_of(op, [*sequence.runs, ItemRun.of(tensor)], dtype)
    before, after = _cut(sequence, _position(op, index, sequence.length, sequence.length))
    return sequence_of(op, [*before, ItemRun.of(tensor), *after], dtype)


def erase(op: Context, sequence: SequenceType, index: Dim = -1) -> SequenceType:
    position = _position(op, index, sequence.length, sequence.length - 1)
    (before, _), (_, after) = _cut(sequence, position), _cut(sequence, position + 1)
    return sequence_of(op, [*before, *after], sequence.dtype)


def _position(op: Context, index: Dim, length: Dim, last: Dim) -> Dim:
    """An index counted from the front."""
    for bound in (index >= -length, index <= last):
        op.require(bound, f"a sequence of {length} has no position {index}")
    return op.simplify(from_front(index, length))


def _cut(sequence: SequenceType, position: Dim) -> tuple[list[ItemRun], list[ItemRun]]:
    before, after = [], []
    for run in sequence.runs:
        taken = clamp(position, 0, run.length)
        before.append(run._replace(length=taken))
        after.append(run.at(POSITION + taken)._replace(length=run.length - taken))
        position -= run.length
    return before, after


def chunks(op: Context, tensor: TensorType, size: Dim, axis: int) -> SequenceType:
    """Cut one axis into parts of this size, of which the last may be shorter."""
    op.require(size >= 1, "the size of a part must be positive")
    axis = op.axis(axis, tensor.rank)
    head, total, tail = tensor.shape[:axis], tensor.shape[axis], tensor.shape[axis + 1 :]
    rest = op.simplify(total % size)
    whole = _part(tensor, axis, total // size, size)
    return sequence_of(op, [whole, ItemRun(minimum(rest, 1), (*head, rest, *tail))], tensor.dtype)


def parts(op: Context, tensor: TensorType, sizes: TensorType, axis: int) -> SequenceType:
    """Cut one axis into parts whose sizes a vector holds."""
    axis = op.axis(axis, tensor.rank)
    (count,), extremes = sizes.shape, value_range(sizes)
    if sizes.values is None and extremes is not None and op.holds(eq(extremes.low, extremes.high)):
        op.require(
            eq(count * extremes.low, tensor.shape[axis]), "the parts must add up to the axis"
        )
        return sequence_of(op, [_part(tensor, axis, count, extremes.low)], tensor.dtype)
    if (known := op.values(sizes)) is not None:
        return sequence_of(
            op, map(ItemRun.of, split(op, tensor, [*map(as_dim, known)], axis)), tensor.dtype
        )
    dims = tuple([None if i == axis else size for i, size in enumerate(tensor.shape)])
    return sequence_of(op, [ItemRun(count, dims)], tensor.dtype)


def _part(tensor: TensorType, axis: int, count: Dim, size: Dim) -> ItemRun:
    """The first `count` parts of one size."""
    dims = (*tensor.shape[:axis], size, *tensor.shape[axis + 1 :])
    return ItemRun(count, dims, _single_elements(tensor) if dims == (1,) else None)


def _single_elements(vector: TensorType) -> tuple[Element] | None:
    """A vector's element at `POSITION`, if the vector is constant or an arithmetic sequence."""
    extremes = value_range(vector)
    if extremes is not None and extremes.low == extremes.high:
        return (extremes.low,)
    if extremes is None or extremes.step is None:
        return None
    return ((extremes.low if extremes.step > 0 else extremes.high) + extremes.step * POSITION,)


def unstack(op: Context, tensor: TensorType, axis: int) -> SequenceType:
    """The slices along one axis, each without that axis."""
    shape = list(tensor.shape)
    length = shape.pop(op.axis(axis, tensor.rank))
    if tensor.values is not None and not shape:
        return sequence_of(op, [ItemRun(1, (), (value,)) for value in tensor.values], tensor.dtype)
    values = None if shape else _single_elements(tensor)
    return sequence_of(op, [ItemRun(length, tuple(shape), values)], tensor.dtype)


def join(op: Context, sequence: SequenceType, axis: int, new_axis: bool = False) -> TensorType:
    """Concatenate the items, or stack them along a new axis."""
    op.require(sequence.length >= 1, "an empty sequence cannot be joined")
    runs = sequence_of(op, sequence.runs, sequence.dtype).runs
    if (items := _known_items(runs, sequence.dtype)) is not None:
        return (stack if new_axis else concat)(op, items, axis)
    if any(run.dims is None for run in runs):
        return TensorType(None, sequence.dtype)
    shapes = [list(run.dims or ()) for run in runs]
    if len({*map(len, shapes)}) > 1:
        op.constants(run.length for run in runs)
        raise ShapeError(f"the items' ranks must agree: {', '.join(map(shape_text, shapes))}")
    axis = op.axis(axis, len(shapes[0]) + new_axis)
    for shape in shapes if new_axis else ():
        shape.insert(axis, 1)
    runs = tuple(ItemRun(run.length, tuple(shape)) for run, shape in zip(runs, shapes, strict=True))
    sizes = [(_total if i == axis else _common)(op, runs, i) for i in range(len(shapes[0]))]
    return TensorType(sizes, sequence.dtype)


def _known_items(runs: Sequence[ItemRun], dtype: DType | None) -> list[TensorType] | None:
    """Each item, if they are few and their elements are known."""
    items: list[TensorType] = []
    for run in runs:
        if not isinstance(run.length, int) or len(items) + run.length > MAX_RUNS:
            return None
        for _, dims, values in map(run.at, range(run.length)):
            if dims is None or values is None:
                return None
            items.append(TensorType(filter(_is_known, dims), dtype, values))
    return items


def _total(op: Context, runs: Sequence[ItemRun], axis: int) -> Dim:
    """The sum of all items' sizes on an axis."""
    total: Dim = 0
    lost: list[Dim | None] = []
    for run in runs:
        length, size = run.length, run.dims[axis] if run.dims else None
        if _is_known(size):
            # A last chunk exists exactly if its size is not 0, so it always adds just its size.
            total += size if length == minimum(size, 1) else length * size
            continue
        has_formula = size is not None and UNFOLLOWED not in variables_of(size)
        summed = None
        if size is not None and has_formula:
            summed = sum_below(op, size, POSITION, length, size >= 0)
        if summed is None:
            lost += [size, length]
            op.retry_when_known([length] if isinstance(length, Expr) and has_formula else ())
        else:
            total += summed
    return total + _some_size(op, lost) if lost else total


def _common(op: Context, runs: Sequence[ItemRun], axis: int) -> Dim:
    """The size on an axis that all items must share."""
    ends = [end for run in runs for end in (run.at(0), run.at(run.length - 1))]
    sizes = dict.fromkeys((end.length, end.dims[axis] if end.dims else None) for end in ends)
    known = [(length, size) for length, size in sizes if _is_known(size)]
    common = next((size for length, size in known if op.holds(length >= 1)), None)
    if common is None:
        common = _chosen(op, [(run.length >= 1, run.at(0)) for run in runs], axis)
    for length, size in known:
        agreement = implies(op.simplify(length >= 1), eq(size, common))
        op.require(agreement, f"the items' dims must agree, but are {common} and {size}")
    return common


def as_sequence(value: Value) -> SequenceType:
    if isinstance(value, SequenceType):
        return value
    if is_opaque(value):
        raise Unknown
    raise ShapeError(f"expected a sequence, got {value!r}")


def as_element(value: Value) -> Element:
    if not isinstance(value, (int, float, Expr)):
        raise ShapeError(f"expected a number or a condition, got {value!r}")
    return value


def is_opaque(value: Value) -> bool:
    """Whether nothing is known about a value, not even that it is a tensor."""
    return isinstance(value, TensorType) and value.dims is None and value.dtype is None


def role_of(formulas: Iterable[Value]) -> Role:
    """The role of a size that depends on these formulas.

    It is "data" if one of them depends on tensor contents, or is None and so may depend on them.
    """
    for formula in formulas:
        if formula is None or any(variable.role == "data" for variable in variables_of(formula)):
            return "data"
    return "unknown"


# Sums over items or trips, such as that of the lengths of the chunks `x[4*i : 4*i + 4]`


MAX_GUESSES = 12  # Each guess costs a proof. A slice's length gives about six.
MAX_TERMS = 16  # A sum of up to this many terms is written out.


def sum_below(op: Context, term: Dim, index: Int, count: Dim, given: Truth = True) -> Dim | None:
    """The sum of `term` for `index` from 0 to `count - 1`, or None if no formula is found.

    `count` must not be negative, and `given` holds for each index. The sum is guessed, and the
    guess is proven by induction.
    """

    def at(formula: Dim, position: Dim) -> Dim:
        return substitute(formula, {index: position})

    inside = op.scratch((index >= 0) & (index < count) & given)
    term = inside.simplify(term)
    first, step = at(term, 0), at(term, 1) - at(term, 0)
    if term == first + step * index:
        return first * count + step * (count * (count - 1) // 2)
    for guess in islice(_clamped_ramps(term, index), MAX_GUESSES):
        growth = inside.simplify(at(guess, index + 1)) - inside.simplify(guess)
        if inside.holds(eq(growth, term)) and op.holds(eq(at(guess, 0), 0)):
            return op.simplify(at(guess, count))
    usual = op.scratch((index >= 0) & (index < count - 1)).simplify(term)
    if index not in variables_of(usual) and op.holds(count >= 1):  # Only the last term differs.
        return (count - 1) * usual + at(term, count - 1)
    if isinstance(count, int) and count <= MAX_TERMS:
        return sum(at(term, position) for position in range(count))
    return None


def _clamped_ramps(term: Dim, index: Int) -> Iterator[Dim]:
    """Guesses of the form `min(stride*index, total)`, which is how the sizes of chunks add up.

    The stride and the total are read from the term's `min` and `max`, whose operands differ by
    `total - stride*index`.
    """
    seen: set[Dim] = set()
    for part in parts_of([term]):
        if not isinstance(part, Int) or part.op not in ("min", "max"):
            continue
        for a, b in combinations(part.dims, 2):
            for margin in (a - b, b - a):
                start = substitute(margin, {index: 0})
                stride = start - substitute(margin, {index: 1})
                if stride == 0 or margin != start - stride * index:
                    continue
                for total in (start, start + stride):
                    guess = minimum(stride * index, maximum(total, 0))
                    if guess not in seen and (stride >= 1) is not False:
                        seen.add(guess)
                        yield guess
