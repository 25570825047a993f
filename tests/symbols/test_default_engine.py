"""Variables without an engine, and the functions for a console."""

import pytest

import symshape as ss
from symshape.engine.update import state


def test_an_update_solves_only_what_it_touches(monkeypatch):
    for size in range(300):
        (n := ss.IntSymbol()).update(size)
        assert (n + 1).value == size + 1
    solved, solver = [], state.Dispatcher
    monkeypatch.setattr(
        state, "Dispatcher", lambda graph, settled: solved.append(graph) or solver(graph, settled)
    )
    (m := ss.IntSymbol()).update(2)
    assert (n * m).value == 598
    assert solved and all(len(graph.variables) <= 2 for graph in solved)


def test_one_broken_computation_leaves_the_others_alone():
    other, n, free = ss.IntSymbol(), ss.IntSymbol(), ss.ListSymbol()
    ss.ListSymbol([other, n, free]).update([1, 3, [1]])
    ss.default_engine().assume(n >= 5)
    third = free[2]
    with pytest.raises(ss.ShapeError):
        ss.ops.broadcast_shapes((2, other), (3, 1))
    for broken, message in ((n, "update again"), (third, "out of range")):
        with pytest.raises(ss.ShapeError, match=message):
            _ = broken.value
    other.update(2)
    assert other.value == 2
    free.update([7, 8, 9])
    assert third.value == 9


def test_an_update_across_unrelated_variables_is_atomic():
    pair = ss.ListSymbol([ss.IntSymbol(), ss.IntSymbol(max=3)])
    pair.update([1, 1])
    with pytest.raises(ss.ShapeError):
        pair.update([2, 4])
    assert pair.value == (1, 1)


def test_constraints_and_ranks_survive_a_merger():
    n, m = ss.dims("n m")
    pairs, any_rank = ss.tensor("x", [n]).reshape(-1, 2), ss.tensor("y", None)[..., None]
    kept = ss.tensor("z", [m])[ss.tensor("mask", [m], "bool")]
    ss.default_engine().update(n=4, m=3, y=(5,))
    kept.shape[0].update(2)
    joined = any_rank.shape + pairs.shape + kept.shape
    assert joined.value == (5, 1, 2, 2, 2)
    with pytest.raises(ss.ShapeError, match=r"needed by .*reshape"):
        n.update(5)


def test_typing_a_line_twice_changes_nothing():
    b, s = ss.dims("batch seq")
    x = ss.tensor("x", "batch, seq, hidden, ?")
    assert ss.ListSymbol(ss.dims("batch, seq")).equals((b, s)) and ss.dims("seq").equals(s)
    assert ss.tensor("x", "batch, seq, hidden, ?") is x
    assert ss.tensor("y", (b, s + 1)) is ss.tensor("y", (b, s + 1))


def test_an_edited_line_declares_anew():
    old, before = ss.dims("n"), ss.tensor("x", "n, 3")
    new, after = ss.dims("n", min=2), ss.tensor("x", "n, 3")
    assert (old.min, new.min) == (0, 2) and after.shape[0].equals(new)
    ss.default_engine().update(x=(5, 3))
    old.update(1)
    assert (before.shape + after.shape).value == (1, 3, 5, 3) and (old + new).value == 6
    with pytest.raises(ss.ShapeError):
        ss.dims("n", min=3, max=2)
    assert ss.dims("n", min=2).equals(new)


def test_reset():
    old = ss.dims("n")
    ss.default_engine().assume(old == 3)
    ss.reset()
    assert ss.dims("n").can_update and old.value == 3
