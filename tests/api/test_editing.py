from pathlib import Path

import numpy as np
import pytest

import symshape as ss

DECODER = Path(__file__).parents[2] / "examples" / "decoder.onnx"


@pytest.fixture
def engine():
    return ss.SymbolEngine()


def test_a_named_result(engine):
    y = engine.tensor("x", "n, 4")[::2]
    engine.mark_outputs(y)
    assert engine.name(y, "even") is y is engine.tensors["even"] and y.name == "even"
    assert engine.outputs == [y] and engine.compile()(n=5)["even"] == (3, 4)
    with pytest.raises(ss.ShapeError, match="already has a value named 'x'"):
        engine.name(y, "x")


def test_what_only_a_removed_operation_demanded_goes_with_it(engine):
    x = engine.tensor("x", "n")
    detour = x.reshape(-1, 4).reshape(-1)
    result = np.tanh(detour)[1:]
    engine.assume(detour.shape[0] <= 100)
    engine.mark_outputs(result)
    assert [*map(str, engine.constraints)] == ["n % 4 == 0"]
    engine.replace(detour, x)
    engine.prune()
    assert not engine.constraints and engine.compile()(n=7)[result.name] == (6,)
    assert not any("reshape" in operation.name for operation in engine.operations)
    assert engine.prove("n <= 100")
    with pytest.raises(ss.ShapeError, match="taken back"):
        detour.sum()


def test_a_value_may_be_replaced_by_one_that_comes_from_it(engine):
    x = engine.tensor("x", "n")
    doubled = np.concatenate([x, x])
    length = doubled.shape[0] + 1
    engine.replace(x, np.pad(x, 1))
    assert doubled.shape.equals("2*n + 4") and length.equals("2*n + 5")


def test_a_replacement_that_cannot_run_changes_nothing(engine):
    x, other = engine.tensor("x", "n, 4"), engine.tensor("other", "n, 5")
    x @ np.ones((4, 2), "f4")
    before = ss.fingerprint(engine, names=True)
    with pytest.raises(ss.ShapeError, match="matmul"):
        engine.replace(x, other)
    assert ss.fingerprint(engine, names=True) == before


def test_a_data_dependent_size_goes_with_its_operation(engine):
    x = engine.tensor("x", "n")
    first, second = x[x > 0], x[x < 5]
    engine.update(n=9)
    second.shape[0].update(3)
    engine.mark_outputs(second)
    gone = str(first.shape[0])
    engine.prune()
    assert second.shape.value == (3,)
    with pytest.raises(ss.ShapeError, match="no dim"):
        engine.update({gone: 1})


def test_a_model_cut_at_an_inner_tensor():
    engine = ss.from_onnx(DECODER)
    keys, count = engine.outputs[1], len(engine.operations)
    with pytest.raises(ss.ShapeError):
        engine.compile()(batch=1, seq=3, past=2, total=1)
    engine.mark_outputs(keys)
    engine.prune()
    assert len(engine.operations) < count / 2
    assert engine.compile()(batch=1, seq=3, past=2, total=1)[keys.name] == (1, 2, 5, 8)


def test_pruning_needs_a_marked_output(engine):
    with pytest.raises(ss.ShapeError, match="mark_outputs"):
        engine.prune()


def test_facts_stay_and_a_divisor_goes_with_its_reader(engine):
    x, k, j = engine.tensor("x", "n"), engine.dim("k"), engine.dim("j")
    dropped, kept = x[: 12 // k], x[: 12 // j]
    engine.assume(np.concatenate([x, x]).shape[0] <= 100, dropped.ndim == 1)
    engine.mark_outputs(kept)
    engine.prune()
    assert engine.compile()(n=50, k=0, j=4)[kept.name] == (3,)
    for request in ({"n": 51, "j": 1}, {"n": 5, "j": 0}):
        with pytest.raises(ss.ShapeError):
            engine.compile()(**request)


def test_a_data_dependent_size_can_be_renamed(engine):
    x = engine.tensor("x", "n")
    kept = x[x > 0]
    old, program = str(kept.shape[0]), engine.compile()
    engine.assume(f"{old} <= 5")
    twice = 2 * engine.parse(old)
    engine.update({"n": 9, old: 4})
    hits = engine.name(kept.shape[0], "hits")
    assert (str(kept.shape), str(twice), twice.value, hits.max) == ("[hits]", "2*hits", 8, 5)
    assert engine.compile()(n=9, hits=2)[kept.name] == engine.compile()({"n": 9, old: 2})[kept.name]
    assert program({"n": 9, old: 7})[kept.name] == (7,)
    with pytest.raises(ss.ShapeError, match="cannot be renamed"):
        engine.name("n", "rows")


def test_a_divisor_follows_a_replacement(engine):
    x = engine.tensor("x", "n")
    n, tail = x.shape[0], x[1:]
    copied = tail * 1
    head, quotient = x[: n // tail.shape[0]], n // copied.shape[0]
    engine.replace(tail, x[2:])
    assert engine.compile()(n=3)[head.name] == (3,)
    with pytest.raises(ss.ShapeError):
        engine.compile()(n=2)
    with pytest.raises(ss.ShapeError):
        engine.replace(copied.operation.inputs[0], x[:0])
    engine.replace(copied.operation.inputs[0], x)
    assert engine.compile(quotient)(n=1)[quotient] == 1


def test_rewrites_see_through_a_name(engine):
    x = engine.tensor("x", "n")
    tail = x[1:]
    earlier = tail * 2
    engine.name(tail, "tail")
    later = tail * 3
    engine.mark_outputs(earlier, later)
    engine.prune()
    engine.replace(tail, np.pad(tail, 1))
    assert earlier.shape.equals(later.shape) and later.shape.equals("max(n - 1, 0) + 2")
    engine.replace("tail", x)
    assert later.shape.equals("n + 2") and engine.tensors["tail"].shape.equals("n")


def test_one_undo_takes_back_a_call_of_einops(engine):
    einops = pytest.importorskip("einops")
    einops.rearrange(engine.tensor("x", "n, m"), "(a k) b -> a k b", k=4)
    engine.undo()
    assert not engine.constraints and not engine.operations
