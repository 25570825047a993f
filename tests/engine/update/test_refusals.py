"""Legal sizes, and what a refusal says."""

import pickle
from pathlib import Path

import pytest

import symshape as ss

MODELS = Path(__file__).parents[2] / "data" / "models"


@pytest.fixture(scope="module")
def unet():
    return ss.from_onnx(MODELS / "unet2d-ts.onnx")


@pytest.fixture(scope="module")
def gpt2():
    return ss.from_onnx(MODELS / "gpt2-ts.onnx")


def refusal(engine, **dims):
    with pytest.raises(ss.ShapeError) as caught:
        engine.compile()(**dims)
    return str(caught.value).splitlines()


def test_a_refusal_names_constraint_node_shapes_and_a_way_out(unet):
    broken, cause, nearest = refusal(unet, batch=1, height=30, width=32)
    assert broken == "height = 30 breaks  height % 4 == 0"
    assert "Concat '/net/up_blocks.2/Concat'" in cause and ", 32, " in cause and ", 30, " in cause
    assert nearest == "  nearest sizes that work: 28, 32"


def test_the_nearest_size_may_be_far(gpt2):
    nearest = refusal(gpt2, batch=1, past=10**9, seq=4, total=2 * 10**9)[-1]
    assert nearest == "  nearest sizes that work: past = 60"


def test_legal_sizes_of_one_dim(unet, gpt2):
    assert unet.legal_sizes("height", 0, 18) == [4, 8, 12, 16]
    assert gpt2.legal_sizes("seq", 0, 99, past=60) == [1, 2, 3, 4]
    assert gpt2.legal_sizes(gpt2.dims["past"], 60, 70) == [60, 61, 62, 63]  # seq is at least 1


def test_legal_sizes_refuses_bad_questions(unet):
    with pytest.raises(ss.ShapeError, match="did you mean 'height'"):
        unet.legal_sizes("heigth", 0, 9)
    with pytest.raises(ss.ShapeError, match="width = 5"):
        unet.legal_sizes("height", 0, 9, width=5)
    with pytest.raises(ss.ShapeError, match="narrow"):
        unet.legal_sizes("height", 0, 10**12)


def test_a_constraint_lists_the_operations_that_need_it(gpt2):
    (table,) = (c for c in gpt2.constraints if str(c) == "past + seq <= 64")
    assert table.operation.name == "Gather" and table.operation in table.operations
    assert gpt2.prove(table.condition) is True


def test_what_the_data_can_never_give_is_refused_beforehand():
    engine = ss.SymbolEngine()
    kept = engine.tensor("x", "n")[engine.tensor("mask", "n", "bool")]
    engine.apply("top_k", kept, 5)
    assert [str(constraint) for constraint in engine.constraints] == ["n >= 5"]
    assert refusal(engine, n=4)[0] == "n = 4 breaks  n >= 5"


def guarded_engine():
    engine = ss.SymbolEngine()
    engine.tensor("x", "n, 3")[:, 0].reshape(-1, 2)
    ss.GraphBuilder(engine).guard("n <= 512", "model.py:1")
    return engine


@pytest.mark.parametrize(
    ("shape", "kind", "condition", "nearest"),
    [
        ((3, 3), ss.ShapeError, "n % 2 == 0", {"n": [2, 4]}),
        ((600, 3), ss.GuardError, "n <= 512", {"n": [512]}),
        ((2, 4), ss.ShapeError, "x.shape[1] == 3", {}),
        ((2,), ss.ShapeError, "x.ndim == 2", {}),
    ],
)
def test_a_refusal_tells_its_kind_condition_and_nearest_sizes(shape, kind, condition, nearest):
    engine = guarded_engine()
    for ask in (engine.compile(), engine.update):
        with pytest.raises(ss.ShapeError) as caught:
            ask({"x": shape})
        for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
            assert (type(error), error.condition, error.nearest) == (kind, condition, nearest)


def test_a_guard_is_missed_by_a_partial_request_and_by_an_earlier_update():
    engine = ss.SymbolEngine()
    n, m = engine.dim("n"), engine.dim("m")
    engine.update(n=9, m=0)
    ss.GraphBuilder(engine).guard(n + m <= 8, "model.py:1")
    for ask in (lambda: engine.compile()(n=9), lambda: n.value):
        with pytest.raises(ss.GuardError):
            ask()


@pytest.mark.parametrize(
    ("facts", "given", "nearest"),
    [
        (["n % 2 == 0", "k >= 5", "k*k <= n"], {"n": 7}, [26]),
        (["k >= 5", "k*k <= n"], {"n": 7}, [25]),
        (["n == 2*k + 1", "k % 3 == 1"], {"n": 6}, [3, 9]),
        (["n % 2 == 0", "floor(sqrt(n - 5)) <= k"], {"n": 3, "k": 9}, [6]),
    ],
)
def test_the_nearest_sizes_work_with_the_open_dims_and_the_roundings(facts, given, nearest):
    engine = ss.SymbolEngine()
    engine.dim("n"), engine.dim("k")
    engine.assume(*facts)
    program = engine.compile()
    with pytest.raises(ss.ShapeError) as caught:
        program(given)
    assert caught.value.nearest == {"n": nearest}
    assert all(program(given | {"n": size}).dims["n"] == size for size in nearest)


def test_no_size_is_advised_that_a_waiting_rule_refuses():
    engine = ss.SymbolEngine()
    n, k = engine.dim("n"), engine.dim("k")
    engine.assume(2**k <= n, n % 3 == 0)
    for size, nearest in ((4, {}), (10, {"n": [9, 12]})):
        with pytest.raises(ss.ShapeError) as caught:
            engine.update(n=size, k=3)
        assert caught.value.nearest == nearest


def test_a_guard_is_not_blamed_where_the_constraints_before_it_leave_no_size():
    engine = ss.SymbolEngine()
    n, k = engine.dim("n"), engine.dim("k")
    engine.assume(k * k == n)
    ss.GraphBuilder(engine).guard("k <= 10", "model.py:1")
    for size, kind in ((7, ss.ShapeError), (121, ss.GuardError)):
        with pytest.raises(ss.ShapeError) as caught:
            engine.update(n=size)
        assert type(caught.value) is kind


def test_a_data_dependent_size_is_refused_if_those_before_it_cannot_give_it():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n")
    once = x[x > 0]
    twice, program = once[once > 1], engine.compile()
    assert program({twice: (3,)}, n=3)[twice] == (3,)
    with pytest.raises(ss.ShapeError, match="no legal value"):
        program({twice: (4,)}, n=3)


def test_a_node_that_fails_at_a_new_rank_names_that_as_the_condition():
    engine = ss.SymbolEngine()
    engine.tensor("x", None).sum(axis=1)
    with pytest.raises(ss.ShapeError) as caught:
        engine.update(x=(4,))
    assert caught.value.condition == "x.ndim != 1"


def test_a_size_that_no_dims_give_is_the_condition_of_its_refusal():
    engine = ss.SymbolEngine()
    engine.tensor("x", "6*a + 10*b")
    with pytest.raises(ss.ShapeError) as caught:
        engine.update({"x": (14,)})
    assert caught.value.condition == "3*a + 5*b == 7"
