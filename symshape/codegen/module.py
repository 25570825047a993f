"""`Module`: the contents of a standalone source file, in a form that any target can write."""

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
    """One of two shapes, which may differ in rank. If `has_rank`, C stores the rank first."""

    condition: Truth
    then: Sizes
    otherwise: Sizes
    has_rank: bool = True


# The formulas of one shape, or the one formula of a symbol. None stands for an unknown rank.
Sizes: TypeAlias = "tuple[Scalar, ...] | Choice | None"
Result: TypeAlias = "Scalar | Choice | tuple[Result, ...] | None"


class Function(NamedTuple):
    """A function that returns `results`, a nested tuple of formulas, unless a test fails."""

    schedule: Schedule
    tests: Sequence[tuple[Truth, int]]  # each with the number of its check
    results: tuple[Result, ...]


class Input(NamedTuple):
    """An input tensor. Of those with the same declared shape, only the first gives dims.

    That one is their `leader`, and the others are only compared with it.
    """

    name: str
    rank: int | None
    leader: int  # an index into the module's inputs
    rank_check: int  # the number of the check that fails if the rank differs
    equality_check: int  # and if the shape is not the leader's
    default: tuple[int, ...] | None  # its shape if it is left out


class ArenaLayout(NamedTuple):
    """One layout: a function from the distinct sizes to the distinct offsets and the total."""

    function: Function
    slots: Sequence[int]  # for each tensor, the index of its offset, or -1


class MemoryLayouts(NamedTuple):
    """The buffers' sizes, and the layouts among which a request chooses."""

    sizes: Function  # from the dims to the distinct sizes in bytes, then the live peak
    slots: Sequence[int]  # for each tensor, the index of its size, or -1
    arenas: Sequence[ArenaLayout]
    alignment: int
    unknown: Sequence[str]  # the tensors that have no place, as their size is not known


class Module(NamedTuple):
    """A standalone file. Each of its three functions returns `(dims, shapes)`."""

    dims: Sequence[str]
    floats: Sequence[str]  # the parameters of `from_dims` that follow the dims
    inputs: Sequence[Input]
    tensors: dict[str, int]  # from a name to an index into `shapes`
    symbols: dict[str, int]  # from a formula's text to an index into `shapes`
    shapes: Sequence[Sizes]
    checks: Sequence[tuple[Status, str]]
    from_dims: Function
    from_inputs: Function  # It takes the sizes of the leaders' axes.
    from_values: Function | None = None  # It takes those sizes, then the elements of the `valued`.
    # The inputs whose elements matter, such as flags, each with the elements of its default.
    valued: Sequence[tuple[str, tuple[int, ...] | None]] = ()
    memory: MemoryLayouts | None = None
