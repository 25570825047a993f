"""The model of a session, against the memory that real sessions take."""

import re
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape as ss
from tests.frontends.onnx.models import function, model, session
from tests.oracles.sessions import session_bytes

MODELS = Path(__file__).parents[2] / "data/models"
BUDGET = 150 << 20
ONE_MATRIX = 9 << 20  # more than the copies of the matrix that is being packed or rewritten

measures = pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")


def loop(state, trip, results, start="x"):
    body = f"b(int64 i, bool c, {state} s) => (bool d, {results}) {{d = Identity(c) {trip}}}"
    return f"Loop<body = {body}>(trips, yes, {start})"


TRIPS = "trips = Constant<value_int = 40>() "
ROWS = "float[n,256]"
WIDE = "a = Concat<axis=1>(x, x) b = Exp(a) c = Mul(a, b) r, q = Split<axis=1, num_outputs=2>(c)"
GRAPHS = {
    "workspaces": "m = Greater(x, half) w = Where(m, x, half) y = Softmax<axis=0>(w)",
    "float16": "h = Cast<to=10>(x) a = Add(h, h) t = Transpose(a) b = Mul(t, t) y = Cast<to=1>(b)",
    "expanded operator": "a = Neg(x) b = HardSwish(a) y = Neg(b)",
    "hardmax": "y = Hardmax<axis=0>(x)",
    "fourier": "s = Constant<value_ints=[1, -1, 1]>() r = Reshape(x, s) y = DFT(r)",
    "function": "u = local.F(x) y = local.F(u)",
    "branch": "m = ReduceMax<keepdims=0>(x) big = Greater(m, half) "
    f"y = If<then_branch = t() => ({ROWS} r) {{{WIDE}}}, "
    f"else_branch = e() => ({ROWS} s) {{s = Neg(x)}}>(big)",
    "sequence": "q = SplitToSequence(x) r = ConcatFromSequence<axis=0>(q) y = Neg(r)",
    "stacking loop": f"{TRIPS} z, y = "
    + loop(ROWS, "u = Add(s, half) v = Neg(u)", f"{ROWS} u, {ROWS} v"),
    "growing loop": f"{TRIPS} y = "
    + loop("float[k,256]", "t = Concat<axis=0>(s, x) u = Neg(t)", "float[m,256] u"),
    "appending loop": f"{TRIPS} e = SequenceEmpty() q = "
    + loop(f"seq({ROWS})", "t = Neg(x) u = SequenceInsert(s, t)", f"seq({ROWS}) u", "e")
    + " y = ConcatFromSequence<axis=0>(q)",
}


def assert_budget_holds(path, dim, **others):
    engine = ss.from_onnx(path)
    fit = ss.plan_memory(engine).largest(dim, BUDGET, **others)
    taken = session_bytes(path, engine, fit.dims)
    assert fit.size > 0 and 0.55 * fit.nbytes < taken <= fit.nbytes <= BUDGET


@measures
@pytest.mark.parametrize(
    ("name", "others"),
    [
        ("resnet-ts", {"height": 256, "width": 256}),
        ("bert-dynamo", {"seq": 32}),
        ("llama-dynamo", {"seq": 128, "past": 0}),
        ("gpt2-ortint8", {"seq": 48, "past": 0}),
        ("lstm-ts", {"seq": 50}),
    ],
)
def test_a_budget_holds_for_exported_models(name, others):
    assert_budget_holds(MODELS / f"{name}.onnx", "batch", **others)


@measures
@pytest.mark.parametrize("name", GRAPHS)
def test_a_budget_holds_for_each_kind_of_graph(name, tmp_path):
    proto = model(f"{ROWS} x", GRAPHS[name], functions=function("F(x) => (r)", WIDE))
    onnx.save(proto, tmp_path / "model.onnx")
    assert_budget_holds(tmp_path / "model.onnx", "n")


