"""NumPy's less common functions, each at every small size."""

import itertools
import warnings

import numpy as np
import pytest

import symshape as ss

# `x` is float32[n, m], `v` is float64[k], `i` is int32[k] and holds zeros, and `u` is uint8[n, m].
CALLS = """
np.block([[x, x], [x[:1], x[:1] > 0]])
np.block([v, 1, v])
np.block([[v], [x]])
np.insert(x, 1, 5.0, axis=1)
np.insert(x, k, v, axis=0)
np.insert(x, [0], x, axis=0)
np.insert(x, [0, -1, k], 0)
np.resize(x, (k, 2))
np.rollaxis(x[None], 2, 1)
np.rollaxis(x[None], 0, 3)
np.diagflat(x, k - 1)
np.packbits(np.tile(u, 5), axis=1)
np.unpackbits(u)
np.select([x > 0, v > 0], [x, x], default=x)
np.choose(i, [x, v])
np.compress([True, False, True], x, axis=0)
np.extract(x > 0, x)
(np.putmask(x, v > 0, 1), x)[1]
(np.put(x, [k], 1), x)[1]
(np.fill_diagonal(x, 1), x)[1]
np.union1d(x, v)
np.intersect1d(x, v)
np.setdiff1d(x, v)
np.setxor1d(x, v)
np.ix_(i, [0, 1])
np.unravel_index(i, (n, m))
np.ravel_multi_index((i, i[:, None]), (2, 2))
np.lexsort((v, x.sum(0)))
np.tril_indices_from(x, k - 1)
np.triu_indices_from(x, k - 1)
np.diag_indices_from(x)
np.cov(x)
np.cov(x, v)
np.corrcoef(np.tile(np.vstack([x, x.sum(0)]), (2, 1)), rowvar=False)
np.histogram(x, k)
np.histogram(x, np.arange(3.0), density=True)
np.gradient(x)
np.gradient(u, np.cumsum(v), axis=1)
getattr(np, "trapezoid", getattr(np, "trapz", None))(x, v, axis=0)
getattr(np, "trapezoid", getattr(np, "trapz", None))(u, dx=0.5)
np.interp(x, v, v)
np.interp(v, v, v)
np.ediff1d(x, to_begin=x)
np.unwrap(x, axis=0)
np.polyval(v, x.astype("f8"))
np.vander(v, n - 1)
np.linalg.multi_dot([v, x, x.T])
np.linalg.lstsq(x, v, rcond=None)
np.linalg.cond(x)
np.correlate(v, x.ravel())
np.cross(np.stack([v] * 3), np.ones((2, 1, 3)), axisa=0, axisc=1)
np.nanquantile(x, [0.2, 0.5], axis=1)
np.nanpercentile(v, 50)
np.average(x, 1, v, returned=True)
np.add.reduceat(u, [0, k], axis=1)
np.logspace(v, 2, n)
np.geomspace(1, x, k, axis=-1)
np.clip(x, v, 1, dtype="f8")
np.nan_to_num(x, nan=v.sum())
""".strip().splitlines()
UNTYPED = {"np.nanquantile(x, [0.2, 0.5], axis=1)"}  # Its dtype differs for an empty array.


def results_of(call, names):
    results = eval(call, {"np": np, **names})
    return results if isinstance(results, tuple | list) else [results]


@pytest.mark.parametrize("call", CALLS)
def test_agrees_with_numpy(call):
    engine = ss.SymbolEngine()
    inputs = {"x": ("nm", "f4"), "v": ("k", "f8"), "i": ("k", "i4"), "u": ("nm", "u1")}
    names = {name: engine.tensor(name, list(dims), dtype) for name, (dims, dtype) in inputs.items()}
    ours, exact = results_of(call, names | dict(engine.dims)), 0
    for sizes in itertools.product(range(4), repeat=3):
        dims = dict(zip("nmk", sizes, strict=True))
        arrays = {
            name: np.full([dims[dim] for dim in shape], name != "i", dtype)
            for name, (shape, dtype) in inputs.items()
        }
        try:
            with warnings.catch_warnings(action="ignore"):
                expected = [np.asarray(result) for result in results_of(call, arrays | dims)]
        except (ValueError, IndexError, ZeroDivisionError):
            with pytest.raises(ss.ShapeError):
                engine.update(**dims)
                pytest.fail(f"NumPy refuses {dims}")
            continue
        engine.update(**dims)
        for tensor, truth in zip(ours, expected, strict=True):
            if ss.ANY in tensor.shape.to_value():  # The data decide, within bounds that must hold.
                engine.update({tensor.name: truth.shape})
            assert tensor.shape.value == truth.shape, dims
            assert tensor.dtype == truth.dtype or (tensor.dtype is None and call in UNTYPED), dims
        exact += 1
    assert exact


@pytest.mark.parametrize(
    ("call", "dtype"), [("np.linalg.pinv(x)", "int32"), ("x ** x.shape[0]", "bool")]
)
def test_a_dtype_that_depends_on_a_size_is_undetermined_until_that_is_known(call, dtype):
    def dtype_of(x):
        return eval(call, {"np": np, "x": x}).dtype

    engine = ss.SymbolEngine()
    assert dtype_of(engine.tensor("open", "n, 3", dtype)) is None
    for rows in range(4):
        real = dtype_of(np.ones((rows, 3), dtype))
        assert dtype_of(engine.tensor(f"x{rows}", (rows, 3), dtype)) == real
