"""What a trace concludes from the code around a question: checks, messages and handlers."""

import logging
import math
import sys
import types

import numpy as np
import pytest
import torch
from torch import nn

import symshape as ss
from symshape.frontends.tracing.introspection import sites
from tests.frontends.tracing.eager import agrees

CHECKS = [
    "if torch.isnan(x).any(): raise ValueError(f'NaN in {x.shape}')",
    "if not torch.isfinite(x).all(): raise ValueError",
    "assert (x >= 0).all(), 'negative'",
    "assert x.max().item() < 9",
    "assert not x.isnan().any() and x.min() >= 0",
    "if x.min() < 0 or x.max() > 9: raise ValueError",
    "if x.min() < 0 and x.max() > 9: raise ValueError",
    "assert 0 <= x.min() <= 9",
    "assert torch.allclose(x, x + 0)",
    "if -1 in x: raise ValueError",
    "if any(part.isnan().any() for part in (x, -x)): raise ValueError",
    "is_bad = bool(x.isinf().any())\n    if is_bad: raise ValueError",
    "torch._assert((x >= 0).all(), 'negative')",
    "for part in (x, x + 1):\n        if part.isnan().any(): raise ValueError",
    "if (x >= 0).all(): x = x + 1\n    else: raise ValueError",
]
BRANCHES = [
    "if x.isnan().any(): x = x[1:]",
    "if x.isnan().any():\n        x = x[1:]\n        if x.sum() > 0: raise ValueError",
    "if x.isnan().any(): return x",
    "try:\n        if x.isnan().any(): raise ValueError\n    except ValueError: x = x[1:]",
]


def with_body(body):
    """Compiled from text, so that pytest leaves its `assert` statements as they are."""
    namespace = {"torch": torch, "logging": logging, "__name__": "user"}
    exec(f"def function(x):\n    {body}\n    return x[1:]", namespace)
    return namespace["function"]


@pytest.mark.parametrize("body", CHECKS)
def test_a_check_on_data_passes_and_is_listed(body):
    trace = ss.trace(with_body(body), "n")
    assert trace.engine.compile()(n=5)[trace.outputs.name] == (4,)
    assert "a check on the data was taken to pass" in str(trace) and not trace.guards
    assert trace.verify(count=1)


@pytest.mark.parametrize("body", BRANCHES)
def test_a_branch_on_data_that_does_more_than_raise_is_refused(body):
    with pytest.raises(ss.UndecidedError, match="depends on a tensor's data"):
        ss.trace(with_body(body), "n")


def test_verify_makes_data_that_pass_the_checks():
    def function(x, lengths):
        assert lengths.sum() == x.shape[0] + 7
        return x

    assert len(ss.trace(function, ("n", "int64[3]")).verify(count=2)) == 2


@pytest.mark.parametrize(
    "body",
    [
        "print(x.shape, f'{x.shape[0]:4d}')",
        "logging.getLogger('user').warning('%s', x.shape)",
        "logging.debug(f'{x.shape}: ' + ', '.join(str(n) for n in x.shape))",
        "message = f'{len(x)} rows'\n    logging.debug(message)\n    assert x.dim() == 1, message",
    ],
)
def test_logging_a_size_does_not_fix_it(body):
    assert not ss.trace(with_body(body), "n").guards


@pytest.mark.parametrize(
    "key", [lambda x: str(x.shape[0]), lambda x: f"{len(x):d}", lambda x: repr(x.shape)[12:-2]]
)
def test_the_text_of_a_size_is_a_guard(key):
    heads = nn.ModuleDict({"5": nn.Linear(4, 2)})
    assert agrees(lambda x: heads[key(x)](x) if key(x) in heads else x, "n, 4").guards


def halves(x):
    try:
        return x.view(2, -1)
    except Exception:
        return x


def halves_or_error(x):
    try:
        return x.view(2, -1)
    except RuntimeError as error:
        raise ValueError("odd") from error


def test_an_error_that_the_code_catches_makes_a_guard():
    assert agrees(halves, "n", sizes=(1, 2, 5)).guards
    assert not agrees(halves_or_error, "n", sizes=(1, 2, 5)).guards


def test_a_handler_for_some_of_torch_s_errors_is_refused_where_it_may_run():
    function = with_body("try: x = x.view(2, -1)\n    except RuntimeError: pass")
    trace = ss.trace(function, "n")
    with pytest.raises(ss.GuardError):
        trace.engine.compile()(n=5)
    with pytest.raises(ss.UndecidedError, match="may catch"):
        trace.at(n=5)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.view(len(x), 2, 2),
        lambda x: x.reshape(x.shape[:-1].numel(), 4),
        lambda x: x / float(x.shape[0]),
        lambda x: x[: int(x.shape[0] * 0.75)],
        lambda x: x.new_ones(int(math.sqrt(len(x))), int(x.shape[0]), dtype=int),
        lambda x: torch.from_numpy(np.zeros(2, dtype=int)).repeat(int(torch.tensor(len(x)))),
        lambda x: x[:1] if isinstance(x, torch.FloatTensor) else x,
        lambda x: x[:1] if isinstance(x, torch.LongTensor) else x,
    ],
)
def test_built_ins_fix_no_size(function):
    assert not agrees(function, "b, 4").guards
    assert not {"len", "int", "float"} & {*map(str, globals())}
    assert type(torch.Size.numel) is types.MethodDescriptorType


LIBRARY = types.ModuleType("an_installed_library")
LIBRARY.__file__ = f"{sites._INSTALL_PATHS[1]}/an_installed_library.py"
exec("def half(n): return int(n / 2) if type(n) is int else 1", vars(LIBRARY))


def test_an_installed_library_gets_the_built_ins_too(monkeypatch):
    monkeypatch.setitem(sys.modules, LIBRARY.__name__, LIBRARY)
    assert not agrees(lambda x: x[: LIBRARY.half(x.shape[0])], "n").guards


def test_so_does_a_library_that_only_another_one_imports(monkeypatch):
    outer = types.ModuleType("an_outer_library")
    outer.__file__, outer.inner = f"{sites._INSTALL_PATHS[1]}/an_outer_library.py", LIBRARY
    monkeypatch.setitem(sys.modules, LIBRARY.__name__, LIBRARY)
    monkeypatch.setitem(sys.modules, outer.__name__, outer)
    function = eval("lambda x: x[: outer.inner.half(x.shape[0])]", {"outer": outer})
    assert not agrees(function, "n").guards


def written_through_numpy(x):
    array = np.zeros(2, np.int64)
    sizes = torch.from_numpy(array)
    before = x.new_ones(len(x), *sizes.tolist()) * sizes[:1].expand(len(x)).sum()
    array[0] = 3
    own = torch.zeros(1, dtype=torch.int64)
    shifted = own + len(x)
    own.numpy()[0] = 4
    return before, x.new_ones((sizes + len(x)).tolist()), x.new_ones(own + shifted)


def test_a_write_through_numpy_is_seen():
    agrees(written_through_numpy, "n")


@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_the_dtype_of_an_encoder_layer_under_autocast(training, norm_first):
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=norm_first)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        real = layer.train(training)(torch.ones(2, 3, 4))
        trace = ss.trace(layer, "b, s, 4")
    assert f"torch.{trace.outputs.dtype}" == str(real.dtype) and trace.verify(count=1)
