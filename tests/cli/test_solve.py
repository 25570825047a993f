"""`symshape solve`, and sizes that the data decides on the command line."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape as ss
from tests.frontends.onnx.models import model, session

GPT2 = Path(__file__).parents[1] / "data" / "models" / "gpt2-ts.onnx"
SHRINKS = """a = MaxPool<kernel_shape=[3,3]>(x) b = MaxPool<kernel_shape=[2,2], strides=[2,2]>(a)
    y = MaxPool<kernel_shape=[5,5]>(b)"""


@pytest.fixture
def path(tmp_path):
    onnx.save(model("float[n,1,h,w] x", SHRINKS), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("goals", [["y:2=38", "y:-1 == 20"], ["y=_,1,38,20"], ["y=1x1x38x20"]])
def test_the_least_input_that_gives_an_output(run, path, goals):
    status, out, _ = run("solve", path, *goals)
    assert status == 0 and out.startswith("n=1, h=86, w=50\n") and "[1, 1, 86, 50]" in out
    for h, fits in [(86, True), (85, False)]:
        (y,) = session(onnx.load(path)).run(["y"], {"x": np.zeros((1, 1, h, 50), "f4")})
        assert (y.shape == (1, 1, 38, 20)) == fits


def test_other_dims_are_held(run):
    assert "past=17" in run("solve", GPT2, "key_states.4:2=20", "--set", "seq=3")[1]


@pytest.mark.parametrize(
    ("goal", "words"),
    [("y:1=2", "no legal sizes"), ("y:7=2", "rank 4"), ("z:0=1", "no tensor"), ("y", "a goal is")],
)
def test_refusals(run, path, goal, words):
    status, out, err = run("solve", path, goal)
    assert (status, out) == (1, "") and words in err


@pytest.fixture
def picker(tmp_path):
    nodes = "kept = Compress<axis=0>(x, mask) y = Einsum<equation='i,j->ij'>(kept, kept)"
    onnx.save(model("float[n] x, bool[n] mask", nodes.replace("'", '"')), tmp_path / "m.onnx")
    name = next(iter(ss.from_onnx(tmp_path / "m.onnx").outputs[0].shape))
    return tmp_path / "m.onnx", "--rename", f"{name}=hits"


def test_a_size_that_the_data_decides_works_like_a_dim(run, picker):
    assert "[hits, hits]" in run("infer", *picker)[1]
    assert run("sizes", *picker, "hits", 0, 99, "--set", "n=9")[1] == "0 to 9\n"
    assert run("sizes", *picker, "hits", 0, 99, "--assume", "hits <= 5")[1] == "0 to 5\n"
    bounded = run("memory", *picker, "--assume", "hits <= 10", "--set", "n=1000")[1]
    assert "(5,040 bytes)" in bounded
    options = ["--mode", "graph", "--dim", "hits", "--set", "n=1000", "--budget", "40400"]
    fit = run("memory", *picker, *options)[1]
    assert "Largest hits within 40400 (40,400 bytes): 100\n" in fit


def test_only_a_size_can_be_renamed(run):
    decoder = Path(__file__).parents[2] / "examples" / "decoder.onnx"
    status, _, errors = run("infer", decoder, "--rename", "seq > 1=long")
    assert status == 1 and "the name of a size" in errors
