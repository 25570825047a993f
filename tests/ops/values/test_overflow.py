"""A loop's counters overflow as they do in onnxruntime, or else are unknown."""

import numpy as np
import onnx
import pytest

import symshape as ss
from tests.ops.onnx.small_models import model, ones, runtime

BODIES = {
    "step": "b = Add(a, w)",
    "sum": "u = Mul(q, w) b = Add(a, u)",
    "clamped": "u = Add(a, w) b = Max(u, w)",
    "index": "u = Mul(q, w) b = Div(u, k)",
}


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@pytest.mark.parametrize(("dtype", "large"), [("int64", 2**62 + 1), ("int32", 2**30 + 1)])
def test_a_counter_that_overflows(body, dtype, large):
    to = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    text = f"""
        s = Shape<start=1>(x) t = Squeeze(s) r = Shape<start=1>(z) w = Cast<to={to}>(r)
        e = Loop(t, , zero) <body = trip (int64 i, bool c, {dtype}[1] a) => (bool d, {dtype}[1] b)
            {{ d = Identity(c) q = Cast<to={to}>(i) {body} }}>
        f = Mod(e, k) v = Cast<to=7>(f) y = ConstantOfShape(v)"""
    stored = {"zero": np.zeros(1, dtype), "k": np.array([1009], dtype)}
    proto = model("uint8[0,n] x, uint8[0,m] z", text, **stored)
    program = ss.from_onnx(proto).compile()
    for n, m in ((0, large), (300, 7), (5, large), (300, large)):
        true = runtime(proto, {"x": ones(0, n, dtype="uint8"), "z": ones(0, m, dtype="uint8")})
        too_many_to_follow = (n, m) == (300, large)
        assert program(n=n, m=m)["y"] in (true, (None,) if too_many_to_follow else true)
