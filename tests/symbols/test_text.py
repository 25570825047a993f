"""Shapes as text, printing, notebooks and SymPy."""

import math

import pytest
import sympy

import symshape as ss


@pytest.mark.parametrize(
    ("typed", "shape"),
    [
        ("b, 2*s + 1, 768", "[b, 2*s + 1, 768]"),
        (" [b,2*s+1,768] ", "[b, 2*s + 1, 768]"),
        ("(b, (s + 1)//2, 768,)", "[b, (s + 1)//2, 768]"),
        ("b s 768", "[b, s, 768]"),
        ("[b 2*s + 1 768]", "[b, 2*s + 1, 768]"),
        ("b -1 3", "[b, x_dim1, 3]"),
        ("?, None, -1", "[x_dim0, x_dim1, x_dim2]"),
        ("s - 1", "[s - 1]"),
        ("s -1", "[s - 1]"),
        ("(b + 1)*(s)", "[b*s + s]"),
        ("b if b > 2 else 3", "[max(b, 3)]"),
        ("in out", "[in, out]"),
        ("8", "[8]"),
        ("", "[]"),
        ("[]", "[]"),
        (["b", "?", 3], "[b, x_dim1, 3]"),
        (ss.Shape((-1, 3)), "[x_dim0, 3]"),
    ],
)
def test_shapes_as_typed(engine, typed, shape):
    assert str(engine.tensor("x", typed).shape) == shape


def test_an_unknown_rank_as_text(engine):
    assert engine.tensor("x", "[...]").shape.is_dyn_len


def test_a_declared_size_is_never_negative(engine):
    engine.tensor("x", "n - 3")
    with pytest.raises(ss.ShapeError):
        engine.update(n=2)


def test_reprs_show_facts_and_values(engine):
    n = engine.dim("n", min=1, max=8)
    shape = engine.tensor("x", [2 * n, 3]).shape
    assert (
        repr(engine.tensor("y", "k").shape) == "ListSymbol([k])"
        and repr(shape[0]) == "IntSymbol(2*n, min=2, max=16, divisor=2)"
    )
    n.update(2)
    assert repr(shape) == "ListSymbol([2*n, 3], now (4, 3))"
    assert repr(n > 3) == "BoolSymbol(n >= 4, now False)"
    assert repr(engine) == "<SymbolEngine of n, k: 2 tensors>"


def test_notebooks(engine):
    n = engine.dim("<n>")
    x = engine.tensor("<script>", [n]).reshape(-1, 2)
    engine.tensor("any", None)
    n.update(6)
    html = engine._repr_html_()
    assert "<script>" not in html and "&lt;script&gt;" in html
    assert "% 2 == 0" in html and "[3, 2]" in html
    assert r"\left\lfloor" in x.shape._repr_latex_() and r"\geq" in (n > 1)._repr_latex_()
    assert ss.StrSymbol("a")._repr_latex_() is None


def test_sympy_round_trips(engine):
    a, b = engine.dim("a"), engine.dim("b", min=1)
    flag, scale = ss.BoolSymbol(engine=engine), ss.FloatSymbol(engine=engine)
    symbols = [
        (a + 3) // 4 * b, a % b, ss.minimum(a, b), (a > 2) & (b != 3), flag, flag.select(a, 2),
        math.floor(a * scale), scale / b, ss.IntSymbol(3), ss.ListSymbol([a, 2]),
    ]  # fmt: skip
    for symbol in symbols:
        assert engine.from_sympy(symbol.to_sympy()).equals(symbol)


def test_sympy_symbols_are_declared_as_they_say():
    n, k = sympy.Symbol("n", positive=True, integer=True), sympy.Symbol("k")
    assert ss.from_sympy(2 * n).min == 2 and ss.from_sympy(k).min == -math.inf
    with pytest.raises(ss.ShapeError, match="floor"):
        ss.from_sympy(sympy.Symbol("j") / 2)
    assert "j" not in ss.default_engine().dims
