import itertools
import random

import pytest

from symshape.algebra.prover.omega import Budget, GaveUp, solve, value_at
from tests.algebra.helpers import read

UNKNOWNS = [(var,) for var in read("a, b, c")]
BOX = [{x: sign, (): 3} for x in UNKNOWNS for sign in (1, -1)]
POINTS = [
    dict(zip([(), *UNKNOWNS], (1, *point), strict=True))
    for point in itertools.product(range(-3, 4), repeat=3)
]


def random_row(rng):
    return {x: c for x in [*UNKNOWNS, ()] if (c := rng.randint(-4, 4))}


def satisfies(model, rows, equations):
    holds = all(value_at(row, model) >= 0 for row in rows)
    return holds and not any(value_at(row, model) for row in equations)


def test_agrees_with_enumeration():
    rng = random.Random(0)
    for _ in range(300):
        rows = [random_row(rng) for _ in range(rng.randint(2, 5))] + BOX
        equations = [random_row(rng) for _ in range(rng.randint(0, 1))]
        model = solve(rows, equations, Budget(10**6))
        if any(satisfies(point, rows, equations) for point in POINTS):
            assert model is not None and satisfies(model, rows, equations)
        else:
            assert model is None


def test_effort_is_bounded():
    with pytest.raises(GaveUp):
        solve(BOX, [], Budget(3))
