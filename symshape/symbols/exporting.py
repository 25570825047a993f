"""`HasFormula`: what numbers, conditions and lists of them offer a compiler."""

from __future__ import annotations

from collections.abc import KeysView, Mapping
from typing import Any, Generic

from symshape.algebra import Scalar, Truth, Var, Variable, variables_of
from symshape.codegen.mlir import affine_map
from symshape.symbols.base import Data, Symbol
from symshape.symbols.host import host_of


class HasFormula(Symbol[Data], Generic[Data]):
    """A symbol whose formula can be taken away. It is right wherever the sizes are legal."""

    __slots__ = ()

    @property
    def free_symbols(self) -> KeysView[Symbol]:
        """The variables of the simplified formula: a set, in the order of their declaration."""
        host = host_of((self,))
        flags = (v >= 1 if isinstance(v, Var) and v.boolean else v for v in self._variables())
        return dict.fromkeys(map(host.symbol_for, flags) if host else ()).keys()

    def subs(self, replacements: Mapping[Any, object]) -> Any:
        """The symbol with numbers or other symbols in the place of some variables, all at once.

        The keys are variables or their names. A tensor's dim refuses values unless its formula is
        proven to hold for them.
        """
        if not isinstance(replacements, Mapping):
            raise TypeError(f"subs takes a mapping, as in subs({{n: 256}}), not {replacements!r}")
        if self._host is None:
            return self
        return self._host.substituted(self._ref, self._exact(), replacements)

    def to_mlir(self) -> str:
        """An MLIR affine map over `free_symbols`. Raises ShapeError if there is none."""
        return affine_map(self._formulas(), self._variables(), self._holds)

    def _formulas(self) -> list[Scalar]:
        return _leaves(self._exact())

    def _variables(self) -> list[Variable]:
        found = {variable for formula in self._formulas() for variable in variables_of(formula)}
        return sorted(found, key=lambda variable: variable.serial)

    def _holds(self, condition: Truth) -> bool:
        host = host_of((self,))
        return (host.cases.prove(condition) if host else condition) is True


def _leaves(value: Scalar | tuple[Any, ...]) -> list[Scalar]:
    return (
        [leaf for item in value for leaf in _leaves(item)] if isinstance(value, tuple) else [value]
    )