def with_weights(inputs, operator, shape, count):
    nodes = " ".join(f"x{i + 1} = {operator}(x{i}, w{i})" for i in range(count))
    proto = model(inputs, f"{nodes} y = Neg(x{count})")
    for i in range(count):
        weight = np.full(shape, (i + 1) / 64, np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    return proto


def assert_loading_fits(path, copies):
    """The plan covers a session, and holds no more than this many copies of the weights.

    The heap's layout decides how many freed copies stay resident, and it differs from run to run.
    The plan is for the worst layout, so one run cannot tell how tight it is.
    """
    engine = ss.from_onnx(path)
    usage = ss.plan_memory(engine).usage(n=1)
    weights = usage.parts["weights"]
    assert weights < session_bytes(path, engine, {"n": 1}) <= usage.total
    assert usage.total - usage.parts["onnxruntime itself"] < copies * weights + ONE_MATRIX


@measures
@pytest.mark.parametrize(
    ("layers", "copies"),
    [
        (("float[n,3000] x0", "MatMul", (3000, 3000), 1), 2),
        (("float[n,256] x0", "MatMul", (256, 256), 100), 2),
        (("float[n,700] x0", "MatMul", (700, 700), 24), 2),
        (("float[n,768,1,1] x0", "Conv", (768, 768, 1, 1), 12), 3),
    ],
)
def test_loading_counts_the_copies_of_weights(layers, copies, tmp_path):
    onnx.save(with_weights(*layers), path := tmp_path / "model.onnx")
    assert_loading_fits(path, copies)


@measures
def test_smaller_matrices_fill_the_holes_that_larger_ones_leave(tmp_path):
    widths = [600, 2000, 600, 600, 600] * 5 + [600]
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(25))
    proto = model("float[n,600] x0", f"{nodes} y = Neg(x25)")
    for i, shape in enumerate(pairwise(widths)):
        weight = np.full(shape, (i + 1) / 64, np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, f"w{i}"))
    onnx.save(proto, path := tmp_path / "model.onnx")
    assert_loading_fits(path, copies=1.75)


@measures
@pytest.mark.parametrize(("width", "count"), [(256, 150), (700, 24)])
def test_weights_in_a_file_of_their_own_leave_no_copies(width, count, tmp_path):
    proto = with_weights(f"float[n,{width}] x0", "MatMul", (width, width), count)
    onnx.save(proto, path := tmp_path / "model.onnx", save_as_external_data=True, location="data")
    assert_loading_fits(path, copies=1)


@measures
def test_the_options_save_about_what_is_said():
    path, dims = MODELS / "llama-dynamo.onnx", {"batch": 12, "seq": 400, "past": 0, "total": 400}
    engine = ss.from_onnx(path)
    savings, default = ss.plan_memory(engine).usage(dims).savings, session_bytes(path, engine, dims)
    assert "enable_mem_pattern = False" in savings
    for option, nbytes in savings.items():
        settings = dict.fromkeys(option.split(" = ")[:-1], False)
        saved = default - session_bytes(path, engine, dims, **settings)
        assert saved == pytest.approx(nbytes, rel=0.4, abs=1 << 19)


def test_what_cannot_be_counted_makes_the_answer_unknown():
    engine = ss.from_onnx(
        model(
            "float[n] x, int64[k] t",
            "m = ReduceMax<keepdims=0>(t) y = Range(zero, m, one)",
            "int64[] y",
        )
    )
    fit = ss.plan_memory(engine).largest("n", "1GiB", k=1)
    assert fit.size == 0 and "no upper bound" in fit.unknown["y"] and "unknown" in str(fit)
    assert str(ss.plan_memory(engine).usage(n=1, k=1)).startswith("unknown")


def test_an_operator_whose_workspace_is_not_known_is_unknown():
    proto = model("float[n,n] x", "y = com.microsoft.Inverse(x)")
    proto.opset_import.add(domain="com.microsoft", version=1)
    assert "workspace" in ss.plan_memory(ss.from_onnx(proto)).usage(n=3).unknown["y"]


