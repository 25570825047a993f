"""Random nests of If and Loop against onnxruntime."""

import itertools
import random
import re

from tests.frontends.onnx.models import check, model

# Each makes a vector `Y` of the vectors `A` and `B` and the scalar `K`. `T` is a spare name.
STEPS = [
    "Y = Concat<axis=0>(A, B)",
    "Y = Slice(A, ones, end)",
    "Y = Slice(A, zeros, fours)",
    "Y = Slice(A, zeros, end, zeros, twos)",
    "T = Unsqueeze(K, zeros) Y = Slice(A, zeros, T)",
    "T = Unsqueeze(K, zeros) Y = Slice(A, T, end)",
    "T = Greater(A, half) Y = Compress(A, T)",
    "T = SequenceConstruct(A, B) Y = ConcatFromSequence<axis=0>(T)",
    "Y = Relu(A)",
    """T = Unsqueeze(K, zeros) Ta = Mul(T, twos) Tb = Add(Ta, twos) Tc = Slice(B, Ta, Tb)
    Y = Concat<axis=0>(A, Tc)""",
    """T = Size(A) Tc = COMPARE(T, K) Tr = If(Tc) <then_branch = a () => (float[] Ta)
        { Ta = Unsqueeze(A, zeros) }, else_branch = b () => (float[] Tb) { Tb = Relu(B) }>
    Tj = Concat<axis=-1>(Tr, Tr) Y = Reshape(Tj, last)""",
]
CHOICE = """T = Size(A) Tc = COMPARE(T, K) Y = If(Tc) <
    then_branch = a () => (float[] Ta) {{ {} }}, else_branch = b () => (float[] Tb) {{ {} }}>"""
LOOP = """Y, Tz = Loop(K, yes, A, B) <body = b (int64 Ti, bool Tg, float[] Ts, float[] Tu)
    => (bool Tm, float[] Ta, float[] Tb) {{ {} {} {} }}>"""
LIST = """Te = SequenceConstruct(A) Tl = Loop(K, yes, Te) <body = b (int64 Ti, bool Tg,
    seq(float[]) Tq) => (bool Tm, seq(float[]) Tp) {{ Ts = SequenceAt(Tq, minus) Tu = Relu(B)
    {} {} {} Tp = SequenceInsert(Tq, Ta) }}> Y = ConcatFromSequence<axis=0>(Tl)"""
ENDS = [
    "Tm = Identity(Tg)",
    "Tm = Less(Ti, two)",
    "Tn = Size(Ta) Tm = Less(Tn, three)",
    "Tn = Size(Tb) Tf = Cast<to=1>(Tn) Th = Cast<to=1>(Ti) Tm = Less(Th, Tf)",
]


def nodes(draw, result, vectors, scalars, depth, numbers):
    spare = f"t{next(numbers)}_"
    names = {"Y": result, "T": spare, "K": draw.choice(scalars)}
    names |= {"A": draw.choice(vectors[-2:]), "B": draw.choice(vectors)}
    names["COMPARE"] = draw.choice(["Less", "Equal"])

    def filled(template):
        for key, name in names.items():
            template = re.sub(rf"\b{key}(?=[a-z]?\b)", name, template)
        return template

    kind = draw.choice([CHOICE, LOOP, LOOP, LIST]) if draw.random() < depth / 2 else None
    if kind is None:
        return filled(draw.choice(STEPS))
    if kind is not CHOICE:
        vectors, scalars = [*vectors, spare + "s", spare + "u"], [*scalars, spare + "i"]
    parts = [nodes(draw, spare + end, vectors, scalars, depth - 1, numbers) for end in "ab"]
    return filled(kind).format(*parts, filled(draw.choice(ENDS)))


def check_seed(seed):
    """Fail on a wrong shape. Then tell, size by size, whether the result's length is known."""
    body = nodes(random.Random(seed), "y", ["x", "z"], ["n", "m", "two"], 2, itertools.count())
    proto = model("float[a] x, float[b] z", f"n = Size(x) m = Size(z) {body}")
    program = check(proto, sizes=(0, 1, 2, 3), exact=False, strict=False).compile()
    for a, b in itertools.product(range(4), repeat=2):
        yield program(a=a, b=b)["y"] not in (None, (None,))


def test_no_shape_is_wrong_and_many_are_known():
    known = [is_known for seed in range(25) for is_known in check_seed(seed)]
    assert sum(known) >= 0.8 * len(known), sum(known)
