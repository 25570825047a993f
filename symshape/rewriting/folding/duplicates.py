"""Stores equal constants once."""

from __future__ import annotations

from collections import ChainMap, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

from attrs import evolve

from symshape.rewriting.ir.constants import FIRST_INTEGER_CONSTANT, MAX_SMALL_BYTES, Constant
from symshape.rewriting.ir.graph import OnnxGraph, OnnxModel

# Each key costs more than the one before it, and is computed only where that one is shared.
_KEYS: tuple[Callable[[Constant], Hashable], ...] = (
    lambda weight: (weight.code, weight.dims),
    lambda weight: weight.first_bytes,
    lambda weight: weight.digest,
)


def with_small_constants_merged(root: OnnxGraph) -> OnnxGraph:
    """Replace each small constant that equals one in scope, as reading the written model would.

    A sweep does that as it adds them. It misses those of an inlined subgraph, and those that the
    graph around a subgraph gains later.
    """
    first = dict(_copies(root, ChainMap()))
    return _without(root, first) if first else root


def _copies(graph: OnnxGraph, visible: ChainMap[Hashable, str]) -> Iterator[tuple[str, str]]:
    for name, constant in graph.constants.items():
        if (key := constant.key) is not None and visible.setdefault(key, name) != name:
            yield name, visible[key]
    for node in graph.nodes:
        for body in node.bodies.values():
            yield from _copies(body, visible.new_child())


def _without(root: OnnxGraph, replacements: dict[str, str]) -> OnnxGraph:
    """Remove some constants, and make their readers read other values."""

    def without_them(graph: OnnxGraph) -> OnnxGraph:
        constants = {name: c for name, c in graph.constants.items() if name not in replacements}
        return evolve(graph, constants=constants)

    return root.map_graphs(without_them).with_uses_replaced(replacements)


def with_equal_weights_merged(model: OnnxModel) -> OnnxModel:
    functions = {
        key: _merged(body) if model.opset(body) >= FIRST_INTEGER_CONSTANT else body
        for key, body in model.functions.items()
    }
    return evolve(model, graph=_merged(model.graph), functions=functions)


def _merged(root: OnnxGraph) -> OnnxGraph:
    """The weight that stays moves to the outermost graph, where all subgraphs can read it."""
    graphs = [*root.walk()]
    weights = {n: c for g in graphs for n, c in g.constants.items() if c.nbytes > MAX_SMALL_BYTES}
    for graph in graphs:
        # An output would need an Identity, and onnxruntime packs no shared quantised weight.
        nodes = (node for node in graph.nodes if node.kind.endswith("DequantizeLinear"))
        for name in (*graph.results, *(name for node in nodes for name in node.inputs)):
            weights.pop(name, None)
    groups = [[*weights]]
    for key in _KEYS:
        groups = [alike for group in groups for alike in _sharing(key, group, weights)]
    if not groups:
        return root
    root = _without(root, {name: group[0] for group in groups for name in group})
    return evolve(root, constants=root.constants | {name: weights[name] for name, *_ in groups})


def _sharing(
    key: Callable[[Constant], Hashable], names: Iterable[str], weights: dict[str, Constant]
) -> Iterator[list[str]]:
    """The groups of weights that have the same key, other than None."""
    groups = defaultdict(list)
    for name in names:
        groups[key(weights[name])].append(name)
    return (group for found, group in groups.items() if found is not None and len(group) > 1)
