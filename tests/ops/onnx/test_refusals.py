"""Sizes that onnxruntime refuses, where `refusals.cases` cannot state the model."""

import ml_dtypes
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument

import symshape as ss
from tests.ops.onnx.small_models import i64, model, ones, runtime


@pytest.mark.parametrize(("bits", "right", "wrong"), [(4, 2, 3), (8, 3, 2)])
def test_the_zero_points_of_a_quantised_table_are_packed(bits, right, wrong):
    def table(width):
        body = f"y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=16>(w, x, s, z)"
        codes, zeros = ones(5, 6 * bits, dtype="uint8"), ones(5, width, dtype="uint8")
        return model("int64[n] x", body, w=codes, s=ones(5, 3), z=zeros)

    feeds = {"x": i64(0, 1)}
    assert ss.from_onnx(table(right)).compile()(feeds)["y"] == runtime(table(right), feeds)
    with pytest.raises((Fail, InvalidArgument)):
        runtime(table(wrong), feeds)
    with pytest.raises(ss.ShapeError, match="zero points"):
        ss.from_onnx(table(wrong))


def test_an_empty_axis_of_a_computed_size_has_nothing_to_gather():
    proto = model("float[n] x, int64[k] i", "a = Concat<axis=0>(x, x) y = Gather(a, i)")
    program = ss.from_onnx(proto).compile()
    assert program(n=0, k=0)["y"] == runtime(proto, {"x": ones(0), "i": i64()})
    with pytest.raises(InvalidArgument):
        runtime(proto, {"x": ones(0), "i": i64(0)})
    with pytest.raises(ss.ShapeError):
        program(n=0, k=1)


@pytest.mark.parametrize(("scales", "block_size"), [((1, 2), 16), ((4, 1), 0)])
def test_a_table_of_float8_has_scales_that_broadcast(scales, block_size):
    gather = f"y = com.microsoft.GatherBlockQuantized<block_size={block_size}>(table, ids, s)"
    table = ones(4, 32, dtype=ml_dtypes.float8_e4m3fn)
    proto = model("int64[n] ids", gather, table=table, s=ones(*scales))
    assert ss.from_onnx(proto).compile()(n=3)["y"] == (3, 32)
    proto.graph.initializer[-1].dims[0] = 3
    with pytest.raises(ss.ShapeError):
        ss.from_onnx(proto)
