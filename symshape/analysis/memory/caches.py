"""Caches: outputs that are an input with more written into it, as a decoder's keys and values."""

from __future__ import annotations

from collections.abc import Iterator

from symshape.algebra import ShapeError
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import TensorType

# Parts of the names of operators that keep an operand's elements, and may add some.
_KEEPERS = ("cat", "attention", "scatter", "index_put", "index_copy", "identity", "clone")


def find_caches(graph: Graph) -> dict[str, str]:
    """For each input that is a cache, the output that is its next state."""
    found: dict[str, str] = {}
    for output in dict.fromkeys(graph.output_names()):
        pasts = [name for name in _kept_in(graph, output) if name not in found]
        if pasts and output not in graph.inputs:
            found[pasts[0]] = output  # Keys come before values, among inputs as among outputs.
    if not found:
        raise ShapeError("no output extends an input, so there is no cache whose buffer to share")
    return found


def _kept_in(graph: Graph, output: str) -> Iterator[str]:
    """The inputs whose elements reach an output, through tensors of its kind alone."""
    names, seen = [output], {output}
    for name in names:
        if name in graph.inputs:
            yield name
        elif (index := graph.producer(name)) is not None:
            kernel, inputs, _, _ = graph.steps[index]
            if any(word in kernel.name.lower() for word in _KEEPERS):
                alike = (n for n in inputs if _are_alike(graph, n, output))
                names += [n for n in dict.fromkeys(alike) if n not in seen]
                seen.update(inputs)


def _are_alike(graph: Graph, one: str, other: str) -> bool:
    """Whether two tensors differ along one axis at most."""
    past, present, simplify = graph.values[one], graph.values[other], graph.facts.simplify
    if not isinstance(past, TensorType) or not isinstance(present, TensorType):
        return False
    if past.dims is None or present.dims is None or past.rank != present.rank:
        return False
    differing = sum(
        simplify(a) != simplify(b) for a, b in zip(past.dims, present.dims, strict=True)
    )
    return past.dtype == present.dtype and differing <= 1
