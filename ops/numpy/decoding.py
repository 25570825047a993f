"""Helpers for the NumPy adapters: registration, decoding arguments, and finding dtypes.

An adapter has the signature of its NumPy function, with `op` in front. Its result's dtype comes
from calling the installed NumPy on tiny arrays, so it matches that version's promotion rules.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from types import NoneType
from typing import Annotated, Literal, NoReturn, TypeAlias, get_args, get_origin

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, Expr, Int, Truth, UndecidedError
from symshape.engine.ir import Outputs, signature_of
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Function, rule
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.conversions import as_integer, as_tensor, is_weak, promote, weak_scalar
from symshape.ops.elementwise import cast
from symshape.ops.reshape import with_shape
from symshape.ops.slicing import take_range
from symshape.symbols.numpy_dispatch import PREFIX

IS_NUMPY_1 = np.__version__.startswith("1.")

Adapter: TypeAlias = Callable[..., Outputs]
NumpyFunction: TypeAlias = Callable[..., object]
Decoder: TypeAlias = Callable[[Context, object], object]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
# A Python scalar or a symbol. It takes the precision of the arrays that it is combined with.
WeakScalar: TypeAlias = int | float | complex | Expr


# Decoding arguments

_INT32_MAX = 2**31 - 1


def as_integers(op: Context, value: object) -> Sequence[Dim]:
    """The integers in a sequence or a tensor. A single integer gives a list of one."""
    if isinstance(value, TensorType) and value.rank:
        value = op.ints(value)
    return [*map(as_integer, value if isinstance(value, list | tuple | range) else [value])]


def as_arrays(op: Context, value: object) -> Sequence[TensorType]:
    """The tensors in a list or a tuple, or the rows of one tensor."""
    if isinstance(value, TensorType):
        return rows_of(op, value)
    if not isinstance(value, list | tuple):
        raise TypeError(f"expected a list or tuple of tensors, not {value!r}")
    return [as_tensor(op, item) for item in value]


def as_operand(op: Context, value: object) -> TensorType | WeakScalar:
    """Like `as_tensor`, but a weak scalar stays a scalar."""
    return value if isinstance(value, WeakScalar) and is_weak(value) else as_tensor(op, value)


def _refuse_out(op: Context, value: object) -> NoReturn:
    raise TypeError("pass `out` as a keyword")


# If an adapter annotates a parameter with one of these types, the argument is first passed through
# the decoder in the annotation. If the annotation also allows None, then None is passed unchanged.
Array: TypeAlias = Annotated[TensorType, as_tensor]  # anything that `numpy.asarray` takes
Arrays: TypeAlias = Annotated[Sequence[TensorType], as_arrays]
Operand: TypeAlias = Annotated[TensorType | WeakScalar, as_operand]
Integer: TypeAlias = Annotated[int | Int, lambda op, value: as_integer(value)]
Integers: TypeAlias = Annotated[Sequence[int | Int], as_integers]  # one integer or several
Out: TypeAlias = Annotated[None, _refuse_out]  # keeps the position of NumPy's `out` parameter


# Registering adapters


def adapter(*names: str, tags: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Register an adapter for these NumPy functions, or else for the one with its own name."""

    def register(function: Function) -> Function:
        for name in names or [function.__name__]:
            rule(PREFIX + name, tags=tags)(_decoding(name, function))
        return function

    return register


