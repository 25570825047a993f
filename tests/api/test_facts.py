"""Facts as people type them."""

import pytest

import symshape as ss
from symshape.api.facts import stated_facts


@pytest.mark.parametrize(
    ("typed", "facts"),
    [
        ("batch=1,seq = 128", ["batch==1", "seq == 128"]),
        ("seq in (1, 128), batch == 1", ["seq in (1, 128)", "batch == 1"]),
        ("1<=batch && seq>=2 || past!=0", ["1<=batch and seq>=2 or past!=0"]),
        ("batch ≤ 64; seq ≥ 1; past ≠ 3;", ["batch <= 64", "seq >= 1", "past != 3"]),
        ("total == max(past, seq), seq =< 4", ["total == max(past, seq)", "seq =< 4"]),
    ],
)
def test_common_spellings_are_read_as_pythons(typed, facts):
    assert stated_facts(typed) == facts


def test_an_engine_takes_the_same_text_as_the_command_line():
    engine = ss.SymbolEngine()
    a, b = engine.dim("a"), engine.dim("b")
    engine.assume("a = 1, max(b, 2) ≤ 4", b >= 3)
    assert (a.max, b.min, b.max) == (1, 3, 4)
