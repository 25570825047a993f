"""Replacements for the few functions that do not treat symbolic sizes as they treat ints."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable, Iterator, Sequence, Sized
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jax import lax

from symshape.algebra import Dim, Int, as_dim, clamp, eq, minimum
from symshape.engine.ir.types import from_front
from symshape.frontends.tracing.introspection.patches import (
    SYMBOLIC_LEN,
    Conversion,
    Function,
    called,
    if_any_argument,
    namespaces_of,
    replaced,
    shadowed_everywhere,
    shadowed_globals,
    type_tests,
    writing_json,
)
from symshape.frontends.tracing.jax import internals
from symshape.frontends.tracing.jax.numbers import (
    NUMBER_TYPES,
    Numbers,
    SymbolicInt,
    SymbolicNumber,
    as_numpy,
    formula_of,
)
from symshape.frontends.tracing.jax.questions import Questions
from symshape.frontends.tracing.structures import Traceable, code_of

_LAYER_LIBRARIES = ("flax.", "keras.src.")  # Their layers call `int` and `len` on sizes too.
_MAX_OPTIMAL_OPERANDS = 4  # Up to here, an einsum tries every order.
_TYPE_TESTS = type_tests({kind: kind.builtin for kind in NUMBER_TYPES})
_CONVERSIONS = {
    **SYMBOLIC_LEN,
    called("int"): Conversion(int, NUMBER_TYPES, lambda number: number.converted("trunc")),
    called("float"): Conversion(float, NUMBER_TYPES, lambda number: number.converted("sym_float")),
}


@contextmanager
def symbolic_sizes(function: Traceable) -> Iterator[None]:
    """Inside the block, JAX and the built-ins that this function calls accept our numbers."""
    substitutes: dict[str, Function] = {
        "reshape": _new_shape,
        "index": _index,
        "parse index": _parse_index,
        "distinct": _distinct,
        "scan length": _scan_length,
        "squeeze": _squeeze,
        "as value": _as_value,
    }
    own, modules = namespaces_of(code_of(function)), list(sys.modules.items())
    layers = [vars(module) for name, module in modules if name.startswith(_LAYER_LIBRARIES)]
    root = if_any_argument((SymbolicNumber,), lambda number: number.calculate("sqrt", number))
    with (
        internals.accepting(NUMBER_TYPES, _plan_einsum),
        internals.replacing(substitutes),
        shadowed_globals(internals.array_namespaces(), {"len": _length}),
        shadowed_globals(own, _CONVERSIONS | _TYPE_TESTS),
        shadowed_everywhere(_TYPE_TESTS),
        shadowed_globals(layers, _CONVERSIONS),
        replaced(math, "sqrt", root),
        replaced(*writing_json(SymbolicNumber, SymbolicNumber.value)),
        replaced(np, "prod", lambda original: partial(_product, original)),
    ):
        yield


def _numbers_of(sizes: Iterable[object]) -> Numbers | None:
    """The run that these sizes belong to, or None if none is symbolic."""
    return next((size.numbers for size in sizes if isinstance(size, SymbolicInt)), None)


def _is_size(value: object) -> bool:
    return isinstance(value, int | np.integer | SymbolicInt) and not isinstance(value, bool)


def _dim(size: object) -> Dim:
    return as_dim(size if isinstance(size, Int) else formula_of(size))


def _dims(shape: object) -> list[Dim]:
    assert isinstance(shape, tuple)
    return [*map(_dim, shape)]


def _length(value: Sized, /) -> object:
    """JAX's `len`. It tests whether shapes are equal by counting a set, which compares hashes."""
    if isinstance(value, set) and len(value) > 1:
        items = sorted(value, key=repr)
        return sum(item not in items[:index] for index, item in enumerate(items))
    return SYMBOLIC_LEN["len"](value)


def _product(original: Function, *args: object, **options: object) -> object:
    """NumPy would return a product of objects as it is, where one of ints is an `int64`."""
    product = original(*args, **options)
    return as_numpy(product) if isinstance(product, SymbolicNumber | int | float) else product


def _as_value(original: Function, size: object) -> object:
    """JAX leaves an int as it is, and then computes in Python, where dividing by 0 is an error."""
    return size if isinstance(size, SymbolicNumber) else original(size)


def _squeeze(original: Function, array: jax.Array, axes: Sequence[int] | None) -> object:
    """JAX refuses to look for the axes of size 1 in a symbolic shape."""
    ones = (axis for axis, size in enumerate(array.shape) if size == 1)
    return original(array, tuple(ones) if axes is None else axes)


