"""Pools to a given size accept an input with empty axes exactly where eager torch does."""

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


def assert_agrees(pool, rank):
    names = [f"d{axis}" for axis in range(rank)]
    trace = ss.trace(pool, ", ".join(names))
    program = trace.engine.compile()
    for shape in itertools.product((0, 1), repeat=rank):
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


def test_no_proof_for_a_pool_over_an_axis_that_may_be_empty():
    def pool(x):
        return functional.adaptive_max_pool1d(x, 1)

    with pytest.raises(ss.ShapeError, match="n >= 1"):
        ss.check_shapes(pool, "1, 2, n", library="torch")
    ss.check_shapes(pool, "1, 2, n", returns="1, 2, 1", assume="n >= 1", library="torch")
