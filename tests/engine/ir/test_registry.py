"""Rules of a user's own."""

import pickle
import rlcompleter

import numpy as np
import pytest
from onnx import TensorProto, helper

import symshape as ss


@pytest.fixture
def engine():
    return ss.SymbolEngine()


def gate(op, x):
    *rest, width = x.shape
    op.require(ss.equal(width % 2, 0), "the last dim must be even")
    return ss.TensorType([*rest, width // 2], x.dtype)


def fill(op, like, sizes):
    assert like.values is None
    return ss.TensorType([*like.shape, *sizes], like.dtype)


def test_a_rule_for_one_engine(engine):
    engine.rule(gate)
    y = engine.apply("gate", engine.tensor("x", "b, w"))
    assert str(y.shape) == "[b, w//2]" and [*map(str, engine.constraints)] == ["w % 2 == 0"]
    with pytest.raises(ss.ShapeError, match="must be even"):
        engine.apply("gate", np.ones(3))
    assert "gate" in engine.rules and "gate" not in ss.rules


def test_a_rule_for_all_engines(engine):
    ss.rule("tests::gate")(gate)
    y = engine.apply("tests::gate", engine.tensor("x", None, "int8"))
    program = pickle.loads(pickle.dumps(engine.compile()))
    assert y.dtype == np.int8 and program({"x": (3, 8)})[y.name] == (3, 4)


def test_a_rule_for_an_onnx_domain(engine):
    node = helper.make_node("Fill", ["x", "sizes"], ["y"], domain="com.example")
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n"]),
        helper.make_tensor_value_info("sizes", TensorProto.INT64, [2]),
    ]
    graph = helper.make_graph([node], "g", inputs, [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("com.example", 1)])
    engine.rule("com.example::Fill", needs=("shape", "value"))(fill)
    program = pickle.loads(pickle.dumps(ss.from_onnx(model, engine=engine).compile()))
    assert program({"x": (2,), "sizes": np.array([3, 4])})["y"] == (2, 3, 4)


def test_needs_takes_values_from_tensors_symbols_and_updates(engine):
    engine.rule(needs=("shape", "value"))(fill)
    x, sizes = engine.tensor("x", "n", "int64"), engine.tensor("sizes", "k", "int64")
    assert str(engine.apply("fill", np.arange(2), np.array([3])).shape) == "[2, 3]"
    assert str(engine.apply("fill", x, x.shape).shape) == "[n, n]"
    late = engine.apply("fill", x, sizes)
    engine.update(x=(2,), sizes=np.array([5, 6]))
    assert late.shape.value == (2, 5, 6) and late.dtype == np.int64
    with pytest.raises(TypeError, match="needs"):
        ss.rule(needs=("size",))


def test_a_rule_uses_conditions_and_other_rules(engine):
    @engine.rule
    def top(op, x, w, k):
        rows, columns = ss.rules["matmul"](op, x, w).shape
        kept = ss.select(ss.negate(ss.equal(k, 0)), ss.minimum(k, columns), ss.maximum(columns, 1))
        return ss.TensorType([rows, kept], x.dtype), ss.TensorType([rows, kept], "int64")

    x, w = engine.tensor("x", "n, 4"), engine.tensor("w", "4, m")
    values, indices = engine.apply("top", x, w, engine.dim("k"))
    for k, kept in ((0, 5), (2, 2), (9, 5)):
        engine.update(n=3, m=5, k=k)
        assert values.shape.value == indices.shape.value == (3, kept)
    with pytest.raises(TypeError, match=r"engine\.apply"):
        ss.rules["matmul"](x, w)


def test_a_rule_cannot_break_the_engine(engine):
    n = engine.dim("n")
    engine.rule("add")(lambda op, size: op.require(size >= 5) or {"shape": size})
    with pytest.raises(TypeError, match="return a TensorType"):
        engine.apply("add", n)
    assert engine.prove(n + 1 >= 5) is None


def test_the_number_of_outputs_is_never_guessed(engine):
    engine.rule("axes")(lambda op, x: [ss.TensorType([size], "int64") for size in x.shape])
    with pytest.raises(ss.ShapeError, match="number of outputs"):
        engine.apply("axes", engine.tensor("x", None))


def test_tab_completes_the_package_and_its_objects():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n")
    for subject in (ss, ss.rules["conv"], engine, x, x.shape, x.shape[0]):
        assert rlcompleter.Completer({"it": subject}).complete("it.", 0)


def test_rules_are_listed_and_suggested_across_dialects(engine):
    assert "conv" in ss.rules.names("") and "aten::relu" in ss.rules.names("aten")
    assert {*ss.rules.names()} == {rule.name for rule in ss.rules}
    for name, nearest in [
        ("Conv", "conv"),
        ("aten::rleu", "aten::relu"),
        ("tanhh", ".*numpy::tanh"),
    ]:
        with pytest.raises(ss.ShapeError, match=f"did you mean '{nearest}'"):
            engine.apply(name, engine.dim(name))
