"""What the adapters share: reading NumPy's arguments, and asking NumPy for dtypes."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from types import NoneType
from typing import Annotated, Any, NoReturn, TypeAlias, get_args, get_origin

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, Expr, Int, Truth, UndecidedError
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Function, rule
from symshape.engine.ir.subgraphs import signature_of
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.conversions import as_integer, as_tensor, is_weak, promote, weak_scalar
from symshape.ops.elementwise import cast
from symshape.ops.reshape import with_shape
from symshape.ops.slicing import take_range
from symshape.symbols.numpy_dispatch import PREFIX

IS_NUMPY_1 = np.__version__.startswith("1.")

NumpyFunction: TypeAlias = Callable[..., object]
Decoder: TypeAlias = Callable[[Context, object], object]
WeakScalar: TypeAlias = int | float | complex | Expr

_INT32_MAX = 2**31 - 1


def as_integers(op: Context, value: object) -> Sequence[Dim]:
    if isinstance(value, TensorType) and value.rank:
        value = op.ints(value)
    return [*map(as_integer, value if isinstance(value, list | tuple | range) else [value])]


def as_arrays(op: Context, value: object) -> Sequence[TensorType]:
    if isinstance(value, TensorType):
        return rows_of(op, value)
    if not isinstance(value, list | tuple):
        raise TypeError(f"expected a list or tuple of tensors, not {value!r}")
    return [as_tensor(op, item) for item in value]


def as_operand(op: Context, value: object) -> TensorType | WeakScalar:
    return value if isinstance(value, WeakScalar) and is_weak(value) else as_tensor(op, value)


def _refuse_out(op: Context, value: object) -> NoReturn:
    raise TypeError("pass `out` as a keyword")


# An adapter's parameter of one of these types, or that `| None`, arrives decoded by its function.
Array: TypeAlias = Annotated[TensorType, as_tensor]  # from anything that `numpy.asarray` takes
Arrays: TypeAlias = Annotated[Sequence[TensorType], as_arrays]
Operand: TypeAlias = Annotated[TensorType | WeakScalar, as_operand]
Integer: TypeAlias = Annotated[int | Int, lambda op, value: as_integer(value)]
Integers: TypeAlias = Annotated[Sequence[int | Int], as_integers]  # from one integer too
Out: TypeAlias = Annotated[None, _refuse_out]  # holds the place of `out`, which is a keyword here


def adapter(*names: str, tags: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Register a function that has the signature of NumPy's of these names, by default its own."""

    def register(function: Function) -> Function:
        for name in names or [function.__name__]:
            rule(PREFIX + name, tags=tags)(_decoding(name, function))
        return function

    return register


def table_row(
    name: str, function: Callable[..., object], *fixed: object, tags: tuple[str, ...] = ()
) -> None:
    """Register an adapter that serves many names, with its first arguments fixed for this one."""
    rule(PREFIX + name, tags=tags)(functools.partial(_decoding(name, function, len(fixed)), *fixed))


def _decoding(name: str, function: Callable[..., object], fixed: int = 0) -> Callable[..., object]:
    """The function with its arguments decoded. `op` follows the `fixed` ones."""

    @functools.wraps(function)
    def decoded(*args: Any, **kwargs: object) -> object:
        op, (positional, by_name) = args[fixed], decoders_of(function)
        if not kwargs.keys() <= by_name.keys() and not signature_of(function).takes_any_keyword:
            keyword = min(kwargs.keys() - by_name.keys())
            raise TypeError(f"on symbolic tensors, numpy.{name} takes no argument {keyword!r}")
        leading = [decode(op, value) for decode, value in zip(positional, args, strict=False)]
        keywords = {key: by_name.get(key, _as_it_is)(op, value) for key, value in kwargs.items()}
        return function(*leading, *args[len(positional) :], **keywords)

    return decoded


