"""What is done without importing onnx agrees with onnx itself."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from symshape.frontends.onnx.tensors import array_of
from symshape.ops.onnx import protos
from symshape.ops.onnx.decoding import code_of, dtype_of, type_proto

CODES = [code for code in onnx.TensorProto.DataType.values() if code]
ONNX_COMES_LATER = """
import pickle, sys
from symshape.ops.onnx import protos
early = protos.ModelProto(ir_version=9, graph=protos.GraphProto(name="g"))
assert not [name for name in sys.modules if name.partition(".")[0] == "onnx"]
import onnx
assert type(early) is onnx.ModelProto is onnx.onnx_ml_pb2.ModelProto
assert type(early.graph) is onnx.GraphProto
assert protos.TypeProto.Sequence is onnx.TypeProto.Sequence
assert pickle.loads(pickle.dumps(early)) == onnx.load_from_string(early.SerializeToString())
"""
ONNX_COMES_FIRST = """
import onnx
early = onnx.ModelProto(ir_version=9)
shown = repr(early)
from symshape.ops.onnx import protos
assert type(early) is protos.ModelProto and repr(early) == shown
"""


@pytest.mark.parametrize("backend", ["upb", "python"])
@pytest.mark.parametrize("script", [ONNX_COMES_LATER, ONNX_COMES_FIRST], ids=["later", "first"])
def test_importing_onnx_gives_the_same_classes(script, backend):
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": backend}
    subprocess.run([sys.executable, "-c", script], check=True, env=environment)


def test_every_message_has_onnx_s_class():
    names = [name for name in vars(protos) if name.endswith("Proto")]
    assert "ModelProto" in names
    assert all(getattr(protos, name) is getattr(onnx, name) for name in names)


@pytest.mark.parametrize("code", CODES)
def test_element_types(code):
    dtype = helper.tensor_dtype_to_np_dtype(code)
    assert dtype_of(code) == dtype and code_of(dtype) == code
    for shape in (None, [], [0, "n", None]):
        assert type_proto(shape, dtype) == helper.make_tensor_type_proto(code, shape)


@pytest.mark.parametrize("shape", [(), (0,), (2, 2)])
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "i4", "i8", "u8", "f2", "f4", "f8"])
def test_elements_in_either_encoding(dtype, shape):
    wanted = np.resize([-3, 0, 1, 200], shape).astype(dtype)
    listed = helper.make_tensor("t", code_of(wanted.dtype), shape, wanted.ravel().tolist())
    for tensor in (listed, numpy_helper.from_array(wanted)):
        np.testing.assert_array_equal(array_of(tensor), wanted, strict=True)
        tensor.dims[:] = [3]
        with pytest.raises(ValueError, match="reshape"):
            array_of(tensor)
