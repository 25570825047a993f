import itertools

import ml_dtypes
import numpy as np
import pytest

import symshape as ss
from tests.oracles.numpy_cases import NUMPY_1

DTYPES = [bool, "int8", "uint8", "uint64", "float16", "float32", "complex64", ml_dtypes.bfloat16]


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.mark.skipif(NUMPY_1, reason="NumPy 1 promotes scalars by their values")
def test_promotion_is_numpys(engine):
    n = engine.dim("n", max=9)
    arrays = [np.ones(2, dtype) for dtype in DTYPES]
    tensors = [(engine.tensor(f"x{i}", (2,), a.dtype), a) for i, a in enumerate(arrays)]
    scalars = [(n, 1), (n / 2, 0.5), (n > 1, True), (1j, 1j), (np.float64(1), np.float64(1))]
    for (x, a), (y, b) in itertools.product(tensors, tensors + scalars):
        assert (x * y).dtype == (y * x).dtype == (a * b).dtype
        try:
            expected = np.result_type(a, b)
        except TypeError:
            with pytest.raises(TypeError):
                ss.ops.result_type(x, y)
        else:
            assert ss.ops.result_type(x, y) == np.result_type(x, y) == expected


@pytest.mark.skipif(not NUMPY_1, reason="NumPy 2 promotes no scalar by its value")
def test_promotion_by_value(engine):
    n, x, small = engine.dim("n"), engine.tensor("x", (2,)), engine.tensor("small", (2,), "int8")
    assert (small + 300).dtype == (np.ones(2, "int8") + 300).dtype == "int16"
    assert (x * np.float64(2)).dtype == (x / n).dtype == (x / x.sum()).dtype == "float32"
    assert (small + n).dtype is None and (x * engine.tensor("scale", (), "f8")).dtype is None


def test_an_undetermined_dtype_spreads(engine):
    x = engine.tensor("x", (2,), None)
    assert ss.ops.result_type(x, 1) is None and (x + 1).sum().dtype is None
    assert (x > 0).dtype == bool


def test_same_dtype(engine):
    x, unknown = engine.tensor("x", (2,), "int8"), engine.tensor("y", (2,), None)
    assert ss.ops.same_dtype([unknown, x, np.ones(1, "int8")], ["int8", float]) == np.int8
    with pytest.raises(ss.ShapeError, match="int8 is none of float32"):
        ss.ops.same_dtype([x], ["float32"])
    with pytest.raises(ss.ShapeError, match="float32 and int8"):
        ss.ops.same_dtype([x, "float32"])


def test_constants_convert():
    assert [ss.ops.to_bool(v).value for v in (0, 0.5, True, np.zeros((1, 1)))] == [0, 1, 1, 0]
    assert [ss.ops.to_int(v).value for v in (-2.7, True, np.float32(3), np.array([4]))] == [
        -2,
        1,
        3,
        4,
    ]
    assert ss.ops.to_list(np.arange(4).reshape(2, 2).T).value == (0, 2, 1, 3)


@pytest.mark.parametrize("convert", [ss.ops.to_bool, ss.ops.to_int])
@pytest.mark.parametrize("value", [None, "3", np.ones(2), [], object()])
def test_what_cannot_be_converted_raises(convert, value):
    with pytest.raises((TypeError, ss.ShapeError)):
        convert(value)


def test_symbols_go_through_tensors_and_back(engine):
    n = engine.dim("n")
    matrix = ss.ops.to_tensor([[n, 1], [2, n + 1]])
    assert ss.ops.to_list(matrix.T * 2).equals([2 * n, 4, 2, 2 * n + 2])
    assert ss.ops.to_int(matrix.sum()).equals(2 * n + 4)
    assert ss.ops.to_bool(matrix[0, 0]).equals(n != 0)


def test_the_elements_of_an_input_come_with_an_update(engine):
    count = ss.ops.to_int(engine.tensor("count", (), "int32"))
    flag = ss.ops.to_bool(engine.tensor("scale", (1,), "float32"))
    items = ss.ops.to_list(engine.tensor("sizes", "n", "int64"))
    assert items.is_dyn_len
    engine.update(count=np.int32(7), scale=np.array([0.5]), sizes=np.array([3, 0]))
    assert (count.value, flag.value, items.value) == (7, True, (3, 0))


@pytest.mark.parametrize("scalar", [True, 3, 0.5, 1j, np.float16(1), ml_dtypes.bfloat16(1)])
def test_a_scalar_keeps_its_dtype(engine, scalar):
    tensor = ss.ops.to_tensor(scalar, engine=engine)
    assert (tensor.shape.value, tensor.dtype) == ((), np.asarray(scalar).dtype)


def test_nested_values(engine):
    x, y = engine.tensor("x", (2,)), engine.tensor("y", "n, 3")
    assert [t.name for t in ss.ops.tensors_of([(y, 1), None, {"key": [x]}, y])] == ["y", "x", "y"]
    assert ss.ops.count_leaves((x, (None, 2, ()), y.shape)) == 4


def test_an_item_of_unknown_kind_is_converted_at_update():
    engine = ss.SymbolEngine()
    items = ss.ListSymbol(engine=engine)
    converted = ss.ops.to_int(items[0])
    items.update([2.5])
    assert converted.value == 2
