import itertools

import pytest

import symshape as ss

ENDS = (-7, -3, -1, 0, 1, 2, 7)


def sliced(engine, index):
    x = engine.tensor("x", "n")
    return engine.apply("slice_axes", x, [0], [index]).shape[0]


def test_symbolic_ends_and_step_agree_with_python():
    engine = ss.SymbolEngine()
    length = sliced(engine, slice(*(engine.dim(name, min=None) for name in ("a", "b", "step"))))
    for n, a, b, step in itertools.product(range(5), ENDS, ENDS, (-3, -1, 1, 2)):
        engine.update(n=n, a=a, b=b, step=step)
        assert length.value == len(range(n)[a:b:step])
    with pytest.raises(ss.ShapeError, match="step"):
        engine.update(step=0)


@pytest.mark.parametrize(
    ("index", "formula"),
    [
        (slice(5, None), "max(n - 5, 0)"),
        (slice(-3, None), "min(n, 3)"),
        (slice(None, None, -2), "(n + 1)//2"),
        (slice(0, 2**63 - 1), "n"),
        (slice(-1, -(2**63), -1), "n"),
    ],
)
def test_lengths_are_spelled_as_people_would(index, formula):
    assert str(sliced(ss.SymbolEngine(), index)) == formula
