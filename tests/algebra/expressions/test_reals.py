import math

import pytest

from symshape.algebra import Facts, RealVar, ShapeError, evaluate, text
from symshape.algebra.expressions.operators import arithmetic, compare, real
from tests.algebra.helpers import knowing, read

HUGE = [2**53 - 1, 2**53 + 1, 3 * 2**53 + 5, 10**30 + 7]


@pytest.mark.parametrize(
    "source",
    [
        "floor(a*1.0)", "ceil(a*1.0 + b*1.0)", "a < 9007199254740994.0", "a == 9007199254740992.0",
        "2.5 <= b", "a*1.0 == b*1.0", "floor(a/3)", "ceil(a/b)", "floor(1.0*a/(1.0*b))",
    ],
)  # fmt: skip
def test_huge_integers_round_just_where_python_rounds_them(source):
    formula, functions = read(source), {"floor": math.floor, "ceil": math.ceil}
    for form in (formula, knowing().simplify(formula)):
        for a in HUGE:
            for b in (2, 3, 2**53, *HUGE):
                expected = eval(source, functions, {"a": a, "b": b})
                assert evaluate(form, {read("a"): a, read("b"): b}) == expected
                assert eval(text(form), functions, {"a": a, "b": b}) == expected


def test_an_integer_comes_back_from_a_double_only_if_it_is_small_enough():
    back = read("floor(n*1.0)")
    assert knowing().prove(read("floor(n*1.0) == n")) is None
    assert knowing("n <= 2**53").simplify(back) is read("n")
    assert knowing("n <= 2**53").prove(read("floor(n*1.0) == n")) is True
    assert knowing("n <= 2**53 + 1").simplify(back) is back
    assert read("trunc(1.0*floor(n*0.7))") is read("floor(n*0.7)")


def test_minus_zero_and_nan_are_constants_of_their_own():
    x = RealVar("x")
    plus, minus = arithmetic("fmul", x, 0.0), arithmetic("fmul", x, -0.0)
    assert [math.copysign(1, evaluate(zero, {x: 1.0})) for zero in (plus, minus)] == [1, -1]
    assert arithmetic("fadd", x, float("nan")) is arithmetic("fadd", x, float("nan"))


def test_a_real_equals_itself_unless_it_may_be_nan():
    x, size = RealVar("x"), real(read("n"))
    assert Facts().prove(compare("feq", x, x)) is None
    assert knowing().prove(compare("feq", size, size)) is True


def test_an_integer_beyond_every_double_has_no_value():
    assert evaluate(read("floor(n*0.7)"), {read("n"): 10**400}) is None
    assert evaluate(read("floor(n/3)"), {read("n"): 10**400}) is None
    with pytest.raises(ShapeError, match="too large"):
        real(10**400)


def test_the_bounds_of_a_quotient_of_huge_integers_hold():
    for a in HUGE:
        for b in (3, 7, *HUGE):
            facts = knowing(f"a >= {a}; a <= {a + 1}; b >= {b}; b <= {b + 1}")
            low, high = facts.bounds(read("floor(a/b)"))
            assert low <= math.floor(a / (b + 1)) and math.floor((a + 1) / b) <= high
