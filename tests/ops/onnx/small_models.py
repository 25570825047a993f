"""Models of a few nodes in text, and what onnxruntime makes of them."""

import numpy as np
import onnx
from onnx import numpy_helper

from tests.oracles.sessions import new_session


def model(inputs, body, opset=21, output="float[] y", **stored):
    proto = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1]>'
        f"g ({inputs}) => ({output}) {{ {body} }}"
    )
    proto.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in stored.items())
    return proto


def computed(body, **stored):
    """y has the shape v, which `body` computes from x's length: s in int64, f in float32."""
    head, tail = "s = Shape(x) f = Cast<to=1>(s) ", " y = ConstantOfShape(v)"
    return model("float[n] x", head + body + tail, **stored)


def ones(*shape, dtype="float32"):
    return np.ones(shape, dtype)


def i64(*values):
    return np.array(values, "int64")


def f32(*values):
    return np.array(values, "float32")


def runtime(proto, feeds):
    """The shape of the first output."""
    return new_session(proto, optimised=False).run(None, feeds)[0].shape
