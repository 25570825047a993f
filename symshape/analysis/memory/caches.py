"""Caches: outputs that are an input with more written into it, as a decoder's keys and values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from symshape.algebra import Dim, ShapeError
from symshape.analysis.bounds import UpperBounds
from symshape.analysis.memory.timeline import Timeline
from symshape.engine.ir.types import TensorType
from symshape.engine.update.specialization import Specialization

# Parts of the names of operators that keep an operand's elements, and may add some.
_KEEPERS = ("cat", "attention", "scatter", "index_put", "index_copy", "identity", "clone")


def find_caches(
    timeline: Timeline, inputs: Sequence[str], outputs: Sequence[str], variant: Specialization
) -> dict[str, str]:
    """For each input that is a cache, the output that is its next state."""
    kept: dict[str, list[str]] = defaultdict(list)  # for each value, those that it may hold
    for _, op, reads, writes in timeline.moments:
        if op and any(word in op.name.lower() for word in _KEEPERS):
            for name in writes:
                kept[name] += reads
    simplify = UpperBounds(variant, variant.variables.values()).facts.simplify
    values, found = timeline.values, dict[str, str]()
    for output in dict.fromkeys(outputs):
        sources = _sources(output, kept, values, simplify)
        pasts = [name for name in sources if name in inputs and name not in found]
        if pasts and output not in inputs:
            found[pasts[0]] = output  # Keys come before values, among inputs as among outputs.
    if not found:
        raise ShapeError("no output extends an input, so there is no cache whose buffer to share")
    return found


def _sources(
    output: str,
    kept: Mapping[str, list[str]],
    values: Mapping[str, object],
    simplify: Callable[[Dim], Dim],
) -> Iterator[str]:
    """The values whose elements reach an output, through tensors of its kind alone."""
    names, seen = [output], {output}
    for name in names:
        yield name
        for source in kept.get(name, ()):
            if source not in seen and _are_alike(values[source], values[output], simplify):
                seen.add(source)
                names.append(source)


def _are_alike(past: object, present: object, simplify: Callable[[Dim], Dim]) -> bool:
    """Whether two tensors differ along one axis at most."""
    if not isinstance(past, TensorType) or not isinstance(present, TensorType):
        return False
    if past.dims is None or present.dims is None or past.rank != present.rank:
        return False
    pairs = zip(past.dims, present.dims, strict=True)
    return past.dtype == present.dtype and sum(simplify(a) != simplify(b) for a, b in pairs) <= 1