@functools.cache
def decoders_of(function: Callable[..., object]) -> tuple[list[Decoder], dict[str, Decoder]]:
    """Those of the positional parameters, and those of all by name. Read at the first call."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    by_name = {parameter.name: _decoder(parameter.annotation) for parameter in parameters}
    return [by_name[p.name] for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD], by_name


def _decoder(annotation: object) -> Decoder:
    members = [annotation, *get_args(annotation)]
    marked = next((member for member in members if get_origin(member) is Annotated), None)
    if marked is None:
        return _as_it_is
    decode: Decoder = get_args(marked)[1]
    if NoneType not in members:
        return decode
    return lambda op, value: None if value is None else decode(op, value)


def _as_it_is(op: Context, value: object) -> object:
    return value


def probe_all(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (1,), **kwargs: object
) -> list[DType] | None:
    """The dtypes of what NumPy gives for tiny arrays; None if an operand's is undetermined."""
    if any(isinstance(x, TensorType) and x.dtype is None for x in operands):
        return None
    samples = [
        np.ones(sizes, x.dtype) if isinstance(x, TensorType) else weak_scalar(x) for x in operands
    ]
    with np.errstate(all="ignore"):
        result = function(*samples, **kwargs)
    return [np.asarray(part).dtype for part in (result if isinstance(result, tuple) else [result])]


def probe(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (1,), **kwargs: object
) -> DType | None:
    """As `probe_all`, for one result."""
    found = probe_all(function, *operands, sizes=sizes, **kwargs)
    return None if found is None else found[0]


def elementwise_dtypes(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (0,), **options: object
) -> list[DType] | None:
    """The dtypes of a function's results; None if they are undetermined."""
    if not IS_NUMPY_1:
        return probe_all(function, *operands, sizes=sizes, **options)
    arrays = [x for x in operands if isinstance(x, TensorType) and x.dims != ()]
    integral = all(is_integral(array.dtype) for array in arrays)
    cases = list(itertools.product(*(_stand_ins(operand, integral) for operand in operands)))
    if not arrays:  # Among scalars alone, values do not count.
        cases = cases[:1]
    first, *others = (probe_all(function, *case, sizes=sizes, **options) for case in cases)
    return first if all(other == first for other in others) else None


def elementwise_dtype(
    function: NumpyFunction, /, *operands: object, sizes: Sequence[int] = (0,)
) -> DType | None:
    """As `elementwise_dtypes`, for one result."""
    found = elementwise_dtypes(function, *operands, sizes=sizes)
    return None if found is None else found[0]


def _stand_ins(operand: object, beside_integers: bool) -> list[object]:
    """Operands that between them promote in every way that this one may."""
    if isinstance(operand, Int) and beside_integers:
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


def promoted(
    op: Context, arrays: Arrays, dtype: DTypeLike | None = None, casting: str = "same_kind"
) -> list[TensorType]:
    """The arrays in one dtype, by default their common one."""
    target = promote(arrays) if dtype is None and arrays else dtype
    for array in arrays if dtype is not None else ():
        require_castable(array.dtype, dtype, casting)
    return [cast(op, array, target) for array in arrays]


def require_castable(source: DType | None, target: DTypeLike | None, casting: str) -> None:
    if source is None or target is None:
        return
    if not np.can_cast(source, target, casting):  # type: ignore[arg-type]
        raise TypeError(f"cannot cast {source} to {np.dtype(target)} under the rule {casting!r}")


def is_integral(dtype: DType | None) -> bool:
    return dtype is not None and dtype.kind in "biu"


def scalar_axes(op: Context, array: TensorType, axis: object) -> Integers | None:
    """Axes as NumPy's C code reads them, which lets a scalar have one."""
    if axis is None:
        return None
    axes = as_integers(op, axis)
    return [] if not array.rank and not isinstance(axis, tuple) and axes in ([0], [-1]) else axes


def flat(array: TensorType) -> TensorType:
    return with_shape(array, [array.size])


def along(op: Context, array: TensorType, axis: Dim | None) -> tuple[TensorType, int]:
    """An array and one of its axes. Without an axis, or at rank 0, the array is flattened."""
    if axis is None or not array.rank:
        array = flat(array)
    return array, op.axis(0 if axis is None else axis, array.rank)


def output_count(op: Context, count: Dim | None, what: str) -> int:
    """The length of a Python sequence of results, which cannot wait for an update."""
    count = op.simplify(count)
    if not isinstance(count, int):
        raise UndecidedError(f"{what} decides the number of results, so it must be a constant")
    return count


def settled(op: Context, condition: Truth) -> bool | None:
    """Whether a condition holds. If that is open, None, and the rule runs again at update."""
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
