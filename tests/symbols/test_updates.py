"""Updating an engine, and misusing one."""

import pickle

import numpy as np
import pytest

import symshape as ss
from symshape.engine.specialize import MAX_SPECIALIZATIONS


def test_keywords_change_only_the_dims_named(engine):
    x = engine.tensor("x", "b, 2*s + 1")
    engine.update(x=(2, 7))
    engine.update(b=5)
    assert x.shape.value == (5, 7)
    x.shape.update((1, 9))
    assert engine.dims["s"].value == 4
    for bad in ((3, 8), (3,), (-1, 9)):
        with pytest.raises(ss.ShapeError):
            x.shape.update(bad)
    assert x.shape.value == (1, 9)


def test_new_inputs_clear_data_dependent_sizes(engine):
    kept = engine.tensor("x", "n, 8")[engine.tensor("mask", "n", "bool")]
    engine.update(n=5)
    kept.shape[0].update(2)
    assert kept.shape.value == (2, 8)
    engine.update(n=6)
    assert kept.shape.to_value() == (ss.ANY, 8)


def test_values_that_a_later_fact_breaks_block_no_update(engine):
    a, b, c = map(engine.dim, "abc")
    engine.update(a=1, b=1, c=1)
    engine.assume(a >= 2, b >= 2)
    assert not a.has_data
    a.update(2)
    assert ss.ListSymbol([a, b, c]).to_value() == (2, ss.ANY, 1)


def test_unknown_ranks_are_resolved_by_a_bounded_cache(engine):
    x = engine.tensor("x", None, "int8")
    y, rank = np.concatenate([x, x])[..., None], x.shape.length
    assert y.dtype == np.int8 and y.shape.is_dyn_len and not y.shape.has_data
    for count in range(1, MAX_SPECIALIZATIONS + 5):
        x.shape.update((3,) * count)
        assert y.shape.value == (6, *(3,) * (count - 1), 1) and rank.value == count
    specializer = engine._workspace.state.dispatcher._specializer
    assert len(specializer._builds._entries) == MAX_SPECIALIZATIONS
    with pytest.raises(ss.ShapeError):
        engine.update(x=())


def test_an_unknown_rank_keeps_the_number_of_outputs(engine):
    parts = np.split(engine.tensor("x", None, "int8"), 3)
    engine.update(x=(6, 2))
    assert [(part.shape.value, part.dtype) for part in parts] == [((2, 2), np.int8)] * 3


def test_an_engine_pickles(engine):
    y = engine.tensor("x", "n")[1:]
    assert y.operation.attrs is not None
    copy = pickle.loads(pickle.dumps(engine))
    copy.update(n=3)
    assert copy.tensors[y.name].shape.value == (2,)


MISUSES = [
    (lambda e, n, x: n.update(2.5), TypeError, "holds int"),
    (lambda e, n, x: e.update(n="4"), TypeError, "integer"),
    (lambda e, n, x: e.update([4]), TypeError, "keywords or a mapping"),
    (lambda e, n, x: e.update(nn=4), ss.ShapeError, "did you mean 'n'"),
    (lambda e, n, x: x.shape[1].update(2), ss.ShapeError, "use a variable"),
    (lambda e, n, x: e.parse("2*n").update(2), ss.ShapeError, "update n instead"),
    (lambda e, n, x: n + ss.IntSymbol(), ss.ShapeError, "another engine"),
    (lambda e, n, x: n.update(ss.IntSymbol()), ss.ShapeError, "another engine"),
    (lambda e, n, x: e.tensor("y", ["k", ss.IntSymbol()]), ss.ShapeError, "another engine"),
    (lambda e, n, x: e.prove(ss.IntSymbol() > 0), ss.ShapeError, "another engine"),
    (lambda e, n, x: ss.ops.addn([x, ss.tensor("x", [3])]), ss.ShapeError, "another engine"),
    (lambda e, n, x: e.assume(n >= 4, n <= 3), ss.ShapeError, "contradicts n >= 4; drop"),
    (lambda e, n, x: e.assume(n), TypeError, "condition"),
    (lambda e, n, x: 1 if n > 3 else 0, ss.UndecidedError, "select"),
    (lambda e, n, x: range(n), ss.UndecidedError, r"range\(\).*\.value"),
    (lambda e, n, x: e.dim("n"), ss.ShapeError, "engine.dims"),
    (lambda e, n, x: e.tensor("x", [1]), ss.ShapeError, "another name"),
    (lambda e, n, x: e.tensor("y", "k, 2.5"), TypeError, "axis 1"),
    (lambda e, n, x: e.tensor("y", "k, 3 +"), ss.ShapeError, "cannot read"),
    (lambda e, n, x: e.csr_tensor("y", "k, 2", index_dtype="f4"), ss.ShapeError, "integers"),
    (lambda e, n, x: e.apply("matmull", x, x), ss.ShapeError, "did you mean 'matmul'"),
    (lambda e, n, x: ss.IntSymbol(engine="e"), TypeError, "SymbolEngine"),
    (lambda e, n, x: ss.minimum([n, 2]), TypeError, "number"),
]


@pytest.mark.parametrize(("misuse", "error", "advice"), MISUSES)
def test_misuse_says_what_to_do_and_changes_nothing(engine, misuse, error, advice):
    n = engine.dim("n")
    x = engine.tensor("x", (n, 3))
    n.update(1)
    before = ss.fingerprint(engine)
    with pytest.raises(error, match=advice):
        misuse(engine, n, x)
    assert ss.fingerprint(engine) == before and list(engine.dims) == ["n"]
    assert x.shape.value == (1, 3) and engine.prove(n >= 4) is None


def test_a_contradiction_names_the_few_facts_that_clash(engine):
    a, b, c = engine.dim("a", max=5), engine.dim("b"), engine.dim("c", max=99)
    engine.assume(c >= b, c % 2 == 0)
    ss.ops.addn([engine.tensor("x", [a]), engine.tensor("y", [b])])
    with pytest.raises(ss.ShapeError) as refusal:
        engine.assume(b >= 7)
    assert str(refusal.value).startswith("b >= 7 contradicts a <= 5 and a == b (from addn")


def test_second_opinion_and_counterexample(engine):
    a, b, _ = engine.dim("a", max=40), engine.dim("b", max=40), engine.dim("unrelated")
    engine.assume(a > b)
    assert engine.prove(a * b != 101, solver="z3") is True
    assert engine.prove(a * b != 35, solver="z3") is None
    assert engine.counterexample((a * b != 35) | (b == 1)) == {"a": 7, "b": 5}
    assert engine.counterexample("a >= 1") is None
    with pytest.raises(ss.ShapeError, match="z3"):
        engine.prove(a > 0, solver="cvc5")


def test_a_constant_that_rests_on_an_assumption_is_still_read_exactly(engine):
    @engine.rule
    def first_row(op, x):
        op.assume(x.shape[0] >= 1)
        return ss.TensorType([ss.minimum(x.shape[0], 1)], x.dtype)

    rows = engine.apply("first_row", engine.tensor("x", "n")).shape[0]
    for n in (5, 0):
        engine.update(n=n)
        assert rows.value == min(n, 1)