@pytest.mark.parametrize("mode", [None, "graph"])
@pytest.mark.parametrize("amount", ["1kB", "plenty"])
def test_an_error_gives_the_least_budget_that_would_do(mode, amount):
    plan = ss.plan_memory(ss.from_onnx(MODELS / "resnet-ts.onnx"), mode=mode)
    with pytest.raises(ss.ShapeError) as error:
        plan.largest("batch", amount, height=512, width=512)
    least = re.search(r"the least that would do is (.*),", str(error.value))[1]
    assert plan.largest("batch", least, height=512, width=512).size == 1


def test_the_search_ends_where_the_next_legal_size_does_not_fit():
    plan = ss.plan_memory(ss.from_onnx(MODELS / "unet2d-dynamo.onnx"))
    fit = plan.largest("height", BUDGET, batch=1, width=64)
    here, above = (plan.usage(batch=1, width=64, height=fit.size + more).total for more in (0, 4))
    assert fit.nbytes == here <= BUDGET < above
    assert plan.largest("height", "1MiB").size == 0  # The weights fit, but the runtime does not.
    unread = ss.plan_memory(ss.from_onnx(model("float[n,m] x", "y = Relu(x)")))
    assert unread.largest("n", BUDGET, m=0).size is None


def test_layouts_are_those_of_the_graph():
    engine, dims = ss.from_onnx(MODELS / "bert-dynamo.onnx"), {"batch": 2, "seq": 9}
    default, graph = ss.plan_memory(engine), ss.plan_memory(engine, mode="graph")
    assert default.mode == "onnxruntime" and default.at(dims).offsets == graph.at(dims).offsets
    assert graph.usage(dims).total == graph.weight_bytes + graph.at(dims).live_peak_bytes
    by_hand = ss.SymbolEngine()
    np.exp(by_hand.tensor("x", "n"))
    with pytest.raises(ss.ShapeError, match="read from ONNX"):
        ss.plan_memory(by_hand, mode="onnxruntime")


@pytest.mark.parametrize("path", sorted(MODELS.glob("*-dynamo.onnx")), ids=lambda path: path.stem)
def test_the_least_legal_sizes_have_an_answer(path):
    engine = ss.from_onnx(path)
    usage = ss.plan_memory(engine).usage(engine.solve(True))
    assert usage.total > usage.parts["weights"] > 0 and min(usage.parts.values()) >= 0


@measures
def test_pieces_are_as_large_as_a_budget_allows(tmp_path):
    proto = with_weights("float[b,8,t] x0", "Conv<pads=[2,2]>", (8, 8, 5), 3)
    onnx.save(proto, path := tmp_path / "model.onnx")
    engine = ss.from_onnx(path)
    plan = ss.plan_pieces(engine, budget="80MiB", t=None)
    (length,) = {s.stop - s.start for *_, s in (p.inputs["x0"] for p in plan.pieces(b=2, t=10**6))}
    assert 45 << 20 < session_bytes(path, engine, {"b": 2, "t": length}) <= 80 << 20
    assert len(plan.pieces(b=2, t=1000)) == 1
    assert len(ss.plan_pieces(engine, budget="80MiB", t=100).pieces(b=2, t=1000)) >= 9

    x, run = np.random.default_rng(0).random((2, 8, 400_000), np.float32), session(proto).run
    pieced = ss.plan_pieces(engine, budget="50MiB").run(lambda feeds: run(None, feeds), {"x0": x})
    np.testing.assert_array_equal(pieced[0], run(None, {"x0": x})[0])
    for call in (lambda: ss.plan_pieces(engine, budget="1kB"), lambda: plan.pieces(b=10**6, t=99)):
        with pytest.raises(ss.ShapeError, match="the least that would do"):
            call()
