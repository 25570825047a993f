import contextlib
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import symshape as ss
from symshape.engine import core

DECODER = Path(__file__).parents[2] / "examples" / "decoder.onnx"
OPERATIONS = [
    lambda x, y: np.tanh(x),
    lambda x, y: -x,
    lambda x, y: x * 2,
    lambda x, y: x.T,
    lambda x, y: x[1:],
    lambda x, y: x[:4],
    lambda x, y: np.pad(x, 1),
    lambda x, y: x.astype("f8"),
    lambda x, y: x + y,
    lambda x, y: x @ y,
    lambda x, y: np.concatenate([x, y]),
    lambda x, y: x.reshape(-1, 2),
    lambda x, y: x[: y.shape[0] + 1],
    lambda x, y: x[: 6 // y.shape[1]],
    lambda x, y: x > 0,
    lambda x, y: x[y[:, 0] > 0],
]


@pytest.fixture
def paths(monkeypatch):
    """Counts the rewirings that were local, and those that took a build."""
    counts, rewired = Counter(), core.rewired

    def counted(*arguments):
        result = None if counts["forced"] else rewired(*arguments)
        counts["rebuilt" if result is None else "local"] += not counts["forced"]
        return result

    monkeypatch.setattr(core, "rewired", counted)
    return counts


def attempt(function, *args, **kwargs):
    try:
        return function(*args, **kwargs)
    except (ss.ShapeError, ss.UndecidedError, IndexError, TypeError) as error:
        return type(error)


def answers(engine, held=(), sizes=((0, 2), (1, 1), (2, 2), (4, 4), (3, 6))):
    """All that a user can see. Tensors go by position, since generated names may differ."""
    results = [y for op in engine.operations for y in op.outputs if isinstance(y, ss.Tensor)]
    # A rebuild moves the checks of divisors to the end, so those have no position to compare.
    operations = [op for op in engine.operations if op.name != "divisor"]
    program, position = engine.compile(), {op: i for i, op in enumerate(operations)}

    def shapes(request):
        found = program(**dict(zip(engine.dims, request, strict=False)))
        return [found[y.name] for y in results]

    return (
        [(str(y.shape), y.dtype, [user.name for user in y.users]) for y in results],
        sorted((str(c), position.get(c.operation, -1)) for c in engine.constraints),
        [attempt(shapes, request) for request in sizes],
        [attempt(str, symbol) for symbol in held],
        [y.name for y in engine.outputs],
    )


def session(seed):
    """Build a random graph and replace some of its tensors. Gives the answers after each step."""
    draw, engine = random.Random(seed), ss.SymbolEngine()
    tensors, held, seen = [engine.tensor("x", "n, m"), engine.tensor("y", "m, m")], [], []

    def grow(operations, x):
        with contextlib.suppress(ss.ShapeError, IndexError, TypeError):
            tensors.append(draw.choice(operations)(x, draw.choice(tensors)))
            held.append(tensors[-1].shape[0] * 2 + 1)

    for step in range(8):
        grow(OPERATIONS[: draw.choice([8, 13, 16])], draw.choice(tensors))
        if step == 4 and seed % 3 == 0:
            attempt(engine.assume, tensors[-1].shape[0] <= 4)
    engine.mark_outputs(*tensors[-2:])
    for _ in range(3):
        old = draw.choice(tensors[:-1])
        grow(OPERATIONS[: draw.choice([3, 8, 16])], draw.choice([old, old, *tensors[:2]]))
        seen.append((attempt(engine.replace, old, tensors[-1]), answers(engine, held)))
    return seen


def test_a_local_replacement_equals_a_rebuild(paths):
    for seed in range(40):
        paths["forced"] = 0
        local = session(seed)
        paths["forced"] = 1
        assert local == session(seed), seed
    assert paths["local"] >= 50 and paths["rebuilt"] >= 10


def test_a_local_replacement_in_a_model_equals_a_rebuild(paths):
    def replaced():
        engine, draw = ss.from_onnx(DECODER), random.Random(0)
        floats = [y for y in engine.tensors.values() if y.dtype == "f4" and y.operation]
        for old in draw.sample(floats, 12):
            engine.replace(old, np.tanh(old))
        sizes = [(1, 2, 3, 5), (2, 0, 1, 1)]
        return answers(engine, sizes=sizes), [*map(str, engine.assumptions)]

    local = replaced()
    assert paths["local"] >= 10
    paths["forced"] = 1
    assert local == replaced()


@pytest.mark.parametrize("seed", range(12))
def test_undo_and_a_scope_take_replacements_back(seed):
    draw, engine = random.Random(seed), ss.SymbolEngine()
    tensors = [engine.tensor("x", "n, m")]
    for _ in range(9):
        with contextlib.suppress(ss.ShapeError, IndexError, TypeError):
            tensors.append(draw.choice(OPERATIONS)(*draw.choices(tensors, k=2)))
    engine.mark_outputs(*tensors[-2:])
    before, pairs = answers(engine), [draw.sample(tensors, 2) for _ in range(3)]
    with engine.scope():
        for pair in pairs:
            attempt(engine.replace, *pair)
    assert answers(engine) == before
    for _ in range([attempt(engine.replace, *pair) for pair in pairs].count(None)):
        engine.undo()
    assert answers(engine) == before


def test_a_replacement_runs_only_the_rules_that_it_reaches(paths):
    engine, runs = ss.SymbolEngine(), []
    engine.rule("layer")(lambda op, x: runs.append(x) or x.like())
    chain = [engine.tensor("x", "n, 4")]
    for _ in range(100):
        chain.append(engine.apply("layer", chain[-1]))
    runs.clear()
    engine.replace(chain[97], chain[97][1:])
    assert len(runs) == 3 and chain[-1].shape.equals("max(n - 1, 0), 4")
    old = chain[50]
    for _ in range(80):  # more than fit between two ranks
        engine.replace(old, old := np.tanh(old))
    assert len(runs) == 3 and not paths["rebuilt"]
    assert old.users == [chain[51].operation] == [engine.operations[130]]


def test_masks_that_come_to_differ_stop_sharing_a_count():
    engine = ss.SymbolEngine()
    x, y = engine.tensor("x", "n"), engine.tensor("y", "n")
    first, second = x > 0, x > 0
    kept = x[first], x[~second]
    assert (kept[0].shape[0] + kept[1].shape[0]).equals("n")
    engine.replace(second, y > 0)
    assert not (kept[0].shape[0] + kept[1].shape[0]).equals("n")


def test_users_are_the_readers_under_any_name():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n")
    tail = x[1:]
    square = tail * tail
    later = engine.name(tail, "tail") + 1
    assert tail.users == [square.operation, later.operation] and not later.users
    with engine.scope():
        assert np.tanh(x).operation in x.users
    assert len(x.users) == 1
    engine.replace(tail, x)
    assert tail.users == x.users
    assert {square.operation, later.operation} < set(x.users)
