import itertools
import random
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.analysis.memory.plan import MAX_LAYOUTS
from tests.oracles.layouts import check_layout
from tests.oracles.standalone import Standalone, inputs_of, truth_of

DATA = Path(__file__).parents[2] / "data"


@pytest.fixture
def engine():
    return ss.SymbolEngine()


@pytest.fixture(scope="module")
def gpt2():
    return ss.from_onnx(DATA / "models/gpt2-dynamo.onnx")


@pytest.mark.parametrize(
    "case",
    [
        "models/llama-dynamo.onnx",
        "models/resnet-ts.onnx",
        "models/moe-top2-dynamo.onnx",
        "reports/reshape_runtime_zero.onnxtxt",
        "reports/squeeze_without_axes.onnxtxt",
        "reports/nonzero_then_topk.onnxtxt",
    ],
)
def test_recorded_runs(case):
    engine, runs = ss.from_onnx(DATA / case), truth_of(DATA / case)["runs"]
    plan = ss.plan_memory(engine)
    for run in runs:
        layout = plan.at(inputs_of(run))
        assert not layout.unknown
        check_layout(engine, plan, layout, run["shapes"] | run["inputs"])
        if run is runs[0] and case.startswith("models"):
            assert layout.arena_bytes <= 1.15 * layout.live_peak_bytes


def test_one_layout_and_the_formula_serve_every_size(gpt2):
    plan = ss.plan_memory(gpt2, {"batch": 1, "seq": 8, "past": 0, "total": 8}, alignment=16)
    program, formula = gpt2.compile(), str(plan.live_peak)
    for batch, seq, past, spare in itertools.product((1, 9), (1, 2, 30), (0, 1, 33), (0, 5000)):
        dims = {"batch": batch, "seq": seq, "past": past, "total": past + seq + spare}
        layout = plan.at(**dims)
        check_layout(gpt2, plan, layout, program(**dims), alignment=16)
        assert eval(formula, dims) == layout.live_peak_bytes


@pytest.mark.parametrize("seed", range(8))
def test_random_graphs(engine, seed):
    rng = random.Random(seed)
    tensors = [engine.tensor(name, name, "int8") for name in "abc"]
    for _ in range(24):
        x, y = rng.choices(tensors, k=2)
        tensors.append(rng.choice([lambda x=x: x[::3], lambda x=x, y=y: np.concatenate([x, y])])())
    plan, program = ss.plan_memory(engine, alignment=1), engine.compile()
    for _ in range(5):
        dims = {name: rng.choice([0, 1, 2, 7, 100]) for name in "abc"}
        check_layout(engine, plan, plan.at(**dims), program(**dims), alignment=1)
        assert eval(str(plan.live_peak), dict(dims)) == plan.at(**dims).live_peak_bytes


def test_lifetimes_bytes_and_weights(engine):
    x = engine.tensor("x", "n, 4", "float32")
    hidden = x @ np.ones((4, 10), "float32")
    out = np.tanh(hidden)[:, 0]
    plan = ss.plan_memory(engine)
    assert [(str(b.nbytes), b.first, b.last) for b in plan.buffers.values()] == [
        ("16*n", 0, 0),
        ("40*n", 0, 1),
        ("40*n", 1, 2),
        ("4*n", 2, 2),
    ]
    assert (str(plan.live_peak), plan.weight_bytes) == ("80*n", 160)
    layout = plan.at(n=2)
    assert (layout.peak_step, layout.sizes[out.name]) == (1, 8)
    assert layout.peak_tensors[hidden.name] == 80


def test_terms_between_two_others_are_dropped(engine):
    for x in [engine.tensor(f"x{i}", "a, b", "int8") for i in range(9)]:
        x.sum(axis=1, dtype="int8")[:, None].repeat(100, axis=1)
    assert len(ss.plan_memory(engine).peak_terms) <= 4


@pytest.mark.parametrize(
    "dtype", ["int4", "uint4", "int2", "float4_e2m1fn", "float8_e4m3fn", "bfloat16"]
)
def test_bytes_are_those_that_onnx_stores(engine, dtype):
    engine.tensor("x", "n, 3", getattr(ml_dtypes, dtype))
    plan = ss.plan_memory(engine)
    for n in range(6):
        stored = onnx.numpy_helper.from_array(np.zeros((n, 3), getattr(ml_dtypes, dtype)))
        assert plan.at(n=n).sizes["x"] == len(stored.raw_data)


def test_data_dependent_sizes_count_at_their_bounds(engine):
    kept = engine.tensor("x", "n, 8", "int8")[engine.tensor("mask", "n", "bool")]
    again = kept[kept[:, 0] > 0]
    results = [(kept, 80), (again, 80), (again[3:], 56), (kept[::4], 24), (kept @ kept.T, 100)]
    plan = ss.plan_memory(engine)
    assert [plan.at(n=10).sizes[y.name] for y, _ in results] == [size for _, size in results]
    assert set(plan.at(n=0).sizes.values()) == {0}
    assert plan.at({kept.name: (2, 8)}, n=10).sizes[again.name] == 16


