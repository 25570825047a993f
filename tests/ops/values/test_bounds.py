"""Interval arithmetic on bounds, against every pair of elements."""

import itertools
import math
import operator

import numpy as np
import pytest

import symshape as ss
from symshape.ops.values.bounds import between, computed

INTERVALS = list(itertools.combinations_with_replacement((-5, -1, 0, 2, 7), 2))
OPERATORS = {
    "add": operator.add, "sub": operator.sub, "mul": operator.mul, "min": min, "max": max,
    "and": operator.and_, "mod": operator.mod, "floordiv": operator.floordiv, "fmod": math.fmod,
    "truncdiv": lambda a, b: int(a / b), "neg": operator.neg, "abs": abs, "sign": np.sign,
}  # fmt: skip


@pytest.mark.parametrize("name", OPERATORS)
def test_every_result_lies_within_the_bounds(name):
    op, known = ss.GraphBuilder().context("test"), 0
    divides = "div" in name or "mod" in name
    for operands in itertools.product(INTERVALS, repeat=1 if name in ("neg", "abs", "sign") else 2):
        tensors = [ss.TensorType([300], "int64", ranges=between(*ends)) for ends in operands]
        for low, high, *_ in computed(op, name, tensors, np.dtype("int64")) or ():
            known += 1
            for elements in itertools.product(*(range(a, b + 1) for a, b in operands)):
                if elements[-1] or not divides:
                    assert low <= OPERATORS[name](*elements) <= high, (operands, elements)
    assert known >= len(INTERVALS)


def test_bounds_that_may_wrap_around_are_dropped():
    op = ss.GraphBuilder().context("test")
    small, large = (ss.TensorType([300], "uint8", ranges=between(0, high)) for high in (100, 200))
    assert computed(op, "add", [small, small], small.dtype) == between(0, 200)
    assert computed(op, "add", [small, large], small.dtype) is None
