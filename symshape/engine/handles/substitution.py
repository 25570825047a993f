"""Putting numbers or other symbols in the place of a symbol's variables."""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import TYPE_CHECKING, NamedTuple

from attrs import evolve

from symshape.algebra import (
    Cond,
    GuardError,
    RealVar,
    ShapeError,
    UndecidedError,
    Var,
    Variable,
    select,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.expressions.operators import real
from symshape.engine.ir import Ref, kind_of
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.replay import GraphDef, Pins
from symshape.engine.ir.rule_op import part_of
from symshape.engine.ir.types import TensorType, Value, variables_in
from symshape.engine.messages import suggestions
from symshape.symbols import DivisionError, Symbol
from symshape.symbols.base import as_symbol, is_formula
from symshape.symbols.host import host_of

if TYPE_CHECKING:
    from symshape.engine.handles.workspace import Workspace


class _Basis(NamedTuple):
    """A formula, and the conditions outside which it may be wrong."""

    formula: Value
    premises: list[Cond]


def substituted(host: Workspace, ref: Ref, short: Value, given: Mapping[object, object]) -> Ref:
    """A scalar with some variables replaced. `short` is its formula, simplified under the facts.

    The facts need not hold of the new values. So plain arithmetic is done again without them, and
    a tensor's dim is refused unless all that its formula rests on is proven of the new values.
    """
    replacements = dict(_replacement(host, *item) for item in given.items())
    undefined = host.operations.divisions.conditions.get(ref.name, False)
    if substitute(undefined, replacements) is True:
        raise DivisionError(f"{text(undefined)}, so {text(short)} divides by zero")
    basis = _of_arithmetic(host, ref)
    if basis is not None:
        return _replaced(host, basis, replacements, variables_of(basis.formula))
    facts = [*_premises(host.graph), *_inherited(host, ref)]
    try:
        return _replaced(host, _Basis(short, facts), replacements)
    except UndecidedError:
        basis = _of_own_nodes(host, ref)
        if basis is None:
            raise
    return _replaced(host, basis, replacements)


def _replaced(
    host: Workspace,
    basis: _Basis,
    replacements: Mapping[Variable, Value],
    literal: Set[Variable] = frozenset(),
) -> Ref:
    """A variable that a fact defines by the replaced ones follows them, but not `literal` ones."""
    followed = replacements.keys() - literal
    complete = dict(replacements)
    for variable in variables_in((basis.formula, *basis.premises)) if followed else ():
        definition = host.cases.simplified(variable)
        if variable not in replacements and not followed.isdisjoint(variables_of(definition)):
            complete[variable] = substitute(definition, replacements)
    claims = {
        fact: fact if fact.variables.isdisjoint(complete) else substitute(fact, complete)
        for fact in basis.premises
    }
    verdicts = {f: host.cases.prove(claim) for f, claim in claims.items() if claim is not f}
    for fact, verdict in verdicts.items():
        if verdict is False:
            refusal = GuardError if fact in _guards(host.graph) else ShapeError
            raise refusal(f"the substitution breaks {text(fact)}", condition=text(fact))
    for fact, verdict in verdicts.items():
        if verdict is None:
            advice = f"assume {text(claims[fact])} first"
            raise UndecidedError(f"the formula holds where {text(fact)}; {advice}")
    formula = substitute(basis.formula, complete)
    premises = [claim for claim in claims.values() if isinstance(claim, Cond)]
    if not premises:
        return host.ref_of(formula)
    name = host.derived.unused_name("formula")
    host.derived.values[name], host.derived.premises[name] = formula, premises
    host.operations.divisions.note_formula(name, formula)
    return Ref(name)


def _roots(host: Workspace, ref: Ref) -> list[str]:
    """The values of the graph that arithmetic on symbols has read to compute this one."""
    derived = host.derived
    makers = (derived.makers[n] for n in derived.ancestry([ref.name], {}) if n in derived.makers)
    read = [ref.name, *(name for maker in makers for name in maker.node.inputs)]
    return [name for name in read if name not in derived.values]


def _inherited(host: Workspace, ref: Ref) -> list[Cond]:
    """What the results of earlier substitutions in this value rest on."""
    derived = host.derived
    return [c for name in derived.ancestry([ref.name], {}) for c in derived.premises.get(name, ())]


def _of_arithmetic(host: Workspace, ref: Ref) -> _Basis | None:
    """The formula that no fact has simplified. None if it comes from a tensor or an analysis."""
    if _roots(host, ref) or host.cases.is_marked(ref):
        return None
    formula = part_of(host.derived.computed_from({}, ref.name), ref.path)
    return _Basis(formula, _inherited(host, ref)) if is_formula(formula) else None


def _of_own_nodes(host: Workspace, ref: Ref) -> _Basis | None:
    """The formula that the nodes behind a value give alone, without stated facts or assumptions."""
    if host.cases.is_marked(ref):
        return None
    graph, names, nodes = host.graph, set(_roots(host, ref)), []
    for node in reversed(graph.nodes):
        if not names.isdisjoint(node.outputs):
            nodes.append(node)
            names.update(filter(None, node.inputs))
    definition = GraphDef.of(graph)
    definition = evolve(definition, nodes=nodes[::-1], outputs=None, assuming=frozenset())
    try:
        bare = definition.replay(Pins())
        formula = part_of(host.derived.computed_from(bare.values, ref.name), ref.path)
    except (LookupError, TypeError, ShapeError):  # Without the facts, a rank is not known.
        return None
    inputs = (graph.inputs[name] for name in graph.inputs if name in names)
    sizes = [size >= 0 for x in inputs if isinstance(x, TensorType) for size in x.dims or ()]
    declared = [c for c in sizes if isinstance(c, Cond)]
    premises = [*_premises(bare), *declared, *_guards(graph), *_inherited(host, ref)]
    is_ours = all(v in graph.variables.values() for v in variables_in((formula, *premises)))
    return _Basis(formula, premises) if is_formula(formula) and is_ours else None


def _premises(graph: Graph) -> list[Cond]:
    ranges = (c for variable, range_ in graph.ranges.items() for c in range_.conditions(variable))
    required = (c for c, stated in graph.requirements.items() if stated.kind != "case")
    return [fact for fact in (*ranges, *required) if isinstance(fact, Cond)]


def _guards(graph: Graph) -> list[Cond]:
    return [condition for condition, stated in graph.requirements.items() if stated.kind == "guard"]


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
    if isinstance(value, Symbol) and value._host is not None:
        plain = _of_arithmetic(host, value._ref)  # A later substitution may break the facts.
        formula = formula if plain is None or plain.premises else plain.formula
    kind = kind_of(formula)
    if isinstance(variable, RealVar) and kind in ("int", "float"):
        return variable, real(formula)
    if isinstance(variable, Var) and variable.boolean and kind == "bool":
        return variable, select(formula, 1, 0)
    if isinstance(variable, Var) and kind == "int":
        return variable, formula
    raise TypeError(f"{variable.name} cannot be {value!r}")
