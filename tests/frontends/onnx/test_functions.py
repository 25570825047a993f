"""A model's local functions, and operators that their schemas define by a body."""

import pickle

import pytest

import symshape
from symshape.algebra import LimitError
from symshape.engine.ir.registry import BUILT_IN
from tests.frontends.onnx.models import check, formulas, function, model

X = "float[n,m] x"
TWICE = function("Twice <along: int = 1> (v) => (r)", "r = Concat<axis: int = @along>(v, v)")


def test_defaults_and_references_through_nested_calls():
    outer = function("Outer <to> (v) => (r)", "r = local.Twice<along: int = @to>(v)")
    nodes = "a = local.Twice(x) b = local.Outer<to=0>(a) y = local.Outer(b)"
    engine = symshape.from_onnx(model(X, nodes, functions=TWICE + outer))
    assert [formulas(engine, name) for name in "aby"] == [
        ["n", "2*m"],
        ["2*n", "2*m"],
        ["2*n", "4*m"],
    ]
    assert pickle.loads(pickle.dumps(engine.compile()))(n=1, m=2)["y"] == (2, 8)


def test_a_reference_inside_a_subgraph():
    nodes = """c = Constant<value = bool {1}>() r = If(c) <
        then_branch = a () => (float[] p) { p = Concat<axis: int = @along>(v, v) },
        else_branch = b () => (float[] q) { q = Identity(v) }>"""
    functions = function("F <along> (v) => (r)", nodes)
    check(model(X, "a = local.F<along=0>(x) y = local.F<along=1>(a)", functions=functions))


def test_overloads():
    functions = function("F (v) => (r)", "r = Transpose(v)", overload="turn")
    functions += function("F (v) => (r)", "r = Concat<axis=0>(v, v)", overload="double")
    engine = check(model(X, "a = local.F:turn(x) y = local.F:double(a)", functions=functions))
    assert formulas(engine) == ["2*m", "n"]


def test_a_function_has_its_own_opsets():
    functions = function("F (v) => (r)", "r = Unsqueeze<axes=[0]>(v)", opset=11)
    engine = symshape.from_onnx(model(X, "y = local.F(x)", functions=functions))
    assert formulas(engine) == ["1", "n", "m"]


def test_inputs_and_outputs_left_off():
    functions = function("F (v, low) => (r, s)", "r = Clip(v, low) s = Transpose(v)")
    assert formulas(symshape.from_onnx(model(X, "y = local.F(x)", functions=functions))) == [
        "n",
        "m",
    ]


def test_each_call_has_its_own_data_dependent_sizes():
    functions = function("F (v) => (r)", "r = NonZero(v)")
    nodes = "a = local.F(x) flipped = Neg(x) y = local.F(flipped)"
    engine = symshape.from_onnx(model(X, nodes, "int64[] y", functions))
    assert formulas(engine, "a") != formulas(engine)


def test_a_function_that_calls_itself():
    functions = function("F (v) => (r)", "r = local.G(v)") + function(
        "G (v) => (r)", "r = local.F(v)"
    )
    with pytest.raises(symshape.ShapeError, match="'F' calls itself"):
        symshape.from_onnx(model(X, "y = local.F(x)", functions=functions))


def tower(height, calls):
    levels = (
        function(f"F{i} (v) => (r)", calls.replace("G", f"local.F{i + 1}")) for i in range(height)
    )
    top = function(f"F{height} (v) => (r)", "r = Relu(v)")
    return model(X, "y = local.F0(x)", functions="".join(levels) + top)


def test_limits_on_expansion_and_nesting():
    assert formulas(symshape.from_onnx(tower(15, "a = G(v) r = G(a)"))) == ["n", "m"]
    with pytest.raises(LimitError, match="expand to over 1,000,000 nodes"):
        symshape.from_onnx(tower(30, "a = G(v) r = G(a)"))
    with pytest.raises(LimitError, match="nested over 32 deep"):
        symshape.from_onnx(tower(2000, "r = G(v)"))


def test_calls_that_cannot_be_recalled_end_at_a_limit(monkeypatch):
    monkeypatch.setattr("symshape.engine.ir.context.MAX_NESTED_NODES", 500)
    engine = symshape.from_onnx(tower(17, "k = NonZero(v) a = G(v) r = G(a)"))
    assert "limit" in {found.kind for found in engine.diagnostics}


@pytest.mark.parametrize(
    ("name", "nodes"),
    [
        ("HardSwish", "y = HardSwish(x)"),
        ("LeakyRelu", "y = LeakyRelu(x)"),
        ("ReduceL1", "y = ReduceL1<keepdims=0>(x, ones)"),
        ("Softmax", "y = Softmax<axis=0>(x)"),
        ("CenterCropPad", "y = CenterCropPad<axes=[1]>(x, fours)"),
    ],
)
def test_an_operator_without_a_rule_goes_through_its_body(monkeypatch, name, nodes):
    symshape.from_onnx(model(X, nodes))  # This loads the rule that is then taken away.
    monkeypatch.delitem(BUILT_IN._rules, f"ai.onnx::{name}", raising=False)
    engine = check(model(X, nodes), sizes=(1, 3, 6))
    assert not engine.diagnostics
    assert pickle.loads(pickle.dumps(engine.compile()))(n=2, m=4)["y"][0] == 2
