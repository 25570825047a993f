"""A freed model gives, for each item, what the static one gives."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.rewriting import simplify_onnx
from tests.oracles import random_rewrites
from tests.oracles.simplified_models import feeds_for, recorded_inputs, runnable, with_fixed_inputs
from tests.rewriting.models import assert_close, ints, model, operators, run

MODELS = Path(__file__).parents[1] / "data" / "models"


def assert_item_by_item(static, size, feeds):
    """`feeds` hold three batches of the export."""
    free = simplify_onnx(static, free_batch="batch")
    parts = [{k: v[i * size : (i + 1) * size] for k, v in feeds.items()} for i in range(3)]
    each = [run(static, part) for part in parts]
    for index, (output, got) in enumerate(zip(free.graph.output, run(free, feeds), strict=True)):
        dims = output.type.tensor_type.shape.dim
        (axis,) = (i for i, dim in enumerate(dims) if "batch" in dim.dim_param)
        wanted = np.concatenate([outputs[index] for outputs in each], axis)
        assert_close(got, wanted, output.name, 1e-4, 1e-5)
    assert simplify_onnx(free, free_batch="batch") == free
    return free


HEADS = """<domain: "local", opset_import: ["": 21]>
    Heads <axis: int = 1> (a) => (b) {
        s = Constant<value = int64[4] {#, 3, 2, 2}>()
        r = Reshape(a, s)
        b = Softmax<axis: int = @axis>(r) }"""


def static_model(body, size):
    """In the body, # stands for the batch size."""
    text = f"g (float[#,3,4] x) => (y) {{ {body} }} {HEADS if 'local.' in body else ''}"
    proto = model(text.replace("#", str(size)))
    arrays = {"w": np.arange(16).reshape(4, 4), "token": np.arange(4).reshape(1, 1, 4)}
    arrays |= {"lstm": np.ones((1, 8, 4)) / 9, "recurrence": np.ones((1, 8, 2)) / 5}
    arrays |= {"state": np.ones((1, size, 2)), "rows": np.arange(size * 4).reshape(size, 1, 4)}
    arrays |= {"heads": np.tile(np.arange(3), size).reshape(-1, 1), "kernel": np.ones((2, 3, 2))}
    stored = (onnx.numpy_helper.from_array(a.astype("f4"), name) for name, a in arrays.items())
    proto.graph.initializer.extend(stored)
    (result,) = run(proto, {"x": np.ones((size, 3, 4), "f4")})
    code = onnx.helper.np_dtype_to_tensor_dtype(result.dtype)
    proto.graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info("y", code, result.shape))
    return proto


FOLLOWED = [
    f"s = {ints('#', 3, 2, 2)} y = Reshape(x, s)",
    f"s = {ints(-1, 4)} r = Reshape(x, s) g = Gemm(r, w) t = {ints('#', 12)} y = Reshape(g, t)",
    f"s = {ints('#', 1, 4)} e = Expand(token, s) y = Concat<axis=1>(e, x)",
    f"s = {ints('#', 3, 2, 4)} a = {ints(2)} u = Unsqueeze(x, a) y = Expand(u, s)",
    f"s = {ints(-1, 4)} r = Reshape(x, s) y = Add(r, heads)",
    f"""t = Transpose<perm=[1,0,2]>(x) s = {ints(3, -1, 2)} r = Reshape(t, s)
        u = Transpose<perm=[1,0,2]>(r) k = Transpose<perm=[1,2,0]>(r) y = MatMul(u, k)""",
    f"a = {ints(0, 0)} b = {ints('#', 2)} y = Slice(x, a, b)",
    f'sizes = {ints("#", 3, 8)} y = Resize(x, "", "", sizes)',
    f"a = {ints(1)} y = ReduceMean<keepdims=0>(x, a)",
    f"p = {ints(0, 1, 0, 0, 0, 2)} y = Pad(x, p)",
    f"r = {ints(1, 2, 1)} y = Tile(x, r)",
    f"k = {ints(2)} v, i = TopK(x, k) y = GatherElements<axis=2>(x, i)",
    f"i = {ints(2, 0)} y = Gather<axis=1>(x, i)",
    """t = Transpose<perm=[1,0,2]>(x)
        all, y = LSTM<hidden_size=2>(t, lstm, recurrence, "", "", state, state)""",
    'y = Einsum<equation="bij,bkj->ibk">(x, x)',
    "c = Conv(x, kernel) s = Softmax(c) y = Flatten(s)",
    "i = ArgMax<axis=2>(x) y = Gather(w, i)",
    "s = Shape(x) z = ConstantOfShape(s) y = Concat<axis=2>(x, z)",
    "y = PRelu(x, token)",
    "y = local.Heads<axis=2>(x)",
    "y = local.Heads(x)",
]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("body", FOLLOWED)
def test_the_batch_is_followed(body, size):
    feeds = {"x": np.random.default_rng(0).normal(size=(3 * size, 3, 4)).astype("f4")}
    free = assert_item_by_item(static_model(body, size), size, feeds)
    onnx.checker.check_model(free, full_check=True)


