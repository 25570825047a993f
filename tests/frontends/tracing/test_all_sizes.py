"""`all_sizes=True` and `torch.cond`: one trace against eager runs on every path."""

import contextvars
import hashlib
import itertools
import math
import os
import pickle
import random
import sys
import types

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import symshape as ss
from symshape.frontends.tracing.branching import all_sizes
from symshape.frontends.tracing.introspection import sites
from symshape.frontends.tracing.traces import trace_with
from tests.frontends.tracing.eager import real_inputs
from tests.frontends.tracing.test_tracer import DoublingTracer


def answers(function, *inputs, sizes=(0, 1, 2, 3, 7, 16, 17)):
    """One program gives eager's shapes and FLOPs, or a constraint refuses where eager raises."""
    trace = ss.trace(function, inputs, all_sizes=True)
    assert not trace.guards
    program = pickle.loads(pickle.dumps(trace.engine.compile()))
    flops, anything = ss.count_flops(trace.engine), ss.trace(lambda *tensors: None, inputs)
    for point in itertools.product(sizes, repeat=len(trace.example)):
        dims = dict(zip(trace.example, point, strict=True))
        try:
            with torch.no_grad(), FlopCounterMode(display=False) as counter:
                results = tree_leaves(function(*real_inputs(anything, dims)))
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError, AssertionError):
            with pytest.raises(ss.ShapeError) as caught:
                program(**dims)
            assert not isinstance(caught.value, ss.GuardError)
        else:
            shapes = program(**dims)
            assert [shapes[x.name] for x in trace.engine.outputs] == [x.shape for x in results], (
                dims
            )
            assert flops.at(**dims) == counter.get_total_flops(), dims
    return trace


def pad_if_needed(x):
    if x.shape[1] % 7:
        x = F.pad(x, (0, 7 - x.shape[1] % 7))
    return x.view(x.shape[0], -1, 7)


def decode_or_prefill(x):
    return x @ x.mT if x.shape[1] > 1 else x.sum(1, keepdim=True).expand(-1, x.shape[0])


def checked(x):
    if x.shape[1] > 16:
        if x.shape[0] % 2:
            raise ValueError(f"a long input needs an even batch, not {x.shape}")
        return x.unflatten(1, (-1, 2))[..., 0]
    assert x.shape[1] != 3
    return x


@pytest.mark.parametrize(
    "function",
    [
        pad_if_needed,
        decode_or_prefill,
        checked,
        lambda x: x[:, :16] if x.shape[1] > 16 else x,
        lambda x: x.squeeze(),
        lambda x: torch.cat([x, *(x[:, i:] for i in range(0, len(x), max(len(x), 1)))], 1),
        lambda x: torch.cat([x, *(x[:, :i] for i in range(2, min(len(x), 9), 3))], 1),
        lambda x: (x[0], x) if len(x) == 1 else (x, x @ x.T),
        lambda x: x.new_ones(max(x.shape), min(len(x), 3)),
        lambda x: torch.cat(x.chunk(3, 1)[-1:], 1),
        lambda x: x + x[:, :2] if len(x) > 2 else x / len(x) ** -1,
    ],
)
def test_one_trace_answers_on_both_sides(function):
    assert len(answers(function, "b, n").verify(count=3)) == 3


def test_sides_that_agree_have_one_formula():
    assert (
        str(ss.trace(pad_if_needed, "b, n", all_sizes=True).outputs.shape) == "[b, (n + 6)//7, 7]"
    )
    assert str(ss.trace(decode_or_prefill, "b, n", all_sizes=True).outputs.shape) == "[b, b]"


def test_a_result_that_differs_in_kind_stays_behind_a_guard():
    for other in (
        lambda x: x.long(),
        lambda x: (x, x),
        lambda x: x[int(x.sum())] if x.sum() else x,
    ):
        trace = ss.trace(lambda x, f=other: x if len(x) > 4 else f(x), "n", all_sizes=True)
        assert [guard.condition for guard in trace.guards] == ["n >= 5"]
        with pytest.raises(ss.GuardError):
            trace.engine.compile()(n=2)


def test_numbers_in_the_result_are_merged():
    trace = ss.trace(lambda x: (x, len(x) - 4 if len(x) > 4 else 0), "n", all_sizes=True)
    assert trace.outputs[1].equals("max(n - 4, 0)")


def test_a_loop_over_a_size_is_followed_up_to_the_limit(monkeypatch):
    monkeypatch.setattr(all_sizes, "MAX_PATHS", 12)

    def running_sums(x):
        return torch.stack([x[: i + 1].sum() for i in range(len(x))] + [x.sum()])

    trace = ss.trace(running_sums, "n", example={"n": 5}, all_sizes=True)
    program = trace.engine.compile()
    assert [guard.condition for guard in trace.guards] == ["n <= 11"] and str(
        trace.outputs.shape
    ) == "[n + 1]"
    assert [program(n=n)[trace.outputs.name] for n in (0, 9, 11)] == [(1,), (10,), (12,)]
    assert trace.at(n=9) is trace and str(trace.at(n=20).outputs.shape) == "[21]"


