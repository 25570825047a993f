import random

from symshape.algebra import eq, evaluate, select
from symshape.algebra.simplify.divisions import folded, folded_choice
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


def test_a_folded_choice_keeps_its_values():
    rng, h, shortened = random.Random(0), read("h"), 0
    for _ in range(600):
        step, d, r = rng.choice((1, 1, 2, 3)), rng.choice((2, 3, 4, 8)), rng.randrange(2)
        tested = rng.choice((h % d, h % d, h // d))
        condition = rng.choice((eq(tested, r), tested > r))
        sides = rng.sample((h, h + 1, h + d - h % d, h - h % d, h // d, h // d + 1, 2 * h, 5), 2)
        choice = select(condition, *sides)
        if getattr(choice, "op", None) != "select":
            continue
        closed = folded_choice(knowing(f"h % {step} == {step - 1}").ranges, choice)
        if closed is not None:
            shortened += 1
            for x in range(step - 1, 70, step):
                assert evaluate(closed, {h: x}) == evaluate(choice, {h: x}), (choice, x)
    assert shortened > 30
