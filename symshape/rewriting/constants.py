"""Putting constants in the place of the nodes that compute them."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
from onnx import TensorProto

from symshape.rewriting.editor import Editor
from symshape.rewriting.graph import MAX_SMALL_BYTES, Array, Constant, Graph, Model, Node
from symshape.rewriting.knowledge import is_static
from symshape.rewriting.rules.folding import EVALUATORS, INEXACT, evaluate

MAX_GROWTH_BYTES = 1 << 21  # by all folded constants that are not small

# A difference in the last bit of their input can change their output by much.
_ABRUPT = frozenset(
    {"Floor", "Ceil", "Round", "Sign", "Mod", "Equal", "Less", "LessOrEqual", "Greater", "Range"}
    | {"GreaterOrEqual", "NonZero", "ArgMax", "ArgMin", "TopK", "Resize", "Upsample"}
    | {"Cast", "CastLike"}
)
_KEEPING_ERRORS = {*EVALUATORS, "Identity"} - {"MatMul"}  # A product has larger ones of its own.


class Folding:
    """What the folds in all graphs of a model share. `stays` tells the nodes that must not go."""

    def __init__(self, model: Model, stays: Callable[[Node], bool]) -> None:
        self.model, self.stays = model, stays
        grown = (c.nbytes for graph in model.graphs() for c in graph.constants.values() if c.grown)
        self.room = MAX_GROWTH_BYTES - sum(grown)


class Folder:
    """Folds the nodes of one graph, as a sweep visits them."""

    def __init__(self, folding: Folding, graph: Graph, editor: Editor) -> None:
        self._folding, self._graph = folding, graph
        self._editor, self._facts = editor, editor.facts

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
        return not (is_inexact and node.outputs[0] in self._rounded_later) and self._store(
            node, arrays
        )

    def _store(self, node: Node, arrays: list[Array]) -> bool:
        """Put constants in the place of a node, if the file does not grow too much by it."""
        editor, constants = self._editor, self._editor.values.constants
        size = sum(array.nbytes for array in arrays if array.nbytes > MAX_SMALL_BYTES)
        grows = False
        if size:
            dying = [
                constants[n]
                for n in {*node.inputs}
                if n in editor.constants and editor.is_last_use(n)
            ]
            grows = size > sum(constant.nbytes for constant in dying if not constant.grown)
            room = self._folding.room + sum(c.nbytes for c in dying if c.grown) - size * grows
            if room < 0 and grows:
                return False
            self._folding.room = room
        if (twin := editor.twin_of(node) if size else None) is not None:
            self._folding.room += size * grows
            for old, new in zip(node.outputs, twin, strict=True):
                editor.replace(old, editor.current(new))
            return True
        for name, array in zip(node.outputs, arrays, strict=True):
            if name:
                constant = Constant(None, array, grows and array.nbytes > MAX_SMALL_BYTES)
                editor.replace(name, editor.adopt(name, constant))
        return True

    @functools.cached_property
    def _rounded_later(self) -> set[str]:
        """The floats whose last bit may decide an integer or a comparison."""
        found = set(self._graph.results if self._graph is not self._folding.model.graph else ())
        for node in reversed(self._graph.nodes):
            passes_on = node.kind in _KEEPING_ERRORS
            if _is_abrupt(node) or (passes_on and not found.isdisjoint(node.outputs)):
                found.update(node.reads)
        return found


def _is_abrupt(node: Node) -> bool:
    if node.kind == "Cast" and not node.is_generic:
        return node.attribute("to") not in (TensorProto.FLOAT, TensorProto.DOUBLE)
    return node.kind in _ABRUPT or bool(node.bodies)
