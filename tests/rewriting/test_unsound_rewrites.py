"""Faults that users of other simplifiers have reported, or that random graphs have shown."""

import numpy as np
import pytest

from symshape.rewriting import simplify_onnx
from tests.oracles.random_rewrites import FAULTS, is_rounding, outcomes, session_of
from tests.rewriting.models import constant, model, operators, run, simplified


@pytest.mark.parametrize("unnamed", ["", "?", "unk", "-1"])
def test_two_unknown_dims_are_not_equal(unnamed):
    original = model(
        "g (float[?] x, float[?] z) => (float[?] y) { s = Shape(z)  y = Expand(x, s) }"
    )
    for value in original.graph.input if unnamed else ():
        value.type.tensor_type.shape.dim[0].dim_param = unnamed
    (y,) = run(simplify_onnx(original), {"x": np.ones(1, "f4"), "z": np.ones(3, "f4")})
    assert y.shape == (3,)


def test_a_reversing_slice_stays_though_its_shape_is_unchanged():
    simple = simplified("""g (float[n] x) => (float[n] y)
        <int64[1] m = {-1}, int64[1] low = {-9223372036854775808}, int64[1] z = {0}>
        { y = Slice(x, m, low, z, m) }""")
    assert operators(simple) == ["Slice"]


@pytest.mark.parametrize("is_constant", [False, True])
def test_an_accumulating_scatter_is_not_its_updates(is_constant):
    stored = "float[2] x = {1, 2}, float[2] updates = {10, 20}," if is_constant else ""
    inputs = "" if is_constant else "float[2] x, float[2] updates"
    simplified(f"""g ({inputs}) => (float[2] y) <{stored} int64[2,1] all = {{0, 1}}>
        {{ y = ScatterND<reduction="add">(x, all, updates) }}""")


@pytest.mark.parametrize(
    ("ends", "sizes"),
    [("start=1", [3, 5]), ("start=-1", [5]), ("start=1, end=-1", [3]), ("start=2, end=1", [])],
)
def test_shape_is_folded_with_its_start_and_end(ends, sizes):
    simple = simplified(f"g (float[n,3,5] x) => (int64[?] y) {{ y = Shape<{ends}>(x) }}")
    assert constant(simple, "y") == sizes


def test_a_shared_concat_is_folded_only_for_the_reader_that_it_suits():
    simple = simplified("""g (float[n,4] x, float[4,n] z)
        => (float[n,2,2] a, float[?,2,2] b, float[n,2,2] c)
        <int64[2] tail = {2, 2}> { lead = Shape<end=1>(x)  target = Concat<axis=0>(lead, tail)
        a = Reshape(x, target)  b = Reshape(z, target)  c = ConstantOfShape(target) }""")
    first, second = (node.input[1] for node in simple.graph.node if node.op_type == "Reshape")
    assert constant(simple, first) == [0, 2, 2] and second != first


@pytest.mark.parametrize("opset", [11, 21])
@pytest.mark.parametrize(("first", "second"), [(0, 0), (2, 0), (0, 2), (1, 1), (-1, 1), (1, -2)])
def test_two_unsqueezes_become_the_right_one(first, second, opset):
    steps = f"u = Unsqueeze<axes=[{first}]>(x)  y = Unsqueeze<axes=[{second}]>(u)"
    steps = steps if opset < 13 else "u = Unsqueeze(x, p)  y = Unsqueeze(u, q)"
    text = f"""g (float[a,b] x) => (float[?,?,?,?] y)
        <int64[1] p = {{{first}}}, int64[1] q = {{{second}}}> {{ {steps} }}"""
    assert operators(simplified(text, opset)) == ["Unsqueeze"]


def test_a_dynamic_batch_is_not_frozen_by_a_stale_annotation():
    original = model("""g (float[batch,4] x) => (float[batch,2,2] y)
        <int64[2] tail = {2, 2}, float[1,4] u> { u = Neg(x)  lead = Shape<end=1>(u)
        target = Concat<axis=0>(lead, tail)  y = Reshape(u, target) }""")
    simple = simplify_onnx(original)
    assert simple.graph.input == original.graph.input
    assert run(simple, {"x": np.ones((3, 4), "f4")})[0].shape == (3, 2, 2)


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_empty_resize_scales_stay_as_they_are(opset):
    simple = simplified(
        """g (float[1,1,h,w] x) => (float[1,1,?,?] y)
        <float[0] roi = {}, float[0] scales = {}, int64[4] factor = {1, 1, 2, 2}>
        { s = Shape(x)  sizes = Mul(s, factor)  y = Resize(x, roi, scales, sizes) }""",
        opset,
    )
    resize = simple.graph.node[-1]
    assert len(resize.input) == 4 and constant(simple, resize.input[2]) == []