def test_sizes_that_depend_on_the_data_are_merged():
    def selected(x):
        x = x[1:] if len(x) > 4 else x
        return x.new_zeros(len(x[x > 0]) + 1)

    trace = ss.trace(selected, "n", all_sizes=True)
    count = str(trace.outputs.shape[0]).removesuffix(" + 1")
    program = trace.engine.compile()
    assert program(n=9, **{count: 8})[trace.outputs.name] == (9,) and trace.verify()
    with pytest.raises(ss.ShapeError):
        program(n=9, **{count: 9})


class Routed(nn.Module):
    def __init__(self):
        super().__init__()
        self.short, self.long, self.head = nn.Linear(4, 2), nn.Linear(4, 2), nn.Linear(2, 1)

    def forward(self, x):
        return self.head(self.long(x[::2]) if len(x) > 8 else self.short(x))


def test_calls_the_summary_and_memory():
    trace = answers(Routed(), "n, 4")
    conditions = {call.name: call.condition for call in trace.calls}
    assert conditions == {"long": "n >= 9", "short": "n <= 8", "head": "True", "": "True"}
    assert "long (Linear) if n >= 9" in str(trace) and len(trace.verify(count=2)) == 2
    at_sizes = str(trace.summary(n=3))
    assert "long" not in at_sizes.partition("Legal")[0] and "float32[3, 1]" in at_sizes
    with pytest.raises(ss.ShapeError, match="several paths"):
        ss.plan_memory(trace.engine)


def test_the_summary_names_the_length_from_which_a_lookup_can_overrun():
    table = nn.Embedding(64, 2)

    def embed(ids):
        ids = ids.flip(1) if ids.shape[1] > 1 else ids
        return table((ids != 0).cumsum(1))

    assert str(ss.trace(embed, "int64[b, s]", all_sizes=True)).count("size 64 if s >= 64") == 1


def test_a_side_that_only_raises_leaves_the_memory_plan_as_it_is():
    def function(x):
        assert len(x) > 1
        y = x + 1
        return (y * 2).sum() + x

    plain, whole = (ss.trace(function, "n", all_sizes=flag) for flag in (False, True))
    assert str(ss.plan_memory(whole.engine).at(n=99)) == str(ss.plan_memory(plain.engine).at(n=99))


def halved_ten_times(x):
    for _ in range(10):
        if x.shape[0] % 2:
            x = F.pad(x, (0, 1))
        x = x.view(-1, 2).sum(1)
    return x


def grown(x):
    size = len(x)
    for divisor in (2, 3, 5, 7, 11, 13, 17, 19):
        is_multiple = size % divisor == 0
        if is_multiple:
            extra = x.new_ones(divisor)
            x = torch.cat([x, extra])
    return x


def remembering(x):
    """The flags cannot be merged, and the list is changed on one side only."""
    size, seen = len(x), []
    for divisor in (2, 3):
        if size % divisor == 0:
            seen.append(divisor)
    is_five = size % 5 == 0
    if size % 7 == 0:
        x = x[1:]
    return x.repeat(sum(seen) + (7 if is_five is True else 0))


class Block(nn.Module):
    def forward(self, x):
        if x.shape[1] % 2:
            return x[:, 1::2]
        return x[:, ::2]


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (halved_ten_times, "n"),
        (grown, "n"),
        (remembering, "n"),
        (nn.Sequential(*(Block() for _ in range(8))), "2, n"),
    ],
)
def test_independent_branches_are_joined(function, shape):
    code = getattr(function, "__code__", None)
    answers(function, shape, sizes=(1, 2, 5, 6, 35, 210, 1023, 1024, 4199))
    assert getattr(function, "__code__", None) is code


COUNTER = """
count, seen = 0, []
class Table:
    rows = 0
def in_a_global():
    global count
    count += 1
def in_a_list():
    seen.append(None)
def in_a_class():
    Table.rows += 1
def take():
    global count
    total, count, Table.rows, seen[:] = count + Table.rows + len(seen), 0, 0, []
    return total
"""


@pytest.mark.parametrize("counting", ["in_a_global", "in_a_list", "in_a_class"])
def test_a_statement_that_changes_a_library_s_state_is_not_joined(counting, monkeypatch):
    library = types.ModuleType("a_counting_library")
    library.__file__ = f"{sites._INSTALL_PATHS[1]}/a_counting_library.py"
    monkeypatch.setitem(sys.modules, library.__name__, library)
    exec(compile(COUNTER, library.__file__, "exec"), vars(library))
    count = getattr(library, counting)

    def function(x):
        library.take()
        for divisor in (2, 3, 5, 7):
            if len(x) % divisor == 0:
                count()
        return x.repeat(library.take())

    answers(function, "n", sizes=(1, 2, 5, 6, 30))


