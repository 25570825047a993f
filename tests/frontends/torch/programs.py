"""Exporting plain functions, and checking an engine against eager execution."""

import torch

from tests.oracles.eager_torch import score

DYNAMIC = torch.export.Dim.DYNAMIC


class _Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def export(function, *inputs, dims=None, **options):
    """By default, each input's first axis is dynamic."""
    module = function if isinstance(function, torch.nn.Module) else _Function(function)
    dims = tuple({0: DYNAMIC} for _ in inputs) if dims is None else dims
    return torch.export.export(module, inputs, dynamic_shapes=dims, **options)


def without_guards(program):
    """For a test of the graph at sizes that export's guards would turn away."""
    program._guards_code = []
    return program


def assert_exact(engine, program, *inputs):
    _, misses = score(engine, program, inputs)
    assert not misses


def spelled(tensor):
    return [str(dim) for dim in tensor.shape]
