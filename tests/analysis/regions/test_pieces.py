"""`plan_pieces`: pieces give the whole, or are refused with the node."""

import json
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import symshape as ss
from tests.oracles.dependence import causal, data, decoder, parse, runner, unet, vocoder


def run_in_pieces(model, feeds, **options):
    """Check that pieces give the whole, and return the shapes of the first input of each."""
    run, seen = runner(model), []
    plan = ss.plan_pieces(ss.from_onnx(model), **options)
    outputs = plan.run(lambda f: seen.append(next(iter(f.values())).shape) or run(f), feeds)
    for output, whole in zip(outputs, run(feeds), strict=True):
        np.testing.assert_allclose(output, whole, rtol=1e-5, strict=True)
    return seen


@pytest.mark.parametrize(
    ("make", "shape", "sizes", "count", "longest"),
    [
        (vocoder, (2, 4, 101), {"frames": 16}, 7, (2, 4, 26)),
        (vocoder, (1, 4, 3), {"frames": 16}, 1, (1, 4, 3)),
        (vocoder, (0, 4, 30), {"frames": 4}, 1, (0, 4, 30)),
        (causal, (1, 2, 77), {"time": 10}, 8, (1, 2, 15)),
        (unet, (1, 2, 70, 46), {"height": 16, "width": 16}, 15, (1, 2, 28, 28)),
        (decoder, (7, 5, 8), {"batch": 2}, 4, (2, 5, 8)),
    ],
)
def test_pieces_give_the_whole_with_the_least_overlap(make, shape, sizes, count, longest):
    seen = run_in_pieces(make(), {"x": data(*shape)}, **sizes)
    assert (len(seen), max(seen)) == (count, longest)


def test_static_pieces_have_one_shape_for_all_long_requests():
    for frames in (27, 40, 101):
        seen = run_in_pieces(vocoder(), {"x": data(1, 4, frames)}, frames=16, static=True)
        assert set(seen) == {(1, 4, 26)}


def test_a_stream_gives_its_first_part_after_one_run():
    run, feeds, seen = runner(model := vocoder()), {"x": data(1, 4, 200)}, []
    plan = ss.plan_pieces(ss.from_onnx(model), frames=20)
    stream = plan.stream(lambda piece: seen.append(1) or run(piece), feeds)
    [first] = next(stream)
    assert len(seen) == 1
    parts = [first, *(outputs[0] for outputs in stream)]
    np.testing.assert_allclose(np.concatenate(parts, axis=2), run(feeds)[0], 1e-5, strict=True)


def test_streamed_parts_outlive_a_buffer_that_the_function_reuses():
    run, feeds = runner(model := vocoder()), {"x": data(1, 4, 101)}
    plan, buffer = ss.plan_pieces(ss.from_onnx(model), frames=16, static=True), data(1, 1, 104)

    def bound(piece):
        buffer[...] = run(piece)[0]
        return buffer

    parts = [*plan.stream(bound, feeds)]
    np.testing.assert_allclose(np.concatenate(parts, axis=2), run(feeds)[0], 1e-5, strict=True)


def test_a_named_tuple_keeps_its_names():
    run, outputs = runner(model := vocoder()), namedtuple("Outputs", "audio")
    plan, feeds = ss.plan_pieces(ss.from_onnx(model), frames=4), {"x": data(1, 4, 30)}
    result = plan.run(lambda piece: outputs(*run(piece)), feeds)
    np.testing.assert_allclose(result.audio, run(feeds)[0], 1e-5)


