"""Evaluates operators on constants in NumPy, with the results that a runtime would give.

An evaluator refuses any case in which runtimes may differ: overflow in a cast or a reduction,
division by zero, an index out of range, or a choice between 0.0 and -0.0. `is_exact` tells whether
a result may still differ in its last bits.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from onnx import helper, numpy_helper

from symshape.rewriting.folding.resizing import interpolates, resize
from symshape.rewriting.ir.constants import MAX_CONSTANT_BYTES, Array
from symshape.rewriting.ir.graph import OnnxNode

Evaluator: TypeAlias = Callable[..., Array | Sequence[Array]]

_EXACT: dict[str, Callable[..., object]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs,
    "Sign": np.sign, "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal, "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal, "Not": np.logical_not,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor, "IsNaN": np.isnan,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor,
    "BitwiseNot": np.invert, "Relu": lambda x: np.maximum(x, 0),
}  # fmt: skip
_ROUNDED: dict[str, Callable[..., object]] = {
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Exp": np.exp, "Log": np.log, "Tanh": np.tanh,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "Erf": np.vectorize(math.erf, otypes="d"),
}  # fmt: skip
_REDUCTIONS: dict[str, Callable[..., object]] = {
    "ReduceSum": np.sum, "ReduceProd": np.prod, "ReduceMax": np.max, "ReduceMin": np.min,
    "ReduceMean": np.mean,
}  # fmt: skip
_EXACT_ON_WHOLE_NUMBERS = {"Pow", "MatMul", "CumSum", "ReduceSum", "ReduceProd"}
# On floats, each runtime rounds these in its own way.
INEXACT = {
    *_ROUNDED,
    *_EXACT_ON_WHOLE_NUMBERS,
    "ReduceMean",
    "Gemm",
    "Softmax",
    "LayerNormalization",
}
# These only move elements, so they work for any dtype.
_MOVING = {
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Concat", "Split", "Slice", "Gather",
    "GatherElements", "GatherND", "Expand", "Tile", "ConstantOfShape", "Pad", "Trilu", "Where",
    "ScatterND", "Cast",
}  # fmt: skip
# These may drop the sign of a zero, or choose either of two zeros.
_BLIND_TO_SIGNS = {*_REDUCTIONS, "Relu", "Min", "Max", "Clip", "Where", "Range"}
_EXACT_IN_FLOAT, _EXACT_IN_DOUBLE = 2**24, 2**53
_MAX_CANCELLATION = 2**8  # The terms of a float sum may be this many times larger than the sum.
_LEAST_FOR_SIGMOID = -4  # Below it, onnxruntime's approximation has few correct digits.


class _CannotFold(ValueError):
    """The result is too large, or runtimes may differ on it."""


def evaluate_node(
    node: OnnxNode, inputs: Sequence[Array | None], most_bytes: int = MAX_CONSTANT_BYTES
) -> list[Array] | None:
    """A node's outputs, or None if it has to be left to the runtime."""
    dtypes = {array.dtype for array in inputs if array is not None}
    # Runtimes compute with half precision in a wider type, and some keep that between nodes.
    if node.kind not in _MOVING and not all(map(_is_native, dtypes)):
        return None
    if node.kind in _BLIND_TO_SIGNS and any(map(has_negative_zero, inputs)):
        return None
    try:
        with np.errstate(all="ignore"):
            result = EVALUATORS[node.kind](node, *inputs)
    # An invalid node is left for the runtime to report.
    except (ValueError, LookupError, TypeError, ArithmeticError):
        return None
    arrays = [np.asarray(x) for x in (result if isinstance(result, list) else [result])]
    fits = len(arrays) == len(node.outputs) and all(a.nbytes <= most_bytes for a in arrays)
    return arrays if fits else None


