"""The report on a simplified model: why nodes remain, and which facts would remove more."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

import onnx
from attrs import evolve, frozen

import symshape as ss
from symshape.algebra import Var, text, variables_of
from symshape.frontends.onnx.metadata import condition_in
from symshape.frontends.onnx.structure import graphs_of
from symshape.rewriting.analysis.effects import RANDOM, is_known_operator
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.analysis.inference import ROUNDED, WRAPPED
from symshape.rewriting.assertions import is_assertion
from symshape.rewriting.folding.evaluators import EVALUATORS
from symshape.rewriting.folding.folder import MAX_GROWTH_BYTES
from symshape.rewriting.interface import inputs_as_declared
from symshape.rewriting.ir.constants import MAX_CONSTANT_BYTES
from symshape.rewriting.ir.graph import OnnxGraph, OnnxNode
from symshape.rewriting.ir.value_info import declared_dims
from symshape.rewriting.preserving import Options
from symshape.rewriting.simplifying import Simplified, run_rounds

_MAX_TRIALS = 12  # How many facts are tested for being needed. Each test costs a round or two.


@frozen
class Remainder:
    """A number of nodes that remain for the same reason. `first` names the first of them."""

    reason: str
    nodes: int
    first: str


@frozen
class Hint:
    """Facts that would remove more nodes, and the number of those nodes."""

    facts: list[str]
    nodes: int


def operators(model: onnx.ModelProto) -> Counter[str]:
    """The nodes by operator, in subgraphs and functions too. Constants do not count."""
    nodes = (node for graph in graphs_of(model) for node in graph.node)
    return Counter(node.op_type for node in nodes if node.op_type != "Constant")


def assertions(model: onnx.ModelProto) -> int:
    """How many nodes check facts."""
    return sum(is_assertion(node.name) for node in model.graph.node)


def unbatched_inputs(result: Simplified) -> list[str]:
    """The inputs of rank 1 or more that did not get the freed batch."""
    graph, batch = result.model.graph, result.stated.freed
    shapes = {v.name: declared_dims(v) for v in graph.inputs if v.name not in graph.defaults}
    return [name for name, dims in shapes.items() if batch and dims and batch not in dims]


def remainders(result: Simplified) -> list[Remainder]:
    """The remaining nodes grouped by reason, with the largest group first."""
    groups: dict[str, list[OnnxNode]] = {}
    for root in result.model.roots:
        for reason, node in _Reasons(result).of(root):
            groups.setdefault(reason, []).append(node)
    found = (Remainder(reason, len(nodes), str(nodes[0])) for reason, nodes in groups.items())
    return sorted(found, key=lambda remainder: -remainder.nodes)


_DYNAMIC = "compute sizes from dims that are not set"
_DATA = "compute sizes that the data decide, or that are not known"
_DISPUTED = "compute sizes that are known, but on which a runtime may differ in an edge case"
_GROUPED = "compute sizes that are known, but belong to a group of nodes that is kept whole"
_FLOATS = "compute sizes in floats or narrow integers, which are exact only up to a limit"
_INSIDE = "compute with sizes inside a subgraph or a function"
_TENSORS = "build masks, positions or other tensors from sizes"


class _Reasons:
    """Explains each node that reads only sizes and constants, or that blocks a rewrite."""

    def __init__(self, result: Simplified) -> None:
        self._functions, self._facts = result.model.functions, result.facts
        self._result, self._main = result, result.model.graph
        self._constant: set[str] = {""}
        self._sizes: dict[str, str] = {}  # The computed sizes, each with the reason why it remains.

    def of(self, graph: OnnxGraph) -> Iterator[tuple[str, OnnxNode]]:
        self._constant.update(graph.constants)
        for node in graph.nodes:
            if reason := self._reason(node, graph):
                yield reason, node
            for body in node.bodies.values():
                yield from self.of(body)

    def _reason(self, node: OnnxNode, graph: OnnxGraph) -> str | None:
        if node.function_key in self._functions or node.kind in RANDOM:
            return None
        if node.is_barrier:
            return "change no value, but keep onnxruntime from failing or changing a result"
        if not is_known_operator(node.kind):
            return "have no rule, so nothing is known of their outputs"
        if node.bodies:
            return "choose a branch at run time" if node.kind == "If" else None
        if node.kind not in ("Shape", "Size") and self._constant.issuperset(node.inputs):
            self._constant.update(node.outputs)
            if node.kind not in EVALUATORS:
                return "read only constants, but their operator is left to the runtime"
            return (
                f"read only constants, but those are absent or over {MAX_CONSTANT_BYTES >> 10} "
                f"KiB, folding would add over {MAX_GROWTH_BYTES >> 20} MiB, or runtimes fuse "
                "these nodes or differ on their result"
            )
        if reason := self._size_reason(node):
            reason = reason if graph is self._main else _INSIDE
            self._sizes.update(dict.fromkeys(node.outputs, reason))
            return reason
        defaults = (name for name in node.inputs if name in graph.defaults)
        if any(self._facts.elements(name) for name in defaults):
            return "read integers from an initializer that is also an input, and so may change"
        return None

    def _size_reason(self, node: OnnxNode) -> str | None:
        facts = self._facts
        earlier = {self._sizes.get(name) for name in node.inputs if name not in self._constant}
        if node.kind not in ("Shape", "Size") and None in earlier:
            return None
        elements, shape = facts.elements(node.outputs[0]), facts.shape(node.outputs[0])
        if _TENSORS in earlier or any(not isinstance(size, int) for size in shape or ()):
            return _TENSORS
        if node.kind == "Cast" and shape is not None and facts.dtype(node.outputs[0]) != "int64":
            return _FLOATS
        variables = [variable for size in elements or () for variable in variables_of(size)]
        if _FLOATS in earlier or any(v.name.startswith((ROUNDED, WRAPPED)) for v in variables):
            return _FLOATS
        if variables and all(variable.role == "dim" for variable in variables):
            return _DYNAMIC
        if not variables and node.kind not in ("Shape", "Size"):
            return min(filter(None, earlier))
        if elements is not None and not variables:
            return _GROUPED
        exact = self._by_specification.elements(node.outputs[0])
        roles = {variable.role for size in exact or () for variable in variables_of(size)}
        return _DISPUTED if exact is not None and roles <= {"dim"} else _DATA

    @functools.cached_property
    def _by_specification(self) -> GraphFacts:
        """The facts that `symshape infer` finds, with less cautious rules than the simplifier."""
        with suppress(ss.ShapeError):
            return self._result.premises.infer_by_specification(
                self._result.model, ss.GraphBuilder()
            )
        return GraphFacts()


def hint(result: Simplified) -> Hint | None:
    """Find facts that exclude only rare sizes and that save nodes, by simplifying with them."""
    facts = _extremes(result)
    saved = _saved(result, facts, result.options) if facts else 0
    if not saved:
        return None
    for fact in reversed(facts[:_MAX_TRIALS]):
        fewer = [other for other in facts if other != fact]
        if fewer and (still := _saved(result, fewer, result.options)) >= saved:
            facts, saved = fewer, still
    return Hint(facts, saved)


def saved_by_fusing(result: Simplified) -> int:
    """How many more nodes `fuse` would remove."""
    return 0 if result.options.fuses else _saved(result, (), evolve(result.options, fuses=True))


def _extremes(result: Simplified) -> list[str]:
    """The candidate facts: that no dim is 0, and the assumptions that `from_onnx` would make."""
    known = result.facts
    shapes = (known.shape(value.name) or () for value in result.model.graph.inputs)
    dims = {
        v: None for shape in shapes for size in shape for v in sorted(variables_of(size), key=str)
    }
    facts = [text(v >= 1) for v in dims if isinstance(v, Var) and not known.holds(v >= 1)]
    with suppress(ss.ShapeError):
        result.premises.infer_by_specification(result.model, builder := ss.GraphBuilder())
        facts += [str(assumption) for assumption in builder.engine.assumptions]
    inputs = inputs_as_declared(result.model)  # The user can name no other dims than these.
    return [fact for fact in dict.fromkeys(facts) if condition_in(inputs, fact) is not None]


def _saved(result: Simplified, facts: Sequence[str], options: Options) -> int:
    premises = evolve(result.premises, facts=[*result.premises.facts, *facts])
    try:
        model, _ = run_rounds(result.model, premises, options)
    except ss.ShapeError:  # The model runs only at a size that these facts exclude.
        return 0
    before, after = (sum(len(graph.nodes) for graph in m.graphs()) for m in (result.model, model))
    return before - after
