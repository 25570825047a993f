"""Puts the outputs of a rule into normal form: simplified under the facts, and interned."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import SupportsIndex

from symshape.algebra import (
    Dim,
    Expr,
    LimitError,
    Role,
    ShapeError,
)
from symshape.engine.ir.scope import Scope
from symshape.engine.ir.types import (
    Composite,
    ConditionalType,
    Dims,
    DType,
    Element,
    TensorType,
    Value,
    ValueRange,
    is_small,
)

MAX_NAMED_ELEMENTS = 8  # the unknown elements of a tensor up to this size each get a variable
# A branch starts with an empty cache of simplified formulas. Simplifying a formula that grows with
# every branch would take far more than linear time, so branches skip formulas beyond these limits.
MAX_BRANCH_FORMULA = 120  # parts
MAX_CHOICE_DEPTH = 8  # levels of nested `select`
MAX_RANK = 64  # NumPy's own limit; a chain of gathers could double the rank at each node
MAX_SIZE_BITS = 1024  # far past any memory; a chain of tiles could square a size at each node

_ORDINARY_SIZES = 1 << 30  # a constant size below this needs no further check
_NUMBERS = frozenset({int, float, bool})


def normalize(scope: Scope, label: str, value: Value, role: Role = "data") -> Value:
    """Simplify and intern a value. Unknown elements get variables that have this role."""
    if isinstance(value, ConditionalType):  # Its sides were normalized where they were made.
        if value not in scope.env.conditionals:
            scope.env.trail.put(scope.env.conditionals, value, False)
        return value
    if isinstance(value, TensorType):
        return normalize_tensor(scope, label, value, role)
    if isinstance(value, Composite):
        return value.map(lambda part: _normalize_part(scope, label, part))
    if isinstance(value, tuple):
        return tuple([normalize(scope, label, item) for item in value])
    return value


def _normalize_part(scope: Scope, label: str, part: Value) -> Value:
    if isinstance(part, tuple):
        return tuple([_normalize_part(scope, label, item) for item in part])
    if isinstance(part, TensorType):
        # In a sequence one type may describe many tensors, so its elements get no variables.
        return normalize_tensor(scope, label, part, None)
    return scope.facts.simplify(part) if isinstance(part, Expr) else normalize(scope, label, part)


def normalize_tensor(scope: Scope, label: str, tensor: TensorType, role: Role | None) -> TensorType:
    dims, dtype, values, ranges = tensor.dims, tensor.dtype, tensor.values, tensor.ranges
    facts = scope.facts
    # Most outputs have only a shape and a dtype, and share both with an earlier output.
    is_bare = values is None and not ranges and dims and dtype is not None
    known: TensorType | None = facts.derived.get((dims, dtype)) if is_bare else None
    if known:
        return known
    is_top_level = scope.parent is None
    if dims:
        if len(dims) > MAX_RANK:
            raise LimitError(f"a tensor has over {MAX_RANK} dims")
        sizes: list[Dim] = []
        for size in dims:
            if type(size) is not int or not 0 <= size < _ORDINARY_SIZES:
                if not isinstance(size, Expr):
                    size = _static_size(size)
                elif is_top_level or not is_long(size):
                    size = facts.simplify(size)
            sizes.append(size)
        dims = tuple(sizes)
    if values is None and ranges and (shape := dims) is not None and is_small(shape):
        values = _elements_of(ranges, shape)
        ranges = ranges if values is None else None
    if values:
        if not _NUMBERS.issuperset(map(type, values)):
            values = tuple(
                [facts.simplify(v) if is_top_level or not is_long(v) else v for v in values]
            )
    elif values is None and role and (count := _count_to_name(dims, dtype)) is not None:
        values, ranges = _name_elements(scope, label, count, dtype == "bool", role), None
    if ranges:
        simplify = facts.simplify
        ranges = tuple([ValueRange(simplify(r.low), simplify(r.high), *r[2:]) for r in ranges])
    normalized = scope.env.intern(dims, dtype, values, ranges, tensor.open_rank)
    if is_bare and role and values is None:
        facts.derived[tensor.dims, dtype] = normalized
    return normalized


def _name_elements(
    scope: Scope, label: str, count: int, are_flags: bool, role: Role
) -> tuple[Element, ...]:
    """Variables for unknown elements, so that all uses of one element agree."""
    hints = ["value"] * count
    if role == "value":
        hints = [label] if count == 1 else [f"{label}_{i}" for i in range(count)]
    if are_flags:
        return tuple([scope.fresh(label, hint, role, 0, boolean=True) >= 1 for hint in hints])
    return tuple([scope.fresh(label, hint, role, None) for hint in hints])


def is_long(value: object) -> bool:
    """Whether it is a formula that is too long to print or simplify again at each step."""
    if not isinstance(value, Expr):
        return False
    is_deep_choice = value.op == "select" and value.depth > MAX_CHOICE_DEPTH
    return is_deep_choice or value.size > MAX_BRANCH_FORMULA


def _static_size(given: SupportsIndex) -> int:
    size = operator.index(given)
    if size < 0:
        raise ShapeError(f"a size cannot be negative, but one is {size}")
    if size.bit_length() > MAX_SIZE_BITS:
        raise LimitError(f"a size has over {MAX_SIZE_BITS} bits")
    return size


def _elements_of(ranges: Sequence[ValueRange], dims: Sequence[int]) -> tuple[Element, ...] | None:
    """The elements of a small tensor that is uniform, or is one arithmetic progression."""
    if len(ranges) > 1:
        return None
    (low, high, axes, step, _), count = ranges[0], math.prod(dims)
    if low == high:
        return (low,) * count
    if step is None or [dims[axis] for axis in axes] != [count]:
        return None
    first = low if step > 0 else high
    return tuple(first + step * index for index in range(count))


def _count_to_name(dims: Dims | None, dtype: DType | None) -> int | None:
    """How many elements a tensor has, if it looks like a size, a list of sizes or a flag."""
    if dims is None or dtype is None:
        return None
    if dtype.kind != "b" and (dtype.kind != "i" or dtype.itemsize < 4):
        return None
    if len(dims) == 1:
        return dims[0] if isinstance(dims[0], int) and dims[0] <= MAX_NAMED_ELEMENTS else None
    return 1 if {*dims} <= {1} else None
