import contextlib
import copy
import random
from pathlib import Path

import numpy as np
import pytest

import symshape as ss
from symshape.api.default import DefaultEngine

DECODER = Path(__file__).parents[2] / "examples" / "decoder.onnx"
pytestmark = pytest.mark.filterwarnings("ignore:.*undo")


@pytest.fixture
def engine():
    return ss.SymbolEngine()


def act(engine, draw):
    """Do one random thing. It may be refused."""
    tensors, dims = list(engine.tensors.values()), list(engine.dims.values())
    x, y, n, m = (draw.choice(pool) for pool in (tensors, tensors, dims, dims))
    k = draw.randrange(1, 5)
    actions = [
        lambda: engine.dim(f"d{len(dims)}", k),
        lambda: engine.tensor(f"t{len(tensors)}", (n + k, m)),
        lambda: engine.assume(n % k == 0),
        lambda: engine.assume(n <= m + k),
        lambda: engine.update({n: k}),
        lambda: x @ y,
        lambda: x + y,
        lambda: x.reshape(-1, k),
        lambda: x[k : n // m],
        lambda: x[x > 0],
        lambda: np.concatenate([x, y]),
        lambda: x.__iadd__(y),
        lambda: engine.prove(n * k >= m),
        lambda: engine.name(x, f"named{len(tensors)}"),
        engine.undo,
    ]
    with contextlib.suppress(ss.ShapeError, TypeError):
        draw.choice(actions)()


def answers(engine):
    def attempt(function, *args, **kwargs):
        try:
            return function(*args, **kwargs)
        except ss.ShapeError as error:
            return str(error)

    requests = [dict.fromkeys(engine.dims, size) for size in (0, 1, 4)]
    return (
        ss.fingerprint(engine, names=True),
        [*map(repr, (*engine.tensors.values(), *engine.dims.values(), *engine.constraints))],
        [attempt(lambda r=request: dict(engine.compile()(**r))) for request in requests],
    )


@pytest.mark.parametrize("seed", range(60))
def test_after_a_scope_an_engine_answers_as_one_that_never_entered_it(seed):
    def run(with_scopes):
        engine = (ss.SymbolEngine, DefaultEngine)[seed % 2]()
        engine.tensor("x", "a, b"), engine.tensor("y", "b, c")
        outside, inside = random.Random(seed), random.Random(-seed - 1)
        for _ in range(6):
            act(engine, outside)
            if with_scopes:
                with engine.scope():
                    act(engine, inside), act(engine, inside)
                    with engine.scope():
                        act(engine, inside), act(engine, inside)
                    act(engine, inside)
        return answers(engine)

    assert run(with_scopes=True) == run(with_scopes=False)


def test_a_handle_that_outlives_its_scope_says_so(engine):
    x = engine.tensor("x", "n")
    with engine.scope():
        i, y = engine.dim("i"), engine.tensor("y", "n")
        made = [i, y, y.shape, x.shape[0] + 1, x[1:].shape[0]]
        operation = x[2:].operation
        older = engine.dims["n"], x.shape[0], engine.tensors["x"].shape[0]
    engine.dim("i"), engine.tensor("y", "7")  # The names are free, and mean other things now.
    for handle in made:
        assert "scope that has ended" in repr(handle)
        with pytest.raises(ss.ShapeError, match="scope"):
            x[: handle.shape[0] if handle is y else handle]
    with pytest.raises(ss.ShapeError, match="scope"):
        operation.run()
    assert all((size + 1).equals("n + 1") for size in older)


def test_a_scope_undoes_writes_updates_and_rules_also_after_an_error(engine):
    x = engine.tensor("x", "n")
    engine.update(n=3)
    with pytest.raises(KeyError), engine.scope():
        x += engine.tensor("y", "5")
        engine.update(n=5)
        engine.rule("mine")(lambda op, x: x)
        raise KeyError
    assert (x.name, x.shape.value, "mine" in engine.rules) == ("x", (3,), False)


def test_a_scope_keeps_the_compiled_update_of_a_model():
    engine = ss.from_onnx(DECODER)
    engine.update(batch=1, seq=2, past=0, total=2)
    compiled = engine._workspace.state.dispatcher
    with engine.scope():
        engine.assume("seq == 1")
        assert engine.outputs[0].shape.equals("batch, 1, 64")
    assert engine._workspace.state.dispatcher is compiled
    assert engine.outputs[0].shape.value == (1, 2, 64) and engine.prove("seq == 1") is None


def test_undo_takes_back_the_last_operation_and_keeps_declarations(engine):
    x = engine.tensor("x", "n, m")
    tail = x[1:]
    square = x @ x
    later = engine.tensor("later", "m - 2")
    engine.undo()
    assert engine.prove("n == m") is None and tail.shape[1].equals("m")
    assert engine.compile()(n=1, m=5)[later.name] == (3,)
    with pytest.raises(ss.ShapeError, match="taken back"):
        square + 1
    engine.undo()
    with pytest.raises(ss.ShapeError, match="no operation to undo"):
        engine.undo()


def test_a_fork_goes_its_own_way():
    engine = ss.from_onnx(DECODER)
    engine.update(batch=1, seq=2, past=0, total=2)
    fork = engine.fork()
    assert fork.outputs[0].shape.value == (1, 2, 64)
    fork.assume("batch == 1")
    engine.update(batch=3)
    assert fork.outputs[0].shape.equals("1, seq, 64") and engine.prove("batch == 1") is None
    assert fork.outputs[0].shape.value == (1, 2, 64)


def test_arithmetic_from_before_a_scope_or_a_failure_outlives_it(engine):
    x = engine.tensor("x", "n")
    first, second = x.shape[0] // 2 + 1, x.shape[0] + 5
    with engine.scope():
        x[:first]
    with pytest.raises(ss.ShapeError):
        x.reshape(second)
    engine.update(n=8)
    assert (first.value, second.value, x[:first].shape.value) == (5, 13, (5,))


def test_a_declared_divisor_stays_nonzero_when_the_fact_that_showed_it_is_undone(engine):
    n, k = engine.dim("n"), engine.dim("k")
    engine.assume(k >= 1)
    engine.tensor("x", (n // k,))
    engine.undo()
    with pytest.raises(ss.ShapeError, match="k = 0"):
        engine.compile()(n=3, k=0)


def test_a_shallow_copy_is_a_fork(engine):
    n = engine.dim("n")
    copy.copy(engine).assume("n <= 4")
    assert engine.prove(n <= 4) is None
