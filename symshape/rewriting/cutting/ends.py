"""Gives a model other outputs and other inputs, and declares their types."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import onnx
from attrs import evolve
from onnx import helper

from symshape.algebra import (
    Cond,
    Dim,
    ShapeError,
    Var,
    Variable,
    eq,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.constraints.minimize import minimize
from symshape.algebra.projection import projections_of
from symshape.api.builder import GraphBuilder
from symshape.engine.ir.types import dims_in
from symshape.frontends.onnx.metadata import condition_in
from symshape.rewriting.analysis.facts import GraphFacts, is_static
from symshape.rewriting.cutting.selections import Cut, Selection
from symshape.rewriting.editor import Editor, Namespace
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import NameSupply, OnnxGraph, OnnxModel, OnnxNode
from symshape.rewriting.ir.value_info import declared_dims, with_name
from symshape.rewriting.sizes import SizePlanner

# Outputs


def with_outputs(model: OnnxModel, kept: Sequence[Selection]) -> OnnxModel:
    """Make the whole of each kept tensor a result. `with_output_types` declares them later."""
    graph = model.graph
    values = {
        value.name: result for value, result in zip(graph.outputs, graph.results, strict=True)
    }
    old = graph.value_info | {value.name: value for value in (*graph.inputs, *graph.outputs)}
    outputs = []
    for selection in kept:
        is_own = selection.tensor in values and not selection.index
        code = old[selection.tensor].type.tensor_type.elem_type if selection.tensor in old else 0
        typed = helper.make_tensor_value_info(selection.output, code, None)
        outputs.append(old[selection.tensor] if is_own else typed)
    model.names.taken.update(selection.output for selection in kept)
    results = [values.get(selection.tensor, selection.tensor) for selection in kept]
    graph = evolve(graph, outputs=outputs, results=results).without_dead(lambda _: False)
    # A slice takes over the name of its tensor.
    taken = [s.tensor for s in kept if s.index and s.output == s.tensor]
    graph = _renamed(graph, {name: model.names.fresh(f"{name}_whole") for name in taken})
    return evolve(model, graph=_without_annotations(graph, [value.name for value in outputs]))


def _renamed(graph: OnnxGraph, names: dict[str, str]) -> OnnxGraph:
    """Give other names to some results of nodes."""
    graph = graph.with_uses_replaced(names)
    return evolve(graph, nodes=[_with_outputs_renamed(node, names) for node in graph.nodes])


def _with_outputs_renamed(node: OnnxNode, names: dict[str, str]) -> OnnxNode:
    return node.with_outputs([names.get(name, name) for name in node.outputs])


def _without_annotations(graph: OnnxGraph, names: Iterable[str]) -> OnnxGraph:
    dropped = set(names)
    return evolve(graph, value_info={k: v for k, v in graph.value_info.items() if k not in dropped})


def with_output_types(
    model: OnnxModel, facts: GraphFacts, kept: Sequence[Selection], original: OnnxGraph
) -> OnnxModel:
    """Declare each output that the `original` graph does not, with formulas as its dims' names."""

    own, names = {value.name for value in original.outputs}, _DimNames(model, facts)

    def as_declared(size: Dim) -> int | str:
        is_formula = not isinstance(size, int) and all(v.role == "dim" for v in size.variables)
        return text(size) if is_formula else names.of(size)

    def declared(
        value: onnx.ValueInfoProto, result: str, selection: Selection
    ) -> onnx.ValueInfoProto:
        if selection.tensor in own and not selection.index:
            return value
        shape, code = facts.shape(result), _element_type(facts, result, value)
        if not code:  # It may be a sequence, or come from an unknown operator.
            return onnx.ValueInfoProto(name=value.name)
        dims = None if shape is None else [*map(as_declared, shape)]
        return helper.make_tensor_value_info(value.name, code, dims)

    graph = model.graph
    return evolve(
        model, graph=evolve(graph, outputs=[*map(declared, graph.outputs, graph.results, kept)])
    )


