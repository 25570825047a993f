"""Variants of a valid ATen call, with other dtypes and sizes, which torch may run or refuse."""

from __future__ import annotations

import re

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

_ALL_DTYPES = "bool uint8 int32 int64 float16 bfloat16 float32 float64 complex64"
_SINGLE_DTYPES = "bool int32 int64 float16 float64"
_MAX_TENSORS = 5

# These refusals depend on the elements or the strides, which the variants do not describe.
_NOT_ABOUT_TYPES = re.compile(
    r"LinAlgError|ZeroDivision|out of (DATA )?bounds? for|index out of range|[Ii]ndex -?\d+ is out"
    r"|Target -?\d+ is out|target out of range|Invalid index|invalid (max )?index|Class values"
    r"|out of range: tried|between 0 and 1|probability|must be in the range|negative number"
    r"|[Pp]ivots (given|passed)|weights cannot be|weights sum|multinomial distribution|takes value"
    r"|Expected all rows|number of sections|allocated size|to have size 0 at dimension 0"
    r"|[Ss]tride|storage|single memory location|contiguous|window overlap add"
)


def is_about_types(call):
    """Whether torch ran the call, or refused it for its shapes, dtypes or constant arguments."""
    return not (call.error and _NOT_ABOUT_TYPES.search(call.error.replace("stride should", "")))


def _dtypes(names):
    return [getattr(torch, name) for name in names.split()]


def _tensors(arguments):
    leaves, _ = tree_flatten(arguments)
    return {place: leaf for place, leaf in enumerate(leaves) if torch.is_tensor(leaf)}


def _replaced(arguments, changes):
    leaves, structure = tree_flatten(arguments)
    return tree_unflatten([changes.get(i, leaf) for i, leaf in enumerate(leaves)], structure)


def other_dtypes(arguments):
    """The arguments with all the data in each dtype, and with one tensor at a time in a few."""
    tensors = _tensors(arguments)
    if not tensors or not all(tensor.numel() for tensor in tensors.values()):
        return  # Many kernels return an empty result before they look at the dtype.
    first = next(iter(tensors.values())).dtype
    data = {place: tensor for place, tensor in tensors.items() if tensor.dtype == first}
    for dtype in _dtypes(_ALL_DTYPES):
        yield _replaced(arguments, {place: tensor.to(dtype) for place, tensor in data.items()})
    for place in list(tensors)[:_MAX_TENSORS] if len(tensors) > 1 else ():
        for dtype in _dtypes(_SINGLE_DTYPES):
            yield _replaced(arguments, {place: tensors[place].to(dtype)})


def _resized(tensor, shape):
    """Floats are 1 on the diagonal and 0.25 elsewhere, so matrices are regular. Indices are 0."""
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return torch.zeros(shape, dtype=tensor.dtype)
    made = torch.full(shape, 0.25, dtype=tensor.dtype)
    if made.ndim > 1:
        made.diagonal(0, -2, -1).fill_(1)
    return made


def other_sizes(arguments):
    """The arguments with a size changed to 0 or 1 throughout, and with one tensor reshaped."""
    tensors = _tensors(arguments)

    def with_shapes(shapes):
        return _replaced(
            arguments, {p: _resized(t, shapes.get(p, t.shape)) for p, t in tensors.items()}
        )

    for old in sorted({size for tensor in tensors.values() for size in tensor.shape}):
        for new in (0, 1):
            yield with_shapes(
                {p: [new if n == old else n for n in t.shape] for p, t in tensors.items()}
            )
    for place, tensor in list(tensors.items())[:_MAX_TENSORS]:
        shape = list(tensor.shape)
        yield with_shapes({place: shape[1:]})
        yield with_shapes({place: [2, *shape]})
        for axis in range(len(shape)) if len(tensors) > 1 else ():
            yield with_shapes({place: [*shape[:axis], shape[axis] + 1, *shape[axis + 1 :]]})
