"""Index bounds through operators, against eager runs on both sides of a table's end."""

import numpy as np
import pytest
import torch
from torch import arange, nn

import symshape as ss
from symshape.analysis.lookups import find_lookups

ROWS = 300
TABLE = nn.Embedding(ROWS, 2)
POSITIONS = arange(1000)[None]
SIZES = [0, 1, 2, 149, 150, 151, 298, 299, 300, 301, 302, 599, 600, 601]

# The size alone decides the highest of these positions.
EXACT = {
    "cumsum": lambda x: torch.ones_like(x).cumsum(0) - 1,
    "cumsum of bools": lambda x: torch.ones_like(x, dtype=torch.bool).cumsum(0),
    "buffer": lambda x: POSITIONS[:, : x.shape[0]],
    "flip": lambda x: arange(x.shape[0]).flip(0),
    "flip and slice": lambda x: arange(x.shape[0]).flip(0)[2:],
    "roll": lambda x: arange(x.shape[0]).roll(3),
    "sort": lambda x: arange(x.shape[0]).roll(1).sort().values.flip(0),
    "argsort": lambda x: x.argsort(),
    "randperm": lambda x: torch.randperm(x.shape[0]),
    "cat": lambda x: torch.cat([arange(x.shape[0]), arange(x.shape[0] // 2) + 150]),
    "stack": lambda x: torch.stack([arange(x.shape[0]), arange(x.shape[0]) + 1]),
    "two ramps": lambda x: arange(x.shape[0]) + arange(x.shape[0]),
    "mod": lambda x: arange(x.shape[0]) % 400,
    "in place": lambda x: arange(x.shape[0]).add_(2),
    "row": lambda x: arange(x.shape[0]).expand(3, -1)[1].relu().abs().int(),
    "repeat": lambda x: arange(x.shape[0]).repeat(2).repeat_interleave(2).clamp(max=400) // 2,
}


def runs(function, x):
    try:
        function(x)
    except IndexError:
        return False
    return True


@pytest.mark.parametrize("positions", EXACT.values(), ids=EXACT)
def test_positions_that_the_size_decides_give_exactly_the_legal_sizes(positions):
    def embed(x):
        return TABLE(positions(x))

    engine = ss.trace(embed, "int64[n]").engine
    legal = set(engine.legal_sizes("n", 0, max(SIZES)))
    assert [n in legal for n in SIZES] == [runs(embed, torch.zeros(n).long()) for n in SIZES]
    assert not find_lookups(engine).overruns


def roberta(ids):
    mask = ids.ne(1).int()
    return (torch.cumsum(mask, 0).type_as(mask) * mask).long() + 1


# With these ids, each reaches the table's end at the size that is given.
ON_DATA = {
    "roberta": (roberta, 299),
    "mask times ramp": (lambda x: arange(x.shape[0]) * (x == 0), 301),
    "where": (lambda x: torch.where(x == 0, arange(x.shape[0]), 0), 301),
    "masked_fill": (lambda x: ((x == 0).cumsum(0) - 1).masked_fill_(x != 0, 1).relu(), 301),
    "selected": (lambda x: arange(x.shape[0])[x == 0], 301),
    "count": (lambda x: (x == 0).sum(0, keepdim=True), 300),
    "nonzero": (lambda x: (x[None] == 0).nonzero()[:, 1], 301),
    "topk": (lambda x: (x + arange(x.shape[0])).topk(1).indices, 301),
    "pad": (lambda x: nn.functional.pad(arange(x.shape[0]), (1, 0)), 301),
}


@pytest.mark.parametrize(("positions", "first"), ON_DATA.values(), ids=ON_DATA)
def test_positions_that_the_data_decide_name_the_first_length_that_can_overrun(positions, first):
    def embed(x):
        return TABLE(positions(x))

    assert [runs(embed, torch.zeros(n).long()) for n in (first - 1, first)] == [True, False]
    assert f"if n >= {first}" in repr(ss.trace(embed, "int64[n]").summary())
    with pytest.raises(ss.UndecidedError, match=f"n >= {first}"):
        ss.check_shapes(embed, "int64[n]", assume="n >= 1", library="torch")
    ss.check_shapes(embed, "int64[n]", assume=["n >= 1", f"n < {first}"], library="torch")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: TABLE((x * 10).long()),
        lambda x: TABLE(arange(x.shape[0]).float().long()),
        lambda x: x.select(0, (x > 0).sum().item()),
        lambda x: x[torch.bucketize(x, x)],
    ],
)
def test_a_lookup_that_may_overrun_is_not_proven(function):
    with pytest.raises((ss.UndecidedError, ss.ShapeError)):
        ss.check_shapes(function, "n", assume="n >= 1", library="torch")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: TABLE((x * 10).long().clamp(0, ROWS - 1)),
        lambda x: TABLE(x.long() % ROWS),
        lambda x: x.select(0, x.argmax().item()),
        lambda x: x[x.argsort()].gather(0, x.topk(1).indices),
        lambda x: x[torch.where(x > 0)[0]],
        lambda x: x[torch.randint(0, x.shape[0], (4,))],
        lambda x: x.index_select(0, torch.multinomial(x.softmax(0), 1)),
    ],
)
def test_a_lookup_that_cannot_overrun_is_proven(function):
    ss.check_shapes(function, "n", assume="1 <= n <= 2**24", library="torch")


def test_an_input_that_indexes_a_table_has_a_range():
    def embed(ids, positions, mask):
        from_mask = (mask.cumsum(1) * mask - 1) + 2
        return TABLE(ids.t()[1:].int()), TABLE(positions + 2), TABLE(from_mask)

    found = find_lookups(ss.trace(embed, ("int64[b, n]",) * 3).engine)
    assert [*map(str, found.input_ranges)] == ["0 <= ids < 300", "-2 <= positions < 298"]
    assert [*map(str, found.overruns)] == [
        "an index may leave an axis of size 300 if n >= 299, given 0 and 1 in mask"
    ]
    ss.check_shapes(TABLE, "int64[b, n]", returns="b, n, 2")


@pytest.mark.parametrize(
    "positions",
    [
        lambda x: np.cumsum(np.ones_like(x)) - 1,
        lambda x: np.roll(np.sort(np.flip(np.arange(x.shape[0]))), 1),
        np.argsort,
    ],
)
def test_numpy_gets_the_same_bounds(positions):
    def embed(x, table):
        return table[positions(x)]

    inputs = ("int64[n]", f"{ROWS}, 2")
    with pytest.raises(ss.ShapeError, match="n <= 300"):
        ss.check_shapes(embed, inputs, library="numpy")
    ss.check_shapes(embed, inputs, assume="n <= 300", library="numpy")


@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_onnx_gets_the_same_bounds(exclusive, reverse):
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        embed (int64[n] ids, float[{ROWS}, 2] table) => (float[n, 2] a, float[n, 2] b)
        <int64 axis = {{0}}> {{
            shape = Shape(ids)
            ones = ConstantOfShape<value = int64[1] {{1}}>(shape)
            positions = CumSum<exclusive = {exclusive}, reverse = {reverse}>(ones, axis)
            a = Gather(table, positions)
            b = Gather(table, ids)
        }}""")
    engine = ss.from_onnx(model)
    assert engine.legal_sizes("n", 298, 302)[-1] == ROWS - 1 + exclusive
    assert [*map(str, find_lookups(engine).input_ranges)] == ["-300 <= ids < 300"]
