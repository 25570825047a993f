"""Branches, flags and data-dependent sizes on the command line."""

import json

import onnx
import pytest

from tests.frontends.onnx.models import model

NODES = """y = If(cached) <
    then_branch = a () => (float[] p) { p = Concat<axis=0>(x, old) },
    else_branch = b () => (float[] q) { q, i = TopK(x, fours) }>"""


@pytest.fixture
def path(tmp_path):
    onnx.save(model("bool cached, float[n] x, float[m] old", NODES), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_flags_and_inner_tensors_are_listed(run, path):
    out = run("infer", path, "--all")[1]
    assert "Flags and scalar inputs: cached" in out and "Tensors, if not cached" in out
    assert "4 of 4 dims are exact" in out


@pytest.mark.parametrize("word", ["true", "True", "1"])
def test_set_takes_a_flag(run, path, word):
    report = json.loads(run("infer", path, "--json", "--all", "--set", f"n=2,m=3,cached={word}")[1])
    tensors = {entry["name"]: entry for entry in report["tensors"]}
    assert report["flags_and_scalars"] == ["cached"]
    assert tensors["y"]["size"] == tensors["y/then_branch/p"]["size"] == [5]
    assert tensors["y/then_branch/p"]["condition"] == "cached"
    assert tensors["y/else_branch/q"]["size"] is None
    assert "n >= 4" in run("infer", path, "--set", "n=2,m=3,cached=false")[2]


def test_why_looks_inside(run, path):
    lines = run("why", path, "y/then_branch/p:0")[1].splitlines()
    assert lines[-1] == "  m + n  from If 'y', by its Concat 'p' of n and m"
    assert "'old', an input" in lines[1]
