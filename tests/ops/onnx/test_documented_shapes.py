"""What no run on a CPU can show: operators for other devices, bounds, FLOPs and errors."""

import pytest

import symshape as ss
from tests.ops.onnx.oracle import Case


def shapes_of(line):
    """The outputs' shapes where the variables, in the alphabet's order, are 2, 3, 4 and so on."""
    case = Case(line)
    shapes = ss.from_onnx(case.model).compile()(next(case.trials()))
    return [shapes[name] for name in case.outputs]


PACKED = "int32[2,3], int32[3]"
PAGES = "[7,16,2,8], [7,16,2,8], int32[3], int32[2], int32[2,4]"

# As the operators' schemas describe them.
SHAPES = {
    "ms.MultiHeadAttention <num_heads=2> ([b,s,2,3,8])": [(2, 3, 16)],
    "ms.MultiHeadAttention <num_heads=2> ([b,s,16], [b,t,2,2,8])": [(2, 3, 16)],
    "ms.Attention <num_heads=2, past_present_share_buffer=1> "
    "([b,1,4], [4,12], [12], _, [2,b,2,9,2], _, int32[1]=3) -> 2": [(2, 1, 4), (2, 2, 2, 9, 2)],
    "ms.DecoderMaskedMultiHeadAttention <num_heads=2, past_present_share_buffer=1> "
    "([b,1,24], _, _, _, _, [b,2,9,4], [b,2,9,4], int32[1]=3) -> 4": [
        (2, 1, 8), (2, 2, 9, 4), (2, 2, 9, 4), (2, 2, 1, 4),
    ],
    f"ms.PagedAttention <num_heads=4, kv_num_heads=2> ([n,64], _, _, {PAGES}) -> 2": [
        (2, 32), (7, 16, 2, 8),
    ],
    f"ms.PackedAttention <num_heads=2> ([n,4], [4,24], [24], {PACKED})": [(2, 8)],
    f"ms.PackedMultiHeadAttention <num_heads=2> ([n,2,3,8], _, _, _, {PACKED})": [(2, 16)],
    "ms.RemovePadding ([b,s,8], int32[b]) -> 4": [(None, 8), (2, 3), (3,), (1,)],
    "ms.RestorePadding ([t,8], int32[b,s])": [(2, 3, 8)],
    "ms.RelativePositionBias <max_distance=9> ([32,4], int64[]=n, int64[]=n)": [(1, 4, 2, 2)],
    "ms.GroupNorm <groups=2, activation=0> ([b,h,w,6], [6], [6])": [(2, 3, 4, 6)],
    "ms.BiasSplitGelu ([b,s,8], [8])": [(2, 3, 4)],
    "ms.SwiGLU ([b,8])": [(2, 4)],
    "ms.NhwcConv ([b,h,w,3], [5,2,1,3])": [(2, 2, 4, 5)],
    "ms.GemmFastGelu ([b,s,4], [4,5], [5])": [(2, 3, 5)],
    "ms.BitmaskDropout ([b,20]) -> 2": [(2, 20), (2,)],
    "ms.RouterGateUpProj <router_size=3> ([b,4], [4,13]) -> 2": [(2, 3), (2, 5)],
    "ms.MatMulBlockQuantizedFp4Weight ([b,32], uint8[5,16], uint8[5,2], [])": [(2, 5)],
    "ms.MatMulNBitsQkv <K=16, Nq=8, Nkv=4> ([b,16], _, [16]) -> 4": [
        (2, 8), (2, 4), (2, 4), (2, 16),
    ],
    "ms.BeamSearch (int32[b,s], int32[1]=20, _, int32[1]=4, int32[1]=3) -> 2": [(2, 3, 20), (2, 3)],
    "nchwc.ReorderInput <channels_last=1> ([b,h,w,32])": [(2, 32, 3, 4)],
    "nchwc.ReorderOutput <channels=10> ([b,16,h,w])": [(2, 10, 3, 4)],
    "LSTM <hidden_size=5, layout=1> ([b,s,4], [1,20,4], [1,20,5]) -> 2": [(2, 3, 1, 5), (2, 1, 5)],
    "Gemm-29 <transA=1> ([b,k,m], [k,5], [5])": [(2, 4, 5)],
    "Pack-29 <bits=3> (uint8[b,8])": [(2, 3)],
    "Unpack-29 <radix=3, group_size=5> (uint8[b,2], int64[]{7})": [(2, 7)],
    "ImageDecoder (uint8[n])": [(None, None, 3)],
}  # fmt: skip


