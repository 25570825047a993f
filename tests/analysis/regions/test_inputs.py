"""`input_regions`: indices, formulas, control flow and users' rules."""

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.ops.regions import registry
from tests.oracles.dependence import data, decoder, parse, really_read, runner, spans, unet, vocoder


@pytest.mark.parametrize(
    ("make", "shape", "index"),
    [
        (vocoder, (2, 4, 40), np.s_[:, :, 60:81]),
        (vocoder, (2, 4, 40), np.s_[None, ..., :3]),
        (vocoder, (3, 4, 9), np.s_[np.int64(-2)]),
        (vocoder, (1, 4, 40), np.s_[..., 90:50:-7]),
        (vocoder, (1, 4, 40), np.s_[..., -50:-10:9]),
        (unet, (1, 2, 32, 24), np.s_[:, :, 13:18, -2:]),
        (decoder, (3, 6, 8), np.s_[2:, 1:2]),
    ],
)
def test_a_region_is_what_the_model_really_reads(make, shape, index):
    engine, run = ss.from_onnx(model := make()), runner(model)
    region = ss.input_regions(engine.outputs[0], index)["x"]
    engine.update(x=shape)
    assert spans(region) == really_read(lambda f: run(f)[0], {"x": data(*shape)}, "x", index)


def test_a_region_is_a_short_formula():
    engine, run = ss.from_onnx(model := vocoder()), runner(model)
    start = engine.dim("start")
    region = ss.input_regions(engine.outputs[0], np.s_[:, :, start : start + 8])["x"]
    assert str(region[2].start) == "max((start - 18)//4, 0)"
    assert str(region[2].stop) == "min(frames, (start + 29)//4)"
    for at in (0, 37, 150):
        engine.update(batch=1, frames=40, start=at)
        index, feeds = np.s_[:, :, at : at + 8], {"x": data(1, 4, 40)}
        assert spans(region) == really_read(lambda f: run(f)[0], feeds, "x", index)


def test_an_empty_part_reads_nothing():
    assert ss.input_regions(ss.from_onnx(vocoder()).outputs[0], np.s_[..., 5:5]) == {}


def test_asking_leaves_the_engine_as_it_was():
    engine = ss.from_onnx(unet())
    before = ss.fingerprint(engine), [*map(str, engine.constraints)], [*engine.dims]
    ss.input_regions(engine.outputs[0], np.s_[3, 0, 70:90])
    assert before == (ss.fingerprint(engine), [*map(str, engine.constraints)], [*engine.dims])


@pytest.mark.parametrize(
    ("index", "message"),
    [
        (np.s_[0, 0, 0, 0], "too many"),
        (np.s_[..., 0, ...], "one ellipsis"),
        (np.s_[:, 1], "out of range"),
        (np.s_[::0], "zero"),
        ([1, 2], "integers, slices"),
        (np.s_[0.5:], "integers, slices"),
        (True, "integers, slices"),
        (ss.SymbolEngine().dim("other"), "another engine"),
    ],
)
def test_a_bad_index_is_refused(index, message):
    with pytest.raises(ss.IndexingError, match=message):
        ss.input_regions(ss.from_onnx(vocoder()).outputs[0], index)


def regions_at(model, index, **request):
    engine = ss.from_onnx(model)
    regions = ss.input_regions(engine.outputs[0], index)
    engine.update(**request)
    return {name: spans(region) for name, region in regions.items()}


def test_a_shape_reads_no_element_unless_the_data_decided_it():
    text = """g (float[n] x, float[n] z) => (float[m] y) {{
        a = {}(z)  s = Shape(a)  c = ConstantOfShape(s)  t = ReduceSum<keepdims=0>(c)  y = Add(x, t)
    }}"""
    assert regions_at(parse(text.format("Relu")), 2, n=9) == {"x": [(2, 3)]}
    assert regions_at(parse(text.format("NonZero")), 2, n=9) == {"x": [(2, 3)], "z": [(0, 9)]}


def test_a_branch_may_read_all_that_it_captures_and_a_function_is_followed():
    text = """g (float[n] x, bool flag) => (float[n] y) { y = If(flag) <
        then_branch = a () => (float[n] p) { p = Relu(x) },
        else_branch = b () => (float[n] q) { q = Softmax(x) }> }"""
    assert regions_at(parse(text), 2, n=9) == {"x": [(0, 9)], "flag": []}
    model = parse("g (float[n] x) => (float[n] y) { t = my.Twice(x)  y = my.Twice(t) }")
    header = '<domain: "my", opset_import: ["": 21]>'
    model.functions.append(
        onnx.parser.parse_function(header + "Twice (a) => (b) { b = Add(a, a) }")
    )
    assert regions_at(model, 2, n=9) == {"x": [(2, 3)]}


def test_an_operator_reads_everything_until_it_gets_a_region_rule(monkeypatch):
    monkeypatch.setattr(registry, "_USERS", {})
    model = parse("g (float[n] x) => (float[n] y) { y = my.Blur<radius=2>(x) }")
    assert regions_at(model, np.s_[3:4], n=9) == {"x": [(0, 9)]}

    @ss.region_rule("my::Blur")
    def blur(op, x, *, radius):
        return [ss.Read(x, [ss.Span(0, -radius, radius)])]

    assert regions_at(model, np.s_[3:4], n=9) == {"x": [(1, 6)]}
    ss.region_rule("my::Blur")(lambda op, x: [ss.Read(x, [0, 1])])
    with pytest.raises(ss.ShapeError, match="gives 2 axes for an input of rank 1"):
        regions_at(model, 0)
    ss.region_rule("my::Blur")(lambda op, x: None)
    with pytest.raises(TypeError, match="not a list of Reads"):
        regions_at(model, 0)
