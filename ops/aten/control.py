"""Higher-order operators. A subgraph arrives as a `Subgraph`, and an operator as an `Operator`."""

from __future__ import annotations

from collections.abc import Sequence

from symshape.algebra import Dim, Truth
from symshape.engine.ir.context import Context
from symshape.engine.ir.subgraphs import Subgraph
from symshape.engine.ir.types import DType, TensorType, Value
from symshape.ops.aten.calls import Operator
from symshape.ops.aten.decoding import Tensors, adapter
from symshape.ops.aten.dtypes import at_least_single
from symshape.ops.aten.indexing import slice_
from symshape.ops.aten.products import scaled_dot_product_attention
from symshape.ops.control import loop
from symshape.ops.control.branch import conditional, truth_of
from symshape.ops.control.loop_summary import Trip

HIGHER_ORDER = "higher_order"


@adapter("cond", HIGHER_ORDER)
def cond(
    op: Context, predicate: Value, then: Subgraph, otherwise: Subgraph, operands: Sequence[Value]
) -> list[Value]:
    return conditional(
        op,
        truth_of(op, predicate),
        lambda inside: then(inside, *operands),
        lambda inside: otherwise(inside, *operands),
    )


@adapter("while_loop", HIGHER_ORDER)
def while_loop(
    op: Context, test: Subgraph, body: Subgraph, state: Sequence[Value], shared: Sequence[Value]
) -> list[Value]:
    def proceeds(inside: Context, current: Sequence[Value]) -> Truth:
        return truth_of(inside, test(inside, *current, *shared)[0])

    def trip(inside: Context, index: Dim, current: list[Value]) -> Trip:
        following = body(inside, *current, *shared)
        return Trip(proceeds(inside, following), following)

    return loop.loop(op, trip, state, proceed=proceeds(op, state))


@adapter("scan", HIGHER_ORDER)
def scan(
    op: Context, body: Subgraph, state: Sequence[Value], tensors: Tensors, shared: Sequence[Value]
) -> list[Value]:
    for tensor in tensors:
        op.require(tensor.shape[0] >= 1, "there is nothing to scan")
    return loop.scan(op, lambda inside, *own: body(inside, *own, *shared), state, tensors)


adapter("map_impl", HIGHER_ORDER)(
    lambda op, body, tensors, shared: scan(op, body, (), tensors, shared)
)
adapter("associative_scan", HIGHER_ORDER)(lambda op, body, tensors: [t.like() for t in tensors])


@adapter("flex_attention", HIGHER_ORDER)
def flex_attention(op: Context, query: TensorType, key: TensorType, value: TensorType) -> Tensors:
    result = scaled_dot_product_attention(op, query, key, value, None, enable_gqa=True)
    return [result, *[TensorType(result.shape[:-1], at_least_single(query.dtype))] * 2]


@adapter("out_dtype", HIGHER_ORDER)
def out_dtype(op: Context, operator: Operator, dtype: DType, *args: Value) -> TensorType:
    widened = [arg.like(dtype) if isinstance(arg, TensorType) else arg for arg in args]
    return TensorType(operator(op, widened, {}).dims, dtype)


def _results(operator: Operator, result: Value) -> list[Value]:
    """An operator that returns nothing gives one None."""
    return list(result) if len(operator.returns) > 1 else [result]


@adapter("with_effects", HIGHER_ORDER)
def with_effects(
    op: Context, token: Value, operator: Operator, *args: Value, **kwargs: Value
) -> Value:
    return [token, *_results(operator, operator(op, args, kwargs))]


@adapter("auto_functionalized auto_functionalized_v2", HIGHER_ORDER)
def auto_functionalized(op: Context, operator: Operator, /, **kwargs: Value) -> list[Value]:
    """The operator's results, then each tensor that it has written into."""
    bases: Value = kwargs.get("_all_bases")
    for name in operator.written if bases is not None else ():
        kwargs[name] = _view_of(op, bases, kwargs, f"_{name}")
    own = {name: value for name, value in kwargs.items() if not name.startswith("_")}
    written = [own[name] for name in operator.written] if bases is None else bases
    results = _results(operator, operator(op, (), own))
    return [*results, *(x.like() if isinstance(x, TensorType) else x for x in written)]


def _view_of(op: Context, bases: Tensors, kwargs: dict[str, Value], stem: str) -> Value:
    """An argument that is written into, from the keywords that say which part of a base it is."""
    if f"{stem}_length" in kwargs:
        length = kwargs[f"{stem}_length"]
        return length and [_view_of(op, bases, kwargs, f"{stem}_{i}") for i in range(length)]
    index = kwargs[f"{stem}_base_index"]
    if index is None:
        return None
    base = bases[index]
    if f"{stem}_slice_dim" in kwargs:
        dim, start, end = (kwargs[f"{stem}_slice_{part}"] for part in ("dim", "start", "end"))
        return slice_(op, base, dim, start, end, 1)
    return TensorType(kwargs.get(f"{stem}_size", base.dims), base.dtype)


# Inside `vmap`, a tensor has the shape of one item of the batch.
_VMAP = "torch._functorch.predispatch"
adapter("lazy_load_decompositions _vmap_increment_nesting _vmap_decrement_nesting", _VMAP)(
    lambda op: None
)


@adapter("_add_batch_dim", _VMAP)
def enter_batch(op: Context, x: TensorType, dim: int) -> TensorType:
    axis = op.axis(dim, x.rank)
    return TensorType([*x.shape[:axis], *x.shape[axis + 1 :]], x.dtype)


@adapter("_remove_batch_dim", _VMAP)
def leave_batch(op: Context, x: TensorType, level: int, size: Dim, dim: int) -> TensorType:
    axis = op.axis(dim, x.rank + 1)
    return TensorType([*x.shape[:axis], size, *x.shape[axis:]], x.dtype)
