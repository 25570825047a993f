import random

import pytest

from symshape.algebra import evaluate, minimum, parse
from symshape.algebra.expressions.nodes import size_of
from symshape.algebra.simplify.clamps import as_hinges, saturated
from tests.algebra.helpers import VARIABLES, knowing, read
from tests.oracles.claims import UNDEFINED, World, random_integer

# What one layer does to a size x. Each holds x twice, so a chain would double its formula.
LAYERS = [
    "x + min(x, 1)",  # concatenate([x, x[:1]])
    "x + min(x, 3)",
    "x + max(x - 1, 0)",  # concatenate([x, x[1:]])
    "max(x - 1, 0) + min(x, 2)",
    "x + min(x, 1) + w",
    "(x + min(x, 1) + 1)//2",
    "max(x//2, min((x + 1)//2, 1))",  # a pool whose window may overhang
    "min(x + 2, 2*x)",
    "min(max(x - 2, 0) + min(x, 1) + 3, 100)",
]


@pytest.mark.parametrize("start", ["n", "past + seq", "a*b", "(h + 1)//2"])
@pytest.mark.parametrize("layer", LAYERS)
def test_a_chain_of_layers_stays_short_and_right(layer, start):
    facts, formula, step = knowing(), read(start), compile(layer, "layer", "eval")
    for _ in range(24):
        formula = facts.simplify(parse(layer, {**VARIABLES, "x": formula}.__getitem__))
    assert size_of(formula) <= 80, formula
    for size in (0, 1, 2, 3, 7, 2**30):
        point = dict.fromkeys(VARIABLES, size) | {"past": 0, "b": 1, "w": size % 2}
        expected = eval(start, {}, point)
        for _ in range(24):
            expected = eval(step, {}, point | {"x": expected})
        assert evaluate(formula, {VARIABLES[name]: n for name, n in point.items()}) == expected


def test_saturation_changes_nothing_below_the_cap():
    changed = 0
    for seed in range(500):
        world = World.from_seed(seed, most_facts=0)
        formula = world.read(text := random_integer(world.rng, 3))
        if formula is not UNDEFINED:
            cap = 1 + seed % 4
            shorter = saturated(world.facts.ranges, formula, cap)
            changed += shorter is not formula
            for point, expected in world.expected(text, most=15):
                assert world.ours(minimum(shorter, cap), point) == min(expected, cap), (seed, text)
    assert changed > 25


def random_clamps(rng, depth):
    if not depth:
        return f"({rng.randint(-2, 3)}*a + {rng.randint(-9, 9)})"
    x, y = random_clamps(rng, depth - 1), random_clamps(rng, rng.randrange(depth))
    return rng.choice([f"min({x}, {y})", f"max({x}, {y})", f"broadcast({x}, {y})", f"({x} - {y})"])


def test_hinges_have_the_same_values():
    found = 0
    for seed in range(200):
        world = World.from_seed(seed, most_facts=0)
        formula = world.read(text := random_clamps(random.Random(seed), 3))
        hinges = None if isinstance(formula, int) else as_hinges(world.facts.ranges, formula)
        if hinges is not None:
            found += 1
            for point, expected in world.expected(text, most=20):
                assert world.ours(hinges, point) == expected, (seed, text)
    assert found > 100
