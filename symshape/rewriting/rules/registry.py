"""How a rewrite is registered, and in which order rewrites are tried."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from symshape.rewriting.ir.graph import OnnxNode
from symshape.rewriting.rewrite_editor import RewriteEditor

Rewrite: TypeAlias = Callable[[RewriteEditor, OnnxNode], str | OnnxNode | None]
_Rewrite = TypeVar("_Rewrite", bound=Rewrite)


class Registered(NamedTuple):
    apply: Rewrite
    builds_sizes: bool
    priority: int
    fuses: bool
    keeps_groups: bool


REWRITES: dict[str, list[Registered]] = defaultdict(list)  # By operator, in the order to try them.


def rewrite(
    *kinds: str,
    builds_sizes: bool = False,
    priority: int = 0,
    fuses: bool = False,
    keeps_groups: bool = False,
) -> Callable[[_Rewrite], _Rewrite]:
    """Register a function as a rewrite for the nodes of these operators.

    The function returns the name of a value that equals the node's output, or a node to replace it,
    or None if it does not apply. The first rewrite that applies is used, and the node that it
    returns is offered to the rewrites again. Those with a higher `priority` are tried first, and
    ties go in the order of definition.

    A rewrite that `builds_sizes` may add nodes through `editor.sizes`. It is tried after all
    others, and only if the node's output is needed as data. Its result is final for this round.

    One that `fuses` may change rounding, so it is tried only if the user asks for that. One that
    `keeps_groups` is also tried inside a group that runtimes fuse, since they fuse its result too.
    """

    def register(function: _Rewrite) -> _Rewrite:
        for kind in kinds:
            REWRITES[kind].append(Registered(function, builds_sizes, priority, fuses, keeps_groups))
            REWRITES[kind].sort(key=lambda entry: (entry.builds_sizes, -entry.priority))
        return function

    return register


def rewrites_for(may_fuse: bool, kind: str, is_grouped: bool) -> Sequence[tuple[Rewrite, bool]]:
    """The rewrites to try on a node, in order, each with whether it builds sizes."""
    return [
        (entry.apply, entry.builds_sizes)
        for entry in REWRITES.get(kind, ())
        if (may_fuse or not entry.fuses) and (entry.keeps_groups or not is_grouped)
    ]
