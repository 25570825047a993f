"""Traces of JAX code against `jax.eval_shape`.

These are a sample. `benchmarks.jax_trace score` tries all, at more sizes.
"""

import jax
import pytest

import symshape as ss
from tests.oracles import jax_zoo
from tests.oracles.jax_functions import FUNCTIONS, concrete, disagreements, grid

ZOO = jax_zoo.MODELS | jax_zoo.FUNCTIONS


def traced(name):
    function, specs, example = ZOO[name]
    specs = tuple(spec() if callable(spec) else spec for spec in specs)
    return function, specs, ss.trace(function, specs, example, library="jax")


@pytest.mark.parametrize("name", [*FUNCTIONS][::3])
def test_a_function_agrees_at_small_sizes(name):
    function, *specs = FUNCTIONS[name]
    trace = ss.trace(function, specs, library="jax")
    sizes = [(0, 2), (1, 1), (5, 0)]
    points = [dict(zip(trace.example, pair, strict=False)) for pair in sizes]
    assert not disagreements(function, specs, trace, points)
    assert not trace.engine.diagnostics


@pytest.mark.parametrize("name", ["broadcast_to", "segment_sum", "lookup", "array_split"])
def test_one_trace_covers_all_sizes(name):
    function, *specs = FUNCTIONS[name]
    trace = ss.trace(function, specs, all_sizes=True, library="jax")
    assert not trace.guards
    assert not disagreements(function, specs, trace, grid(trace.example, (0, 1, 2)))


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_agrees_and_its_models_export(name):
    function, specs, trace = traced(name)
    other = {dim: size + 4 for dim, size in trace.example.items()}
    assert not disagreements(function, specs, trace, [other])
    if name in jax_zoo.MODELS:
        assert not trace.guards
        arrays = concrete(specs, trace.example)
        symbolic = jax.export.symbolic_args_specs(arrays, **trace.dynamic_shapes())
        (output,) = jax.export.export(jax.jit(function))(*symbolic).out_avals
        assert str(output.shape[0]) == "b"


@pytest.mark.parametrize(("example", "other"), [((5, 3), (9, 2)), ((3, 5), (2, 9))])
def test_an_export_that_compares_sizes_takes_the_example_s_side(example, other):
    qr = jax.numpy.linalg.qr
    trace = ss.trace(qr, "m, n", dict(zip("mn", example, strict=True)), library="jax")
    specs = jax.export.symbolic_args_specs((jax.numpy.ones(example),), **trace.dynamic_shapes())
    exported, x = jax.export.export(jax.jit(qr))(*specs), jax.numpy.ones(other)
    assert [part.shape for part in exported.call(x)] == [part.shape for part in qr(x)]


@pytest.mark.parametrize(
    ("name", "constraints"),
    [
        ("first", ["n >= 1"]),
        ("tail", []),
        ("strided", []),
        ("other's length", []),
        ("set strided", []),
        ("int(ratio)", []),
        ("static size", []),
        ("attention", []),
        ("conv same", []),
        ("keys", []),
        ("split", ["n % 2 == 0"]),
        ("squeeze axis", ["n == 1"]),
        ("dynamic_slice", ["n >= 3"]),
        ("pad edge", ["n >= 1"]),
        *(
            (name, ["m == n"])
            for name in ("matmul", "concatenate", "stack", "vmap", "scan", "cond")
        ),
    ],
)
def test_what_jax_rejects_is_a_constraint_and_needs_no_guard(name, constraints):
    function, *specs = FUNCTIONS[name]
    trace = ss.trace(function, specs, library="jax")
    assert [*map(str, trace.engine.constraints)] == constraints
    assert not trace.guards