@pytest.mark.parametrize("line", SHAPES, ids=lambda line: line.split()[0])
def test_shapes(line):
    assert shapes_of(line) == SHAPES[line]


@pytest.mark.parametrize(
    ("line", "least", "most"),
    [
        ("NonZero ([b,n])", 0, 6),
        ("Unique ([b,n])", 1, 6),
        ("Compress <axis=1> ([2,n+3], bool[n])", 0, 2),
        ("NonMaxSuppression ([b,9,4], [b,c,9], int64[1]{5})", 0, 30),
        ("StringSplit <maxsplit=2> (object[1]='x')", 0, 3),
    ],
)
def test_a_size_that_the_data_decides_has_tight_bounds(line, least, most):
    case = Case(line)
    feeds, (shape,) = next(case.trials()), shapes_of(line)
    program = ss.from_onnx(case.model).compile()

    def with_size(size):
        return program(feeds | {"y0": tuple(size if dim is None else dim for dim in shape)})

    assert with_size(least) and with_size(most)
    for size in (least - 1, most + 1):
        with pytest.raises(ss.ShapeError):
            with_size(size)


@pytest.mark.parametrize(
    ("line", "multiply_adds"),
    [
        ("Attention ([2,4,3,8], [2,2,5,8], [2,2,5,6])", 2 * 4 * 3 * 5 * (8 + 6)),
        ("ms.Attention <num_heads=2> ([2,3,4], [4,24], [24])", 2 * 3 * 4 * 24 + 2 * 3 * 3 * 16),
        (
            "ms.GroupQueryAttention <num_heads=4, kv_num_heads=2> "
            "([1,3,64], _, _, [1,2,99,8], [1,2,99,8], int32[1]{6}, int32[]{7})",
            4 * 3 * 7 * 16,
        ),
        ("LSTM <hidden_size=5> ([3,2,4], [1,20,4], [1,20,5])", 3 * 2 * 20 * (4 + 5)),
        ("ms.MatMulNBits <K=32, N=3> ([2,5,32], uint8[3,2,8], [3,2])", 2 * 5 * 32 * 3),
        ("ms.MoE <k=2> ([5,4], [5,3], [3,8,4], _, [3,4,8])", 5 * 2 * (32 + 32)),
        ("ms.QMoE <k=2> ([5,4], [5,3], uint8[3,8,2], _, _, uint8[3,4,4])", 5 * 2 * (32 + 32)),
        ("ConvInteger (uint8[2,3,5], uint8[4,3,2])", 2 * 4 * 4 * 3 * 2),
    ],
)
def test_flops(line, multiply_adds):
    assert ss.count_flops(ss.from_onnx(Case(line).model)).total == 2 * multiply_adds


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('GRU <direction="up"> ([3,2,4], [1,6,4], [1,6,2])', "direction is 'up', not one of"),
        ("Attention <q_num_heads=3, kv_num_heads=3> ([1,2,8], [1,2,8], [1,2,8])", "into 3 heads"),
        ("Attention ([1,2,8], [1,2,8], [1,2,8])", "number of heads must be positive"),
        ("InstanceNormalization ([1,3,4], [2], [2])", r"must be \[3\], but is \[2\]"),
        ("DepthToSpace <blocksize=0> ([1,4,2,2])", "positive block size"),
        ("Pack-29 (uint8[4])", "give either bits"),
        ("ml.OneHotEncoder (int64[4])", "cats_"),
    ],
)
def test_errors_name_their_cause(line, message):
    with pytest.raises(ss.ShapeError, match=message):
        ss.from_onnx(Case(line).model)
