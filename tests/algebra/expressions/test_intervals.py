import itertools
from math import inf

from symshape.algebra.expressions.intervals import spanning, union

WINDOW = range(-9, 10)
SETS = [
    values
    for low, high in [(-inf, inf), (-inf, -1), (-5, 4), (0, inf), (0, 0), (1, 7), (3, 3), (-2, -2)]
    for lattice in [(1, 0), (2, 0), (3, 1), (4, 3)]
    if (values := spanning(low, high, *lattice)).low <= values.high
]


def members(values):
    return [x for x in WINDOW if values is not None and values.has(x)]


def test_arithmetic_holds_every_result():
    for a, b in itertools.product(SETS, repeat=2):
        total, product, quotient, either = a.plus(b, -2), a.times(b), a.over(b), union([a, b])
        for x, y in itertools.product(members(a), members(b)):
            assert total.has(x - 2 * y) and product.has(x * y), (a, b)
            assert quotient.has(x // y if y else 0) and either.has(x) and either.has(y), (a, b)


def test_meet_is_exact():
    for a, b in itertools.product(SETS, repeat=2):
        assert members(a.meet(b)) == [x for x in members(a) if b.has(x)]


def test_unscaled_is_exact():
    for a, scale in itertools.product(SETS, (-4, -1, 1, 2, 3)):
        assert members(a.unscaled(scale)) == [x for x in WINDOW if a.has(scale * x)]
