"""Tensors inside branches, loops and functions are planned and counted."""

import itertools
from pathlib import Path

import pytest
from onnx.inliner import inline_local_functions

import symshape as ss
from tests.frontends.onnx.models import function, model
from tests.oracles.layouts import check_layout
from tests.oracles.standalone import inputs_of, truth_of

DETECTOR = Path(__file__).parents[2] / "data" / "models" / "fasterrcnn-ts.onnx"
BRANCHES = """y = If(flag) <
    then_branch = a () => (float[] p) { wide = Concat<axis=0>(x, x, x, x) p = ReduceSum(wide) },
    else_branch = b () => (float[] q) { square = MatMul(x, w) q = ReduceSum(square) }>"""


def test_a_function_needs_what_it_does_when_inlined():
    inner = function("F (v) => (r)", "wide = Concat<axis=0>(v, v) r = Neg(wide)")
    outer = function("G (v) => (r, s)", "t = local.F(v) r = ReduceSum(t) s = local.F(t)")
    proto = model("float[n] x", "a, b = local.G(x) y = Add(a, b)", functions=inner + outer)
    nested, flat = (ss.plan_memory(ss.from_onnx(m)) for m in (proto, inline_local_functions(proto)))
    assert not nested.unknown and len(nested.buffers) == len(flat.buffers)
    for n in (0, 1, 10):
        assert nested.at(n=n).live_peak_bytes == flat.at(n=n).live_peak_bytes


def test_each_branch_counts_where_it_is_taken():
    engine = ss.from_onnx(model("bool flag, float[n,3] x, float[3,2] w", BRANCHES))
    plan, held = ss.plan_memory(engine), 1 + 120 + 24 + 4
    peaks = {flag: plan.at(n=10, flag=flag).live_peak_bytes for flag in (True, False)}
    assert peaks == {True: held + 480, False: held + 80} and not plan.unknown
    layout = plan.at(n=10)
    assert (
        layout.live_peak_bytes == peaks[True] and layout.peak_tensors["y/then_branch/wide"] == 480
    )
    assert (
        layout.offsets["y/then_branch/p"]
        == layout.offsets["y/else_branch/q"]
        == layout.offsets["y"]
    )
    check_layout(engine, plan, layout, {})
    flops = ss.count_flops(engine)
    assert [flops.at(n=10, flag=flag) for flag in (True, False)] == [0, 120] and not flops.unknown


def test_of_two_open_branches_the_costlier_counts():
    nodes = """y = If(flag) <
        then_branch = a () => (float[] p) { p = MatMul(x, w) },
        else_branch = b () => (float[] q) { t = MatMul(x, w) q = MatMul(t, w) }>"""
    flops = ss.count_flops(ss.from_onnx(model("bool flag, float[n,3] x, float[3,3] w", nodes)))
    assert [flops.at(n=1, flag=True), flops.at(n=1, flag=False), flops.at(n=1)] == [18, 36, 36]


def test_the_formula_follows_a_branch_on_a_size():
    nodes = f"rows = Shape<end=1>(x) flag = Less(rows, fours) {BRANCHES}"
    plan = ss.plan_memory(ss.from_onnx(model("float[n,3] x, float[3,2] w", nodes)))
    for n in range(8):
        layout = plan.at(n=n)
        assert layout.sizes["y/then_branch/wide"] == (48 * n if n < 4 else 0)
        assert eval(str(plan.live_peak), {"n": n}) == layout.live_peak_bytes


def test_no_size_is_negative_where_an_open_branch_could_not_run():
    nodes = """y = If(flag) <
        then_branch = a () => (float[] p) { t = Conv(x, w) p = ReduceSum(t) },
        else_branch = b () => (float[] q) { q = ReduceSum(x) }>"""
    plan = ss.plan_memory(ss.from_onnx(model("bool flag, float[1,1,n] x, float[1,1,5] w", nodes)))
    assert [plan.at(n=n).sizes["y/then_branch/t"] for n in (1, 4, 6)] == [0, 0, 8]


def test_a_count_inside_a_branch_has_its_bound():
    nodes = """y = If(flag) <
        then_branch = a () => (int64[] p) { hits = NonZero(x) p = Size(hits) },
        else_branch = b () => (int64[] q) { q = Size(x) }>"""
    layout = ss.plan_memory(ss.from_onnx(model("bool flag, float[n] x", nodes, "int64[] y"))).at(
        n=5
    )
    assert layout.sizes["y/then_branch/hits"] == 40


def test_a_count_that_leaves_a_branch_keeps_its_bound():
    engine = ss.from_onnx(DETECTOR)
    plan = ss.plan_memory(engine)
    for run in truth_of(DETECTOR)["runs"][:3]:
        layout = plan.at(inputs_of(run))
        assert not layout.unknown
        check_layout(engine, plan, layout, run["shapes"] | run["inputs"])


@pytest.mark.parametrize(("n", "trips"), list(itertools.product((1, 3), (0, 1, 5))))
def test_a_loop_has_room_for_its_largest_trip(n, trips):
    nodes = """count = Size(t) y = Loop(count, yes, x) <
        body = b (int64 i, bool go, float[] state) => (bool on, float[] next) {
            on = Identity(go) twice = Concat<axis=0>(state, state)
            next = Concat<axis=0>(state, x) }>"""
    layout = ss.plan_memory(ss.from_onnx(model("float[n] x, float[k] t", nodes))).at(n=n, k=trips)
    assert not layout.unknown
    assert layout.sizes.get("y/body/twice", 0) == 2 * 4 * n * trips
