"""Putting numbers or other symbols in the place of a symbol's variables."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from symshape.algebra import (
    Cond,
    RealVar,
    ShapeError,
    Truth,
    UndecidedError,
    Var,
    Variable,
    select,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.expressions.reals import real
from symshape.engine.ir.types import Value, map_formulas
from symshape.engine.messages import suggestions
from symshape.symbols import Ref, Symbol
from symshape.symbols.arithmetic import DivisionError
from symshape.symbols.base import as_symbol, kind_of
from symshape.symbols.host import host_of

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace


def substituted(host: Workspace, ref: Ref, short: Value, given: Mapping[object, object]) -> Value:
    """A scalar's formula with some variables replaced. `short` is its simplified formula.

    That is right only for legal values. Plain arithmetic also has a formula that rests on no fact,
    which serves for all others; a tensor's dim has none, and refuses them.
    """
    replacements = dict(_replacement(host, *item) for item in given.items())
    undefined = host.operations.divisions.conditions.get(ref.name, False)
    if substitute(undefined, replacements) is True:
        raise DivisionError(f"{text(undefined)}, so {text(short)} divides by zero")
    sources = host.sources(ref.name)
    plain = None if any(isinstance(source, str) for source in sources) else host.formula(ref)
    doubt = _doubt(host, replacements)
    if plain is not None and (
        doubt or not variables_of(short) >= variables_of(plain) & {*replacements}
    ):
        simplify = host.cases.simplified
        defined = {v: simplify(v) for v in variables_of(plain) if v not in replacements}
        return substitute(substitute(plain, defined), replacements)
    if doubt:
        raise doubt
    for variable in replacements:
        definition = host.cases.simplified(variable)
        if definition is not variable and variables_of(definition) & variables_of(short):
            raise ShapeError(f"{variable} is {text(definition)} here; substitute in that instead")
    return map_formulas(short, lambda formula: substitute(formula, replacements))


def _replacement(host: Workspace, key: object, value: object) -> tuple[Variable, Value]:
    host_of((key, value), host)
    if isinstance(key, str):
        variable = host.graph.variable_named(key)
        if variable is None:
            raise ShapeError(f"no dim is named {key!r}{suggestions(key, host.graph.variables)}")
    elif isinstance(key, Symbol) and key._host is not None:
        variable = host.variable_at(key._ref)
    else:
        raise TypeError(f"subs takes variables or their names as keys, not {key!r}")
    formula = host.parse(value) if isinstance(value, str) else as_symbol(value)._exact()
    kind = kind_of(formula)
    if isinstance(variable, RealVar) and kind in ("int", "float"):
        return variable, real(formula)
    if isinstance(variable, Var) and variable.boolean and kind == "bool":
        return variable, select(formula, 1, 0)
    if isinstance(variable, Var) and kind == "int":
        return variable, formula
    raise TypeError(f"{variable.name} cannot be {value!r}")


def _doubt(host: Workspace, replacements: Mapping[Variable, Value]) -> Exception | None:
    """Why the replacements may be illegal. A fact that ties them to other dims gets the benefit."""
    graph = host.graph
    facts: list[Truth] = [
        *(c for v in replacements if isinstance(v, Var) for c in graph.ranges[v].conditions(v)),
        *(c for c, stated in graph.requirements.items() if stated.kind != "case"),
    ]
    for fact in facts:
        if not isinstance(fact, Cond) or fact.variables.isdisjoint(replacements):
            continue
        claim = substitute(fact, replacements)
        verdict = host.cases.prove(claim)
        if verdict is False:
            return ShapeError(f"the substitution breaks {text(fact)}")
        if verdict is None and fact.variables <= replacements.keys():
            return UndecidedError(
                f"the formula holds where {text(fact)}; assume {text(claim)} first"
            )
    return None
