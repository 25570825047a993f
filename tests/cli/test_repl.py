import io
from pathlib import Path

import pytest

from symshape.cli import main

MODEL = str(Path(__file__).parents[2] / "examples" / "decoder.onnx")


@pytest.fixture
def console(monkeypatch, capsys):
    def run(lines, *arguments):
        monkeypatch.setattr("sys.stdin", io.StringIO(lines))
        return main(["repl", *arguments]), *capsys.readouterr()

    return run


def test_the_model_is_at_hand(console):
    lines = "seq.update(99)\nengine.update(batch=2, seq=3)\nprint(input_ids.shape.value)\n"
    status, out, err = console(lines, MODEL, "--assume", "seq <= 8")
    assert status == 0 and "(2, 3)" in out
    assert "ShapeError: seq = 99" in err and "Traceback" not in err


def test_tab_completes_the_names(console):
    readline = pytest.importorskip("readline")
    console("", MODEL)
    assert readline.get_completer()("engine.constr", 0) == "engine.constraints"


def test_without_a_model(console):
    _, out, _ = console("print(ss.tensor('repl_input', 'repl_n 3').shape)\n")
    assert "[repl_n, 3]" in out
    assert console("", "--assume", "n > 1")[0] == 1
