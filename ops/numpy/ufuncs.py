"""Universal functions, their methods, and the other functions that work element by element."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from symshape.algebra import Int, all_of, maximum, minimum, ne
from symshape.algebra.expressions.scalars import as_truth
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import DType, TensorType, is_empty
from symshape.ops.broadcast import broadcast_shapes, broadcast_to
from symshape.ops.conversions import as_tensor, promote
from symshape.ops.elementwise import cast, elementwise
from symshape.ops.getitem import getitem, setitem
from symshape.ops.linalg import core_shapes
from symshape.ops.matmul import matmul
from symshape.ops.numpy.decoding import (
    IS_NUMPY_1,
    Array,
    Casting,
    Integer,
    NumpyFunction,
    Operand,
    Out,
    adapter,
    adapter_table,
    as_operand,
    elementwise_dtype,
    elementwise_dtypes,
    is_integral,
    numpy_functions,
    probe_dtype,
    require_castable,
    table_row,
    with_options,
)
from symshape.ops.operands import require_broadcastable, require_shape
from symshape.ops.reshape import move_axes, with_shape
from symshape.ops.values.masks import Derived
from symshape.ops.values.ranges import value_range
from symshape.symbols.numpy_dispatch import STRETCHES, WRITES

# The ufuncs through which integer and bool elements are tracked, each with the operation in
# `ops/values/arithmetic.py` that computes them.
OPERATORS = {
    "add": "add", "subtract": "sub", "multiply": "mul", "negative": "neg", "absolute": "abs",
    "floor_divide": "floordiv", "remainder": "mod", "minimum": "min", "maximum": "max",
    "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt",
    "greater_equal": "ge", "logical_and": "and", "logical_or": "or", "logical_xor": "xor",
    "logical_not": "not", "bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor",
    "invert": "not",
}  # fmt: skip
_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)


def require_fits(op: Context, value: object, dtype: DType | None) -> None:
    """NumPy refuses a Python integer that an integer dtype cannot hold."""
    if isinstance(value, int | Int) and dtype is not None and dtype.kind in "iu":
        limits = np.iinfo(dtype)
        wide = dtype.itemsize == 8  # No real size comes near the limits of 64 bits.
        for bound in (
            (wide and limits.min < 0) or value >= limits.min,
            wide or value <= limits.max,
        ):
            op.require(bound, f"{value} is out of bounds for {dtype}")


def _operator(op: Context, ufunc: np.ufunc, tensors: Sequence[TensorType]) -> str:
    """The operation that computes the result's elements, or "" if they are not tracked."""
    operator = OPERATORS.get(ufunc.__name__, "")
    if not all(is_integral(tensor.dtype) for tensor in tensors):
        return ""
    if operator in ("floordiv", "mod"):  # NumPy allows a divisor of 0, but the rule does not.
        divisors = tensors[1].values or [0]
        return operator if op.holds(all_of(map(as_truth, divisors))) else ""
    return operator


def _call(
    ufunc: np.ufunc, op: Context, *inputs: object, where: Array | None = None, **options: object
) -> list[TensorType]:
    if len(inputs) != ufunc.nin:
        raise TypeError(f"{ufunc.__name__} takes {ufunc.nin} operands, not {len(inputs)}")
    operands = [as_operand(op, value) for value in inputs]
    tensors = [as_tensor(op, operand) for operand in operands]
    always_bool = {loop[-1] for loop in ufunc.types} - {"O"} == {"?"}
    undetermined = [np.dtype(bool) if always_bool else None] * ufunc.nout
    dtypes = elementwise_dtypes(with_options(ufunc, options), *operands) or undetermined
    if ufunc is np.power and tensors[0].dtype == bool and isinstance(operands[1], Int):
        # `x ** 2` calls `square`, which gives another dtype for bools.
        dtypes = dtypes if op.holds(ne(operands[1], 2)) else undetermined
    for operand in () if IS_NUMPY_1 else operands:  # NumPy 1 widens the dtype instead.
        require_fits(op, operand, dtypes[0])
    operator = "" if options or where is not None else _operator(op, ufunc, tensors)
    results = [elementwise(op, operator, [*tensors, *filter(None, [where])], d) for d in dtypes]
    if ufunc in _COMPARISONS and not (operator or options or where):
        return [Derived(results[0], OPERATORS[ufunc.__name__], operands)]
    if ufunc is np.power and is_integral(dtypes[0]) and (exponents := value_range(tensors[1])):
        empty = is_empty(results[0].shape)
        op.require(empty | (exponents.low >= 0), "an integer cannot be raised to a negative power")
    return results


@adapter(tags=(STRETCHES,))
def ufunc(
    op: Context, function: np.ufunc, *inputs: object, where: Array | None = None, **options: object
) -> list[TensorType]:
    """Apply a ufunc from another library, such as `scipy.special.erf`."""
    if function.signature:
        raise TypeError(f"the ufunc {function.__name__} is not supported on symbolic tensors")
    return _call(function, op, *inputs, where=where, **options)


for _ufunc in {value for value in vars(np).values() if isinstance(value, np.ufunc)}:
    if not _ufunc.signature:
        table_row(_ufunc.__name__, _call, _ufunc, tags=(STRETCHES,))


@adapter("ufunc.outer")
def outer(
    op: Context,
    function: np.ufunc,
    a: Array,
    b: Array,
    *,
    where: Array | None = None,
    **options: object,
) -> list[TensorType]:
    return ufunc(op, function, with_shape(a, [*a.shape, *[1] * b.rank]), b, where=where, **options)


