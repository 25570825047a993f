"""The solver against plain enumeration of a small box."""

import itertools
import random

import pytest

from symshape.algebra import (
    Facts,
    LimitError,
    UndecidedError,
    Var,
    broadcast,
    eq,
    evaluate,
    maximum,
    ne,
)
from symshape.algebra.expressions.intervals import NATURALS, spanning
from symshape.algebra.solver import Solver, members_from

a, b, c = VARIABLES = [Var(name) for name in "abc"]
SIZES = range(8)


def problem(seed):
    """Random conditions, their solver, and all their solutions in ascending order."""
    rng = random.Random(seed)

    def condition():
        x, y, z = rng.sample(VARIABLES, 3)
        k = rng.randint(2, 5)
        forms = [eq(x + y, z + k), x * y >= k * z + 1, eq(x % k, 1), ne(x // y, k - 2)]
        return rng.choice([*forms, eq(x, y) | eq(x, 1), maximum(x, y) <= z - k])

    conditions = [condition() for _ in range(rng.randint(1, 4))]
    points = (dict(zip(VARIABLES, p, strict=True)) for p in itertools.product(SIZES, repeat=3))
    solutions = [p for p in points if all(evaluate(x, dict(p)) for x in conditions)]
    return Solver(conditions, dict.fromkeys(VARIABLES, spanning(0, 7))), solutions


@pytest.mark.parametrize("seed", range(40))
def test_every_search_agrees_with_enumeration(seed):
    solver, solutions = problem(seed)
    assert solver.is_satisfiable() == bool(solutions)
    assert solver.minimize() == next(iter(solutions), None)
    assert solver.minimize([c]) == min(solutions, key=lambda p: p[c], default=None)
    assert solver.given(a + b >= 9).minimize() == next(
        (p for p in solutions if p[a] + p[b] >= 9), None
    )
    largest = solver.find(VARIABLES, near=lambda *_: reversed(SIZES))
    assert largest == next(reversed(solutions), None)
    points = [part.minimize() for part in solver.enumerate(b, descending=True)]
    assert [p[b] for p in points if p] == sorted({p[b] for p in solutions}, reverse=True)


def test_find_asks_the_prover_when_an_early_choice_fails_much_later():
    # Only parity rules out an even `a`, and there are too many values of `b` and `c` to try.
    d = Var("d")
    ranges = dict.fromkeys([a, b, c, d], NATURALS)
    solver = Solver([eq(a + b, 2 * d + c + 1), eq(b, c)], ranges)
    point = solver.find([a, b, c, d], near=lambda _, values, __: members_from(values, 0, 1))
    assert point[a] % 2 == 1
    assert point[a] == 2 * point[d] + 1


def test_neighbours_skip_a_wide_gap():
    facts = Facts()
    facts.declare(a)
    solver = Solver.from_facts(facts.given_all([eq(a % 4096, 0), a <= 10**6]), [a])
    assert solver.neighbours(a, 5000) == [4096, 8192]
    assert solver.neighbours(a, 10**30) == [999424]
    assert facts.given_all([a >= 3, a <= 2]) is None


def test_a_search_that_cannot_finish_says_so():
    cubes = [eq(a**3 + b**3, c**3), a >= 1, b >= 1]
    solver = Solver(cubes, dict.fromkeys(VARIABLES, spanning(0, 10**9)))
    with pytest.raises(UndecidedError, match="gave up"):
        solver.is_satisfiable()
    with pytest.raises(LimitError, match="gave up"):
        list(Solver([], {a: spanning(0, 10**9)}).limited().enumerate(a))


def test_many_dims_that_broadcast_are_found_although_most_offers_fail():
    dims = [Var(f"d{i}") for i in range(30)]
    pairs = zip(itertools.accumulate(dims, broadcast), dims[1:], strict=False)
    conditions = [eq(dim, before) | eq(dim, 1) | eq(before, 1) for before, dim in pairs]
    solver = Solver(conditions, dict.fromkeys(dims, NATURALS))
    assert solver.given(eq(dims[0], 9)).range_of(dims[1]) == spanning(1, 9, 8, 1)
    point = solver.find(dims, near=lambda dim, *_: [9] if dim is dims[0] else range(500, 0, -1))
    assert point == dict.fromkeys(dims, 9)