@pytest.mark.parametrize(
    ("body", "size"),
    [
        (f"a = {ints(0)} y = ReduceSum(x, a)", 1),
        ("y = ReduceMax(x)", 1),
        ("r = RandomNormal<shape=[4]>() y = Add(x, r)", 2),
        ("r = RandomUniform<shape=[1,3,4]>() y = Add(x, r)", 2),
        ("y = Softmax<axis=0>(x)", 2),
        ("y = Squeeze(x)", 1),
        (f"i = {ints(0)} y = Gather(x, i)", 1),
        ("y = Concat<axis=0>(x, x)", 1),
        ("y = Add(x, rows)", 2),
        (f"s = {ints(3, 8)} y = Reshape(x, s)", 2),
        (f"s = {ints(5, 3, 4)} y = Expand(x, s)", 1),
        ("f = Flatten(x) t = Transpose(f) y = MatMul(f, t)", 2),
        ("f = Flatten(x) t = Transpose(f) y = MatMul(t, f)", 2),
        ("q, s, z = DynamicQuantizeLinear(x) y = DequantizeLinear(q, s, z)", 1),
    ],
)
def test_what_mixes_items_pins_the_batch(body, size):
    with pytest.raises(ss.ShapeError, match=f"pins? it at {size}"):
        simplify_onnx(static_model(body, size), free_batch="batch")


def test_a_dim_can_be_fixed_and_freed_again_under_its_name():
    """This mends a model whose batch is dynamic in name only."""
    original = model("""g (float[batch,4] x) => (float[batch,2,2] y) <int64[3] s = {1, 2, 2}>
        { y = Reshape(x, s) }""")
    at_once = simplify_onnx(original, assume="batch == 1", free_batch="batch")
    assert at_once == simplify_onnx(
        simplify_onnx(original, assume="batch == 1"), free_batch="batch"
    )
    assert not at_once.metadata_props
    assert run(at_once, {"x": np.ones((3, 4), "f4")})[0].shape == (3, 2, 2)


def test_every_node_that_pins_it_is_listed():
    static = static_model(
        "a = Softmax<axis=0>(x) b = Relu(a) c = Add(b, rows) y = Hardmax<axis=0>(c)", 2
    )
    with pytest.raises(ss.ShapeError, match="3 nodes pin it") as refusal:
        simplify_onnx(static, free_batch="batch")
    listed = [line.split(":")[0].strip() for line in str(refusal.value).splitlines()[1:]]
    assert listed == ["Softmax 'a'", "Add 'c'", "Hardmax 'y'"]


@pytest.mark.parametrize(("name", "size"), [("bert-ts", 2), ("gpt2-dynamo", 2), ("vit-ts", 1)])
def test_exported_models(name, size):
    runs, (shapes, *_) = recorded_inputs(MODELS / f"{name}.onnx")
    original = runnable(MODELS / f"{name}.onnx", runs)
    feeds = feeds_for(original, {k: [3 * size, *shape[1:]] for k, shape in shapes.items()})
    static = with_fixed_inputs(original, {k: [size, *shape[1:]] for k, shape in shapes.items()})
    assert operators(assert_item_by_item(static, size, feeds)).count("Shape") <= 1


@pytest.mark.parametrize(
    ("inputs", "name", "words"),
    [
        ("float[n,4] x", "batch", "is 'n', not a fixed size"),
        ("float[1,n] x", "n", "already has a dim named 'n'"),
        ("float x", "batch", "no input has a leading axis"),
        ("float[1,4] x", "2*b", "needs a name"),
    ],
)
def test_a_batch_that_cannot_be_named_is_refused(inputs, name, words):
    with pytest.raises(ss.ShapeError, match=words):
        simplify_onnx(model(f"g ({inputs}) => (y) {{ y = Neg(x) }}"), free_batch=name)


def test_a_scale_for_each_row_pins_a_batch_that_is_merged_with_the_rows():
    static = model("""g (float[1,2,3] x) => (float[2,3] y)
        <float[2,3] w = {1, 2, 3, 4, 5, 6}, int64[2] t = {2, 3}>
        { r = Reshape(x, t)  y = LayerNormalization(r, w) }""")
    with pytest.raises(ss.ShapeError, match="LayerNormalization 'y'"):
        simplify_onnx(static, free_batch="batch")


