"""Rewrites inside If, Loop, Scan and functions."""

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.rewriting import simplify_onnx
from tests.rewriting.models import model, operators, run, simplified

CONSTANTS = "<int64[1] one = {1}, int64[2] tail = {2, 2}, int64 thrice = {3}, bool yes = {1}>"
SPLIT = "lead = Shape<end=1>({0})  target = Concat<axis=0>(lead, tail)  {1} = Reshape({0}, target)"


def branching(test, then, otherwise, result="float[?,?]", after="y = Identity(r)"):
    """The branches both name their result t."""
    return f"""g (float[n,4] x, float[m,4] z) => ({result} y) {CONSTANTS} {{ {test}
        r = If<then_branch = a () => ({result} t) {{ {then} }},
               else_branch = b () => ({result} t) {{ {otherwise} }}>(c)
        {after} }}"""


IS_ONE = "s = Shape<end=1>(x)  c = Equal(s, one)"


def test_a_decided_if_is_inlined():
    text = branching("s = Shape<start=1>(x)  c = Equal(s, one)", "t = Abs(x)", "t = Neg(x)")
    assert operators(simplified(text)) == ["Neg"]


@pytest.mark.parametrize(("size", "kept"), [(1, "Abs"), (2, "Neg")])
def test_setting_a_dim_decides_an_if(size, kept):
    original = model(branching(IS_ONE, "t = Abs(x)", "t = Neg(x)"))
    assert operators(simplify_onnx(original, assume=f"n == {size}")) == [kept]


def test_a_branch_is_rewritten_with_the_outer_shapes():
    text = branching(IS_ONE, SPLIT.format("x", "t"), SPLIT.format("z", "t"), "float[?,2,2]")
    assert operators(simplified(text)) == ["Shape", "Equal", "If", "Reshape", "Reshape"]


def test_a_branch_knows_its_condition():
    first_row = "u = Slice(x, none, one, none)  t = Neg(u)"
    test = "none = Sub(one, one) " + IS_ONE
    simple = simplified(branching(test, first_row, first_row))
    assert operators(simple) == ["Shape", "Equal", "If", "Neg", "Slice", "Neg"]


def test_what_a_branch_needs_holds_only_in_it():
    """The MatMul needs n == m. Outside it, the Slice is not idle."""
    text = branching(
        IS_ONE,
        "w = Transpose(x)  t = MatMul(w, z)",
        "none = Sub(one, one)  t = Slice(z, none, s, none)",
        after="zero = Sub(one, one)  u = Slice(z, zero, s, zero)  y = Concat<axis=1>(r, r)",
    ).replace("(float[?,?] y)", "(float[?,?] y, float[?,4] u)")
    assert operators(simplified(text))[-2:] == ["Slice", "Concat"]


def test_a_branch_that_only_passes_a_value_on_keeps_a_node():
    simple = simplified(branching(IS_ONE, "u = Identity(x)  t = Identity(u)", "t = Cast<to=1>(z)"))
    assert operators(simple)[-2:] == ["Identity", "Identity"]


def looping(body):
    return f"""g (float[n,4] x) => (float[?,?] y) {CONSTANTS} {{
        y = Loop<body = b (int64 i, bool go, float[?,?] state) => (bool more, float[?,?] next) {{
            more = Identity(go)  {body} }}>(thrice, yes, x) }}"""


def test_a_shape_that_a_loop_keeps_is_known_in_it():
    simple = simplified(looping("s = Shape(x)  u = Expand(state, s)  next = Neg(u)"))
    assert operators(simple) == ["Loop", "Neg", "Identity"]


def test_a_shape_that_a_loop_changes_is_open_in_it():
    body = """s = Shape<end=1>(x)  zero = Sub(one, one)  first = Slice(state, zero, s, zero)
        next = Concat<axis=0>(state, first)"""
    assert "Slice" in operators(simplified(looping(body)))


def test_a_scan_knows_the_shape_of_its_items():
    simple = simplified(
        f"""g (float[n,m,4] x) => (float[n,m,2,2] y) {CONSTANTS} {{ y = Scan<num_scan_inputs = 1,
        body = b (float[m,4] item) => (float[m,2,2] t) {{ {SPLIT.format("item", "t")} }}>(x) }}""",
        sizes=(1, 2, 3),
    )
    assert operators(simple) == ["Scan", "Reshape"]


