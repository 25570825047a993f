"""`Legend`: formulas as people read them, with a name for each long part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator

from symshape.algebra import Expr, Scalar, parts_of
from symshape.algebra.expressions.abbreviations import Abbreviations
from symshape.engine.ir.types import Dims, shape_text

_LONGEST_DIM = 56  # characters, so that a name and a shape with two long dims fit one line


class Legend:
    """The short forms of all that is printed together: shapes, and formulas that stand alone.

    Every name that `shape` and `formula` use is defined by one of the `lines`, and none is `taken`.
    """

    def __init__(
        self, shapes: Iterable[Dims | None], formulas: Iterable[Scalar], taken: Iterable[str]
    ) -> None:
        alone, dims = list(formulas), [dim for shape in shapes for dim in shape or ()]
        self._names = Abbreviations([*dims, *alone], taken, _LONGEST_DIM)
        self._definitions = dict(line.split(" = ", 1) for line in self._names.lines())
        # One that has a line to itself needs no name, unless something else refers to it.
        everything = [part for part in (*dims, *alone) if isinstance(part, Expr)]
        uses = Counter(everything) + Counter(_arguments(everything))
        names = (self._names.text(formula) for formula in alone if uses[formula] == 1)
        self._inline = {n: self._definitions.pop(n) for n in names if n in self._definitions}

    def shape(self, dims: Dims | None) -> str:
        return shape_text(dims and map(self._names.short, dims))

    def formula(self, formula: Scalar) -> str:
        short = self._names.text(formula)
        return self._inline.get(short, short)

    def lines(self) -> list[str]:
        """One `name = formula` for each name, which uses only the names before it."""
        return [f"{name} = {formula}" for name, formula in self._definitions.items()]


def _arguments(formulas: Iterable[Expr]) -> Iterator[Expr]:
    return (arg for part in parts_of(formulas) for arg in part.args if isinstance(arg, Expr))
