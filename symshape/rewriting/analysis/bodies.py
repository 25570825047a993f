"""What is known inside a subgraph or a function.

Each body is inferred as a model of its own, so what it learns stays in it. The values that enter
it are declared by what holds of them on every entry: at each call, and on each trip of a loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np
import onnx
from attrs import evolve, frozen

import symshape as ss
from symshape.algebra import Cond, Dim, Int, Truth, Var, negate, substitute, variables_of
from symshape.engine.ir.scope import MAX_BRANCH_FORMULA
from symshape.rewriting.analysis.inference import Bound, new_engine, outline
from symshape.rewriting.analysis.knowledge import DType, Knowledge, Sizes
from symshape.rewriting.ir.graph import Constant, Graph, Model, Node

_Formula = TypeVar("_Formula", bound="Dim | Truth")

_GUESSES = 3  # at the shapes that a loop keeps; after that its state counts as unknown


@frozen
class Entry:
    """What holds of a value that enters a body.

    A size is a formula of the outer graph, None if it is open, or any other key that stands for
    the same size wherever it occurs.
    """

    dtype: DType | None = None
    shape: tuple[Hashable, ...] | None = None
    elements: Sizes | None = None
    constant: Constant | None = None

    @classmethod
    def of(cls, facts: Knowledge, name: str) -> Entry:
        constant = facts.constants.get(name)
        return cls(facts.dtype(name), facts.shape(name), facts.elements(name), constant)


@frozen
class Place:
    """The main graph or function that a body lies in, and the attributes that all calls share."""

    model: Model
    root: Graph
    bound: Bound


def inside(
    place: Place, outer: Knowledge, node: Node, body: Graph, current: Callable[[str], str]
) -> Knowledge:
    """What is known in a subgraph of If, Loop, Scan or SequenceMap.

    `current` gives the name that an outer value has by now.
    """
    entries = {name: Entry.of(outer, current(name)) for name in body.captured}
    if node.is_generic:
        return Knowledge()
    if node.kind == "If":
        condition: object = (outer.elements(node.input(0)) or [None])[0]
        if not isinstance(condition, Cond):
            return _infer(place, outer, body, entries)
        is_then = body is node.bodies.get("then_branch")
        return _infer(place, outer, body, entries, condition if is_then else negate(condition))
    names = [value.name for value in body.inputs]
    state: list[tuple[str, str, str]] = []  # each with its value inside, at first, and after a trip
    if node.kind == "Loop" and names:
        declared = body.inputs[0].type.tensor_type
        counter = (1,) * len(declared.shape.dim) if declared.HasField("shape") else None
        entries[names[0]] = Entry(np.dtype("int64"), counter)
        state = [*zip(names[2:], node.inputs[2:], body.results[1:], strict=False)]
    elif node.kind == "Scan" and place.model.opsets(place.root).get("", 0) >= 9:
        count = len(names) - node.attribute("num_scan_inputs", 0)
        state = [*zip(names[:count], node.inputs, body.results, strict=False)]
        axes = node.attribute("scan_input_axes") or [0] * len(names)
        for name, whole, axis in zip(names[count:], node.inputs[count:], axes, strict=False):
            entries[name] = _item(Entry.of(outer, whole), axis)

    # By induction: if a trip that starts with these shapes ends with them, every trip has them.
    guess = {name: Entry(outer.dtype(first), outer.shape(first)) for name, first, _ in state}
    for _ in range(_GUESSES):
        facts = _infer(place, outer, body, entries | guess)
        weaker = {name: _kept(guess[name], facts, name, last) for name, _, last in state}
        if weaker == guess:
            return facts
        guess = weaker
    return _infer(place, outer, body, entries)


def _item(whole: Entry, axis: int) -> Entry:
    if not whole.shape:
        return Entry(whole.dtype)
    axis %= len(whole.shape)
    return Entry(whole.dtype, (*whole.shape[:axis], *whole.shape[axis + 1 :]))


def _kept(guess: Entry, facts: Knowledge, before: str, after: str) -> Entry:
    """The part of a guess that a trip leaves true."""
    start, end = facts.shape(before), facts.shape(after)
    if guess.shape is None or start is None or end is None or len(start) != len(end):
        return Entry(guess.dtype)
    triples = zip(guess.shape, start, end, strict=True)
    return Entry(
        guess.dtype, tuple([size if facts.equal(a, b) else None for size, a, b in triples])
    )


@frozen
class Call:
    """A node that calls a function, and what is known where it stands."""

    node: Node
    facts: Knowledge


def agreed_attributes(function: Graph, calls: Sequence[Call]) -> Bound:
    """The attributes that all calls set alike."""
    assert isinstance(function.source, onnx.FunctionProto)
    defaults = dict.fromkeys(function.source.attribute) | {
        attribute.name: attribute for attribute in function.source.attribute_proto
    }
    first, *others = (defaults | {a.name: a for a in call.node.proto.attribute} for call in calls)
    return {
        name: value
        for name, value in first.items()
        if not (value is not None and value.ref_attr_name)
        and all(other.get(name) == value for other in others)
    }


def in_function(place: Place, calls: Sequence[Call]) -> Knowledge:
    """What is known in a function's body, whichever of these calls runs it."""
    entries = {}
    for index, value in enumerate(place.root.inputs):
        arguments = [(call.facts, call.node.input(index)) for call in calls]
        if not all(name for _, name in arguments):
            return Knowledge()  # An operator may mean something else without this input.
        entries[value.name] = _common([Entry.of(*argument) for argument in arguments])
    return _infer(place, Knowledge(), place.root, entries)


