"""JAX's loops and branches. A body takes all that it reads as arguments."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, eq
from symshape.engine.ir import Context, Subgraph, TensorType, Value
from symshape.engine.ir.registry import rule
from symshape.ops.control.branch import conditional
from symshape.ops.control.loop import loop
from symshape.ops.control.loop_summary import Trip


@rule("jax::scan")
def scan(
    op: Context, *inputs: TensorType, jaxpr: Subgraph, length: Dim, num_consts: int, num_carry: int
) -> None:
    whole = num_consts + num_carry
    slices = [TensorType(x.shape[1:], x.dtype) for x in inputs[whole:]]
    _repeat(op, length, [(jaxpr, [*inputs[:whole], *slices])])


@rule("jax::while")
def while_loop(
    op: Context,
    *inputs: TensorType,
    cond_jaxpr: Subgraph,
    cond_nconsts: int,
    body_jaxpr: Subgraph,
    body_nconsts: int,
) -> None:
    """The data decide the number of trips, so it is a new variable."""
    test_inputs = [*inputs[:cond_nconsts], *inputs[cond_nconsts + body_nconsts :]]
    _repeat(op, op.fresh("trips"), [(cond_jaxpr, test_inputs), (body_jaxpr, inputs[cond_nconsts:])])


def _repeat(op: Context, trips: Dim, calls: Sequence[tuple[Subgraph, Sequence[Value]]]) -> None:
    """Run some bodies on each trip. JAX keeps a loop's types the same, so no state is followed."""

    def trip(inside: Context, index: Dim, state: list[Value]) -> Trip:
        for body, arguments in calls:
            body(inside, *arguments)
        return Trip(True, [])

    loop(op, trip, [], trips)


@rule("jax::cond")
def cond(op: Context, index: TensorType, *inputs: TensorType, branches: Sequence[Subgraph]) -> None:
    """The data decide which branch runs, so its number is a new variable."""
    taken = op.fresh("branch", 0, len(branches) - 1)

    def choose(inside: Context, first: int) -> Sequence[Value]:
        if first == len(branches) - 1:
            return branches[first](inside, *inputs)
        return conditional(
            inside,
            eq(taken, first),
            lambda then: branches[first](then, *inputs),
            lambda otherwise: choose(otherwise, first + 1),
        )

    choose(op, 0)
