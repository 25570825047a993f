import pytest

from symshape.algebra import LimitError, ShapeError, Var, parse
from tests.algebra.helpers import read


def test_names_that_python_cannot_read():
    frames = Var("num frames")
    assert parse("2*num frames + 1", {frames.name: frames}.get, [frames.name]) is 2 * frames + 1


def test_chained_comparisons_and_sympy_names():
    assert read("1 <= a < Max(b, c)") is read("a >= 1 and a < max(b, c)")


@pytest.mark.parametrize("source", ["a +", "a.real", "print(a)", "'a'", "a[0]", "a**b", "a//0"])
def test_anything_but_a_formula_is_refused(source):
    with pytest.raises(ShapeError):
        read(source)


@pytest.mark.parametrize("source", ["a & 3 == 0", "a | b", "~a", "a > 1 & b > 1"])
def test_bitwise_arithmetic_is_not_read_as_logic(source):
    with pytest.raises(ShapeError, match="parentheses"):
        read(source)
    assert read("(a > 1) & ~(b > 1) | (c > 1)") is read("a > 1 and not b > 1 or c > 1")


@pytest.mark.parametrize("source", ["a + " * 5000 + "a", "(9**60)**60", "(a + b + c + n)**64"])
def test_limits(source):
    with pytest.raises(LimitError):
        read(source)
