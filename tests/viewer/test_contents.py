"""What `view` puts into a page. These tests need no browser."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape as ss
from tests.frontends.onnx.models import model

MODELS = Path(__file__).parents[1] / "data" / "models"


def data_of(page):
    return json.loads(re.search('type="application/json">(.*?)</script>', page.html)[1])


def starts(page):
    return {control["name"]: control["start"] for control in data_of(page)["controls"]}


def groups(items):
    for item in items:
        if isinstance(item, dict):
            yield item
            yield from groups(item["items"])


def tensors(items):
    return [item for group in groups(items) for item in group["items"] if isinstance(item, int)]


def test_scopes_come_from_the_names_and_hold_each_tensor_once():
    engine = ss.from_onnx(MODELS / "gpt2-ts.onnx")
    data = data_of(ss.view(engine))
    layers = next(group for group in groups(data["outline"]) if group["name"] == "h")
    assert layers["repeats"] == "0 to 1"
    assert [layer["name"] for layer in layers["items"]] == ["h.0", "h.1"]
    sections = [section for section in data["outline"] if section["name"] != "Outputs"]
    assert sorted(data["tensors"]["names"][i] for i in tensors(sections)) == sorted(engine.tensors)


def test_layers_without_names_are_folded_and_the_page_stays_small():
    page = ss.view(ss.from_onnx(MODELS / "llama-80l-ts.onnx"))
    computed = next(s for s in data_of(page)["outline"] if s["name"] == "Computed")
    assert len(computed["items"]) < 20 and "1 to 79" in [g["repeats"] for g in groups([computed])]
    assert len(page.html.encode()) < 3_000_000


def test_the_page_holds_no_weights():
    proto = model("float[n,2] x, int64[2] k", "a = Mul(x, w)  y = Add(a, w)  j = Identity(codes)")
    for name, array in {"w": np.float32([1234.5, 6789.25]), "codes": np.array([424242])}.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    assert not re.search("1234|6789|424242", ss.view(ss.from_onnx(proto)).html)


def test_the_sliders_start_at_given_or_current_or_legal_sizes():
    engine = ss.SymbolEngine()
    engine.tensor("x", "batch, n, m")
    engine.assume("n % 5 == 0", "m == n + 1")
    assert starts(ss.view(engine)) == {"batch": "1", "n": "65", "m": "66"}
    assert starts(ss.view(engine, {"m": 11})) == {"batch": "1", "n": "10", "m": "11"}
    assert starts(ss.view(engine, {"n": 7}))["n"] == "7"
    engine.update(batch=4, n=20)
    assert starts(ss.view(engine)) == {"batch": "4", "n": "20", "m": "21"}


def test_an_empty_engine_has_a_page():
    assert data_of(ss.view(ss.SymbolEngine()))["outline"] == []


def test_bad_arguments_are_named():
    engine = ss.SymbolEngine()
    engine.tensor("x", "seq")
    with pytest.raises(TypeError, match=r"takes a SymbolEngine.*not str"):
        ss.view("model.onnx")
    with pytest.raises(ss.ShapeError, match="did you mean 'seq'"):
        ss.view(engine, {"seqs": 3})
    with pytest.raises(ss.ShapeError, match="'x' is no dim"):
        ss.view(engine, {"x": (3,)})


def test_a_fact_is_no_node_of_the_model():
    engine = ss.from_onnx(model("float[n] x", "y = Neg(x)"), assume="n % 4 == 0")
    engine.assume(engine.dims["n"] <= 100)
    html = ss.view(engine).html
    assert "stated as a fact" in html and not re.search(r"assume_\d|formula#|le#", html)
