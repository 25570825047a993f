"""What a region rule is given, and the terms in which it answers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, TypeAlias

from symshape.algebra import Dim, Facts, ShapeError, Truth
from symshape.engine.ir import Context, Dims, Graph, Op, TensorType, Unknown, Value
from symshape.pickling import stored_as

# What a span reads where it leaves its axis. "clip" reads nothing there, and promises that a part
# of the span is inside. With "skip", all of it may be outside. The others are modes of `numpy.pad`.
Edge: TypeAlias = Literal["clip", "skip", "edge", "reflect", "symmetric", "wrap"]

_FIRST_PROBE_SIZE = 1009  # differs from any size that a rule adds to a shape by itself


@stored_as("region span")
class Span(NamedTuple):
    """The positions of one input axis that position `i` of the output's `axis` reads.

    They run from `(step*i + first)//divisor` to `(step*i + last)//divisor`, both included. So a
    centred window of five is `Span(axis, -2, 2)`, and doubling a size is `Span(axis, divisor=2)`.
    A `first` or `last` of None is that end of the input. With an `axis` of None, `i` is 0.

    With a `block`, each position stands for that many elements in a row. With a `dilation`, only
    the taps that far apart are read. A `step` may be negative only if it is a constant.
    """

    axis: int | None
    first: Dim | None = 0
    last: Dim | None = 0
    step: Dim = 1
    divisor: Dim = 1
    block: Dim = 1
    dilation: Dim = 1
    edge: Edge = "clip"

    @property
    def formulas(self) -> tuple[Dim, ...]:
        """The formulas that define it."""
        numbers = self.first, self.last, self.step, self.divisor, self.block
        return tuple([number for number in numbers if number is not None])


# How one axis of an input is read: at the position of that axis of the output, over a span, or
# wholly (None). An input axis of size 1 is broadcast, so a rule need not test for that.
AxisRead: TypeAlias = int | Span | None


@stored_as("read")
class Read(NamedTuple):
    """How an output reads one input. `axes` has an entry for each axis of the input.

    An entry is the output axis that has the same positions, or a `Span`, or None if the whole axis
    is read. Without `axes`, the whole input is read.
    """

    tensor: object
    axes: Sequence[AxisRead] | None = None


class Access(NamedTuple):
    """How one output is computed from the inputs. An input that it does not name is read wholly.

    `unread` are the inputs whose elements do not matter. Along the `positional` axes of the output,
    an element depends on its own position and not only on what it reads, as in a triangular mask.

    With `takes_sizes`, the arguments that it does not name matter only through the output's shape
    and the spans, like the target of a reshape. With `is_reshape`, the output holds the elements of
    the first read in row-major order. With `is_concat`, each element comes from one read only.
    A `remark` tells users why an axis is read wholly, where they would not expect that. At sizes
    where `is_sound` is false, the runtime's kernel is faulty, so no piece may have those sizes.
    """

    reads: Sequence[Read] = ()
    unread: Sequence[object] = ()
    positional: Sequence[int] = ()
    takes_sizes: bool = False
    is_reshape: bool = False
    is_concat: bool = False
    is_random: bool = False
    remark: str = ""
    is_sound: Truth = True


# What a region rule returns: one access or list of reads for all outputs, or an access for each.
Answer: TypeAlias = Access | Sequence[Read] | Sequence[Access]


class Intermediate(TensorType):
    """A tensor inside a fused operator. With these, a rule is written as a chain of simple ones."""

    __slots__ = ("access",)

    def __init__(self, shape: Iterable[Dim], access: Access) -> None:
        super().__init__(shape, None)
        self.access = access


class RegionContext(Context):
    """The `op` of a region rule. It knows the engine's facts, but cannot change the engine."""

    __slots__ = ("operator", "outputs")

    operator: Op
    outputs: Sequence[Value]

    def __init__(self, facts: Facts) -> None:
        scope = Graph(assuming=()).scope
        scope.replace_facts(facts.copy())
        super().__init__(scope, "")

    @property
    def shape(self) -> Dims:
        """The shape of the first output."""
        return self.shape_of(0)

    @property
    def rank(self) -> int:
        """The rank of the first output."""
        return len(self.shape)

    def shape_of(self, index: int) -> Dims:
        """The shape of an output. If it is unknown, this ends the rule."""
        output = self.outputs[index] if index < len(self.outputs) else None
        if not isinstance(output, TensorType):
            raise Unknown
        return output.shape

    @property
    def tensors(self) -> list[TensorType]:
        """The inputs that are tensors."""
        return [value for value in self.inputs if isinstance(value, TensorType)]

    def kept_axes(self, tensor: TensorType) -> list[int | None]:
        """For each axis of an input, the output axis that the shape rule makes of it, or None.

        The shape rule is run on sizes that all differ. That spares transpositions and reductions
        from decoding their axes a second time.
        """
        sizes = range(_FIRST_PROBE_SIZE, _FIRST_PROBE_SIZE + tensor.rank)
        inputs = [TensorType(sizes, tensor.dtype) if x is tensor else x for x in self.inputs]
        try:
            result = self.operator.infer(self, *inputs)
        except ShapeError:  # Another input is tied to the real sizes.
            raise Unknown from None
        first = result[0] if isinstance(result, list) else result
        if not isinstance(first, TensorType):
            raise Unknown
        places = {size: axis for axis, size in enumerate(first.shape)}
        return [places.get(size) for size in sizes]


def rank_of(operand: object) -> int:
    """The rank of a tensor. Any other operand is a constant, whose axes do not matter."""
    return operand.rank if isinstance(operand, TensorType) else 0


def aligned(operand: object, axes: Sequence[AxisRead]) -> Read:
    """Read an operand by the last of these entries, as broadcasting aligns shapes."""
    missing = rank_of(operand) - len(axes)
    return Read(operand, [*[None] * missing, *axes[max(-missing, 0) :]])


def leading(operand: object, *axes: AxisRead) -> Read:
    """Read an operand's first axes by these entries, and its other axes wholly."""
    rank = rank_of(operand)
    return Read(operand, [*axes[:rank], *[None] * (rank - len(axes))])


def except_along(tensor: TensorType, changes: dict[int, AxisRead]) -> Read:
    """Read a tensor at the output's own positions, except along some axes."""
    return Read(tensor, [changes.get(axis, axis) for axis in range(tensor.rank)])


def reshaped(tensor: TensorType, shape: Iterable[Dim]) -> Intermediate:
    return Intermediate(shape, Access([Read(tensor)], takes_sizes=True, is_reshape=True))


def transposed(tensor: TensorType, order: Sequence[int]) -> Intermediate:
    read = Read(tensor, [order.index(axis) for axis in range(tensor.rank)])
    return Intermediate([tensor.shape[axis] for axis in order], Access([read]))
