"""Eager torch as the oracle for a trace."""

import itertools

import torch
from torch.utils._pytree import tree_leaves

import symshape as ss


def real_inputs(trace, sizes):
    shapes = trace.engine.compile()(**sizes)
    return [
        (torch.rand(shapes[tensor.name]) + 0.5).to(getattr(torch, str(tensor.dtype)))
        for tensor in trace.engine.inputs
    ]


def described(trace, sizes):
    shapes = trace.engine.compile()(**sizes)
    return [(str(tensor.dtype), shapes[tensor.name]) for tensor in trace.engine.outputs]


def agrees(function, *inputs, sizes=(0, 1, 2, 5)):
    """Trace once. At each size, `at` gives eager's shapes, or refuses as eager does."""
    trace = ss.trace(function, inputs)
    anything = ss.trace(lambda *tensors: None, inputs)
    for point in itertools.product(sizes, repeat=len(trace.example)):
        dims = dict(zip(trace.example, point, strict=True))
        try:
            with torch.no_grad():
                results = tree_leaves(function(*real_inputs(anything, dims)))
            expected = [(str(t.dtype)[6:], tuple(t.shape)) for t in results]
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError, AssertionError):
            expected = None
        try:
            found = described(trace.at(**dims), dims)
        except (RuntimeError, IndexError, ValueError, ZeroDivisionError, AssertionError):
            found = None
        assert found == expected, (dims, found, expected)
    return trace
