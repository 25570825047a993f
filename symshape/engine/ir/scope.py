"""What is known while a graph is built: `ShapeEnv` for the whole, `Scope` for one path in it."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

from attrs import frozen

from symshape.algebra import (
    Cond,
    Dim,
    Expr,
    Facts,
    Role,
    Scalar,
    Truth,
    Var,
    Variable,
    conjuncts,
    eq,
    implies,
    variables_of,
)
from symshape.algebra.expressions.intervals import StridedInterval, spanning
from symshape.algebra.expressions.nodes import linear_in
from symshape.engine.ir.types import (
    ConditionalType,
    Dims,
    DType,
    Element,
    TensorType,
    Value,
    ValueRange,
)
from symshape.engine.trail import Trail
from symshape.pickling import stored_as

_SOURCE_WORDS = 3  # of a node's name that a variable's name keeps: "/flows.0/Cast_2" is "0_Cast_2"
_WORD, _NOT_IN_A_NAME = re.compile(r"[A-Za-z0-9]+"), re.compile(r"\W")

# Identifies a variable that a rule made: the node's label, the hint, the role, whether it is a
# flag, and its number among such variables of that node.
Site: TypeAlias = tuple[str, str, Role, bool, int]

# declared: a fact that the user stated.
# constraint: what an operator needs in order to run.
# bound: the range of a data-dependent size.
# guard: a condition under which a traced program took the path that was recorded.
# case: rules out a rare legal size, such as zero, to keep formulas short. No proof uses it.
# limit: a size is small enough for float32, int32 or int64. Proofs may use it.
RequirementKind: TypeAlias = Literal["declared", "constraint", "bound", "guard", "case", "limit"]
AssumptionKind: TypeAlias = Literal["case", "limit"]
ASSUMPTIONS: tuple[AssumptionKind, ...] = ("case", "limit")


class Requirement(NamedTuple):
    """A condition to check at run time, and the index of the node that first stated it."""

    condition: Cond
    kind: RequirementKind
    node: int


@stored_as("range")
@frozen
class Range:
    """What is declared about an integer variable. None stands for no bound."""

    low: int | None = 0
    high: int | None = None
    divisor: int = 1
    remainder: int = 0

    def __iter__(self) -> Iterator[int | None]:
        return iter((self.low, self.high, self.divisor, self.remainder))

    def declare(self, facts: Facts, variable: Var) -> None:
        facts.declare(variable, self.low, self.high, self.divisor, self.remainder)

    def conditions(self, variable: Var) -> list[Truth]:
        return [
            self.low is None or variable >= self.low,
            self.high is None or variable <= self.high,
            self.divisor == 1 or eq(variable % self.divisor, self.remainder),
        ]

    @property
    def interval(self) -> StridedInterval:
        low = -math.inf if self.low is None else self.low
        high = math.inf if self.high is None else self.high
        return spanning(low, high, self.divisor, self.remainder)


def facts_of(ranges: Mapping[Var, Range], conditions: Iterable[Truth] = ()) -> Facts:
    facts = Facts()
    for variable, declared in ranges.items():
        declared.declare(facts, variable)
    for condition in conditions:
        facts.add(condition)
    return facts


def is_on_dims(formula: Scalar) -> bool:
    """Whether a request's sizes decide it, without any tensor's contents."""
    return not isinstance(formula, Expr) or all(v.role == "dim" for v in formula.variables)


def is_fact(stated: Requirement) -> bool:
    """Whether proofs may use it. A limit on tensor contents is checked only if they are given."""
    return stated.kind != "limit" or is_on_dims(stated.condition)


def is_on_inputs(condition: Truth) -> bool:
    """Whether a request decides it: its sizes, its flags and its scalar inputs."""
    if not isinstance(condition, Cond):
        return True
    return all(variable.role in ("dim", "value") for variable in condition.variables)


class ShapeEnv:
    """The names, variables and requirements of a graph. It knows nothing of nodes.

    Only its own methods write its tables, and they record each change on the `trail`. `revision`
    changes with every change. `constraints_revision` changes only with those that can affect which
    requests are legal, or which values they give the variables.
    """

    def __init__(
        self,
        assuming: Collection[AssumptionKind] = ASSUMPTIONS,
        made: dict[Site, Var] | None = None,
        pinned: Mapping[Variable, int | float] | None = None,
        trail: Trail | None = None,
    ) -> None:
        """A specialization passes the variables that were `made` before, and `pinned` values."""
        self.trail = trail or Trail()
        self.revision = self.constraints_revision = 0
        self.assuming = frozenset(assuming)  # the kinds of assumption that rules may make

        self.values: dict[str, Value] = {"": None}
        self.variables: dict[str, Variable] = {}
        self.aliases: dict[str, str] = {}  # other names of variables
        self.made = {} if made is None else made  # the variables that rules have made
        self.pinned = dict(pinned or {})  # the variables that a specialization gives a value

        self.ranges: dict[Var, Range] = {}
        self.requirements: dict[Cond, Requirement] = {}
        self.premises: Sequence[Cond] = ()  # what a specialization takes as given
        self.proof_steps: int | None = None  # a specialization's budget for all its proofs
        self.ceilings: dict[Dim, Dim] = {}  # the upper bounds of data-dependent sizes
        # Bounds on elements that are taken not to overflow. Updates check them, but they are not
        # listed as assumptions: nearly all shape arithmetic overflows int64 at some absurd size.
        self.magnitudes: dict[Expr, int] = {}
        # An update needs a specialization if it gives a value to a formula that a rule needed as a
        # constant, or gives the elements of an input to the node at one of these indices.
        self.awaited: dict[Expr, None] = {}
        self.wanting_contents: dict[int, None] = {}
        self.conditionals: dict[ConditionalType, bool] = {}  # true once the facts decide one

        # This grows whenever a rule does more than compute types from its inputs' types.
        self.effects = 0
        # If copies of a graph share results, those that have learned the same things in the same
        # order have the same `history`. The table leads from a history and a change to the next.
        self.history = 0
        self._histories: dict[tuple[int, Hashable], int] | None = None
        self.memo_barrier = 0  # If this changes while a rule runs, its result is not memoised.
        self.nested_count = 0  # the nodes inferred inside subgraphs and functions
        self._reserved = {variable.name for variable in self.made.values()}
        self._suffixes: dict[str, int] = {}  # the next number for each stem of a name
        self._generated_label = ""  # the last label that was made up, rather than a model's own
        self._ordinals: dict[tuple[str, str, Role, bool], int] = {}
        self._types: dict[object, TensorType] = {}  # by their parts, or by an equal type
        self.scope = Scope(self, Facts())

    @property
    def facts(self) -> Facts:
        return self.scope.facts

    def current_node(self) -> int:
        """The index of the node that is being inferred."""
        return 0

    def touch(self) -> None:
        """Start a new revision."""
        self.trail.save(self, "revision")
        self.revision = self.trail.new_revision()

    def touch_constraints(self, change: Hashable = None) -> None:
        """Start a new revision, in which other requests may be legal. See `note_change` too."""
        self.touch()
        self.trail.save(self, "constraints_revision")
        self.constraints_revision = self.revision
        self.note_change(change)

    def note_change(self, change: Hashable) -> None:
        """Count an effect, and continue the `history` with a description of it.

        None stands for a change that equals no other, and `()` for one that no rule can see.
        """
        self.effects += 1
        if self._histories is not None and change != ():
            step = self.history, object() if change is None else change
            self.trail.save(self, "history")
            self.history = self._histories.setdefault(step, len(self._histories) + 1)

    def prevent_memo(self) -> None:
        """Keep the result of the running rule out of the memo."""
        self.memo_barrier += 1
        self.effects += 1

    # Names

    def variable_named(self, name: str) -> Variable | None:
        variable = self.variables.get(name)
        return self.variables.get(self.aliases.get(name, name)) if variable is None else variable

    def unused_name(self, stem: str, numbered: bool = False) -> str:
        """A name that no variable has. A `numbered` one has a suffix, and no value has it."""
        name = stem
        while (
            name in self.variables
            or name in self.aliases
            or (numbered and (name == stem or name in self.values))
        ):
            number = self._suffixes.get(stem, 0)
            self.trail.put(self._suffixes, stem, number + 1)
            name = f"{stem}_{number}"
        return name

    def add_alias(self, alias: str, name: str) -> None:
        self.touch()
        self.trail.put(self.aliases, alias, name)

    def retire(self, name: str) -> None:
        """Rename a variable, so that its name is free for a new declaration."""
        other = self.unused_name(name)
        self.touch()
        self.trail.save(self, "variables")
        self.variables = {other if key == name else key: v for key, v in self.variables.items()}

    def _variable_name(self, label: str, hint: str, role: Role) -> str:
        """A data-dependent size is named after its node, and has a numbered name as an alias."""
        stem = _NOT_IN_A_NAME.sub("_", hint)
        numbered = self._unreserved_name(stem, numbered=role in ("data", "unknown"))
        source = "_".join(_WORD.findall(label)[-_SOURCE_WORDS:])
        if role != "data" or label == self._generated_label or not source:
            return numbered
        has_stem = source.lower().startswith(stem)
        name = self._unreserved_name(source if has_stem else f"{stem}_{source}")
        if name[0].isdigit() or name in self.values or name == label:
            return numbered
        if name != numbered:
            self.add_alias(numbered, name)
        return name

    def _unreserved_name(self, stem: str, numbered: bool = False) -> str:
        name = self.unused_name(stem, numbered)
        while name in self._reserved:  # In a specialization, a later node may make that variable.
            name = self.unused_name(stem, numbered=True)
        return name

    # Variables

    def declare(self, variable: Variable, declared: Range | None = None, name: str = "") -> None:
        if isinstance(variable, Var):
            declared = declared or Range()
            declared.declare(self.facts, variable)
            self.trail.record(self.scope.discard_facts)
            self.trail.put(self.ranges, variable, declared)
        self.touch_constraints(("variable", variable, declared))
        self.trail.put(self.variables, name or variable.name, variable)

    def fresh(self, label: str, hint: str, role: Role, low: int | None, boolean: bool) -> Var | int:
        """A new variable. A specialization gets the original graph's, or its pinned value."""
        self.prevent_memo()
        place = (label, hint, role, boolean)
        self.trail.put(self._ordinals, place, self._ordinals.get(place, 0) + 1)
        site = (*place, self._ordinals[place])
        if site not in self.made:
            name = self._variable_name(label, hint, role)
            self.trail.put(self.made, site, Var(name, role, boolean))
        variable = self.made[site]
        self.declare(variable, Range(low, 1 if boolean else None))
        return int(self.pinned[variable]) if variable in self.pinned else variable

    def forget(self, local: Set[Variable]) -> None:
        """Remove variables that the running rule made for a loop's body. No update can give them.

        This needs no record on the trail, since a rollback would remove them too.
        """
        for variable in local:
            self.variables.pop(variable.name, None)
        for formula in [f for f in self.awaited if not local.isdisjoint(f.variables)]:
            del self.awaited[formula]

    # Requirements

    def record(self, condition: Cond, kind: RequirementKind) -> None:
        """Have every request check a condition. This does not add it to the facts."""
        if condition not in self.requirements:
            self.touch_constraints((kind, condition))
            stated = Requirement(condition, kind, self.current_node())
            self.trail.put(self.requirements, condition, stated)

    def note_ceiling(self, size: Dim, ceiling: Dim) -> None:
        self.note_change(("ceiling", size, ceiling))
        self.trail.put(self.ceilings, size, ceiling)

    def note_magnitude(self, element: Expr, bound: int) -> None:
        if bound < self.magnitudes.get(element, math.inf):
            # Only updates read a bound on dims alone. Rules read the others too.
            self.touch_constraints(() if is_on_dims(element) else ("magnitude", element, bound))
            self.trail.put(self.magnitudes, element, bound)

    def await_values(self, formulas: Iterable[Expr]) -> None:
        for formula in formulas:
            if formula not in self.awaited:
                self.touch_constraints(("awaited", formula))
                self.trail.put(self.awaited, formula, None)

    @contextmanager
    def awaiting_nothing(self) -> Iterator[None]:
        """Ignore the formulas that rules await in a `with` block, whose inputs are made up."""
        awaited, self.awaited = self.awaited, dict(self.awaited)
        try:
            yield
        finally:
            self.awaited = awaited

    def want_contents(self) -> None:
        self.touch_constraints("contents")
        self.trail.put(self.wanting_contents, self.current_node(), None)
        self.prevent_memo()  # The next such node must be listed too.

    @property
    def has_assumptions(self) -> bool:
        return any(stated.kind in ASSUMPTIONS for stated in self.requirements.values())

    def stated(self) -> list[Truth]:
        """What the user has declared or assumed, except that sizes are not negative."""
        ranges = [
            condition
            for variable, declared in self.ranges.items()
            if variable.role == "dim" and not variable.boolean
            for condition in declared.conditions(variable)
            if isinstance(condition, Cond) and condition != (variable >= 0)
        ]
        return [*ranges, *(r.condition for r in self.requirements.values() if r.kind == "declared")]

    def relearned_facts(self) -> Facts:
        """The facts, computed again from the tables."""
        facts = facts_of(self.ranges)
        if self.proof_steps is not None:
            facts = facts.rationed(self.proof_steps)
        for premise in self.premises:
            facts.add(premise)
        for stated in filter(is_fact, self.requirements.values()):
            facts.add(stated.condition)
        return facts

    # Types

    def intern(
        self,
        dims: Dims | None,
        dtype: DType | None,
        values: tuple[Element, ...] | None = None,
        ranges: tuple[ValueRange, ...] | None = None,
        open_rank: Dim | None = None,
    ) -> TensorType:
        """The graph's only type with these parts, so that the memo can compare by identity."""
        # The key must tell None from float64, and -0.0 from 0.0, although they compare equal.
        signs = repr(values) if values and dtype and dtype.kind == "f" and 0 in values else ""
        key = (dims, dtype is None, dtype, values, signs, ranges, open_rank)
        found = self._types.get(key)
        if found is None:
            found = self._types[key] = TensorType(dims, dtype, values, ranges, open_rank)
        return found


