"""A written model loads, runs and passes the checker wherever the original did."""

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.rewriting import simplify_onnx
from tests.oracles.random_rewrites import session_of
from tests.rewriting.models import assert_close, assert_same, model, operators, simplified


def checked(original):
    onnx.checker.check_model(original, full_check=True)
    simple = simplify_onnx(original)
    onnx.checker.check_model(simple, full_check=True)
    assert simplify_onnx(simple) == simple
    return simple


def assert_same_when_optimised(original, simple, **feeds):
    wanted, got = (session_of(each, optimised=True).run(None, feeds) for each in (original, simple))
    for a, b in zip(wanted, got, strict=True):
        assert_close(b, a)


def test_an_inlined_branch_repeats_no_node_name():
    simple = simplified("""g (float[n] x) => (float[n] y) <bool c = {1}> { [n0] a = Relu(x)
        [n1] b = If(c) <then_branch = t () => (float[n] p) { [n0] u = Neg(a) [n2] p = Sin(u) },
                        else_branch = e () => (float[n] q) { [n0] q = Abs(a) }>
        [n2] y = Cos(b) }""")
    assert [node.name for node in simple.graph.node] == ["n0", "n0_1", "n2_1", "n2"]


def test_a_function_imports_the_opset_of_a_constant_put_into_it():
    original = model("""g (float[2,3] x) => (int64[2] a, float[2,3] b) { a, b = local.outer(x) }
        <domain: "local", opset_import: ["local": 1]>
        outer (x) => (a, b) { a = local.sizes(x)  b = local.act(x) }
        <domain: "local", opset_import: ["": 21]> sizes (x) => (a) { a = Shape(x) }
        <domain: "local", opset_import: ["": 21]> act (x) => (a) { a = Relu(x) }""")
    assert_same(original, checked(original))


@pytest.mark.parametrize(
    ("ir_version", "body"),
    [
        (3, "a = Shape(x)  r = Relu(x)  b = Shape(r) }"),
        (7, "a = Shape(x)  r = Relu(x)  b = Shape(r) }"),
        (
            3,
            """a = Shape(x)  b = If(c) <then_branch = t () => (int64[2] p) { p = Shape(x) },
            else_branch = e () => (int64[2] q) { u = Transpose(x)  q = Shape(u) }> }""",
        ),
        (
            8,
            """a = Shape(x)  r, b = local.f(x)  }
            <domain: "local", opset_import: ["": 8]>
            f (x) => (r, s) { r = Neg(x)  s = Shape(r) }""",
        ),
    ],
    ids=["IR 3", "IR 7", "subgraph", "function"],
)
def test_no_constant_node_holds_integers_before_opset_9(ir_version, body):
    last = ", float[2,3] r" if "local" in body else ""
    text = f"g (float[2,3] x, bool c) => (int64[2] a, int64[2] b{last}) {{ {body}"
    original = model(text, 8, ir_version)
    assert_same(original, checked(original))


@pytest.mark.parametrize(("dtype", "code"), [("int4", 22), ("float8e4m3fn", 17)])
def test_outputs_that_identity_cannot_copy_are_not_merged(dtype, code):
    original = model(f"""g (float[n] x) => ({dtype}[n] a, {dtype}[n] b)
        {{ i = Identity(x)  a = Cast<to = {code}>(i)  b = Cast<to = {code}>(x) }}""")
    assert operators(checked(original)) == ["Cast", "Cast"]


def test_what_gradient_names_stays():
    original = model("""g (float[2] a) => (float[2] da, float[2] db)
        <float[2] b = {1, 1}, float[2] k = {1, 1}> { i = Identity(a)  u = Mul(i, k)  c = Mul(u, b)
        da, db = ai.onnx.preview.training.Gradient<xs = ["i", "b"], y = "c">(a, k) }""")
    original.opset_import.add(domain="ai.onnx.preview.training", version=1)
    assert simplify_onnx(original).graph.node == original.graph.node


def test_a_quantisation_annotation_follows_its_tensor():
    original = model("""g (float[n] x) => (float[n] y, float[n] z) <float s = {0.1}>
        { a = Relu(x)  y = Identity(a)  b = Relu(x)  z = Neg(b)  dead = Abs(x) }""")
    for name in ("a", "b", "dead"):
        note = original.graph.quantization_annotation.add(tensor_name=name)
        note.quant_parameter_tensor_names.add(key="SCALE_TENSOR", value="s")
    graph = checked(original).graph
    assert [note.tensor_name for note in graph.quantization_annotation] == ["y", "b"]
    assert [node.output[0] for node in graph.node] == ["y", "b", "z"]
    assert [tensor.name for tensor in graph.initializer] == ["s"]


