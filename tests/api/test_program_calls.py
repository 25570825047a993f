"""The `__call__` that is generated for a program's dims answers as the general one does."""

import inspect
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import symshape as ss

DECODER = Path(__file__).parents[2] / "examples" / "decoder.onnx"


@pytest.fixture(scope="module")
def program():
    return ss.from_onnx(DECODER).compile()


def outcome(call, *args, **dims):
    try:
        shapes = call(*args, **dims)
    except (ss.ShapeError, TypeError) as error:
        return type(error), str(error)
    return dict(shapes), shapes.dims


def chain(*names):
    """A program whose inner tensor `wide` has a size that its output `y` lacks."""
    builder = ss.GraphBuilder()
    builder.input("x", [builder.dim(name) for name in names])
    builder.node("concat", [["x", "x"]], ["wide"], {"axis": 0})
    builder.node("reshape", ["x"], ["y"], {"target": [-1]})
    builder.output("y")
    return builder.engine.compile()


@pytest.mark.parametrize(
    "size",
    [0, 1, 7, -1, 2**24 + 1, 2**62, True, 2.0, np.int64(3), np.array(3), None, "3"],
    ids=repr,
)
@pytest.mark.parametrize("name", ["batch", "seq", "past", "total", "unheard"])
def test_any_value_of_one_dim(program, name, size):
    dims = {"batch": 2, "seq": 3, "past": 4, "total": 7} | {name: size}
    assert outcome(program, **dims) == outcome(ss.Program.__call__, program, **dims)


def test_dims_that_are_omitted_or_come_beside_a_mapping(program):
    wanted = outcome(program, batch=2, seq=3, past=4, total=7)
    assert wanted[1] == {"batch": 2, "seq": 3, "past": 4, "total": 7}
    assert outcome(program, total=7, past=4, seq=3, batch=2) == wanted
    assert outcome(program, {"batch": 2, "seq": 3}, past=4, total=7) == wanted
    assert outcome(program, seq=3) == outcome(ss.Program.__call__, program, seq=3)


@pytest.mark.parametrize(
    "name", ["self", "inputs", "dims", "shapes", "a1", "t2", "type", "class", "a b", "x):\n#", "高"]
)
def test_a_dim_may_have_any_name(name):
    shapes = chain(name, "a0")(**{name: 2, "a0": 5})
    assert dict(shapes) == {"x": (2, 5), "wide": (4, 5), "y": (10,)}


def test_results_keep_their_own_sizes_whenever_they_are_read():
    program = chain("n", "m")
    results = [program(n=n, m=3) for n in range(200)]

    def read_all(names):
        return [{name: shapes[name] for name in names} for shapes in results]

    wanted = [{"wide": (2 * n, 3), "y": (3 * n,)} for n in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(read_all, [("y", "wide"), ("wide", "y")] * 2)] == [wanted] * 4
    assert pickle.loads(pickle.dumps(program(n=1, m=2)))["wide"] == (2, 2)


def test_shapes_that_are_read_often_join_the_outputs():
    program = chain("n", "m")
    first_call, early = program._call, program(n=1, m=1)
    for n in range(300):
        shapes = program(n=n, m=3)
        assert (shapes["wide"], shapes["y"]) == ((2 * n, 3), (3 * n,))
    assert program._call is not first_call and shapes._provenance.misses == 0
    assert (early["wide"], shapes["x"], shapes.dims) == ((2, 1), (299, 3), {"n": 299, "m": 3})


def test_a_float_that_overflows_in_an_inner_tensor_refuses_the_call():
    engine = ss.SymbolEngine()
    engine.tensor("inner", [math.floor(engine.dim("n") * 1.5)])
    program = engine.compile()
    assert program(n=3)["inner"] == (4,)
    with pytest.raises(ss.ShapeError, match="no double holds it"):
        program(n=10**400)


def test_it_is_still_a_program(program):
    assert type(program) is ss.Program
    assert [*inspect.signature(program).parameters] == ["inputs", "dims"]
