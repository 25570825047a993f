"""Inputs that the taken branch never reads. They are not held to the dim names that they share.

The first step of a merged decoder is given empty caches, though the model declares them as long
as the encoder's output.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import evolve

from symshape.algebra import Expr, Scalar, Truth, Variable, evaluate, variables_of
from symshape.engine.ir.replay import Pins
from symshape.engine.ir.types import TensorType, Value, variables_in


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