class Scope:
    """The facts on one path through a graph: at its top level, or in a branch or a loop's body.

    A branch knows its `condition` and all that its parent knew when it began. The parent learns
    that the condition implies whatever the branch learns. From a `detached` branch, the parent
    learns only the assumptions.
    """

    def __init__(
        self,
        env: ShapeEnv,
        facts: Facts,
        parent: Scope | None = None,
        condition: Truth = True,
        detached: bool = False,
    ) -> None:
        self.env, self.facts, self.parent = env, facts, parent
        self.condition, self.detached = condition, detached
        # What a branch, or any branch inside it, has made and learned.
        self.made: set[Variable] = set()
        self.learned: dict[Cond, RequirementKind] = {}
        # A loop's variables. Limits on them are not passed up, as the loop checks them itself.
        self.counters: frozenset[Expr] = frozenset()
        self.remembered: dict[Hashable, Dim] = {}  # see `Tracking.remember`

    @cached_property
    def facts(self) -> Facts:
        """A fact cannot be removed, so after a rollback all are computed again when next read."""
        return self.env.relearned_facts()

    def discard_facts(self) -> None:
        vars(self).pop("facts", None)

    def replace_facts(self, copy: Facts) -> None:
        """Continue with a copy of the facts, so that a rollback can return to the original."""
        self.env.trail.save(self, "facts")
        self.facts = copy

    def branch(self, condition: Truth, detached: bool = False) -> Scope:
        return Scope(self.env, self.facts.given(condition), self, condition, detached)

    # Learning

    def add_fact(self, condition: Cond) -> None:
        facts = self.facts
        if self.parent is None:
            self.env.touch_constraints(("fact", condition))
            self.env.trail.record(self.discard_facts)
        facts.add(condition)

    def learn(self, condition: Cond, kind: RequirementKind) -> list[Cond]:
        """Take an undecided condition as a fact, here and in the enclosing scopes.

        Gives the conditions that requests must therefore meet.
        """
        self.add_fact(condition)
        if self.parent is None:
            implied = self._implied_for_dims(condition) if kind == "constraint" else ()
            needed = [condition, *implied]
            for part in needed:
                self.env.record(part, kind)
            return needed
        self.learned.setdefault(condition, kind)
        if kind in ASSUMPTIONS:
            outer: Truth = condition if self.counters.isdisjoint(condition.variables) else True
        else:
            outer = True if self.detached else implies(self.condition, condition)
        if isinstance(outer, Cond) and not self.parent.facts.holds(outer):
            return self.parent.learn(outer, kind)
        return []

    def assume(self, condition: Cond, kind: AssumptionKind) -> bool:
        """Make an undecided assumption, if something can check it."""
        on_contents: set[Expr] = {v for v in condition.variables if v.role != "dim"}
        if on_contents and kind != "limit":
            return False  # A program returns shapes before the contents are known.
        scope, on_counters = self, False
        while on_contents and scope.parent is not None:
            on_counters |= not on_contents.isdisjoint(scope.counters)
            on_contents -= scope.counters
            if not on_contents.isdisjoint(scope.made):
                return False  # No update can give a variable that a body made.
            scope = scope.parent
        if on_contents and not on_counters:
            # A request need not give that size, so this is checked if possible but never learned.
            self.env.record(condition, kind)
        else:
            self.learn(condition, kind)
        return True

    def is_local(self, formula: Expr) -> bool:
        """Whether it has a variable of an enclosing branch or loop, which no request can give."""
        if self.parent is None:
            return False
        return not self.made.isdisjoint(formula.variables) or self.parent.is_local(formula)

    def restate(self, condition: Cond, kind: RequirementKind) -> list[Cond]:
        """Note that one more operation needs a condition that is already proven."""
        env = self.env
        # The proof may use a fact about the data, which no update checks until the data exist.
        unchecked = env.ceilings and kind == "constraint" and self.parent is None
        if condition in env.requirements or (unchecked and is_on_dims(condition)):
            env.record(condition, kind)
            return [condition]
        return []

    def _implied_for_dims(self, condition: Cond) -> Iterator[Cond]:
        """The conditions on dims that follow from a condition on data-dependent sizes.

        If `count <= n`, then `count >= k` needs `n >= k`.
        """
        for part in () if is_on_dims(condition) else conjuncts(condition):
            for slack in self._slacks(part):
                needed = self._at_ceilings(slack) >= 0
                if isinstance(needed, Cond) and is_on_dims(needed):
                    yield needed

    def _slacks(self, condition: Truth) -> list[Dim]:
        """Formulas that are not negative where a comparison holds."""
        if not isinstance(condition, Cond) or condition.op not in ("ge", "eq", "ne"):
            return []
        (value,) = condition.ints
        if condition.op == "ne":
            return [value - 1] if self.facts.holds(value >= 0) else []
        return [value] if condition.op == "ge" else [value, -value]

    def _at_ceilings(self, formula: Dim) -> Dim:
        """Bound a formula from above, by putting in the upper bound of each data-dependent size."""
        for variable, ceiling in reversed(self.env.ceilings.items()):
            if not isinstance(variable, Var) or variable not in variables_of(formula):
                continue
            linear = linear_in(formula, variable)
            if linear is not None:
                factor, rest = linear
                formula = factor * ceiling + rest if factor > 0 else formula
        return formula

    def fresh(
        self, label: str, hint: str, role: Role, low: int | None, boolean: bool = False
    ) -> Dim:
        variable = self.env.fresh(label, hint, role, low, boolean)
        scope: Scope | None = self
        while scope is not None and scope.parent is not None and isinstance(variable, Expr):
            scope.facts.declare(variable, low, 1 if boolean else None)
            scope.made.add(variable)
            scope = scope.parent
        return variable
