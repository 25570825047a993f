"""The program's shortcuts take only what the general path would answer alike."""

import numpy as np
import pytest

import symshape as ss


@pytest.fixture(scope="module")
def program():
    engine = ss.SymbolEngine()
    for name, shape in {"a": "n, m", "b": "n, m", "c": "n", "d": "n"}.items():
        engine.tensor(name, shape)
    return engine.compile()


GOOD = {"a": (2, 3), "b": (2, 3), "c": (2,), "d": (2,)}


@pytest.mark.parametrize("name", GOOD)
@pytest.mark.parametrize("form", [list, np.ones, lambda shape: tuple(np.array(shape))])
def test_each_form_of_a_shape(program, name, form):
    shapes = program(GOOD | {name: form(GOOD[name])})
    assert dict(shapes) == GOOD and {type(size) for size in shapes["a"]} == {int}


@pytest.mark.parametrize(
    "change",
    [{"b": np.array([2, 3])}, {"d": np.array([2])}, {"b": (2, 4)}, {"a": (2,), "b": (2,)}],
)
def test_other_shapes_are_refused(program, change):
    with pytest.raises(ss.ShapeError):
        program(GOOD | change)


def test_keywords_in_any_order(program):
    assert program(n=2, m=3)["a"] == program(m=np.int64(3), n=2)["a"] == (2, 3)
    for size in (2.0, True, "2"):
        with pytest.raises(TypeError):
            program(n=size, m=3)
