"""`RewriteEditor`: how a rewrite or a fold looks at the graph, and adds to it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from symshape.rewriting.analysis.facts import GraphFacts, Sizes
from symshape.rewriting.analysis.layouts import between_layout_changes
from symshape.rewriting.analysis.sensitivity import Sensitivities
from symshape.rewriting.editor import Editor, Namespace
from symshape.rewriting.ir.constants import Array, Constant
from symshape.rewriting.ir.graph import OnnxGraph, OnnxNode
from symshape.rewriting.preserving import Options, PreservedNodes
from symshape.rewriting.sizes import SizePlanner

FIRST_SPLIT_INPUT = 13  # Before this opset, Split takes its lengths as an attribute.


class RewriteEditor(Editor):
    """What a rewrite receives: the new graph so far, the old one, and ways to add nodes.

    `grouped` holds the producers that are kept because a runtime fuses them. They are not among
    `producers`, so that only a rewrite which looks for them can match them.
    """

    preserved: PreservedNodes  # The sweep sets this once it has added the graph's constants.

    def __init__(
        self,
        namespace: Namespace,
        facts: GraphFacts,
        outer: Editor | None,
        old: OnnxGraph,
        options: Options,
        sensitive: Sensitivities,
    ) -> None:
        super().__init__(namespace, facts, outer)
        measured = {node.input(0) for node in old.nodes if node.kind in ("Shape", "Size")}
        self.sizes = SizePlanner(self, measured, options.rebuilds_sizes)
        self.old, self.options, self.sensitive = old, options, sensitive
        self.grouped: dict[str, OnnxNode] = {}

    def close(self) -> None:
        """Break the cycles of references with the planner, so that both are freed at once."""
        self.sizes.forget_plans()
        del self.sizes

    # Looking at the graph

    def argument(self, node: OnnxNode, index: int, attribute: str) -> Sizes | None:
        """A list of integers that newer opsets take as an input, and older ones as an attribute.

        It is empty if the node has neither, and None if the input's elements are unknown.
        """
        if name := node.input(index):
            return self.facts.elements(self.current(name))
        return tuple(node.get_ints(attribute) or ())

    def constant(self, name: str) -> Constant | None:
        return self.namespace.constants.get(self.current(name))

    def producer(self, name: str, *kinds: str) -> OnnxNode | None:
        """The node that computes a value, if it is of one of these kinds and may be rewritten."""
        node = self.producers.get(name)
        return None if node is None or node.kind not in kinds else self.updated(node)

    def sole_producer(self, name: str, *kinds: str) -> OnnxNode | None:
        """The same, but only if the node is dead once the value's one reader is rewritten."""
        node = self.producer(name, *kinds)
        return node if node and len(node.outputs) == 1 and self.is_last_use(name) else None

    def consumers(self, name: str) -> Sequence[OnnxNode]:
        """The nodes of the old graph that read a value, in order."""
        return self.old.consumers.get(name, ())

    def is_read_only_by(self, name: str, *kinds: str) -> bool:
        """Whether all readers of a value are of these kinds, and may be rewritten."""
        readers = self.consumers(name)
        is_read = 0 < len(readers) == self.readers[name]
        return is_read and all(x.kind in kinds and self.may_rewrite(x) for x in readers)

    def may_rewrite(self, old: OnnxNode) -> bool:
        return old not in self.preserved and self.can_read_attributes(old)

    def owns(self, name: str) -> bool:
        """Whether a constant leaves the file once its one reader is rewritten."""
        return name in self.constants and self.is_last_use(name)

    @functools.cached_property
    def between_layout_changes(self) -> set[str]:
        return between_layout_changes(self.old, self.facts, self.preserved, self.preserved.grouped)

    # Adding to the graph

    def emit(self, node: OnnxNode) -> list[str]:
        """Add a node that a rewrite needs beside the one that it returns. Returns its outputs."""
        self.add(self.sizes.require_inputs(node))
        return [*map(self.current, node.outputs)]

    def derive(self, function: Callable[..., Array | None], *names: str) -> str | None:
        """Add the constant that is `function` of others. None if that gives None, or lacks data."""
        sources = [constant for name in names if (constant := self.constant(name))]
        if len(sources) < len(names) or not all(map(self.options.may_read, sources)):
            return None
        derived = Constant.derived(self.namespace.weights, function, sources)
        return self.add_constant(self.fresh_name(names[0]), derived) if derived else None

    def split(self, data: str, axis: int, lengths: Sequence[int]) -> list[str]:
        """Add a Split in the form that this opset requires, and return its outputs."""
        parts = [self.fresh_name("part") for _ in lengths]
        if self.opset < FIRST_SPLIT_INPUT:
            return self.emit(OnnxNode.make("Split", [data], parts, axis=axis, split=lengths))
        return self.emit(OnnxNode.make("Split", [data, self.integers(lengths)], parts, axis=axis))

    def replace_siblings(
        self, node: OnnxNode, siblings: Sequence[OnnxNode], values: Sequence[str]
    ) -> str:
        """Replace nodes that the sweep has not reached yet, and will then skip.

        One of them is `node`, which is being rewritten. Its value is returned.
        """
        new = {each.outputs[0]: value for each, value in zip(siblings, values, strict=True)}
        own = new.pop(node.outputs[0])
        for old, value in new.items():
            self.replace(old, value)
        return own
