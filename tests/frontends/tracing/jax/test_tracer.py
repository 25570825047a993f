"""Guards, arguments, reports and side effects of traces of JAX code."""

# ruff: noqa: F722

import gc
import pickle
import subprocess
import sys
import weakref
from collections import OrderedDict

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from flax.core import FrozenDict
from jax import lax
from jaxtyping import Array, Float, Int

import symshape as ss
from symshape.frontends.tracing.jax import internals
from symshape.frontends.tracing.jax.numbers import SymbolicNumber
from tests.oracles.jax_functions import disagreements, grid


def trace(function, specs, **example):
    return ss.trace(function, specs, example, library="jax")


def guards(traced):
    return [guard.condition for guard in traced.guards]


def shape(tensor):
    return str(tensor.shape)


# Guards and constraints


def test_an_equality_is_a_guard_with_its_line():
    traced = trace(lambda x: x.sum() if x.shape[0] == 4 else x, "n")
    assert guards(traced) == ["n != 4"]
    assert traced.guards[0].file == __file__
    with pytest.raises(ss.GuardError):
        traced.engine.compile()(n=4)
    assert traced.at(n=4).outputs.ndim == 0


def test_guards_are_readable():
    assert guards(trace(lambda x: x if len(x[:512]) == len(x) else -x, "s")) == ["s <= 512"]


def test_broadcasting_is_a_constraint_and_its_cases_are_guards():
    traced = trace(jnp.add, ("n", "m"))
    with pytest.raises(ss.ShapeError) as refusal:
        traced.engine.compile()(n=2, m=3)
    assert not isinstance(refusal.value, ss.GuardError)
    assert shape(traced.at(n=1, m=3).outputs) == "[m]"


def test_an_example_of_size_one_fixes_nothing():
    assert not trace(lambda x: x @ jnp.ones((4, 2)) + jnp.ones(2), "b, 4", b=1).guards


def test_only_the_dim_that_jax_needs_as_an_int_is_fixed():
    scanned = lambda x: lax.associative_scan(jnp.add, jnp.split(x, 3)[0])  # noqa: E731
    traced = trace(scanned, "n, d")
    assert guards(traced) == [f"n == {traced.example['n']}"]


def test_an_error_that_the_code_catches_is_no_constraint():
    def pairs(x):
        try:
            return x.reshape(-1, 2)
        except TypeError:
            return x

    assert not disagreements(pairs, ["n"], trace(pairs, "n"), grid("n", range(4)))


def test_errors_name_the_line_or_are_the_users_own():
    def checked(x):
        assert x.ndim == 2, "a matrix is needed"

    with pytest.raises(ss.ShapeError, match=r"contracting dimensions(.|\n)*test_tracer.py"):
        trace(lambda x: x @ x, "3, 4")
    with pytest.raises(ss.UndecidedError, match="cannot trace this"):
        trace(lambda x: x if x.sum() > 0 else -x, "n")
    with pytest.raises(AssertionError, match="a matrix is needed"):
        trace(checked, "n")
    with pytest.raises(ss.ShapeError, match="needs the rank"):
        trace(jnp.sin, "...")


def test_all_sizes():
    def function(x, y):
        return (x[:4] if len(x) > 6 else x[::2]) + y

    whole = ss.trace(function, ("n", "m"), all_sizes=True, library="jax")
    assert not whole.guards
    assert whole.engine.compile()(n=2, m=5)[whole.outputs.name] == (5,)
    assert not disagreements(function, ["n", "m"], whole, grid("nm", (0, 1, 2, 4, 7)))


# Arguments


@jax.tree_util.register_pytree_node_class
class Pair:
    def __init__(self, *parts):
        self.parts = parts

    def tree_flatten(self):
        return self.parts, None

    @classmethod
    def tree_unflatten(cls, _, parts):
        return cls(*parts)


def test_arguments_and_results_are_pytrees():
    def function(pair, table, key, scale):
        noise = jax.random.normal(key, pair.parts[0].shape) * scale
        return OrderedDict(z=Pair(noise @ table["w"], None), a=pair.parts[1], key=key)

    table = FrozenDict(w=jax.ShapeDtypeStruct((3, 5), "float32"), unused=np.ones(2))
    traced = trace(function, (Pair("n, 3", "int64[m]"), table, jax.random.key(0), 2.0))
    assert shape(traced.outputs["z"].parts[0]) == "[n, 5]"
    assert traced.outputs["a"].dtype == np.int32  # as JAX narrows it
    assert traced.verify(2)
    assert shape(trace(lambda pair: pair.parts[0].T, [Pair("n, 3")]).outputs) == "[3, n]"


def test_an_integer_argument_stays_symbolic():
    traced = trace(lambda x, past: jnp.arange(past + len(x)), ("n", int))
    assert shape(traced.outputs) == "[n + past]"
    assert traced.verify(2)


