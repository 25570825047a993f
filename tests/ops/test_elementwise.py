import ml_dtypes
import numpy as np
import pytest

import symshape as ss


def tensors(*shapes, dtype="float32"):
    engine = ss.SymbolEngine()
    return engine, [engine.tensor(f"x{i}", shape, dtype) for i, shape in enumerate(shapes)]


def test_dims_are_learned_equal_and_their_bounds_merge():
    engine = ss.SymbolEngine()
    a, b = engine.dim("a", min=2), engine.dim("b", max=9)
    total = ss.ops.addn((engine.tensor("x", (a, "c")), engine.tensor("y", (b, 3))))
    assert total.operation.attrs["n"] == 2
    assert (total.shape[0].min, total.shape[0].max) == (2, 9)
    assert total.shape.equals((b, 3))
    with pytest.raises(ss.ShapeError):
        engine.update(a=3, b=4)


@pytest.mark.parametrize("shapes", [[(), (1,)], [(1,), ()], [(0, 2)]])
def test_the_result_has_the_first_rank(shapes):
    assert ss.ops.addn(tensors(*shapes)[1]).shape.value == shapes[0]


@pytest.mark.parametrize("other", [(1, 3), (3,), (2, 4), ()])
def test_nothing_broadcasts(other):
    with pytest.raises(ss.ShapeError, match=r"input 2 is .*input 0 is \[2, 3\]"):
        ss.ops.addn(tensors((2, 3), (2, 3), other)[1])


def test_the_container():
    _, (x,) = tensors((2,))
    for wrong in (x, [x, 1], {x}, None):
        with pytest.raises(TypeError):
            ss.ops.addn(wrong)
    with pytest.raises(ss.ShapeError):
        ss.ops.addn([])


@pytest.mark.parametrize("dtype", [bool, "uint8", "complex64", ml_dtypes.bfloat16])
def test_one_numeric_dtype(dtype):
    engine, (x,) = tensors((2,), dtype=dtype)
    assert ss.ops.addn([engine.tensor("open", (2,), None), x]).dtype == np.dtype(dtype)
    with pytest.raises(ss.ShapeError, match="dtypes"):
        ss.ops.addn([x, engine.tensor("other", (2,), "float64")])


def test_text_is_refused():
    with pytest.raises(ss.ShapeError, match="numbers"):
        ss.ops.addn(tensors((2,), dtype="U3")[1])


def test_unknown_rank_is_checked_at_update():
    engine, inputs = tensors(None, (2, 3))
    total = ss.ops.addn(inputs)
    engine.update({"x0": (2, 3)})
    assert total.shape.value == (2, 3)
    with pytest.raises(ss.ShapeError):
        engine.update({"x0": (3,)})


@pytest.mark.parametrize(
    ("shapes", "known"),
    [([None, "p, 3"], "[p, 3]"), ([None, (2,), None], "[2]"), ([(), None], "[]")],
)
def test_one_input_tells_the_rank(shapes, known):
    assert str(ss.ops.addn(tensors(*shapes)[1]).shape) == known


@pytest.mark.parametrize("other", [(), (1,), ("p",)])
def test_a_scalar_and_a_vector_of_one_leave_the_rank_open(other):
    engine, inputs = tensors(None, other)
    total = ss.ops.addn(inputs)
    for first in ((), (1,)):
        engine.update({"x0": first, "x1": (1,) * len(other)})
        assert total.shape.value == first
