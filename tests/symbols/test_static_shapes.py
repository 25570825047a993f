import numpy as np
import pytest

import symshape as ss
from symshape import ListShape, NoShape, Shape, TupleShape


def test_shapes_are_immutable_values_of_one_kind():
    items = [Shape((2, 3)), NoShape()]
    values = [Shape(()), Shape(None), NoShape(), TupleShape([]), ListShape([]), TupleShape(items)]
    assert len({*values, *values, TupleShape(iter(items))}) == len(values)
    assert TupleShape([ListShape(items)]) != TupleShape([TupleShape(items)])
    assert Shape(np.array([2, -1])) == Shape([2, None]) != Shape((2, -1), max_shape=(2, 9))
    with pytest.raises(AttributeError):
        items[0].dims = (1,)


def test_printing():
    nested = TupleShape([Shape((2, -1)), ListShape([Shape(None), NoShape()])])
    assert str(nested) == "((2, -1), [(...), NoShape])"
    assert nested.dump_text() == "([2, -1], [[...], NoShape])"
    for shape in (nested, Shape((-1,), (2,), (None,))):
        assert eval(repr(shape), vars(ss)) == shape


def test_broaden_and_join():
    assert Shape((-1, 3), (2, 3), (9, 3)).broaden() == Shape((-1, -1))
    assert ListShape([Shape(()), Shape(None)]).broaden() == ListShape([Shape(()), Shape(None)])
    assert Shape((2, 3)).join(Shape((5, 3))) == Shape((-1, 3), (2, 3), (5, 3))
    assert Shape((2,)).join(Shape((-1,))) == Shape((-1,))
    assert TupleShape([Shape((2,))]).join(TupleShape([Shape(())])) == TupleShape([Shape(None)])
    for other in (ListShape([]), TupleShape([NoShape()]), Shape(())):
        with pytest.raises(ss.ShapeError):
            TupleShape([]).join(other)


def test_to_symbols_and_back():
    engine = ss.SymbolEngine()
    bounded = Shape((-1, 3, -1), (2, 3, 0), (9, 3, None))
    for shape in (bounded, Shape(None), Shape(())):
        assert Shape.of(shape.to_symbol(engine)) == shape
    nested = TupleShape([bounded, TupleShape([bounded])])
    assert TupleShape.of(nested.to_symbol(engine)) == nested
    x = engine.tensor("x", bounded)
    assert ListShape.of([x, 1]) == ListShape([bounded, NoShape()])


@pytest.mark.parametrize(
    "arguments", [[(-2,)], [(3,), (4,)], [(-1,), (4,), (3,)], [(1,), (1, 1)], [None, (1,)]]
)
def test_impossible_shapes(arguments):
    with pytest.raises(ss.ShapeError):
        Shape(*arguments)
