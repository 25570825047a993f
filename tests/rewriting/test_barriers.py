"""onnxruntime sees more of a simplified model than of its original. That must do no harm."""

import numpy as np
import onnx
import pytest

from symshape.rewriting import simplify_onnx
from tests.oracles.random_rewrites import session_of
from tests.rewriting.models import model, operators

SCALES = "float fine = {0.125}, float coarse = {0.25}, uint8 zero = {128}"
PAIR = "q = QuantizeLinear(x, fine, zero)  a = DequantizeLinear(q, fine, zero)"
OTHER_PAIR = "r = QuantizeLinear(b, coarse, zero)  y = DequantizeLinear(r, coarse, zero)"
X = np.array([1.6, 1.9, 0.1, 0.4], "f4")


def assert_runs_alike(original, requests, **options):
    """With the optimiser off and on. Returns the simplified model."""
    simple = simplify_onnx(original, **options)
    assert simplify_onnx(simple) == simple
    for optimised in (False, True):
        before, after = session_of(original, optimised), session_of(simple, optimised)
        for feeds in requests:
            wanted = before.run([value.name for value in simple.graph.output], feeds)
            for got, each in zip(after.run(None, feeds), wanted, strict=True):
                np.testing.assert_array_equal(got, each, strict=True)
    return simple


@pytest.mark.parametrize(
    "between",
    [
        "s = Shape(a)  b = Expand(a, s)",
        "s = Shape(x)  b = Expand(a, s)",
        "s = Shape(x)  b = Expand(a, four)",
        "s = Shape(a)  b = Identity(a)",
        "u = Neg(a)  s = Shape(u)  b = Identity(a)",
        "s = Shape(x)  n = Div(s, four)  one = Cast<to=1>(n)  b = Mul(a, one)",
        """s = Shape(x)  is = Equal(s, four)  b = If(is) <
            then_branch = p () => (float[?] u) { u = Identity(a) },
            else_branch = e () => (float[?] v) { v = Neg(a) }>""",
    ],
)
@pytest.mark.parametrize("keep", [(), "y"])
def test_fixing_a_dim_does_not_merge_two_quantisations(between, keep):
    original = model(f"""g (float[n] x) => (float[?] y, int64[1] s)
        <{SCALES}, int64[1] four = {{4}}> {{ {PAIR}  {between}  {OTHER_PAIR} }}""")
    assert_runs_alike(original, [{"x": X}], assume="n == 4", keep=keep)


@pytest.mark.parametrize("between", ["b = Identity(a)", "b = Identity(a)  z = Neg(a)"])
def test_quantisations_that_no_size_affects_get_no_barrier(between):
    outputs = "float[n] y" + ", float[n] z" * ("z" in between)
    original = model(
        f"g (float[n] x) => ({outputs}) <{SCALES}> {{ {PAIR} {between} {OTHER_PAIR} }}"
    )
    assert "Sum" not in operators(assert_runs_alike(original, [{"x": X}], assume="n == 4"))


@pytest.mark.parametrize(
    "reader",
    [
        """If(flag) <then_branch = p () => (float[1,n] u) { u = Abs(b) },
            else_branch = e () => (float[1,n] v) { v = Neg(b) }>""",
        """Loop(twice, flag, b) <body = l (int64 i, bool c, float[1,n] u) => (bool d, float[1,n] v)
            { d = Identity(c)  v = Add(u, b) }>""",
    ],
)
def test_a_subgraph_reads_no_value_onto_which_a_quantisation_moves(reader):
    original = model(f"""g (float[n] x, bool flag) => (float[1,n] z)
        <{SCALES}, int64[1] front = {{0}}, int64 twice = {{2}}> {{ {PAIR}
        b = Unsqueeze(a, front)  unread = QuantizeLinear(b, fine, zero)  z = {reader} }}""")
    assert "Sum" in operators(simplify_onnx(original))  # Otherwise onnxruntime would abort.
    assert_runs_alike(original, [{"x": X, "flag": np.array(flag)} for flag in (False, True)])


@pytest.mark.parametrize("pool", ["MaxPool", "AveragePool"])
@pytest.mark.parametrize("facts", ["c == 16", "c == 16, h == 1"])
def test_a_pool_that_may_give_nothing_keeps_its_plain_kernel(pool, facts):
    original = model(
        f"g (float[1,c,h,4] x) => (float[1,c,?,3] y) {{ y = {pool}<kernel_shape=[2,2]>(x) }}", 19
    )
    assert operators(simplify_onnx(original, assume=facts)) in ([], ["Shape", "Reshape", pool])
    assert_runs_alike(original, [{"x": np.ones((1, 16, 1, 4), "f4")}], assume=facts)


