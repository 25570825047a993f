"""Arithmetic on symbols, which stays outside the graph until a node reads it.

`n + 1` and `n >= 5` require nothing, so they must not invalidate what was compiled from the graph.
Each is an ordinary `Node` that is created lazily and added to the graph only when needed.
"""

from __future__ import annotations

import itertools
import operator
import sys
from collections import ChainMap
from collections.abc import (
    Callable,
    Container,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
    Set,
)
from contextlib import suppress
from functools import cache, lru_cache
from typing import TypeAlias, cast

from symshape.algebra import (
    Cond,
    Expr,
    LimitError,
    Scalar,
    ShapeError,
    Truth,
    Var,
    all_of,
    any_of,
    choose,
    equal,
    negate,
    parts_of,
    substitute,
)
from symshape.algebra.expressions.operators import ROUNDINGS, arithmetic, compare
from symshape.algebra.expressions.scalars import OPERATORS
from symshape.engine.ir.context import InferenceResult, Node, Op, infer
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.registry import BUILT_IN
from symshape.engine.ir.rule_op import ON_SYMBOLS, RuleOp, Slot, is_on_symbols
from symshape.engine.ir.scope import ShapeEnv
from symshape.engine.ir.types import Ref, Value, are_ints, map_formulas, part_of, variables_in

MAX_BITS = 100_000  # of a power or a shift; beyond that, Python itself takes seconds
DIVISIONS = ("floordiv", "mod", "truediv")
_BEHIND_ANALYSES = ("declared", "guard", "case", "limit")  # kinds of requirement

# The algebra has no general formula for these, so they are computed once their operands are known.
ON_INTEGERS: dict[str, Callable[[int, int], int | float]] = {
    "pow": operator.pow,
    "lshift": operator.lshift,
    "rshift": operator.rshift,
    "bitand": operator.and_,
    "bitor": operator.or_,
    "bitxor": operator.xor,
}


# The rules that give a `LazyNode`, each with its name in `OPERATORS`. They state nothing and make
# no variable, so they need no `Context`.
LAZY_RULES = {ON_SYMBOLS + name: name for name in OPERATORS.keys() - {"pow", "select"}}
_NUMBERS = (Expr, int, float)

# By name, the premises of formulas that rest on facts. None marks one from `add_usual_only`.
StoredPremises: TypeAlias = Mapping[str, list[Cond] | None]


class DivisionError(ShapeError, ZeroDivisionError):
    """A symbol is divided by zero."""

    __module__ = "symshape"


def divisor_in(name: str, operands: Sequence[Value]) -> Value:
    """The operand that an operator divides by, or else 1. Raises DivisionError if it is 0."""
    if name in DIVISIONS:
        divisor = operands[1]
    elif name == "pow" and isinstance(operands[1], int | float) and operands[1] < 0:
        divisor = operands[0]
    else:
        return 1
    if divisor == 0:
        raise DivisionError(f"{operands[0]} is divided by zero")
    return divisor


def on_constants(name: str, *operands: Value) -> Scalar:
    """Apply an operator on symbols to constants."""
    divisor_in(name, operands)
    if name not in ON_INTEGERS or not are_ints(operands):
        return OPERATORS[name](*operands)
    a, b = operands
    if name.endswith("shift") and b < 0:
        raise ShapeError(f"cannot shift by {b} bits")
    bits = {"pow": (abs(a).bit_length() - 1) * max(b, 0), "lshift": b}.get(name, 0)
    if bits > MAX_BITS:
        raise LimitError(f"the result of {name}({a}, {b}) has over {MAX_BITS} bits")
    return ON_INTEGERS[name](a, b)


class LazyNode:
    """An operator, its operands and its result, before anything has needed a name for it.

    Only its symbol refers to it, so the garbage collector frees both together. Keeping every
    result in a table would cost more than computing it.
    """

    __slots__ = ("epoch", "name", "operands", "result", "rule")

    def __init__(self, rule: str, operands: Sequence[object], result: Scalar, epoch: int) -> None:
        """Each operand is a `LazyNode`, a `Ref` or a number. See `DerivedValues.epoch`."""
        self.rule, self.operands, self.result, self.epoch = rule, operands, result, epoch
        self.name = ""


