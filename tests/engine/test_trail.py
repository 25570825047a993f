"""The undo log, and the caches that its revisions key."""

import copy
import random
from types import SimpleNamespace

import pytest

import symshape as ss
from symshape.engine.trail import Trail


@pytest.mark.parametrize("seed", range(20))
def test_a_rollback_restores_what_a_deep_copy_remembers(seed):
    trail, draw = Trail(), random.Random(seed)
    data = SimpleNamespace(table={}, items=[], number=0, revision=0)

    def change():
        trail.put(data.table, draw.randrange(5), draw.random())
        trail.extend(data.items, [draw.random()])
        trail.save(data, "number"), trail.save(data, "revision")
        data.number, data.revision = draw.random(), trail.new_revision()

    def block(depth):
        before, mark = copy.deepcopy(data), trail.mark()
        for _ in range(3):
            block(depth - 1) if depth and draw.random() < 0.5 else change()
        change()
        inside = data.revision
        if is_undone := draw.random() < 0.5:
            trail.rollback(mark)
            assert data == before
        trail.release(mark)
        assert trail.includes(before.revision) and trail.includes(inside) != is_undone

    block(4)
    assert not trail.depth


def test_many_updates_in_a_scope_take_one_record():
    engine = ss.SymbolEngine()
    n, trail = engine.dim("n"), engine._workspace.trail
    with engine.scope():
        engine.update(n=1)
        records = len(trail._records)
        for size in range(100):
            engine.update(n=size)
        assert n.value == 99 and len(trail._records) == records
    assert not n.has_data and not trail._records


def test_a_failed_operation_leaves_what_was_compiled_valid():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n")
    engine.update(n=3)
    compiled = engine._workspace.state.dispatcher
    with pytest.raises(ss.ShapeError):
        engine.assume("n >= 5", "n <= 4")
    assert engine._workspace.state.dispatcher is compiled
    assert x.shape.value == (3,) and engine.prove("n >= 5") is None
