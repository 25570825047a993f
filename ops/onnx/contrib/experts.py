"""onnxruntime's mixtures of experts."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from symshape.algebra import Dim, Truth, all_of, ceildiv, eq, prod
from symshape.engine.ir.context import Context
from symshape.engine.ir.types import TensorType
from symshape.ops.matmul import matmul
from symshape.ops.onnx.contrib.fused import swiglu
from symshape.ops.onnx.decoding import Attribute, Input, at, microsoft
from symshape.ops.operands import require_shape, with_size

_GATED = ("swiglu", "geglu")


@attrs.frozen
class _Layer:
    """One matrix for each expert, with `bits` to a weight where a byte holds several."""

    weights: Input
    bias: Input
    scales: Input = None
    zero_points: Input = None
    bits: int = 8

    def fits(self, experts: Dim, inputs: Dim, outputs: Dim, transposed: bool) -> Truth:
        """Early exports declare the matrices `transposed`, and onnxruntime still takes that."""
        if self.weights is None or self.weights.dims is None:
            return True
        rows, columns = (inputs, outputs) if transposed else (outputs, inputs)
        count, height, width = self.weights.dims
        return all_of([eq(count, experts), eq(height, rows), eq(8 * width, self.bits * columns)])


def _require_layers(
    op: Context, hidden: Dim, experts: Dim, layers: Sequence[_Layer], options: dict[str, Attribute]
) -> None:
    """The first layer widens, the second narrows again, and a third may gate the first."""
    _, down, gate = layers
    for layer in layers:
        require_shape(op, layer.weights, [experts, None, None], "the weights of the experts")
    if down.weights is None or down.weights.dims is None:
        return
    op.require(hidden >= 1, "the input has no features")
    inner = op.simplify(8 * prod(down.weights.shape[1:]) // (down.bits * hidden))
    is_fused = options.get("activation_type") in _GATED and gate.weights is None
    sizes = [(hidden, 2 * inner if is_fused else inner), (inner, hidden), (hidden, inner)]
    pairs = list(zip(layers, sizes, strict=True))
    plain, transposed = (
        all_of(layer.fits(experts, *size, swapped) for layer, size in pairs)
        for swapped in (False, True)
    )
    op.require(plain | transposed, f"the experts' weights do not fit a hidden size of {hidden}")
    block = options.get("block_size", 0)
    for layer, (inputs, outputs) in pairs:
        require_shape(op, layer.bias, [experts, outputs], "the bias of the experts")
        if layer.scales is not None and layer.scales.dims is not None:
            shape: list[Dim | None] = [experts, outputs]
            if layer.scales.rank > 2:  # one for each block of a row
                shape.append(ceildiv(inputs, block) if block > 0 else None)
            require_shape(op, layer.scales, shape, "the experts' scales")
            *rows, last = layer.scales.shape
            packed = [*rows, ceildiv(last * layer.bits, 8)]
            require_shape(op, layer.zero_points, packed, "the experts' zero points")


def _mixed(
    op: Context,
    x: TensorType,
    router: TensorType,
    layers: Sequence[_Layer],
    options: dict[str, Attribute],
) -> TensorType:
    *tokens, hidden = op.ranked(x, 2, 3)
    chosen = options.get("k", 1)
    for layer in layers:
        if layer.weights is not None and layer.weights.dims is not None:
            op.count_flops(2, chosen, *tokens, prod(layer.weights.shape[1:]) * 8 // layer.bits)
    result = packed_experts(op, x, router)
    if router.dims is not None:
        experts = router.shape[1]
        op.require(experts >= chosen, f"cannot choose {chosen} of {experts} experts")
        if options.get("quant_type", "int") == "int":  # The others have layouts of their own.
            _require_layers(op, hidden, experts, layers, options)
    return result


@microsoft("MoE")
def mixture_of_experts(
    op: Context, x: TensorType, router: TensorType, *rest: Input, **options: Attribute
) -> TensorType:
    layers = [_Layer(at(rest, first), at(rest, first + 1)) for first in (0, 2, 4)]
    return _mixed(op, x, router, layers, options)


@microsoft("QMoE")
def quantised_experts(
    op: Context, x: TensorType, router: TensorType, *rest: Input, **options: Attribute
) -> TensorType:
    layers = []
    for number, first in enumerate((0, 3, 6), 1):
        bits = options.get(f"fc{number}_expert_weight_bits") or options.get("expert_weight_bits", 4)
        op.require(bits >= 1, "a weight needs at least one bit")
        weights, scales, bias = (at(rest, first + offset) for offset in range(3))
        layers.append(_Layer(weights, bias, scales, at(rest, 8 + number), bits))
    require_shape(op, at(rest, 12), router.dims or [None, None], "router_weights")
    return _mixed(op, x, router, layers, options)


@microsoft("MoEPacked")
def packed_experts(op: Context, x: TensorType, router: TensorType, *_: Input) -> TensorType:
    require_shape(op, router, [prod(x.shape[:-1]), None], "router_probs")
    return x.like()


@microsoft("MoEGroupRouter")
def route_by_groups(op: Context, x: TensorType, bias: TensorType, *_: Input) -> list[TensorType]:
    scores = TensorType([prod(x.shape[:-1]), *op.ranked(bias, 1)], x.dtype)
    return [scores, scores.like("float32"), scores.like("float32")]


@microsoft("RouterGateUpProj")
def route_and_activate(
    op: Context, x: TensorType, weight: TensorType, *, router_size: int
) -> list[TensorType]:
    product = matmul(op, x, weight)
    halves = with_size(product, -1, product.shape[-1] - router_size)
    return [with_size(product, -1, router_size), swiglu(op, halves)]