class DerivedValues:
    """The named values outside a graph. Each is a plain formula, or the output of a node.

    A value comes after those that it was computed from, and no name is ever reused.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph, self._trail = graph, graph.trail
        self.epoch = 0  # This changes when the graph is rebuilt, which outdates lazy results.
        self.values: dict[str, Value] = {}
        self.makers: dict[str, Node] = {}
        # When each symbol, here or in the graph, divides by zero. Its formula cannot tell, since
        # `n // n` simplifies to 1.
        self.divisions: dict[str, Cond] = {}
        # For a result of `subs` or `bounds`, the conditions outside which its formula may be wrong.
        self.premises: dict[str, list[Cond]] = {}
        self._usual_only: set[str] = set()  # formulas that hold only in the assumed cases
        self._formulas: dict[object, str] = {}  # the name of each plain formula
        self._arithmetic: dict[Hashable, str] = {}  # the name for each operator and operands
        self._serials = itertools.count()

    # Values

    def formula(self, ref: Ref) -> Value:
        """A value of the graph or a derived one, as it was built."""
        name, path = ref
        value = self.values.get(name)
        if value is None:
            try:
                value = self.graph.values[name]
            except KeyError:
                message = f"{name!r} was taken back, and is no longer in its engine"
                raise ShapeError(message) from None
        return part_of(value, path) if path else value

    def __contains__(self, name: str) -> bool:
        return name in self.values or name in self.graph.values

    def unused_name(self, stem: str) -> str:
        while (name := f"{stem}#{next(self._serials)}") in self:  # A pickle brings its own names.
            pass
        return name

    def add(self, name: str, value: Value, maker: Node | None = None) -> None:
        self._trail.put(self.values, name, value)
        if maker is not None:
            self._trail.put(self.makers, name, maker)
        elif isinstance(value, Expr) and value.args:
            self.note_division(name, undefined_when(value))

    def add_node(self, op: Op, inputs: Sequence[str], outputs: Sequence[Value]) -> Node:
        names = [self.unused_name(op.name.rpartition("::")[2]) for _ in outputs]
        node = Node(op, inputs, names, names[0])
        for name, value in zip(names, outputs, strict=True):
            self.add(name, value, node)
        return node

    def ref_of(self, formula: Value) -> Ref:
        """A name under which nodes can read a formula. Equal formulas get the same one."""
        key = type(formula), repr(formula) if isinstance(formula, float) else formula
        if self._formulas.get(key, "") not in self.values:
            self._trail.put(self._formulas, key, self.unused_name("formula"))
            self.add(self._formulas[key], formula)
        return Ref(self._formulas[key])

    def add_usual_only(self, formula: Value) -> Ref:
        """Name a formula that was computed from tensors' dims, and so needs the assumed cases."""
        name = self.unused_name("formula")
        self._trail.put(self.values, name, formula)
        self._usual_only.add(name)
        return Ref(name)

    def add_with_premises(self, formula: Value, premises: list[Cond]) -> Ref:
        """Name a formula that is right only where these conditions hold."""
        name = self.unused_name("formula")
        self.add(name, formula)
        self._trail.put(self.premises, name, premises)
        return Ref(name)

    def stored_premises(self, names: Container[str]) -> StoredPremises:
        """What a fork or a pickle must know of these values, beside their formulas."""
        found = {**self.premises, **dict.fromkeys(sorted(self._usual_only))}
        return {name: premises for name, premises in found.items() if name in names}

    def restore_premises(self, stored: StoredPremises) -> None:
        for name, premises in stored.items():
            if premises is None:
                self._usual_only.add(name)
            else:
                self.premises[name] = premises

    def resting_on(self, is_lost: Callable[[Cond], bool]) -> set[str]:
        """The formulas that may be wrong without some of the graph's requirements.

        One from `add_usual_only` describes the graph as it was. Losing a constraint does not make
        it wrong, since that graph cannot run where the constraint is broken.
        """
        names = {name for name, premises in self.premises.items() if any(map(is_lost, premises))}
        stated = self.graph.requirements.values() if self._usual_only else ()
        if any(is_lost(each.condition) for each in stated if each.kind in _BEHIND_ANALYSES):
            names |= self._usual_only
        return {name for name in names if name in self}

    def is_plain(self, name: str) -> bool:
        """Whether a value is only a formula: no node made it, and it rests on no fact."""
        is_special = name in self.makers or name in self.premises or name in self._usual_only
        return name in self.values and not is_special

    def is_usual_only(self, ref: Ref) -> bool:
        """Whether a value depends on a formula from `add_usual_only`."""
        return bool(self._usual_only) and not self._usual_only.isdisjoint(self.sources(ref.name))

    # Lazy arithmetic

    def compute(self, rule: str, operands: Sequence[object]) -> LazyNode | None:
        """Apply a rule of `LAZY_RULES`. None if an operand is no scalar or the result too large."""
        formulas: list[Scalar] = []
        for operand in operands:
            if type(operand) is LazyNode and operand.epoch == self.epoch:
                formulas.append(operand.result)
            elif type(operand) is int or type(operand) is float or type(operand) is bool:
                formulas.append(operand)
            elif isinstance(operand, (Ref, LazyNode)):
                formula = self.formula(operand if isinstance(operand, Ref) else self.named(operand))
                if not isinstance(formula, _NUMBERS):
                    return None
                formulas.append(formula)
            else:
                return None
        name = LAZY_RULES[rule]
        if name in DIVISIONS:
            divisor_in(name, formulas)
        try:
            return LazyNode(rule, operands, OPERATORS[name](*formulas), self.epoch)
        except LimitError:
            return None

    def named(self, lazy: LazyNode) -> Ref:
        """Create the node, after those of its operands. After a rollback it is created again."""
        pending = [lazy]  # Recursion would overflow on a long chain.
        while lazy.name not in self.values:
            last = pending[-1]
            sources = [x for x in last.operands if type(x) is LazyNode]
            if unnamed := [source for source in sources if source.name not in self.values]:
                pending += unnamed
            elif pending.pop().name not in self.values:
                last.name = self._name_for(last)
        return Ref(lazy.name)

    def _name_for(self, lazy: LazyNode) -> str:
        operands = [Ref(x.name) if type(x) is LazyNode else x for x in lazy.operands]
        # The key holds each number's text, since 1, 1.0 and True must differ, as must 0.0 and -0.0.
        key = (lazy.rule, *[x if type(x) is Ref else repr(x) for x in operands])
        if (name := self._arithmetic.get(key, "")) in self.values:
            return name
        operator, result = LAZY_RULES[lazy.rule], lazy.result
        if lazy.epoch != self.epoch:
            formulas = [self.formula(x) if type(x) is Ref else x for x in operands]
            result = OPERATORS[operator](*formulas)
        inputs = list({x.name: None for x in operands if type(x) is Ref})
        args = [_slot(inputs.index(x.name), x.path) if type(x) is Ref else x for x in operands]
        name = self.unused_name(operator)
        node = Node(RuleOp(_built_in(lazy.rule), tuple(args), {}), inputs, [name], name)
        self.add(name, result, node)
        self._trail.put(self._arithmetic, key, name)
        if self.divisions or (operator in DIVISIONS and type(operands[1]) is not int):
            self.note_divisions_of(node)
        return name

    # Division by zero

    def undefined_when(self, names: Iterable[str]) -> Truth:
        """The condition under which any of these values divides by zero."""
        return any_of(self.divisions.get(name, False) for name in names)

    def note_division(self, name: str, undefined: Truth) -> None:
        if isinstance(undefined, Cond):
            self._trail.put(self.divisions, name, undefined)

    def operands_of(self, op: RuleOp, inputs: Sequence[str]) -> tuple[Value, ...]:
        return op.arguments_for(lambda slot: self.formula(Ref(inputs[slot.index], slot.path)))

    def note_divisions_of(self, node: Node) -> None:
        """Note when an operator on symbols divides by zero. Its inputs must have been noted."""
        op = node.op
        if not (isinstance(op, RuleOp) and is_on_symbols(op) and node.outputs):
            return
        operands = self.operands_of(op, node.inputs)
        slots = ([x for x in op.inputs_in(arg) if type(x) is Slot] for arg in op.args)
        parts = [self.undefined_when(node.inputs[slot.index] for slot in each) for each in slots]
        with suppress(DivisionError):  # The result is then an `Opaque` whose fault says so.
            own = _is_zero(divisor_in(op.name, operands))
            self.note_division(node.outputs[0], _undefined_after(op.name, operands, parts, own))

    # The relation to the graph

    def ancestry(self, names: Iterable[str], known: Mapping[str, Value]) -> list[str]:
        """The derived values that these depend on and that are not `known`, in dependency order."""
        ordered: dict[str, None] = {}
        stack = [(name, False) for name in reversed([*names])]
        while stack:
            name, is_ready = stack.pop()
            if name in known or name in ordered or name not in self.values:
                continue
            if is_ready or name not in self.makers:
                ordered[name] = None
            else:
                stack.append((name, True))
                stack += [(source, False) for source in reversed(self.makers[name].inputs)]
        return list(ordered)

    def sources(self, name: str) -> list[str]:
        """The graph's values and the plain formulas that a value is computed from."""
        found = [name]
        for part in self.ancestry([name], self.graph.values):
            found += self.makers[part].inputs if part in self.makers else ()
        return [n for n in dict.fromkeys(found) if n in self.graph.values or n not in self.makers]

    def record(self, names: Iterable[str], graph: Graph) -> None:
        """Add these values to a graph, with the nodes that they depend on."""
        for name in self.ancestry(names, graph.values):
            if name not in self.makers:
                graph.add_input(name, self.values[name])
            elif name not in graph.values:  # It may be a later output of the node just added.
                node = self.makers[name]
                graph.append(node, InferenceResult([self.values[n] for n in node.outputs]))

    def count_unrecorded(self, names: Iterable[str]) -> int:
        """How many nodes `record` would add to the graph."""
        missing = self.ancestry(names, self.graph.values)
        return len({self.makers[name].label for name in missing if name in self.makers})

    def computed_from(self, values: Mapping[str, Value], ref: Ref) -> Value:
        """Compute a value again from other values of the graph, and without using any fact."""
        found: dict[str, Value] = {}
        known = ChainMap(found, cast("dict[str, Value]", values))
        for name in self.ancestry([ref.name], values):
            if name not in self.makers:
                found[name] = self.values[name]
            elif name not in found:
                found.update(_outputs_of(self.makers[name], known))
        return part_of(known[ref.name], ref.path)

    def move_to(self, graph: Graph, dropped: Set[str], renamed: Mapping[Var, Var]) -> None:
        """Follow a rebuilt graph: compute each value again, or drop it if a source is gone."""
        values, makers = self.values, self.makers
        for attribute in ("graph", "epoch", "values", "makers", "divisions", "premises"):
            self._trail.save(self, attribute)
        self.graph, self.epoch, self.values, self.divisions = graph, graph.revision, {}, {}
        if renamed:
            self.premises = {
                name: [cast(Cond, substitute(premise, renamed)) for premise in premises]
                for name, premises in self.premises.items()
            }
        known = ChainMap(self.values, graph.values)
        for name, value in values.items():
            if name in dropped:
                continue
            if name not in makers:
                value = map_formulas(value, lambda f: substitute(f, renamed)) if renamed else value
                if all(v.role == "dim" or v in graph.ranges for v in variables_in(value)):
                    self.add(name, value)
            elif name not in self.values and all(n in known for n in makers[name].inputs):
                self.values.update(_outputs_of(makers[name], known))
        self.makers = {name: node for name, node in makers.items() if name in self.values}
        for name, value in graph.inputs.items():
            self.note_division(name, undefined_when(value))
        for node in (*graph.nodes, *self.makers.values()):
            self.note_divisions_of(node)

    def move_to_copy(self, graph: Graph, changed: Set[str]) -> None:
        """Follow an edited copy of the graph, in which only these values are different."""
        self._trail.save(self, "graph")
        self.graph = graph
        if not changed:
            return
        for attribute in ("epoch", "divisions"):
            self._trail.save(self, attribute)
        self.epoch, self.divisions = graph.revision, dict(self.divisions)
        known, outdated = ChainMap(self.values, graph.values), set(changed)
        for name, node in self.makers.items():
            if name not in outdated and not outdated.isdisjoint(node.inputs):
                outdated.update(node.outputs)
                for output, value in _outputs_of(node, known):
                    self._trail.put(self.values, output, value)
                self.divisions.pop(name, None)
                self.note_divisions_of(node)


