"""A fact that a rewrite relies on is checked at run time, and is recorded while it holds."""

import itertools
import json
from contextlib import nullcontext

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.cli import main
from symshape.frontends.onnx.metadata import recorded_facts
from symshape.frontends.onnx.storage import load
from symshape.rewriting import simplify_onnx
from symshape.rewriting.assertions import with_assertions
from symshape.rewriting.ir.reading import read_model
from symshape.rewriting.ir.writing import write_model
from tests.oracles.sessions import new_session
from tests.rewriting.models import model, operators

CLIPPED = """g ({0}[n] x) => ({0}[?] y) <int64[1] a = {{0}}, int64[1] b = {{4}}>
    {{ y = Slice(x, a, b) }}"""
CHOICE = """g (float[n] x, bool c) => (float[?] y) {
    y = If(c) <then_branch = p () => (float[?] u) { u = Neg(x) },
               else_branch = q () => (float[?] v) { v = Abs(x) }> }"""


def sessions(proto):
    """With the optimiser off, and on."""
    return (new_session(proto, optimised) for optimised in (False, True))


def assert_enforced(original, fact, good, bad):
    simple = simplify_onnx(original, assume=fact)
    onnx.checker.check_model(simple, full_check=True)
    for before, after in zip(sessions(original), sessions(simple), strict=True):
        np.testing.assert_equal(after.run(None, good), before.run(None, good))
        with pytest.raises(Exception, match=f"Name:'symshape requires {fact}'"):
            after.run(None, bad)
    read = {name for node in simple.graph.node for name in node.input}
    read.update(value.name for value in simple.graph.output)
    assert all(node.output[0] in read for node in simple.graph.node)
    assert simplify_onnx(simple) == simple == simplify_onnx(simple, assume=fact)
    return simple


def clipped():
    return simplify_onnx(model(CLIPPED.format("float")), assume="n <= 4")


@pytest.mark.parametrize("dtype", ["float", "int64", "bool", "uint8", "float16"])
def test_a_request_that_breaks_a_fact_fails(dtype):
    data = np.array([-0.0, 1, 2, 3, 4]).astype("f4" if dtype == "float" else dtype)
    original = model(CLIPPED.format(dtype))
    simple = assert_enforced(original, "n <= 4", {"x": data[:4]}, {"x": data})
    assert "Slice" not in operators(simple)
    assert str(ss.from_onnx(simple).outputs[0].shape) == "[n]"
    assert operators(simplify_onnx(original, assume="n <= 4", unchecked=True)) == ["Identity"]
    assert operators(simplify_onnx(simple, unchecked=True)) == ["Identity"]


@pytest.mark.parametrize(("opset", "ir_version"), [(7, 3), (8, 3), (10, 5), (13, 7), (23, 10)])
def test_a_flag_is_checked_at_every_opset(opset, ir_version):
    good, bad = ({"x": np.ones(2, "f4"), "c": np.array(c)} for c in (True, False))
    assert_enforced(model(CHOICE, opset, ir_version), "c", good, bad)


def test_the_check_runs_before_a_node_that_would_fail_too():
    original = model("""g (float[b,s,4] x) => (float[b,?,2] y) <int64[1] two = {2}> {
        b = Shape<end=1>(x)  s = Shape<start=1, end=2>(x)  n = Mul(s, two)
        target = Concat<axis=0>(b, n, two)  y = Reshape(x, target) }""")
    assert_enforced(original, "b >= 1", *({"x": np.ones((b, 3, 4), "f4")} for b in (2, 0)))


def test_an_input_that_is_also_an_output_keeps_its_name():
    original = model(CLIPPED.format("float").replace("y)", "y, float[n] x)", 1))
    assert_enforced(original, "n <= 4", *({"x": np.ones(n, "f4")} for n in (4, 5)))


def test_a_constant_output_waits_for_the_check():
    original = model("g (int32[1] k) => (int32[1] y) { y = Add(k, k) }")
    assert_enforced(original, "k == 3", *({"k": np.array([k], "i4")} for k in (3, 4)))


def test_a_flag_with_a_default_is_checked():
    original = model(CHOICE.replace("bool c", "bool c = {0}"))
    good = {"x": np.ones(2, "f4"), "c": np.array(True)}
    simple = assert_enforced(original, "c", good, {"x": good["x"]})
    assert ss.from_onnx(simple).compile()(good)["y"] == (2,)