def _new_shape(original: Function, array: jax.Array, target: jax.typing.ArrayLike) -> object:
    """The shape after a reshape. JAX checks the number of elements only for constant shapes."""
    sizes = list(target) if np.iterable(target) else [target]
    numbers = _numbers_of([*array.shape, *sizes])
    if numbers is None:
        return original(array, target)
    wanted = jax.core.ShapedArray(sizes, array.dtype).shape  # JAX rejects what is not a size.
    shape = numbers.questions.apply("jax::new_shape", _dims(array.shape), _dims(wanted))
    return tuple(map(numbers.box, _dims(shape)))


def _require_equal(sizes: Sequence[object], message: str) -> bool:
    """Make it a constraint that these sizes are equal. Returns False unless some are symbolic."""
    numbers = _numbers_of(sizes)
    if numbers is None or not all(map(_is_size, sizes)):
        return False
    for size in sizes[1:]:
        numbers.questions.require(eq(_dim(sizes[0]), _dim(size)), message)
    return True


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
    if _require_equal(sizes, "the scanned axes differ"):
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
    ranges: list[_AxisSlice] = []
    shape: list[Dim] = []
    for item in items:
        if item is not None:
            ranges.append(_range_of(numbers.questions, item, _dim(array.shape[len(ranges)])))
        if item is None or isinstance(item, slice):
            shape.append(1 if item is None else ranges[-1].length)
    array = lax.rev(array, [axis for axis, taken in enumerate(ranges) if taken.is_backward])
    bounds = ([numbers.box(taken[column]) for taken in ranges] for column in range(3))
    return lax.reshape(lax.slice(array, *bounds), [*map(numbers.box, shape)])


class _AxisSlice(NamedTuple):
    """The positions that an index takes of one axis, counted from its end if `is_backward`."""

    start: Dim
    limit: Dim
    stride: Dim
    length: Dim
    is_backward: bool = False


def _sizes_in(item: object) -> list[object]:
    if not isinstance(item, slice):
        return [item]
    return [part for part in (item.start, item.stop, item.step) if part is not None]


def _range_of(questions: Questions, item: object, size: Dim) -> _AxisSlice:
    if not isinstance(item, slice):
        questions.require(size >= 1, "an empty axis cannot be indexed")
        # JAX moves an index that is out of range to the nearest end.
        index = _dim(item)
        position = clamp(from_front(index, size), 0, size - 1)
        return _AxisSlice(position, position + 1, 1, 1)
    ends = (None if end is None else _dim(end) for end in (item.start, item.stop, item.step))
    start, _, step, length = _dims(questions.apply("slice_bounds", slice(*ends), size))
    if is_backward := questions.decide(step < 0):
        start, step = size - 1 - start, -step
    limit = minimum(start + length * step, size)
    # JAX computes the length as `limit - start`, which should give back our shorter formula.
    return _AxisSlice(limit - length if step == 1 else start, limit, step, length, is_backward)


def _plan_einsum(
    *operands: object, optimize: object, **options: object
) -> tuple[list[object], object]:
    """Choose the order of an einsum's products, on which its FLOPs and its memory depend.

    The planner gets a size of 2 for each axis. The products will state what they need.
    """
    stand_ins = [
        jax.ShapeDtypeStruct([2] * len(x.shape), "float32") if hasattr(x, "shape") else x
        for x in operands
    ]
    originals = dict(zip(map(id, stand_ins), operands, strict=True))
    shapes = [x.shape for x in operands if hasattr(x, "shape")]
    if len(shapes) > 2 and (isinstance(optimize, str) or internals.is_einsum_search(optimize)):
        optimize = _einsum_order(stand_ins, shapes, optimize)
    used, contractions = internals.contract_path(*stand_ins, optimize=optimize, **options)
    return [originals[id(operand)] for operand in used], contractions


def _einsum_order(
    operands: Sequence[object], shapes: Sequence[Sequence[int]], method: object
) -> object:
    """Run JAX's search for the cheapest order, with a guard for each open comparison of costs."""
    inputs, output, _ = internals.parse_einsum(operands)
    sizes: dict[str, int] = {}
    for labels, shape in zip(inputs.split(","), shapes, strict=True):
        for label, size in zip(labels, shape, strict=True):
            if type(known := sizes.get(label, 1)) is int and known == 1:  # It is broadcast.
                sizes[label] = size
    # The other searches keep their costs in heaps, where ties would go unseen.
    if method not in ("auto", "optimal") or len(shapes) > _MAX_OPTIMAL_OPERANDS:
        sizes = {label: int(size) for label, size in sizes.items()}
    search = method if callable(method) else internals.einsum_search(method)
    return search([*map(frozenset, inputs.split(","))], frozenset(output), sizes, None)
