"""Regions and pieces of torch modules and NumPy code, against running that code."""

import numpy as np
import pytest

import symshape as ss
from tests.oracles.dependence import check_regions, data

SHAPE = (2, 4, 7)

NUMPY = [
    lambda x: np.tanh(x / 1e7) + x[:, :1] * np.arange(1, 5)[:, None],
    lambda x: x.transpose(2, 0, 1)[1:, ::-1, None, -2],
    lambda x: np.moveaxis(x, 0, -1).sum(axis=0),
    lambda x: x[..., 1:] + x[..., :-1],
    lambda x: x[:, [1, 2], 3],
    lambda x: np.concatenate([x, x[..., :2]], axis=-1),
    lambda x: np.stack([x, x], axis=2),
    lambda x: np.hstack([x[0], x[1]]),
    lambda x: np.split(x, 2, axis=1)[1],
    lambda x: np.ones((3, 4)) @ x,
    lambda x: np.einsum("bct,cd->tbd", x, np.ones((4, 2))),
    lambda x: np.tensordot(x, np.ones((4, 2)), ([1], [0])),
    lambda x: np.cumsum(x, axis=2),
    lambda x: np.diff(x, 2),
    lambda x: np.roll(x, 2, axis=2),
    lambda x: np.repeat(x, 3, axis=2),
    lambda x: np.flip(x, 2).reshape(2, -1),
    lambda x: np.convolve(x[0, 0], np.ones(4), "same"),
    lambda x: np.lib.stride_tricks.sliding_window_view(x, 3, axis=2).mean(-1),
    *(lambda x, m=m: np.pad(x, [(0, 0), (1, 0), (3, 2)], m) for m in ("constant", "symmetric")),
]


def check_numpy(function, exact):
    engine = ss.SymbolEngine()
    y = function(engine.tensor("x", "2, 4, n"))
    check_regions(engine, y, lambda f: function(f["x"].copy()), {"x": data(*SHAPE)}, exact, 3)


@pytest.mark.parametrize("function", NUMPY)
def test_numpy_regions_are_exact(function):
    check_numpy(function, True)


def assigned(x):
    y = x * 2
    y[:, 1:3, 2:] = x[:, :1, :-2]
    return y


def written_through_a_view(x):
    y = x * 2
    view = y[..., 1:]
    view += x[..., :-1]
    return y


def read_through_a_view(x):
    y = x * 2
    view = y[..., 1:]
    y += x[:, :, :1]
    return view


@pytest.mark.parametrize(
    "function",
    [assigned, written_through_a_view, read_through_a_view, lambda x: np.pad(x, 9, "reflect")],
)
def test_numpy_regions_are_never_too_small(function):
    check_numpy(function, False)


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def run_torch(torch, function):
    return lambda feeds: function(torch.tensor(feeds["x"])).detach().numpy()


def check_torch(torch, function, exact):
    trace = ss.trace(lambda x: function(x), {"x": "b, 4, n"}, {"b": 2, "n": 7})
    feeds = {"x": data(*SHAPE)}
    check_regions(trace.engine, trace.outputs, run_torch(torch, function), feeds, exact, 2)
    return trace.engine


def test_torch_regions_are_exact(torch):
    F, weight = torch.nn.functional, torch.ones(4, 2, 4)
    for function in [
        lambda x: F.conv1d(x, weight, stride=2, padding=3, groups=2),
        lambda x: F.conv1d(x, weight[..., :2], padding="same", dilation=3, groups=2),
        lambda x: F.conv_transpose1d(x, weight, stride=3, padding=1),
        lambda x: F.max_pool1d(x, 3, 2, 1, ceil_mode=True),
        lambda x: F.adaptive_avg_pool1d(x, 3),
        lambda x: F.interpolate(x, scale_factor=3),
        lambda x: F.interpolate(x, scale_factor=2, mode="nearest-exact"),
        lambda x: F.interpolate(x, size=4 * x.shape[-1], mode="linear"),
        lambda x: F.pad(x, (3, 2), "reflect"),
        lambda x: F.pad(x, (3, -2), "replicate"),
        lambda x: F.pad(x, (3, 2), "circular"),
        lambda x: F.pixel_shuffle(x[..., None], 2),
        lambda x: F.linear(x.mT, weight[:, 0]).flatten(0, 1),
        lambda x: F.group_norm(x, 2),
        lambda x: F.layer_norm(x.permute(2, 0, 1), [4]),
        lambda x: F.glu(x, 1),
        lambda x: torch.cat(x.chunk(2, 1), 2).unfold(2, 3, 2).amax(-1),
        lambda x: x.unbind(1)[2].cumsum(1).flip(1),
        lambda x: x.repeat_interleave(2, 2).narrow(2, 1, 4).relu_(),
        lambda x: x[torch.arange(x.shape[0])[:, None], torch.arange(1, 4)],
    ]:
        check_torch(torch, function, True)


