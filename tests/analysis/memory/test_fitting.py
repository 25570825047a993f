from pathlib import Path

import numpy as np
import pytest

import symshape as ss
from symshape.analysis.memory.units import parse_bytes

MODELS = Path(__file__).parents[2] / "data/models"


def plan_of(name):
    return ss.plan_memory(ss.from_onnx(MODELS / f"{name}.onnx"), mode="graph")


def test_the_largest_is_what_enumeration_finds():
    engine = ss.SymbolEngine()
    n = engine.dim("n", min=5, max=200, divisor=3, remainder=1)
    engine.assume((n < 50) | (n > 70))
    x = engine.tensor("x", (n,), "int8")
    np.concatenate([x, engine.tensor("pad", (9 * (-n % 16),), "int8")])  # Not monotonic.
    plan = ss.plan_memory(engine)
    needs = {size: plan.at(n=size).live_peak_bytes for size in engine.legal_sizes("n", 0, 300)}
    for budget in range(min(needs.values()), 700, 23):
        assert plan.largest(n, budget).size == max(s for s in needs if needs[s] <= budget)
    assert "n <= 200" in plan.largest("n", "1GB").stopped_by
    with pytest.raises(ss.ShapeError, match="nothing fits"):
        plan.largest("n", min(needs.values()) - 1)


def test_a_congruence_holds_and_the_weights_count():
    plan = plan_of("unet2d-dynamo")
    fit = plan.largest("height", "20 MB", batch=1, width=64)
    here, above = (plan.at(batch=1, width=64, height=fit.size + more) for more in (0, 4))
    assert fit.nbytes == plan.weight_bytes + here.live_peak_bytes <= 20_000_000
    assert plan.weight_bytes + above.live_peak_bytes > 20_000_000
    assert f"height = {fit.size + 4}" in fit.stopped_by and "budget" in str(fit)


def test_constraints_stop_it_and_open_dims_follow():
    plan = plan_of("gpt2-dynamo")
    fit = plan.largest("seq", "8GiB", batch=1, past=5, total=20)
    assert fit.size == 15 and fit.stopped_by.startswith("total >= past + seq, needed by")
    fit = plan.largest("seq", "8GiB", past=5)
    assert fit.dims == {"batch": 1, "past": 5, "seq": 59, "total": 64}
    assert fit.stopped_by.startswith("past + seq <= 64")
    with pytest.raises(ss.ShapeError, match="no choice"):
        plan.largest("seq", "8GiB", seq=3)
    with pytest.raises(ss.ShapeError, match="no size of seq is legal"):
        plan.largest("seq", "8GiB", past=9, total=9)
    with pytest.raises(ss.ShapeError, match="did you mean 'seq'"):
        plan.largest("seqq", "8GiB")


def test_an_open_dim_that_must_grow_with_it():
    plan = plan_of("fasterrcnn-ts")  # Its float32 resize bounds the ratio of the sides.
    fit = plan.largest("height", "20MB")
    width = fit.dims["width"]
    assert width > 1 and fit.size == plan.largest("height", "20MB", width=width).size
    assert plan.largest("height", "20MB", width=width + 1).size < fit.size


def test_a_dim_that_costs_nothing_has_no_limit():
    engine = ss.SymbolEngine()
    engine.tensor("x", "n, m")
    assert ss.plan_memory(engine).largest("n", 100, m=0).size is None


def test_the_plot_follows_the_legal_sizes():
    plan = plan_of("unet2d-dynamo")
    line = plan.plot("height", {"width": 8}, up_to=30).axes[0].lines[0]
    assert list(line.get_xdata()) == list(range(4, 30, 4))
    need = plan.weight_bytes + plan.at(batch=1, height=28, width=8).live_peak_bytes
    assert line.get_ydata()[-1] == need / 1024


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("8GiB", 8 << 30),
        ("8 GB", 8 * 10**9),
        ("500mb", 500 * 10**6),
        (" 1.5 gi ", 3 << 29),
        ("1,024 KiB", 1 << 20),
        (".5k", 500),
        ("1e9", 10**9),
        ("1EB", 10**18),
        ("12 bytes", 12),
        (8e9, 8 * 10**9),
        (np.int64(7), 7),
    ],
)
def test_amounts(text, count):
    assert parse_bytes(text) == count


@pytest.mark.parametrize("text", ["", "GB", "-1GB", "1,5 GB", "8 gigs", "nan", -3])
def test_bad_amounts(text):
    with pytest.raises(ss.ShapeError, match="8GiB"):
        parse_bytes(text)
