"""`Module`: what standalone source holds, whatever its language."""

from __future__ import annotations

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple, TypeAlias

from attrs import frozen

from symshape.algebra import Scalar, Truth
from symshape.codegen.lowering import Schedule


class Status(IntEnum):
    """How a standalone function ends. The numbers are part of the C interface."""

    OK = 0
    ILLEGAL = 1
    OUTSIDE_ASSUMPTIONS = 2
    OTHER_RANK = 3
    UNDECIDED = 4
    OVERFLOW = 5


MEANINGS = {
    Status.OK: "the answer is exact",
    Status.ILLEGAL: "the model cannot run at these sizes",
    Status.OUTSIDE_ASSUMPTIONS: "the formulas leave out these sizes, legal or not",
    Status.OTHER_RANK: "an input does not have the rank that was compiled",
    Status.UNDECIDED: "only the program can answer, by a search or by running rules again",
    Status.OVERFLOW: "a size, or a step towards it, does not fit 64 bits",
}

# Every module's first checks. A function reports the number of the check that fails.
PASSED, OVERFLOWED = 0, 1
FIRST_CHECKS = ((Status.OK, ""), (Status.OVERFLOW, MEANINGS[Status.OVERFLOW]))


@frozen
class Choice:
    """One of two shapes, which may differ in rank. C writes the rank first, if it `has_rank`."""

    condition: Truth
    then: Sizes
    otherwise: Sizes
    has_rank: bool = True


# The formulas of one shape, or the one formula of a symbol. None stands for an unknown rank.
Sizes: TypeAlias = "tuple[Scalar, ...] | Choice | None"
Result: TypeAlias = "Scalar | Choice | tuple[Result, ...] | None"


class Function(NamedTuple):
    """Gives `results`, a nested tuple of formulas and shapes, unless one of the tests fails."""

    routine: Schedule
    tests: Sequence[tuple[Truth, int]]  # each with the number of its check
    results: tuple[Result, ...]


class Input(NamedTuple):
    """Of inputs that are declared alike only the leader is read; the others must equal it."""

    name: str
    rank: int | None
    leader: int
    rank_check: int
    equality_check: int
    default: tuple[int, ...] | None  # its shape if it is left out


class Arena(NamedTuple):
    """One layout: a function from the distinct sizes to the distinct offsets, then their end."""

    function: Function
    slots: Sequence[int]  # for each tensor, that of its offset or -1


class Memory(NamedTuple):
    """The buffers' sizes, and the layouts among which a request chooses."""

    sizes: Function  # of the dims: the distinct sizes in bytes, then the live peak
    slots: Sequence[int]  # for each tensor, that of its size or -1
    arenas: Sequence[Arena]
    alignment: int
    unknown: Sequence[str]


class Module(NamedTuple):
    """Both shape functions give `(dims, shapes)`."""

    dims: Sequence[str]
    floats: Sequence[str]  # the parameters of `from_dims` that follow the dims
    inputs: Sequence[Input]
    tensors: dict[str, int]  # each with its place in `shapes`
    symbols: dict[str, int]  # likewise, by their formulas as text
    shapes: Sequence[Sizes]
    checks: Sequence[tuple[Status, str]]
    from_dims: Function
    from_inputs: Function  # of the leaders' sizes
    memory: Memory | None = None
