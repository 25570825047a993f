"""Search for a point where a condition and the facts all hold, or show that there is none.

The condition is relaxed to a linear system, in which each product is one unknown. A model of that
system may fail to be a true solution. The search then refines the system: it splits into cases,
adds a fact that the model breaks, or adds a *cut*, a product of two rows that excludes the model.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from math import gcd, inf, prod

from symshape.algebra.errors import LimitError
from symshape.algebra.expressions.functions import PIECEWISE, cases_of, cofactor
from symshape.algebra.expressions.intervals import StridedInterval, single, spanning
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Int,
    Monomial,
    Polynomial,
    Truth,
    Var,
    eq,
    floordiv,
    negate,
    terms_of,
)
from symshape.algebra.expressions.operators import EXACT_IN_A_DOUBLE, ROUNDINGS
from symshape.algebra.expressions.polynomials import combine, common_factor, product, without
from symshape.algebra.expressions.walking import Values, evaluate
from symshape.algebra.prover.omega import Budget, GaveUp, Model, solve, tightened
from symshape.algebra.prover.ranges import Ranges

_MAX_SPLITS = 40  # nested case splits; each takes a few frames of Python's stack
_MAX_PIVOTS = 4  # splits on a factor's value; each triples the cases, and they need not end
_MAX_CUT_ROUNDS = 3  # products of rows can creep toward a bound for ever
_MAX_RESIDUES = 8  # a split by residues makes as many cases as the divisor says
_FACTS_AT_ONCE = 4  # A model may break many facts, but a proof usually needs only a few.

_MAX_CUTS = 4  # in one round; each row slows every later elimination
_MAX_NEW_MONOMIALS = 2  # A cut that brings in more new unknowns is too loose to help.
_MAX_FACTOR_TERMS = 5  # Products of longer rows nearly always exceed _MAX_NEW_MONOMIALS.

_MAX_UNNESTED_SIZE = 24  # of nested divisions that are merged, which expands their divisors


class _Relaxation:
    """A linear system that follows from the conditions assumed so far, and the parts it omits."""

    def __init__(self, ranges: Ranges) -> None:
        self.ranges = ranges
        self.rows: list[Polynomial] = []  # each is >= 0
        self.equations: list[Polynomial] = []  # each is == 0
        self.solved: dict[Int, Polynomial] = {}  # these atoms are in no row
        self.atoms: dict[Int, None] = {}
        self.assumed: dict[Cond, None] = {}
        self.open: list[Cond | Int] = []  # disjunctions and piecewise atoms, not yet split
        self.pivots = 0

    def copy(self) -> _Relaxation:
        twin = _Relaxation(self.ranges)
        twin.rows, twin.equations, twin.open = self.rows[:], self.equations[:], self.open[:]
        twin.solved, twin.atoms = self.solved.copy(), self.atoms.copy()
        twin.assumed, twin.pivots = self.assumed.copy(), self.pivots
        return twin

    def assume(self, condition: Truth) -> None:
        if not isinstance(condition, Cond):
            if not condition:
                self.rows.append({(): -1})
            return
        if condition in self.assumed:
            return
        self.assumed[condition] = None
        match condition.op:
            case "ge":
                self.at_least_zero(self.row(condition.ints[0]))
            case "eq":
                self.zero(self.row(condition.ints[0]))
            case "and":
                for part in condition.conds:
                    self.assume(part)
            case "or" | "ne":
                self.open.append(condition)
            case _:  # a comparison of reals
                if negate(condition) in self.assumed or self.ranges.decide(condition) is False:
                    self.assume(False)

    def row(self, value: Dim) -> Polynomial:
        terms = terms_of(value)
        for monomial, _ in terms:
            for atom in monomial:
                if atom not in self.atoms:
                    self._introduce(atom)
        return dict(terms)

    def at_least_zero(self, row: Polynomial) -> None:
        self.rows.append(tightened(_replaced(row, self.solved)))

    def zero(self, row: Polynomial) -> None:
        row = _replaced(row, self.solved)
        if (g := gcd(*row.values())) > 1:
            row = {monomial: c // g for monomial, c in row.items()}
        atoms = [atom for monomial in row for atom in monomial]
        lone = [x for x in atoms if row.get((x,)) in (1, -1) and atoms.count(x) == 1]
        if not lone:
            self.equations.append(row)
            return
        # Unlike the linear solver, this also replaces the atom inside of products.
        atom = max(lone, key=lambda x: x.key)
        change = {atom: combine({(atom,): 1}, 1, row, -row[atom,])}
        self.rows = [tightened(_replaced(other, change)) for other in self.rows]
        self.equations = [_replaced(other, change) for other in self.equations]
        self.solved = {x: _replaced(other, change) for x, other in self.solved.items()} | change

    def _introduce(self, atom: Int) -> None:
        self.atoms[atom] = None
        values = self.ranges.of(atom)
        for bound in _bound_rows((atom,), values):
            self.at_least_zero(bound)
        if atom.op == "var" and values.step > 1:
            self.zero(self.row(atom % values.step - values.remainder))
        elif atom.op == "floordiv" and self.ranges.of(atom.dims[1]).low > 0:
            x, d = map(self.row, atom.dims)  # 0 <= x - d*(x//d) <= d - 1
            remainder = combine(x, 1, product(tuple(d.items()), terms_of(atom)), -1)
            self.at_least_zero(remainder)
            self.at_least_zero(combine(combine(d, 1, remainder, -1), 1, {(): 1}, -1))
            if (single := unnested(self.ranges, atom)) is not None:
                self.zero(self.row(atom - single))
        elif atom.op in PIECEWISE or atom.op == "floordiv":
            if atom.op in ("min", "max"):
                sign = 1 if atom.op == "min" else -1
                for arg in atom.dims:
                    self.at_least_zero(combine(self.row(arg), sign, {(atom,): 1}, -sign))
            self.open.append(atom)
        elif atom.op in ROUNDINGS and atom.reals[0].op == "real":
            (integer,) = atom.reals[0].ints
            low, high, _, _ = self.ranges.of(integer)
            if max(-low, high) <= EXACT_IN_A_DOUBLE:
                self.zero(self.row(atom - integer))

    def atom_values(self, model: Model) -> Values:
        def value(monomial: Monomial) -> int:
            return prod([model.get((atom,), 0) for atom in monomial])

        values: Values = {atom: model.get((atom,), 0) for atom in self.atoms}
        for atom, row in self.solved.items():
            values[atom] = sum(c * value(monomial) for monomial, c in row.items())
        return values

    def split(self, part: Cond | Int) -> Iterator[_Relaxation]:
        """The cases of a disjunction or of a piecewise atom."""
        self.open.remove(part)
        if isinstance(part, Int):
            for condition, value in cases_of(part):
                for case in self.under([condition]):
                    case.zero(combine(case.row(value), 1, {(part,): 1}, -1))
                    yield case
        elif part.op == "ne":
            yield from self.under([part.ints[0] > 0, part.ints[0] < 0])
        else:
            yield from self.under(part.conds)

    def under(self, conditions: Iterable[Truth]) -> Iterator[_Relaxation]:
        for condition in conditions:
            if self.ranges.decide(condition) is not False:
                case = self.copy()
                case.assume(condition)
                yield case

    def around(self, atom: Int, value: int) -> Iterator[_Relaxation]:
        """The cases that an atom is at, below and above a value."""
        for sign in (0, -1, 1):
            case = self.copy()
            case.pivots += 1
            if sign:
                case.at_least_zero({(atom,): sign, (): -sign * value - 1})
            else:
                case.zero({(atom,): 1, (): -value})
            yield case


def _replaced(row: Polynomial, solved: dict[Int, Polynomial]) -> Polynomial:
    if not solved or not any(atom in solved for monomial in row for atom in monomial):
        return row
    total: Polynomial = {}
    for monomial, c in row.items():
        term = {tuple([atom for atom in monomial if atom not in solved]): c}
        for atom in monomial:
            if atom in solved:
                term = product(tuple(term.items()), tuple(solved[atom].items()))
        total = combine(total, 1, term, 1)
    return total


class Search:
    """One search for a point. Variables that it does not constrain keep their values in `start`.

    `broken` takes a point and the variables that the search set, and lists the facts that fail.
    """

    def __init__(
        self,
        ranges: Ranges,
        start: Values,
        broken: Callable[[Values, Iterable[Var]], list[Cond]],
        budget: Budget,
    ) -> None:
        self._ranges, self._start, self._broken = ranges, start, broken
        self._budget = budget

    def run(self, goal: Truth, facts: Iterable[Cond]) -> Values | None:
        """A point that meets the goal and `facts`, or None if there is none. Raises `GaveUp`."""
        self._goal = goal
        root = _Relaxation(self._ranges)
        try:
            for condition in (goal, *facts):
                root.assume(condition)
            return self._explore(root, 0)
        except LimitError:
            raise GaveUp from None

    def _explore(self, branch: _Relaxation, depth: int) -> Values | None:
        if depth > _MAX_SPLITS:
            raise GaveUp
        rounds = 0
        while (model := solve(branch.rows, branch.equations, self._budget)) is not None:
            atoms = branch.atom_values(model)
            moved = {atom: int(value) for atom, value in atoms.items() if type(atom) is Var}
            point = self._start | moved
            if (part := _first_violated(branch.open, self._start | atoms)) is not None:
                return self._explore_all(branch.split(part), depth)
            broken = self._broken(point, moved)
            if unused := [fact for fact in broken if fact not in branch.assumed]:
                unused.sort(key=lambda fact: (len(fact.variables.difference(moved)), fact.size))
                for fact in unused[:_FACTS_AT_ONCE]:
                    branch.assume(fact)
                continue
            in_range = all(self._ranges.of(var).has(value) for var, value in moved.items())
            if in_range and not broken and evaluate(self._goal, point.copy()):
                return point
            products = _Products(branch.rows, branch.equations, model, self._ranges)
            rounds += 1
            if rounds > _MAX_CUT_ROUNDS or not (cuts := products.cuts(self._budget)):
                return self._explore_all(self._last_resort(branch, products, atoms), depth)
            branch.rows += map(tightened, cuts)
        return None

    def _explore_all(self, cases: Iterable[_Relaxation], depth: int) -> Values | None:
        for case in cases:
            if (point := self._explore(case, depth + 1)) is not None:
                return point
        return None

    def _last_resort(
        self, branch: _Relaxation, products: _Products, atoms: Values
    ) -> Iterator[_Relaxation]:
        """Split on a factor of a wrong product: by its remainder if possible, else by its value."""
        if branch.pivots >= _MAX_PIVOTS or not products.wrong:
            if branch.open:
                return branch.split(branch.open[0])
            raise GaveUp
        for quotient in branch.atoms:
            if quotient.op != "floordiv":
                continue
            x, d = quotient.dims
            if not isinstance(d, int) or not 0 < d <= _MAX_RESIDUES:
                continue
            for factor in (atom for m, _ in terms_of(x) if len(m) > 1 for atom in m):
                residues = [eq(factor % d, r) for r in range(d)]
                if type(factor) is Var and branch.assumed.keys().isdisjoint(residues):
                    return branch.under(residues)
        pivot = products.pivot()
        return branch.around(pivot, int(atoms[pivot]))


def _first_violated(parts: list[Cond | Int], known: Values) -> Cond | Int | None:
    """The first part whose value in the model differs from what its operands' values give."""
    for part in parts:
        expected = known.pop(part) if isinstance(part, Int) else True
        if evaluate(part, known) != expected:
            return part
    return None


