"""`Trace.verify` makes up data that suit the code, and blames only a trace that is wrong."""

import pytest
import torch
from torch import nn

import symshape as ss


def at_least_five(x, count):
    torch._check((size := count.item()) >= 5)
    return x.new_zeros(size - 5)


@pytest.mark.parametrize(
    ("function", "inputs"),
    [
        (lambda x, lengths: torch.cat(x.split(lengths.tolist())), ("n, 3", "int64[3]")),
        (lambda x, ends: torch.cat(x.split(ends.diff().tolist())), ("n", "int32[4]")),
        (lambda x, size: x.view(size[0].item(), size[1].item()), ("n", "int64[2]")),
        (lambda x, size: x.view(*size.tolist(), 2), ("2*n", "int64[3]")),
        (lambda x, index: x[index - 100], ("n", "int64[k]")),
        (lambda x, counts, y: x.repeat_interleave(counts) @ y, ("3", "int64[3]", "m")),
        (lambda x, mask: x[mask].view(3), ("n", "bool[n]")),
        (lambda x: x.unique().view(3), ("int64[n, 300]",)),
        (at_least_five, ("n", "int64[]")),
        (lambda x: torch.linalg.cholesky(x), ("b, n, n",)),
        (lambda x: torch.distributions.Normal(x, -x).log_prob(x), ("n",)),
    ],
)
def test_a_right_trace_is_confirmed(function, inputs):
    trace = ss.trace(function, inputs)
    assert trace.verify(count=2)[0] == trace.example


@pytest.mark.parametrize(
    "function",
    [
        lambda x: nn.functional.binary_cross_entropy(x + 7, x),
        lambda x: x[x > 7].max(),
    ],
)
def test_without_suitable_data_nothing_is_confirmed_or_blamed(function):
    with pytest.raises(ss.UndecidedError, match="nothing was checked"):
        ss.trace(function, "n").verify()


@pytest.mark.parametrize(
    ("unseen", "message"),
    [(lambda x: x[:1], "the trace is wrong at n=64"), (lambda x: x[999], "the trace allows n=64")],
)
def test_a_wrong_trace_with_constraints_on_data_is_blamed(unseen, message):
    def rejoin(x, lengths):
        joined = torch.cat(x.split(lengths.tolist()))
        return joined if torch.compiler.is_compiling() else unseen(joined)

    with pytest.raises(ss.ShapeError, match=message):
        ss.trace(rejoin, ("n", "int64[3]")).verify()
