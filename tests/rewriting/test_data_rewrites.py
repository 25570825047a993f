"""The rewrites of operators on data: what each leaves, and where it must not apply."""

import itertools

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from symshape.rewriting import simplify_onnx
from tests.oracles.random_rewrites import session_of
from tests.rewriting.models import END, assert_close, model, operators

INTEGERS = {
    "i0": 0, "i1": 1, "i2": 2, "last": -1, "v0": [0], "v1": [1], "v2": [2], "v3": [3], "end": [END],
    "around": [0, 0, 1, 0, 0, 0, 1, 2], "channels": [0, 1, 0, 0, 0, 0, 0, 0], "halves": [2, 2],
    "crop": [0, 0, -1, 0, 0, 0, 0, 0], "rows": [-1, 4], "pairs": [-1, 2, 2], "flat": [0, 0, -1],
    "heads": [0, 2, -1, 2], "sizes": [1, 1, 4, 4], "second": [[0, 1], [1, 1]], "first": [[0]],
    "corner": [[0, 1]],
}  # fmt: skip
FLOATS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "root": 2**0.5}
FLOATS |= {"huge": 12582912, "lowest": -np.inf, "ones": [1] * 4, "zeros": [0] * 4}
RANDOM = {"k": (2, 2, 3, 3), "thin": (2, 1, 3, 3), "c": (2, 1, 1), "small": (1, 1, 2, 2), "p": (2,)}
RANDOM |= {"q": (2,), "g": (4,), "b": (4,), "w": (4, 4), "w2": (4, 4), "w3": (4, 4)}
# The inputs: images of any size and of a fixed size, a matrix, and stacks of matrices.
INPUTS = {"x": "n,2,h,3", "f": "n,2,4,4", "m": "n,4", "s": "n,2,4", "d": "n,h,4", "z": "2,3,4"}


def built(body, opset=18):
    read = set(body.replace("(", " ").replace(")", " ").replace(",", " ").split())
    inputs = ", ".join(f"float[{dims}] {name}" for name, dims in INPUTS.items() if name in read)
    proto, random = model(f"graph ({inputs}) => (y) {{ {body} }}", opset), np.random.default_rng(0)
    arrays = {name: np.array(value) for name, value in INTEGERS.items()}
    arrays |= {name: np.array(value, "f4") for name, value in FLOATS.items()}
    arrays |= {name: random.uniform(0.5, 1, dims).astype("f4") for name, dims in RANDOM.items()}
    stored = (numpy_helper.from_array(a, name) for name, a in arrays.items() if name in read)
    proto.graph.initializer.extend(stored)
    return proto


def check(body, wanted, opset=18, tolerance=1e-6, **options):
    """The outputs agree at all small sizes, with onnxruntime's optimiser off and on."""
    original = built(body, opset)
    simple = simplify_onnx(original, **options)
    assert operators(simple) == (operators(original) if wanted is None else wanted.split())
    assert simplify_onnx(simple, **options) == simple
    compared, random = 0, np.random.default_rng(1)
    for optimised in (False, True):
        before, after = session_of(original, optimised), session_of(simple, optimised)
        for n, h in itertools.product((0, 1, 3), repeat=2):
            shapes = {
                v.name: [{"n": n, "h": h}.get(d, d) for d in v.shape] for v in before.get_inputs()
            }
            feeds = {name: random.normal(size=shape).astype("f4") for name, shape in shapes.items()}
            try:
                (expected,) = before.run(None, feeds)
            except Exception:
                continue
            assert_close(after.run(None, feeds)[0], expected, f"{shapes}", tolerance, tolerance)
            compared += 1
    assert compared


POOL = "<kernel_shape=[3,3]>(t)"
ONE_TRIP = """ = Loop(i1, , m) <body = b (int64 i, bool on, float[n,4] u) => (bool more, v, item) {
    more = Identity(on)  j = Cast<to=1>(i)  v = Add(u, j)  item = Exp(u) }>"""
