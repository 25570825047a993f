"""Each operator alone, against real runs. `oracle.py` explains how a case is written."""

from pathlib import Path

import pytest

import symshape as ss
from tests.ops.onnx.oracle import Case, disagreements

CASES = [
    line
    for path in sorted(Path(__file__).parent.glob("*.cases"))
    for line in path.read_text().splitlines()
    if line and not line.startswith("#")
]
each_case = pytest.mark.parametrize("line", CASES, ids=lambda line: line.split()[0])


@each_case
def test_shapes_dtypes_and_refusals_agree(line, onnxruntime_child):
    assert not list(disagreements(Case(line), onnxruntime_child))


def sizes_kept_without_a_rank(line):
    """Of the outputs' sizes, with each input's rank left out in turn: how many are kept, of all."""
    case, kept, total = Case(line), 0, 0
    feeds = next(case.trials())
    known = ss.from_onnx(case.model).compile()(feeds)
    sizes = {f"{name}_{i}": n for name, array in feeds.items() for i, n in enumerate(array.shape)}
    for index in range(len(case.inputs)):
        model = Case(line).model
        model.graph.input[index].type.tensor_type.ClearField("shape")
        vague = ss.annotate_onnx(model).graph.output
        for name, value in zip(case.outputs, vague, strict=True):
            total += len(known[name] or ())
            if value.type.tensor_type.HasField("shape"):
                for dim, size in zip(value.type.tensor_type.shape.dim, known[name], strict=True):
                    said = evaluated(dim.dim_param, sizes) if dim.dim_param else dim.dim_value
                    assert said in (None, size), line
                    kept += said is not None
    return kept, total


def evaluated(formula, sizes):
    """None for a formula in any other name."""
    try:
        return eval(formula, {"broadcast": lambda *n: next((k for k in n if k != 1), 1)}, sizes)
    except NameError:
        return None


def test_an_input_of_unknown_rank_loses_sizes_but_changes_none():
    kept, total = map(sum, zip(*map(sizes_kept_without_a_rank, CASES), strict=True))
    assert kept >= 0.45 * total, (kept, total)


REFUSED = None


@pytest.mark.parametrize(
    ("line", "ours", "theirs"),
    [
        ("Resize ([10], _, [1]{0.7})", (7,), (7,)),
        ("Range ([]{0}, []{7}, []{0.7})", (11,), (11,)),
        ("MaxPool <kernel_shape=[3], strides=[2]> ([1,1,n])", (1, 1, 1), (1, 1, 1)),
        ("Slice ([n], int64[1]{-9}, int64[1]{-99}, int64[1]{0}, int64[1]{-1})", (1,), (1,)),
        ('Pad <mode="reflect"> ([n], int64[2]{2,0})', REFUSED, REFUSED),
        ('Conv <auto_pad="SAME_UPPER"> ([1,1,n-2], [1,1,1])', REFUSED, REFUSED),
        ("MaxPool <kernel_shape=[1]> ([1,n-2,3])", REFUSED, REFUSED),
        ("ml.ArrayFeatureExtractor ([n], int64[3]{0})", (1, 3), (1, 3)),
        (
            'MaxPool <kernel_shape=[2], strides=[2], auto_pad="VALID", ceil_mode=1> ([1,1,n+3])',
            (1, 1, 2),
            (1, 1, 3),
        ),
        (
            'MaxPool <kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER"> ([1,1,n+3])',
            (1, 1, 5),
            (1, 1, 4),
        ),
        (
            'MaxPool <kernel_shape=[1], strides=[3], auto_pad="SAME_UPPER"> ([1,1,n+4])',
            (1, 1, 2),
            REFUSED,
        ),
        (
            'ConvTranspose <strides=[3], auto_pad="SAME_UPPER"> ([1,1,n], [1,1,1])',
            (1, 1, 6),
            (1, 1, 4),
        ),
        ("Slice ([n], int64[1]{-1}, int64[1]{2**63-1}, int64[1]{0}, int64[1]{-1})", (0,), (2,)),
        (
            'Resize <coordinate_transformation_mode="tf_crop_and_resize"> '
            "([1,n], [4]{0,0,1,0.5}, [2]{1,4})",
            (1, 4),
            (1, 8),
        ),
        ("Concat <axis=0> ([n,n], [n-2,n+1])", REFUSED, (2, 2)),
        ("ReduceSum ([n,n], int64[2]{0,0})", REFUSED, (1, 2)),
        ("NonZero ([]{1})", (0, 1), (1, 1)),
        ("Attention ([1,1,2,4], [1,1,3,4], [1,1,3,4], [2,n])", (1, 1, 2, 4), REFUSED),
        ("RotaryEmbedding ([1,1,3,4], [n,2], [n,2], int64[1,3]=0)", (1, 1, 3, 4), REFUSED),
        ("SoftmaxCrossEntropyLoss ([n+1,3], int64[n]=0)", REFUSED, ()),
        ("Attention ([1,1,2,4], [1,1,2,4], [1,1,2,4], [1,n])", (1, 1, 2, 4), REFUSED),
        ("GatherND <batch_dims=1> ([n-1,3], int64[n,1]=0)", REFUSED, (2,)),
        ("Squeeze ([1,n,1], int64[0]{})", (2,), (2,)),
        ("Squeeze ([1,n,1], int64[2]{0,0})", REFUSED, (2, 1)),
        (
            'Resize <axes=[-1], keep_aspect_ratio_policy="not_larger"> ([3,n], _, _, int64[1]{4})',
            (3, 4),
            (3, 2),
        ),
        ("DeformConv ([1,1,n-1,2], [1,1,2,2], [1,8,n-2,1])", REFUSED, (1, 1, 0, 1)),
    ],
)
def test_documented_differences(line, ours, theirs, onnxruntime_child):
    case = Case(line)
    feeds = next(case.trials())  # n is 2
    real = onnxruntime_child(case.model.SerializeToString(), feeds)
    try:
        said = ss.from_onnx(case.model).compile()(feeds)["y0"]
    except ss.ShapeError:
        said = REFUSED
    assert (said, REFUSED if isinstance(real, str) else real[0][0]) == (ours, theirs)
