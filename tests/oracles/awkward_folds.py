"""Folds each operator on awkward constants, and compares the bits with onnxruntime's.

    python -m tests.oracles.awkward_folds

Each case runs with few elements, which inference follows, and with many, which NumPy computes.
"""

import itertools
from collections import Counter

import numpy as np
import onnx
from onnx import helper, numpy_helper

from symshape.rewriting import simplify_onnx
from symshape.rewriting.folding.evaluators import INEXACT
from tests.oracles.sessions import new_session

DTYPES = ("f4", "f8", "i8", "i4", "i2", "i1", "u1", "u4", "u8", "f2", "?")
UNARY = """Neg Abs Sign Floor Ceil Round Sqrt Reciprocal Not IsNaN BitwiseNot Relu Sin Cos Tan Exp
    Log Tanh Sigmoid Erf NonZero Transpose Flatten Squeeze"""
BINARY = """Add Sub Mul Div Mod Mod<fmod=1> Pow Min Max Equal Less Greater LessOrEqual
    GreaterOrEqual And Or Xor BitwiseAnd BitwiseOr BitwiseXor Concat<axis=0>"""
# `a` and `b` are vectors, `p` and `q` their first elements, and `m` has them as its columns.
CALLS = [
    *(f"{name}(a)" for name in UNARY.split()),
    *(f"{name}(a, b)" for name in BINARY.split()),
    *(f"Reduce{name}(m, one)" for name in ("Sum", "Prod", "Max", "Min", "Mean")),
    *(f"Cast<to={helper.np_dtype_to_tensor_dtype(np.dtype(to))}>(a)" for to in DTYPES),
    "Min(a, q)", "Max(p, b)", "Pow(a, q)", "Div(a, q)", "Clip(a, q)", 'Clip(a, "", q)',
    "Clip(a, q, p)", "Where(mask, a, b)", "Where(mask, p, q)", "CumSum(m, axis)", "MatMul(m, pair)",
    "Pad(a, pads, q)", "Trilu(m)", "Range(p, q, step)", "Expand(p, pads)", "Tile(a, one)",
]  # fmt: skip


def awkward(dtype):
    if dtype.kind == "b":
        return [False, True]
    if dtype.kind == "f":
        info = np.finfo(dtype)
        tiny = info.smallest_subnormal
        return [0.0, -0.0, 1, -1, 0.3, -2.5, -20, 7, 300, np.inf, -np.inf, np.nan, info.max, tiny]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    wide = [2**24 + 1, 2**31, 2**32 + 5, 2**53 + 1]
    numbers = [0, 1, 2, 7, -1, -3, low, high, high // 2 + 2, *wide]
    return [n for n in dict.fromkeys(numbers) if low <= n <= high]


def model_of(call, x, y, count):
    a, b = np.full(count, x), np.full(count, y)
    arrays = {
        "a": a, "b": b, "p": x, "q": y, "m": np.stack([a, b], 1), "pair": np.array([x, y]),
        "step": np.ones((), x.dtype), "mask": np.arange(count) % 2 == 0, "one": np.array([1]),
        "axis": np.array(1), "pads": np.array([1, 2]),
    }  # fmt: skip
    text = f'<ir_version: 10, opset_import: ["": 21]> g () => (y) {{ y = {call} }}'
    model = onnx.parser.parse_model(text)
    read = dict.fromkeys(filter(None, model.graph.node[0].input))
    model.graph.initializer.extend(numpy_helper.from_array(np.array(arrays[n]), n) for n in read)
    return model


def cases(call, dtype):
    """The pairs of values to try."""
    numbers = np.array(awkward(dtype), dtype)
    is_unary = call.endswith("(a)")
    pairs = zip(numbers, numbers, strict=True) if is_unary else itertools.product(numbers, repeat=2)
    if call.startswith("Where"):  # onnxruntime's loses the sign of a zero, which a rewrite keeps.
        pairs = ((x, y) for x, y in pairs if not (x == 0 and np.signbit(x)))
    return [(x, y) for x, y in pairs if not _may_crash(call, x, y)]


def _may_crash(call, x, y):
    """Integer division can kill the process, and a long Range would fill the memory."""
    if call.startswith("Range"):
        return not (abs(float(x)) <= 300 and abs(float(y)) <= 300)
    divides = call.startswith(("Div", "Mod")) and x.dtype.kind in "iu"
    return divides and (y == 0 or (y == -1 and x == np.iinfo(x.dtype).min))


def joined(models):
    """The graphs side by side, so that one session runs them all."""
    whole = onnx.ModelProto(ir_version=10, opset_import=models[0].opset_import)
    whole.graph.name = "all"
    for index, model in enumerate(models):
        whole.graph.MergeFrom(onnx.compose.add_prefix_graph(model.graph, f"c{index}_"))
    return whole


def run(model):
    return new_session(model, optimised=False).run(None, {})


def agree(got, wanted, may_round):
    if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if got.dtype.kind != "f":
        return np.array_equal(got, wanted)
    same_sign = (np.signbit(got) == np.signbit(wanted)) | np.isnan(wanted)
    if may_round:  # Only the last bits may differ.
        return np.allclose(got, wanted, 1e-5, 0, equal_nan=True) and same_sign.all()
    return np.array_equal(got, wanted, equal_nan=True) and same_sign.all()


def tally(calls=CALLS, dtypes=DTYPES, counts=(1, 300), fuse=False):
    """How many cases were folded and how many were left, and a line for each that differs."""
    totals, faults = Counter(), []
    for call, dtype, count in itertools.product(calls, map(np.dtype, dtypes), counts):
        pairs = cases(call, dtype)
        try:
            run(model_of(call, *pairs[0], count))
        except Exception:  # onnxruntime has no such kernel.
            continue
        original = joined([model_of(call, x, y, count) for x, y in pairs])
        simple = simplify_onnx(original, fuse=fuse)
        left = sum(node.op_type not in ("Constant", "Identity") for node in simple.graph.node)
        totals.update(folded=len(pairs) - left, left=left)
        for (x, y), got, wanted in zip(pairs, run(simple), run(original), strict=True):
            if not agree(got, wanted, fuse and call.split("(")[0] in INEXACT):
                found = f"{got.ravel()[:2]} for {wanted.ravel()[:2]}"
                faults.append(f"{call} on {count} of {dtype} {x}, {y}: {found}")
    return totals, faults


if __name__ == "__main__":
    for fuse in (False, True):
        totals, faults = tally(fuse=fuse)
        print(*faults, dict(totals), sep="\n")
