"""Finds the region rule of an op, and calls it with the op's arguments."""

from __future__ import annotations

import functools
import importlib
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from symshape.engine.ir import (
    Graph,
    InferenceResult,
    Node,
    Op,
    Slot,
    Value,
    map_arguments,
    rule_of,
    signature_of,
)
from symshape.engine.ir.context import BodyRun
from symshape.engine.ir.registry import expand_names
from symshape.engine.ir.rule_op import RuleOp, leaves_of
from symshape.engine.ir.types import part_of
from symshape.ops.regions.reads import Answer, RegionContext

RegionRule: TypeAlias = Callable[..., Answer]
_Rule = TypeVar("_Rule", bound=RegionRule)

_BUILT_IN: dict[str, RegionRule] = {}
_USERS: dict[str, RegionRule] = {}
_load = functools.cache(importlib.import_module)


def region_rule(name: str) -> Callable[[_Rule], _Rule]:
    """Register a region rule for an operator, by the name that its shape rule would have.

    The rule takes `op` and the operator's arguments, like a shape rule, and returns a list with a
    `Read` for each input. An input that it leaves out is read wholly. The rule also promises that
    the operator computes the same function at each position of the output.
    """
    if not isinstance(name, str):
        raise TypeError(f'region_rule takes an operator\'s name, such as "my::Blur", not {name!r}')

    def register(function: _Rule) -> _Rule:
        _USERS[name] = function
        return function

    return register


def regions(names: str, prefix: str = "") -> Callable[[_Rule], _Rule]:
    """Register a built-in rule for these operators. `#` stands for each of 1, 2 and 3."""

    def register(function: _Rule) -> _Rule:
        _BUILT_IN.update((prefix + name, function) for name in expand_names(names))
        return function

    return register


class NodeArguments(NamedTuple):
    """The arguments of a node. One may be listed both by position and by name."""

    positional: Sequence[object]
    named: Mapping[str, object]

    def passed_to(self, rule: RegionRule, op: RegionContext) -> Answer:
        """Call a rule with those arguments that it has parameters for."""
        signature = signature_of(rule)
        room = None if signature.takes_any_count else len(signature.positional)
        leading = self.positional[:room]
        bound = signature.positional[: len(leading)]
        names = self.named if signature.takes_any_keyword else signature.names
        keywords = {n: self.named[n] for n in names if n in self.named and n not in bound}
        return rule(op, *leading, **keywords)


class Dialect:
    """What the region analysis must know about the ops of one class."""

    def rule_name(self, op: Op) -> str:
        """The name under which its region rule is registered."""
        return op.name

    def arguments(self, op: Op, inputs: Sequence[Value]) -> NodeArguments:
        return NodeArguments(inputs, op.attrs)

    def scalars(self, op: Op, inputs: Sequence[Value]) -> object:
        """The arguments, nested in any way, that may be formulas without being inputs."""
        return ()

    def measured(self, op: Op) -> Collection[int]:
        """The inputs that are used only for a formula, such as `x.shape[0]`, and are not read."""
        return ()

    def is_known(self, op: Op) -> bool:
        """Whether it has a shape rule. Of any other op nothing is known, so it may be random."""
        return rule_of(op) is not None

    def inlined(self, op: Op, result: InferenceResult) -> tuple[BodyRun, Sequence[str]] | None:
        """If the op only runs one subgraph: that run, and its name for each input of the node."""
        return None

    def sources_of_indices(self, node: Node, graph: Graph) -> Sequence[str]:
        """For a gather: earlier values that its rule takes as further inputs, since they show what
        the indices are."""
        return ()

    def written(self, op: Op) -> Sequence[int]:
        """The inputs that it overwrites in place."""
        return ()

    def returns_target(self, op: Op) -> bool:
        """Whether its first output is the input that it overwrites."""
        return False

    def viewed(self, op: Op, count: int) -> Sequence[int]:
        """Those of its `count` inputs with which an output may share memory."""
        return ()

    def is_stale(self, op: Op) -> bool:
        """Whether an input was written to after its elements were inferred."""
        return False


class _RuleCalls(Dialect):
    """Calls of a rule by name, as NumPy's functions and `GraphBuilder.node` make them."""

    def rule_name(self, op: Op) -> str:
        assert isinstance(op, RuleOp)
        if op.rule.name.startswith("numpy::"):
            _load("symshape.ops.numpy.regions")
        return op.rule.name

    def arguments(self, op: Op, inputs: Sequence[Value]) -> NodeArguments:
        assert isinstance(op, RuleOp)
        args, kwargs = fill_slots((op.args, op.kwargs), inputs)
        if not kwargs:
            return NodeArguments(args, {})
        bound = inspect.signature(op.rule.function).bind(None, *args, **kwargs)
        return NodeArguments(bound.args[1:], bound.kwargs)

    def scalars(self, op: Op, inputs: Sequence[Value]) -> object:
        assert isinstance(op, RuleOp)
        parts = [part_of(inputs[slot.index], slot.path) for slot in _slots(op) if slot.path]
        return op.args, op.kwargs, parts

    def measured(self, op: Op) -> Collection[int]:
        assert isinstance(op, RuleOp)
        slots = _slots(op)
        return {slot.index for slot in slots} - {slot.index for slot in slots if not slot.path}


def _slots(op: RuleOp) -> list[Slot]:
    return [leaf for leaf in leaves_of((op.args, op.kwargs)) if isinstance(leaf, Slot)]


def fill_slots(
    arguments: tuple[Sequence[object], Mapping[str, object]], inputs: Sequence[Value]
) -> tuple[Sequence[object], Mapping[str, object]]:
    """The arguments with the node's inputs in the place of their slots."""
    args, kwargs = map_arguments(
        arguments, lambda x: part_of(inputs[x.index], x.path) if type(x) is Slot else x
    )
    return args, kwargs


def dialect_of(op: Op) -> Dialect:
    """The dialect of an op. Asking for it loads the dialect's region rules."""
    kind: type = type(op)
    return _dialect_of_class(kind)


@functools.cache
def _dialect_of_class(kind: type) -> Dialect:
    for family in ("computing", "moving", "sliding"):
        _load(f"{__package__}.{family}")
    for package in (base.__module__.rpartition(".")[0] for base in kind.__mro__):
        if package in ("symshape.ops.onnx", "symshape.ops.aten", "symshape.ops.jax"):
            dialect: Dialect = _load(f"{package}.regions").DIALECT
            return dialect
    return _RuleCalls() if issubclass(kind, RuleOp) else Dialect()


def find_rule(op: Op) -> RegionRule | None:
    name = dialect_of(op).rule_name(op)
    return _USERS.get(name) or _USERS.get(op.name) or _BUILT_IN.get(name)
