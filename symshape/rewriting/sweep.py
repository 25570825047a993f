"""One round of rewriting: every graph is walked once, in order, and built anew."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable

from attrs import evolve
from onnx import ValueInfoProto, helper

from symshape.rewriting.analysis.bodies import Call, Place, agreed_attributes, in_function, inside
from symshape.rewriting.analysis.knowledge import Knowledge
from symshape.rewriting.editor import Editor, Values, has_rule, is_pure
from symshape.rewriting.folding.evaluators import EVALUATORS
from symshape.rewriting.folding.folder import Folder, Folding
from symshape.rewriting.interface import dims_of
from symshape.rewriting.ir.graph import (
    FunctionKey,
    Graph,
    Model,
    Names,
    Node,
    called,
)
from symshape.rewriting.keeping import Kept
from symshape.rewriting.rules import gathers, idle, repeats, slices, views
from symshape.rewriting.sizes import SizePlanner

# The rules for each operator. The first that applies is taken, and its result is looked at again.
_RULES: dict[str, tuple[Callable[[Editor, Node], str | Node | None], ...]] = {
    **dict.fromkeys(views.VIEWS, (views.undone_views,)),
    **dict.fromkeys(repeats.BROADCASTING, (repeats.passed_on, repeats.implied_by_broadcast)),
    **dict.fromkeys(("Expand", "Tile", "Split"), (idle.same_shape,)),
    "Identity": (idle.identity,),
    "Slice": (slices.whole_slice, slices.constant_slice, slices.joined_slices),
    "Pad": (idle.no_padding,),
    "Cast": (idle.same_dtype,),
    "CastLike": (idle.same_dtype, idle.known_target_dtype),
    "Transpose": (idle.unmoved_axes, idle.joined_transposes),
    "Concat": (idle.empty_parts,),
    "Dropout": (idle.inference_dropout,),
}
# These come last, since they may add nodes that compute sizes.
_RULES_WITH_SIZES: dict[str, tuple[Callable[[Editor, SizePlanner, Node], Node | None], ...]] = {
    **dict.fromkeys(views.VIEWS, (repeats.unsqueezed_first, views.direct_view)),
    **dict.fromkeys(("Where", "And", "Or"), (repeats.only_broadcast,)),
    "Expand": (repeats.least_expand,),
    "Gather": (gathers.gather_in_order,),
    "GatherND": (gathers.gather_corner,),
}
_REWRITTEN = {*_RULES, *_RULES_WITH_SIZES}
_LAYOUT = {*views.VIEWS, "Transpose", "Gather", "GatherND"}
_OLDEST_OPSET = 7  # Before it, operators broadcast and take their arguments in other ways.
# A merged value reaches an output through an Identity, which before this opset takes no optional,
# and before 14 no sequence. So there the operators that give those are not merged.
_IDENTITY_OF_ANY_TYPE = 16
_CONTAINERS = frozenset(
    {"SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SplitToSequence"}
    | {"Optional"}
)


class Round:
    """What the sweeps over a model's graphs share.

    Without `rebuilds`, no size is computed in a new way. Without `joins`, views, transposes and
    gathers stay as they are. With `spares_subgraphs`, so do subgraphs and all that they depend on.
    """

    def __init__(
        self,
        model: Model,
        rebuilds: bool = True,
        joins: bool = True,
        spares_subgraphs: bool = False,
    ) -> None:
        self.spares_subgraphs = spares_subgraphs
        self.model, self.rebuilds, self.joins = model, rebuilds, joins
        self.calls: dict[FunctionKey, list[Call]] = defaultdict(list)
        shapes = map(dims_of, model.graph.inputs)
        self.is_static = all(s is not None and all(isinstance(n, int) for n in s) for s in shapes)
        graphs = [*model.graphs()]
        self.folding = Folding(model, self.stays)
        kinds = {node.kind for graph in graphs for node in graph.nodes}
        own = {kind for kind, _ in model.functions}
        self.pure = {kind for kind in {*kinds, *EVALUATORS, "Shape"} - own if is_pure(kind)}
        if model.opsets(model.graph).get("", 0) < _IDENTITY_OF_ANY_TYPE:
            self.pure -= _CONTAINERS
        self._unknown = {kind for kind in kinds - own if not has_rule(kind)}
        impure: set[str] = set()
        for (kind, _), body in reversed(model.functions.items()):
            inner = {node.kind for graph in body.walk() for node in graph.nodes}
            if not inner <= self.pure or kind in impure:
                impure.add(kind)
                self.pure.discard(kind)
            else:
                self.pure.add(kind)
            if inner & self._unknown:
                self._unknown.add(kind)

    def stays(self, node: Node) -> bool:
        """An operator without a rule may have effects that no output shows."""
        if node.kind in self._unknown:
            return True
        bodies = node.bodies.values() if self._unknown else ()
        return any(self.stays(inner) for body in bodies for inner in body.nodes)

    def without_dead(self) -> Model:
        """The model with nothing else changed. What dead nodes need of the sizes is no fact."""

        def pruned(graph: Graph) -> Graph:
            nodes = [
                evolve(x, bodies={k: pruned(b) for k, b in x.bodies.items()}) if x.bodies else x
                for x in graph.nodes
            ]
            return evolve(graph, nodes=nodes).without_dead(self.stays)

        functions = {key: pruned(body) for key, body in self.model.functions.items()}
        return evolve(self.model, graph=pruned(self.model.graph), functions=functions)

    def rewritten(self, facts: Knowledge) -> Model:
        """`facts` are those of the main graph. A function that nothing calls is dropped."""
        model = self.model
        graph = self._root(Place(model, model.graph, {}), facts)
        functions = {}
        if model.functions and self._has_sealed_graphs():
            return evolve(model, graph=graph)
        for key, body in model.functions.items():
            if calls := self.calls.get(key):
                place = Place(model, body, agreed_attributes(body, calls))
                functions[key] = self._root(place, in_function(place, calls))
        return evolve(model, graph=graph, functions=functions)

    def _has_sealed_graphs(self) -> bool:
        """A subgraph that is not looked into might call any function, on any values."""
        nodes = (node for graph in self.model.graphs() for node in graph.nodes if not node.bodies)
        return any(a.HasField("g") or a.graphs for node in nodes for a in node.proto.attribute)

    def _root(self, place: Place, facts: Knowledge) -> Graph:
        opset, is_function = (
            self.model.opsets(place.root).get("", 0),
            place.root is not self.model.graph,
        )
        values = Values(self.model.names, opset, self.pure, is_function)
        return _Sweep(self, place, place.root, Editor(values, facts)).run()


class _Sweep:
    """The walk over one graph."""

    def __init__(self, round_: Round, place: Place, graph: Graph, editor: Editor) -> None:
        self._round, self._place, self._graph = round_, place, graph
        self._editor, self._facts = editor, editor.facts
        self._folder = Folder(round_.folding, graph, editor)
        self._defaults, self._value_info = dict(graph.defaults), dict(graph.value_info)
        self._notes = [*graph.notes]
        editor.readers.update(name for node in graph.nodes for name in node.reads if name)
        editor.readers.update(graph.results)
        outer = [] if graph is place.root else graph.captured
        for name in outer:
            self._facts.add_twin(editor.current(name), name)
        for name, constant in graph.constants.items():
            editor.replace(name, editor.adopt(name, constant))
        # A request may give any shape for a value that only a branch not taken would read.
        always_read = {name for node in graph.nodes for name in node.inputs}
        entering = [*(value.name for value in graph.inputs), *outer]
        sources = [editor.current(name) for name in entering if name in always_read]
        sources = [name for name in sources if name not in editor.values.constants]
        measured = {node.input(0) for node in graph.nodes if node.kind in ("Shape", "Size")}
        self._planner = SizePlanner(editor, sources, measured, round_.rebuilds)
        self._kept = Kept(graph, editor, round_.is_static, round_.spares_subgraphs)
        self._needed = self._needed_as_data()

    def run(self) -> Graph:
        current = self._editor.current
        for node in self._graph.nodes:
            updated = node.reading([current(name) for name in node.inputs])
            if node in self._kept:
                self._keep(updated, self._kept.has_free_target(node))
            else:
                self._visit(updated)
        results = [*map(self._result, self._graph.results)]
        graph = evolve(
            self._graph,
            results=results,
            nodes=self._editor.nodes,
            constants=self._editor.constants,
            defaults=self._defaults,
            value_info=self._value_info,
            notes=self._notes,
        ).without_dead(self._round.stays)
        return evolve(graph, value_info=graph.value_info | self._ranks(graph))

    def _ranks(self, graph: Graph) -> dict[str, ValueInfoProto]:
        """Declare the rank of each tensor of whose shape a Shape node takes a part.

        A rewrite may hide a rank from ONNX's inference. onnxruntime then takes that part for empty.
        """
        if self._editor.values.is_function and self._place.model.source.ir_version < 10:
            return {}  # There a function declares nothing.
        nodes = (node for inner in graph.walk() for node in inner.nodes if node.kind == "Shape")
        read = {node.input(0) for node in nodes if node.proto.attribute}
        ranks = {}
        for name in (name for node in graph.nodes for name in node.outputs if name in read):
            dtype, shape = self._facts.dtype(name), self._facts.shape(name)
            is_declared = name in graph.value_info and dims_of(graph.value_info[name]) is not None
            if dtype is not None and shape is not None and not is_declared:
                code = helper.np_dtype_to_tensor_dtype(dtype)
                ranks[name] = helper.make_tensor_value_info(name, code, [None] * len(shape))
        return ranks

    def _result(self, old: str) -> str:
        """onnxruntime quantises an output that is also on its way to a QuantizeLinear."""
        new = self._planner.require(old)
        if new == old or new not in self._kept.quantised:
            return new
        name = self._editor.values.names.fresh(old)
        self._editor.nodes.append(Node.make("Identity", [new], name))
        return name

    def _needed_as_data(self) -> set[str]:
        """The values whose elements an output depends on, other than through known sizes."""
        needed, elements = set(self._graph.results), self._facts.elements
        for node in reversed(self._graph.nodes):
            waits = self._can_wait(node) and node not in self._kept
            if waits and (node.outputs[0] not in needed or elements(node.outputs[0])):
                needed.discard(node.outputs[0])
            else:
                needed.update(node.reads)
        return needed

    def _can_wait(self, node: Node) -> bool:
        is_plain = not node.bodies and "::" not in node.kind and len(node.outputs) == 1
        return is_plain and node.kind in self._round.pure and bool(node.outputs[0])

    def _visit(self, node: Node) -> None:
        editor = self._editor
        if node.bodies:
            self._control_flow(node)
            return
        if self._folder.fold_known(node):
            return
        if not (editor.values.is_function and node.is_generic):
            if self._folder.fold(node):
                return
            if node.kind == "TopK" and (parts := slices.empty_top_k(editor, node)):
                for part in parts:
                    self._add(part)
                return
            rewritten = self._rewritten(node)
            if isinstance(rewritten, str):
                editor.replace(node.outputs[0], rewritten, in_place=rewritten in node.inputs)
                return
            if rewritten is not node and self._folder.fold(rewritten):
                return
            node = rewritten
            if node.kind == "Expand":
                node = repeats.emptying_expand(editor, node) or node
        if self._can_wait(node) and node.outputs[0] not in self._needed:
            self._planner.put_off(node)
        else:
            self._add(node)

    def _keep(self, node: Node, has_free_target: bool) -> None:
        """Add a node that stays what it is. Only the target of a Reshape or Expand may change."""
        if node.bodies:
            node = self._with_new_bodies(node)
        elif has_free_target and not node.is_generic:
            new = self._rewritten(node)
            if isinstance(new, Node) and (new.kind, new.input(0)) == (node.kind, node.input(0)):
                node = new
        node = self._supplied(node)
        self._editor.nodes.append(node)
        self._note_added(node)

    def _add(self, node: Node) -> None:
        node = self._supplied(node)
        if node.kind == "Reshape":
            node = views.with_hidden_target(self._editor, node)
        if self._editor.add(node):
            self._note_added(node)
            for name in node.outputs:
                self._planner.note(name)

    def _supplied(self, node: Node) -> Node:
        """The node, once all that it reads is computed."""
        require = self._planner.require
        node = node.reading([require(name) for name in node.inputs])
        if node.sealed:
            node = evolve(node, sealed={old: require(new) for old, new in node.sealed.items()})
        return node

    def _note_added(self, node: Node) -> None:
        self._planner.forget_plans()
        if self._place.model.functions:
            self._round.calls[called(node)].append(Call(node, self._facts))

    def _rewritten(self, node: Node) -> Node | str:
        kind, editor = node.kind, self._editor
        if kind not in _REWRITTEN or editor.opset < _OLDEST_OPSET or not node.input(0):
            return node
        if len(node.outputs) > 1 and (
            kind == "Split" or any(map(editor.readers.get, node.outputs[1:]))
        ):
            return node
        if not self._round.joins and kind in _LAYOUT:
            return node
        for rule in _RULES.get(kind, ()):
            if (result := rule(editor, node)) is not None:
                return result if isinstance(result, str) else self._rewritten(result)
        if node.outputs[0] in self._needed:
            for sized in _RULES_WITH_SIZES.get(kind, ()):
                if (result := sized(editor, self._planner, node)) is not None:
                    return result
        return node

    # Subgraphs

    def _control_flow(self, node: Node) -> None:
        verdict = self._facts.elements(node.input(0)) if node.kind == "If" else None
        if verdict in ((True,), (False,)) and len(node.bodies) == 2:
            self._inline(node, node.bodies["then_branch" if verdict[0] else "else_branch"])
        elif self._has_no_trip(node):
            for output, first in zip(node.outputs, node.inputs[2:], strict=False):
                self._editor.replace(output, first)
        elif not self._folder.fold_known(node):
            self._add(self._with_new_bodies(node))

    def _with_new_bodies(self, node: Node) -> Node:
        bodies = {name: self._body(node, body) for name, body in node.bodies.items()}
        return Node(node.kind, node.inputs, node.outputs, node.proto, bodies)

    def _has_no_trip(self, node: Node) -> bool:
        """A Loop that never runs its body, and stacks nothing, gives its first state."""
        if node.kind != "Loop" or len(node.outputs) > len(node.inputs[2:]):
            return False
        facts = self._facts
        is_plain = all(facts.dtype(first) is not None for first in node.inputs[2:])
        if not is_plain and self._editor.opset < _IDENTITY_OF_ANY_TYPE:
            return False
        limit = facts.elements(node.input(0)) or ()
        return facts.elements(node.input(1)) == (False,) or any(facts.holds(n <= 0) for n in limit)

    def _body(self, node: Node, body: Graph) -> Graph:
        for name in body.captured:
            self._planner.require(name)
        facts = inside(self._place, self._facts, node, body, self._editor.current)
        editor = Editor(self._editor.values, facts, self._editor)
        return _Sweep(self._round, self._place, body, editor).run()

    def _inline(self, node: Node, branch: Graph) -> None:
        """An If whose condition is the same at every legal size is its branch."""
        editor, branch = self._editor, self._body(node, branch)
        editor.constants |= branch.constants
        self._defaults |= branch.defaults
        self._value_info |= branch.value_info
        self._notes += branch.notes
        editor.nodes += map(self._named_apart, branch.nodes)
        for output, result in zip(node.outputs, branch.results, strict=False):
            editor.replace(output, result)

    def _named_apart(self, node: Node) -> Node:
        """The name of a node is unique only within its own graph."""
        name = node.proto.name and self._node_names.fresh(node.proto.name)
        if name == node.proto.name:
            return node
        proto = copy.copy(node.proto)
        proto.name = name
        return evolve(node, proto=proto)

    @functools.cached_property
    def _node_names(self) -> Names:
        names = Names()
        names.taken.update(node.proto.name for node in self._graph.nodes)
        return names