@pytest.mark.parametrize(
    ("body", "size"),
    [
        (f"s = {ints(1, 12)} r = Reshape(x, s) t = {ints(3, 4)} y = Reshape(r, t)", 1),
        (f"s = {ints(1, -1)} r = Reshape(x, s) y = Softmax(r)", 1),
        (f"s = {ints(2, -1)} y = Reshape(x, s)", 2),
        (f"s = {ints(2, 1, 4)} e = Expand(token, s) y = Concat<axis=1>(e, x)", 2),
        (f"s = {ints(2, 1, 4)} e = Expand(token, s) y = Add(e, x)", 2),
        (f'sizes = {ints(1, 3, 8)} y = Resize(x, "", "", sizes)', 1),
        (f"a = {ints(0, 0)} b = {ints(2, 2)} y = Slice(x, a, b)", 2),
    ],
)
def test_a_batch_that_was_only_renamed_is_freed(body, size):
    renamed = static_model(body, size)
    renamed.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    feeds = {"x": np.random.default_rng(0).normal(size=(3 * size, 3, 4)).astype("f4")}
    free = assert_item_by_item(renamed, size, feeds)
    assert free == simplify_onnx(static_model(body, size), free_batch="batch")
    assert free == simplify_onnx(
        static_model(body, size), inputs={"x": "batch, 3, 4"}, free_batch="batch"
    )


NOISES = [
    "r = RandomNormal<shape=[#,64]>()",
    "r = RandomUniform<shape=[#,64], low=1.0, high=2.0>()",
    "r = RandomNormalLike(x)",
    "r = RandomUniformLike(halves)",
    "r = Bernoulli(halves)",
    "m = Multinomial<sample_size=64>(halves) r = Cast<to=1>(m)",
    "r = Dropout(halves, half, training)",
    "a = Add(x, halves) r = Dropout(a, half, training)",
]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("noise", NOISES)
def test_each_item_draws_its_own_random_numbers(noise, size):
    text = f"""g (float[#,64] x) => (float[#,64] y) <float half = {{0.5}}, bool training = {{1}}>
        {{ s = Shape(x) halves = Expand(half, s) {noise} y = Add(x, r) }}"""
    free = simplify_onnx(model(text.replace("#", str(size))), free_batch="batch")
    onnx.checker.check_model(free, full_check=True)
    (y,) = run(free, {"x": np.zeros((5, 64), "f4")})
    assert len(np.unique(y, axis=0)) == 5


def test_random_numbers_from_a_function_pin_the_batch():
    static = model("""g (float[1,4] x) => (float[1,4] y) { r = local.Noise() y = Add(x, r) }
        <domain: "local", opset_import: ["": 21]>
        Noise () => (r) { r = RandomNormal<shape=[1,4]>() }""")
    with pytest.raises(ss.ShapeError, match="share the random numbers"):
        simplify_onnx(static, free_batch="batch")


@pytest.mark.parametrize(
    ("order", "transposes", "axis"),
    [([0, 1, 2], 1, 0), ([1, 0, 2], 0, 1), ([1, 2, 0], 1, 1), ([1, 0, 2], 1, None)],
)
def test_a_gemm_of_any_rank(order, transposes, axis):
    text = f"""g (float[2,2,2] x) => (float[2,2,2] y) <float[2,2] w = {{1, 2, 3, 4}}>
        {{ t = Transpose<perm={order}>(x) y = Gemm<transA={transposes}>(t, w) }}"""
    if axis is None:
        with pytest.raises(ss.ShapeError, match="Gemm 'y': it sums over the batch"):
            simplify_onnx(model(text, 29, 14), free_batch="batch")
    else:
        free = simplify_onnx(model(text, 29, 14), free_batch="batch")
        assert ss.from_onnx(free).compile()(batch=5)["y"][axis] == 5
        assert free.graph.output[0].type.tensor_type.shape.dim[axis].dim_param == "batch"


def test_an_attention_bias_for_each_item_is_repeated():
    static = model("""g (float[2,2,2] x) => (float[2,2,2] y)
        <float[2,6] w = {1,2,3,4,5,6,1,2,3,4,5,6}, float[6] b = {0,0,0,0,0,0},
         float[2,1,2,2] bias = {0,1,2,3,0,1,2,3}>
        { y = com.microsoft.Attention<num_heads=1>(x, w, b, "", "", bias) }""")
    static.opset_import.add(domain="com.microsoft", version=1)
    assert_item_by_item(static, 2, {"x": np.linspace(0, 1, 24, dtype="f4").reshape(6, 2, 2)})


