"""Which values of a graph are one tensor object, so that an in-place view changes them all."""

from __future__ import annotations

from collections import defaultdict

from torch.fx import Node

_DROPOUTS = {"dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout"}
# These hand back their input when there is nothing to do, which strides or sizes may decide.
MAY_RETURN_INPUT = _DROPOUTS | {
    "atleast_1d", "atleast_2d", "atleast_3d", "conj", "conj_physical", "contiguous", "flatten",
    "lift_fresh", "pin_memory", "positive", "real", "resolve_conj", "resolve_neg", "sum_to_size",
    "to", "type_as", "cartesian_prod", "to_dense", "ravel", "broadcast_tensors",
}  # fmt: skip


def surely_returns_input(node: Node) -> bool:
    """For a node that may: an in-place operator does, and so does a dropout that is off."""
    schema = node.target._schema
    if schema.name.removeprefix("aten::") not in _DROPOUTS:
        return bool(schema.arguments[0].is_write)
    given = dict(zip(("input", "p", "train"), node.args, strict=False)) | node.kwargs
    return given["train"] is False or given["p"] == 0


class Identities:
    """Links between the names of values that are, or may be, the same object."""

    def __init__(self) -> None:
        self._links: dict[str, list[tuple[str, bool]]] = defaultdict(list)

    def link(self, a: str, b: str, sure: bool) -> None:
        self._links[a].append((b, sure))
        self._links[b].append((a, sure))

    def reached(self, name: str, surely: bool) -> set[str]:
        """The names that are this object if `surely`, and else those that may be."""
        found, pending = {name}, [name]
        while pending:
            for other, sure in self._links.get(pending.pop(), ()):
                if other not in found and (sure or not surely):
                    found.add(other)
                    pending.append(other)
        return found
