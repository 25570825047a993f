import pickle

import numpy as np
import pytest

import symshape as ss


def test_named_values_constants_and_outputs():
    builder = ss.GraphBuilder()
    builder.input("x", "float16[batch, seq, 8]")
    builder.constant("w", ss.TensorType([8, 6], "float16"))
    builder.constant("rows", np.array([0, 2]))
    builder.node("matmul", ["x", "w"], "wide")
    builder.node("concat", [["wide", "wide"]], "both", {"axis": 1}, label="join")
    builder.node("numpy::take", ["both", "rows"], "picked", {"axis": 2})
    builder.output("picked")
    engine = builder.engine
    assert [t.name for t in (*engine.inputs, *engine.outputs)] == ["x", "picked"]
    assert engine.tensors["both"].operation.label == "join"
    expected = np.concatenate([np.ones((3, 5, 8)) @ np.ones((8, 6))] * 2, 1).take([0, 2], 2)
    assert engine.compile()(batch=3, seq=5)["picked"] == expected.shape


def test_nodes_that_are_alike_are_inferred_once():
    builder, calls = ss.GraphBuilder(), []
    builder.engine.rule("same")(lambda op, x, scale: calls.append(scale) or x)
    builder.input("v0", "n")
    for index, scale in enumerate([1, 1, 1.0, True, 1, -0.0, 0.0]):
        builder.node("same", [f"v{index}"], f"v{index + 1}", {"scale": scale})
    assert repr(calls) == "[1, 1.0, True, -0.0, 0.0]"


def test_a_branch_needs_what_it_needs_only_where_it_is_taken():
    builder = ss.GraphBuilder()
    builder.input("x", "n")
    builder.input("flag", (), "bool")
    then, otherwise = builder.subgraph(), builder.subgraph()
    then.node("numpy::reshape", ["x"], "pairs", {"shape": (-1, 2)})
    then.node("numpy::sum", ["pairs"], "sums", {"axis": 1})
    then.output("sums")
    otherwise.output("x")
    builder.branch("flag", then, otherwise, "y")
    program = pickle.loads(pickle.dumps(builder.engine.compile()))
    assert program({"x": (6,), "flag": np.array(True)})["y"] == (3,)
    assert program({"x": (7,), "flag": np.array(False)})["y"] == (7,)
    with pytest.raises(ss.ShapeError):
        program({"x": (7,), "flag": np.array(True)})


def test_a_loop_grows_its_state_and_stacks_its_items():
    builder = ss.GraphBuilder()
    builder.input("start", "n, 4")
    builder.input("row", "1, 4")
    builder.input("trips", (), "int64")
    body = builder.subgraph(["i", "state"])
    body.node("concat", [["state", "row"]], "longer", {"axis": 0})
    body.output("longer", "row")
    builder.loop(body, "trips", ["start"], ["end", "rows"])
    shapes = builder.engine.compile()({"start": (2, 4), "trips": np.array(5)})
    assert (shapes["end"], shapes["rows"]) == ((7, 4), (5, 1, 4))


def test_a_declared_shape_stands_in_for_a_missing_rule():
    builder = ss.GraphBuilder()
    builder.input("x", "n, 4")
    builder.node("mystery", ["x"], ["y", "z"], declared=["int8[2*n, ?]", None])
    engine = pickle.loads(pickle.dumps(builder.engine))
    shapes = engine.compile()(n=3)
    assert (shapes["y"], shapes["z"], engine.tensors["y"].dtype) == ((6, None), None, np.int8)
    assert {diagnostic.kind for diagnostic in engine.diagnostics} == {"no rule", "declared"}


def test_assumptions_are_taken_back_when_a_node_clashes_with_one():
    builder = ss.GraphBuilder()

    @builder.engine.rule
    def first_row(op, x):
        return ss.TensorType([1 if op.assume(x.shape[0] >= 1) else ss.minimum(x.shape[0], 1)], None)

    builder.input("x", "n")
    builder.input("nothing", "0")
    builder.node("first_row", ["x"], "y")
    engine = builder.engine
    assert [(str(a), a.kind) for a in engine.assumptions] == [("n >= 1", "case")]
    assert engine.compile()(n=0)["y"] == (0,)
    builder.node("addn", [["x", "nothing"]], "z")
    assert not engine.assumptions and engine.tensors["y"].shape.equals((0,))


def test_a_guard_refuses_other_sizes():
    builder = ss.GraphBuilder()
    builder.input("x", "n")
    builder.guard("n <= 16", "net.py:7")
    assert builder.engine.compile()(n=16)["x"] == (16,) and not builder.engine.constraints
    with pytest.raises(ss.ShapeError, match="n <= 16"):
        builder.engine.compile()(n=17)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("matmul", ["x", "xx"], "y"), "no value is named 'xx'; did you mean 'x'"),
        (("matmal", ["x", "x"], "y"), "did you mean 'matmul'"),
        (("numpy::tanh", ["x"], "x"), "already has a value named 'x'"),
        (("matmul", ["x", "t"], "y"), "'t' is .n, 4., from numpy::tanh 't'"),
    ],
)
def test_a_bad_node_is_named_and_leaves_nothing(arguments, message):
    builder = ss.GraphBuilder()
    builder.input("x", (builder.dim("n", min=5), 4))
    builder.node("numpy::tanh", ["x"], "t")
    before = ss.fingerprint(builder.engine, names=True)
    with pytest.raises(ss.ShapeError, match=message):
        builder.node(*arguments)
    assert ss.fingerprint(builder.engine, names=True) == before


def test_with_adds_all_of_a_model_or_nothing():
    engine = ss.SymbolEngine()
    with pytest.raises(ss.ShapeError), ss.GraphBuilder(engine) as builder:
        builder.input("x", "n, 4")
        builder.output("missing")
    assert not engine.tensors and not engine.dims