_slot = lru_cache(maxsize=256)(Slot)
_built_in = cache(BUILT_IN.__getitem__)


def _outputs_of(node: Node, values: Mapping[str, Value]) -> Iterator[tuple[str, Value]]:
    inputs = [values[name] for name in node.inputs]
    result = infer(ShapeEnv(assuming=()).scope, {}, node.op, inputs, node.label)
    return zip(node.outputs, result.outputs, strict=True)


def _undefined_after(
    operator: str, operands: Sequence[Value], parts: list[Truth], own: Truth
) -> Truth:
    """When a result has no value, from when each operand has none and when the operator fails."""
    if operator in ("select", "fselect"):
        parts = [parts[0], choose(cast("Truth", operands[0]), *parts[1:])]
    return any_of([*parts, own])


def _is_zero(divisor: Value) -> Truth:
    if isinstance(divisor, Expr) and divisor.op == "real":
        (divisor,) = divisor.args
    return isinstance(divisor, Expr) and equal(divisor, 0)


def _divides_by_zero(part: Expr) -> Truth:
    return part.op in ("floordiv", "fdiv", "ratio") and _is_zero(part.args[1])


def rounds_non_finite(part: Expr) -> Truth:
    """When one operator rounds an infinity or NaN to an integer."""
    if part.op not in ROUNDINGS:
        return False
    return negate(compare("fle", arithmetic("fabs", part.args[0]), sys.float_info.max))


def undefined_when(formula: Value, fails: Callable[[Expr], Truth] = _divides_by_zero) -> Truth:
    """When a part of a formula `fails`: by default, divides by zero.

    Only the parts that are evaluated count, so `select`, `and` and `or` short-circuit.
    """
    found: dict[object, Truth] = {}
    for node in parts_of([formula]):
        parts = [found.get(arg, False) for arg in node.args]
        found[node] = _undefined_after(node.op, node.args, parts, fails(node))
        if node.op in ("and", "or"):
            guards = [arg for arg, part in zip(node.conds, parts, strict=True) if part is False]
            found[node] &= all_of(guards if node.op == "and" else map(negate, guards))
    return found.get(formula, False)