@pytest.mark.parametrize(
    "draw",
    [
        "RandomUniform<shape=[64]>()",
        "RandomNormal<shape=[64]>()",
        "RandomUniformLike(p)",
        "RandomNormalLike(p)",
        "Bernoulli(p)",
        "Dropout(p, half, yes)",
        "local.Noise(p)",
    ],
)
def test_a_random_operator_is_neither_folded_nor_merged(draw):
    original = model(f"""g () => (float[64] y)
        <int64[1] n = {{64}}, float half = {{0.5}}, bool yes = {{1}}>
        {{ p = Expand(half, n)  a = {draw}  b = {draw}  y = Sub(a, b) }}
        <domain: "local", opset_import: ["": 21]>
        Noise (x) => (y) {{ y = RandomUniformLike(x) }}""")
    name = draw.split("(")[0].split("<")[0].removeprefix("local.")
    assert operators(simplify_onnx(original)) == [name, name, "Sub"]


@pytest.mark.parametrize(
    "between",
    [
        "b = Identity(a)  s = Shape(a)",
        "s = Shape(x)  b = Expand(a, s)",
        "s = Shape(x)  unread = Neg(a)  b = Identity(a)",
    ],
)
def test_onnxruntime_merges_two_quantisations_only_if_it_does_in_the_original(between):
    original = model(f"""g (float[4] x) => (float[4] y, int64[1] s)
        <float fine = {{0.125}}, float coarse = {{0.25}}, uint8 zero = {{128}}> {{
        q = QuantizeLinear(x, fine, zero)  a = DequantizeLinear(q, fine, zero)  {between}
        r = QuantizeLinear(b, coarse, zero)  y = DequantizeLinear(r, coarse, zero) }}""")
    feeds = {"x": np.array([1.6, 1.9, 0.1, 0.4], "f4")}
    wanted, got = (
        session_of(m, True).run(None, feeds) for m in (original, simplify_onnx(original))
    )
    np.testing.assert_array_equal(got[0], wanted[0])


@pytest.mark.parametrize(
    "seed",
    [1826, 2656, 2717],
    ids=["requantising in a branch", "a branch reads outer constants", "an integer output twice"],
)
def test_random_graphs_that_once_failed(seed):
    found = [kind for kind, _ in outcomes(seed)]
    assert "agreed" in found and not set(found) & set(FAULTS)


@pytest.mark.parametrize(
    ("tail", "stays"),
    [("Reciprocal(t)", True), ("Div(z, t)", True), ("Mul(t, z)", True), ("Exp(t)", False)],
)
def test_a_where_stays_if_the_sign_of_a_zero_that_it_drops_is_read(tail, stays):
    original = model(f"""g (float[n] x, float[n] z) => (float[n] y) <bool yes = {{1}}>
        {{ t = Where(yes, x, z)  y = {tail} }}""")
    simple, feeds = simplify_onnx(original), {"x": -np.zeros(2, "f4"), "z": np.ones(2, "f4")}
    assert ("Where" in operators(simple)) == stays
    assert run(simple, feeds)[0].tobytes() == run(original, feeds)[0].tobytes()
    may_go = tail.startswith(("Mul", "Exp"))
    assert ("Where" not in operators(simplify_onnx(original, fuse=True))) == may_go


@pytest.mark.parametrize(("before", "fill", "data"), [("Relu", 0, np.nan), ("Neg", "-inf", np.inf)])
def test_a_max_pool_sees_its_padding_beside_elements_that_are_not_finite(before, fill, data):
    original = model(f"""g (float[1,1,3,3] x) => (float[1,1,4,4] y)
        <int64[8] pads = {{0,0,1,1,0,0,1,1}}, float fill = {{{fill}}}> {{
        a = {before}(x)  b = Pad(a, pads, fill)  y = MaxPool<kernel_shape=[2,2]>(b) }}""")
    feeds = {"x": np.full((1, 1, 3, 3), data, "f4")}
    np.testing.assert_array_equal(run(simplify_onnx(original), feeds), run(original, feeds))


@pytest.mark.parametrize("trips", [0, 2])
def test_fixing_a_dim_does_not_change_what_a_loop_without_a_trip_stacks(trips):
    original = model("""g (float[n,4] x, int64 k) => (float[?,?] y)
        <bool yes = {1}, int64[1] first = {0}> {
        all = Loop(k, yes) <body = b (int64 i, bool c) => (bool d, float[?,?] item) {
            d = Identity(c)  item = Neg(x) }>
        y = ReduceSum<keepdims=0>(all, first) }""")
    simple = simplify_onnx(original, assume="n == 3")
    assert simplify_onnx(simple) == simple
    feeds = {"x": np.ones((3, 4), "f4"), "k": np.array(trips)}
    for optimised in (False, True):
        wanted, got = (session_of(m, optimised).run(None, feeds)[0] for m in (original, simple))
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(("error", "is_excused"), [(5e-7, True), (1e-5, False)])
def test_the_random_rewrites_tell_rounding_from_a_difference(error, is_excused):
    original = model("g (float[8] x) => (float[8] y) <float one = {1}> { y = Sub(x, one) }")
    x = np.linspace(1, 2, 8, dtype="f4")
    assert is_rounding(session_of(original), {"x": x}, 0, x - 1 + np.float32(error)) == is_excused
