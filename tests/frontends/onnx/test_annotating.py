"""What an annotated model says: inside subgraphs, about its inputs, and about its premises."""

import numpy as np
import onnx
import onnxruntime
import pytest

import symshape
from tests.frontends.onnx.models import function, model, session

BRANCH = """y = If(flag) <
    then_branch = a () => (float[] o) { t = Concat<axis=0>(x, x) o = Relu(t) },
    else_branch = b () => (float[] o) { t = Relu(x) o = Neg(t) }>"""
GROW = """count = Size(t) y = Loop(count, yes, x) <
    body = b (int64 i, bool go, float[] s) => (bool more, float[] next) {
        more = Identity(go) next = Concat<axis=0>(s, x) }>"""


def shapes(*values):
    return {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for group in values
        for value in group
    }


def bodies(annotated):
    graphs = [a.g for node in annotated.graph.node for a in node.attribute if a.HasField("g")]
    return [shapes(graph.value_info, graph.output) for graph in graphs]


def metadata(annotated):
    return {entry.key: entry.value for entry in annotated.metadata_props}


def test_each_branch_gets_its_own_formulas_and_still_runs():
    annotated = symshape.annotate_onnx(model("float[n,3] x, bool flag", BRANCH))
    assert bodies(annotated) == [{"t": ["2*n", 3], "o": ["2*n", 3]}, {"t": ["n", 3], "o": ["n", 3]}]
    onnx.checker.check_model(annotated, full_check=True)
    for flag, rows in ((True, 4), (False, 2)):
        feeds = {"x": np.ones((2, 3), "float32"), "flag": np.array(flag)}
        assert session(annotated).run(None, feeds)[0].shape == (rows, 3)


def test_a_loop_body_is_annotated_by_the_index_of_the_trip():
    annotated = symshape.annotate_onnx(model("float[n,3] x, float[m] t", GROW))
    (body,) = bodies(annotated)
    assert [eval(body["next"][0], {"n": 5, "trip_0": trip}) for trip in (0, 1)] == [10, 15]
    feeds = {"x": np.ones((2, 3), "float32"), "t": np.ones(3, "float32")}
    assert session(annotated).run(None, feeds)[0].shape == (8, 3)


def test_a_function_gets_what_all_its_calls_share():
    twice = function("Twice (a) => (b)", "c = Concat<axis=0>(a, a) b = Relu(c)")
    once = model("float[n,3] x", "y = local.Twice(x)", functions=twice)
    assert shapes(symshape.annotate_onnx(once).functions[0].value_info)["c"] == ["2*n", 3]
    again = model("float[n,3] x", "z = local.Twice(x) y = local.Twice(z)", functions=twice)
    annotated = symshape.annotate_onnx(again)
    rows, columns = annotated.functions[0].value_info[0].type.tensor_type.shape.dim
    assert rows.WhichOneof("value") is None and columns.dim_value == 3
    assert session(annotated).run(None, {"x": np.ones((2, 3), "float32")})[0].shape == (8, 3)


def test_inputs_are_written_as_the_stated_facts_fix_them():
    source = model("float[batch,n,m] x", "y = Relu(x)")
    annotated = symshape.annotate_onnx(source, assume=["batch == 1", "n <= 8", "m == n"])
    assert shapes(annotated.graph.input) == {"x": [1, "n", "m"]}
    assert shapes(annotated.graph.output) == {"y": [1, "n", "m"]}
    assert symshape.annotate_onnx(source).graph.input == source.graph.input


def test_a_dim_without_a_name_gets_the_one_that_annotations_use():
    source = model("float[?,?] x", "y = ReduceSum<keepdims=0>(x, ones)")
    annotated = symshape.annotate_onnx(source)
    assert shapes(annotated.graph.input, annotated.graph.output) == {
        "x": ["x_dim0", 0],
        "y": ["x_dim0"],
    }


