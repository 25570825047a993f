"""Followed elements overflow, round and turn into NaN as they do in onnxruntime."""

from collections import Counter

import numpy as np
import pytest

import symshape as ss
from tests.ops.onnx.small_models import computed, f32, i64, model, ones, runtime
from tests.ops.values.random_arithmetic import compare


def test_random_arithmetic_agrees_with_onnxruntime():
    counts = sum(map(compare, range(30)), Counter())
    assert counts["right"] > 2000 and counts["unknown"] < 0.25 * counts["right"]


@pytest.mark.parametrize(
    ("body", "stored", "n"),
    [
        ("a = Div(k, f) b = Floor(a) c = Min(b, q) v = Cast<to=7>(c)", {"k": 100.7, "q": 8}, 0),
        ("a = Div(k, f) b = Round(a) c = Min(b, q) v = Cast<to=7>(c)", {"k": 3, "q": 8}, 0),
        ("a = Div(f, f) m = Max(k, a) e = Equal(m, k) v = Cast<to=7>(e)", {"k": 2}, 0),
        ("a = Div(f, f) m = Min(k, a) e = Equal(m, m) v = Cast<to=7>(e)", {"k": 2}, 0),
        (
            "a = Mul(f, p) b = Mul(f, q) c = Mul(f, r) u = Sum(a, b, c) v = Cast<to=7>(u)",
            {"p": 0.7, "q": 0.2, "r": 0.1},
            3,
        ),
        (
            "a = Mul(f, k) b = Ceil(a) c = Reciprocal(b) e = Less(c, k) v = Cast<to=7>(e)",
            {"k": -0.25},
            1,
        ),
    ],
    ids=["floor-inf", "round-inf", "max-nan", "min-nan", "sum", "minus-zero"],
)
def test_floats_that_are_no_ordinary_numbers(body, stored, n):
    proto = computed(body, **{name: f32(value) for name, value in stored.items()})
    assert ss.from_onnx(proto).compile()(n=n)["y"] == runtime(proto, {"x": ones(n)})


def test_int64_wraps_in_a_slice_end():
    body = "s = Shape(x) e = Add(s, far) y = Slice(x, zero, e)"
    proto = model("float[n] x", body, far=i64(2**63 - 1), zero=i64(0))
    engine = ss.from_onnx(proto)
    assert not engine.assumptions
    for n in (0, 1, 3):
        assert engine.compile()(n=n)["y"] == runtime(proto, {"x": ones(n)})


def test_ordinary_arithmetic_is_short_and_unlisted_yet_checked():
    engine = ss.from_onnx(computed("a = Mul(s, s) v = Mod(a, k)", k=i64(7)))
    assert str(engine.outputs[0].shape) == "[n**2 % 7]" and not engine.assumptions
    for n in (5, 2**31, 2**32 + 1, 2**40 + 3):
        assert engine.compile()(n=n)["y"] == tuple(i64(n) * i64(n) % 7)


def test_a_large_factor_is_a_listed_limit():
    engine = ss.from_onnx(computed("a = Mul(s, far) v = Mod(a, k)", far=i64(2**40 + 1), k=i64(7)))
    assert [str(fact) for fact in engine.assumptions] == ["n <= 8388607"]
    for n in (5, 2**23 - 1, 2**23, 2**30):
        assert engine.compile()(n=n)["y"] == tuple(i64(n) * i64(2**40 + 1) % 7)


def test_an_input_s_value_overflows_too():
    proto = model(
        "int32[1] k",
        "a = Mul(k, k) b = Mod(a, q) v = Cast<to=7>(b) y = ConstantOfShape(v)",
        q=np.int32([7]),
    )
    for k in (3, 50_000, -(2**31)):
        feeds = {"k": np.int32([k])}
        assert ss.from_onnx(proto).compile()(feeds)["y"] == runtime(proto, feeds)


def test_a_tensor_made_by_hand_overflows_without_any_assumption():
    engine = ss.SymbolEngine()
    sizes = engine.apply("to_tensor", [engine.dim("n")])
    rest = engine.apply("to_int", sizes * sizes % 7)
    assert not engine.assumptions
    for n in (3, 2**40 + 3):
        engine.update(n=n)
        assert rest.value == (i64(n) * i64(n) % 7).item()


@pytest.mark.parametrize("then", ["c = Identity(h)", "c = Mul(h, k)", "c = Add(h, k)"])
def test_sizes_go_through_float16(then):
    program = ss.from_onnx(
        computed(f"h = Cast<to=10>(s) {then} v = Cast<to=7>(c)", k=np.float16([2]))
    ).compile()
    operate = {"Id": lambda h, _: h, "Mu": np.multiply, "Ad": np.add}[then[4:6]]
    for n in (0, 1, 7, 2046, 2049, 2050, 2051, 4098, 4102, 20_001):
        true = int(operate(np.float16(n), np.float16(2)))
        assert program(n=n)["y"] in ((true,), (None,) if n > 2048 and "Add" in then else None)


def test_a_cast_to_float16_puts_no_limit_on_other_formulas():
    engine = ss.from_onnx(computed("h = Cast<to=10>(s) v = Min(s, k)", k=i64(4096)))
    assert str(engine.outputs[0].shape) == "[min(n, 4096)]" and not engine.assumptions


def test_a_sum_that_onnxruntime_rounds_in_a_double_is_unknown():
    proto = computed("a = Max(s, far) b = ReduceSum(a) v = Mod(b, k)", far=i64(2**53 + 1), k=i64(7))
    assert runtime(proto, {"x": ones(1)}) == (2**53 % 7,)
    assert ss.from_onnx(proto).compile()(n=1)["y"] == (None,)


@pytest.mark.parametrize("reduction", ["ReduceMin", "ReduceMax"])
def test_the_extreme_of_no_integers_is_an_end_of_the_dtype(reduction):
    body = f"none = Slice(s, zero, zero) a = {reduction}(none) v = Mod(a, k)"
    proto = computed(body, zero=i64(0), k=i64(1009))
    assert ss.from_onnx(proto).compile()(n=2)["y"] == runtime(proto, {"x": ones(2)})
