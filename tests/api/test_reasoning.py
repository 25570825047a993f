"""Legal sizes of any symbol, and solving backwards."""

import sys
from collections import Counter

import onnx
import pytest

import symshape as ss
from symshape.algebra.prover.omega import Budget
from tests.engine.update.test_checks import ZERO_COPIES, model
from tests.oracles.random_solutions import outcome


@pytest.fixture
def engine(monkeypatch):
    monkeypatch.setitem(sys.modules, "z3", None)
    return ss.SymbolEngine()


def test_solve_agrees_with_enumeration():
    tally = Counter(map(outcome, range(400)))
    assert tally.keys() <= {"least", "none", "undecided"}
    assert tally["least"] > 200 and tally["none"] > 100 and tally["undecided"] < 8


def test_solve_meets_the_constraints_and_what_is_fixed(engine):
    x = engine.tensor("x", "h, w")
    h, w = x.shape
    assert engine.solve((h - 2) // 2 == 10) == {"h": 22} and engine.solve(2 * h == 7) is None
    engine.assume(h % 4 == 3, w > h)
    assert engine.solve((h - 2) // 2 == 10) == {"h": 23, "w": 24}
    assert engine.solve(h * w == 77, w=11) == {"h": 7, "w": 11}
    assert engine.solve("h >= 8", w=9) is None and engine.solve(True) == {"h": 3, "w": 4}


def test_solve_without_a_lower_bound(engine):
    i = ss.IntSymbol(name="i", engine=engine)
    assert [engine.solve(c)["i"] for c in (i // 3 == -5, i <= 4, i <= -7)] == [-15, 0, -7]


def test_solve_never_divides_by_zero(engine):
    n = engine.dim("n")
    assert engine.solve(n // n == 1) == {"n": 1}


def test_solve_says_when_it_cannot_tell(engine):
    with pytest.raises(ss.UndecidedError):
        engine.solve(ss.FloatSymbol(name="f", engine=engine) * 2.0 > 3.0)


def test_an_easy_counterexample_needs_no_z3(engine):
    n = engine.dim("n")
    assert engine.counterexample(n // 2 * 2 == n) == {"n": 1}
    assert engine.counterexample(n // 2 <= n) is None


def test_sizes_beside_a_zero_count():
    engine = ss.from_onnx(model(ZERO_COPIES))
    assert engine.legal_sizes("b", 1, 4, k=0) == engine.legal_sizes("b", 1, 4) == [1, 2, 3, 4]
    assert engine.legal_sizes(engine.outputs[0].shape[0], 1, 4) == [1, 2, 3, 4]
    assert engine.solve("b == 3") == {"b": 3, "k": 0}
    assert engine.solve("b == 3", k=1) is None


def test_legal_values_of_derived_symbols(engine):
    h, w = engine.dim("h", 2), engine.dim("w", 2)
    engine.assume(h % 2 == 0)
    assert engine.legal_sizes(3 * h + 1, 0, 20) == [7, 13, 19]
    assert engine.legal_sizes("h*w", 0, 14) == [4, 6, 8, 10, 12, 14]
    assert engine.legal_sizes(h + w, 0, 9, w=3) == [5, 7, 9]
    assert engine.legal_sizes(h > 1, 0, 1) == [1]


def test_data_dependent_sizes_and_scalar_inputs_are_dims_too():
    text = """<ir_version: 10, opset_import: ["": 21]>
        g (float[n] x, int64[1] k) => (float[] top) { found = NonZero(x)  top, i = TopK(x, k) }"""
    engine = ss.from_onnx(onnx.parser.parse_model(text))
    count = engine.tensors["found"].shape[1]
    assert (
        engine.legal_sizes(count, 0, 9, n=3) == engine.legal_sizes("k", 0, 9, n=3) == [0, 1, 2, 3]
    )
    engine.assume(count >= 2, "k >= 4")
    assert engine.legal_sizes("n", 0, 5) == [4, 5]
    assert engine.compile()(n=5, k=4).dims == {"n": 5, "k": 4}
    assert engine.dims["k"].min == 4


def test_a_size_that_the_search_cannot_decide_is_not_listed(engine, monkeypatch):
    a, b = engine.dim("a"), engine.dim("b")
    spent, spend = [], Budget.spend
    monkeypatch.setattr(Budget, "spend", lambda self, n: spent.append(n) or spend(self, n))
    with pytest.raises(ss.UndecidedError, match="cannot tell whether"):
        engine.legal_sizes(a * a * a - 7 * b * b, 0, 200)
    assert sum(spent) < 200_000


def test_legal_sizes_of_a_scalar_input_meet_its_nonlinear_constraints():
    engine = ss.from_onnx(
        onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[8] x, int64[2] k) => (float[] y) { y = Reshape(x, k) }""")
    )
    assert engine.legal_sizes("k_0", 1, 8) == [1, 2, 4, 8]
    with pytest.raises(ss.ShapeError):
        engine.compile()(k_0=5)
