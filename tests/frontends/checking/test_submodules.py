"""`check_shapes` checks the annotations of the submodules that run."""

# ruff: noqa: F722  (jaxtyping's shapes)

import pytest
from jaxtyping import Float, Int
from torch import Tensor, nn

import symshape as ss


class Pool(nn.Module):
    def forward(
        self, x: Float[Tensor, "*batch seq d"], weights: Float[Tensor, "#seq"] | None = None
    ) -> Float[Tensor, "*batch d"]:
        return x.sum(-2)


class Wrong(nn.Module):
    def forward(self, x: Float[Tensor, "b s d"]) -> tuple[Float[Tensor, "b s+1 d"], int]:
        return x[:, 1:], 3


class Counting(nn.Module):
    def forward(self, x: Int[Tensor, "..."]):
        return x


POOL, WRONG, COUNTING = Pool(), Wrong(), Counting()


def test_annotations_that_hold():
    ss.check_shapes(lambda x: POOL(POOL(x), weights=x.new_ones(1)), "b, s, d", "d")
    ss.check_shapes(lambda x, w: POOL(x, w) + COUNTING(x.long()).sum(), ("b, s, d", "s"), "b, d")


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: WRONG(x), "submodule 'WRONG' returns"),
        (lambda x: WRONG(x[..., None]), r"'WRONG' gets x: float32\[b, s, d, 1\]"),
        (lambda x: POOL(x, weights=x.sum((0, 1))), r"'POOL' gets weights: float32\[d\]"),
        (lambda x: COUNTING(x), "'COUNTING' gets x"),
    ],
)
def test_an_annotation_that_is_broken(function, message):
    with pytest.raises(ss.ShapeError, match=message) as caught:
        ss.check_shapes(function, "b, s, d")
    assert "test_submodules.py" in str(caught.value) and "shows it" in str(caught.value)
