import itertools

import numpy as np
import pytest

import symshape as ss

SIZES = list(itertools.product(range(4), repeat=3))


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.fixture
def dims(engine):
    return [engine.dim(name) for name in "abc"]


def legal(engine, reference):
    """Update to each size; give those that NumPy takes, and see that the others are refused."""
    for a, b, c in SIZES:
        try:
            expected = reference(a, b, c)
        except ValueError:
            with pytest.raises(ss.ShapeError):
                engine.update(a=a, b=b, c=c)
        else:
            engine.update(a=a, b=b, c=c)
            yield expected


def test_many_shapes(engine, dims):
    def shapes(a, b, c):
        return (a, 1), (b, 1, c), (c, 2), ()

    shape = ss.ops.broadcast_shapes(*shapes(*dims))
    for expected in legal(engine, lambda *sizes: np.broadcast_shapes(*shapes(*sizes))):
        assert shape.value == expected


def test_one_way_and_back(engine, dims):
    a, b, c = dims
    x = engine.tensor("x", (a, 1))
    wide = ss.ops.broadcast_to(x, (2, b, c))
    multiples = ss.ops.tile_multiples(x.shape, wide.shape)
    axes = ss.ops.broadcast_axes(x.shape, wide.shape)
    for expected in legal(engine, lambda a, b, c: np.broadcast_to(np.ones((a, 1)), (2, b, c))):
        source = np.ones(x.shape.value)
        assert wide.shape.value == np.tile(source, multiples.value).shape == expected.shape
        assert expected.sum(axes.value, keepdims=True).shape == (1, *source.shape)


@pytest.mark.parametrize("reduction", [np.sum, np.max])
def test_the_gradient_of_a_broadcast_has_the_operands_shape(engine, dims, reduction):
    a, b, c = dims
    x, y = engine.tensor("x", (a, 1, c)), engine.tensor("y", (b, c + 1, c))
    total = x + y
    gradients = []
    for operand in (x, y):
        axes = ss.ops.broadcast_axes(operand.shape, total.shape)
        gradients.append(reduction(total, axis=axes, keepdims=True))
        assert str(gradients[-1].shape) == str(operand.shape)
    dropped = reduction(total, axis=axes)

    def reference(a, b, c):
        shapes = (a, 1, c), (b, c + 1, c)
        whole = np.ones(np.broadcast_shapes(*shapes))
        grew = [tuple(np.flatnonzero(np.not_equal(shape, whole.shape))) for shape in shapes]
        return [reduction(whole, axes) for axes in grew][1].shape, shapes

    for rest, shapes in legal(engine, reference):
        assert tuple(gradient.shape.value for gradient in gradients) == shapes
        assert dropped.shape.value == rest


def test_constants_suit_any_engine(engine):
    shape = ss.ops.broadcast_shapes([np.int64(0), 1], np.array([1, 3]), 3, ss.ListSymbol([1]))
    assert shape.value == (0, 3) and not shape.can_update
    assert engine.tensor("x", shape).shape.equals(shape)
    assert ss.ops.pad_with_ones((2, 3), 4).value == (1, 1, 2, 3)


def test_unknown_rank(engine):
    shape = ss.ops.broadcast_shapes(engine.tensor("x", None).shape, (2, 1))
    for given in ((), (5, 1, 0)):
        engine.update({"x": given})
        assert shape.value == np.broadcast_shapes(given, (2, 1))


def test_bad_input(engine):
    for shapes in (((2,), (3,)), ((0,), (2,)), ((-1,), (1,))):
        with pytest.raises(ss.ShapeError):
            ss.ops.broadcast_shapes(*shapes)
    for wrong in ((1.5,), engine.tensor("x", (2,)), "n"):
        with pytest.raises(TypeError):
            ss.ops.broadcast_shapes(wrong, (1,))
    with pytest.raises(ss.ShapeError):
        ss.ops.pad_with_ones((2, 3), 1)
