"""Records the ATen calls that eager code makes, and infers each as a graph of one node."""

from __future__ import annotations

import itertools
import operator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

import symshape as ss
import symshape.ops.aten
from symshape.frontends.torch.reader import FxReader
from symshape.frontends.torch.schemas import dtype_of
from symshape.ops.aten.calls import Setting


class Seen(NamedTuple):
    shape: Any
    dtype: Any


class Call(NamedTuple):
    target: Any
    arguments: Any  # (args, kwargs), with a meta tensor for each tensor
    results: list[Any]
    several: bool
    autocast: str | None = None  # the device, if it ran under autocast to bfloat16
    error: str | None = None  # what it raised

    def __str__(self):
        shown = tree_map(
            lambda x: f"{x.dtype}{list(x.shape)}" if torch.is_tensor(x) else x, self.arguments
        )
        return f"{self.target}{shown}".replace("torch.", "").replace("'", "")


class _Recording(TorchDispatchMode):
    def __init__(self, calls, keep):
        super().__init__()
        self.calls, self.keep = calls, keep

    def __torch_dispatch__(self, target, types, args=(), kwargs=None):
        before = tree_map(self.keep, (args, kwargs or {}))
        try:
            result = target(*args, **kwargs or {})
        except Exception as error:
            self.calls.append(_failed(target, before, error))
            raise
        self.calls.append(_returned(target, before, result))
        return result


def _returned(target, arguments, result):
    several = isinstance(result, list | tuple)
    return Call(target, arguments, [*map(_seen, result if several else [result])], several)


def _failed(target, arguments, error):
    returns = [str(result.type) for result in target._schema.returns]
    several = len(returns) > 1 or any(kind.startswith("List") for kind in returns)
    message = f"{type(error).__name__}: {error}"[:200]
    return Call(target, arguments, [None] * len(returns), several, error=message)


def run(target, arguments):
    """Call an operator on copies of real tensors, and note what it returns or raises."""
    before = tree_map(_hollow, arguments)
    args, kwargs = tree_map(_copy, arguments)
    try:
        return _returned(target, before, target(*args, **kwargs))
    except Exception as error:
        return _failed(target, before, error)


def hollow(call):
    """A call without the elements of its tensors."""
    return call._replace(arguments=tree_map(_hollow, call.arguments))


def _copy(value):
    return value.detach().clone() if torch.is_tensor(value) else value


def _hollow(value):
    if not torch.is_tensor(value):
        return value
    return torch.empty(value.shape, dtype=value.dtype, device="meta")


def _seen(value):
    return Seen(tuple(value.shape), dtype_of(value.dtype)) if torch.is_tensor(value) else None


def record(function, whole=True, calls=None, with_data=False):
    """The calls of a function. Unless `whole`, composite operators show as their parts."""
    recording = _Recording([] if calls is None else calls, _copy if with_data else _hollow)
    with torch.inference_mode(whole), recording:
        function()
    return recording.calls


def under_autocast(call, device):
    """The call again under autocast, with its floats in single and half precision and mixed.

    Tensors on a GPU are fake, so none is needed.
    """
    leaves, structure = tree_flatten(call.arguments)
    floats = [i for i, x in enumerate(leaves) if torch.is_tensor(x) and x.is_floating_point()]
    for halves in {(), (*floats,), (*floats[:1],), (*floats[1:],)} if floats else ():
        dtypes = {i: torch.bfloat16 if i in halves else torch.float32 for i in floats}
        try:
            with _autocasting(device):
                made = [_filled(x, dtypes.get(i), device) for i, x in enumerate(leaves)]
                args, kwargs = tree_unflatten(made, structure)
                result = call.target(*args, **kwargs)
        except Exception:  # These dtypes or elements do not suit it.
            continue
        emptied = [_filled(x, dtypes.get(i), "meta") for i, x in enumerate(leaves)]
        results = [_seen(item) for item in (result if call.several else [result])]
        yield Call(call.target, tree_unflatten(emptied, structure), results, call.several, device)


