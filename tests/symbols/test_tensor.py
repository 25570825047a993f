import pickle

import numpy as np
import pytest

import symshape as ss


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.fixture
def x(engine):
    return engine.tensor("x", "n, 3")


def test_properties(engine, x):
    n = x.shape[0]
    assert (x.ndim, x.itemsize, x.static_shape.dims) == (2, 4, (-1, 3))
    assert x.size.equals(3 * n) and x.nbytes.equals(12 * n)
    assert x.T.shape.equals((3, n)) and x[None].mT.shape.equals((1, 3, n))
    assert np.shape(x).equals(x.shape) and np.ndim(x) == 2 and np.size(x, 0).equals(n)


def test_repr_shows_current_sizes(engine, x):
    assert repr(x) == "Tensor('x', float32[n, 3])"
    engine.update(n=5)
    assert repr(x) == "Tensor('x', float32[n, 3], now [5, 3])"


@pytest.mark.parametrize("use", [bool, len, iter, int, float, np.asarray])
def test_python_cannot_decide(x, use):
    with pytest.raises(ss.UndecidedError, match="'x'"):
        use(x)


def test_python_decides_about_constants(x):
    assert len(x.T) == len(list(x.T)) == 3
    total = ss.ops.to_tensor(x.shape)[1] * 2
    assert (int(total), float(total), bool(total), len(range(total))) == (6, 6.0, True, 6)


def test_an_unsupported_function_is_named(x):
    with pytest.raises(TypeError, match=r"numpy\.histogramdd is not supported"):
        np.histogramdd(x)
    with pytest.raises(TypeError, match=r"numpy\.piecewise is not supported"):
        np.piecewise(x, [x > 0], [1])


def test_a_rule_adds_a_function(engine, x):
    engine.rule("numpy::cov")(lambda op, m: ss.TensorType([m.shape[0]] * 2, "float64"))
    assert str(np.cov(x).shape) == "[n, n]"


def test_in_place_operators_keep_shape_and_dtype(engine, x):
    x += np.ones(3)
    assert x.dtype == np.float32
    operations = len(engine.operations)
    with pytest.raises(TypeError, match="cast"):
        x *= 1j
    with pytest.raises(ss.ShapeError):
        x += np.ones((2, 1, 3))
    with pytest.raises(TypeError, match="real array"):
        np.exp(x, out=np.ones(3))
    assert len(engine.operations) == operations


def test_a_scalar_result_never_changes(x):
    total = before = ss.ops.to_tensor(x.shape).sum()
    total += 0.5
    assert total.dtype == np.float64 and before.item().equals(x.shape[0] + 3)


def test_a_write_to_a_copy_leaves_the_original(x):
    for copy in (x.copy(), x.flatten(), x.astype("f4"), x[:, [0]], np.array(x, like=x)):
        copy[...] = 0
    assert (x + 1).operation.inputs[0].name == "x"


def test_other_objects_are_no_operands(x):
    assert x not in (None, "x") and {x: 1}[x] == 1
    with pytest.raises(TypeError):
        x + "1"
    with pytest.raises(ss.ShapeError, match="another engine"):
        x + ss.SymbolEngine().tensor("y", (3,))


def test_another_librarys_ufunc(x):
    assert np.frompyfunc(abs, 1, 1)(x).shape.equals(x.shape)


def test_unknown_rank(engine):
    x = engine.tensor("x", None, "int8")
    parts = np.split(np.concatenate([x, np.ones((3, 6), "f4")]), 3, axis=-1)
    y, rank, size = (parts[2].T @ parts[0]).mean(0), x.ndim, x.size
    assert y.dtype == np.float32 and x.max().ndim == x.mean().ndim == 0
    engine.update({"x": (4, 6)})
    assert (y.shape.value, rank.value, size.value) == ((2,), 2, 24)
    with pytest.raises(ss.ShapeError):
        engine.update({"x": (6,)})
    with pytest.raises(ss.UndecidedError, match="rank"):
        np.nonzero(x)


def test_a_rank_that_the_sizes_of_an_unknown_rank_decide(engine):
    y = np.squeeze(engine.tensor("x", None))
    for shape in ((3,), (1,), (2, 1, 0)):
        engine.update({"x": shape})
        assert y.shape.value == np.empty(shape).squeeze().shape


def test_programs_pickle(engine, x):
    y = np.linalg.svd(np.add.reduce(np.exp(x)[None, 1:, ..., [0, 1]])).S
    assert pickle.loads(pickle.dumps(engine.compile()))(n=2)[y.name] == (1,)


def test_every_rule_shows_its_attributes(x):
    assert np.sum(x, 1, keepdims=True).operation.attrs["axis"] == 1
    assert np.exp(x).operation.name == "numpy::exp"


def test_a_rank_that_rests_on_an_assumed_case_is_a_symbol():
    builder = ss.GraphBuilder()

    @builder.engine.rule
    def squeeze(op, x):
        stays = op.assume(ss.negate(ss.equal(x.shape[0], 1))) or not op.constant(
            ss.equal(x.shape[0], 1)
        )
        return ss.TensorType(x.shape if stays else (), x.dtype)

    builder.input("x", "n")
    builder.node("squeeze", ["x"], "y")
    engine = builder.engine
    rank = engine.tensors["y"].ndim
    assert engine.tensors["x"].ndim == 1 and engine.prove(rank == 1) is None
    for n in (1, 2):
        engine.update(n=n)
        assert rank.value == np.ones(n).squeeze().ndim