def _element_type(facts: GraphFacts, name: str, annotation: onnx.ValueInfoProto) -> int:
    """The code of a tensor's dtype, or 0 if it is not known."""
    dtype = facts.dtype(name)
    own: int = annotation.type.tensor_type.elem_type
    return own if dtype is None else helper.np_dtype_to_tensor_dtype(dtype)


# Inputs


def with_inputs(model: OnnxModel, facts: GraphFacts, cut: Cut) -> OnnxModel:
    """Start the model at other tensors. Raises ShapeError if its outputs need more than those."""
    graph = model.graph
    own = {value.name: value for value in graph.inputs}
    inner = cut.inner_starts
    for name in inner:
        if name in graph.constants or name in graph.defaults:
            raise ShapeError(f"the model cannot start at {name!r}, which is a constant")
    editor = Editor(
        Namespace(model.names, model.opset(graph), set(), constants=dict(graph.constants)), facts
    )
    nodes, needed = _nodes_after(graph, editor, cut.starts)
    for name in inner:
        if name not in needed:
            raise ShapeError(
                f"the model cannot start at {name!r}: no output depends on it from there"
            )
    # A node with several outputs may still compute a tensor that is now an input.
    unused = {name: model.names.fresh(name) for name in inner}
    nodes = [*editor.nodes, *(_with_outputs_renamed(node, unused) for node in nodes)]
    sizes = _DimNames(model, facts)
    inputs = [own.get(name) or _input(graph, facts, name, sizes) for name in cut.starts]
    inputs += [
        v for name, v in own.items() if name in graph.defaults and name in needed - {*cut.starts}
    ]
    defaults = {k: v for k, v in graph.defaults.items() if k in needed or k in cut.starts}
    constants = graph.constants | editor.constants
    graph = evolve(graph, inputs=inputs, nodes=nodes, constants=constants, defaults=defaults)
    return evolve(model, graph=_without_annotations(graph, inner).without_dead(lambda _: False))


def facts_on_starts(
    facts: Sequence[str], old: GraphBuilder, known: GraphFacts, new: GraphBuilder
) -> list[str]:
    """Restate facts about the `old` inputs for the `new` ones, whose old shapes are `known`.

    A fact about a dim that is gone becomes the condition that this dim has a value which meets it
    and gives the new inputs their sizes. So `n <= 4` becomes `inner_n <= 8` for a tensor of `2*n`.
    """
    kept = [fact for fact in facts if condition_in(new, fact) is not None]
    lost = {condition_in(old, fact): fact for fact in facts if fact not in kept}
    meanings: dict[Variable, Dim] = {
        variable: same
        for name, variable in new.variables.items()
        if isinstance(same := old.variables.get(name), Var)
    }
    for name, value in new.inputs.items():
        pairs = zip(dims_in(value) or (), known.shape(name) or (), strict=False)
        meanings |= {size: formula for size, formula in pairs if isinstance(size, Var)}
    ties = (eq(size, formula) for size, formula in meanings.items() if isinstance(size, Var))
    conditions = [condition for condition in (*lost, *ties) if isinstance(condition, Cond)]
    for group in projections_of(conditions, meanings, known.prover.range_of):
        if restated := [lost[condition] for condition in group.conditions if condition in lost]:
            parts = [part for part, _ in minimize(new.facts, [group.test])]
            if not group.is_exact and not all(known.holds(substitute(x, meanings)) for x in parts):
                raise ShapeError(
                    f"{', '.join(restated)} cannot be checked on the tensors to start at; "
                    "cut a model without that fact, and state facts about the new inputs' dims"
                )
            kept += map(text, parts)
    return kept