def is_exact(node: OnnxNode, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> bool:
    """Whether every runtime gives these outputs to the last bit.

    Sums and products of small natural numbers are never rounded, and an outer product only once.
    """
    if outputs[0].dtype.kind != "f" or not (node.kind in INEXACT or interpolates(node)):
        return True
    floats = [x for x in (*inputs, *outputs) if x is not None and x.dtype.kind == "f"]
    if node.kind not in _EXACT_ON_WHOLE_NUMBERS or any(np.signbit(x).any() for x in floats):
        return False
    if node.kind == "MatMul" and floats[0].shape[-1] == 1:
        return True
    return all(((x == np.rint(x)) & (x < _EXACT_IN_FLOAT)).all() for x in floats)


def _is_native(dtype: np.dtype[np.generic]) -> bool:
    return dtype.kind in "biu" or dtype in (np.float32, np.float64)


def has_negative_zero(x: Array | None) -> bool:
    is_float = x is not None and x.dtype.kind not in "biu"
    return x is not None and is_float and bool(np.signbit(x[x == 0]).any())


def _has_subnormal(x: Array) -> bool:
    return bool(((x != 0) & (abs(x) < np.finfo(x.dtype).smallest_normal)).any())


def _require(condition: object) -> None:
    if not condition:
        raise _CannotFold


def _check_size(shape: Sequence[int]) -> None:
    """Refuse a result that is too large, before any memory is allocated for it."""
    _require(min(shape, default=0) >= 0 and math.prod(map(int, shape)) <= MAX_CONSTANT_BYTES)


def _broadcast(node: OnnxNode, *operands: Array) -> None:
    # Before opset 7, this attribute aligns the operands differently.
    _require(not node.get_int("broadcast"))
    _check_size(np.broadcast_shapes(*(operand.shape for operand in operands)))


def _ints(node: OnnxNode, name: str, given: Array | None) -> list[int] | None:
    """A list of integers that older opsets take as an attribute, and newer ones as an input."""
    return node.get_ints(name) if given is None else [*given.ravel().tolist()]


def _elementwise(node: OnnxNode, *operands: Array) -> Array:
    _broadcast(node, *operands)
    _require(len({operand.dtype for operand in operands}) == 1)
    return np.asarray(_EXACT[node.kind](*operands))


def _rounded(node: OnnxNode, x: Array) -> Array:
    result = np.asarray(_ROUNDED[node.kind](x.astype("f8"))).astype(x.dtype)
    _require(not _has_subnormal(x) and not _has_subnormal(result))
    _require(node.kind != "Sigmoid" or not (x < _LEAST_FOR_SIGMOID).any())
    return result


def _accumulated(add_up: Callable[..., object], *operands: Array) -> Array:
    """Compute a sum. Refuses if the order of the terms or the accumulator's type could matter."""
    dtype = operands[0].dtype
    result = np.asarray(add_up(*operands)).astype(dtype)
    reach = np.max(np.asarray(add_up(*(abs(x.astype("f8")) for x in operands))), initial=0)
    if dtype.kind == "f":
        largest = float(np.max(abs(result), initial=0))
        _require(reach <= min(float(np.finfo(dtype).max), _MAX_CANCELLATION * largest))
    else:
        _require(reach <= min(np.iinfo(dtype).max, _EXACT_IN_DOUBLE - 1))
    return result


def _extreme(node: OnnxNode, *operands: Array) -> Array:
    _broadcast(node, *operands)
    _require(not any(np.isnan(operand).any() for operand in operands))
    return functools.reduce(np.minimum if node.kind == "Min" else np.maximum, operands)


def _clip(node: OnnxNode, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    _require(
        not node.proto.attribute
        and all(np.isfinite(a).all() for a in (x, low, high) if a is not None)
    )
    raised = x if low is None else np.maximum(x, low.reshape(()))
    return raised if high is None else np.minimum(raised, high.reshape(()))


def _div(node: OnnxNode, a: Array, b: Array) -> Array:
    _broadcast(node, a, b)
    if a.dtype.kind == "f":
        return np.asarray(a / b)
    _require(b.all())
    return np.asarray((a - np.fmod(a, b)) // b)  # towards zero


def _mod(node: OnnxNode, a: Array, b: Array) -> Array:
    _broadcast(node, a, b)
    _require(b.all())
    return np.asarray(np.fmod(a, b) if node.get_int("fmod") else np.mod(a, b))


def _pow(node: OnnxNode, base: Array, exponent: Array) -> Array:
    _broadcast(node, base, exponent)
    power = np.asarray(np.power(base.astype("f8"), exponent.astype("f8")))
    if base.dtype.kind != "f":  # Runtimes compute integer powers in floats too.
        _require(
            exponent.dtype.kind != "f"
            and (exponent >= 0).all()
            and (abs(power) < _EXACT_IN_FLOAT).all()
        )
    return power.astype(base.dtype)


def _where(node: OnnxNode, condition: Array, x: Array, y: Array) -> Array:
    _broadcast(node, condition, x, y)
    return np.where(condition, x, y)


def _cast(node: OnnxNode, x: Array) -> Array:
    _require(node.get_int("to"))  # Before opset 6, the attribute is a string.
    dtype = helper.tensor_dtype_to_np_dtype(node.get_int("to"))
    if _is_native(x.dtype) and _is_native(dtype):
        if x.dtype.kind == "f" and dtype.kind in "iu":
            _require((abs(x) <= np.iinfo(dtype).max // 2).all())
            _require(dtype.kind == "i" or (x >= 0).all())
        return x.astype(dtype)
    # A cast to or from half precision is folded only if it is exact.
    _require(all(_is_native(d) or d.name in ("float16", "bfloat16") for d in (x.dtype, dtype)))
    result = x.astype(dtype)
    _require(np.equal(result, x, signature="dd->?", casting="unsafe").all())
    return result


def _reshape(node: OnnxNode, x: Array, target: Array) -> Array:
    copies = not node.get_int("allowzero")
    sizes = [x.shape[i] if n == 0 and copies else n for i, n in enumerate(target.tolist())]
    _require(min(sizes, default=0) >= -1)
    return x.reshape(sizes)


def _flatten(node: OnnxNode, x: Array) -> Array:
    axis = node.get_int("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _squeeze(node: OnnxNode, x: Array, axes: Array | None = None) -> Array:
    given = _ints(node, "axes", axes)
    _require(given != [])
    return x.squeeze(None if given is None else tuple(given))


def _unsqueeze(node: OnnxNode, x: Array, axes: Array | None = None) -> Array:
    return np.expand_dims(x, tuple(_ints(node, "axes", axes) or ()))


def _transpose(node: OnnxNode, x: Array) -> Array:
    return x.transpose(node.get_ints("perm"))


def _concat(node: OnnxNode, *parts: Array) -> Array:
    _check_size([sum(part.size for part in parts)])
    return np.concatenate(parts, node.get_int("axis", 1), casting="no")


def _split(node: OnnxNode, x: Array, lengths: Array | None = None) -> list[Array]:
    axis, count = node.get_int("axis", 0), len(node.outputs)
    sizes = _ints(node, "split", lengths) or [x.shape[axis] // count] * count
    _require(sum(sizes) == x.shape[axis] and min(sizes) >= 0)
    return np.split(x, np.cumsum(sizes)[:-1], axis)


def _slice(node: OnnxNode, x: Array, *arguments: Array | None) -> Array:
    given = zip(("starts", "ends", "axes", "steps"), [*arguments, *[None] * 4], strict=False)
    starts, ends, axes, steps = (_ints(node, name, array) or [] for name, array in given)
    index = [slice(None)] * x.ndim
    ranges = zip(starts, ends, steps or [1] * len(starts), strict=True)
    for axis, (start, end, step) in zip(axes or range(len(starts)), ranges, strict=True):
        # Going backward, NumPy, the specification and onnxruntime differ at these extremes.
        _require(step > 0 or (start >= -x.shape[axis] and end < 2**31 - 1))
        _require(index[axis] == slice(None))
        index[axis] = slice(start, end, step)
    return x[tuple(index)]


def _gather(node: OnnxNode, x: Array, indices: Array) -> Array:
    axis = node.get_int("axis", 0)
    _check_size([indices.size, x.size // max(x.shape[axis], 1)])
    return np.asarray(np.take(x, indices, axis))


def _gather_elements(node: OnnxNode, x: Array, indices: Array) -> Array:
    _require(x.ndim == indices.ndim)
    index: list[Array] = list(np.indices(indices.shape, sparse=True))
    index[node.get_int("axis", 0)] = indices
    return x[tuple(index)]


def _gather_nd(node: OnnxNode, x: Array, indices: Array) -> Array:
    _require(not node.get_int("batch_dims") and indices.size)
    _check_size([*indices.shape[:-1], *x.shape[indices.shape[-1] :]])
    return np.asarray(x[tuple(np.moveaxis(indices, -1, 0))])


def _scatter_nd(node: OnnxNode, x: Array, indices: Array, updates: Array) -> Array:
    """Refuses a reduction, and indices that write an element twice."""
    _require(node.get_string("reduction", "none") == "none" and indices.size)
    index, result, hits = tuple(np.moveaxis(indices, -1, 0)), x.copy(), np.zeros(x.shape, int)
    np.add.at(hits, index, 1)
    _require(hits.max(initial=0) <= 1 and hits[index].shape == updates.shape)
    result[index] = updates
    return result


def _expand(node: OnnxNode, x: Array, target: Array) -> Array:
    shape = np.broadcast_shapes(x.shape, tuple(target.tolist()))
    _check_size(shape)
    return np.broadcast_to(x, shape)


def _tile(node: OnnxNode, x: Array, repeats: Array) -> Array:
    _check_size([size * count for size, count in zip(x.shape, repeats.tolist(), strict=True)])
    return np.tile(x, repeats)


def _constant_of_shape(node: OnnxNode, shape: Array) -> Array:
    _check_size(shape.tolist())
    value = node.get_tensor("value")
    _require(value is None or value.data_location != value.EXTERNAL)
    fill = np.zeros((), "f4") if value is None else numpy_helper.to_array(value).reshape(())
    return np.broadcast_to(fill, shape.tolist())


def _range(node: OnnxNode, start: Array, limit: Array, delta: Array) -> Array:
    first, end, step = start.item(), limit.item(), delta.item()
    if start.dtype.kind == "f":  # Runtimes add the step up, which is exact only for whole numbers.
        _require(all(x == int(x) and abs(x) <= _EXACT_IN_FLOAT for x in (first, end, step)))
    numbers = range(int(first), int(end), int(step))
    _check_size([len(numbers)])
    return np.array(numbers, start.dtype)


def _pad(
    node: OnnxNode,
    x: Array,
    pads: Array | None = None,
    fill: Array | None = None,
    axes: Array | None = None,
) -> Array:
    amounts = _ints(node, "pads", pads) or []
    _require(node.get_string("mode", "constant") == "constant" and min(amounts) >= 0)
    widths, half = [(0, 0)] * x.ndim, len(amounts) // 2
    chosen = range(x.ndim) if axes is None else axes.tolist()
    for axis, before, after in zip(chosen, amounts[:half], amounts[half:], strict=True):
        widths[axis] = before, after
    _check_size([size + sum(width) for size, width in zip(x.shape, widths, strict=True)])
    value = node.get_float("value") if fill is None else fill.reshape(())
    return np.pad(x, widths, constant_values=value)


def _trilu(node: OnnxNode, x: Array, k: Array | None = None) -> Array:
    _require(x.ndim >= 2)
    return (np.triu if node.get_int("upper", 1) else np.tril)(x, 0 if k is None else k.item())


def _reduce(node: OnnxNode, x: Array, axes: Array | None = None) -> Array:
    _require(x.size and np.isfinite(x).all() and not node.get_int("noop_with_empty_axes"))
    _require(x.dtype.kind == "f" or node.kind != "ReduceMean")
    chosen = tuple(_ints(node, "axes", axes) or range(x.ndim))
    keep = bool(node.get_int("keepdims", 1))
    reduce = functools.partial(_REDUCTIONS[node.kind], axis=chosen, keepdims=keep)
    if node.kind in ("ReduceSum", "ReduceMean"):
        return _accumulated(reduce, x)
    if node.kind == "ReduceProd":  # No part of the product may overflow or underflow.
        sizes = np.where(x == 0, 1, abs(x.astype("f8")))
        reach = np.max(np.asarray(reduce(np.maximum(sizes, 1 / sizes))))
        is_float = x.dtype.kind == "f"
        most = 1 / float(np.finfo(x.dtype).smallest_normal) if is_float else np.iinfo(x.dtype).max
        _require(reach <= most and (is_float or reach < _EXACT_IN_DOUBLE))
    return np.asarray(reduce(x)).astype(x.dtype)


def _cumsum(node: OnnxNode, x: Array, axis: Array) -> Array:
    _require(not node.get_int("exclusive") and not node.get_int("reverse"))
    return _accumulated(lambda terms: np.cumsum(terms, axis.item()), x)


def _matmul(node: OnnxNode, a: Array, b: Array) -> Array:
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    _check_size([*batch, *a.shape[-2:-1], *b.shape[1:][-1:]])
    return _accumulated(np.matmul, a, b)


def _gemm(node: OnnxNode, a: Array, b: Array, c: Array | None = None) -> Array:
    _require(a.dtype.kind == "f" and a.ndim == b.ndim == 2)
    a, b = a.T if node.get_int("transA") else a, b.T if node.get_int("transB") else b
    product = node.get_float("alpha", 1.0) * _matmul(node, a, b)
    return product if c is None else product + node.get_float("beta", 1.0) * c


def _softmax(node: OnnxNode, x: Array) -> Array:
    """Only along the last axis, where all opsets agree."""
    _require(node.get_int("axis", 1 if x.ndim == 2 else x.ndim) in (-1, x.ndim - 1))
    _require(np.isfinite(x).all())
    powers = np.exp(x.astype("f8") - x.max(-1, keepdims=True))
    return np.asarray(powers / powers.sum(-1, keepdims=True), x.dtype)


def _layer_normalization(node: OnnxNode, x: Array, gain: Array, bias: Array | None = None) -> Array:
    axes, wide = tuple(range(x.ndim)[node.get_int("axis", -1) :]), x.astype("f8")
    _require(x.size and np.isfinite(x).all())
    mean = wide.mean(axes, keepdims=True)
    deviation = np.sqrt(wide.var(axes, keepdims=True) + node.get_float("epsilon", 1e-5))
    _require((mean**2 <= _MAX_CANCELLATION * deviation**2).all())
    return np.asarray((wide - mean) / deviation * gain + (0 if bias is None else bias), x.dtype)


def _nonzero(node: OnnxNode, x: Array) -> Array:
    _require(x.ndim)
    return np.array(np.nonzero(x), "i8")


EVALUATORS: dict[str, Evaluator] = {
    **dict.fromkeys(_EXACT, _elementwise),
    **dict.fromkeys(_ROUNDED, _rounded),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "Min": _extreme, "Max": _extreme, "Clip": _clip, "Div": _div, "Mod": _mod, "Pow": _pow,
    "Where": _where, "Cast": _cast, "Reshape": _reshape, "Flatten": _flatten, "Squeeze": _squeeze,
    "Unsqueeze": _unsqueeze, "Concat": _concat, "Split": _split, "Slice": _slice, "Gather": _gather,
    "GatherElements": _gather_elements, "GatherND": _gather_nd, "ScatterND": _scatter_nd,
    "Expand": _expand, "Tile": _tile, "ConstantOfShape": _constant_of_shape, "Range": _range,
    "Pad": _pad, "Trilu": _trilu, "CumSum": _cumsum, "MatMul": _matmul, "NonZero": _nonzero,
    "Transpose": _transpose, "Resize": resize, "Gemm": _gemm, "Softmax": _softmax,
    "LayerNormalization": _layer_normalization,
}  # fmt: skip
