"""One round of rewriting. Each graph is walked once, in order, and a new graph is built from it."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from itertools import zip_longest

import numpy as np
from attrs import evolve
from onnx import ValueInfoProto, helper

from symshape.frontends.onnx.structure import FIRST_IR_WITH_FUNCTION_TYPES, subgraphs_of
from symshape.rewriting.analysis.bodies import CallSite, facts_in_function, facts_in_subgraph
from symshape.rewriting.analysis.effects import FIRST_IDENTITY_OF_ANY_TYPE, Effects
from symshape.rewriting.analysis.facts import GraphFacts
from symshape.rewriting.analysis.inference import Root
from symshape.rewriting.analysis.layouts import VIEWS
from symshape.rewriting.analysis.quantisation import requantised_values
from symshape.rewriting.analysis.sensitivity import Sensitivities, Sensitivity
from symshape.rewriting.editor import Editor, Namespace
from symshape.rewriting.folding.duplicates import (
    with_equal_weights_merged,
    with_small_constants_merged,
)
from symshape.rewriting.folding.evaluators import EVALUATORS
from symshape.rewriting.folding.folder import ConstantFolder, GrowthBudget
from symshape.rewriting.ir.constants import Constant
from symshape.rewriting.ir.graph import (
    CONTROL_FLOW,
    FunctionKey,
    NameSupply,
    OnnxGraph,
    OnnxModel,
    OnnxNode,
)
from symshape.rewriting.ir.value_info import declared_dims
from symshape.rewriting.preserving import Options, PreservedNodes, is_frozen_function
from symshape.rewriting.rewrite_editor import RewriteEditor
from symshape.rewriting.rules import workarounds
from symshape.rewriting.rules.registry import rewrites_for

_LAYOUT = {*VIEWS, "Transpose", "Gather", "GatherND"}
_OLDEST_OPSET = 7  # Earlier opsets broadcast differently, so no registered rewrite is tried there.


class Round:
    """Rewrites each graph of a model once, and holds what the sweeps over those graphs share."""

    def __init__(self, model: OnnxModel, options: Options) -> None:
        if any(requantised_values(graph) for graph in model.graphs() if graph is not model.graph):
            options = evolve(options, rewrites_subgraphs=False)  # Inlining could allow a merge.
        self.model, self.options = model, options
        self.effects = Effects(model, added=[*EVALUATORS, "Shape"])
        self.rewrites_for = functools.cache(functools.partial(rewrites_for, options.fuses))
        self.budget = GrowthBudget(model)
        self.rounding = Sensitivity.to_rounding(model)
        self.zero_signs = Sensitivity.to_zero_signs(model, in_outputs=not options.fuses)
        self.calls: dict[FunctionKey, list[CallSite]] = defaultdict(list)
        shapes = map(declared_dims, model.graph.inputs)
        self.is_static = all(s is not None and all(isinstance(n, int) for n in s) for s in shapes)

    def run(self, facts: GraphFacts) -> OnnxModel:
        """`facts` are those of the main graph."""
        model = self._swept(facts)
        return with_equal_weights_merged(model) if self.options.rewrites_subgraphs else model

    def _swept(self, facts: GraphFacts) -> OnnxModel:
        """A function that nothing calls is dropped."""
        model = self.model
        graph = self._sweep(Root(model, model.graph), facts)
        if model.functions and self._has_opaque_subgraphs():
            return evolve(model, graph=graph)
        functions = {}
        for key, body in model.functions.items():  # Callers come first, so `calls` is complete.
            if calls := self.calls.get(key):
                is_frozen = is_frozen_function(model, body, calls)
                functions[key] = self._sweep(*facts_in_function(model, body, calls), is_frozen)
        return evolve(model, graph=graph, functions=functions)

    def _has_opaque_subgraphs(self) -> bool:
        """The subgraph of a custom operator might call any function, with any arguments."""
        nodes = (node for graph in self.model.graphs() for node in graph.nodes if not node.bodies)
        return any(True for node in nodes for _ in subgraphs_of(node.proto))

    def _sweep(self, root: Root, facts: GraphFacts, is_frozen: bool = False) -> OnnxGraph:
        opset = self.model.opset(root.graph)
        namespace = Namespace(self.model.names, opset, self.effects.pure, root.is_function)
        namespace.weights, namespace.is_frozen = self.model.weights, is_frozen
        graph = _Sweep(self, root, root.graph, namespace, facts, None).run()
        has_subgraphs = not CONTROL_FLOW.isdisjoint(root.graph.kinds)
        return with_small_constants_merged(graph) if has_subgraphs else graph


class _Sweep:
    """The walk over one graph. `outer` is the editor of the graph around a subgraph."""

    def __init__(
        self,
        round_: Round,
        root: Root,
        graph: OnnxGraph,
        namespace: Namespace,
        facts: GraphFacts,
        outer: Editor | None,
    ) -> None:
        self._round, self._root, self._graph, self._facts = round_, root, graph, facts
        sensitive = Sensitivities(round_.rounding, round_.zero_signs, root.graph)
        editor = RewriteEditor(namespace, facts, outer, graph, round_.options, sensitive)
        self._editor, self._sizes = editor, editor.sizes
        self._folder = ConstantFolder(editor, round_.budget)
        # Inlining a branch adds to these.
        self._defaults, self._value_info = dict(graph.defaults), dict(graph.value_info)
        self._quantization = [*graph.quantization]
        self._add_entering_values()
        editor.preserved = PreservedNodes(graph, editor, round_.is_static, round_.options)
        self._preserved = editor.preserved
        self._needed = self._needed_as_data()

    def _add_entering_values(self) -> None:
        """Tell the editor about the graph's constants, its inputs and the values it captures."""
        editor, graph = self._editor, self._graph
        editor.readers.update({name: len(xs) for name, xs in graph.consumers.items() if name})
        editor.readers.update(graph.results)
        captured = graph.captured if editor.is_subgraph else []
        for name in captured:
            self._facts.add_alias(editor.current(name), name)
        for name, constant in graph.constants.items():
            editor.replace(name, editor.add_constant(name, constant))
        # A value that only a branch reads may have any shape when that branch is not taken.
        for name in (*(value.name for value in graph.inputs), *captured):
            is_always_read = any(name in node.inputs for node in graph.consumers.get(name, ()))
            if is_always_read and editor.current(name) not in editor.namespace.constants:
                self._sizes.add_input(editor.current(name))

    def _needed_as_data(self) -> set[str]:
        """The values whose elements an output depends on, other than through known sizes."""
        needed, elements = set(self._graph.results), self._facts.elements
        for node in reversed(self._graph.nodes):
            may_go = needed.isdisjoint(node.outputs) or elements(node.outputs[0])
            if may_go and node not in self._preserved and self._can_defer(node):
                needed.discard(node.outputs[0])
            else:
                needed.update(node.reads)
        return needed

    def _can_defer(self, node: OnnxNode) -> bool:
        is_plain = not node.bodies and "::" not in node.kind and len(node.outputs) == 1
        return is_plain and node.kind in self._editor.namespace.pure and bool(node.outputs[0])

    def run(self) -> OnnxGraph:
        replaced = self._editor.namespace.replacements
        for node in self._graph.nodes:
            if node.outputs and node.outputs[0] in replaced:  # It was rewritten with a sibling.
                continue
            updated = self._editor.updated(node)
            if node in self._preserved.grouped:
                self._visit_grouped(updated, self._preserved.may_change_target(node))
                if node in self._preserved.shareable:
                    self._sizes.add_computed(node.outputs[0])
            elif node in self._preserved:
                self._preserve(updated, self._preserved.may_change_target(node))
            elif node.bodies:
                self._visit_control_flow(updated)
            else:
                self._visit(updated)
        results = [*map(self._result, self._graph.results, self._graph.outputs)]
        self._editor.close()
        graph = evolve(
            self._graph,
            results=results,
            nodes=self._editor.nodes,
            constants=self._editor.constants,
            defaults=self._defaults,
            value_info=self._value_info,
            quantization=self._quantization,
        )
        graph = self._round.effects.without_dead(graph)
        graph = self._with_unique_names(graph)
        ranks = self._rank_declarations(graph)
        return evolve(graph, value_info=graph.value_info | ranks) if ranks else graph

    # Nodes without subgraphs

    def _visit(self, node: OnnxNode) -> None:
        """Fold the node, or else rewrite it, and then add it unless it only computes sizes."""
        editor = self._editor
        if not self._is_idle_in_group(node) and self._fold_inferred(node):
            return
        if editor.can_read_attributes(node):
            if self._folder.evaluate(node):
                return
            if node.kind == "TopK" and (parts := workarounds.empty_top_k(editor, node)):
                for part in parts:
                    self._add(part)
                return
            rewritten = self._rewritten(node)
            if isinstance(rewritten, str):
                editor.replace(node.outputs[0], rewritten, in_place=rewritten in node.inputs)
                return
            if rewritten is not node and self._folder.evaluate(rewritten):
                return
            node = rewritten
            if node.kind == "Expand":
                node = workarounds.emptying_expand(editor, node) or node
        if self._needed.isdisjoint(node.outputs) and self._can_defer(node):
            self._sizes.defer(node)
        else:
            self._add(node)

    def _is_idle_in_group(self, node: OnnxNode) -> bool:
        """Such a node is removed instead of folded, since a constant would cut the group in two."""
        if node.kind not in ("Identity", "Cast") or not self._preserved.computes(node.input(0)):
            return False
        return self._facts.dtype(node.inputs[0]) is self._facts.dtype(node.outputs[0])

    def _fold_inferred(self, node: OnnxNode) -> bool:
        must_stay = self._round.effects.may_have_side_effects(node)
        return not must_stay and self._folder.fold_inferred(node)

    def _rewritten(self, node: OnnxNode, is_grouped: bool = False) -> OnnxNode | str:
        """Apply the registered rewrites. Returns a node, or a value that equals its output."""
        kind, editor = node.kind, self._editor
        rewrites = self._round.rewrites_for(kind, is_grouped)
        if not rewrites or editor.opset < _OLDEST_OPSET or not node.input(0):
            return node
        others = node.outputs[1:]  # A rewrite replaces only the first output.
        if others and (kind == "Split" or any(map(editor.readers.get, others))):
            return node
        if kind in _LAYOUT and not self._round.options.rewrites_layout:
            return node
        for apply, builds_sizes in rewrites:
            if builds_sizes and node.outputs[0] not in self._needed:
                break
            if (result := apply(editor, node)) is not None:
                if builds_sizes or is_grouped or isinstance(result, str):
                    return result
                return self._rewritten(result)
        return node

    def _visit_grouped(self, node: OnnxNode, may_change_target: bool) -> None:
        """Preserve a part of a group that runtimes fuse, unless a rewrite keeps that group whole.

        A runtime folds a layer of constants before it looks for groups, so `fuse` may do so too.
        """
        editor, new = self._editor, node
        if editor.can_read_attributes(node):
            is_layer = editor.options.fuses and len(self._facts.shape(node.outputs[0]) or ()) > 1
            if is_layer and self._folder.evaluate(node):
                return
            rewritten = self._rewritten(node, is_grouped=True)
            new = node if isinstance(rewritten, str) else rewritten
        if new is not node and new.kind in _LAYOUT:
            self._add(new)
            return
        self._preserve(new, may_change_target)
        if editor.can_read_attributes(new):
            editor.grouped[new.outputs[0]] = new

    def _preserve(self, node: OnnxNode, may_change_target: bool) -> None:
        """Add a node as it is, apart from its bodies and the target of a Reshape or an Expand."""
        if node.bodies:
            node = self._with_rewritten_bodies(node)
        elif may_change_target and self._editor.can_read_attributes(node):
            new = self._rewritten(node)
            if isinstance(new, OnnxNode) and (new.kind, new.input(0)) == (node.kind, node.input(0)):
                is_new_target = new.kind == "Reshape" and new.inputs != node.inputs
                node = workarounds.with_leading_zeros(self._editor, new) if is_new_target else new
        node = self._sizes.require_inputs(node)
        self._editor.nodes.append(node)
        self._after_adding(node)

    def _add(self, node: OnnxNode) -> None:
        node = self._sizes.require_inputs(node)
        if node.kind == "Reshape":
            node = workarounds.with_hidden_target(self._editor, node)
        if self._editor.add(node):
            self._after_adding(node)
            for name in node.outputs:
                self._sizes.add_computed(name)

    def _after_adding(self, node: OnnxNode) -> None:
        self._sizes.forget_plans()
        if self._root.model.functions:
            self._round.calls[node.function_key].append(CallSite(node, self._facts))

    # Control flow

    def _visit_control_flow(self, node: OnnxNode) -> None:
        verdict = self._facts.elements(node.input(0)) if node.kind == "If" else None
        if verdict in ((True,), (False,)) and len(node.bodies) == 2:
            taken = node.bodies["then_branch" if verdict[0] else "else_branch"]
            self._inline(self._rewritten_body(node, taken), node.outputs)
        elif self._returns_initial_state(node):
            for output, initial in zip(node.outputs, node.inputs[2:], strict=False):
                self._editor.replace(output, initial)
        elif (entering := self._only_trip(node)) is not None:
            self._inline_trip(node, entering)
        elif not self._fold_inferred(node):
            self._add(self._with_rewritten_bodies(node))

    def _returns_initial_state(self, node: OnnxNode) -> bool:
        """Whether the node is a Loop that never runs its body and has no scan outputs."""
        if not self._is_removable_loop(node) or len(node.outputs) > len(node.inputs[2:]):
            return False
        facts = self._facts
        limit = facts.elements(node.input(0)) or ()
        return facts.elements(node.input(1)) == (False,) or any(facts.holds(n <= 0) for n in limit)

    def _is_removable_loop(self, node: OnnxNode) -> bool:
        """Whether the node is a Loop whose state an Identity could pass on to an output."""
        are_tensors = all(self._facts.dtype(initial) is not None for initial in node.inputs[2:])
        is_new = self._editor.opset >= FIRST_IDENTITY_OF_ANY_TYPE
        return node.kind == "Loop" and (are_tensors or is_new)

    def _only_trip(self, node: OnnxNode) -> dict[str, str] | None:
        """For a Loop that makes exactly one trip, the value of each input of its body."""
        facts, editor, body = self._facts, self._editor, node.bodies.get("body")
        if (
            body is None
            or not self._is_removable_loop(node)
            or facts.elements(node.input(0)) != (1,)
        ):
            return None
        if node.input(1) and facts.elements(node.inputs[1]) != (True,):
            return None
        # The trip's number and the condition enter with the rank that the body declares.
        shapes = [declared_dims(value) for value in body.inputs[:2]]
        if len(body.inputs) != len(node.inputs) or any(shape not in ([], [1]) for shape in shapes):
            return None
        if node.input(1) and [*(facts.shape(node.inputs[1]) or ())] != shapes[1]:
            return None
        values = []
        for shape, first in zip(shapes, (np.int64(0), np.True_), strict=True):
            constant = Constant.of(np.full([1] if shape else [], first))
            values.append(editor.add_constant(editor.fresh_name("trip"), constant))
        values += map(self._sizes.require, node.inputs[2:])
        return {value.name: name for value, name in zip(body.inputs, values, strict=True)}

    def _inline_trip(self, node: OnnxNode, entering: dict[str, str]) -> None:
        """Replace a Loop of one trip by its body. Each scan output is an item with a new axis."""
        editor, states = self._editor, len(node.inputs) - 2
        body = self._rewritten_body(node, node.bodies["body"]).with_uses_replaced(entering)
        self._inline(body, ["", *node.outputs[:states]])
        for output, item in zip(node.outputs[states:], body.results[1 + states :], strict=False):
            if output:
                self._add(editor.with_axes("Unsqueeze", item, [0], output))

    def _with_rewritten_bodies(self, node: OnnxNode) -> OnnxNode:
        bodies = {name: self._rewritten_body(node, body) for name, body in node.bodies.items()}
        return evolve(node, bodies=bodies, matches_proto=False)

    def _rewritten_body(self, node: OnnxNode, body: OnnxGraph) -> OnnxGraph:
        editor = self._editor
        for name in body.captured:
            self._sizes.require(name)
        facts = facts_in_subgraph(self._root, self._facts, node, body, editor.current)
        return _Sweep(self._round, self._root, body, editor.namespace, facts, editor).run()

    def _inline(self, body: OnnxGraph, outputs: list[str]) -> None:
        """Add the nodes of a rewritten subgraph, whose results replace these outputs."""
        editor = self._editor
        editor.constants |= body.constants
        self._defaults |= body.defaults
        self._value_info |= body.value_info
        self._quantization += body.quantization
        editor.nodes += body.nodes
        for output, result in zip(outputs, body.results, strict=False):
            editor.replace(output, result)

    # Finishing the graph

    def _result(self, old: str, output: ValueInfoProto) -> str:
        """The value for a graph output. It gets a copy if sharing it with other readers is harmful.

        onnxruntime would quantise the output if a QuantizeLinear read it too. And it would take the
        output's declared sizes to hold for every reader, even if they are wrong.
        """
        editor, new = self._editor, self._sizes.require(old)
        if new == old:
            return new
        is_shared = not editor.is_last_use(new) and not editor.constant(new)
        is_doubtful = is_shared and not self._is_true_of(output, old)
        if not is_doubtful and new not in self._preserved.quantised:
            return new
        name = editor.fresh_name(old)
        editor.nodes.append(OnnxNode.make("Identity", [new], name))
        return name

    def _is_true_of(self, declared: ValueInfoProto, name: str) -> bool:
        """Whether each declared size that is a number or an input's dim is proven for a value."""
        dims = {size for value in self._root.graph.inputs for size in declared_dims(value) or ()}
        sizes = zip_longest(declared_dims(declared) or (), self._facts.shape(name) or ())
        claims = ((a, b) for a, b in sizes if isinstance(a, int) or (a and a in dims))
        return all(str(a) == str(b) for a, b in claims)

    def _with_unique_names(self, graph: OnnxGraph) -> OnnxGraph:
        """An inlined or a new node may repeat a name. The graph's own nodes then keep theirs."""
        names = [name for node in graph.nodes if (name := node.proto.name)]
        if len({*names}) == len(names):
            return graph
        supply, renamed = NameSupply(names), {}
        seen, own = {""}, self._graph.defined
        for node in sorted(graph.nodes, key=lambda node: own.isdisjoint(node.outputs)):
            if node.proto.name and node.proto.name in seen:
                renamed[node] = evolve(node, proto=copy.copy(node.proto))
                renamed[node].proto.name = supply.fresh(node.proto.name)
            seen.add(node.proto.name)
        return evolve(graph, nodes=[renamed.get(node, node) for node in graph.nodes])

    def _rank_declarations(self, graph: OnnxGraph) -> dict[str, ValueInfoProto]:
        """Declare the rank of each tensor that a Shape node with `start` or `end` reads.

        A rewrite may hide a rank from ONNX's inference, and onnxruntime then wrongly infers that
        the result of such a Shape node is empty.
        """
        ir_version = self._root.model.source.ir_version
        if self._root.is_function and ir_version < FIRST_IR_WITH_FUNCTION_TYPES:
            return {}
        nodes = (node for inner in graph.walk() for node in inner.nodes if node.kind == "Shape")
        read = {node.input(0) for node in nodes if node.proto.attribute}
        ranks = {}
        for name in filter(read.__contains__, graph.producers):
            dtype, shape = self._facts.dtype(name), self._facts.shape(name)
            declared = graph.value_info.get(name)
            has_rank = declared is not None and declared_dims(declared) is not None
            if dtype is not None and shape is not None and not has_rank:
                code = helper.np_dtype_to_tensor_dtype(dtype)
                ranks[name] = helper.make_tensor_value_info(name, code, [None] * len(shape))
        return ranks
