"""Inputs that the taken branch never reads. They are not held to the dim names that they share.

The first node of a merged decoder is given empty caches, though the model declares them as long
as the encoder's output.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import evolve

from symshape.algebra import Expr, Scalar, Truth, Var, Variable, all_of, evaluate, variables_of
from symshape.codegen.module import Choice, Sizes
from symshape.engine.ir.replay import Pins
from symshape.engine.ir.types import TensorType, Value, variables_in
from symshape.engine.update.function import CompiledFunction

_UNKNOWN = Var("unknown", "unknown")  # No routine computes it.


def untied(
    pins: Pins,
    disputed: Sequence[Scalar],
    given: Mapping[str, Value],
    read_when: Mapping[str, Truth],
    known: Mapping[Variable, float],
) -> Pins:
    """`pins`, with dims of their own for the inputs that clash and may go unread.

    `disputed` are the declared sizes that a request contradicts, `given` the declared types of the
    inputs that it gave, and `read_when` is what `nesting.read_conditions` gives.
    """
    if not all(isinstance(size, Expr) for size in disputed):
        return pins  # Runtimes check a fixed size whether or not the input is read.
    doubtful = {variable for size in disputed for variable in variables_of(size)}
    sure = {variable: n for variable, n in known.items() if variable not in doubtful}
    ranks, switches = dict(pins.ranks), dict(pins.values)
    for name, declared in given.items():
        condition = read_when.get(name, True)
        if not isinstance(declared, TensorType) or evaluate(condition, sure) is True:
            continue
        if not doubtful.isdisjoint(variables_in(declared.like())):
            ranks[name] = declared.rank
            # With the switch pinned too, the replay need not infer the other branch.
            flags = (v for v in variables_of(condition) if v.role == "value" and v in sure)
            switches.update({flag: sure[flag] for flag in flags})
    values = tuple(sorted(switches.items(), key=lambda item: item[0].key))
    return evolve(pins, ranks=tuple(sorted(ranks.items())), values=values)


class Clashes:
    """The same for emitted source, which cannot build the graph again.

    Where such inputs do not `agree` with the dims, all that was worked out from them is unknown.
    """

    def __init__(self, entry: CompiledFunction, read_when: Sequence[Truth]) -> None:
        """`read_when` has a condition for each of the entry's observed sizes."""
        pairs = zip(entry.routine.parameters, read_when, strict=True)
        self._readers: dict[Expr, set[Truth]] = {p: {c} for p, c in pairs if c is not True}
        for variable, formula in entry.routine.solved.items():
            self._readers[variable] = self.readers(formula)
        self.tolerated = dict.fromkeys(
            condition
            for condition, check, _ in entry.checklist.tests
            if check.kind == "shape"
            and isinstance(entry.observed[check.position], Expr)
            and self.readers(condition)
        )
        self.agree = all_of(self.tolerated)

    def readers(self, formula: object) -> set[Truth]:
        """For the inputs behind a formula that may go unread, when each of them is read."""
        return {c for variable in variables_of(formula) for c in self._readers.get(variable, ())}

    def guarded(self, sizes: Sizes, is_unread: bool = False) -> Sizes:
        """A shape for both cases. `is_unread` says that it is such an input's own."""
        if self.agree is True:
            return sizes
        otherwise = None if is_unread else self._forgotten(sizes)
        return sizes if otherwise == sizes else Choice(self.agree, sizes, otherwise)

    def _forgotten(self, sizes: Sizes) -> Sizes:
        if not isinstance(sizes, Choice):
            return sizes and tuple(_UNKNOWN if self.readers(size) else size for size in sizes)
        if self.readers(sizes.condition):
            return None
        return evolve(
            sizes, then=self._forgotten(sizes.then), otherwise=self._forgotten(sizes.otherwise)
        )
