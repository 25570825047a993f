"""Run time: compiled programs, the general path, and what they keep alive."""

import gc
import itertools
import pickle
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import symshape as ss
from symshape.algebra.expressions import interning

DECODER = Path(__file__).parents[3] / "examples" / "decoder.onnx"


def model(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {text}')


SWAP = """(float[a,b] x) => (float[] y) <int64[2] swap = {1, 0}>
    { s = Shape(x)  t = Gather(s, swap)  y = Reshape(x, t) }"""
SQUEEZE = "(float[a,b,c] x) => (float[] y) { y = Squeeze(x) }"


def request(i):
    return {"batch": 1 + i % 5, "seq": 1 + i % 7, "past": i, "total": i + 1 + i % 7}


@pytest.fixture(scope="module")
def decoder():
    return ss.from_onnx(DECODER)


def test_dims_shapes_and_arrays_give_one_answer(decoder):
    program = decoder.compile()
    by_dims = program(total=9, seq=4, past=5, batch=3)
    shapes = {tensor.name: by_dims[tensor.name] for tensor in decoder.inputs}
    arrays = {name: np.zeros(shape) for name, shape in shapes.items()}
    lists = {name: [*map(np.int64, shape)] for name, shape in shapes.items()}
    assert by_dims[decoder.outputs[1].name] == (3, 2, 9, 8)
    assert all(dict(program(given)) == dict(by_dims) for given in (shapes, arrays, lists))


def test_what_is_not_given_is_none(decoder):
    assert decoder.compile()(batch=2)[decoder.outputs[0].name] == (2, None, 64)


@pytest.mark.parametrize(
    ("inputs", "dims", "error", "words"),
    [
        (None, {"bacth": 1}, ss.ShapeError, "did you mean 'batch'"),
        (None, {"batch": -1}, ss.ShapeError, "batch >= 0"),
        (None, {"batch": 1.5}, TypeError, "integer"),
        (None, {"batch": True}, TypeError, "integer"),
        ({"input_ids": (1, 2, 3)}, {}, ss.ShapeError, "rank 2"),
        ({"input_ids": (1, 2), "position_ids": (1, 3)}, {}, ss.ShapeError, "2 in 'input_ids'"),
        ({"past_key_0": (1, 3, 0, 8)}, {}, ss.ShapeError, "given 3 for 2"),
        ({"input_ids": (1, 2)}, {"seq": 3}, ss.ShapeError, "seq"),
        ({"input_ids": "12"}, {}, TypeError, "tuple of integers"),
    ],
)
def test_bad_requests_name_their_cause(decoder, inputs, dims, error, words):
    with pytest.raises(error, match=words):
        decoder.compile()(inputs, **dims)


def test_a_broken_assumption_is_answered_exactly():
    engine = ss.from_onnx(model(SWAP))
    assert str(engine.outputs[0].shape) == "[b, a]" and engine.assumptions
    program = pickle.loads(pickle.dumps(engine.compile()))
    assert program(a=2, b=3)["y"] == (3, 2)
    assert program(a=0, b=0)["y"] == (0, 0)
    with pytest.raises(ss.ShapeError):  # [0, 3] to [3, 0] copies the 3
        program(a=0, b=3)


def test_a_rank_that_depends_on_sizes_is_resolved():
    program = ss.from_onnx(model(SQUEEZE)).compile()
    for shape in itertools.product(range(3), repeat=3):
        assert program({"x": shape})["y"] == np.empty(shape).squeeze().shape


def test_a_shape_given_as_an_input_value():
    text = "(float[n,6] x, int64[{}] target) => (float[] y) {{ y = Reshape(x, target) }}"
    for length in ("2", "k"):
        program = ss.from_onnx(model(text.format(length))).compile()
        for target in ([3, 4], [-1, 2], [12, -1]):
            given = {"x": (2, 6), "target": np.array(target)}
            assert program(given)["y"] == np.empty((2, 6)).reshape(target).shape
        assert program({"x": (2, 6), "target": (2,)})["y"] == (None, None)
        with pytest.raises(ss.ShapeError):
            program({"x": (2, 6), "target": np.array([5, -1])})


def test_float_scales_given_as_an_input_value():
    text = '(float[n] x, float[1] scale) => (float[] y) { y = Resize(x, "", scale) }'
    program = ss.from_onnx(model(text)).compile()
    assert program({"x": (10,), "scale": np.float32([0.7])})["y"] == (7,)
    assert program({"x": (10,), "scale": (1,)})["y"] == (None,)


def test_a_data_dependent_size_is_given_midway():
    text = """(float[n] x) => (float[] y)
        { found = NonZero(x)  twice = Concat<axis = 1>(found, found)  y = Cast<to = 1>(twice) }"""
    program = ss.from_onnx(model(text)).compile()
    assert program(n=5)["y"] == (1, None)
    assert program({"found": (1, 3)}, n=5)["y"] == (1, 6)
    with pytest.raises(ss.ShapeError, match="NonZero"):
        program({"found": (1, 6)}, n=5)


def test_an_unknown_offset_cancels():
    text = """(float[100] x, int64[1] g) => (float[] y) <int64[1] nine = {9}>
        { end = Add(g, nine)  y = Slice(x, g, end) }"""
    engine = ss.from_onnx(model(text), assume=["0 <= g <= 91"])
    assert engine.outputs[0].shape.equals((9,))


def test_a_program_ignores_later_changes_to_its_engine():
    engine = ss.from_onnx(model(SQUEEZE))
    program = engine.compile()
    engine.assume("a >= 10")
    assert program(a=1, b=2, c=3)["y"] == (2, 3)
    with pytest.raises(ss.ShapeError):
        engine.compile()(a=1, b=2, c=3)


def test_eight_threads_share_one_program(decoder):
    program, squeeze = decoder.compile(), ss.from_onnx(model(SQUEEZE)).compile()
    keys = decoder.outputs[1].name

    def right(i):
        dims, shape = request(i), (i % 3, i % 2, i % 5)
        return (
            program(**dims)[keys] == (dims["batch"], 2, dims["total"], 8)
            and squeeze({"x": shape})["y"] == np.empty(shape).squeeze().shape
        )

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(right, range(4000)))


