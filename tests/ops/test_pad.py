import onnx
import pytest

import symshape as ss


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
