"""Each rewrite applies where its fact holds, and nowhere else."""

import numpy as np
import pytest

from symshape.rewriting import simplify_onnx
from tests.rewriting.models import END, constant, ints, model, operators, run, simplified

CONSTANTS = f"""<int64[1] zero = {{0}}, int64[1] one = {{1}}, int64[1] two = {{2}},
    int64[1] last = {{-1}}, int64[1] end = {{{END}}}, int64 first = {{0}}, int64 step = {{1}},
    bool yes = {{1}}, float half = {{0.5}}>"""


def graph(body, result="float[?,?,?]", inputs="float[a,b,4] x"):
    return f"g ({inputs}) => ({result} y) {CONSTANTS} {{ {body} }}"


@pytest.mark.parametrize(
    "idle",
    [
        "t = Identity(x)",
        "s = Shape(x)  t = Reshape(x, s)",
        "s = Shape(x)  t = Expand(x, s)",
        f"s = {ints(1, 1, 1)}  t = Tile(x, s)",
        f"s = {ints(0, 0, 0, 0, 0, 0)}  t = Pad(x, s)",
        "t = Slice(x, zero, end, one)",
        "s = Shape<end=1>(x)  t = Slice(x, zero, s, zero)",
        "t = Cast<to=1>(x)",
        "t = CastLike(x, half)",
        "t = Transpose<perm=[0,1,2]>(x)",
        "u = Transpose<perm=[1,2,0]>(x)  t = Transpose<perm=[2,0,1]>(u)",
        "u = Abs(x)  t = Where(yes, x, u)",
        "c = Less(x, half)  t = Where(c, x, x)",
        "u = Unsqueeze(x, one)  t = Squeeze(u, one)",
        "u = Slice(x, zero, zero, one)  t = Concat<axis=1>(u, x)",
        "t = Split<axis=1, num_outputs=1>(x)",
        "t = Dropout(x, half)",
        "k = Constant<value = float {1}>()  t = Div(x, k)",
        "s = Shape<end=1>(x)  n = Squeeze(s)  i = Range(first, n, step)  t = Gather(x, i)",
    ],
)
def test_idle_nodes_go(idle):
    text = graph(f"{idle}  y = Cos(t)")  # This hides the sign of a zero, which Where may change.
    assert operators(simplified(text)) == ["Cos"]


@pytest.mark.parametrize(
    ("busy", "kept"),
    [
        (f"s = {ints(0, 0, 1, 0, 0, -1)}  y = Pad(x, s)", ["Pad"]),
        ("y = Slice(x, zero, two, one)", ["Slice"]),
        ("u = Cast<to=6>(x)  y = Cast<to=1>(u)", ["Cast", "Cast"]),
        ("u = ReduceMax(x, one)  y = Where(yes, u, x)", ["ReduceMax", "Where"]),
        ("k = Constant<value = float {0}>()  y = Add(x, k)", ["Add"]),  # It turns -0.0 into 0.0.
    ],
)
def test_nodes_that_only_look_idle_stay(busy, kept):
    assert operators(simplified(graph(busy))) == kept


def test_a_transpose_of_equal_sizes_stays():
    text = graph("y = Transpose(x)", "float[n,n]", "float[n,n] x")
    assert operators(simplified(text)) == ["Transpose"]


@pytest.mark.parametrize("opset", [11, 13, 15, 21])
def test_a_reshape_copies_what_it_can(opset):
    body = f"""s = Shape(x)  lead = Slice(s, zero, two)  tail = {ints(2, 2)}
        target = Concat<axis=0>(lead, tail)  y = Reshape(x, target)"""
    simple = simplified(graph(body, "float[a,b,2,2]"), opset)
    assert constant(simple, simple.graph.node[0].input[1]) == [0, 0, 2, 2]


MERGE = f"""s = Shape(x)  a = Gather(s, zero)  b = Gather(s, one)  four = {ints(4)}
    n = Mul(b, four)  target = Concat<axis=0>(a, n)  y = Reshape(x, target)"""


def test_minus_one_needs_the_other_sizes_to_be_positive():
    text = graph(MERGE, "float[a,?]")
    assert "Shape" in operators(simplified(text))
    simple = simplified(text, sizes=(1, 2, 3), assume="a >= 1", unchecked=True)
    assert constant(simple, simple.graph.node[0].input[1]) == [0, -1]


def test_a_size_that_may_be_zero_keeps_meaning_copy():
    body = "s = Shape(z)  y = Reshape(x, s)"
    simple = simplified(graph(body, "float[?,?]", "float[a,b] x, float[c,d] z"))
    assert operators(simple) == ["Shape", "Reshape"]


def test_a_chain_of_views_becomes_one():
    body = f"""u = Unsqueeze(x, zero)  s = {ints(-1, 4)}  v = Reshape(u, s)
        t = {ints(-1, 2, 2)}  y = Reshape(v, t)"""
    assert operators(simplified(graph(body))) == ["Reshape"]


def test_expand_gets_ones_where_sizes_stay():
    body = """u = Unsqueeze(x, one)  s = Shape(x)  a = Gather(s, zero)  rest = Slice(s, one, end)
        target = Concat<axis=0>(a, two, rest)  y = Expand(u, target)"""
    assert operators(simplified(graph(body, "float[a,2,b,4]"))) == ["Unsqueeze", "Expand"]


def test_broadcasting_needs_no_expanded_operand():
    body = "s = Shape(x)  e = ConstantOfShape<value = float[1] {3}>(s)  y = Min(x, e)"
    assert operators(simplified(graph(body))) == ["Min"]


