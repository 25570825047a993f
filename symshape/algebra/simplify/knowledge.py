"""What the simplifier asks of the facts, which stand in the layer above it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

from symshape.algebra.expressions.nodes import Dim, Expr, Scalar, Truth
from symshape.algebra.prover.ranges import Ranges


class Knowledge(Protocol):
    """The part of `Facts` that rewrites use. Each method is described there."""

    ranges: Ranges

    def shows(self, condition: Truth) -> bool: ...

    def is_related(self, value: Expr) -> bool: ...

    def samples(self, value: Dim) -> Iterator[int | None]: ...

    def under(self, condition: Truth) -> Knowledge: ...

    def simplify(self, value: Scalar) -> Scalar: ...
