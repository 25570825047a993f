"""Make constraints readable: solve them, merge them, and drop those that others imply."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from symshape.algebra.components import components
from symshape.algebra.constraints.rewrite import rephrased
from symshape.algebra.constraints.solving import Sourced, include, solve_singles
from symshape.algebra.expressions.functions import conjuncts, implies
from symshape.algebra.expressions.nodes import (
    Cond,
    Truth,
    all_of,
    any_of,
    negate,
    size_of,
    sort_key,
    variables_of,
)
from symshape.algebra.facts import Facts
from symshape.algebra.simplify.simplifier import always_defined

_MAX_ROUNDS = 4  # a rewritten condition may be solved, and then help to rewrite another
_MAX_VARIABLES = 6  # in one condition; with more, no rewording makes it readable
_BLOCK = 64  # conditions that are compared with each other
_STEPS = 30_000  # for all proofs together, and a few more for each condition
_STEPS_PER_CONDITION = 200


def minimize(base: Facts, conditions: Sequence[Truth]) -> list[tuple[Truth, frozenset[int]]]:
    """Simpler conditions that together equal these, each with the indices of its sources.

    Every step swaps some conditions for others that are equivalent given those that stay. When the
    steps run out, the rest stay as they are.
    """
    base = base.rationed(_STEPS + _STEPS_PER_CONDITION * len(conditions))
    current: Sourced = {}
    for index, condition in enumerate(conditions):
        include(current, condition, frozenset((index,)))
    wide = {c: current.pop(c) for c in list(current) if len(variables_of(c)) > _MAX_VARIABLES}
    result = [*_minimize_all(base, _minimize_under_flags(base, current)).items(), *wide.items()]
    return sorted(result, key=lambda item: (size_of(item[0]) > 0, len(variables_of(item[0])) > 1))


def sharpened(facts: Facts) -> Facts:
    """A copy whose ranges include what `minimize` derives from the facts, as `h % 16 == 0`."""
    sharper = facts.copy()
    for condition, _ in minimize(*facts.declared()):
        if len(variables_of(condition)) == 1 and always_defined(facts, condition):
            sharper.add(condition)
    return sharper


def clashing(base: Facts, conditions: Sequence[Truth], new: Truth) -> list[int]:
    """The indices of a few conditions that refute `new`, all of which are needed."""
    refuted = negate(new)

    def needed(facts: Facts, indices: range) -> list[int]:  # Junker's QuickXplain
        if facts.holds(refuted):
            return []
        if len(indices) <= 1:
            return list(indices)
        early, late = indices[: len(indices) // 2], indices[len(indices) // 2 :]
        kept = needed(facts.given(all_of(conditions[i] for i in early)), late)
        return needed(facts.given(all_of(conditions[i] for i in kept)), early) + kept

    return needed(base, range(len(conditions)))


def _groups(conditions: Sourced) -> list[Sourced]:
    """Split conditions into groups that share no variable, which can be minimized separately."""
    return [{c: conditions[c] for c in group} for group in components(conditions, variables_of)]


def _minimize_all(base: Facts, conditions: Sourced) -> Sourced:
    groups = _groups(conditions)
    for index in sorted(range(len(groups)), key=lambda i: sum(map(size_of, groups[i]))):
        groups[index] = _minimize_group(base, groups[index])  # Easy groups go first.
    result: Sourced = {}
    for group in groups:
        for condition, sources in group.items():
            include(result, condition, sources)
    return result


def _minimize_under_flags(base: Facts, conditions: Sourced) -> Sourced:
    """Minimize the conditions for each value of a flag. One that both need is unconditional."""
    by_premise: dict[Truth, Sourced] = {}
    for condition, sources in conditions.items():
        premise, rest = guarded(condition)
        include(by_premise.setdefault(premise, {}), rest, sources)
    result = by_premise.pop(True, {})
    for premise, needs in by_premise.items():
        if base.prove(premise) is not False:
            by_premise[premise] = _minimize_all(base.given(premise), needs)
    for premise, needs in by_premise.items():
        otherwise = by_premise.get(negate(premise), {})
        for need, sources in needs.items():
            include(result, need if need in otherwise else implies(premise, need), sources)
    return result


def _minimize_group(base: Facts, current: Sourced) -> Sourced:
    for _ in range(_MAX_ROUNDS):
        solved, others = solve_singles(base, current)
        current = solved.copy()
        facts = _knowing(base, solved) if others else base
        waiting = sorted(others, key=sort_key)
        for condition in waiting:
            plainer = rephrased(facts, condition)
            include(current, plainer, others[condition])
            if condition is not waiting[-1] and not facts.is_exhausted:
                _learn(facts, [plainer])
        if False in current:
            return {False: current[False]}
        if current.keys() <= solved.keys() | others.keys():
            break
    kept: set[Truth] = set()
    for group in _groups(current):
        if group.keys() <= solved.keys():  # One variable's bounds and step are independent.
            kept.update(condition for condition in group if not base.holds(condition))
        else:
            kept.update(_independent_in_blocks(base, sorted(group, key=sort_key)))
    return {condition: sources for condition, sources in current.items() if condition in kept}


def _knowing(base: Facts, conditions: Iterable[Truth]) -> Facts:
    return _learn(base.copy(), conditions)


def _learn(facts: Facts, conditions: Iterable[Truth]) -> Facts:
    for condition in conditions:
        if always_defined(facts, condition):  # Otherwise `x//n >= 1` would make `n >= 1` redundant.
            facts.add(condition)
    return facts


def _independent_in_blocks(facts: Facts, conditions: list[Truth]) -> list[Truth]:
    """As `_independent`. To bound the cost, many conditions are first compared within blocks."""
    if len(conditions) > _BLOCK:
        blocks = (conditions[i : i + _BLOCK] for i in range(0, len(conditions), _BLOCK))
        conditions = [kept for block in blocks for kept in _independent(facts, block)]
    return conditions if len(conditions) > _BLOCK else _independent(facts, conditions)


def _independent(facts: Facts, conditions: list[Truth]) -> list[Truth]:
    """Drop each condition that the facts and the remaining ones imply, starting from the last."""
    if len(conditions) <= 1 or facts.is_exhausted:
        return [condition for condition in conditions if not facts.holds(condition)]
    early, late = conditions[: len(conditions) // 2], conditions[len(conditions) // 2 :]
    late = _independent(_knowing(facts, early), late)
    return _independent(_knowing(facts, late) if late else facts, early) + late


def guarded(condition: Truth, guards: Iterable[Truth] = ()) -> tuple[Truth, Truth]:
    """Split `implies(premise, rest)`, which is stored as `not premise or rest`, into its two parts.

    The premise is made of flags, and of these `guards` or their negations. It is True if there is
    no premise.
    """
    if not isinstance(condition, Cond) or condition.op != "or":
        return True, condition
    known = {g for guard in guards for g in (guard, *conjuncts(guard)) if isinstance(g, Cond)}
    rest = set(condition.conds)
    # Negating is costly, so a guard is negated only if the condition holds all of it.
    held = [
        guard for guard in known if rest.issuperset(guard.conds if guard.op == "or" else [guard])
    ]
    denied = {negate(part): part for part in rest}
    premises: list[Truth] = []
    for guard in sorted({*known, *map(negate, held)}, key=sort_key):
        escapes = {denied.get(part) for part in conjuncts(guard)}
        if escapes < rest:
            rest -= escapes
            premises.append(guard)
    flags = {part for part in rest if _is_flag(part)}
    if flags != rest:
        rest -= flags
        premises += map(negate, flags)
    return all_of(premises), any_of(rest)


def _is_flag(condition: Cond) -> bool:
    var, *others = condition.variables
    return not others and var.boolean
