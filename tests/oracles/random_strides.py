"""Random chains of views, kernels and writes, whose strides are compared with eager torch's."""

import itertools
import random
from collections import Counter

import torch
import torch.nn.functional as F

import symshape as ss

# Each step is an expression in `x`. `i` and `j` are axes, and `p` is a permutation of them.
STEPS = """
    x.transpose({i}, {j}); x.permute({p}); x.permute({p}); x.movedim({i}, {j}); x.unsqueeze({i})
    x[None].expand(2, *x.shape); x.unsqueeze({i}).expand(*x.shape[:{i}], 3, *x.shape[{i}:])
    x[1:]; x[..., ::2]; x[..., :2]; x.narrow({i}, 0, 1); x.select({i}, -1); x.chunk(1, {i})[0]
    x.unfold({i}, 2, 1); x.unfold({i}, 1, 2); x.unsqueeze({i}).squeeze({i}); x.flip({i}); x.detach()
    x.as_strided(x.shape[::-1], x.stride()[::-1]); x.as_strided((2, 2), (1, 2))
    x.view(-1); x.view(x.numel()); x.view(x.shape[0], x[None].sum(1).numel()); x.view(x.shape)
    x.view(*x.shape[:-2], x.shape[-2] * x.shape[-1]); x.view(x.shape[0] * x.shape[1], *x.shape[2:])
    x.reshape(x.numel()); x.reshape(x.shape[::-1]); x.flatten({i}); x.flatten(0, {i}); x.ravel()
    x.unflatten({i}, (1, x.shape[{i}])); x.contiguous(); x.clone(); x.double().float()
    x.relu(); x + 1; x * x; x + x.contiguous(); x.sum({i}, keepdim=True) * x; (x > 0) * x
    x - torch.ones(x.shape[-1]); torch.where(x > 0, x, 0); torch.zeros_like(x); x.softmax({i})
    F.dropout(x); F.gelu(x); x.sort({i}).values; x.cumsum({i}); F.pad(x, (1, 0)); x[torch.arange(1)]
    torch.cat([x, x], {i}); torch.cat([x, x.contiguous()], {i}); torch.stack([x, x], {i})
    x @ x.mT; torch.einsum('...ab,...cb->...ca', x, x); torch.einsum('ab...,ab...->ba...', x, x)
    x.add_(1); x.copy_(x.flip(0)); x.mul_(x); x.zero_(); x[1:].copy_(x[:-1]); x.add_(x[:1])
    x.add_(x.transpose({i}, {j})); x[:1].add_(x[-1:]); torch.neg(x, out=x); x.masked_fill_(x > 0, 1)
"""
IMAGE_STEPS = """
    x.contiguous(memory_format=torch.channels_last); x.to(memory_format=torch.channels_last)
    x.permute(0, 3, 1, 2); x.permute(0, 2, 3, 1); conv(x, 1)
    conv(x, 2); conv(x[..., 0], 2); F.pad(x, (0, 0)); F.max_pool2d(x, 1); F.avg_pool2d(x, 1)
    F.interpolate(x, scale_factor=2) if x.shape[1] else x; F.scaled_dot_product_attention(x, x, x)
"""
INPUTS = ["a, b", "a, 2, b", "a, 3, b, 2", "a, 3, 2, b", "2, a, 1, b"]
ERRORS = (RuntimeError, IndexError, ValueError)


def _listed(steps):
    return [step.strip() for line in steps.strip().splitlines() for step in line.split(";")]


def _conv(x, kernel):
    if x.shape[1] == 0:
        raise ValueError("no channels")
    weight = torch.ones(2, x.shape[1], *[kernel] * (x.dim() - 2))
    return (F.conv2d if x.dim() == 4 else F.conv1d)(x, weight, padding=kernel - 1)


def _run(chain, x):
    for step in chain:
        x = eval(step, {"x": x, "torch": torch, "F": F, "conv": _conv})
    return x


def _input(spec, a, b):
    return torch.ones(eval(spec, {"a": a, "b": b}))


def random_chain(seed):
    """An input's shape, and some steps. All but the last run at ordinary sizes."""
    rng, chain = random.Random(seed), []
    spec = rng.choice(INPUTS)
    for _ in range(rng.randint(2, 6)):
        rank = _run(chain, _input(spec, 4, 5)).dim()
        if not 1 <= rank <= 5:
            break
        step = rng.choice(_listed(IMAGE_STEPS if rank == 4 and rng.random() < 0.4 else STEPS))
        order = rng.sample(range(rank), rank)
        chain.append(step.format(i=order[0], j=order[-1], p=order))
        try:
            _run(chain, _input(spec, 4, 5))
        except ERRORS:
            break
    return spec, chain


def _observe(chain, x):
    y = _run(chain, x)
    return [*y.shape, *y.stride(), y.storage_offset(), y.is_contiguous(), y.contiguous() is y]


def compare(seed, sizes=(0, 1, 2, 3)):
    """Count the sizes that are "exact", "refused" as in torch, or "unknown". None may be wrong."""
    spec, chain = random_chain(seed)
    verdicts, trace = Counter(), None

    def observed(x):
        return torch.empty([n + 0 for n in _observe(chain, x)])

    for a, b in itertools.product(reversed(sizes), repeat=2):
        try:
            expected = tuple(map(int, _observe(chain, _input(spec, a, b))))
        except ERRORS:
            expected = None
        try:
            trace = trace.at(a=a, b=b) if trace else ss.trace(observed, spec, {"a": a, "b": b})
            found = trace.engine.compile()(a=a, b=b)[trace.outputs.name]
        except ERRORS:
            found = None
        if found is not None and trace.engine.diagnostics:
            verdicts["unknown"] += 1
            continue
        assert found == expected, f"{spec} at {a}, {b}: {chain} gives {expected}, not {found}"
        verdicts["refused" if found is None else "exact"] += 1
    return verdicts