def test_the_length_of_a_sequence_is_checked():
    original = model("g (seq(float[2]) s) => (int64 y) { y = SequenceLength(s) }")
    assert_enforced(original, "s_length == 2", *({"s": [np.ones(2, "f4")] * n} for n in (2, 3)))


@pytest.mark.parametrize("opset", [7, 21])
@pytest.mark.parametrize(
    "fact",
    [
        "(n - 3) % 2 == 0 or k != 2",
        "min(n, k) + 1 >= max(n*k, 2) and n <= 4",
        "n == 0 or k // n >= -1",
        "(n if k > 0 else 2*k) >= 1",
    ],
)
def test_checks_agree_with_python(fact, opset):
    plain = read_model(load(model("g (float[n] x, int64 k) => (float[n] y) { y = Neg(x) }", opset)))
    session = next(sessions(write_model(with_assertions(plain, [fact]))))
    for n, k in itertools.product(range(6), range(-4, 4)):
        feeds = {"x": np.ones(n, "f4"), "k": np.array(k)}
        if eval(fact, {"n": n, "k": k}):
            session.run(None, feeds)
        else:
            with pytest.raises(Exception, match="symshape requires"):
                session.run(None, feeds)


def test_a_fact_that_no_rewrite_needs_is_recorded_but_not_checked():
    simple = simplify_onnx(model(CHOICE), assume="n <= 9, c")
    assert recorded_facts(simple) == ["n <= 9", "c"]
    assert [n.name for n in simple.graph.node if "requires" in n.name] == ["symshape requires c"]


def test_a_fact_that_ties_a_fixed_dim_to_another_is_checked():
    original = model(CLIPPED.format("float").replace("x)", "x, float[m] z)", 1))
    simple = simplify_onnx(original, assume="m == 2, n + m <= 6")
    assert recorded_facts(simple) == ["m == 2", "n <= 4"]
    assert "symshape requires n <= 4" in [node.name for node in simple.graph.node]


def test_recorded_facts_follow_an_input_that_is_declared_anew():
    renamed = simplify_onnx(clipped(), inputs={"x": "m"})
    assert recorded_facts(renamed) == ["m <= 4"]
    assert "symshape requires m <= 4" in [node.name for node in renamed.graph.node]
    assert ss.from_onnx(clipped(), inputs={"x": "m"}).dims["m"].max == 4
    assert recorded_facts(ss.annotate_onnx(clipped(), inputs={"x": "m"})) == ["m <= 4"]
    fixed = simplify_onnx(clipped(), inputs={"x": [3]})
    assert (recorded_facts(fixed), operators(fixed)) == ([], ["Identity"])
    with pytest.raises(ss.ShapeError, match="simplified for n <= 4"):
        simplify_onnx(clipped(), inputs={"x": [5]})


def test_a_fact_that_fixed_a_dim_goes_when_that_is_free_again():
    original = model("g (float[batch,4] x) => (float[batch,4] y) { y = Relu(x) }")
    fixed = simplify_onnx(original, assume="batch == 1")
    for options in ({"free_batch": "n"}, {"inputs": {"x": "batch, 4"}}):
        freed = simplify_onnx(fixed, **options)
        assert not recorded_facts(freed)
        assert freed.graph.input[0].type.tensor_type.shape.dim[0].dim_param


