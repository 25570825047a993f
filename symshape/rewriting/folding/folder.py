"""Replaces nodes by the constants that they compute."""

from __future__ import annotations

import functools
import hashlib
import math
from collections import Counter
from collections.abc import Hashable

import numpy as np

from symshape.engine.ir.types import MAX_ELEMENTS
from symshape.frontends.onnx.weights import MAX_HELD_BYTES
from symshape.rewriting.analysis.facts import is_static
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.folding.evaluators import EVALUATORS, evaluate_node, is_exact
from symshape.rewriting.ir.constants import MAX_CONSTANT_BYTES, MAX_SMALL_BYTES, Array, Constant
from symshape.rewriting.ir.graph import OnnxModel, OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor

MAX_GROWTH_BYTES = 1 << 21  # The total size that folded constants may add. Small ones do not count.
_REARRANGING = VIEWS | {"Transpose", "Cast", "Slice", "Split", "Gather"}  # These fold on weights.


class GrowthBudget:
    """How many bytes folding may still add to a model. All its graphs draw on one budget."""

    def __init__(self, model: OnnxModel) -> None:
        constants = (constant for graph in model.graphs() for constant in graph.constants.values())
        self.room = MAX_GROWTH_BYTES - sum(c.nbytes for c in constants if c.adds_bytes)


class ConstantFolder:
    """Folds the nodes of one graph as a sweep visits them.

    A large folded constant is freed as soon as all its readers have been folded too.
    """

    def __init__(self, editor: RewriteEditor, budget: GrowthBudget) -> None:
        self._graph, self._budget = editor.old, budget
        self._editor, self._facts = editor, editor.facts
        self._by_contents: dict[Hashable, str] = {}  # The folded constants that are not small.
        self._inferred: dict[Hashable, list[str]] = {}  # What `fold_inferred` made, by contents.
        self._readers_left: dict[str, int] = {}  # For the large ones, the readers not yet folded.
        self._counted: set[str] = set()  # The old values whose readers those counts include.

    def fold_inferred(self, node: OnnxNode) -> bool:
        """Fold a node whose inferred elements are the same numbers at every legal size."""
        facts, contents = self._facts, []
        for name in node.outputs:
            elements = facts.elements(name)
            if elements is None or not is_static(elements):
                return False
            shape = tuple([size for size in facts.shape(name) or () if isinstance(size, int)])
            contents.append((elements, facts.dtype(name), shape))
        if (earlier := self._inferred.get(key := tuple(contents))) is not None:
            for name, equal in zip(node.outputs, earlier, strict=True):
                self._editor.replace(name, self._editor.current(equal))
            self._free_inputs(node)
            return True
        try:
            arrays = [np.array(flat, dtype).reshape(shape) for flat, dtype, shape in contents]
        except OverflowError:
            return False
        if is_folded := bool(arrays) and self._store(node, arrays):
            self._inferred[key] = node.outputs
        return is_folded

    def evaluate(self, node: OnnxNode) -> bool:
        """Fold a deterministic node whose inputs are all constants. Returns whether it did."""
        constants = self._editor.namespace.constants
        if node.kind == "Identity" and node.input(0) in self._readers_left:
            self._alias(node.outputs[0], node.inputs[0], in_place=True)
            self._free_inputs(node)
            return True
        if node.kind not in EVALUATORS or node.kind not in self._editor.namespace.pure:
            return False
        if not all(map(constants.__contains__, filter(None, node.inputs))):
            return False
        if node.kind in _REARRANGING and self._rearranged_weight(node):
            return True
        inputs = [constants[name].array if name else None for name in node.inputs]
        if any(name and array is None for name, array in zip(node.inputs, inputs, strict=True)):
            return False
        arrays = evaluate_node(node, inputs)
        if arrays is None or not (is_exact(node, inputs, arrays) or self._may_round(node)):
            return False
        return self._store(node, arrays)

    def _may_round(self, node: OnnxNode) -> bool:
        """Whether a node may be folded although its last bits may then differ."""
        editor = self._editor
        return editor.options.fuses and not editor.sensitive.to_rounding(node.outputs[0])

    def _rearranged_weight(self, node: OnnxNode) -> bool:
        """Fold a node on a weight of any size, if the file does not grow by that."""
        editor, name = self._editor, node.inputs[0]
        weight = editor.constants.get(name)
        if weight is None or weight.nbytes <= MAX_HELD_BYTES or not self._is_replaced_whole(name):
            return False
        if weight.nbytes <= MAX_CONSTANT_BYTES and not weight.is_external:
            return False  # It is folded like any other constant.
        arguments = [editor.array(other) if other else None for other in node.inputs[1:]]
        if any(other and x is None for other, x in zip(node.inputs[1:], arguments, strict=True)):
            return False

        def output(index: int, data: Array) -> Array | None:
            arrays = evaluate_node(node, [data, *arguments], weight.nbytes)
            return None if arrays is None else arrays[index]

        indices = range(len(node.outputs))
        new = [*filter(None, (editor.derive(functools.partial(output, i), name) for i in indices))]
        if len(new) < len(node.outputs):
            return False
        for old, folded in zip(node.outputs, new, strict=True):
            if old:  # Under the old name, its readers can be found and folded too.
                editor.replace(old, editor.add_constant(old, editor.namespace.constants[folded]))
        return True

    def _is_replaced_whole(self, name: str) -> bool:
        """Whether all readers of a weight can be folded, into no more bytes than it has."""
        editor, facts, total = self._editor, self._facts, 0
        readers = editor.consumers(name)
        if len(readers) != editor.readers[name]:
            return False
        for reader in readers:
            is_constant = all(editor.constant(other) for other in reader.inputs if other)
            if reader.kind not in _REARRANGING or not editor.may_rewrite(reader) or not is_constant:
                return False
            for output in reader.outputs:
                shape, dtype = facts.shape(output), facts.dtype(output)
                if shape is None or not is_static(shape) or dtype is None:
                    return False
                total += math.prod(shape) * dtype.itemsize
        return total <= editor.constants[name].nbytes

    def _store(self, node: OnnxNode, arrays: list[Array]) -> bool:
        """Replace a node's outputs by constants, unless the file would grow past the budget."""
        editor = self._editor
        keys = [_digest(array) if array.nbytes > MAX_SMALL_BYTES else None for array in arrays]
        new = {k: a for k, a in zip(keys, arrays, strict=True) if k and not self._existing(k)}
        size = sum(array.nbytes for array in new.values())
        own = (name for name in {*node.inputs} if name in editor.constants)
        dying = [editor.constants[name] for name in own if editor.is_last_use(name)]
        dying = [constant for constant in dying if not constant.is_external]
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
