"""Each kind of formula in C and in Python, against the algebra's own evaluation."""

import itertools
import math
import random
import subprocess

import pytest

from symshape.algebra import RealVar, Var, evaluate, parse, parts_of
from symshape.algebra.expressions.nodes import Int
from symshape.algebra.expressions.operators import FORMULA_OPERATORS
from symshape.codegen.c import CWriter
from symshape.codegen.c_module import c_source
from symshape.codegen.lowering import Schedule
from symshape.codegen.module import FIRST_CHECKS, Function, Module
from symshape.codegen.python_module import python_source
from tests.oracles.standalone import SANITISE, Standalone, gcc

A, B, X = Var("a"), Var("b"), RealVar("x")
MAX = 2**63 - 1
INTEGERS = [0, 1, 2, 3, 7, 10, -1, -2, -7, 2**24 + 1, 2**31, -(2**31), 2**32 + 5, 2**53 + 1]
INTEGERS += [3037000500, MAX - 1, MAX, -MAX, -MAX - 1]
FLOATS = [0.0, -0.0, 0.1, 0.5, 0.7, -2.5, 1e19, 3.4028235e38, 1e300, math.inf, math.nan]


class Formula:
    """Emits one formula, as the only size of the only tensor."""

    def __init__(self, text):
        self.formula = parse(text, {"a": A, "b": B, "x": X}.__getitem__)
        results = ((A, B), ((self.formula,),))
        self._module = Module(
            dims=["a", "b"],
            floats=["x"],
            inputs=[],
            tensors={"y": 0},
            symbols={},
            shapes=results[1],
            checks=FIRST_CHECKS,
            from_dims=Function(Schedule([A, B, X]), [], results),
            from_inputs=Function(Schedule([]), [], results),
        )

    def to_python(self):
        return python_source(self._module)

    def to_c(self):
        return c_source(self._module, "shapes")


def sizes_in_c(standalone, requests):
    answers = standalone.in_c("d", requests)
    return [shapes["y"][0] if shapes else status for status, _, shapes in answers]


def is_moderate(formula, known):
    """Whether no part comes near the limit, however its terms are added up."""
    values = [evaluate(part, known) for part in parts_of([formula]) if isinstance(part, Int)]
    return all(abs(value or 0) < 2**30 for value in [*values, known[A], known[B]])


@pytest.mark.parametrize(
    "text",
    [
        "a*b - 3*a + a//b + (a + 5)//4 + b % 3",
        "min(a, b, 5) + 2*max(a, b, -3) + 4*broadcast(a, b, a + b)",
        "a*a if (a > b or a == 7) and b != 1 else b - 4294967296",
        "trunc(float32(float32(a)*float32(x))) + floor(a/b) + 2*ceil(x*b - 0.3)",
        "round(x*a) + floor(sqrt(abs(x) + b)) + ceil(min(x, a/3)) + floor(max(x, -0.5)**b)",
        "floor(x if not a*x < b else -x) + (5 if x == a or x <= b else 2) + floor(a/0.0)",
    ],
)
def test_formulas_are_exact_or_overflow(text, tmp_path):
    emitted = Formula(text)
    standalone = Standalone(emitted, tmp_path, [*SANITISE, "-O1"])
    floats = FLOATS if X in emitted.formula.variables else [0.0]
    points = list(itertools.product(INTEGERS, INTEGERS, floats))
    points = random.Random(0).sample(points, min(len(points), 1500))
    requests = [{"a": a, "b": b, "x": x} for a, b, x in points]
    for point, request, in_c in zip(
        points, requests, sizes_in_c(standalone, requests), strict=True
    ):
        known = dict(zip((A, B, X), point, strict=True))
        (in_python,) = standalone.python.from_dims(**request)["y"]
        assert evaluate(emitted.formula, known) in (None, in_python), request
        if in_c == "OVERFLOW":
            assert not is_moderate(emitted.formula, known), request
        else:
            assert (-1 if in_c is None else in_c) == in_python, request


def test_an_untaken_branch_may_overflow(tmp_path):
    formula = Formula("(a*a*a if b > 0 else 3) + floor(a*a*x if b > 1 else 0.5)")
    requests = [{"a": 2**40, "b": b, "x": 1.0} for b in (0, 1, 2)]
    assert sizes_in_c(Standalone(formula, tmp_path), requests) == [3, "OVERFLOW", "OVERFLOW"]


def test_a_product_is_not_fused_with_a_sum(tmp_path):
    # Rounded by itself 10*0.1 is 1, but fused with the subtraction it leaves 5.6e-17.
    flags = ["-O2", "-march=native", "-ffp-contract=fast"]
    standalone = Standalone(Formula("ceil(a*x - b)"), tmp_path, flags)
    assert sizes_in_c(standalone, [{"a": 10, "b": 1, "x": 0.1}]) == [0]


def test_fast_math_is_refused():
    command = [*gcc(), "-ffast-math", "-fsyntax-only", "-xc", "-"]
    ran = subprocess.run(command, input=Formula("ceil(a*x)").to_c(), capture_output=True, text=True)
    assert ran.returncode and "exact float rounding" in ran.stderr


def test_c_has_a_template_for_every_operator():
    assert CWriter.templates.keys() == {*FORMULA_OPERATORS, "add", "mul"}


@pytest.mark.parametrize("text", ["a//b", "floor(a/b)", "round(sqrt(b - a))"])
def test_an_undefined_result_is_none_by_evaluation_and_0_in_generated_code(text, tmp_path):
    emitted, request = Formula(text), {"a": 7, "b": 0, "x": 0.0}
    standalone = Standalone(emitted, tmp_path)
    assert evaluate(emitted.formula, {A: 7, B: 0}) is None
    assert standalone.python.from_dims(**request)["y"] == (0,)
    assert sizes_in_c(standalone, [request]) == [0]