def test_the_scales_of_an_old_upsample_are_an_attribute():
    text = """g (float[1,1,2,2] x) => (float[1,1,4,4] y)
        { y = Upsample<scales=[1.0, 1.0, 2.0, 2.0]>(x) }"""
    assert_item_by_item(model(text, 8, 4), 1, {"x": np.arange(12, dtype="f4").reshape(3, 1, 2, 2)})


def test_a_resize_that_shifts_every_axis_pins_the_batch():
    text = """g (float[1,2] x) => (float[1,4] y) <float[0] none = {}, float[2] scales = {1, 2}> {
        y = Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="ceil">(
            x, none, scales) }"""
    with pytest.raises(ss.ShapeError, match="Resize"):
        simplify_onnx(model(text, 11), free_batch="batch")


def test_a_stated_bound_on_a_free_batch_is_not_its_size():
    text = "g (float[batch,4] x) => (float[batch,4] y) { y = Neg(x) }"
    bounded = simplify_onnx(model(text), assume="batch <= 8")
    assert simplify_onnx(bounded, free_batch="batch") == bounded


def freed_axes(static, count=3):
    """Free the batch, and return where it lies. One run must equal several of the static model."""
    static = onnx.shape_inference.infer_shapes(static)
    free = simplify_onnx(static, free_batch="batch")
    axes = {
        value.name: axis
        for value in (*free.graph.input, *free.graph.output)
        for axis, dim in enumerate(value.type.tensor_type.shape.dim)
        if dim.dim_param.endswith("batch")
    }
    random, stored = np.random.default_rng(0), {tensor.name for tensor in static.graph.initializer}
    inputs = [value for value in static.graph.input if value.name not in stored]
    shapes = {v.name: [dim.dim_value for dim in v.type.tensor_type.shape.dim] for v in inputs}
    made = [
        {k: random.uniform(1, 2, s).astype("f4") for k, s in shapes.items()} for _ in range(count)
    ]
    items = [made[0] | {name: item[name] for name in item if name in axes} for item in made]

    def joined(name, parts):
        return np.concatenate(parts, axes[name]) if name in axes else parts[0]

    feeds = {name: joined(name, [item[name] for item in items]) for name in shapes}
    each = zip(*(run(static, item) for item in items), strict=True)
    for value, got, parts in zip(free.graph.output, run(free, feeds), each, strict=True):
        assert_close(got, joined(value.name, parts), value.name, 1e-4, 1e-4)
        assert value.name in axes or all(np.array_equal(x, parts[0], equal_nan=True) for x in parts)
    return axes


@pytest.mark.parametrize(
    "drop", ["a = Squeeze(x, zero)", "a = Gather(x, first)", "a = Reshape(x, rows)"]
)
@pytest.mark.parametrize(
    "middle",
    [
        "b = Softmax<axis=0>(a)",
        "t = Transpose(a) b = MatMul(a, t)",
        "t = Transpose(a) b = MatMul(t, a)",
        "m = ReduceMax<keepdims=0>(a) b = Div(a, m)",
        "m = ReduceMean(a, zero) b = Sub(a, m)",
        "b = CumSum(a, first)",
        "b = Slice(a, one, rows_end)",
        "b = Concat<axis=0>(a, a, row)",
        "v, i = TopK<axis=0>(a, one) b = GatherElements<axis=0>(a, i)",
        "b = Gather(a, first)",
        "c, d = Split<num_outputs=2>(a) b = Add(c, d)",
    ],
)
def test_a_batch_that_is_squeezed_away_and_put_back(drop, middle):
    static = model(f"""g (float[1,3,4] x) => (y) <int64[1] zero = {{0}}, int64[1] one = {{1}},
        int64 first = {{0}}, int64[2] rows = {{3, 4}}, int64[1] rows_end = {{3}},
        float[1,4] row = {{1, 2, 3, 4}}> {{ {drop} {middle} y = Unsqueeze(b, zero) }}""")
    assert freed_axes(static)["y"] == 0 or "Reshape" in drop


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize(
    ("size", "updates", "indices", "target"),
    [
        (1, "1,2,1", "[1,2,1,3] i = {0,0,1, 0,1,1}", "x"),
        (1, "1,2", "[1,2,3] i = {0,0,1, 0,1,-2}", "x"),
        (1, "1,2", "[1,2,3] i = {0,0,1, 0,1,0}", "stored"),
        (2, "2,2", "[2,2,3] i = {0,0,1, 0,1,0, 1,0,1, -1,1,0}", "x"),
        (2, "2,1,2", "[2,1,2] i = {0,1, 1,1}", "x"),
    ],
)
def test_an_assignment_to_elements(size, updates, indices, target, reduction):
    static = model(f"""g (float[{size},2,2] x, float[{updates}] u) => (y)
        <int64{indices}, float[1,2,2] stored = {{1, 2, 3, 4}}>
        {{ y = ScatterND<reduction="{reduction}">({target}, i, u) }}""")
    axes = freed_axes(static)
    assert axes == {"x": 0, "u": 0, "y": 0}


