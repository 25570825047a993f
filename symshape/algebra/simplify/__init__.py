"""Rewrites that shorten a formula under the facts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from symshape.algebra.expressions.nodes import Cond, Dim, Expr, Scalar, Truth
from symshape.algebra.prover.ranges import Ranges


class FactsView(Protocol):
    """The part of `Facts` that rewrites use. `Facts` imports them, and documents each method."""

    ranges: Ranges

    def shows(self, condition: Truth) -> bool: ...

    def is_related(self, value: Expr) -> bool: ...

    def is_cheap_to_suppose(self, condition: Cond) -> bool: ...

    def samples(self, value: Dim) -> Iterator[int | None]: ...

    def under(self, condition: Truth) -> FactsView: ...

    def simplify(self, value: Scalar) -> Scalar: ...
