"""Judges a layout by real shapes, and by lifetimes that are read off the operations."""

import math

import numpy as np

import symshape as ss


def lifetimes_of(engine):
    """The first and last step of each tensor that an input leads to."""
    lives = {tensor.name: [0, 0] for tensor in engine.inputs}
    for step, operation in enumerate(engine.operations):
        read = [x.name for x in operation.inputs if isinstance(x, ss.Tensor) and x.name in lives]
        for name in read:
            lives[name][1] = step
        if read:
            lives |= {y.name: [step, step] for y in operation.outputs if isinstance(y, ss.Tensor)}
    for tensor in engine.outputs:
        if tensor.name in lives:
            lives[tensor.name][1] = max(len(engine.operations) - 1, 0)
    return lives


def check_layout(engine, plan, layout, shapes, alignment=64):
    """Each real tensor fits its buffer, and no two buffers that are live together overlap."""
    offsets, sizes, unknown = dict(layout.offsets), dict(layout.sizes), layout.unknown
    for name, (first, last) in lifetimes_of(engine).items():
        assert (name in layout.offsets) != (name in unknown), name
        assert plan.buffers[name].first == first and plan.buffers[name].last >= last, name
    for name in offsets.keys() & shapes.keys():
        dtype = engine.tensors[name].dtype
        if dtype is not None and dtype.kind != "V":
            assert math.prod(shapes[name]) * dtype.itemsize <= sizes[name], name
    moments = {name: plan.buffers[name].moments for name in offsets}
    rows = [(moments[n][0], moments[n][-1], offsets[n], sizes[n]) for n in offsets]
    first, last, starts, lengths = np.array(sorted(rows, key=lambda r: r[2]), int).reshape(-1, 4).T
    assert (starts % alignment == 0).all() and (starts >= 0).all()
    assert (starts + lengths <= layout.arena_bytes).all()
    peak = 0
    for step in set(first):
        live = (first <= step) & (step <= last) & (lengths > 0)
        assert (starts[live][1:] >= (starts + lengths)[live][:-1]).all(), f"overlap at {step}"
        peak = max(peak, lengths[live].sum())
    assert peak == layout.live_peak_bytes == sum(layout.peak_tensors.values())
