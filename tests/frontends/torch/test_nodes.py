"""Arithmetic on sizes, data-dependent sizes, higher-order operators and users' operators."""

import itertools
import math

import pytest
import torch
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim
from torch.nn.attention.flex_attention import flex_attention

import symshape as ss
from tests.frontends.torch.programs import assert_exact, export, spelled, without_guards
from tests.oracles.eager_torch import score

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
ROWS = [{0: Dim("n")}]


@torch.library.custom_op("symshape_tests::twice", mutates_args=())
def twice(x: torch.Tensor, axis: int = 0) -> torch.Tensor:
    return torch.cat([x, x], axis)


@torch.library.custom_op("symshape_tests::count_into", mutates_args=("counter",))
def count_into(x: torch.Tensor, counter: torch.Tensor) -> torch.Tensor:
    counter += 1
    return x.sum(0)


@torch.library.custom_op("symshape_tests::halve", mutates_args=())
def halve(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x[: len(x) // 2].clone(), x[x > 0]


@halve.register_fake
def _(x):
    return x.new_empty(x.shape[0] // 2), x.new_empty(torch.library.get_ctx().new_dynamic_size())


twice.register_fake(lambda x, axis=0: torch.cat([x, x], axis))
count_into.register_fake(lambda x, counter: x.sum(0))


def test_arithmetic_on_sizes():
    def function(x):
        n = x.shape[0]
        sizes = n // 2, n % 3, torch.sym_max(n, 5), n**2, math.ceil(n / 3), torch.sym_int(n * 0.7)
        sizes += torch.sym_ite(n > 4, n, n + 2), round(n / 4), torch.sym_int(torch.sym_sqrt(n))
        return [torch.zeros(size) for size in sizes], x.long() * (n / 2), x.long() + n

    program = without_guards(export(function, torch.ones(17)))
    engine = ss.from_torch(program, use_meta=False)
    for n in (4, 5, 6, 10, 30):
        assert_exact(engine, program, torch.ones(n))


@pytest.mark.parametrize(
    "size",
    [
        "torch.ceil((n - 7 + 3) / 5 + 1).long() + 1",
        "(n * 0.7).floor().long()",
        "(n.double() * 0.7).long()",
        "torch.round(n / 4).to(torch.int32)",
        "(torch.full((1,), 0.1) * n > 0.3).long() + n",
        "(n.float().clamp(2.5, 9) / torch.scalar_tensor(0.3)).trunc().long()",
        "n * 6364136223846793005 % 7",
    ],
)
def test_sizes_computed_in_small_tensors(size):
    def function(x):
        return x.new_zeros(eval(size, {"torch": torch, "n": torch.full((), x.shape[0])}).item())

    engine = ss.from_torch(export(function, torch.ones(12)), use_meta=False)
    shapes = engine.compile()
    for n in range(2, 42):
        assert shapes({"x": (n,)})[engine.outputs[0].name] == function(torch.ones(n)).shape, n


def test_squeezing_a_dynamic_axis():
    program = export(lambda x: x.squeeze(0) + 1, torch.ones(3, 2))
    engine = ss.from_torch(program)
    assert str(engine.outputs[0].shape) == "[x_dim0, 2]"
    with pytest.raises(ss.UndecidedError):
        len(engine.outputs[0].shape)
    for n in (0, 1, 2):
        assert_exact(engine, program, torch.ones(n, 2))


@pytest.mark.parametrize("decomposed", [False, True])
def test_one_mask_gives_one_count_and_its_inverse_the_rest(decomposed):
    def function(boxes, scores):
        keep = scores > 0
        same = boxes[keep], scores[scores > 0], scores.masked_select(keep), keep.nonzero()
        rest = scores[~keep], boxes[keep.logical_not()]
        others = scores[scores > 1], scores[scores <= 0]  # NaN is neither above 0 nor up to it.
        keep[0] = True
        return *same, *rest, *others, scores[keep]

    program = export(function, torch.ones(5, 4), torch.ones(5), dims=ROWS * 2)
    engine = ss.from_torch(program.run_decompositions() if decomposed else program)
    kept, *counts = (output.shape[0] for output in engine.outputs)
    n = engine.dims["n"]
    assert all(engine.prove(count == kept) for count in counts[:3])
    assert all(engine.prove(count + kept == n) for count in counts[3:5])
    for count in counts[5:]:
        assert engine.prove(count == kept) is None and engine.prove(count + kept == n) is None


def test_masks_from_two_unknown_numbers_have_a_count_each():
    program = export(lambda x: (x[x > x[0].item()], x[x > x[1].item()]), torch.ones(5))
    engine = ss.from_torch(program)
    assert engine.prove(engine.outputs[0].shape[0] == engine.outputs[1].shape[0]) is None


def test_data_dependent_sizes():
    def function(x):
        count = x.sum().long().item()
        torch._check(count >= 2)
        torch._check(count <= 9)
        return x.nonzero(), torch.zeros(count + 1), x * x.sum().item()

    engine = ss.from_torch(export(function, torch.ones(3), dims=ROWS), use_meta=False)
    found, made, scaled = engine.outputs
    assert engine.prove(found.shape[0] <= engine.dims["n"])
    assert engine.prove((made.shape[0] >= 3) & (made.shape[0] <= 10))
    assert spelled(scaled) == ["n"]
    engine.update(n=5)
    found.shape[0].update(2)
    assert found.shape.value == (2, 1)


def test_elements_are_forgotten_once_a_view_is_written():
    def function(x):
        sizes = torch.zeros(2, dtype=torch.int64)
        before = sizes.sum().item()
        sizes[0] = x.shape[0]
        return torch.zeros(before), torch.zeros(sizes.sum().item())

    before, after = ss.from_torch(export(function, torch.ones(3))).outputs
    assert spelled(before) == ["0"] != spelled(after)


def test_cond():
    def function(x):
        by_size = torch.cond(x.shape[0] > 4, lambda x: x.repeat(2), torch.neg, (x,))
        return by_size, torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    program = export(function, torch.ones(3), dims=ROWS)
    engine = ss.from_torch(program, use_meta=False)
    for n in (2, 4, 5):
        assert_exact(engine, program, torch.ones(n))


def test_loops():
    def function(x):
        _, doubled = while_loop(
            lambda i, y: i < 3, lambda i, y: (i + 1, y * 2), (torch.tensor(0), x)
        )
        total, sums = scan(lambda carry, row: (carry + row, row.sum()), torch.zeros(2), x)
        return doubled, total, sums, map_rows(lambda row: row.repeat(2), x)

    engine = ss.from_torch(export(function, torch.ones(3, 2), dims=ROWS), use_meta=False)
    assert [*map(spelled, engine.outputs)] == [["n", "2"], ["2"], ["n"], ["n", "4"]]


def test_regions_without_gradients_or_with_autocast():
    def function(x):
        with torch.no_grad():
            y = x + 1
        with torch.autocast("cpu", torch.bfloat16):
            low = y @ y.T
            with torch.autocast("cpu", enabled=False):
                high = y @ y.T
            copied = low.index_copy(0, torch.tensor([0]), high[:1])
            return low, high, low + high, low.softmax(0), low.prod(0), copied

    program = export(function, torch.ones(3, 2))
    assert_exact(ss.from_torch(program, use_meta=False), program, torch.ones(5, 2))


def _viewed_through(same, view):
    def function(x):
        y = x.clone()
        other = same(y)
        view(other)
        return y * 2, other * 2

    return function


@pytest.mark.parametrize("view", [lambda x: x.unsqueeze_(0), lambda x: x.t_()])
@pytest.mark.parametrize(
    ("same", "certain"),
    [
        (lambda y: torch.nn.functional.dropout(y, training=False), True),
        (lambda y: torch.nn.functional.dropout2d(y[None], 0.0).add_(1)[0], True),
        (lambda y: torch.nn.functional.alpha_dropout(y.relu_()).mul_(2), True),
        (lambda y: y.view(y.shape), True),
        (lambda y: torch.nn.functional.dropout(y, training=True), False),
        (lambda y: y.contiguous(), False),
        (lambda y: y.to(torch.float32).flatten(1), False),
    ],
)
def test_an_in_place_view_changes_every_name_of_its_tensor(same, certain, view):
    program = export(_viewed_through(same, view), torch.ones(4, 3))
    counts, _ = score(ss.from_torch(program), program, (torch.ones(5, 3),))
    assert not counts["wrong"] and not (certain and counts["unknown"])


@pytest.mark.parametrize(
    "call",
    [
        "torch.nn.functional.embedding(i, table)",
        "torch.nn.functional.embedding_bag(i, table, torch.tensor([0]))[:0].sum()",
        "table.index_select(0, i)",
        "table.gather(0, i[:, None])",
        "table.scatter(0, i[:, None], 1.0)",
        "table.index_add(0, i, x[:, None].expand(-1, 2))",
        "table.index_copy(0, i, x[:, None].expand(-1, 2))",
        "table.index_fill(0, i, 1.0)",
        "table[:, 0].put(i, x)",
        "table[i]",
        "torch.nn.functional.one_hot(i, 5)",
        "torch.nn.functional.nll_loss(x[:, None].expand(-1, 5), i)",
    ],
)
def test_indices_are_refused_as_in_eager_execution(call):
    def function(x, y):
        i = torch.arange(x.shape[0]) + (y.shape[0] - 6)
        return eval(call, {"torch": torch, "table": torch.ones(5, 2), "i": i, "x": x})

    shapes = ss.from_torch(export(function, torch.ones(3), torch.ones(6))).compile()
    for count, start in itertools.product((1, 3, 5, 6), (-6, -5, -1, 0, 2)):
        request = {"x": (count,), "y": (start + 6,)}
        try:
            function(*map(torch.ones, request.values()))
        except (IndexError, RuntimeError):
            with pytest.raises(ss.ShapeError):
                shapes(request)
        else:
            shapes(request)


def test_operator_without_a_rule():
    program = export(lambda x: (twice(x) + 1, twice(x.nonzero())), torch.ones(3), dims=ROWS)
    engine = ss.from_torch(program)
    assert spelled(engine.outputs[0]) == ["2*n"]
    assert engine.outputs[1].shape[0].equals(2 * engine.tensors["nonzero"].shape[0])
    assert [diagnostic.kind for diagnostic in engine.diagnostics] == ["declared"] * 2

    engine = ss.from_torch(program, use_meta=False)
    assert engine.outputs[0].shape.is_dyn_len
    assert "no rule for symshape_tests::twice" in str(engine.diagnostics[0])


@pytest.mark.parametrize("decomposed", [False, True])
def test_users_rules(decomposed):
    program = export(lambda x: count_into(twice(x, 1), torch.zeros(1)), torch.ones(3, 2), dims=ROWS)
    program = program.run_decompositions() if decomposed else program
    engine = ss.SymbolEngine()

    @engine.rule("symshape_tests::twice")
    def _(op, x, axis):
        return ss.TensorType([n * (1 + (i == axis)) for i, n in enumerate(x.shape)], x.dtype)

    engine.rule("symshape_tests::count_into")(lambda op, x: ss.TensorType(x.shape[1:], x.dtype))
    assert ss.from_torch(program, engine=engine) is engine
    assert not engine.diagnostics
    assert_exact(engine, program, torch.ones(5, 2))


def test_recorded_results_with_a_division_and_a_size_of_their_own():
    half, kept = ss.from_torch(export(lambda x: halve(x), torch.ones(8))).outputs
    assert spelled(half) == ["x_dim0//2"]
    assert kept.shape[0].can_update and not kept.shape[0].equals(half.shape[0])


def test_flex_attention():
    dims = [{0: Dim("batch")}]
    program = export(lambda x: flex_attention(x, x, x[..., :4]), torch.ones(2, 2, 3, 8), dims=dims)
    assert spelled(ss.from_torch(program, use_meta=False).outputs[0]) == ["batch", "2", "3", "4"]


def test_vmap():
    sums = torch.vmap(lambda row: row[:, None] + row, out_dims=1)
    program = export(lambda x: sums(x), torch.ones(3, 2), strict=True)
    assert spelled(ss.from_torch(program, use_meta=False).outputs[0]) == ["2", "x_dim0", "2"]


def test_the_flops_inside_vmap_are_unknown():
    inside = export(lambda x: torch.vmap(torch.dot)(x, x), torch.ones(5, 3))
    after = export(lambda x: torch.vmap(torch.neg)(x) @ x.T, torch.ones(5, 3))
    assert ss.count_flops(ss.from_torch(inside)).unknown
    assert ss.count_flops(ss.from_torch(after)).at(x_dim0=7) == 2 * 7 * 3 * 7
