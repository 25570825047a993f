"""Range analysis: an interval and a congruence for each integer formula, and their propagation."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Iterable
from math import gcd, inf

from symshape.algebra.expressions.functions import cofactor
from symshape.algebra.expressions.intervals import (
    INTEGERS,
    NATURALS,
    ZERO,
    StridedInterval,
    from_fields,
    single,
    spanning,
    union,
)
from symshape.algebra.expressions.nodes import (
    Cond,
    Dim,
    Expr,
    Int,
    Monomial,
    Number,
    Sum,
    Terms,
    Truth,
    Var,
    Variable,
    exact_quotient,
    split_constant,
    terms_of,
    variables_of,
)
from symshape.algebra.expressions.operators import COMPARISONS
from symshape.algebra.expressions.polynomials import combine
from symshape.algebra.prover import real_bounds
from symshape.algebra.prover.real_bounds import FloatInterval

_ONE = single(1)
_MAX_RELAXED_SIZE = 80  # Relaxing a sum multiplies its divisions out again at every level.
_MAX_NARROWED_TERMS = 12  # Narrowing a sum takes time quadratic in its terms.
_MANY_OPERANDS = 16

_MAX_VISITS = 3  # to one condition in one call; `a < b` and `b < a` would narrow for ever


class Ranges:
    """The stated ranges of variables and of whole sums, and the ranges that follow from them.

    A range holds every value that its formula can take, and may hold more.
    """

    __slots__ = ("_cache", "_costly", "_sums", "_variables")

    def __init__(self) -> None:
        self._variables: dict[Var, StridedInterval] = {}
        self._sums: dict[Terms, StridedInterval] = {}  # by their terms, less the constant
        self._cache: dict[Expr, StridedInterval] = {}
        # The cache of wide formulas. It survives copying, and the narrowing of other variables.
        self._costly: dict[Expr, StridedInterval] = {}

    def copy(self) -> Ranges:
        twin = Ranges()
        twin._variables, twin._sums = self._variables.copy(), self._sums.copy()
        twin._costly = self._costly.copy()
        return twin

    def knows(self, var: Var) -> bool:
        return var in self._variables

    def declare(self, var: Var, values: StridedInterval) -> None:
        self._variables[var] = values

    def of(self, value: Dim) -> StridedInterval:
        if type(value) is Var:
            return self._variables.setdefault(value, INTEGERS)
        if not isinstance(value, Int):
            return single(value)
        found = self._cache.get(value) or self._costly.get(value)
        if found is None:
            found = self._of_sum(value) if type(value) is Sum else self._of_atom(value)
            if self._sums:
                terms, constant = split_constant(value)
                if stated := self._sums.get(terms):
                    found = found.meet(stated.plus(single(constant))) or found
            is_costly = len(value.args) >= _MANY_OPERANDS
            (self._costly if is_costly else self._cache)[value] = found
        return found

    def of_monomial(self, monomial: Monomial) -> StridedInterval:
        if len(monomial) < 2:
            return self.of(monomial[0]) if monomial else _ONE
        result = self.of(monomial[0])
        for atom in monomial[1:]:
            result = result.times(self.of(atom))
        if result.low < 0 and monomial[::2] == monomial[1::2]:  # a square
            result = result.meet(NATURALS) or result
        if self._sums and (stated := self._sums.get(((monomial, 1),))):
            result = result.meet(stated) or result
        return result

    def _of_terms(self, terms: Iterable[tuple[Monomial, int]]) -> StridedInterval:
        # This inlines `StridedInterval.plus`, because it is the hottest loop in the algebra.
        low = high = step = remainder = 0
        has_low = has_high = True
        for monomial, c in terms:
            if not monomial:
                low, high, remainder = low + c, high + c, remainder + c
                continue
            values = self.of(monomial[0]) if len(monomial) == 1 else self.of_monomial(monomial)
            least, most, stride, offset = values
            if c < 0:
                least, most = most, least
            if isinstance(least, float):
                has_low = False
            else:
                low += c * least
            if isinstance(most, float):
                has_high = False
            else:
                high += c * most
            step, remainder = gcd(step, c * stride), remainder + c * offset
        remainder = remainder % step if step else remainder
        return from_fields((low if has_low else -inf, high if has_high else inf, step, remainder))

    def _of_sum(self, value: Sum) -> StridedInterval:
        """Term by term, `x - 4*(x//4)` is unbounded. So also read `d*(x//d)` as `x - x % d`."""
        total = self._of_terms(value.terms)
        if value.depth == 1 or value.size > _MAX_RELAXED_SIZE:
            return total
        if not shares_variables(value):  # then nothing can cancel
            return total
        relaxed = self._by_constant_remainders(value) or self._by_remainder(value)
        return (relaxed and total.meet(relaxed)) or total

    def _by_constant_remainders(self, value: Sum) -> StridedInterval | None:
        terms, remainders, scale = dict(value.terms), ZERO, 1
        for atom in reversed(value.ints):
            if atom.op == "floordiv" and type(d := atom.dims[1]) is int and (atom,) in terms:
                x, c = atom.dims[0], terms.pop((atom,))
                terms, scale = combine(terms, d, dict(terms_of(x)), c), scale * d
                remainders = ZERO.plus(remainders, d).plus(self.of(x).modulo(d), -c)
        return remainders.plus(self._of_terms(terms.items())).unscaled(scale) if scale > 1 else None

    def _by_remainder(self, value: Sum) -> StridedInterval | None:
        for atom in reversed(value.ints):
            if atom.op == "floordiv" and (divisor := self.of(atom.dims[1])).low > 0:
                (x, d), factor = atom.dims, cofactor(value, atom)
                if (multiple := exact_quotient(factor, d)) is not None:
                    remainder = spanning(0, divisor.high - 1)
                    rest = self.of(value - factor * atom + multiple * x)
                    return rest.plus(self.of(multiple).times(remainder), -1)
        return None

    def _of_atom(self, atom: Int) -> StridedInterval:
        op, args = atom.op, atom.dims
        if op == "floordiv":
            return self.of(args[0]).over(self.of(args[1]))
        if op == "select":
            taken = self.decide(atom.conds[0])
            if taken is None:
                return union(map(self.of, args[1:]))
            return self.of(args[1] if taken else args[2])
        if op not in ("min", "max", "broadcast"):
            return real_bounds.rounded(op, self.of_real(atom.reals[0]))
        operands = [self.of(arg) for arg in args]
        low, high, step, remainder = union(operands)
        if op == "min":
            high = min(operand.high for operand in operands)
        elif op == "max":
            low = max(operand.low for operand in operands)
        else:  # In a broadcast, an operand of 1 gives way to any other, even to 0.
            low = max([operand.low for operand in operands if not operand.has(1)], default=low)
        return spanning(low, high, step, remainder)

    def of_real(self, value: Number) -> FloatInterval:
        if not isinstance(value, Expr):
            return real_bounds.of_constant(value)
        op, args = value.op, value.numbers
        if op == "var":
            return real_bounds.DOUBLES
        if op == "real":
            return real_bounds.of_integers(self.of(value.ints[0]))
        if op == "ratio":
            return real_bounds.of_ratio(*map(self.of, value.dims))
        if op == "fselect":
            return real_bounds.either(*map(self.of_real, args[1:]))
        if op == "fdiv" and _is_never_minus_zero(args[1]):
            return real_bounds.over_size(*map(self.of_real, args))
        if len(args) == 1:
            return real_bounds.of_unary(op, self.of_real(args[0]))
        return real_bounds.of_binary(op, *map(self.of_real, args))

    def decide(self, condition: Truth) -> bool | None:
        if not isinstance(condition, Cond):
            return bool(condition)
        op = condition.op
        if op == "ge":
            values = self.of(condition.ints[0])
            return True if values.low >= 0 else False if values.high < 0 else None
        if op in ("eq", "ne"):
            values = self.of(condition.ints[0])
            if not values.has(0):
                return op == "ne"
            return None if values.step else op == "eq"
        if op in COMPARISONS:
            a, b = condition.numbers
            if a is b and not self.of_real(a).nan:
                return op != "flt"
            return real_bounds.compared(op, self.of_real(a), self.of_real(b))
        verdicts = [self.decide(part) for part in condition.conds]
        if op == "not":
            return None if verdicts[0] is None else not verdicts[0]
        decisive = op == "or"
        if decisive in verdicts:
            return decisive
        return None if None in verdicts else not decisive

    def narrow(self, condition: Cond) -> list[Var]:
        """Shrink the variables' ranges by a condition that holds; return those that shrank."""
        shrunk: list[Var] = []
        if values := self._allowed(condition):
            self._confine(condition.ints[0], values, shrunk)
        return shrunk

    def narrow_by_cases(self, either: Cond) -> list[Var]:
        """As `narrow`, for an `or` in which only one variable still has several values."""
        undecided = (v for v in either.variables if type(v) is Var and self.of(v).step)
        var, shrunk = next(undecided, None), list[Var]()
        if var is None or next(undecided, None) is not None:
            return shrunk
        ranges = []
        for case in either.conds:
            if self.decide(case) is not False:
                inside = self.copy()
                for part in case.conds if case.op == "and" else [case]:
                    inside.narrow(part)
                ranges.append(inside.of(var))
        if ranges:
            self._confine_atom(var, union(ranges), shrunk)
        return shrunk

    def remember(self, condition: Cond) -> None:
        """Record the range that a condition gives to a whole sum."""
        values = self._allowed(condition)
        if values is None:
            return
        tested = condition.ints[0]
        self._remember(tested, values)
        if condition.op == "eq":  # y + c*(x//d) == 0 makes y a multiple of c
            for monomial, c in terms_of(tested):
                if abs(c) > 1 and [atom.op for atom in monomial] == ["floordiv"]:
                    self._remember(tested - c * monomial[0], StridedInterval(-inf, inf, abs(c)))

    def _remember(self, value: Dim, values: StridedInterval) -> None:
        terms, constant = split_constant(value)
        values = values.plus(single(-constant))
        for sign in (1, -1):
            key = tuple((monomial, sign * c) for monomial, c in terms)
            if both := self._sums.get(key, INTEGERS).meet(ZERO.plus(values, sign)):
                self._sums[key] = both
        self._cache.clear()
        self._costly.clear()

    def _allowed(self, condition: Cond) -> StridedInterval | None:
        """The values that a comparison leaves to the integer that it tests."""
        if condition.op == "ne":
            low, high, _, _ = self.of(condition.ints[0])
            if low == 0:
                return StridedInterval(1, inf)
            return StridedInterval(-inf, -1) if high == 0 else None
        return {"ge": NATURALS, "eq": ZERO}.get(condition.op)

    def _confine(self, value: Dim, values: StridedInterval, shrunk: list[Var]) -> None:
        terms, constant = split_constant(value)
        if len(terms) == 1 and len(terms[0][0]) == 1:  # the usual case, without the sums below
            allowed = values.plus(single(constant), -1).unscaled(terms[0][1])
            if allowed is not None:
                self._confine_atom(terms[0][0][0], allowed, shrunk)
            return
        terms = terms_of(value)
        for i, (monomial, c) in enumerate(terms if len(terms) <= _MAX_NARROWED_TERMS else ()):
            if not monomial:
                continue
            allowed = values.plus(self._of_terms(terms[:i] + terms[i + 1 :]), -1).unscaled(c)
            if allowed is None or allowed == INTEGERS:
                continue
            if len(monomial) == 1:
                self._confine_atom(monomial[0], allowed, shrunk)
            elif all(self.of(atom).low >= 0 for atom in monomial):
                self._confine_factors(monomial, allowed, shrunk)

    def _confine_factors(
        self, factors: Monomial, values: StridedInterval, shrunk: list[Var]
    ) -> None:
        for i, atom in enumerate(factors):
            least = self.of_monomial(factors[:i] + factors[i + 1 :]).low
            high = values.high // least if least > 0 and values.high != inf else inf
            if (low := int(values.low > 0)) <= high:
                self._confine_atom(atom, spanning(low, high), shrunk)

    def _confine_atom(self, atom: Int, values: StridedInterval, shrunk: list[Var]) -> None:
        before = self.of(atom)
        after = before.meet(values)
        if after is None or after == before:
            return
        if type(atom) is Var:
            self._variables[atom] = after
            self._cache.clear()
            self._costly = {f: r for f, r in self._costly.items() if atom not in f.variables}
            shrunk.append(atom)
        elif atom.op == "floordiv" and isinstance(d := atom.dims[1], int):
            x = atom.dims[0]  # x == d*(x//d) + x % d
            self._confine(x, self.of(x).modulo(d).plus(after, d), shrunk)
        elif atom.op in ("min", "max"):
            side = (
                StridedInterval(after.low, inf)
                if atom.op == "min"
                else StridedInterval(-inf, after.high)
            )
            for arg in atom.dims:
                self._confine(arg, side, shrunk)
            # The result is one of the operands. If only one of them can be, it is that one.
            candidates = [arg for arg in atom.dims if self.of(arg).meet(after)]
            if len(candidates) == 1:
                self._confine(candidates[0], after, shrunk)