def calling(calls, body, attributes=""):
    return f"""g (float[n,4] x, float[m,8] z) => (float[?,?,?] a, float[?,?,?] b) {{ {calls} }}
        <domain: "local", opset_import: ["": 21]> F {attributes} (v) => (t) {{ {body} }}"""


def test_a_function_is_rewritten_with_what_holds_at_all_calls():
    body = "tail = Constant<value = int64[2] {2, -1}>() " + SPLIT.format("v", "t")
    simple = simplified(calling("a = local.F(x)  b = local.F(z)", body))
    assert operators(simple.functions[0]) == ["Reshape"]


def test_a_size_that_differs_between_calls_is_not_folded():
    body = """s = Shape<start=1>(v)  f = Cast<to=1>(s)  u = Mul(v, f)
        zero = Constant<value = int64[1] {0}>()  t = Unsqueeze(u, zero)"""
    assert "Shape" in operators(
        simplified(calling("a = local.F(x)  b = local.F(z)", body)).functions[0]
    )
    alike = simplified(calling("a = local.F(x)  w = Neg(x)  b = local.F(w)", body))
    assert operators(alike.functions[0]) == ["Mul", "Unsqueeze"]


def test_a_node_with_the_callers_attribute_is_left_to_it():
    body = """zero = Constant<value = int64[1] {0}>()  u = Unsqueeze(v, zero)
        t = Transpose<perm: ints = @order>(u)"""
    calls = "a = local.F<order=[0,1,2]>(x)  b = local.F<order=[0,2,1]>(x)"
    simplified(calling(calls, body, "<order>"))


def test_a_function_that_nothing_calls_goes():
    body = "zero = Constant<value = int64[1] {0}>()  t = Unsqueeze(v, zero)"
    calls = """dead = local.F(x)  k = Constant<value = int64[1] {0}>()
        a = Unsqueeze(x, k)  b = Unsqueeze(z, k)"""
    assert not simplified(calling(calls, body)).functions


def test_another_operators_subgraph_follows_a_value_that_moves():
    original = model("""g (float[n] x) => (float[n] y) { u = Neg(x)  v = Identity(u)
        y = com.example.Search<body = b (float[n] ids) => (float[n] t) { t = Add(ids, v) }>(x) }""")
    simple = simplify_onnx(original)
    assert operators(simple) == ["Neg", "Search", "Add"]
    assert simple.graph.node[1].attribute[0].g.node[0].input == ["ids", "u"]


def test_setting_a_flag_decides_an_if():
    original = model("""g (float[n] x, bool[1] cached) => (float[n] y) { y = If<
        then_branch = a () => (float[n] t) { t = Abs(x) },
        else_branch = b () => (float[n] t) { t = Neg(x) }>(cached) }""")
    simple = simplify_onnx(original, assume="not cached", unchecked=True)
    assert operators(simple) == ["Neg"]
    assert run(simple, {"x": np.ones(1, "f4"), "cached": np.array([False])}) == [-1]


@pytest.mark.parametrize("facts", [[], ["not f"]])
def test_no_size_is_taken_from_an_input_that_the_branch_taken_ignores(facts):
    original = model("""g (float[b,p] past, float[b,s] x, bool f) => (float[?] z) { y = If<
        then_branch = t () => (float[?,?] a) { a = Concat<axis=1>(past, x) },
        else_branch = e () => (float[?,?] q) { q = Neg(x) }>(f)
        k = Shape<end=1>(y)  z = ConstantOfShape(k) }""")
    feeds = {"past": np.ones((0, 0), "f4"), "x": np.ones((2, 3), "f4"), "f": np.array(False)}
    assert run(simplify_onnx(original, assume=facts), feeds)[0].shape == (2,)


def test_a_loop_without_a_trip_goes_with_its_body_that_cannot_run():
    original = model("""g (float[n,m] x, int64 k) => (float[?,?] y) <float[1,1] w = {2}> { y = Loop<
        body = b (int64 i, bool c, float[?,?] u) => (bool c, float[?,?] v) { v = MatMul(x, w) }
        >(k, "", x) }""")
    assert operators(simplify_onnx(original, assume=["m == 0", "k == 0"])) == ["Identity"]


