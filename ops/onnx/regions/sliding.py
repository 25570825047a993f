"""Region rules of ONNX's convolutions, pools, Fourier transforms and resizing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from symshape.algebra import Dim, all_of, eq, maximum
from symshape.engine.ir import TensorType, Unknown
from symshape.ops.onnx.decoding import (
    Attribute,
    Attributes,
    Input,
    at,
    read_int,
    read_list,
    read_str,
    single_int,
)
from symshape.ops.onnx.images import read_windows
from symshape.ops.onnx.regions.dialect import microsoft, standard
from symshape.ops.regions import computing, sliding
from symshape.ops.regions.reads import (
    Access,
    Read,
    RegionContext,
    Span,
    except_along,
    leading,
    transposed,
)


def _same_padding(attrs: Attributes, is_convolution: bool) -> sliding.SamePadding:
    """Where the padding comes out negative, onnxruntime crops, and rounds that by the operator."""
    is_lower = read_str(attrs, "auto_pad") == "SAME_LOWER"
    return sliding.SamePadding(not is_lower, unskipped=is_lower + is_convolution)


def _convolution(
    weight: int, bias: int | None = None, addend: int | None = None, channels_last: bool = False
) -> Callable[..., Access]:
    """The rule for a convolution whose operands are at these positions among the inputs."""

    def rule(op: RegionContext, *inputs: TensorType, **attrs: Attribute) -> Access:
        windows = read_windows(op, attrs, inputs[weight].shape[2:])
        own_bias, added = (None if i is None else at(inputs, i) for i in (bias, addend))
        is_last = channels_last or bool(read_int(attrs, "channels_last"))
        same = _same_padding(attrs, is_convolution=True)
        options = read_int(attrs, "group", 1), own_bias, same, is_last
        access = sliding.conv(op, inputs[0], inputs[weight], windows, *options)
        return access if added is None else computing.plus(op, access, added)

    return rule


standard("Conv")(_convolution(1, 2))
standard("ConvInteger")(_convolution(1))
standard("QLinearConv")(microsoft("QLinearConv")(_convolution(3, 8)))
microsoft("FusedConv")(_convolution(1, 2, 3))
microsoft("NhwcFusedConv")(_convolution(1, 2, 3, channels_last=True))


@microsoft("NhwcConv")
def _channels_last_conv(
    op: RegionContext, x: TensorType, w: TensorType, b: Input = None, **attrs: Attribute
) -> Access:
    weight = transposed(w, [0, w.rank - 1, *range(1, w.rank - 1)])
    return _convolution(1, 2, channels_last=True)(op, x, weight, b, **attrs)


@standard("ConvTranspose")
def _conv_transpose(
    op: RegionContext, x: TensorType, w: TensorType, b: Input = None, **attrs: Attribute
) -> Access:
    windows = read_windows(op, attrs, w.shape[2:])
    extras = read_list(attrs, "output_padding", int) or [0] * len(windows)
    for axis, (window, extra) in enumerate(zip(windows, extras, strict=True), 2):
        if window.same or "output_shape" in attrs:  # The pads then follow from the output's size.
            full = window.stride * (x.shape[axis] - 1) + extra + window.reach
            total = maximum(full - op.shape[axis], 0) + (
                read_str(attrs, "auto_pad") != "SAME_UPPER"
            )
            windows[axis - 2] = window._replace(before=op.simplify(total // 2), same=False)
    return sliding.conv_transpose(op, x, w, windows, read_int(attrs, "group", 1), b)


@standard("AveragePool LpPool MaxPool")
@microsoft("QLinearAveragePool")
def _pool(op: RegionContext, x: TensorType, **attrs: Attribute) -> list[Access]:
    """Where onnxruntime gives an axis another size than the specification, all of it is read."""
    is_last, windows = bool(read_int(attrs, "channels_last")), read_windows(op, attrs)
    values = sliding.pool(op, x, windows, _same_padding(attrs, is_convolution=False), is_last)
    rounds_up = read_str(attrs, "auto_pad") == "VALID" and read_int(attrs, "ceil_mode")
    axes = list(values.reads[0].axes or ())
    for axis, window in enumerate(windows, 1 if is_last else 2):
        if window.same and window.reach != window.kernel:
            case = "SAME padding with a dilation"
        elif rounds_up and not op.holds(eq(window.slack(x.shape[axis]) % window.stride, 0)):
            case = "VALID padding with ceil_mode"
        else:
            continue
        axes[axis] = None
        remark = f"onnxruntime and the specification disagree on {case}"
        values = Access([Read(x, axes)], remark=remark)
    return sliding.with_indices(op, values)


microsoft("NhwcMaxPool")(lambda op, x, **attrs: _pool(op, x, channels_last=1, **attrs))
microsoft("UnfoldTensor")(
    lambda op, x, *, size, dim=-1, step=1: sliding.frames(op, x, dim, size, step)
)


@standard("Col2Im")
def _columns_to_image(
    op: RegionContext, x: TensorType, image: Input, block: TensorType, **attrs: Attribute
) -> Access:
    return sliding.columns_to_image(op, x, read_windows(op, attrs, op.ints(block)))


@standard("STFT")
def _stft(op: RegionContext, signal: TensorType, step: TensorType, *rest: Input) -> Access:
    window, length = at(rest, 0), at(rest, 1)
    size: Dim = window.shape[0] if window else op.ints(length)[0] if length else signal.shape[1]
    return Access([leading(signal, 0, Span(1, 0, size - 1, op.ints(step)[0]))])


@standard("DFT")
def _dft(
    op: RegionContext,
    x: TensorType,
    length: Input = None,
    axis: TensorType | int | None = None,
    *,
    opset: int,
) -> Access:
    given = single_int(op, axis)
    default = -2 if opset >= 20 else 1
    return computing.across(op, x, [default if given is None else given, -1])


def _floats(op: RegionContext, argument: object) -> list[float]:
    """The constant elements of an input or of an attribute. An absent or empty one has none."""
    if isinstance(argument, TensorType) and argument.dims != (0,):
        if argument.values is None:
            raise Unknown
        return [*map(float, op.constants(argument.values))]
    return [*map(float, argument)] if isinstance(argument, tuple) else []


@standard("Resize Upsample")
def _resize(op: RegionContext, x: TensorType, *rest: Input, **attrs: Attribute) -> Access:
    axes = op.axes(read_list(attrs, "axes", int) or range(x.rank), x.rank)
    kernel = read_str(attrs, "mode", "nearest").removeprefix("bi")
    if op.operator.name == "Upsample" or read_int(attrs, "opset") < 11:
        factors = _floats(op, at(rest, 0) or attrs.get("scales"))
        if not factors or (kernel == "nearest" and min(factors) < 1):
            raise Unknown  # These opsets do not say how to round when shrinking.
        transform, rounding, roi = "asymmetric", "floor", []
    else:
        sizes = at(rest, 2)
        factors = [] if sizes is not None and sizes.dims != (0,) else _floats(op, at(rest, 1))
        transform = read_str(attrs, "coordinate_transformation_mode", "half_pixel")
        rounding = read_str(attrs, "nearest_mode", "round_prefer_floor")
        roi = _floats(op, at(rest, 0)) if transform == "tf_crop_and_resize" else []
        if not factors and read_str(attrs, "keep_aspect_ratio_policy", "stretch") != "stretch":
            return Access([except_along(x, dict.fromkeys(axes))], positional=axes)
    # onnxruntime copies its input if no size changes, which a scale near 1 does to small sizes.
    is_copy = all_of(map(eq, x.shape, op.shape)) if 1 < max(factors, default=1) < 1.5 else False
    crops = zip(roi[: len(axes)], roi[len(axes) :], strict=True) if roi else [(0, 1)] * len(axes)
    given: Sequence[float | None] = factors
    columns = zip(axes, given or [None] * len(axes), crops, strict=True)
    scales = {axis: sliding.Scale(factor, is_copy, crop) for axis, factor, crop in columns}
    antialias = bool(read_int(attrs, "antialias"))
    sampling = sliding.Sampling(transform, rounding if kernel == "nearest" else kernel, antialias)
    return sliding.resize(op, x, sampling, scales)


@standard("GridSample")
@microsoft("GridSample")
def _grid_sample(op: RegionContext, x: TensorType, grid: TensorType) -> Access:
    return sliding.grid_sample(x, grid)
