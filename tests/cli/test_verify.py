"""`symshape verify`, as typed."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape
from symshape.cli import main
from symshape.engine.ir.registry import RULES, Rule
from tests.frontends.onnx.models import function, model, saved

DATA = Path(__file__).parents[1] / "data"


@pytest.fixture
def verify(capsys):
    def command(*arguments):
        return main(["verify", *map(str, arguments)]), "".join(capsys.readouterr())

    return command


def test_absent_weights_are_filled_and_sizes_are_legal(verify):
    status, out = verify(DATA / "models" / "unet2d-ts.onnx", "--set", "batch=1")
    assert status == 0
    assert "batch=1, height=4, width=4: 947 shapes agree" in out
    assert "failed" not in out


def test_a_wrong_rule_is_found(verify, tmp_path, monkeypatch):
    onnx.save(
        model("float[n,3] x", "hits = NonZero(x) y = Cast<to=1>(hits)"), path := tmp_path / "m"
    )
    symshape.from_onnx(path)
    wrong = Rule("ai.onnx::Cast", lambda op, x: symshape.TensorType([2, x.shape[1] + 1], "f4"))
    monkeypatch.setitem(RULES._rules, wrong.name, [wrong])
    status, out = verify(path, "--set", "n=2")
    assert status == 1
    assert "'y' is [2, 6], but symshape says [2, 7]" in out


def test_a_model_that_onnxruntime_cannot_run(verify, tmp_path):
    onnx.save(model("float[3] x", "y = local.Mystery(x)"), path := tmp_path / "m.onnx")
    status, out = verify(path)
    assert status == 1
    assert "nothing was compared" in out


def sizes_of(name, out):
    return [int(size) for size in re.findall(rf"\b{name}=(\d+)", out)]


def test_a_size_that_breaks_an_assumption_is_the_size_that_runs(verify):
    status, out = verify(DATA / "reports" / "reshape_runtime_zero.onnxtxt", "--set", "c=0")
    assert status == 0 and set(sizes_of("c", out)) == {0}


def test_the_sizes_move_each_formula_and_take_each_branch(verify, tmp_path):
    nodes = """rate = Constant<value_int=16000>() fast = Equal(sr, rate)
        z = If(fast) <then_branch = a () => (float[] p) { p = Neg(x) },
                      else_branch = b () => (float[] q) { q = Abs(x) }>
        y = MaxPool<kernel_shape=[400], strides=[160]>(z)"""
    status, out = verify(saved(model("float[1,1,n] x, int64 sr", nodes), tmp_path))
    assert status == 0 and "5 shapes agree\n" in out  # One of them is inside a branch.
    assert len({(n - 400) // 160 for n in sizes_of("n", out)}) > 1
    assert {rate == 16000 for rate in sizes_of("sr", out)} == {True, False}


def test_a_wrong_shape_inside_a_branch_is_found(verify, tmp_path, monkeypatch):
    nodes = """y = If(flag) <then_branch = a () => (float[] p) { p = ReduceSum(x) },
        else_branch = b () => (float[] q) { t = Softsign(x) q = ReduceSum(t) }>"""
    symshape.from_onnx(path := saved(model("bool flag, float[n] x", nodes), tmp_path))
    wrong = Rule("ai.onnx::Softsign", lambda op, x: symshape.TensorType([x.size + 1], "f4"))
    monkeypatch.setitem(RULES._rules, wrong.name, [wrong])
    status, out = verify(path, "--set", "n=2")
    assert status == 1 and "'y/else_branch/t' is [2], but symshape says [3]" in out


STRETCH = """s = ReduceSum<keepdims=0>(x) scaled = Div(s, speed) whole = Cast<to=7>(scaled)
    count = Abs(whole) y = ConstantOfShape(count)"""


def test_real_inputs_and_values(verify, tmp_path):
    path = saved(model("float[n] x, float[1] speed", STRETCH), tmp_path)
    np.savez(feed := tmp_path / "feed.npz", x=np.arange(7.0))
    status, out = verify(path, "--feed", feed, "--set", "speed=0.5")
    assert (status, out) == (0, "n=7: 5 shapes agree\nNo mismatch in 1 run.\n")


@pytest.mark.parametrize(
    ("feed", "words"),
    [
        ("sped=1", "did you mean 'speed'"),
        ("speed=fast", "takes numbers"),
        ("speed=[1, 2]", "is [1], but"),
        (__file__, "no .npz"),
    ],
)
def test_bad_feeds(verify, tmp_path, feed, words):
    status, out = verify(
        saved(model("float[n] x, float[1] speed", STRETCH), tmp_path), "--feed", feed
    )
    assert status == 1 and words in out


def test_a_refused_run_is_no_pass(verify, tmp_path, monkeypatch):
    path = saved(model("float[n] x", "y, i = TopK(x, twos)"), tmp_path)
    symshape.from_onnx(path)
    careless = Rule("ai.onnx::TopK", lambda op, x, k: [symshape.TensorType([2], d) for d in "fq"])
    monkeypatch.setitem(RULES._rules, careless.name, [careless])
    status, out = verify(path)
    assert status == 1 and "refused 1 of 4 runs" in out


def test_illegal_sizes(verify):
    status, out = verify(DATA / "models" / "unet2d-ts.onnx", "--set", "height=30")
    assert status == 1
    assert "height % 4 == 0" in out


def test_weights_in_a_download_cache_are_found(verify, cached_model):
    status, out = verify(cached_model, "--set", "n=2")
    assert (status, out.splitlines()[-1]) == (0, "No mismatch in 1 run.")


def test_a_fact_that_the_data_break_is_one_plain_line(verify, tmp_path):
    onnx.save(model("float[n] x, bool[n] mask", "y = Compress(x, mask)"), path := tmp_path / "m")
    status, out = verify(path, "--set", "n=5", "--assume", "selected_y <= 1")
    assert status == 1
    assert "selected_y <= 1; stated as a fact" in out


def test_a_value_may_have_an_exponent(verify, tmp_path):
    onnx.save(model("float[n] x, float[1] speed", "y = Mul(x, speed)"), path := tmp_path / "m")
    assert verify(path, "--set", "speed=1e-1,n=2")[0] == 0


BODY = "t = Softsign(v) o = ReduceSum(t)"
NESTED = f"""
    grown, sums = Loop(three, yes, x) <
        body = b (int64 i, bool go, float[] v) => (bool more, float[] next, float[] o) {{
            more = Identity(go) next = Concat<axis=0>(v, x) {BODY} }}>
    rows = Unsqueeze(x, zeros)
    scanned = Scan<num_scan_inputs=1, scan_output_axes=[1],
        body = b (float[n] v) => (float[1] o) {{ {BODY} }}>(rows)
    pair = SequenceConstruct(x, x)
    mapped = SequenceMap<body = b (float[] v) => (float[] o) {{ {BODY} }}>(pair)
    first = local.Inner(x)
    second = local.Inner(grown)
    y = Loop(two, yes) <body = b (int64 i, bool go) => (bool more, float[] z) {{
        more = Identity(go)
        w = Loop(two, yes) <body = c (int64 j, bool on) => (bool again, float[1] r) {{
            again = Identity(on) r = local.Inner(x) }}>
        z = Neg(x) }}>"""


def test_loop_bodies_and_functions_are_compared(verify, tmp_path, monkeypatch):
    path = saved(
        model("float[n] x", NESTED, "float[] y", function("Inner (v) => (o)", BODY)), tmp_path
    )
    status, out = verify(path, "--set", "n=2")
    assert status == 0 and "unknown" not in out, out
    assert re.findall("Not compared: (.*), which is no tensor", out) == ["'pair'", "'mapped'"]
    assert out.count("Not compared") == 2
    wrong = Rule("ai.onnx::Softsign", lambda op, x: symshape.TensorType([x.size + 1], "f4"))
    monkeypatch.setitem(RULES._rules, wrong.name, [wrong])
    status, out = verify(path, "--set", "n=2")
    bodies = ["grown/body", "scanned/body", "mapped/body", "first", "second", "y/body/w/body/r"]
    assert status == 1 and re.findall("'(.*)/t' is", out) == bodies
    assert "'second/t' is [8], but" in out and "'grown/body/t' is [2] on trip 0, but" in out


def test_a_body_that_no_run_reached_is_named(verify, tmp_path):
    nodes = """count = Size(x) y = Loop(count, yes, x) <
        body = b (int64 i, bool go, float[] v) => (bool more, float[] o) {
            more = Identity(go) o = Neg(v) }>"""
    status, out = verify(saved(model("float[n] x", nodes), tmp_path), "--set", "n=0")
    assert status == 0 and "Not compared: 2 tensors in Loop 'y'" in out


def test_a_model_without_a_known_shape_does_not_pass(verify, tmp_path):
    status, out = verify(saved(model("float[n] y", ""), tmp_path), "--set", "n=1")
    assert status == 1 and "nothing was compared" in out


def test_the_trips_that_do_not_fit_the_log_are_named(verify, tmp_path):
    nodes = """count = Size(x) y = Loop(count, yes, x) <
        body = a (int64 i, bool go, float[] v) => (bool more, float[] o) {
            more = Identity(go) o = Loop(count, yes, v) <
            body = b (int64 j, bool on, float[] w) => (bool again, float[] p) {
                again = Identity(on) p = Neg(w) }> }>"""
    path = saved(model("float[n] x", nodes), tmp_path)
    status, out = verify(path, "--set", "n=200")
    assert status == 0 and "Not compared: the later trips of the loops inside 'y/body'" in out


def test_a_branch_that_a_default_rules_out_is_compared_on_sizes_from_the_data(
    verify, tmp_path, monkeypatch
):
    nodes = """y = If(flag) <
        then_branch = a () => (float[] p) { hits = NonZero(x) f = Cast<to=1>(hits) t = Softsign(f)
            p = Neg(x) },
        else_branch = b () => (float[] q) { q = Abs(x) }>"""
    path = saved(model("float[3] x, bool flag = {0}", nodes), tmp_path)
    symshape.from_onnx(path)
    wrong = Rule("ai.onnx::Softsign", lambda op, x: symshape.TensorType([1, x.size + 1], "f4"))
    monkeypatch.setitem(RULES._rules, wrong.name, [wrong])
    status, out = verify(path)
    assert status == 1 and "'y/then_branch/t' is [1, 3], but symshape says [1, 4]" in out


def test_a_loop_that_makes_no_trip_is_named(verify, tmp_path):
    nodes = """none = Constant<value_int=0>()  y = Loop(none, "", x) <body = b
        (int64 i, bool c, float[2] v) => (bool d, float[2] w) { d = Not(c)  w = Neg(v) }>"""
    status, out = verify(saved(model("float[2] x", nodes, "float[2] y"), tmp_path))
    assert status == 0 and "Not compared: the subgraph 'y/body'" in out


def test_a_scan_is_not_run_without_items(verify, tmp_path):
    nodes = """y = Scan<num_scan_inputs=1,
        body = b (float[3] sum, float[3] row) => (float[3] more) { more = Add(sum, row) }>(z, x)"""
    status, out = verify(saved(model("float[n,3] x, float[3] z", nodes, "float[3] y"), tmp_path))
    assert status == 0 and "Not compared" not in out


def test_an_input_that_is_too_large_to_make_up_is_refused(verify, tmp_path):
    onnx.save(model("float[h,w] x", "y = Relu(x)"), path := tmp_path / "m.onnx")
    status, out = verify(path, "--set", "h=1048576,w=1048576")
    assert status == 1
    assert "cannot make up 'x' of shape [1048576, 1048576]" in out
