"""Most of a command's time goes to imports, so `infer` loads only what the model needs."""

import subprocess
import sys
from pathlib import Path

import onnx
import pytest

MODELS = Path(__file__).parents[1] / "data" / "models"
HEAVY = {
    "onnx", "ml_dtypes", "onnxruntime", "rich", "sympy", "torch", "jax", "z3",
    "symshape.ops.aten", "symshape.ops.jax", "symshape.ops.numpy", "symshape.ops.onnx.regions",
    "symshape.rewriting", "symshape.storage", "symshape.frontends.tracing",
}  # fmt: skip
SCRIPT = "import sys; from symshape.cli import main; main(); print(*sys.modules, file=sys.stderr)"


def infer(*arguments):
    """What the command prints, and the heavy modules that it has imported."""
    command = [sys.executable, "-c", SCRIPT, "infer", *map(str, arguments)]
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    return done.stdout + done.stderr, HEAVY.intersection(done.stderr.split())


def saved(folder, graph):
    path = folder / "model.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> g {graph}'), path)
    return path


@pytest.fixture(autouse=True)
def plain_output(monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.delenv("TTY_COMPATIBLE", raising=False)


@pytest.mark.parametrize("name", ["bert-ts", "unet2d-dynamo"])
def test_annotating_a_common_model_imports_nothing_heavy(name, tmp_path):
    printed, heavy = infer(MODELS / f"{name}.onnx", "-o", tmp_path / "out.onnx")
    assert "Wrote" in printed and not heavy


def test_bfloat16_is_loaded_on_demand(tmp_path):
    model = saved(tmp_path, "(float[n] x) => (bfloat16[] y) { y = Cast<to = 16>(x) }")
    assert "y      bfloat16   [n]" in infer(model, "-o", tmp_path / "out.onnx")[0]


def test_schemas_are_loaded_on_demand(tmp_path):
    model = saved(tmp_path, "(float[n] x) => (float[] y) { y = Concat<axes = 0>(x, x) }")
    assert "Concat has no attribute 'axes'" in infer(model)[0]
