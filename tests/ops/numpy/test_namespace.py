"""Each function of the array API standard, and ordinary NumPy code, against NumPy."""

import numpy as np
import pytest

import symshape as ss
from tests.oracles.numpy_cases import NUMPY_1

needs_numpy_2 = pytest.mark.skipif(NUMPY_1, reason="NumPy 1 lacks these names")
# NumPy 1 refuses the first two, and promotes in the last by a value that is not known.
OTHERWISE_IN_NUMPY_1 = ("xp.clip(x)", "xp.linalg.matrix_rank(x)", "x * np.sqrt(n)")

UNARY = """abs acos acosh asin asinh atan atanh ceil conj cos cosh exp expm1 floor imag isfinite
    isinf isnan log log1p log2 log10 logical_not negative positive real reciprocal round sign
    signbit sin sinh square sqrt tan tanh trunc all any argmax argmin argsort asarray clip
    count_nonzero diff flip matrix_transpose max mean min prod sort std sum tril triu var
    empty_like ones_like zeros_like from_dlpack median nanmean nanmax ravel
    fft.fft fft.ifft fft.fftn fft.ifftn fft.rfft fft.irfft fft.rfftn fft.irfftn fft.hfft
    fft.ihfft fft.fftshift fft.ifftshift linalg.diagonal linalg.matrix_norm linalg.matrix_rank
    linalg.matrix_transpose linalg.pinv linalg.qr linalg.svd linalg.svdvals linalg.trace
    linalg.vector_norm fliplr flipud average copy"""
BINARY = """add atan2 copysign divide equal floor_divide greater greater_equal hypot less less_equal
    logaddexp logical_and logical_or logical_xor maximum minimum multiply nextafter not_equal pow
    remainder subtract broadcast_arrays vecdot isin linalg.cross linalg.vecdot allclose vdot
    array_equal"""
BITWISE = "bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor"
SQUARE = "cholesky det eigh eigvalsh inv slogdet"
CALLS = [
    *(f"xp.{name}(x)" for name in UNARY.split()),
    *(f"xp.{name}(x, x)" for name in BINARY.split()),
    *(f"xp.{name}(i, i)" for name in BITWISE.split()),
    *(f"xp.linalg.{name}(xp.eye(n))" for name in SQUARE.split()),
    "xp.bitwise_invert(i)", "xp.arange(1, n, 2)", "xp.arange(0, n, 0.25)", "xp.empty((n, 2))",
    "xp.eye(n, 2, k=1)", "xp.full((n,), 1.5)", "xp.full_like(x, 2, dtype=xp.int8)",
    "xp.linspace(0, 1, n)", "xp.meshgrid(i, x[0])", "xp.ones(n, dtype=xp.bool)", "xp.zeros((n, n))",
    "xp.astype(x, xp.complex64)", "xp.broadcast_to(x, (2, n, 3))", "xp.concat([x, x], axis=1)",
    "xp.expand_dims(x, axis=-1)", "xp.moveaxis(x, 0, 1)", "xp.permute_dims(x, (1, 0))",
    "xp.repeat(x, n, axis=1)", "xp.reshape(x, (3, n))", "xp.roll(x, n)", "xp.squeeze(x[None], 0)",
    "xp.stack([x, x])", "xp.tile(x, (n, 2))", "xp.unstack(x, axis=1)", "xp.take(x, i, axis=1)",
    "xp.take_along_axis(x, i[:, None], axis=1)", "xp.searchsorted(x[0], x)",
    "xp.where(x > 0, x, 0)", "xp.cumulative_sum(i, include_initial=True)", "xp.cumulative_prod(i)",
    "xp.matmul(x, x.mT)", "xp.tensordot(x, x)", "xp.linalg.matmul(x, x.T)",
    "xp.linalg.tensordot(x, x.T, axes=1)", "xp.linalg.outer(i, i)", "xp.linalg.eig(xp.eye(n) * 1j)",
    "xp.linalg.matrix_power(xp.eye(n), n)", "xp.linalg.solve(xp.eye(n), x)", "xp.fft.fftfreq(n)",
    "xp.fft.rfftfreq(n, d=0.5)", "xp.fft.rfftn(x, s=(4, n), axes=(1, 0))", "xp.matvec(x, x[0])",
    "xp.vecmat(i, x)", "np.ones((n, 2), like=x)", "np.arange(n, like=x)", "np.identity(n, like=x)",
    "np.einsum(x, [0, 1], x, [2, 1], [2, 0])", "np.pad(x, ((0, n), (1, 2)))",
    "np.digitize(x, x[0])", "np.delete(x, -1, 0)", "np.delete(x, [0, -1], 0)", "x.flatten()",
    "np.delete(x, slice(1, None, 2))", "xp.ascontiguousarray(x.sum())", "np.delete(x, [], 0)",
    "np.add.at(x, (i, [1]), 2) or x", "np.copyto(x, x[:2]) or x", "np.sum(x, 0, out=x[:, 0])",
    "np.put_along_axis(x, i[:, None], 1, 1) or x", "xp.arange(np.float32(3))",
    "xp.zeros(xp.asarray([n, 1]).sum().item())", "np.modf(x, out=(x + 1, x + 2))",

    "np.average(x, 0, i + 1)", "x / np.sqrt(x.shape[1])", "x * np.sqrt(n)", "np.ones(3) * n + x",
    "x.reshape(np.prod(x.shape))", "np.percentile(x, 50, axis=1)",
]  # fmt: skip


