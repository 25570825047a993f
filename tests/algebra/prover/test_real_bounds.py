import itertools
from math import inf, isnan

import pytest

from symshape.algebra import evaluate
from symshape.algebra.expressions.operators import ARITHMETIC
from symshape.algebra.prover.real_bounds import FloatInterval, of_binary, of_unary
from tests.algebra.helpers import knowing, read

POINTS = (-inf, -1e300, -2.5, 0.0, 0.7, 3.0, 1e300, inf)
INTERVALS = [FloatInterval(*ends) for ends in itertools.combinations_with_replacement(POINTS, 2)]


def members(interval):
    return [x for x in POINTS if interval.low <= x <= interval.high]


def inside(value, interval):
    return interval.nan if isnan(value) else interval.low <= value <= interval.high


@pytest.mark.parametrize("op", ["fadd", "fsub", "fmul", "fdiv", "fpow", "fmin", "fmax"])
def test_binary(op):
    for a, b in itertools.product(INTERVALS, repeat=2):
        result = of_binary(op, a, b)
        for x, y in itertools.product(members(a), members(b)):
            assert inside(ARITHMETIC[op](x, y), result), (a, b, x, y)


@pytest.mark.parametrize("op", ["fabs", "sqrt", "float32"])
def test_unary(op):
    for a in INTERVALS:
        assert all(inside(ARITHMETIC[op](x), of_unary(op, a)) for x in members(a)), a


def test_a_resized_dim():
    resized = read("trunc(float32(float32(n)*0.7))")
    assert knowing().bounds(resized) == (0, inf)
    assert knowing("n >= 10; n <= 101").bounds(resized) == (7, 70)


def test_a_size_beyond_every_double_has_no_value():
    n = read("n")
    assert evaluate(read("floor(n*0.5)"), {n: 10**400}) is None
    assert knowing().given(n >= 10**400).prove(read("floor(n*0.5) > a")) is None
