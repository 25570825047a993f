import itertools
from collections import Counter

import numpy as np
import pytest

import symshape as ss
from tests.oracles.numpy_agreement import KINDS, disagreements


@pytest.mark.parametrize("kind", KINDS)
def test_random_cases_agree_with_numpy(kind):
    tally = Counter()
    assert list(disagreements(kind, range(1000), tally)) == []
    assert tally["updates that run"] > tally["updates that raise"] > 0


INTEGER_CALLS = """x+y x-y x*y x//y x%y -x abs(x) ~x x&y x^y x<y x==y x+1 x/y x[::-1] x.sum()
    x.prod() x.max() x.all() x.astype(y.dtype) x.sum(dtype='i1') np.minimum(x,y)
    np.logical_xor(x,y)
    np.where(x,x,y) np.clip(x,y,3) np.repeat(x,2) np.tile(x,2) np.concatenate([x,y]) np.roll(x,1)
    np.full_like(x,7) np.bitwise_or.reduce(x) np.subtract.reduce(x) np.add.outer(x,y) np.sort(x)
    np.take(x,[2,0]) np.count_nonzero(x) np.stack([x,y]).flatten('F') np.diff(x) np.cumsum(x)"""
# Of the 16 pairs of dtypes, the elements must be known for 11, or else for as many as stated here.
FLOORS = {"~x": 4, "x&y": 1, "x^y": 1, "np.bitwise_or.reduce(x)": 4}  # those of bools
UNFOLLOWED = "x/y np.roll(x,1) np.subtract.reduce(x) np.sort(x) np.stack([x,y]).flatten('F')"
FLOORS |= dict.fromkeys([*UNFOLLOWED.split(), "np.diff(x)", "np.cumsum(x)"], 0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("call", INTEGER_CALLS.split())
def test_elements_are_right_or_unknown(call):
    rng, compared = np.random.default_rng(0), 0
    for dtypes in itertools.product(["i1", "u1", "i8", "?"], repeat=2):
        arrays = [rng.choice([-130, -3, 0, 1, 2, 127], 3).astype(dtype) for dtype in dtypes]
        engine = ss.SymbolEngine()
        tensors = [ss.ops.to_tensor(array, engine=engine) for array in arrays]
        function = eval(f"lambda x, y: {call}")
        try:
            expected = function(*arrays)
        except TypeError:  # such as the negative of a bool
            continue
        try:
            elements = np.asarray(function(*tensors))
        except ss.UndecidedError:
            continue
        np.testing.assert_array_equal(elements, expected, strict=True)
        compared += 1
    assert compared >= FLOORS.get(call, 11)