def test_overlapping_frames_are_added_in_pieces(torch):
    def folded(x):
        return torch.nn.functional.fold(x, (1, 2 * x.shape[2] + 2), (1, 4), stride=(1, 2))

    def inverted(x):
        return torch.istft(torch.complex(x, x), 6, 2, window=torch.ones(6))

    for function in (folded, inverted):
        plan = ss.plan_pieces(check_torch(torch, function, False), n=3)
        run, feeds = run_torch(torch, function), {"x": data(2, 4, 20)}
        np.testing.assert_allclose(plan.run(run, feeds), run(feeds), atol=1e-6)
        assert len(plan.pieces(b=2, n=20)) == 7


def test_writes_and_numbers_from_data_are_followed(torch):
    def item_as_an_offset(x):
        return x.roll((x[0, 0, 0] > 50).long().item(), 2)

    def item_as_a_factor(x):
        return x * x[0, 0, 0].item()

    def copied_into_zeros(x):
        y = torch.zeros_like(x)
        y[:, :2, 1:] = x[:, 2:, :-1]
        return y.mT

    for function in [
        assigned, written_through_a_view, read_through_a_view, item_as_an_offset, item_as_a_factor,
        copied_into_zeros,
        lambda x: torch.nn.functional.scaled_dot_product_attention(*[x.mT] * 3, is_causal=True),
        lambda x: torch.nn.functional.interpolate(x, scale_factor=1.3, mode="linear"),
        lambda x: torch.nn.functional.interpolate(x, size=10, mode="linear", align_corners=True),
    ]:  # fmt: skip
        check_torch(torch, function, False)


def test_an_exported_program_with_a_write_through_a_view(torch):
    class Shifting(torch.nn.Module):
        def forward(self, x):
            return written_through_a_view(x).view(x.shape[0], -1)

    example, dynamic = torch.ones(SHAPE), {"x": {0: torch.export.Dim("b")}}
    engine = ss.from_torch(torch.export.export(Shifting(), (example,), dynamic_shapes=dynamic))
    run, feeds = run_torch(torch, Shifting()), {"x": data(5, 4, 7)}
    check_regions(engine, engine.outputs[0], run, feeds, False, 2)
    np.testing.assert_array_equal(ss.plan_pieces(engine, b=2).run(run, feeds), run(feeds))


def test_a_module_runs_in_pieces_on_torch_tensors(torch):
    nn = torch.nn
    module = nn.Sequential(
        nn.SiLU(inplace=True),
        nn.Conv1d(4, 4, 5, stride=2, padding=2, padding_mode="reflect"),
        nn.BatchNorm1d(4),
        nn.Dropout(),
        nn.Upsample(scale_factor=2, mode="linear"),
        nn.ConvTranspose1d(4, 1, 4, 2),
    ).eval()
    plan = ss.plan_pieces(ss.trace(module, {"input": "b, 4, n"}).engine, n=10)
    x = torch.rand(2, 4, 75)
    y = plan.run(lambda feeds: module(**feeds), {"input": x})
    torch.testing.assert_close(y, module(x))
    assert len(plan.pieces(b=2, n=75)) == 8


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize("width", [2, 9])
def test_no_tile_of_an_antialiased_resize_is_one_pixel_wide(torch, mode, width):
    """Torch gives wrong rows at that width."""

    def shrink(x):
        return torch.nn.functional.interpolate(x, None, (0.5, 1.0), mode, antialias=True)

    plan = ss.plan_pieces(ss.trace(shrink, "1, 3, h, w").engine, w=1, h=4)
    x = torch.tensor(data(1, 3, 24, width))
    torch.testing.assert_close(plan.run(lambda feeds: shrink(**feeds), {"x": x}), shrink(x))
    assert len(plan.pieces(h=24, w=width)) > 1
    assert len(plan.pieces(h=24, w=1)) == 1


