"""What is promised of every simplified model, on small, exported and random ones."""

from pathlib import Path

import onnx
import pytest

import symshape as ss
from symshape.rewriting import simplify_onnx
from tests.oracles import random_rewrites
from tests.oracles.simplified_models import score
from tests.rewriting.models import assert_same, model, operators, simplified

DATA = Path(__file__).parents[1] / "data"
HEADS = """g (float[batch,seq,4] x) => (float[batch,?,2] y) <int64[1] two = {2}> {
    b = Shape<end=1>(x)  s = Shape<start=1, end=2>(x)  n = Mul(s, two)
    target = Concat<axis=0>(b, n, two)  y = Reshape(x, target) }"""


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


def checked(proto, shapes):
    simple = simplify_onnx(proto, inputs=shapes)
    onnx.checker.check_model(simple, full_check=True)
    assert simplify_onnx(simple) == simple
    return simple


@pytest.mark.parametrize(
    ("name", "most"),
    [("bert-ts", 21), ("gpt2-dynamo", 32), ("swin-ts", 100), ("scripted-generator-ts", 14)],
)
def test_exported_models_keep_their_outputs(name, most):
    path = DATA / "models" / f"{name}.onnx"
    dynamic, static = (score(path, {"ours": checked}, fixed)["ours"] for fixed in (False, True))
    assert not any(counts["broken"] or counts["crashed"] for counts in (dynamic, static))
    assert dynamic["shape nodes"] <= most
    assert static["shape nodes"] <= 3 * (name == "scripted-generator-ts")  # Its data decide those.


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_reported_models_keep_their_outputs():
    tools = {"ours": lambda proto, shapes: simplify_onnx(proto, inputs=shapes)}
    scores = {path.stem: score(path, tools) for path in (DATA / "reports").glob("*.onnxtxt")}
    compared = {name: found["ours"] for name, found in scores.items() if found}
    assert len(compared) >= 25
    assert [name for name, n in compared.items() if n["broken"] or n["crashed"]] == []


def test_random_graphs_keep_their_outputs():
    counts, faults = random_rewrites.tally(range(40))
    assert faults == []
    assert counts["smaller"] >= 35 and counts["agreed on empty"] >= 25


def test_facts_go_into_the_metadata_and_add_up():
    simple = simplified(HEADS, sizes=(1, 2, 3), assume="batch >= 1", unchecked=True)
    assert operators(simple) == ["Reshape"]
    again = simplify_onnx(simple, assume=["seq <= 512"])
    assert {e.key: e.value for e in again.metadata_props} == {
        "symshape.requires": "batch >= 1\nseq <= 512"
    }


def test_a_fixed_dim_becomes_a_number_and_the_others_keep_their_names():
    simple = simplify_onnx(model(HEADS), assume="seq == 3")
    assert (dims(simple.graph.input[0]), dims(simple.graph.output[0])) == (
        ["batch", 3, 4],
        ["batch", 6, 2],
    )
    assert operators(simple) == ["Reshape"]
    assert_same(model(HEADS), simple, seq=3)
    assert simplify_onnx(simple, assume="seq == 3") == simple


def test_inputs_can_be_opened_and_their_annotations_go():
    original = model("g (float[1,4] x) => (float[1,4] y) <float[1,4] u> { u = Neg(x)  y = Abs(u) }")
    simple = simplify_onnx(original, inputs={"x": "batch, 4"})
    onnx.checker.check_model(simple, full_check=True)
    assert dims(simple.graph.input[0]) == ["batch", 4] and dims(simple.graph.output[0])[0] != 1
    assert not simple.graph.value_info[0].type.tensor_type.HasField("shape")


def test_a_wrong_annotation_that_folding_would_expose_is_corrected():
    original = model(HEADS.replace("float[batch,?,2] y", "float[batch,?,7] y"))
    onnx.checker.check_model(original, full_check=True)
    onnx.checker.check_model(simplify_onnx(original, assume="batch >= 1"), full_check=True)


