"""Small JAX functions of many kinds, and a comparison of their traces with `jax.eval_shape`."""

import itertools
import math
import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import symshape as ss


def concrete(spec, sizes):
    """The specs with a `ShapeDtypeStruct` at these sizes for each shape."""

    def convert(leaf):
        if not isinstance(leaf, str):
            return leaf
        dtype, dims = re.fullmatch(r"(?:(\w+)\[)?(.*?)\]?", leaf).groups()
        return jax.ShapeDtypeStruct(eval(f"[{dims}]", {}, sizes), dtype or "float32")

    return jax.tree.map(convert, spec)


def by_jax(function, specs, sizes):
    """The shapes and dtypes of the results, or None if JAX rejects these sizes."""
    try:
        result = jax.eval_shape(lambda *arrays: function(*arrays), *concrete(specs, sizes))
    except Exception:
        return None
    return [(x.shape, x.dtype) for x in jax.tree.leaves(result)]


def by_trace(trace, sizes):
    """As `by_jax`. Only a broken guard leads to a new trace, so a broken constraint is final."""
    try:
        try:
            shapes = trace.engine.compile()(**sizes)
        except ss.GuardError:
            trace = trace.at(**sizes)
            shapes = trace.engine.compile()(**sizes)
    except ss.ShapeError:
        return None
    return [(shapes[x.name], x.dtype) for x in jax.tree.leaves(trace.outputs)]


def disagreements(function, specs, trace, points):
    """The points at which the trace differs from JAX, with both answers."""
    answers = ((p, by_trace(trace, p), by_jax(function, specs, p)) for p in points)
    return [answer for answer in answers if answer[1] != answer[2]]


def grid(names, sizes):
    return [dict(zip(names, p, strict=True)) for p in itertools.product(sizes, repeat=len(names))]


@jax.custom_vjp
def clipped(x):
    return x


clipped.defvjp(lambda x: (x, x[::2]), lambda saved, g: (g * saved.sum(),))
doubled = jax.jit(lambda x: jnp.concatenate([x, x]))
resized = jax.jit(lambda x, n: jnp.zeros(n) + x.sum(), static_argnums=1)


def conv(x, stride=1, padding="VALID", **options):
    return lax.conv_general_dilated(x, jnp.ones((4, 2, 3)), (stride,), padding, **options)


def pool(x, padding):
    return lax.reduce_window(x, -jnp.inf, lax.max, (3,), (2,), padding)


def total(function):
    return jax.grad(lambda *arrays: function(*arrays).sum())


def key():
    return jax.random.key(0)


