"""`symshape infer`, `why` and `sizes`, as typed."""

import io
import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from onnx import helper

from symshape.cli import main

GPT2 = str(Path(__file__).parents[1] / "data" / "models" / "gpt2-ts.onnx")


def test_the_tables(run):
    status, out, _ = run("infer", GPT2)
    assert status == 0
    assert all(part in out for part in ("[batch, seq, 64]", "past + seq <= 64", "dims are exact."))


@pytest.mark.parametrize(
    "sizes",
    [
        ["--set", "batch=2,seq=3"],
        ["--set", "batch=2 seq=3"],
        ["--set", " batch = 2, seq = 3, "],
        ["--set", "batch=2", "--set=seq=3"],
        ["--set", "'batch'=2; \"seq\"=3"],
        ["--set", "batch=2", "--assume", "seq >= min(3, max(3, 4)), seq < 4,"],
        ["--set", "past=0", "--input", "input_ids=2x3"],
        ["--set", "past=0", "--input", "input_ids:2x3"],
        ["--set", "batch=2", "--input", "input_i?s=2x3", "--input", "*past*=batch,2,0,12"],
    ],
)
def test_sizes_as_people_type_them(run, sizes):
    assert json.loads(run("infer", GPT2, "--json", *sizes)[1])["outputs"][0]["size"] == [2, 3, 64]


def test_facts_and_matching(run):
    report = json.loads(run("infer", GPT2, "--json", "--assume", "past == 0", "--match", "wpe")[1])
    assert report["outputs"][1]["shape"] == ["batch", 2, "seq", 12]
    assert report["tensors"] and all("wpe" in tensor["name"] for tensor in report["tensors"])


def test_the_annotated_model_is_written(run, tmp_path):
    assert run("infer", GPT2, "-o", tmp_path / "out.onnx")[0] == 0
    written = onnx.load(tmp_path / "out.onnx", load_external_data=False)
    assert written.graph.output[1].type.tensor_type.shape.dim[2].dim_param == "past + seq"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["infer", "absent.onnx"], "symshape: absent.onnx: No such file"),
        (["infer", __file__], "test_infer.py: this is not a complete binary ONNX model"),
        (["infer", Path(GPT2).parent], "is a folder; name a model file: bert-dynamo.onnx"),
        (["emit", GPT2, "--layout", "big"], "--layout takes"),
        (["sizes", GPT2, "seq", 1, 9, "--set", "seq=3"], "the dim to vary"),
        (["infer", GPT2, "--set", "seq=seven"], "DIM=SIZE"),
        (["infer", GPT2, "--set", "seq=1,000"], "DIM=SIZE"),
        (["infer", GPT2, "--set", "seq=1,seq=2"], "both 1 and 2"),
        (["infer", GPT2, "--set", "seq=70,past=0"], "past + seq <= 64"),
        (["infer", GPT2, "--assume", "sq < 5"], "did you mean 'seq'"),
        (["infer", GPT2, "--assume", "seq"], "condition"),
        (["infer", GPT2, "--assume", "seq =< 5"], "seq =< 5"),
        (["infer", GPT2, "--input", "cache*=1,2"], "no input matches 'cache*'"),
        (["infer", GPT2, "--match", "nothing like it"], "no tensor matches"),
        (["infer", GPT2, "-o", "absent/out.onnx"], "absent"),
        (["why", GPT2, "input_idz:0"], "did you mean 'input_ids'"),
        (["sizes", GPT2, "seq", 70, 80], "no size of seq"),
    ],
)
def test_errors_are_a_few_lines(run, arguments, words):
    status, out, err = run(*arguments)
    assert (status, out) == (1, "") and words in err and len(err.splitlines()) <= 4


def test_why_and_sizes(run):
    assert "Concat" in run("why", GPT2, "key_states.4:2")[1]
    assert run("why", GPT2, "key_states.4", "--dot")[1].startswith("digraph")
    assert run("sizes", GPT2, "seq", 0, 99, "--set", "past=61")[1] == "1 2 3\n"