def test_jax_arrays_are_fed_and_streamed_as_they_are():
    jnp = pytest.importorskip("jax.numpy")
    engine = ss.from_onnx(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    plan, x = ss.plan_pieces(engine, n=2), jnp.arange(4.0)
    parts = [*plan.stream(lambda piece: -piece["x"], {"x": x})]
    assert [type(part) for part in parts] == [type(x)] * 2
    np.testing.assert_array_equal(plan.run(lambda piece: -piece["x"], {"x": x}), -x)


def test_the_listing_is_enough_to_run_the_pieces():
    run, x = runner(model := causal()), data(1, 2, 31)
    pieces = ss.plan_pieces(ss.from_onnx(model), time=8).pieces(batch=1, time=31)
    y = np.zeros_like(whole := run({"x": x})[0])
    for piece in json.loads(json.dumps([piece.to_dict() for piece in pieces])):
        taken, crop, place = (
            tuple(slice(*ends) for ends in piece[field][name])
            for field, name in (("inputs", "x"), ("crops", "y"), ("places", "y"))
        )
        y[place] = run({"x": x[taken]})[0][crop]
    np.testing.assert_allclose(y, whole, rtol=1e-5)


def test_several_inputs_and_outputs_at_different_rates():
    text = """g (float[1,1,n] x, float[1,1,"2*n"] fine, float[1,1,1] gain, float[1,1,2] state)
        => (float[1,1,n] y, float[1,1,m] z, float[1,1,1] same) {
        c = Concat<axis=2>(state, x)  a = Conv(c, w)  b = Conv<strides=[2], pads=[1,1]>(fine, w)
        s = Add(a, b)  y = Mul(s, gain)  z = Conv(fine, w)  same = Relu(gain) }"""
    feeds = {"x": data(1, 1, 23), "fine": data(1, 1, 46), "gain": data(1, 1, 1)}
    model = parse(text, w=(1, 1, 3))
    assert len(run_in_pieces(model, feeds | {"state": data(1, 1, 2)}, n=5)) == 5


def test_inputs_at_different_rates_are_refused_with_the_fact_to_state():
    model = parse(
        """g (float[n] x, float[t] z) => (float[n] y) { u = Resize(z, "", s)  y = Add(x, u) }""",
        s=np.array([4], "f4"),
    )
    with pytest.raises(ss.ShapeError, match=r"pairs 4\*t with n; .* assume"):
        ss.plan_pieces(ss.from_onnx(model), t=4)
    assert ss.plan_pieces(ss.from_onnx(model, assume="n == 4*t"), t=4).windows == {"t": (1, 0, 0)}


@pytest.mark.parametrize(
    "options", ['auto_pad="SAME_UPPER", dilations=[2]', 'auto_pad="VALID", ceil_mode=1']
)
def test_a_pool_that_onnxruntime_sizes_differently_is_refused(options):
    pool = f"MaxPool<kernel_shape=[3], strides=[2], {options}>"
    model = parse(f"g (float[1,1,n] x) => (float[1,1,m] y) {{ y = {pool}(x) }}")
    with pytest.raises(ss.ShapeError, match="onnxruntime and the specification disagree"):
        ss.plan_pieces(ss.from_onnx(model), n=4)


def test_each_piece_meets_the_constraints():
    model = parse("g (float[n] x) => (float[n] y) { y = Relu(x) }")
    engine = ss.from_onnx(model, assume=["n >= 10", "n % 3 == 1"])
    lengths = [
        s.stop - s.start for p in ss.plan_pieces(engine, n=4).pieces(n=40) for s in p[0]["x"]
    ]
    assert set(lengths) == {10}
    with pytest.raises(ss.ShapeError, match="n % 3"):
        ss.plan_pieces(engine, n=4).pieces(n=41)


@pytest.mark.parametrize("length", [29, 30, 31])
def test_padding_that_depends_on_the_remainder_is_kept(length):
    text = """g (float[1,1,n] x) => (float[1,1,m] y) {
        y = Conv<auto_pad="SAME_LOWER", strides=[3]>(x, w) }"""
    assert len(run_in_pieces(parse(text, w=(1, 1, 5)), {"x": data(1, 1, length)}, n=6)) > 3


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("n = Size(x)  [it] i = Range(zero, n, one)  f = Cast<to=1>(i)  y = Add(x, f)", "position"),
        ("n = Size(x)  f = Cast<to=1>(n)  [it] y = Div(x, f)", "computes with the size"),
        ('[it] y = Resize(x, "", "", eight)', "size of n|does not follow"),
        ("[it] r = RandomUniformLike(x)  y = Add(x, r)", "other numbers"),
        ('[it] y = Pad<mode="wrap">(x, pads)', "wraps around"),
        ("[it] q, s, z = DynamicQuantizeLinear(x)  y = DequantizeLinear(q, s, z)", "reads all"),
        ("[it] y = CumSum(x, zero)", "all earlier positions"),
        ("[it] y = Concat<axis=0>(x, x)", "size of n|does not follow"),
        ("[it] y = my.Mystery(x)", "no region rule"),
    ],
)
def test_what_would_differ_is_refused_with_the_node(body, reason):
    constants = "int64 zero = {0}, int64 one = {1}, int64[1] eight = {8}, int64[2] pads = {1, 1}"
    engine = ss.from_onnx(parse(f"g (float[n] x) => (float[m] y) <{constants}> {{ {body} }}"))
    with pytest.raises(ss.ShapeError, match=f"'it' .*({reason})"):
        ss.plan_pieces(engine, n=4)