def adapter_table(
    rows: Mapping[str, object], tags: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Register an adapter for each name in a table. That name's value is its first argument."""

    def register(function: Function) -> Function:
        for name, value in rows.items():
            table_row(name, function, value, tags=tags)
        return function

    return register


def numpy_functions(names: str) -> dict[str, NumpyFunction]:
    """A table for `adapter_table` that maps each of these names to NumPy's function."""
    return {name: getattr(np, name) for name in names.split()}


def table_row(name: str, function: Adapter, *fixed: object, tags: tuple[str, ...] = ()) -> None:
    """Register an adapter for one name, and fix the arguments that it takes before `op`."""
    rule(PREFIX + name, tags=tags)(functools.partial(_decoding(name, function, len(fixed)), *fixed))


def _decoding(name: str, function: Adapter, fixed: int = 0) -> Adapter:
    """Wrap an adapter so that its arguments are decoded. `fixed` arguments come before `op`."""

    @functools.wraps(function)
    def decoded(*args: object, **kwargs: object) -> Outputs:
        op, (positional, by_name) = args[fixed], _decoders_of(function)
        assert isinstance(op, Context)
        if not kwargs.keys() <= by_name.keys() and not signature_of(function).takes_any_keyword:
            keyword = min(kwargs.keys() - by_name.keys())
            raise TypeError(f"on symbolic tensors, numpy.{name} takes no argument {keyword!r}")
        leading = [decode(op, value) for decode, value in zip(positional, args, strict=False)]
        keywords = {key: by_name.get(key, _unchanged)(op, value) for key, value in kwargs.items()}
        return function(*leading, *args[len(positional) :], **keywords)

    return decoded


@functools.cache
def _decoders_of(function: Adapter) -> tuple[list[Decoder], dict[str, Decoder]]:
    """The decoders of an adapter's positional parameters, and those of all parameters by name."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    by_name = {parameter.name: _decoder(parameter.annotation) for parameter in parameters}
    return [by_name[p.name] for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD], by_name


def _decoder(annotation: object) -> Decoder:
    members = [annotation, *get_args(annotation)]
    marked = next((member for member in members if get_origin(member) is Annotated), None)
    if marked is None:
        return _unchanged
    decode: Decoder = get_args(marked)[1]
    if NoneType not in members:
        return decode
    return lambda op, value: None if value is None else decode(op, value)


def _unchanged(op: Context, value: object) -> object:
    return value


# Dtypes


def probe_dtypes(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (1,), **kwargs: object
) -> list[DType] | None:
    """The dtypes of a function's results, or None if the dtype of an operand is undetermined.

    The function is called with an array of shape `sizes` in place of each tensor.
    """
    if any(isinstance(x, TensorType) and x.dtype is None for x in operands):
        return None
    samples = [
        np.ones(sizes, x.dtype) if isinstance(x, TensorType) else weak_scalar(x) for x in operands
    ]
    with np.errstate(all="ignore"):
        result = function(*samples, **kwargs)
    return [np.asarray(part).dtype for part in (result if isinstance(result, tuple) else [result])]


def probe_dtype(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (1,), **kwargs: object
) -> DType | None:
    """Like `probe_dtypes`, for a function with one result."""
    found = probe_dtypes(function, *operands, sizes=sizes, **kwargs)
    return None if found is None else found[0]


def elementwise_dtypes(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (0,)
) -> list[DType] | None:
    """Like `probe_dtypes`, but it also follows NumPy 1 in promoting scalars by their values.

    In NumPy 1, `int8` with the scalar 300 gives `int16`, and an array of rank 0 counts as a scalar.
    If a value is unknown and could matter, the result is None. A symbol does not widen floats or
    integers of 32 bits or more, just as in NumPy 2.
    """
    if not IS_NUMPY_1:
        return probe_dtypes(function, *operands, sizes=sizes)
    arrays = [x for x in operands if isinstance(x, TensorType) and x.dims != ()]
    integral = all(is_integral(array.dtype) for array in arrays)
    cases = list(
        itertools.product(*(_promotion_samples(operand, integral) for operand in operands))
    )
    if not arrays:  # If all operands are scalars, NumPy ignores their values.
        cases = cases[:1]
    first, *others = (probe_dtypes(function, *case, sizes=sizes) for case in cases)
    return first if all(other == first for other in others) else None


def elementwise_dtype(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (0,)
) -> DType | None:
    """Like `elementwise_dtypes`, for a function with one result."""
    found = elementwise_dtypes(function, *operands, sizes=sizes)
    return None if found is None else found[0]


def _promotion_samples(operand: object, with_integer_arrays: bool) -> list[object]:
    """Sample operands that cover every way in which NumPy 1 may promote this one."""
    if isinstance(operand, Int) and with_integer_arrays:
        return [1, _INT32_MAX, -_INT32_MAX]
    if not isinstance(operand, TensorType) or operand.dims or operand.dtype is None:
        return [operand]
    dtype = operand.dtype
    values: list[object] = [1]
    if operand.values and not isinstance(operand.values[0], Expr):
        values = [operand.values[0]]
    elif dtype.kind in "iufc":
        limits = np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype)
        values += [limits.min, limits.max]
    scalars: list[object] = [np.array(value, dtype) for value in values]
    return scalars if operand.dims == () else [operand, *scalars]


def with_options(function: NumpyFunction, options: Mapping[str, object]) -> NumpyFunction:
    """A NumPy function with the keyword arguments that the user passed."""
    return functools.partial(function, **options)


def promoted(
    op: Context, arrays: Arrays, dtype: DTypeLike | None = None, casting: Casting = "same_kind"
) -> list[TensorType]:
    """Cast the arrays to `dtype`, or else to their common dtype."""
    target = promote(arrays) if dtype is None and arrays else dtype
    for array in arrays if dtype is not None else ():
        require_castable(array.dtype, dtype, casting)
    return [cast(op, array, target) for array in arrays]


def require_castable(source: DType | None, target: DTypeLike | None, casting: Casting) -> None:
    if source is None or target is None:
        return
    if not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast {source} to {np.dtype(target)} under the rule {casting!r}")


def is_integral(dtype: DType | None) -> bool:
    """Whether the dtype is known to be an integer or bool."""
    return dtype is not None and dtype.kind in "biu"


# Shapes and axes


def scalar_axes(op: Context, array: TensorType, axis: object) -> Integers | None:
    """Decode `axis` as NumPy's C code does, which accepts axis 0 or -1 for an array of rank 0."""
    if axis is None:
        return None
    axes = as_integers(op, axis)
    return [] if not array.rank and not isinstance(axis, tuple) and axes in ([0], [-1]) else axes


def flat(array: TensorType) -> TensorType:
    return with_shape(array, [array.size])


def array_and_axis(op: Context, array: TensorType, axis: Dim | None) -> tuple[TensorType, int]:
    """The array and its axis, counted from the front.

    If `axis` is None or the array has rank 0, the array is flattened first.
    """
    if axis is None or not array.rank:
        array = flat(array)
    return array, op.axis(0 if axis is None else axis, array.rank)


def output_count(op: Context, count: Dim | None, what: str) -> int:
    """The number of results of a function. It must be a constant, since they form a Python list."""
    count = None if count is None else op.simplify(count)
    if not isinstance(count, int):
        raise UndecidedError(f"{what} decides the number of results, so it must be a constant")
    return count


def decide(op: Context, condition: Truth) -> bool | None:
    """Whether a condition holds, or None if it is undecided. The rule then reruns at an update."""
    verdict = op.prove(condition)
    if verdict is None and isinstance(condition, Expr):
        op.retry_when_known([condition])
    return verdict


def rows_of(op: Context, array: TensorType, axis: Dim = 0) -> list[TensorType]:
    """The array's slices along an axis, without that axis."""
    size = None if array.dims is None else array.shape[op.axis(axis, array.rank)]
    count = output_count(op, size, f"the size of axis {axis}")
    index = op.axis(axis, array.rank)
    shape = [*array.shape[:index], *array.shape[index + 1 :]]
    return [with_shape(take_range(array, index, i, 1, 1), shape) for i in range(count)]
