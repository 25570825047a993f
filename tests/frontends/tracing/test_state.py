"""A trace leaves no mark on the module, on torch, or on other threads."""

import copy
import gc
import importlib
import json
import math
import random
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import symshape as ss
from symshape.frontends.tracing.introspection.patches import shadowed_globals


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


def marks():
    """What a trace replaces in modules and classes."""
    spaces = {name: vars(x) for name, x in sys.modules.items() if type(x) is ModuleType}
    shadows = {"type", "isinstance", "len", "int", "float", "id"}
    owners = (
        torch,
        torch.Size,
        torch.autograd,
        torch.compiler,
        math,
        importlib._bootstrap,
        json.JSONEncoder,
    )
    return (
        {(name, key) for name, space in spaces.items() for key in shadows if key in [*space]},
        [{key: id(value) for key, value in vars(owner).items()} for owner in owners],
        (sys.getprofile(), gc.isenabled(), torch_state()),
    )


@pytest.mark.parametrize("options", [{}, {"grad": True}, {"all_sizes": True}])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ValueError])
def test_an_interrupted_trace_leaves_nothing(error, options):
    def function(x):
        kept = x.t(), x.t().contiguous()
        with torch.autocast("cpu"):
            raise error(len(kept))

    with pytest.raises(error):  # The first run imports what it needs.
        ss.trace(function, "n, 4", **options)
    before = marks()
    with pytest.raises(error):
        ss.trace(function, "n, 4", **options)
    assert marks() == before


def test_an_interrupt_while_the_shadows_are_removed():
    class Interrupting(dict):
        interrupts = iter([True])

        def __delitem__(self, key):
            if next(self.interrupts, False):
                raise KeyboardInterrupt
            super().__delitem__(key)

    spaces = [{}, Interrupting(), {}]
    with pytest.raises(KeyboardInterrupt), shadowed_globals(spaces, {"type": 1}):
        assert all(spaces)
    assert not any(spaces)


def test_a_module_that_is_loaded_during_a_trace_keeps_no_replacement(tmp_path, monkeypatch):
    (tmp_path / "early_part.py").write_text("")
    (tmp_path / "late_part.py").write_text("from early_part import *\nfrom math import sqrt")
    monkeypatch.syspath_prepend(tmp_path)
    importlib.import_module("early_part")
    ss.trace(lambda x: importlib.import_module("late_part") and x, "n", library="torch")
    late, _ = sys.modules.pop("late_part"), sys.modules.pop("early_part")
    assert late.sqrt is math.sqrt and "type" not in vars(late)


def test_another_thread_may_be_inside_a_layer_when_a_trace_ends():
    """It has already read the list of hooks, but not yet how to call them."""
    inside, has_ended, layer = threading.Event(), threading.Event(), nn.Identity()

    def pause(module, args, output):
        if module is layer:
            inside.set()
            has_ended.wait()

    def function(x):
        calls.append(pool.submit(layer, 3))
        inside.wait()
        return x

    calls = []
    with nn.modules.module.register_module_forward_hook(pause), ThreadPoolExecutor(1) as pool:
        try:
            ss.trace(function, "n", library="torch")
        finally:
            has_ended.set()
    assert calls[0].result() == 3


def test_another_thread_trains_as_without_a_trace():
    def train():
        net = copy.deepcopy(layer)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        x = nn.functional.interpolate(torch.ones(2, 3, 2), scale_factor=2)
        net(x).square().sum().div(math.sqrt(x.shape.numel())).backward()
        optimizer.step()
        return net.eval()(x).tolist(), type(len(x)), json.dumps(x.shape)

    def function(x):
        with ThreadPoolExecutor(1) as pool:
            results.append(pool.submit(train).result())
        return x

    layer, results = nn.TransformerEncoderLayer(4, 2, 8, 0.0, batch_first=True), []
    for grad in (False, True):
        ss.trace(function, "n", grad=grad)
    assert results == [train()] * 2


@pytest.mark.parametrize("draw", [random.random, np.random.rand])
def test_a_random_draw_is_reported(draw):
    trace = ss.trace(lambda x: x[: 1 + (draw() < 0.5)], "n", library="torch")
    assert ["random" in found.message for found in trace.engine.diagnostics] == [True]


@pytest.mark.parametrize("indent", [None, 1])
def test_json_gets_the_value_of_a_size(indent):
    def function(x):
        return x.new_zeros(len(json.dumps({"shape": x.shape}, indent=indent)))

    trace = ss.trace(function, "n", example={"n": 12})
    assert int(trace.outputs.shape[0]) == len(function(torch.ones(12)))
    assert [guard.condition for guard in trace.guards] == ["n == 12"]


def test_dynamo_keeps_no_replacement_if_a_trace_imports_it(monkeypatch):
    """Importing it makes its table of torch's functions. The test repeats only that step."""
    dynamo = importlib.import_module("torch._dynamo")
    table = dynamo.trace_rules.get_torch_obj_rule_map
    table.cache_clear()
    monkeypatch.delitem(sys.modules, "torch._dynamo")

    def function(x):
        sys.modules["torch._dynamo"] = dynamo
        return table() and x

    ss.trace(function, "n", library="torch")
    assert torch.compiler.is_compiling in table()


def test_verify_does_not_rewind_the_draws_of_another_thread():
    drawn = []

    def noisy(x):
        if not torch.compiler.is_compiling():
            with ThreadPoolExecutor() as pool:
                drawn.append(pool.submit(torch.rand, 1).result())
        torch.manual_seed(1)
        noise = torch.randn_like(x) + torch.rand(x.shape) + torch.randint(5, x.shape)
        noise += torch.randperm(len(x)) + torch.bernoulli(x, 0.5) + torch.normal(x, 1.0)
        noise += torch.poisson(x) + torch.randint_like(x, 1, 4) + torch.multinomial(x + 1, 1)
        return nn.functional.dropout(noise) + nn.functional.rrelu(x, training=True)

    trace = ss.trace(noisy, "n")
    torch.manual_seed(0)
    trace.verify(count=2)
    drawn.append(torch.rand(1))
    torch.manual_seed(0)
    assert drawn == [torch.rand(1) for _ in range(3)]
