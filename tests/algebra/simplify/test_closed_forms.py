import random

from symshape.algebra import evaluate
from symshape.algebra.simplify.closed_forms import folded
from tests.algebra.helpers import knowing, read


def test_values_are_kept():
    rng, (h, w), shortened = random.Random(0), read("h, w"), 0

    def division(x):
        return (rng.choice((1, 1, 3)) * x + rng.randint(0, 3)) // rng.choice((2, 2, 3, 4))

    for _ in range(600):
        step, sign = rng.choice((1, 1, 2, 4)), rng.choice((1, -1))
        remainder = rng.randrange(step)
        value = rng.choice((h, division(h))) + sign * division(h)
        value = rng.choice((value, division(value), value * w, value * division(h)))
        shorter = folded(knowing(f"h % {step} == {remainder}").ranges, value)
        shortened += shorter is not value
        for x in range(remainder, 70, step):
            assert evaluate(shorter, {h: x, w: 3}) == evaluate(value, {h: x, w: 3}), (value, x)
    assert shortened > 100