def _nodes_after(
    graph: OnnxGraph, editor: Editor, starts: Sequence[str]
) -> tuple[list[OnnxNode], set[str]]:
    """The nodes between the starts and the results, and the values that are read from there on.

    The editor gets the nodes that compute sizes anew, from the shapes of the starts.
    """
    available = {"", *starts, *graph.constants, *graph.defaults}
    for node in graph.nodes:
        if available.issuperset(node.reads):
            available.update(node.outputs)
    planner = SizePlanner(editor, (), rebuilds=True)
    for name in starts:
        planner.add_input(name)
    readers = dict.fromkeys(graph.results, "an output is")
    nodes = []
    for node in reversed(graph.nodes):
        wanted = [name for name in node.outputs if name in readers and name not in starts]
        is_lost = len(node.outputs) == 1 and not available.issuperset(wanted)
        if wanted and not (is_lost and _recompute(editor, planner, wanted[0])):
            nodes.append(node)
            readers.update(dict.fromkeys(filter(None, node.reads), f"{node} reads"))
    missing = [v.name for v in graph.inputs if v.name in readers and v.name not in available]
    if missing:
        lines = [f"  the input {name!r}, which {readers[name]}" for name in missing]
        advice = "Start at those too, or keep only the outputs that lie behind the cut."
        raise ShapeError(
            "\n".join(["the outputs need more than the tensors to start at:", *lines, advice])
        )
    needed = {*readers, *(name for node in editor.nodes for name in node.inputs)}
    return nodes[::-1], needed


def _recompute(editor: Editor, planner: SizePlanner, name: str) -> bool:
    """Compute a small tensor of sizes from its formulas, if the planner finds a way."""
    facts = editor.facts
    elements, shape, dtype = facts.elements(name), facts.shape(name), facts.dtype(name)
    if elements is None or shape is None or not is_static(shape):
        return False
    if is_static(elements):
        constant = Constant.of(np.array(elements, dtype).reshape(shape))
        same = editor.add_constant(editor.fresh_name("sizes"), constant)
        editor.add(OnnxNode.make("Identity", [same], name))
        return True
    planner.forget_plans()
    plan = planner.vector(elements) if dtype == np.int64 else None
    if plan is not None:
        editor.add(OnnxNode.make("Reshape", [planner.build(plan), editor.integers(shape)], name))
    return plan is not None


class _DimNames:
    """Names the sizes of new inputs and outputs. Sizes that are proven equal get one name."""

    def __init__(self, model: OnnxModel, facts: GraphFacts) -> None:
        graph = model.graph
        values = (*graph.inputs, *graph.outputs, *graph.value_info.values())
        used = (size for value in values for size in declared_dims(value) or ())
        self._supply = NameSupply(size for size in used if isinstance(size, str))
        self._facts = facts
        self._names: dict[Dim, str] = {}

    def of(self, size: Dim) -> int | str:
        """An input's own dim keeps its name. `(height + 1)//2` becomes `inner_height`, and a size
        that the data or several dims decide becomes `length`."""
        if isinstance(size, int):
            return size
        if isinstance(size, Var) and size.role == "dim":
            return size.name
        for known, name in self._names.items():
            if self._facts.equal(known, size):
                return name
        first, *others = variables_of(size)
        stem = "length" if others or first.role != "dim" else f"inner_{first.name}"
        self._names[size] = self._supply.fresh(stem)
        return self._names[size]


def _input(graph: OnnxGraph, facts: GraphFacts, name: str, sizes: _DimNames) -> onnx.ValueInfoProto:
    """The declaration of an inner tensor. The file's annotation supplies what inference cannot."""
    annotation = graph.value_info.get(name, onnx.ValueInfoProto())
    shape, code = facts.shape(name), _element_type(facts, name, annotation)
    if shape is not None and code:
        return helper.make_tensor_value_info(name, code, [*map(sizes.of, shape)])
    if annotation.HasField("type"):
        return with_name(annotation, name)
    if not code:
        raise ShapeError(f"the model cannot start at {name!r}, as its type is not known")
    return helper.make_tensor_value_info(name, code, None)