def _in_the_environment(step):
    os.environ["A_COUNT"] = str(int(os.getenv("A_COUNT")) * step + step)


def _drawn(step):
    random.random() if step else random.seed(0)


def _drawn_by_numpy(step):
    np.random.rand() if step else np.random.seed(0)


_LARGE, _BYTES, _DIGEST = np.zeros(4096, int), bytearray(1), [None]
_SEEN = contextvars.ContextVar("seen")


@pytest.mark.parametrize(
    ("change", "read"),
    [
        (_in_the_environment, lambda: int(os.environ["A_COUNT"])),
        (lambda step: _SEEN.get().append(1) if step else _SEEN.set([]), lambda: len(_SEEN.get())),
        (_drawn, lambda: random.randrange(50)),
        (_drawn_by_numpy, lambda: np.random.randint(50)),
        (lambda step: _LARGE.fill(_LARGE[0] * step + step), lambda: int(_LARGE[0])),
        (lambda step: _BYTES.__setitem__(0, _BYTES[0] * step + step), lambda: _BYTES[0]),
        (lambda step: setattr(math, "count", math.count * step + step), lambda: math.count),
        (
            lambda step: np.set_printoptions(np.get_printoptions()["precision"] * step + step),
            lambda: np.get_printoptions()["precision"],
        ),
        (
            lambda step: _DIGEST[0].update(b"1") if step else _DIGEST.insert(0, hashlib.md5()),
            lambda: _DIGEST[0].digest()[0],
        ),
    ],
)
def test_a_statement_that_changes_numpy_or_python_is_not_joined(change, read, monkeypatch):
    monkeypatch.setenv("A_COUNT", "0")
    monkeypatch.setattr(math, "count", 0, raising=False)

    def function(x):
        change(0)
        for divisor in (2, 3, 5, 7):
            if len(x) % divisor == 0:
                change(1)
        return x.repeat(read())

    with np.printoptions():
        answers(function, "n", sizes=(1, 2, 6, 30))


@pytest.mark.parametrize("is_same", [lambda a, b: a is b, lambda a, b: a in {b}])
def test_nothing_is_joined_if_a_callback_compares_identities(is_same):
    def function(x):
        y = x
        for divisor in (2, 3, 5, 7):
            if len(x) % divisor == 0:
                y = y + 1
        return y[:1] if is_same(x, y) else y

    answers(function, "n", sizes=(2, 11, 30))


def test_the_cost_grows_with_the_branches():
    runs = []

    def function(x):
        runs.append(None)
        return halved_ten_times(x)

    assert str(ss.trace(function, "n", all_sizes=True).outputs.shape) == "[(n + 1023)//1024]"
    assert len(runs) <= 12


def test_a_view_after_a_join_is_checked_on_each_path():
    def function(x):
        for divisor in (2, 3, 5, 7):
            if len(x) % divisor == 0:
                x = x[:, 1:]
        return x.view(-1)

    answers(function, "n, 6", sizes=(1, 2, 11, 15))


def test_another_tracer_gets_all_sizes():
    trace = trace_with(DoublingTracer(4), {"n": 3}, all_sizes=True)
    assert trace.outputs.shape[0].equals("2*n if n > 4 else n") and len(trace.verify()) == 4


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_llama_decodes_and_prefills_in_one_trace():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 8, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=9, num_hidden_layers=2, **sizes)
    model = transformers.LlamaForCausalLM(config).eval()
    trace = ss.trace(model, {"input_ids": "int64[batch, seq]"}, all_sizes=True)
    assert not trace.guards and str(trace.outputs.logits.shape) == "[batch, seq, 9]"
    assert {1, 64} <= {sizes["seq"] for sizes in trace.verify()}


LINEAR = nn.Linear(4, 4)


def test_cond_on_a_size_needs_no_guard():
    def function(x):
        return torch.cond(len(x) > 4, lambda x: LINEAR(x)[2:], lambda x: x + 1, (x,)) * 2

    trace = ss.trace(function, "n, 4")
    program = trace.engine.compile()
    assert [program(n=n)[trace.outputs.name] for n in (3, 9)] == [(3, 4), (7, 4)]
    assert trace.verify() and not trace.guards


def test_cond_on_the_data():
    def function(x, shorten=False):
        return torch.cond(x.sum() > 0, LINEAR, lambda x: x[1:] * 2 if shorten else -x, (x,))

    trace = ss.trace(function, "n, 4")
    assert str(trace.outputs.shape) == "[n, 4]" and trace.verify()
    assert ss.count_flops(trace.engine).at(n=3) == 2 * 3 * 4 * 4
    uneven = ss.trace(function, ("n, 4", True))
    assert uneven.engine.compile()(n=3)[uneven.outputs.name] == (None, 4)
    with pytest.raises(ss.UndecidedError, match="differ in structure"):
        ss.trace(lambda x: torch.cond(x.sum() > 0, torch.sum, torch.neg, (x,)), "n")