def test_updates_do_not_grow_memory():
    engine = ss.from_onnx(DECODER)
    program, watched = engine.compile(), engine.outputs[1].shape[2]

    def used_after(requests):
        for dims in map(request, requests):
            program(**dims)
            engine.update(**dims)
            assert watched.value == dims["total"]
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = used_after(range(1000)), used_after(range(1000, 6000))
    finally:
        tracemalloc.stop()
    assert after - before < 5000  # under a byte for each update


def test_dropped_engines_let_go_of_everything():
    gc.collect()
    before = len(interning.living)
    engine = ss.from_onnx(DECODER)
    engine.compile()(**request(3))
    assert len(interning.living) > before
    graph = weakref.ref(engine._graph)
    del engine
    while gc.collect():  # An expression's key holds its operands, so each pass frees a level.
        pass
    assert graph() is None and len(interning.living) <= before


def test_minus_one_beside_a_zero_in_a_target_that_is_an_input():
    text = "(float[n,6] x, int64[3] t) => (float[] y) { y = Reshape<allowzero = 1>(x, t) }"
    program = ss.from_onnx(model(text)).compile()
    assert program({"x": (0, 6), "t": np.array([0, -1, 2])})["y"] == (0, 3, 2)  # as onnxruntime
    assert program({"x": (2, 6), "t": np.array([1, -1, 2])})["y"] == (1, 6, 2)
    with pytest.raises(ss.ShapeError):
        program({"x": (2, 6), "t": np.array([0, -1, 2])})


def test_a_new_rank_and_a_size_that_decides_a_rank_together():
    program = ss.from_onnx(model("(float[] x) => (float[] y) { y = Squeeze(x) }")).compile()
    for shape in [(3,), (1,), (1, 0, 2), (4, 1, 1), ()]:
        assert program({"x": shape})["y"] == np.empty(shape).squeeze().shape


def test_a_request_that_no_sizes_complete_gets_no_answer():
    engine = ss.SymbolEngine()
    engine.tensor("x", "(a + 2)*(b + 2)")
    for ask in (engine.compile(), engine.update):
        with pytest.raises((ss.ShapeError, ss.UndecidedError)):
            ask({"x": (1000003,)})  # a prime
    assert engine.compile()({"x": (35,)})["x"] == (35,)


def test_a_partial_request_is_checked_past_a_rule_that_waits_for_an_open_dim():
    engine = ss.SymbolEngine()

    @engine.rule
    def fold(op, x):
        parts = op.constant(x.shape[1])
        op.require(ss.equal(x.shape[0] % (parts + 2), 0))
        return ss.TensorType([1] * parts, x.dtype)

    x = engine.tensor("x", ("n", engine.dim("k", max=3)))
    y, program = engine.apply("fold", x), engine.compile()
    assert (program(n=25)[x], program(n=25)[y]) == ((25, None), None)
    with pytest.raises(ss.UndecidedError, match="legal value of k"):
        program(n=7)


def test_a_float_that_is_left_open_stops_no_update():
    engine = ss.SymbolEngine()
    n, scale = engine.dim("n"), ss.FloatSymbol(name="scale", engine=engine)
    engine.assume(scale > 0.25, scale < 0.5, round(n * scale) >= 3)
    engine.update(n=12)
    assert n.value == 12
    with pytest.raises((ss.ShapeError, ss.UndecidedError)):
        engine.update(n=2)


@pytest.mark.parametrize(("dtype", "code"), [("int32", 6), ("int64", 7)])
def test_a_range_from_an_open_element_lists_that_its_end_does_not_wrap(dtype, code):
    engine = ss.from_onnx(
        model(f"""(float[n] x, {dtype} k) => ({dtype}[?] y) <{dtype} one = {{1}}> {{
        size = Size(x)  count = Cast<to = {code}>(size)  end = Add(k, count)
        y = Range(k, end, one) }}""")
    )
    most, program = np.iinfo(dtype).max, engine.compile()
    assert f"k + n <= {most}" in map(str, engine.assumptions)
    assert (program(n=5)["y"], program(n=5, k=most - 1)["y"]) == ((5,), (0,))


def test_a_model_whose_conditions_are_too_tangled_to_search_answers_an_empty_request():
    engine = ss.from_onnx(Path(__file__).parents[2] / "data" / "models" / "longformer-ts.onnx")
    assert engine.compile()({})[engine.inputs[0]] == (None, None)