def test_an_assignment_across_items_pins_the_batch():
    static = model("""g (float[2,2] x, float[2] u) => (y) <int64[2,2] i = {1,0, 0,0}>
        { y = ScatterND<reduction="add">(x, i, u) }""")
    with pytest.raises(ss.ShapeError, match="picks items out of the batch"):
        simplify_onnx(static, free_batch="batch")


CELLS = {
    "2,#,4": """h = Gather(state, first) c = Gather(state, second) a = Add(x, h) y = Mul(a, c)
        p = Unsqueeze(a, zero) q = Unsqueeze(y, zero) next = Concat<axis=0>(p, q)""",
    "1,#,4": """s = Unsqueeze(x, zero) all, next = RNN<hidden_size=4>(s, w, w, "", "", state)
        y = Squeeze(next, zero)""",
}


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("state", CELLS)
def test_a_recurrent_state_can_be_fed_back(state, size):
    text = f"""g (float[#,4] x, float[{state}] state) => (float[#,4] y, float[{state}] next)
        <int64[1] zero = {{0}}, int64 first = {{0}}, int64 second = {{1}},
         float[1,4,4] w = {{{", ".join(["0.1"] * 16)}}}> {{ {CELLS[state]} }}"""
    static = model(text.replace("#", str(size)))
    axes = freed_axes(static)
    assert axes == {"x": 0, "state": 1, "y": 0, "next": 1}


def test_an_input_that_no_axis_suits_is_shared():
    static = model("g (float[1,3,2,2] x, float[3,1,1] scale) => (y) { y = Mul(x, scale) }")
    assert freed_axes(static) == {"x": 0, "y": 0}


def test_a_node_that_mixes_items_only_at_other_sizes_is_found():
    """With the batch along the channels, the one group of one channel would hold all items."""
    static = model("""g (float[1,1,4] x) => (y) <float[1] one = {1}>
        { t = Transpose<perm=[1,0,2]>(x) y = GroupNormalization<num_groups=1>(t, one, one) }""")
    with pytest.raises(ss.ShapeError, match="GroupNormalization"):
        simplify_onnx(static, free_batch="batch")


def test_a_random_model_is_freed_or_refused():
    """Set SEEDS=N to try more."""
    seeds, freed = range(int(os.environ.get("SEEDS", 16))), 0
    for seed in seeds:
        graph, static, _ = random_rewrites.example(seed)
        sizes = graph.base | {next(iter(graph.inputs.values()))[0]: 1 + seed % 2} if static else {}
        try:
            static = with_fixed_inputs(static, shapes := graph.input_shapes(sizes))
            run(static, random_rewrites.feeds_for(shapes))
        except Exception:
            continue
        with suppress(ss.ShapeError):
            freed += bool(freed_axes(static))
    assert freed >= 0.1 * len(seeds)


NAMED = """g (float[batch,4] x) => (float[{}] y)
    <int64[2] row = {{1, -1}}, int64[1] one = {{1}}> {{ {} }}"""
NOISY = "r = RandomNormal<shape=[1,4]>() y = Add(x, r)"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("t = Transpose(x) r = Reshape(t, row) y = ReduceSum(r, one)", "ReduceSum 'y'"),
        ("y = Softmax<axis=0>(x)", "Softmax 'y'"),
        (f"p = {ints(1, 0, 0, 0)} y = Pad(x, p)", "Pad 'y' moves items"),
        (NOISY, "RandomNormal 'r' draws numbers that all items share"),
    ],
)
def test_a_named_batch_that_is_not_free_is_refused(body, cause):
    with pytest.raises(ss.ShapeError, match=cause):
        simplify_onnx(model(NAMED.format("?,?", body)), free_batch="batch")


@pytest.mark.parametrize(("output", "facts"), [("1,4", ()), ("?,?", "batch == 1")])
def test_an_annotation_or_a_fact_gives_the_size_of_a_named_batch(output, facts):
    free = simplify_onnx(model(NAMED.format(output, NOISY)), free_batch="batch", assume=facts)
    (y,) = run(free, {"x": np.zeros((3, 4), "f4")})
    assert len(np.unique(y)) == 12