def _bound_rows(monomial: Monomial, values: StridedInterval) -> list[Polynomial]:
    """The rows which say that a monomial lies between the ends of a range."""
    rows: list[Polynomial] = [] if values.low == -inf else [{monomial: 1, (): -values.first}]
    return rows if values.high == inf else [*rows, {monomial: -1, (): values.last}]


def _unknowns_in(row: Polynomial) -> int:
    return len(row) - 1 if () in row else len(row)


class _Products:
    """Finds cuts for a model in which some products differ from the product of their factors."""

    def __init__(
        self, rows: list[Polynomial], equations: list[Polynomial], model: Model, ranges: Ranges
    ) -> None:
        self._model, self._ranges = model, ranges
        negated = [{monomial: -c for monomial, c in row.items()} for row in equations]
        self._rows_with: dict[Monomial, list[Polynomial]] = {}
        self._rows = (*rows, *equations, *negated)
        self._known_ranges: dict[Monomial, StridedInterval] = {(): single(1)}
        for row in self._rows:
            for monomial in row:
                self._rows_with.setdefault(monomial, []).append(row)
        self.wrong = [
            monomial
            for monomial in self._rows_with
            if len(monomial) > 1 and model.get(monomial, 0) != self._true_value(monomial)
        ]

    def cuts(self, budget: Budget) -> list[Polynomial]:
        """A few products of rows that must be `>= 0` but are negative in the model."""
        if cancelled := [row for row in self._cancellations() if self._value(row) < 0]:
            return cancelled
        found: dict[frozenset[tuple[Monomial, int]], tuple[int, Polynomial]] = {}
        for left, right in self._pairs():
            budget.spend(max(2, len(left) * len(right) // 2))
            terms = product(tuple(left.items()), tuple(right.items()))
            row = {monomial: c for monomial, c in terms.items() if c}
            new = [monomial for monomial in row if monomial and monomial not in self._rows_with]
            if len(new) <= _MAX_NEW_MONOMIALS and self._value(row) < 0:
                found[frozenset(row.items())] = sum(len(monomial) > 1 for monomial in new), row
        ranked = sorted(found.values(), key=lambda cut: (cut[0], len(cut[1])))
        return [row for novelty, row in ranked[:_MAX_CUTS] if novelty == ranked[0][0]]

    def _cancellations(self) -> Iterator[Polynomial]:
        """From `f*y + c >= 0` and `f >= 0`: `y >= 1` if `c < 0`, else `y >= -c/f` if `f > 0`."""
        for row in self._rows:
            terms = tuple(term for term in row.items() if term[0])
            shared = common_factor(terms)[0] if len(terms) > 1 else ()
            factor = tuple(atom for atom in shared if self._range((atom,)).low >= 0)
            least, c = self._range(factor).low, row.get((), 0)
            if factor and (c < 0 or least > 0):
                y = {without(monomial, factor) or (): scale for monomial, scale in terms}
                yield combine(y, 1, {(): -1 if c < 0 else c // int(least)}, 1)

    def _pairs(self) -> Iterator[tuple[Polynomial, Polynomial]]:
        for monomial in self.wrong:
            for part in self._rows_with:
                if 0 < len(part) < len(monomial) and (rest := without(monomial, part)):
                    factors = self._factors(rest)
                    yield from ((a, b) for a in self._factors(part) for b in factors)
            if len(monomial) == 2 and monomial[0] is monomial[1]:  # (x - k)*(x - k - 1) >= 0
                k = self._model.get(monomial[:1], 0)
                for other in (k - 1, k + 1):
                    yield {monomial[:1]: 1, (): -k}, {monomial[:1]: 1, (): -other}
            for bound in self._bounds(monomial):
                yield bound, {(): 1}

    def _factors(self, monomial: Monomial) -> list[Polynomial]:
        """The monomial's tightest bounds, and the short rows that relate it to other unknowns."""
        rows = self._rows_with.get(monomial, ())
        related = [row for row in rows if 1 < _unknowns_in(row) <= _MAX_FACTOR_TERMS]
        return self._bounds(monomial) + related

    def _bounds(self, monomial: Monomial) -> list[Polynomial]:
        return _bound_rows(monomial, self._range(monomial))

    def _range(self, monomial: Monomial) -> StridedInterval:
        """A monomial's range, from its atoms and from the rows in which it stands alone."""
        if monomial in self._known_ranges:
            return self._known_ranges[monomial]
        if len(monomial) == 1:
            values = self._ranges.of(monomial[0])
        else:
            values = self._range(monomial[:1]).times(self._range(monomial[1:]))
        for row in self._rows_with.get(monomial, ()):
            if _unknowns_in(row) == 1:
                c, constant = row[monomial], row.get((), 0)
                side = spanning(-(constant // c), inf) if c > 0 else spanning(-inf, constant // -c)
                values = values.meet(side) or values
        self._known_ranges[monomial] = values
        return values

    def pivot(self) -> Int:
        """The factor of a wrong product to split on: the one that is smallest in the model."""
        atoms = [atom for monomial in self.wrong for atom in monomial]
        return min(atoms, key=lambda x: (abs(self._model.get((x,), 0)), -atoms.count(x)))

    def _true_value(self, monomial: Monomial) -> int:
        return prod([self._model.get((atom,), 0) for atom in monomial])

    def _value(self, row: Polynomial) -> int:
        return sum(
            c * (self._model.get(m, 0) if m in self._rows_with else self._true_value(m))
            for m, c in row.items()
        )


def unnested(ranges: Ranges, atom: Int) -> Dim | None:
    """`(y//e + z)//d == (y + e*z)//(e*d)`, if `d` and `e` are positive."""
    x, d = atom.dims
    inner = [part for monomial, _ in terms_of(x) for part in monomial if part.op == "floordiv"]
    if atom.size > _MAX_UNNESTED_SIZE or len(inner) != 1 or cofactor(x, inner[0]) != 1:
        return None
    y, e = inner[0].dims
    positive = ranges.of(d).low > 0 and ranges.of(e).low > 0
    return floordiv(y + e * (x - inner[0]), e * d) if positive else None
