"""`Graph`: named values, the steps between them, and all that they have taught."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import Any, NamedTuple

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    Role,
    ShapeError,
    Truth,
    Var,
    Variable,
    eq,
)
from symshape.engine.ir.context import Context
from symshape.engine.ir.scope import Scope
from symshape.engine.ir.steps import Call, Kernel, Requirement, RequirementKind, Step
from symshape.engine.ir.types import Composite, Dims, DType, Span, TensorType


class Range(NamedTuple):
    """What is declared about an integer variable."""

    low: int | None = 0
    high: int | None = None
    divisor: int = 1
    remainder: int = 0

    def conditions(self, variable: Var) -> list[Truth]:
        return [
            self.low is None or variable >= self.low,
            self.high is None or variable <= self.high,
            self.divisor == 1 or eq(variable % self.divisor, self.remainder),
        ]


def facts_of(ranges: Mapping[Var, Range]) -> Facts:
    facts = Facts()
    for variable, declared in ranges.items():
        facts.declare(variable, *declared)
    return facts


class Graph:
    """Flat and name-based, so that a step costs one lookup and nothing recurses over its length."""

    def __init__(self, assuming: bool = True) -> None:
        self.assuming = assuming
        self.values: dict[str, Any] = {"": None}
        self.inputs: dict[str, Any] = {}  # as declared, whatever is learned later
        self.constants: dict[str, Any] = {}
        self.outputs: list[str] | None = None
        self.steps: list[Step] = []
        self.calls: list[Call] = []

        self.variables: dict[str, Variable] = {}
        self.ranges: dict[Var, Range] = {}
        self.ceilings: dict[Any, Dim] = {}  # the upper bounds of data-dependent sizes
        self.requirements: dict[Cond, Requirement] = {}
        self.scope = Scope(self, Facts())

        # What sends an update down the general path: formulas that a rule needs as constants,
        # and steps that need a tensor's contents.
        self.awaited: dict[Expr, None] = {}
        self.wanting_contents: set[int] = set()

        # A replay makes the same variables as the first run did, or takes their pinned values.
        self.made: dict[tuple[Any, ...], Var] = {}
        self.pinned: dict[Any, Any] = {}
        self.fresh_count = 0
        self.nested_count = 0  # calls inferred inside subgraphs and functions
        self._ordinals: Counter[Any] = Counter()
        self._suffixes: Counter[str] = Counter()
        self._types: dict[tuple[Any, ...], TensorType] = {}
        self._producers: dict[str, int] = {}
        self._indexed_steps = 0

    @property
    def facts(self) -> Facts:
        return self.scope.facts

    # Variables and facts

    def declare(self, variable: Variable, declared: Range | None = None) -> None:
        if isinstance(variable, Var):
            declared = declared or Range()
            self.facts.declare(variable, *declared)
            self.ranges[variable] = declared
        self.variables[variable.name] = variable

    def unused_name(self, stem: str, numbered: bool = False) -> str:
        """A name that no variable has; if `numbered`, nor any value."""
        name = stem
        while name in self.variables or (numbered and (name == stem or name in self.values)):
            name = f"{stem}_{self._suffixes[stem]}"
            self._suffixes[stem] += 1
        return name

    def fresh(self, label: str, hint: str, role: Role, low: int | None, boolean: bool) -> Var | int:
        self.fresh_count += 1
        site = (label, hint, role, boolean)
        self._ordinals[site] += 1
        key = (*site, self._ordinals[site])
        if key not in self.made:
            stem = re.sub(r"\W", "_", hint)
            name = self.unused_name(stem, numbered=role in ("data", "unknown"))
            self.made.setdefault(key, Var(name, role, boolean))
        variable = self.made[key]
        self.declare(variable, Range(low, 1 if boolean else None))
        value: Var | int = self.pinned.get(variable, variable)
        return value

    def forget(self, local: Set[Variable]) -> None:
        """Drop a loop body's variables: they have no one value that an update could give."""
        for variable in local:
            self.variables.pop(variable.name, None)
        for formula in [f for f in self.awaited if not local.isdisjoint(f.variables)]:
            del self.awaited[formula]

    def record(self, condition: Cond, kind: RequirementKind) -> Requirement:
        return self.requirements.setdefault(
            condition, Requirement(condition, kind, len(self.steps))
        )

    def want_contents(self) -> None:
        self.wanting_contents.add(len(self.steps))
        self.fresh_count += 1  # Each such step must be seen, so none may come from the memo.

    def declared_facts(self) -> Facts:
        return facts_of(self.ranges)

    # Values

    def intern(
        self,
        dims: Dims | None,
        dtype: DType | None,
        values: tuple[Any, ...] | None = None,
        spans: tuple[Span, ...] | None = None,
        open_rank: Dim | None = None,
    ) -> TensorType:
        """The graph's one type with these parts, so that the memo can go by identity."""
        key = (dims, dtype is None, dtype, values, spans, open_rank)  # NumPy takes None for float64
        found = self._types.get(key)
        if found is None:
            found = self._types[key] = TensorType(dims, dtype, values, spans, open_rank)
        return found

    def add_input(self, name: str, declared: Any) -> None:
        adopted = self.scope.adopt(Context(self.scope, name), declared, "value")
        if isinstance(declared, TensorType) and declared.values is None:
            declared = TensorType(declared.dims, declared.dtype, adopted.values)
        self.inputs[name], self.values[name] = declared, adopted

    def add_constant(self, name: str, tensor: TensorType) -> None:
        interned = self.intern(tensor.dims, tensor.dtype, tensor.values, tensor.spans)
        self.constants[name] = self.values[name] = interned

    # Steps

    def extend(self, steps: Iterable[Step]) -> None:
        """Infer and append steps whose inputs exist. This loop sets the speed of a build."""
        values, recall, apply = self.values, self.scope.memo.get, self.scope.call
        lookup, add_step, add_call = values.__getitem__, self.steps.append, self.calls.append
        for step in steps:
            kernel, inputs, outputs, label = step
            key = (kernel, *map(lookup, inputs))
            call = recall(key) or apply(kernel, key[1:], label or next(iter(outputs), ""))
            results = call[0]
            if len(outputs) == 1 and outputs[0]:
                values[outputs[0]] = results[0]
            else:
                if len(results) < len(outputs):
                    raise ShapeError(f"{kernel.name} {label!r} has only {len(results)} outputs")
                values.update(zip(outputs, results, strict=False))
                values[""] = None
            add_step(step)
            add_call(call)

    def apply(self, kernel: Kernel, inputs: Sequence[str]) -> list[str]:
        """Append one step and name its outputs. If it fails, the graph stays as it was."""
        label = self.unused_name(kernel.name.rpartition("::")[2], numbered=True)
        with self.atomic():
            call = self.scope.call(kernel, [self.values[name] for name in inputs], label)
        count = len(call.outputs)
        outputs = [label] if count == 1 else [f"{label}.{i}" for i in range(count)]
        self.values.update(zip(outputs, call.outputs, strict=True))
        self.steps.append((kernel, inputs, outputs, label))
        self.calls.append(call)
        return outputs

    @contextmanager
    def atomic(self) -> Iterator[None]:
        """Undo what the block added if it raises."""
        tables: list[dict[Any, Any]] = [
            self.requirements,
            self.awaited,
            self.variables,
            self.ranges,
        ]
        tables += [self.values, self.inputs, self.constants, self.made, self.scope.memo]
        lengths, steps, made = list(map(len, tables)), len(self.steps), len(self.made)
        try:
            yield
        except BaseException:
            learned = len(self.requirements) > lengths[0] or len(self.ranges) > lengths[3]
            for key in list(self.made)[made:]:
                self._ordinals[key[:-1]] -= 1
            for table, length in zip(tables, lengths, strict=True):
                while len(table) > length:
                    table.popitem()
            del self.steps[steps:], self.calls[steps:]
            self.wanting_contents = {index for index in self.wanting_contents if index < steps}
            self._producers, self._indexed_steps = {}, 0
            if learned:
                self.scope.facts = self.declared_facts()
                for condition in self.requirements:
                    self.facts.add(condition)
            raise

    # Structure

    def producer(self, name: str) -> int | None:
        """The index of the step that makes a value."""
        for index in range(self._indexed_steps, len(self.steps)):
            self._producers.update(dict.fromkeys(filter(None, self.steps[index][2]), index))
        self._indexed_steps = len(self.steps)
        return self._producers.get(name)

    def output_names(self) -> list[str]:
        """A model's outputs; for a graph built by hand, the tensors that no other comes from."""
        if self.outputs is not None:
            return self.outputs
        read = {
            name
            for _, inputs, outputs, _ in self.steps
            if any(isinstance(self.values[output], TensorType | Composite) for output in outputs)
            for name in inputs
        }
        made = (name for _, _, outputs, _ in self.steps for name in outputs)
        return [n for n in made if n not in read and isinstance(self.values[n], TensorType)]
