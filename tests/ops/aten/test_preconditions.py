"""What torch refuses is refused, and what it runs is not: dtypes, sizes and constant arguments."""

import itertools
import warnings
from collections import Counter
from contextlib import suppress

import pytest
import torch
from torch import nn
from torch.nn import functional

import symshape as ss
from symshape.ops.aten.decoding import PRECONDITIONS
from tests.ops.aten.cases import NAMES
from tests.oracles.aten_calls import judge, record, run
from tests.oracles.aten_variants import is_about_types, other_dtypes, other_sizes

# Each line is a valid call. It is tried with other dtypes and sizes too.
CALLS = """
    f(2, 3).mean(), f(2, 3).softmax(1), -f(2), f(2).relu(), f(2) - f(2), i(2) & i(2), f(3).argmax()
    f(2).div_(f(2)), f(2).add_(f(2)), f(2).lerp(f(2), f(2)), f(3).kthvalue(2), f(2, 2).tril()
    f(2, 3) @ f(3, 4), F.linear(f(2, 3), f(4, 3), f(4)), torch.einsum("ij,jk->ik", f(2, 3), f(3, 4))
    F.conv1d(f(2, 3, 5), f(4, 3, 2), f(4)), F.max_pool2d(f(2, 3, 4, 4), 2), F.prelu(f(2, 3), f(3))
    F.layer_norm(f(2, 3), [3], f(3), f(3)), F.batch_norm(f(2, 3), f(3), f(3), f(3), f(3))
    F.cross_entropy(f(2, 3), l(2), f(3)), F.nll_loss(f(2, 3), l(2)), F.embedding(l(2), f(3, 4))
    f(2, 3).gather(1, l(2, 4)), f(2, 3).scatter(1, l(2, 4), f(2, 4)), f(3).masked_fill(b(3), 1)
    f(3, 2).index_put([l(4)], f(4, 2)), torch.where(b(2), f(2), f(2)), F.one_hot(l(2), 3)
    F.interpolate(f(2, 3, 4), 5), F.pad(f(2, 3, 4), (1, 1), "reflect"), F.gelu(f(2))
    torch.svd(f(2, 3)), torch.geqrf(f(2, 3)), torch.linalg.multi_dot([f(2), f(2, 3), f(3, 4)])
    torch.linalg.householder_product(f(3, 2), f(2)), torch.trapezoid(f(2, 3)), torch.cov(f(2, 3))
    torch.combinations(f(4), 2), F.cosine_embedding_loss(f(2, 3), f(2, 3), f(2))
"""


@pytest.mark.parametrize("source", [line.strip() for line in CALLS.strip().splitlines()])
def test_variants_of_a_call_are_refused_exactly_if_torch_refuses_them(source):
    verdicts = Counter()
    with warnings.catch_warnings(action="ignore"):
        for call in record(lambda: eval(source, NAMES), with_data=True):
            for vary, symbolic in ((other_dtypes, False), (other_sizes, True)):
                variants = (run(call.target, arguments) for arguments in vary(call.arguments))
                for variant in filter(is_about_types, variants):
                    verdict, reason = judge(variant, symbolic)
                    assert verdict in ("exact", "unknown", "both refuse"), (str(variant), reason)
                    verdicts[verdict] += 1
    assert verdicts["both refuse"] and verdicts["exact"] > 3 * verdicts["unknown"]


def test_every_check_names_an_operator():
    names = {name.removeprefix("aten::") for name in PRECONDITIONS}
    stems = {
        name for name in names if f"{name}_" in names and "1d" not in name and "3d" not in name
    }
    known = [hasattr(torch.ops.aten, name) or hasattr(torch.ops.aten, f"{name}_") for name in stems]
    assert [name for name, exists in zip(stems, known, strict=True) if not exists] == []


@pytest.mark.parametrize(
    ("function", "dtype"),
    [
        (nn.Conv1d(2, 4, 1), "float64"),
        (nn.Conv1d(2, 4, 1), "uint8"),
        (nn.LayerNorm(3), "float64"),
        (lambda x: torch.ones(3).masked_fill(x, 0), "int64"),
        (lambda x: x.masked_fill(x > 0, -1e9), "float16"),
        (
            lambda x: functional.scaled_dot_product_attention(*[torch.ones(3, 4)] * 3, x[0, 0]),
            "int64",
        ),
        (lambda x: functional.cross_entropy(torch.ones(3, 4), x[0, 0]), "int32"),
        (lambda x: x.div_(2), "int64"),
        (lambda x: x.mean(), "int64"),
        (lambda x: x**-1, "int64"),
        (lambda x: 1 - x, "bool"),
        (lambda x: x & x, "float32"),
    ],
)
def test_a_trace_refuses_a_dtype_with_the_line(function, dtype):
    with pytest.raises(RuntimeError):
        function(torch.ones(1, 2, 3, dtype=getattr(torch, dtype)))
    with pytest.raises(ss.ShapeError, match=r"test_preconditions\.py:\d+"):
        ss.trace(lambda x: function(x), f"{dtype}[b, 2, 3]")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.multinomial(x.softmax(0), 2),
        lambda x: x[torch.randint(0, x.shape[0] - 1, (4,))],
        lambda x: x.kthvalue(2).values,
        lambda x: x[None].expand(3, -1).gather(0, torch.zeros(1, 2).long()),
    ],
)
def test_an_operator_that_needs_two_elements_is_not_proven_for_one(function):
    with pytest.raises(RuntimeError):
        function(torch.ones(1))
    with pytest.raises(ss.ShapeError):
        ss.check_shapes(function, "n", assume="n >= 1", library="torch")
    ss.check_shapes(function, "n", assume="2 <= n <= 2**24", library="torch")


def test_a_number_must_fit_the_dtype_that_it_is_stored_in():
    writes = [
        lambda x, value: x.masked_fill(x > 0, value),
        lambda x, value: x.clamp(value),
        lambda x, value: functional.pad(x, (1, 1), value=value),
        torch.full_like,
    ]
    values = [-1e9, 65504.0, 65510.0, -1e39, float("inf"), 256, -1]
    dtypes = [torch.float16, torch.float32, torch.int32]
    verdicts = Counter()
    for write, value, dtype in itertools.product(writes, values, dtypes):
        calls = []
        with suppress(RuntimeError):
            record(lambda: write(torch.ones(3, dtype=dtype), value), calls=calls)  # noqa: B023
        verdicts[judge(calls[-1], symbolic=False)[0]] += 1
    assert verdicts.keys() == {"exact", "both refuse"}


def test_a_dynamic_number_of_classes_has_the_limit_of_multinomial():
    program = ss.trace(lambda x: torch.multinomial(x, 1), "n").engine.compile()
    program(n=2**24)
    with pytest.raises(RuntimeError, match="2\\^24"):
        torch.multinomial(torch.ones(1).expand(2**24 + 1), 1)
    with pytest.raises(ss.ShapeError, match="16777216"):
        program(n=2**24 + 1)


@pytest.mark.parametrize("value", [1j, 300])
def test_a_value_in_a_tensor_must_fit_too(value):
    def function(x):
        return x.masked_fill(x > 0, torch.tensor(value))

    with pytest.raises(RuntimeError, match="overflow"):
        function(torch.ones(2, dtype=torch.int8))
    with pytest.raises(ss.ShapeError, match="does not fit"):
        ss.trace(function, "int8[n]")
