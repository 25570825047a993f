"""The tensors that a composite operator allocates on the CPU, and frees before it returns.

Each function gives the bytes by which the operator's peak exceeds its inputs and results.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from symshape.algebra import Dim, Truth, maximum, prod
from symshape.engine.ir import Dims, DType, Unknown
from symshape.engine.ir.registry import expand_names
from symshape.ops.aten.decoding import BOOL, FLOAT64, INT64
from symshape.ops.aten.strides import einsum
from symshape.ops.aten.strides.calls import Call
from symshape.ops.aten.strides.kernels import uses_flash_attention
from symshape.ops.aten.strides.layout import (
    Layout,
    can_view,
    expanded,
    is_contiguous,
    iterated,
    suggested_format,
)

Temporaries: TypeAlias = Callable[..., Dim]

TEMPORARIES: dict[str, Temporaries] = {}  # by the name of the operator's shape rule
SINGLE = 4  # bytes; half precision is widened to this inside attention and normalisation


def temporaries(names: str) -> Callable[[Temporaries], Temporaries]:
    def register(function: Temporaries) -> Temporaries:
        TEMPORARIES.update({f"aten::{name}": function for name in expand_names(names)})
        return function

    return register


def itemsize(x: Layout) -> int:
    return (FLOAT64 if x.dtype is None else x.dtype).itemsize


def bytes_of(x: Layout) -> Dim:
    return prod(x.shape) * itemsize(x)


def copied_unless(call: Call, is_usable: Callable[[], Truth], nbytes: Dim) -> Dim:
    """A tensor whose strides are not known counts as copied."""
    try:
        return 0 if call.case.holds(is_usable()) else nbytes
    except Unknown:
        return nbytes


def _reshape(call: Call, x: Layout, shape: Dims) -> Dim:
    return copied_unless(call, lambda: can_view(x, shape), bytes_of(x))


def contiguous_copy(call: Call, x: Layout) -> Dim:
    return copied_unless(call, lambda: is_contiguous(x), bytes_of(x))


# Matrix products


def _as_matrix(call: Call, x: Layout) -> Dim:
    return _reshape(call, x, (prod(x.shape[:-1]), *x.shape[-1:])) if x.rank > 2 else 0


def _as_matrices(call: Call, x: Layout, batch: Dims) -> Dim:
    """`bmm` takes its operands broadcast to one batch, which has a single axis."""
    shape, flat = (*batch, *x.shape[-2:]), (prod(batch), *x.shape[-2:])
    nbytes = prod(shape) * itemsize(x)
    return copied_unless(call, lambda: can_view(expanded(call.case, x, shape), flat), nbytes)


@temporaries("linear")
def linear(call: Call, x: Layout, weight: Layout, bias: Layout | None) -> Dim:
    """Unless the input is contiguous, the bias is added in a second step."""
    if bias is None or x.rank <= 2:
        return _as_matrix(call, x)
    unbiased = copied_unless(call, lambda: is_contiguous(x), bytes_of(call.result))
    return maximum(_as_matrix(call, x), unbiased)


@temporaries("matmul linalg_matmul")
def matmul(call: Call, a: Layout, b: Layout) -> Dim:
    if b.rank <= 2:
        return _as_matrix(call, a)
    if a.rank <= 2:  # If it is a parameter, the transposed product is computed and then copied.
        return bytes_of(b) + bytes_of(call.result)
    return sum(_as_matrices(call, x, call.shape[:-2]) for x in (a, b))


@temporaries("einsum")
def contraction(call: Call, equation: str, tensors: Sequence[Layout]) -> Dim:
    try:
        reshapes = einsum.product(call, equation, tensors).reshapes
    except Unknown:
        return sum(map(bytes_of, call.tensors))
    return sum(_reshape(call, x, matrices.shape) for x, matrices in reshapes)


temporaries("tensordot inner")(
    lambda call, a, b: contiguous_copy(call, a) + contiguous_copy(call, b)
)


@temporaries("scaled_dot_product_attention")
def attention(
    call: Call,
    query: Layout,
    key: Layout,
    value: Layout,
    mask: Layout | None,
    dropout: object,
    is_causal: bool,
) -> Dim:
    """A mask of bools becomes one of floats. Only the fused kernel does without all the scores."""
    size = max(itemsize(query), SINGLE)
    held = prod(mask.shape) * itemsize(query) if mask and mask.dtype == BOOL else 0
    try:
        if uses_flash_attention(call.case, query, key, value, mask, dropout):
            return held + prod(query.shape[:-1]) * size
    except Unknown:
        pass
    batch, (queries, keys) = call.shape[:-2], (query.shape[-2], key.shape[-2])
    scores, result = prod(batch) * queries * keys * size, prod(call.shape) * size
    q, k, v = (prod(batch) * prod(x.shape[-2:]) * size for x in (query, key, value))
    is_widened = size != itemsize(query)
    held += q + is_causal * queries * keys * size + is_widened * (q + k + v)
    if key.rank > 2 and key.shape[-3] not in (1, query.shape[-3]):  # The heads are repeated.
        held += k + v

    def copy(x: Layout, nbytes: Dim) -> Dim:
        def is_usable() -> Truth:
            scaled = expanded(call.case, iterated(call.case, x, [x.strides]), batch + x.shape[-2:])
            return can_view(scaled, (prod(batch), *x.shape[-2:]))

        return copied_unless(call, is_usable, nbytes)

    peaks = (
        k + copy(query, q) + copy(key, k) + scores,
        (3 if dropout != 0 else 2) * scores,
        scores + is_widened * (scores // 2 + result // 2) + copy(value, v) + result,
    )
    return held + maximum(*(peak - bytes_of(call.result) for peak in peaks))


# Layers

temporaries("dropout alpha_dropout")(
    lambda call, x, p, train: bytes_of(x) if train and p != 0 else 0  # the noise
)
temporaries("max_pool#d")(lambda call: prod(call.shape) * INT64.itemsize)  # the indices
temporaries("conv1d conv_transpose1d instance_norm")(lambda call, x: contiguous_copy(call, x))
temporaries("layer_norm")(
    lambda call, x, sizes: 2 * prod(x.shape[: x.rank - len(sizes)]) * SINGLE  # the statistics
)


@temporaries("group_norm")
def group_norm(call: Call, x: Layout) -> Dim:
    def is_usable() -> Truth:
        return is_contiguous(x, suggested_format(call.case, x))

    return copied_unless(call, is_usable, bytes_of(x))


@temporaries("rms_norm")
def rms_norm(call: Call, x: Layout, sizes: object, weight: Layout | None) -> Dim:
    unscaled = weight is not None
    if itemsize(x) >= SINGLE:
        return unscaled * bytes_of(x)
    return (2 + unscaled) * prod(x.shape) * SINGLE - unscaled * bytes_of(x)


@temporaries("softmax log_softmax")
def softmax(call: Call, x: Layout, *, dtype: DType | None = None) -> Dim:
    return 0 if x.dtype == call.result.dtype else bytes_of(call.result)


@temporaries("cross_entropy_loss")
def cross_entropy(call: Call, x: Layout, target: Layout) -> Dim:
    """The logarithms, and their products with a target that holds probabilities."""
    return bytes_of(x) * (2 if target.rank == x.rank else 1)


temporaries("huber_loss")(lambda call, x: 0 if call.result.rank else bytes_of(x))
temporaries("l1_loss")(lambda call, x: 2 * bytes_of(x))
temporaries("kl_div cosine_similarity")(lambda call, a, b: bytes_of(a) + 2 * bytes_of(b))


def _recurrent(gates: int) -> Temporaries:
    def apply(
        call: Call,
        x: Layout,
        *,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> Dim:
        """Only an LSTM has a fused kernel. The others hold the input's gates for all steps."""
        output, cell = bytes_of(call.result), call.results[-1]
        steps = [1, 0, 2] if batch_first else [0, 1, 2]
        copy = copied_unless(call, lambda: is_contiguous(x.taking(steps)), bytes_of(x))
        joined = bidirectional * output  # the two directions' outputs
        layers = [joined + output * (num_layers > 1)]
        if dropout and train and num_layers > 1:
            layers.append(joined + output * (2 + (num_layers > 2)))
        if gates == 4 and x.dtype != FLOAT64 and cell.shape == call.results[1].shape:
            return copy + maximum(*layers)
        wide = gates * prod(call.shape[:2]) * cell.shape[2] * itemsize(x)
        # The first layer may copy its input, and then adds the bias in a second step.
        layers.append(wide + maximum(copy, wide) + joined // 2 - output)
        stacked = joined // 2 if bidirectional else output
        one_step = gates * prod(cell.shape[1:]) * itemsize(x)
        layers.append(wide + output * (num_layers > 1) + maximum(stacked, one_step))
        return maximum(*layers)

    return apply


for _name, _gates in {"lstm": 4, "gru": 3, "rnn_tanh": 1, "rnn_relu": 1}.items():
    temporaries(f"{_name}.input")(_recurrent(_gates))
