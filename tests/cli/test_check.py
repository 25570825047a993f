"""`symshape check` proves or refutes that a model accepts a range of sizes."""

import json

import onnx
import pytest

from tests.rewriting.models import model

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


def test_a_proof_names_the_defaults_that_it_rests_on(run, tmp_path):
    text = "g (float[n] x{}) => (float[?] y) {} {{ y = Tile(x, k) }}"
    onnx.save(model(text.format(", int64[1] k = {2}", "")), old := tmp_path / "old.onnx")
    onnx.save(model(text.format("", "<int64[1] k = {2}>")), new := tmp_path / "new.onnx")
    assert "provided that k_is_default" in run("check", old, "--accepts", "n <= 8")[1]
    assert "provided that no request gives 'k'" in run("check", new, "--against", old)[1]