@pytest.mark.skipif(onnx.IR_VERSION < 11, reason="this onnx has no sharding")
def test_a_sharding_spec_follows_its_tensor():
    text = "g (float[n,4] x) => (float[n,4] y) { a = Identity(x)  b = Relu(a)  y = Identity(b) }"
    original = model(text, ir_version=11)
    original.configuration.add(name="pair", num_devices=2)
    placement = original.graph.node[1].device_configurations.add(configuration_id="pair")
    for name in "ab":
        placement.sharding_spec.add(tensor_name=name, device=[0, 1])
    (relu,) = checked(original).graph.node
    assert [spec.tensor_name for spec in relu.device_configurations[0].sharding_spec] == ["x", "y"]


def test_dims_written_as_minus_one_are_open():
    original = model("""g (float[-1,3,-1,-1] x) => (float[-1,-1,3] y) <int64[1] rest = {-1}> {
        lead = Shape<end=2>(x)  target = Concat<axis=0>(lead, rest)  flat = Reshape(x, target)
        y = Transpose<perm=[0,2,1]>(flat) }""")
    simple = checked(original)
    assert operators(simple) == ["Reshape", "Transpose"]
    assert_same_when_optimised(original, simple, x=np.ones((2, 3, 4, 5), "f4"))


def test_an_empty_tensor_is_reshaped_with_the_optimiser_on():
    original = model("""g (float[b,s,4] x) => (float[?,?,?] y)
        <int64[1] i = {0}, int64[1] j = {1}, int64[1] two = {2}> {
        h = Shape(x)  b = Gather(h, i)  s = Gather(h, j)  d = Mul(s, two)
        t = Concat<axis=0>(b, d, two)  y = Reshape(x, t) }""")
    assert_same_when_optimised(original, checked(original), x=np.ones((0, 3, 4), "f4"))


@pytest.mark.parametrize("idle", ["Identity(r)", "Cast<to=1>(r)", "Sigmoid(x)"])
def test_the_optimiser_does_not_quantise_a_float_output(idle):
    original = model(f"""g (float[a,b] x) => (float[?,?] f, float[?,?] y)
        <float s = {{0.5}}, uint8 z = {{128}}> {{ r = Sigmoid(x)  f = {idle}  t = Transpose(r)
        q = QuantizeLinear(t, s, z)  y = DequantizeLinear(q, s, z) }}""")
    assert_same_when_optimised(original, checked(original), x=np.ones((2, 3), "f4"))


def test_an_old_squeeze_with_unsorted_axes_is_inferred_rightly():
    text = """g (float[1,n,1] x) => (float[n] y)
        { s = Shape(x)  same = Reshape(x, s)  y = Squeeze<axes=[2, 0]>(same) }"""
    assert operators(checked(model(text, 8, 3))) == ["Squeeze"]


UNEVEN_IF = """g (float[n,k] x, bool c) => (float[?,?] z, float[?,?] w)
    <int64[1] i = {1}, int64[1] m = {-1}> { idle = Identity(x)  w = Abs(idle)
    y = If(c) <then_branch = p () => (float[] u) {
                   s = Shape(x)  d = Gather(s, i)  t = Concat<axis=0>(m, d)  u = Reshape(x, t) },
               else_branch = q () => (float[] v) { v = Concat<axis=1>(x, x) }>
    z = Neg(y) }"""


def test_an_if_of_opset_10_whose_branches_differ_in_shape_still_loads():
    original = model(UNEVEN_IF.replace("[n,k]", "[n,2]"), 10, 5)
    simple = checked(original)
    assert "Identity" not in operators(simple)
    assert_same(original, simple)


def test_sizes_at_which_no_model_would_load_are_refused():
    original = model("""g (float[n,k] x, int64 trips) => (float[?,?,?] y) <float[1,1] w = {2}> {
        y = Loop(trips, "") <body = b (int64 i, bool c) => (bool d, float[?,?] item) {
            d = Identity(c)  item = MatMul(x, w) }> }""")
    with pytest.raises(ss.ShapeError, match="ONNX's own shape inference"):
        simplify_onnx(original, assume="k == 2")


def test_a_loop_without_a_trip_stacks_the_same_empty_tensor():
    original = model("""g (float[n,4] x) => (float[?,?,?] y) <bool yes = {1}, int64 zero = {0}> {
        s = Shape(x)  trips = Gather(s, zero)  k = Neg(s)  t = Abs(k)  r = Reshape(x, t)
        y = Loop(trips, yes) <body = b (int64 i, bool c) => (bool d, float[?,?] item) {
            d = Identity(c)  item = Neg(r) }> }""")
    assert_same(original, checked(original))


def test_a_rank_that_onnx_cannot_infer_is_declared_for_a_part_of_the_shape():
    original = model("""g (float[a,b] x, bool c) => (float[?,?] y)
        <int64[1] zero = {0}, int64[1] last = {1}> {
        places = NonZero(x)  i = Transpose(places)  k = Shape(i)  e = Expand(i, k)
        found = GatherND(x, e)  r = Unsqueeze(found, zero)
        y = If(c) <then_branch = p () => (float[?,?] u) { s = Shape(r)  d = Gather(s, last)
                       f = Cast<to=1>(d)  g = Cast<to=7>(f)  u = Resize<axes=[1]>(x, "", "", g) },
                   else_branch = q () => (float[?,?] v) { v = Neg(x) }> }""")
    simple = checked(original)
    assert [value.name for value in simple.graph.value_info] == ["r"]
    assert_same(original, simple)


