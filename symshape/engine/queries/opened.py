"""`OpenedGraph`: a graph with the subgraphs of one step laid out before it, for tracing back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from symshape.engine.ir.graph import Graph
from symshape.engine.ir.nesting import Frame, frames_of, subgraphs_of
from symshape.engine.ir.steps import Call, Step


class OpenedGraph:
    """Steps in an order in which each follows what it reads. Inner values go by their paths.

    The steps from `outer_count` on lie inside the graph's step at the index `opened`.
    """

    def __init__(self, graph: Graph, opened: int | None = None) -> None:
        self.values, self.constants = dict(graph.values), set(graph.constants)
        self.steps: list[tuple[Step, Call]] = [*zip(graph.steps, graph.calls, strict=True)][:opened]
        self.outer_count, self.opened = len(self.steps), opened
        if opened is not None:
            step = graph.steps[opened]
            self.steps += self._inside(step, frames_of(step, graph.calls[opened]), {})
        self.producers = {
            name: index for index, (step, _) in enumerate(self.steps) for name in step.outputs
        }

    def _inside(
        self, node: Step, frames: list[Frame], outer: Mapping[str, str]
    ) -> Iterator[tuple[Step, Call]]:
        # Of a loop that was followed trip by trip, the first trip stands for all.
        for frame in reversed({frame.prefix: frame for frame in reversed(frames)}.values()):
            own = {name: frame.prefix + name for name in frame.values}
            self.values.update((own[name], value) for name, value in frame.values.items())
            self.constants.update(own[name] for name in frame.body.constants)
            names = {**outer, **own}
            if not subgraphs_of(node.kernel):  # A function's inputs are its arguments.
                names |= dict(zip(frame.body.inputs, node.inputs, strict=False))
            for index, step in enumerate(frame.body.steps):
                inputs, outputs = ([names.get(n, n) for n in part] for part in step[1:3])
                renamed = Step(step.kernel, inputs, outputs, step.title)
                yield from self._inside(renamed, frame.inner(index), names)
                yield renamed, frame.run.calls[index]