def _filled(like, dtype, device):
    """Matrices are regular, and indices are 0."""
    if not torch.is_tensor(like):
        return like
    tensor = torch.zeros(like.shape, dtype=dtype or like.dtype, device=device)
    if dtype and like.ndim > 1 and device == "cpu":
        tensor.diagonal(0, -2, -1).fill_(1)
    return tensor


@contextmanager
def _autocasting(device):
    """As `torch.autocast`, which would switch itself off for a GPU that is not there."""
    before = torch.is_autocast_enabled(device), torch.get_autocast_dtype(device)
    torch.set_autocast_enabled(device, True)
    torch.set_autocast_dtype(device, torch.bfloat16)
    try:
        with nullcontext() if device == "cpu" else FakeTensorMode():
            yield
    finally:
        torch.set_autocast_enabled(device, before[0])
        torch.set_autocast_dtype(device, before[1])


def backward(function):
    """Run a function, and autograd's backward pass from each result that has a gradient."""
    results = [x for x in tree_leaves(function()) if torch.is_tensor(x) and x.requires_grad]
    torch.autograd.backward(results, [torch.ones_like(result) for result in results])


def infer(call, symbolic):
    """An engine for one call, the names of its results, and the sizes of its dims.

    If `symbolic`, each axis of each input is a dim of its own.
    """
    engine, graph, sizes, counter = ss.SymbolEngine(), torch.fx.Graph(), {}, itertools.count()

    def placeholder(value):
        if not torch.is_tensor(value):
            return value
        name = f"x{next(counter)}"
        dims = {f"{name}_{axis}": size for axis, size in enumerate(value.shape)}
        sizes.update(dims if symbolic else {})
        engine.tensor(name, list(dims if symbolic else value.shape), dtype_of(value.dtype))
        return graph.placeholder(name)

    node = graph.call_function(call.target, *tree_map(placeholder, call.arguments))
    items = range(len(call.results) * call.several)
    results = [graph.call_function(operator.getitem, (node, index)) for index in items]
    graph.output(results if call.several else [node])
    lower = dtype_of(torch.bfloat16) if call.autocast else None
    setting = Setting(call.autocast or "cpu", dtype_of(torch.float32))
    body = FxReader(engine.rules, setting, None, lower).body(graph)
    ss.GraphBuilder(engine).extend(body.nodes)
    return engine, body.outputs, sizes


def _constant_shapes(engine):
    return {
        name: value.dims and tuple(size if isinstance(size, int) else None for size in value.dims)
        for name, value in ss.GraphBuilder(engine).values.items()
        if isinstance(value, ss.TensorType)
    }


def compare(call, symbolic):
    """ "exact", "unknown" or "no rule". A wrong answer raises AssertionError."""
    engine, names, sizes = infer(call, symbolic)
    if any(diagnostic.kind == "no rule" for diagnostic in engine.diagnostics):
        return "no rule"
    # With constant sizes there is nothing to evaluate, and compiling would take most of the time.
    shapes, parts = engine.compile()(**sizes) if symbolic else _constant_shapes(engine), []
    for name, truth in zip(names, call.results, strict=True):
        if truth is not None:
            shape, dtype = shapes[name], engine.tensors[name].dtype
            right = shape is None or (
                len(shape) == len(truth.shape)
                and all(ours in (None, real) for ours, real in zip(shape, truth.shape, strict=True))
            )
            right &= dtype is None or dtype == truth.dtype
            assert right, f"{call} gives {truth.dtype}{truth.shape}, not {dtype}{shape}"
            parts += [dtype, *(shape if shape is not None else [None])]
    return "unknown" if any(part is None for part in tree_leaves(parts)) else "exact"


def judge(call, symbolic):
    """As `compare`, for a call that torch may have refused. Also gives the reason for a fault.

    The further verdicts are "both refuse", and the faults "accepted", "refused" and "wrong".
    """
    try:
        verdict = compare(call, symbolic)
    except ss.ShapeError as error:
        return ("both refuse", "") if call.error else ("refused", str(error))
    except Exception as error:
        return "wrong", repr(error)
    return ("accepted", call.error) if call.error and verdict != "no rule" else (verdict, "")
