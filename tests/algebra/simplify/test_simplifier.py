import pytest

from tests.algebra.helpers import knowing, read
from tests.oracles.claims import UNDEFINED, World, random_condition, random_integer

WINDOWS = "h % 7 == 0; w % 7 == 0; h >= 1; w >= 1"
POSITIONS = "min(seq, 64) == seq or seq == 1 or min(seq, 64) == 1"


@pytest.mark.parametrize(
    ("facts", "formula", "expected"),
    [
        ("h % 4 == 0", "h", "h"),
        ("h % 4 == 0", "4*(h//4)", "h"),
        ("h % 4 == 0", "2*(h//4)", "h//2"),
        ("h % 4 == 0", "(h + 3)//4", "h//4"),
        ("k % 2 == 1", "h + 2*(k//2) - k + 1", "h"),
        ("j < 32", "(32*i + j)//64", "i//2"),
        ("j < n", "(i*n + j)//n", "i"),
        ("h >= 1; e % h == 0", "h*(e//h)", "e"),
        ("h >= 1; e >= 1; e % h == 0", "(b*e)//(e//h)", "b*h"),
        (WINDOWS, "(b*h*w)//(49*(h//7)*(w//7))", "b"),
        (WINDOWS, "(b*h*w)//((h//7)*(w//7))", "49*b"),
        ("a >= 1; b >= 1", "(n//a)//b", "n//(a*b)"),
        ("", "n//2 + (n + 1)//2", "n"),
        ("", "h - h//2", "(h + 1)//2"),
        ("h % 4 == 0", "h - h//2", "h//2"),
        ("", "(w + (w + 1)//2 - w//2)//2", "(w + 1)//2"),
        ("", "w + w % 2", "2*((w + 1)//2)"),
        ("", "w + 1 if w % 2 == 1 else w", "2*((w + 1)//2)"),
        ("", "w if w % 8 == 0 else w + 8 - w % 8", "8*((w + 7)//8)"),
        ("", "w//3 + 1 if w % 3 >= 1 else w//3", "(w + 2)//3"),
        ("", "(h//4 - (h + 4)//8)*(w//4 - (w + 4)//8)", "(h//8)*(w//8)"),
        ("", "min(k, n) + max(n - k, 0)", "n"),
        ("", "(max(n - 1, 0) + 1)//2", "n//2"),
        ("", "min(max(n - 5, 0), n)", "max(n - 5, 0)"),
        ("", "min(n, 2**63 - 1)", "min(n, 2**63 - 1)"),
        ("seq <= 64", "min(seq, 64)", "seq"),
        (POSITIONS, "broadcast(min(seq, 64), seq)", "seq"),
        ("a == b or a == 1 or b == 1", "broadcast(a, b)", "broadcast(a, b)"),
        ("a == b or a == 1 or b == 1; a >= 2", "broadcast(a, b)", "a"),
        ("", "min(a, 5) if a < 3 else max(a, 2)", "a"),
        ("", "0 if n == 0 else a//n", "0 if n == 0 else a//n"),
        ("", "n != 0 and a//n >= 1", "n != 0 and a//n >= 1"),
        ("total == past + seq", "total - past", "seq"),
        ("a + b == 10", "a + 2*b", "a + 2*b"),
        ("a >= 2", "a == 1 or b == 1", "b == 1"),
    ],
)
def test_form(facts, formula, expected):
    assert knowing(facts).simplify(read(formula)) is read(expected)


@pytest.mark.parametrize("generate", [random_integer, random_condition])
def test_values_are_kept(generate):
    for seed in range(350):
        world = World.from_seed(seed)
        formula = world.read(text := generate(world.rng, 3))
        if formula is not UNDEFINED:
            shorter = world.facts.simplify(formula)
            for point, expected in world.expected(text, most=25):
                assert world.ours(shorter, point) == expected, (seed, text, point)


def test_division_moves_into_a_clamp():
    pooled = read("max(max(max(h//2, 1)//2, 1)//2, 1)")
    assert knowing("h >= 1").simplify(pooled) is read("max(h//8, 1)")