# Each graph, and the operators that remain of it. None stands for all of them.
EXACT = [
    ("t = Pad(x, around)  y = Conv(t, k)", "Conv"),
    ("u = Pad(x, around)  t = Pad(u, around)  y = Conv<pads=[0,1,0,0]>(t, k)", "Conv"),
    ("t = Pad(x, around, one)  y = Conv(t, k)", None),
    ('t = Pad<mode="edge">(f, around)  y = Conv(t, k)', None),
    ('t = Pad(f, around)  y = Conv<auto_pad="SAME_UPPER">(t, k)', None),
    ("t = Pad(f, crop)  y = Conv(t, k)", None),
    (f"t = Pad(f, around)  y = AveragePool{POOL}", "AveragePool"),
    (f"t = Pad(x, around)  y = AveragePool{POOL}", None),  # The axis may be empty.
    (f"t = Pad(f, channels)  y = AveragePool{POOL}", None),
    (f"t = Pad(f, around)  y = MaxPool{POOL}", None),
    (f"t = Pad(f, around, lowest)  y = MaxPool{POOL}", None),
    (f"r = Relu(f)  t = Pad(r, around)  y = MaxPool{POOL}", None),
    ("t = Transpose<perm=[0,2,3,1]>(x)  u = Elu(t)  y = Transpose<perm=[0,3,1,2]>(u)", "Elu"),
    (
        """t = Transpose<perm=[0,2,3,1]>(x)  a = Add(t, p)  e = Sigmoid(a)  u = Mul(e, t)
        y = Transpose<perm=[0,3,1,2]>(u)""",
        "Add Sigmoid Mul",
    ),
    ("t = Transpose<perm=[1,0]>(m)  u = Softmax(t)  y = Transpose<perm=[1,0]>(u)", None),
    ("t = Reshape(m, pairs)  u = Tanh(t)  y = Reshape(u, rows)", "Tanh"),
    ("t = Reshape(m, pairs)  u = Add(t, p)  y = Reshape(u, rows)", None),
    (
        "t = Transpose<perm=[0,3,1,2]>(f)  u = Flatten<axis=1>(t)  y = Transpose<perm=[1,0]>(u)",
        "Transpose Reshape",
    ),
    ("t = ReduceSum<keepdims=0>(d, v1)  y = Unsqueeze(t, v1)", "ReduceSum"),
    ("t = ReduceMax(s, v1)  y = Squeeze(t, v1)", "ReduceMax"),
    ("t = ReduceSum<keepdims=0>(s, v1)  y = Unsqueeze(t, v2)", None),
    ("t = Concat<axis=1>(m, m)  y = Concat<axis=-1>(t, m)", "Concat"),
    ("t = Concat<axis=0>(m, m)  y = Concat<axis=1>(t, t)", None),
    ("l, r = Split<axis=1>(m, halves)  t = Concat<axis=1>(l, r)  y = Neg(t)", "Neg"),
    ("l = Slice(m, v0, v2, v1)  r = Slice(m, v2, end, v1)  y = Sub(l, r)", "Split Sub"),
    ("l = Slice(m, v0, v2, v1)  r = Slice(m, v1, v3, v1)  y = Sub(l, r)", None),
    ("t = Slice(d, v1, end, v1)  y = Slice(t, v1, v3, v1)", "Slice"),
    (
        """l, r = Split<axis=2>(s, halves)  a = Reshape(l, heads)  e = Reshape(r, heads)
        t = Transpose<perm=[0,2,1,3]>(a)  u = Transpose<perm=[0,2,1,3]>(e)  y = Sub(t, u)""",
        "Reshape Transpose Split Sub",
    ),
    ("u = ReduceMax<keepdims=0>(z, v1)  y = ScatterND(z, second, u)", None),
    ("u = ReduceMax(z, v0)  y = ScatterND(z, first, u)", None),
    (
        """h = Shape<end=1>(m)  l = Squeeze(h, v0)  r = Range(i0, l, i1)  i = Unsqueeze(r, v1)
        j = Mul(i, i0)  t = Concat<axis=1>(i, j)  u = ReduceMax<keepdims=0>(m, v1)
        y = ScatterND(m, t, u)""",
        "ReduceMax Slice Concat",
    ),
    (
        """i = ArgMax<axis=1, keepdims=0>(m)  u = Unsqueeze(i, v0)  j = ArgMin<axis=1>(m)
        t = Add(u, j)  y = Cast<to=1>(t)""",
        "ArgMax ArgMin Add Cast",
    ),
    (
        """i = ArgMax<axis=1, keepdims=0>(m)  u = Unsqueeze(i, v0)  t = Add(u, i)
        y = Cast<to=1>(t)""",
        None,
    ),
    ('u = ReduceMax(z, v0)  y = ScatterND<reduction="add">(z, first, u)', None),
    ("u = Slice(w, v0, v1)  t = Neg(z)  y = ScatterND(t, corner, u)", "Neg ScatterND"),
    ("a = Exp(m)  e = Tanh(m)  t = SequenceConstruct(a, e)  y = SequenceAt(t, last)", "Tanh"),
    (
        """a = SequenceEmpty()  e = SequenceInsert(a, m)  u = Neg(m)  t = SequenceInsert(e, u, i0)
        y = ConcatFromSequence<axis=1, new_axis=1>(t)""",
        "Neg Concat Reshape",
    ),
    (
        """h = Shape<start=1, end=2>(d)  both = Concat<axis=1>(d, s)  l = Concat<axis=0>(h, v2)
        e = Softmax<axis=1>(both)  t = SplitToSequence<axis=1>(e, l)  y = SequenceAt(t, i0)""",
        "Concat Softmax Shape Concat Split",
    ),
    ("t = SplitToSequence<axis=1, keepdims=0>(d)  y = SequenceAt(t, last)", "Gather"),
    ("t = SplitToSequence<axis=1>(d, i2)  y = SequenceAt(t, i1)", "Slice"),
    ("t = Optional(m)  u = OptionalGetElement(t)  y = Neg(u)", "Neg"),
    (f"y, items {ONE_TRIP}", "Add"),
    (f"state, y {ONE_TRIP}", "Exp Unsqueeze"),
    ("t = Resize(small, , , sizes)  y = Add(f, t)", "Add"),
    ("t = Relu(m)  u = Relu(t)  a = Neg(u)  e = Neg(a)  y = Mul(e, ones)", "Relu"),
    ("t = Cast<to=11>(m)  u = Cast<to=1>(t)  y = Neg(u)", "Neg"),
    ("t = Less(m, zero)  u = Less(g, b)  e = And(u, t)  y = Where(e, zero, lowest)", "Less Where"),
    ("t = Cast<to=10>(m)  y = Cast<to=1>(t)", None),
]
NORM = """u = ReduceMean<axes=[-1]>(s)  e = Sub(s, u)  a = Pow(e, two)  v = ReduceMean<axes=[-1]>(a)
    t = Add(v, half)  r = Sqrt(t)  l = Div(e, r)  j = Mul(l, g)  y = Add(j, b)"""
