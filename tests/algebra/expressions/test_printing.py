import pytest

from symshape.algebra import text
from tests.algebra.helpers import read
from tests.oracles.claims import UNDEFINED, World, python, random_condition, random_integer


@pytest.mark.parametrize(
    "source",
    [
        "total >= past + seq", "past + seq <= 64", "h % 4 == 0", "samples >= 400", "a > b",
        "a >= -3", "a % 2 == 1", "(-h) % 8", "(h - 1)//2", "(h + 7) % 32 <= 7", "max(n - 5, 0)",
        "e % h == 0", "trunc(float32(float32(h)*0.7))", "floor(1.0*n)", "seq in (1, 128)",
        "past + seq not in (0, 2, 5)",
    ],
)  # fmt: skip
def test_prints_as_written(source):
    assert text(read(source)) == source


@pytest.mark.parametrize("generate", [random_integer, random_condition])
def test_text_is_python_and_reads_back(generate):
    for seed in range(300):
        world = World.from_seed(seed, most_facts=0)
        formula = world.read(source := generate(world.rng, 3))
        if formula is UNDEFINED:
            continue
        printed, again = python(text(formula)), world.read(text(formula))
        for point, expected in world.expected(source, most=10):
            assert world.ours(again, point) == expected, (source, point)
            # `and` and `or` sort their parts, so Python may meet a division before its guard.
            assert printed(point) == expected or " or " in source or " and " in source


@pytest.mark.parametrize(
    "source", ["b*(h + w)", "b*(h//12 + 1)*(w//12 + 1)", "3*(a + 1)*(b + 2)", "w + 2*h", "a*b + c"]
)
def test_products_are_printed_factored(source):
    assert text(read(source)) == source
