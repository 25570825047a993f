"""`FormulaMerger`: finds one formula or tensor type that is right on each of several paths."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar, overload

from symshape.algebra import (
    Cond,
    Dim,
    Int,
    Scalar,
    Truth,
    Values,
    any_of,
    eq,
    evaluate,
    is_dim,
    negate,
    substitute,
    terms_of,
)
from symshape.algebra.expressions.nodes import from_terms, split_constant
from symshape.algebra.expressions.scalars import is_truth
from symshape.engine.ir import TensorType, as_dim
from symshape.engine.ir.types import ValueRange
from symshape.frontends.tracing.branching.exploring import CodePath, CompletedPath
from symshape.ops.control.branch import choice

AnyPath = TypeVar("AnyPath", bound=CodePath)
Item = TypeVar("Item")


def split(
    items: Mapping[AnyPath, Item],
) -> tuple[Cond, dict[AnyPath, Item], dict[AnyPath, Item]]:
    """The first condition on which the paths differ, and the items on each side of it."""
    first = next(iter(items))
    for depth, branch in enumerate(first.branches):
        then = {p: x for p, x in items.items() if p.branches[depth].condition == branch.condition}
        if len(then) < len(items):
            return branch.condition, then, {p: x for p, x in items.items() if p not in then}
    raise AssertionError("two paths take the same branches")


class FormulaMerger:
    """Merges formulas of some paths. On any other path, the result may have any value."""

    def __init__(self, paths: Sequence[CompletedPath]) -> None:
        tensors = {x for p in paths for x in p.values.values() if isinstance(x, TensorType)}
        sizes = {size for x in tensors for size in x.dims or () if isinstance(size, Int)}
        sizes.update(paths[0].example or ())
        conditions = {branch.condition: None for path in paths for branch in path.branches}
        # Any of these may be the one formula that suits all paths.
        self._sizes = sorted(sizes, key=lambda size: (size.size, str(size)))
        self._conditions = [side for c in conditions for side in (c, negate(c))]
        ranges = (b.condition for path in paths for b in path.branches if b.kind == "range")
        self._fixed = [*{from_terms(split_constant(c.ints[0])[0]): None for c in ranges}]
        self._sizes_by_value: dict[CodePath, dict[object, list[Int]]] = {}
        self._points: dict[CodePath, Values] = {}
        self._merged: dict[Hashable, Scalar] = {}
        self._types: dict[Hashable, TensorType] = {}

    @overload
    def merge(self, values: Mapping[AnyPath, Truth]) -> Truth: ...  # type: ignore[overload-overlap]
    @overload
    def merge(self, values: Mapping[AnyPath, Dim]) -> Dim: ...
    @overload
    def merge(self, values: Mapping[AnyPath, Scalar]) -> Scalar: ...
    def merge(self, values: Mapping[AnyPath, Scalar]) -> Scalar:
        """One formula if any suits all paths, and otherwise a conditional one."""
        first, *others = values.values()
        if all(other == first for other in others):
            return first
        key = (is_truth(first), *values.items())
        if key not in self._merged:
            found = self._suitable(self._candidates(values), values)
            if found is None:
                condition, *sides = split(values)
                then, otherwise = map(self.merge, sides)
                found = self._suitable(_closed_forms(condition, then, otherwise), values)
                found = _conditional(condition, then, otherwise) if found is None else found
            self._merged[key] = found
        return self._merged[key]

    def _suitable(
        self, candidates: Iterable[Scalar], values: Mapping[AnyPath, Scalar]
    ) -> Scalar | None:
        for candidate in candidates:
            pairs = values.items()
            if all(self._may_equal(candidate, *pair) for pair in pairs) and all(
                self.equals(candidate, *pair) for pair in pairs
            ):
                return candidate
        return None

    def _candidates(self, values: Mapping[AnyPath, Scalar]) -> Iterator[Scalar]:
        yield from dict.fromkeys(values.values())
        path, value = next(iter(values.items()))
        if is_truth(value):
            yield from self._conditions
        elif path.example is not None:
            if path not in self._sizes_by_value:
                self._sizes_by_value[path] = defaultdict(list)
                for size in self._sizes:
                    self._sizes_by_value[path][self._at_example(size, path)].append(size)
            if (number := self._at_example(value, path)) is not None:
                yield from self._sizes_by_value[path][number]
            yield from self._lines(values)

    def _lines(self, values: Mapping[AnyPath, Scalar]) -> Iterator[Dim]:
        """Where each path has fixed a size, another size may be a linear function of that one."""
        (first, start), *others = values.items()
        for size in self._fixed:
            origin = self._at_example(size, first)
            for path, end in others:
                at = self._at_example(size, path)
                if (
                    is_dim(start)
                    and is_dim(end)
                    and type(at) is type(origin) is int
                    and at != origin
                ):
                    yield start + (end - start) // (at - origin) * (size - origin)
                    break

    def _at_example(self, formula: Scalar, path: CodePath) -> int | float | None:
        if path not in self._points:
            self._points[path] = dict((path.example or {}).items())
        return evaluate(formula, self._points[path])

    def _may_equal(self, candidate: Scalar, path: CodePath, value: Scalar) -> bool:
        """A quick test at the path's example."""
        found = self._at_example(candidate, path)
        return found == self._at_example(value, path) or (found is None and is_truth(value))

    def equals(self, candidate: Scalar, path: CodePath, value: Scalar) -> bool:
        """Whether the two are proven equal on this path."""
        if is_truth(candidate) != is_truth(value) or not self._may_equal(candidate, path, value):
            return False
        if candidate == value:
            return True
        if isinstance(value, bool) and isinstance(candidate, Cond):
            return path.facts.holds(candidate if value else negate(candidate))
        if path.facts.simplify(candidate) == path.facts.simplify(value):
            return True
        return is_dim(candidate) and is_dim(value) and path.facts.holds(eq(candidate, value))

    def merge_types(self, tensors: Mapping[AnyPath, TensorType]) -> TensorType:
        """Merge tensors of one dtype and rank. Elements and ranges are kept where all have them."""
        first, *others = tensors.values()
        if first.dims is None or all(other is first for other in others):
            return first
        key = tuple(tensors.items())
        if key not in self._types:
            dims = map(as_dim, self.merge_each({p: x.shape for p, x in tensors.items()}))
            values = ranges = None
            if all(x.values is not None and x.dims == first.dims for x in tensors.values()):
                values = self.merge_each({p: x.values or () for p, x in tensors.items()})
            elif first.ranges and len({_kind_of_ranges(x) for x in tensors.values()}) == 1:
                ranges = tuple(
                    self._merge_ranges({p: (x.ranges or ())[i] for p, x in tensors.items()})
                    for i in range(len(first.ranges))
                )
            self._types[key] = TensorType(dims, first.dtype, values, ranges)
        return self._types[key]

    def merge_each(self, rows: Mapping[AnyPath, Sequence[Scalar]]) -> list[Scalar]:
        columns = zip(*rows.values(), strict=True)
        return [self.merge(dict(zip(rows, column, strict=True))) for column in columns]

    def _merge_ranges(self, ranges: Mapping[AnyPath, ValueRange]) -> ValueRange:
        low = self.merge({path: found.low for path, found in ranges.items()})
        high = self.merge({path: found.high for path, found in ranges.items()})
        return next(iter(ranges.values()))._replace(low=low, high=high)


