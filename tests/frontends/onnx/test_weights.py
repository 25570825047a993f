"""Large tensors stay on disk, and come back byte for byte."""

import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import symshape as ss
from symshape.frontends.onnx import storage
from symshape.frontends.onnx.annotating import write_annotated

SIDE = 600


@pytest.fixture(scope="module")
def heavy():
    """Has large tensors in each encoding, and in each kind of place."""
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": 18, "local": 1]>
        g (float[n,{SIDE}] x, bool flag) => (float[n,{SIDE}] y) {{
            a = MatMul(x, raw)  b = MatMul(a, listed)  c = local.Project(b)
            y = If(flag) <then_branch = t () => (float[n,{SIDE}] u) {{ u = MatMul(c, inner) }},
                          else_branch = e () => (float[n,{SIDE}] v) {{ v = Neg(c) }}> }}
        <domain: "local", opset_import: ["": 18]>
        Project (p) => (q) {{ w = Constant<value = float {{0}}>()  q = MatMul(p, w) }}""")
    random = np.random.default_rng(0)

    def weight(name):
        return numpy_helper.from_array(random.random((SIDE, SIDE), "f4"), name)

    model.graph.initializer.extend(
        [
            weight("raw"),
            helper.make_tensor("listed", 1, [SIDE, SIDE], random.random(SIDE**2)),
            helper.make_tensor("varints", 7, [20_000], range(20_000)),
            helper.make_tensor("words", 8, [3000], [b"word"] * 3000),
        ]
    )
    model.graph.initializer[0].doc_string = "a field after the data"
    model.graph.node[-1].attribute[0].g.initializer.append(weight("inner"))
    model.functions[0].node[0].attribute[0].t.CopyFrom(weight(""))
    return model


@pytest.fixture
def path(heavy, tmp_path):
    onnx.save(heavy, tmp_path / "model.onnx")
    return tmp_path / "model.onnx"


def test_an_outline_is_small_and_loses_nothing(heavy, path):
    source = storage.load(path)
    assert source.model.ByteSize() < 25_000
    for outline, whole in zip(source.model.graph.initializer, heavy.graph.initializer, strict=True):
        np.testing.assert_array_equal(source.weights.array(outline), numpy_helper.to_array(whole))
    assert b"".join(source.weights.serialised(source.model)) == path.read_bytes()
    assert source.weights.fill(source.model) == heavy


def test_inferring_and_annotating_read_no_weight_whole(heavy, path):
    wanted = ss.annotate_onnx(heavy)
    tracemalloc.start()
    write_annotated(path, ss.from_onnx(path), path.with_name("out.onnx"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 2
    assert onnx.load(path.with_name("out.onnx")) == wanted == ss.annotate_onnx(path)


def test_many_small_weights_stay_on_disk_too(tmp_path):
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 18]>
        g (float[n,2000] x) => (float[n,2000] y) { y = Add(x, w999) }""")
    rows = np.random.default_rng(0).random((1000, 2000), "f4")
    model.graph.initializer.extend(numpy_helper.from_array(r, f"w{i}") for i, r in enumerate(rows))
    onnx.save(model, path := tmp_path / "model.onnx")
    source = storage.load(path)
    assert source.model.ByteSize() < path.stat().st_size / 5
    assert b"".join(source.weights.serialised(source.model)) == path.read_bytes()


def test_a_model_can_be_annotated_in_place(heavy, path):
    write_annotated(path, ss.from_onnx(path), path)
    assert onnx.load(path) == ss.annotate_onnx(heavy)


@pytest.mark.parametrize("missing", [1, 100, 1_000_000])
def test_a_file_that_is_cut_short(path, missing):
    path.write_bytes(path.read_bytes()[:-missing])
    with pytest.raises(ss.ShapeError, match="cut short"):
        ss.from_onnx(path)


@pytest.mark.parametrize("byte", [b"\0", b"\xff", b"<"])
def test_a_large_file_that_is_no_model(path, byte):
    path.write_bytes(byte * 5_000_000)
    with pytest.raises(ss.ShapeError, match="not an ONNX model"):
        ss.from_onnx(path)


def test_nothing_is_written_if_the_file_changes_meanwhile(path):
    source = storage.load(path)
    path.write_bytes(b"another model")
    with pytest.raises(ss.ShapeError, match="has changed"):
        storage.save(source.model, source, path.with_name("out.onnx"))
    assert [*path.parent.iterdir()] == [path]


@pytest.mark.parametrize(
    "entries",
    [
        {"location": "../outside.bin"},
        {"location": "link.bin"},
        {"location": "absent.bin"},
        {"location": "inside.bin", "offset": "8", "length": "16"},
        {"location": "inside.bin", "offset": "-4"},
        {"location": "inside.bin", "length": "many"},
        {},
    ],
)
def test_external_data_that_cannot_be_trusted_is_absent(tmp_path, entries):
    (folder := tmp_path / "model").mkdir()
    for file in (tmp_path / "outside.bin", folder / "inside.bin"):
        np.ones(4, "f4").tofile(file)
    (folder / "link.bin").symlink_to(tmp_path / "outside.bin")
    weights = storage.Source(onnx.ModelProto(), folder / "model.onnx").weights

    def read(**entries):
        tensor = onnx.TensorProto(data_type=1, dims=[4], data_location="EXTERNAL")
        for key, value in entries.items():
            tensor.external_data.add(key=key, value=value)
        return weights.array(tensor)

    assert read(location="inside.bin").tolist() == [1] * 4
    assert read(**entries) is None
