"""Where the commands write a model and its weights."""

import numpy as np
import onnx
import pytest

from symshape import compat
from tests.frontends.onnx.models import model, saved, session


def with_weights(path, fill):
    proto = model("float[n,40] x", "y = MatMul(x, w)")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.full((40, 40), fill, "f4"), "w"))
    path.parent.mkdir()
    onnx.save(proto, path, save_as_external_data=True, location="w.data")
    return path


@pytest.mark.parametrize("command", ["simplify", "infer"])
def test_a_model_whose_weights_are_absent_takes_no_others(run, tmp_path, command):
    source = with_weights(tmp_path / "a" / "m.onnx", 1)
    with_weights(tmp_path / "b" / "other.onnx", 7)
    (tmp_path / "a" / "w.data").unlink()
    status, _, errors = run(command, source, "-o", tmp_path / "b" / "out.onnx")
    assert status == 1 and "w.data" in errors and not (tmp_path / "b" / "out.onnx").exists()
    assert run(command, source, "-o", tmp_path / "out.onnx")[0] == 0


def test_new_weights_do_not_replace_those_of_another_model(tmp_path):
    first, second = (with_weights(tmp_path / str(fill) / "m.onnx", fill) for fill in (1, 7))

    def write(source, name):
        flags = ["--save_as_external_data", "--output", str(tmp_path / name)]
        return compat.main(["--input", str(source), *flags])

    assert [write(first, "a.onnx"), write(second, "b.onnx")] == [0, 1]
    assert session(tmp_path / "a.onnx").run(None, {"x": np.ones((1, 40), "f4")})[0][0, 0] == 40
    assert write(second, "a.onnx") == 0


@pytest.mark.parametrize(
    ("command", "name"), [("simplify", "m.onnx"), ("infer", "m.onnx"), ("emit", "m.py")]
)
def test_an_output_that_ends_in_a_slash_is_a_folder(run, tmp_path, command, name):
    path = saved(model("float[n] x", "y = Relu(x)"), tmp_path)
    assert run(command, path, "-o", f"{tmp_path}/out/")[0] == 0
    assert (tmp_path / "out" / name).is_file()
    assert run(command, path, "-o", f"{tmp_path}/")[0] == (name == path.name)