def test_nothing_that_was_compiled_outlives_a_failed_model():
    engine = ss.SymbolEngine()
    engine.tensor("x", "n, m")
    builder = ss.GraphBuilder(engine)
    with pytest.raises(ss.ShapeError), builder:
        builder.node("concat", [["x", "x"]], "z", {"axis": 0})
        engine.compile()
        builder.node("nope", ["z"], "q")
    builder.node("concat", [["x", "x", "x"]], "z", {"axis": 1})
    assert engine.compile()(n=2, m=3)["z"] == (2, 9)


def test_a_rule_that_is_registered_anew_serves_the_next_node():
    builder = ss.GraphBuilder()
    builder.input("x", "n")
    for size in (1, 2):
        builder.engine.rule("fixed")(lambda op, x, size=size: ss.TensorType([size], x.dtype))
        builder.node("fixed", ["x"], f"y{size}")
        assert builder.engine.tensors[f"y{size}"].shape.equals((size,))


def test_symbols_stand_in_attrs_windows_and_types():
    builder = ss.GraphBuilder()
    engine = builder.engine
    builder.input("x", "1, 3, n")
    n, stride = engine.dims["n"], engine.dim("s", min=1)
    builder.constant("w", ss.TensorType([n + 1, 3, 3], "float32"))
    builder.node("reshape", ["x"], "flat", {"target": [3 * n, 1]})
    body = builder.subgraph(["i"])
    body.node("reshape", ["x"], "item", {"target": ss.ListSymbol([1, 3 * n])})
    body.output("item")
    builder.constant("trips", 2)
    builder.loop(body, "trips", [], "stacked")
    x, w = engine.tensors["x"], engine.tensors["w"]
    y = engine.apply("conv", x, w, [ss.Window(3, stride=stride)])
    shapes = engine.compile()(n=9, s=2)
    assert (shapes["flat"], shapes["stacked"], shapes[y]) == ((27, 1), (2, 1, 27), (1, 10, 4))


def test_inputs_fill_the_parameters_that_attrs_leave():
    builder = ss.GraphBuilder()
    builder.input("x", "n, 8")
    builder.node("einsum", [["x", "x"]], "y", {"equation": "ij,kj->ik"})
    assert str(builder.engine.tensors["y"].shape) == "[n, n]"


def test_a_guard_prints_no_longer_than_it_was_stated():
    engine = ss.SymbolEngine()
    ss.GraphBuilder(engine).guard(ss.maximum(engine.dim("s", min=1), 0) % 4 == 0, "model.py:1")
    assert [str(guard) for guard in engine.guards] == ["s % 4 == 0"]


def test_a_rank_that_may_change_has_no_length_until_an_update():
    builder = ss.GraphBuilder()

    @builder.engine.rule
    def squeezed(op, x):
        if op.assume(ss.negate(ss.equal(x.shape[0], 1))):
            return x
        return ss.TensorType(x.shape[op.constant(ss.equal(x.shape[0], 1)) :], x.dtype)

    builder.input("x", "3, n")
    builder.node("transpose", ["x"], "t")
    builder.node("squeezed", ["t"], "y")
    y = builder.engine.tensors["y"]
    assert str(y.shape) == "[n, 3]" and y.static_shape.rank is None
    for ask in (len, list, lambda shape: shape.formula):
        with pytest.raises(ss.UndecidedError):
            ask(y.shape)
    last, rest, joined = y.shape[-1], y.shape[1:], y.shape + ss.ListSymbol([7])
    assert not y.shape.equals("n, 3")
    for n, shape in [(1, (3,)), (5, (5, 3))]:
        builder.engine.update(n=n)
        assert (len(y.shape), last.value, rest.value) == (len(shape), 3, shape[1:])
        assert joined.value == (*shape, 7) and tuple(size.value for size in y.shape) == shape


def test_many_weights_are_added_or_undone_together():
    engine = ss.SymbolEngine()
    builder, weight = ss.GraphBuilder(engine), ss.TensorType([4, 2], "float32")
    builder.constants({"a": weight})
    with pytest.raises(ss.ShapeError, match="already has a value named 'a'"):
        builder.constants({"b": weight, "a": weight})
    with engine.scope():
        builder.constants({"b": weight, "c": ss.TensorType([4, 2], "float32")})
        assert builder.values["a"] is builder.values["b"] is builder.values["c"]
    assert [*engine.tensors] == ["a"]


def test_symbols_may_stand_in_constants_and_in_declared_types():
    builder = ss.GraphBuilder()
    builder.input("x", "n, 8")
    n = builder.engine.dims["n"]
    builder.constants({"w": ss.TensorType([n, 3], "float32")})
    builder.node("transpose", ["w"], "y")
    builder.node("vendor_op", ["x"], "z", declared=[ss.TensorType([n + 1], "int8")])
    shapes = builder.engine.compile()(n=2)
    assert (shapes["y"], shapes["z"]) == ((3, 2), (3,))


@pytest.mark.parametrize(
    ("rule", "inputs", "attrs", "wanted"),
    [
        ("einsum", ["x", "x"], {"equation": "ab,ab"}, "one inner list of names"),
        ("concat", ["x"], {"axis": 0}, "one inner list of names"),
        ("matmul", [["x"], "x"], None, "a: TensorType, b: TensorType"),
    ],
)
def test_arguments_that_a_rule_cannot_take_are_named(rule, inputs, attrs, wanted):
    builder = ss.GraphBuilder()
    builder.input("x", "a, a")
    with pytest.raises(TypeError, match=f"(?s){rule} cannot take the inputs .*{wanted}"):
        builder.node(rule, inputs, "y", attrs)
