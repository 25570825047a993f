"""Putting steps in an order in which each finds its inputs."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from symshape.algebra import ShapeError
from symshape.engine.ir.steps import Step


def title(step: Step) -> str:
    return f"{step.kernel.name} {step.title!r}"


def producers(steps: Iterable[Step], given: Container[str]) -> dict[str, Step]:
    """The step that makes each value. No name is given twice."""
    found: dict[str, Step] = {}
    for step in steps:
        for name in filter(None, step.outputs):
            if name in found or name in given:
                first = title(found[name]) if name in found else "an input or a weight"
                raise ShapeError(f"{name!r} is defined twice: by {first}, and by {title(step)}")
            found[name] = step
    return found


def in_order(steps: Sequence[Step], given: Container[str]) -> list[Step]:
    """The steps, moved as little as will do. `given` holds the values that exist before them."""
    made = producers(steps, ())
    readers: dict[str, list[int]] = defaultdict(list)
    waiting = [0] * len(steps)
    for index, step in enumerate(steps):
        for name in filter(None, step.inputs):
            if name in made:
                readers[name].append(index)
                waiting[index] += 1
            elif name not in given:
                raise ShapeError(f"{title(step)} reads {name!r}, which nothing defines")
    ready = [index for index, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        ordered.append(step := steps[heapq.heappop(ready)])
        for reader in (index for name in step.outputs for index in readers.pop(name, ())):
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if readers:
        raise ShapeError(f"the nodes form a cycle: {_cycle({n: made[n] for n in readers})}")
    return ordered


def _cycle(stuck: dict[str, Step]) -> str:
    """Every step that is stuck reads another, so walking back from any of them meets a cycle."""
    name, path = next(iter(stuck)), dict[str, None]()
    while name not in path:
        path[name] = None
        name = next(read for read in stuck[name].inputs if read in stuck)
    names = list(path)
    titles = [title(stuck[member]) for member in names[names.index(name) :]]
    return " needs ".join([*titles[:6], *["..."] * (len(titles) > 6), titles[0]])
