"""Memory as a server sees it, and answers that say what they rest on."""

from pathlib import Path

import numpy as np
import pytest

import symshape as ss
from tests.frontends.onnx.models import model
from tests.oracles.standalone import Standalone

GPT2 = Path(__file__).parents[2] / "data/models/gpt2-dynamo.onnx"


def decoder(layers=3):
    engine = ss.SymbolEngine()
    new = engine.tensor("new", "seq, 4", "int8")
    for layer in range(layers):
        np.concatenate([engine.tensor(f"past{layer}", "past, 4", "int8"), new])
    return engine


@pytest.mark.parametrize(("past", "seq"), [(0, 1), (100, 1), (7, 50)])
def test_the_three_modes(past, seq):
    old, new, both = 4 * past, 4 * seq, 4 * (past + seq)
    needs = {
        "graph": new + old + 3 * both,
        "held": new + 3 * (old + both),
        "shared": new + 3 * both,
    }
    for mode, need in needs.items():
        plan = ss.plan_memory(decoder(), mode=mode)
        assert plan.at(past=past, seq=seq).live_peak_bytes == need and mode in repr(plan)


def test_past_and_present_lie_in_one_buffer(tmp_path):
    engine = ss.from_onnx(GPT2)
    plan = ss.plan_memory(engine, mode="shared")
    dims = {"batch": 2, "seq": 3, "past": 5, "total": 8}
    layout = plan.at(**dims)
    assert list(plan.shared) == [tensor.name for tensor in engine.inputs[2:]]
    assert list(plan.shared.values()) == [tensor.name for tensor in engine.outputs[1:]]
    ((_, _, (_, _, offsets, _)),) = Standalone(plan, tmp_path).answers("m", [dims])
    for past, present in plan.shared.items():
        assert layout.sizes[past] == layout.sizes[present] == 2 * 2 * 8 * 12 * 4
        assert offsets[past] == offsets[present]


def test_only_a_cache_is_shared():
    with pytest.raises(ss.ShapeError, match="no cache"):
        ss.plan_memory(ss.from_onnx(model("float[n] x", "y = Relu(x)")), mode="shared")
    with pytest.raises(ss.ShapeError, match="'held'"):
        ss.plan_memory(decoder(), mode="server")


def test_an_open_dim_that_matters_is_named():
    plan = ss.plan_memory(decoder())
    (doubt,) = plan.largest("past", "1MB").doubts
    assert doubt.startswith("seq was not given, and is taken as 1")
    assert not plan.largest("past", "1MB", seq=1).doubts


def test_the_fact_to_state_is_named():
    engine = decoder()
    engine.tensor("mask", "total", "int8")
    engine.assume("total <= 64", "past >= total or total == past + seq")
    fit = ss.plan_memory(engine).largest("past", "1MB", seq=1)
    assert fit.size > 64 and "if total == past + seq, state that fact" in str(fit)
    engine.assume("total == past + seq")
    fit = ss.plan_memory(engine).largest("past", "1MB", seq=1)
    assert (fit.size, fit.doubts) == (63, ())


@pytest.fixture
def zero_copies():
    """`y` is [2*k, 6], and so is `x`. But at k = 0 the 0 copies b, and then any b is legal."""
    nodes = """twice = Constant<value_ints=[2]>() six = Constant<value_ints=[6]>()
        s = Shape(p) d = Mul(s, twice) t = Concat<axis=0>(d, six) r = Reshape(x, t)
        y = MatMul(r, w)"""
    return ss.from_onnx(model("float[b,6] x, float[k] p, float[6,1] w", nodes))


def test_counts_are_exact_outside_the_assumptions(zero_copies):
    plan, flops = ss.plan_memory(zero_copies), ss.count_flops(zero_copies)
    assert plan.at(b=5, k=0).sizes["y"] == 20 and flops.at(b=5, k=0) == 60
    assert "k >= 1" in repr(plan) and "k >= 1" in repr(flops)
    for ask in (plan.at, flops.at):
        with pytest.raises(ss.ShapeError, match="give a size for k"):
            ask(b=4)


@pytest.mark.parametrize("emit", ["to_python", "to_c"])
def test_source_where_a_data_size_must_equal_a_dim(emit):
    nodes = "kept = Compress<axis=0>(x, mask) y = Concat<axis=1>(kept, z)"
    engine = ss.from_onnx(model("float[n,4] x, bool[n] mask, float[k,4] z", nodes))
    assert "layout_at" in getattr(ss.plan_memory(engine), emit)()


def test_formulas_have_no_value_outside_the_assumptions(zero_copies):
    nbytes, total = (
        ss.plan_memory(zero_copies).buffers["y"].nbytes,
        ss.count_flops(zero_copies).total,
    )
    zero_copies.update(b=4, k=2)
    assert (nbytes.value, total.value) == (16, 48)
    zero_copies.update(b=5, k=0)
    assert not nbytes.has_data and not total.has_data
    assert zero_copies.prove(nbytes == 8 * zero_copies.dims["k"]) is not True
