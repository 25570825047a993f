"""Traces of JAX code against `jax.eval_shape`. `benchmarks.jax_trace score` tries more sizes."""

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


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_agrees_at_small_sizes(name):
    function, *specs = FUNCTIONS[name]
    trace = ss.trace(function, specs, library="jax")
    names = list(trace.example)
    points = (
        grid(names, (0, 1, 5)) if len(names) == 1 else grid(names, (0, 3))[1:] + grid(names, [1])
    )
    assert not disagreements(function, specs, trace, points)
    assert not trace.engine.diagnostics


@pytest.mark.parametrize("name", ZOO)
def test_the_zoo_agrees_and_its_models_export(name):
    function, specs, trace = traced(name)
    larger = {dim: 2 * size for dim, size in trace.example.items()}
    odd = {dim: size + 1 for dim, size in trace.example.items()}
    assert not disagreements(function, specs, trace, [larger, odd])
    if name in jax_zoo.MODELS:
        assert len(trace.guards) <= 1
        arrays = concrete(specs, trace.example)
        symbolic = jax.export.symbolic_args_specs(arrays, **trace.dynamic_shapes())
        (output,) = jax.export.export(jax.jit(function))(*symbolic).out_avals
        assert str(output.shape[0]) == "b"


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
