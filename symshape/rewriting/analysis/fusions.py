"""Finds the groups of nodes that onnxruntime fuses into one operator. Rewrites must keep them.

Its fusions match fixed paths of operators backward from a node, so they miss a shorter form of the
same computation. They also give up if a value inside the group has another reader.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple, TypeAlias

from attrs import frozen

from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.ir.graph import OnnxGraph, OnnxNode

# A pattern is a set of paths that start at one node and must all match. A path lists operators from
# that node backward, through the producers of its inputs. `A|B` matches either operator, and `A?`
# is optional. Identity and Cast may appear anywhere.
_NORM = "LayerNormalization|ReduceMean"  # The first node of a normalisation.
_HEADS = "Transpose Reshape Add MatMul"
_SCORES = f"MatMul Softmax Add? Where? Div|Mul? MatMul Div|Mul? {_HEADS}"
_VALUES = f"MatMul {_HEADS}"
_SCALED = "Softmax Add? MatMul Mul"
_SIZE = "Unsqueeze Gather Shape"
_CAUSAL = "Softmax Add? Where|Sub Mul? Sub? Slice Slice Unsqueeze"
_PACKED = "Transpose Reshape Split Reshape? Gemm|Add Reshape|MatMul"
_PACKED_SCORES = f"Softmax Add? Where|Sub Mul? Div? MatMul Div? Transpose? Concat? {_PACKED}"
_MERGED = "Reshape Transpose Reshape"  # The heads are moved into the batch.
_Pattern: TypeAlias = tuple[str, ...]
# The heads and the projections of an attention in BERT and similar models
_PROJECTIONS: tuple[_Pattern, ...] = (
    (_SCORES, _VALUES),
    (f"Reshape Transpose {_VALUES}", "Reshape Transpose MatMul Softmax"),
    (f"Add MatMul Reshape Transpose {_VALUES}", "Add MatMul Reshape Transpose MatMul Softmax"),
)
# Such an attention with each form of its mask
_MASKED: tuple[_Pattern, ...] = tuple(
    (_SCORES, _VALUES, f"MatMul Softmax {mask}")
    for mask in (
        "Add Where Sub Expand Unsqueeze Unsqueeze",
        "Add Where Expand And Reshape Reshape Gather Flatten",
        "Add Where Expand GreaterOrEqual Unsqueeze Unsqueeze Unsqueeze Range Gather Shape",
        "Add? Where Equal Unsqueeze Unsqueeze",
        "Where Expand Reshape Equal",
        "Where Expand Shape",
        f"Where Expand Reshape Concat {_SIZE}",
    )
)
# The positions of EmbedLayerNormalization as a Slice. Only the offline optimiser matches this form,
# and it lets other nodes read the sizes in it.
_SLICED_POSITIONS: _Pattern = (f"{_NORM} Add Add? Gather Slice Unsqueeze Add? Gather Shape",)
# The targets to which other positions are expanded
_EXPANDED_POSITIONS = (
    "Gather Expand Where? Reshape? Shape",
    f"Gather Expand Concat {_SIZE}",
    f"Gather Expand Where Equal Reshape Concat {_SIZE}",
)
_PATTERNS: tuple[_Pattern, ...] = (
    # LayerNormalization, its form without a mean, and SkipLayerNormalization
    ("Add Mul Div Sqrt Add ReduceMean Pow|Mul Sub ReduceMean",),
    ("Mul Mul? Div|Reciprocal Sqrt Add ReduceMean Pow",),
    ("LayerNormalization Add",),
    ("Sub ReduceMean Add",),
    # If this Reshape became a Squeeze, onnxruntime would move the Transpose into the group.
    ("Sub ReduceMean Transpose Reshape",),
    # GroupNorm
    ("Add Mul Reshape InstanceNormalization Reshape", "Add Mul Reshape Shape"),
    # Gelu and FastGelu
    ("Mul Mul? Add Erf Div|Mul",),
    ("Mul Mul? Add Tanh Mul Add Mul Pow|Mul",),
    # The other positions of EmbedLayerNormalization
    *(
        (f"{_NORM} Add Add? Gather Expand Unsqueeze {count} Gather Shape", f"{_NORM} Add Add? {to}")
        for count in ("Range", "Squeeze Transpose NonZero ConstantOfShape Unsqueeze")
        for to in _EXPANDED_POSITIONS
    ),
    # A computed scale of such an attention, and a mask that needs no heads
    (_SCORES, "MatMul Softmax Add MatMul Mul Sqrt", f"MatMul {_SCALED} {_HEADS}"),
    ("Softmax Add Add? Slice? Mul Sub Unsqueeze Unsqueeze Reshape?",),
    # Attention in GPT-2, whose causal mask is cut out of a constant
    *(
        (
            f"{end} {_PACKED_SCORES}",
            f"{end} Concat? {_PACKED}",
            f"{end} {_CAUSAL} {size} Slice Shape",
        )
        for end in ("Gemm Reshape Reshape Transpose MatMul", "MatMul Reshape Transpose MatMul")
        for size in ("Sub Squeeze", "Squeeze")
    ),
    # Attention in T5, and RotaryEmbedding with stored sines and cosines
    (
        "Softmax Add Add Slice? Mul Sub Unsqueeze Unsqueeze",
        f"Softmax Add MatMul Transpose Reshape Concat {_SIZE}",
    ),
    (
        "Add Mul Unsqueeze Gather Squeeze? Squeeze? Slice Unsqueeze Add? Gather Shape",
        "Add Mul Concat Neg? Slice Unsqueeze Div Gather Shape",
    ),
    # Attention in CLIP, BART and diffusion models
    (f"Reshape Transpose Reshape MatMul {_MERGED} Add? MatMul",),
    (f"Softmax Reshape? Add? Reshape? Add? Reshape? Mul? MatMul Transpose? {_MERGED}",),
    (f"{_SCALED} Transpose Reshape Reshape Transpose",),
    (f"{_SCALED} {_MERGED} {_HEADS}",),
    ("Softmax Reshape? Add Concat? Expand Unsqueeze Unsqueeze Where Less",),
    (f"{_SCALED} Sqrt Div Sqrt Slice Shape Transpose Reshape MatMul",),
)


@frozen(eq=False)
class _OperatorChain:
    """The first step of a path, and the `rest`. A match `may_end` here if all that is optional.

    `starts` holds the operators that a match can start with.
    """

    kinds: frozenset[str]
    is_optional: bool
    rest: _OperatorChain | None
    may_end: bool
    starts: frozenset[str]


@functools.cache
def _parsed(path: str) -> _OperatorChain:
    """Paths with the same end share it."""
    first, _, others = path.partition(" ")
    rest = _parsed(others) if others else None
    may_end = rest is None or (rest.is_optional and rest.may_end)
    kinds, is_optional = frozenset(first.rstrip("?").split("|")), first.endswith("?")
    starts = kinds.union(rest.starts if rest and is_optional else ("Identity", "Cast"))
    return _OperatorChain(kinds, is_optional, rest, may_end, starts)


@functools.cache
def _required(pattern: _Pattern) -> set[frozenset[str]]:
    """The operators of each step that is not optional."""
    return {step.kinds for step in map(_parsed, " ".join(pattern).split()) if not step.is_optional}


class Fused(NamedTuple):
    """The `nodes` of all groups. A size that a `shareable` one computes may gain readers."""

    nodes: set[OnnxNode]
    shareable: set[OnnxNode]


class _Matcher:
    def __init__(self, graph: OnnxGraph, facts: GraphFacts) -> None:
        self._producers, self._facts = graph.producers, facts

    def matches(self, node: OnnxNode, path: _OperatorChain, casts: int = 3) -> list[OnnxNode]:
        """The nodes of all matches of a path that starts at this node."""
        producers, rest = self._producers, path.rest
        before: list[OnnxNode] = []
        skipped = self.matches(node, rest) if path.is_optional and rest else []
        if node.kind in path.kinds:
            for name in node.inputs:
                if rest and name in producers and producers[name].kind in rest.starts:
                    before += self.matches(producers[name], rest)
            return [*skipped, node, *before] if before or path.may_end else skipped
        if node.kind in ("Identity", "Cast") and casts and node.input(0) in producers:
            before = self.matches(producers[node.inputs[0]], path, casts - 1)
            dtype = self._facts.dtype
            if before and dtype(node.inputs[0]) is not dtype(node.outputs[0]):
                return [*skipped, node, *before]
        return skipped + before


def fused_nodes(graph: OnnxGraph, facts: GraphFacts, strictly: bool = False) -> Fused:
    """The nodes of all patterns that match, except for Identity and Cast nodes that do nothing.

    `strictly` leaves out each attention that onnxruntime is known not to fuse.
    """
    matches, by_kind = _Matcher(graph, facts).matches, defaultdict(list)
    for node in graph.nodes:
        by_kind[node.kind].append(node)

    @functools.cache  # Several patterns have the same first path.
    def first_matches(path: _OperatorChain) -> list[tuple[OnnxNode, list[OnnxNode]]]:
        nodes = (node for kind in path.kinds for node in by_kind.get(kind, ()))
        return [(node, matched) for node in nodes if (matched := matches(node, path))]

    def groups(patterns: Sequence[_Pattern]) -> Iterator[set[OnnxNode]]:
        for pattern in patterns:
            if any(map(by_kind.keys().isdisjoint, _required(pattern))):
                continue
            first, *others = map(_parsed, pattern)
            for node, matched in first_matches(first):
                more = [*takewhile(bool, (matches(node, path) for path in others))]
                if len(more) == len(others):
                    yield set(matched).union(*more)

    fused: set[OnnxNode] = set().union(*groups(_PATTERNS))
    for group in groups(_MASKED):
        if not strictly or _masks(group, graph) is None or _is_self_attention(group, graph):
            fused |= group
    attentions = [*groups(_PROJECTIONS)]
    if strictly:
        attentions = [x for x in attentions if _softmax(x) in fused or _may_fuse(x, graph)]
    fused.update(*attentions)
    positions: set[OnnxNode] = set().union(*groups([_SLICED_POSITIONS]))
    return Fused(fused | positions, positions - fused)


def position_lookups(graph: OnnxGraph, facts: GraphFacts) -> Iterator[OnnxNode]:
    """The Gather of positions in each embedding that adds those directly to the words.

    EmbedLayerNormalization needs that node, even if the positions are constants.
    """

    def producers(names: Iterable[str], kind: str) -> list[OnnxNode]:
        return [x for name in names if (x := graph.producers.get(name)) and x.kind == kind]

    norms = _NORM.split("|")
    for total in producers({node.input(0) for node in graph.nodes if node.kind in norms}, "Add"):
        for add in (total, *producers(total.inputs, "Add")):
            lookups = producers(add.inputs, "Gather")
            if len(lookups) == 2 and len(facts.shape(lookups[1].input(1)) or ()) == 2:
                yield lookups[1]


# onnxruntime fuses an attention of the form Softmax(MatMul(q, k) * scale + mask) only in the cases
# that these functions accept.


def _softmax(attention: set[OnnxNode]) -> OnnxNode:
    return next(node for node in attention if node.kind == "Softmax")


def _masks(attention: set[OnnxNode], graph: OnnxGraph) -> list[str] | None:
    """The values that are added to the scaled scores. None if the attention has another form."""
    producers = graph.producers
    masks, node = [], producers.get(_softmax(attention).input(0))
    while node is not None and node.kind == "Add":
        masks.append(node.input(1))
        node = producers.get(node.input(0))
    return masks if node is not None and node.kind == "Mul" else None


def _is_self_attention(attention: set[OnnxNode], graph: OnnxGraph) -> bool:
    """Whether the queries, keys and values are all projections of one tensor."""
    products = (x for x in attention if x.kind == "MatMul" and x.input(1) in graph.constants)
    return len({product.input(0) for product in products}) <= 1


def _may_fuse(attention: set[OnnxNode], graph: OnnxGraph) -> bool:
    """A mask that matches no pattern must be an input. Without a mask, some bias must not be 0."""
    if (masks := _masks(attention, graph)) is None:
        return True
    if masks:
        return any(mask not in graph.producers and mask not in graph.constants for mask in masks)
    names = (name for node in attention if node.kind == "Add" for name in node.inputs)
    biases = [graph.constants[name].array for name in names if name in graph.constants]
    return not biases or any(bias is None or bias.any() for bias in biases)
