"""A trace leaves no mark on the module, on torch, or on other threads."""

import copy
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import symshape as ss


class Forgetful(nn.Module):
    """Stores all that it can."""

    def __init__(self, fails):
        super().__init__()
        self.norm, self.drop, self.fails = nn.BatchNorm1d(3), nn.Dropout(), fails
        self.register_buffer("table", torch.zeros(3))
        self.register_buffer("count", torch.zeros((), dtype=torch.int64))
        self.seen, self.state = [], SimpleNamespace(by_name={"first": [1]})

    def forward(self, x):
        self.seen.append(x)
        self.last, self.table = x.shape[0], x.sum(0)
        self.state.by_name["first"].append(x)
        self.count.view(1).add_(1)
        self.norm.weight.data = self.norm.weight.data * 2
        self.norm.bias.data.add_(1)
        self.extra = nn.Linear(3, 3)
        return self.drop(self.norm(x)) + (x[:, :2] if self.fails else self.extra(x))


def torch_state():
    hooks = nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks
    return (
        torch.get_rng_state().tolist(),
        torch.is_grad_enabled(),
        torch.compiler.is_compiling,
        torch._C._len_torch_dispatch_stack(),
        torch._C._len_torch_function_stack(),
        str(torch._C._dispatch_tls_local_exclude_set()),
        [*map(len, hooks)],
    )


@pytest.mark.parametrize("fails", [False, True])
def test_the_module_and_torch_are_as_before(fails):
    module = Forgetful(fails)
    names, weights, before = {*vars(module)}, copy.deepcopy(module.state_dict()), torch_state()
    with pytest.raises(ss.ShapeError) if fails else nullcontext():
        ss.trace(module, "n, 3").verify()
    assert torch_state() == before and {*vars(module)} == names
    assert (module.seen, module.state.by_name) == ([], {"first": [1]})
    torch.testing.assert_close(module.state_dict(), weights)


def test_an_outer_autocast_keeps_no_symbolic_weight():
    linear = nn.Linear(4, 3)
    with torch.autocast("cpu", torch.bfloat16):
        trace = ss.trace(lambda x: linear(x)[: len(x)], "n, 4")
        assert type(linear(torch.ones(2, 4))) is torch.Tensor
    assert str(trace.outputs.dtype) == str(trace.at(n=5).outputs.dtype) == "bfloat16"


def test_a_tensor_that_outlives_its_trace_says_so():
    kept = []
    ss.trace(lambda x: kept.append(x), "n")
    with pytest.raises(ss.ShapeError, match="outlived its trace"):
        kept[0] + 1


def test_other_threads_run_as_usual():
    linear, seen = nn.Linear(4, 3), []

    def elsewhere():
        seen.append((type(linear(torch.ones(2, 4))), torch.compiler.is_compiling()))

    def function(x):
        thread = threading.Thread(target=elsewhere)
        thread.start()
        thread.join()
        return linear(x)

    assert [call.name for call in ss.trace(function, "n, 4").calls] == ["linear"]
    assert seen == [(torch.Tensor, False)]


def test_traces_from_several_threads():
    def width(count):
        return int(ss.trace(nn.Linear(4, count), "n, 4").outputs.shape[1])

    before = torch_state()[1:]
    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(width, range(1, 13))] == [*range(1, 13)]
    assert torch_state()[1:] == before


def test_a_torch_without_a_private_name_is_named():
    from symshape.frontends.tracing.torch import internals

    with pytest.raises(ImportError, match=r"needs torch\._C\.gone, which torch 2"):
        internals._private("torch", "_C.gone")


def test_numpy_code_is_checked_without_torch():
    script = (
        "import sys, symshape as ss\n"
        "ss.check_shapes(lambda q, k: q @ k.mT, ('s, d', 't, d'), returns='s, t')\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_verify_restores_a_large_parameter():
    table = torch.nn.Embedding(1025, 1024, max_norm=1.0)
    before = table.weight.detach().clone()
    assert ss.trace(table, "int64[n]").verify(count=1)
    assert torch.equal(table.weight, before)
