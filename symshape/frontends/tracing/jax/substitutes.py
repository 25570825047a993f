"""Replacements for the few functions that do not treat symbolic sizes as they treat ints."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import partial

import jax
import numpy as np
from jax import lax

from symshape.algebra import Dim, clamp, eq, select
from symshape.engine.ir.types import as_dim
from symshape.frontends.tracing.examples import value_at
from symshape.frontends.tracing.jax import internals
from symshape.frontends.tracing.jax.numbers import (
    NUMBER_TYPES,
    Boxed,
    Numbers,
    SymbolicInt,
    SymbolicNumber,
    formula_of,
)
from symshape.frontends.tracing.patches import (
    SYMBOLIC_LEN,
    Conversion,
    Function,
    called,
    if_any_argument,
    namespaces_of,
    replaced,
    shadowed_globals,
    type_tests,
)
from symshape.frontends.tracing.structures import Traceable, code_of

_BUILTINS = {
    **SYMBOLIC_LEN,
    **type_tests({kind: kind.builtin for kind in NUMBER_TYPES}),
    called("int"): Conversion(int, NUMBER_TYPES, lambda number: number.converted("trunc")),
    called("float"): Conversion(float, NUMBER_TYPES, lambda number: number.converted("sym_float")),
}


@contextmanager
def symbolic_sizes(function: Traceable) -> Iterator[None]:
    """Inside the block, JAX and the built-ins that this function calls accept our numbers."""
    substitutes = {
        "reshape": _new_shape,
        "index": _index,
        "parse index": _parse_index,
        "distinct": _distinct,
        "scan length": _scan_length,
        "squeeze": _squeeze,
        "as value": _as_value,
    }
    root = if_any_argument((SymbolicNumber,), lambda number: number.calculate("sqrt", number))
    with (
        internals.accepting(NUMBER_TYPES, _plan_einsum),
        internals.replacing({key: partial(partial, f) for key, f in substitutes.items()}),
        shadowed_globals(internals.array_namespaces(), {"len": _length}),
        shadowed_globals(namespaces_of(code_of(function)), _BUILTINS),
        replaced(math, "sqrt", root),
    ):
        yield


def _numbers_of(sizes: Iterable[object]) -> Numbers | None:
    """The run that these sizes belong to, or None if none is symbolic."""
    return next((size.numbers for size in sizes if isinstance(size, SymbolicInt)), None)


def _is_size(value: object) -> bool:
    return isinstance(value, int | np.integer | SymbolicInt) and not isinstance(value, bool)


def _dim(size: object) -> Dim:
    return as_dim(formula_of(size))


def _length(value: Sized, /) -> object:
    """JAX's `len`. It tests whether shapes are equal by counting a set, which compares hashes."""
    if isinstance(value, set) and len(value) > 1:
        items = sorted(value, key=repr)
        return sum(item not in items[:index] for index, item in enumerate(items))
    return SYMBOLIC_LEN["len"](value)


def _as_value(original: Function, size: object) -> object:
    """JAX leaves an int as it is, and then computes in Python, where dividing by 0 is an error."""
    return size if isinstance(size, SymbolicNumber) else original(size)


def _squeeze(original: Function, array: jax.Array, axes: Sequence[int] | None) -> object:
    """JAX refuses to look for the axes of size 1 in a symbolic shape."""
    ones = (axis for axis, size in enumerate(array.shape) if size == 1)
    return original(array, tuple(ones) if axes is None else axes)


def _new_shape(original: Function, array: jax.Array, target: object) -> object:
    """The shape after a reshape. JAX checks the number of elements only for constant shapes."""
    sizes = list(target) if isinstance(target, Iterable) and np.ndim(target) else [target]
    numbers = _numbers_of([*array.shape, *sizes])
    if numbers is None:
        return original(array, target)
    target = [_dim(size) for size in jax.core.ShapedArray(sizes, array.dtype).shape]
    shape = numbers.questions.apply("jax::new_shape", [*map(_dim, array.shape)], target)
    assert isinstance(shape, tuple)
    return tuple(numbers.box(as_dim(size)) for size in shape)


def _require_equal(sizes: Sequence[object], message: str) -> bool:
    """Make it a constraint that these sizes are equal. Returns False if none is symbolic."""
    numbers = _numbers_of(sizes)
    for size in sizes[1:] if numbers else ():
        numbers.questions.require(eq(_dim(sizes[0]), _dim(size)), message)
    return numbers is not None