def test_names_stay_text(run, tmp_path):
    name = "[bold]x\x1b[2J"
    x, y = (helper.make_tensor_value_info(n, 1, ["[/red]"]) for n in (name, "y"))
    graph = helper.make_graph([helper.make_node("Relu", [name], ["y"])], "g", [x], [y])
    onnx.save(helper.make_model(graph), tmp_path / "odd.onnx")
    out = run("infer", tmp_path / "odd.onnx")[1]
    assert "[bold]x\\x1b[2J" in out and "[/red]" in out and "\x1b" not in out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_odd_names_in_any_encoding_and_locale(monkeypatch, tmp_path, encoding):
    path = tmp_path / "my model.ONNXTXT"
    text = '<opset_import: ["": 21]>\r\ng (float["高さ", "a,b"] x) => (float[] y) {y = Neg(x)}\r\n'
    path.write_text(text, encoding)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), "ascii"))
    assert main(["infer", str(path), "--set", "a,b=3,高さ=2", "--assume", "a,b < 9"]) == 0
    assert main(["why", str(path), "y", "--dot"]) == 0
    assert all(part in written.getvalue().decode() for part in ("\\u9ad8", "[2, 3]", "高さ"))


def test_a_pipe_gets_long_lines_whole(run):
    assert run("sizes", GPT2, "batch", 1, 5000, "--list")[1].count("\n") == 1


def test_the_help(capsys):
    for arguments, words in (([], "--version"), (["memory", "-h"], "Show memory and FLOPs")):
        with pytest.raises(SystemExit):
            main(arguments)
        assert words in capsys.readouterr().out


def test_writing_to_a_pipe():
    command = [sys.executable, "-m", "symshape", "emit", GPT2, "-o", "/dev/stdout"]
    assert b"def from_dims" in subprocess.run(command, capture_output=True, check=True).stdout


def test_a_narrow_terminal(run, monkeypatch):
    for name, value in {"COLUMNS": "40", "TTY_COMPATIBLE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    from rich.text import Text

    assert max(len(Text.from_ansi(line)) for line in run("infer", GPT2)[1].splitlines()) <= 40


def test_a_pipe_that_closes_early():
    command = [sys.executable, "-m", "symshape", "infer", GPT2, "--all", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert child.stderr.read() == b""


def test_a_closed_pipe_does_not_turn_a_refutation_into_success():
    command = [sys.executable, "-m", "symshape", "check", GPT2, "--accepts", "batch >= 1"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        child.stdout.close()
        assert child.stderr.read() == b"" and child.wait() == 1


def test_it_says_that_an_input_is_taken_to_keep_its_default(run, tmp_path):
    text = "g (float[n,6] x, int64[2] target = {-1, 2}) => (float[?,?] y) {y = Reshape(x, target)}"
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    onnx.save(proto, path := tmp_path / "m.onnx")
    assert "unless --input names them: target" in run("infer", path)[1]
    assert "default" not in run("infer", path, "--input", "target=2")[1]


def test_it_shows_the_facts_that_a_simplified_model_needs(run, tmp_path):
    text = "g (float[n] x) => (float[n] y) {y = Relu(x)}"
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    onnx.save(proto, path := tmp_path / "m.onnx")
    assert "simplified" not in run("infer", path)[1]
    run("simplify", path, "--assume", "n <= 4", "-o", path)
    assert "right only where: n <= 4" in run("infer", path)[1]


@pytest.mark.parametrize(
    ("typed", "shape"),
    [
        ("Bx3", ["B", 3]),
        ("-1x3x8", ["x_dim0", 3, 8]),
        ("Nx3xHxW", ["N", 3, "H", "W"]),
        ("boxesx4x2", ["boxes", 4, 2]),
        ("max2", ["max2"]),
    ],
)
def test_a_shape_may_be_typed_as_a_product(run, tmp_path, typed, shape):
    text = "g (float[] x) => (float[] y) {y = Relu(x)}"
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    onnx.save(proto, path := tmp_path / "m.onnx")
    listed = json.loads(run("infer", path, "--json", "--input", f"x={typed}")[1])
    assert listed["outputs"][0]["shape"] == shape
