"""Operators on a few last axes, described by a signature such as `(m,n),(n)->(m)`."""

from __future__ import annotations

import re
from collections.abc import Sequence

from symshape.algebra import Dim, ShapeError, minimum
from symshape.engine.context import Context
from symshape.engine.types import Dims, shape_text
from symshape.ops.broadcast import broadcast_shapes


def _groups(text: str) -> list[list[str]]:
    return [re.findall(r"\w+", group) for group in re.findall(r"\((.*?)\)", text)]


def core_shapes(op: Context, signature: str, shapes: Sequence[Dims]) -> list[Dims]:
    """The outputs' shapes. Dims of one name agree, and the axes before them broadcast.

    In an output, the name `least` stands for the smallest of the named dims.
    """
    inputs, outputs = map(_groups, signature.split("->"))
    sizes: dict[str, Dim] = {}
    batches = []
    for names, shape in zip(inputs, shapes, strict=True):
        split = len(shape) - len(names)
        if split < 0:
            raise ShapeError(f"expected at least {len(names)} axes, got {shape_text(shape)}")
        batches.append(shape[:split])
        for name, size in zip(names, shape[split:], strict=True):
            wanted = int(name) if name.isdigit() else sizes.get(name, size)
            sizes[name] = op.same([wanted, size], f"the dims {name} of {signature}")
    batch = broadcast_shapes(op, *batches)
    sizes["least"] = minimum(*sizes.values())
    return [(*batch, *(sizes[name] for name in names)) for names in outputs]
