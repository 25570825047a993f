"""Replaces nodes by the constants that they compute."""

from __future__ import annotations

import functools
import hashlib
from collections import Counter
from collections.abc import Callable, Hashable

import numpy as np

from symshape.engine.ir.types import MAX_ELEMENTS
from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.editor import Editor
from symshape.rewriting.folding.evaluators import EVALUATORS, INEXACT, evaluate_node
from symshape.rewriting.ir.constants import MAX_SMALL_BYTES, Array, Constant
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel, OnnxNode

MAX_GROWTH_BYTES = 1 << 21  # The total size that folded constants may add. Small ones do not count.


class GrowthBudget:
    """How many bytes folding may still add to a model. All its graphs draw on one budget."""

    def __init__(self, model: OnnxModel) -> None:
        constants = (constant for graph in model.graphs() for constant in graph.constants.values())
        self.room = MAX_GROWTH_BYTES - sum(c.nbytes for c in constants if c.adds_bytes)


class ConstantFolder:
    """Folds the nodes of one graph as a sweep visits them.

    A large folded constant is freed as soon as all its readers have been folded too.
    `rounding_matters(name)` tells whether the last bits of a value may change an output by much.
    """

    def __init__(
        self,
        graph: OnnxGraph,
        editor: Editor,
        budget: GrowthBudget,
        rounding_matters: Callable[[str], bool],
    ) -> None:
        self._graph, self._budget, self._rounding_matters = graph, budget, rounding_matters
        self._editor, self._facts = editor, editor.facts
        self._by_contents: dict[Hashable, str] = {}  # The folded constants that are not small.
        self._readers_left: dict[str, int] = {}  # For the large ones, the readers not yet folded.
        self._counted: set[str] = set()  # The old values whose readers those counts include.

    def fold_inferred(self, node: OnnxNode) -> bool:
        """Fold a node whose inferred elements are the same numbers at every legal size."""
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
        return bool(arrays) and self._store(node, arrays)

    def evaluate(self, node: OnnxNode) -> bool:
        """Fold a deterministic node whose inputs are all constants. Returns whether it did."""
        constants = self._editor.namespace.constants
        if node.kind == "Identity" and node.input(0) in self._readers_left:
            self._alias(node.outputs[0], node.inputs[0], in_place=True)
            self._free_inputs(node)
            return True
        if node.kind not in EVALUATORS or node.kind not in self._editor.namespace.pure:
            return False
        if not all(name in constants for name in node.inputs if name):
            return False
        inputs = [constants[name].array if name else None for name in node.inputs]
        if any(name and array is None for name, array in zip(node.inputs, inputs, strict=True)):
            return False
        arrays = evaluate_node(node, inputs)
        if arrays is None:
            return False
        is_inexact = node.kind in INEXACT and arrays[0].dtype.kind == "f"
        if is_inexact and self._rounding_matters(node.outputs[0]):
            return False
        return self._store(node, arrays)

    def _store(self, node: OnnxNode, arrays: list[Array]) -> bool:
        """Replace a node's outputs by constants, unless the file would grow past the budget."""
        editor = self._editor
        keys = [_digest(array) if array.nbytes > MAX_SMALL_BYTES else None for array in arrays]
        new = {k: a for k, a in zip(keys, arrays, strict=True) if k and not self._existing(k)}
        size = sum(array.nbytes for array in new.values())
        own = (name for name in {*node.inputs} if name in editor.constants)
        dying = [editor.constants[name] for name in own if editor.is_last_use(name)]
        grows = size > sum(constant.nbytes for constant in dying if not constant.adds_bytes)
        room = self._budget.room + sum(c.nbytes for c in dying if c.adds_bytes) - size * grows
        if room < 0 and grows:
            return False
        self._budget.room = room
        for name, array, key in zip(node.outputs, arrays, keys, strict=True):
            if name and (existing := self._existing(key)):
                self._alias(name, existing)
            elif name:  # A view would keep the whole of its source in memory.
                constant = Constant.of(array.copy(), grows and key is not None)
                editor.replace(name, editor.add_constant(name, constant))
                if key is not None:
                    self._by_contents[key] = name
                if key is not None and array.size > MAX_ELEMENTS:
                    self._readers_left[name] = self._readers[name]
                    self._counted.add(name)
        self._free_inputs(node)
        return True

    def _existing(self, key: Hashable) -> str | None:
        name = self._by_contents.get(key)
        return name if name in self._editor.constants else None

    def _alias(self, name: str, constant: str, in_place: bool = False) -> None:
        self._editor.replace(name, constant, in_place)
        if constant in self._readers_left:
            self._readers_left[constant] += self._readers[name]
            self._counted.add(name)

    def _free_inputs(self, node: OnnxNode) -> None:
        """Free the large inputs of a folded node that have no reader left.

        Only the reads in the old graph are counted down, since a rewrite may have added others.
        """
        editor, left = self._editor, self._readers_left
        for old in self._inputs.get(node.outputs[0], ()) if left else ():
            name = editor.current(old)
            if name in left and old in self._counted:
                left[name] -= 1
                if not left[name]:
                    del left[name], editor.constants[name], editor.namespace.constants[name]

    @functools.cached_property
    def _readers(self) -> Counter[str]:
        graph = self._graph
        return Counter([*(name for node in graph.nodes for name in node.reads), *graph.results])

    @functools.cached_property
    def _inputs(self) -> dict[str, list[str]]:
        """The inputs of each node of the old graph, by the node's first output."""
        return {x.outputs[0]: x.inputs for x in self._graph.nodes if x.outputs and x.outputs[0]}


def _digest(array: Array) -> Hashable:
    return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
