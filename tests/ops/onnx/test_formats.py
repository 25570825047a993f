"""Corners of the ONNX format: defaults, old opsets, sparse tensors, and damage."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import symshape as ss
from tests.ops.onnx.small_models import computed, f32, i64, model, ones, runtime


def assert_exact(proto, feeds):
    assert ss.from_onnx(proto).compile()(feeds)["y"] == runtime(proto, feeds)


# Inputs with a default


def test_an_array_overrides_an_initializer():
    proto = model("float[n] x, int64[1] k", "y, i = TopK(x, k)", k=i64(5))
    engine = ss.from_onnx(proto)
    assert [tensor.name for tensor in engine.inputs] == ["x"]
    program = engine.compile()
    for feeds in ({}, {"k": i64(2)}, {"k": i64(5)}, {"k": i64(7)}, {}):
        feeds = {"x": ones(9), **feeds}
        assert program(feeds)["y"] == runtime(proto, feeds)


def test_an_input_with_a_default_keeps_its_declared_dims():
    proto = model("float[n,6] x, float[p,6] past", "y = Concat<axis=0>(past, x)", past=ones(0, 6))
    assert str(ss.from_onnx(proto).outputs[0].shape) == "[n + p, 6]"
    assert_exact(proto, {"x": ones(4, 6), "past": ones(3, 6)})
    assert_exact(proto, {"x": ones(4, 6)})


def test_before_ir_version_4_every_initializer_is_listed_and_none_is_an_input():
    proto = model("float[n,6] x, int64[2] target", "y = Reshape(x, target)", 8, target=i64(-1, 3))
    proto.ir_version = 3
    engine = ss.from_onnx(proto)
    assert [tensor.name for tensor in engine.inputs] == ["x"]
    assert str(engine.outputs[0].shape) == "[2*n, 3]"
    assert engine.compile()({"x": (4, 6), "target": i64(2, -1)})["y"] == (2, 12)


# Old opsets


@pytest.mark.parametrize(
    ("x", "w", "body"),
    [
        ((3, 1, 1), (3,), "y = Add<broadcast=1, axis=0>(x, w)"),
        ((2, 3, 4, 5), (3,), "y = Mul<broadcast=1, axis=1>(x, w)"),
        ((2, 3, 4, 5), (3, 4), "y = Div<broadcast=1, axis=1>(x, w)"),
        ((2, 3, 4, 5), (4, 5), "y = Pow<broadcast=1>(x, w)"),
        ((2,), (1, 1), "y = Sub<broadcast=1>(x, w)"),
        ((2, 3, 4, 5), (3,), "y = PRelu(x, w)"),
    ],
)
def test_opset_6_gives_the_first_input_s_shape(x, w, body):
    proto = model(f"float{list(x)} x", body, opset=6, w=ones(*w))
    inferred = onnx.shape_inference.infer_shapes(proto, strict_mode=True).graph.output[0]
    assert tuple(d.dim_value for d in inferred.type.tensor_type.shape.dim) == x
    assert ss.from_onnx(proto).compile()({"x": x})["y"] == x


@pytest.mark.parametrize(
    "body", ["y = Add(x, w)", "y = Sum(x, w)", "y = Add<broadcast=1, axis=0>(x, w)"]
)
def test_opset_6_broadcasts_only_as_it_is_told(body):
    with pytest.raises(ss.ShapeError):
        ss.from_onnx(model("float[2,3] x", body, opset=6, w=ones(3)))


@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = Concat(x, x)", (2, 6, 4, 5)),
        ('y = Cast<to="FLOAT">(x)', (2, 3, 4, 5)),
        ("y = Pad<paddings=[0,0,1,0,0,0,2,3]>(x)", (2, 3, 7, 8)),
        ("y = Tile(x, three, one)", (2, 9, 4, 5)),
        ("y = Upsample<height_scale=2.0, width_scale=1.5>(x)", (2, 3, 8, 7)),
        ("y = Reshape<shape=[0,-1]>(x)", (2, 60)),
    ],
)
def test_opset_1_has_arguments_of_its_own(body, shape):
    proto = model("float[n,3,4,5] x", body, opset=1, three=f32(3), one=f32(1))
    assert ss.from_onnx(proto).compile()(n=2)["y"] == shape


# Elements


@pytest.mark.parametrize("at", [i64(1), i64(1)[None]], ids=["positions", "coordinates"])
def test_a_sparse_initializer_gives_a_shape(at):
    proto = model("float[n,6] x", "y = Reshape(x, target)")
    parts = numpy_helper.from_array(i64(-1), "target"), numpy_helper.from_array(at, "at")
    proto.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2]))
    assert_exact(proto, {"x": ones(4, 6)})


@pytest.mark.parametrize(
    "call",
    [
        "v = ScatterND(c, row, k)",
        'v = ScatterND<reduction="mul">(c, row, k)',
        "v = ScatterElements(c, last, k)",
        'v = ScatterElements<reduction="add">(c, twice, c)',
        'v = ScatterElements<reduction="max">(c, last, k)',
        "v = GatherElements(c, twice)",
        "v = GatherND(c, row)",
        "m = Reshape(c, column) g = GatherElements<axis=0>(m, row) v = Reshape(g, last)",
        "m = Reshape(c, column) v = GatherND<batch_dims=1>(m, zeros)",
    ],
)
def test_a_shape_vector_is_followed_through(call):
    stored = {"row": i64(1)[None], "last": i64(-1), "twice": i64(1, 1), "k": i64(3)}
    stored |= {"column": i64(2, 1), "zeros": i64(0, 0)[:, None]}
    proto = computed(f"d = Add(s, s) c = Concat<axis=0>(s, d) {call}", **stored)
    for n in (0, 1, 2):
        assert_exact(proto, {"x": ones(n)})


def test_scales_are_followed_through_quantisation():
    body = (
        "q = QuantizeLinear(w, step, zero) d = DequantizeLinear(q, step, zero) y = Resize(x, , d)"
    )
    proto = model("float[m,n] x", body, w=f32(1.3, 9), step=np.float32(0.03), zero=np.uint8(7))
    for n in (1, 10, 33):
        assert_exact(proto, {"x": ones(n, n)})


# Functions and damage


def test_a_registered_operator_beats_a_function_of_its_name():
    proto = model("float[n,3] x", "y = Relu(x)")
    text = '<domain: "", opset_import: ["": 21]> Relu (a) => (b) { b = Concat<axis=0>(a, a) }'
    proto.functions.append(onnx.parser.parse_function(text))
    assert_exact(proto, {"x": ones(2, 3)})


@pytest.mark.parametrize("operator", ["Shape", "Flatten", "Gather", "Split", "ArgMax"])
def test_an_attribute_without_a_name_is_no_traceback(operator):
    proto = model("float[n] x", "y = Shape<start=1>(x)")
    proto.graph.node[0].attribute[0].name, proto.graph.node[0].op_type = "", operator
    with pytest.raises(ss.ShapeError):
        ss.from_onnx(proto)


@pytest.mark.parametrize("word", [b"Softmax", b"axis", b"rows", b"given", b"weight"])
def test_a_name_that_is_not_utf8_is_refused(word, tmp_path):
    proto = model(
        "float[rows,2] given", "a = Add(given, weight) y = Softmax<axis=0>(a)", weight=ones(2)
    )
    (path := tmp_path / "m.onnx").write_bytes(
        proto.SerializeToString().replace(word, b"\xff" + word[1:])
    )
    with pytest.raises(ss.ShapeError, match="UTF-8"):
        ss.from_onnx(path)


@pytest.mark.parametrize(("tokens", "total"), [(4, 2), (0, 1)])
def test_grouped_attention_needs_a_token_and_a_total_that_counts_it(tokens, total):
    proto = model(
        "float[1,s,64] q, float[1,2,p,8] cache, int32[1] lengths, int32 total",
        "y, k, v = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>"
        "(q, , , cache, cache, lengths, total)",
    )
    feeds = {"q": ones(1, tokens, 64), "cache": ones(1, 2, 8, 8)}
    feeds |= {"lengths": np.int32([total - 1]), "total": np.array(total, "int32")}
    with pytest.raises(Exception, match="while running"):
        runtime(proto, feeds)
    with pytest.raises(ss.ShapeError):
        ss.from_onnx(proto).compile()(feeds)
