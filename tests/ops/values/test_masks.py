"""One mask has one count, its inverse has the rest, and other masks are not taken for it."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pytest

import symshape as ss
from tests.ops.onnx.small_models import f32, i64, model, ones, runtime

INPUTS = "float[n] x, float[n] z, int64[n] k, bool[n] p, bool[n] q"
STORED = {"zero": np.float32(0), "none": np.int64(0), "column": i64(-1, 1), "flat": i64(-1)}

# Each makes a mask M. Those in one row count alike; a leading "~" marks the inverses.
FAMILIES = [
    [
        "M = Greater(x, zero)",
        "M = Less(zero, x)",
        "T = Greater(x, zero) M = Identity(T)",
        "T = Greater(x, zero) U = Cast<to=6>(T) M = Cast<to=9>(U)",
        "T = Greater(x, zero) U = Reshape(T, column) V = Transpose(U) M = Reshape(V, flat)",
        "~T = Greater(x, zero) M = Not(T)",
    ],
    ["M = LessOrEqual(x, zero)"],  # no inverse of the first: NaN fails both
    ["M = Greater(z, zero)"],
    ["M = Greater(k, none)", "~M = LessOrEqual(k, none)"],
    ["M = Identity(p)", "~M = Not(p)", "T = Not(p) M = Not(T)"],
    ["M = Identity(q)"],
    ["M = And(p, q)"],
    ["M = Or(p, q)"],
    ["M = Greater(x, z)"],
    ["M = Greater(z, x)"],
    ["T = RandomUniformLike(x) M = Greater(T, zero)"],
    ["T = RandomUniformLike(x) M = Greater(T, zero)"],
]
MASKS = [(row, text) for row, family in enumerate(FAMILIES) for text in family]


@pytest.mark.parametrize("counting", ["Y = NonZero(M)", "Y = Compress(x, M)"])
def test_counts_are_related_exactly_where_the_masks_are(counting):
    def numbered(text, index):
        for letter in "MTUVY":
            text = text.replace(f"{letter} ", f"{letter}{index} ")
            text = text.replace(f"{letter})", f"{letter}{index})")
            text = text.replace(f"{letter},", f"{letter}{index},")
        return text

    body = " ".join(numbered(f"{t.lstrip('~')} {counting}", i) for i, (_, t) in enumerate(MASKS))
    names = [f"Y{i}" for i in range(len(MASKS))]
    proto = model(INPUTS, body, output="", **STORED)
    proto.graph.output.extend(type(proto.graph.input[0])(name=name) for name in names)
    engine = ss.from_onnx(proto)
    counts, n = [engine.tensors[name].shape[-1] for name in names], engine.dims["n"]

    draw = np.random.default_rng(0)
    feeds = {name: draw.choice(f32(-1, 0, 1, np.nan), 99) for name in "xz"}
    feeds |= {name: draw.random(99) < 0.5 for name in "pq"} | {"k": draw.integers(-1, 2, 99)}
    real = onnxruntime.InferenceSession(proto.SerializeToString()).run(names, feeds)
    for i, j in itertools.combinations(range(len(MASKS)), 2):
        related = MASKS[i][0] == MASKS[j][0]
        opposite = MASKS[i][1].startswith("~") != MASKS[j][1].startswith("~")
        assert (engine.prove(counts[i] == counts[j]) is True) == (related and not opposite), (i, j)
        assert (engine.prove(counts[i] + counts[j] == n) is True) == (related and opposite), (i, j)
        if related:
            assert real[i].shape[-1] == (99 - real[j].shape[-1] if opposite else real[j].shape[-1])


def test_a_mask_longer_than_the_axis_counts_only_as_far_as_the_axis():
    body = "y = Compress(x, p) w = Compress(x, p) every = NonZero(p)"
    engine = ss.from_onnx(model("float[n] x, bool[m] p", body))
    y, w, every = (engine.tensors[name].shape[-1] for name in ("y", "w", "every"))
    assert engine.prove(y == w) and engine.prove(y == every) is None


def test_each_call_of_a_function_counts_its_own_mask():
    proto = model(
        "bool[n] p, bool[n] q", "y, a = local.Twice(p) b, c = local.Twice(q)", output="int64[] y"
    )
    proto.opset_import.add(domain="local", version=1)
    text = """<domain: "local", opset_import: ["": 21]>
        Twice (m) => (u, v) { u = NonZero(m) v = NonZero(m) }"""
    proto.functions.append(onnx.parser.parse_function(text))
    engine = ss.from_onnx(proto)
    y, a, b, c = (engine.tensors[name].shape[1] for name in "yabc")
    assert engine.prove(y == a) and engine.prove(b == c) and engine.prove(a == b) is None


def test_numpy_s_inverse_selects_the_rest():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n")
    keep = x > 0
    assert engine.prove(x[keep].shape[0] + x[~keep].shape[0] == engine.dims["n"])
    assert engine.prove(x[keep].shape[0] == x[x > 1].shape[0]) is None


@pytest.mark.parametrize("count", [9, 256])
def test_a_stored_vector_of_floats_is_followed_into_a_count(count):
    body = "a = Abs(table) m = Less(a, f) y = NonZero(m)"
    table = np.linspace(-9, 9, count, dtype="float32")
    proto = model(
        "float[n] x", f"s = Shape(x) f = Cast<to=1>(s) {body}", output="int64[] y", table=table
    )
    program = ss.from_onnx(proto).compile()
    for n in (0, 1, 4, 12):
        assert program(n=n)["y"] == runtime(proto, {"x": ones(n)})


def test_the_sum_of_a_mask_is_its_count():
    body = """w = Cast<to=7>(p) total = ReduceSum(w) y = ConstantOfShape(total) at = NonZero(p)
        other = ReduceSum(k) z = ConstantOfShape(other) where = NonZero(k)"""
    engine = ss.from_onnx(model("bool[n] p, int64[n] k", body))
    y, at, z, where = (engine.tensors[name].shape[-1] for name in ("y", "at", "z", "where"))
    assert engine.prove(y == at) and engine.prove(z == where) is None


def test_each_use_of_a_count_keeps_its_number():
    body = "a = NonZero(p) b = NonZero(p) y = NonZero(q)"
    engine = ss.from_onnx(model("bool[n] p, bool[n] q", body, output="int64[] y"))
    shapes = engine.compile()(n=9, nonzero_1=4, nonzero_2=7)
    assert [shapes[name] for name in "aby"] == [(1, 4), (1, 4), (1, 7)]