@pytest.mark.parametrize("facts", [["m == 0"], ["k == -1"]])
def test_a_loop_goes_if_its_limit_is_never_positive(facts):
    original = model("""g (float[n,m] x, int64 k) => (float[?,?] y) <float[1,1] w = {2}> { y = Loop<
        body = b (int64 i, bool c, float[?,?] u) => (bool c, float[?,?] v) { v = MatMul(x, w) }
        >(k, "", x) }""")
    assert operators(simplify_onnx(original, assume=facts, unchecked=True)) == ["Identity"]


@pytest.mark.parametrize(
    "nodes",
    [
        "z = SequenceConstruct(x, x)",
        """z = If<then_branch = a () => (seq(float[?]) p) { p = SequenceConstruct(x, x) },
            else_branch = b () => (seq(float[?]) q) { q = SequenceEmpty() }>(f)""",
        """z = Loop<body = b (int64 i, bool c, seq(float[?]) u) => (bool d, seq(float[?]) v)
            { d = Identity(c)  v = SequenceInsert(u, x) }>(never, "", y)""",
    ],
)
def test_no_sequence_passes_through_an_identity_of_an_opset_that_takes_none(nodes):
    ends = "(float[n] x, bool f) => (seq(float[?]) y, seq(float[?]) z) <int64 never = {0}>"
    original = model(f"g {ends} {{ y = SequenceConstruct(x, x)  {nodes} }}", opset=13)
    simple = simplify_onnx(original)
    onnx.checker.check_model(simple, full_check=True)
    feeds = {"x": np.ones(1, "f4"), "f": np.array(True)}
    assert run(simple, feeds) == run(original, feeds)


@pytest.mark.parametrize("trips", ["trips = Identity(thrice)", "trips = Size(x)"])
@pytest.mark.parametrize(
    "step",
    [
        "a2 = Identity(b)  b2 = Concat<axis=0>(b, x)",  # The size of `a` changes one trip late.
        "a2 = Concat<axis=0>(a, a)  b2 = Identity(b)",  # No formula covers all trips.
        "a2 = Identity(b)  b2 = Slice(a, one, end, none)",
    ],
)
def test_a_size_in_a_loops_state_is_not_taken_from_the_first_trip(step, trips):
    simplified(
        f"""g (float[n,1] x) => (float[?,?] p, float[?,?] q, int64[?,2] shapes)
        <int64[1] one = {{1}}, int64[1] none = {{0}}, int64[1] end = {{3}}, int64 thrice = {{3}},
         bool yes = {{1}}> {{ {trips}  s = Shape(x)
        p, q, shapes = Loop<body = step (int64 i, bool go, float[?,?] a, float[?,?] b)
            => (bool more, float[?,?] a2, float[?,?] b2, int64[2] gap) {{
            more = Identity(go)  now = Shape(a)  gap = Sub(now, s)  {step}
            }}>(trips, yes, x, x) }}"""
    )


@pytest.mark.parametrize(("opset", "ir_version"), [(8, 3), (21, 10)])
@pytest.mark.parametrize("condition", ["yes", "flag"])
def test_equal_constants_from_inside_and_outside_a_branch_are_one(condition, opset, ir_version):
    text = f"""g (float[6] x, float[2,3] z, bool flag) => (float[2,3] y, int64[2] size) {{
        yes = Constant<value = bool {{1}}>()  y = If({condition}) <
            then_branch = p () => (float[2,3] u) {{ s = Shape(z)  u = Reshape(x, s) }},
            else_branch = e () => (float[2,3] v) {{ t = Shape(z)  w = Neg(x)  v = Reshape(w, t) }}>
        size = Shape(y) }}"""
    simple = simplify_onnx(model(text, opset, ir_version))
    assert simplify_onnx(simple) == simple
    assert [tensor.name for tensor in simple.graph.initializer] == ["size"]


