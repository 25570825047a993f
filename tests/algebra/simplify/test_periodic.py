import random
from math import inf

from symshape.algebra import ShapeError
from symshape.algebra.expressions.intervals import NATURALS, spanning
from symshape.algebra.simplify.periodic import Solutions
from tests.algebra.helpers import read
from tests.oracles.claims import python, random_condition


def test_solutions_agree_with_enumeration():
    rng, solved = random.Random(0), 0
    while solved < 200:
        text = random_condition(rng, 3, names=("a",))
        allowed = spanning(rng.randint(-9, 3), rng.choice((40, inf)), rng.choice((1, 1, 2, 3)))
        try:
            solutions = Solutions.of(read(text), read("a"), allowed)
        except ShapeError:
            continue
        if solutions is not None:
            solved += 1
            truth = python(text)
            for a in [*range(-9, 70), 10**6, 10**6 + 1]:
                found = any(run.has(a) for run in solutions.runs)
                assert truth((a, 0, 0)) is None or found == (allowed.has(a) and truth((a, 0, 0)))


def test_products_are_out_of_reach():
    assert Solutions.of(read("a*a <= 50"), read("a"), NATURALS) is None
