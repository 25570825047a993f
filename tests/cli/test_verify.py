"""`symshape verify`, as typed."""

from pathlib import Path

import onnx
import pytest

import symshape
from symshape.cli import main
from symshape.engine.ir.registry import RULES, Rule
from tests.frontends.onnx.models import model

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


def test_illegal_sizes(verify):
    status, out = verify(DATA / "models" / "unet2d-ts.onnx", "--set", "height=30")
    assert status == 1
    assert "height % 4 == 0" in out
