import copy
import itertools
import math
import pickle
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


@pytest.fixture
def clipped():
    """`x[:k]` at `k = j` has `min(j, n)` rows, which the last fact shortens to `j`."""
    engine = ss.SymbolEngine()
    x, k, j = engine.tensor("x", "n"), engine.dim("k"), engine.dim("j")
    head = x[:k]
    engine.assume("k <= n and j <= n")
    size = head.shape[0].subs({k: j})
    assert str(size) == "j"
    return engine, x, size


def test_a_result_is_taken_back_with_the_fact_that_it_rests_on(clipped):
    engine, x, size = clipped
    peak, plain = ss.plan_memory(engine).live_peak, (x.shape[0] + 1).subs({"n": "j"})
    np.ones((size,), like=x)
    engine.undo()
    assert str(size) == "j" and peak.min == 0
    engine.undo()
    engine.update(n=3, k=9, j=9)
    for symbol in (size, peak):
        with pytest.raises(ss.ShapeError, match="taken back"):
            symbol.to_value()
    assert plain.value == 10


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_result_rests_on_the_same_facts(clipped, clone):
    _, x, size = clipped
    for symbol in (clone(size), clone(np.ones((size,), like=x)).shape[0]):
        with pytest.raises(ss.UndecidedError, match="assume"):
            symbol.subs({"j": 100})


@pytest.mark.parametrize("forked", [False, True])
def test_prune_keeps_a_constraint_on_which_an_argument_rests(forked):
    engine = ss.SymbolEngine()
    x, other = engine.tensor("x", "n"), engine.tensor("other", "k")
    np.stack([x, other])
    engine.mark_outputs(np.ones((x[: other.shape[0]].shape[0].subs({}),), like=x))
    engine = engine.fork() if forked else engine
    with pytest.raises(ss.ShapeError, match="rests on a condition"):
        engine.prune()
    assert engine.prove("n == k")


def test_a_count_from_before_a_rewrite_can_be_compared_with_one_after_it():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n, m")
    detour = x.reshape(-1, 4).reshape(x.shape)
    engine.mark_outputs(detour @ detour.T)
    before = ss.count_flops(engine).total
    engine.replace(detour, x)
    engine.prune()
    assert not engine.constraints and engine.prove(ss.count_flops(engine).total == before)


def test_a_list_is_not_indexed_or_sized_by_a_fact_that_the_new_value_breaks():
    engine = ss.SymbolEngine()
    k = engine.dim("k")
    engine.assume(k == 1)
    items = ss.ListSymbol([10, 20, 30])
    squeezed, chosen = engine.tensor("x", (k,)).squeeze(), ss.select(k >= 1, [1, 2], [3])
    assert int(items[k]) == 20 and items[:k].equals([10])
    assert int(items[k].subs({k: 2})) == 30
    for symbol in (items[:k], squeezed.shape, chosen):
        with pytest.raises(ss.ShapeError, match="substitution breaks"):
            symbol.subs({k: 0})


def test_what_has_no_value_gets_none_by_substitution():
    engine = ss.SymbolEngine()
    n, k, scale = engine.dim("n"), engine.dim("k"), ss.FloatSymbol(name="scale", engine=engine)
    with pytest.raises(ss.ShapeError, match="infinity or NaN"):
        math.floor(scale).subs({scale: math.inf})
    with pytest.raises(TypeError):
        ss.select(flag := ss.BoolSymbol(engine=engine), n, k).subs({flag: -1})
    quotient = (n // k).subs({n: 0})
    engine.update(k=0)
    with pytest.raises(ZeroDivisionError):
        quotient.to_value()


def test_a_variable_takes_one_value(loop):
    _, i, _ = loop
    with pytest.raises(ss.ShapeError, match="twice"):
        i.subs({i: 1, "i": 2})
