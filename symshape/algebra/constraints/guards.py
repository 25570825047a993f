"""Conditions that hold only under a flag or a branch's condition.

`implies(guard, c)` is stored as `not guard or c`. This reads the guard back out of it.
"""

from __future__ import annotations

from collections.abc import Iterable

from symshape.algebra.expressions.functions import conjuncts
from symshape.algebra.expressions.nodes import Cond, Truth, Var, all_of, any_of, negate


def guarded(condition: Truth, guards: Iterable[Truth] = ()) -> tuple[Truth, Truth]:
    """A premise and what must hold if it does. The premise is True if there is none.

    It is made of flags, and of these `guards` or their opposites.
    """
    if not isinstance(condition, Cond) or condition.op != "or":
        return True, condition
    known = {part for guard in guards for part in (guard, *conjuncts(guard))}
    known |= {negate(guard) for guard in known}
    rest = set(condition.args)
    premises: list[Truth] = []
    for guard in sorted((g for g in known if isinstance(g, Cond)), key=lambda g: g.key):
        escapes = set(map(negate, conjuncts(guard)))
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
    return not others and isinstance(var, Var) and var.boolean