def _common(entries: Sequence[Entry]) -> Entry:
    """Two sizes stay equal if they are equal at each call, so a size's key lists them all."""
    first = entries[0]
    keys = {entry.constant and entry.constant.key for entry in entries}
    if len(keys) == 1 and None not in keys:
        return first
    if len({str(entry.dtype) for entry in entries}) > 1:
        first = evolve(first, dtype=None)
    shapes = [entry.shape for entry in entries if entry.shape is not None]
    if len(shapes) < len(entries) or len({*map(len, shapes)}) > 1:
        return Entry(first.dtype)
    columns = zip(*shapes, strict=True)
    sizes = [c[0] if isinstance(c[0], int) and len({*c}) == 1 else c for c in columns]
    return Entry(first.dtype, tuple(sizes))


def _infer(
    place: Place, outer: Knowledge, body: Graph, entries: Mapping[str, Entry], premise: Truth = True
) -> Knowledge:
    with suppress(ss.ShapeError):  # The body cannot run on these values, so it never does.
        declarations = _Declarations(outer)
        for name in dict.fromkeys([*body.given, *body.captured]):
            declarations.add(name, entries.get(name, Entry()))
        declarations.assume(premise)
        proto = outline(place.model, place.root, body, place.bound)
        return Knowledge(ss.from_onnx(proto, engine=declarations.builder.engine))
    return Knowledge()


class _Declarations:
    """A new engine that holds the entries. Each outer variable is a dim with the same range."""

    def __init__(self, outer: Knowledge) -> None:
        self.builder, self._outer = ss.GraphBuilder(new_engine()), outer.prover
        self._dims: dict[Hashable, Dim] = {}

    def add(self, name: str, entry: Entry) -> None:
        constant = entry.constant
        if constant is not None and constant.array is not None and constant.key is not None:
            self.builder.constant(name, constant.array)
            return
        shape = None if entry.shape is None else [self._size(size) for size in entry.shape]
        elements = (
            entry.elements if entry.elements and all(map(_is_plain, entry.elements)) else None
        )
        values = None if elements is None else [*map(self._moved, elements)]
        self.builder.typed_input(name, ss.TensorType(shape, entry.dtype, values))

    def assume(self, premise: Truth) -> None:
        if premise is not True and _is_plain(premise):
            moved = self._moved(premise)
            if not self.builder.facts.holds(moved):
                self.builder.assume(moved)

    def _size(self, size: Hashable) -> Dim:
        if isinstance(size, int):
            return size
        if isinstance(size, Int) and size.size > MAX_BRANCH_FORMULA:
            # Such a formula grows with each If of a chain, so a dim of its own stands for it.
            if size not in self._dims:
                self._dims[size] = self.builder.dim("size", int(self._outer.holds(size >= 1)))
            return self._dims[size]
        if isinstance(size, Int) and _is_plain(size):
            if size not in self._dims and size.args:
                self.assume(size >= int(self._outer.holds(size >= 1)))
            self._dims[size] = moved = self._moved(size)
            return moved
        if size is None or size not in self._dims:
            self._dims[size] = self.builder.dim("size")
        return self._dims[size]

    def _moved(self, formula: _Formula) -> _Formula:
        variables = sorted(variables_of(formula), key=lambda variable: variable.serial)
        for variable in variables:
            if isinstance(variable, Var) and variable not in self._dims:
                ends = [int(n) if math.isfinite(n) else None for n in self._outer.bounds(variable)]
                divisor, remainder = self._outer.congruence(variable)
                steps = (divisor, remainder) if divisor else (1, 0)
                self._dims[variable] = self.builder.dim(variable.name, ends[0], ends[1], *steps)
        moved: _Formula = substitute(formula, {v: self._dims[v] for v in variables})
        return moved


def _is_plain(formula: Dim | Truth) -> bool:
    """Whether it is free of float variables."""
    return all(isinstance(variable, Var) for variable in variables_of(formula))
