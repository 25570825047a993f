"""Float arithmetic on sizes, against NumPy's float32."""

import itertools

import numpy as np
import onnx
import pytest

import symshape as ss
from tests.ops.onnx.small_models import computed, f32, i64, model

SIZES = (*range(30), 2**23 + 1, 2**24 - 1, 2**24, 2**24 + 1, 2**24 + 3, 2**26 + 7)
OPERATORS = {"Mul": np.multiply, "Div": np.divide, "Add": np.add}
ROUNDINGS = {"Floor": np.floor, "Ceil": np.ceil, "Round": np.round, "Identity": np.trunc}


def scaled(operator, factor, rounding):
    text = f"""<ir_version: 10, opset_import: ["" : 21]>
    g (float[n] x) => (float[] y) <float[1] factor = {{{factor}}}> {{
        n = Shape(x)  real = Cast<to = 1>(n)  result = {operator}(real, factor)
        rounded = {rounding}(result)  size = Cast<to = 7>(rounded)  y = ConstantOfShape(size)
    }}"""
    return ss.from_onnx(onnx.parser.parse_model(text))


@pytest.mark.parametrize(("operator", "rounding"), list(itertools.product(OPERATORS, ROUNDINGS)))
def test_sizes_round_as_float32_does(operator, rounding):
    for factor in (0.5, 0.7, 1.5, 2.0, 3.0, 7.0):
        program = scaled(operator, factor, rounding).compile()
        for n in SIZES:
            expected = ROUNDINGS[rounding](OPERATORS[operator](np.float32(n), np.float32(factor)))
            assert program(n=n)["y"] == (int(expected),), (factor, n)


def test_exact_arithmetic_gives_an_integer_formula_under_an_assumption():
    engine = scaled("Div", 7.0, "Ceil")
    assert str(engine.outputs[0].shape) == "[(n + 6)//7]"
    assert [str(fact) for fact in engine.assumptions] == ["n <= 16777216"]


@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_a_round_trip_through_an_inexact_factor_is_right_at_every_size(rounding):
    sizes, short = np.array([*range(200), 2**16 + 1, 2**21 - 1, 2**22 + 1, 2**25 + 1]), 0
    for up in (3, 7, 10, 41, 47, 300, 441, 16_000):
        body = (
            f"a = Mul(s, up) b = Cast<to=1>(a) c = Mul(b, down) d = {rounding}(c) v = Cast<to=7>(d)"
        )
        engine = ss.from_onnx(computed(body, up=i64(up), down=f32(1 / up)))
        expected = ROUNDINGS[rounding]((sizes * up).astype("float32") * np.float32(1 / up))
        program = engine.compile()
        assert [program(n=int(n))["y"][0] for n in sizes] == expected.astype("int64").tolist()
        short += str(engine.outputs[0].shape) == "[n]"
    assert short >= 5


def test_a_round_trip_on_a_data_dependent_size_has_a_limit_that_is_checked():
    body = """top = ReduceMax(durations) x = ConstantOfShape(top)
        wide = Resize(x, , up) narrow = Resize(wide, , down) y = Resize(narrow, , up)"""
    engine = ss.from_onnx(model("int64[n] durations", body, up=f32(300), down=f32(1 / 300)))
    frames = engine.tensors["x"].shape[0]
    assert str(engine.outputs[0].shape[0]) == f"300*{frames}"
    for count in (1, 7, 223_696, 223_697, 2**21 + 1):
        size = np.float32(count)
        for scale in (300, 1 / 300, 300):
            size = np.trunc(size * np.float32(scale))
        assert engine.compile()({"n": 2, str(frames): count})["y"] == (int(size),)
