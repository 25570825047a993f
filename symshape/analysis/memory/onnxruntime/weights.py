"""The memory that a session's weights take, while it loads and afterwards.

Loading copies a weight several times: from the parsed file to a tensor, at each rewrite, and into
the layout of a kernel. The C library gives large freed blocks back to the system. The others stay
in the process as holes in its heap, until a smaller block fills them.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest
from typing import NamedTuple

from symshape.analysis.memory.lifetimes import bits_of
from symshape.analysis.memory.onnxruntime.graph import Kernel, KernelGraph, RuntimeTensor
from symshape.engine.ir import Node, Subgraph, TensorType, Value, subgraphs_of

# glibc maps a block apart from its heap, and so can return it, if it is larger than a threshold.
# That rises as blocks are freed, from about the first of these to the second.
_MAPPED_WHILE_PARSING = 1 << 20
_ALWAYS_MAPPED = 32 << 20
_MAX_MESSAGE = 2 << 30  # A larger model must keep its weights in separate files.
_REWRITE_COPIES = 3  # A rewrite holds its operand, its result, and the result as a message.
_PINNED_HOLES = 8  # glibc caches seven small blocks of a size, and holes between them cannot merge.
_HOLE_SLACK = 64 << 10  # what alignment and small blocks may take from a hole before it is filled
_PANEL = 16  # A packed matrix has a multiple of this many columns.

# The inputs that each kernel copies into its own layout, if they are constant.
_PACKED_INPUTS = {
    **dict.fromkeys(("MatMul", "FusedMatMul", "Gemm", "FusedGemm", "ConvTranspose"), (1,)),
    **dict.fromkeys(("MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul"), (1,)),
    **dict.fromkeys(("Attention", "QAttention", "MatMulNBits"), (1,)),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), (1, 3)),
    **dict.fromkeys(("LSTM", "GRU", "DynamicQuantizeLSTM"), (1, 2)),
}


class ModelFile:
    """The number of a file's nodes and the sizes of its weights, with those of all subgraphs."""

    def __init__(self, nodes: Sequence[Node], constants: Iterable[Value]) -> None:
        self.node_count = 0
        self.initializers: list[int] = []
        self.attributes: list[int] = []  # the tensors inside nodes, such as Constant
        self._add(nodes, constants)

    def _add(self, nodes: Sequence[Node], constants: Iterable[Value]) -> None:
        self.node_count += len(nodes)
        self.initializers += _sizes(constants)
        for node in nodes:
            self.attributes += _sizes(node.op.attrs.values())
            for body in (*subgraphs_of(node.op).values(), getattr(node.op, "body", None)):
                if isinstance(body, Subgraph):
                    self._add(body.nodes, body.constants.values())


def _sizes(values: Iterable[object]) -> Iterator[int]:
    for value in values:
        if isinstance(value, TensorType) and isinstance(size := value.size, int):
            yield size * (bits_of(value.dtype) or 0) // 8


class WeightMemory(NamedTuple):
    stored: int
    copies: int  # what else stays resident: new constants, and blocks that were freed
    loading_peak: int  # the most that the weights take at any time while the model loads