@pytest.mark.parametrize("batch_first", [True, False])
def test_attention_runs_item_by_item(torch, batch_first):
    layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first).eval()
    engine = ss.trace(layer, {"src": "b, t, 8" if batch_first else "t, b, 8"}).engine
    x = torch.rand(5, 5, 8)
    y = ss.plan_pieces(engine, b=2).run(lambda feeds: layer(**feeds), {"src": x})
    torch.testing.assert_close(y, layer(x))
    with pytest.raises(ss.ShapeError, match="along t"):
        ss.plan_pieces(engine, t=2)


def test_traced_code_that_differs_from_piece_to_piece_is_refused(torch):
    for function, reason in [
        (lambda x: x / x.shape[-1], "size of n"),
        (lambda x: x * x.shape[-1] ** -0.37, "size of n"),
        (lambda x: x + torch.full_like(x, x.shape[-1]), "size of n"),
        (lambda x: x + torch.arange(x.shape[-1]), "position"),
        (lambda x: torch.nn.functional.dropout(x), "other numbers"),
        (lambda x: x + x.max().item(), "reads all"),
        (lambda x: x[..., -3:], "size of n|does not follow"),
        (written_through_a_view, "reads all"),
    ]:
        engine = ss.trace(lambda x, f=function: f(x), {"x": "b, 4, n"}).engine
        with pytest.raises(ss.ShapeError, match=reason):
            ss.plan_pieces(engine, n=4)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: x / x.shape[0],
        lambda xp, x: x * (x.shape[0] + 1),
        lambda xp, x: x + xp.full(x.shape, x.shape[0]),
        lambda xp, x: x + xp.take(np.ones(500), xp.arange(x.shape[0]))[:, None],
        lambda xp, x: x + xp.arange(x.shape[0], x.shape[0] + 300).sum(),
        lambda xp, x: x + xp.asarray(np.ones(500))[x.shape[0]],
    ],
)
def test_numpy_code_that_uses_the_length_is_refused(function):
    engine = ss.SymbolEngine()
    x = engine.tensor("x", "n, 4")
    function(x.__array_namespace__(), x)
    with pytest.raises(ss.ShapeError, match=r"size of n|position"):
        ss.plan_pieces(engine, n=4)


def test_numpy_code_runs_in_pieces_and_a_size_reads_no_element():
    def smooth(x, z, xp=np):
        padded = xp.concatenate([np.ones((2, 4), "f4"), x + xp.zeros(z.shape, "f4")])
        return (padded[2:] + padded[:-2]).reshape(z.shape[0], 2, 2)

    engine = ss.SymbolEngine()
    x, z = engine.tensor("x", "n, 4"), engine.tensor("z", "n, 4")
    assert [*ss.input_regions(smooth(x, z, x.__array_namespace__()), 5)] == ["x"]
    feeds = {"x": data(11, 4), "z": data(11, 4)}
    y = ss.plan_pieces(engine, n=4).run(lambda piece: smooth(**piece), feeds)
    np.testing.assert_array_equal(y, smooth(**feeds))


def test_a_torch_operator_without_a_rule_reads_everything(torch):
    @torch.library.custom_op("regions::reverse", mutates_args=())
    def reverse(x: torch.Tensor) -> torch.Tensor:
        return x.flip(-1)

    reverse.register_fake(lambda x: torch.empty_like(x))
    engine = check_torch(torch, lambda x: reverse(x) + 1, False)
    with pytest.raises(ss.ShapeError, match="no region rule"):
        ss.plan_pieces(engine, n=4)
