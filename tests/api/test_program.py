"""Programs that answer for symbols, and the keys of their results."""

import math
import pickle
import subprocess

import numpy as np
import pytest

import symshape as ss
from symshape.engine.caches import BoundedCache
from tests.engine.update.test_checks import ZERO_COPIES, model
from tests.oracles.standalone import SANITISE, Standalone, build, load_python

DRIVER = """
#include <stdio.h>
#include "shapes.c"
int main(void) {
    const int64_t dims[] = {300, 2}, sizes[] = {300, 4};
    const shapes_shape inputs[] = {{2, sizes}};
    shapes_result result;
    for (int round = 0; round < 2; round++) {
        if (round ? shapes_from_inputs(inputs, &result) : shapes_from_dims(dims, &result)) return 1;
        for (int i = 0; i < SHAPES_SYMBOL_COUNT; i++) {
            const int symbol = shapes_find_symbol(shapes_symbol_names[i]);
            const int64_t *value = shapes_value_of(&result, symbol);
            if (value) printf("%lld ", (long long)*value);
            else printf("None ");
        }
    }
    return 0;
}
"""


@pytest.fixture
def tiled():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n, 4")
    n = x.shape[0]
    return engine, x, [(n + 127) // 128, 299 - n, n > 5, n * engine.dim("spare")]


def test_symbols_and_tensors_are_keys(tiled):
    engine, x, symbols = tiled
    before = ss.fingerprint(engine)
    shapes = engine.compile(*symbols)({x: (300, 4)})
    assert [shapes[symbol] for symbol in symbols] == [3, -1, True, None]
    assert shapes["(n + 127)//128"] == 3 and shapes.dims == {"n": 300}
    assert shapes[x] == shapes[x.shape] == (300, 4) and shapes[engine.dims["n"]] == 300
    assert list(shapes) == ["x"] and ss.fingerprint(engine) == before
    with pytest.raises(KeyError, match=r"pass it to engine\.compile"):
        shapes[x.shape[0] + 1]
    with pytest.raises(TypeError, match="symbols for numbers"):
        engine.compile(None)
    assert engine.compile("1 + n")(n=3)["1 + n"] == 4


def test_emitted_source_gives_the_symbols(tiled, tmp_path):
    engine, _, symbols = tiled
    program = engine.compile(*symbols)
    module = load_python(program.to_python())
    assert [*module.from_dims(n=300, spare=2).symbols.values()] == [3, -1, True, 600]
    assert [module.from_inputs({"x": (300, 4)})[str(s)] for s in symbols] == [3, -1, True, None]
    binary = build(tmp_path, program.to_c(), DRIVER, SANITISE)
    assert subprocess.check_output(binary, text=True) == "3 -1 1 600 3 -1 1 None "


def test_a_symbol_is_exact_on_the_general_path():
    engine = ss.from_onnx(model(ZERO_COPIES))
    rows = engine.outputs[0].shape[0] + 1
    program = engine.compile(rows)
    assert [program(b=b, k=k)[rows] for b, k in ((4, 2), (5, 0))] == [5, 6]


def test_a_symbol_of_an_unknown_rank_is_found_at_update():
    engine = ss.SymbolEngine()
    count = engine.tensor("x", None).size
    assert engine.compile(count)({"x": (2, 3, 4)})[count] == 24


def test_a_symbol_that_divides_by_zero_is_refused():
    engine = ss.SymbolEngine()
    n, m = engine.dim("n"), engine.dim("m")
    program = engine.compile(n // m)
    assert program(n=7, m=2)[n // m] == 3 and not engine.constraints
    with pytest.raises(ss.ShapeError):
        program(n=7, m=0)


def test_a_quotient_of_large_integers_is_rounded_once(tmp_path):
    engine = ss.SymbolEngine()
    engine.tensor("x", [math.floor(engine.dim("a") / engine.dim("b", 1))])
    requests = [{"a": 2**k + i, "b": b} for k in (53, 61) for i in (1, 3, 129) for b in (1, 3, 7)]
    answers = Standalone(engine.compile(), tmp_path).answers("d", requests)
    assert [a[2]["x"] for a in answers] == [(math.floor(r["a"] / r["b"]),) for r in requests]


def test_programs_results_and_keys_pickle_together(tiled):
    engine, x, (grid, *_) = tiled
    program = engine.compile(grid)
    results = [program(n=300), program({"x": (300, 4)}), program({"x": np.ones((300, 4))}, spare=1)]
    program, results, x, grid = pickle.loads(pickle.dumps((program, results, x, grid)))
    for shapes in (program(n=300), *results):
        assert (shapes[x], shapes[grid], shapes.dims["n"]) == ((300, 4), 3, 300)


def test_a_cache_keeps_what_is_hot():
    cache, made = BoundedCache(2), []
    for key in "abacada":
        cache.get(key, lambda key: made.append(key) or key)
    assert made == list("abcd")


def test_a_symbol_of_another_engine_is_not_taken_for_the_compiled_one():
    engines = ss.SymbolEngine(), ss.SymbolEngine(), ss.SymbolEngine()
    own, same, other = (e.dim("n") + k for e, k in zip(engines, (1, 1, 100), strict=True))
    shapes = pickle.loads(pickle.dumps(engines[0].compile(own)))(n=1)
    assert shapes[own] == shapes[same] == 2
    with pytest.raises(KeyError, match="not compiled"):
        shapes[other]
