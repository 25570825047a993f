"""Results that the runtime does not determine, or that rest on an unchecked limit, are unknown."""

import numpy as np
import pytest

import symshape as ss
from tests.ops.onnx.small_models import computed, f32, i64, model, ones, runtime

SEES_THE_SIGN = "r = Reciprocal(m) e = Less(r, zero) v = Cast<to=7>(e)"


@pytest.mark.parametrize("tie", ["Min(a, zero)", "Max(zero, a)", "Relu(a)", "Clip(a, low, high)"])
def test_the_sign_of_an_extreme_of_both_zeros_is_unknown(tie):
    stored = {"zero": f32(0), "low": np.float32(-9), "high": np.float32(0), "k": f32(3)}
    proto = computed(f"d = Sub(f, k) a = Neg(d) m = {tie} {SEES_THE_SIGN}", **stored)
    program = ss.from_onnx(proto).compile()
    assert program(n=3)["y"] == (None,)
    for n in (0, 1, 4):
        assert program(n=n)["y"] == runtime(proto, {"x": ones(n)})


def test_the_sign_of_a_zero_that_where_chose_is_unknown():
    body = f"a = Neg(f) c = Less(a, k) m = Where(c, a, k) {SEES_THE_SIGN}"
    program = ss.from_onnx(proto := computed(body, zero=f32(0), k=f32(3))).compile()
    assert program(n=0)["y"] == (None,)
    assert program(n=2)["y"] == runtime(proto, {"x": ones(2)})


@pytest.mark.parametrize("last", ["m = Relu(c)", "e = Less(c, k) m = Where(e, c, k)"])
def test_either_zero_is_the_same_size(last):
    body = f"d = Sub(f, k) h = Div(d, k) c = Ceil(h) {last} v = Cast<to=7>(m)"
    proto = computed(body, k=f32(3))
    program = ss.from_onnx(proto).compile()
    for n in range(1, 16):
        assert program(n=n)["y"] == runtime(proto, {"x": ones(n)})


def with_a_value(body):
    """y has the shape v, which `body` computes from the input k and from x's length s."""
    text = f"s = Shape(x) {body} y = ConstantOfShape(v)"
    return model("float[n] x, int64[1] k", text, two=i64(2), seven=i64(7), zero=i64(0))


@pytest.mark.parametrize(
    ("body", "k"),
    [
        ("a = Mul(k, s) v = Mod(a, s)", 2**62 + 1),
        ("a = Add(k, two) e = Greater(a, k) v = Cast<to=7>(e)", 2**63 - 1),
        ("a = Mul(k, two) b = Div(a, two) c = Sub(b, k) v = Mod(c, seven)", 2**62 + 1),
        ("a = Cast<to=6>(k) b = Cast<to=7>(a) c = Sub(b, k) v = Mod(c, seven)", 2**31),
    ],
    ids=["mod", "comparison", "division", "int32"],
)
def test_an_element_that_is_not_supplied_does_not_cancel_under_a_limit(body, k):
    proto = with_a_value(body)
    program = ss.from_onnx(proto).compile()
    small, large = ({"x": ones(3), "k": i64(value)} for value in (5, k))
    assert runtime(proto, small) != runtime(proto, large)
    assert program(n=3)["y"] == (None,)
    assert program(small)["y"] == runtime(proto, small)
    assert program(large)["y"] in (runtime(proto, large), (None,))


def test_an_element_does_not_cancel_where_float16_may_have_made_it_infinite():
    proto = with_a_value("h = Cast<to=10>(k) d = Sub(h, h) v = Cast<to=7>(d)")
    program = ss.from_onnx(proto).compile()
    assert program(n=3)["y"] == (None,)
    assert program({"x": ones(3), "k": i64(5)})["y"] == (0,)


def test_an_element_cancels_from_sums_whether_or_not_they_wrap():
    proto = with_a_value("end = Add(k, s) v = Sub(end, k)")
    assert str(ss.from_onnx(proto).outputs[0].shape) == "[n]"
    assert runtime(proto, {"x": ones(3), "k": i64(2**63 - 1)}) == (3,)


@pytest.mark.parametrize("axis", [0, -1])
def test_one_hot_carries_sizes(axis):
    body = f"""p = Concat<axis=0>(one, s) h = OneHot<axis={axis}>(at, depth, p)
        v = Reshape(h, flat)"""
    proto = computed(body, one=i64(1), at=i64(1, -1, 5), depth=i64(2), flat=i64(-1))
    assert ss.from_onnx(proto).compile()(n=3)["y"] == runtime(proto, {"x": ones(3)})
