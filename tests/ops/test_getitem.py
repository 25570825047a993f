import itertools

import numpy as np
import pytest

import symshape as ss

S = np.s_
INDICES = [
    S[::-1], S[5:1:-2], S[3:3], S[None, ..., None], S[..., None, 0], S[[]], S[[[]]],
    S[[False] * 3], S[np.int8(-1), np.uint64(2)], S[True, :, False], S[[0, 1], :, [[1], [2]]],
    S[:, [0, 1], [[1], [2]]], S[:, 0, ..., [1, 2]], S[np.empty((0, 1), int), [7]], S[range(2)],
    S[np.ones((3, 4), bool), 1], S[(0, 1),], S[()], S[np.array(1)],
]  # fmt: skip


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.mark.parametrize("index", INDICES, ids=str)
def test_shapes_and_elements(engine, index):
    array = np.arange(60).reshape(3, 4, 5)
    expected = array[index]
    assert ss.ops.indexed_shape(array.shape, index).value == expected.shape
    result = ss.ops.to_tensor(array, engine=engine)[index]
    np.testing.assert_array_equal(np.asarray(result), expected, strict=True)


@pytest.mark.parametrize(
    "index",
    [3, -4, S[0, 0, 0], S[..., ...], 1.0, "a", [0.5], [0, 3], [True], S[[0, 1], [0, 1, 2]]],
    ids=str,
)
def test_a_constant_that_does_not_fit_is_an_index_error(engine, index):
    with pytest.raises(IndexError):
        engine.tensor("x", (3, "n"))[index]
    assert not engine.operations


def test_bad_slices(engine):
    x = engine.tensor("x", "n")
    with pytest.raises(ss.ShapeError, match="step"):
        x[::0]
    with pytest.raises(TypeError, match="slice"):
        x[:1.5]


def test_a_symbolic_index_is_a_constraint(engine):
    i = engine.dim("i", min=None)
    engine.tensor("x", "n")[i]
    engine.update(n=3, i=-3)
    for outside in (3, -4):
        with pytest.raises(ss.ShapeError):
            engine.update(i=outside)


def test_large_constant_arrays_are_read(engine):
    x = engine.tensor("x", (1000,))
    assert x[np.arange(1000) % 4 == 0].shape.value == (250,)
    with pytest.raises(IndexError):
        x[np.arange(1001)]


def test_one_mask_has_one_count(engine):
    x = engine.tensor("x", "n, 8")
    mask = x[:, 0] > 0
    kept = x[mask]
    assert kept.shape[0].equals(np.nonzero(mask)[0].shape[0])
    x[mask] = kept * 2
    assert not engine.constraints
    mask[0] = True
    assert not x[mask].shape[0].equals(kept.shape[0])


def test_the_count_of_a_short_mask_is_updated_or_read(engine):
    kept = engine.tensor("x", (4,))[engine.tensor("mask", (4,), bool)]
    kept.shape[0].update(3)
    assert kept.shape.value == (3,)
    engine.update({"mask": np.array([True, False, False, True])})
    assert kept.shape.value == (2,)


def test_setitem_broadcasts_the_value(engine):
    x, value = engine.tensor("x", "n, 4"), engine.tensor("value", "1, m, 1")
    x[1:] = value
    assert x.operation.name == "setitem" and engine.tensors["x"].operation is None
    assert ss.ops.indexed_shape(x.shape, S[1:], value.shape).equals(x[1:].shape)
    engine.update(n=4, m=3)
    engine.update(m=1)
    with pytest.raises(ss.ShapeError):
        engine.update(m=4)


def test_a_write_through_a_view_is_not_missed(engine):
    numbers = ss.ops.to_tensor([1, 2, 9], engine=engine)
    numbers[1:][1] = 0
    assert engine.tensor("x", (3,))[numbers].shape.value == (3,)
    with pytest.raises(ss.UndecidedError):
        np.asarray(numbers)


def test_normalised_slices(engine):
    start, stop, step = (engine.dim(name, min=None) for name in ("start", "stop", "step"))
    bounds = ss.ops.normalise_slice(slice(start, stop, step), engine.dim("n"))
    for a, b, c, n in itertools.product((-5, -1, 0, 2, 5), (-5, -1, 0, 3), (-2, 1, 3), (0, 1, 4)):
        engine.update(start=a, stop=b, step=c, n=n)
        expected = slice(a, b, c).indices(n)
        assert tuple(part.value for part in bounds) == (*expected, len(range(*expected)))


def test_the_expanded_index(engine):
    x = engine.tensor("x", "n, 4, 5")
    last, new, whole, picked = ss.ops.expand_index(x.shape, S[-1, None, ..., [0, 2]])
    assert (str(last), new, whole.length.value, picked.shape.value) == ("n - 1", None, 4, (2,))
    assert ss.ops.expand_index(x.shape, S[:, [0], ..., [1]])[2] is ...
    assert len(ss.ops.expand_index((3,), ...)) == 1
    with pytest.raises(ss.UndecidedError):
        ss.ops.expand_index(engine.tensor("open", None).shape, 0)


def test_updates_by_coordinates(engine):
    n, k = engine.dim("n"), engine.dim("k")
    assert ss.ops.updates_shape((n, 4, 5), (k, 2)).equals((k, 5))
    assert ss.ops.updates_shape((n, 4, 5), (n, k, 1), batch_axes=1).equals((n, k, 5))
    with pytest.raises(ss.ShapeError):
        ss.ops.updates_shape((4,), (3, 2))


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_one_mask_gives_one_count_and_its_inverse_the_rest(dtype):
    engine = ss.SymbolEngine()
    x, scores = engine.tensor("x", "n, 4"), engine.tensor("scores", "n", dtype)
    keep, n = scores > 0, engine.dims["n"]
    kept = x[keep].shape[0]
    for same in (scores[scores > 0], np.flatnonzero(keep[:, None]), np.compress(keep, x, 0)):
        assert engine.prove(same.shape[0] == kept)
    for rest in (x[~keep], x[np.logical_not(keep)], np.argwhere(~keep)):
        assert engine.prove(rest.shape[0] + kept == n)
    # NaN is neither above 0 nor up to it.
    assert engine.prove(x[scores <= 0].shape[0] + kept == n) is (True if dtype == "int32" else None)
    keep[0] = True
    scores[::2][...] = 1
    for other in (x[keep], x[scores > 0], x[scores > 1]):
        assert engine.prove(other.shape[0] == kept) is None