def test_a_size_without_a_real_bound_is_unknown(engine):
    @engine.rule
    def generate(op, x):
        return ss.TensorType([op.fresh("trips", 0, 2**63 - 1), *x.shape], x.dtype)

    y = engine.apply("generate", engine.tensor("x", "n"))
    plan = ss.plan_memory(engine)
    assert "no upper bound" in plan.at(n=2).unknown[y.name]
    assert plan.largest("n", 400).unknown == plan.unknown


def test_what_is_unknown_is_reported(engine):
    engine.tensor("free", None)[..., None]
    engine.tensor("words", "n", object)
    plan = ss.plan_memory(engine)
    layout = plan.at(n=3)
    assert layout.unknown == plan.unknown and len(layout.unknown) == 3 and not layout.offsets
    assert plan.buffers["free"].nbytes is None
    assert plan.at({"free": (2, 5)}, n=3).live_peak_bytes == 80


def test_sequences_are_unknown():
    plan = ss.plan_memory(ss.from_onnx(DATA / "reports/sequence_chunks.onnxtxt"))
    assert any("sequence" in text for text in plan.unknown.values())


def test_refusals(gpt2):
    plan = ss.plan_memory(gpt2)
    with pytest.raises(ss.ShapeError, match="total >= past"):
        plan.at(batch=1, seq=4, past=4, total=4)
    with pytest.raises(ss.ShapeError, match=r"give a size for .*total"):
        plan.at(batch=1, seq=4, past=4)
    with pytest.raises(TypeError, match="batch"):
        plan.at(batch=1.5, seq=4, past=4, total=8)
    with pytest.raises(ss.ShapeError, match="alignment"):
        ss.plan_memory(gpt2, alignment=0)
    with pytest.raises(ss.ShapeError, match="at most"):
        ss.plan_memory(gpt2, [{}] * (MAX_LAYOUTS + 1))


def test_emitted_layouts(gpt2, tmp_path):
    def dims(batch, seq, past):
        return {"batch": batch, "seq": seq, "past": past, "total": past + seq}

    plan = ss.plan_memory(gpt2, [dims(1, 60, 0), dims(1, 1, 60)])
    requests = [dims(1, 60, 0), dims(2, 1, 50), dims(3, 7, 5), dims(1, 1, 0)]
    standalone = Standalone(plan, tmp_path)
    for request, (_, _, emitted) in zip(requests, standalone.answers("m", requests), strict=True):
        layout = plan.at(**request)
        assert emitted == (layout.arena_bytes, layout.live_peak_bytes, layout.offsets, layout.sizes)
    refused = standalone.in_c("m", [dims(1, 60, 5), dims(2**52, 8, 0)])
    assert [status for status, _, _ in refused] == ["ILLEGAL", "OVERFLOW"]


def test_an_empty_graph(engine):
    layout = ss.plan_memory(engine).at()
    assert (layout.arena_bytes, layout.live_peak_bytes, layout.peak_tensors) == (0, 0, {})


def test_arguments_of_the_wrong_kind():
    for analyse in (ss.plan_memory, ss.count_flops):
        with pytest.raises(TypeError, match="from_onnx"):
            analyse("model.onnx")
    with pytest.raises(TypeError, match="mapping by name"):
        ss.SymbolEngine().compile()((2, 3))


@pytest.mark.parametrize("seed", range(6))
def test_the_peak_of_strided_chains_is_the_largest_step(engine, seed):
    """Quotients of one dim are compared without the prover, so check that no winner is dropped."""
    rng = random.Random(seed)
    x = engine.tensor("x", [engine.dim(name, min=rng.choice([0, 1, 9])) for name in "hw"], "int8")
    for _ in range(5):
        wide = np.stack([x] * rng.randint(1, 6))
        x = np.concatenate([wide[0], x[:1]])[rng.randint(0, 2) :: rng.randint(1, 3), ::2]
    plan = ss.plan_memory(engine)
    formula = compile(str(plan.live_peak), "peak", "eval")
    for h, w in itertools.product(*(engine.legal_sizes(name, 0, 20) for name in "hw")):
        assert eval(formula, {"h": h, "w": w}) == plan.at(h=h, w=w).live_peak_bytes


def test_many_inputs_stand_once_in_the_peak(engine):
    sizes = {f"d{i}": i * 7 % 11 for i in range(40)}
    for x in [engine.tensor(f"x{name}", name, "int8") for name in sizes]:
        np.stack([x, x]).sum(0, dtype="int8")
    plan = ss.plan_memory(engine)
    assert len(str(plan.live_peak)) < 1500
    assert eval(str(plan.live_peak), dict(sizes)) == plan.at(**sizes).live_peak_bytes
