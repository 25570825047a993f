import pytest
import sympy

from symshape.algebra import RealVar, ShapeError, Var, from_sympy, latex, to_sympy
from tests.algebra.helpers import VARIABLES, read
from tests.oracles.claims import UNDEFINED, World, random_integer


@pytest.mark.parametrize(
    "source",
    [
        "w*((h + 1)//2) - 3", "a//(b + 1)", "broadcast(a, b)**2", "min(a, max(b, 2))",
        "a if a > b + 3 else c", "a % 4 == 0 or (b != c and a > 1)", "not h*0.7 < w/3",
        "h*0.5 <= 2 or sqrt(h) == 3", "trunc(float32(h*0.7)) + round(h/2) + ceil(h**0.5 - w)",
        "floor(max(abs(h*0.5), min(w + 0.1, 2.0)))", "h*0.5 if a > 1 else 2.0", "True",
    ],
)  # fmt: skip
def test_round_trip(source):
    assert from_sympy(to_sympy(read(source)), VARIABLES.get) is read(source)


def test_a_real_variable():
    scale = RealVar("scale")
    assert from_sympy(to_sympy(scale), {"scale": scale}.get) is scale


def test_both_directions_keep_values():
    symbols = sympy.symbols("a b c", integer=True)
    for seed in range(60):
        world = World.from_seed(seed, most_facts=0)
        formula = world.read(text := random_integer(world.rng, 2))
        if formula is UNDEFINED:
            continue
        expr = to_sympy(formula)
        back = from_sympy(expr, world.variables.get)
        for point, expected in world.expected(text, most=3):
            assert expr.subs(dict(zip(symbols, point, strict=True))) == expected, text
            assert world.ours(back, point) == expected, text


def test_sympys_own_functions():
    h = sympy.Symbol("h", integer=True)
    expr = sympy.ceiling(h / 4) + sympy.Mod(h, 3)
    assert from_sympy(expr, VARIABLES.get) is read("(h + 3)//4 + h % 3")


@pytest.mark.parametrize("expr", [sympy.Symbol("h") / 2, sympy.sin(sympy.Symbol("h")), "h + 1"])
def test_what_has_no_counterpart_is_refused(expr):
    with pytest.raises(ShapeError):
        from_sympy(expr, VARIABLES.get)


def test_latex_keeps_names_as_text():
    assert latex(Var("seq_len") + 1) == r"\text{seq\_len} + 1"
    assert latex(Var(r"\x{}")) == r"\text{\textbackslash{}x\{\}}"
