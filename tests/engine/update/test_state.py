"""Repeated updates take a shortcut, and scopes take updates back. Neither may change an answer."""

import random

import pytest

import symshape as ss
from symshape.engine.update import state


@pytest.fixture(params=["own", "default"])
def engine(request):
    ss.reset()
    yield ss.SymbolEngine() if request.param == "own" else ss.default_engine()
    ss.reset()


def test_repeated_updates_agree_with_numpy_s_arithmetic(engine):
    x, mask = engine.tensor("x", "n, m"), engine.tensor("mask", "n", "bool")
    pairs, kept, area = x.reshape(-1, 2), x[mask], x.shape[0] * x.shape[1] + 1
    r, n, m = random.Random(0), 2, 2
    engine.update(n=n, m=m)
    for kind in [kind for _ in range(40) for kind in [r.randrange(4)] * 4]:
        a, b = r.randrange(5), r.randrange(5)
        request, sizes = [
            ({"n": a, "m": b}, (a, b)),
            ({"m": b}, (n, b)),
            ({"x": (a, b), "mask": (a,)}, (a, b)),
            ({"x": (a, b)}, (a, b)),
        ][kind]
        if sizes[0] * sizes[1] % 2:
            with pytest.raises(ss.ShapeError):
                engine.update(request)
        else:
            engine.update(request)
            n, m = sizes
            assert not kept.shape[0].has_data or n == 0
        assert (pairs.shape.value, area.value) == ((n * m // 2, 2), n * m + 1)
        if r.random() < 0.1:
            kept.shape[0].update(n)
            assert kept.shape.value == (n, m)


def test_a_fact_ends_a_run_of_repeated_updates(engine):
    n = engine.tensor("x", "n").shape[0]
    for size in (1, 2, 3):
        engine.update(n=size)
    engine.assume(n <= 3)
    with pytest.raises(ss.ShapeError):
        engine.update(n=4)
    assert n.value == 3


def test_a_scope_takes_updates_back_and_keeps_what_was_compiled(engine, monkeypatch):
    x, y = engine.tensor("x", "n"), engine.tensor("y", "m")
    for size in (2, 3, 4):
        engine.update(n=size, m=1)
        assert (x.shape.value, y.shape.value) == ((size,), (1,))
    with engine.scope():
        with monkeypatch.context() as patch:
            patch.setattr(state, "Dispatcher", None)
            engine.update(n=6)
        with engine.scope():
            total = (x + y).reshape(-1, 3)
            engine.update(n=9, m=9)
            assert total.shape.value == (3, 3)
        assert (x.shape + y.shape).value == (6, 1)
    monkeypatch.setattr(state, "Dispatcher", None)
    assert (x.shape.value, y.shape.value) == ((4,), (1,))
    engine.update(n=5, m=2)
    assert (x.shape.value, y.shape.value) == ((5,), (2,))


def test_a_sparse_input_is_updated_by_its_own_name(engine):
    import scipy.sparse

    matrix = engine.csr_tensor("a", "rows, columns")
    engine.update(a=scipy.sparse.eye(3, 4, format="csr"))
    assert (matrix.shape.value, matrix.nnz.value) == ((3, 4), 3)
    engine.update({matrix: (1, 2)})
    assert matrix.shape.value == engine.compile()({matrix: (1, 2)})[matrix] == (1, 2)
    assert not matrix.nnz.has_data
