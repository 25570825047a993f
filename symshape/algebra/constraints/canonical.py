"""Give sizes that are provably equal one canonical form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable

from symshape.algebra.expressions.nodes import Dim, Int, Sum, eq, sort_key
from symshape.algebra.expressions.walking import rebuild
from symshape.algebra.facts import Facts
from symshape.algebra.simplify.simplifier import always_defined

_MAX_COMPARED = 8  # forms that one dim is compared with; all pairs would be quadratic
_MAX_VARIABLES = 12  # in one dim; each comparison has to check the facts on all of them
_MAX_ATOMS = 12  # in a sum whose atoms are compared; a chain of branches adds one for each
_STEPS = 10_000  # for all proofs together, and a few more for each dim
_STEPS_PER_DIM = 50


def canonicalize(facts: Facts, dims: Iterable[Dim]) -> dict[Dim, Dim]:
    """Map each dim to the shortest of these dims that is provably equal to it."""
    simplified = {dim: facts.simplify(dim) for dim in dict.fromkeys(dims)}
    facts = facts.rationed(_STEPS + _STEPS_PER_DIM * len(simplified))
    # Do the factors first. Products of equal factors are then identical without a proof.
    sums = [d for d in simplified.values() if isinstance(d, Sum) and len(d.args) <= _MAX_ATOMS]
    atoms = _shortest(facts, [atom for dim in sums for atom in dim.ints])
    rebuilt: dict[Dim, Dim] = {
        dim: rebuild(dim, [atoms.get(atom, atom) for atom in dim.ints]) for dim in sums
    }
    simplified = {dim: rebuilt.get(short, short) for dim, short in simplified.items()}
    final = _shortest(facts, simplified.values())
    return {dim: final.get(short, short) for dim, short in simplified.items()}


def _shortest(facts: Facts, dims: Iterable[Dim]) -> dict[Dim, Dim]:
    narrow = {dim for dim in dims if isinstance(dim, Int) and len(dim.variables) <= _MAX_VARIABLES}
    formulas = sorted(narrow, key=sort_key)
    final: dict[Dim, Dim] = {}
    groups = _alike(formulas, lambda dim: next(facts.samples(dim)))
    distant = facts.distant_point() if groups else None
    for group in groups:
        for lookalikes in _alike(group, distant.value) if distant and len(group) > 2 else [group]:
            forms: list[Int] = []
            for dim in lookalikes:
                final[dim] = _first_equal(facts, dim, forms[:_MAX_COMPARED])
                if final[dim] is dim:
                    forms.append(dim)
    return final


def _alike(dims: list[Int], value_of: Callable[[Int], object]) -> list[list[Int]]:
    """Groups of two or more dims with the same value at a legal point. Only those can be equal."""
    groups: dict[object, list[Int]] = {}
    for dim in dims:
        groups.setdefault(value_of(dim), []).append(dim)
    return [group for group in groups.values() if len(group) > 1]


def _first_equal(facts: Facts, dim: Int, forms: list[Int]) -> Int:
    # The facts have already replaced a variable that equals another.
    if not dim.args or facts.is_exhausted:
        return dim
    candidates = (form for form in forms if not _only_coincide(facts, dim, form))
    equal = (form for form in candidates if facts.holds(eq(dim, form)))
    return next((form for form in equal if always_defined(facts, form)), dim)


def _only_coincide(facts: Facts, a: Int, b: Int) -> bool:
    """Whether these are products whose factors pair up by value, yet were not proven equal.

    They merely coincide at the sample, and refuting that for products takes long.
    """
    if not (isinstance(a, Sum) and isinstance(b, Sum)) or len(a.terms[0][0]) < 2:
        return False
    values = [Counter(next(facts.samples(atom)) for atom in dim.ints) for dim in (a, b)]
    return values[0] == values[1] and set(a.args) != set(b.args)
