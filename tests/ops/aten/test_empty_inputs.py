"""Pools, convolutions and transforms accept empty axes exactly where eager torch does."""

import itertools

import pytest
import torch
from torch.nn import functional

import symshape as ss

aten = torch.ops.aten


def shape_or_none(function, error):
    try:
        return tuple(function())
    except error:
        return None


def assert_agrees(pool, rank, sizes_tried=(0, 1)):
    names = [f"d{axis}" for axis in range(rank)]
    trace = ss.trace(pool, ", ".join(names))
    program = trace.engine.compile()
    for shape in itertools.product(sizes_tried, repeat=rank):
        sizes = dict(zip(names, shape, strict=True))
        real = shape_or_none(lambda: pool(torch.ones(shape)).shape, RuntimeError)  # noqa: B023
        said = shape_or_none(lambda: program(**sizes)[trace.outputs.name], ss.ShapeError)  # noqa: B023
        assert said == real, shape


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("kind", ["adaptive_avg_pool", "adaptive_max_pool"])
def test_adaptive_pools(kind, count):
    pool = getattr(functional, f"{kind}{count}d")
    for size, leading in itertools.product((0, 1, 2), (1, 2)):
        assert_agrees(lambda x, size=size: pool(x, size), leading + count)


@pytest.mark.parametrize("count", [2, 3])
def test_the_kernels_of_adaptive_averages(count):
    pool = getattr(aten, f"_adaptive_avg_pool{count}d")
    for leading in (1, 2):
        assert_agrees(lambda x: pool(x, [1] * count), leading + count)


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("kind", ["avg_pool", "max_pool"])
def test_padding_does_not_excuse_an_empty_axis(kind, count):
    pool = getattr(functional, f"{kind}{count}d")
    for leading in (1, 2):
        assert_agrees(lambda x: pool(x, 2, padding=1), leading + count, (0, 2))


def test_fractional_pools():
    assert_agrees(lambda x: functional.fractional_max_pool2d(x, 2, 1), 4, (0, 1, 2))
    assert_agrees(lambda x: functional.fractional_max_pool3d(x, 2, 1), 4, (1, 2, 3))


def test_convolutions():
    weight = torch.ones(1, 1, 2, 2)
    assert_agrees(lambda x: functional.conv2d(x, weight, padding=1), 4)
    assert_agrees(lambda x: functional.conv_transpose2d(x, weight), 4)


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="the refusal is MKL's")
@pytest.mark.parametrize("name", ["fft", "rfft", "irfft", "ihfft2"])
def test_transforms(name):
    assert_agrees(getattr(torch.fft, name), 3, (0, 2))


def test_no_shape_for_an_empty_input_that_the_kernel_does_not_unshuffle():
    trace = ss.trace(torch.nn.PixelUnshuffle(2), "b, 1, 2, 2")
    assert trace.engine.legal_sizes("b", 0, 2) == [1, 2]


def test_no_proof_for_a_pool_over_an_axis_that_may_be_empty():
    def pool(x):
        return functional.adaptive_max_pool1d(x, 1)

    with pytest.raises(ss.ShapeError, match="n >= 1"):
        ss.check_shapes(pool, "1, 2, n", library="torch")
    ss.check_shapes(pool, "1, 2, n", returns="1, 2, 1", assume="n >= 1", library="torch")
