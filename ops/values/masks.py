"""Recognising that two masks select equally many elements, though their contents are unknown.

Types are interned, so two different masks may have the same type. Masks are therefore told apart by
the names of a node's inputs. A rule that computes a mask returns a `Derived`, which records the
operator and the operands. These records are traced back only when a mask is counted, so they cost
little in a model that counts none.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from symshape.algebra import Dim, minimum
from symshape.engine.ir import Tracking, Wiring
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType

_MAX_DEPTH = 10  # How many nodes to trace back. The work may double with each node.
_MIRRORED = {"gt": "lt", "le": "ge"}


class Derived(TensorType):
    """A rule's result whose contents are a fixed function, `operator`, of its operands' contents.

    An operand is one of the rule's own inputs, another `Derived`, or a constant.
    """

    __slots__ = ("operands", "operator")

    def __init__(self, tensor: TensorType, operator: str, operands: Sequence[object]) -> None:
        super().__init__(tensor.dims, tensor.dtype, tensor.values, tensor.ranges, tensor.open_rank)
        self.operator, self.operands = operator, operands


def same_elements(result: TensorType, source: TensorType, reordered: bool = False) -> TensorType:
    """Mark a result as holding the elements of `source`, perhaps in another order."""
    if source.values is not None or source.dtype is None or source.dtype.kind not in "biu":
        return result
    return Derived(result, "reordered" if reordered else "same", [source])


class _Derivation(tuple[Hashable, ...]):
    """An operator, the dtype and shape of its result, and its operands' origins.

    Two tensors whose origins are equal have equal contents.
    """

    __slots__ = ()


def _origin(value: object, wiring: Wiring, inputs: Sequence[object], depth: int) -> Hashable | None:
    """A key for a value's contents: a `_Derivation`, a constant or a name. None if unknown."""
    if not isinstance(value, TensorType):
        return (type(value), value) if isinstance(value, Hashable) else None
    if value.values is not None:
        return value.dtype, value.dims, value.values
    if isinstance(value, Derived):
        # The permutation is not recorded, so the contents cannot be compared.
        if value.operator == "reordered":
            return None
        operands = [_origin(operand, wiring, inputs, depth) for operand in value.operands]
        return None if None in operands else _normalised(value, operands)
    # If two inputs have the same type, the operand could be either, so their origins must agree.
    names = [name for name, given in zip(wiring.inputs, inputs, strict=True) if given is value]
    origins = {_origin_of_name(name, wiring, depth) for name in names}
    return origins.pop() if len(origins) == 1 else None


def _origin_of_name(name: str, wiring: Wiring, depth: int) -> Hashable:
    maker = wiring.made_by(name)
    if maker is None or depth > _MAX_DEPTH:
        return name
    node, result = maker
    made = result.returned
    if isinstance(made, list):
        made = made[node.outputs.index(name)]
    if not isinstance(made, Derived):
        return name
    earlier = Wiring(node.inputs, wiring.made_by)
    if made.operator == "reordered":
        source = _origin(made.operands[0], earlier, result.inputs, depth + 1)
        return name if source is None else _Derivation(("reordered", made.dtype, name, source))
    return _origin(made, earlier, result.inputs, depth + 1) or name


def _normalised(tensor: Derived, operands: list[Hashable]) -> _Derivation:
    """An origin in canonical form, so that equivalent comparisons are equal.

    `a > b` becomes `b < a`, and `a != b` becomes `not a == b`. For integers, which cannot be NaN,
    `a >= b` becomes `not a < b`.
    """
    operator, result = tensor.operator, (tensor.dtype, tensor.dims)
    if operator in _MIRRORED:
        operator, operands = _MIRRORED[operator], operands[::-1]
    if operator == "ne" or (operator == "ge" and all(map(_is_integral, tensor.operands))):
        opposite = _Derivation(("eq" if operator == "ne" else "lt", *result, *operands))
        return _Derivation(("not", *result, opposite))
    return _Derivation((operator, *result, *operands))


def _is_integral(operand: object) -> bool:
    if isinstance(operand, TensorType):
        return operand.dtype is not None and operand.dtype.kind in "biu"
    return isinstance(operand, int)


def _counted(origin: Hashable, in_order: bool) -> tuple[Hashable, bool]:
    """Strip the operations that keep or invert a mask's count.

    Returns the origin that remains, and whether the mask is its inverse. If only a prefix is
    counted (`in_order`), a reordering changes the count and is not stripped.
    """
    passing = ("cast", "not", "same") if in_order else ("cast", "not", "same", "reordered")
    inverted = False
    while isinstance(origin, _Derivation) and origin[0] in passing:
        inverted ^= origin[0] == "not"
        origin = origin[-1]
    return origin, inverted


def count_unknown(op: Context, mask: TensorType, hint: str, first: Dim | None = None) -> Dim:
    """How many elements of an unknown mask are not zero, optionally among its `first` elements.

    Every use of one mask gets the same count, and its inverse gets the total minus that count.
    """
    total = mask.size if first is None else op.simplify(minimum(first, mask.size))
    origin = op.wiring and _origin(mask, op.wiring, op.inputs, 0)
    if op.wiring is None or origin is None:
        return op.fresh(hint, 0, total)
    part = None if first is None or op.holds(first >= mask.size) else first
    source, inverted = _counted(origin, in_order=part is not None)
    key, tracking = ("count", op.wiring.body, source, part), Tracking(op)
    tracking.prevent_memo()  # Another mask of this type has another count.
    if (opposite := tracking.recall((*key, not inverted))) is not None:
        count = total - opposite
    elif (same := tracking.recall((*key, inverted))) is not None:
        count = same
    else:
        count = op.fresh(hint, 0, total)
        tracking.remember((*key, inverted), count)
        return count
    # Users may name a count by its number, as in `nonzero_1`. Every use takes a number, even if it
    # shares an earlier count.
    tracking.take_number(hint, count)
    return count


def is_mask(op: Context, tensor: TensorType) -> bool:
    """Whether a tensor is known to hold only 0 and 1: it holds bools, or was cast from bools."""
    if tensor.dtype == bool:
        return True
    origin = op.wiring and _origin(tensor, op.wiring, op.inputs, 0)
    while isinstance(origin, _Derivation) and origin[0] in ("same", "reordered"):
        origin = origin[-1]
    return isinstance(origin, _Derivation) and origin[0] == "cast"
