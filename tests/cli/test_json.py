"""What scripts read: the JSON of each command, and the profiles for `trtexec`."""

import json
from collections import Counter

import onnx
import pytest

from tests.frontends.onnx.models import model, saved

DECODER = "tests/data/models/gpt2-ts.onnx"  # It has 64 positions.


def report(run, command, *flags):
    status, out, _ = run(command, DECODER, *flags, "--json")
    assert status == 0
    return json.loads(out)


def test_why(run):
    steps = report(run, "why", "key_states.4:2")["steps"]
    assert steps[-1]["formula"] == "past + seq" and steps[-1]["operator"] == "Concat"
    assert {steps[index]["formula"] for index in steps[-1]["sources"]} == {"past", "seq"}


def test_sizes(run):
    found = report(run, "sizes", "seq", 1, 9, "--set", "past=61")
    assert found == {"dim": "seq", "sizes": [1, 2, 3]}


def test_solve(run):
    found = report(run, "solve", "key_states.4:2=50", "--set", "seq=1")
    assert found["sizes"]["past"] == 49 and found["shapes"]["key_states.4"][2] == 50


def test_verify(run):
    found = report(run, "verify")
    assert found["verified"] and all(each["agreed"] > 200 for each in found["runs"])


def test_simplify(run, tmp_path):
    found = report(run, "simplify", "--check", "-o", tmp_path / "small.onnx")
    nodes = onnx.load(found["output"]).graph.node
    assert found["after"] == Counter(node.op_type for node in nodes) != found["before"]
    assert len(found["check"]) >= 2


def test_infer_lists_the_range_of_an_index(run):
    [ids] = [r for r in report(run, "infer")["input_ranges"] if r["name"] == "input_ids"]
    assert f"{ids['low']} <= input_ids < {ids['end']}" in run("infer", DECODER)[1]
    assert ids["end"] == -ids["low"] == report(run, "infer")["outputs"][0]["shape"][-1]


def test_a_profile_over_several_dims_is_legal_as_a_whole(run):
    ranges = ["batch", 1, 8, "seq", 1, 40, "past", 0, 40]
    flags = ["--trtexec", "--opt", "batch=2,seq=16", "--assume", "total == past + seq"]
    profile = report(run, "sizes", *ranges, *flags)
    assert [shapes["input_ids"] for shapes in profile.values()] == [[1, 1], [2, 16], [8, 40]]
    assert profile["max"]["attention_mask"] == [8, 64]


@pytest.mark.parametrize("words", [["seq", 1], ["seq", 1, "many"], ["seq", 1, 2, "past", 1, 2]])
def test_ranges_that_cannot_be_read(run, words):
    status, _, error = run("sizes", DECODER, *words)
    assert status == 1 and ("LOW HIGH" in error or "--trtexec" in error)


@pytest.mark.parametrize("name", ["?", "lambda", "num frames", "Dyn.0", "max", "a-b", "2d", "m²"])
def test_json_formulas_are_python(run, tmp_path, name):
    nodes = """c = Concat<axis=0>(x, z) y = If(flag) <
        then_branch = a () => (float[] p) { p = Gather(x, fours) },
        else_branch = b () => (float[] q) { q = Slice(c, ones, end) }>"""
    proto = model("float[n] x, float[dim] z, bool flag", nodes)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    report = json.loads(run("infer", saved(proto, tmp_path), "--json")[1])
    assert report["renamed"] == {report["dims"][0]: name}
    sizes = dict(zip(report["dims"], (3, 4), strict=True))
    assert eval(report["outputs"][0]["shape"][0], {**sizes, "flag": False}) == 6
    (constraint,) = report["constraints"]
    assert [eval(constraint["condition"], {**sizes, "flag": f}) for f in (0, 1)] == [True, False]


def test_trtexec_gets_the_elements_of_a_shape_tensor(run, tmp_path):
    path = saved(model("float[1,8] x, int64[1] k", "y, i = TopK(x, k)"), tmp_path)
    out = run("sizes", path, "k", 1, 8, "--trtexec")[1]
    assert out.split() == ["--minShapes=k:1", "--optShapes=k:5", "--maxShapes=k:8"]
    nodes = "z = ConstantOfShape(size) y = Concat<axis=0>(x, z)"
    path = saved(model("float[n,3] x, int64[2] size", nodes), tmp_path)
    assert "--maxShapes=x:8x3,size:1x3" in run("sizes", path, "n", 1, 8, "--trtexec")[1]


def test_why_renames_a_dim_that_python_cannot_read(run, tmp_path):
    proto = model("float[n] x", "y = Concat<axis=0>(x, x)")
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "?"
    story = json.loads(run("why", saved(proto, tmp_path), "y:0", "--json")[1])
    assert (story["steps"][-1]["formula"], story["renamed"]) == ("2*dim", {"dim": "?"})