def shares_variables(value: Expr) -> bool:
    """Whether some variable occurs in two of a node's operands."""
    counts = [len(arg.variables) for arg in value.args if isinstance(arg, Expr)]
    return sum(counts) > len(value.variables)


def _is_never_minus_zero(real: Number) -> bool:
    """Whether it is made from integers and constants >= 1 by `min`, `max` and rounding alone."""
    if not isinstance(real, Expr):
        return real >= 1
    if real.op in ("float32", "fmin", "fmax"):
        return all(map(_is_never_minus_zero, real.numbers))
    return real.op == "real"


class Propagator:
    """Narrows ranges by a fixed set of conditions.

    It looks at a condition again only when the range of one of its `watched` variables has shrunk.
    So the cost of a call depends on how much it changes, not on the number of conditions.
    """

    def __init__(
        self,
        conditions: Iterable[Truth],
        watched: Callable[[Truth], Iterable[Variable]] = variables_of,
    ) -> None:
        # Dims that are tied in a chain are usually declared in its order.
        self._conditions = sorted(conditions, key=_newest_serial)
        self._by_variable: dict[Variable, list[Truth]] = {}
        for condition in self._conditions:
            for variable in watched(condition):
                self._by_variable.setdefault(variable, []).append(condition)

    def conditions_on(self, variable: Variable) -> list[Truth]:
        return self._by_variable.get(variable, [])

    def start(self, ranges: Ranges) -> Ranges | None:
        """The ranges narrowed by all the conditions, or None if they refute one."""
        forward = self.narrowed(ranges, *self._conditions)
        return forward and self.narrowed(forward, *reversed(self._conditions))

    def narrowed(self, ranges: Ranges, *more: Truth) -> Ranges | None:
        """Narrow a result of `start` by more conditions. None if that refutes one."""
        ranges = ranges.copy()
        queue, waiting = deque(more), set(more)
        visits: Counter[Truth] = Counter()
        while queue:
            condition = queue.popleft()
            waiting.discard(condition)
            visits[condition] += 1
            verdict = ranges.decide(condition)
            if verdict is False:
                return None
            if verdict is None and isinstance(condition, Cond):
                narrow = ranges.narrow_by_cases if condition.op == "or" else ranges.narrow
                shrunk = narrow(condition)
                affected = [other for var in shrunk for other in self.conditions_on(var)]
                for other in (*affected, condition) if shrunk else ():
                    if other not in waiting and visits[other] < _MAX_VISITS:
                        waiting.add(other)
                        queue.append(other)
        return ranges


def _newest_serial(condition: Truth) -> int:
    return max((variable.serial for variable in variables_of(condition)), default=-1)