# fmt: off
FUNCTIONS = {
    # Indexing
    "first": (lambda x: x[0], "n, 3"),
    "last": (lambda x: x[:, -1], "n, m"),
    "past the end": (lambda x: x[5], "n"),
    "size as index": (lambda x: x[x.shape[0] - 1], "n, 2"),
    "tail": (lambda x: x[5:], "n"),
    "head": (lambda x: x[:3], "n"),
    "inner": (lambda x: x[1:-1], "n"),
    "strided": (lambda x: x[1::3], "n"),
    "reversed": (lambda x: x[::-1], "n"),
    "backward": (lambda x: x[-2:1:-2], "n"),
    "half": (lambda x: (x[: x.shape[0] // 2], x[x.shape[0] // 2 :]), "n"),
    "other's length": (lambda x, y: (x[: len(y)], x[-len(y) :]), "n", "m"),
    "size as step": (lambda x, y: x[:: len(y)], "n", "m"),
    "new axes": (lambda x: x[None, ..., None, 1:], "n, m"),
    "lookup": (lambda x, i: x[i], "n, 3", "int32[m]"),
    "two lookups": (lambda x, i: x[i, 1:, i], "n, n, 2", "int32[m]"),
    "list index": (lambda x: x[:, [0, 1]], "n, m"),
    "mask": (lambda x: x[:, np.array([True, False, True])], "n, m"),
    "traced index": (lambda x, i: x[i, 1:], "n, m", "int32[]"),
    "take": (lambda x, i: jnp.take(x, i, axis=0), "n, 3", "int32[m]"),
    "take_along_axis": (lambda x, i: jnp.take_along_axis(x, i, 1), "n, 5", "int32[m, 2]"),
    "dynamic_slice": (lambda x: lax.dynamic_slice(x, (1,), (3,)), "n"),
    "dynamic_update": (lambda x, y: lax.dynamic_update_slice(x, y, (1,)), "n", "m"),
    "lax.slice": (lambda x: lax.slice(x, (1,), (4,), (2,)), "n"),
    "set one": (lambda x: x.at[0].set(1.0), "n"),
    "set last": (lambda x: x.at[len(x) - 1].set(1.0), "n"),
    "set strided": (lambda x: x.at[::2].set(x[::2] * 2), "n"),
    "set prefix": (lambda x, y: x.at[: len(y)].set(y), "n", "m"),
    "add at": (lambda x, i: x.at[i].add(1.0), "n, 2", "int32[m]"),
    "get filled": (lambda x: x.at[2:].get(mode="fill"), "n"),
    "rows": (lambda x: list(x), "n, m"),
    # Broadcasting, joining and reshaping
    "broadcast": (lambda x, y: x + y, "n", "m"),
    "bias": (lambda x: x + jnp.ones(4), "m, n"),
    "outer": (lambda x, y: x[:, None] * y, "n", "m"),
    "where": (lambda x, y: jnp.where(x > 0, x, y), "n, 2", "m, 1"),
    "broadcast_to": (lambda x, y: jnp.broadcast_to(x, y.shape), "n", "2, m"),
    "concatenate": (lambda x, y: jnp.concatenate([x, y], 1), "n, 2", "m, n"),
    "stack": (lambda x, y: jnp.stack([x, y]), "n", "m"),
    "flatten": (lambda x: x.reshape(x.shape[0], -1), "n, m, 2"),
    "ravel": (lambda x: x.ravel(), "n, m"),
    "heads": (lambda x: x.reshape(len(x), 2, x.shape[1] // 2), "m, n"),
    "np.prod": (lambda x: x.reshape(np.prod(x.shape)), "n, m"),
    "squeeze": (lambda x: x.squeeze(), "n, m"),
    "squeeze axis": (lambda x: x.squeeze(0), "n, m"),
    "split": (lambda x: jnp.split(x, 2), "n"),
    "split at": (lambda x: jnp.split(x, [2]), "n"),
    "array_split": (lambda x: jnp.array_split(x, 3), "n"),
    "tile": (lambda x, y: jnp.tile(x, (2, len(y))), "n", "m"),
    "repeat": (lambda x: jnp.repeat(x, 3, 0), "n, m"),
    "repeat by size": (lambda x, y: jnp.repeat(x, len(y)), "n", "m"),
    "roll": (lambda x: jnp.roll(x, 2, 0), "n, m"),
    "roll by size": (lambda x: jnp.roll(x, len(x) // 2), "n"),
    "pad": (lambda x: jnp.pad(x, (1, len(x))), "n"),
    "pad edge": (lambda x: jnp.pad(x, 2, "edge"), "n"),
    "pad reflect": (lambda x: jnp.pad(x, 2, "reflect"), "n"),
    "pad wrap": (lambda x: jnp.pad(x, 2, "wrap"), "n"),
    "crop": (lambda x: lax.pad(x, 0.0, [(-2, -1, 1)]), "n"),
    "diff": (jnp.diff, "n"),
    "diagonal": (jnp.diagonal, "n, m"),
    "diag": (jnp.diag, "n"),
    "tril": (jnp.tril, "n, m"),
    "meshgrid": (jnp.meshgrid, "n", "m"),
    "kron": (jnp.kron, "n", "m"),
    # Sizes as values
    "arange": (lambda x: jnp.arange(2, len(x), 3), "n"),
    "float arange": (lambda x: jnp.arange(0.0, len(x), 0.5), "n"),
    "linspace": (lambda x: jnp.linspace(0, 1, len(x)), "n"),
    "eye": (lambda x: jnp.eye(*x.shape), "n, m"),
    "one_hot": (lambda i, x: jax.nn.one_hot(i, len(x)), "int32[n]", "m"),
    "scaled": (lambda x: x * x.shape[0] ** -0.5, "bfloat16[n]"),
    "math.sqrt": (lambda x: x / math.sqrt(len(x)), "bfloat16[n]"),
    "np.sqrt": (lambda x: x / np.sqrt(len(x)), "bfloat16[n]"),
    "jnp.sqrt": (lambda x: x / jnp.sqrt(len(x)), "bfloat16[n]"),
    "int(ratio)": (lambda x: x[: int(len(x) * 0.75)], "n"),
    "ceil": (lambda x: jnp.zeros(math.ceil(len(x) / 4)), "n"),
    "shape array": (lambda x: (jnp.array(x.shape), x.size), "n, m"),
    "length mask": (lambda x: jnp.arange(8) < len(x), "n"),
    "np.arange": (lambda x: x + np.arange(len(x)), "n"),
    "np.ones": (lambda x: x + np.ones(x.shape), "n"),
    "range": (lambda x: [x] * len(range(len(x))), "n"),
    "equal": (lambda x: x.sum() if x.shape[0] == 4 else x, "n"),
    "shape equal": (lambda x: x.sum() if x.shape == (4, 2) else x, "n, m"),
    "in a set": (lambda x: x.sum() if x.shape[0] in {2, 4} else x, "n"),
    "dict.get": (lambda x: jnp.zeros({4: 7}.get(x.shape[0], 1)), "n"),
    "isinstance": (lambda x: x if isinstance(x.shape[0], int) else x.sum(), "n"),
    "np.isscalar": (lambda x: x if np.isscalar(len(x)) else x.sum(), "n"),
    "NumPy's dtype": (lambda x: x * np.prod(x.shape), "int8[n]"),
    "min": (lambda x: x[: min(len(x), 4)], "n"),
    "power of two": (lambda x: jnp.zeros(1 << len(x).bit_length()), "n"),
    # Products, reductions and windows
    "matmul": (jnp.matmul, "2, n", "m, 3"),
    "batched matmul": (jnp.matmul, "n, 2, 3", "m, 3, 2"),
    "einsum": (partial(jnp.einsum, "ij,jk->ik"), "2, n", "m, 3"),
    "einsum of three": (lambda x, y: jnp.einsum("...i,ij,j", x, y, y[0]), "n, m", "m, 3"),
    "attention": (lambda q: jax.nn.dot_product_attention(q, q, q, is_causal=True), "m, n, 2, 4"),
    "mean": (lambda x: (x.mean(0), x.var(), x.std(1)), "n, m"),
    "max": (lambda x: (x.max(0), x.argmin(1)), "n, m"),
    "softmax": (jax.nn.softmax, "n, m"),
    "cumsum": (lambda x: jnp.cumsum(x, 1), "n, m"),
    "sort": (lambda x: (jnp.sort(x), jnp.argsort(x)), "n"),
    "median": (jnp.median, "n"),
    "unique": (lambda x: jnp.unique(x, size=3), "n"),
    "nonzero": (lambda x: jnp.nonzero(x, size=len(x)), "n"),
    "searchsorted": (jnp.searchsorted, "n", "m"),
    "segment_sum": (lambda x, i: jax.ops.segment_sum(x, i, 3), "n", "int32[m]"),
    "top_k": (lambda x: lax.top_k(x, 3), "n"),
    "solve": (jnp.linalg.solve, "n, n", "m"),
    "svd": (partial(jnp.linalg.svd, full_matrices=False), "n, m"),
    "rfft": (jnp.fft.rfft, "n"),
    "conv": (conv, "m, 2, n"),
    "conv same": (partial(conv, stride=2, padding="SAME"), "1, 2, n"),
    "dilated": (partial(conv, padding=[(1, 0)], lhs_dilation=[2], rhs_dilation=[2]), "1, m, n"),
    "pool": (partial(pool, padding="VALID"), "n"),
    "pool same": (partial(pool, padding="SAME"), "n"),
    "resize": (lambda x, y: jax.image.resize(x, y.shape, "linear"), "n", "m"),
    "resize nearest": (lambda x: jax.image.resize(x, (2 * len(x),), "nearest"), "n"),
    # Transformations
    "jit": (lambda x, y: (doubled(x), doubled(y), doubled(doubled(x))), "n", "m"),
    "jitted": (doubled, "n"),
    "static size": (lambda x, y: (resized(x, len(x)), resized(x, len(y)), resized(x, 4)), "n", "m"),
    "vmap": (jax.vmap(jnp.dot), "n, 3", "m, 3"),
    "vmap slices": (jax.vmap(lambda x, i: x[1:] * x[i]), "m, n", "int32[m]"),
    "grad": (total(lambda w, x: jnp.tanh(x @ w + w[0])), "n, 3", "m, n"),
    "grad slices": (total(lambda x: x[1::2].mean() * x[::-1]), "n"),
    "grad conv": (total(partial(conv, stride=2, padding="SAME")), "m, 2, n"),
    "grad pool": (total(partial(pool, padding="VALID")), "n"),
    "grad lookup": (total(lambda x, i: x[i]), "n, 2", "int32[m]"),
    "jacobian": (jax.jacobian(jnp.sin), "n"),
    "remat": (total(jax.checkpoint(lambda x: jnp.outer(x, x))), "n"),
    "custom_vjp": (total(clipped), "n"),
    "scan": (lambda x, y: lax.scan(lambda c, p: (c + p[0], p[1]), 0.0, (x, y)), "n", "m, 2"),
    "scan length": (lambda x: lax.scan(lambda c, _: (c, c), x, length=len(x)), "n"),
    "scan carry": (lambda x, y: lax.scan(lambda c, _: (y, c), x, length=2), "n", "m"),
    "grad scan": (total(lambda x: lax.scan(lambda c, r: (c * r, c), x[0], x)[1]), "n, m"),
    "while_loop": (lambda x: lax.while_loop(lambda c: c.sum() < 9, lambda c: c @ c, x), "n, m"),
    "fori_loop": (lambda x: lax.fori_loop(0, len(x), lambda i, c: c + x[i], 0.0), "n"),
    "cond": (lambda x, y: lax.cond(x.sum() > 0, lambda: x, lambda: y), "n", "m"),
    "switch": (lambda x, i: lax.switch(i, [jnp.sin, jnp.cos, jnp.triu], x), "n, n", "int32[]"),
    "cond on a size": (lambda x: lax.cond(len(x) > 2, jnp.sin, jnp.cos, x), "n"),
    # Random numbers
    "normal": (lambda x: x + jax.random.normal(key(), x.shape), "n, m"),
    "keys": (lambda x: jax.vmap(jax.random.uniform)(jax.random.split(key(), len(x))), "n"),
    "bernoulli": (lambda x: jax.random.bernoulli(jax.random.PRNGKey(0), 0.5, x.shape), "n"),
    "categorical": (lambda x: jax.random.categorical(key(), x), "n, m"),
    "permutation": (lambda x: jax.random.permutation(key(), x), "n"),
}
# fmt: on
