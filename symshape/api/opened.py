"""`OpenedGraph`: a graph with the subgraphs of one node laid out before it, for tracing back."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from symshape.engine.ir import InferenceResult, Node
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.nesting import Frame, frames_of, subgraphs_of


class OpenedGraph:
    """Steps in an order in which each follows what it reads. Inner values go by their paths.

    The nodes from `outer_count` on lie inside the graph's node at the index `opened`.
    """

    def __init__(self, graph: Graph, opened: int | None = None) -> None:
        self.values, self.constants = dict(graph.values), set(graph.constants)
        self.nodes: list[tuple[Node, InferenceResult]] = [
            *zip(graph.nodes, graph.calls, strict=True)
        ][:opened]
        self.outer_count, self.opened = len(self.nodes), opened
        if opened is not None:
            node = graph.nodes[opened]
            self.nodes += self._inside(node, frames_of(node, graph.calls[opened]), {})
        self.producers = {
            name: index for index, (node, _) in enumerate(self.nodes) for name in node.outputs
        }

    def _inside(
        self, node: Node, frames: list[Frame], outer: Mapping[str, str]
    ) -> Iterator[tuple[Node, InferenceResult]]:
        # Of a loop that was followed trip by trip, the first trip stands for all.
        for frame in reversed({frame.prefix: frame for frame in reversed(frames)}.values()):
            own = {name: frame.prefix + name for name in frame.values}
            self.values.update((own[name], value) for name, value in frame.values.items())
            self.constants.update(own[name] for name in frame.body.constants)
            names = {**outer, **own}
            if not subgraphs_of(node.op):  # A function's inputs are its arguments.
                names |= dict(zip(frame.body.inputs, node.inputs, strict=False))
            for index, ir_node in enumerate(frame.body.nodes):
                inputs, outputs = ([names.get(n, n) for n in part] for part in ir_node[1:3])
                renamed = Node(ir_node.op, inputs, outputs, ir_node.title)
                yield from self._inside(renamed, frame.inner(index), names)
                yield renamed, frame.run.calls[index]