def test_commands_apply_and_tell_the_recorded_facts(tmp_path, capsys):
    simple = simplify_onnx(model(CLIPPED.format("float")), assume="n <= 4", unchecked=True)
    onnx.save(simple, path := str(tmp_path / "m.onnx"))
    assert main(["sizes", path, "n", "0", "10"]) == 0
    assert capsys.readouterr().out.splitlines()[0] == "0 to 4"
    assert main(["infer", path, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["requires"] == ["n <= 4"]


def test_an_illegal_size_is_refused_with_the_nearest_legal_ones(tmp_path, capsys):
    text = "g (float[n] x) => (float[m,4] y) <int64[2] to = {-1, 4}> { y = Reshape(x, to) }"
    onnx.save(model(text), path := str(tmp_path / "m.onnx"))
    assert main(["simplify", path, "--set", "n=10"]) == 1
    assert "8, 12" in capsys.readouterr().err


def test_assume_takes_the_text_of_the_command_line():
    original, facts = model("g (float[a,b] x) => (float[a,b] y) { y = Relu(x) }"), "a == 1, b == 2"
    assert recorded_facts(simplify_onnx(original, assume=facts)) == ["a == 1", "b == 2"]
    assert str(ss.from_onnx(original, assume=facts).outputs[0].shape) == "[1, 2]"
    ss.check_shapes(lambda x: x.reshape(2), "a, b", assume=facts, library="numpy")


def checks(proto):
    return [
        node.name.partition("requires ")[2] for node in proto.graph.node if "requires" in node.name
    ]


@pytest.mark.parametrize("fact", ["k >= -1", "k >= 1", "k <= 4", "k != 0"])
def test_a_check_does_not_overflow(fact):
    plain = read_model(load(model("g (int64 k) => (int64 y) { y = Abs(k) }")))
    session = next(sessions(write_model(with_assertions(plain, [fact]))))
    for k in (2**63 - 1, -(2**63)):
        with nullcontext() if eval(fact) else pytest.raises(Exception, match="symshape requires"):
            session.run(None, {"k": np.array(k)})


def test_a_check_survives_the_edits_of_other_tools():
    assert checks(simplify_onnx(onnx.compose.add_prefix(clipped(), "part/"))) == ["n <= 4"]
    edited = clipped()
    dim = edited.graph.input[0].type.tensor_type.shape.dim[0]
    dim.dim_param = "m"
    assert checks(again := simplify_onnx(edited)) == recorded_facts(again) == ["m <= 4"]
    dim.dim_value = 3
    assert checks(again := simplify_onnx(edited)) == recorded_facts(again) == []
    dim.dim_value = 5
    with pytest.raises(ss.ShapeError, match="simplified for n <= 4, which its inputs now break"):
        simplify_onnx(edited)


def test_a_check_follows_its_axis_when_two_dims_swap_names():
    original = model(CLIPPED.format("float").replace("[n]", "[n,m]").replace("[?]", "[?,?]"))
    edited = simplify_onnx(original, assume="n <= 4")
    first, second = edited.graph.input[0].type.tensor_type.shape.dim
    first.dim_param, second.dim_param = "m", "n"
    assert checks(simplify_onnx(edited)) == ["m <= 4"]


def test_inputs_on_which_a_fact_cannot_be_checked_are_refused():
    with pytest.raises(ss.ShapeError, match="n <= 4, which cannot be checked"):
        simplify_onnx(clipped(), inputs={"x": "..."})


def test_a_mask_named_like_a_formula_is_fixed_only_if_the_nodes_confirm_it(tmp_path, capsys):
    original = model("""g (float[past] cache, float[seq] x, float[t] mask) => (float[?] y)
        { keys = Concat<axis=0>(cache, x)  y = Add(keys, mask) }""")
    original.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    simple = simplify_onnx(original, assume="past == 2")
    feeds = {name: np.ones(n, "f4") for name, n in {"cache": 2, "x": 3, "mask": 5}.items()}
    assert next(sessions(simple)).run(None, feeds)[0].shape == (5,)
    assert simplify_onnx(simple) == simple
    static = simplify_onnx(original, assume="past == 2, seq == 1")
    assert static.graph.input[2].type.tensor_type.shape.dim[0].dim_value == 3
    # The name would give a mask of 3, which is illegal, and then one of 1, which broadcasts.
    for past in (2, 0):
        feeds = {n: np.ones(k, "f4") for n, k in {"cache": past, "x": 3, "mask": past + 3}.items()}
        simple = simplify_onnx(original, assume=f"past == {past}, seq == 3")
        assert next(sessions(simple)).run(None, feeds)[0].shape == (past + 3,)
    onnx.save(original, path := tmp_path / "m.onnx")
    assert main(["simplify", str(path), "--set", "past=0,seq=3"]) == 0
    assert "past + 1 is only a name, so it stays open as mask_dim0" in capsys.readouterr().out


DOUBLED = """g (float[n] x, float[m] z) => (float[?] y) <int64[1] a = {0}, int64[1] b = {8}> {
    t = Concat<axis=0>(x, x)  r = Slice(t, a, b)  u = Concat<axis=0>(x, z)  y = Neg(r) }"""


def test_a_fact_on_a_dim_that_a_cut_removes_is_checked_on_the_new_inputs():
    back = simplify_onnx(simplify_onnx(model(DOUBLED), assume="n <= 4"), start="t")
    for session in sessions(back):
        assert session.run(None, {"t": np.ones(8, "f4")})[0].shape == (8,)
        with pytest.raises(Exception, match="symshape requires inner_n <= 8"):
            session.run(None, {"t": np.ones(10, "f4")})
    assert not recorded_facts(simplify_onnx(model(DOUBLED), assume="m <= 4", start="t"))
    with pytest.raises(ss.ShapeError, match="n % 32 == 0 cannot be checked on the tensors"):
        simplify_onnx(model(DOUBLED.replace("Neg(r)", "Neg(u)")), assume="n % 32 == 0", start="u")


def test_a_kept_tensor_is_not_declared_by_a_fact_that_is_not_checked():
    front = simplify_onnx(model(DOUBLED), assume="n >= 4", keep="r")
    size = front.graph.output[0].type.tensor_type.shape.dim[0].dim_param
    assert not checks(front) and [eval(size, {"n": n}) for n in (1, 5)] == [2, 8]


def test_a_fact_that_divides_by_zero_is_broken():
    original = model("""g (float[n] x) => (int64[1] y) <int64[1] one = {1}>
        { s = Shape(x)  y = Min(s, one) }""")
    assert_enforced(original, "4//n >= 1", *({"x": np.ones(n, "f4")} for n in (2, 0)))


@pytest.mark.parametrize(
    ("fact", "large"), [("a*b < 100, a >= 0, b >= 1", 2**32), ("a + b < 100, b >= 0", 2**62)]
)
def test_a_check_on_scalar_inputs_does_not_pass_by_overflowing(fact, large):
    original = model("""g (float[2] x, int64 a, int64 b) => (float[2] y) <int64 most = {100}> {
        c = Less(a, most)
        y = If(c) <then_branch = p () => (float[2] u) { u = Neg(x) },
                   else_branch = q () => (float[2] v) { v = Abs(x) }> }""")
    simple, x = simplify_onnx(original, assume=fact), np.ones(2, "f4")
    assert "If" not in operators(simple) and simplify_onnx(simple) == simple
    for session in sessions(simple):
        assert session.run(None, {"x": x, "a": np.array(9), "b": np.array(9)})[0][0] == -1
        with pytest.raises(Exception, match="symshape requires"):
            session.run(None, {"x": x, "a": np.array(large), "b": np.array(large)})


@pytest.mark.parametrize("function", [simplify_onnx, ss.from_onnx, ss.annotate_onnx])
@pytest.mark.parametrize("given", [{"assume": "n == 10"}, {"inputs": {"x": "10"}}])
def test_an_illegal_size_names_the_nearest_ones_however_it_is_given(function, given):
    original = model("""g (float[n] x) => (float[m,4] y) <int64[2] to = {-1, 4}>
        { y = Reshape(x, to) }""")
    with pytest.raises(ss.ShapeError, match="nearest sizes that work: 8, 12") as caught:
        function(original, **given)
    assert (caught.value.condition, caught.value.nearest) == ("n % 4 == 0", {"n": [8, 12]})


@pytest.mark.parametrize("past", [0, 1, 2])
def test_a_name_does_not_fix_a_size_that_the_nodes_leave_free(past):
    original = model("""g (float[past] cache, float[t] mask) => (float[?] y)
        { y = Concat<axis=0>(cache, mask) }""")
    original.graph.input[1].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    simple = simplify_onnx(original, assume=f"past == {past}")
    feeds = {"cache": np.ones(past, "f4"), "mask": np.ones(5, "f4")}
    assert next(sessions(simple)).run(None, feeds)[0].shape == (past + 5,)


@pytest.mark.parametrize("dtype", ["uint8", "uint64", "double"])
def test_a_fact_on_a_scalar_of_another_dtype_says_which_can_be_set(dtype):
    original = model(f"g ({dtype} k) => (float y) {{ y = Cast<to = 1>(k) }}")
    with pytest.raises(ss.ShapeError, match=r"the input 'k' is \w+\[\], but only .* int64 or bool"):
        simplify_onnx(original, assume="k == 1")