def test_assumptions_are_in_the_metadata_only_while_formulas_rest_on_them():
    source = model(
        "float[n] x", "s = Shape(x) f = Cast<to=1>(s) k = Cast<to=7>(f) y = Expand(x, k)"
    )
    annotated = symshape.annotate_onnx(source)
    assert metadata(annotated) == {"symshape.assumptions": "n <= 16777216"}
    plain = symshape.SymbolEngine(assumptions=())
    assert metadata(symshape.annotate_onnx(annotated, engine=plain)) == {}


def test_declared_shapes_that_hold_in_the_usual_case_are_one_note():
    nodes = """a = Shape(x) b = Shape(z) most = Max(a, b) least = Min(a, b) y = Expand(half, most)
        v = Expand(half, least) w = Relu(y) u = Concat<axis=0>(x, x)"""
    outputs = "float[n] y, float[m] v, float[m] w, float[n] u"
    found = symshape.from_onnx(model("float[n] x, float[m] z", nodes, outputs)).diagnostics
    assert [d.kind for d in found] == ["conflict", "note"] and "'u'" in found[0].message


@pytest.mark.parametrize(
    ("nodes", "fact"),
    [
        ("r = Slice(x, zeros, fours)", "n >= 4"),
        ("found = NonZero(x) r = Slice(found, zeros, fours, ones)", "nonzero_found >= 4"),
        ("r = Slice(x, zeros, fours)", None),
    ],
)
def test_no_annotation_rests_on_a_fact_that_no_runtime_checks(nodes, fact):
    source, engine = model("float[n] x", f"{nodes} y = Shape(r)", "int64[?] y"), None
    if fact is None:
        (engine := symshape.SymbolEngine()).dim("n", min=4)
    annotated = symshape.annotate_onnx(source, assume=fact or (), engine=engine)
    for n in (2, 6):
        assert session(annotated).run(None, {"x": np.ones(n, "f4")})[0][-1] == min(n, 4)


def test_no_annotation_reads_the_name_of_a_mask_as_a_formula():
    """The mask must have `past + seq` elements, so its name would imply `seq == 1`."""
    nodes = """keys = Concat<axis=0>(cache, x) a = Unsqueeze(keys, zeros) b = Unsqueeze(mask, zeros)
        both = Concat<axis=0>(a, b) r = Neg(x) y = Shape(r)"""
    source = model("float[past] cache, float[seq] x, float[t] mask", nodes, "int64[1] y")
    source.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "past + 1"
    assert symshape.annotate_onnx(source).graph.input == source.graph.input
    annotated = symshape.annotate_onnx(source, assume="past == 2")
    feeds = {name: np.ones(n, "f4") for name, n in {"cache": 2, "x": 3, "mask": 5}.items()}
    assert session(annotated).run(None, feeds)[0] == 3


def test_no_annotation_rests_on_the_range_of_float16():
    nodes = """s = Shape(x) h = Cast<to=10>(s) d = Add(h, h) k = Cast<to=7>(d) r = Expand(half, k)
        y = Shape(r)"""
    annotated = symshape.annotate_onnx(model("float[n] x", nodes, "int64[1] y"))
    assert metadata(annotated) == {} and shapes(annotated.graph.value_info)["r"] != ["2*n"]


POOL = """p = MaxPool<kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1>(x)
    y = Shape(p)"""


