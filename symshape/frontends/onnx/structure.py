"""The structure of an ONNX model: its nested graphs, and the order of their nodes."""

from __future__ import annotations

import graphlib
import heapq
import re
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from typing import Protocol, TypeAlias, TypeVar

from symshape.algebra import LimitError, ShapeError
from symshape.ops.onnx import protos

MAX_NESTING = 32  # The depth of subgraphs and function calls. Each level takes stack frames.
FIRST_IR_WITH_FUNCTION_TYPES = 10  # From this IR version on, a function has `value_info`.
_MAX_LISTED = 6  # The number of nodes that the error for a cycle names.
_GRAPH_TYPES = protos.AttributeProto.GRAPH, protos.AttributeProto.GRAPHS

GraphOrFunction: TypeAlias = protos.GraphProto | protos.FunctionProto
_Root = TypeVar("_Root", bound=GraphOrFunction)


def opsets_of(owner: protos.ModelProto | protos.FunctionProto) -> dict[str, int]:
    """The imported version of each domain. The standard domain is called "ai.onnx"."""
    return {entry.domain or "ai.onnx": entry.version for entry in owner.opset_import}


def subgraphs_of(node: protos.NodeProto) -> Iterator[protos.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def attributes_in(graph: GraphOrFunction) -> Iterator[protos.AttributeProto]:
    # Slicing a repeated field is several times faster than iterating over it.
    return (attribute for node in graph.node if (some := node.attribute) for attribute in some[:])


def graphs_of(model: protos.ModelProto) -> list[GraphOrFunction]:
    """The main graph, then the functions, then all their subgraphs at any depth."""
    roots: list[GraphOrFunction] = [model.graph, *model.functions]
    return with_subgraphs(roots)


def with_subgraphs(roots: Iterable[_Root]) -> list[_Root | protos.GraphProto]:
    """These graphs or functions, then all their subgraphs at any depth."""
    graphs: list[_Root | protos.GraphProto] = [*roots]
    for graph in graphs:
        for attribute in (a for a in attributes_in(graph) if a.type in _GRAPH_TYPES):
            graphs += [attribute.g] if attribute.HasField("g") else attribute.graphs
    return graphs


def bodies_in(
    graph: GraphOrFunction, functions: Mapping[tuple[str, str, str], protos.FunctionProto]
) -> Iterator[tuple[str, GraphOrFunction]]:
    """What the nodes of a graph run, each with the prefix of its tensors' paths.

    That is "node/attribute/" for a subgraph, and "node/" for a function.
    """
    for node in graph.node:
        path = f"{node.name or next(iter(node.output), '')}/"
        if (function := functions.get((node.domain, node.op_type, node.overload))) is not None:
            yield path, function
        else:
            yield from ((f"{path}{a.name}/", a.g) for a in node.attribute if a.HasField("g"))


def folders_of(paths: Iterable[str]) -> set[str]:
    """Each prefix of these paths that ends in a slash."""
    return {path[: slash.end()] for path in paths for slash in re.finditer("/", path)}


def declarations_in(graph: GraphOrFunction) -> list[protos.ValueInfoProto]:
    """The types that a graph declares for its inputs, outputs and intermediate values."""
    if isinstance(graph, protos.FunctionProto):
        return [*graph.value_info]
    return [*graph.input, *graph.output, *graph.value_info]


def clear_inner_sizes(model: protos.ModelProto) -> None:
    """Remove the sizes that subgraphs and functions declare, which other inputs would falsify."""
    for graph in graphs_of(model)[1:]:
        for value in declarations_in(graph):
            for dim in value.type.tensor_type.shape.dim:
                dim.ClearField("value")


def check_depth(depth: int) -> int:
    if depth > MAX_NESTING:
        raise LimitError(f"functions and subgraphs are nested over {MAX_NESTING} deep")
    return depth


class _HasOutputs(Protocol):
    @property
    def outputs(self) -> Sequence[str]: ...


# Either the engine's node or the simplifier's.
_Node = TypeVar("_Node", bound=_HasOutputs)


def producers(
    nodes: Sequence[_Node], given: Container[str], describe: Callable[[_Node], str]
) -> dict[str, int]:
    """The index of the node that defines each value.

    Raises ShapeError if two nodes define the same name, or if a node defines a name in `given`.
    """
    found: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in found or name in given:
                first = describe(nodes[found[name]]) if name in found else "an input or a weight"
                raise ShapeError(f"{name!r} is defined twice: by {first}, and by {describe(node)}")
            found[name] = index
    return found


def topologically_sorted(
    nodes: list[_Node],
    given: Container[str],
    reads: Callable[[_Node], Iterable[str]],
    describe: Callable[[_Node], str],
) -> list[_Node]:
    """Sort nodes so that each follows the producers of what it reads. Ties keep the given order.

    Raises ShapeError for a cycle, and in the same cases as `producers`.
    """
    producer = producers(nodes, given, describe)
    if all(producer.get(name, -1) < i for i, node in enumerate(nodes) for name in reads(node)):
        return nodes
    sorter = graphlib.TopologicalSorter[int]()
    for index, node in enumerate(nodes):
        sorter.add(index, *(producer[name] for name in reads(node) if name in producer))
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        *cycle, first = (describe(nodes[index]) for index in reversed(error.args[1]))
        listed = cycle if len(cycle) <= _MAX_LISTED else [*cycle[:_MAX_LISTED], "..."]
        raise ShapeError(f"the nodes form a cycle: {' needs '.join([*listed, first])}") from None
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for index in sorter.get_ready():
            heapq.heappush(ready, index)
        sorter.done(index := heapq.heappop(ready))
        ordered.append(nodes[index])
    return ordered
