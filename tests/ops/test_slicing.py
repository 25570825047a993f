import itertools

import onnx
import pytest

import symshape as ss

ENDS = (-7, -3, -1, 0, 1, 2, 7)


def sliced(engine, index):
    x = engine.tensor("x", "n")
    return engine.apply("slice_axes", x, [0], [index]).shape[0]


def test_symbolic_ends_and_step_agree_with_python():
    engine = ss.SymbolEngine()
    length = sliced(engine, slice(*(engine.dim(name, min=None) for name in ("a", "b", "step"))))
    for n, a, b, step in itertools.product(range(5), ENDS, ENDS, (-3, -1, 1, 2)):
        engine.update(n=n, a=a, b=b, step=step)
        assert length.value == len(range(n)[a:b:step])
    with pytest.raises(ss.ShapeError, match="step"):
        engine.update(step=0)


@pytest.mark.parametrize(
    ("index", "formula"),
    [
        (slice(5, None), "max(n - 5, 0)"),
        (slice(-3, None), "min(n, 3)"),
        (slice(None, None, -2), "(n + 1)//2"),
        (slice(0, 2**63 - 1), "n"),
        (slice(-1, -(2**63), -1), "n"),
    ],
)
def test_lengths_are_spelled_as_people_would(index, formula):
    assert str(sliced(ss.SymbolEngine(), index)) == formula


def engine_for(text):
    return ss.from_onnx(
        onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')
    )


def test_padding_a_list_of_sizes_keeps_them():
    engine = engine_for("""(float[a,b] x) => (float[] y) <int64[2] pads = {1, 1}, int64 two = {2}>
        { sizes = Shape(x)  longer = Pad(sizes, pads, two)  y = ConstantOfShape(longer) }""")
    assert str(engine.outputs[0].shape) == "[2, a, b, 2]"


def test_a_reflection_is_shorter_than_its_axis():
    engine = engine_for("""(float[n] x) => (float[] y) <int64[2] pads = {6, 2}>
        { y = Pad<mode = "reflect">(x, pads) }""")
    assert engine.compile()(n=7)["y"] == (15,)
    with pytest.raises(ss.ShapeError, match="n >= 7"):  # as onnxruntime and torch do
        engine.compile()(n=6)