@pytest.mark.parametrize(
    ("inputs", "nodes", "outputs", "shapes"),
    [
        (
            "float[-1,-1] x",
            "c = Flatten<axis=0>(x) y = Slice(c, zeros, zeros, zeros)",
            "float[?,?] y",
            {"x": (2, 3)},
        ),
        (
            "float[-1,3] x",
            "s = Shape<start=1>(x) t = Concat<axis=0>(s, last) r = Reshape(x, t) y = Neg(r)",
            "float[-1,-1] y",
            {"x": (2, 3)},
        ),
        (
            "float[n] x, float[k] z",
            "s = Cast<to=7>(z) y = Expand(x, s)",
            "float[?,?] y",
            {"x": (3,), "z": (2,)},
        ),
        (
            "float[a,b] x, float[n] z",
            """s = Shape(z) t = Concat<axis=0>(s, last) r = Reshape(x, t) e = Exp(r)
            rows = ReduceSum<keepdims=0>(e, ones) m = ReduceMax(rows) v = Neg(z)
            w = Add(v, m) u = Abs(w) y = Concat<axis=0>(u, m)""",
            "float[?] y",
            {"x": (2, 3), "z": (0,)},
        ),
        ("float[1,1,5] x", POOL, "int64[3] y", {"x": (1, 1, 5)}),
        ("float[1,1,5] x", "y = local.Pooled(x)", "int64[3] y", {"x": (1, 1, 5)}),
        (
            "float[4] x",
            "r = Slice(x, twos, end, zeros, last) y = Shape(r)",
            "int64[1] y",
            {"x": (4,)},
        ),
    ],
    ids=["-1", "-1 in outputs", "no rank", "a case", "pool", "pool in a function", "Slice"],
)
def test_an_annotated_model_works_where_the_original_does(inputs, nodes, outputs, shapes):
    source = model(inputs, nodes, outputs, function("Pooled (x) => (y)", POOL))
    annotated = symshape.annotate_onnx(source)
    feeds = {name: np.ones(shape, "float32") for name, shape in shapes.items()}
    results = []
    for proto in (source, annotated):
        onnx.checker.check_model(proto, full_check=True)
        results += onnxruntime.InferenceSession(proto.SerializeToString()).run(None, feeds)
    np.testing.assert_array_equal(*results, strict=True)


def test_no_annotation_rests_on_an_assumed_case():
    nodes = "s = Shape(z) t = Concat<axis=0>(s, last) y = Reshape(x, t)"
    annotated = symshape.annotate_onnx(model("float[a,b] x, float[n] z", nodes))
    rows = shapes(annotated.graph.output)["y"][0]
    assert [eval(rows, {"a": 2, "b": 3, "n": n}) for n in (0, 3)] == [2, 3]


def test_a_scan_output_keeps_only_its_constant_dims_if_the_loop_may_make_no_trip():
    original = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (float[n,4] x, int64 k) => (float[?,?,?] y) <bool yes = {1}> {
        y = Loop(k, yes) <body = b (int64 i, bool c) => (bool d, float[?,?] item) {
            d = Identity(c)  item = Neg(x) }> }""")
    annotated = symshape.annotate_onnx(original)
    _, rows, columns = annotated.graph.output[0].type.tensor_type.shape.dim
    for k in (0, 2):
        (y,) = session(annotated).run(None, {"x": np.ones((3, 4), "f4"), "k": np.array(k)})
        assert y.shape[1:] == (eval(rows.dim_param, {"n": 3, "k": k}), columns.dim_value)


@pytest.mark.parametrize(("name", "size"), [("2*half", 5), ("n + 1", 0)])
def test_no_annotation_reads_the_name_of_a_lone_size_as_a_formula(name, size):
    """With one size for both halves, onnxruntime would give them one buffer and fold the Shape."""
    text = """g (float[k] x) => (float[?] y, int64[1] count)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] end = {9999}> {
        even = Slice(x, zero, end, zero, two)  odd = Slice(x, one, end, zero, two)
        a = Relu(even)  b = Neg(odd)  y = Concat<axis=0>(a, b)
        head = Slice(x, zero, one)  count = Shape(head) }"""
    source = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
    source.graph.input[0].type.tensor_type.shape.dim[0].dim_param = name
    annotated, feeds = symshape.annotate_onnx(source), {"x": np.ones(size, "f4")}
    assert annotated.graph.input == source.graph.input
    wanted, got = (session(each).run(None, feeds) for each in (source, annotated))
    assert [x.tolist() for x in got] == [x.tolist() for x in wanted]