def described(result):
    if isinstance(result, tuple | list):
        return getattr(result, "_fields", None), [described(part) for part in result]
    if isinstance(result, ss.Tensor):
        return result.shape.value, result.dtype
    return np.shape(result), np.asarray(result).dtype


def agree(function):
    engine = ss.SymbolEngine()
    n = engine.dim("n")
    x, i = engine.tensor("x", (n, 3)), engine.tensor("i", (n,), "int16")
    result = function(x.__array_namespace__(), x, i, n)
    for size in (0, 1, 2, 5):
        try:
            expected = function(np, np.ones((size, 3), "f4"), np.zeros(size, "int16"), size)
        except (ValueError, IndexError, ZeroDivisionError):
            with pytest.raises(ss.ShapeError):
                engine.update(n=size)
        else:
            engine.update(n=size)
            assert described(result) == described(expected)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", CALLS)
def test_call(call):
    if NUMPY_1:
        skip_unless_in_numpy_1(call)
    agree(eval(f"lambda xp, x, i, n: {call}"))


def skip_unless_in_numpy_1(call):
    if call in OTHERWISE_IN_NUMPY_1:
        pytest.skip("NumPy 1 does this otherwise")
    try:
        eval(call, {"np": np, "xp": np, "x": np.eye(3, dtype="f4"), "i": np.zeros(3, int), "n": 3})
    except AttributeError as error:
        pytest.skip(f"this NumPy has no {error.name}")
    except ValueError:  # This size is refused, and others are tried.
        pass


def test_im2col_by_index_arithmetic():
    def im2col(xp, x, i, n):
        padded = np.pad(x, ((1, 1), (0, 0)))
        starts = xp.arange(0, padded.shape[0] - 2, 2)
        return padded[starts[:, None] + np.arange(3)].reshape(-1, 9)

    agree(im2col)


def test_im2col_by_assignment():
    def im2col(xp, x, i, n):
        count = (n - 2) // 2 + 1
        columns = np.zeros_like(x, shape=(2, count, 3))
        for offset in range(2):
            columns[offset] = x[offset : offset + 2 * count : 2]
        return columns.transpose(1, 0, 2).reshape(count, 6)

    agree(im2col)


@needs_numpy_2
def test_sizes_that_depend_on_data():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n, 3", "int32")
    found = np.unique_all(x)
    count = found.values.shape[0]
    assert engine.prove(count <= x.size) and found.counts.shape.equals([count])
    assert found.inverse_indices.shape.equals(x.shape)
    rows, columns = np.where(x)
    assert rows.shape.equals(columns.shape) and np.argwhere(x).shape.equals([rows.shape[0], 2])
    assert engine.prove(np.bincount(rows, minlength=4).shape[0] >= 4)
    assert np.linalg.eigvals(x[:3].astype("f4")).dtype is None
    engine.update(n=3)
    with pytest.raises(ss.ShapeError):
        count.update(0)


@needs_numpy_2
def test_the_rest_of_the_namespace():
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n")
    xp = x.__array_namespace__(api_version="2023.12")
    assert xp == (x + 1).__array_namespace__() and xp.pi == np.pi and xp.newaxis is None
    assert xp.finfo(x).bits == 32 and xp.can_cast(x, xp.float64)
    assert xp.isdtype(xp.result_type(x, xp.int8), "real floating")
    assert xp.__array_namespace_info__().default_device() == x.to_device(x.device).device
    with pytest.raises(ValueError, match="1999"):
        x.__array_namespace__(api_version="1999.12")


def test_the_standards_names_work_with_every_numpy():
    x = ss.SymbolEngine().tensor("x", "n, 3")
    xp = x.__array_namespace__()
    assert str(xp.permute_dims(xp.concat([x, xp.acos(x)]), (1, 0)).shape) == "[3, 2*n]"
    assert str(xp.linalg.vector_norm(x.mT, axis=0).shape) == "[n]"
    assert xp.astype(x, xp.bool).dtype == bool


def test_an_unsupported_keyword_is_named():
    with pytest.raises(TypeError, match=r"numpy\.cov takes no argument 'fweights'"):
        np.cov(ss.SymbolEngine().tensor("x", "2, 3"), fweights=[1, 2, 3])