@pytest.mark.parametrize(
    "body",
    [
        "t = Concat<axis=0>(one, one, none)  y = Expand(x, t)",
        """e = Slice(x, zero, none)  k = Add(n, n)  t = Concat<axis=0>(none, k, one)
        y = Reshape(e, t)""",
    ],
    ids=["Expand", "Reshape"],
)
def test_a_size_that_is_always_zero_does_not_mislead_the_optimiser(body):
    original = model(
        f"""g (float[2,n,1] x) => (float[?,?,?] y) <int64[1] zero = {{0}}, int64[1] one = {{1}}>
        {{ s = Shape(x)  n = Gather(s, one)  none = Sub(n, n)  {body} }}""",
        opset=13,
    )
    assert_same_when_optimised(original, checked(original), x=np.ones((2, 3, 1), "f4"))


@pytest.mark.parametrize(
    ("argument", "body"),
    [
        ("Cast<to=17>(x)", "s = Shape(k)  n = Neg(a)  r = Reshape(n, s)"),
        ("Cast<to=22>(x)", "c = CastLike(a, k)  r = Cast<to=1>(c)"),
        ("Optional(x)", "i = Identity(k)  r = local.get(i)"),
    ],
)
def test_a_function_still_accepts_a_new_dtype_or_an_optional(argument, body):
    header = """<domain: "local", opset_import: ["": 21, "local": 1]>"""
    simplified(f"""g (float[2] x) => (float[2] y) {{ k = {argument}  y = local.f(k, x) }}
        {header} f (k, a) => (r) {{ {body} }}
        {header} get (k) => (r) {{ r = OptionalGetElement(k) }}""")


@pytest.mark.parametrize("mean", ["Constant<value = float[2] {1, 2}>()", "Abs(gain)"])
def test_the_statistics_that_training_overwrites_are_not_shared(mean):
    simplified(f"""g (float[2,2] x) => (float[2,2] y, float[2] new_mean)
        <float[2] gain = {{1, 2}}, float[2] bias = {{1, 2}}, float[2] variance = {{1, 2}}> {{
        mean = {mean}
        y, new_mean, v = BatchNormalization<training_mode=1>(x, gain, bias, mean, variance) }}""")


def test_training_inside_a_function_is_refused():
    original = model("""g (float[2,2] x) => (float[2,2] y) <float[2] k = {1, 2}> {
        y = local.f(x, k, k) } <domain: "local", opset_import: ["": 21]>
        f (x, a, b) => (y) { y, m, v = BatchNormalization<training_mode=1>(x, a, a, b, b) }""")
    with pytest.raises(ss.ShapeError, match="training mode"):
        simplify_onnx(original)


def test_the_wrong_declaration_of_an_output_does_not_reach_other_readers():
    original = model("""g (float[n] x, int64[1] end) => (float[1] y, int64[1] z)
        <int64[1] start = {0}> { a = Slice(x, start, end)  y = Identity(a)  z = Shape(a) }""")
    assert_same_when_optimised(original, checked(original), x=np.ones(5, "f4"), end=np.array([3]))


def test_the_offline_optimiser_takes_a_result_in_memory():
    """It moves all raw data out of the model, where ONNX's inference cannot read sizes."""
    optimizer = pytest.importorskip("onnxruntime.transformers.optimizer")
    original = model("""g (float[n,4] x) => (float[n,2,4] y) {
        lead = Shape<end=1>(x)  tail = Constant<value_ints = [2, 2]>()
        target = Concat<axis=0>(lead, tail)  h = MatMul(x, w)  r = Reshape(h, target)
        scales = Constant<value_floats = [1.0, 1.0, 2.0]>()  y = Resize(r, , scales) }""")
    original.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype="f4"), "w"))
    optimised = optimizer.optimize_model(simplify_onnx(original), opt_level=1).model
    assert operators(optimised) == ["MatMul", "Reshape", "Resize"]


def test_a_gradient_in_each_branch_names_that_branchs_values():
    branch = """b () => (float[2] dx) { r = Relu(x)  p = Mul(r, r)
        dx = ai.onnx.preview.training.Gradient<xs = ["r"], y = "p">(r) }"""
    original = model(f"""g (float[2] x, bool c) => (float[2] y)
        {{ y = If(c) <then_branch = {branch}, else_branch = {branch}> }}""")
    original.opset_import.add(domain="ai.onnx.preview.training", version=1)
    for attribute in checked(original).graph.node[0].attribute:
        relu, product, gradient = attribute.g.node
        named = {a.name: a.s.decode() or a.strings[0].decode() for a in gradient.attribute}
        assert named == {"xs": relu.output[0], "y": product.output[0]}
