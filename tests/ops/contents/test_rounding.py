"""Float arithmetic on sizes, against NumPy's float32."""

import itertools

import numpy as np
import onnx
import pytest

import symshape as ss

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
