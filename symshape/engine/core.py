"""`EngineCore`: the parts of one engine, and the changes that involve several of them."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from types import FrameType
from typing import NamedTuple, TypeVar

from attrs import evolve

from symshape.algebra import (
    Cond,
    Expr,
    RealVar,
    Scalar,
    ShapeError,
    Truth,
    Var,
    Variable,
    parse,
    text,
    variables_of,
)
from symshape.engine.caches import BoundedCache
from symshape.engine.cases import Cases
from symshape.engine.derived import DerivedValues, StoredPremises, divisor_in, undefined_when
from symshape.engine.ir.context import InferenceResult, Node, Op
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import BUILT_IN, EngineRules, Rule, load_shared_rules
from symshape.engine.ir.rule_op import ON_SYMBOLS, SCALAR, RuleOp, Slot, is_on_symbols, sharing_key
from symshape.engine.ir.scope import Range
from symshape.engine.ir.types import (
    Kind,
    Opaque,
    Ref,
    TensorType,
    Value,
    dims_in,
    formula_of,
    variables_in,
)
from symshape.engine.readings import Readings
from symshape.engine.rewiring import FactsCache, Rewiring, rewired
from symshape.engine.specialize import GraphDef
from symshape.engine.update.binding import Binding, number_for, shape_of
from symshape.engine.update.components import SplitState
from symshape.engine.update.state import State

K = TypeVar("K")
V = TypeVar("V")

_STEMS = {"int": "i", "bool": "flag", "float": "f", "any": "symbol"}  # of generated names
# Like the operators on symbols, these rules only read, and stay outside the graph if they can.
_QUESTIONS = {"numpy::size", "pad_with_ones", "slice_bounds", "to_bool", "to_int", "to_list"}
_STATEMENTS = {ON_SYMBOLS + name for name in ("assume", "divisor", "guard")}
_KEPT_FACTS = 16  # how many sets of earlier facts are kept from one rewiring to the next
_LIBRARIES = ("symshape", "contextlib", "einops", "numpy")  # A warning points past their frames.


class _HistoryEntry(NamedTuple):
    """A step that `undo` can take back: the nodes that it added, and what to call once they go.

    A rewiring has also removed nodes, and may have changed the marked outputs.
    """

    nodes: Sequence[Node]
    callbacks: list[Callable[[], None]]
    removed: Sequence[tuple[int, Node]] = ()  # each with its position, in order
    outputs: tuple[list[str] | None, list[str] | None] = None, None  # before and after


class EngineCore:
    """Holds a graph and the parts that read it. No part refers back to this class.

    It refers to values by `Ref`. Its subclass `Workspace` adds symbols and tensors.
    """

    def __init__(self, graph: Graph | None = None, is_default: bool = False) -> None:
        """The default engine updates unrelated variables separately, and warns more."""
        load_shared_rules()
        graph = graph or Graph()
        self.trail, self.is_default = graph.trail, is_default
        self.rules = EngineRules(self.trail)
        self.derived = DerivedValues(graph)
        self._attach(graph)
        self._ops: dict[Hashable, RuleOp] = {}  # one for each rule and arguments
        self._scalar_nodes: dict[Hashable, Node] = {}  # one for each op and inputs
        self._history: list[_HistoryEntry] = []
        self._earlier_facts: FactsCache = BoundedCache(_KEPT_FACTS)
        self._in_operation = False
        self._warned: set[Variable] = set()

    def _attach(self, graph: Graph) -> None:
        self.graph = graph
        self.state = SplitState(graph) if self.is_default else State(graph)
        self.cases = Cases(self.derived)
        self.readings = Readings(self.cases, self.state)

    def load(
        self,
        rules: Iterable[Rule],
        binding: Binding,
        divisions: Mapping[str, Cond],
        premises: StoredPremises,
    ) -> None:
        """Restore what `exported` gave for an engine with the same graph."""
        for rule in rules:
            self.rules.add(rule)
        self.state.adopt(binding)
        self.derived.divisions.update(divisions)
        self.derived.restore_premises(premises)

    def exported(self) -> tuple[list[Rule], Binding, dict[str, Cond], StoredPremises]:
        """What a fork or a pickle needs beside the graph."""
        divisions = {n: c for n, c in self.derived.divisions.items() if n in self.graph.values}
        premises = self.derived.stored_premises(self.graph.values)
        return self.rules._own(), self.state.binding, divisions, premises

    # Variables

    def variable(self, kind: Kind, name: str | None, declared: Range | None = None) -> Ref:
        """Declare a variable. One that is not a number becomes an `Opaque` input of the graph."""
        graph = self.graph
        if name is None:
            name = graph.unused_name(_STEMS.get(kind, kind), numbered=True)
        elif not isinstance(name, str) or not name:
            raise TypeError(f"a variable's name is a string that is not empty, not {name!r}")
        elif graph.variable_named(name) is not None or isinstance(graph.inputs.get(name), Opaque):
            raise ShapeError(
                f"this engine already has a variable named {name!r}; "
                f"choose another name, or get it as engine.dims[{name!r}]"
            )
        if kind not in ("int", "bool", "float"):
            while name in graph.values:
                name += "'"
            graph.add_input(name, Opaque(kind))
            return Ref(name)
        variable = RealVar(name) if kind == "float" else Var(name, boolean=kind == "bool")
        graph.declare(variable, Range(0, 1) if kind == "bool" else declared)
        return self.derived.ref_of(formula_of(variable))

    def variable_at(self, ref: Ref) -> Variable:
        """The variable that a value is. Raises ShapeError if it is computed."""
        formula = self.derived.formula(ref)
        variables = sorted(variables_of(formula), key=str)
        if len(variables) == 1 and formula is formula_of(variables[0]):
            node = self.maker_of(ref.name)
            on_symbols = ref.name in self.derived.makers or (node and is_on_symbols(node.op))
            if not (on_symbols and variables[0].role == "unknown"):  # as for `2**n`
                return variables[0]
        sources = ", ".join(v.name for v in variables if v.role != "unknown") or "its inputs"
        shown = self.readings.text(ref)
        raise ShapeError(f"{shown} is computed, not a variable; update {sources} instead")

    def parse(self, source: str, create: bool = False) -> Value:
        """A formula, or a tuple of them. With `create`, a new name declares a dim."""

        def lookup(name: str) -> Scalar:
            if create and self.graph.variable_named(name) is None:
                self.graph.declare(Var(self.graph.aliases.get(name, name)))
            return formula_of(self.graph.dim_named(name))

        return parse(source, lookup, self.graph.variables)

    def assign(self, values: Iterable[tuple[Ref, Value]]) -> None:
        """Update some variables and shapes: all of them, or none if that is illegal."""
        graph = self.graph
        scalars: dict[Variable, int | float] = {}
        shapes: dict[str, tuple[int, ...]] = {}
        contents: dict[str, Value] = {}
        for ref, data in values:
            if ref.path == ("shape",) and isinstance(graph.values.get(ref.name), TensorType):
                _set_once(shapes, ref.name, shape_of(ref.name, data))
            elif isinstance(graph.inputs.get(ref.name), Opaque):
                _set_once(contents, ref.name, data)
            else:
                variable = self.variable_at(ref)
                _set_once(scalars, variable, number_for(variable, data))
        self.state.update(Binding(scalars, shapes, contents))

    # Adding nodes

    def shared_op(self, rule: Rule, args: tuple[object, ...], kwargs: dict[str, object]) -> RuleOp:
        """The op for a rule and its arguments. Sharing it lets the memo find earlier results."""
        if not rule.is_built_in:  # A user's rule runs every time, as its author would expect.
            return RuleOp(rule, args, kwargs)
        key = id(rule), sharing_key((args, kwargs))
        if key not in self._ops:
            self._ops[key] = RuleOp(rule, args, kwargs)
        return self._ops[key]

    def add_node(self, op: Op, inputs: list[str]) -> Node:
        """Apply an op inside an `operation`. An equal node on scalars is reused."""
        derived, key = self.derived, (op, *inputs)
        node = self._scalar_nodes.get(key)
        if node is not None and self.is_live(node):
            return node
        rule = op.rule if isinstance(op, RuleOp) else None
        if isinstance(op, RuleOp) and is_on_symbols(op):
            divisor = divisor_in(op.name, derived.operands_of(op, inputs))
            add = self._append if op.rule.name in _STATEMENTS else self._derive_or_append
            node = add(op, inputs)
            if derived.divisions or isinstance(divisor, Expr):
                derived.note_divisions_of(node)
        else:
            for name in inputs:
                self.require_defined(derived.divisions.get(name, False))
            add = self._derive_or_append if rule and rule.name in _QUESTIONS else self._append
            node = add(op, inputs)
        if node.label in derived.makers or (rule and SCALAR in rule.tags):
            self.trail.put(self._scalar_nodes, key, node)
        return node

    def _append(self, op: Op, inputs: list[str]) -> Node:
        self.derived.record(inputs, self.graph)
        node, result = self._infer(op, inputs)
        self.graph.append(node, result)
        return node

    def _derive_or_append(self, op: Op, inputs: list[str]) -> Node:
        """Infer a node. It stays outside the graph if it only gives formulas."""
        graph, before = self.graph, self.graph.constraints_revision
        with self.trail.transaction() as mark:
            node, result = self._infer(op, inputs, self.derived.count_unrecorded(inputs))
            has_effects = graph.constraints_revision != before or result.notes or result.needs
            if not has_effects and all(map(_is_plain_data, result.outputs)):
                self.trail.rollback(mark)  # This frees the label that the graph generated.
                return self.derived.add_node(op, inputs, result.outputs)
        self.derived.record(inputs, graph)
        graph.append(node, result)
        return node

    def _infer(self, op: Op, inputs: list[str], skipped: int = 0) -> tuple[Node, InferenceResult]:
        arguments = [self.derived.formula(Ref(name)) for name in inputs]
        try:
            return self.graph.infer_node(op, inputs, arguments, skipped)
        except AttributeError as error:
            if not op.is_trusted:  # In a user's own rule, the traceback says more.
                raise
            raise TypeError(f"{op.name} cannot take these arguments: {error}") from error

    def require_defined(self, undefined: Truth) -> None:
        """Require that a condition for dividing by zero is false."""
        if undefined is not False and self.cases.prove(undefined) is not False:
            self._append(statement("divisor"), [self.derived.ref_of(undefined).name])

    def graph_with(self, names: Sequence[str], undefined: Truth = False) -> Graph:
        """The graph, or a copy that has these derived values and refuses `undefined` sizes."""
        if all(name in self.graph.values for name in names) and not isinstance(undefined, Cond):
            return self.graph
        graph = self.graph.copy()
        self.derived.record(names, graph)
        if isinstance(undefined, Cond):
            inputs = [self.derived.ref_of(undefined).name]
            self.derived.record(inputs, graph)
            graph.append(*graph.infer_node(statement("divisor"), inputs, [undefined]))
        return graph

    # Finding nodes

    def maker_of(self, name: str) -> Node | None:
        """The node that makes a value, in the graph or outside it."""
        if name in self.derived.makers:
            return self.derived.makers[name]
        index = self.graph.producer(name)
        return None if index is None else self.graph.nodes[index]

    def original(self, name: str) -> str:
        """A tensor's first name, before `engine.name` gave it others."""
        while (node := self.maker_of(name)) and is_naming(node):
            (name,) = node.inputs
        return name

    def users_of(self, name: str) -> list[int]:
        """The indices of the nodes that read a tensor under any of its names, in order."""
        graph, names, users = self.graph, [self.original(name)], set[int]()
        while names:
            for index in graph.index.users(names.pop()):
                if is_naming(graph.nodes[index]):
                    names += graph.nodes[index].outputs
                else:
                    users.add(index)
        return sorted(users)

    def is_live(self, node: Node) -> bool:
        """False once a node has been taken back."""
        return self.maker_of(next(filter(None, node.outputs), "")) is node

    def comes_from_iteration(self, ref: Ref) -> bool:
        """Whether a value is computed only from items that iterating a dynamic list gave."""
        pending, seen = [ref.name], {ref.name}
        while pending:
            node = self.maker_of(pending.pop())
            if node is None or not is_on_symbols(node.op):
                return False
            if node.op.name != "iterated":
                pending += [source for source in node.inputs if source not in seen]
                seen.update(node.inputs)
        return True

    # Operations and undo

    @contextmanager
    def operation(self, can_undo: bool = True) -> Iterator[None]:
        """Make all that a `with` block builds one operation. If it raises, none of it stays."""
        if self._in_operation:
            yield
            return
        graph = self.graph
        nodes, requirements = len(graph.nodes), len(graph.requirements)
        self._in_operation = True
        try:
            with self.trail.transaction():
                yield
                if len(graph.requirements) > requirements:
                    self._warn_of_fixed_dims(len(graph.requirements) - requirements)
        finally:
            self._in_operation = False
        if can_undo and len(graph.nodes) > nodes:
            self.trail.extend(self._history, [_HistoryEntry(graph.nodes[nodes:], [])])

    def on_undo(self, callback: Callable[[], None]) -> None:
        """Call this if the last operation is undone."""
        if self._history:
            self.trail.extend(self._history[-1].callbacks, [callback])

    def undo(self) -> None:
        """Rebuild the graph without the last operation. A rollback would lose later inputs too."""
        if not self._history:
            raise ShapeError("there is no operation to undo")
        graph, (*earlier, last) = self.graph, self._history
        undone = set(map(id, last.nodes))
        made = {name for node in last.nodes for name in node.outputs}
        made -= {name for _, node in last.removed for name in node.outputs}
        kept = [node for node in graph.nodes if id(node) not in undone]
        for node in kept:
            if not made.isdisjoint(node.inputs):
                raise ShapeError(f"cannot undo what {node.op.name} {node.title!r} reads")
        for position, node in last.removed:
            kept.insert(position, node)
        renamed = {n.outputs[0]: n.inputs[0] for n in last.nodes if is_naming(n)}
        before, after = last.outputs
        outputs = before if graph.outputs == after else graph.outputs
        outputs = outputs and [renamed.get(n, n) if n in made else n for n in outputs]
        outputs = outputs and [name for name in outputs if name not in made]
        self.rebuild(evolve(GraphDef.of(graph), nodes=kept, outputs=outputs))
        self._require_declared_divisors()
        self.set_history(earlier)
        for callback in reversed(last.callbacks):
            callback()

    def set_history(self, history: Iterable[_HistoryEntry] = ()) -> None:
        """Set which operations `undo` can take back: by default, none."""
        self.trail.save(self, "_history")
        self._history = list(history)

    def rebuild(self, definition: GraphDef, renamed: Mapping[Var, Var] | None = None) -> None:
        """Replace the graph with one built from a definition. If that fails, nothing changes.

        `renamed` has the new graph's variables for some of the old one's. A symbol whose formula
        rests on a fact that the new graph lacks is taken back.
        """
        graph = definition.rebuilt()
        outdated = set[str]() if renamed else self._outdated_in(graph)
        if recorded := outdated.intersection(definition.inputs):
            for node in definition.nodes:
                for name in filter(recorded.__contains__, node.inputs):
                    raise ShapeError(
                        f"{node.op.name} {node.title!r} reads {self.readings.text(Ref(name))}, "
                        "which rests on a condition that would be gone"
                    )
            inputs = {n: value for n, value in definition.inputs.items() if n not in recorded}
            graph = evolve(definition, inputs=inputs).rebuilt()
        for name, declared in definition.inputs.items():
            lost = [v for v in variables_in(declared) if v.role == "data" and v not in graph.ranges]
            if lost and isinstance(declared, TensorType):
                raise ShapeError(f"the input {name!r} has the size {lost[0]}, which would be gone")
        with self._switching_to(graph):
            self.derived.move_to(graph, outdated, renamed or {})

    def _outdated_in(self, graph: Graph) -> set[str]:
        """The derived formulas that rest on a requirement which another graph does not imply."""
        if self.graph.requirements.keys() <= graph.requirements.keys():
            return set()
        prove = cache(Cases(DerivedValues(graph)).prove)
        return self.derived.resting_on(lambda c: c not in graph.requirements and not prove(c))

    @contextmanager
    def _switching_to(self, graph: Graph) -> Iterator[None]:
        """Put another graph in place of this one. The `with` block moves the derived values."""
        binding = self.state.binding
        with self.trail.transaction():
            graph.take_place_of(self.graph)
            yield
            for part in ("graph", "state", "cases", "readings"):
                self.trail.save(self, part)
            self._attach(graph)
            if binding.targets:
                self.state.adopt(binding)

    def rebuild_with(self, nodes: Iterable[Node], outputs: list[str] | None) -> None:
        """Rebuild from other nodes. Their divisors may differ, so those are required anew."""
        kept = [node for node in nodes if not _is_divisor(node)]
        with self.trail.transaction():
            self.rebuild(evolve(GraphDef.of(self.graph), nodes=kept, outputs=outputs))
            read = [name for node in kept if not is_on_symbols(node.op) for name in node.inputs]
            for undefined in dict.fromkeys(self.derived.divisions.get(n, False) for n in read):
                self.require_defined(undefined)
            self._require_declared_divisors()

    def _require_declared_divisors(self) -> None:
        """The fact that kept a divisor in an input's shape from being zero may be gone."""
        sizes = [dim for value in self.graph.inputs.values() for dim in dims_in(value) or ()]
        for size in dict.fromkeys(sizes):
            self.require_defined(undefined_when(size))

    def rewire(self, change: Rewiring) -> None:
        """Let nodes read other values, as one step for `undo`. If that fails, nothing changes."""
        old, touched = self.graph, {*change.edited, *change.moved}
        added = [change.edited.get(position, old.nodes[position]) for position in touched]
        if (local := rewired(self.derived, change, self._earlier_facts)) is not None:
            with self._switching_to(local[0]):
                self.derived.move_to_copy(*local)
        else:
            nodes = change.applied(old.nodes, change.edited)
            self.rebuild_with(nodes, change.outputs)
            divisors = [position for position, node in enumerate(old.nodes) if _is_divisor(node)]
            touched.update(divisors)
            added += self.graph.nodes[len(nodes) - len(divisors) :]
        removed = [(position, old.nodes[position]) for position in sorted(touched)]
        self.trail.extend(
            self._history, [_HistoryEntry(added, [], removed, (old.outputs, change.outputs))]
        )

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Roll back everything that a `with` block does."""
        self.state.catch_up()
        with self.trail.transaction() as mark:
            self.graph.add_savepoint()
            self.set_history()
            yield
            self.trail.rollback(mark)

    def _warn_of_fixed_dims(self, count: int) -> None:
        """At a prompt, warn once of each dim that the last `count` requirements have fixed."""
        if not (self.is_default or hasattr(sys, "ps1") or sys.flags.interactive):
            return
        frame, levels = _calling_frame()
        if not self.is_default and "__file__" in frame.f_globals:  # It is a script, not a prompt.
            return
        graph = self.graph
        for stated in islice(reversed(graph.requirements.values()), count):
            dims = {v for v in stated.condition.variables if v.role == "dim"} - self._warned
            for dim in sorted(dims, key=str) if stated.kind == "constraint" else ():
                size = graph.facts.simplify(dim)
                if isinstance(size, int | Var) and size is not dim:
                    self._warned.add(dim)
                    operator = graph.nodes[stated.node].op.name.rpartition("::")[2]
                    warnings.warn(
                        f"{operator} needs {dim.name} == {text(size)}, which holds from now on; "
                        "undo() takes the operation back",
                        stacklevel=levels,
                    )


def statement(name: str) -> RuleOp:
    """The op that states a "guard" or a "divisor" about its one input."""
    return RuleOp(BUILT_IN[ON_SYMBOLS + name], (Slot(0),), {})


def is_naming(node: Node) -> bool:
    """Whether a node only gives a tensor another name."""
    return isinstance(node.op, RuleOp) and node.op.rule.is_built_in and node.op.name == "named"


def _is_divisor(node: Node) -> bool:
    return is_on_symbols(node.op) and node.op.name == "divisor"


def _is_plain_data(value: Value) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_plain_data, value))
    return isinstance(value, Expr | int | float | str)


def _set_once(table: dict[K, V], key: K, value: V) -> None:
    if key in table and table[key] != value:
        raise ShapeError(f"{key} cannot be both {table[key]} and {value}")
    table[key] = value


def _calling_frame() -> tuple[FrameType, int]:
    """The frame of the user's code, and its `stacklevel` for a warning from our caller."""
    frame, levels = sys._getframe(1), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _LIBRARIES:
        frame, levels = frame.f_back, levels + 1
    return frame, levels