def test_equal_constants_that_leave_two_branches_of_an_old_model_are_one():
    text = """g (float[6] x, float[2,3] z, bool flag) => (float[2,3] y) { y = If(flag) <
        then_branch = p () => (float[2,3] u) { s = Shape(z)  u = Reshape(x, s) },
        else_branch = e () => (float[2,3] v) { t = Shape(z)  w = Neg(x)  v = Reshape(w, t) }> }"""
    simple = simplify_onnx(model(text, 8, 3))
    assert len(simple.graph.initializer) == 1
    assert simplify_onnx(simple) == simple


def shadowing(outer, otherwise):
    """One branch has an initializer `w` of 100, and the main graph has a `w` too."""
    return f"""g (float[1] x, bool c) => (float[1] y, float[1] z) {{ w = {outer}  z = Abs(w)
        y = If(c) <then_branch = a () => (float[1] p) <float[1] w = {{100}}> {{ p = Add(x, w) }},
                   else_branch = b () => (float[1] q) {{ q = {otherwise} }}> }}"""


def assert_both_branches_agree(original, **feeds):
    simple = simplify_onnx(original)
    for flag in (True, False):
        request = {**feeds, "c": np.array(flag)}
        for got, wanted in zip(run(simple, request), run(original, request), strict=True):
            np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize("outer", ["Neg(x)", "Constant<value = float[1] {10}>()"])
def test_an_initializer_that_hides_what_the_other_branch_reads_is_refused(outer):
    with pytest.raises(ss.ShapeError, match="'w' is ambiguous in If 'y'"):
        simplify_onnx(model(shadowing(outer, "Mul(x, w)")))


@pytest.mark.parametrize(
    ("outer", "otherwise"),
    [("Neg(x)", "Abs(x)"), ("Constant<value = float[1] {100}>()", "Mul(x, w)")],
)
def test_an_initializer_may_hide_an_unread_or_an_equal_value(outer, otherwise):
    assert_both_branches_agree(model(shadowing(outer, otherwise)), x=np.ones(1, "f4"))


@pytest.mark.parametrize(
    ("odd", "node"),
    [
        ("int64[1] {2}", "CenterCropPad(x, odd)"),
        ("int64[2] {1, 1}", "NonMaxSuppression(x, scores, odd)"),
        ("int64[1,2] {1, 3}", "SplitToSequence<axis = 2>(x, odd)"),
        ("int64[0] {}", "SplitToSequence<axis = 2>(x, odd)"),
        ("float[1,2] {1, 1}", "STFT(odd, one, odd)"),
        ("uint8[1,1,0] {}", "ConvInteger(bytes, odd)"),
        ("uint8[1,1,0] {}", "QLinearConv(bytes, s, z, odd, s, z, s, z)"),
    ],
)
def test_a_branch_with_an_argument_that_only_onnxruntime_accepts_is_kept(odd, node):
    """The inner If hides the argument's shape from ONNX's inference, which would refuse it."""
    tensor = "ConcatFromSequence<axis = 2>" if "Sequence" in node else "Identity"
    original = model(f"""g (float[1,1,4] x, bool c) => (float[?,?,?] y)
        <float[1,1,1] scores = {{1}}, int64 one = {{1}},
         uint8[1,1,2] bytes = {{1, 2}}, float s = {{1}}, uint8 z = {{0}},
         int64[1] zero = {{0}}, bool yes = {{1}}> {{
        y = If(c) <else_branch = b () => (float[] q) {{ q = Neg(x) }},
            then_branch = a () => (float[] p) {{ k = Constant<value = {odd}>()
                odd = If(yes) <then_branch = d () => (u) {{ u = Identity(k) }},
                               else_branch = e () => (v) {{ v = Unsqueeze(k, zero) }}>
                r = {node}
                t = {tensor}(r)  n = Size(t)  f = Cast<to = 1>(n)  p = Add(x, f) }}> }}""")
    assert_both_branches_agree(original, x=np.ones((1, 1, 4), "f4"))


def test_a_branch_that_gives_gemm_a_vector_is_kept():
    original = model("""g (float[2] x, bool c) => (float[?,2] y) <float[2,2] w = {1, 2, 3, 4}> {
        r = If(c) <then_branch = a () => (float[] p) { p = Neg(w) },
                   else_branch = b () => (float[] q) { q = Neg(x) }>
        y = Gemm(r, w) }""")
    assert_both_branches_agree(original, x=np.ones(2, "f4"))