def test_bad_plans_and_requests_get_clear_errors():
    engine, run = ss.from_onnx(model := vocoder()), runner(model)
    for sizes, message in [({"frames": 0}, "at least 1"), ({"frame": 4}, "frames"), ({}, "a dim")]:
        with pytest.raises(ss.ShapeError, match=message):
            ss.plan_pieces(engine, sizes)
    with pytest.raises(TypeError, match="must be an integer"):
        ss.plan_pieces(engine, frames=2.5)
    plan, feeds = ss.plan_pieces(engine, frames=4), {"x": data(1, 4, 30)}
    with pytest.raises(ss.ShapeError, match="does not give frames"):
        plan.run(run, {})
    with pytest.raises(TypeError, match="a dict by input name, not ndarray"):
        plan.run(run, feeds["x"])
    with pytest.raises(TypeError, match="the feed 'x' must be an array, not tuple"):
        plan.run(run, {"x": (1, 4, 30)})
    with pytest.raises(TypeError, match="the output 'y' of the function must be an array"):
        plan.run(lambda piece: {"y": [0.0]}, feeds)
    with pytest.raises(ss.ShapeError, match="returned 2 outputs"):
        plan.run(lambda piece: run(piece) * 2, feeds)
    with pytest.raises(ss.ShapeError, match="but the model gives"):
        plan.run(lambda piece: run(feeds), feeds)


@pytest.mark.parametrize("name", ["bert-ts", "gpt2-ts", "llama-dynamo", "swin-ts", "unet2d-ts"])
def test_exported_models_are_proven_to_go_item_by_item(name):
    engine = ss.from_onnx(Path(__file__).parents[2] / "data" / "models" / f"{name}.onnx")
    assert ss.plan_pieces(engine, batch=1).windows == {"batch": (1, 0, 0)}


@pytest.mark.parametrize(("width", "is_local"), [("n", True), ("one", False)])
def test_a_gather_from_flattened_rows_stays_inside_each_item(width, is_local):
    text = f"""g (float[batch,t] x) => (float[batch,t] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{-1}}> {{
        s = Shape(x)  b = Gather(s, zero)  n = Gather(s, one)  flat = Reshape(x, last)
        r = Range(zero, b, one)  rows = Unsqueeze(r, last)  columns = Range(zero, n, one)
        starts = Mul(rows, {width})  i = Add(columns, starts)  y = Gather(flat, i) }}"""
    if is_local:
        assert len(run_in_pieces(parse(text), {"x": data(5, 3)}, batch=2)) == 3
    else:
        with pytest.raises(ss.ShapeError, match="Gather"):
            ss.plan_pieces(ss.from_onnx(parse(text)), batch=2)
