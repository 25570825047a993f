import itertools
import random
from collections import Counter

import numpy as np
import pytest

import symshape as ss

REFUSALS = (ss.ShapeError, ss.UndecidedError)
FACTS = ["i < n", "k <= n", "i + k <= n", "k >= 2", "n % 2 == 0", "i <= k", "n <= 4"]
FORMULAS = [
    "i % n", "(i + k) // n", "minimum(k, n)", "maximum(n - k, 0) + i", "select(i < n, i, 0)",
    "select(k >= 2, k, n) + n % 2", "abs(k - i)", "rows(x[:k])", "rows(x[i:])", "rows(x[i:][:k])",
    "rows(x[::2]) * 2 + i", "rows(x[:k]) % n", "rows(x[:4]) + k",
]  # fmt: skip
VALUES = ["0", "1", "3", "6", "i + 1", "k", "n", "2 * k", "n + 1", "i % n"]
POINTS = [dict(zip("ikn", p, strict=True)) for p in itertools.product(range(7), repeat=3) if p[2]]
PYTHON = {"minimum": min, "maximum": max, "select": lambda c, a, b: a if c else b}


def rows(array):
    return array.shape[0]


def by_numpy(source, point):
    return eval(source, {**PYTHON, "rows": rows, "x": np.empty(point["n"])}, point)


def trial(draw, counts):
    engine = ss.SymbolEngine()
    dims = {"i": engine.dim("i"), "k": engine.dim("k"), "n": engine.dim("n", min=1)}
    names = {"rows": rows, "x": engine.tensor("x", "n"), **dims}
    facts, source = draw.sample(FACTS, 2), draw.choice(FORMULAS)
    engine.assume(*facts)
    symbol = eval(source, {name: getattr(ss, name) for name in PYTHON}, names)
    changes = [(draw.choice("ikn"), draw.choice(VALUES)) for _ in range(draw.randint(1, 2))]
    try:
        for name, value in changes:
            symbol = symbol.subs({name: eval(value, {}, dims)})
    except REFUSALS:
        counts["refused"] += 1
        return
    counts["answered"] += 1
    program = engine.compile(symbol)
    for point in [p for p in POINTS if all(eval(fact, {}, p) for fact in facts)][::3]:
        moved = dict(point)
        for name, value in reversed(changes):
            moved[name] = eval(value, {}, moved) if moved["n"] else 0
        if moved["n"] >= 1:
            assert program(**point)[symbol] == by_numpy(source, moved), (facts, source, changes)


def test_subs_agrees_with_enumeration_or_refuses():
    counts = Counter()
    for seed in range(150):
        trial(random.Random(seed), counts)
    assert counts["answered"] >= 120


@pytest.fixture
def loop():
    engine = ss.SymbolEngine()
    i, n = engine.dim("i"), engine.dim("n", min=1)
    engine.assume(i < n)
    return engine, i, n


def test_a_ring_buffer_keeps_its_wrap_around_and_a_loop_its_bounds_check(loop):
    engine, i, n = loop
    following = ss.ListSymbol([i % n, i < n]).subs({i: i + 1})
    assert engine.prove(following[1]) is None
    engine.update(i=3, n=4)
    assert following.value == (0, False)


def test_a_tensors_dim_does_without_a_stated_fact_that_the_new_value_may_break(loop):
    engine, i, n = loop
    head = engine.tensor("x", (n, 2))[:i]
    assert head.shape.subs({i: 100}).subs({n: 5}).value == (5, 2)


def test_what_the_tensor_itself_needs_gets_no_benefit_of_the_doubt():
    engine = ss.SymbolEngine()
    size = engine.tensor("x", "a, b").reshape(-1, 4).shape[0]
    with pytest.raises(ss.UndecidedError, match="assume"):
        size.subs({"a": 3})
    assert size.subs({"a": 8}).equals("2*b")


def test_a_result_keeps_resting_on_the_ranges_and_the_guards():
    engine = ss.SymbolEngine()
    n, m = engine.dim("n", min=4), engine.dim("m")
    size = engine.tensor("x", (n,))[:4].shape[0] + m
    ss.GraphBuilder(engine).guard(m <= 8, "model.py:1")
    with pytest.raises(ss.ShapeError, match="breaks n >= 4"):
        size.subs({m: 1}).subs({n: 1})
    with pytest.raises(ss.GuardError):
        size.subs({m: 9})


def test_a_dim_that_a_fact_defines_follows_the_replaced_one():
    engine = ss.SymbolEngine()
    n, m = engine.dim("n"), engine.dim("m")
    engine.assume(m == 2 * n)
    assert int((m + 1).subs({n: 3})) == 7 == int(engine.tensor("x", "m + 1").shape[0].subs({n: 3}))
    assert engine.prove((m == 2 * n).subs({n: n + 1})) is False
