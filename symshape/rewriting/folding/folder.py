"""Putting constants in the place of the nodes that compute them."""

from __future__ import annotations

import functools
import hashlib
from collections import Counter
from collections.abc import Callable

import numpy as np

from symshape.rewriting.analysis.knowledge import is_static
from symshape.rewriting.analysis.sensitivity import Rounding
from symshape.rewriting.editor import Editor
from symshape.rewriting.folding.evaluators import EVALUATORS, INEXACT, evaluate
from symshape.rewriting.ir.graph import (
    MAX_SMALL_BYTES,
    MAX_TRACKED,
    Array,
    Constant,
    Graph,
    Model,
    Node,
)

MAX_GROWTH_BYTES = 1 << 21  # by all folded constants that are not small


class Folding:
    """What the folds in all graphs of a model share. `stays` tells the nodes that must not go."""

    def __init__(self, model: Model, stays: Callable[[Node], bool]) -> None:
        self.model, self.stays, self._rounding = model, stays, Rounding(model)
        grown = (c.nbytes for graph in model.graphs() for c in graph.constants.values() if c.grown)
        self.room = MAX_GROWTH_BYTES - sum(grown)

    def is_rounded_later(self, graph: Graph, name: str) -> bool:
        return name in self._rounding.sensitive(self._roots[graph])

    @functools.cached_property
    def _roots(self) -> dict[Graph, Graph]:
        roots = (self.model.graph, *self.model.functions.values())
        return {graph: root for root in roots for graph in root.walk()}


class Folder:
    """Folds the nodes of one graph, as a sweep visits them.

    A large constant that it has made is freed as soon as all its readers are folded too.
    """

    def __init__(self, folding: Folding, graph: Graph, editor: Editor) -> None:
        self._folding, self._graph = folding, graph
        self._editor, self._facts = editor, editor.facts
        self._by_contents: dict[object, str] = {}  # the constants made here that are not small
        self._readers_left: dict[str, int] = {}  # of the large ones among them
        self._counted: set[str] = set()  # the old values whose readers those numbers include

    def fold_known(self, node: Node) -> bool:
        """Elements that are the same at every legal size are a constant, whatever computes them."""
        facts, arrays = self._facts, []
        for name in node.outputs:
            elements = facts.elements(name)
            if elements is None or not is_static(elements):
                return False
            try:
                flat = np.array(elements, facts.dtype(name))
            except OverflowError:
                return False
            arrays.append(flat.reshape([n for n in facts.shape(name) or () if isinstance(n, int)]))
        return bool(arrays) and not self._folding.stays(node) and self._store(node, arrays)

    def fold(self, node: Node) -> bool:
        """An operator that draws no random numbers gives constants for constants."""
        constants = self._editor.values.constants
        if node.kind == "Identity" and node.input(0) in self._readers_left:
            self._alias(node.outputs[0], node.inputs[0], in_place=True)
            self._free_inputs(node)
            return True
        if node.kind not in EVALUATORS or node.kind not in self._editor.values.pure:
            return False
        if not all(name in constants for name in node.inputs if name):
            return False
        inputs = [constants[name].array if name else None for name in node.inputs]
        if any(name and array is None for name, array in zip(node.inputs, inputs, strict=True)):
            return False
        arrays = evaluate(node, inputs)
        if arrays is None:
            return False
        is_inexact = node.kind in INEXACT and arrays[0].dtype.kind == "f"
        if is_inexact and self._folding.is_rounded_later(self._graph, node.outputs[0]):
            return False
        return self._store(node, arrays)

    def _store(self, node: Node, arrays: list[Array]) -> bool:
        """Put constants in the place of a node, if the file does not grow too much by it."""
        editor = self._editor
        keys = [_digest(array) if array.nbytes > MAX_SMALL_BYTES else None for array in arrays]
        new = {k: a for k, a in zip(keys, arrays, strict=True) if k and not self._twin(k)}
        size = sum(array.nbytes for array in new.values())
        own = (name for name in {*node.inputs} if name in editor.constants)
        dying = [editor.constants[name] for name in own if editor.is_last_use(name)]
        grows = size > sum(constant.nbytes for constant in dying if not constant.grown)
        room = self._folding.room + sum(c.nbytes for c in dying if c.grown) - size * grows
        if room < 0 and grows:
            return False
        self._folding.room = room
        for name, array, key in zip(node.outputs, arrays, keys, strict=True):
            if name and (twin := self._twin(key)):
                self._alias(name, twin)
            elif name:  # A view would keep the whole of its source in memory.
                constant = Constant(None, array.copy(), grows and key is not None)
                editor.replace(name, editor.adopt(name, constant))
                if key is not None:
                    self._by_contents[key] = name
                if key is not None and array.size > MAX_TRACKED:
                    self._readers_left[name] = self._readers[name]
                    self._counted.add(name)
        self._free_inputs(node)
        return True

    def _twin(self, key: object) -> str | None:
        name = self._by_contents.get(key)
        return name if name in self._editor.constants else None

    def _alias(self, name: str, constant: str, in_place: bool = False) -> None:
        self._editor.replace(name, constant, in_place)
        if constant in self._readers_left:
            self._readers_left[constant] += self._readers[name]
            self._counted.add(name)

    def _free_inputs(self, node: Node) -> None:
        """Only the old graph's own reads count, since a rewrite may have added others."""
        editor, left = self._editor, self._readers_left
        for old in self._inputs.get(node.outputs[0], ()) if left else ():
            name = editor.current(old)
            if name in left and old in self._counted:
                left[name] -= 1
                if not left[name]:
                    del left[name], editor.constants[name], editor.values.constants[name]

    @functools.cached_property
    def _readers(self) -> Counter[str]:
        graph = self._graph
        return Counter([*(name for node in graph.nodes for name in node.reads), *graph.results])

    @functools.cached_property
    def _inputs(self) -> dict[str, list[str]]:
        """What each node of the old graph reads, by its first output."""
        return {x.outputs[0]: x.inputs for x in self._graph.nodes if x.outputs and x.outputs[0]}


def _digest(array: Array) -> object:
    return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
