import json
import sys
from pathlib import Path

import onnx
import pytest

from symshape.cli import main
from tests.frontends.onnx.models import model, saved

DATA = Path(__file__).parents[1] / "data"
UNET = str(DATA / "models/unet2d-dynamo.onnx")


def test_formulas_and_the_tensors_at_the_peak(capsys):
    assert main(["memory", UNET, "--set", "batch=1,height=64,width=64", "--all"]) == 0
    out = capsys.readouterr().out
    for words in ("Live peak", "batch*height*width", "arena", "Live at the peak", "Conv", "fusion"):
        assert words in out


def test_budget_and_plot(capsys, tmp_path):
    plot = tmp_path / "memory.png"
    options = ["--set", "batch=1,width=64", "--budget", "80 MB", "--plot", str(plot)]
    assert main(["memory", UNET, *options]) == 0
    assert "stopped by the budget" in capsys.readouterr().out
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_the_measured_figure_stands_beside_the_planned_one(capsys):
    resnet = str(DATA / "models/resnet-ts.onnx")
    options = ["--set", "height=256,width=256", "--budget", "120MiB", "--measure", "--json"]
    assert main(["memory", resnet, *options]) == 0
    report = json.loads(capsys.readouterr().out)
    at = report["at"]
    assert report["fit"]["size"] == at["sizes"]["batch"] > 1
    assert at["total_bytes"] == sum(at["parts"].values()) <= 120 << 20
    assert at["total_bytes"] / 2 < at["measured_bytes"] <= at["total_bytes"]


def test_a_session_is_shown_by_parts_with_the_options_that_save(capsys):
    assert main(["memory", UNET, "--set", "batch=4,height=64,width=64"]) == 0
    out = capsys.readouterr().out
    assert "arena, first request" in out and "enable_mem_pattern = False" in out


def test_what_is_not_counted_is_listed(capsys):
    assert main(["memory", str(DATA / "reports/sequence_chunks.onnxtxt")]) == 0
    assert "a sequence" in capsys.readouterr().out


def test_a_budget_fails_if_some_tensors_are_not_counted(capsys, tmp_path):
    path = tmp_path / "model.onnx"
    proto = model("float[n] x", "y = Relu(x) z = com.example.Vendor(y)", "float[] z")
    proto.opset_import.add(domain="com.example", version=1)
    onnx.save(proto, path)
    assert main(["memory", str(path), "--budget", "100MB"]) == 1
    captured = capsys.readouterr()
    assert "at most" in captured.out and "could not be counted" in captured.err
    assert main(["memory", str(path), "--set", "n=4"]) == 0


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--budget", "lots"], "8GiB"),
        (["--budget", "1GB"], "--dim"),
        (["--budget", "1kB", "--dim", "batch"], "nothing fits"),
        (["--budget", "lots", "--dim", "batch"], "the least that would do is"),
        (["--budget", "1MiB", "--dim", "batch"], "the least that would do is"),
        (["--measure"], "--measure needs sizes"),
        (["--dim", "batch"], "--budget"),
        (["--plot", "memory.txt"], ".png"),
        (["--set", "batch=1"], "give a size for height and width"),
        (["--set", "batch=1,height=30,width=8"], "height % 4 == 0"),
    ],
)
def test_errors(capsys, options, words):
    assert main(["memory", UNET, *options]) == 1
    captured = capsys.readouterr()
    assert words in captured.err and not captured.out


def test_a_budget_that_holds_no_item_is_a_failure(run, tmp_path):
    path = saved(model("float[batch,1000] x", "y = Relu(x)"), tmp_path)
    status, _, errors = run("memory", path, "--mode", "graph", "--budget", "1KiB")
    assert status == 1 and "batch = 1, needs 8,000 bytes" in errors
    assert run("memory", path, "--mode", "graph", "--budget", "8000")[0] == 0


def test_a_budget_is_known_under_stated_facts(capsys, tmp_path):
    path, reports = str(saved(model("float[n] x", "y = NonZero(x)", "int64[1,?] y"), tmp_path)), []
    for facts in ([], ["--assume", "n >= 1, nonzero_y <= n"]):
        assert main(["memory", path, "--budget", "100MiB", "--json", *facts]) == 0
        reports.append(json.loads(capsys.readouterr().out))
    plain, stated = (report["fit"]["size"] for report in reports)
    assert stated == pytest.approx(plain, rel=0.01) and not reports[1]["unknown"]