@adapter("matmul", "linalg.matmul")
def matrix_product(op: Context, a: Array, b: Array, /, **options: object) -> TensorType:
    if options.keys() & {"axes", "axis"}:
        raise TypeError("numpy.matmul with `axes` is not supported on symbolic tensors")
    return matmul(op, a, b, probe_dtype(with_options(np.matmul, options), a, b))


@adapter_table({"matvec": "(m,n),(n)->(m)", "vecmat": "(n),(n,m)->(m)"})
def _contract(
    signature: str, op: Context, a: Array, b: Array, /, *, dtype: DTypeLike | None = None
) -> TensorType:
    (shape,) = core_shapes(op, signature, [a.shape, b.shape])
    op.count_flops(2, a.shape[-1], *shape)
    return TensorType(shape, probe_dtype(np.matmul, a, b, dtype=dtype))


@adapter("vecdot", "linalg.vecdot")
def vecdot(
    op: Context, a: Array, b: Array, /, *, axis: Integer = -1, dtype: DTypeLike | None = None
) -> TensorType:
    a, b = (move_axes(op, vectors.like(), [axis], [-1]) for vectors in (a, b))
    return _contract("(n),(n)->()", op, a, b, dtype=dtype)


@adapter()
def store(op: Context, out: Array, result: Array, casting: Casting, stretches: bool) -> TensorType:
    """The type of the array passed as `out=`, after `result` has been written to it."""
    require_castable(result.dtype, out.dtype, casting)
    if out.dims is None or result.dims is None:
        return out.like()
    if not stretches:
        require_shape(op, out, result.shape, "`out`")
    return broadcast_to(op, cast(op, result, out.dtype), out.shape)


@adapter(tags=(WRITES,))
def copyto(
    op: Context,
    dst: Array,
    src: Operand,
    casting: Casting = "same_kind",
    where: Array | None = None,
) -> TensorType:
    source = src.dtype if isinstance(src, TensorType) else promote([dst, src])
    require_castable(source, dst.dtype, casting)
    require_broadcastable(op, where, dst.shape)
    return setitem(op, dst, ..., src)


@adapter("ufunc.at", tags=(WRITES,))
def at(
    op: Context, function: np.ufunc, a: Array, index: object, b: Array | None = None
) -> TensorType:
    require_broadcastable(op, b, getitem(op, a, index).shape)
    return a.like()


@adapter()
def astype(
    op: Context,
    x: Array,
    dtype: DTypeLike,
    order: str = "K",
    casting: Casting = "unsafe",
    subok: bool = True,
    copy: bool = True,
    device: object = None,
) -> TensorType:
    require_castable(x.dtype, np.dtype(dtype), casting)
    return cast(op, x, np.dtype(dtype))


@adapter()
def copy(op: Context, a: Array, order: str = "K", subok: bool = False) -> TensorType:
    return a


def choose(op: Context, condition: TensorType, x: Operand, y: Operand) -> TensorType:
    """`numpy.where` with three arguments."""
    dtype = elementwise_dtype(np.where, condition, x, y)
    choices = [cast(op, as_tensor(op, choice), dtype) for choice in (x, y)]
    return elementwise(op, "select", [cast(op, condition, bool), *choices], dtype)


@adapter(tags=(STRETCHES,))
def clip(
    op: Context,
    a: Array,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    out: Out = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
    **options: object,
) -> TensorType:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    dtype = elementwise_dtype(with_options(np.clip, options), a, low, high)
    if options:
        bounds = [as_tensor(op, bound) for bound in (low, high) if bound is not None]
        return elementwise(op, "", [a, *bounds], dtype)
    for operator, bound in (("max", low), ("min", high)):
        if isinstance(bound, Int) and dtype is not None and dtype.kind in "iu":
            # NumPy ignores a lower bound below the dtype's range, and an upper bound above it.
            limits = np.iinfo(dtype)
            inner = maximum(bound, limits.min) if operator == "max" else minimum(bound, limits.max)
            require_fits(op, op.simplify(inner), dtype)
        if bound is not None:
            operands = [a, as_tensor(op, bound)]
            a = elementwise(op, operator if is_integral(dtype) else "", operands, dtype)
    return a


@adapter()
def isclose(
    op: Context,
    a: Array,
    b: Array,
    rtol: object = 1e-05,
    atol: object = 1e-08,
    equal_nan: bool = False,
) -> TensorType:
    shapes = [as_tensor(op, operand).shape for operand in (a, b, rtol, atol)]
    return TensorType(broadcast_shapes(op, *shapes), bool)


@adapter()
def nan_to_num(
    op: Context,
    x: Array,
    copy: bool = True,
    nan: Array | None = None,
    posinf: Array | None = None,
    neginf: Array | None = None,
) -> TensorType:
    if x.dims is not None and not is_integral(x.dtype):  # Integers are returned as they are.
        for replacement in (nan, posinf, neginf):
            require_broadcastable(op, replacement, x.shape)
    return x.like()


@adapter_table(numpy_functions("angle around fix i0 imag real round sinc"))
@adapter_table(numpy_functions("iscomplex isneginf isposinf isreal"))
def _same_shape(
    function: NumpyFunction, op: Context, x: Array, /, *args: object, **options: object
) -> TensorType:
    if any(isinstance(option, TensorType) for option in (*args, *options.values())):
        raise TypeError(f"the options of numpy.{function.__name__} must be scalars")
    return TensorType(x.dims, probe_dtype(with_options(function, options), x, *args))
