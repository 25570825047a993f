"""Reading model files, and writing annotated ones."""

import numpy as np
import onnx
import pytest
from onnx import helper

import symshape
from symshape import ShapeError
from symshape.frontends.onnx.annotating import write_annotated
from tests.frontends.onnx.models import formulas, model, session


def projection(weight=1.0):
    proto = model("float[n,3] x", "a = MatMul(x, w) b = Relu(a) y = Concat<axis=0>(a, b)")
    proto.graph.initializer.append(
        onnx.numpy_helper.from_array(np.full((3, 99), weight, "f4"), "w")
    )
    return proto


def saved(proto, path):
    path.parent.mkdir(exist_ok=True)
    onnx.save(proto, path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


def run(source):
    return session(source).run(None, {"x": np.ones((2, 3), "f4")})[0]


def write(source, destination, **keywords):
    write_annotated(source, symshape.from_onnx(source, **keywords), destination)


def shapes(proto):
    return {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output)
        if value.type.tensor_type.HasField("shape")
    }


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".onnx", ".json", ".textproto", ".onnxtxt"])
def test_every_form(tmp_path, suffix):
    onnx.save(projection(), path := tmp_path / f"model{suffix}")
    if suffix != ".onnx":  # as an editor on Windows saves it
        path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    path = path.rename(tmp_path / f"MODEL{suffix.upper()}")
    assert formulas(symshape.from_onnx(str(path))) == ["2*n", "99"]
    write(path, copy := tmp_path / f"copy{suffix}")
    assert shapes(onnx.load(copy))["y"] == ["2*n", 99]


@pytest.mark.parametrize("suffix", [".onnx", ".json", ".textproto", ".onnxtxt"])
@pytest.mark.parametrize("data", [b"", b"not a model", b"\x89PNG\r\n\x1a\n\xff"])
def test_a_file_that_is_no_model(tmp_path, suffix, data):
    (path := tmp_path / f"other{suffix}").write_bytes(data)
    with pytest.raises(ShapeError, match=r"other\.\w+: this is not an ONNX model"):
        symshape.from_onnx(path)


def test_a_file_cut_short_anywhere(tmp_path):
    proto = model("float[n,3] x", "y = Reshape(x, last)")
    del proto.opset_import[1:]
    data, path = proto.SerializeToString(), tmp_path / "short.onnx"
    for length in range(len(data)):
        path.write_bytes(data[:length])
        with pytest.raises(ShapeError, match=r"short\.onnx"):
            symshape.from_onnx(path)


def test_what_is_no_model_at_all():
    with pytest.raises(TypeError, match="ModelProto or a path"):
        symshape.from_onnx(projection().graph)


def test_sizes_that_are_stored_externally(tmp_path):
    path = saved(model("float[n,3] x", "y = Reshape(x, last)"), tmp_path / "m.onnx")
    assert formulas(symshape.from_onnx(path)) == ["3*n"]
    (tmp_path / "weights.bin").unlink()
    assert symshape.from_onnx(path).compile()(n=2)["y"] in (None, (None,), (6,))


def test_annotating_keeps_all_else():
    proto = projection()
    proto.doc_string = "about the model"
    stale = helper.make_tensor_value_info("a", 1, [1, 5], "about a", ["DATA_BATCH", "DATA_CHANNEL"])
    stale.metadata_props.add(key="from", value="exporter")
    proto.graph.value_info.extend([stale, helper.make_tensor_value_info("gone", 1, [2])])
    annotated = symshape.annotate_onnx(proto)
    assert shapes(annotated) == {
        "x": ["n", 3], "a": ["n", 99], "gone": [2], "b": ["n", 99], "y": ["2*n", 99],
    }  # fmt: skip
    kept = annotated.graph.value_info[0]
    assert (kept.doc_string, kept.metadata_props) == (stale.doc_string, stale.metadata_props)
    assert kept.type.tensor_type.shape.dim[0].denotation == "DATA_BATCH"
    assert symshape.annotate_onnx(annotated) == annotated
    assert run(annotated).shape == (4, 99)
    for either in (proto, annotated):
        del either.graph.value_info[:], either.graph.output[:]
    assert annotated == proto


def test_an_output_of_unknown_rank_keeps_no_size_and_a_sequence_is_left_alone():
    nodes = "q = SplitToSequence(x) a = SequenceAt(q, zero) y = Squeeze(x)"
    annotated = symshape.annotate_onnx(model("float[n,3] x", nodes, "float[3] y"))
    assert shapes(annotated).items() >= {"x": ["n", 3], "a": [1, 3]}.items()
    assert "q" not in shapes(annotated)
    [dim] = annotated.graph.output[0].type.tensor_type.shape.dim
    assert dim.WhichOneof("value") is None
    assert run(annotated).shape == (2, 3)


def test_inputs_declared_anew_are_written_too():
    nodes = """y = If(yes) <then_branch = a () => (float[1,3] p) { p = Relu(x) },
        else_branch = b () => (float[1,3] q) { q = Neg(x) }>"""
    annotated = symshape.annotate_onnx(model("float[1,3] x", nodes), inputs={"x": "batch, 3"})
    assert shapes(annotated) == {"x": ["batch", 3], "y": ["batch", 3]}
    assert run(annotated).shape == (2, 3)


@pytest.mark.parametrize("destination", ["here/m.onnx", "here/copy.onnx", "there/copy.onnx"])
def test_external_weights_stay_reachable(tmp_path, destination):
    source = saved(projection(), tmp_path / "here" / "m.onnx")
    other = saved(projection(2.0), tmp_path / "there" / "other.onnx")
    for _ in range(2):
        write(source, tmp_path / destination)
    assert run(tmp_path / destination)[0, 0] == run(source)[0, 0] == 3
    assert run(other)[0, 0] == 6
    assert len([*tmp_path.glob("*/*.bin")]) == 2 + destination.startswith("there")


def test_weights_are_never_overwritten_or_fetched_from_outside(tmp_path):
    source = saved(projection(), tmp_path / "here" / "m.onnx")
    with pytest.raises(ShapeError, match="holds the model's weights"):
        write(source, source.with_name("weights.bin"))
    proto = onnx.load(source, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../here/weights.bin"
    source.write_bytes(proto.SerializeToString())
    with pytest.raises(ShapeError, match="outside the model's folder"):
        write(source, tmp_path / "copy.onnx")
    assert [path.name for path in tmp_path.iterdir()] == ["here"]


def test_sequences_are_annotated_with_what_their_items_share():
    nodes = "s = SequenceConstruct(x, z) y = ConcatFromSequence<axis=0>(s)"
    annotated = symshape.annotate_onnx(model("float[n,3] x, float[m,3] z", nodes))
    (value,) = annotated.graph.value_info
    assert value.type == helper.make_sequence_type_proto(
        helper.make_tensor_type_proto(1, [None, 3])
    )
    feeds = {"x": np.ones((1, 3), "float32"), "z": np.ones((2, 3), "float32")}
    assert session(annotated).run(None, feeds)[0].shape == (3, 3)
