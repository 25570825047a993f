"""An attribute or a scalar input of the wrong type gets an error that names it."""

import pytest

import symshape as ss
from tests.ops.onnx.small_models import f32, model, ones


@pytest.mark.parametrize(
    ("node", "name", "kind"),
    [
        ("Conv<group=1.0>(x, w)", "group", "INT"),
        ("Conv<strides=[1.0, 1.0]>(x, w)", "strides", "INTS"),
        ("Conv<auto_pad=1>(x, w)", "auto_pad", "STRING"),
        ("Transpose<perm=[0.0, 1.0, 2.0, 3.0]>(x)", "perm", "INTS"),
        ("QuantizeLinear<axis=[1]>(x, w)", "axis", "INT"),
        # ONNX has no schema for these, so only the adapter can tell.
        ("com.microsoft.FusedConv<pads=1>(x, w)", "pads", "INTS"),
        ('com.microsoft.FusedMatMul<transA="no">(x, x)', "transA", "INT"),
        ("com.microsoft.GroupNorm<groups=1.5>(x)", "groups", "INT"),
    ],
)
def test_an_attribute_of_the_wrong_type(node, name, kind):
    proto = model("float[n, 3, h, h] x", f"y = {node}", w=ones(3, 3, 1, 1))
    with pytest.raises(ss.ShapeError, match=f"attribute '{name}' must be of type {kind}, but is"):
        ss.from_onnx(proto)


def test_a_float_input_where_an_integer_is_needed():
    with pytest.raises(ss.ShapeError, match="expected a tensor with one integer"):
        ss.from_onnx(model("float[n] x", "y, i = TopK(x, k)", k=f32(1.5)))
