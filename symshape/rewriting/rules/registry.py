"""How a rewrite is registered, what it receives, and in which order rewrites are tried."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple, TypeAlias, TypeVar

from symshape.rewriting.analysis.facts import GraphFacts, Sizes
from symshape.rewriting.editor import Editor, Namespace
from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.sizes import SizePlanner


class RewriteEditor(Editor):
    """What a rewrite receives: the new graph so far, its facts, and a way to compute sizes.

    `zero_sign_matters(name)` tells whether -0.0 in place of 0.0 in a value may change an output.
    """

    def __init__(
        self,
        namespace: Namespace,
        facts: GraphFacts,
        outer: Editor | None,
        measured: Collection[str],
        rebuilds_sizes: bool,
        zero_sign_matters: Callable[[str], bool],
    ) -> None:
        super().__init__(namespace, facts, outer)
        self.sizes = SizePlanner(self, measured, rebuilds_sizes)
        self.zero_sign_matters = zero_sign_matters

    def argument(self, node: OnnxNode, index: int, attribute: str) -> Sizes | None:
        """A list of integers that newer opsets take as an input, and older ones as an attribute.

        It is empty if the node has neither, and None if the input's elements are unknown.
        """
        if name := node.input(index):
            return self.facts.elements(name)
        return tuple(node.get_ints(attribute) or ())


Rewrite: TypeAlias = Callable[[RewriteEditor, OnnxNode], str | OnnxNode | None]
_Rewrite = TypeVar("_Rewrite", bound=Rewrite)


class Registered(NamedTuple):
    apply: Rewrite
    builds_sizes: bool
    priority: int


REWRITES: dict[str, list[Registered]] = defaultdict(list)  # By operator, in the order to try them.


def rewrite(
    *kinds: str, builds_sizes: bool = False, priority: int = 0
) -> Callable[[_Rewrite], _Rewrite]:
    """Register a function as a rewrite for the nodes of these operators.

    The function returns the name of a value that equals the node's output, or a node to replace it,
    or None if it does not apply. The first rewrite that applies is used, and the node that it
    returns is offered to the rewrites again. Those with a higher `priority` are tried first, and
    ties go in the order of definition.

    A rewrite that `builds_sizes` may add nodes through `editor.sizes`. It is tried after all
    others, and only if the node's output is needed as data. Its result is final for this round.
    """

    def register(function: _Rewrite) -> _Rewrite:
        for kind in kinds:
            REWRITES[kind].append(Registered(function, builds_sizes, priority))
            REWRITES[kind].sort(key=lambda entry: (entry.builds_sizes, -entry.priority))
        return function

    return register
