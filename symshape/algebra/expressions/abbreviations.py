"""Names for the long parts of formulas, so that people can read them."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterable
from itertools import count
from typing import TypeVar, cast

from symshape.algebra.expressions.nodes import (
    Cond,
    Expr,
    Real,
    RealVar,
    Scalar,
    Sum,
    Var,
    from_terms,
    size_of,
)
from symshape.algebra.expressions.operators import ASSOCIATIVE, construct
from symshape.algebra.expressions.printing import text
from symshape.algebra.expressions.scalars import as_dim
from symshape.algebra.expressions.walking import parts_of, rebuild

Shown = TypeVar("Shown")

_WORTH_A_NAME = 40  # characters; a shorter part is read faster than it is looked up
_LONGEST_DEFINITION = 130  # characters, which leaves room for the name in a line of 160
_MANY_OPERANDS = 12  # a part with more is written as a change to an earlier one, if it can be
_MAX_DIFFERENCE = 6  # operands in such a change
_CHAINS = 6  # how many earlier parts are tried, since several dims may each grow in a chain


class Abbreviations:
    """Short forms of some formulas that are printed together, and the names that those use.

    A long part gets a name if it recurs, or if its formula would take over `longest` characters.
    Each definition uses only the variables and earlier names. New names avoid those of the
    variables and those in `taken`.
    """

    def __init__(
        self, formulas: Iterable[object], taken: Iterable[str] = (), longest: int = 80
    ) -> None:
        roots = Counter(formula for formula in formulas if isinstance(formula, Expr))
        parts = list(parts_of(roots))
        uses = roots + Counter(arg for part in parts for arg in part.args if isinstance(arg, Expr))
        self._taken = {*taken, *(part.name for part in parts if isinstance(part, Var | RealVar))}
        self._definitions: dict[str, Expr] = {}
        self._names: dict[Expr, Scalar] = {}
        self._short: dict[Expr, Scalar] = {}
        self._numbers = {stem: count(1) for stem in ("scale", "case", "size")}
        self._recent: deque[tuple[Expr, set[object]]] = deque(maxlen=_CHAINS)  # with operands
        if any(len(part.args) > _MANY_OPERANDS for part in parts):
            parts.sort(key=size_of)  # Smaller parts come first, so larger ones can build on them.
        for part in parts:
            short = self._from_earlier(part)
            if short is None:
                short = rebuild(part, [self.short(arg) for arg in part.args])
            short = self._fitted(short)
            length = len(text(short))
            recurs = uses[part] > 1 and length > _WORTH_A_NAME
            too_long = part in roots and length > longest
            self._short[part] = self._named(short) if recurs or too_long else short

    def short(self, value: Shown) -> Shown:
        """The formula with variables for its named parts. Anything else stays as it is."""
        return cast(Shown, self._short.get(value, value)) if isinstance(value, Expr) else value

    def lines(self) -> list[str]:
        """One `name = formula` for each name."""
        return [f"{name} = {formula}" for name, formula in self._definitions.items()]

    def _from_earlier(self, part: Expr) -> Scalar | None:
        """Write a part with many operands as an earlier part plus a few more: `size2 + d`.

        A chain of n operations has a sum of each length, which would take n*n terms to write out.
        """
        if len(part.args) <= _MANY_OPERANDS or part.op not in ("sum", *ASSOCIATIVE):
            return None
        operands: set[object] = set(part.terms if isinstance(part, Sum) else part.args)
        candidates = [pair for pair in reversed(self._recent) if pair[0].op == part.op]
        self._recent.append((part, operands))
        for earlier, known in candidates:
            new, gone = operands - known, known - operands
            if len(new) + len(gone) > _MAX_DIFFERENCE or (gone and part.op != "sum"):
                continue
            name = self._short[earlier] = self._named(self._short[earlier])
            if not (isinstance(part, Sum) and isinstance(earlier, Sum)):
                return construct(part.op, name, *(self.short(x) for x in part.args if x in new))
            rest = part - earlier
            if isinstance(rest, Sum):
                return as_dim(name) + rebuild(rest, [*map(self.short, rest.args)])
            return as_dim(name) + self.short(rest)
        return None

    def _named(self, value: Scalar) -> Scalar:
        """The variable that stands for a value, unless that is a constant or a variable."""
        if not isinstance(value, Expr) or not value.args or text(value) in self._taken:
            return value
        if value not in self._names:
            is_real, is_condition = isinstance(value, Real), isinstance(value, Cond)
            stem = "scale" if is_real else "case" if is_condition else "size"
            numbers = self._numbers[stem]
            candidates = (f"{stem}{number}" if number > 1 else stem for number in numbers)
            name = next(name for name in candidates if name not in self._taken)
            self._taken.add(name)
            self._definitions[name] = value
            variable = RealVar(name) if is_real else Var(name, boolean=is_condition)
            self._names[value] = as_dim(variable) >= 1 if is_condition else variable
        return self._names[value]

    def _fitted(self, value: Scalar) -> Scalar:
        """The value with enough of its operands named to fit one definition."""
        while isinstance(value, Expr) and len(text(value)) > _LONGEST_DEFINITION:
            shorter = self._with_longest_operand_named(value)
            if shorter is value:
                shorter = self._with_halves_named(value)
            if shorter is value:
                break
            value = shorter
        return value

    def _with_longest_operand_named(self, value: Expr) -> Scalar:
        longest = max(value.args, key=lambda arg: len(text(arg)), default=0)
        if len(text(longest)) < _WORTH_A_NAME // 2:
            return value
        name = self._named(longest)
        return rebuild(value, [name if x is longest else x for x in value.args])

    def _with_halves_named(self, value: Expr) -> Scalar:
        """Name each half of many short operands, as in the sum of two hundred dims."""
        halves: list[Scalar]
        if isinstance(value, Sum) and len(value.terms) > 2:
            middle = len(value.terms) // 2
            halves = [from_terms(value.terms[:middle]), from_terms(value.terms[middle:])]
        elif value.op in ASSOCIATIVE and len(value.args) > 2:
            middle = len(value.args) // 2
            halves = [construct(value.op, *a) for a in (value.args[:middle], value.args[middle:])]
        else:
            return value
        first, second = (self._named(self._fitted(half)) for half in halves)
        if isinstance(value, Sum):
            return as_dim(first) + as_dim(second)
        return construct(value.op, first, second)
