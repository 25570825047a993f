from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape as ss

MODELS = Path(__file__).parents[1] / "data" / "models"


def model(text):
    return onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21, "mine" : 1]> g {text}'
    )


def test_only_the_operations_that_change_a_dim_are_told():
    engine = ss.from_onnx(MODELS / "wav2vec2-ts.onnx")
    links = engine.why(engine.outputs[0].shape[1]).links
    assert links[0].formula == "samples" and links[0].operation is None
    assert [link.operation.name for link in links[1:]] == ["Conv"] * 7
    assert links[-1].formula == str(engine.outputs[0].shape[1])


def test_repeated_layers_are_told_once():
    engine = ss.from_onnx(MODELS / "llama-8l-ts.onnx")
    links = engine.why(f"{engine.outputs[-1].name}:2").links
    assert [link.formula for link in links] == ["past", "seq", "past + seq"]


def test_a_lost_dim_names_its_node_and_the_remedy():
    engine = ss.from_onnx(model("(float[n] x) => (float[] z) { y = mine.Gate(x)  z = Relu(y) }"))
    story = str(engine.why("z"))
    assert "Gate" in story and "register a rule" in story and "Relu" not in story


def test_a_data_dependent_dim_says_so():
    x = ss.SymbolEngine().tensor("x", "n")
    engine = ss.SymbolEngine()
    y = engine.tensor("y", "n")
    assert "the data decides" in str(engine.why(np.nonzero(y)[0].shape[0]))
    with pytest.raises(ss.ShapeError, match="another engine"):
        engine.why(x)


def test_mistyped_names_and_axes():
    engine = ss.from_onnx(model("(float[n] x) => (float[] logits) { logits = Relu(x) }"))
    with pytest.raises(ss.ShapeError, match="did you mean 'logits'"):
        engine.why("logit:0")
    with pytest.raises(ss.ShapeError, match="no axis 1"):
        engine.why("logits:1")


def test_names_stay_text_in_the_picture():
    engine = ss.SymbolEngine()
    x = engine.tensor('a"]; b -> c [label="\\', "n")
    lines = engine.why(np.concatenate([x, x])).to_dot().splitlines()
    assert '  n0 [label="a\\"]; b -> c [label=\\"\\\\\\nn", style=rounded];' in lines
    assert "  n0 -> n1;" in lines


def test_arithmetic_on_symbols_has_a_story_and_changes_nothing():
    engine = ss.SymbolEngine()
    half = engine.tensor("x", "n")[::2].shape[0]
    before = ss.fingerprint(engine)
    assert [link.formula for link in engine.why(half + 1).links][:2] == ["n", "(n + 1)//2"]
    assert engine.why(half + 1).title == str(half + 1)
    assert [link.formula for link in engine.why(engine.dims["n"]).links] == ["n"]
    assert ss.fingerprint(engine) == before


def test_long_parts_get_a_name_in_print_only():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "a_rather_long_name_for_the_height, a_rather_long_name_for_the_width")
    flat = x[::2, ::3].reshape(-1)
    story = engine.why(flat[5:][::7])
    assert "\nwhere\n  size" in str(story) and max(map(len, str(story).splitlines())) <= 160
    assert str(flat.shape[0]) in [link.formula for link in story.links]
    assert "Where" in engine._repr_html_()
