"""`Tree`: a graph's variants, all built at once, since emitted source cannot build one later."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from symshape.algebra import Cond, ShapeError, conjuncts, negate
from symshape.engine.ir.replay import Pins, Recipe
from symshape.engine.ir.steps import is_on_dims
from symshape.engine.ir.types import TensorType
from symshape.engine.update.variant import Variant
from symshape.runtime.module import Choice, Shape

MAX_FORKS = 4  # on one path; each doubles the variants


class Tree(NamedTuple):
    """A variant. Once its own checks pass, `fork` picks one of the `branches`: true, then false.

    A branch is a message if the graph could not be built for it.
    """

    variant: Variant
    fork: Cond | None = None
    branches: tuple[Tree | str, ...] = ()

    def shape(self, name: str) -> Shape:
        variant, fork = self.variant, self.fork
        shapes = [branch.shape(name) for branch in self.branches if isinstance(branch, Tree)]
        if fork is not None and shapes:
            return shapes[0] if shapes[0] == shapes[-1] else Choice(fork, *shapes)
        value = variant.values[name]
        return variant.shapes[variant.slots[value]] if isinstance(value, TensorType) else None

    def variants(self) -> Iterator[Variant]:
        yield self.variant
        for branch in self.branches:
            if isinstance(branch, Tree):
                yield from branch.variants()


def tree_of(root: Variant, recipe: Recipe, is_known: Callable[[Cond], bool]) -> Tree:
    """Split at each condition on the dims that a rule waits for, if the caller will know it."""

    def split(variant: Variant, path: tuple[Cond, ...]) -> Tree:
        forks = (
            f for f in variant.awaited if isinstance(f, Cond) and is_on_dims(f) and is_known(f)
        )
        fork = next(forks, None)
        if fork is None or len(path) == MAX_FORKS:
            return Tree(variant)
        return Tree(variant, fork, (branch(*path, fork), branch(*path, negate(fork))))

    def branch(*path: Any) -> Tree | str:
        facts = (part for fact in path for part in conjuncts(fact) if isinstance(part, Cond))
        try:
            variant = Variant(recipe.replay(Pins(conditions=tuple(facts))))
        except (ShapeError, IndexError) as error:
            return " ".join(str(error).split())
        return split(variant, path)

    return split(root, ())
