"""Exported models and reported faults, against shapes recorded from onnxruntime."""

from pathlib import Path

import pytest

import symshape as ss
from tests.oracles.recorded_shapes import score

DATA = Path(__file__).parent / "data"
CASES = sorted([*DATA.glob("models/*.onnx"), *DATA.glob("*/*.onnxtxt")])


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_every_shape_and_refusal_is_right(path):
    misses = []
    assert score(path, "symshape", misses)["perfect"], misses[:5]


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("unet2d-ts", {"height % 4 == 0", "width % 4 == 0"}),
        ("wav2vec2-ts", {"samples >= 400"}),
        ("bert-ts", {"seq <= 64"}),
        ("gpt2-ts", {"past + seq <= 64", "total >= past + seq"}),
        ("llama-dynamo", {"total >= past + seq"}),
    ],
)
def test_constraints_are_few_and_readable(model, expected):
    found = {str(c) for c in ss.from_onnx(DATA / "models" / f"{model}.onnx").constraints}
    assert expected <= found and len(found) <= len(expected) + 3
