"""Every kind of node has a meaning in every evaluator, and they agree with Python."""

import itertools

import pytest

import symshape as ss
from symshape.algebra import evaluate, from_sympy, latex, parts_of, substitute, text, to_sympy
from symshape.algebra.expressions.nodes import eq
from symshape.algebra.expressions.operators import FORMULA_OPERATORS
from symshape.algebra.interop.z3_check import z3_prove
from tests.algebra.helpers import VARIABLES, knowing, read
from tests.oracles.claims import python

SOURCES = [
    "a//(b + 1) + min(a, b) + 2*max(a, 3) + broadcast(a, b)",
    "a if a >= 2 and b != 3 or a == 2*b else 7",
    "floor(a*0.7 + b) + ceil(abs(a - 2.5)) + trunc(sqrt(a)/1.5) + round(float32(b)**1.5)",
    "floor(min(a*0.5, b*1.5) + max(b*0.5, 1.0)) + floor(a*0.5 if a*0.5 < b else 1.5)",
    "floor(a/3) + ceil(7/(b + 1))",
    "a if a*0.5 <= b or not a*0.5 == b*0.25 else 5",
]
A, B = VARIABLES["a"], VARIABLES["b"]
POINTS = list(itertools.product((0, 1, 4, 9), (0, 1, 2, 3)))


def test_the_samples_hold_every_operator():
    used = {part.op for part in parts_of(map(read, SOURCES))} - {"var", "sum"}
    assert used == FORMULA_OPERATORS.keys()


@pytest.mark.parametrize("source", SOURCES)
def test_the_algebra_s_evaluators(source):
    formula = read(source)
    low, high = knowing("a <= 9; b <= 3").bounds(formula)
    assert read(text(formula)) is formula
    through_sympy = from_sympy(to_sympy(formula), VARIABLES.__getitem__)
    assert latex(formula)
    for a, b in POINTS:
        expected = python(source)((a, b, 0))
        assert evaluate(formula, {A: a, B: b}) == expected
        assert evaluate(through_sympy, {A: a, B: b}) == expected
        assert substitute(formula, {A: a, B: b}) == expected
        assert low <= expected <= high
    assert z3_prove(knowing("a == 4; b == 3"), eq(formula, python(source)((4, 3, 0))))


@pytest.mark.parametrize("source", SOURCES)
def test_generated_code(source):
    engine = ss.SymbolEngine()
    engine.tensor("x", "a, b")
    engine.tensor("y", [source])
    program = engine.compile()
    for a, b in POINTS:
        assert program(a=a, b=b)["y"] == (python(source)((a, b, 0)),)
    assert program.to_c()
