"""What the simplifier asks of the facts, which stand in the layer above it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from symshape.algebra.expressions.nodes import Cond, Dim, Expr, Scalar, Truth
from symshape.algebra.prover.ranges import Ranges


class Knowledge(Protocol):
    """The part of `Facts` that rewrites use. Each method is described there."""

    ranges: Ranges

    def shows(self, condition: Truth) -> bool: ...

    def is_related(self, value: Expr) -> bool: ...

    def is_cheap_to_suppose(self, condition: Cond) -> bool: ...

    def samples(self, value: Dim) -> Iterator[int | None]: ...

    def under(self, condition: Truth) -> Knowledge: ...

    def simplify(self, value: Scalar) -> Scalar: ...