GELU = "a = Div(m, root)  e = Erf(a)  t = Add(e, one)  u = Mul(m, t)  y = Mul(u, half)"
SWISH = "a = Add(m, three)  e = Clip(a, zero, six)  t = Mul(m, e)  y = Div(t, six)"
ROUNDING = [
    ("t = Conv(x, k)  y = BatchNormalization(t, p, q, p, q)", "Conv", 18),
    ("t = ConvTranspose<group=2>(f, thin, p)  u = Mul(c, t)  y = Sub(c, u)", "ConvTranspose", 18),
    ("t = Div(f, c)  y = Conv<group=2, pads=[1,1,1,1]>(t, thin)", "Conv", 18),
    ("t = Add(f, c)  y = Conv<pads=[1,1,1,1]>(t, k)", None, 18),
    ("t = Conv(f, k)  y = Mul(t, p)", None, 18),  # It scales the last axis.
    ("t = Conv(f, k)  u = Mul(t, c)  y = Sub(t, u)", None, 18),
    ("t = Conv(f, k)  y = Div(t, zero)", None, 18),
    ("t = MatMul(m, w)  u = Add(b, t)  y = BatchNormalization(u, g, b, b, g)", "Gemm", 9),
    ("t = Transpose(m)  u = Gemm<transA=1, beta=2.0>(t, w, b)  y = Mul(u, g)", "Gemm", 18),
    ("t = MatMul(d, w)  y = Mul(t, g)", "MatMul", 18),
    ("t = MatMul(d, w)  y = Add(t, b)", None, 18),
    ("t = Add(m, g)  u = Sub(t, two)  a = Mul(u, g)  y = Div(a, three)", "Add Mul", 18),
    ("t = Add(m, huge)  y = Sub(t, huge)", None, 18),  # It rounds to whole numbers.
    ("t = Mul(m, three)  u = Div(t, six)  y = Floor(u)", None, 18),
    ("t = Add(m, zeros)  y = Neg(t)", "Neg", 18),
    ("t = ReduceSum(z, v1)  y = ReduceSum(t, v2)", "ReduceSum", 18),
    ("t = Transpose<perm=[0,2,1]>(z)  y = ReduceMean<keepdims=0>(t, v2)", "ReduceMean", 18),
    ("l, r = Split<axis=2>(f, halves)  y = Concat<axis=2>(r, l)", "Gather", 18),
    ('t = Resize<mode="cubic">(small, , , sizes)  y = Add(f, t)', "Add", 18),
    ("t = Gemm(w, w2, b)  u = LayerNormalization(t, g)  e = Softmax(u)  y = Add(f, e)", "Add", 18),
    (
        """a = MatMul(m, w)  e = MatMul(m, w2)  u = MatMul(m, w3)  l = Reshape(a, pairs)
        j = Reshape(e, pairs)  r = Reshape(u, pairs)  y = Sum(l, j, r)""",
        "MatMul Reshape Split Sum",
        18,
    ),
    (NORM, "LayerNormalization", 17),
    (NORM, None, 16),
    (NORM.replace("-1", "1"), None, 17),
    (GELU, "Gelu", 20),
    (GELU, None, 19),
    (SWISH, "HardSwish", 14),
    (SWISH, "HardSigmoid Mul", 13),
]


@pytest.mark.parametrize(("body", "wanted"), EXACT)
def test_by_default(body, wanted):
    check(body, wanted)


@pytest.mark.parametrize(("body", "wanted", "opset"), ROUNDING)
def test_only_with_fuse(body, wanted, opset):
    check(body, wanted, opset, 1e-5, fuse=True)
    original = built(body, opset)
    assert operators(simplify_onnx(original)) == operators(original)


def test_a_squeeze_gets_its_axes_once_they_are_known():
    original = model("g (float[n,1,8] x) => (float[n,8] y) { y = Squeeze(x) }")
    assert simplify_onnx(original) == original
    (squeeze,) = simplify_onnx(original, assume="n >= 2", unchecked=True).graph.node
    assert (squeeze.op_type, len(squeeze.input)) == ("Squeeze", 2)


@pytest.mark.parametrize("name", ["k", "p"])
def test_nothing_is_fused_with_a_default_that_a_request_may_override(name):
    original = built("t = Conv(f, k)  y = BatchNormalization(t, p, q, q, q)")
    original.graph.input.append(onnx.helper.make_tensor_value_info(name, 1, RANDOM[name]))
    assert operators(simplify_onnx(original, fuse=True)) == operators(original)
