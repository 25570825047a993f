"""What the adapters share: reading NumPy's arguments, and asking NumPy for dtypes."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Dim, UndecidedError
from symshape.engine.handles.numpy_dispatch import PREFIX
from symshape.engine.ir.context import Context
from symshape.engine.ir.registry import Function, rule
from symshape.engine.ir.types import DType, TensorType
from symshape.ops.conversions import as_integer, as_tensor
from symshape.ops.dtypes import is_weak, promote, weak_scalar
from symshape.ops.elementwise import cast
from symshape.ops.reshape import with_shape
from symshape.ops.slicing import take_range

# An adapter's parameter with one of these annotations, or that `| None`, arrives decoded.
Array: TypeAlias = TensorType  # from anything that `numpy.asarray` takes
Arrays: TypeAlias = Sequence[TensorType]
Operand: TypeAlias = Any  # an `Array`, or a weak scalar as it is
Integer: TypeAlias = Dim
Integers: TypeAlias = Sequence[Dim]  # from one integer too
Out: TypeAlias = None  # holds the place of `out`, which only works as a keyword


def as_integers(op: Context, value: Any) -> Sequence[Dim]:
    if isinstance(value, TensorType) and value.rank:
        value = op.ints(value)
    return [*map(as_integer, value if isinstance(value, list | tuple | range) else [value])]


def as_arrays(op: Context, value: Any) -> Sequence[TensorType]:
    if isinstance(value, TensorType):
        return rows_of(op, value)
    if not isinstance(value, list | tuple):
        raise TypeError(f"expected a list or tuple of tensors, not {value!r}")
    return [as_tensor(op, item) for item in value]


def as_operand(op: Context, value: Any) -> Operand:
    return value if is_weak(value) else as_tensor(op, value)


def _refuse_out(op: Context, value: Any) -> NoReturn:
    raise TypeError("pass `out` as a keyword")


_DECODERS: dict[str, Callable[[Context, Any], Any]] = {
    "Array": as_tensor,
    "Arrays": as_arrays,
    "Operand": as_operand,
    "Integer": lambda op, value: as_integer(value),
    "Integers": as_integers,
    "Out": _refuse_out,
}


def adapter(*names: str, tags: tuple[str, ...] = ()) -> Callable[[Function], Function]:
    """Register a function that has the signature of NumPy's of these names, by default its own."""

    def register(function: Function) -> Function:
        for name in names or [function.__name__]:
            rule(PREFIX + name, tags=tags)(_decoding(function))
        return function

    return register


def table_row(
    name: str, function: Callable[..., Any], *fixed: Any, tags: tuple[str, ...] = ()
) -> None:
    """Register an adapter that serves many names, with its first arguments fixed for this one."""
    rule(PREFIX + name, tags=tags)(functools.partial(_decoding(function, len(fixed)), *fixed))


def _decoding(function: Callable[..., Any], fixed: int = 0) -> Callable[..., Any]:
    code, annotations = function.__code__, function.__annotations__
    positional = code.co_varnames[: code.co_argcount]

    def decode(op: Context, name: str, value: Any) -> Any:
        kind = annotations.get(name, "")
        if value is None and kind.endswith(("None", "Out")):
            return None
        decoder = _DECODERS.get(kind.removesuffix(" | None"))
        return value if decoder is None else decoder(op, value)

    @functools.wraps(function)
    def decoded(*args: Any, **kwargs: Any) -> Any:
        decode_in = functools.partial(decode, args[fixed])
        named = map(decode_in, positional, args)
        keywords = {name: decode_in(name, value) for name, value in kwargs.items()}
        return function(*named, *args[len(positional) :], **keywords)

    return decoded


def probe(
    function: Callable[..., Any], *operands: Any, sizes: Sequence[int] = (1,), **kwargs: Any
) -> Any:
    """The dtype, or dtypes, that NumPy gives for tiny arrays; None if one is undetermined."""
    if any(isinstance(x, TensorType) and x.dtype is None for x in operands):
        return None
    samples = [
        np.ones(sizes, x.dtype) if isinstance(x, TensorType) else weak_scalar(x) for x in operands
    ]
    with np.errstate(all="ignore"):
        result = function(*samples, **kwargs)
    if isinstance(result, tuple):
        return [part.dtype for part in result]
    return np.asarray(result).dtype


def promoted(
    op: Context, arrays: Arrays, dtype: DTypeLike | None = None, casting: Any = "same_kind"
) -> list[TensorType]:
    """The arrays in one dtype, by default their common one."""
    target = promote(arrays) if dtype is None and arrays else dtype
    for array in arrays if dtype is not None else ():
        require_castable(array.dtype, dtype, casting)
    return [cast(op, array, target) for array in arrays]


def require_castable(source: DType | None, target: DTypeLike | None, casting: Any) -> None:
    if source is not None and target is not None and not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast {source} to {np.dtype(target)} under the rule {casting!r}")


def is_integral(dtype: DType | None) -> bool:
    return dtype is not None and dtype.kind in "biu"


def scalar_axes(op: Context, array: TensorType, axis: Any) -> Integers | None:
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


def rows_of(op: Context, array: TensorType, axis: Dim = 0) -> list[TensorType]:
    """The array's slices along an axis, without that axis."""
    size = None if array.dims is None else array.shape[op.axis(axis, array.rank)]
    count = output_count(op, size, f"the size of axis {axis}")
    index = op.axis(axis, array.rank)
    shape = [*array.shape[:index], *array.shape[index + 1 :]]
    return [with_shape(take_range(array, index, i, 1, 1), shape) for i in range(count)]
