"""Loops in the idioms of converters, against onnxruntime."""

import pytest

import symshape
from tests.frontends.onnx.models import check, formulas, model

X = "float[n,3] x"
ROWS = "rows = Shape<end=1>(x) n = Squeeze(rows, zeros) seed = Slice(x, zeros, zeros, zeros) "
ROW = "at = Unsqueeze(i, zeros) row = Gather(x, at) next = Concat<axis=0>(s, row)"
INT32, INT64, FLOAT, DOUBLE = 6, 7, 1, 11


def loop(head, body, state="float[] s", results="float[] next", outputs="y"):
    return f"""{outputs} = Loop({head}) <body = b (int64 i, bool go, {state})
        => (bool more, {results}) {{ {body} }}> """


def roles(engine, name="y"):
    return {v.role for dim in engine.tensors[name].type.dims for v in getattr(dim, "variables", ())}


@pytest.mark.parametrize("limit", ["huge", '""', "most"])
@pytest.mark.parametrize(
    ("dtype", "code", "compared"),
    [
        ("int64", INT64, FLOAT),
        ("int32", INT32, INT32),
        ("int32", INT32, FLOAT),
        ("int32", INT32, DOUBLE),
        ("float", FLOAT, FLOAT),
        ("double", DOUBLE, DOUBLE),
    ],
)
def test_a_counter_of_any_dtype_counts_the_trips(dtype, code, compared, limit):
    nodes = f"""{ROWS} most = Constant<value_int=2147483647>() begin = Cast<to={code}>(zero)
        step = Cast<to={code}>(one) top = Cast<to={compared}>(n) any = Less(zero, n)"""
    body = f"{ROW} k2 = Add(k, step) c = Cast<to={compared}>(k2) more = Less(c, top)"
    state, results = f"float[] s, {dtype} k", f"float[] next, {dtype} k2"
    engine = check(
        model(X, nodes + loop(f"{limit}, any, seed, begin", body, state, results, "y, e"))
    )
    assert formulas(engine) == ["n", "3"] and not engine.constraints and not engine.diagnostics


def test_a_float_counter_rests_on_a_limit_that_is_listed():
    body = f"{ROW} j = Add(i, one) c = Cast<to=1>(j) top = Cast<to=1>(n) more = Less(c, top)"
    source = model(X, f"{ROWS} any = Less(zero, n)" + loop("huge, any, seed", body))
    engine = symshape.from_onnx(source)
    assert [(str(a), a.kind) for a in engine.assumptions] == [("n <= 16777216", "limit")]
    assert engine.compile()(n=2**24 + 3)["y"] == (None, 3)
    plain = symshape.from_onnx(source, engine=symshape.SymbolEngine(assumptions=()))
    assert roles(plain) == {"unknown"} and plain.compile()(n=5)["y"] == (5, 3)


def test_a_limit_on_a_counter_is_not_assumed_without_an_end_in_sight():
    body = """next = Concat<axis=0>(s, x) c = Cast<to=1>(i) total = ReduceSum<keepdims=0>(x)
        f = Floor(c) g = Less(f, half) h = Less(c, total) more = And(g, h)"""
    engine = check(model(X, ROWS + loop("huge, yes, seed", body)), exact=False)
    assert not engine.assumptions or all("trip" not in str(a) for a in engine.assumptions)


CUT = "at = Unsqueeze(i, zeros) from = Mul(at, size) to = Add(from, size) "
CHUNKS = {
    "sliced": CUT + "part = Slice(x, from, to, zeros)",
    "clamped": CUT + "stop = Min(to, rows) part = Slice(x, from, stop, zeros)",
}
COUNTS = {
    "counted": ("trips, yes", "more = Identity(go)"),
    "while": ("huge, any", "left = Less(to, rows) more = Squeeze(left, zeros)"),
}


def chunked(cut, count, collected, size="size = Identity(fours)"):
    head, more = COUNTS[count]
    nodes = f"""{ROWS} {size} any = Less(zero, n) up = Add(rows, size) less = Sub(up, ones)
        many = Div(less, size) trips = Squeeze(many, zeros) """
    if collected == "joined":
        return nodes + loop(f"{head}, seed", f"{cut} {more} next = Concat<axis=0>(s, part)")
    body = f"{cut} {more} next = SequenceInsert(s, part)"
    sequence = loop(f"{head}, empty", body, "seq(float[]) s", "seq(float[]) next", "parts")
    return f"{nodes} empty = SequenceEmpty() {sequence} y = ConcatFromSequence<axis=0>(parts)"


@pytest.mark.parametrize("collected", ["joined", "listed"])
@pytest.mark.parametrize("count", COUNTS)
@pytest.mark.parametrize("cut", CHUNKS)
def test_chunks_add_up_to_the_whole(cut, count, collected):
    engine = check(model(X, chunked(CHUNKS[cut], count, collected)), sizes=(0, 1, 3, 4, 5, 8, 13))
    assert formulas(engine) == ["n", "3"] and not engine.diagnostics


