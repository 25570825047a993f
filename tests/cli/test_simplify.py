"""`symshape simplify`."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from symshape.cli import main
from symshape.rewriting.simplifying import Simplified
from tests.rewriting.models import model, operators

HEADS = """g (float[batch,seq,4] x) => (float[batch,?,2] y) <int64[1] two = {2}> {
    u = Identity(x)  b = Shape<end=1>(u)  s = Shape<start=1, end=2>(u)  n = Mul(s, two)
    target = Concat<axis=0>(b, n, two)  r = Reshape(u, target)  y = Neg(r) }"""


@pytest.fixture
def simplify(tmp_path, capsys):
    def run(proto, *flags):
        onnx.save(model(proto) if isinstance(proto, str) else proto, tmp_path / "in.onnx")
        status = main(["simplify", str(tmp_path / "in.onnx"), *map(str, flags)])
        captured = capsys.readouterr()
        return status, " ".join((captured.out + captured.err).split())

    return run


def test_the_report_says_what_went_what_remains_and_what_would_help(simplify, tmp_path):
    status, said = simplify(HEADS, "-o", tmp_path / "out.onnx")
    after = len(operators(onnx.load(tmp_path / "out.onnx")))
    assert status == 0 and "Identity 1 0" in said and f"7 nodes before, {after} after" in said
    assert "compute sizes from dims that are not set" in said
    assert f"--assume 'batch >= 1' would remove {after - 2} more nodes" in said
    assert "7 nodes before, 2 after" in simplify(HEADS, "--assume", "batch >= 1", "--unchecked")[1]
    assert "7 of its nodes check batch >= 1" in simplify(HEADS, "--assume", "batch >= 1")[1]
    assert "of its nodes check batch >= 1" in simplify(HEADS, "--assume", "batch >= 1")[1]


def test_set_writes_a_static_model(simplify, tmp_path):
    assert simplify(HEADS, "--set", "batch=1,seq=3", "-o", tmp_path / "out.onnx")[0] == 0
    static = onnx.load(tmp_path / "out.onnx")
    assert operators(static) == ["Reshape", "Neg"]
    assert [d.dim_value for d in static.graph.output[0].type.tensor_type.shape.dim] == [1, 6, 2]


def test_check_runs_sizes_0_and_1(simplify):
    status, said = simplify(HEADS, "--check")
    assert status == 0 and "The outputs agree" in said
    assert "batch=0, " in said and "seq=1: same" in said


def test_check_writes_nothing_if_the_outputs_differ(simplify, tmp_path, monkeypatch):
    monkeypatch.setattr(Simplified, "proto", lambda self: model(HEADS.replace("Neg", "Abs")))
    status, said = simplify(HEADS, "--check", "-o", tmp_path / "out.onnx")
    assert status == 1 and "'y' differs" in said and not (tmp_path / "out.onnx").exists()


def test_a_freed_batch_is_checked_item_by_item(simplify):
    static = HEADS.replace("batch", "1").replace("seq", "3")
    status, said = simplify(static, "--free-batch", "n", "--assume", "n <= 2", "--check")
    assert status == 0 and "n=2: same" in said and "n=3" not in said


def test_weights_past_2_gb_are_not_read_and_follow_the_model(simplify, tmp_path):
    proto = model(
        """g (int64[n] ids) => (float[n,1024] y) { u = Identity(table)  y = Gather(u, ids) }"""
    )
    table = proto.graph.initializer.add(name="table", data_type=1, dims=[600_000, 1024])
    table.data_location = table.EXTERNAL
    table.external_data.add(key="location", value="weights.bin")
    with open(tmp_path / "weights.bin", "wb") as weights:  # It takes no room on the disk.
        weights.truncate(600_000 * 1024 * 4)
    assert simplify(proto, "-o", tmp_path / "out.onnx")[0] == 0
    simple = onnx.load(tmp_path / "out.onnx", load_external_data=False)
    assert operators(simple) == ["Gather"] and simple.graph.initializer[0] == table
    assert simplify(proto, "-o", tmp_path / "weights.bin")[0] == 1


def test_external_sizes_are_read_and_the_result_runs_in_another_folder(tmp_path):
    proto = model(HEADS.replace("y = Neg(r)", "y = MatMul(r, w)"))
    proto.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.array([2]), "two"))
    proto.graph.initializer.append(numpy_helper.from_array(np.eye(2, dtype="f4"), "w"))
    onnx.save(proto, tmp_path / "in.onnx", save_as_external_data=True, size_threshold=0)
    (out := tmp_path / "other" / "out.onnx").parent.mkdir()
    assert main(["simplify", str(tmp_path / "in.onnx"), "--set", "seq=1", "-o", str(out)]) == 0
    assert operators(onnx.load(out)) == ["Reshape", "MatMul"]
    (y,) = onnxruntime.InferenceSession(out).run(None, {"x": np.ones((3, 1, 4), "f4")})
    assert y.shape == (3, 2, 2) and y.all()


def test_check_finds_weights_in_a_download_cache(run, cached_model):
    status, out, _ = run("simplify", cached_model, "--set", "n=2", "--check")
    assert status == 0 and "The outputs agree in 1 run." in out


def test_an_input_that_a_freed_batch_shares_is_named(simplify):
    text = "g (float[1,4] x, float[4] bias) => (float[1,4] y) { y = Add(x, bias) }"
    assert "all items share them: bias" in simplify(text, "--free-batch", "batch")[1]
    assert "share" not in simplify(text)[1]
