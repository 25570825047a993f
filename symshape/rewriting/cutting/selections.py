"""Reads the tensors that a user names, as in `logits[:, -1:]`. No text is ever evaluated."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator
from fnmatch import fnmatchcase
from types import EllipsisType
from typing import TypeAlias

from attrs import evolve, frozen

from symshape.algebra import ShapeError
from symshape.engine.messages import suggestions
from symshape.rewriting.ir.graph import OnnxGraph

Index: TypeAlias = tuple[int | slice | EllipsisType, ...]

_NUMBER = r"\s*([-+]?[0-9]{1,18})?\s*"  # Any such number fits into int64.
_ITEM = re.compile(f"{_NUMBER}(?:(:){_NUMBER}(?::{_NUMBER})?)?")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?!(?:[^\[\]]|\[[^\[\]]*\])*\])")


@frozen
class Selection:
    """The output named `output` is `tensor[index]`. `text` is how the user wrote that."""

    text: str
    tensor: str
    index: Index = ()
    output: str = ""


@frozen
class Cut:
    """The new outputs and the new inputs of a model. Without `starts`, the inputs stay.

    `inner_starts` are those of the `starts` that are not inputs of the original.
    """

    kept: tuple[Selection, ...]
    starts: tuple[str, ...]
    inner_starts: tuple[str, ...]

    @property
    def has_slices(self) -> bool:
        return any(selection.index for selection in self.kept)


def listed(keyword: str, entries: Iterable[str] | str | None) -> list[str]:
    """The entries of `keep` or `start`, which may also be one string."""
    found = (
        [*entries] if isinstance(entries, Iterable) and not isinstance(entries, str) else [entries]
    )
    texts = [entry for entry in found if isinstance(entry, str)]
    if entries is not None and len(texts) < len(found):
        raise TypeError(f"{keyword} holds the names of tensors as text, not {entries!r}")
    return texts


def read_cut(graph: OnnxGraph, keep: Iterable[str], start: Iterable[str]) -> Cut:
    """Without `keep`, all outputs stay. Raises ShapeError for an unknown name or a bad index."""
    inputs, outputs = ([value.name for value in side] for side in (graph.inputs, graph.outputs))
    starts = _selections(graph, start, inputs)
    for selection in starts:
        if selection.index:
            raise ShapeError(
                f"a model starts at whole tensors, so {selection.text!r} cannot have an index"
            )
    names = tuple(dict.fromkeys(selection.tensor for selection in starts))
    kept = _selections(graph, keep, outputs) or [Selection(name, name) for name in outputs]
    inner = tuple(name for name in names if name not in inputs)
    return Cut(tuple(_named(kept, {*graph.given, *graph.constants, *names})), names, inner)


def _named(kept: list[Selection], given: Collection[str]) -> Iterator[Selection]:
    """A slice is named like its tensor if that name is free, and otherwise as it was written."""
    taken = {*given, *(selection.tensor for selection in kept if not selection.index)}
    seen = []
    for selection in kept:
        if (selection.tensor, selection.index) not in seen:
            seen.append((selection.tensor, selection.index))
            is_taken = bool(selection.index) and selection.tensor in taken
            yield evolve(selection, output=selection.text if is_taken else selection.tensor)
            taken.add(selection.tensor)


def _selections(graph: OnnxGraph, entries: Iterable[str], ends: list[str]) -> list[Selection]:
    """`ends` are the inputs or the outputs, which a name with `*` is matched against."""
    known = {*graph.defined, *(value.name for value in graph.outputs)} - {""}
    found = []
    for entry in entries:
        is_single = entry in known or entry.rpartition("[")[0] in known
        for text in [entry] if is_single else map(str.strip, _COMMA_OUTSIDE_BRACKETS.split(entry)):
            name, index = _split(text, known)
            if name in known:
                found.append(Selection(text, name, index))
                continue
            matched = [end for end in ends if fnmatchcase(end, name.replace("[", "[[]"))]
            if not matched:
                raise _unknown(graph, name, [*ends, *sorted(known)])
            found += [Selection(end + text[len(name) :], end, index) for end in matched]
    return found


def _unknown(graph: OnnxGraph, name: str, known: list[str]) -> ShapeError:
    if name and any(name in inner.defined for inner in graph.walk()):
        return ShapeError(
            f"the tensor {name!r} lies inside a subgraph, where a model cannot be cut"
        )
    return ShapeError(f"the model has no tensor {name!r}{suggestions(name, known)}")


def _split(text: str, known: Collection[str]) -> tuple[str, Index]:
    """A tensor's own name may end in brackets, so the text is first tried as a name."""
    name, bracket, rest = text.rpartition("[")
    if text in known or not bracket:
        return text, ()
    if not rest.rstrip().endswith("]"):
        raise ShapeError(f"{text!r} is no tensor, and its index does not end in a bracket")
    items = rest.rstrip()[:-1].strip().removesuffix(",").split(",")
    index = tuple(_item(item.strip(), text) for item in items)
    if index.count(...) > 1:
        raise ShapeError(f"the index of {text!r} has more than one ellipsis")
    return name if name in known else name.strip(), index


def _item(item: str, text: str) -> int | slice | EllipsisType:
    if item == "...":
        return ...
    match = _ITEM.fullmatch(item)
    if match is None or not item:
        raise ShapeError(
            f"the index of {text!r} holds {item!r}; only integers, slices and ... are allowed"
        )
    first, colon, *others = match.groups()
    start, stop, step = (None if number is None else int(number) for number in (first, *others))
    if step == 0:
        raise ShapeError(f"the index of {text!r} has a step of zero")
    return slice(start, stop, step) if colon else int(first)