@pytest.mark.parametrize("collected", ["joined", "listed"])
def test_chunks_of_a_symbolic_size_add_up_too(collected):
    nodes = chunked(CHUNKS["sliced"], "counted", collected, "size = Shape(t)")
    assert formulas(check(model(f"{X}, float[c] t", nodes), sizes=(1, 2, 3, 7))) == ["n", "3"]


@pytest.mark.parametrize(
    ("start", "step"),
    [
        ("x", "part = Slice(r, zeros, fours) r2 = Slice(r, fours, end) left = Shape<end=1>(r2)"),
        (
            "zeros",
            "to = Add(r, fours) r2 = Min(to, rows) part = Slice(x, r, r2) left = Sub(rows, r2)",
        ),
    ],
    ids=["what is left", "where the last ended"],
)
def test_chunks_that_are_cut_by_a_state_add_up(start, step):
    body = f"{step} next = Concat<axis=0>(s, part) k = Squeeze(left) more = Greater(k, zero)"
    kind = "float[]" if start == "x" else "int64[1]"
    state, results = f"float[] s, {kind} r", f"float[] next, {kind} r2"
    nodes = loop(f"huge, any, seed, {start}", body, state, results, "y, e")
    assert formulas(check(model(X, f"{ROWS} any = Less(zero, n) {nodes}"))) == ["n", "3"]


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        (CUT + "part = Slice(x, from, to, zeros)", "min(n, 4*m)"),
        ("at = Unsqueeze(i, zeros) to = Concat<axis=0>(at, wide) part = ConstantOfShape(to)", None),
    ],
)
def test_a_series_over_any_number_of_trips(part, expected):
    nodes = f"{ROWS} size = Identity(fours) m = Size(t) wide = Shape<start=1>(x) "
    body = f"{part} next = Concat<axis=0>(s, part) more = Identity(go)"
    engine = check(model(f"{X}, float[m] t", nodes + loop("m, yes, seed", body)))
    assert roles(engine) == {"dim"} and expected in (None, formulas(engine)[0])


@pytest.mark.parametrize("position", ["", ", zero"])
def test_each_item_of_a_sequence_keeps_its_formula(position):
    body = f"""at = Unsqueeze(i, zeros) part = Slice(x, zeros, at, zeros) more = Identity(go)
        next = SequenceInsert(s, part{position})"""
    nodes = f"{ROWS} empty = SequenceEmpty() " + loop(
        "n, yes, empty", body, "seq(float[]) s", "seq(float[]) next", "parts"
    )
    nodes += """rest = SequenceErase(parts, zero) y = SequenceAt(rest, one)
        z = SequenceAt(parts, minus) w = ConcatFromSequence<axis=0>(rest)"""
    engine = check(model(X, nodes, "float[] y, float[] z, float[] w"))
    assert all(roles(engine, name) <= {"dim"} for name in "yzw")


@pytest.mark.parametrize(
    "body",
    [
        "next = Concat<axis=0>(s, s) more = Identity(go)",
        "next = Concat<axis=0>(s, s) k = Size(next) square = Mul(n, n) more = Less(k, square)",
    ],
)
def test_what_the_sizes_decide_is_never_put_down_to_the_data(body):
    engine = check(model(X, ROWS + loop("n, yes, x", body)))
    assert roles(engine) == {"unknown"} and [d.kind for d in engine.diagnostics] == ["unknown"]


def test_a_float_that_halves_is_followed_trip_by_trip():
    body = "next = Concat<axis=0>(s, x) f2 = Mul(f, half) more = Greater(f2, half)"
    nodes = f"{ROWS} begin = Cast<to=1>(n) " + loop(
        "huge, yes, x, begin", body, "float[] s, float f", "float[] next, float f2", "y, e"
    )
    assert "data" not in roles(check(model(X, nodes)))


def test_what_the_data_decide_is_said_to_be_so():
    body = """mean = ReduceMean<keepdims=0>(s, ones) mask = Greater(mean, half)
        next = Compress<axis=0>(s, mask) more = Identity(go)"""
    engine = check(model(X, ROWS + loop("n, yes, x", body)), exact=False)
    assert roles(engine) == {"data"} and not engine.diagnostics


def test_a_counter_may_move_by_a_size():
    body = "next = Concat<axis=0>(s, x) k2 = Add(k, m) more = Less(k2, n)"
    nodes = loop(
        "huge, yes, seed, zero", body, "float[] s, int64 k", "float[] next, int64 k2", "y, e"
    )
    engine = check(model(f"{X}, float[m] t", f"{ROWS} m = Size(t) {nodes}"), sizes=(1, 2, 5))
    assert roles(engine) == {"dim"} and [*map(str, engine.assumptions)] == ["m >= 1"]


@pytest.mark.parametrize(("index", "axis"), [("ones", -1), ("last", -1), ("ones", 0)])
def test_repeats_that_come_from_a_one_hot_are_followed(index, axis):
    nodes = f"""m = Shape(t) pair = Concat<axis=0>(ones, m)
        hot = OneHot<axis={axis}>({index}, two, pair)
        repeats = Reshape(hot, last) y = Tile(x, repeats)"""
    assert formulas(check(model(f"{X}, float[m] t", nodes))) == ["n", "3*m"]