def test_a_size_that_onnx_infers_wrongly_stays_open():
    text = """g (float[1,1,n] x) => (float[1,1,m] y)
        { y = MaxPool<kernel_shape=[1], strides=[2], ceil_mode=1>(x) }"""
    onnx.checker.check_model(simplify_onnx(model(text, 15), assume="n == 8"), full_check=True)


def test_outputs_keep_their_names_when_they_are_inputs_constants_or_each_other():
    simplified("""g (float[n,2] x)
        => (float[n,2] a, float[n,2] b, float[n,2] c, int64[1] d, int64[1] e)
        { a = Identity(x)  b = Neg(x)  c = Neg(a)
          d = Shape<start=1>(b)  e = Shape<start=1>(c) }""")


def test_an_operator_without_a_rule_is_left_alone():
    original = model("""g (float[n] x) => (float[n] y) <float[n] a> { a = com.example.Draw(x)
        b = com.example.Draw(x)  unread = com.example.Log(x)  s = Shape(x)  u = Expand(a, s)
        y = Add(u, b) }""")
    assert simplify_onnx(original) == original


def test_dims_can_be_set_in_a_model_that_does_not_import_a_domain():
    original = model("g (float[n] x) => (float[n] y) { y = com.microsoft.Gelu(x) }")
    assert dims(simplify_onnx(original, assume="n == 3").graph.output[0]) == [3]


def test_all_else_in_the_file_stays():
    original = model(HEADS)
    original.producer_name, original.doc_string, original.graph.doc_string = "maker", "one", "two"
    original.metadata_props.add(key="labels", value="cat, dog")
    original.graph.node[-1].name = "split heads"
    simple = simplify_onnx(original, inputs={"x": [2, 3, 4]})
    assert simple.graph.node[-1].name == "split heads"
    for proto in (original, simple):
        for field in ("node", "initializer", "input", "output"):
            proto.graph.ClearField(field)
    assert simple == original


def test_absent_weights_stay_as_they_are():
    path = DATA / "models" / "efficientnet-ts.onnx"
    original, simple = onnx.load(path, load_external_data=False), simplify_onnx(path)
    before, after = (
        {t.name: t for t in proto.graph.initializer if t.data_location}
        for proto in (original, simple)
    )
    assert after == before and after
    assert len(operators(simple)) < len(operators(original))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"assume": "sq == 3"}, ss.ShapeError, "no dim is named 'sq'"),
        ({"assume": ["seq == 3", "seq == 4"]}, ss.ShapeError, "contradicts"),
        ({"assume": f"seq == {2**63}"}, ss.ShapeError, "beyond int64"),
        ({"inputs": {"z": "1, 2"}}, ss.ShapeError, "no input named 'z'"),
        ({"inputs": {"x": "2, 3, 5"}}, ss.ShapeError, "cannot reshape"),
        ({"inputs": "x=1"}, TypeError, "inputs maps names to shapes"),
        ({"assume": [True]}, TypeError, "facts as text"),
        ({"free_batch": True}, TypeError, "name of the new dim"),
    ],
)
def test_bad_options_are_refused(options, error, words):
    with pytest.raises(error, match=words):
        simplify_onnx(model(HEADS), **options)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("y = Add(x, z)  z = Neg(y)", "form a cycle"),
        ("y = Neg(x)  y = Abs(x)", "defined twice"),
        ("y = Add(x, nowhere)", "nowhere"),
        ("z = Neg(x)", "nothing defines the output 'y'"),
    ],
)
def test_malformed_graphs_are_refused(body, words):
    with pytest.raises(ss.ShapeError, match=words):
        simplify_onnx(model(f"g (float[n] x) => (float[n] y) {{ {body} }}"))


def test_a_new_fact_must_agree_with_those_recorded():
    with pytest.raises(ss.ShapeError, match="contradicts"):
        simplify_onnx(simplify_onnx(model(HEADS), assume="seq <= 4"), assume="seq == 9")


def test_outputs_follow_inputs_whose_dims_are_named_anew():
    original = model("g (float[b,s] x) => (float[b,s] y) { y = Neg(x) }")
    assert dims(simplify_onnx(original, inputs={"x": "s, b"}).graph.output[0]) == ["s", "b"]
