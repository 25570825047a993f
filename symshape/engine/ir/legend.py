"""`Legend`: formulas as people read them, with a name for each long part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

from symshape.algebra import Cond, Dim, Expr, Scalar, Truth, text
from symshape.algebra.constraints.minimize import guarded
from symshape.algebra.expressions.abbreviations import Abbreviations
from symshape.algebra.expressions.nodes import Sum
from symshape.algebra.expressions.walking import rebuild
from symshape.engine.ir.types import shape_text

_Sizes: TypeAlias = "Sequence[Dim | None] | None"

_LONGEST_DIM = 56  # characters, so that a name and a shape with two long dims fit one line


class Legend:
    """Abbreviations for some shapes and formulas that are printed together.

    One of the `lines` defines each name that `shape` and `formula` use. It avoids `taken` names.
    """

    def __init__(
        self, shapes: Iterable[_Sizes], formulas: Iterable[object], taken: Iterable[str]
    ) -> None:
        alone, dims = list(formulas), [dim for shape in shapes for dim in shape or ()]
        self._uses = Counter([*alone, *dims])
        parts = [part for formula in alone for part in self._parts(formula)]
        self._names = Abbreviations([*dims, *parts], taken, _LONGEST_DIM)

    def _is_written_out(self, formula: object) -> bool:
        """A sum or a condition that has a line of its own is not abbreviated, however long."""
        return isinstance(formula, Cond) or (isinstance(formula, Sum) and self._uses[formula] <= 1)

    def _parts(self, formula: object) -> Iterator[object]:
        if isinstance(formula, Expr) and self._is_written_out(formula):
            for arg in formula.args:
                yield from self._parts(arg)
        else:
            yield formula

    def _short(self, formula: Scalar) -> Scalar:
        if isinstance(formula, Expr) and self._is_written_out(formula):
            short: Scalar = rebuild(formula, [*map(self._short, formula.args)])
            return short
        return self._names.short(formula)

    def shape(self, dims: _Sizes) -> str:
        return shape_text(None if dims is None else map(self._names.short, dims))

    def formula(self, formula: Scalar) -> str:
        return text(self._short(formula))

    def condition(self, condition: Truth, branches: Iterable[Truth]) -> str:
        """A condition, written as `if a: b` if only one of these branches needs it."""
        premise, rest = guarded(condition, branches)
        demand = self.formula(rest)
        return demand if premise is True else f"if {self.formula(premise)}: {demand}"

    def lines(self) -> list[str]:
        """One `name = formula` for each name, which uses only the names before it."""
        return self._names.lines()
