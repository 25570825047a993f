"""Every adapter against eager execution, with constant sizes and with a dim for each axis."""

import itertools
import math
import re
import warnings
from collections import Counter
from functools import partial

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import symshape as ss
from symshape.engine.ir.registry import RULES
from symshape.frontends.torch.schemas import dtype_of, operator_info
from symshape.ops.aten.decoding import result_type
from tests.ops.aten.cases import FAMILIES, NAMES, TRAINING, WITH_WORKSPACE
from tests.oracles.aten_calls import backward, compare, infer, judge, record, under_autocast

DTYPES = [
    getattr(torch, name)
    for name in "bool uint8 int8 int32 int64 float16 bfloat16 float32 float64 complex64".split()  # noqa: SIM905
]


def calls_of(source, n, whole=True):
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        calls = record(lambda: eval(source, {**NAMES, "n": n}), whole)
    return {str(call): call for call in calls}


@pytest.mark.parametrize("family", FAMILIES)
def test_agrees_with_eager_execution(family):
    calls = {}
    for source in FAMILIES[family].strip().splitlines():
        calls |= calls_of(source.strip(), 3)
        for n in (0, 1):
            try:
                calls |= calls_of(source.strip(), n)
            except (RuntimeError, IndexError, ValueError):
                continue
    for call, symbolic in itertools.product(calls.values(), (False, True)):
        verdict = compare(call, symbolic)
        assert verdict == "exact" or (verdict == "unknown" and family == "data"), call


@pytest.mark.parametrize("family", TRAINING)
def test_agrees_with_autograd(family):
    calls = {}
    for source, n in itertools.product(TRAINING[family].strip().splitlines(), (3, 1, 0)):
        run = partial(eval, source.strip(), {**NAMES, "n": n})
        try:
            calls |= {str(call): call for call in record(partial(backward, run), whole=False)}
        except RuntimeError:
            assert n == 0
    assert any("backward" in name for name in calls)
    for call, symbolic in itertools.product(calls.values(), (False, True)):
        partly = call.target.overloadpacket.__name__ in WITH_WORKSPACE.split()
        assert compare(call, symbolic) in ("exact", "unknown" if partly else "exact"), str(call)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_dtypes_under_autocast(device):
    """Fake tensors stand in for a GPU's. They do not check dtypes as a real kernel would."""
    lines = [line.strip() for lines in FAMILIES.values() for line in lines.strip().splitlines()]
    calls = {call.target: call for line in lines for call in calls_of(line, 3).values()}
    verdicts = Counter()
    for target, call in calls.items():
        if device == "cpu" or not re.search("backward|_functional", str(target)):
            verdicts.update(judge(variant, False)[0] for variant in under_autocast(call, device))
    assert not verdicts["wrong"] and verdicts["refused"] <= (0 if device == "cpu" else 30)
    assert verdicts["exact"] > 10 * verdicts["unknown"] and verdicts["exact"] > 450


def test_every_core_operator_has_a_rule():
    missing = set()
    for schema in torch._C._jit_get_all_schemas():
        namespace, _, name = schema.name.partition("::")
        if namespace == "aten":
            target = getattr(getattr(torch.ops.aten, name), schema.overload_name or "default")
            if torch.Tag.core in target.tags and not operator_info(target).resolve(RULES).rule:
                missing.add(str(target))
    assert not missing


def test_promotion_agrees_with_torch():
    tensors = [torch.ones(shape, dtype=dtype) for dtype in DTYPES for shape in ((), (2,))]
    for pair in itertools.product([*tensors, True, 2, 2.5, 1j], repeat=2):
        ours = [
            ss.TensorType(x.shape, dtype_of(x.dtype)) if torch.is_tensor(x) else x for x in pair
        ]
        assert result_type(ours) == dtype_of(torch.result_type(*pair)), pair


@pytest.mark.parametrize(
    "source",
    [
        "f(2, 3) @ f(4, 5)",
        "f(2, 3) + f(4)",
        "f(2, 3).view(4, -1)",
        "f(2, 3).add_(f(5, 2, 3))",
        "f(2, 3).expand(4, 3)",
        "f(2, 3).select(0, 2)",
        "f(0, 3).amax(0)",
        "f(3).topk(4)",
        "f(3).narrow(0, 2, 2)",
        "torch.cat([f(2, 3), f(2, 4)])",
        "F.conv1d(f(1, 2, 2), f(1, 2, 3))",
        "F.pad(f(1, 1, 2), (2, 0), 'reflect')",
        "F.layer_norm(f(2, 3), [4])",
        "F.glu(f(2, 3))",
    ],
)
def test_refuses_what_eager_execution_refuses(source):
    calls = []
    with pytest.raises((RuntimeError, IndexError)):
        record(lambda: eval(source, NAMES), calls=calls)
    with pytest.raises(ss.ShapeError):
        infer(calls[-1], symbolic=False)
    with pytest.raises(ss.ShapeError):
        engine, _, sizes = infer(calls[-1], symbolic=True)
        engine.update(**sizes)


@pytest.mark.parametrize(
    "source",
    [
        "f(2, 3, 4) @ f(4, 5)",
        "torch.addmm(f(5), f(3, 4), f(4, 5))",
        "torch.baddbmm(f(5), f(2, 3, 4), f(2, 4, 5))",
        "F.linear(f(2, 3, 4), f(5, 4), f(5))",
        "torch.einsum('bij,bjk->bik', f(2, 3, 4), f(2, 4, 5))",
        "F.conv2d(f(2, 4, 9, 8), f(6, 2, 3, 2), stride=2, groups=2)",
        "F.conv_transpose1d(f(2, 4, 9), f(4, 3, 3), stride=2, groups=2)",
        "F.scaled_dot_product_attention(f(2, 4, 3, 8), f(2, 4, 5, 8), f(2, 4, 5, 6))",
    ],
)
def test_counts_flops_as_torch_does(source):
    with FlopCounterMode(display=False) as counter:
        eval(source, NAMES)
    *_, call = calls_of(source, 0).values()
    engine, _, _ = infer(call, symbolic=False)
    products = [factors for call in engine._graph.results for factors in call.flops]
    assert sum(map(math.prod, products)) == counter.get_total_flops()