@pytest.mark.parametrize(
    ("channels", "facts"), [("16", "n == 1"), ("c", "c == 3"), ("c", "c == 16, h == 2")]
)
def test_other_pools_get_no_barrier(channels, facts):
    original = model(f"""g (float[n,{channels},h,4] x) => (float[?,?,?,3] y)
        {{ y = MaxPool<kernel_shape=[2,2]>(x) }}""")
    assert operators(simplify_onnx(original, assume=facts)) == ["MaxPool"]


@pytest.mark.parametrize(
    "otherwise",
    ["v = Neg(x)", "s = Shape(x)  v = Reshape(x, s)", "s = Shape(z)  v = ConstantOfShape(s)"],
)
@pytest.mark.parametrize("flag", ["bool", "bool[1,1]"])
def test_the_branches_of_an_old_if_may_still_differ_in_shape(otherwise, flag):
    text = f"""g (float[n] x, float[m] z, {flag} flag) => (float[?] y, int64[1] size) {{
        y = If(flag) <then_branch = p () => (float[?] u) {{ u = Concat<axis=0>(x, x) }},
                      else_branch = e () => (float[?] v) {{ {otherwise} }}>
        size = Shape(y) }}"""
    flags = [np.full((1, 1) if "[" in flag else (), value) for value in (False, True)]
    requests = [{"x": X, "z": X[:3], "flag": each} for each in flags]
    simple = assert_runs_alike(model(text, 10, 5), requests, assume="n == 4")
    onnx.checker.check_model(simple, full_check=True)


@pytest.mark.parametrize(
    "node",
    [
        'MaxPool<kernel_shape = [2], dilations = [3], auto_pad = "SAME_UPPER">(x)',
        'Resize<axes = [-1, -2], keep_aspect_ratio_policy = "not_larger">(x, , , sizes)',
        "Slice(x, last, end, last, last)",
    ],
)
def test_fixed_dims_do_not_make_onnxruntime_fold_a_size_that_it_computes_otherwise(node):
    original = model(f"""g (float[1,c,n] x) => (int64[3] y, float[?,?,?] r)
        <int64[2] sizes = {{2, 2}}, int64[1] last = {{-1}}, int64[1] end = {{{2**63 - 1}}}>
        {{ r = {node}  y = Shape(r) }}""")
    x = np.arange(32, dtype="f4").reshape(1, 4, 8)
    assert_runs_alike(original, [{"x": x}], assume="c == 4, n == 8")


@pytest.mark.parametrize("opset", [7, 10])
@pytest.mark.parametrize(
    ("then", "otherwise"),
    [
        ("Concat<axis=0>(x, x)", "v = Neg(z)"),
        ("Concat<axis=0>(x, x)", "s = Shape(x)  v = Reshape(x, s)"),
        ("Tile(x, thrice)", "v = Neg(z)"),
    ],
)
def test_the_branches_of_an_old_if_in_a_function_may_still_differ_in_shape(then, otherwise, opset):
    text = f"""g (float[n] a, float[m] b, bool c) => (float[?] r, int64[1] size)
        <int64[1] three = {{3}}> {{ r = local.choose(a, b, c, three)  size = Shape(r) }}
        <domain: "local", opset_import: ["": {opset}]> choose (x, z, flag, thrice) => (y) {{
            y = If(flag) <then_branch = p () => (float[?] u) {{ u = {then} }},
                          else_branch = e () => (float[?] v) {{ {otherwise} }}> }}"""
    requests = [{"a": X, "b": X[:3], "c": np.array(flag)} for flag in (False, True)]
    simple = assert_runs_alike(model(text, opset, 8), requests, assume="n == 4")
    onnx.checker.check_model(simple, full_check=True)


@pytest.mark.parametrize(
    ("size", "item", "facts"), [("n", "Neg(x)", "n == 4"), ("4", "Reshape(x, s)", ())]
)
def test_a_loop_in_a_function_gives_the_same_empty_scan_output(size, item, facts):
    original = model(f"""g (float[{size}] a, int64 m) => (float[?,?] r) {{ r = local.stack(a, m) }}
        <domain: "local", opset_import: ["": 21]> stack (x, trips) => (y) {{
            y = Loop(trips, "") <body = b (int64 i, bool c) => (bool d, float[?] o) {{
                d = Identity(c)  t = Shape(x)  s = Abs(t)  o = {item} }}> }}""")
    assert_runs_alike(original, [{"a": X, "m": np.array(trips)} for trips in (0, 2)], assume=facts)
