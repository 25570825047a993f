"""`symshape regions`."""

import json

import onnx
import pytest

from symshape.cli import main
from tests.oracles.dependence import causal, decoder, parse, vocoder


@pytest.fixture
def regions(tmp_path, capsys):
    def run(model, *flags):
        onnx.save(model, tmp_path / "model.onnx")
        assert main(["regions", str(tmp_path / "model.onnx"), *flags]) == 0
        return capsys.readouterr().out

    return run


def test_a_window_shows_its_stride_and_its_context(regions):
    assert "stride 2 (2 in, 1 out), context 6 left and 0 right, causal" in regions(causal())
    batch, frames = json.loads(regions(vocoder(), "--json"))["regions"]
    assert batch["kind"] == "item by item"
    assert [frames[key] for key in ("stride", "positions", "left", "right")] == [1, 4, 5, 5]


def test_a_context_that_depends_on_another_dim_is_not_given_as_a_number(regions):
    model = parse("g (float[m] past, float[n] x) => (float[k] y) { y = Concat<axis=0>(past, x) }")
    assert "context ? left and 0 right; ? depends on other dims" in regions(model)
    _, along_n = json.loads(regions(model, "--json"))["regions"]
    assert [along_n[key] for key in ("stride", "left", "right")] == [1, None, 0]


def test_a_mixed_dim_names_the_node_and_the_places_to_cut(regions):
    assert "narrowest cut, before 3 local nodes: hidden" in regions(decoder())
    _, seq = json.loads(regions(decoder(), "--json"))["regions"]
    assert seq["kind"] == "everything" and seq["obstacles"][0]["node"] == "scores"
    assert [set(cut["tensors"]) for cut in seq["cuts"]] == [{"c0", "x"}, {"hidden"}]


def test_the_pieces_of_a_request_are_listed(regions):
    flags = "--pieces", "frames=16", "--set", "batch=1,frames=40"
    assert "x[0:1, 0:4, 11:37]" in regions(vocoder(), *flags)
    pieces = json.loads(regions(vocoder(), *flags, "--json"))["pieces"]
    assert [piece["places"]["y"][2] for piece in pieces] == [[0, 64], [64, 128], [128, 160]]
