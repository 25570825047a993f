import math
import subprocess
import sys
import warnings
import weakref

import numpy as np
import pytest

import symshape as ss


@pytest.fixture
def engine():
    return ss.SymbolEngine()


def test_every_way_in_takes_operation_build(engine, monkeypatch):
    x, n = engine.tensor("x", "n, 4"), engine.dims["n"]
    built, build = [], ss.Operation.build
    monkeypatch.setattr(
        ss.Operation, "build", lambda *a, **k: built.append(build(*a, **k)) or built[-1]
    )
    results = [n + 1, x * x, np.tanh(x), x[1:], engine.apply("addn", [x, x]), ss.maximum(n, 2)]
    assert all(result.operation in built for result in results)


def test_a_plain_name_finds_the_operator_for_its_inputs(engine):
    a, b, x = engine.dim("a"), engine.dim("b"), engine.tensor("x", "a, 3")
    operation = ss.Operation.build("add", a, b)
    assert (a + b).operation is operation and operation.run(b, 2).equals(b + 2)
    assert ss.Operation.build("add", x, x).outputs[0].shape.equals("a, 3")
    assert ss.Operation.build("concat", [x, x], axis=0).attrs["axis"] == 0
    with pytest.raises(ss.ShapeError, match="did you mean 'concat'"):
        ss.Operation.build("concot", x)


def test_a_question_changes_nothing(engine):
    def state():
        compiled = engine._workspace.state.dispatcher
        return ss.fingerprint(engine, names=True), engine.operations, list(engine.tensors), compiled

    y = engine.tensor("x", "n, m") + 1
    engine.update(n=3, m=2)
    before, n = state(), y.shape[0]
    assert (y.size.value, y.nbytes.value, (n**2 // 2).value) == (6, 24, 4)
    assert (
        engine.prove(n >= 5) is None
        and engine.prove("n + 1 > n")
        and engine.parse("2*n").equals(2 * n)
    )
    assert ss.ops.normalise_slice(slice(1, None), n).length.value == 2
    assert state() == before
    assert (y + 1).name == "add_1"


def test_arithmetic_joins_the_graph_when_a_tensor_reads_it(engine):
    x = engine.tensor("x", "n")
    half = x.shape[0] // 2
    assert not engine.operations
    x[:half]
    assert [operation.name for operation in engine.operations] == ["floordiv", "getitem"]
    assert engine.operations[0] is half.operation


def test_a_long_chain_of_arithmetic_needs_no_recursion(engine):
    x = engine.tensor("x", "n")
    total = x.shape[0]
    for _ in range(3000):
        total = total + 1
    zeros = x.__array_namespace__().zeros(total)
    assert engine.compile()(n=1)[zeros.name] == (3001,)


def test_minus_zero_is_not_zero(engine):
    f = ss.FloatSymbol(name="f", engine=engine)
    plus, minus = f * 0.0, f * -0.0
    engine.update(f=1.0)
    assert (math.copysign(1, plus.value), math.copysign(1, minus.value)) == (1, -1)


def test_no_rule_gives_a_negative_size(engine):
    engine.rule("crop")(lambda op, x: ss.TensorType([x.shape[0] - 5], x.dtype))
    cropped = engine.apply("crop", engine.tensor("x", "n"))
    assert engine.compile()(n=5)[cropped.name] == (0,)
    with pytest.raises(ss.ShapeError, match="n >= 5"):
        engine.compile()(n=2)
    with pytest.raises(ss.ShapeError, match="negative"):
        engine.apply("crop", engine.tensor("y", "4"))


def test_ranks_and_static_sizes_meet_a_limit(engine):
    square, table = engine.tensor("x", "3"), engine.tensor("i", "2, 2", "int64")
    for _ in range(12):
        square, table = np.outer(square, square).ravel(), np.take(table, table, axis=0)
    assert square.shape[0].can_update and table.shape.is_dyn_len
    limits = [d.message for d in engine.diagnostics if d.kind == "limit"]
    assert limits == ["a tensor has over 64 dims", "a size has over 1024 bits"]


def test_items_of_a_dynamic_list_follow_updates(engine):
    x = engine.tensor("x", "...")
    engine.update(x=(2, 3))
    count = math.prod(x.shape)
    assert (int(count), [int(size) for size in x.shape], tuple(x.shape) == (2, 3)) == (
        6,
        [2, 3],
        True,
    )
    engine.update(x=(4, 5))
    assert count.value == 20
    engine.update(x=(4, 5, 6))
    with pytest.raises(ss.ShapeError, match="list of 2 items"):
        count.to_value()


def test_an_item_past_the_end_stops_no_update(engine):
    items, i = ss.ListSymbol(engine=engine), ss.IntSymbol(name="i", engine=engine)
    item = items[i]
    i.update(2)
    items.update([1])
    assert items.value == (1,) and not item.has_data
    items.update([1, 2, 7])
    assert item.value == 7


def test_an_operation_at_the_prompt_says_once_that_it_pins_a_dim():
    ss.reset()
    x = ss.tensor("x", "n, 8")
    with pytest.warns(UserWarning, match="matmul needs n == 8") as caught:
        x @ x
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        x @ x
        quiet = ss.SymbolEngine().tensor("x", "n, m")
        quiet @ quiet
    ss.undo(), ss.undo()
    assert str(x.shape) == "[n, 8]"
    ss.reset()


def test_arithmetic_goes_with_its_symbol(engine):
    n = engine.dim("n")
    formula = weakref.ref((n * 12345 + 1)._place.result)
    assert formula() is None


def test_a_size_asked_for_twice_is_one_key_of_a_program(engine):
    x = engine.tensor("x", "n, 4")
    assert engine.compile(x.size, x.nbytes)(n=3)[x.nbytes] == 48


def test_a_rule_itself_can_be_built(engine):
    x = engine.tensor("x", "n, 4")
    assert ss.Operation.build(ss.rules["concat"], [x, x], 0).outputs[0].shape.equals("2*n, 4")
    with pytest.raises(TypeError, match=r"Operation\.build"):
        ss.Operation("concat", [x, x], 0)


def test_any_engine_says_so_at_a_real_prompt():
    typed = 'import symshape as ss\nx = ss.SymbolEngine().tensor("x", "n, 8")\nx @ x\n'
    done = subprocess.run([sys.executable, "-i"], input=typed, capture_output=True, text=True)
    assert done.stderr.count("matmul needs n == 8") == 1
