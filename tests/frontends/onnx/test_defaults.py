"""Nothing rests silently on an initializer that a request may override."""

import numpy as np
import onnxruntime as ort
import pytest

import symshape as ss
from tests.rewriting.models import model

TILED = "g (float[3] x, int64[1] k = {2}) => (int64[1] s) { y = Tile(x, k)  s = Shape(y) }"
RESIZED = 'g (float[3] x, float[1] k = {2}) => (int64[1] s) { y = Resize(x, "", k)  s = Shape(y) }'


@pytest.mark.parametrize(("text", "dtype"), [(TILED, "i8"), (RESIZED, "f4")])
def test_a_default_that_decides_a_size_is_a_limit_and_in_no_annotation(text, dtype):
    engine, feeds = ss.from_onnx(model(text)), {"x": np.ones(3, "f4"), "k": np.array([5], dtype)}
    assert str(engine.tensors["y"].shape) == "[6]"
    assert [(str(a), a.kind, a.source) for a in engine.assumptions] == [
        ("k_is_default", "limit", "y")
    ]
    assert engine.compile()(feeds)["y"] == (15,)
    annotated = ss.annotate_onnx(model(text))
    assert annotated.graph.input == model(text).graph.input
    assert ort.InferenceSession(annotated.SerializeToString()).run(None, feeds)[0] == [15]


def test_a_weight_that_is_listed_as_an_input_is_no_limit():
    proto = model("g (float[n,2] x, float[2] bias = {1, 2}) => (float[] y) { y = Add(x, bias) }")
    assert not ss.from_onnx(proto).assumptions
    dims = ss.annotate_onnx(proto).graph.output[0].type.tensor_type.shape.dim
    assert [dim.dim_param or dim.dim_value for dim in dims] == ["n", 2]


def test_before_ir_version_4_annotations_use_the_stored_elements():
    annotated = ss.annotate_onnx(model(TILED, 8, 3))
    assert annotated.graph.value_info[0].type.tensor_type.shape.dim[0].dim_value == 6


@pytest.mark.parametrize("declared", ["float[]", "float[-1]"])
def test_a_default_of_open_shape_is_an_input(declared):
    proto = model(f"g ({declared} k) => (float[] y) <float[2] k = {{1, 2}}> {{ y = Neg(k) }}")
    program = ss.from_onnx(proto).compile()
    assert (program({})["y"], program({"k": (5,)})["y"]) == ((2,), (5,))


def test_pieces_refuse_a_request_that_overrides_a_default():
    proto = model("g (float[n] x, int64[2] k = {0, 0}) => (float[?] y) { y = Pad(x, k) }")
    plan, x = ss.plan_pieces(ss.from_onnx(proto), n=2), np.ones(4, "f4")
    assert len(plan.pieces(x=x)) == len(plan.pieces(x=x, k=np.array([0, 0]))) == 2
    with pytest.raises(ss.ShapeError, match="planned for the default of 'k'"):
        plan.pieces(x=x, k=np.array([1, -1]))


def test_a_fact_may_name_a_default():
    assert str(ss.from_onnx(model(TILED), assume="k == 3").tensors["y"].shape) == "[9]"


def test_a_default_that_decides_only_a_region_is_a_limit():
    proto = model("g (float[n,n] x, int64 k = {1}) => (float[n,n] y) { y = CumSum(x, k) }")
    assert [*map(str, ss.from_onnx(proto).assumptions)] == ["k_is_default"]