def _distinct(original: Function, values: Iterable[object]) -> object:
    """`vmap` needs all its sizes to be equal, and would compare them by their hashes."""
    sizes = list(values)
    return sizes[:1] if _require_equal(sizes, "the mapped axes differ") else original(sizes)


def _scan_length(
    original: Function, arrays: Sequence[jax.Array], types: object, length: object
) -> object:
    """As `_distinct`, for `scan`, which would also fix the length that it is given."""
    if not all(getattr(array, "shape", ()) for array in arrays):
        return original(arrays, types, length)
    sizes = [array.shape[0] for array in arrays] + ([] if length is None else [length])
    if all(map(_is_size, sizes)) and _require_equal(sizes, "the scanned axes differ"):
        return sizes[0]
    return original(arrays, types, length)


def _parse_index(original: Function, index: Sequence[object], shape: object) -> object:
    """JAX takes no symbolic size as an index, but it takes a scalar array with that value."""
    return original(
        tuple(x.dimension_as_value() if isinstance(x, SymbolicInt) else x for x in index), shape
    )


def _index(original: Function, array: jax.Array, index: object, **options: object) -> object:
    """Index with ints and slices by `lax.slice`, as JAX does for constant shapes.

    For symbolic shapes JAX would use a gather, which hides the elements that are read.
    """
    items = list(index) if isinstance(index, tuple) else [index]
    taking = [item for item in items if item is not None and item is not ...]
    sizes = [size for item in taking for size in _sizes_in(item)]
    numbers = _numbers_of([*array.shape, *sizes])
    ellipses = [position for position, item in enumerate(items) if item is ...]
    is_basic = all(map(_is_size, sizes)) and len(taking) <= array.ndim and len(ellipses) <= 1
    if numbers is None or options or not is_basic:
        return original(array, index, **options)
    at = ellipses[0] if ellipses else len(items)
    items[at : at + 1] = [slice(None)] * (array.ndim - len(taking))
    starts, limits, strides, backward, shape = [], [], [], [], []
    for item in items:
        if item is None:
            shape.append(1)
            continue
        size = array.shape[len(starts)]
        if isinstance(item, slice):
            start, step, count = _slice_bounds(numbers, item, size)
            shape.append(count)
        else:
            numbers.questions.require(_dim(size) >= 1, "an empty axis cannot be indexed")
            start, step, count = _clamped_index(numbers, item, size), 1, 1
        if step < 0:
            backward.append(len(starts))
            start, step = size - 1 - start, -step
        limits.append(jax.core.min_dim(start + count * step, size))
        starts.append(limits[-1] - count if isinstance(step, int) and step == 1 else start)
        strides.append(step)
    return lax.reshape(lax.slice(lax.rev(array, backward), starts, limits, strides), shape)


def _sizes_in(item: object) -> list[object]:
    if not isinstance(item, slice):
        return [item]
    return [part for part in (item.start, item.stop, item.step) if part is not None]


def _slice_bounds(numbers: Numbers, index: slice, size: object) -> tuple[Boxed, Boxed, Boxed]:
    """The first position that a slice takes, its step, and the number of positions."""
    ends = (None if end is None else _dim(end) for end in (index.start, index.stop, index.step))
    bounds = numbers.questions.apply("slice_bounds", slice(*ends), _dim(size))
    start, _, step, count = map(numbers.box, bounds)
    return start, step, count


def _clamped_index(numbers: Numbers, index: object, size: object) -> object:
    """The position that an index reads. JAX moves one that is out of range to the nearest end."""
    position, length = _dim(index), _dim(size)
    return numbers.box(clamp(select(position < 0, position + length, position), 0, length - 1))


def _plan_einsum(*operands: object, **options: object) -> tuple[list[object], object]:
    """Choose the order of an einsum's products, as JAX would at the example's sizes.

    The order affects the FLOPs and the intermediate arrays, but not the result.
    """
    arrays = [operand for operand in operands if hasattr(operand, "shape")]
    numbers = _numbers_of(size for array in arrays for size in array.shape)
    example = numbers.questions.path.example()

    def planned(size_of: Callable[[object], int]) -> tuple[list[object], object]:
        stand_ins = [
            jax.ShapeDtypeStruct([*map(size_of, x.shape)], x.dtype) if hasattr(x, "shape") else x
            for x in operands
        ]
        originals = dict(zip(map(id, stand_ins), operands, strict=True))
        used, contractions = internals.contract_path(*stand_ins, **options)
        return [originals[id(operand)] for operand in used], contractions

    try:
        return planned(lambda size: value_at(_dim(size), example))
    except ValueError:  # The example's sizes disagree. The products will state what they need.
        return planned(lambda size: 2)