def _conditional(condition: Cond, then: Scalar, otherwise: Scalar) -> Scalar:
    for taken, constant, other in (
        (condition, then, otherwise),
        (negate(condition), otherwise, then),
    ):
        if constant is True and is_truth(other):
            return any_of([taken, other])
    return choice(condition, then, otherwise)


def _kind_of_ranges(tensor: TensorType) -> Hashable:
    return tuple(found[2:] for found in tensor.ranges or ())


def _closed_forms(condition: Cond, then: Scalar, otherwise: Scalar) -> Iterator[Scalar]:
    """Guesses without a conditional, where the code tests a remainder, as it does to round up.

    Conditionals would nest with each further branch, and double in size.
    """
    if not (is_dim(then) and is_dim(otherwise)):
        return
    for size, divisor, quotient in _remainders(condition):
        rounded_up = (size + divisor - 1) // divisor
        for exact, inexact in ((then, otherwise), (otherwise, then)):
            yield from (exact - size + divisor * whole for whole in (rounded_up, quotient))
            # These two quotients are equal unless the remainder is 0.
            yield substitute(inexact, {quotient: (size - 1) // divisor})
            if isinstance(step := inexact - exact, int):
                yield exact + step * (rounded_up - quotient)


def _remainders(condition: Cond) -> Iterator[tuple[Dim, int, Int]]:
    """Each way to read a comparison as one of `size - divisor*quotient` with 0 or 1."""
    tested = condition.ints[0] if condition.op in ("eq", "ne", "ge") else 0
    for (atom, *others), factor in (term for term in terms_of(tested) if term[0]):
        if atom.op == "floordiv" and not others and abs(factor) > 1:
            size = (tested - factor * atom) * (1 if factor < 0 else -1)
            for shift in (0, 1, -1):
                if (size + shift) // abs(factor) == atom:
                    yield size + shift, abs(factor), atom
