"""Putting nodes in an order in which each finds its inputs."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from symshape.algebra import ShapeError
from symshape.engine.ir import Node


def title(node: Node) -> str:
    return f"{node.op.name} {node.title!r}"


def producers(nodes: Iterable[Node], given: Container[str]) -> dict[str, Node]:
    """The node that makes each value. No name is given twice."""
    found: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in found or name in given:
                first = title(found[name]) if name in found else "an input or a weight"
                raise ShapeError(f"{name!r} is defined twice: by {first}, and by {title(node)}")
            found[name] = node
    return found


def in_order(nodes: Sequence[Node], given: Container[str]) -> list[Node]:
    """The nodes, moved as little as will do. `given` holds the values that exist before them."""
    made = producers(nodes, ())
    readers: dict[str, list[int]] = defaultdict(list)
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for name in filter(None, node.inputs):
            if name in made:
                readers[name].append(index)
                waiting[index] += 1
            elif name not in given:
                raise ShapeError(f"{title(node)} reads {name!r}, which nothing defines")
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        ordered.append(node := nodes[heapq.heappop(ready)])
        for reader in (index for name in node.outputs for index in readers.pop(name, ())):
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if readers:
        raise ShapeError(f"the nodes form a cycle: {_cycle({n: made[n] for n in readers})}")
    return ordered


def _cycle(stuck: dict[str, Node]) -> str:
    """Every node that is stuck reads another, so walking back from any of them meets a cycle."""
    name, path = next(iter(stuck)), dict[str, None]()
    while name not in path:
        path[name] = None
        name = next(read for read in stuck[name].inputs if read in stuck)
    names = list(path)
    titles = [title(stuck[member]) for member in names[names.index(name) :]]
    return " needs ".join([*titles[:6], *["..."] * (len(titles) > 6), titles[0]])
