"""What scripts and CI jobs rely on: `check`, and the JSON of each command."""

import json
from collections import Counter

import onnx
import pytest

DECODER = "tests/data/models/gpt2-ts.onnx"  # It has 64 positions.
RANGE = "1 <= batch <= 64, seq >= 1, total == past + seq"


def test_check_proves_a_legal_range(run):
    status, out, _ = run("check", DECODER, "--accepts", RANGE, "--accepts", "total <= 64")
    assert status == 0 and out.startswith("Proved")


def test_check_shows_the_size_that_is_refused(run):
    status, out, _ = run("check", DECODER, "--accepts", f"{RANGE}, past == 60", "--json")
    [claim] = json.loads(out)["claims"]
    assert status == 1 and claim["status"] == "refuted"
    assert claim["sizes"] == {"batch": 1, "seq": 5, "past": 60, "total": 65}


def test_check_against_an_older_model(run, tmp_path):
    static = tmp_path / "static.onnx"
    assert run("simplify", DECODER, "--set", "batch=1", "-o", static)[0] == 0
    assert run("check", DECODER, "--against", static, "--assume", "seq >= 1")[0] == 0
    status, out, _ = run("check", static, "--against", DECODER)
    assert status == 1 and "batch=2" in out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--accepts", "sequence <= 4"], "sequence"),
        (["--accepts", "seq + 1"], "condition"),
        (["--against", "missing.onnx"], "missing.onnx"),
        (["--assume", "seq <= 4"], "--accepts"),
    ],
)
def test_check_names_what_is_wrong_with_its_flags(run, flags, cause):
    status, _, error = run("check", DECODER, *flags)
    assert status == 1 and cause in error and "internal" not in error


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
