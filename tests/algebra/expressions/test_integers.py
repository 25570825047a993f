import itertools

import pytest

from symshape.algebra import ShapeError, ceildiv, evaluate, substitute, truncdiv
from tests.algebra.helpers import read
from tests.oracles.claims import UNDEFINED, World, random_condition, random_integer


@pytest.mark.parametrize("generate", [random_integer, random_condition])
def test_normal_forms_agree_with_python(generate):
    for seed in range(400):
        world = World.from_seed(seed, most_facts=0)
        formula = world.read(text := generate(world.rng, 3))
        for point, expected in world.expected(text, most=15) if formula is not UNDEFINED else ():
            assert world.ours(formula, point) == expected, (text, point)
            constants = dict(zip(world.variables.values(), point, strict=True))
            assert substitute(formula, constants) == expected, (text, point)


@pytest.mark.parametrize(
    ("written", "same"),
    [
        ("(((((h - 1)//2)//2)//2)//2)//2 + 1", "(h + 31)//32"),
        ("h + (-h) % 8", "8*((h + 7)//8)"),
        ("-((-n)//8)", "(n + 7)//8"),
        ("(b*n*64 + b*k*64)//(b*64)", "n + k"),
        ("((7*((h + 6)//7) + 1)//2 + 6)//7", "(h + 13)//14"),
        ("max(a, max(b, a - 1))", "max(b, a)"),
        ("a if a >= b else b", "max(a, b)"),
        ("broadcast(a, 1, broadcast(b, a))", "broadcast(a, b)"),
        ("(n - 80)//320 >= 1", "n >= 400"),
    ],
)
def test_one_form(written, same):
    assert read(written) is read(same)


def test_divisions_that_round_up_and_toward_zero():
    a, b = read("a, b")
    for x, d in itertools.product(range(-7, 8), (-3, -1, 1, 2)):
        assert evaluate(truncdiv(a, b), {a: x, b: d}) == int(x / d)
        assert evaluate(ceildiv(a, b), {a: x, b: d}) == -(-x // d)


def test_dividing_by_zero():
    a, b = read("a, b")
    assert evaluate(a // b, {a: 1, b: 0}) is None
    with pytest.raises(ShapeError):
        a // 0
