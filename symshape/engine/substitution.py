"""`Symbol.subs`: replacing the variables of a scalar with numbers or other formulas.

The facts need not hold for the new values. So plain arithmetic is computed again without any fact,
and a tensor's dim is refused unless every fact that its formula may use is proven for them.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from typing import NamedTuple

from attrs import evolve

from symshape.algebra import (
    Cond,
    Expr,
    GuardError,
    Int,
    Real,
    RealVar,
    Scalar,
    ShapeError,
    UndecidedError,
    Variable,
    any_of,
    select,
    substitute,
    text,
    variables_of,
)
from symshape.algebra.expressions.operators import real
from symshape.engine.cases import Cases
from symshape.engine.derived import DerivedValues, DivisionError, rounds_non_finite, undefined_when
from symshape.engine.ir.graph import Graph
from symshape.engine.ir.types import Ref, Value, dims_in, is_formula, variables_in
from symshape.engine.loops import loop_bounds
from symshape.engine.specialize import GraphDef, SpecializationKey


class Basis(NamedTuple):
    """A formula, and the conditions outside which it may be wrong."""

    formula: Scalar
    premises: list[Cond]


def substituted(
    cases: Cases, ref: Ref, short: Scalar, replacements: Mapping[Variable, Basis]
) -> Ref:
    """A scalar with some variables replaced. `short` is its formula, simplified under the facts."""
    formulas = {variable: basis.formula for variable, basis in replacements.items()}
    undefined = cases.derived.undefined_when([ref.name])
    still_undefined = substitute(undefined, formulas)
    if still_undefined is True:
        raise DivisionError(f"{text(undefined)}, so {text(short)} divides by zero")
    formula, premises = _substituted(cases, ref, short, formulas)
    premises += [premise for basis in replacements.values() for premise in basis.premises]
    if not premises and still_undefined is undefined_when(formula):
        return cases.derived.ref_of(formula)
    result = cases.derived.add_with_premises(formula, premises)
    # The division may have been simplified away, as in `0 // n`.
    cases.derived.note_division(result.name, any_of([still_undefined, undefined_when(formula)]))
    return result


def _substituted(
    cases: Cases, ref: Ref, short: Scalar, replacements: Mapping[Variable, Scalar]
) -> Basis:
    derived = cases.derived
    if basis := _of_arithmetic(derived, ref):
        return _replaced(cases, basis, replacements, variables_of(basis.formula))
    # Unrolling and tiling take a loop variable past its bounds, so those are best left unused.
    is_in_loop = not replacements.keys().isdisjoint(loop_bounds(cases.graph).values())
    if is_in_loop and (basis := _of_own_nodes(derived, ref)):
        return _replaced(cases, basis, replacements)
    try:
        return _replaced(cases, _under_all_facts(derived, ref, short), replacements)
    except UndecidedError:
        basis = None if is_in_loop else _of_own_nodes(derived, ref)
        if basis is None:
            raise
    return _replaced(cases, basis, replacements)


def basis_of(derived: DerivedValues, ref: Ref, short: Scalar) -> Basis:
    """A scalar's formula, with as few premises as can be found without inferring a node again."""
    basis = _of_arithmetic(derived, ref)
    if basis is None and all(name in derived.graph.inputs for name in _roots(derived, ref)):
        basis = _of_own_nodes(derived, ref)
    return basis or _under_all_facts(derived, ref, short)


def converted(variable: Variable, formula: Value) -> Scalar | None:
    """A formula in the form that can replace this variable, or None if it is of another kind."""
    if isinstance(formula, Cond | bool):
        return select(formula, 1, 0) if variable.boolean else None
    if variable.boolean:
        return formula if formula in (0, 1) and isinstance(formula, int) else None
    if isinstance(variable, RealVar):
        return real(formula) if isinstance(formula, Int | Real | int | float) else None
    return formula if isinstance(formula, Int | int) else None