def weight_memory(
    file: ModelFile,
    graph: KernelGraph,
    made: Sequence[RuntimeTensor],
    read: set[RuntimeTensor],
    mapped: set[RuntimeTensor],
) -> WeightMemory:
    """What the weights take in a session whose optimised graph is `graph`.

    `read` are the constants that kernels read before optimising, and `made` those that it computed.
    The `mapped` ones lie in files of their own. Unless they are rewritten, they leave no holes.
    """
    weights = [*file.initializers, *file.attributes]
    stored = sum(weights)
    is_external = stored > _MAX_MESSAGE

    # For each constant, its packed bytes by operator, or 0. Kernels of one operator share a copy.
    readers: dict[RuntimeTensor, dict[str, int]] = defaultdict(dict)
    duplicates = []  # the copies that are packed, found to exist already, and freed
    for kernel in graph.distinct_kernels():
        for index, tensor in enumerate(kernel.inputs):
            if tensor.is_constant and not kernel.bodies:
                nbytes = _packed_bytes(kernel, index)
                duplicates += [nbytes] if kernel.name in readers[tensor] else []
                readers[tensor][kernel.name if nbytes else ""] = nbytes

    holes = _parsing_holes(weights) - _parsing_holes(x.nbytes for x in mapped & readers.keys())
    parsed = stored + holes + sum(file.attributes)
    temporaries = min(sum(_left_behind(tensor.nbytes) for tensor in made), stored)
    rewritten = parsed + sum(tensor.nbytes for tensor in made) + temporaries
    unused = {*read, *made}.difference(readers, graph.outputs)
    resident = rewritten - sum(_returned(tensor.nbytes) for tensor in unused)
    resident -= sum(map(_returned, file.attributes))
    resident += sum(nlargest(_PINNED_HOLES, (n - _returned(n) for n in duplicates)))
    freed = {  # the hole that each original leaves, once all its readers have packed it
        tensor: 0 if is_external or tensor in mapped else _left_behind(tensor.nbytes)
        for tensor, packed in readers.items()
        if all(packed.values())
    }
    resident += sum(sum(packed.values()) for packed in readers.values())
    resident -= sum(tensor.nbytes - hole for tensor, hole in freed.items())
    resident -= _refilled_bytes(graph, freed)

    loading_peak = max(
        parsed + max(weights, default=0),
        rewritten + _REWRITE_COPIES * max((tensor.nbytes for tensor in made), default=0),
        resident + max((max(packed.values()) for packed in readers.values()), default=0),
    )
    return WeightMemory(stored, max(resident - stored, 0), loading_peak)


def _parsing_holes(sizes: Iterable[int]) -> int:
    """What stays resident of the parsed file, once weights of these sizes are copied out of it."""
    return sum(nbytes for nbytes in sizes if nbytes < _MAPPED_WHILE_PARSING)


def _returned(nbytes: int) -> int:
    """How much of a freed block goes back to the system."""
    return nbytes if nbytes >= _ALWAYS_MAPPED else 0


def _left_behind(nbytes: int) -> int:
    """How much of a freed block stays resident."""
    is_counted = nbytes < _MAPPED_WHILE_PARSING  # Parsing has left a hole for each of these.
    return 0 if is_counted else nbytes - _returned(nbytes)


def _refilled_bytes(graph: KernelGraph, freed: Mapping[RuntimeTensor, int]) -> int:
    """The packed weights that are sure to fit into the holes that earlier originals have left.

    An aligned block needs a hole that is larger than itself. Two holes rarely merge, since small
    blocks move into the gap that alignment leaves between them. Kernels pack their weights in the
    order of their creation, but a fusion creates its kernel anew. So only the order among kernels
    that would be fused alike is known, and each such group counts only its own holes.
    """
    readers, refilled = graph.readers(), 0
    groups: dict[tuple[str, ...], list[int]] = defaultdict(list)  # the sorted holes of each
    for kernel in graph.kernels:
        following = (reader.name for y in kernel.outputs for reader in readers[y] if reader)
        holes = groups[kernel.name, *following]
        for index, tensor in enumerate(kernel.inputs):
            if tensor in freed and len(readers[tensor]) == 1:
                nbytes = _packed_bytes(kernel, index)
                if (best := bisect_left(holes, nbytes + _HOLE_SLACK)) < len(holes):
                    insort(holes, holes.pop(best) - nbytes)
                    refilled += nbytes
                insort(holes, freed[tensor])
    return refilled


def _packed_bytes(kernel: Kernel, index: int) -> int:
    weight = kernel.inputs[index]
    if index not in _PACKED_INPUTS.get(kernel.name, ()) or len(weight.shape) < 2:
        return 0
    if len(weight.shape) > 2:
        return 0 if kernel.name == "MatMul" else weight.nbytes
    columns = max(weight.shape[0 if kernel.integer("transB", 0) else 1], 1)
    return weight.nbytes // columns * -(-columns // _PANEL) * _PANEL
