"""`Editor`: the new graph that a sweep builds, node by node."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import onnx
from attrs import define, field
from numpy.typing import ArrayLike

import symshape as ss
from symshape.rewriting.analysis.knowledge import Knowledge
from symshape.rewriting.ir.graph import Array, Constant, Names, Node

# Two such nodes give two results, whatever their inputs. Dropout draws only in training mode.
RANDOM = frozenset(
    {"RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Bernoulli"}
    | {"Multinomial", "Dropout"}
)
_serialise = onnx.AttributeProto.SerializeToString


def has_rule(kind: str) -> bool:
    """Whether symshape or the ONNX specification says what an operator does."""
    return (
        kind in ss.rules if "::" in kind else onnx.defs.has(kind) or f"ai.onnx::{kind}" in ss.rules
    )


@define
class Values:
    """What all graphs inside one main graph or function share, by the value's name."""

    names: Names
    opset: int
    pure: set[str]  # the kinds of node whose outputs depend on their inputs alone
    is_function: bool = False
    constants: dict[str, Constant] = field(factory=dict)
    replacements: dict[str, str] = field(factory=dict)


def is_pure(kind: str) -> bool:
    """Other domains' operators may draw random numbers or hold state, whatever their rule says."""
    return "::" not in kind and kind not in RANDOM and has_rule(kind)


class Editor:
    """Holds the nodes so far, in order. No two of them, or of its small constants, are equal."""

    def __init__(self, values: Values, facts: Knowledge, outer: Editor | None = None) -> None:
        self.values, self.facts, self.opset = values, facts, values.opset
        facts.constants = values.constants
        self.nodes: list[Node] = []
        self.constants: dict[str, Constant] = {}
        self.makers: dict[str, Node] = {}  # also of the values that are put off
        self.readers: Counter[str] = Counter()  # as far as the old graph tells
        self._outer = outer
        self._seen: dict[object, list[str]] = {}

    @property
    def is_inner(self) -> bool:
        """Whether it builds a subgraph."""
        return self._outer is not None

    def current(self, name: str) -> str:
        """The value that has taken this one's place, or itself."""
        replacements = self.values.replacements
        while name in replacements:
            name = replacements[name]
        return name

    def is_last_use(self, name: str) -> bool:
        """Whether a value would go with its one reader. A wrong guess costs nodes, and no more."""
        return self.readers[name] <= 1

    def replace(self, old: str, new: str, in_place: bool = False) -> None:
        """`in_place` says that the node which made `old` read `new`."""
        if old and old != new:
            self.values.replacements[old] = new
            self.facts.add_twin(new, old)
            self.readers[new] += self.readers[old] - in_place

    def array(self, name: str) -> Array | None:
        constant = self.values.constants.get(name)
        return None if constant is None else constant.array

    def adopt(self, name: str, constant: Constant) -> str:
        """Add a constant, unless an equal one is in sight. Gives the name to use."""
        key = constant.key
        if key is not None:
            if (found := self._find(key)) is not None:
                return found[0]
            self._seen[key] = [name]
        self.constants[name] = self.values.constants[name] = constant
        return name

    def integers(self, data: ArrayLike) -> str:
        """The name of an int64 constant."""
        constant = Constant(None, np.array(data, "int64"))
        found = self._find(constant.key)
        return found[0] if found else self.adopt(self.values.names.fresh("sizes"), constant)

    def twin_of(self, node: Node) -> list[str] | None:
        """The outputs of an earlier node that computes the same. If none, this one is noted."""
        if node.kind not in self.values.pure or node.bodies or node.sealed:
            return None
        attributes = node.proto.attribute
        key = (
            node.kind,
            node.proto.overload,
            *node.inputs,
            *map(bool, node.outputs),
            *(sorted(map(_serialise, attributes)) if attributes else ()),
        )
        found = self._find(key)
        if found is None:
            self._seen[key] = node.outputs
        return found

    def _find(self, key: object) -> list[str] | None:
        found = self._seen.get(key)
        return found if found is not None or self._outer is None else self._outer._find(key)

    def add(self, node: Node) -> bool:
        """Append a node whose inputs are all there. False if an earlier one serves instead."""
        twin = self.twin_of(node)
        if twin is not None:
            for old, new in zip(node.outputs, twin, strict=True):
                self.replace(old, new)
            return False
        self.nodes.append(node)
        self.note_maker(node)
        return True

    def note_maker(self, node: Node) -> None:
        """Let rules look back at a node."""
        if not (self.values.is_function and node.is_generic):
            for name in node.outputs:
                self.makers[name] = node

    def with_axes(
        self, kind: str, data: str, axes: Sequence[int], output: str, name: str = ""
    ) -> Node:
        """A Squeeze or an Unsqueeze, as this opset spells it."""
        if self.opset >= 13:
            return Node.make(kind, [data, self.integers(axes)], output, name)
        return Node.make(kind, [data], output, name, axes=axes)