def _replaced(
    cases: Cases,
    basis: Basis,
    replacements: Mapping[Variable, Scalar],
    literal: Set[Variable] = frozenset(),
) -> Basis:
    """Substitute, and prove the premises for the new values.

    A variable that the facts define in terms of replaced ones is replaced too. The `literal`
    variables do not count for that.
    """
    followed = replacements.keys() - literal
    complete = dict(replacements)
    for variable in variables_in((basis.formula, *basis.premises)) if followed else ():
        definition = cases.simplified(variable)
        if variable not in replacements and not followed.isdisjoint(variables_of(definition)):
            complete[variable] = substitute(definition, replacements)
    claims = {
        fact: fact if fact.variables.isdisjoint(complete) else substitute(fact, complete)
        for fact in basis.premises
    }
    verdicts = {f: cases.prove(claim) for f, claim in claims.items() if claim is not f}
    for fact, verdict in verdicts.items():
        if verdict is False:
            refusal = GuardError if fact in _guards(cases.graph) else ShapeError
            raise refusal(f"the substitution breaks {text(fact)}", condition=text(fact))
    for fact, verdict in verdicts.items():
        if verdict is None:
            advice = f"assume {text(claims[fact])} first"
            raise UndecidedError(f"the formula holds where {text(fact)}; {advice}")
    if substitute(undefined_when(basis.formula, rounds_non_finite), complete) is True:
        raise ShapeError(f"with these values, {text(basis.formula)} rounds an infinity or NaN")
    premises = [claim for claim in claims.values() if isinstance(claim, Cond)]
    return Basis(substitute(basis.formula, complete), premises)


def _roots(derived: DerivedValues, ref: Ref) -> list[str]:
    """The values of the graph that arithmetic on symbols has read to compute this one."""
    makers = (derived.makers[n] for n in derived.ancestry([ref.name], {}) if n in derived.makers)
    read = [ref.name, *(name for node in makers for name in node.inputs)]
    return [name for name in read if name not in derived.values]


def _inherited(derived: DerivedValues, ref: Ref) -> list[Cond]:
    """The premises of the earlier substitutions that a value depends on."""
    return [c for name in derived.ancestry([ref.name], {}) for c in derived.premises.get(name, ())]


def _under_all_facts(derived: DerivedValues, ref: Ref, short: Scalar) -> Basis:
    return Basis(short, [*_premises(derived.graph), *_inherited(derived, ref)])


def _of_arithmetic(derived: DerivedValues, ref: Ref) -> Basis | None:
    """The formula that no fact has simplified. None if it comes from a tensor or an analysis."""
    if _roots(derived, ref) or derived.is_usual_only(ref):
        return None
    try:
        return _basis(derived.computed_from({}, ref), _inherited(derived, ref))
    except LookupError:  # Without the facts, the length of a list is not known.
        return None


def _of_own_nodes(derived: DerivedValues, ref: Ref) -> Basis | None:
    """The formula from only the nodes that a value depends on, without facts or assumptions."""
    if derived.is_usual_only(ref):
        return None
    graph, roots = derived.graph, _roots(derived, ref)
    nodes = [graph.nodes[index] for index in sorted(graph.nodes_behind(roots))]
    definition = evolve(GraphDef.of(graph), nodes=nodes, outputs=None, assuming=frozenset())
    try:
        bare = definition.build(SpecializationKey())
        formula = derived.computed_from(bare.values, ref)
    except (LookupError, TypeError, ShapeError):  # Without the facts, a rank is not known.
        return None
    read = {*roots, *(name for node in nodes for name in node.inputs)}
    inputs = tuple([declared for name, declared in graph.inputs.items() if name in read])
    sizes = [size >= 0 for declared in inputs for size in dims_in(declared) or ()]
    nonnegative = [c for c in sizes if isinstance(c, Cond)]
    own = _premises(bare)
    if not nodes:  # Only the ranges of the inputs' own dims can have shortened the formula.
        own = [fact for fact in own if not fact.variables.isdisjoint(variables_in(inputs))]
    inherited = [c for name in sorted(read) for c in derived.premises.get(name, ())]
    premises = [*own, *nonnegative, *_guards(graph), *inherited, *_inherited(derived, ref)]
    is_ours = all(v in graph.variables.values() for v in variables_in((formula, *premises)))
    return _basis(formula, premises) if is_ours else None


def _basis(formula: Value, premises: list[Cond]) -> Basis | None:
    if isinstance(formula, Expr | int | float) and is_formula(formula):
        return Basis(formula, premises)
    return None


def _premises(graph: Graph) -> list[Cond]:
    ranges = (c for variable, range_ in graph.ranges.items() for c in range_.conditions(variable))
    required = (c for c, stated in graph.requirements.items() if stated.kind != "case")
    return [fact for fact in (*ranges, *required) if isinstance(fact, Cond)]


def _guards(graph: Graph) -> list[Cond]:
    return [condition for condition, stated in graph.requirements.items() if stated.kind == "guard"]
