import numpy as np
import onnx
import pytest

from symshape.cli import main
from tests.frontends.onnx.models import model


@pytest.fixture
def run(capsys):
    """Runs a command, and gives its status, its output and its errors."""

    def command(*arguments):
        status = main([*map(str, arguments)])
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def cached_model(tmp_path):
    """A model as a download cache keeps it: its files are links to blobs of other names."""
    proto = model("float[n,3] x", "y = MatMul(x, weight)", "float[n,2] y")
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones((3, 2), "f4"), "weight"))
    for folder in ("snapshot", "blobs"):
        (tmp_path / folder).mkdir()
    path = tmp_path / "snapshot" / "model.onnx"
    onnx.save(proto, path, save_as_external_data=True, location="model.data", size_threshold=0)
    for index, file in enumerate(sorted(path.parent.iterdir())):
        file.rename(tmp_path / "blobs" / str(index))
        file.symlink_to(f"../blobs/{index}")
    return path
