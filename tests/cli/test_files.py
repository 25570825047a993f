"""No command destroys a model, and no damaged file gives a traceback."""

import random
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape as ss
from tests.frontends.onnx.models import model
from tests.oracles.damage import damaged

REPORTS = sorted((Path(__file__).parents[1] / "data" / "reports").glob("*.onnxtxt"))
WRITERS = [("infer", "-o"), ("emit", "-o"), ("memory", "--plot")]


@pytest.fixture
def stored(tmp_path):
    """A model, and the file of its weights, whose name suits every command."""
    proto = model("float[n,64] x", "y = MatMul(x, w)")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((64, 64), "f4"), "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="weights.png")
    return tmp_path / "m.onnx", tmp_path / "weights.png"


@pytest.mark.parametrize(("command", "flag"), WRITERS)
def test_the_weights_are_not_overwritten(run, stored, tmp_path, command, flag):
    path, weights = stored
    before = weights.read_bytes()
    (link := tmp_path / "link.png").symlink_to(weights)
    (tmp_path / "elsewhere").mkdir()
    (alias := tmp_path / "elsewhere" / "m.onnx").symlink_to(path)
    for source, output in [(path, weights), (path, link), (alias, weights)]:
        status, _, err = run(command, source, flag, output)
        assert status == 1 and "holds the model's weights" in err
    assert weights.read_bytes() == before
    weights.unlink()
    assert run(command, path, flag, weights)[0] == 1 and not weights.exists()


@pytest.mark.parametrize(("command", "flag"), WRITERS)
def test_a_link_that_loops(run, stored, tmp_path, command, flag):
    (loop := tmp_path / "loop.png").symlink_to(loop.name)
    assert "symbolic links" in run(command, stored[0], flag, loop)[2]
    assert "symbolic links" in run(command, loop)[2]


def test_text_output_of_a_short_initializer(run, tmp_path):
    proto = model("float[n] x", "y = Relu(x)")
    proto.graph.initializer.add(name="w", data_type=1, dims=[999], raw_data=bytes(4))
    onnx.save(proto, path := tmp_path / "m.onnx")
    status, _, err = run("infer", path, "-o", tmp_path / "out.onnxtxt")
    is_refused = "cannot write" in err and list(tmp_path.iterdir()) == [path]
    assert (status, is_refused) in [
        (1, True),
        (0, False),
    ]  # Older printers do not look at the data.


def test_a_name_that_is_not_utf8(tmp_path):
    data = model("float[n] x", "y = Relu(x)").SerializeToString().replace(b"Relu", b"R\xfflu")
    (path := tmp_path / "m.onnx").write_bytes(data)
    with pytest.raises(ss.ShapeError, match="is not UTF-8"):
        ss.from_onnx(path)


def test_a_negative_opset():
    proto = model("float[n] x", "y = Relu(x)")
    proto.opset_import[0].version = -(2**63)
    with pytest.raises(ss.ShapeError, match="damaged"):
        ss.from_onnx(proto)


def test_damaged_files(run, tmp_path):
    draw, path, statuses = random.Random(0), tmp_path / "m.onnx", []
    commands = [["infer", "--all"], ["infer", "--json", "-o", tmp_path / "o.onnx"], ["memory"]]
    for report in REPORTS * 6:
        path.write_bytes(damaged(onnx.load(report, load_external_data=False), draw))
        command, *flags = draw.choice(commands)
        status, _, err = run(command, path, *flags)
        assert "internal error" not in err, report.name
        statuses.append(status)
    assert min(statuses.count(0), statuses.count(1)) > len(statuses) / 5


def test_the_weights_of_a_neighbour_are_not_overwritten_or_supplied(run, stored, tmp_path):
    path, weights = stored
    shutil.copytree(tmp_path, other := tmp_path / "other", ignore=lambda *_: ["other"])
    status, _, err = run("infer", path, "-o", theirs := other / weights.name)
    assert status == 1 and "another model's weights" in err
    assert theirs.read_bytes() == weights.read_bytes()
    theirs.unlink()
    assert run("infer", path, "-o", other / "new.onnx")[0] == 0
    assert not theirs.exists() and onnx.load(other / "new.onnx").graph.initializer[0].raw_data
