"""The temporary memory that onnxruntime's CPU kernels take while they run.

Most of it comes from the session's arena, which keeps it. The rest is on the heap, and is returned.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import prod
from typing import TypeAlias

from symshape.analysis.memory.onnxruntime.graph import ABSENT, FLOAT, Kernel, RuntimeTensor

_Blocks: TypeAlias = Callable[[Kernel, int], list[int]]  # given a kernel and the number of threads

_FLOAT_BYTES = 4
_INDEX_BYTES = 8
_CONV_BYTES_PER_THREAD = 1 << 16  # MLAS unfolds an image in slices of this size.
_ATTENTION_BYTES_PER_THREAD = 1 << 20  # Tiled attention fills a core's second-level cache.

# These take their workspace before they allocate their outputs.
ALLOCATE_LAST = {"Where", "Einsum"}


def _indices(count: int) -> int:
    return _INDEX_BYTES * count


def _output_copies(count: int) -> _Blocks:
    return lambda kernel, _: [kernel.outputs[0].nbytes] * count


def _pixels(image: RuntimeTensor) -> int:
    return prod(image.shape[2:])


def _conv(kernel: Kernel, threads: int) -> list[int]:
    weight, result = kernel.input(1), kernel.outputs[0]
    unfolded = prod(weight.shape[1:]) * _pixels(result) * weight.dtype.itemsize
    filters = prod(weight.shape[:1]) // kernel.integer("group", 1)
    is_sliced = weight.dtype == FLOAT and len(weight.shape) <= 5 and filters <= _pixels(result)
    return [threads * _CONV_BYTES_PER_THREAD if is_sliced else unfolded]


def _conv_transpose(kernel: Kernel, _: int) -> list[int]:
    x, weight = kernel.input(0), kernel.input(1)
    return [prod(weight.shape[1:]) * _pixels(x) * x.dtype.itemsize]


def _quantised_conv(kernel: Kernel, _: int) -> list[int]:
    """Pointers to the windows of the whole batch, one image unfolded, and its 32-bit sums."""
    result = kernel.outputs[0]
    weight = kernel.input(3) if len(kernel.inputs) > 3 else kernel.input(1)
    window = _pixels(weight) * _pixels(result)
    pointers = _indices(prod(result.shape[:1]) * window) if _pixels(weight) > 1 else 0
    sums = _FLOAT_BYTES * prod(result.shape[1:])
    return [pointers, prod(weight.shape[1:2]) * window, sums]


def _softmax(kernel: Kernel, _: int) -> list[int]:
    """Any other axis than the last is transposed to the end and back."""
    x = kernel.input(0)
    return [] if kernel.integer("axis", -1) in (-1, len(x.shape) - 1) else [x.nbytes] * 2


def _fourier(kernel: Kernel, _: int) -> list[int]:
    """Any length but a power of two is a convolution, of up to four times as many elements."""
    x, result = kernel.input(0), kernel.outputs[0]
    lengths = (*x.shape[:-1], *result.shape[:-1])
    if kernel.name == "STFT":  # Its result may hold only half of a frame's frequencies.
        lengths = (2 * result.shape[-2],) if result.shape else ()
    padded = 1 << (2 * max(lengths, default=0)).bit_length()
    return [result.nbytes, *[2 * padded * x.dtype.itemsize] * 7]


def _scan(kernel: Kernel, _: int) -> list[int]:
    """To scan along any other axis than the first, it transposes its inputs or its outputs."""
    sides = {"scan_input_axes": kernel.inputs, "scan_output_axes": kernel.outputs}
    moved = [
        name for name in sides if isinstance(axes := kernel.attrs.get(name), Iterable) and any(axes)
    ]
    return [tensor.nbytes for name in moved for tensor in sides[name]]


def _center_crop_pad(kernel: Kernel, _: int) -> list[int]:
    """It pads before it crops."""
    x, result = kernel.input(0), kernel.outputs[0]
    return [prod(map(max, x.shape, result.shape)) * x.dtype.itemsize]


def _variadic(kernel: Kernel, _: int) -> list[int]:
    return [kernel.outputs[0].nbytes] * min(len(kernel.inputs) - 2, 2)


def _einsum(kernel: Kernel, _: int) -> list[int]:
    """Each operand may be transposed, and so may the product."""
    return [tensor.nbytes for tensor in (*kernel.inputs, *kernel.outputs, *kernel.outputs)]


def _recurrent(gates: int) -> _Blocks:
    """For each direction, the gates of all steps. The reverse one also copies input and output."""

    def blocks(kernel: Kernel, _: int) -> list[int]:
        x = kernel.input(0)
        states = prod(x.shape[:2]) * kernel.integer("hidden_size", 1) * _FLOAT_BYTES
        direction = kernel.attrs.get("direction", "forward")
        forward = [] if direction == "reverse" else [gates * states]
        reverse = [] if direction == "forward" else [gates * states, x.nbytes, states]
        has_all_steps = any(len(tensor.shape) == 4 for tensor in kernel.outputs)
        return forward + reverse + ([] if has_all_steps else [states, states])

    return blocks


def _attention(kernel: Kernel, threads: int) -> list[int]:
    """Queries, keys, values and the result by heads, then the mask and the scores."""
    query, result = kernel.input(0), kernel.outputs[0]
    if len(query.shape) < 3:
        return []
    is_by_heads = len(query.shape) == 4
    batch, length = query.shape[0], query.shape[1 + is_by_heads]
    heads = (
        query.shape[1]
        if is_by_heads
        else kernel.integer("num_heads", kernel.integer("q_num_heads", 1))
    )
    keys = [x for x in (*kernel.inputs[1:2], *kernel.outputs[1:2]) if len(x.shape) > 2]
    is_projected = len(kernel.input(1).shape) == 2  # Its second input is a weight.
    total = max([x.shape[-2] for x in keys] + [length] * (is_projected or not keys))
    if "q_num_heads" in kernel.attrs or is_by_heads:
        operands = [result.nbytes]  # ONNX's own operator reads its operands in place.
    elif is_projected:
        operands = [3 * result.nbytes, result.nbytes]
    else:
        operands = [x.nbytes for x in kernel.inputs[:3]]
    if _is_tiled(kernel):
        rotated = operands if kernel.integer("do_rotary", 0) else []
        return [*operands, *rotated, threads * _ATTENTION_BYTES_PER_THREAD]
    mask = batch * length * total * _FLOAT_BYTES
    return [*operands, mask, heads * mask, result.nbytes]


def _is_tiled(attention: Kernel) -> bool:
    """Whether it runs as flash attention, which never holds all the scores."""
    if attention.name == "MultiHeadAttention":
        extras = [*attention.inputs[4:], *attention.outputs[1:]]
        return not attention.integer("unidirectional", 0) and set(extras) <= {ABSENT}
    is_plain = not attention.attrs.get("softcap") and attention.integer("smooth_softmax", 0) < 1
    return (
        attention.name == "GroupQueryAttention"
        and is_plain
        and {*attention.inputs[10:]} <= {ABSENT}
    )


def _matmul_n_bits(kernel: Kernel, _: int) -> list[int]:
    """The quantised input, or the whole weight in floats if no kernel reads it packed."""
    if kernel.integer("accuracy_level", 0) == 4:
        return [kernel.input(0).size * 5 // 4]
    has_a_kernel = kernel.integer("bits", 4) == 4 and kernel.input(3).dtype.kind != "f"
    if has_a_kernel or (kernel.integer("bits", 4) == 4 and kernel.input(3) is ABSENT):
        return []
    return [kernel.integer("K", 0) * kernel.integer("N", 0) * _FLOAT_BYTES]


_IN_ARENA: dict[str, _Blocks] = {
    "Conv": _conv,
    "FusedConv": _conv,
    "ConvTranspose": _conv_transpose,
    "ConvInteger": lambda k, _: [prod(k.input(1).shape[1:]) * _pixels(k.outputs[0])],
    "QLinearConv": _quantised_conv,
    "QLinearMatMul": lambda k, _: [_FLOAT_BYTES * k.outputs[0].size],
    "QGemm": lambda k, _: [_FLOAT_BYTES * k.outputs[0].size],
    "DynamicQuantizeMatMul": lambda k, _: [k.input(0).size],
    "MatMulNBits": _matmul_n_bits,
    "Einsum": _einsum,
    "Softmax": _softmax,
    "LogSoftmax": _softmax,
    "Hardmax": _softmax,
    "DFT": _fourier,
    "STFT": _fourier,
    "Scan": _scan,
    "Where": _output_copies(2),
    "LRN": _output_copies(2),
    "BiasGelu": _output_copies(1),
    "FastGelu": lambda k, _: [k.outputs[0].nbytes] * (k.input(1) is not ABSENT),
    "SequenceInsert": lambda k, _: [k.input(1).nbytes],
    **dict.fromkeys(("Sum", "Mean", "Max", "Min"), _variadic),
    "RNN": _recurrent(1),
    "GRU": _recurrent(3),
    "LSTM": _recurrent(4),
    "DynamicQuantizeLSTM": _recurrent(5),
    **dict.fromkeys(
        ("Attention", "QAttention", "MultiHeadAttention", "GroupQueryAttention"), _attention
    ),
}

# These have no kernel. They are expanded into several, whose results take this memory.
_EXPANDED: dict[str, _Blocks] = {
    "HardSwish": _output_copies(1),
    "Mish": _output_copies(2),
    "Swish": _output_copies(2),
    "GroupNormalization": _output_copies(3),
    "MeanVarianceNormalization": _output_copies(3),
    "Bernoulli": lambda k, _: [k.input(0).nbytes] * 2,
    "CenterCropPad": _center_crop_pad,
    "NegativeLogLikelihoodLoss": lambda k, _: [k.input(1).nbytes] * 5,
    "SoftmaxCrossEntropyLoss": lambda k, _: [k.input(0).nbytes] * 3 + [k.input(1).nbytes] * 5,
}


def _matmul_tables(kernel: Kernel) -> int:
    """The offsets and the parameters of each product in a batch."""
    is_batched = len(kernel.input(1).shape) > 2
    return _indices(12 * prod(kernel.outputs[0].shape[:-2])) if is_batched else 0


def _resize_tables(kernel: Kernel) -> int:
    """Source positions and weights along each axis; filters also keep a partly resized image."""
    x, result = kernel.input(0), kernel.outputs[0]
    is_filtered = kernel.attrs.get("mode") == "cubic" or kernel.integer("antialias", 0)
    return _indices(4 * sum(result.shape)) + (
        2 * max(x.nbytes, result.nbytes) if is_filtered else 0
    )


def _expand_offsets(kernel: Kernel) -> int:
    """One offset for each run of elements that is copied whole."""
    source, target = kernel.input(0).shape, kernel.outputs[0].shape
    while source and source[-1:] == target[-1:]:
        source, target = source[:-1], target[:-1]
    return _indices(prod(source))


def _reduction_offsets(kernel: Kernel) -> int:
    """If reduced and kept axes alternate, it lists the offset of each run of either kind."""
    x, kept = kernel.input(0), kernel.outputs[0].size
    return _indices((x.size // kept + kept) // 2) if len(x.shape) > 2 and kept > 1 else 0


_REDUCTIONS = ("Sum", "Mean", "Max", "Min", "Prod", "L1", "L2", "LogSum", "LogSumExp", "SumSquare")

_ON_HEAP: dict[str, Callable[[Kernel], int]] = {
    **{f"Reduce{kind}": _reduction_offsets for kind in _REDUCTIONS},
    "MatMul": _matmul_tables,
    "FusedMatMul": _matmul_tables,
    "Resize": _resize_tables,
    "Upsample": _resize_tables,
    "Expand": _expand_offsets,
    "NonZero": lambda k: _indices(k.input(0).size * len(k.input(0).shape)),
    "GatherND": lambda k: _indices(prod(k.input(1).shape[:-1])),
    "ScatterND": lambda k: _indices(prod(k.input(1).shape[:-1])),
    "ScatterElements": lambda k: _indices(k.input(1).size),
    "OneHot": lambda k: _indices(k.input(0).size),
    "TopK": lambda k: _indices(max(k.input(0).shape, default=0)),
    "Unique": lambda k: _indices(20 * k.input(0).size),
    "NonMaxSuppression": lambda k: _indices(k.input(0).size + k.outputs[0].size),
    "Dropout": lambda k: k.input(0).size,
    "AffineGrid": lambda k: 5 * prod(k.outputs[0].shape[1:]) * _FLOAT_BYTES,
    "GridSample": lambda k: _indices(4 * k.input(1).size),
}

# Operators outside the standard that are known to need no workspace.
_WITHOUT_WORKSPACE = {
    "Gelu", "QuickGelu", "FusedGemm", "MatMulIntegerToFloat", "SkipLayerNormalization",
    "SkipSimplifiedLayerNormalization", "EmbedLayerNormalization", "QEmbedLayerNormalization",
    "RotaryEmbedding", "GatherBlockQuantized", "QuantizeLinear", "DequantizeLinear", "QLinearAdd",
    "QLinearMul", "QLinearConcat", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool",
    "QLinearGlobalAveragePool", "Range", "Trilu", "Pad", "ExpandDims",
}  # fmt: skip


def is_modelled(domain: str, name: str, input_count: int) -> bool:
    if name == "Einsum":  # The product of two operands may be larger than any input or output.
        return input_count <= 2
    if domain == "com.microsoft":
        return name in _IN_ARENA or name in _ON_HEAP or name in _WITHOUT_WORKSPACE
    return domain in ("ai.onnx", "com.microsoft.nchwc")


def arena_blocks(kernel: Kernel, threads: int) -> list[int]:
    """The size of each block that a kernel takes from the arena while it runs."""
    blocks = _IN_ARENA.get(kernel.name)
    return blocks(kernel, threads) if blocks and kernel.outputs else []


def inner_tensors(kernel: Kernel, threads: int) -> list[int]:
    """The size of each tensor between the kernels that an operator is expanded into."""
    blocks = _EXPANDED.get(kernel.name)
    return blocks(kernel, threads) if blocks and kernel.outputs else []


def heap_bytes(kernel: Kernel) -> int:
    amount = _ON_HEAP.get(kernel.name)
    return amount(kernel) if amount and kernel.outputs else 0
