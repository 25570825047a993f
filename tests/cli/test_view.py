import re
import tempfile
import webbrowser

import onnx
import pytest

from tests.frontends.onnx.models import model


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """The URLs that a browser was asked for."""
    urls = []
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", lambda url: urls.append(url) or True)
    return urls


@pytest.fixture
def path(tmp_path):
    proto = model("float[n,3] x", "a = Relu(x)  y = Exp(a)")
    proto.graph.node[0].name = "node_relu"
    scopes = "['', 'encoder', 'encoder.act', 'relu']"
    proto.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    onnx.save(proto, tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_it_opens_a_page(run, path, opened):
    status, out, _ = run("view", path)
    (page,) = path.parent.glob("symshape-*/*.html")
    assert (status, opened) == (0, [page.as_uri()]) and str(page) in out


def test_without_a_browser_it_says_where_the_page_is(run, path, opened, monkeypatch):
    monkeypatch.setattr(webbrowser, "open", lambda url: False)
    status, out, _ = run("view", path)
    (page,) = path.parent.glob("symshape-*/*.html")
    assert status == 0 and str(page) in out


def test_an_output_is_only_written_and_stands_alone(run, path, opened):
    assert run("view", path, "-o", f"{path.parent}/out/")[0] == 0 and opened == []
    page = (path.parent / "out" / "m.html").read_text("utf-8")
    assert not re.search(r"\b(src|href)=|https?:|^import ", page, re.MULTILINE)
    assert '"name":"encoder.act"' in page


def test_a_refusal_writes_nothing(run, cached_model):
    folder = cached_model.parent
    before = {file: file.read_bytes() for file in folder.iterdir()}
    for words, message in [
        (["-o", cached_model], "is the model itself"),
        (["-o", folder / "model.data"], "model.data"),
        (["-o", folder / "missing" / "m.html"], "there is no folder"),
        (["-o", folder / "m.html", "--set", "k=1"], "'k'"),
    ]:
        status, _, err = run("view", cached_model, *words)
        assert status == 1 and message in err
    assert {file: file.read_bytes() for file in folder.iterdir()} == before
