"""Finds broadcasts that look like mistakes, such as `[batch, 1]` against `[batch]`."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple

from symshape.algebra import broadcast
from symshape.engine.ir import Dims, Graph, TensorType
from symshape.engine.ir.types import shape_text


class OddBroadcast(NamedTuple):
    """A suspect broadcast at the node `label`: `short` equals the first dims of `long`.

    Broadcasting aligns it with the last dims instead.
    """

    label: str
    long: Dims
    short: Dims
    result: Dims

    def __str__(self) -> str:
        long, short, result = map(shape_text, self[1:])
        return f"{long} and {short} broadcast to {result}, since axes are matched from the end"


def odd_broadcasts(graph: Graph) -> Iterator[OddBroadcast]:
    """The nodes that broadcast two shapes which agree from the front, but not from the end.

    It is taken as intended if the code has just added the axis of size 1, as in `a[:, None] - a`.
    """
    for node in graph.nodes:
        if len(node.inputs) < 2 or not node.outputs:
            continue
        result = _shape(graph, node.outputs[0])
        shapes = {name: _shape(graph, name) for name in node.inputs[:3]}
        for (name, long), (_, short) in permutations(shapes.items(), 2):
            if _is_misaligned(graph, long, short, result) and not _has_new_axis(graph, name):
                yield OddBroadcast(node.title, long, short, result)
                break


def _shape(graph: Graph, name: str) -> Dims:
    value = graph.values[name]
    dims = value.dims if isinstance(value, TensorType) else None
    return tuple(map(graph.facts.simplify, dims or ()))


def _is_misaligned(graph: Graph, long: Dims, short: Dims, result: Dims) -> bool:
    if not 0 < len(short) < len(long) == len(result) or long[: len(short)] != short:
        return False
    start = len(long) - len(short)
    pairs = [*zip(long[start:], short, strict=True)]
    if all(size in (1, other) for other, size in pairs):
        return False
    if any(type(a) is int and type(b) is int and a != b and 1 not in (a, b) for a, b in pairs):
        return False
    return result == (*long[:start], *(graph.facts.simplify(broadcast(*pair)) for pair in pairs))


def _has_new_axis(graph: Graph, name: str) -> bool:
    """Whether a tensor's shape goes back to an operator that only added axes of size 1."""
    shape = _shape(graph, name)
    sizes = [size for size in shape if size != 1]
    while (index := graph.producer(name)) is not None:
        sources = {_shape(graph, read): read for read in reversed(graph.nodes[index].inputs)}
        if shape not in sources:
            reshaped = next(reversed(sources), ()) if len(sources) == 1 else ()
            return [size for size in reshaped if size != 1] == sizes
        name = sources[shape]
    return False