def test_the_library_is_told_by_names_and_arguments_and_torch_is_not_imported():
    code = """
import sys, jax, symshape as ss
for function in (lambda x: jax.numpy.sin(x), jax.jit(abs), jax.vmap(abs), lambda x: -x):
    assert ss.trace(function, "float64[n]").outputs.dtype == "float32"
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
    with pytest.raises(ValueError, match='"torch", "jax" or None'):
        ss.trace(abs, "n", library="flax")


class Net(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(2)(nn.relu(nn.Conv(8, (3,), 2)(x)))


def test_linen_has_a_summary_by_modules():
    weights = jax.eval_shape(Net().init, jax.random.key(0), jnp.ones((1, 9, 3)))
    traced = ss.trace(Net().apply, (weights, "b, n, d"))
    assert [*map(str, traced.engine.constraints)] == ["d == 3"]
    rows = {row[0].strip("├└─ "): row[-3:] for row in traced.summary(b=1, n=8, d=3).rows}
    assert rows["Conv_0"] == ("float32[1, 4, 8]", "80", str(2 * 4 * 8 * 9))
    assert rows["Net"][1] == "98"
    assert traced.verify(2)


def test_an_nnx_model_needs_no_weights_and_keeps_its_state():
    def make():
        rngs = nnx.Rngs(0)
        layers = (
            nnx.Linear(4, 6, rngs=rngs),
            nnx.BatchNorm(6, rngs=rngs),
            nnx.Dropout(0.5, rngs=rngs),
        )
        return nnx.Sequential(*layers)

    assert shape(ss.trace(nnx.eval_shape(make), "b, 4").outputs) == "[b, 6]"
    model = make()
    before = jax.tree.leaves(model)
    assert ss.trace(model, "b, 4").verify(1)
    assert all(a is b for a, b in zip(before, jax.tree.leaves(model), strict=True))


# What the graph tells


def test_flops_count_each_trip_and_the_gradient():
    w = jnp.ones((4, 4))
    scanned = trace(lambda x: lax.scan(lambda c, row: (c @ w, row), x[0], x), "n, b, 4")
    assert str(ss.count_flops(scanned.engine).total) == "32*b*n"
    gradient = trace(jax.grad(lambda w, x: (x @ w).sum()), (w, "b, 4"))
    assert str(ss.count_flops(gradient.engine).total) == "64*b"


def test_a_graph_with_bodies_has_a_memory_plan_and_can_be_stored():
    def function(x):
        y = lax.scan(lambda c, row: (c + row, c), x[0], x)[1]
        return lax.cond(y.sum() > 0, jnp.sin, jnp.cos, y)

    traced = trace(function, "n, 8")
    assert ss.plan_memory(traced.engine) is not None
    assert pickle.loads(pickle.dumps(traced.engine)).compile()(n=3)[traced.outputs.name] == (3, 8)


def conv(x, **options):
    layout = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(x, jnp.ones((3, 2, 2)), dimension_numbers=layout, **options)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: jnp.tanh(conv(x, window_strides=[2], padding="SAME")) @ jnp.ones((2, 2)),
        lambda x: conv(x, window_strides=[1], padding=[(2, 1)], lhs_dilation=[2]),
        lambda x: nn.avg_pool(x, (3,), (2,)) * x.shape[1],
        lambda x: jnp.pad(x[:, 1::2], ((0, 0), (1, 2), (0, 0)))[:, ::-1],
        lambda x: jnp.concatenate([x[:, 3:], x], 1).sum(2, keepdims=True),
        lambda x: jnp.stack(jnp.split(x.mT, 2, 1), 3).reshape(1, -1, 2).cumsum(2),
    ],
)
def test_regions_are_what_the_gradient_reaches(function):
    traced = trace(function, "1, n, 2")
    (_, taken, _), x = ss.input_regions(traced.outputs, np.s_[:, 2:4])["x"], jnp.zeros((1, 12, 2))
    traced.engine.update(n=12)
    start, stop = (getattr(end, "value", end) for end in (taken.start, taken.stop))
    gradient = jax.jit(jax.grad(lambda x: function(x)[:, 2:4].sum()))(x)
    (reached,) = np.nonzero(np.asarray(gradient).any((0, 2)))
    assert (start, stop) == (reached[0], reached[-1] + 1)


def test_an_export_accepts_the_legal_sizes():
    def function(x):
        return x.reshape(-1, 4)[:8] + x[::4, None]

    specs = trace(function, "n", n=16).dynamic_shapes()
    assert specs["shapes_specs"] == ("4*_n",)
    exported = jax.export.export(jax.jit(function))(
        *jax.export.symbolic_args_specs((jnp.ones(16),), **specs)
    )
    assert exported.call(jnp.ones(32)).shape == (8, 4)
    with pytest.raises(ValueError, match="_n <= 8"):
        exported.call(jnp.ones(36))


# check_shapes


def attend(q: Float[Array, "b s d"], k: Float[Array, "b t d"]) -> Float[Array, "b s t"]:
    return jax.nn.softmax(q @ k.mT)


def embed(table: Float[Array, "v d"], ids: Int[Array, " n"]) -> Float[Array, "n v"]:
    return table[ids]


def test_check_shapes_reads_jaxtyping():
    ss.check_shapes(attend)
    with pytest.raises(ss.ShapeError, match=r"returns float32\[n, d\]"):
        ss.check_shapes(embed, assume="v >= 1")
    with pytest.raises(ss.ShapeError, match="n % 2 == 0"):
        ss.check_shapes(lambda x: jnp.split(x, 2), "n")
    ss.check_shapes(jnp.add, ("n", "m"), returns="n", assume="m == 1 or m == n")


# Side effects


def test_a_jitted_function_is_neither_stale_nor_compiled_again():
    runs = []

    @jax.jit
    def halved(x):
        runs.append(x.shape)
        return x[::2] if len(x) > 4 else x

    halved(jnp.ones(8))
    for name in ("n", "m", "n"):
        traced = trace(lambda x: halved(halved(x)), name, **{name: 8})
        assert guards(traced) == [f"{name} >= 5", f"{name} <= 8"]
    count = len(runs)
    assert halved(jnp.ones(8)).shape == (4,)
    assert len(runs) == count
    assert halved(jnp.ones(3)).shape == (3,)


def state_of_jax():
    modules = [m for name, m in list(sys.modules.items()) if name.startswith("jax._src.")]
    functions = {(m.__name__, k): id(v) for m in modules for k, v in vars(m).items() if callable(v)}
    return functions, {*internals._abstract_types}, {*internals._scalar_types}


@pytest.mark.parametrize("fails", [False, True])
def test_nothing_stays_in_jax(fails):
    sizes = []

    def function(x):
        sizes.append(weakref.ref(x.shape[0]) if isinstance(x.shape[0], SymbolicNumber) else dict)
        return jnp.tanh(x[1:] @ x[1:].T).reshape(-1) + ("text" if fails else 1)

    before = state_of_jax()
    if fails:
        with pytest.raises(TypeError):
            trace(function, "n, 3")
    else:
        trace(function, "n, 3")
    assert state_of_jax() == before
    gc.collect()
    assert not any(size() is not None and size is not dict for size in sizes)


def test_a_stored_size_is_refused_later():
    stored = []
    trace(lambda x: stored.append(x.shape[0]) or x, "n")
    with pytest.raises(ss.ShapeError, match="outlived its trace"):
        stored[0] + 1


def test_a_missing_private_name_is_reported():
    with pytest.raises(
        ImportError, match=rf"jax._src.core.gone, which JAX {jax.__version__} lacks"
    ):
        internals._private("core:gone")


# What Python and NumPy make of a size


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[:1] if str(x.shape[0]) == "5" else x,
        lambda x: x[:1] if f"{len(x):02d}" == "05" else x,
        lambda x: x[:1] if repr(x.shape) == "(5, 3)" else x,
        lambda x: x[:1] if "int64" in repr(np.prod(x.shape)) else x,
        lambda x: x * np.array(x.shape)[0],
        lambda x: x * np.asarray(x.shape)[1],
        lambda x: x * np.array(x.shape).tolist()[0],
        lambda x: x * np.max(x.shape),
        lambda x: x * np.cumsum(x.shape)[1],
        lambda x: x * (np.prod(x.shape) * 0),
    ],
)
def test_the_text_of_a_size_and_an_array_of_sizes_are_as_in_a_real_run(function):
    specs = ("int8[n, 3]",)
    assert not disagreements(function, specs, trace(function, specs), grid("n", (0, 1, 5)))


def test_logging_a_size_and_numpy_s_arithmetic_do_not_fix_it():
    def function(x):
        print(x.shape, f"{len(x):4d}", x)
        with jax.named_scope(f"rows{len(x)}"):
            return jnp.ones((np.int64(2) * len(x), np.prod(x.shape), np.maximum(len(x), 2)))

    assert not trace(function, "n, 3").guards


@pytest.mark.parametrize(
    ("subscripts", "specs", "sizes"),
    [
        ("ij,jk,kl", ("n, 8", "8, 4", "4, m"), (1, 2, 50)),
        ("ij,jk,kl,l", ("n, 8", "8, 4", "4, m", "m"), (2, 50)),
        ("ij,jk,kl,lm,m", ("n, 8", "8, 4", "4, 3", "3, 5", "5"), (2, 50)),
    ],
)
def test_an_einsum_s_flops_are_those_of_the_order_that_jax_picks(subscripts, specs, sizes):
    function = lambda *arrays: jnp.einsum(subscripts, *arrays)  # noqa: E731
    traced = trace(function, specs)
    for dims in grid([*traced.example], sizes):
        constant = [spec.translate({ord(k): str(v) for k, v in dims.items()}) for spec in specs]
        expected = ss.count_flops(trace(function, constant).engine).total
        assert ss.count_flops(traced.at(**dims).engine).at(**dims) == int(expected)