def test_a_slice_counts_from_the_end_only_where_that_is_the_same():
    text = graph("s = Shape<end=1>(x)  n = Sub(s, two)  y = Slice(x, n, s, zero)")
    assert operators(simplified(text)) == ["Shape", "Sub", "Slice"]  # At a = 1, n is -1.
    assert operators(simplified(text, sizes=(2, 3, 4), assume="a >= 2", unchecked=True)) == [
        "Slice"
    ]


@pytest.mark.parametrize(("axis", "count"), [("zero", 1), ("last", 1), ("one", 2)])
def test_slices_are_joined_only_on_different_axes(axis, count):
    body = f"u = Slice(x, one, end, one)  y = Slice(u, last, zero, {axis}, last)"
    assert operators(simplified(graph(body))) == ["Slice"] * count


def test_each_size_is_computed_once_and_from_the_input():
    body = """u = Neg(x)  v = Abs(u)  s = Shape(u)  t = Shape(v)  a = Gather(s, first)
        b = Gather(t, first)  i = Range(first, a, step)  j = Range(first, b, step)  k = Add(i, j)
        f = Cast<to=1>(k)  w = Transpose(v)  y = Add(w, f)"""
    simple = simplified(graph(body))
    assert [n.input[0] for n in simple.graph.node if n.op_type == "Shape"] == ["x"]
    assert operators(simple).count("Range") == 1


def test_a_vector_is_rebuilt_from_its_formula():
    body = f"""s = Shape(x)  zeros = {ints(0, 0, 0)}  c = Concat<axis=0>(s, zeros)
        r = {ints(-1, 2)}  m = Reshape(c, r)  t = Transpose(m)  y = Reshape(t, last)"""
    assert len(operators(simplified(graph(body, "int64[6]")))) <= 3


def test_a_division_that_may_be_negative_is_not_taken_for_a_floor():
    body = f"""s = Shape<end=1>(x)  five = {ints(5)}  d = Sub(s, five)  q = Div(d, two)
        t = Add(q, one)  u = Sub(t, one)  y = Concat<axis=0>(u, s)"""
    simplified(graph(body, "int64[2]"), sizes=range(8))


def test_the_static_part_of_a_shape_is_folded():
    body = "s = Shape(x)  d = Gather(s, last)  f = Cast<to=1>(d)  r = Sqrt(f)  y = Div(x, r)"
    assert operators(simplified(graph(body))) == ["Div"]


@pytest.mark.parametrize("sliced", [False, True])
def test_a_gather_that_counts_through_a_corner(sliced):
    body = f"""s = Shape(x)  a = Gather(s, first)  b = Gather(s, step)
        n = {"Div(b, k)" if sliced else "Identity(b)"}
        i = Range(first, a, step)  j = Range(first, n, step)  p = {ints(1, 2)}  q = {ints(0, 1)}
        rows = Unsqueeze(i, p)  columns = Unsqueeze(j, q)  sum = Add(rows, columns)  t = Shape(sum)
        r = Expand(rows, t)  c = Expand(columns, t)
        r1 = Unsqueeze(r, last)  c1 = Unsqueeze(c, last)
        index = Concat<axis=-1>(r1, c1)  y = GatherND(x, index)"""
    text = graph("k = Constant<value = int64 {2}>() " + body, "float[a,1,?,4]")
    assert not {"GatherND", "Range"} & {*operators(simplified(text))}


def test_equal_nodes_are_merged_and_dead_ones_removed():
    body = "u = Exp(x)  v = Exp(x)  dead = Sin(u)  y = Sub(u, v)"
    assert operators(simplified(graph(body))) == ["Exp", "Sub"]


def test_nodes_with_other_attributes_are_not_merged():
    body = "u = Softmax<axis=1>(x)  v = Softmax<axis=2>(x)  y = Sub(u, v)"
    assert operators(simplified(graph(body))) == ["Softmax", "Softmax", "Sub"]


def test_a_top_k_of_none_passes_the_checker():
    body = "s = Shape<end=1>(x)  k = Sub(s, s)  y, i = TopK(x, k)"
    assert operators(simplified(graph(body), sizes=(1, 2))) == ["Slice"]


def test_no_rewrite_rests_on_sizes_being_small():
    """2**24 + 1 is no float32, and 2**31 no int32."""
    for code, size in ((1, 2**24 + 1), (6, 2**31)):
        body = f"s = Shape<end=1>(x)  narrow = Cast<to={code}>(s)  y = Cast<to=7>(narrow)"
        original = model(graph(body, "int64[1]", "float[n,0] x"))
        feeds = {"x": np.zeros((size, 0), "f4")}
        assert run(simplify_onnx(original), feeds) == run(original, feeds) != [size]
        assert operators(simplify_onnx(original, assume="n <= 4096", unchecked=True)) == ["Shape"]


def test_integer_data_may_overflow():
    body = f"k = {ints(2**62)}  m = Mul(x, k)  y = Div(m, k)"
    original = model(graph(body, "int64[1]", "int64[1] x"))
    feeds = {"x": np.array([5])}
    assert run(simplify_onnx(original), feeds) == run(original, feeds) == [1]


@pytest.mark.parametrize(
    "disputed",
    [
        "t = Slice(x, last, end, two, last)",
        't = MaxPool<kernel_shape=[2], strides=[3], auto_pad="VALID", ceil_mode=1>(x)',
        "w = Constant<value = float[1,1,1] {1}>() "
        't = ConvTranspose<strides=[3], auto_pad="SAME_UPPER">(x, w)',
    ],
)
def test_no_size_is_folded_on_which_onnxruntime_and_the_specification_differ(disputed):
    simplified(graph(f"{disputed}  y = Shape(t)", "int64[3]", "float[1,1,7] x"))
